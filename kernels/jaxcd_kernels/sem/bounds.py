"""Closed-form lower bounds on what a cluster of variables adds to the discrepancy."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxcd_kernels.linalg.lanes import identity, invert, matmul

_SQUARINGS = 5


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
