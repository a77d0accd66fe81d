"""The correlation of two Gaussians that are seen only as ordered levels (Olsson, 1979)."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtr
from jaxtyping import Array, Float

#: A threshold that no value passes. It pads the thresholds of a column with fewer levels.
BEYOND = 9.0

_LARGEST = 0.999
_NODES = 24
_STEPS = 16
# A cell's probability is a difference of four integrals, and means nothing below this.
_LEAST_PROBABILITY = 1e-12


def polychoric(
    counts: Float[Array, "levels+1 levels+1"], thresholds: Float[Array, "2 cuts"]
) -> tuple[Float[Array, ""], Float[Array, "levels+1 levels+1"]]:
    """The correlation that maximises a table's likelihood at fixed thresholds, and its influence.

    The last row and column of ``counts`` hold the rows that lack one of the values. The estimate's
    error is, to first order, the mean over all rows of their cell's influence, which includes
    what a row does to the thresholds.

    An empty cell of a 2 x 2 table would give a correlation of 1, so it gets half a count from its
    neighbours, as in lavaan. The result is at most 0.999 in size, and 0 for an empty table.
    """
    table = _without_empty_corner(counts[:-1, :-1], thresholds)
    table /= jnp.maximum(table.sum(), 1)

    def cells(angle: Array) -> tuple[Array, Array]:
        """Each cell's probability, and the derivative of its logarithm in the correlation."""
        probability = jnp.maximum(_probabilities(angle, thresholds), _LEAST_PROBABILITY)
        slope = _by_cell(jnp.pad(_kernel(angle, *_corners(thresholds)), 1)) / jnp.cos(angle)
        return probability, slope / probability

    def step(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        angle, low, high = state
        probability, score = cells(angle)
        slope = (table * score).sum()
        low, high = jnp.where(slope > 0, angle, low), jnp.where(slope < 0, angle, high)
        # Outliers make the expected information too small, and empty cells the observed one.
        information = jnp.maximum((probability * score**2).sum(), (table * score**2).sum())
        moved = angle + slope / (information * jnp.cos(angle))
        return jnp.where((low <= moved) & (moved <= high), moved, (low + high) / 2), low, high

    limit = jnp.asarray(math.asin(_LARGEST), table.dtype)
    angle = lax.fori_loop(0, _STEPS, step, (0 * limit, -limit, limit))[0]

    probability, score = cells(angle)
    pull = jax.grad(lambda cuts: (table * score / probability * _probabilities(angle, cuts)).sum())
    density = jnp.exp(-(thresholds**2) / 2) / math.sqrt(2 * math.pi)
    weight = jnp.where(thresholds < BEYOND, pull(thresholds) / density, 0)
    below = jnp.arange(len(table))[:, None] <= jnp.arange(len(table) - 1)[None]
    margins = (weight[:, None] * (below[None] - ndtr(thresholds)[:, None])).sum(2)
    seen = jnp.stack([counts[:-1].sum(), counts[:, :-1].sum()])
    margins = jnp.pad(margins / jnp.maximum(seen, 1)[:, None], ((0, 0), (0, 1)))
    direct = jnp.pad(score, (0, 1)) / jnp.maximum(counts[:-1, :-1].sum(), 1)
    information = jnp.maximum((table * score**2).sum(), _LEAST_PROBABILITY)
    influence = (direct - margins[0][:, None] - margins[1][None]) * counts.sum() / information
    return jnp.sin(angle), influence


def _without_empty_corner(table: Array, thresholds: Array) -> Array:
    corner, signs = table[:2, :2], jnp.array([[1, -1], [-1, 1]], table.dtype)
    lone = ((thresholds < BEYOND).sum() == 2) & ((corner == 0).sum() == 1)
    return table.at[:2, :2].add(jnp.where(lone, 0.5 * signs * (signs * (corner == 0)).sum(), 0))


def _corners(thresholds: Array) -> tuple[Array, Array]:
    return thresholds[0][:, None], thresholds[1][None]


def _kernel(angle: Array, first: Array, second: Array) -> Array:
    """The bivariate normal CDF's derivative in the angle whose sine is the correlation."""
    distance = first**2 + second**2 - 2 * first * second * jnp.sin(angle)
    return jnp.exp(-distance / (2 * jnp.cos(angle) ** 2)) / (2 * math.pi)


def _probabilities(angle: Array, thresholds: Array) -> Array:
    """The cells' probabilities: those under independence, plus the integral of ``_kernel``."""
    nodes, weights = (
        jnp.asarray(part, thresholds.dtype)[:, None, None]
        for part in np.polynomial.legendre.leggauss(_NODES)
    )
    first, second = _corners(thresholds)
    heights = _kernel(angle * (nodes + 1) / 2, first[None], second[None])
    shares = jnp.diff(ndtr(thresholds), prepend=0.0, append=1.0)
    excess = jnp.pad((weights * heights).sum(0) * angle / 2, 1)
    return shares[0][:, None] * shares[1][None] + _by_cell(excess)


def _by_cell(cumulative: Array) -> Array:
    return jnp.diff(jnp.diff(cumulative, axis=0), axis=1)
