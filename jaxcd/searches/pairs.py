"""Whether factors of two items, which the default class lacks, would score clearly better."""

import numpy as np

from jaxcd.criterion import Criterion
from jaxcd.results import Alternative
from jaxcd.searches import finalists, greedy
from jaxcd.searches.climber import Climber
from jaxcd.searches.finalists import Finalist
from jaxcd.searches.ranking import Ranking

# Kass and Raftery (1995) call a difference of 10 very strong.
_CLEARLY = 10.0
# In nominal seconds.
_WORK = 1.0


def better(
    criterion: Criterion, searched: Ranking, winner: Finalist, seed: int
) -> Alternative | None:
    """Search briefly from the winner, with pairs allowed, if it leaves enough misfit to explain."""
    monitor = searched.monitor
    if monitor.is_late() or not searched.misfits():
        return None
    ranking = searched.with_pairs()
    with ranking.monitor.phase(_WORK):
        greedy.run(ranking, Climber(ranking, seed), winner.graph)
    gain = monitor.best - ranking.monitor.best
    if gain < _CLEARLY or 2 not in np.bincount(ranking.leader.structures.labels[0]):
        return None
    return finalists.compared(criterion, [winner, *ranking.finish(criterion.pearson)])[1]
