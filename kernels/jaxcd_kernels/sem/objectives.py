"""The deviance ``log|Sigma| + trace(inverse(Sigma) R)`` and its derivatives, lane by lane.

``R`` is a correlation matrix that all lanes share. ``dense`` serves any DAG, and is the
reference for ``factor``, which inverts only latent-by-latent matrices.

Both can add a barrier, ``-barrier * sum(log(noise variance / variance))`` over the latents.
Once a latent's noise is zero, its cross-loadings have no gradient, and the optimiser rests
on a plateau that is no optimum. A first run with the barrier keeps it off the plateau.

Each evaluation carries two notes: the exact deviance, without barrier or floor, and the
*slack*, the smallest noise variance as a share of its variable's unexplained variance.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxcd_kernels.linalg.lanes import identity, invert, matmul, row_dot, shared_matmul, transpose
from jaxcd_kernels.optimise.lbfgs import Evaluation
from jaxcd_kernels.sem.layout import (
    Layout,
    Parameters,
    Structure,
    core_effects,
    core_gradient,
    pack,
    unpack,
)

# Keeps the preconditioner finite along directions that the data do not determine.
_DAMPING = 0.05


class Sample(NamedTuple):
    """A correlation matrix, and the diagonal of its inverse."""

    correlation: Float[Array, "measured measured"]
    precision: Float[Array, " measured"]

    @property
    def floor(self) -> Float[Array, " measured"]:
        """What ``factor`` adds to each noise variance: a sliver of the unexplained part."""
        eps = jnp.finfo(self.precision.dtype).eps
        return jnp.maximum(eps ** (1 / 3) / self.precision, eps ** (2 / 3))


def prepare(correlation: Float[Array, "measured measured"]) -> Sample:
    """Compute what every evaluation shares."""
    return Sample(correlation, jnp.diag(invert(correlation[:, :, None])[0][:, :, 0]))


def factor(
    layout: Layout,
    sample: Sample,
    free: Structure,
    barrier: Float[Array, " lanes"],
    position: Float[Array, "size lanes"],
) -> Evaluation:
    """The deviance of ``Sigma = W W' + Psi``, for graphs whose measured variables are leaves.

    ``W`` has a column for each core node and each common cause, and ``Psi`` is diagonal.

    Woodbury's identity divides by ``Psi``, so it is held above a floor, whose first-order
    cost the exact deviance takes off again. The trace is a sum of squared residuals, which
    an error in the factor scores changes only to second order.
    """
    core, stored, noise = unpack(layout, position)
    loadings, shared = jnp.split(stored, [layout.width - layout.num_shared], axis=1)
    paths, mixing = core_effects(free, core)
    on_value = free.leaf_on_value * loadings
    effects = matmul(on_value, mixing)
    if not layout.single_parent:
        effects += free.leaf_on_noise * loadings
    if layout.num_shared:
        shared *= free.shared
        effects = jnp.concatenate([effects, shared], axis=1)
    floor = sample.floor[:, None]
    variance = noise**2 + floor
    weight = 1 / variance

    weighted = effects * weight[:, None]
    gram = matmul(transpose(effects), weighted)
    posterior, log_det = invert(identity(gram) + gram)
    scores = matmul(weighted, posterior)
    cross = shared_matmul(sample.correlation, scores)
    residual_cross = cross - matmul(effects, matmul(transpose(scores), cross))
    residual = (1 - row_dot(effects, cross + residual_cross)) * weight
    value = log_det + (jnp.log(variance) + residual + row_dot(scores, cross)).sum(0)

    precision = (1 - row_dot(effects, scores)) * weight
    by_variance = precision - residual * weight
    by_effects = 2 * (scores - residual_cross * weight[:, None])
    by_effects, by_shared = jnp.split(by_effects, [layout.num_core], axis=1)
    by_loadings = free.leaf_on_value * matmul(by_effects, transpose(mixing))
    by_mixing = matmul(transpose(on_value), by_effects)
    information = (on_value**2 * precision[:, None]).sum(0)
    exact = value - (floor * by_variance).sum(0, where=noise**2 < floor)

    if layout.single_parent:
        by_loadings = by_loadings.sum(1, keepdims=True)
        by_core = core_gradient(free, paths, mixing, by_mixing)
        core_curvature = jnp.broadcast_to(2 * information[:, None], core.shape)
    else:
        by_loadings += free.leaf_on_noise * by_effects
        push = _barrier(barrier[None], core, mixing)
        value += push.value
        by_core = core_gradient(free, paths, mixing, by_mixing + push.by_mixing) + push.by_core
        core_curvature = 2 * (information[:, None] * paths**2).sum(0)[:, None] + push.curvature

    own = noise**2
    if layout.num_shared:
        by_loadings = jnp.concatenate([by_loadings, free.shared * by_shared], axis=1)
        # A leaf's noise includes what its partners' noises do not tell of their common causes.
        told = shared**2 * weight[:, None]
        own += (shared**2 / (1 + told.sum(0, keepdims=True) - told)).sum(1)

    gradient = Parameters(by_core, by_loadings, 2 * noise * by_variance)
    curvature = Parameters(
        core_curvature + _DAMPING,
        jnp.broadcast_to(2 * precision[:, None], stored.shape),
        _noise_curvature(noise, precision, by_variance),
    )
    slack = jnp.minimum(
        (own * sample.precision[:, None]).min(0),
        (_noise(core) ** 2 / row_dot(mixing, mixing)).min(0),
    )
    return Evaluation(value, pack(gradient), pack(curvature), jnp.stack([exact, slack]))


def dense(
    layout: Layout,
    sample: Sample,
    free: Structure,
    barrier: Float[Array, " lanes"],
    position: Float[Array, "size lanes"],
) -> Evaluation:
    """The deviance of any DAG, through the inverse of its whole implied covariance."""
    measured = layout.num_measured
    core = unpack(layout, position).core
    paths, mixing = core_effects(free, core)
    effects, reach = mixing[:measured], paths[:measured]
    precision, log_det = invert(matmul(effects, transpose(effects)))
    ratio = shared_matmul(sample.correlation, precision)
    value = log_det + (ratio * identity(ratio)).sum((0, 1))

    by_covariance = precision - matmul(precision, ratio)
    by_mixing = jnp.zeros_like(mixing).at[:measured].set(2 * matmul(by_covariance, effects))
    latent = jnp.arange(layout.num_nodes) >= measured
    push = _barrier(jnp.where(latent[:, None], barrier[None], 0), core, mixing)
    gradient = core_gradient(free, paths, mixing, by_mixing + push.by_mixing) + push.by_core

    noise = _noise(core)
    information = (reach * matmul(precision, reach)).sum(0)
    by_variance = (reach * matmul(by_covariance, reach)).sum(0)
    for_noise = _noise_curvature(noise, information, by_variance)
    curvature = jnp.where(identity(core) == 1, for_noise[:, None], 2 * information[:, None])
    unexplained = row_dot(mixing, mixing).at[:measured].set(1 / sample.precision[:, None])
    return Evaluation(
        value + push.value,
        gradient.reshape(position.shape),
        (curvature + push.curvature + _DAMPING).reshape(position.shape),
        jnp.stack([value, (noise**2 / unexplained).min(0)]),
    )


class _Barrier(NamedTuple):
    value: Float[Array, " lanes"]
    by_core: Float[Array, "core core lanes"]
    by_mixing: Float[Array, "core core lanes"]
    curvature: Float[Array, "core core lanes"]


def _barrier(height: Array, core: Array, mixing: Array) -> _Barrier:
    tiny = jnp.finfo(core.dtype).eps
    noise = _noise(core)
    own, whole = noise**2 + tiny, row_dot(mixing, mixing) + tiny
    curvature = identity(core) * (2 * height / own)[:, None]
    return _Barrier(
        (height * jnp.log(whole / own)).sum(0),
        -curvature * noise[:, None],
        (2 * height / whole)[:, None] * mixing,
        curvature,
    )


def _noise(core: Array) -> Array:
    return (core * identity(core)).sum(1)


def _noise_curvature(noise: Array, information: Array, by_variance: Array) -> Array:
    # Fisher's term vanishes with the noise; the second is what remains on the boundary.
    return (2 * noise * information) ** 2 + 2 * jnp.abs(by_variance) + _DAMPING * information
