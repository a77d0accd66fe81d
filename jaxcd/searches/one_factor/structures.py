"""Batches of 1-factor structures, and of their fitted parameters."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxcd.graphs.equivalence import class_keys
from jaxcd.likelihood import encodings
from jaxcd.likelihood.encodings import latent_order, reordered, resized
from jaxcd.runtime import dispatch
from jaxcd_kernels.dag.regression import regress
from jaxcd_kernels.sem.layout import Layout

# A start exactly on a boundary has no gradient that could lead off it.
_RIDGE = 2e-4
_LEAST_NOISE = 0.01


class Structures(NamedTuple):
    """1-factor structures: the latent of each variable, and the DAG among the latents."""

    labels: Int[np.ndarray, "batch measured"]
    dags: Bool[np.ndarray, "batch latents latents"]

    @classmethod
    def of(cls, parents: Bool[np.ndarray, "batch nodes latents"]) -> "Structures":
        """The inverse of ``parents``."""
        items, among = np.split(parents, [-parents.shape[2]], axis=1)
        return cls(items.argmax(2).astype(np.int8), among.swapaxes(1, 2))

    def take(self, index: np.ndarray | slice) -> "Structures":
        """Some of the structures."""
        return dispatch.take(self, index)

    def padded(self, num_latents: int) -> "Structures":
        """The same structures with unused latents added or removed at the end."""
        return self._replace(dags=resized(self.dags, num_latents))

    def parents(self) -> Bool[np.ndarray, "batch nodes latents"]:
        """Each node's parents among the latents."""
        loadings = self.labels[:, :, None] == np.arange(self.dags.shape[1])
        return np.concatenate([loadings, self.dags.transpose(0, 2, 1)], axis=1)

    def canonical(self) -> "Structures":
        """Number the latents in ``latent_order``."""
        order = latent_order(self.parents())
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
        return dispatch.take(self, index)

    def padded(self, num_latents: int) -> "Moments":
        """The same parameters with independent latents added or removed at the end."""
        correlation = resized(self.correlation, num_latents)
        return self._replace(correlation=np.where(np.eye(num_latents), 1.0, correlation))


def saturated(labels: Int[np.ndarray, "batch measured"]) -> Structures:
    """Each partition under a complete latent DAG."""
    size = int(labels.max()) + 1
    used = np.arange(size) <= labels.max(1)[:, None]
    return Structures(labels, np.tri(size, k=-1, dtype=bool).T & used[:, None])


def to_moments(layout: Layout, structures: Structures, position: np.ndarray) -> Moments:
    """Read the optimiser's parameters."""
    core, loadings, noise = encodings.unpacked(layout, position)
    covariance = encodings.latent_covariance(structures.dags, core)
    spread = np.sqrt(np.einsum("bii->bi", covariance)) + 1e-150
    return Moments(
        loadings[:, :, 0] * np.take_along_axis(spread, structures.labels, 1),
        np.abs(noise),
        covariance / spread[:, None] / spread[:, :, None],
    )


def to_position(dags: np.ndarray, moments: Moments) -> Float[np.ndarray, "batch size"]:
    """A start for each DAG: every latent regressed on its parents in the given correlations."""
    correlation = (1 - _RIDGE) * moments.correlation + _RIDGE * np.eye(dags.shape[1])
    weights, variance = regress(correlation, correlation, dags.transpose(0, 2, 1))
    core = encodings.as_core(dags, weights, np.sqrt(variance))
    return encodings.packed(core, moments.loadings, np.maximum(moments.noise, _LEAST_NOISE))
