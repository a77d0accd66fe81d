"""The maximum-likelihood fit and the BIC of one graph."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxcd_kernels.acyclic import bit_sets, is_acyclic
from jaxcd_kernels.batch import Tasks, fit_batch
from jaxcd_kernels.gaussian import check_shapes, deviance, implied_covariance
from jaxcd_kernels.jacobian import dimension
from jaxcd_kernels.layout import Layout, path_model
from jaxcd_kernels.regression import fit_observed
from jaxcd_kernels.starts import NUM_STARTS

_MAX_STEPS = 1000


class Fit(NamedTuple):
    """A fitted graph, in the units of the covariance, with each latent of variance 1."""

    weights: Float[Array, "nodes nodes"]
    noise_variance: Float[Array, " nodes"]
    discrepancy: Float[Array, ""]
    converged: Bool[Array, ""]


@partial(jax.jit, static_argnames="num_starts")
def fit(
    covariance: Float[ArrayLike, "measured measured"],
    adjacency: Bool[ArrayLike, "nodes nodes"],
    *,
    num_starts: int = 16,
) -> Fit:
    """Fit a linear Gaussian DAG, whose nodes past the covariance's size are latent.

    It minimises the discrepancy ``log|Sigma| + trace(inverse(Sigma) S) - log|S| - m`` over
    weights and non-negative noise variances: by regression without latents, and otherwise
    as the best of ``num_starts`` local optimisations. A cyclic graph, or a covariance that
    is not positive definite, gets an infinite discrepancy and ``converged=False``.

    Only the discrepancy carries a gradient. By the envelope theorem it is the partial
    derivative at the optimum, so nothing is unrolled; second derivatives are not exact.

    >>> covariance = jnp.array([[1.0, 0.48, 0.56], [0.48, 1.0, 0.42], [0.56, 0.42, 1.0]])
    >>> one_factor = jnp.zeros((4, 4), bool).at[3, :3].set(True)
    >>> [round(abs(weight), 2) for weight in fit(covariance, one_factor).weights[3].tolist()]
    [0.8, 0.6, 0.7, 0.0]
    """
    covariance, adjacency = jnp.asarray(covariance), jnp.asarray(adjacency) != 0
    check_shapes("covariance", covariance.shape)
    check_shapes("adjacency", adjacency.shape, len(covariance))
    if not 1 <= num_starts <= NUM_STARTS:
        raise ValueError(f"num_starts is {num_starts}; give a number from 1 to {NUM_STARTS}.")
    layout = Layout(len(covariance), len(adjacency) - len(covariance))

    spread = jnp.sqrt(jnp.diag(lax.stop_gradient(covariance)))
    correlation = covariance / jnp.outer(spread, spread)
    frozen = lax.stop_gradient(correlation)
    valid = is_acyclic(bit_sets(adjacency)) & jnp.isfinite(_log_determinant(frozen))
    # A failure is fitted as a harmless problem, so that it puts no NaN in a batch's gradient.
    harmless = jnp.eye(layout.num_measured, dtype=frozen.dtype)
    correlation, frozen = (jnp.where(valid, matrix, harmless) for matrix in (correlation, frozen))
    adjacency &= valid
    if layout.num_latents:
        weights, variance, converged = _optimise(layout, frozen, adjacency, num_starts)
    else:
        (weights, variance), converged = fit_observed(frozen, adjacency), valid

    implied = implied_covariance(weights, variance, layout.num_measured)
    discrepancy = deviance(correlation, implied) - _log_determinant(correlation) - len(implied)
    valid &= jnp.isfinite(discrepancy)
    scale = jnp.pad(spread, (0, layout.num_latents), constant_values=1)
    return Fit(
        weights=jnp.where(valid, weights * scale[None] / scale[:, None], jnp.nan),
        noise_variance=jnp.where(valid, variance * scale**2, jnp.nan),
        discrepancy=jnp.where(valid, discrepancy, jnp.inf),
        converged=valid & converged,
    )


@partial(jax.jit, static_argnames=("num_starts", "max_edges"))
def bic(
    covariance: Float[ArrayLike, "measured measured"],
    adjacency: Bool[ArrayLike, "nodes nodes"],
    num_samples: ArrayLike,
    *,
    num_starts: int = 16,
    max_edges: int | None = None,
) -> Float[Array, ""]:
    """``-2 log L + dimension * log n`` at the fit, for a covariance with divisor n.

    Lower is better, and a failed fit is infinite. It is differentiable in ``covariance``.
    The options are those of ``fit`` and ``dimension``.

    >>> round(float(bic(jnp.eye(2), jnp.zeros((2, 2), bool), 100)), 1)
    576.8
    """
    covariance = jnp.asarray(covariance)
    discrepancy = fit(covariance, adjacency, num_starts=num_starts).discrepancy
    free = dimension(adjacency, len(covariance), max_edges=max_edges)
    valid = jnp.isfinite(discrepancy) & (free >= 0)
    usable = jnp.where(valid, covariance, jnp.eye(len(covariance), dtype=discrepancy.dtype))
    saturated = _log_determinant(usable) + len(covariance) * (1 + math.log(2 * math.pi))
    size = jnp.asarray(num_samples, discrepancy.dtype)
    value = size * (jnp.where(valid, discrepancy, 0) + saturated) + free * jnp.log(size)
    return jnp.where(valid, value, jnp.inf)


def _optimise(
    layout: Layout, correlation: Array, adjacency: Array, num_starts: int
) -> tuple[Array, Array, Array]:
    tasks = Tasks(
        jnp.broadcast_to(adjacency.T, (num_starts, *adjacency.shape)),
        jnp.arange(num_starts, dtype=jnp.int32),
        jnp.zeros((num_starts, layout.size), correlation.dtype),
    )
    tolerance = float(jnp.finfo(correlation.dtype).eps) ** 0.8
    fits = fit_batch(layout, num_starts, correlation, tasks, num_starts, tolerance, _MAX_STEPS)
    # Among starts that tie to rounding, prefer one that converged.
    best = jnp.argmin(jnp.where(fits.converged, fits.deviance - 10 * tolerance, fits.deviance))
    weights, variance = path_model(layout, adjacency.T[:, :, None], fits.position[best, :, None])
    return weights[:, :, 0], variance[:, 0], fits.converged[best]


def _log_determinant(matrix: Array) -> Array:
    return 2 * jnp.log(jnp.diag(jnp.linalg.cholesky(matrix))).sum()
