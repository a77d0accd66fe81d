"""The second stage of 1-factor local search, for data that no structure fits well."""

import numpy as np

from jaxcd.runtime import costs
from jaxcd.runtime.costs import FROM_SCRATCH
from jaxcd.searches.climbing import GAIN, attempts
from jaxcd.searches.one_factor import tabu
from jaxcd.searches.one_factor.climbs import Climbs
from jaxcd.searches.one_factor.space import OneFactorSpace
from jaxcd.searches.one_factor.structures import saturated

# A round of regrouping: the change in the number of latents for each walk, a walk's steps, the
# partitions that are then fitted, and those that get latent DAGs.
_WALKS = (-1, 0, 0, 0, 0, 0, 1, 1, 1, 2)
_STEPS = 100
_MOST_SHAKEN = 30
_FITTED, _LINKED = 64, 5
_IDLE_ROUNDS = 2
# At the end, so many partitions within so many edges of the best get a patient search of DAGs.
_FINALISTS, _CLOSE, _PATIENCE = 3, 1.5, 8


def run(space: OneFactorSpace, climbs: Climbs) -> None:
    """Go on from the partitions that tabu search finds, until they bring no gain."""
    monitor, price = space.monitor, space.edge_price
    monitor.stage = "regrouping"
    tried: set[bytes] = set()
    for _ in attempts(lambda: monitor.best, _IDLE_ROUNDS):
        before, found = monitor.best, _walks(space)
        fresh = sorted(found.keys() - tried, key=lambda key: (found[key], key))[:_FITTED]
        if fresh:
            labels = np.array([np.frombuffer(key, np.int8) for key in fresh])
            free = space.fit(saturated(labels), FROM_SCRATCH)
            counts = labels.max(1).astype(int) + 1
            # What a partition would score with a tree, and with edges as dense as the leader's.
            least = free.score - price * (counts - 1) * (counts - 2) / 2
            leader = space.leader.structures
            spare = max(leader.dags.sum() / (leader.labels.max() + 1.0) - 1, 0)
            order = np.argsort(least + price * spare * counts, kind="stable")
            for index in order[least[order] < before][:_LINKED]:
                climbs.link(free.take([index]))
                climbs.relink(fresh[index], 2)
                tried.add(fresh[index])
        if monitor.best < before - GAIN:
            climbs.climb(space.leader)
    for partition in sorted(climbs.summits, key=climbs.summits.__getitem__)[:_FINALISTS]:
        if climbs.summits[partition] < monitor.best + _CLOSE * price:
            climbs.relink(partition, _PATIENCE)


def _walks(space: OneFactorSpace) -> dict[bytes, float]:
    """The partitions that walks from random changes to the leader see, with their rough scores."""
    labels, generator = space.leader.structures.labels[0], space.generator
    counts = np.clip(int(labels.max()) + 1 + np.array(_WALKS), 2, space.max_latents).tolist()
    found: dict[bytes, float] = {}
    for count in counts:
        space.monitor.charge(
            _STEPS * costs.tabu_step(len(labels), count, min(len(labels) * count, tabu.MOST_MOVES))
        )
        start = tabu.shaken(labels, count, space.min_children, generator, _MOST_SHAKEN)
        seen = tabu.walk(space, start, _STEPS, generator)
        found |= {key: min(value, found.get(key, value)) for key, value in seen.items()}
    return found
