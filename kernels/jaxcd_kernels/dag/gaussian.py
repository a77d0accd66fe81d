"""The covariance that a linear Gaussian DAG implies, and its likelihood."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxcd_kernels.dag.acyclic import bit_sets, is_acyclic
from jaxcd_kernels.linalg.cholesky import with_inverse
from jaxcd_kernels.linalg.lanes import HIGHEST


def total_effects(weights: Float[Array, "nodes nodes"]) -> Float[Array, "nodes nodes"]:
    """``inverse(I - weights)``: entry ``[i, j]`` sums the paths from i to j.

    The series ends for a DAG, so repeated squaring is exact, keeps structural zeros and
    needs no pivoting.
    """
    effects = jnp.eye(len(weights), dtype=weights.dtype) + weights
    for _ in range(1, (len(weights) - 1).bit_length()):
        weights = jnp.matmul(weights, weights, precision=HIGHEST)
        effects += jnp.matmul(effects, weights, precision=HIGHEST)
    return effects


def implied_covariance(
    weights: Float[ArrayLike, "nodes nodes"],
    noise_variance: Float[ArrayLike, " nodes"],
    num_measured: int,
) -> Float[Array, "measured measured"]:
    """The covariance of the first ``num_measured`` nodes of a linear Gaussian DAG.

    With ``A = inverse(I - weights)`` it is the leading block of
    ``A.T @ diag(noise_variance) @ A``. ``weights[i, j]`` belongs to the edge i -> j, and
    the result is NaN if the edges form a cycle.

    >>> weights = jnp.array([[0.0, 2.0], [0.0, 0.0]])
    >>> implied_covariance(weights, jnp.ones(2), 2).tolist()
    [[1.0, 2.0], [2.0, 5.0]]
    """
    weights, noise_variance = jnp.asarray(weights), jnp.asarray(noise_variance)
    check_shapes("weights", weights.shape, num_measured)
    if noise_variance.shape != weights.shape[:1]:
        raise ValueError(
            f"noise_variance has shape {noise_variance.shape}; give one value for each of "
            f"the {len(weights)} nodes."
        )
    effects = total_effects(weights)[:, :num_measured]
    implied = jnp.matmul(effects.T, noise_variance[:, None] * effects, precision=HIGHEST)
    return jnp.where(is_acyclic(bit_sets(weights != 0)), implied, jnp.nan)


@jax.custom_jvp
def deviance(
    covariance: Float[Array, "measured measured"], implied: Float[Array, "measured measured"]
) -> Float[Array, ""]:
    """``log|implied| + trace(inverse(implied) @ covariance)``."""
    return _deviance(covariance, implied)[0]


def _deviance(covariance: Array, implied: Array) -> tuple[Array, Array]:
    factor, root = with_inverse(implied)
    precision = jnp.matmul(root.T, root, precision=HIGHEST)
    return 2 * jnp.log(jnp.diag(factor)).sum() + (precision * covariance).sum(), precision


@deviance.defjvp
def _deviance_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    # The closed form takes two products, where differentiating the factorisation takes many solves.
    value, precision = _deviance(*primals)
    ratio = jnp.matmul(precision, primals[0], precision=HIGHEST)
    by_implied = precision - jnp.matmul(ratio, precision, precision=HIGHEST)
    return value, (precision * tangents[0] + by_implied * tangents[1]).sum()


def log_likelihood(
    covariance: Float[ArrayLike, "measured measured"],
    implied: Float[ArrayLike, "measured measured"],
    num_samples: ArrayLike,
) -> Float[Array, ""]:
    """The Gaussian log-likelihood of ``num_samples`` rows under the covariance ``implied``.

    It is ``-n/2 * (m log(2 pi) + log|implied| + trace(inverse(implied) @ covariance))``,
    where ``covariance`` has divisor n. The result is NaN unless ``implied`` is positive
    definite.

    >>> round(float(log_likelihood(jnp.eye(1), jnp.eye(1), 10)), 3)
    -14.189
    """
    covariance, implied = jnp.asarray(covariance), jnp.asarray(implied)
    check_shapes("covariance", covariance.shape)
    if implied.shape != covariance.shape:
        raise ValueError(
            f"implied has shape {implied.shape} and covariance {covariance.shape}; "
            "both must cover the measured variables only."
        )
    value = len(covariance) * math.log(2 * math.pi) + deviance(covariance, implied)
    return -0.5 * jnp.asarray(num_samples, value.dtype) * value


def check_shapes(name: str, shape: tuple[int, ...], num_measured: int = 1) -> None:
    """Raise unless ``shape`` is one square matrix with room for the measured variables."""
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"{name} has shape {shape}; give one square matrix, and vmap a batch.")
    if not 1 <= num_measured <= shape[0]:
        raise ValueError(
            f"{name} has {shape[0]} nodes, which cannot hold {num_measured} measured variables."
        )
