"""The local search of a large DAG without latents: compiled chains of annealed reinsertions."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from jaxcd.graphs.bitsets import as_matrix, as_set, members
from jaxcd.runtime import costs, devices, dispatch, workers
from jaxcd.searches import order_search
from jaxcd.searches.order_search import Families, Ordered
from jaxcd_kernels.dag import reinsertion
from jaxcd_kernels.dag.stepwise_parents import Landscape

#: Below this many variables, ``order_search`` has finished before these chains have compiled.
FEWEST_NODES = 32

_CHAINS, _SWEEPS = 2, 44
# In prices of an edge: the first and last temperature, and a walk's horizon at 0 and its slope.
_HOTTEST, _COLDEST, _HORIZON = 6.0, 0.04, (2.0, 20.0)
# Room for parents, in few sizes, since each must compile. It grows once it has been full so often.
_WIDTHS, _PATIENCE = (14, 24, 40, 64, 128, 256), 4


def search(
    families: Families,
    generator: np.random.Generator,
    restarts: int,
    order: list[int] | None = None,
) -> Iterator[Ordered]:
    """These chains, or for a small graph or nominal parents, restarts of the plain search."""
    if families.size < FEWEST_NODES or families.has_nominal:
        return order_search.search(families, generator, restarts, order)
    return _annealed(families, generator, order)


def _annealed(
    families: Families, generator: np.random.Generator, order: list[int] | None
) -> Iterator[Ordered]:
    """The DAG at the start, and after each sweep the best so far."""
    order = families.sorted(order or order_search.first_order(families.correlation))
    yield (best := order_search.settled(families, order))
    price = float(np.median(families.prices))
    land, size, least, full = _landscape(families), families.size, math.inf, 0
    widths = [width for width in _WIDTHS if width < families.caps.max()]
    widths.append(max(min(int(families.caps.max()), _WIDTHS[-1]), 1))
    width = _room(widths, max(map(int.bit_count, families.required)))
    dags = [best] * _CHAINS
    states = [_state(families, dag, width) for dag in dags]

    def advance(heat: float, job: tuple[np.ndarray, reinsertion.State]) -> reinsertion.State:
        horizon = price * (_HORIZON[0] + _HORIZON[1] * heat)
        with devices.on_host():
            return dispatch.call(reinsertion.sweep, (), *job, land, price * heat, horizon)

    for heat in (*np.geomspace(_HOTTEST, _COLDEST, _SWEEPS).tolist(), 0.0, 0.0):
        jobs = [(generator.random((size, 3, width + 2)), state) for state in states]
        states = list(workers.in_threads(partial(advance, heat), jobs))
        families.work += costs.annealing_sweep(size) * _CHAINS
        leader = min(states, key=lambda state: state.scores.sum())
        if leader.scores.sum() < least - order_search.TIE:
            least, best = float(leader.scores.sum()), min(best, _dag(families, leader))
        full = (full + 1) * bool((leader.parents[families.caps > width] < size).all(1).any())
        if full >= _PATIENCE and width < widths[-1]:
            dags, full = [_dag(families, state) for state in states], 0
            width = _room(widths, max(width, *map(int.bit_count, min(dags).parents)))
            states = [_state(families, dag, width) for dag in dags]
        yield best


def _room(widths: list[int], count: int) -> int:
    return next((width for width in widths if width > count), max(widths[-1], count))


def _landscape(families: Families) -> Landscape:
    required, allowed, before = map(
        as_matrix, (families.required, families.allowed, families.before)
    )
    weights = np.maximum(families.weights, 1)
    factors = np.where(allowed, np.exp(families.prices / weights), np.inf).T
    tables = families.tables
    parts = tables.matrices, tables.table, weights, np.where(required.T, 0, factors), before
    with devices.on_host():
        return Landscape(*map(dispatch.place, (*parts, families.caps)))


def _state(families: Families, dag: Ordered, width: int) -> reinsertion.State:
    """A node with too many parents starts with the required ones and the first of the others."""
    size = families.size
    parents, scores = np.full((size, width), size, np.int32), np.zeros(size)
    for node, (own, required) in enumerate(zip(dag.parents, families.required, strict=True)):
        kept = (*members(required), *members(own & ~required))[:width]
        parents[node, : len(kept)] = kept
        paid = families.prices[node, list(members(required))].sum()
        scores[node] = families.toggles(node, as_set(kept))[0] - paid
    return reinsertion.State(np.argsort(dag.order).astype(float), parents, scores)  # type: ignore[arg-type]


def _dag(families: Families, state: reinsertion.State) -> Ordered:
    """Scored anew, since a long series of updates gathers rounding errors."""
    parents = [as_set(row[row < families.size].tolist()) for row in state.parents]
    return order_search.settled(families, state.place.argsort().tolist(), parents)
