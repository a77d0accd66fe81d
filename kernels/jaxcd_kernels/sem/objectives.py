"""The deviance ``log|Sigma| + trace(inverse(Sigma) R)`` and its derivatives, lane by lane.

``R`` is a correlation matrix that all lanes share. ``dense`` serves any DAG, and is the
reference for ``factor`` and ``one_factor``, which invert only latent-by-latent matrices.

Each evaluation's note is the exact deviance, without barrier or floor.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxcd_kernels.linalg.lanes import (
    combined,
    dot,
    identity,
    invert,
    log_sum,
    matmul,
    row_dot,
    shared_matmul,
    summed,
    transpose,
)
from jaxcd_kernels.optimise.lbfgs import Evaluation
from jaxcd_kernels.sem.contrasts import Contrasts
from jaxcd_kernels.sem.layout import (
    Layout,
    Parameters,
    Structure,
    core_effects,
    core_gradient,
    pack,
    structure,
    unpack,
)

# Keeps the preconditioner finite along directions that the data do not determine.
_DAMPING = 0.05
# Stands in for the curvature that misfit adds where Fisher's term vanishes.
_UNSEEN = 0.25
_ROUNDING = 4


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


def of(
    layout: Layout, sample: Sample, free: Structure, barrier: Float[Array, " lanes"]
) -> Callable[[Array], Evaluation]:
    """The fastest objective that serves a layout, as a function of ``straightened`` positions."""
    if not layout.num_leaves:
        return partial(dense, layout, sample, free, barrier)
    plain = layout.single_parent and not layout.num_shared
    return partial(one_factor if plain else factor, layout, sample, free)


def straightened(
    layout: Layout, free: Structure, position: Float[Array, "size lanes"], undo: bool = False
) -> Float[Array, "size lanes"]:
    """A position with its cross-loadings on ``contrasts``, or back from there."""
    if layout.single_parent or not layout.num_leaves:
        return position
    core, stored, noise = unpack(layout, position)
    contrasts = Contrasts.of(free, core_effects(free, core)[1])
    loadings, shared = layout.split_loadings(stored)
    loadings = (contrasts.to_loadings if undo else contrasts.from_loadings)(loadings)
    return pack(Parameters(core, jnp.concatenate([loadings, shared], axis=1), noise))


def slack(
    layout: Layout, sample: Sample, free: Structure, position: Float[Array, "size lanes"]
) -> Float[Array, " lanes"]:
    """The smallest noise variance, as a share of its variable's unexplained variance."""
    core, stored, noise = unpack(layout, position)
    mixing, shared = core_effects(free, core)[1], free.shared * layout.split_loadings(stored)[1]
    # A leaf's noise includes what its partners' noises do not tell of their common causes.
    told = shared**2 / (noise**2 + sample.floor[: layout.num_leaves, None])[:, None]
    own = noise**2 + summed(shared**2 / (1 + summed(told)[None] - told), 1)
    variance = jnp.concatenate([own, _diagonal(core) ** 2])
    measured, latent = jnp.split(variance, [layout.num_measured])
    whole = row_dot(mixing, mixing)[layout.num_measured - layout.num_leaves :]
    return jnp.concatenate([measured * sample.precision[:, None], latent / whole]).min(0)


def one_factor(
    layout: Layout,
    sample: Sample,
    free: Structure,
    position: Float[Array, "size lanes"],
) -> Evaluation:
    """``factor`` where each leaf has one parent and no covariance, at a third of its work.

    The loadings then have a diagonal Gram matrix, and a leaf needs only its own latent's entries.
    """
    core, stored, noise = unpack(layout, position)
    paths, mixing = core_effects(free, core)
    member, loading, variance = free.leaf_on_value, stored[:, 0], noise**2 + sample.floor[:, None]
    weight = 1 / variance
    weighted = member * (loading * weight)[:, None]
    gram = summed(weighted * stored)
    posterior, log_det = invert(identity(core) + matmul(transpose(mixing), gram[:, None] * mixing))
    gain = matmul(mixing, posterior)
    # The latents' covariance given the leaves, and that of their expected values.
    unknown = matmul(gain, transpose(mixing))
    cross = shared_matmul(sample.correlation, weighted)
    moments = matmul(transpose(weighted), cross)
    pulled = matmul(moments, gain)
    explained = matmul(unknown, pulled)

    def own(values: Array) -> Array:
        return row_dot(member, values[None])

    hidden = row_dot(gain, mixing)
    doubt, spread = own(hidden), own(row_dot(explained, mixing))
    agreement = row_dot(cross, matmul(member, unknown))
    missed = agreement - loading * spread
    residual = (1 - loading * (agreement + missed)) * weight
    precision = (1 - loading**2 * doubt * weight) * weight
    value = log_det + log_sum(variance) + summed(residual) + _inner(gain, pulled)

    by_mixing = 2 * (gram[:, None] * (gain + explained) - pulled)
    reach = gram[:, None] * paths
    information = summed(reach * (paths - matmul(unknown, reach)))
    slopes = Parameters(
        core_gradient(free, paths, mixing, by_mixing),
        (2 * weight * (loading * doubt - missed))[:, None],
        precision - residual * weight,
    )
    bends = Parameters(
        _core_curvature(free, mixing, posterior, hidden, information),
        2 * precision[:, None],
        precision,
    )
    return _evaluation(sample, value, noise, slopes, bends)


def factor(
    layout: Layout,
    sample: Sample,
    free: Structure,
    position: Float[Array, "size lanes"],
) -> Evaluation:
    """The deviance of ``Sigma = W W' + Psi``, for graphs whose measured variables are leaves.

    ``W`` has a column for each core node and each common cause, and ``Psi`` is diagonal.

    Woodbury's identity divides by ``Psi``, so it is held above a floor, whose first-order
    cost the exact deviance takes off again. The trace is a sum of squared residuals, which
    an error in the factor scores changes only to second order.
    """
    core, stored, noise = unpack(layout, position)
    paths, mixing = core_effects(free, core)
    contrasts, (own, shared) = Contrasts.of(free, mixing), layout.split_loadings(stored)
    loadings = own if layout.single_parent else contrasts.to_loadings(own)
    on_value, effects = (
        free.leaf_on_value * loadings,
        _effects(layout, free, loadings, shared, mixing),
    )
    variance = noise**2 + sample.floor[:, None]
    weight = 1 / variance

    weighted = effects * weight[:, None]
    gram = matmul(transpose(effects), weighted)
    posterior, log_det = invert(identity(gram) + gram)
    scores = matmul(weighted, posterior)
    cross = shared_matmul(sample.correlation, scores)
    residual_cross = cross - matmul(effects, matmul(transpose(scores), cross))
    residual = (1 - row_dot(effects, cross + residual_cross)) * weight
    value = log_det + log_sum(variance) + summed(residual) + _inner(scores, cross)

    precision = (1 - row_dot(effects, scores)) * weight
    by_effects = 2 * (scores - residual_cross * weight[:, None])
    by_effects, by_shared = jnp.split(by_effects, [layout.num_core], axis=1)
    by_loadings = free.leaf_on_value * matmul(by_effects, transpose(mixing))
    by_mixing = matmul(transpose(on_value), by_effects)
    # Taking the leaves' precision as diagonal overstates this, but spares three products.
    information = 0.7 * summed(summed(on_value**2 * precision[:, None])[:, None] * paths**2)
    posterior = posterior[: layout.num_core, : layout.num_core]
    hidden = row_dot(matmul(mixing, posterior), mixing)

    if layout.single_parent:
        by_loadings, seen = summed(by_loadings, 1)[:, None], jnp.ones_like(own)
    else:
        by_loadings, through = contrasts.pull_back(own, by_loadings)
        by_loadings, by_mixing = by_loadings + free.leaf_on_noise * by_effects, by_mixing + through
        seen = _seen(free.leaf_on_noise, mixing, posterior, hidden) * (1 - contrasts.further / 2)
    slopes = Parameters(
        core_gradient(free, paths, mixing, by_mixing),
        jnp.concatenate([by_loadings, free.shared * by_shared], axis=1),
        precision - residual * weight,
    )
    bends = Parameters(
        _core_curvature(free, mixing, posterior, hidden, information),
        2 * precision[:, None] * jnp.concatenate([seen, jnp.ones_like(shared)], axis=1),
        precision,
    )
    return _evaluation(sample, value, noise, slopes, bends)


def _seen(on_noise: Array, mixing: Array, posterior: Array, hidden: Array) -> Array:
    """The variance of each edge's source that the leaves reveal, and a little of the rest.

    ``posterior`` is the covariance of the core's unit noises given the leaves, and ``hidden`` each
    core node's variance given them.
    """
    of_noise = 1 + _UNSEEN - _diagonal(posterior)
    of_value = (1 + _UNSEEN) * row_dot(mixing, mixing) - hidden + _DAMPING**2
    return jnp.where(on_noise > 0, of_noise[None], of_value[None])


def _core_curvature(
    free: Structure, mixing: Array, posterior: Array, hidden: Array, information: Array
) -> Array:
    """Fisher's term, where ``information`` is what the leaves tell of a shift in each core node."""
    seen = _seen(free.core_on_noise, mixing, posterior, hidden)
    return 2 * jnp.abs(information)[:, None] * seen + _DAMPING


def _evaluation(
    sample: Sample, value: Array, noise: Array, slopes: Parameters, bends: Parameters
) -> Evaluation:
    """Finish an evaluation of leaves, whose last derivatives are by each one's noise variance."""
    by_variance, floor = slopes.leaf_noise, sample.floor[:, None]
    return Evaluation(
        value,
        pack(slopes._replace(leaf_noise=2 * noise * by_variance)),
        pack(bends._replace(leaf_noise=_noise_curvature(noise, bends.leaf_noise, by_variance))),
        value - summed(jnp.where(noise**2 < floor, floor * by_variance, 0)),
        _ROUNDING * jnp.finfo(value.dtype).eps * summed(1 / (noise**2 + floor)),
    )


def exact(
    layout: Layout,
    sample: Sample,
    parents: Bool[Array, "nodes core lanes"],
    position: Float[Array, "size lanes"],
) -> Float[Array, " lanes"]:
    """The deviance at an optimum of ``factor``, by whole matrices.

    In float32 the floor is too high for a first-order correction. A noise that is under it is
    taken both with it and without.
    """
    free, (core, stored, noise) = (
        structure(layout, parents, position.dtype),
        unpack(layout, position),
    )
    loadings, shared = layout.split_loadings(stored)
    effects = _effects(layout, free, loadings, shared, core_effects(free, core)[1])
    common, floor = matmul(effects, transpose(effects)), sample.floor[:, None]
    values = []
    for variance in (noise**2 + floor, noise**2 + floor * (noise**2 > floor)):
        precision, log_det = invert(common + identity(common) * variance[None])
        values.append(log_det + row_dot(precision, sample.correlation[:, :, None]).sum(0))
    return jnp.fmin(*values)


def _effects(
    layout: Layout, free: Structure, loadings: Array, shared: Array, mixing: Array
) -> Array:
    """Each leaf as a mix of unit noises."""
    effects = matmul(free.leaf_on_value * loadings, mixing)
    if not layout.single_parent:
        effects += free.leaf_on_noise * loadings
    return jnp.concatenate([effects, free.shared * shared], axis=1)


def dense(
    layout: Layout,
    sample: Sample,
    free: Structure,
    barrier: Float[Array, " lanes"],
    position: Float[Array, "size lanes"],
) -> Evaluation:
    """The deviance of any DAG, through the inverse of its whole implied covariance.

    It adds ``-barrier * sum(log(noise variance / variance))`` over the latents. Once a latent's
    noise is zero, its cross-loadings have no gradient, and the optimiser rests on a plateau that is
    no optimum. A first run with the barrier keeps it off the plateau.
    """
    measured = layout.num_measured
    core = unpack(layout, position).core
    paths, mixing = core_effects(free, core)
    effects, reach = mixing[:measured], paths[:measured]
    precision, log_det = invert(matmul(effects, transpose(effects)))
    ratio = shared_matmul(sample.correlation, precision)
    value = log_det + _diagonal(ratio).sum(0)

    by_covariance = precision - matmul(precision, ratio)
    by_mixing = jnp.zeros_like(mixing).at[:measured].set(2 * matmul(by_covariance, effects))
    latent = jnp.arange(layout.num_nodes) >= measured
    push = _barrier(jnp.where(latent[:, None], barrier[None], 0), core, mixing)
    gradient = core_gradient(free, paths, mixing, by_mixing + push.by_mixing) + push.by_core

    noise = _diagonal(core)
    information = summed(reach * matmul(precision, reach))
    by_variance = summed(reach * matmul(by_covariance, reach))
    for_noise = _noise_curvature(noise, information, by_variance)
    curvature = jnp.where(identity(core) == 1, for_noise[:, None], 2 * information[:, None])
    return Evaluation(
        value + push.value,
        gradient.reshape(position.shape),
        (curvature + push.curvature + _DAMPING).reshape(position.shape),
        value,
    )


class _Barrier(NamedTuple):
    value: Float[Array, " lanes"]
    by_core: Float[Array, "core core lanes"]
    by_mixing: Float[Array, "core core lanes"]
    curvature: Float[Array, "core core lanes"]


def _barrier(height: Array, core: Array, mixing: Array) -> _Barrier:
    tiny = jnp.finfo(core.dtype).eps
    noise = _diagonal(core)
    own, whole = noise**2 + tiny, row_dot(mixing, mixing) + tiny
    curvature = identity(core) * (2 * height / own)[:, None]
    return _Barrier(
        combined(height, jnp.log(whole / own)),
        -curvature * noise[:, None],
        (2 * height / whole)[:, None] * mixing,
        curvature,
    )


def _inner(left: Array, right: Array) -> Array:
    return dot(lax.collapse(left, 0, 2), lax.collapse(right, 0, 2))


def _diagonal(core: Array) -> Array:
    return row_dot(core, identity(core))


def _noise_curvature(noise: Array, information: Array, by_variance: Array) -> Array:
    # Fisher's term vanishes with the noise; the second is what remains on the boundary.
    return (2 * noise * information) ** 2 + 2 * jnp.abs(by_variance) + _DAMPING * information
