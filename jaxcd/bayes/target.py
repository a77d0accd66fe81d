"""From a table to the posterior that the chains sample, and from their nodes back to columns."""

import hashlib
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxcd.data import columns, interventions
from jaxcd.data import kinds as column_kinds
from jaxcd.data.covariance import of_rows
from jaxcd.data.observations import Observations
from jaxcd.errors import DataError, listing
from jaxcd.graphs.knowledge import Knowledge
from jaxcd.statistics.suited import Statistics
from jaxcd_kernels.bayes.experiments import Experiments
from jaxcd_kernels.bayes.state import Prior
from jaxcd_kernels.dag.rules import EdgeRules

#: The most nodes, where each level of a nominal column is one.
MAX_NODES = 300

# A wide table's readings come from its most relevant columns, one for so many rows.
_ROWS_PER_COLUMN = 4
# Each condition of an experiment has a precision matrix.
_MOST_PRECISION_CELLS = 10**7


class Target(NamedTuple):
    """The posterior to sample. The nodes are the other columns, then the nominal ones' levels."""

    names: tuple[str, ...]
    #: The column of each node.
    owners: Int[np.ndarray, " nodes"]
    levels: Int[np.ndarray, "nodes rows"]
    #: Normal scores, or standardised values where a node is not ``ranked``; 0 in a missing cell.
    scores: Float[np.ndarray, "nodes rows"]
    ranked: Bool[np.ndarray, " nodes"]
    indicators: Bool[np.ndarray, "nominal nodes"] | None
    prior: Prior
    rules: EdgeRules
    #: The discrete and the nominal columns, and in words what was done with them.
    kinds: dict[str, str]
    note: str
    #: The last of ``names`` are so many hidden causes, which are columns that are never seen.
    num_hidden: int = 0
    design: Experiments | None = None

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        kinds: column_kinds.Kinds,
        by_rank: bool,
        prior: Prior,
        knowledge: Knowledge,
        earlier: dict[str, str] | None,
        set_cells: pd.DataFrame | None = None,
    ) -> "Target":
        """Read a table. A resumed run keeps its ``earlier`` readings of undeclared columns."""
        table = Observations.of(frame, kinds, set_cells, every_level=True)
        table, normal = table.without_side_effects() if by_rank else (table, table.values)
        names = tuple(frame.columns)
        values, nodes, indicators, declared, words, marks, *_ = table
        if len(nodes) > MAX_NODES:
            raise DataError(
                f"The columns and the levels of {listing(indicators)} are {len(nodes):,} in "
                f"all, and sample takes {MAX_NODES}. Merge rare levels."
            )
        columns.refuse_constant(~columns.varied(values), nodes)
        prior = Prior(*map(float, prior._replace(edge_beta=prior.edge_counts(len(names))[1])))  # type: ignore[arg-type]
        if not all(0 < value < np.inf for value in prior[:-1]):  # type: ignore[operator]
            raise DataError(
                f"Every hyperparameter but hubs must be positive and finite, and they are {prior}."
            )
        if not 0 <= prior.hubs < len(names):
            raise DataError(f"hubs is {prior.hubs:g}; give from 0 to under the number of columns.")
        levels = columns.rank_levels(values)
        columns.refuse_copies(levels, nodes)

        size = len(names) - len(indicators)
        if by_rank and earlier is None:
            rows = values if marks is None else values[interventions.largest_condition(marks)]
            some = np.flatnonzero(columns.varied(rows[:, :size]))
            earlier = _readings(rows[:, some], [nodes[node] for node in some], declared)
        every = (earlier or {}) | declared
        found = {name: every[name] for name in names if every.get(name) in ("discrete", "nominal")}
        owners = column_kinds.owners(nodes, indicators, names)
        ranked = np.array([by_rank and names[owner] not in found for owner in owners])
        scores = (values - np.nanmean(values, 0)) / np.nanstd(values, 0)
        scores[:, ranked] = normal[:, ranked]

        rules = knowledge.edge_rules(names, list(indicators))
        required, allowed, before = (mask[np.ix_(owners, owners)] for mask in rules)
        before[:, size:], before[size:, :size] = False, True
        member = np.array([owners == names.index(name) for name in indicators])
        notes = [columns.coding_note(words), column_kinds.sentence(found), table.experiment_note]
        design = None if marks is None else _design(marks)
        if marks is not None:
            allowed[:, marks.all(0)] = required[:, marks.all(0)]
        return cls(
            names,
            owners,
            levels.T.copy(),
            np.nan_to_num(scores.T).copy(),
            ranked,
            member if indicators else None,
            prior,
            EdgeRules(required, allowed, before),
            found,
            " ".join(filter(None, notes)),
            design=design,
        )

    def with_hidden(self, count: int) -> "Target":
        """The same with hidden causes, which have no parents."""
        size, places = self.num_ordinary, [self.num_ordinary] * count
        hidden = slice(size, size + count)

        def wider(part: np.ndarray, value: object, axis: int = 0) -> np.ndarray:
            return np.insert(part, places, value, axis)  # type: ignore[call-overload]

        required, allowed, before = (wider(wider(np.asarray(m), 0), 0, 1) for m in self.rules)
        allowed[hidden, :size] = before[hidden, :size] = before[size + count :, hidden] = True
        return self._replace(
            names=self.names + ("",) * count,
            owners=wider(self.owners, len(self.names) + np.arange(count)),
            levels=wider(self.levels, -1),
            scores=wider(self.scores, 0),
            ranked=wider(self.ranked, self.ranked.any()),
            indicators=None if self.indicators is None else wider(self.indicators, False, 1),
            rules=EdgeRules(required, allowed, before),
            num_hidden=count,
            design=None
            if (cells := self.set_cells) is None
            else Experiments.of(wider(cells, False, 1)),
        )

    @property
    def set_cells(self) -> Bool[np.ndarray, "rows nodes"] | None:
        """The cells that experiments set."""
        return (
            None if self.design is None else np.asarray(self.design.targets)[self.design.condition]
        )

    @property
    def targets(self) -> tuple[tuple[str, ...], ...]:
        """The columns that were set, in groups that were always set together."""
        names = tuple(self.names[owner] for owner in self.owners)
        return () if (cells := self.set_cells) is None else interventions.targets(cells, names)

    @property
    def num_ordinary(self) -> int:
        """The nodes that are columns."""
        return len(self.names) - (0 if self.indicators is None else len(self.indicators))

    def fingerprint(self, by_rank: bool) -> str:
        """A hash of all that decides the posterior."""
        # A checkpoint from before there were hubs has the hash of a prior without that field.
        text = repr((self.names, by_rank, self.prior)).replace(", hubs=0.0)", ")")
        digest = hashlib.sha256(text.encode())
        for part in (self.levels[self.ranked], self.scores[~self.ranked].round(9), *self.rules):
            digest.update(np.asarray(part).tobytes())
        if (cells := self.set_cells) is not None:
            digest.update(cells.tobytes())
        return digest.hexdigest()

    def by_column(
        self,
        effects: Float[np.ndarray, "*draws nodes nodes"],
        orders: Int[np.ndarray, "*draws nodes"],
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draws over the columns. A nominal one's weight is the spread of its direct effect."""
        if self.indicators is None:
            return effects, orders
        size, rows = self.num_ordinary, [effects[..., : self.num_ordinary, :]]
        for member in self.indicators:
            own, covariance = effects[..., member, :], np.cov(self.scores[member], bias=True)
            spread = np.sqrt(np.abs((own * (covariance @ own)).sum(-2, keepdims=True)))
            rows.append(spread.astype(effects.dtype))
        nominal = self.owners[self.indicators.argmax(1)]
        back = np.argsort(np.append(self.owners[:size], nominal))
        square = np.zeros((*effects.shape[:-2], len(back), len(back)), effects.dtype)
        square[..., :size] = np.concatenate(rows, axis=-2)[..., :size]
        first = np.broadcast_to(nominal, (*orders.shape[:-1], len(nominal)))
        later = self.owners[orders[..., -size:]]
        return square[..., back[:, None], back], np.concatenate([first, later], axis=-1)


def _design(set_cells: np.ndarray) -> Experiments:
    size, count = set_cells.shape[1], columns.patterns(set_cells).max() + 1
    if count * size**2 > _MOST_PRECISION_CELLS:
        raise DataError(
            f"The experiments have {count:,} sets of targets, and with {size} columns sample takes "
            f"{_MOST_PRECISION_CELLS // size**2:,}. Choose fewer columns or experiments."
        )
    return Experiments.of(set_cells)


def _readings(values: np.ndarray, names: list[str], declared: dict[str, str]) -> dict[str, str]:
    """The kinds that a default search would find, if it saw only ranks of the other columns."""
    few = np.array([column_kinds.has_few_levels(column) for column in values.T], bool)
    if not (undecided := few & ~np.isin(names, list(declared))).any():
        return {}
    scores = columns.normal_scores(values)
    filled = np.nan_to_num(scores) / np.sqrt(np.nansum(scores**2, 0))
    relevance = np.abs(filled[:, undecided].T @ filled).max(0).round(10)
    kept = np.sort(np.argsort(-relevance, kind="stable")[: len(values) // _ROWS_PER_COLUMN])
    given = {name: "ordinal" if kind == "continuous" else kind for name, kind in declared.items()}
    # The sampler accepts tables that have no covariance of full rank.
    with suppress(DataError):
        table = np.where(few, values, scores)[:, kept]
        return Statistics(of_rows(table, [names[index] for index in kept]), given).kinds
    return {}
