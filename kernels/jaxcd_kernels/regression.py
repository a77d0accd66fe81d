"""Graphs without latents, where the fit is one regression for each node."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxcd_kernels.acyclic import bit_sets, is_acyclic
from jaxcd_kernels.lanes import identity, invert


def regress(
    correlation: Float[Array, "measured measured"], family: Int[Array, "size lanes"]
) -> tuple[Float[Array, "size lanes"], Float[Array, " lanes"]]:
    """Regress the first variable of each family on the rest: weights and residual variance.

    A negative index is padding. The first weight, of the variable on itself, is zero.
    """
    present = family >= 0
    block = correlation[family[:, None], family[None]]
    block = jnp.where(present[:, None] & present[None], block, identity(block))
    first = invert(block)[0][0]
    return (-first / first[:1]).at[0].set(0), 1 / first[0]


def fit_observed(
    correlation: Float[Array, "measured measured"], adjacency: Bool[Array, "measured measured"]
) -> tuple[Float[Array, "measured measured"], Float[Array, " measured"]]:
    """The maximum-likelihood weights and noise variances of one DAG."""
    nodes = jnp.arange(len(adjacency))
    family = jnp.concatenate([nodes[None], jnp.where(adjacency, nodes[:, None], -1)])
    weights, variance = regress(correlation, family)
    return weights[1:], variance


def subset_log_determinants(
    correlation: Float[Array | np.ndarray, "measured measured"],
) -> Float[Array | np.ndarray, " subsets"]:
    """``log|correlation[A, A]|`` for every subset A, indexed by its bit set.

    Variables are decided one at a time. Each lane holds the covariance of the undecided
    ones given its subset, so the whole table costs a constant for each entry. A NumPy input is
    computed by NumPy, which is done before this would have compiled.
    """
    xp = correlation.__array_namespace__()
    left = correlation[:, :, None]
    table = xp.zeros(1, correlation.dtype)
    for _ in range(len(correlation)):
        pivot, column, rest = left[0, 0], left[1:, 0], left[1:, 1:]
        table = xp.concatenate([table, table + xp.log(pivot)])
        given = rest - column[:, None] * (column / pivot[None])[None]
        left = xp.concatenate([rest, given], axis=2)
    return table


def survey(
    adjacency: Bool[Array, "batch nodes nodes"],
) -> tuple[Bool[Array, " batch"], Int[Array, "batch nodes"]]:
    """Whether each graph is acyclic, and the number of parents of each node."""
    parents = _parent_sets(adjacency)
    return is_acyclic(parents), jnp.bitwise_count(parents).sum(0, dtype=jnp.int32).T


def deviance_from_table(
    table: Float[Array, " subsets"], adjacency: Bool[Array, "batch measured measured"]
) -> Float[Array, " batch"]:
    """The least deviance of each DAG, from the table of ``subset_log_determinants``."""
    parents = _parent_sets(adjacency)[0]
    own = jnp.uint32(1) << jnp.arange(len(parents), dtype=jnp.uint32)
    return (table[parents | own[:, None]] - table[parents]).sum(0) + len(parents)


def _parent_sets(adjacency: Array) -> Array:
    return bit_sets(adjacency.swapaxes(0, 1)).swapaxes(1, 2)
