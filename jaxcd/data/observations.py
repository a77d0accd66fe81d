"""A table as rows of numbers, with what is needed to code further rows alike."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxcd.data import columns, interventions
from jaxcd.data import kinds as column_kinds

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

    def normal_scores(self) -> tuple[np.ndarray, dict[str, Float[np.ndarray, "2 points"]]]:
        """The scores, and for each column some of its values beside their scores."""
        scores, marks, margins = columns.normal_scores(self.values).copy(), self.set_cells, {}
        scores = scores if marks is None else interventions.mixture_scores(scores, marks)
        for name, raw, own in zip(self.names, self.values.T, scores.T, strict=True):
            levels, first = np.unique(raw, return_index=True)
            some = np.linspace(0, np.isfinite(levels).sum() - 1, _MARGIN_POINTS).astype(int)
            margins[name] = np.stack([levels, own[first]])[:, np.unique(some)]
        if marks is not None:
            own = scores[:, : len(self.names) - sum(map(len, self.indicators.values()))]
            own[:] = interventions.without_blind_shifts(own, marks)
        return scores, margins

    @property
    def experiment_note(self) -> str:
        """What experiments set, if anything."""
        return "" if self.set_cells is None else interventions.sentence(self.set_cells, self.names)
