"""The dimensions of a batch of graphs: in closed form where one is proven, else by rank."""

from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxcd.engine import driver
from jaxcd_kernels.jacobian import dimension
from jaxcd_kernels.layout import Layout


def dimensions(
    layout: Layout, parents: Bool[np.ndarray, "batch nodes core"]
) -> Int[np.ndarray, " batch"]:
    """The dimension of each DAG.

    Let the measured variables be leaves, and call one *pure* if it has a single parent. A
    latent with three pure children, or two and a latent neighbour, has identified loadings.
    If every latent does, their covariance is identified, and with it all other parameters.
    A pair of variables alone under an isolated latent has one parameter too many.
    """
    measured = layout.num_measured
    num_edges = parents.sum((1, 2))
    result = num_edges + measured
    unproven = np.ones(len(parents), bool)
    if layout.num_leaves:
        loadings, core = parents[:, :measured], parents[:, measured:]
        children = loadings.sum(1)
        pure = children
        if not layout.single_parent:
            pure = (loadings & (loadings.sum(2, keepdims=True) == 1)).sum(1)
        linked = core.any(1) | core.any(2)
        lone_pair = (children == 2) & (pure == 2) & ~linked
        result -= lone_pair.sum(1)
        unproven = ~((pure + linked >= 3) | lone_pair | ((children == 0) & ~linked)).all(1)
    if unproven.any():
        max_edges = -(-int(num_edges[unproven].max()) // 24) * 24
        length = driver.batch_size(int(np.clip(2**16 // (max_edges + measured) ** 2, 1, 64)))
        result[unproven] = driver.in_chunks(
            lambda chunk, _: driver.call(_ranks, (measured, max_edges), chunk),
            as_adjacency(parents[unproven]),
            length,
        )
    return result


def as_adjacency(
    parents: Bool[np.ndarray, "batch nodes core"],
) -> Bool[np.ndarray, "batch nodes nodes"]:
    """Adjacency matrices from each node's parents among the last nodes."""
    _, nodes, core = parents.shape
    return np.pad(parents.transpose(0, 2, 1), ((0, 0), (nodes - core, 0), (0, 0)))


def _ranks(num_measured: int, max_edges: int, adjacency: Array) -> Array:
    return jax.vmap(partial(dimension, num_measured=num_measured, max_edges=max_edges))(adjacency)
