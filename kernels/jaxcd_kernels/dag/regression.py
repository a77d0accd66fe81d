"""Graphs without latents, where the fit is one regression for each node."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxcd_kernels.dag.acyclic import bit_sets, first_members, is_acyclic
from jaxcd_kernels.linalg.cholesky import solve
from jaxcd_kernels.linalg.lanes import identity

# Eliminations up to this many are unrolled, so that each works on a smaller matrix than the last.
_UNROLLED = 8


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


def log_variances(
    correlation: Float[Array, "measured measured"],
    child: Int[Array, " lanes"],
    parents: UInt32[Array, "words lanes"],
    width: int,
) -> Float[Array, " lanes"]:
    """The log residual variance of each child on a set of at most ``width`` parents."""
    family = jnp.concatenate([first_members(parents, width), child[None]])
    present = family < len(correlation)
    left = jnp.take(
        correlation.ravel(), family[:, None] * len(correlation) + family[None], mode="clip"
    )
    left = jnp.where(present[:, None] & present[None], left, identity(left))
    if width > _UNROLLED:
        keep = ((0, 1), (0, 1), (0, 0))
        left = lax.fori_loop(0, width, lambda _, rest: jnp.pad(given_first(rest), keep), left)
    else:
        for _ in range(width):
            left = given_first(left)
    return jnp.log(left[0, 0])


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
    return table


def survey(
    adjacency: Bool[Array, "batch nodes nodes"],
) -> tuple[Bool[Array, " batch"], UInt32[Array, "batch nodes words"]]:
    """Whether each graph is acyclic, and the parents of each node as a bit set."""
    parents = _parent_sets(adjacency)
    return is_acyclic(parents), parents.T


def from_table(
    adjacency: Bool[Array, "batch measured measured"], table: Float[Array, " subsets"]
) -> tuple[Float[Array, " batch"], Int[Array, " batch"]]:
    """Each graph's least deviance, which is infinite for a cycle, and its number of edges.

    The table is that of ``subset_log_determinants``.
    """
    sets = _parent_sets(adjacency)
    parents, own = sets[0], jnp.uint32(1) << jnp.arange(adjacency.shape[1], dtype=jnp.uint32)
    deviance = (table[parents | own[:, None]] - table[parents]).sum(0) + len(parents)
    edges = jnp.bitwise_count(parents).sum(0, dtype=jnp.int32)
    return jnp.where(is_acyclic(sets), deviance, jnp.inf), edges


def given_first(covariance: Any) -> Any:
    """In each lane, the covariance of the other variables given the first."""
    column = covariance[1:, 0]
    return covariance[1:, 1:] - column[:, None] * (column / covariance[:1, 0])[None]


def _parent_sets(adjacency: Array) -> Array:
    return bit_sets(adjacency.swapaxes(0, 1)).swapaxes(1, 2)
