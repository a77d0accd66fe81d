"""The correlations that suit a table's columns, and the evidence that they carry."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float

from jaxcd.data import columns, interventions, unrestricted
from jaxcd.data.covariance import Covariance, of_rows, of_some_rows
from jaxcd.data.definiteness import standardise
from jaxcd.data.kinds import MAX_LEVELS, has_few_levels, sentence
from jaxcd.data.missing import IncompleteRows
from jaxcd.data.regression_tables import RegressionTables
from jaxcd.errors import DataError
from jaxcd.statistics import inflation, readings
from jaxcd.statistics.ordinal import Thresholds

_BLOCK_CELLS = 2**20
# No eigenvalue may be below this share of the smallest one that Pearson correlations have.
_EIGENVALUE_FLOOR = 0.1


class Statistics:
    """The matrix and the scale of the default criterion, fixed from the data alone.

    ``kinds`` fixes the kind of each column, and otherwise they are detected.
    """

    def __init__(self, pearson: Covariance, kinds: Mapping[str, str] | None = None) -> None:
        pearson = pearson.refreshed()
        self.pearson = self.covariance = self._of_scores = pearson
        #: The kind of each of the user's columns. It is empty where nothing is corrected.
        self.kinds: dict[str, str] = {}
        self.thresholds: Thresholds | None = None
        self.repaired, self._estimated = False, pearson.correlation
        #: With experiments, the statistics of the largest condition.
        self._alike: Statistics | None = None
        if pearson.rows is None or pearson.ranked or pearson.is_wide:
            return
        values, names = pearson.rows, pearson.names
        given = dict(pearson.declared if kinds is None else kinds)
        given |= {one: "discrete" for some in pearson.indicators.values() for one in some}
        ordinal = np.array(
            [
                given[name] == "ordinal" if name in given else has_few_levels(column)
                for name, column in zip(names, values.T, strict=True)
            ]
        )
        if pearson.set_cells is not None:
            self._read_experiments(values, pearson.set_cells, given, ordinal)
            return
        by_value = np.zeros(len(names), bool)
        if ordinal.any():
            undecided = np.array([name not in given for name in names]) & ordinal
            self._read(values, ordinal)
            if self.thresholds and undecided.any():
                by_value = readings.acts_by_value(
                    values, self.thresholds, self._of_scores.correlation, undecided
                )
            if by_value.any():
                self._read(values, ordinal & ~by_value)
        found = np.select([by_value, ordinal], ["discrete", "ordinal"], "continuous").tolist()
        every = dict(zip(names, found, strict=True)) | given
        self.kinds = {name: every[name] for name in pearson.columns}

    def _read_experiments(
        self, values: np.ndarray, set_cells: np.ndarray, given: dict[str, str], ordinal: np.ndarray
    ) -> None:
        """Rows from several conditions are a mixture, so one gives the kinds and the scale."""
        pearson, rows = self.pearson, values[interventions.largest_condition(set_cells)]
        names = pearson.names
        kept = np.flatnonzero(columns.varied(rows) & ~pearson.is_indicator)[: len(rows) // 2]
        kinds = dict(zip(names, np.where(ordinal, "ordinal", "continuous").tolist(), strict=True))
        # A few rows with gaps may have no covariance.
        with suppress(DataError):
            rows = rows[np.ix_(~np.isnan(rows[:, kept]).all(1), kept)]
            if len(kept) > 1:
                self._alike = Statistics(of_some_rows(rows, [names[i] for i in kept]), given)
                kinds |= self._alike.kinds
        kinds |= given
        self.kinds = {name: kinds[name] for name in pearson.columns}
        if "ordinal" in kinds.values():
            tables = RegressionTables.of(
                values,
                set_cells,
                names,
                lambda *some: Statistics(of_some_rows(*some), kinds).covariance,
            )
            self.covariance = pearson.replaced(tables=tables, rows=None)

    def _read(self, values: np.ndarray, ordinal: np.ndarray) -> None:
        """Take these columns as increasing functions of Gaussians."""
        pearson, self.thresholds, self.repaired = self.pearson, None, False
        self.covariance = self._of_scores = pearson
        self._estimated = pearson.correlation
        if not ordinal.any():
            return
        values, coarse = values.copy(), ordinal.copy()
        for column in np.flatnonzero(ordinal):
            # With this many levels, a normal score is as good as the Gaussian itself.
            if len(np.unique(values[~np.isnan(values[:, column]), column])) > MAX_LEVELS:
                values[:, [column]] = columns.normal_scores(values[:, [column]])
                coarse[column] = False
        self.thresholds = Thresholds(values, coarse) if coarse.any() else None
        scores = self._of_scores = of_rows(
            self.thresholds.scores.copy() if self.thresholds else values, pearson.names
        )
        correlation = scores.correlation
        if self.thresholds:
            correlation = self.thresholds.correlation(correlation)
            if not (seen := ~scores.unseen).all():
                fitted = unrestricted.completed(correlation, seen, scores.num_samples)
                correlation = np.where(seen, correlation, fitted)
        self._estimated = correlation
        size = pearson.num_samples
        spread = np.where(ordinal, 1, pearson.spread) * np.sqrt(size / (size - 1))
        correlation, self.repaired = self._definite(correlation)
        matrix = Covariance(correlation * np.outer(spread, spread), size).matrix
        self.covariance = pearson.replaced(
            matrix=matrix, rows=None, estimate=None, own_spread=pearson.spread
        )

    def _definite(self, correlation: np.ndarray) -> tuple[np.ndarray, bool]:
        """The matrix with no eigenvalue below the floor, and whether one was."""
        floor = _EIGENVALUE_FLOOR * np.linalg.eigvalsh(self._of_scores.correlation)[0]
        values, vectors = np.linalg.eigh(correlation)
        if values[0] >= floor:
            return correlation, False
        return standardise(vectors * np.maximum(values, floor) @ vectors.T), True

    def attenuated(self, factors: Float[np.ndarray, " columns"]) -> Covariance:
        """The matrix with each column's correlations multiplied by its factor."""
        weights = np.where(np.eye(len(factors)), 1, np.outer(factors, factors))
        spread = np.sqrt(np.diag(self.covariance.matrix))
        correlation = self._definite(self._estimated * weights)[0]
        return self.covariance.replaced(matrix=correlation * np.outer(spread, spread))

    @property
    def reliability(self) -> Float[np.ndarray, "2 columns"]:
        """Each column's values, and the variance that its levels keep, over the median's."""
        pearson, size = self.pearson, len(self.pearson.names)
        counts = np.ones(size) if pearson.shared is None else np.diag(pearson.shared)
        both = np.stack([counts, self.thresholds.fidelity**2 if self.thresholds else np.ones(size)])
        ordinary = ~pearson.is_indicator
        usual = both[:, ordinary]
        relative = both / np.median(usual, axis=1, keepdims=True)
        relative[:, ~ordinary] = 1
        relative[1, self.redundant] = both[1, self.redundant]
        return relative

    @property
    def redundant(self) -> Bool[np.ndarray, " columns"]:
        """The ordinal columns that repeat another's Gaussian."""
        return (
            self.thresholds.redundant if self.thresholds else np.zeros(len(self._estimated), bool)
        )

    @property
    def is_pearson(self) -> bool:
        """Whether the matrix is the Pearson covariance."""
        return self.covariance is self.pearson

    @property
    def scale(self) -> float:
        """How many rows are worth one row of a complete Gaussian sample."""
        return self._inflation[0]

    @property
    def pair_scale(self) -> Float[np.ndarray, "columns columns"]:
        """How much gaps and coarse levels make each pair vary, beside the mean over pairs."""
        return self._inflation[1]

    def line(self, scale: float = 1.0) -> str:
        """What is used, in a sentence. ``scale`` is that by which a search divided the evidence."""
        counts = Counter(self.kinds.values())
        if self.pearson.ranked or (not counts and self.pearson.is_joint):
            return (
                f"{'Normal scores' if self.pearson.ranked else 'The matrix'}, without correction."
            )
        used = "Pearson correlations"
        if ordinal := counts["ordinal"]:
            others = " and polyserial" * (ordinal < len(self.kinds))
            used = (
                f"Polychoric{others} correlations ({ordinal} ordinal column{'s' * (ordinal > 1)})"
            )
        used += ", made positive definite" * self.repaired
        if round(scale, 2) > 1:
            used += f", with the evidence divided by {scale:.2f} for their extra variance"
        return f"{used}. {sentence(self.kinds)}".strip()

    def influence(self, step: int) -> Iterator[Float[np.ndarray, "rows columns columns"]]:
        """The influence of one row in ``step`` on the standardised matrix, a block at a time."""
        correlation = self.covariance.correlation
        for members, block in self._on_scores(step):
            yield (
                self.thresholds.influence(members, block, correlation) if self.thresholds else block
            )

    def _on_scores(self, step: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        scores, size = self._of_scores, len(self.pearson.names)
        assert scores.rows is not None
        length, correlation = max(1, _BLOCK_CELLS // size**2), scores.correlation
        tabulated = self.thresholds and len(self.thresholds.columns) == size
        if tabulated or not scores.estimate:
            every = np.arange(0, len(scores.rows), step)
            for members in np.split(every, range(length, len(every), length)):
                rows = scores.rows[members] / scores.spread
                yield members, rows if tabulated else rows[:, :, None] * rows[:, None] - correlation
            return
        normal, scoring = scores.estimate.normal, self._of_pearson[1]
        assert scoring is not None
        root, share = scoring.root / np.sqrt(np.diag(normal.covariance)), scoring.share
        for members, which, precisions, pulls in IncompleteRows(scores.rows).patterns(normal):
            every = np.flatnonzero(members % step == 0)
            for some in np.split(every, range(length, len(every), length)):
                slope = pulls[some, :, None] * pulls[some, None] - precisions[which[some]]
                yield members[some], root.T @ (slope / share) @ root

    @cached_property
    def _of_pearson(self) -> tuple[inflation.Inflation, inflation.Scoring | None]:
        scores = self._of_scores
        assert scores.rows is not None
        if scores.estimate:
            return inflation.of_incomplete(IncompleteRows(scores.rows), scores.estimate.normal)
        return inflation.of_complete(scores.ample_rows, scores.spread, scores.correlation), None

    @cached_property
    def _inflation(self) -> tuple[float, np.ndarray]:
        pearson = self.pearson
        seen, ordinary = ~pearson.unseen, ~pearson.is_indicator
        counted = np.triu(seen & np.outer(ordinary, ordinary), 1)
        if pearson.targets:
            scale = self._alike.scale if self._alike else pearson.num_rows / pearson.num_samples
            return scale, np.ones(seen.shape)
        if not (self.kinds and counted.any()):
            return pearson.num_rows / pearson.num_samples, np.ones(seen.shape)
        tails, gaps, own = self._of_pearson[0]
        whole = tails * gaps
        if self.thresholds:
            whole = inflation.of_influence(
                self.influence, self.covariance.correlation, int(pearson.num_rows)
            )
            # Heavy tails are left to the mean: in one pair they are as likely a strong edge.
            own = whole / np.maximum(tails, 1)
        scale = float(inflation.overall(whole[counted], pearson.num_samples))
        usual = np.median(own[counted])
        own = np.maximum(own, usual)
        return scale, np.maximum(own * max(tails[counted].mean(), 1), 1) / scale
