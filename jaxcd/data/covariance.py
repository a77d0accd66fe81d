"""The one summary of the data that the Gaussian methods need."""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from jaxcd.data import columns as column_checks
from jaxcd.data import interventions as experiments
from jaxcd.data import kinds as column_kinds
from jaxcd.data import sample_covariance, screening
from jaxcd.data.definiteness import checked, standardise
from jaxcd.data.interventions import Interventions
from jaxcd.data.kinds import Indicators, Kinds
from jaxcd.data.observations import Observations
from jaxcd.data.regression_tables import RegressionTables
from jaxcd.data.sample_covariance import check_enough_rows
from jaxcd.data.unrestricted import LEAST_SHARED, Unrestricted
from jaxcd.errors import DataError, check_choice, check_distinct, check_known, listing

_MOST_CELLS_RESAMPLED = 5 * 10**6
_AMPLE_ROWS = 100_000
# The fewest rows of a table that has no more rows than columns.
_FEWEST_WIDE = 10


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
        check_enough_rows(num_samples, self.names)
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
        result = of_table(
            data,
            missing=missing,
            ranks=ranks,
            kinds=kinds,
            interventions=interventions,
            screen=screen,
        )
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
        check_enough_rows(self.num_samples, self.names, remedy=remedy)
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
        return sample_covariance.marked_pairs(self.unseen, self.names)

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
        return self.with_numbers(anew).replaced(means=anew.means)

    def with_numbers(self, other: "Covariance") -> "Covariance":
        """The same description of a table, with the matrix and the rows of another."""
        names = ("matrix", "num_samples", "names", "rows", "shared", "estimate")
        return self.replaced(**{name: getattr(other, name) for name in names})

    def replaced(self, **changes: Any) -> "Covariance":
        """A copy with other values for some attributes."""
        result = copy(self)
        vars(result).update(changes)
        return result

    @property
    def resamples_rows(self) -> bool:
        """Whether there are rows, and few enough to resample."""
        return self.rows is not None and self.rows.size <= _MOST_CELLS_RESAMPLED

    def __repr__(self) -> str:
        return f"Covariance({len(self.names)} variables, num_samples={self.num_samples:g})"


def of_matrix(matrix: np.ndarray, num_samples: float, names: Sequence[str]) -> Covariance:
    """A positive definite matrix, however few rows it came from."""
    enough = max(num_samples, len(names) + 1)
    return Covariance(matrix, enough, names=names).replaced(num_samples=num_samples)


def of_rows(
    values: Float[np.ndarray, "rows columns"],
    names: Sequence[str],
    wide: bool = False,
    ridge: bool = False,
) -> Covariance:
    """The covariance of rows of numbers. The options are those of ``moments``."""
    matrix, num_samples, *_ = found = sample_covariance.moments(values, names, wide, ridge)
    result = of_matrix(matrix, num_samples, names)
    return result.replaced(**found._replace(matrix=result.matrix)._asdict())


def of_some_rows(values: Float[np.ndarray, "rows columns"], names: Sequence[str]) -> Covariance:
    """For the rows that experiments leave, which may be few, and have dependent columns."""
    return of_rows(values, names, wide=True, ridge=True)


def with_experiments(covariance: Covariance, set_cells: np.ndarray | None) -> Covariance:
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


def of_table(
    data: pd.DataFrame | ArrayLike,
    names: Sequence[str] | None = None,
    *,
    missing: str = "em",
    ranks: bool = False,
    kinds: Kinds = None,
    interventions: Interventions = None,
    screen: bool = True,
) -> Covariance:
    """``Covariance.from_data``, which here allows pairs that were never seen together."""
    check_choice("missing", missing, ("em", "listwise"))
    frame, set_cells = experiments.split(column_checks.as_frame(data), interventions)
    declared = column_kinds.declared(kinds, list(frame))
    frame = frame if names is None else frame[column_checks.in_order(names, list(frame))]
    if not isinstance(kinds, str):
        kinds = {name: kind for name, kind in declared.items() if name in frame}
    if screen:
        screening.screen(frame, kinds, labels=names is None, wild=not ranks)
    table = Observations.of(frame, kinds, set_cells, listwise=missing == "listwise")
    count, dropped, gaps = len(table.values), table.dropped, np.isnan(table.values).sum()
    if count < _FEWEST_WIDE:
        remark = f" ({dropped} incomplete rows dropped)" * bool(dropped)
        check_enough_rows(count, table.names, remark)
    table, margins = table.normal_scores() if ranks else (table, {})
    result = with_experiments(of_rows(table.values, table.names, wide=True), table.set_cells)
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
