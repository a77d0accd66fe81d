"""A table as rows of numbers, with what is needed to code further rows alike."""

from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxcd.data import columns, condition_scores, interventions
from jaxcd.data import kinds as column_kinds
from jaxcd.errors import listing

_MARGIN_POINTS = 2000


class Observations(NamedTuple):
    """The rows that have a value. Nominal columns stand at the end, as their ``indicators``."""

    values: Float[np.ndarray, "rows names"]
    names: tuple[str, ...]
    indicators: column_kinds.Indicators
    declared: dict[str, str]
    words: dict[str, tuple[str, ...]]
    set_cells: Bool[np.ndarray, "rows names"] | None
    #: The incomplete rows that were left out.
    dropped: int
    #: The rows of the conditions that were centred for their side effects.
    moved: Bool[np.ndarray, " rows"] | None = None

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        kinds: column_kinds.Kinds,
        set_cells: pd.DataFrame | None,
        *,
        listwise: bool = False,
        every_level: bool = False,
    ) -> "Observations":
        """Read a table. ``every_level`` gives a nominal column's first level an indicator too."""
        declared = column_kinds.of_frame(frame, kinds)
        table, indicators = column_kinds.with_indicators(frame, declared, every_level=every_level)
        values = columns.observations(table)
        absent = np.isnan(values)
        unusable = absent.any(1) if listwise else absent.all(1)
        dropped = int((unusable & ~absent.all(1)).sum())
        if dropped and indicators and not unusable.all():
            # A level may have gone with its rows.
            table, indicators = column_kinds.with_indicators(frame[~unusable], declared)
            values = columns.numbers(table)
        elif unusable.any():
            values = values[~unusable]
        names, words = tuple(table.columns), columns.word_pairs(table)
        marks = interventions.cells(set_cells, names, ~unusable)
        return cls(values, names, indicators, declared, words, marks, dropped)

    def normal_scores(self) -> tuple["Observations", dict[str, Float[np.ndarray, "2 points"]]]:
        """The scores, and for each column some of its values beside their scores."""
        scores, marks, margins = self._scores(), self.set_cells, {}
        for name, raw, own in zip(self.names, self.values.T, scores.T, strict=True):
            levels, first = np.unique(raw, return_index=True)
            some = np.linspace(0, np.isfinite(levels).sum() - 1, _MARGIN_POINTS).astype(int)
            margins[name] = np.stack([levels, own[first]])[:, np.unique(some)]
        if marks is None:
            return self._replace(values=scores), margins
        own = scores[:, : len(self.names) - sum(map(len, self.indicators.values()))]
        moved, blind = self._side_effects(scores), condition_scores.blind_shifts(own, marks)
        own[:] = condition_scores.centred(own, marks, moved | blind)
        return self._replace(values=scores, moved=moved), margins

    def without_side_effects(self) -> tuple["Observations", Float[np.ndarray, "rows names"]]:
        """Values whose ranks serve the sampler, and their normal scores.

        The values are centred scores, if some condition needs that.
        """
        scores = self._scores()
        if self.set_cells is None or not (moved := self._side_effects(scores)).any():
            return self, scores
        centred = condition_scores.centred(scores, self.set_cells, moved)
        table = self._replace(values=centred, moved=moved)
        return table, table._scores()

    @property
    def experiment_note(self) -> str:
        """What experiments set, if anything, and which of them moved more than that."""
        if self.set_cells is None:
            return ""
        note = interventions.sentence(self.set_cells, self.names)
        if self.moved is None or not self.moved.any():
            return note
        targets = listing(compress(self.names, self.set_cells[self.moved].any(0)))
        return (
            f"{note} Those on {targets} also moved columns in ways that their targets do not "
            "explain, so their rows were centred: their shifts are ignored, and only the "
            "correlations within them count. Check that they set their targets' levels, since the "
            "arrows rest on that."
        )

    def _scores(self) -> np.ndarray:
        scores = columns.normal_scores(self.values).copy()
        if self.set_cells is None:
            return scores
        return condition_scores.mixture_scores(scores, self.set_cells)

    def _side_effects(self, scores: np.ndarray) -> np.ndarray:
        """None are sought beside levels, which cannot be centred."""
        assert self.set_cells is not None
        if any(map(column_kinds.has_few_levels, self.values.T)):
            return np.zeros(len(scores), bool)
        return condition_scores.side_effects(scores, self.set_cells)
