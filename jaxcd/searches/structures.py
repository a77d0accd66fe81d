"""Batches of 1-factor structures, and of their fitted parameters."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxcd.engine import driver
from jaxcd.engine.routes import resized
from jaxcd.searches.enumeration import class_keys
from jaxcd_kernels.layout import Layout, acts_on_noise
from jaxcd_kernels.regression import regress

# A start exactly on a boundary has no gradient that could lead off it.
_RIDGE = 2e-4
_LEAST_NOISE = 0.01


class Structures(NamedTuple):
    """1-factor structures: the latent of each variable, and the DAG among the latents."""

    labels: Int[np.ndarray, "batch measured"]
    dags: Bool[np.ndarray, "batch latents latents"]

    def take(self, index: np.ndarray | slice) -> "Structures":
        """Some of the structures."""
        return driver.take(self, index)

    def padded(self, num_latents: int) -> "Structures":
        """The same structures with unused latents added or removed at the end."""
        return self._replace(dags=resized(self.dags, num_latents))

    def parents(self) -> Bool[np.ndarray, "batch nodes latents"]:
        """Each node's parents among the latents."""
        loadings = self.labels[:, :, None] == np.arange(self.dags.shape[1])
        return np.concatenate([loadings, self.dags.transpose(0, 2, 1)], axis=1)

    def latent_order(self) -> Int[np.ndarray, "batch latents"]:
        """The latents in the order of their first variables, unused ones last."""
        loadings = self.parents()[:, : self.labels.shape[1]]
        first = np.where(loadings.any(1), loadings.argmax(1), self.labels.shape[1])
        return np.argsort(first, axis=1, kind="stable")

    def canonical(self) -> "Structures":
        """Number the latents in ``latent_order``."""
        order = self.latent_order()
        labels = np.take_along_axis(np.argsort(order, axis=1), self.labels, 1)
        return Structures(labels.astype(np.int8), reordered(self.dags, order))

    def signatures(self) -> np.ndarray:
        """A row of bytes for each structure, equal exactly for equivalent ones."""
        labels, dags = self.canonical()
        return np.concatenate([labels.view(np.uint8), class_keys(dags)], axis=1)


class Moments(NamedTuple):
    """Standardised parameters, in a form that carries over from one latent DAG to another."""

    loadings: Float[np.ndarray, "batch measured"]
    noise: Float[np.ndarray, "batch measured"]
    correlation: Float[np.ndarray, "batch latents latents"]

    def take(self, index: np.ndarray | slice) -> "Moments":
        """Some of the rows."""
        return driver.take(self, index)

    def padded(self, num_latents: int) -> "Moments":
        """The same parameters with independent latents added or removed at the end."""
        correlation = resized(self.correlation, num_latents)
        return self._replace(correlation=np.where(np.eye(num_latents), 1.0, correlation))


def saturated(labels: Int[np.ndarray, "batch measured"]) -> Structures:
    """Each partition under a complete latent DAG."""
    size = int(labels.max()) + 1
    used = np.arange(size) <= labels.max(1)[:, None]
    return Structures(labels, np.tri(size, k=-1, dtype=bool).T & used[:, None])


def reordered(matrices: np.ndarray, order: Int[np.ndarray, "batch latents"]) -> np.ndarray:
    """Permute the rows and columns of each matrix."""
    return matrices[np.arange(len(order))[:, None, None], order[:, :, None], order[:, None]]


def to_moments(layout: Layout, structures: Structures, position: np.ndarray) -> Moments:
    """Read the optimiser's parameters. ``jaxcd_kernels.layout`` defines them."""
    size = layout.num_latents
    core, loadings, noise = np.split(position, [size**2, size**2 + layout.num_measured], axis=1)
    core, eye = core.reshape(-1, size, size), np.eye(size)
    on_value, on_noise = _edge_kinds(structures.dags)
    mixing = np.linalg.solve(eye - on_value * core, (on_noise + eye) * core)
    covariance = mixing @ mixing.transpose(0, 2, 1)
    spread = np.sqrt(np.einsum("bii->bi", covariance)) + 1e-150
    return Moments(
        loadings * np.take_along_axis(spread, structures.labels, 1),
        np.abs(noise),
        covariance / spread[:, None] / spread[:, :, None],
    )


def to_position(dags: np.ndarray, moments: Moments) -> Float[np.ndarray, "batch size"]:
    """A start for each DAG: every latent regressed on its parents in the given correlations."""
    count, size, _ = dags.shape
    eye = np.eye(size)
    correlation = (1 - _RIDGE) * moments.correlation + _RIDGE * eye
    parents = dags.transpose(0, 2, 1)
    width = max(1, int(parents.sum(2).max()))
    weights, variance = regress(correlation, correlation, parents, width)
    noise = np.sqrt(variance)

    # An edge on a parent's noise hands the rest of that parent to the parent's own parents.
    on_value, on_noise = _edge_kinds(dags)
    core = weights
    for _ in range(int(on_noise.sum(2).max())):
        core = weights + (core * on_noise) @ weights
    core = core * (on_value + on_noise * noise[:, None]) + eye * noise[:, None]
    return np.hstack(
        [core.reshape(count, -1), moments.loadings, np.maximum(moments.noise, _LEAST_NOISE)]
    )


def _edge_kinds(dags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ``[child, parent]`` masks of edges on a value and on a noise."""
    edges = dags.transpose(0, 2, 1).astype(float)
    on_noise = edges * acts_on_noise((1 - edges) @ dags, edges.sum(2)[:, None] > 0)
    return edges - on_noise, on_noise
