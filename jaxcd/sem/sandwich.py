"""The variance of a fit to any estimate of a covariance matrix, from the rows' influence on it."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxcd.statistics.inflation import stride
from jaxcd.statistics.suited import Statistics

_BLOCK_CELLS = 2**20
# The multiplications to spend on a mean over rows, and the fewest rows that will do.
_WORK, _FEWEST_ROWS = 1e10, 2000


class Variability(NamedTuple):
    """Means over the rows, with W the Gaussian weights and Γ the variance of the statistics."""

    #: The squared gradients of the log-likelihood in the parameters.
    squares: Float[np.ndarray, "parameters parameters"]
    #: The trace of W Γ.
    trace: float
    #: Satorra and Bentler's factor for the model of independent variables.
    baseline: float


def variability(
    statistics: Statistics,
    implied: Float[np.ndarray, "measured measured"],
    left: Float[np.ndarray, "parameters measured"],
    right: Float[np.ndarray, "parameters measured"],
) -> Variability:
    """For parameters with these ``sensitivities``, on the scale of the correlations."""
    sample, rows, size = statistics.covariance.correlation, statistics.pearson.rows, len(implied)
    assert rows is not None
    whitener = np.linalg.inv(np.linalg.cholesky(implied)).T
    left, right, white = left @ whitener, right @ whitener, whitener.T @ sample @ whitener
    squares, trace, variance, count = np.zeros((len(left),) * 2), 0.0, np.zeros(sample.shape), 0
    if statistics.is_pearson:
        # A row's influence is its outer product less the mean of those, which need not be formed.
        rows = statistics.pearson.ample_rows
        length, mean = max(1, _BLOCK_CELLS // len(left)), (left @ white * right).sum(1)
        for low in range(0, count := len(rows), length):
            some = rows[low : low + length] / statistics.pearson.spread
            whitened = some @ whitener
            gradients = (whitened @ left.T) * (whitened @ right.T) - mean
            squares += gradients.T @ gradients
            trace += ((whitened**2).sum(1) ** 2).sum() / 2
            variance += (some**2).T @ some**2
        trace, variance = trace - count * (white**2).sum() / 2, variance - count * sample**2
    else:
        step = stride(len(rows), _WORK / (size**2 * (size + len(left))), _FEWEST_ROWS)
        for block in statistics.influence(step):
            whitened = whitener.T @ block @ whitener
            gradients = np.einsum("rmq,qm->rq", whitened @ left.T, right)
            squares += gradients.T @ gradients
            trace += np.vdot(whitened, whitened) / 2
            variance += np.einsum("rij,rij->ij", block, block)
            count += len(block)
    pairs = variance[np.triu_indices(size, 1)]
    return Variability(
        squares / count, trace / count, pairs.sum() / max(count * int((pairs > 0).sum()), 1)
    )
