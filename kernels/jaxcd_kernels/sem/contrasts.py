"""The optimiser's own coordinates for cross-loadings.

Where two latents nearly coincide, an item of both can load on their small difference. Its loadings
then grow as that shrinks, along a curved valley that is slow to follow and easy to miss. So each
further parent of an item is replaced by its *contrast*: its residual on the item's first parent,
scaled to unit variance. In these coordinates the valley is straight.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Real

from jaxcd_kernels.linalg.lanes import identity, matmul, row_dot, summed, transpose
from jaxcd_kernels.sem.layout import Structure

# The share of a latent's variance that is added to its contrast's, which may be zero.
_SOFTENING = 1e-3
_LEAST_VARIANCE = 1e-6


class Contrasts(NamedTuple):
    """Each latent's regression on each other, at ``[first parent, further parent]``."""

    free: Structure
    mixing: Float[Array, "core core lanes"]
    variance: Float[Array, "core lanes"]
    slope: Float[Array, "core core lanes"]
    #: One over the residual's standard deviation.
    scale: Float[Array, "core core lanes"]

    @classmethod
    def of(cls, free: Structure, mixing: Float[Array, "core core lanes"]) -> "Contrasts":
        """Those of latents that are these mixes of unit noises."""
        covariance = matmul(mixing, transpose(mixing))
        variance = row_dot(mixing, mixing) + _LEAST_VARIANCE
        slope = covariance / variance[:, None]
        scale = lax.rsqrt((1 + _SOFTENING) * variance[None] - covariance * slope)
        return cls(free, mixing, variance, slope, scale)

    @property
    def further(self) -> Real[Array, "leaves core lanes"]:
        """1 for the loadings that act on a contrast."""
        return self.free.leaf_on_value - self.free.leaf_first

    def to_loadings(self, stored: Float[Array, "leaves core lanes"]) -> Array:
        """Ordinary loadings, from the optimiser's."""
        slope, scale = self._by_leaf()
        plain = stored * scale
        return plain - self.free.leaf_first * row_dot(plain, slope)[:, None]

    def from_loadings(self, loadings: Float[Array, "leaves core lanes"]) -> Array:
        """The inverse of ``to_loadings``."""
        slope, scale = self._by_leaf()
        return loadings / scale + self.free.leaf_first * row_dot(loadings, slope)[:, None]

    def pull_back(self, stored: Array, by_loadings: Array) -> tuple[Array, Array]:
        """A gradient by ordinary loadings, as one by the stored ones and one by the mixing."""
        first, (slope, scale) = self.free.leaf_first, self._by_leaf()
        by_first = row_dot(by_loadings, first)[:, None]
        by_plain, own = by_loadings - by_first * slope, self.further * stored
        by_slope = -self.scale * matmul(transpose(first), by_first * own) / self.variance[:, None]
        by_residual = -0.5 * self.scale**3 * matmul(transpose(first), by_plain * own)
        by_pair = by_slope - 2 * by_residual * self.slope
        by_variance = (1 + _SOFTENING) * summed(by_residual) + row_dot(
            self.slope, by_residual * self.slope - by_slope
        )
        whole = by_pair + transpose(by_pair) + 2 * identity(by_pair) * by_variance[None]
        return by_plain * scale, matmul(whole, self.mixing)

    def _by_leaf(self) -> tuple[Array, Array]:
        """The slope and scale of each loading, which are 0 and 1 unless it acts on a contrast."""
        slope, scale = (matmul(self.free.leaf_first, part) for part in (self.slope, self.scale))
        return self.further * slope, jnp.where(self.further > 0, scale, 1)
