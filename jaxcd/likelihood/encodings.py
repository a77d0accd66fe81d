"""The forms of a batch of graphs, and the way from each to the next.

Adjacency matrices come in. The kernels take each node's *parents* among a layout's core.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int

from jaxcd.graphs.graph import Graph
from jaxcd_kernels.sem.layout import Layout

# Few enough to stay in the processor's cache.
_TRANSPOSED_AT_ONCE = 256


def resized(adjacency: np.ndarray, num_nodes: int) -> np.ndarray:
    """Add or remove isolated latents at the end."""
    extra = num_nodes - adjacency.shape[1]
    if extra > 0:
        return np.pad(adjacency, ((0, 0), (0, extra), (0, extra)))
    return adjacency[:, :num_nodes, :num_nodes]


def laid_out(layout: Layout, adjacency: np.ndarray, shared: np.ndarray | None) -> np.ndarray:
    """DAGs over the nodes of a layout."""
    dags = resized(resized(adjacency, layout.num_nodes - layout.num_shared), layout.num_nodes)
    if shared is not None:
        dags[:, -layout.num_shared :][:, : shared.shape[1], : shared.shape[2]] = shared
    return dags


def as_parents(layout: Layout, adjacency: np.ndarray) -> Bool[np.ndarray, "batch nodes core"]:
    """Each node's parents among the layout's core."""
    return adjacency[:, layout.num_leaves :].transpose(0, 2, 1)


def as_adjacency(
    parents: Bool[np.ndarray, "batch nodes core"],
) -> Bool[np.ndarray, "batch nodes nodes"]:
    """Adjacency matrices from each node's parents among the last nodes."""
    _, nodes, core = parents.shape
    return np.pad(parents.transpose(0, 2, 1), ((0, 0), (nodes - core, 0), (0, 0)))


def with_latents(parents: np.ndarray, count: int) -> Bool[np.ndarray, "batch nodes latents"]:
    """The parents of graphs whose measured variables are leaves, with unused latents added."""
    return np.pad(parents, ((0, 0), *[(0, count - parents.shape[2])] * 2))


def lanes_last(graphs: Bool[np.ndarray, "batch i j"]) -> Bool[np.ndarray, "i j batch"]:
    """A copy with the batch last. NumPy reduces that ten times faster than short rows."""
    result = np.empty((*graphs.shape[1:], len(graphs)), bool)
    for low in range(0, len(graphs), _TRANSPOSED_AT_ONCE):
        some = slice(low, low + _TRANSPOSED_AT_ONCE)
        result[:, :, some] = graphs[some].transpose(1, 2, 0)
    return result


def as_graph(parents: Bool[np.ndarray, "nodes latents"], names: Sequence[str]) -> Graph:
    """Name a structure whose unused latents come last."""
    size = len(names) + int(parents.any(0).sum())
    return Graph.from_adjacency(as_adjacency(parents[None])[0, :size, :size], names)


def latent_order(
    parents: Bool[np.ndarray, "batch nodes latents"],
) -> Int[np.ndarray, "batch latents"]:
    """The latents in the order of their first children, unused ones last."""
    first = np.where(parents.any(1), parents.argmax(1), parents.shape[1])
    return np.argsort(first, axis=1, kind="stable")


def reordered(matrices: np.ndarray, order: Int[np.ndarray, "batch latents"]) -> np.ndarray:
    """Permute the rows and columns of each matrix."""
    return matrices[np.arange(len(order))[:, None, None], order[:, :, None], order[:, None]]
