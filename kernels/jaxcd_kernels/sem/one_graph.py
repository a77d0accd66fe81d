"""The maximum-likelihood fit and the BIC of one graph."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxcd_kernels.dag import local_scores, mixed
from jaxcd_kernels.dag.acyclic import as_edges, bit_sets, is_acyclic
from jaxcd_kernels.dag.gaussian import check_shapes, deviance, implied_covariance
from jaxcd_kernels.dag.local_scores import Correlations
from jaxcd_kernels.dag.regression import regress
from jaxcd_kernels.linalg.batches import flattened
from jaxcd_kernels.linalg.cholesky import cholesky, log_determinant
from jaxcd_kernels.linalg.lanes import HIGHEST
from jaxcd_kernels.sem.batch import Fits
from jaxcd_kernels.sem.jacobian import dimension
from jaxcd_kernels.sem.layout import Layout, path_model
from jaxcd_kernels.sem.many_graphs import optimised, unguessed
from jaxcd_kernels.sem.multistart import Policy, finest_tolerance
from jaxcd_kernels.sem.starts import NUM_STARTS

_MAX_STEPS = 1000
# Only the best start goes on from this tolerance to the finest.
_ROUGH = 1e-9
# So many graphs without latents repay the longer compilation of regressions in groups.
_WORTH_GROUPING = 200


class Fit(NamedTuple):
    """A fitted graph, in the units of the covariance, with each latent of variance 1."""

    weights: Float[Array, "nodes nodes"]
    noise_variance: Float[Array, " nodes"]
    discrepancy: Float[Array, ""]
    converged: Bool[Array, ""]


@partial(jax.jit, static_argnames=("num_starts", "leaves", "max_parents"))
def fit(
    covariance: Float[ArrayLike, "measured measured"],
    adjacency: Bool[ArrayLike, "nodes nodes"],
    *,
    num_starts: int = 16,
    leaves: bool = False,
    max_parents: int | None = None,
) -> Fit:
    """Fit a linear Gaussian DAG, whose nodes past the covariance's size are latent.

    It minimises the discrepancy ``log|Sigma| + trace(inverse(Sigma) S) - log|S| - m`` over
    weights and non-negative noise variances: by regression without latents, and otherwise
    as the best of ``num_starts`` local optimisations. A cycle, an entry of ``adjacency`` besides 0
    and 1, or a covariance that is not positive definite gives an infinite discrepancy, NaN
    parameters and ``converged=False``.

    Two promises make it several times faster, and a graph that breaks one fails like a cyclic one.
    ``leaves=True`` says that no measured variable has an effect, as in a factor model.
    ``max_parents`` limits each node's parents, which helps where there are no latents.

    Only the discrepancy carries a gradient. By the envelope theorem it is the partial
    derivative at the optimum, so nothing is unrolled; second derivatives are not exact.

    >>> covariance = jnp.array([[1.0, 0.48, 0.56], [0.48, 1.0, 0.42], [0.56, 0.42, 1.0]])
    >>> one_factor = jnp.zeros((4, 4), bool).at[3, :3].set(True)
    >>> [round(abs(weight), 2) for weight in fit(covariance, one_factor).weights[3].tolist()]
    [0.8, 0.6, 0.7, 0.0]
    """
    covariance, adjacency = jnp.asarray(covariance), jnp.asarray(adjacency)
    check_shapes("covariance", covariance.shape)
    check_shapes("adjacency", adjacency.shape, len(covariance))
    adjacency, whole = as_edges(adjacency)
    if not 1 <= num_starts <= NUM_STARTS:
        raise ValueError(f"num_starts is {num_starts}; give a number from 1 to {NUM_STARTS}.")
    measured = len(covariance)
    layout = Layout(measured, len(adjacency) - measured, measured * leaves)

    spread = jnp.sqrt(jnp.diag(lax.stop_gradient(covariance)))
    correlation = covariance / jnp.outer(spread, spread)
    frozen = lax.stop_gradient(correlation)
    definite = jnp.isfinite(log_determinant(frozen))
    valid = definite & is_acyclic(bit_sets(adjacency)) & ~adjacency[: layout.num_leaves].any()
    width = len(adjacency) if max_parents is None else max_parents
    valid &= whole & (adjacency.sum(0).max() <= width)
    # A failure is fitted as a harmless problem, so that it puts no NaN in a batch's gradient. The
    # matrix must not depend on the graph, or under vmap each graph would get a copy.
    harmless = jnp.eye(measured, dtype=frozen.dtype)
    correlation, frozen = (jnp.where(definite, each, harmless) for each in (correlation, frozen))
    adjacency &= valid
    if layout.num_latents:
        weights, variance, converged = _optimise(layout, frozen, adjacency, num_starts)
        least = deviance(correlation, implied_covariance(weights, variance, measured)) - measured
    else:
        weights, variance = regress(frozen, frozen, adjacency.T, width)
        residuals, weights, converged = harmless - weights, weights.T, valid
        spreads = (jnp.matmul(residuals, correlation, precision=HIGHEST) * residuals).sum(1)
        least = jnp.log(spreads).sum()

    discrepancy = least - log_determinant(correlation)
    valid &= jnp.isfinite(discrepancy)
    scale = jnp.pad(spread, (0, layout.num_latents), constant_values=1)
    return Fit(
        weights=jnp.where(valid, weights * scale[None] / scale[:, None], jnp.nan),
        noise_variance=jnp.where(valid, variance * scale**2, jnp.nan),
        discrepancy=jnp.where(valid, discrepancy, jnp.inf),
        converged=valid & converged,
    )


@partial(
    jax.jit, static_argnames=("num_starts", "leaves", "max_parents", "max_edges", "max_covariances")
)
def bic(
    covariance: Float[ArrayLike, "measured measured"],
    adjacency: Bool[ArrayLike, "nodes nodes"],
    num_samples: ArrayLike,
    *,
    num_starts: int = 16,
    leaves: bool = False,
    max_parents: int | None = None,
    max_edges: int | None = None,
    covariances: Bool[ArrayLike, "nodes nodes"] | None = None,
    max_covariances: int | None = None,
) -> Float[Array, ""]:
    """``-2 log L + dimension * log n`` at the fit, for a covariance with divisor n.

    Lower is better, and a failed fit is infinite. It is differentiable in ``covariance``.
    The options are those of ``fit`` and ``dimension``.

    ``covariances`` marks the pairs whose noises covary. Each that cannot be an edge takes a further
    latent, so time grows with ``max_covariances``, the most of those; by default it is the number
    of nodes. In a cycle of four or more without a chord, very strong covariances are out of reach,
    and the BIC is then too high.

    >>> round(float(bic(jnp.eye(2), jnp.zeros((2, 2), bool), 100)), 1)
    576.8
    """
    covariance, adjacency, fits = jnp.asarray(covariance), jnp.asarray(adjacency), jnp.array(True)
    check_shapes("covariance", covariance.shape)
    if covariances is not None:
        if jnp.shape(covariances) != adjacency.shape:
            raise ValueError(f"covariances has shape {jnp.shape(covariances)}; give adjacency's.")
        (edges, whole), (pairs, also) = as_edges(adjacency), as_edges(covariances)
        adjacency, _, room = mixed.as_dag(edges, pairs, len(covariance) * leaves, max_covariances)
        fits = whole & also & room
        max_parents = None
    if leaves or adjacency.shape != covariance.shape:
        options = {"num_starts": num_starts, "leaves": leaves, "max_parents": max_parents}
        discrepancy = fit(covariance, adjacency, **options).discrepancy
    else:
        discrepancy = _without_latents(max_parents, covariance, adjacency)
    free = dimension(adjacency, len(covariance), max_edges=max_edges)
    valid = jnp.isfinite(discrepancy) & (free >= 0) & fits
    covariance = covariance.astype(discrepancy.dtype)
    definite = jnp.isfinite(log_determinant(lax.stop_gradient(covariance)))
    usable = jnp.where(definite, covariance, jnp.eye(len(covariance), dtype=discrepancy.dtype))
    saturated = log_determinant(usable) + len(covariance) * (1 + math.log(2 * math.pi))
    size = jnp.asarray(num_samples, discrepancy.dtype)
    value = size * (jnp.where(valid, discrepancy, 0) + saturated) + free * jnp.log(size)
    return jnp.where(valid, value, jnp.inf)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _without_latents(max_parents: int | None, covariance: Array, adjacency: Array) -> Array:
    """The discrepancy of ``fit``. Only its gradient needs weights, so a large batch makes none."""

    def of_batch(covariance: Array, graphs: Array) -> Array:
        if len(graphs) < _WORTH_GROUPING:
            return jax.vmap(partial(fit, covariance, max_parents=max_parents))(graphs).discrepancy
        spread, (edges, whole) = jnp.sqrt(jnp.diag(covariance)), as_edges(graphs)
        matrix, size = covariance / jnp.outer(spread, spread), len(spread)
        data = Correlations(matrix, cholesky(matrix) if matrix.dtype == jnp.float32 else None)
        least = local_scores.deviances(edges, data, jnp.ones_like(spread))[0] - size
        kept = edges.sum(1).max(1) <= (size if max_parents is None else max_parents)
        return jnp.where(whole & kept, least - log_determinant(matrix), jnp.inf)

    return flattened(of_batch)(covariance, adjacency[None])[0]


@_without_latents.defjvp
def _without_latents_jvp(max_parents: int | None, primals: tuple, tangents: tuple) -> tuple:
    return jax.jvp(lambda *both: fit(*both, max_parents=max_parents).discrepancy, primals, tangents)


def _optimise(
    layout: Layout, correlation: Array, adjacency: Array, num_starts: int
) -> tuple[Array, Array, Array]:
    finest = finest_tolerance(correlation.dtype)
    rough = max(_ROUGH, finest)
    policy = Policy(num_starts, 0, num_starts, 0, rough, _MAX_STEPS, math.inf, finest)

    def queued(correlation: Array, parents: Array) -> Fits:
        graphs = unguessed(layout, parents, jnp.ones(len(parents), bool), correlation.dtype)
        return optimised(layout, num_starts, graphs, correlation, policy)

    parents = adjacency[layout.num_leaves :].T
    fits = flattened(queued)(correlation, parents[None])
    weights, variance = path_model(layout, parents[:, :, None], fits.position.T)
    return weights[:, :, 0], variance[:, 0], fits.converged[0]
