"""The dimensions of a batch of graphs: in closed form where one is proven, else by rank."""

import numpy as np
from jaxtyping import Bool, Int

from jaxcd.likelihood.encodings import as_adjacency, lanes_last
from jaxcd.runtime import devices, dispatch
from jaxcd_kernels.sem import jacobian
from jaxcd_kernels.sem.layout import Layout


def dimensions(
    layout: Layout, parents: Bool[np.ndarray, "batch nodes core"]
) -> Int[np.ndarray, " batch"]:
    """The dimension of each DAG."""
    measured, edges = layout.num_measured, lanes_last(parents)
    (own, shared), num_edges = layout.split(edges), edges.sum((0, 1), dtype=np.int32)
    result, proven = jacobian.closed_form(layout, own)
    result, unproven = result.astype(int), ~proven
    if (covarying := shared.any((0, 1))).any():
        paired = np.einsum("isb,jsb->bij", shared, shared) & ~np.eye(measured, dtype=bool)
        simple = own.sum((0, 1)) + measured + paired.sum((1, 2)) // 2
        result = np.where(covarying, simple, result)
        unproven = np.where(covarying, ~_identified(layout, parents, paired), unproven)
    if unproven.any():
        max_edges = -(-int(num_edges[unproven].max()) // 24) * 24
        most = devices.batch_size(int(np.clip(2**16 // (max_edges + measured) ** 2, 1, 64)))
        length = devices.padded_length(unproven.sum(), most)
        result[unproven] = dispatch.map_rows(
            jacobian.dimensions, (measured, max_edges), as_adjacency(parents[unproven]), length
        )
    return result


def _identified(layout: Layout, parents: np.ndarray, paired: np.ndarray) -> np.ndarray:
    """Whether covariances leave the loadings of 1-factor structures and the latents identified.

    Two items of a latent have their ratio from any third that is correlated with them and covaries
    with neither. Each latent then needs one pair without a covariance, and so do any two latents.
    """
    size, count = layout.num_measured, layout.num_latents
    items, among = np.split(parents[:, : size + count, :count].astype(np.float32), [size], axis=1)
    related = items @ (among + among.swapaxes(1, 2) + np.eye(count, dtype=np.float32))
    free = (~paired & ~np.eye(size, dtype=bool)).astype(np.float32)
    seen, mates = free * (related @ items.swapaxes(1, 2)), items @ items.swapaxes(1, 2)
    ratio = (seen @ seen * mates > 0).astype(np.float32)
    return (
        (items.sum(2) == 1).all(1)
        & ((ratio @ ratio > 0) >= (mates > 0)).all((1, 2))
        & (
            (items.swapaxes(1, 2) @ free @ items > 0)
            | ~np.einsum("bi,bj->bij", *[(items.any(1) | among.any(1) | among.any(2))] * 2)
        ).all((1, 2))
    )
