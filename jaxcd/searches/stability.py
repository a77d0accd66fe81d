"""How often the parts of an answer recur in searches of resampled data."""

from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd

from jaxcd.criterion import Criterion
from jaxcd.engine import driver
from jaxcd.graph import Graph
from jaxcd.outline import identified, named_after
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
    graphs = [named_after(graph, best) for graph in graphs]
    votes = Counter(frozenset(edge) for graph in graphs for edge in graph.edges)
    arrows = Counter(arrow for one in graphs for arrow in identified(one, result.assumed).directed)
    own = set(map(frozenset, best.edges))
    edges = [
        (a, b, {a, b} in own, *np.divide([joined, arrows[a, b], arrows[b, a]], len(graphs)))
        for a, b in combinations(best.latents + names, 2)
        if (joined := votes[frozenset((a, b))]) >= _OFTEN * len(graphs) or {a, b} in own
    ]
    shares = ["share", "first_causes_second", "second_causes_first"]
    return Stability(
        len(graphs),
        pd.DataFrame(groups, columns=["latent", "items", "share"]),
        pd.DataFrame(edges, columns=["first", "second", "in_answer", *shares]),
        together,
    )


def _items(graph: Graph, latent: str) -> frozenset[str]:
    return frozenset(graph.children(latent)) - set(graph.latents)
