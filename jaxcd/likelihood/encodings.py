"""The forms of a batch of graphs, and the way from each to the next.

Adjacency matrices come in. The kernels take each node's *parents* among a layout's core, and
give its parameters as one vector, its *position*.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxcd.graphs.graph import Graph
from jaxcd_kernels.sem.layout import Layout, Parameters, acts_on_noise, pack, unpack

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


def unpacked(layout: Layout, position: Float[np.ndarray, "batch size"]) -> list[np.ndarray]:
    """Each graph's core, loadings and leaf noise, which ``jaxcd_kernels.sem.layout`` defines."""
    return [np.moveaxis(np.asarray(part), -1, 0) for part in unpack(layout, position.T)]


def packed(*parts: np.ndarray) -> Float[np.ndarray, "batch size"]:
    """The inverse of ``unpacked``."""
    lanes_last: list = [np.moveaxis(part, 0, -1) for part in parts]
    return np.asarray(pack(Parameters(*lanes_last))).T


def widened(layout: Layout, wider: Layout, position: np.ndarray) -> np.ndarray:
    """The same parameters in a layout with further, unused latents."""
    core, loadings, noise = unpacked(layout, position)
    extra, none = (0, wider.num_latents - layout.num_latents), (0, 0)
    core = np.pad(core, (none, extra, extra)) + np.diag(
        np.arange(wider.num_latents) >= len(core[0])
    )
    return packed(core, np.pad(loadings, (none, none, (0, wider.width - layout.width))), noise)


def permuted(
    layout: Layout, position: np.ndarray, leaves: np.ndarray, latents: np.ndarray
) -> np.ndarray:
    """The same parameters with all leaves, and each graph's latents, in another order."""
    core, loadings, noise = unpacked(layout, position)
    if not layout.single_parent:
        loadings = np.take_along_axis(loadings, latents[:, None], 2)
    return packed(reordered(core, latents), loadings[:, leaves], noise[:, leaves])


def as_core(
    dags: Bool[np.ndarray, "batch latents latents"],
    weights: Float[np.ndarray, "batch latents latents"],
    noise: Float[np.ndarray, "batch latents"],
) -> Float[np.ndarray, "batch latents latents"]:
    """The core that gives each latent these ordinary weights on its parents, and this noise."""
    on_value, on_noise = _edge_kinds(dags)
    # An edge on a parent's noise hands the rest of that parent to the parent's own parents.
    core = weights
    for _ in range(int(on_noise.sum(2).max())):
        core = weights + (core * on_noise) @ weights
    return core * on_value + (core * on_noise + np.eye(dags.shape[1])) * noise[:, None]


def latent_covariance(
    dags: Bool[np.ndarray, "batch latents latents"],
    core: Float[np.ndarray, "batch latents latents"],
) -> Float[np.ndarray, "batch latents latents"]:
    """The covariance that a core implies."""
    (on_value, on_noise), eye = _edge_kinds(dags), np.eye(dags.shape[1])
    mixing = np.linalg.solve(eye - on_value * core, (on_noise + eye) * core)
    return mixing @ mixing.transpose(0, 2, 1)


def _edge_kinds(dags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ``[child, parent]`` masks of edges on a value and on a noise."""
    edges = dags.transpose(0, 2, 1).astype(float)
    on_noise = edges * acts_on_noise((1 - edges) @ dags, edges.sum(2)[:, None] > 0)
    return edges - on_noise, on_noise
