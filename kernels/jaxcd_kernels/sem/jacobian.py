"""The dimension of a model: the rank of its covariance's Jacobian at a generic point.

The covariance is a polynomial in the parameters, so the rank can be taken in exact
arithmetic modulo a prime. That needs no threshold, and is the same in every precision.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Int

from jaxcd_kernels.dag.acyclic import as_edges
from jaxcd_kernels.dag.gaussian import check_shapes
from jaxcd_kernels.sem.layout import Layout

# The largest prime for which two products still sum within 32 bits.
_PRIME = 46337
# A random point understates the rank about once in a few thousand graphs, and never
# overstates it, so the best of two is wrong about once in ten million.
_NUM_POINTS = 2
_SPARE_PROBES = 2


@partial(jax.jit, static_argnames=("num_measured", "max_edges"))
def dimension(
    adjacency: Bool[ArrayLike, "nodes nodes"], num_measured: int, *, max_edges: int | None = None
) -> Int[Array, ""]:
    """The degrees of freedom of the distribution that a DAG implies for its measured variables.

    It is the number of edges plus ``num_measured`` when every parameter is identified, and
    less otherwise. Time and memory grow with ``max_edges``, which by default allows a
    complete graph: set it for large sparse graphs. A graph with more edges, or with an entry
    besides 0 and 1, gets -1.

    >>> two_items = jnp.zeros((3, 3), bool).at[2, :2].set(True)
    >>> int(dimension(two_items, 2))
    3
    """
    check_shapes("adjacency", jnp.shape(adjacency), num_measured)
    adjacency, whole = as_edges(adjacency)
    num_nodes, num_edges = len(adjacency), adjacency.sum(dtype=jnp.int32)
    if num_nodes == num_measured:
        return jnp.where(whole, num_edges + num_measured, -1)
    if max_edges is None:
        max_edges = num_nodes * (num_nodes - 1) // 2

    num_moments = num_measured * (num_measured + 1) // 2
    num_probes = min(max_edges + num_measured, num_moments) + _SPARE_PROBES
    generator = np.random.default_rng(0)
    point = [
        generator.integers(1, _PRIME, (_NUM_POINTS, *shape), np.uint32)
        for shape in [(num_nodes, num_nodes), (num_nodes, 1), (num_measured, num_probes)]
    ]
    ranks = lax.map(
        lambda values: _rank(_jacobian(adjacency, max_edges, *values), num_edges + num_measured),
        point,
    )
    return jnp.where(whole & (num_edges <= max_edges), ranks.max(), -1)


def closed_form(layout: Layout, parents: Bool[Any, "nodes core lanes"]) -> tuple[Any, Any]:
    """Each graph's count of parameters, and whether that is its dimension. NumPy or JAX.

    Let the measured variables be leaves, and call one *pure* if it has a single parent. A
    latent with three pure children, or two and a latent neighbour, has identified loadings.
    If every latent does, their covariance is identified, and with it all other parameters.
    A pair of variables alone under an isolated latent has one parameter too many.
    """
    measured = layout.num_measured
    count = parents.sum((0, 1), dtype=np.int32) + measured
    if not layout.num_leaves:
        return count, count < 0
    loadings, core = parents[:measured], parents[measured:]
    pure = children = loadings.sum(0, dtype=np.int16)
    if not layout.single_parent:
        single = loadings.sum(1, dtype=np.int8, keepdims=True) == 1
        pure = (loadings & single).sum(0, dtype=np.int16)
    linked = core.any(0) | core.any(1)
    lone_pair = (children == 2) & (pure == 2) & ~linked
    proven = (pure + linked >= 3) | lone_pair | ((children == 0) & ~linked)
    return count - lone_pair.sum(0, dtype=np.int32), proven.all(0)


def _jacobian(
    adjacency: Array, max_edges: int, weights: Array, variance: Array, probes: Array
) -> Array:
    """The derivative of ``x' Sigma x`` for each probe x, one row for each parameter.

    A latent's scale is arbitrary, so its noise variance adds nothing to the rank.
    """
    num_nodes, num_measured = len(adjacency), len(probes)
    weights = jnp.where(adjacency, weights, 0)
    effects = weights + jnp.eye(num_nodes, dtype=jnp.uint32)
    for _ in range(1, (num_nodes - 1).bit_length()):
        weights = _matmul(weights, weights)
        effects = (effects + _matmul(effects, weights)) % _PRIME

    reach = _matmul(effects[:, :num_measured], probes)
    covariance = _matmul(effects.T, variance * reach % _PRIME)
    cause, effect = jnp.nonzero(adjacency, size=max_edges)
    rows = jnp.concatenate([reach[:num_measured] ** 2, covariance[cause] * reach[effect]])
    return rows % _PRIME


def _matmul(left: Array, right: Array) -> Array:
    return (left.T[:, :, None] * right[:, None] % _PRIME).sum(0, dtype=jnp.uint32) % _PRIME


def _rank(matrix: Array, num_rows: Array) -> Array:
    """The rank of the leading rows, by elimination without division."""

    def eliminate(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        matrix, rank = state
        row = matrix[index]
        pivot = row.max()
        column = _PRIME - matrix[:, row.argmax()]
        reduced = (matrix * jnp.maximum(pivot, 1) + column[:, None] * row[None]) % _PRIME
        return reduced, rank + (pivot > 0)

    return lax.fori_loop(0, num_rows, eliminate, (matrix, jnp.int32(0)))[1]


def dimensions(
    num_measured: int, max_edges: int, adjacency: Bool[Array, "batch nodes nodes"]
) -> Int[Array, " batch"]:
    """The ``dimension`` of each graph."""
    return jax.vmap(lambda one: dimension(one, num_measured=num_measured, max_edges=max_edges))(
        adjacency
    )
