"""How often the parts of an answer recur in searches of resampled data."""

from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from jaxcd.criterion import Criterion
from jaxcd.engine import driver
from jaxcd.graph import Graph
from jaxcd.results import SearchResult, Stability
from jaxcd.searches import models
from jaxcd.searches.contest import Rules
from jaxcd.searches.monitor import Monitor

# An edge that the answer lacks is listed if it is in this share of the searches.
_OFTEN = 0.2
# In nominal seconds: the most that the search of one resample may take.
_WORK = 2.0


def assess(
    criterion: Criterion,
    result: SearchResult,
    monitor: Monitor,
    rules: Rules,
    plan: models.Plan,
    count: int,
) -> Stability | None:
    """Search resamples locally, on all workers, until there are ``count`` or time is up."""
    best, names = result.graph, criterion.pearson.covariance.columns
    brief = plan._replace(method="greedy", start=best)

    def search(number: int) -> Graph:
        generator = np.random.default_rng([plan.seed, number])
        resampled = criterion.resampled(generator)
        with driver.progress_bar(False, "") as bar:
            quiet = Monitor(np.inf, bar, _WORK)
            return models.explore(resampled, quiet, rules._replace(top=0), brief)[0].best_graph()

    graphs = []
    with monitor.phase():
        for graph in driver.parallel(search, range(count)):
            graphs.append(graph)
            monitor.stage = f"resample {len(graphs)} of {count}"
            monitor.charge(0)
    if not graphs:
        return None

    families = [{_items(graph, latent) for latent in graph.latents} for graph in graphs]
    groups = [
        (
            latent,
            ", ".join(n for n in names if n in items),
            np.mean([items in seen for seen in families]),
        )
        for latent in best.latents
        if (items := _items(best, latent))
    ]
    together = np.eye(len(names))
    for seen in families:
        member = np.array([[name in items for items in seen] for name in names], int)
        together += (member @ member.T > 0) * ~np.eye(len(names), dtype=bool) / len(graphs)
    votes = Counter(pair for graph in graphs for pair in _links(graph, best))
    own = _links(best, best)
    edges = [
        (*pair, pair in own, votes[pair] / len(graphs))
        for pair in combinations(best.latents + names, 2)
        if pair in own or votes[pair] >= _OFTEN * len(graphs)
    ]
    return Stability(
        len(graphs),
        pd.DataFrame(groups, columns=["latent", "items", "share"]),
        pd.DataFrame(edges, columns=["first", "second", "in_answer", "share"]),
        together,
    )


def _items(graph: Graph, latent: str) -> frozenset[str]:
    return frozenset(graph.children(latent)) - set(graph.latents)


def _links(graph: Graph, best: Graph) -> set[tuple[str, ...]]:
    """A graph's adjacent pairs, its latents renamed for those of ``best`` that they resemble."""
    size = len(best.measured)
    below = []
    for one in (best, graph):
        adjacency = one.to_adjacency(best.measured).astype(float)
        # A latent without measured children is known by those of its neighbours.
        near = (adjacency + adjacency.T)[size:, size:]
        below.append(adjacency[size:, :size] + 0.1 * near @ adjacency[size:, :size])
    likeness = (below[0] @ below[1].T) / np.sqrt(
        np.outer(*((part**2).sum(1) + 1e-9 for part in below))
    )
    rename = dict(zip(best.measured, best.measured, strict=True))
    for old, new in zip(*linear_sum_assignment(likeness, maximize=True), strict=True):
        rename[graph.latents[new]] = best.latents[old]
    ends = ((rename[a], rename[b]) for a, b in graph.edges if a in rename and b in rename)
    return {tuple(sorted(pair, key=(best.latents + best.measured).index)) for pair in ends}
