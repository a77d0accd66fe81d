"""The second stage of 1-factor local search, for data that no structure fits well."""

import numpy as np

from jaxcd.searches import tabu
from jaxcd.searches.climber import FROM_SCRATCH, GAIN, Climber
from jaxcd.searches.ranking import Ranking
from jaxcd.searches.structures import saturated

# A round of regrouping: the change in the number of latents for each walk, a walk's steps, the
# partitions that are then fitted, and those that get latent DAGs.
_WALKS = (-1, 0, 0, 0, 0, 0, 1, 1, 1, 2)
_STEPS = 100
_MOST_SHAKEN = 30
_FITTED, _LINKED = 64, 5
_IDLE_ROUNDS = 2
# At the end, so many partitions within so many edges of the best get a patient search of DAGs.
_FINALISTS, _CLOSE, _PATIENCE = 3, 1.5, 8


def run(ranking: Ranking, climber: Climber) -> None:
    """Go on from the partitions that tabu search finds, until they bring no gain."""
    monitor, price, idle = ranking.monitor, ranking.edge_price, 0
    monitor.stage = "regrouping"
    tried: set[bytes] = set()
    while idle < _IDLE_ROUNDS:
        before, found = monitor.best, _walks(ranking, climber.generator)
        fresh = sorted(found.keys() - tried, key=lambda key: (found[key], key))[:_FITTED]
        if fresh:
            labels = np.array([np.frombuffer(key, np.int8) for key in fresh])
            free = ranking.fit(saturated(labels), FROM_SCRATCH)
            counts = labels.max(1).astype(int) + 1
            # What a partition would score with a tree, and with edges as dense as the leader's.
            least = free.score - price * (counts - 1) * (counts - 2) / 2
            leader = ranking.leader.structures
            spare = max(leader.dags.sum() / (leader.labels.max() + 1.0) - 1, 0)
            order = np.argsort(least + price * spare * counts, kind="stable")
            for index in order[least[order] < before][:_LINKED]:
                climber.link(free.take([index]))
                climber.relink(fresh[index], 2)
                tried.add(fresh[index])
        idle = 0 if monitor.best < before - GAIN else idle + 1
        if not idle:
            climber.climb(ranking.leader)
    for partition in sorted(climber.summits, key=climber.summits.__getitem__)[:_FINALISTS]:
        if climber.summits[partition] < monitor.best + _CLOSE * price:
            climber.relink(partition, _PATIENCE)


def _walks(ranking: Ranking, generator: np.random.Generator) -> dict[bytes, float]:
    """The partitions that walks from random changes to the leader see, with their rough scores."""
    labels = ranking.leader.structures.labels[0]
    counts = np.clip(int(labels.max()) + 1 + np.array(_WALKS), 2, ranking.max_latents).tolist()
    found: dict[bytes, float] = {}
    for count in counts:
        ranking.monitor.charge(_STEPS * tabu.cost(len(labels), count))
        start = tabu.shaken(labels, count, ranking.min_children, generator, _MOST_SHAKEN)
        seen = tabu.walk(ranking, start, _STEPS, generator)
        found |= {key: min(value, found.get(key, value)) for key, value in seen.items()}
    return found
