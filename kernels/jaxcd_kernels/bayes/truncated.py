"""Truncated normal draws that stay right far into the tails."""

import math

import jax.numpy as jnp
from jax import lax
from jax.scipy.special import erfc, ndtri
from jaxtyping import Array, Float

_ROOT_TWO = math.sqrt(2)


def truncated_quantile(
    uniform: Float[Array, "*shape"], lower: Float[Array, "*shape"], upper: Float[Array, "*shape"]
) -> Float[Array, "*shape"]:
    """The inverse CDF of a standard normal on ``[lower, upper]``, at a uniform in (0, 1).

    The interval is reflected into the lower tail, where the CDF keeps its relative accuracy.
    Where the CDF would underflow, its logarithm is inverted instead. The result never leaves
    the interval, however narrow.

    >>> round(float(truncated_quantile(jnp.array(0.5), jnp.array(50.0), jnp.array(jnp.inf))), 3)
    50.014
    """
    flip = lower > -upper
    low, high = jnp.where(flip, -upper, lower), jnp.where(flip, -lower, upper)
    share = jnp.where(flip, 1 - uniform, uniform)
    info = jnp.finfo(share.dtype)
    mass = (1 - share) * _cdf(low) + share * _cdf(high)
    value = ndtri(jnp.clip(mass, info.tiny, 1 - info.epsneg))
    far = high < -math.sqrt(-math.log(info.tiny))
    value = lax.cond(
        far.any(), lambda: jnp.where(far, _far_quantile(share, low, high), value), lambda: value
    )
    return jnp.clip(jnp.where(flip, -value, value), lower, upper)


def _cdf(value: Array) -> Array:
    """The standard normal CDF, with full relative accuracy in the lower tail.

    ``ndtr`` gives the same, but also evaluates ``erf`` at every point.
    """
    return 0.5 * erfc(-value / _ROOT_TWO)


def _far_quantile(share: Array, low: Array, high: Array) -> Array:
    def log_ratio(point: Array) -> Array:
        """``log(cdf(point) / cdf(high))``, by the asymptotic series of Mills' ratio."""
        series = [jnp.log1p(x**-2 * (-1 + x**-2 * (3 - 15 * x**-2))) for x in (point, high)]
        gaussian = (high - point) * (high + point) / 2
        return gaussian - jnp.log(point / high) + series[0] - series[1]

    target = jnp.log(share + (1 - share) * jnp.exp(log_ratio(low)))
    point = -jnp.sqrt(high**2 - 2 * target)
    for _ in range(2):
        point += (log_ratio(point) - target) / (point + 1 / point)
    return point
