"""Small-matrix algebra with the batch on the last axis.

A *lane* is one problem of a batch. With lanes last, every operation is an
elementwise loop over contiguous memory, which fills a CPU's vector registers and
coalesces on a GPU. Library routines would visit the small matrices one at a time.
"""

from functools import reduce
from itertools import pairwise

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

HIGHEST = lax.Precision.HIGHEST
# Above this many multiplications a lane, a library product repays its transposes.
_LARGE_PRODUCT = 4096
# On a CPU, XLA fuses a product into a sum of up to this many rows, and otherwise stores it first.
_FUSED_ROWS, _MOST_PIECES = 32, 20


def transpose(matrix: Float[Array, "i j lanes"]) -> Float[Array, "j i lanes"]:
    """Transpose each lane's matrix."""
    return matrix.swapaxes(0, 1)


def matmul(
    left: Float[Array, "i j lanes"], right: Float[Array, "j k lanes"]
) -> Float[Array, "i k lanes"]:
    """Multiply each lane's matrices."""
    if left.shape[0] * left.shape[1] * right.shape[1] > _LARGE_PRODUCT:
        return jnp.einsum("ijl,jkl->ikl", left, right, precision=HIGHEST)
    return (transpose(left)[:, :, None] * right[:, None]).sum(0)


def row_dot(
    left: Float[Array, "i j lanes"], right: Float[Array, "i j lanes"]
) -> Float[Array, "i lanes"]:
    """The diagonal of ``left @ right.T`` in each lane."""
    return (left * right).sum(1)


def dot(left: Float[Array, "i lanes"], right: Float[Array, "i lanes"]) -> Float[Array, " lanes"]:
    """The inner product in each lane."""
    pieces = -(-len(left) // _FUSED_ROWS)
    if pieces > _MOST_PIECES:
        pieces = 1
    cuts = [len(left) * index // pieces for index in range(pieces + 1)]
    return reduce(jnp.add, ((left[i:j] * right[i:j]).sum(0) for i, j in pairwise(cuts)))


def shared_matmul(
    left: Float[Array, "i j"], right: Float[Array, "j k lanes"]
) -> Float[Array, "i k lanes"]:
    """Multiply every lane's matrix by one matrix, in a single product."""
    return jnp.tensordot(left, right, 1, precision=HIGHEST)


def identity(like: Float[Array, "n n lanes"]) -> Float[Array, "n n 1"]:
    """The identity matrix, ready to broadcast over lanes."""
    return jnp.eye(like.shape[0], dtype=like.dtype)[:, :, None]


def invert(
    matrix: Float[Array, "n n lanes"],
) -> tuple[Float[Array, "n n lanes"], Float[Array, " lanes"]]:
    """The inverse and the log-determinant, by Gauss-Jordan elimination.

    There is no pivoting, so every leading minor must be positive: true of a positive
    definite matrix, and of ``I - weights`` for a DAG in any node order. Otherwise the
    log-determinant is NaN.
    """
    size = matrix.shape[0]

    def sweep(current: Array, index: Array) -> tuple[Array, Array]:
        here = jnp.arange(size) == index
        row = lax.dynamic_index_in_dim(current, index, 0, keepdims=False)
        column = lax.dynamic_index_in_dim(current, index, 1)
        pivot = lax.dynamic_index_in_dim(row, index, 0)
        row = (jnp.where(here[:, None], 1, row) / pivot)[None]
        rest = jnp.where(here[None, :, None], 0, current) - column * row
        return jnp.where(here[:, None, None], row, rest), pivot[0]

    inverse, pivots = lax.scan(sweep, matrix, jnp.arange(size, dtype=jnp.uint32))
    return inverse, jnp.log(pivots).sum(0)
