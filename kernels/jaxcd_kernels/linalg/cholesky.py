"""Cholesky factors that are safe to batch in programs that run side by side.

On a CPU, jaxlib spreads a large batch over the thread pool that also runs the programs, and waits
for it. Two programs that do so at once can hold every thread, and hang. So there a batch is
a loop.
"""

from collections.abc import Callable
from functools import partial, wraps

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, Float, Int

from jaxcd_kernels.linalg.lanes import HIGHEST


def _looped_on_cpu[Result](function: Callable[[Array], Result]) -> Callable[[Array], Result]:
    @wraps(function)
    def wrapped(matrix: Array) -> Result:
        return lax.platform_dependent(matrix, cpu=sequential_vmap(function), default=function)

    return wrapped


@_looped_on_cpu
def cholesky(matrix: Float[Array, "size size"]) -> Float[Array, "size size"]:
    """The lower factor, or NaN if the matrix is not positive definite."""
    return lax.linalg.cholesky(matrix, symmetrize_input=False)


@jax.custom_jvp
@_looped_on_cpu
def with_inverse(matrix: Float[Array, "size size"]) -> tuple[Array, Array]:
    """The lower factor and its inverse."""
    factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
    identity = jnp.eye(len(factor), dtype=factor.dtype)
    return factor, lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)


@with_inverse.defjvp
def _with_inverse_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple, tuple]:
    # JAX cannot differentiate a custom batching rule in reverse.
    factor, root = with_inverse(*primals)
    whitened = jnp.linalg.multi_dot([root, tangents[0], root.T], precision=HIGHEST)
    lower = (jnp.tril(whitened) + jnp.tril(whitened.T, -1)) / 2
    product = partial(jnp.matmul, precision=HIGHEST)
    return (factor, root), (product(factor, lower), -product(lower, root))


def of_padded(
    matrix: Float[Array, "size size"], first: Int[Array, ""] | int, last: int
) -> tuple[Array, Array]:
    """``with_inverse``, where the matrix is the identity but for its first and last variables.

    A CPU skips that padding, in a loop that XLA can compile together with the loops around it. For
    a few variables this costs much less than a call of LAPACK.
    """
    places = jnp.arange(size := len(matrix))

    def eliminate(number: Array, parts: tuple[Array, Array]) -> tuple[Array, Array]:
        place = jnp.where(number < first, number, number - first + size - last)
        scale = lax.rsqrt(parts[0][place, place])
        # The pivot's own row is only scaled.
        below = jnp.where(places > place, parts[0][place] * scale**2, 0)[:, None]
        upper, root = (
            jnp.where(places[:, None] == place, part * scale, part - below * part[place][None])
            for part in parts
        )
        return upper, root

    def looped() -> tuple[Array, Array]:
        start = matrix, jnp.eye(size, dtype=matrix.dtype)
        upper, root = lax.fori_loop(0, first + last, eliminate, start)
        return jnp.triu(upper).T, root

    return lax.platform_dependent(cpu=looped, default=lambda: with_inverse(matrix))


def log_determinant(matrix: Float[Array, "size size"]) -> Float[Array, ""]:
    """NaN if the matrix is not positive definite."""
    return 2 * jnp.log(jnp.diag(with_inverse(matrix)[0])).sum()


@partial(jnp.vectorize, signature="(n,n),(n)->(n)")
def solve(
    matrix: Float[Array, "size size"], vector: Float[Array, " size"]
) -> Float[Array, " size"]:
    """``inverse(matrix) @ vector``, over any leading axes."""
    root = with_inverse(matrix)[1]
    return (root * (root * vector[None]).sum(1, keepdims=True)).sum(0)
