"""Batches of graphs without latents."""

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxcd.engine import driver
from jaxcd.engine.problem import Problem
from jaxcd_kernels import regression

_MOST_TABULATED = 22
_CHUNK_CELLS = 2**20
_SMALL_BATCH = 64


def wants_table(problem: Problem, num_graphs: int) -> bool:
    """Whether tabulating every subset costs less than regressing this many graphs."""
    size = problem.num_measured
    return size <= _MOST_TABULATED and 8 * size * num_graphs > max(2**size, 2**16)


def survey(
    adjacency: Bool[np.ndarray, "batch nodes nodes"],
) -> tuple[Bool[np.ndarray, " batch"], Int[np.ndarray, "batch nodes"]]:
    """Whether each graph is acyclic, and the number of parents of each node."""
    return driver.in_chunks(
        lambda chunk, _: driver.call(regression.survey, (), chunk), adjacency, _length(adjacency)
    )


def tabulated(
    problem: Problem, adjacency: Bool[np.ndarray, "batch measured measured"]
) -> Float[np.ndarray, " batch"]:
    """The least deviance of each DAG, by look-up."""
    table = driver.place(problem.subset_table)
    return driver.in_chunks(
        lambda chunk, _: driver.call(regression.deviance_from_table, (), table, chunk),
        adjacency,
        _length(adjacency),
    )


def regressed(
    problem: Problem,
    adjacency: Bool[np.ndarray, "batch measured measured"],
    num_parents: Int[np.ndarray, "batch measured"],
) -> Float[np.ndarray, " batch"]:
    """The least deviance of each DAG, by regressions grouped by their number of parents."""
    size = problem.num_measured
    members = adjacency.transpose(0, 2, 1).reshape(-1, size)
    counts = num_parents.ravel()
    log_variance = np.zeros(len(members))
    # A small batch takes one width for all, and so compiles once.
    low, width = 0, 2 if len(adjacency) > _SMALL_BATCH else max(8, 2 ** _bits(counts.max()))
    while low < counts.max():
        if (group := np.flatnonzero((counts > low) & (counts <= width))).size:
            family = np.full((len(group), min(width, size) + 1), -1, np.int32)
            family[:, 0] = group % size
            filled = np.arange(family.shape[1] - 1) < counts[group, None]
            family[:, 1:][filled] = np.flatnonzero(members[group]) % size
            log_variance[group] = family_log_variance(problem, family)
        low, width = width, 2 * width
    return log_variance.reshape(-1, size).sum(1) + size


def family_log_variance(
    problem: Problem, family: Int[np.ndarray, "batch size"]
) -> Float[np.ndarray, " batch"]:
    """The log residual variance of each row's first variable on the rest; -1 is padding."""
    lanes = driver.batch_size(int(np.clip(2**14 // family.shape[1] ** 2, 1, 256)))
    blocks = 1 if len(family) <= 4 * lanes else 32
    return driver.in_chunks(
        lambda chunk, _: driver.call(
            _log_variances, (), problem.correlation, chunk.reshape(blocks, lanes, -1)
        ),
        family,
        blocks * lanes,
    )


def _log_variances(correlation: Array, blocks: Array) -> Array:
    variance = jax.lax.map(lambda block: regression.regress(correlation, block.T)[1], blocks)
    return jax.numpy.log(variance).ravel()


def _bits(count: int) -> int:
    return int(count - 1).bit_length()


def _length(adjacency: np.ndarray) -> int:
    full = driver.batch_size(int(np.clip(_CHUNK_CELLS // adjacency.shape[1] ** 2, 1, 4096)))
    return full if len(adjacency) > _SMALL_BATCH else min(full, _SMALL_BATCH)
