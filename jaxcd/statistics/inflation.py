"""How much more the partial correlations vary than those of a complete Gaussian sample.

A search weighs each restriction by a likelihood ratio, and those restrictions are close to
statements about partial correlations. So this is Satorra and Bentler's (1994) scaling factor,
pair by pair and without a model.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxcd.data.definiteness import standardise
from jaxcd.data.missing import IncompleteRows, Normal

#: Gives the rows' influences on a matrix, in blocks. The argument keeps one row in so many.
type Influence = Callable[[int], Iterator[Float[np.ndarray, "rows columns columns"]]]

_BLOCK_CELLS = 2**20
# The multiplications to spend on a mean over rows, and the fewest rows that will do.
_WORK, _FEWEST_ROWS = 1e9, 400
_MOST_LEVERAGE = 0.5
# Over n, by how much a Gaussian sample then seems too variable, in simulations of 8 to 50 columns.
_BIAS = 8.0
_MOST_UNEVEN = 1.5
# Over n, the variance that the pairs' factors show in a Gaussian sample.
_GAUSSIAN_SPREAD = 8.0
# The squared standard errors from which a partial correlation is more than noise.
_REAL = 6.0
_MOST_OVER_PLAIN, _LEAST_UNEXPLAINED = 6.0, 0.2


class Inflation(NamedTuple):
    """The factors of each partial correlation's variance."""

    tails: Float[np.ndarray, "columns columns"]
    gaps: Float[np.ndarray, "columns columns"]
    #: The part of ``gaps`` that remains when a pair is adjusted only for its real neighbours.
    own_gaps: Float[np.ndarray, "columns columns"]


def of_complete(
    values: Float[np.ndarray, "rows columns"],
    spread: Float[np.ndarray, " columns"],
    correlation: Float[np.ndarray, "columns columns"],
) -> Inflation:
    """For Pearson correlations of centred rows, in NumPy or JAX.

    A far row draws the matrix towards itself, and so is measured against the other rows' matrix.
    """
    xp = values.__array_namespace__()
    precision, fourth, second = xp.linalg.inv(correlation), 0 * correlation, 0 * spread
    length = max(1, _BLOCK_CELLS // len(precision))
    for low in range(0, len(values), length):
        rows = values[low : low + length] / spread[None]
        pulls = rows @ precision
        leverage = xp.minimum((rows * pulls).sum(1, keepdims=True) / len(values), _MOST_LEVERAGE)
        squares = (pulls / (1 - leverage)) ** 2
        fourth, second = fourth + squares.T @ squares, second + squares.sum(0)
    partial = precision**2 / xp.outer(xp.diag(precision), xp.diag(precision))
    variance = len(values) * fourth / xp.outer(second, second) - partial
    return Inflation(
        variance / (1 + partial) / (1 + _BIAS / len(values)), *np.ones((2, *fourth.shape))
    )


def overall(factors: Float[Any, " pairs"], num_samples: float) -> Any:
    """One factor for all pairs, and at least 1.

    A search finds the noisiest pairs, so they weigh more, as in Satterthwaite's correction.
    """
    unevenness = 1 + factors.var() / factors.mean() ** 2 - _GAUSSIAN_SPREAD / num_samples
    return (factors.mean() * unevenness.clip(1, _MOST_UNEVEN)).clip(1)


class Scoring(NamedTuple):
    """A row's influence on the EM covariance is about ``root @ (gradient / share) @ root``.

    That inverts the information as if every row had the mean of the patterns' precisions, and
    corrects each entry by its own information.
    """

    root: Float[np.ndarray, "columns columns"]
    share: Float[np.ndarray, "columns columns"]


def of_incomplete(rows: IncompleteRows, normal: Normal) -> tuple[Inflation, Scoring]:
    """For the EM covariance."""
    precision, seen = np.linalg.inv(normal.covariance), rows.shared > 0
    fourth, outer, square, mean = np.zeros((4, *precision.shape))
    for _, which, precisions, pulls in rows.patterns(normal):
        shares, diagonals = np.bincount(which) / rows.num_rows, np.einsum("pii->pi", precisions)
        fourth += (pulls**2).T @ pulls**2 / rows.num_rows
        outer += diagonals.T * shares @ diagonals
        square += np.einsum("p,pij,pij->ij", shares, precisions, precisions)
        mean += np.tensordot(shares, precisions, 1)
    information = np.where(seen, outer + square, np.inf)
    gaps, apart = _gaussian(precision) / information, 1 - np.eye(len(precision))
    partial = standardise(precision) ** 2 * apart

    def with_neighbours(partial: np.ndarray) -> np.ndarray:
        """An error in one partial correlation also enters those that are adjusted for it."""
        passed = partial @ (np.maximum(gaps - 1, 0) * apart)
        return gaps + passed + passed.T

    real = partial * (rows.num_rows * partial > _REAL * gaps)
    tails = np.maximum(fourth - square, 0) / information
    factors = Inflation(tails, with_neighbours(partial), with_neighbours(real))
    return factors, Scoring(np.linalg.inv(mean), information / _gaussian(mean))


def stride(num_rows: int, affordable: float, fewest: int) -> int:
    """The step between rows that leaves about so many, and no fewer than ``fewest``."""
    return max(1, int(num_rows / max(affordable, fewest)))


def of_influence(
    influence: Influence, correlation: Float[np.ndarray, "columns columns"], num_rows: int
) -> Float[np.ndarray, "columns columns"]:
    """The whole factor, for any estimate of correlations.

    Noise spreads the small eigenvalues of the estimate, and the smallest would then decide the
    factor. So they are first drawn together by as much as noise explains.
    """
    step = stride(num_rows, _WORK / len(correlation) ** 3, _FEWEST_ROWS)
    values, vectors = np.linalg.eigh(correlation)
    if (count := int((values < 1).sum())) > 1:
        small = values[:count]
        noise = _variances(influence(step), vectors[:, :count]).sum() / (num_rows * count)
        real = np.sqrt(max(1 - noise / (small.var() + 1e-300), 0))
        values[:count] = small.mean() + real * (small - small.mean())
    precision = vectors / values @ vectors.T
    partial = _variances(influence(step), precision) / _gaussian(precision)
    # Near a singular matrix these grow without limit, and would drown even plain correlations.
    plain = _variances(influence(step), np.eye(len(values)))
    plain /= np.maximum(1 - correlation**2, _LEAST_UNEXPLAINED) ** 2
    pairs = np.triu_indices(len(values), 1)
    return partial * min(1, _MOST_OVER_PLAIN * plain[pairs].mean() / partial[pairs].mean())


def _gaussian(precision: np.ndarray) -> np.ndarray:
    return np.outer(np.diag(precision), np.diag(precision)) + precision**2


def _variances(blocks: Iterator[np.ndarray], basis: np.ndarray) -> np.ndarray:
    """The variance that a row adds to each entry of ``basis.T @ matrix @ basis``."""
    total, count = np.zeros((basis.shape[1],) * 2), 0
    for block in blocks:
        total += ((basis.T @ block @ basis) ** 2).sum(0)
        count += len(block)
    return total / count
