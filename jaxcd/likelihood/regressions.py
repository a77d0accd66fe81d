"""Batches of graphs without latents."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxcd.likelihood.problem import Problem
from jaxcd.runtime import devices, dispatch
from jaxcd_kernels.dag import regression

_MOST_TABULATED = 22
_BLOCK_CELLS = 2**19
_BLOCKS = 8
_SMALL_BATCH = 64


def table_for(problem: Problem, num_graphs: int) -> Float[Array, " subsets"] | None:
    """The table of every subset, if it costs less than regressing this many graphs."""
    size = problem.num_measured
    wanted = size <= _MOST_TABULATED and 8 * size * num_graphs > max(2**size, 2**16)
    return dispatch.place(problem.subset_table) if wanted else None


def job_length(num_nodes: int) -> int:
    """The most graphs that one device scores at a time."""
    return _BLOCKS * _lanes(num_nodes)


def are_acyclic(adjacency: Bool[np.ndarray, "batch nodes nodes"]) -> Bool[np.ndarray, " batch"]:
    """Whether each graph is a DAG."""
    return _over_graphs(regression.survey, adjacency)[0]


def deviances(
    problem: Problem,
    adjacency: Bool[np.ndarray, "batch measured measured"],
    table: Float[Array, " subsets"] | None,
) -> tuple[Float[np.ndarray, " batch"], Int[np.ndarray, " batch"]]:
    """Each graph's least deviance, which is infinite for a cycle, and its number of edges."""
    if table is not None:
        return _over_graphs(regression.from_table, adjacency, table)
    acyclic, parents = _over_graphs(regression.survey, adjacency)
    count, size, words = parents.shape
    parents = parents.reshape(-1, words)
    counts = sum(np.bitwise_count(word).astype(np.int16) for word in parents.T)
    log_variance, most = np.zeros(len(parents)), int(np.max(counts))
    # Families go in groups of like size. A small batch begins wide, and so seldom compiles twice.
    low, width = 0, 2 if count > _SMALL_BATCH else 8
    while low < most:
        if (group := np.flatnonzero((counts > low) & (counts <= width))).size:
            families = (group.astype(np.int32) % size, parents.take(group, axis=0))
            log_variance[group] = _regressed(problem, families, min(width, size))
        low, width = width, 2 * width
    deviance = log_variance.reshape(count, size).sum(1) + size
    return np.where(acyclic, deviance, np.inf), np.reshape(counts, (count, size)).sum(1)


def _regressed(problem: Problem, families: tuple[np.ndarray, np.ndarray], width: int) -> np.ndarray:
    lanes = devices.batch_size(int(np.clip(2**14 // width**2, 1, 512)))
    length = lanes * (1 if len(families[0]) <= 4 * lanes else 4 * _BLOCKS)
    static = (_log_variances(width), lanes)
    return dispatch.map_rows(dispatch.by_blocks, static, families, length, problem.correlation)


@cache
def _log_variances(width: int) -> Callable[[tuple[Array, Array], Array], Array]:
    return lambda rows, correlation: regression.log_variances(
        correlation, rows[0], rows[1].T, width
    )


def _lanes(num_nodes: int) -> int:
    return devices.batch_size(int(np.clip(_BLOCK_CELLS // num_nodes**2, 1, 4096)))


def _over_graphs(kernel: Callable[..., Any], adjacency: np.ndarray, *shared: Array) -> Any:
    lanes = _lanes(adjacency.shape[1])
    if len(adjacency) <= _SMALL_BATCH:
        lanes = min(lanes, _SMALL_BATCH)
    length = lanes * (1 if len(adjacency) <= 4 * lanes else _BLOCKS)
    return dispatch.map_rows(dispatch.by_blocks, (kernel, lanes), adjacency, length, *shared)
