"""Whether a matrix can be a covariance, and if not, which variables are to blame."""

from collections.abc import Sequence

import numpy as np

from jaxcd.data import columns as column_checks
from jaxcd.errors import DataError, listing

# Below this eigenvalue of the correlation matrix, rounding decides between candidates.
_LEAST_EIGENVALUE = 1e-9
_ASYMMETRY = 1e-6


def standardise(matrix: np.ndarray) -> np.ndarray:
    """The correlations of a covariance matrix."""
    spread = np.sqrt(np.diag(matrix))
    return matrix / np.outer(spread, spread)


def checked(matrix: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """The matrix made exactly symmetric, if it can be a covariance matrix."""
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0].tolist()
        raise DataError(f"The matrix has no value for {names[row]!r} with {names[column]!r}.")
    if (np.diag(matrix) < 0).any():
        name = names[int(np.diag(matrix).argmin())]
        raise DataError(f"The matrix is not positive definite: {name!r} has a negative variance.")
    column_checks.refuse_constant(np.diag(matrix) == 0, names)

    correlation = standardise(matrix)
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


def refuse_pairs(matrix: np.ndarray, names: Sequence[str]) -> None:
    """Raise if one column is a copy of another, in a matrix that is singular anyway."""
    for pair in np.argwhere(np.triu(np.abs(standardise(matrix)), 1) > 1 - _LEAST_EIGENVALUE)[:1]:
        checked(matrix[np.ix_(pair, pair)], [names[index] for index in pair.tolist()])


def refuse_dependence(matrix: np.ndarray, values: np.ndarray, names: Sequence[str]) -> None:
    """Raise if the columns that make an estimate singular are dependent in enough whole rows."""
    correlation = standardise(matrix)
    least, vectors = np.linalg.eigh(correlation)
    members = _culprits(correlation, vectors[:, 0], max(10 * least[0], _LEAST_EIGENVALUE))
    whole = values[:, members][~np.isnan(values[:, members]).any(1)]
    if len(whole) > 2 * len(members) and (whole.std(0) > 0).all():
        checked(np.atleast_2d(np.cov(whole.T)), [names[index] for index in members])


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
