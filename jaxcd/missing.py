"""The maximum-likelihood covariance of incomplete rows, when cells are missing at random."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Float

from jaxcd.errors import DataError, listing

_TOLERANCE = 1e-8
_MAX_ROUNDS = 2000
_BLOCK_CELLS = 2**22


def effective_size(absent: Bool[np.ndarray, "rows columns"], names: Sequence[str]) -> float:
    """The harmonic mean, over pairs of columns, of the number of rows that have both.

    A covariance's sampling variance goes as one over that number, so this is the size of a
    complete sample whose covariances are on average as noisy.
    """
    present = (~absent).astype(np.float32 if len(absent) < 2**24 else float)
    shared = (present.T @ present).astype(float)
    if shared.min() < 3:
        first, second = np.unravel_index(shared.argmin(), shared.shape)
        raise DataError(
            f"Too few rows: only {shared.min():.0f} have values for "
            f"{listing(dict.fromkeys([names[first], names[second]]))}. Leave one of these out."
        )
    pairs = shared[np.triu_indices(len(shared), min(1, len(shared) - 1))]
    return float(1 / np.mean(1 / pairs))


def em_covariance(
    values: Float[np.ndarray, "rows columns"], names: Sequence[str]
) -> Float[np.ndarray, "columns columns"]:
    """The covariance with divisor n, by expectation-maximisation (Dempster et al., 1977).

    If the columns are dependent it returns the singular matrix that shows it.
    """
    num_rows, size = values.shape
    spread = np.nanstd(values, 0)
    absent = np.isnan(values)
    incomplete = absent.any(1)
    standard = np.nan_to_num((values - np.nanmean(values, 0)) / spread, copy=False)
    complete = standard[~incomplete]
    fixed_sum, fixed_products = complete.sum(0), complete.T @ complete
    blocks = list(_blocks(standard[incomplete], absent[incomplete]))

    mean, covariance = np.zeros(size), np.eye(size)
    for _ in range(_MAX_ROUNDS):
        precision = np.linalg.inv(covariance)
        total, products = fixed_sum.copy(), fixed_products.copy()
        for rows, holes in blocks:
            # Given the rest of its row, the holes have covariance inverse(precision[holes, holes]).
            cells = (holes[:, :, None], holes[:, None])
            uncertainty = np.linalg.inv(precision[cells])
            pull = np.take_along_axis((rows - mean) @ precision, holes, 1)
            filled = np.take_along_axis(rows, holes, 1) - (uncertainty @ pull[:, :, None])[:, :, 0]
            np.put_along_axis(rows, holes, filled, 1)
            total += rows.sum(0)
            products += rows.T @ rows
            flat = (cells[0] * size + cells[1]).ravel()
            products += np.bincount(flat, uncertainty.ravel(), size**2).reshape(size, size)
        mean, previous = total / num_rows, covariance
        covariance = products / num_rows - np.outer(mean, mean)
        # Measured against the precision, a slide towards a singular matrix is no convergence.
        change = np.abs(precision @ (covariance - previous))
        if change.max() < _TOLERANCE * max(1, 1e-5 * precision.max()) or precision.max() > 1e10:
            return covariance * np.outer(spread, spread)
    slowest = dict.fromkeys(names[i] for i in np.argsort(-np.diag(change))[:2])
    raise DataError(
        f"Too many cells are missing to estimate the covariances of {listing(slowest)}. "
        "Leave out the emptiest columns, or add rows."
    )


def _blocks(rows: np.ndarray, absent: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Groups of rows with equally many holes, and the columns of those holes."""
    counts = absent.sum(1)
    for count in np.unique(counts):
        members = np.flatnonzero(counts == count)
        length = max(1, _BLOCK_CELLS // max(count**2, rows.shape[1]))
        for low in range(0, len(members), length):
            block = members[low : low + length]
            yield rows[block], np.nonzero(absent[block])[1].reshape(-1, count)
