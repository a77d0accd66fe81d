"""Single graphs that stand for a posterior."""

from collections import Counter
from hashlib import blake2b

import numpy as np
from jaxtyping import Bool

from jaxcd.bayes.draws import Draws
from jaxcd.graphs.equivalence import class_keys, cpdag
from jaxcd_kernels.dag.rules import EdgeRules

_SAMPLED = 120
_RECURS = 30


def median_graph(
    draws: Draws, rules: EdgeRules, settled: np.ndarray
) -> Bool[np.ndarray, "nodes nodes"]:
    """The pairs joined in over half of the draws, pointed along one of the sampled orders.

    The order is the one whose equivalence class is, on average, nearest to those of the draws.
    ``settled`` marks the pairs whose direction an experiment tells.
    """
    directed = draws.edge_probability()
    skeleton = directed + directed.T > 0.5
    some = _some(draws)
    votes = Counter(
        mark for block in some.matrices() for dag in block for mark in _marks(dag, settled)
    )
    places = some.orders.argsort(1)
    dags = skeleton & (places[:, :, None] < places[:, None]) & np.asarray(rules.allowed)
    distinct = {dag.tobytes(): dag for dag in dags}.values()
    return max(
        distinct, key=lambda dag: (dag.sum(), sum(votes[mark] for mark in _marks(dag, settled)))
    )


def map_graph(draws: Draws, settled: np.ndarray) -> Bool[np.ndarray, "nodes nodes"]:
    """A DAG of the equivalence class that was drawn most often.

    In a large space no class recurs, and any one draw is full of improbable edges. Given an order
    the posterior factorises by node, so there each node takes its most frequent parent set that
    the order allows, in the sampled order where their frequencies multiply to the most.
    """
    rows = (row for block in draws.matrices() for row in class_keys(block != 0, settled))
    keys = [blake2b(row.tobytes(), digest_size=12).hexdigest() for row in rows]
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    if counts.max() >= _RECURS:
        return next(draws.take(first[[counts.argmax()]]).matrices())[0] != 0
    size, places = draws.num_nodes, _some(draws).orders.argsort(1)
    packed = np.concatenate([np.packbits(block != 0, axis=1) for block in draws.matrices()])
    dags, merit = np.zeros((len(places), size, size), bool), np.zeros(len(places))
    for node in range(size):
        sets, counts = np.unique(packed[:, :, node], axis=0, return_counts=True)
        parents = np.unpackbits(sets, axis=1, count=size).astype(np.float32)
        usable = ((places >= places[:, [node]]) @ parents.T == 0) * counts
        dags[:, :, node] = parents[usable.argmax(1)]
        merit += np.log(usable.max(1))
    return dags[merit.argmax()]


def _some(draws: Draws) -> Draws:
    return draws.take(np.random.default_rng(0).permutation(len(draws.orders))[:_SAMPLED])


def _marks(dag: np.ndarray, settled: np.ndarray) -> list[tuple]:
    edges, known = (
        [(str(a), str(b)) for a, b in np.argwhere(one).tolist()] for one in (dag, dag * settled)
    )
    arrows, lines = cpdag(edges, known)
    return [*arrows, *((*pair, "undirected") for pair in lines)]
