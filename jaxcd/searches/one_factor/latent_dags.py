"""The latent DAGs of one partition that fitted bounds cannot exclude.

A DAG that makes two latents independent given a set of others fits no better than the
complete DAG that lacks just that edge. Those *statements* are few, and are fitted once. A DAG
is then built from its last node backwards, and dropped as soon as its worst statement and its
edges cost too much. Sets of latents are integers, with bit i for latent i.
"""

from functools import cache
from itertools import combinations

import numpy as np
from jaxtyping import Bool, Float

from jaxcd.graphs.equivalence import class_keys, distinct_rows
from jaxcd.searches.frontiers import bits, spans

#: The statements number k (k - 1) 2**(k - 3), and the families k 3**(k - 1).
MAX_LATENTS = 10


@cache
def statements(size: int) -> tuple[np.ndarray, Bool[np.ndarray, "statements size size"]]:
    """Each (first, second, given), and the DAG that imposes nothing else."""
    rows = np.array(
        [
            (first, second, given)
            for first, second in combinations(range(size), 2)
            for given in range(2**size)
            if not given & (1 << first | 1 << second)
        ]
    )
    index = np.arange(len(rows))
    rank = np.where(bits(rows[:, 2], size), 0, 3 * size) + np.arange(size)
    rank[index, rows[:, 0]], rank[index, rows[:, 1]] = size, 2 * size
    dags = rank[:, :, None] < rank[:, None]
    dags[index, rows[:, 0], rows[:, 1]] = False
    return rows, dags


@cache
def _families(size: int) -> tuple[np.ndarray, np.ndarray]:
    """The parents and the predecessors for each base-3 number: 1 is a predecessor, 2 a parent."""
    digits = np.indices([3] * size).reshape(size, -1)
    weights = 1 << np.arange(size)
    return weights @ (digits == 2), weights @ (digits > 0)


def affordable(
    size: int, costs: Float[np.ndarray, " statements"], allowance: float, penalty: float
) -> Bool[np.ndarray, "batch size size"]:
    """One DAG from each class whose worst statement and edges cost less than ``allowance``."""
    first, second, given = statements(size)[0].T
    table = np.zeros((size, size, 2**size))
    table[first, second, given] = table[second, first, given] = costs
    parents, before = _families(size)
    # A node is independent of each other predecessor, given its parents and any more of them.
    worst = (
        (table[:, :, parents] * bits(before ^ parents, size).T).max(1).reshape(size, *[3] * size)
    )
    for axis in range(1, size + 1):
        view = np.moveaxis(worst, axis, 0)
        np.maximum(view[1], view[2], out=view[1])
    worst = worst.reshape(size, -1)
    price = penalty * np.bitwise_count(parents)
    node, family = np.nonzero((worst + price < allowance) & ~bits(before, size).T)
    state = before[family] | 1 << node
    order = np.argsort(state, kind="stable")
    node, family, state = node[order], family[order], state[order]
    worst, price, parents, before = (
        worst[node, family],
        price[family],
        parents[family],
        before[family],
    )

    # The least that the edges among the nodes left can cost, and that both terms can.
    cheapest, lowest = np.full((2, 2**size), np.inf)
    cheapest[0] = lowest[0] = 0
    for count in range(1, size + 1):
        now = np.bitwise_count(state) == count
        np.minimum.at(cheapest, state[now], price[now] + cheapest[before[now]])
        both = np.maximum(worst[now] + cheapest[before[now]], lowest[before[now]])
        np.minimum.at(lowest, state[now], price[now] + both)
    useful = price + np.maximum(worst + cheapest[before], lowest[before]) < allowance
    node, state, worst, price, parents, before = (
        part[useful] for part in (node, state, worst, price, parents, before)
    )

    left, chosen = np.array([2**size - 1]), np.zeros((1, size), np.int16)
    misfit, paid = np.zeros(1), np.zeros(1)
    for _ in range(size):
        low = np.searchsorted(state, left)
        path, offset = spans(np.searchsorted(state, left, "right") - low)
        step = low[path] + offset
        misfit, paid = np.maximum(misfit[path], worst[step]), paid[path] + price[step]
        left = before[step]
        alive = np.flatnonzero(paid + np.maximum(misfit + cheapest[left], lowest[left]) < allowance)
        chosen = chosen[path[alive]]
        chosen[np.arange(len(alive)), node[step[alive]]] = parents[step[alive]]
        # Orders that reach the same partial DAG are one branch.
        unique = distinct_rows(np.column_stack([chosen, left[alive].astype(np.int16)]))
        chosen = chosen[unique]
        left, misfit, paid = (part[alive[unique]] for part in (left, misfit, paid))
    dags = bits(chosen, size).transpose(0, 2, 1)
    return dags[distinct_rows(class_keys(dags))]
