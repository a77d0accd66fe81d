"""How often the parts of an answer recur in searches of resampled data."""

import numpy as np

from jaxcd.graphs.graph import Graph
from jaxcd.graphs.identification import identified
from jaxcd.graphs.resemblance import named_after
from jaxcd.likelihood.criterion import Criterion
from jaxcd.runtime import costs, workers
from jaxcd.searches.model_class import ModelClass
from jaxcd.searches.monitor import Monitor
from jaxcd.searches.search_result import SearchResult, Stability


def stability(
    criterion: Criterion, space: ModelClass, result: SearchResult, count: int
) -> Stability | None:
    """Search resamples locally, on all workers, until there are ``count`` or time is up."""
    best, names = result.graph, criterion.pearson.covariance.columns
    monitor, brief = (
        space.monitor,
        space.options._replace(method="greedy", top=0, start=best, checkpoint=None),
    )

    def search(number: int) -> Graph:
        generator = np.random.default_rng([brief.seed, number])
        resampled = criterion.resampled(generator)
        with workers.progress_bar(False, "") as bar:
            again = type(space)(resampled, Monitor(np.inf, bar, costs.RESAMPLE), brief)
            again.run()
            # A resample without an answer counts as one without any of the answer's parts.
            return again.best_graph() if again.leaderboard.entries else Graph([], measured=names)

    graphs = []
    with monitor.phase():
        for graph in workers.parallel(search, range(count)):
            graphs.append(graph)
            monitor.stage = f"resample {len(graphs)} of {count}"
            monitor.charge(0)
    if not graphs:
        return None

    size, nodes = len(names), names + best.latents
    joined, directed = np.zeros((2, len(nodes), len(nodes)))
    together, grouped = np.zeros((size, size)), np.zeros(len(best.latents))
    own = best.to_arrays(names)[0][size:, :size]
    for graph in (named_after(graph, best) for graph in graphs):
        items = graph.to_arrays(names)[0][size:, :size]
        together += items.T @ items
        grouped += (own[:, None] == items).all(2).any(1)
        for total, pairs in (
            (joined, graph.edges + graph.covariances),
            (directed, identified(graph, result.assumed._replace(disputed=()))[0]),
        ):
            for pair in (pair for pair in pairs if {*pair} <= {*nodes}):
                total[tuple(map(nodes.index, pair))] += 1
    np.fill_diagonal(together, len(graphs))
    counts = np.where(own.any(1), grouped, np.nan), joined + joined.T, directed, together
    return Stability(len(graphs), best, *(part / len(graphs) for part in counts))
