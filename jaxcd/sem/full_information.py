"""The derivatives of the likelihood of incomplete rows, and their observed information."""

import numpy as np
from jaxtyping import Float

from jaxcd.data.missing import IncompleteRows, Normal
from jaxcd.sem.path_model import PathModel

_BLOCK_CELLS = 2**20


def slopes(rows: IncompleteRows, normal: Normal) -> tuple[float, np.ndarray, np.ndarray]:
    """``-2 log L``, and its derivatives in the covariance and the mean, by Fisher's identity."""
    deviance, expected = rows.expected(normal)
    precision, shift = np.linalg.inv(normal.covariance), expected.mean - normal.mean
    misfit = normal.covariance - expected.covariance - np.outer(shift, shift)
    count = rows.num_rows
    return deviance, count * precision @ misfit @ precision, -2 * count * precision @ shift


def information(
    rows: IncompleteRows, model: PathModel, mean: Float[np.ndarray, " measured"]
) -> tuple[Float[np.ndarray, "parameters parameters"], Float[np.ndarray, "parameters parameters"]]:
    """The Hessian of ``-log L``, and the sum of the rows' squared gradients.

    The means are profiled out of both.
    """
    size, (joint, _) = rows.num_columns, model.joint()
    normal = Normal(mean, joint[:size, :size])
    left, right = (part[:, :size] for part in model.sensitivities())
    # Many parameters share a vector.
    basis, index = np.unique(np.vstack([left, right]), axis=0, return_inverse=True)
    first, second = index.reshape(2, -1)
    count = len(left)
    hessian, squares = np.zeros((2, count + size, count + size))
    hessian[:count, :count] = model.curvature(slopes(rows, normal)[1]) / 2
    length = max(1, _BLOCK_CELLS // count**2)
    for _, which, precisions, pulls in rows.patterns(normal):
        counts, seen = np.bincount(which), pulls @ basis.T
        starts, through = np.cumsum(counts) - counts, basis @ precisions
        inner = through @ basis.T
        traces = inner[:, first, second]
        gradients = np.hstack([seen[:, first] * seen[:, second] - traces[which], pulls])
        squares += gradients.T @ gradients
        totals = np.add.reduceat(seen, starts)
        for one, other in ((first, second), (second, first)):
            hessian[:count, count:] += np.einsum("pq,pqm->qm", totals[:, one], through[:, other])
        hessian[count:, count:] += np.tensordot(counts, precisions, 1)
        outer = np.stack([part.T @ part for part in np.split(seen, starts[1:])])
        outer -= counts[:, None, None] * inner / 2
        for low in range(0, len(counts), length):
            own, spread = (
                part[low : low + length].transpose(1, 2, 0).copy() for part in (inner, outer)
            )
            crossed = _paired(own, spread, first, second, second, first)
            hessian[:count, :count] += crossed + crossed.T
            hessian[:count, :count] += _paired(own, spread, first, first, second, second)
            hessian[:count, :count] += _paired(own, spread, second, second, first, first)
    hessian[count:, :count] = hessian[:count, count:].T
    follow = np.linalg.solve(hessian[count:, count:], hessian[count:, :count])
    profile = np.vstack([np.eye(count), -follow])
    return profile.T @ hessian @ profile, profile.T @ squares @ profile


def _paired(own: np.ndarray, other: np.ndarray, *index: np.ndarray) -> np.ndarray:
    """Entry q, r is the sum over the last axis of ``own[a[q], b[r]] * other[c[q], d[r]]``."""
    return np.einsum("qrp,qrp->qr", own[np.ix_(*index[:2])], other[np.ix_(*index[2:])])


def kurtosis(rows: IncompleteRows, normal: Normal) -> float:
    """The variance of the rows' gradients in the covariance, over what Gaussian rows would give.

    It is Mardia's kurtosis for incomplete rows (Yuan, Lambert and Fouladi, 2004), as a ratio.
    """
    found = expected = 0.0
    for _, which, precisions, pulls in rows.patterns(normal):
        distance = (pulls @ normal.covariance * pulls).sum(1)
        seen = (precisions * normal.covariance).sum((1, 2))[which]
        found += (distance**2 - 2 * distance + seen).sum()
        expected += (seen * (seen + 1)).sum()
    return found / expected
