"""The partitions that bounds cannot exclude.

The discrepancy is a Kullback-Leibler divergence, so it splits by the chain rule into a term for
each cluster given the later ones. Whatever the latent DAG, each term is at least the value of
``cluster_bounds`` or ``cluster_fits``, and each cluster but the last either is independent of the
later ones or pays for an edge. The prior adds up over clusters too. A partition is thus a path
through *states*, the sets of variables still to be placed, and its bound is that path's length.

The search goes forward to collect the steps that stay within the allowance, backward for the
least cost of finishing from each state, and forward again to list the short paths. Costs are
in units of the score.
"""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxcd.graphs.bitsets import as_set
from jaxcd.graphs.equivalence import distinct_rows
from jaxcd.graphs.knowledge import Grouping
from jaxcd.runtime import costs, dispatch
from jaxcd.searches.frontiers import MOST_ROWS, TooMany, spans
from jaxcd.searches.one_factor import cluster_costs
from jaxcd.searches.one_factor.space import OneFactorSpace

MAX_VARIABLES = 62

_ROUNDING = 0.01
_PATHS_AT_ONCE = 2**19
# Fewer partitions than this are fitted in less time than they are bounded again.
_WORTH_TIGHTENING = 300
# A quick pass needs so many times more before it compiles another program.
_WORTH_COMPILING = 20
_BRIEF_STEPS = 8


class Survivors(NamedTuple):
    """Partitions, each with a bound on its score above the floor, and on its latent edges."""

    labels: Int[np.ndarray, "batch measured"]
    bound: Float[np.ndarray, " batch"]
    #: The least that the latent DAG adds to the dimension. An isolated pair counts -1.
    edges: Int[np.ndarray, " batch"]

    def take(self, index: np.ndarray | slice) -> "Survivors":
        """Some of the partitions."""
        return dispatch.take(self, index)


class Limits(NamedTuple):
    """What one pass over the partitions looks for, and with what means."""

    allowance: float
    #: Whether clusters are fitted, which is tighter than the closed forms but slower to compile.
    fitted: bool
    #: The monitor's work at which to give up.
    work: float = math.inf

    def check(self, space: OneFactorSpace, num_rows: int) -> None:
        """Raise if the pass has outgrown its work or the memory."""
        if num_rows > MOST_ROWS or space.monitor.work > self.work:
            raise TooMany


class _Steps(NamedTuple):
    state: np.ndarray
    cluster: np.ndarray
    cost: np.ndarray
    edges: np.ndarray


class _Paths(NamedTuple):
    clusters: Int[np.ndarray, "batch latents"]
    bound: np.ndarray
    edges: np.ndarray

    def take(self, index: np.ndarray | slice) -> "_Paths":
        return dispatch.take(self, index)


def survivors(space: OneFactorSpace, limits: Limits) -> Survivors:
    """Every partition that might score within the allowance, the lowest bound first."""
    found, count = [], 0
    for paths in _short_paths(space, limits, _explore(space, limits)):
        found.append(_tighten(space, limits, paths))
        limits.check(space, count := count + 4 * len(found[-1].bound))
    every = dispatch.concatenate(found)
    # One partition may come by several paths, which differ in the clusters taken as independent.
    every = every.take(np.argsort(every.bound, kind="stable"))
    _, first, kind = np.unique(every.clusters, axis=0, return_index=True, return_inverse=True)
    edges = every.edges[first]
    np.minimum.at(edges, kind.ravel(), every.edges)
    order = np.argsort(first)
    clusters = every.clusters[first[order]]
    labels = [
        (clusters >> item & 1).argmax(1).astype(np.int8)
        for item in range(space.problem.num_measured)
    ]
    return Survivors(np.column_stack(labels), every.bound[first[order]], edges[order])


def _explore(space: OneFactorSpace, limits: Limits) -> list[_Steps]:
    """The affordable steps, grouped by the size of their state and sorted by state."""
    size = space.problem.num_measured
    states, spent = np.array([2**size - 1]), np.zeros(1)
    layers, stored = [], 0
    while states.any():
        counts = np.bitwise_count(states)
        least = (spent + space.least_cost[counts]).min()
        space.monitor.prove(space.floor + min(least, limits.allowance))
        space.monitor.stage = f"bounding, {size - counts.max()} of {size} variables placed"
        now = counts == counts.max()
        order = np.flatnonzero(now)[np.argsort(spent[now], kind="stable")]
        order = order[distinct_rows(states[order, None])]
        order = order[np.argsort(states[order])]
        pieces: list[_Steps] = []
        for low in range(0, len(order), cluster_costs.STATES_AT_ONCE):
            some = order[low : low + cluster_costs.STATES_AT_ONCE]
            pieces += _steps(space, limits, states[some], spent[some])
            limits.check(space, stored + sum(len(piece.state) for piece in pieces))
        steps = dispatch.concatenate(pieces)
        steps = dispatch.take(steps, np.argsort(steps.state, kind="stable"))
        layers.append(steps)
        stored += len(steps.state)
        arrival = spent[order][np.searchsorted(states[order], steps.state)] + steps.cost
        onward = steps.state != steps.cluster
        # A finished partition stays in the count of what is still open.
        ceiling = arrival[~onward].min(initial=np.inf)
        states = np.concatenate([states[~now], (steps.state ^ steps.cluster)[onward], [0]])
        spent = np.concatenate([spent[~now], arrival[onward], [ceiling]])
    return layers


def _steps(
    space: OneFactorSpace, limits: Limits, states: np.ndarray, spent: np.ndarray
) -> Iterator[_Steps]:
    """Grow the clusters that hold each state's first variable. All states are of one size.

    A cluster's true cost only rises as it grows, so it inherits its subsets' bounds, and is
    formed only from two surviving clusters that differ in their last member.
    """
    groups, price, least = space.problem.prior.groups, space.edge_price, space.min_children
    count = int(np.bitwise_count(states[0]))
    items, correlation, precision = cluster_costs.state_matrices(space, states)
    room, rest = limits.allowance - spent, space.least_cost
    # The least that a cluster of each size, or a larger one, adds along with those that follow.
    sizes = np.arange(count + 1)
    added = space.cluster_cost[sizes] + rest[count - sizes]
    added = np.minimum.accumulate(
        np.where((sizes < least) | (sizes == count), np.inf, added)[::-1]
    )[::-1]

    whole = np.full(len(states), -int(count == 2), np.int8)
    every = np.arange(len(states)), np.tile(np.arange(count), (len(states), 1))
    bounds = partial(cluster_costs.of_members, space, limits.fitted, correlation, precision)
    alone = bounds(*every)[0] if limits.fitted and count > 3 else np.zeros(len(states))
    yield _Steps(states, states, alone + space.cluster_cost[count], whole)
    if space.max_latents == 1:
        return
    owner, last = spans(np.full(len(states), count - 1))
    members = np.column_stack([np.zeros_like(last), last + 1]).astype(np.int8)
    family, inherited = owner, np.zeros(len(owner))
    while len(owner) and members.shape[1] <= count - least:
        linked, apart = bounds(owner, members)
        linked = np.maximum(linked, inherited)
        limits.check(space, 0)
        size = members.shape[1]
        alive = linked + added[size] < room[owner]
        owner, members, family, linked, apart = (
            part[alive] for part in (owner, members, family, linked, apart)
        )
        if size >= least:
            cluster = (1 << items[owner[:, None], members]).sum(1)
            fair = _respects(space.grouping, cluster)
            for fit, edges in ((linked, 1), (np.maximum(apart, linked), -(size == 2))):
                cost = fit + edges * price + groups[size]
                ok = fair & (cost + rest[count - size] < room[owner])
                yield _Steps(
                    states[owner[ok]], cluster[ok], cost[ok], np.full(ok.sum(), edges, np.int8)
                )
        first, offset = spans(np.searchsorted(family, family, "right") - np.arange(len(family)) - 1)
        second = first + 1 + offset
        members = np.column_stack([members[first], members[second, -1]])
        owner, family, inherited = owner[first], first, np.maximum(linked[first], linked[second])


def _respects(grouping: Grouping, clusters: np.ndarray) -> np.ndarray:
    """Whether each cluster splits no set that stays together, and holds no pair kept apart."""
    fair = np.ones(len(clusters), bool)
    for items in map(as_set, grouping.together):
        fair &= np.isin(clusters & items, (0, items))
    for pair in map(as_set, grouping.apart):
        fair &= clusters & pair != pair
    return fair


def _short_paths(space: OneFactorSpace, limits: Limits, layers: list[_Steps]) -> Iterator[_Paths]:
    """The whole paths within the allowance, a batch at a time."""
    states = np.unique(np.concatenate([[0], *(layer.state for layer in layers)]))
    to_finish = np.where(states == 0, 0, np.inf)
    for layer in reversed(layers):
        onward = to_finish[np.searchsorted(states, layer.state ^ layer.cluster)]
        np.minimum.at(to_finish, np.searchsorted(states, layer.state), layer.cost + onward)
    space.monitor.prove(space.floor + min(to_finish[-1], limits.allowance))
    space.monitor.stage = "bounding whole partitions"

    steps = dispatch.concatenate(layers)
    source = np.searchsorted(states, steps.state)
    target = np.searchsorted(states, steps.state ^ steps.cluster)
    # What a step costs beyond the best way to finish. Sorted by it, the affordable ones lead.
    regret = steps.cost + to_finish[target] - to_finish[source]
    slack = max(limits.allowance - to_finish[-1], 0) + _ROUNDING
    order = np.flatnonzero(regret < slack)
    key = source[order] * 2 + regret[order] / slack
    order, key = order[np.argsort(key, kind="stable")], np.sort(key)

    def extend(at: np.ndarray, paths: _Paths, label: int) -> Iterator[_Paths]:
        low = np.searchsorted(key, at * 2 - 0.5)
        room = np.clip((limits.allowance + _ROUNDING - paths.bound) / slack, 0, 1)
        counts = np.searchsorted(key, at * 2 + room, "right") - low
        cuts = np.flatnonzero(np.diff(np.cumsum(counts) // _PATHS_AT_ONCE)) + 1
        for some in np.split(np.arange(len(at)), cuts):
            owner, offset = spans(counts[some])
            space.monitor.charge(len(owner) * costs.PARTIAL_PARTITION)
            step, former = order[low[some[owner]] + offset], paths.take(some[owner])
            former.clusters[:, label] = steps.cluster[step]
            longer = _Paths(
                former.clusters, former.bound + regret[step], former.edges + steps.edges[step]
            )
            ended = target[step] == 0
            yield longer.take(ended)
            if label + 1 < space.max_latents and not ended.all():
                reached, longer = target[step[~ended]], longer.take(~ended)
                # A late cluster can hide variables that earlier ones shed, unless it goes first.
                alive = _affordable(space, limits, longer, range(label, -1, -1), to_finish[reached])
                yield from extend(reached[alive], longer.take(alive), label + 1)

    start = _Paths(np.zeros((1, space.max_latents), int), to_finish[-1:], np.zeros(1, np.int8))
    return extend(np.array([len(states) - 1]), start, 0)


def _tighten(space: OneFactorSpace, limits: Limits, paths: _Paths) -> _Paths:
    """Bound whole partitions, which all have equally many clusters, in other ways.

    The chain rule lets each latent depend on every later item, which favours splits. A fit of the
    whole does not. Where that cannot be trusted, each cluster takes a turn at coming first, since
    a misplaced variable then shows most.
    """
    paths = paths.take(paths.bound < limits.allowance)
    size, fitted = int(paths.clusters.any(0).sum()), [paths.take(slice(0))]
    if len(paths.bound) >= _WORTH_TIGHTENING * (1 if limits.fitted else _WORTH_COMPILING):
        some = paths
        for steps in (_BRIEF_STEPS, 5 * _BRIEF_STEPS):
            bound = cluster_costs.of_partitions(space, some.clusters[:, :size], steps)
            bound += _without_misfit(space, some)
            fitted.append(some.take(np.isnan(bound)))
            bound, some = bound[bound < limits.allowance], some.take(bound < limits.allowance)
        paths = dispatch.concatenate(fitted)
        fitted = [some._replace(bound=np.maximum(some.bound, bound))]
    for turn in range(size if size > 1 else 0):
        order = np.roll(np.arange(size)[::-1], -turn)[: size - (not limits.fitted)]
        paths = paths.take(_affordable(space, limits, paths, order, 0.0))
    return dispatch.concatenate([*fitted, paths])


def _without_misfit(space: OneFactorSpace, paths: _Paths) -> np.ndarray:
    groups = space.problem.prior.groups[np.bitwise_count(paths.clusters)]
    return groups.sum(1) + space.edge_price * paths.edges


def _affordable(
    space: OneFactorSpace,
    limits: Limits,
    paths: _Paths,
    order: Iterable[int],
    onward: np.ndarray | float,
) -> np.ndarray:
    """The paths that stay within the allowance if these clusters come first, in this order.

    ``onward`` bounds what the other variables cost.
    """
    alive, total = np.arange(len(paths.bound)), _without_misfit(space, paths) + onward
    states = np.full(len(alive), 2**space.problem.num_measured - 1)
    for place in order if len(alive) >= _WORTH_TIGHTENING else ():
        clusters = paths.clusters[alive, place]
        total = total + cluster_costs.of_pairs(space, limits.fitted, states, clusters)
        within = total < limits.allowance
        alive, total, states = alive[within], total[within], (states ^ clusters)[within]
    return alive
