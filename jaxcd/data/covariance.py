"""The one summary of the data that the Gaussian methods need."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import copy
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from jaxcd.data import columns as column_checks
from jaxcd.data import interventions as experiments
from jaxcd.data import kinds as column_kinds
from jaxcd.data import screening, unrestricted
from jaxcd.data.definiteness import checked, refuse_dependence, refuse_pairs, standardise
from jaxcd.data.interventions import Interventions
from jaxcd.data.kinds import Indicators, Kinds
from jaxcd.data.missing import IncompleteRows
from jaxcd.data.observations import Observations
from jaxcd.data.regression_tables import RegressionTables
from jaxcd.data.unrestricted import LEAST_SHARED, Unrestricted
from jaxcd.errors import DataError, check_choice, check_distinct, check_known, listing

_MOST_CELLS_RESAMPLED = 5 * 10**6
_RESAMPLING_TRIALS = 20
_AMPLE_ROWS = 100_000
# For no more rows than columns: the fewest rows, and the ridge that makes the matrix invertible.
_FEWEST_WIDE, _RIDGE = 10, 1e-7


class Covariance:
    """A covariance or correlation matrix with divisor n - 1, and its sample size.

    A DataFrame supplies its own names. Otherwise they default to x1, x2, ...

    >>> Covariance([[1.0, 0.3], [0.3, 1.0]], 200, names=["anxiety", "sleep"])
    Covariance(2 variables, num_samples=200)
    """

    matrix: Float[np.ndarray, "measured measured"]
    num_samples: float
    names: tuple[str, ...]
    #: What was done to the table, in words that a result repeats.
    note: str = ""
    #: The observations behind the matrix, up to a shift of each column.
    rows: Float[np.ndarray, "rows measured"] | None = None
    #: The mean of each column, or NaN where it is unknown.
    means: Float[np.ndarray, " measured"]
    #: The columns' standard deviations, where the matrix is that of Gaussians behind them.
    own_spread: Float[np.ndarray, " measured"] | None = None
    #: Whether the rows are normal scores.
    ranked: bool = False
    #: To code further rows: the two words of a column of text, and values with their normal scores.
    words: dict[str, tuple[str, ...]]
    margins: dict[str, Float[np.ndarray, "2 points"]]
    #: The user's columns. They are ``names``, unless ``indicators`` stand there for nominal ones.
    columns: tuple[str, ...]
    indicators: Indicators
    #: The kinds that the user or a column's type gave.
    declared: dict[str, str]
    #: With gaps: the rows that have both of two columns, and the estimate behind the matrix.
    shared: Float[np.ndarray, "measured measured"] | None = None
    estimate: Unrestricted | None = None
    #: With experiments: the variables that they set, in groups that were always set together; the
    #: cells of ``rows`` that they set; and the correlations for each variable's regression.
    targets: tuple[tuple[str, ...], ...] = ()
    set_cells: Bool[np.ndarray, "rows measured"] | None = None
    tables: RegressionTables | None = None

    def __init__(
        self, matrix: ArrayLike, num_samples: float, *, names: Iterable[object] | None = None
    ) -> None:
        frame = column_checks.as_frame(matrix)
        if frame.shape[0] != frame.shape[1]:
            raise DataError(
                f"The matrix has {frame.shape[0]} rows and {frame.shape[1]} columns, and must be "
                "square. If these are observations, give them without a sample size."
            )
        labels = frame.index.map(str)
        if labels.is_unique and set(labels) == set(frame.columns):
            frame = frame.set_axis(labels).loc[frame.columns]
        self.names = tuple(map(str, frame.columns if names is None else names))
        if len(self.names) != len(frame):
            raise DataError(f"There are {len(self.names)} names for {len(frame)} variables.")
        check_distinct(self.names)
        if not np.isfinite(num_samples):
            raise DataError(f"num_samples is {num_samples}; give the number of observations.")
        _check_enough_rows(num_samples, self.names)
        self.num_samples = num_samples
        self.matrix = checked(column_checks.numbers(frame), self.names)
        self.matrix.flags.writeable = False
        self.columns, self.indicators, self.declared = self.names, {}, {}
        self.words, self.margins = {}, {}
        self.means = np.full(len(self.names), np.nan)

    @classmethod
    def from_data(
        cls,
        data: ArrayLike,
        *,
        missing: str = "em",
        ranks: bool = False,
        kinds: Kinds = None,
        interventions: Interventions = None,
        screen: bool = True,
    ) -> "Covariance":
        """Summarise a table with a row for each observation, and keep the rows.

        ``missing="em"`` uses incomplete rows too, through the maximum-likelihood covariance.
        The sample size is then the harmonic mean, over pairs of columns, of the rows that
        have both. ``missing="listwise"`` drops incomplete rows, as lavaan does.
        ``ranks=True`` replaces each column by its normal scores first. The matrix is always
        Pearson's. ``kinds`` and ``interventions`` are passed on to the calls that take it.

        Row labels, missing codes and wild values are refused, unless ``screen`` is false.
        """
        frame, set_cells = experiments.split(column_checks.as_frame(data), interventions)
        if screen:
            screening.screen(frame, kinds, labels=True, wild=not ranks)
        result = summarise(frame, missing=missing, ranks=ranks, kinds=kinds, set_cells=set_cells)
        if result.shared is not None and result.unseen_pairs:
            pair = result.unseen_pairs[0]
            raise DataError(
                f"Too few rows: only {result.shared[tuple(map(result.names.index, pair))]:.0f} "
                f"have values for {listing(pair)}, so only a model can give their covariance. "
                "Pass the rows themselves to fit or search, or leave one of these out."
            )
        return result

    @property
    def num_rows(self) -> float:
        """The observations, complete or not."""
        return self.num_samples if self.rows is None else len(self.rows)

    @property
    def is_wide(self) -> bool:
        """Whether there are no more rows than variables."""
        return self.num_samples <= len(self.names)

    @property
    def is_joint(self) -> bool:
        """Whether the matrix has a likelihood as a whole, and not only for each regression."""
        return not (self.is_wide or self.targets)

    def require_joint(self) -> None:
        """Raise unless it has, as a model with latents, covariances or constraints needs."""
        remedy = " A DAG without latents takes fewer, in fit, score or search(model='observed')."
        _check_enough_rows(self.num_samples, self.names, remedy=remedy)
        if self.targets:
            raise DataError(
                "interventions goes with DAGs that have no latents, covariances or constraints. "
                "Use model='observed', or for hidden causes sample(max_latents=...)."
            )

    @property
    def ample_rows(self) -> Float[np.ndarray, "rows measured"]:
        """The rows, or of very many, an even share that is enough for their fourth moments."""
        assert self.rows is not None
        return self.rows[:: -(-len(self.rows) // _AMPLE_ROWS)]

    @property
    def owners(self) -> Int[np.ndarray, " measured"]:
        """For each of ``names``, the position of its column among ``columns``."""
        return column_kinds.owners(self.names, self.indicators, self.columns)

    @property
    def is_indicator(self) -> Bool[np.ndarray, " measured"]:
        """Whether each of ``names`` stands for a level of a nominal column."""
        return ~np.isin(self.names, self.columns)

    @property
    def unseen(self) -> Bool[np.ndarray, "measured measured"]:
        """Whether two columns were never seen together."""
        if self.shared is None:
            return np.zeros(self.matrix.shape, bool)
        return self.shared < LEAST_SHARED

    @property
    def unseen_pairs(self) -> list[tuple[str, str]]:
        """The names of those pairs."""
        unseen = np.argwhere(np.triu(self.unseen, 1))
        return [(self.names[first], self.names[second]) for first, second in unseen]

    @property
    def correlation(self) -> Float[np.ndarray, "measured measured"]:
        """The correlation matrix."""
        return standardise(self.matrix)

    @property
    def spread(self) -> Float[np.ndarray, " measured"]:
        """The standard deviations, with divisor n."""
        return np.sqrt(np.diag(self.matrix) * (1 - 1 / self.num_samples))

    def select(self, names: Sequence[str]) -> "Covariance":
        """The covariance of some of the columns, in the given order."""
        check_known(names, self.columns)
        if tuple(names) == self.columns:
            return self
        indicators = {name: self.indicators[name] for name in names if name in self.indicators}
        kept = sum(indicators.values(), tuple(name for name in names if name not in indicators))
        index = [self.names.index(name) for name in kept]
        cells = np.ix_(index, index)
        groups = (tuple(name for name in group if name in kept) for group in self.targets)
        targets, marks = tuple(filter(None, groups)), self.set_cells
        return self.replaced(
            matrix=of_matrix(self.matrix[cells], self.num_samples, kept).matrix,
            targets=targets,
            set_cells=marks[:, index] if targets and marks is not None else None,
            tables=self.tables.select(index) if targets and self.tables else None,
            names=kept,
            means=self.means[index],
            own_spread=None if self.own_spread is None else self.own_spread[index],
            columns=tuple(names),
            indicators=indicators,
            rows=None if self.rows is None else self.rows[:, index],
            shared=None if self.shared is None else self.shared[cells],
            estimate=None,
        )

    def encoded(self, frame: pd.DataFrame) -> Float[np.ndarray, "rows measured"]:
        """Any rows of these columns, as numbers in the order of ``names``."""
        check_known(self.columns, list(frame.columns))
        plain = [name for name in self.columns if name not in self.indicators]
        texts = {name: pair for name, pair in self.words.items() if name in plain}
        coded = {
            name: column_checks.folded(frame[name]).replace({no: "0", yes: "1"}).astype(object)
            for name, (no, yes) in texts.items()
        }
        parts = [column_checks.numbers(frame[plain].assign(**coded))]
        parts += [column_kinds.indicated(frame[name], own) for name, own in self.indicators.items()]
        values = np.column_stack(parts)
        for column, name in zip(values.T, self.names, strict=True):
            if name in self.margins:
                column[:] = np.interp(column, *self.margins[name])
        return values

    def expanded(
        self,
        adjacency: Bool[np.ndarray, "*batch nodes nodes"],
        covariances: Bool[np.ndarray, "*batch nodes nodes"],
    ) -> tuple[Bool[np.ndarray, "*batch wider wider"], Bool[np.ndarray, "*batch wider wider"]]:
        """Graphs over ``names``: a nominal column's links go to its indicators, which covary."""
        if not self.indicators:
            return adjacency, covariances
        for name in self.indicators:
            if adjacency[..., self.columns.index(name)].any():
                raise DataError(
                    f"A graph gives {name!r} a cause, and nothing causes a nominal column. "
                    "Remove that edge, or declare another kind."
                )
        index = np.append(self.owners, np.arange(len(self.columns), adjacency.shape[-1]))
        marked = np.pad(self.is_indicator, (0, len(index) - len(self.names)))
        among = np.outer(marked, marked) & ~np.eye(len(index), dtype=bool)
        return adjacency[..., index[:, None], index], covariances[
            ..., index[:, None], index
        ] | among

    def refreshed(self) -> "Covariance":
        """A selection from incomplete rows, estimated anew from its own columns."""
        if self.rows is None or self.shared is None or self.estimate or self.tables:
            return self
        anew = of_rows(self.rows[~np.isnan(self.rows).all(1)], self.names)
        return self.replaced(**_own(anew), means=anew.means)

    def replaced(self, **changes: Any) -> "Covariance":
        """A copy with other values for some attributes."""
        result = copy(self)
        vars(result).update(changes)
        return result

    @property
    def resamples_rows(self) -> bool:
        """Whether there are rows, and few enough to resample."""
        return self.rows is not None and self.rows.size <= _MOST_CELLS_RESAMPLED

    def resampled(self, generator: np.random.Generator) -> "Covariance":
        """The covariance of a bootstrap sample of the rows, or else a Wishart draw."""
        size = self.num_samples
        if self.rows is None or (self.is_joint and not self.resamples_rows):
            self.require_joint()
            lower = np.tril(generator.normal(size=self.matrix.shape), -1)
            lower += np.diag(np.sqrt(generator.chisquare(size - 1 - np.arange(len(lower)))))
            root = np.linalg.cholesky(self.matrix) @ lower
            drawn = Covariance(root @ root.T / (size - 1), size, names=self.names)
            return self.replaced(**_own(drawn))
        for _ in range(_RESAMPLING_TRIALS):
            # A rare answer may be left out, so that its column is constant.
            with suppress(DataError):
                index = generator.choice(len(self.rows), len(self.rows))
                drawn = self.replaced(**_own(of_rows(self.rows[index], self.names, self.is_wide)))
                return _with_experiments(
                    drawn, None if self.set_cells is None else self.set_cells[index]
                )
        raise DataError(
            f"Too few distinct rows to resample: {size:,.0f} for {len(self.names)} columns."
        )

    def __repr__(self) -> str:
        return f"Covariance({len(self.names)} variables, num_samples={self.num_samples:g})"


def summarise(
    frame: pd.DataFrame,
    *,
    missing: str = "em",
    ranks: bool = False,
    kinds: Kinds = None,
    set_cells: pd.DataFrame | None = None,
) -> Covariance:
    """``Covariance.from_data``, which here allows pairs that were never seen together."""
    check_choice("missing", missing, ("em", "listwise"))
    table = Observations.of(frame, kinds, set_cells, listwise=missing == "listwise")
    count, dropped, gaps = len(table.values), table.dropped, np.isnan(table.values).sum()
    if count < _FEWEST_WIDE:
        remark = f" ({dropped} incomplete rows dropped)" * bool(dropped)
        _check_enough_rows(count, table.names, remark)
    table, margins = table.normal_scores() if ranks else (table, {})
    result = _with_experiments(of_rows(table.values, table.names, wide=True), table.set_cells)
    notes = (
        frame.attrs.get("note", ""),
        column_checks.coding_note(table.words),
        f"{dropped:,} incomplete rows were dropped." * bool(dropped),
        f"{gaps:,} {'cell is' if gaps == 1 else 'cells are'} missing, and all {count:,} rows "
        "are used." * bool(gaps),
        result.note,
        table.experiment_note,
    )
    return result.replaced(
        note=" ".join(filter(None, notes)),
        ranked=ranks,
        words=table.words,
        margins=margins,
        columns=tuple(frame.columns),
        indicators=table.indicators,
        declared=table.declared,
    )


def of_matrix(matrix: np.ndarray, num_samples: float, names: Sequence[str]) -> Covariance:
    """A positive definite matrix, however few rows it came from."""
    enough = max(num_samples, len(names) + 1)
    return Covariance(matrix, enough, names=names).replaced(num_samples=num_samples)


def _with_experiments(covariance: Covariance, set_cells: np.ndarray | None) -> Covariance:
    """The covariance, with the regression tables that the set cells of its rows call for."""
    if set_cells is None:
        return covariance
    assert covariance.rows is not None
    return covariance.replaced(
        targets=experiments.targets(set_cells, covariance.names),
        set_cells=set_cells,
        tables=RegressionTables.of(covariance.rows, set_cells, covariance.names, of_some_rows),
        estimate=None,
    )


def of_some_rows(values: Float[np.ndarray, "rows columns"], names: Sequence[str]) -> Covariance:
    """For the rows that experiments leave, which may be few, and have dependent columns."""
    return of_rows(values, names, wide=True, ridge=True)


def of_rows(
    values: Float[np.ndarray, "rows columns"],
    names: Sequence[str],
    wide: bool = False,
    ridge: bool = False,
) -> Covariance:
    """The covariance of rows of numbers. It takes the array over.

    A ``wide`` table may have fewer rows than columns, and then gets a ``ridge``: one so slight that
    it changes no regression on a few columns.
    """
    absent, wide = np.isnan(values), wide and len(values) <= len(names)
    column_checks.refuse_constant(~column_checks.varied(values), names)
    if not absent.any():
        # In place, where np.cov would copy a large table.
        values = np.subtract(values, means := values.mean(0), out=values)
        matrix = values.T @ values / (len(values) - 1)
        if wide and not ridge:
            refuse_pairs(matrix, names)
        if wide or ridge:
            matrix[np.diag_indices_from(matrix)] *= 1 + _RIDGE
        else:
            _check_enough_rows(len(values), names)
        return of_matrix(matrix, len(values), names).replaced(rows=values, means=means)

    if wide:
        remedy = " A table without missing cells may have fewer, and so may any in sample."
        _check_enough_rows(len(values), names, remedy=remedy)
    rows, note = IncompleteRows(values), ""
    if (few := np.diag(rows.shared) < LEAST_SHARED).any():
        scarce = listing(name for name, lacking in zip(names, few, strict=True) if lacking)
        raise DataError(
            f"Too few rows: under {LEAST_SHARED} have values for {scarce}. Leave it out."
        )
    estimate = unrestricted.estimate(rows)
    if not estimate.converged:
        refuse_dependence(estimate.normal.covariance, values, names)
        estimate = unrestricted.estimate(rows, prior_rows=1.0)
        note = "Some columns share so few rows that their covariances were shrunk a little."
    # The matrix has full rank, however few rows some pairs have.
    size = max(unrestricted.effective_size(rows.shared), len(names) + 1.0)
    matrix = estimate.normal.covariance * np.outer(rows.spread, rows.spread) * size / (size - 1)
    result = Covariance(matrix, size, names=names).replaced(
        rows=values,
        means=rows.mean + rows.spread * estimate.normal.mean,
        shared=rows.shared,
        estimate=estimate,
        note=note,
    )
    if pairs := result.unseen_pairs:
        others = f", nor were {len(pairs) - 1:,} other pairs" * (len(pairs) > 1)
        result.note = f"{note} {pairs[0][0]} and {pairs[0][1]} were never seen together{others}."
    return result.replaced(note=result.note.strip())


def _own(covariance: Covariance) -> dict[str, Any]:
    """The attributes that come from the numbers, and not from the table's description."""
    names = ("matrix", "num_samples", "names", "rows", "shared", "estimate")
    return {name: getattr(covariance, name) for name in names}


def _check_enough_rows(
    num_rows: float, names: Sequence[str], remark: str = "", remedy: str = ""
) -> None:
    """Raise unless there are more rows than columns."""
    if num_rows <= len(names):
        raise DataError(
            f"Too few rows: {num_rows:g}{remark} for the {len(names)} columns {listing(names)}. "
            f"At least {len(names) + 1} are needed; add rows or choose fewer columns.{remedy}"
        )
