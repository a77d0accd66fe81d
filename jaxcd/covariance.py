"""The one summary of the data that the Gaussian methods need."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxcd import columns as column_checks
from jaxcd.errors import DataError, check_choice, check_distinct, check_known, listing
from jaxcd.missing import effective_size, em_covariance

# Below this eigenvalue of the correlation matrix, rounding decides between candidates.
_LEAST_EIGENVALUE = 1e-9
_ASYMMETRY = 1e-6
_MOST_CELLS_KEPT = 5 * 10**6
_RESAMPLING_TRIALS = 20


class Covariance:
    """A covariance or correlation matrix with divisor n - 1, and its sample size.

    A DataFrame supplies its own names. Otherwise they default to x1, x2, ...

    >>> Covariance([[1.0, 0.3], [0.3, 1.0]], 200, names=["anxiety", "sleep"])
    Covariance(2 variables, num_samples=200)
    """

    matrix: Float[np.ndarray, "measured measured"]
    num_samples: float
    names: tuple[str, ...]
    #: What was done about missing cells, in words that a result repeats.
    note: str = ""
    #: The observations behind the matrix, kept for resampling unless they are very many.
    rows: Float[np.ndarray, "rows measured"] | None = None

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
        self.matrix = _checked(column_checks.numbers(frame), self.names)
        self.matrix.flags.writeable = False

    @classmethod
    def from_data(
        cls, data: ArrayLike, *, missing: str = "em", ranks: bool = False
    ) -> "Covariance":
        """Summarise a table with a row for each observation.

        ``missing="em"`` uses incomplete rows too, through the maximum-likelihood covariance.
        The sample size is then the harmonic mean, over pairs of columns, of the rows that
        have both. ``missing="listwise"`` drops incomplete rows, as lavaan does.
        ``ranks=True`` replaces each column by its normal scores first.
        """
        check_choice("missing", missing, ("em", "listwise"))
        frame = column_checks.as_frame(data)
        names = tuple(frame.columns)
        values = column_checks.observations(frame)
        absent = np.isnan(values)
        unusable = absent.any(1) if missing == "listwise" else absent.all(1)
        dropped = int((unusable & ~absent.all(1)).sum())
        if unusable.any():
            values, absent = values[~unusable], absent[~unusable]
        _check_enough_rows(
            len(values), names, f" ({dropped} incomplete rows dropped)" * bool(dropped)
        )
        column_checks.refuse_constant(np.nanmax(values, 0) == np.nanmin(values, 0), names)
        if ranks:
            values = column_checks.normal_scores(values)

        if absent.any():
            size = effective_size(absent, names)
            result = cls(em_covariance(values, names) * size / (size - 1), size, names=names)
            result.note = (
                f"{absent.sum():,} cells are missing. All {len(values):,} rows are used, through "
                f"an EM covariance with an effective sample size of {size:,.0f}."
            )
        else:
            # In place, where np.cov would copy a large table.
            values = np.subtract(values, values.mean(0), out=values)
            result = cls(values.T @ values / (len(values) - 1), len(values), names=names)
            result.note = f"{dropped:,} incomplete rows were dropped." * bool(dropped)
        result.rows = values if values.size <= _MOST_CELLS_KEPT else None
        result.note = f"{frame.attrs.get('note', '')} {result.note}".strip()
        return result

    @property
    def correlation(self) -> Float[np.ndarray, "measured measured"]:
        """The correlation matrix."""
        return _standardise(self.matrix)

    @property
    def spread(self) -> Float[np.ndarray, " measured"]:
        """The standard deviations, with divisor n."""
        return np.sqrt(np.diag(self.matrix) * (1 - 1 / self.num_samples))

    def select(self, names: Sequence[str]) -> "Covariance":
        """The covariance of some of the variables, in the given order."""
        check_known(names, self.names)
        index = [self.names.index(name) for name in names]
        result = Covariance(self.matrix[np.ix_(index, index)], self.num_samples, names=names)
        result.note = self.note
        return result

    def resampled(self, generator: np.random.Generator) -> "Covariance":
        """The covariance of a bootstrap sample of the rows, or without them a Wishart draw."""
        size = self.num_samples
        if self.rows is None:
            lower = np.tril(generator.normal(size=self.matrix.shape), -1)
            lower += np.diag(np.sqrt(generator.chisquare(size - 1 - np.arange(len(lower)))))
            root = np.linalg.cholesky(self.matrix) @ lower
            return Covariance(root @ root.T / (size - 1), size, names=self.names)
        for _ in range(_RESAMPLING_TRIALS):
            # A rare answer may be left out, so that its column is constant.
            with suppress(DataError):
                rows = generator.choice(self.rows, len(self.rows))
                return Covariance.from_data(pd.DataFrame(rows, columns=self.names))
        raise DataError(
            f"Too few distinct rows to resample: {size:,.0f} for {len(self.names)} columns."
        )

    def __repr__(self) -> str:
        return f"Covariance({len(self.names)} variables, num_samples={self.num_samples:g})"


Data: TypeAlias = Covariance | pd.DataFrame | ArrayLike


def as_covariance(
    data: Data, names: Sequence[str] | None = None, *, ranks: bool = False
) -> Covariance:
    """Summarise any accepted form of data, keeping only the named columns, in data order."""
    if isinstance(data, Covariance):
        if ranks:
            raise DataError("ranks needs rows of observations, not a matrix.")
        return data if names is None else data.select(_in_order(names, data.names))
    frame = column_checks.as_frame(data)
    chosen = frame if names is None else frame[_in_order(names, list(frame))]
    return Covariance.from_data(chosen, ranks=ranks)


def _in_order(names: Sequence[str], columns: Sequence[str]) -> list[str]:
    check_known(names, columns)
    return [column for column in dict.fromkeys(columns) if column in names]


def _check_enough_rows(num_rows: float, names: Sequence[str], remark: str = "") -> None:
    if num_rows <= len(names):
        raise DataError(
            f"Too few rows: {num_rows:g}{remark} for the {len(names)} columns {listing(names)}. "
            f"At least {len(names) + 1} are needed; add rows or choose fewer columns."
        )


def _standardise(matrix: np.ndarray) -> np.ndarray:
    spread = np.sqrt(np.diag(matrix))
    return matrix / spread[:, None] / spread


def _checked(matrix: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """The matrix made exactly symmetric, if it can be a covariance matrix."""
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        raise DataError(f"The matrix has no value for {names[row]!r} with {names[column]!r}.")
    if (np.diag(matrix) < 0).any():
        name = names[int(np.diag(matrix).argmin())]
        raise DataError(f"The matrix is not positive definite: {name!r} has a negative variance.")
    column_checks.refuse_constant(np.diag(matrix) == 0, names)

    correlation = _standardise(matrix)
    asymmetry = np.abs(correlation - correlation.T)
    if asymmetry.max() > _ASYMMETRY:
        row, column = np.unravel_index(asymmetry.argmax(), matrix.shape)
        raise DataError(
            f"The matrix is not symmetric: {names[row]!r} with {names[column]!r} is "
            f"{matrix[row, column]:g} one way and {matrix[column, row]:g} the other."
        )
    values, vectors = np.linalg.eigh(correlation)
    if values[0] < _LEAST_EIGENVALUE:
        limit = _LEAST_EIGENVALUE if values[0] > -_LEAST_EIGENVALUE else -_LEAST_EIGENVALUE
        culprits = listing(names[i] for i in _culprits(correlation, vectors[:, 0], limit))
        raise DataError(
            f"The columns {culprits} are linearly dependent, as a copy or a total score is, so "
            "the matrix is not positive definite. Leave one of them out."
            if limit > 0
            else f"The matrix is not positive definite: no data can give the correlations among "
            f"{culprits}. Look for a typing error, or leave one of them out."
        )
    return (matrix + matrix.T) / 2


def _culprits(correlation: np.ndarray, direction: np.ndarray, limit: float) -> list[int]:
    """A small set of variables whose own block has an eigenvalue below ``limit``."""

    def fails(members: np.ndarray) -> bool:
        return np.linalg.eigvalsh(correlation[np.ix_(members, members)])[0] < limit

    order = np.argsort(-np.abs(direction))
    size = 2
    while size < len(order) and not fails(order[:size]):
        size *= 2
    members = order[:size]
    if len(members) <= 128:
        for member in members[::-1]:
            if fails(rest := members[members != member]):
                members = rest
    return sorted(members)
