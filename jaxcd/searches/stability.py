"""How often the parts of an answer recur in searches of resampled data."""

import numpy as np

from jaxcd.criterion import Criterion
from jaxcd.engine import driver
from jaxcd.graph import Graph
from jaxcd.outline import identified, named_after
from jaxcd.results import SearchResult, Stability
from jaxcd.searches import models
from jaxcd.searches.contest import Rules
from jaxcd.searches.monitor import Monitor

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

    size, nodes = len(names), names + best.latents
    joined, directed = np.zeros((2, len(nodes), len(nodes)))
    together, grouped = np.zeros((size, size)), np.zeros(len(best.latents))
    own = best.to_adjacency(names)[size:, :size]
    for graph in (named_after(graph, best) for graph in graphs):
        items = graph.to_adjacency(names)[size:, :size]
        together += items.T @ items
        grouped += (own[:, None] == items).all(2).any(1)
        for total, pairs in (
            (joined, graph.edges),
            (directed, identified(graph, result.assumed)[0]),
        ):
            for pair in (pair for pair in pairs if {*pair} <= {*nodes}):
                total[tuple(map(nodes.index, pair))] += 1
    np.fill_diagonal(together, len(graphs))
    counts = np.where(own.any(1), grouped, np.nan), joined + joined.T, directed, together
    return Stability(len(graphs), best, *(part / len(graphs) for part in counts))
