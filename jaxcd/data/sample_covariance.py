"""The sample covariance of rows of numbers, which may have gaps or be fewer than the columns."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxcd.data import columns, unrestricted
from jaxcd.data.definiteness import refuse_dependence, refuse_pairs
from jaxcd.data.missing import IncompleteRows
from jaxcd.data.unrestricted import LEAST_SHARED, Unrestricted
from jaxcd.errors import DataError, listing

_RIDGE = 1e-7


class SampleMoments(NamedTuple):
    """The attributes of a ``Covariance`` that its rows decide."""

    matrix: Float[np.ndarray, "columns columns"]
    num_samples: float
    rows: Float[np.ndarray, "rows columns"]
    means: Float[np.ndarray, " columns"]
    shared: Float[np.ndarray, "columns columns"] | None = None
    estimate: Unrestricted | None = None
    note: str = ""


def moments(
    values: Float[np.ndarray, "rows columns"], names: Sequence[str], wide: bool, ridge: bool
) -> SampleMoments:
    """The moments of some rows. It takes the array over.

    A ``wide`` table may have fewer rows than columns, and then gets a ``ridge``: one so slight that
    it changes no regression on a few columns.
    """
    wide = wide and len(values) <= len(names)
    columns.refuse_constant(~columns.varied(values), names)
    if np.isnan(values).any():
        if wide:
            remedy = " A table without missing cells may have fewer, and so may any in sample."
            check_enough_rows(len(values), names, remedy=remedy)
        return _of_incomplete(values, names)
    # In place, where np.cov would copy a large table.
    values = np.subtract(values, means := values.mean(0), out=values)
    matrix = values.T @ values / (len(values) - 1)
    if wide and not ridge:
        refuse_pairs(matrix, names)
    if wide or ridge:
        matrix[np.diag_indices_from(matrix)] *= 1 + _RIDGE
    else:
        check_enough_rows(len(values), names)
    return SampleMoments(matrix, len(values), values, means)


def _of_incomplete(values: np.ndarray, names: Sequence[str]) -> SampleMoments:
    rows, notes = IncompleteRows(values), []
    if (few := np.diag(rows.shared) < LEAST_SHARED).any():
        scarce = listing(compress(names, few))
        raise DataError(
            f"Too few rows: under {LEAST_SHARED} have values for {scarce}. Leave it out."
        )
    estimate = unrestricted.estimate(rows)
    if not estimate.converged:
        refuse_dependence(estimate.normal.covariance, values, names)
        estimate = unrestricted.estimate(rows, prior_rows=1.0)
        notes.append("Some columns share so few rows that their covariances were shrunk a little.")
    if pairs := marked_pairs(rows.shared < LEAST_SHARED, names):
        others = f", nor were {len(pairs) - 1:,} other pairs" * (len(pairs) > 1)
        notes.append(f"{pairs[0][0]} and {pairs[0][1]} were never seen together{others}.")
    # The matrix has full rank, however few rows some pairs have.
    size = max(unrestricted.effective_size(rows.shared), len(names) + 1.0)
    matrix = estimate.normal.covariance * np.outer(rows.spread, rows.spread) * size / (size - 1)
    means = rows.mean + rows.spread * estimate.normal.mean
    return SampleMoments(matrix, size, values, means, rows.shared, estimate, " ".join(notes))


def marked_pairs(
    marks: Bool[np.ndarray, "columns columns"], names: Sequence[str]
) -> list[tuple[str, str]]:
    """The names of the pairs that a symmetric matrix marks."""
    pairs = np.argwhere(np.triu(marks, 1)).tolist()
    return [(names[first], names[second]) for first, second in pairs]


def check_enough_rows(
    num_rows: float, names: Sequence[str], remark: str = "", remedy: str = ""
) -> None:
    """Raise unless there are more rows than columns."""
    if num_rows <= len(names):
        raise DataError(
            f"Too few rows: {num_rows:g}{remark} for the {len(names)} columns {listing(names)}. "
            f"At least {len(names) + 1} are needed; add rows or choose fewer columns.{remedy}"
        )
