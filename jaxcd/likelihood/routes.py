"""Send each graph of a mixed batch down the fastest route that can fit it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxcd.errors import DataError
from jaxcd.graphs.bitsets import has_cycle
from jaxcd.likelihood import regressions, restarts
from jaxcd.likelihood.dimensions import dimensions
from jaxcd.likelihood.encodings import as_parents, laid_out, lanes_last
from jaxcd.likelihood.problem import Problem
from jaxcd.runtime import costs, devices, dispatch, processes, workers
from jaxcd_kernels.dag import mixed
from jaxcd_kernels.sem import many_graphs
from jaxcd_kernels.sem.layout import Layout
from jaxcd_kernels.sem.many_graphs import DENSE, FACTOR, OBSERVED, ONE_FACTOR

MAX_LATENTS = 64
#: The most nodes of a graph in which latents exist and measured variables have effects.
MAX_DENSE_NODES = 200

# Latent counts are padded to these, so that few programs serve every graph.
_LATENT_COUNTS = np.array([3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 48, MAX_LATENTS])
# A group below this size is fitted, padded, in less time than its own program compiles.
_WORTH_COMPILING = 1000


class Evaluated(NamedTuple):
    """The fit of each graph. A cyclic one has an infinite discrepancy and dimension -1."""

    discrepancy: Float[np.ndarray, " batch"]
    dimension: Int[np.ndarray, " batch"]
    converged: Bool[np.ndarray, " batch"]
    boundary: Bool[np.ndarray, " batch"]


def failed(count: int) -> Evaluated:
    """Results for graphs that have no fit."""
    return Evaluated(
        np.full(count, np.inf), np.full(count, -1), np.zeros(count, bool), np.zeros(count, bool)
    )


class Dags(NamedTuple):
    """Some graphs of a batch, with their covariances made edges and common causes."""

    adjacency: Bool[np.ndarray, "some nodes nodes"]
    #: The children of the common causes that the factor routes take apart from the latents.
    shared: Bool[np.ndarray, "some causes measured"] | None
    members: Int[np.ndarray, " some"] | slice
    #: Whether the common causes reach every proper covariance of the noises.
    complete: Bool[np.ndarray, " some"]


def is_factor_model(
    num_measured: int, adjacency: Bool[np.ndarray, "batch nodes nodes"]
) -> Bool[np.ndarray, " batch"]:
    """Whether some latent has an effect, and no column has one."""
    return adjacency.any((1, 2)) & ~adjacency[:, :num_measured].any((1, 2))


def as_dags(
    num_measured: int,
    adjacency: Bool[np.ndarray, "batch nodes nodes"],
    covariances: Bool[np.ndarray, "batch nodes nodes"],
) -> Iterator[Dags]:
    """Sort a batch of mixed graphs by what their covariances become."""
    if not covariances.any():
        yield Dags(adjacency, None, slice(None), np.ones(len(adjacency), bool))
        return
    factor = is_factor_model(num_measured, adjacency)
    # An edge between two items would cost a factor model its fast route.
    adjacency, rest = mixed.absorbed(adjacency, covariances, num_measured * factor)
    counts = rest.sum((1, 2)) // 2
    children, complete = mixed.common_causes(rest, max(int(counts.max()), 1))
    counts = children.any(2).sum(1)
    apart = factor & ~children[:, :, num_measured:].any((1, 2))
    plain = counts == 0
    if apart[~plain].any() and (plain & apart).sum() < _WORTH_COMPILING:
        plain &= ~apart
    for chosen in (plain, ~plain & apart, ~plain & ~apart):
        if len(members := np.flatnonzero(chosen)):
            causes = children[members, : counts[members].max()]
            if causes.size and apart[members[0]]:
                yield Dags(
                    adjacency[members], causes[:, :, :num_measured], members, complete[members]
                )
            else:
                dags = mixed.with_causes(adjacency[members], causes)
                yield Dags(dags, None, members, complete[members])


def evaluate(
    problem: Problem,
    adjacency: Bool[np.ndarray, "batch nodes nodes"],
    on_progress: Callable[[int], object],
    shared: Bool[np.ndarray, "batch causes measured"] | None = None,
) -> Evaluated:
    """Fit every DAG, on all workers."""
    processes.check_same(problem.fingerprint(), adjacency, shared)
    jobs = []
    table = None
    fitters = {}
    for layout, members in groups(problem.num_measured, adjacency, shared):
        fitters[layout] = _few_with_latents if len(members) < _WORTH_COMPILING else _with_latents
        if layout.num_latents:
            pieces = workers.split(
                len(members), restarts.job_length(layout), devices.suited(64, 2**16)
            )
        else:
            pieces = workers.split(len(members), regressions.job_length(layout.num_nodes), 1024)
            table = regressions.table_for(problem, len(members))
        # A slice, where it serves, spares a copy of the graphs.
        alone = len(members) == len(adjacency)
        jobs += [(layout, piece if alone else members[piece]) for piece in pieces]

    def work(job: tuple[Layout, np.ndarray | slice]) -> Evaluated:
        layout, members = job
        block = laid_out(layout, adjacency[members], None if shared is None else shared[members])
        if layout.num_latents:
            return fitters[layout](problem, layout, block)
        return _without_latents(problem, block, table)

    result = Evaluated(*(np.empty(len(adjacency), part.dtype) for part in failed(0)))
    for (_, rows), part in zip(jobs, workers.parallel(work, jobs), strict=True):
        for whole, piece in zip(result, part, strict=True):
            whole[rows] = piece
        on_progress(len(part.dimension))
    return result


def groups(
    num_measured: int,
    adjacency: Bool[np.ndarray, "batch nodes nodes"],
    shared: Bool[np.ndarray, "batch causes measured"] | None = None,
) -> Iterator[tuple[Layout, Int[np.ndarray, " members"]]]:
    """Sort graphs by route and padded size."""
    if adjacency.shape[1] == num_measured:
        yield Layout(num_measured, 0), np.arange(len(adjacency))
        return
    pieces = workers.split(len(adjacency), regressions.job_length(adjacency.shape[1]), 4096)
    route, num_latents = dispatch.concatenate(
        workers.in_threads(lambda piece: _routes(num_measured, adjacency[piece]), pieces)
    )
    _check_size(num_latents.max(), (num_measured + num_latents)[route == DENSE].max(initial=0))
    padded = _LATENT_COUNTS[np.searchsorted(_LATENT_COUNTS, num_latents)]

    if (route == OBSERVED).any():
        yield Layout(num_measured, 0), np.flatnonzero(route == OBSERVED)
    waiting = np.zeros(len(adjacency), bool)
    for kind in (ONE_FACTOR, FACTOR, DENSE):
        waiting |= route == kind
        if kind == ONE_FACTOR and waiting.sum() < _WORTH_COMPILING and (route == FACTOR).any():
            continue
        sizes = np.flatnonzero(np.bincount(padded[waiting]))
        for size in sizes:
            members = np.flatnonzero(waiting & (padded <= size))
            if len(members) >= _WORTH_COMPILING or size == sizes[-1]:
                leaves = 0 if kind == DENSE else num_measured
                causes = 0 if shared is None else -(-shared.shape[1] // 3) * 3
                yield Layout(num_measured, int(size), leaves, kind == ONE_FACTOR, causes), members
                waiting[members] = False


def search_layout(
    num_measured: int, num_latents: int, max_latents: int, single_parent: bool = True
) -> Layout:
    """The layout for graphs with ``num_latents``, in a search of up to ``max_latents``."""
    _check_size(num_latents, 0)
    padded = int(_LATENT_COUNTS[np.searchsorted(_LATENT_COUNTS, num_latents)])
    padded = min(padded, max(max_latents, int(_LATENT_COUNTS[0])))
    return Layout(num_measured, padded, num_measured, single_parent)


def _routes(num_measured: int, adjacency: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """On the device, unless it would take longer to compile than to run here."""
    if len(adjacency) < devices.suited(cpu=np.inf, gpu=_WORTH_COMPILING):
        return many_graphs.routes(num_measured, lanes_last(adjacency))
    return regressions.over_graphs(_device_routes, adjacency, static=(num_measured,))


def _device_routes(num_measured: int, adjacency: Array) -> tuple[Array, Array]:
    return many_graphs.routes(num_measured, adjacency.transpose(1, 2, 0))


def _check_size(num_latents: int, num_dense_nodes: int) -> None:
    if num_latents > MAX_LATENTS:
        raise DataError(
            f"A graph has {num_latents} latents, and the limit is {MAX_LATENTS}. In an array, "
            "every node past the data's columns is a latent."
        )
    if num_dense_nodes > MAX_DENSE_NODES:
        raise DataError(
            f"A graph with latents, in which measured variables have effects, has "
            f"{num_dense_nodes} nodes, and the limit is {MAX_DENSE_NODES}."
        )


def _without_latents(problem: Problem, adjacency: np.ndarray, table: Array | None) -> Evaluated:
    deviance, num_edges = regressions.deviances(problem, adjacency, table)
    acyclic = deviance != np.inf
    return Evaluated(
        np.maximum(deviance - problem.least_deviance, 0),
        np.where(acyclic, num_edges + problem.num_measured, -1),
        acyclic,
        np.zeros_like(acyclic),
    )


def _with_latents(problem: Problem, layout: Layout, adjacency: np.ndarray) -> Evaluated:
    length = devices.padded_length(len(adjacency), restarts.job_length(layout))
    graphs, shared = (adjacency, np.ones(len(adjacency), bool)), problem.correlation
    rules = restarts.policy(problem, costs.scoring_effort(layout))
    found = dispatch.map_rows(many_graphs.evaluate, (layout, False), graphs, length, shared, rules)
    if (unproven := found.dimension == 0).any():
        found.dimension[unproven] = dimensions(layout, as_parents(layout, adjacency[unproven]))
    return Evaluated(np.maximum(found.deviance - problem.least_deviance, 0), *found[1:])


def _few_with_latents(problem: Problem, layout: Layout, adjacency: np.ndarray) -> Evaluated:
    """The same fits by the program of ``fit`` and the searches, which spares a compilation."""
    result, leaves = failed(len(adjacency)), layout.num_leaves
    acyclic = ~has_cycle(adjacency[:, leaves:, leaves:])
    if acyclic.any():
        parents = as_parents(layout, adjacency[acyclic])
        best = restarts.optimise_job(problem, layout, parents, costs.scoring_effort(layout))
        found = best.discrepancy, dimensions(layout, parents), best.converged, best.boundary
        for whole, part in zip(result, found, strict=True):
            whole[acyclic] = part
    return result
