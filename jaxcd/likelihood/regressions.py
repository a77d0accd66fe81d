"""Batches of graphs without latents."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxcd.graphs.bitsets import has_cycle
from jaxcd.likelihood.decomposable import stacked
from jaxcd.likelihood.problem import Problem
from jaxcd.runtime import devices, dispatch
from jaxcd_kernels.dag import local_scores
from jaxcd_kernels.dag.local_scores import Correlations
from jaxcd_kernels.dag.regression import regress

_MOST_TABULATED = 22
_JOB_CELLS = 2**21
# The most of graphs x nodes x nodes x nodes that are scored without compiling.
_FEW_CELLS = 2**19


def table_for(problem: Problem, num_graphs: int) -> Float[Array, " subsets"] | None:
    """The table of every subset, if it costs less than regressing this many graphs."""
    size = problem.num_measured
    wanted = size <= _MOST_TABULATED and 8 * size * num_graphs > max(2**size, 2**16)
    wanted &= problem.covariance.tables is None
    return dispatch.place(problem.subset_table) if wanted else None


def job_length(num_nodes: int) -> int:
    """The most graphs that one device scores at a time."""
    return devices.batch_size(int(np.clip(_JOB_CELLS // num_nodes**2, 1, 2**15)))


def deviances(
    problem: Problem,
    adjacency: Bool[np.ndarray, "batch measured measured"],
    table: Float[Array, " subsets"] | None,
) -> tuple[Float[np.ndarray, " batch"], Int[np.ndarray, " batch"]]:
    """Each graph's least deviance, which is infinite for a cycle, and its number of edges."""
    if adjacency.size * adjacency.shape[1] <= _FEW_CELLS and problem.covariance.is_joint:
        return _of_few(problem.correlation, adjacency), adjacency.sum((1, 2))
    data, shares = stacked(problem.tables)._replace(table=table), problem.tables.shares
    deviance, num_edges = over_graphs(local_scores.deviances, adjacency, data, shares)
    if not problem.covariance.is_joint:
        crowded = problem.tables.saturates(adjacency, problem.covariance.num_samples)
        deviance[crowded.any(1)] = np.inf
    return deviance, num_edges


def _of_few(correlation: np.ndarray, adjacency: np.ndarray) -> np.ndarray:
    """In NumPy, which is done long before the batched program would have compiled."""
    acyclic, size = ~has_cycle(adjacency), len(correlation)
    parents = (adjacency & acyclic[:, None, None]).swapaxes(1, 2).reshape(-1, size)
    variance = regress(correlation, np.tile(correlation, (len(adjacency), 1)), parents)[1]
    return np.where(acyclic, np.log(variance).reshape(-1, size).sum(1) + size, np.inf)


def total(
    adjacency: Bool[Array, "batch nodes nodes"], data: Correlations, terms: local_scores.Terms
) -> Float[Array, " batch"]:
    """Each graph's sum of any terms."""
    # The bases are far larger than the rest, which they would round.
    return local_scores.local(data, terms, adjacency).sum(1) + terms.base.sum()


def over_graphs(
    kernel: Callable[..., Any], adjacency: np.ndarray, *shared: Any, static: tuple = ()
) -> Any:
    """Run a kernel whose work is about that of reading each graph."""
    length = devices.padded_length(len(adjacency), job_length(adjacency.shape[1]))
    return dispatch.map_rows(kernel, static, adjacency, length, *shared)
