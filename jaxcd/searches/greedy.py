"""Local search among 1-factor structures, from several starts."""

import numpy as np

from jaxcd.engine.routes import resized
from jaxcd.graph import Graph
from jaxcd.searches import clusterings
from jaxcd.searches.climber import FROM_SCRATCH, Climber
from jaxcd.searches.ranking import Ranking
from jaxcd.searches.structures import Structures

_NUM_STARTS = 4


def run(ranking: Ranking, climber: Climber, given: Graph | None = None) -> None:
    """Climb from the best few clusterings of the variables, or a given graph and the best one."""
    ranking.monitor.stage = "local search"
    sample, most = ranking.problem.correlation, ranking.layout(1).num_latents
    partitions = clusterings.starts(
        sample, ranking.min_children, min(most, ranking.max_latents), ranking.grouping
    )
    ranking.require_answer(len(partitions) > 0)
    trees = [clusterings.tree(sample, labels) for labels in partitions]
    size = int(partitions.max()) + 1
    dags = np.concatenate([resized(tree[None], size) for tree in trees])
    starts = ranking.enter(Structures(partitions, dags), FROM_SCRATCH)
    if given:
        measured = ranking.problem.num_measured
        rows = given.to_adjacency(ranking.problem.covariance.names)[None, measured:]
        known = Structures(rows[:, :, :measured].argmax(1).astype(np.int8), rows[:, :, measured:])
        climber.climb(ranking.enter(known, FROM_SCRATCH))
    for index in np.argsort(starts.score, kind="stable")[: 1 if given else _NUM_STARTS]:
        climber.climb(starts.take(slice(index, index + 1)))
