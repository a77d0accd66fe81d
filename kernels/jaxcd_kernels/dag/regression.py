"""Graphs without latents, where the fit is one regression for each node."""

from typing import Any

import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxcd_kernels.linalg.cholesky import solve


def regress(
    correlation: Float[Array | np.ndarray, "*batch nodes nodes"],
    cross: Float[Array | np.ndarray, "*batch children nodes"],
    parents: Bool[Array | np.ndarray, "*batch children nodes"],
    width: int | None = None,
) -> tuple[Any, Any]:
    """Each child's weights on all nodes, and its residual variance, in NumPy or JAX.

    ``cross`` holds the children's correlations with the nodes. No child may have more than
    ``width`` parents, which must be given if they are traced.
    """
    xp, size = cross.__array_namespace__(), cross.shape[-1]
    width = min(max(int(parents.sum(-1).max()) if width is None else width, 1), size)
    index = xp.argsort(~parents, axis=-1, stable=True)[..., :width]
    present, cross = (xp.take_along_axis(part, index, -1) for part in (parents, cross * parents))
    cells = index[..., None] * size + index[..., None, :]
    flat = correlation.reshape(*cross.shape[:-2], size**2)
    block = xp.take_along_axis(flat, cells.reshape(*flat.shape[:-1], -1), -1).reshape(cells.shape)
    padding = xp.broadcast_to(xp.eye(width, dtype=cross.dtype), cells.shape)
    block = xp.where(present[..., None] & present[..., None, :], block, padding)
    slopes = np.linalg.solve(block, cross[..., None])[..., 0] if xp is np else solve(block, cross)
    weights = xp.take_along_axis(slopes, xp.maximum(parents.cumsum(-1) - 1, 0), -1) * parents
    return weights, 1 - (slopes * cross).sum(-1)


def subset_log_determinants(
    correlation: Float[Array | np.ndarray, "measured measured"],
) -> Float[Array | np.ndarray, " subsets"]:
    """``log|correlation[A, A]|`` for every subset A, indexed by its bit set.

    Variables are decided one at a time. Each lane holds the covariance of the undecided
    ones given its subset, so the whole table costs a constant for each entry. A NumPy input is
    computed by NumPy, which on a CPU is as fast and need not compile.
    """
    xp = correlation.__array_namespace__()
    left = correlation[:, :, None]
    table = xp.zeros(1, correlation.dtype)
    for _ in range(len(correlation)):
        table = xp.concatenate([table, table + xp.log(left[0, 0])])
        left = xp.concatenate([left[1:, 1:], given_first(left)], axis=2)
        if xp is not np:
            # XLA would fuse all the steps into one, and take minutes to compile that for a GPU.
            table, left = lax.optimization_barrier((table, left))
    return table


def given_first(covariance: Any) -> Any:
    """In each lane, the covariance of the other variables given the first."""
    column = covariance[1:, 0]
    return covariance[1:, 1:] - column[:, None] * (column / covariance[:1, 0])[None]
