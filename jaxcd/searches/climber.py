"""Hill climbing among 1-factor structures, which fits each of them once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from heapq import heappop, heappush
from itertools import count

import numpy as np

from jaxcd.engine import driver
from jaxcd.engine.restarts import Effort
from jaxcd.searches.moves import Candidate, Neighbourhood, proposed_dags
from jaxcd.searches.ranking import Fitted, Ranking
from jaxcd.searches.structures import Moments, Structures, saturated

FROM_SCRATCH = Effort(1, 0, 1, 2e-3, 0)
#: The least change of the score that counts.
GAIN = 0.01

_FROM_GUESS = Effort(0, 0, 0, 2e-3, 0)
# Each idle round draws another member of the class, and so offers other neighbours.
_PATIENCE = 3
_WIDTH = 8
# In edges: how far a structure may trail the best, and still be worth going on from.
_HOPEFUL = 5.0


class Climber:
    """The climbs of one search."""

    def __init__(self, ranking: Ranking, seed: int) -> None:
        self._ranking, self.generator = ranking, np.random.default_rng(seed)
        self._seen: set[bytes] = set()
        #: For each hopeful partition: its best score, and its fitted structures as a heap.
        self.summits: dict[bytes, float] = {}
        self._open: dict[bytes, list[tuple[float, int, Fitted, int]]] = defaultdict(list)
        self._ties = count()

    def climb(self, current: Fitted) -> None:
        """Take the best unseen neighbour until several rounds bring none that is better."""
        idle, regrouped = 0, True
        while idle < _PATIENCE:
            width = _WIDTH * (1 + idle)
            near = Neighbourhood(self._ranking, current, width, self.generator)
            candidates = list(near)
            if regrouped or idle == 1:
                candidates += self._fresh_dags(current, near)
            best = self._best(near, candidates)
            if best is not None and best.score[0] < current.score[0] - GAIN:
                regrouped = bool((best.structures.labels[0] != near.labels).any())
                current, idle = best, 0
            else:
                idle, regrouped = idle + 1, False

    def link(self, free: Fitted) -> None:
        """Try latent DAGs for a partition that was fitted without one."""
        near = Neighbourhood(self._ranking, free, 0, self.generator)
        self._best(near, near.reorderings(near.correlation))

    def relink(self, partition: bytes, patience: int) -> None:
        """Try the latent DAGs near a partition's best ones, until so many in a row are in vain.

        A better DAG often lies behind a slightly worse one.
        """
        waiting, idle = self._open[partition], 0
        while idle < patience and waiting:
            before, (_, _, batch, index) = self.summits[partition], heappop(waiting)
            near = Neighbourhood(
                self._ranking, current := batch.take([index]), _WIDTH, self.generator
            )
            self._best(near, [*near.links(), *near.reorderings(self._unrestricted(current, near))])
            idle = 0 if self.summits[partition] < before - GAIN else idle + 1

    def _fresh_dags(self, current: Fitted, near: Neighbourhood) -> Iterator[Candidate]:
        """Latent DAGs found anew, from the correlations of unrestricted latents."""
        for dag in proposed_dags(self._unrestricted(current, near), self._ranking, self.generator):
            yield Candidate(near.labels, dag, np.arange(near.size))

    def _unrestricted(self, current: Fitted, near: Neighbourhood) -> np.ndarray:
        free = self._ranking.fit(saturated(near.labels[None]), _FROM_GUESS, current.moments)
        return free.moments.padded(near.size).correlation[0]

    def _best(self, near: Neighbourhood, candidates: Iterable[Candidate]) -> Fitted | None:
        ranking, size = self._ranking, min(near.size + 1, self._ranking.max_latents)
        if not (guesses := [_guess(near, one, size) for one in candidates]):
            return None
        batch, guess = driver.concatenate(guesses)
        unseen = []
        for index, row in enumerate(batch.padded(self._ranking.max_latents).signatures()):
            if (signature := row.tobytes()) not in self._seen:
                self._seen.add(signature)
                unseen.append(index)
        if not unseen:
            return None
        chosen = np.array(unseen)
        fitted = self._ranking.enter(batch.take(chosen), _FROM_GUESS, guess.take(chosen))
        order = np.argsort(fitted.score, kind="stable")
        hopeful = order[fitted.score[order] < ranking.monitor.best + _HOPEFUL * ranking.edge_price]
        for index, labels in zip(
            hopeful, fitted.structures.take(hopeful).canonical().labels, strict=True
        ):
            partition, score = labels.tobytes(), float(fitted.score[index])
            self.summits[partition] = min(score, self.summits.get(partition, score))
            heappush(self._open[partition], (score, next(self._ties), fitted, index))
        return fitted.take(order[:1])


def _guess(near: Neighbourhood, candidate: Candidate, size: int) -> tuple[Structures, Moments]:
    """A candidate as a batch of one, with the current parameters carried over."""
    labels, dag, origin = candidate
    former = origin[labels]
    moved = former != near.labels
    loadings = np.where(moved, near.slopes[np.arange(len(labels)), former], near.loadings)
    noise = np.where(moved, np.sqrt(1 - np.minimum(loadings**2, 1)), near.noise)
    correlation = near.correlation[np.ix_(origin, origin)]
    if len(origin) > near.size:
        correlation[-1] *= 0.95
        correlation[:, -1] *= 0.95
    return (
        Structures(labels[None].astype(np.int8), dag[None]).padded(size),
        Moments(loadings[None], noise[None], correlation[None]).padded(size),
    )
