"""The mean and covariance of incomplete rows, without a model."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxcd.data.missing import IncompleteRows, Normal

#: Two columns that share fewer rows count as never seen together.
LEAST_SHARED = 3

_TOLERANCE = 1e-8
_MAX_CYCLES = 250
_SINGULAR = 1e-10
# In units of -2 log L. Some directions of a steadied likelihood are too flat to settle.
_NO_GAIN = 1e-5
_COMPLETION_ROUNDS = 200
_LEAST_UNIQUENESS = 0.05


class Unrestricted(NamedTuple):
    """An estimate, on the scale of ``IncompleteRows.standard``, with its ``-2 log L``."""

    normal: Normal
    deviance: float
    converged: bool


def effective_size(shared: Float[np.ndarray, "columns columns"]) -> float:
    """The harmonic mean, over the pairs of columns seen together, of the rows that have both.

    A covariance's sampling variance goes as one over that number, so this is the size of a
    complete sample whose covariances are on average as noisy.
    """
    pairs = shared[np.triu_indices(len(shared), 1)]
    pairs = pairs[pairs >= LEAST_SHARED]
    return float(1 / np.mean(1 / (pairs if len(pairs) else np.diag(shared))))


def estimate(rows: IncompleteRows, prior_rows: float = 0.0) -> Unrestricted:
    """Maximise the likelihood by EM, with the extrapolation of Varadhan and Roland (2008).

    Where few rows hold some set of columns the likelihood has no maximum, and the estimate slides
    towards a singular matrix, as it does for dependent columns. ``prior_rows`` imaginary rows of
    independent values prevent that. Pairs never seen together keep the partial correlations of
    their ``completed`` start.
    """
    size, weight = rows.num_columns, prior_rows / (rows.num_rows + prior_rows)

    def update(point: np.ndarray) -> tuple[float, np.ndarray]:
        """A point is the covariance, with the mean as a last row. A singular one stays."""
        if (values := np.linalg.eigvalsh(point[:-1]))[0] < _SINGULAR:
            return np.inf, point
        deviance, (mean, covariance) = rows.expected(Normal(point[-1], point[:-1]))
        deviance += prior_rows * (np.log(values) + 1 / values).sum()
        return deviance, np.vstack([(1 - weight) * covariance + weight * np.eye(size), mean])

    point, seen = np.eye(size + 1, size), rows.shared >= LEAST_SHARED
    if not seen.all():
        pairwise = rows.standard.T @ rows.standard / np.maximum(rows.shared, 1)
        point[:-1] = completed(pairwise, seen, effective_size(rows.shared))
    longest, previous, converged = 4.0, np.inf, False
    for _ in range(_MAX_CYCLES):
        deviance, once = update(point)
        if deviance == np.inf:
            break
        precision = np.linalg.inv(point[:-1])
        # Measured against the precision, a slide towards a singular matrix is no convergence.
        change = np.abs(precision @ (once - point)[:-1]).max()
        converged = change < _TOLERANCE * max(1, 1e-5 * precision.max())
        converged |= (prior_rows > 0 or not seen.all()) and abs(previous - deviance) < _NO_GAIN
        if converged:
            point = once
            break
        previous, twice = deviance, update(once)[1]
        first, bend = once - point, twice - 2 * once + point
        length = np.clip(np.linalg.norm(first) / (np.linalg.norm(bend) + 1e-300), 1, longest)
        leap, point = point + 2 * length * first + length**2 * bend, twice
        if (landed := update(leap))[0] <= deviance:
            point, longest = landed[1], longest * (4 if length == longest else 1)
        else:
            longest = max(4, length / 4)
    normal = Normal(point[-1], (point[:-1] + point[:-1].T) / 2)
    return Unrestricted(normal, rows.expected(normal)[0] if converged else -np.inf, converged)


def completed(
    correlation: Float[np.ndarray, "columns columns"],
    seen: Bool[np.ndarray, "columns columns"],
    num_samples: float,
) -> Float[np.ndarray, "columns columns"]:
    """The correlations of the factor analysis that fits the ``seen`` ones best, by BIC.

    A zero partial correlation for the other pairs would part the items of one factor.
    """
    size = len(correlation)
    known = seen & ~np.eye(size, dtype=bool)
    common, best, least = np.eye(size) / 2, np.eye(size), np.inf
    for count in range(1, max(2, size // 2)):
        for _ in range(_COMPLETION_ROUNDS):
            values, vectors = np.linalg.eigh(np.where(known, correlation, common))
            loadings = vectors[:, -count:] * np.sqrt(np.maximum(values[-count:], 0))
            excess = np.maximum((loadings**2).sum(1) / (1 - _LEAST_UNIQUENESS), 1)
            previous, common = common, loadings @ loadings.T / np.sqrt(np.outer(excess, excess))
            if np.abs(common - previous).max() < 1e-5:
                break
        misfit = num_samples * ((correlation - common)[known] ** 2).sum() / 2
        bic = misfit + np.log(num_samples) * count * (size - (count - 1) / 2)
        if bic >= least:
            break
        best, least = np.where(np.eye(size), 1, common), bic
    return best
