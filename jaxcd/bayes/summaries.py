"""Single graphs that stand for a posterior."""

from collections import Counter

import numpy as np
from jaxtyping import Bool

from jaxcd.bayes.draws import Draws
from jaxcd.equivalence import cpdag
from jaxcd.searches.enumeration import class_keys
from jaxcd_kernels.bayes.sampler import EdgeRules

_SAMPLED = 120


def median_graph(draws: Draws, rules: EdgeRules) -> Bool[np.ndarray, "nodes nodes"]:
    """The pairs joined in over half of the draws, pointed along one of the sampled orders.

    The order is the one whose equivalence class is, on average, nearest to those of the draws.
    """
    directed = draws.edge_probability()
    skeleton = directed + directed.T > 0.5
    some = draws.take(np.random.default_rng(0).permutation(len(draws.orders))[:_SAMPLED])
    votes = Counter(mark for block in some.matrices() for dag in block for mark in _marks(dag))
    places = some.orders.argsort(1)
    dags = skeleton & (places[:, :, None] < places[:, None]) & np.asarray(rules.allowed)
    distinct = {dag.tobytes(): dag for dag in dags}.values()
    return max(distinct, key=lambda dag: (dag.sum(), sum(votes[mark] for mark in _marks(dag))))


def map_graph(draws: Draws) -> Bool[np.ndarray, "nodes nodes"]:
    """A DAG of the equivalence class that was drawn most often.

    In a large space few classes recur, so a tie goes to the draw with the likeliest adjacencies.
    """
    directed = draws.edge_probability()
    probability = np.clip(directed + directed.T, 1e-6, 1 - 1e-6)
    merit = (draws.effects != 0) @ np.log(probability / (1 - probability)).ravel()
    keys = [hash(row.tobytes()) for block in draws.matrices() for row in class_keys(block != 0)]
    _, kind, counts = np.unique(keys, return_inverse=True, return_counts=True)
    best = np.lexsort((merit, counts[kind]))[-1]
    return next(draws.take(slice(best, best + 1)).matrices())[0] != 0


def _marks(dag: np.ndarray) -> list[tuple]:
    arrows, lines = cpdag(list(map(tuple, np.argwhere(dag).tolist())))
    return [*arrows, *((*pair, "undirected") for pair in lines)]
