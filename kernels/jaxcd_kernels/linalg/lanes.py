"""Small-matrix algebra with the batch on the last axis.

A *lane* is one problem of a batch. With lanes last, every operation is an
elementwise loop over contiguous memory, which fills a CPU's vector registers and
coalesces on a GPU. Library routines would visit the small matrices one at a time.
"""

from functools import reduce
from itertools import pairwise

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Real

from jaxcd_kernels.linalg.batches import for_cpu

HIGHEST = lax.Precision.HIGHEST
# Above this many multiplications a lane, a library product repays its transposes.
_LARGE_PRODUCT = 4096
_WRITTEN_OUT = 128
# On a CPU, XLA vectorises a sum of products of up to so many rows. Longer ones are cut in pieces.
_FUSED_ROWS, _MOST_PIECES = 16, 20
# The largest matrices whose elimination a GPU unrolls, and whose paths are summed by squaring.
_UNROLLED, _SQUARED = 6, 4


def summed(array: Array, axis: int = 0) -> Array:
    """A sum that XLA fuses with its terms.

    On a CPU it hands a plain sum to a library, which is several times slower on these shapes. That
    can be turned off for our own programs, but not inside a caller's.
    """
    return lax.reduce(array, np.zeros((), array.dtype), lambda total, term: total - -term, (axis,))


def transpose(matrix: Real[Array, "i j lanes"]) -> Real[Array, "j i lanes"]:
    """Transpose each lane's matrix."""
    return matrix.swapaxes(0, 1)


def matmul(
    left: Real[Array, "i j lanes"], right: Float[Array, "j k lanes"]
) -> Float[Array, "i k lanes"]:
    """Multiply each lane's matrices."""
    if left.shape[0] * left.shape[1] * right.shape[1] > _LARGE_PRODUCT:
        return jnp.einsum("ijl,jkl->ikl", left, right, precision=HIGHEST)
    return dot(transpose(left)[:, :, None], right[:, None])


def combined(left: Float[Array, "i *rest"], right: Float[Array, "i *others"]) -> Array:
    """``(left * right).sum(0)``, written out so that it fuses under any options of the compiler."""
    if not 0 < len(left) <= _WRITTEN_OUT:
        return summed(left * right)
    return reduce(jnp.add, (left[index] * right[index] for index in range(len(left))))


def row_dot(
    left: Real[Array, "i j lanes"], right: Real[Array, "#i j #lanes"]
) -> Float[Array, "i lanes"]:
    """The diagonal of ``left @ right.T`` in each lane."""
    return summed(left * right, 1)


def dot(left: Real[Array, "i *rest"], right: Float[Array, "i *others"]) -> Array:
    """The inner product in each lane."""
    pieces = -(-max(len(left), 1) // _FUSED_ROWS)
    if pieces > _MOST_PIECES or not for_cpu():
        pieces = 1
    cuts = [len(left) * index // pieces for index in range(pieces + 1)]
    return reduce(jnp.add, (summed(left[i:j] * right[i:j]) for i, j in pairwise(cuts)))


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

    def sweep(current: Array, index: Array | int) -> tuple[Array, Array]:
        here = jnp.arange(size) == index
        row = lax.dynamic_index_in_dim(current, index, 0, keepdims=False)
        column = lax.dynamic_index_in_dim(current, index, 1)
        pivot = lax.dynamic_index_in_dim(row, index, 0)
        row = (jnp.where(here[:, None], 1, row) / pivot)[None]
        rest = jnp.where(here[None, :, None], 0, current) - column * row
        return jnp.where(here[:, None, None], row, rest), pivot[0]

    if 0 < size <= _UNROLLED and not for_cpu():
        found = []
        for index in range(size):
            matrix, pivot = sweep(matrix, index)
            found.append(pivot)
        pivots = jnp.stack(found)
    else:
        matrix, pivots = lax.scan(sweep, matrix, jnp.arange(size, dtype=jnp.uint32))
    return matrix, log_sum(jnp.where(pivots > 0, pivots, jnp.nan))


def path_sums(weights: Float[Array, "n n lanes"]) -> Float[Array, "n n lanes"]:
    """The inverse of ``I - weights`` for a DAG. A small one takes fewer kernels by squaring."""
    if len(weights) > _SQUARED:
        return invert(identity(weights) - weights)[0]
    total = identity(weights) + weights
    for _ in range(1, (len(weights) - 1).bit_length()):
        weights = matmul(weights, weights)
        total += matmul(total, weights)
    return total


def log_sum(values: Float[Array, "n lanes"]) -> Float[Array, " lanes"]:
    """The sum of the logs of variances, by products of as many as stay in range."""
    factors = 4 if values.dtype == jnp.float32 else 16
    pieces = (values[low : low + factors] for low in range(0, max(len(values), 1), factors))
    return reduce(jnp.add, (jnp.log(piece.prod(0)) for piece in pieces))
