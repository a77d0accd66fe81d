"""The partitions that closed-form bounds cannot exclude.

The discrepancy is a Kullback-Leibler divergence, so it splits by the chain rule into a term
for each cluster given the later ones. Whatever the latent DAG, each term is at least the
closed form of ``cluster_bounds``, and each cluster but the last either is independent of the
later ones or pays for an edge. A partition is thus a path through *states*, the sets of
variables still to be placed, and its bound is the length of that path.

The search goes forward to collect the steps that stay within the allowance, backward for the
least cost of finishing from each state, and forward again to list the short paths. Sets of
variables are integers, with bit i for variable i, and costs are in units of BIC.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxcd.engine import driver
from jaxcd.searches.enumeration import distinct_rows
from jaxcd.searches.ranking import Ranking
from jaxcd_kernels.bounds import cluster_bounds

MAX_VARIABLES = 62

# The most steps, growing clusters or partial partitions held at once, which bounds memory.
_MOST_ROWS = 20_000_000
_STATES_AT_ONCE = 1024
_BOUNDS_AT_ONCE = 2**15
_BOUND_COST = 4e-6


class TooMany(Exception):
    """The bounds leave more possibilities than fit in memory."""


class Survivors(NamedTuple):
    """Partitions, each with a bound on its BIC above the floor, and on its latent edges."""

    labels: Int[np.ndarray, "batch measured"]
    bound: Float[np.ndarray, " batch"]
    #: The least that the latent DAG adds to the dimension. An isolated pair counts -1.
    edges: Int[np.ndarray, " batch"]

    def take(self, index: np.ndarray | slice) -> "Survivors":
        """Some of the partitions."""
        return Survivors(*(part[index] for part in self))


class _Steps(NamedTuple):
    state: np.ndarray
    cluster: np.ndarray
    cost: np.ndarray
    edges: np.ndarray


def survivors(ranking: Ranking) -> Survivors:
    """Every partition that might beat the best structure so far, the lowest bound first."""
    return _paths(ranking, _explore(ranking))


def spans(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each index repeated ``counts`` times, and a count from zero within each repetition."""
    if counts.sum() > _MOST_ROWS:
        raise TooMany
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def bits(sets: np.ndarray, size: int) -> np.ndarray:
    """The members of each set, as booleans on a new last axis."""
    return (sets[..., None] >> np.arange(size) & 1).astype(bool)


def _credit(ranking: Ranking, count: np.ndarray | int) -> np.ndarray | float:
    """The most that isolated pairs among this many variables can take off the penalty."""
    return (ranking.min_children == 2) * (count // 2) * ranking.problem.log_samples


def _explore(ranking: Ranking) -> list[_Steps]:
    """The affordable steps, grouped by the size of their state and sorted by state."""
    size = ranking.problem.num_measured
    states, spent = np.array([2**size - 1]), np.zeros(1)
    layers, stored = [], 0
    while len(states):
        counts = np.bitwise_count(states)
        ranking.monitor.prove(ranking.floor + (spent - _credit(ranking, counts)).min())
        ranking.monitor.stage = f"bounding, {size - counts.max()} of {size} variables placed"
        now = counts == counts.max()
        order = np.flatnonzero(now)[np.argsort(spent[now], kind="stable")]
        order = order[distinct_rows(states[order, None])]
        order = order[np.argsort(states[order])]
        pieces = []
        for low in range(0, len(order), _STATES_AT_ONCE):
            some = order[low : low + _STATES_AT_ONCE]
            pieces += _steps(ranking, states[some], spent[some])
            if stored + sum(len(piece.state) for piece in pieces) > _MOST_ROWS:
                raise TooMany
        steps = driver.concatenate(pieces)
        steps = _Steps(*(part[np.argsort(steps.state, kind="stable")] for part in steps))
        layers.append(steps)
        stored += len(steps.state)
        arrival = spent[order][np.searchsorted(states[order], steps.state)] + steps.cost
        onward = steps.state != steps.cluster
        # A finished partition stays in the count of what is still open.
        ceiling = arrival[~onward].min(initial=np.inf)
        states = np.concatenate([states[~now], (steps.state ^ steps.cluster)[onward], [0]])
        spent = np.concatenate([spent[~now], arrival[onward], [ceiling]])
        if not states.any():
            break
    return layers


def _steps(ranking: Ranking, states: np.ndarray, spent: np.ndarray) -> Iterator[_Steps]:
    """Grow the clusters that hold each state's first variable. All states are of one size.

    A cluster's true cost only rises as it grows, so it inherits its subsets' bounds, and is
    formed only from two surviving clusters that differ in their last member.
    """
    problem, least = ranking.problem, ranking.min_children
    count = int(np.bitwise_count(states[0]))
    items = np.nonzero(bits(states, problem.num_measured))[1].reshape(len(states), count)
    correlation = problem.correlation[items[:, :, None], items[:, None]]
    precision = np.linalg.inv(correlation)
    room = ranking.allowance - spent + _credit(ranking, count)
    ranking.monitor.charge(len(states) * 2e-8 * count**2)

    whole = np.full(len(states), -int(count == 2), np.int8)
    yield _Steps(states, states, whole * problem.log_samples, whole)
    if ranking.max_latents == 1:
        return
    owner, last = spans(np.full(len(states), count - 1))
    members = np.column_stack([np.zeros_like(last), last + 1]).astype(np.int8)
    family, inherited = owner, np.zeros(len(owner))
    while len(owner) and members.shape[1] <= count - least:
        linked, apart = _bounds(ranking, correlation, precision, owner, members)
        linked = np.maximum(linked, inherited)
        alive = linked < room[owner]
        owner, members, family, linked, apart = (
            part[alive] for part in (owner, members, family, linked, apart)
        )
        if members.shape[1] >= least:
            cluster = (1 << items[owner[:, None], members]).sum(1)
            for fit, edges in ((linked, 1), (np.maximum(apart, linked), -(members.shape[1] == 2))):
                cost = fit + edges * problem.log_samples
                unplaced = _credit(ranking, count - members.shape[1])
                ok = spent[owner] + cost - unplaced < ranking.allowance
                yield _Steps(
                    states[owner[ok]], cluster[ok], cost[ok], np.full(ok.sum(), edges, np.int8)
                )
        first, offset = spans(np.searchsorted(family, family, "right") - np.arange(len(family)) - 1)
        second = first + 1 + offset
        members = np.column_stack([members[first], members[second, -1]])
        owner, family, inherited = owner[first], first, np.maximum(linked[first], linked[second])


def _bounds(
    ranking: Ranking,
    correlation: np.ndarray,
    precision: np.ndarray,
    owner: np.ndarray,
    members: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The two closed forms for each cluster, given as positions within its state."""
    size = members.shape[1]
    width = max(4, 2 ** (size - 1).bit_length())
    lanes = driver.batch_size(max(4, 2048 // width**2))
    ranking.monitor.charge(len(owner) * _BOUND_COST * (size / 5) ** 2)

    def evaluate(piece: slice) -> tuple[np.ndarray, np.ndarray]:
        index = members[piece].astype(np.intp)
        rows = (owner[piece, None] * correlation.shape[1] + index) * correlation.shape[1]
        cells = rows[:, :, None] + index[:, None]
        blocks = np.tile(np.eye(width), (len(index), 2, 1, 1))
        blocks[:, 0, :size, :size] = correlation.ravel()[cells]
        blocks[:, 1, :size, :size] = precision.ravel()[cells]
        return driver.in_chunks(
            lambda chunk, _: driver.call(
                _on_device, (), chunk.reshape(32, lanes, *chunk.shape[1:])
            ),
            blocks,
            32 * lanes,
        )

    pieces = driver.split(len(owner), driver.batch_size(_BOUNDS_AT_ONCE * 16 // width**2), 2048)
    linked, apart = driver.concatenate(driver.parallel(evaluate, pieces))
    return ranking.problem.num_samples * linked, ranking.problem.num_samples * apart


def _on_device(blocks: Array) -> tuple[Array, Array]:
    linked, apart = jax.lax.map(lambda block: cluster_bounds(*block.transpose(1, 2, 3, 0)), blocks)
    return linked.ravel(), apart.ravel()


def _paths(ranking: Ranking, layers: list[_Steps]) -> Survivors:
    size = ranking.problem.num_measured
    states = np.unique(np.concatenate([[0], *(layer.state for layer in layers)]))
    to_finish = np.where(states == 0, 0, np.inf)
    for layer in reversed(layers):
        onward = to_finish[np.searchsorted(states, layer.state ^ layer.cluster)]
        np.minimum.at(to_finish, np.searchsorted(states, layer.state), layer.cost + onward)
    ranking.monitor.prove(ranking.floor + to_finish[-1])

    steps = driver.concatenate(layers)
    source = np.searchsorted(states, steps.state)
    target = np.searchsorted(states, steps.state ^ steps.cluster)
    # What a step costs beyond the best way to finish. Sorted by it, the affordable ones lead.
    regret = np.minimum(steps.cost + to_finish[target] - to_finish[source], 1e6)
    key = source * 2e6 + regret
    order = np.argsort(key, kind="stable")
    key = key[order]

    at, bound = np.array([len(states) - 1]), to_finish[-1:]
    labels, edges, found = np.zeros((1, size), np.int8), np.zeros(1, np.int8), []
    for label in range(ranking.max_latents):
        low = np.searchsorted(key, at * 2e6 - 1)
        high = np.searchsorted(
            key, at * 2e6 + np.clip(ranking.allowance - bound + 0.01, 0, 1e6), "right"
        )
        path, offset = spans(high - low)
        ranking.monitor.charge(len(path) * 5e-7)
        step = order[low[path] + offset]
        at, bound, edges = target[step], bound[path] + regret[step], edges[path] + steps.edges[step]
        labels = labels[path]
        for item in range(size):
            labels[steps.cluster[step] >> item & 1 > 0, item] = label
        found.append(Survivors(labels, bound, edges).take(at == 0))
        at, bound, edges, labels = (part[at > 0] for part in (at, bound, edges, labels))

    # One partition may come by several paths, which differ in the clusters taken as independent.
    every = driver.concatenate(found)
    by_bound, by_edges = (every.take(np.argsort(part, kind="stable")) for part in every[1:])
    lowest, fewest = (
        side.take(np.unique(side.labels.view(f"V{size}").ravel(), return_index=True)[1])
        for side in (by_bound, by_edges)
    )
    return lowest._replace(edges=fewest.edges).take(np.argsort(lowest.bound, kind="stable"))
