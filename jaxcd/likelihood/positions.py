"""The optimiser's parameter vectors on the host, with the batch first."""

import numpy as np
from jaxtyping import Bool, Float

from jaxcd.likelihood.encodings import reordered
from jaxcd_kernels.sem.layout import Layout, Parameters, acts_on_noise, pack, unpack


def unpacked(layout: Layout, position: Float[np.ndarray, "batch size"]) -> list[np.ndarray]:
    """Each graph's core, loadings and leaf noise, which ``jaxcd_kernels.layout`` defines."""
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
