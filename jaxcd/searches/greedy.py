"""Local search among 1-factor structures, from several starts."""

from collections.abc import Iterable, Iterator

import numpy as np

from jaxcd.engine import driver
from jaxcd.engine.restarts import Effort
from jaxcd.engine.routes import resized
from jaxcd.graph import Graph
from jaxcd.searches import clusterings
from jaxcd.searches.moves import Candidate, Neighbourhood, proposed_dags
from jaxcd.searches.ranking import Fitted, Ranking
from jaxcd.searches.structures import Moments, Structures, saturated

_FROM_GUESS = Effort(0, 0, 0, 2e-3, 0)
_FROM_SCRATCH = Effort(1, 0, 1, 2e-3, 0)
_GAIN = 0.01
# Each idle round draws another member of the class, and so offers other neighbours.
_PATIENCE = 3
_NUM_STARTS = 4


def run(ranking: Ranking, seed: int, given: Graph | None = None) -> None:
    """Climb from the best few clusterings of the variables, or a given graph and the best one."""
    ranking.monitor.stage = "local search"
    climber = _Climber(ranking, np.random.default_rng(seed))
    sample, most = ranking.problem.correlation, ranking.layout(1).num_latents
    partitions = clusterings.starts(
        sample, ranking.min_children, min(most, ranking.max_latents), ranking.grouping
    )
    ranking.require_answer(len(partitions) > 0)
    trees = [clusterings.tree(sample, labels) for labels in partitions]
    size = int(partitions.max()) + 1
    dags = np.concatenate([resized(tree[None], size) for tree in trees])
    starts = ranking.enter(Structures(partitions, dags), _FROM_SCRATCH)
    if given:
        measured = ranking.problem.num_measured
        rows = given.to_adjacency(ranking.problem.covariance.names)[None, measured:]
        known = Structures(rows[:, :, :measured].argmax(1).astype(np.int8), rows[:, :, measured:])
        climber.climb(ranking.enter(known, _FROM_SCRATCH))
    for index in np.argsort(starts.bic, kind="stable")[: 1 if given else _NUM_STARTS]:
        climber.climb(starts.take(slice(index, index + 1)))


class _Climber:
    def __init__(self, ranking: Ranking, generator: np.random.Generator) -> None:
        self._ranking, self._generator = ranking, generator
        self._seen: set[bytes] = set()

    def climb(self, current: Fitted) -> None:
        """Take the best unseen neighbour until several rounds bring none that is better."""
        idle, regrouped = 0, True
        while idle < _PATIENCE:
            width = 8 * (1 + idle)
            near = Neighbourhood(self._ranking, current, width, self._generator)
            candidates = list(near)
            if regrouped or idle == 1:
                candidates += self._fresh_dags(current, near)
            best = self._best(near, candidates)
            if best is not None and best.bic[0] < current.bic[0] - _GAIN:
                regrouped = bool((best.structures.labels[0] != near.labels).any())
                current, idle = best, 0
            else:
                idle, regrouped = idle + 1, False

    def _fresh_dags(self, current: Fitted, near: Neighbourhood) -> Iterator[Candidate]:
        """Latent DAGs found anew, from the correlations of unrestricted latents."""
        free = self._ranking.fit(saturated(near.labels[None]), _FROM_GUESS, current.moments)
        correlation = free.moments.padded(near.size).correlation[0]
        for dag in proposed_dags(correlation, self._ranking, self._generator):
            yield Candidate(near.labels, dag, np.arange(near.size))

    def _best(self, near: Neighbourhood, candidates: Iterable[Candidate]) -> Fitted | None:
        size = min(near.size + 1, self._ranking.max_latents)
        batch, guess = driver.concatenate(_guess(near, one, size) for one in candidates)
        unseen = []
        for index, row in enumerate(batch.padded(self._ranking.max_latents).signatures()):
            if (signature := row.tobytes()) not in self._seen:
                self._seen.add(signature)
                unseen.append(index)
        if not unseen:
            return None
        chosen = np.array(unseen)
        fitted = self._ranking.enter(batch.take(chosen), _FROM_GUESS, guess.take(chosen))
        return fitted.take(np.argsort(fitted.bic)[:1])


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
