"""Lower bounds on what a cluster of variables adds to the discrepancy."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxcd_kernels.linalg.lanes import (
    identity,
    invert,
    log_sum,
    matmul,
    row_dot,
    shared_matmul,
    summed,
    transpose,
)

_SQUARINGS = 5
_LEAST_NOISE = 1e-6
# In gains of the last sweep.
_STILL_TO_GAIN = 10


def cluster_bounds(
    correlation: Float[Array, "size size lanes"], precision: Float[Array, "size size lanes"]
) -> tuple[Float[Array, " lanes"], Float[Array, " lanes"]]:
    """The least cost of a cluster C that has one latent, and of one independent of the rest R.

    The inputs are C's block of the correlation matrix, and of the inverse of that matrix on C
    and R together; pad both with the identity. Their product has the eigenvalues
    ``1 / (1 - rho**2)`` over the canonical correlations of C and R. Independence costs the sum
    of their logarithms, and one latent can absorb only the largest.

    The largest is bounded from above, by a root of the trace of a power, so the result is a
    certificate however close the eigenvalues are.
    """
    eye, tiny = identity(correlation), jnp.finfo(correlation.dtype).eps
    independent = invert(correlation)[1] + invert(precision)[1]

    def square(state: tuple[Array, Array], weight: Array) -> tuple[tuple[Array, Array], None]:
        power, log_root = state
        power = matmul(power, power)
        trace = jnp.abs((power * eye).sum((0, 1))) + tiny
        return (power / trace[None, None], log_root + weight * jnp.log(trace)), None

    weights = 0.5 ** jnp.arange(1, _SQUARINGS + 1, dtype=correlation.dtype)
    excess = matmul(precision, correlation) - eye
    (_, log_root), _ = lax.scan(square, (excess, jnp.zeros_like(independent)), weights)
    return jnp.maximum(independent - jnp.log1p(jnp.exp(log_root)), 0), independent


def cluster_fits(
    correlation: Float[Array, "size size lanes"],
    precision: Float[Array, "size size lanes"],
    num_starts: ArrayLike,
    num_sweeps: ArrayLike,
) -> Float[Array, " lanes"]:
    """The cost of a cluster whose one latent is regressed freely on the rest, by a local fit.

    The inputs are those of ``cluster_bounds``. Unlike that bound it sees the misfit within the
    cluster. Each sweep gives every item in turn its best loading and noise given the others, and
    then profiles out the regression. A variance of zero is thus reached at once, where EM would
    crawl. What further sweeps might gain is taken off, and a failure gives 0.
    """
    size, eye = len(correlation), identity(correlation)
    residual, log_det = invert(precision)
    explained = correlation - residual

    def profiled(loading: Array, noise: Array) -> tuple[Array, Array, Array, Array, Array]:
        """The value, and the loadings for a latent whose own noise has variance 1."""
        weight = loading / noise
        strength = summed(loading * weight) + _LEAST_NOISE**2
        whole, own = (row_dot(part, weight[None]) for part in (correlation, residual))
        left = summed(weight * own) / strength
        spread = jnp.maximum(left, 1)
        value = log_sum(noise) + summed(1 / noise) - summed(weight * whole) / strength
        scale = jnp.sqrt((spread - 1 + 1e-3) / strength)
        # The latent's mean given the rest: its covariance with each item, and its variance.
        mean = (whole - own) / (strength * scale)[None]
        variance = summed(weight * mean) / (strength * scale)
        value += jnp.log(spread) + left / spread + log_det - size
        return value, loading * scale[None], whole * scale[None], mean, variance

    def sweep(_: Array, state: tuple) -> tuple:
        noise, _, (before, loading, whole, mean, variance) = state

        def update(item: Array, state: tuple) -> tuple:
            # The latent's expected value is a sum over its total precision. These are the sum's
            # covariance with each item, its variance, and that precision.
            loading, noise, cross, square, total = state
            row, weight = correlation[item], loading[item] / noise[item]
            square += weight * (weight - 2 * cross[item])
            cross, total = cross - weight[None] * row, total - weight * loading[item]
            doubt = 1 / total
            shared, spread = cross[item] * doubt, square * doubt**2 + _LEAST_NOISE**2
            slope = shared / spread
            own = 1 - slope * shared - slope**2 * doubt
            tied = jnp.copysign(2 / (jnp.abs(shared) + jnp.sqrt(shared**2 + 4 * doubt)), shared)
            slope, own = jnp.where(own < _LEAST_NOISE, tied, slope), jnp.maximum(own, _LEAST_NOISE)
            weight = slope / own
            return (
                loading.at[item].set(slope),
                noise.at[item].set(own),
                cross + weight[None] * row,
                square + weight * (weight + 2 * cross[item]),
                total + weight * slope,
            )

        weight = loading / noise
        square = variance + summed(weight * (whole + 2 * mean))
        first = loading, noise, whole + mean, square, 1 + summed(weight * loading)
        loading, noise, *_ = lax.fori_loop(0, size, update, first)
        return noise, before, profiled(loading, noise)

    def run(index: Array, state: tuple) -> tuple:
        # Each optimum explains some group of items, so a start is the item least explained yet.
        # The last run goes on from the best.
        (least, *best), unexplained, _ = state
        urgency, last = jnp.where(links > 0, unexplained * (1 + links), 0), index == num_starts
        chosen = (jnp.arange(size)[:, None] == urgency.argmax(0)[None]).astype(least.dtype)
        loading = jnp.where(last, best[0], 0.85 * row_dot(correlation, chosen[None]))
        first = profiled(loading, noise := jnp.where(last, best[1], 1 - loading**2))
        noise, before, (value, loading, *_) = lax.fori_loop(
            0, num_sweeps * (1 + last), sweep, (noise, first[0], first)
        )
        best = [
            jnp.where((value < least)[None], *both)
            for both in zip((loading, noise), best, strict=True)
        ]
        bound = jnp.fmin(least, value - _STILL_TO_GAIN * jnp.abs(before - value))
        return (
            (jnp.fmin(least, value), *best),
            jnp.minimum(unexplained, noise) * (1 - chosen),
            bound,
        )

    links = row_dot(correlation - eye, correlation) + row_dot(explained, eye)
    links /= links.max(0, keepdims=True) + _LEAST_NOISE
    ones, unknown = jnp.ones_like(links), jnp.full_like(log_det, jnp.inf)
    bound = lax.fori_loop(0, num_starts + 1, run, ((unknown, ones, ones), ones, unknown))[2]
    return jnp.where(jnp.isfinite(bound), bound, 0)


def partition_fits(
    correlation: Float[Array, "measured measured"],
    members: Bool[Array, "measured clusters lanes"],
    num_steps: ArrayLike,
) -> tuple[Float[Array, " lanes"], Float[Array, "measured lanes"]]:
    """The deviance of partitions whose latents have any symmetric matrix as their covariance.

    That matrix is profiled out, which leaves the covariance of each cluster's weighted sum. The
    steps are EM's, from one start. What further ones might gain is taken off, and a failure gives
    NaN. Also returns the noise variances.
    """
    member = members.astype(correlation.dtype)
    unused, eye = 1 - member.max(0), jnp.eye(member.shape[1], dtype=member.dtype)[:, :, None]

    def own(values: Array) -> Array:
        return row_dot(member, values[None])

    def step(_: Array, state: tuple) -> tuple:
        loading, noise, before, _ = state
        weight = loading / noise
        weight *= lax.rsqrt(own(summed(member * (weight * loading)[:, None])))
        cross = shared_matmul(correlation, sums := member * weight[:, None])
        moments = matmul(transpose(sums), cross) + eye * unused[None]
        inverse, log_det = invert(moments)
        spread = row_dot(moments, eye)
        value = log_sum(noise) + summed(1 / noise) + log_det - summed(spread - 1)
        shared = row_dot(cross, member - matmul(member, inverse))
        loading = shared / own(spread - 1)
        return loading, jnp.maximum(1 - loading * shared, _LEAST_NOISE), value, before - value

    # The start is each cluster's leading direction, by the power method from its first item.
    loading = row_dot(member, (jnp.cumsum(member, 0) == 1).astype(member.dtype))
    for _ in range(3):
        loading = row_dot(member, shared_matmul(correlation, member * loading[:, None]))
    loading *= 0.8 / own((member * jnp.abs(loading)[:, None]).max(0))
    first = loading, 1 - loading**2, loading[0], loading[0]
    _, noise, value, gain = lax.fori_loop(0, num_steps, step, first)
    return value - _STILL_TO_GAIN * jnp.abs(gain), noise


def rank_bounds(
    cross: Float[Array | np.ndarray, "*batch size size"],
) -> Float[Array | np.ndarray, "*batch size"]:
    """The least cost of a set C that r latents separate from the rest R, for r = 0, 1, ...

    It is ``-sum(log(1 - rho**2))`` over all but the r largest canonical correlations, the
    singular values of ``cross``: the covariance of C with R after whitening each. The entries
    for r = 1 and r = 0 are what ``cluster_bounds`` gives without a decomposition.
    """
    xp = cross.__array_namespace__()
    squares = xp.linalg.eigvalsh(cross @ cross.swapaxes(-1, -2))
    return xp.flip(xp.cumsum(-xp.log1p(-xp.clip(squares, 0, 1 - 1e-15)), axis=-1), axis=-1)
