"""Whether factors of two items, which the default class lacks, would score clearly better."""

from contextlib import suppress

import numpy as np

from jaxcd.criterion import Criterion
from jaxcd.results import Alternative
from jaxcd.searches import clusterings, finalists, tabu
from jaxcd.searches.climber import FROM_SCRATCH, Climber
from jaxcd.searches.finalists import Finalist
from jaxcd.searches.ranking import Ranking
from jaxcd.searches.structures import saturated

# Kass and Raftery (1995) call a difference of 10 very strong.
_CLEARLY = 10.0
# The best of many rough scores flatters its partition by about this much.
_OPTIMISM = 5.0
# In nominal seconds.
_WORK = 1.0
_MOST_STEPS = 25


def better(
    criterion: Criterion, searched: Ranking, winner: Finalist, seed: int
) -> Alternative | None:
    """Search briefly with pairs allowed, if the winner leaves enough misfit to explain."""
    if searched.monitor.is_late() or not searched.misfits():
        return None
    ranking = searched.with_pairs()
    climber = Climber(ranking, seed)
    with suppress(KeyboardInterrupt), ranking.monitor.phase(_WORK):
        # More latents may need another compilation, so closed forms go first.
        start = _promising(ranking, searched.leader.structures.labels[0], climber.generator)
        if start is None:
            return None
        climber.climb(ranking.enter(saturated(start[None]), FROM_SCRATCH))
        climber.relink(ranking.leader.structures.canonical().labels.tobytes(), 2)
    gain = searched.monitor.best - ranking.monitor.best
    if gain < _CLEARLY or 2 not in np.bincount(ranking.leader.structures.labels[0]):
        return None
    both = [winner, *ranking.finish(criterion.pearson)]
    return finalists.compared(criterion, both, searched.monitor)[1]


def _promising(
    ranking: Ranking, labels: np.ndarray, generator: np.random.Generator
) -> np.ndarray | None:
    """The partition with a pair that has the best rough score, if that beats the given one's."""
    sample, most = ranking.problem.correlation, ranking.max_latents
    starts = clusterings.starts(sample, 2, most, ranking.grouping)
    found = {start.tobytes(): tabu.rough_score(ranking, start) for start in starts}
    wider = tabu.shaken(labels, min(int(labels.max()) + 2, most), 2, generator, 0)
    for start in (labels, wider):
        found |= tabu.walk(ranking, start, min(len(labels), _MOST_STEPS), generator)
    ranked = (np.frombuffer(key, np.int8) for key in sorted(found, key=found.__getitem__))
    best = next((one for one in ranked if 2 in np.bincount(one)), None)
    limit = tabu.rough_score(ranking, labels) - _CLEARLY - _OPTIMISM
    return best if best is not None and found[best.tobytes()] < limit else None
