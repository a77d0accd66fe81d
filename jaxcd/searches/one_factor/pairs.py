"""Whether factors of two items, which the default class lacks, would score clearly better."""

from contextlib import suppress

import numpy as np

from jaxcd.runtime import costs
from jaxcd.runtime.costs import FROM_SCRATCH
from jaxcd.searches import clusterings
from jaxcd.searches.one_factor import tabu
from jaxcd.searches.one_factor.climbs import Climbs
from jaxcd.searches.one_factor.space import OneFactorSpace
from jaxcd.searches.one_factor.structures import saturated

# Kass and Raftery (1995) call a difference of 10 very strong.
_CLEARLY = 10.0
# The best of many rough scores flatters its partition by about this much.
_OPTIMISM = 5.0
_MOST_STEPS = 25


def are_better(searched: OneFactorSpace, space: OneFactorSpace) -> bool:
    """Search briefly in a ``space`` that allows pairs, and say whether one clearly wins."""
    with suppress(KeyboardInterrupt), space.monitor.phase(costs.TWO_ITEM_CHECK):
        # More latents may need another compilation, so closed forms go first.
        start = _promising(space, searched.leader.structures.labels[0])
        if start is not None:
            climbs = Climbs(space)
            climbs.climb(space.enter(saturated(start[None]), FROM_SCRATCH))
            climbs.relink(space.leader.structures.canonical().labels.tobytes(), 2)
    gain = searched.monitor.best - space.monitor.best
    return gain >= _CLEARLY and 2 in np.bincount(space.leader.structures.labels[0])


def _promising(space: OneFactorSpace, labels: np.ndarray) -> np.ndarray | None:
    """The partition with a pair that has the best rough score, if that beats the given one's."""
    sample, most, generator = space.problem.correlation, space.max_latents, space.generator
    starts = clusterings.starts(sample, 2, most, space.grouping)
    found = {start.tobytes(): tabu.rough_score(space, start) for start in starts}
    wider = tabu.shaken(labels, min(int(labels.max()) + 2, most), 2, generator, 0)
    for start in (labels, wider):
        found |= tabu.walk(space, start, min(len(labels), _MOST_STEPS), generator)
    ranked = (np.frombuffer(key, np.int8) for key in sorted(found, key=found.__getitem__))
    best = next((one for one in ranked if 2 in np.bincount(one)), None)
    limit = tabu.rough_score(space, labels) - _CLEARLY - _OPTIMISM
    return best if best is not None and found[best.tobytes()] < limit else None
