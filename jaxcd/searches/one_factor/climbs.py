"""Hill climbing among 1-factor structures, which fits each of them once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from heapq import heappop, heappush
from itertools import count

import numpy as np

from jaxcd.graphs.graph import Graph
from jaxcd.likelihood.encodings import resized
from jaxcd.runtime import dispatch
from jaxcd.runtime.costs import FROM_GUESS, FROM_SCRATCH
from jaxcd.searches import clusterings
from jaxcd.searches.climbing import attempts, climb
from jaxcd.searches.one_factor.neighbours import Candidate, Neighbourhood, proposed_dags
from jaxcd.searches.one_factor.space import Fitted, OneFactorSpace
from jaxcd.searches.one_factor.structures import Moments, Structures, saturated

_NUM_STARTS = 4
# Each idle round draws another member of the class, and so offers other neighbours.
_PATIENCE = 3
_WIDTH = 8
# In edges: how far a structure may trail the best, and still be worth going on from.
_HOPEFUL = 5.0


class Climbs:
    """The climbs of one search."""

    def __init__(self, space: OneFactorSpace) -> None:
        self._space = space
        self._seen: set[bytes] = set()
        #: For each hopeful partition: its best score, and its fitted structures as a heap.
        self.summits: dict[bytes, float] = {}
        self._open: dict[bytes, list[tuple[float, int, Fitted, int]]] = defaultdict(list)
        self._ties = count()

    def from_clusterings(self, given: Graph | None) -> None:
        """Climb from the best few clusterings, or from a given graph and the best one."""
        space, sample = self._space, self._space.problem.correlation
        most = min(space.layout(1).num_latents, space.max_latents)
        partitions = clusterings.starts(sample, space.min_children, most, space.grouping)
        space.require_answer(len(partitions) > 0)
        trees = (clusterings.tree(sample, labels)[None] for labels in partitions)
        dags = np.concatenate([resized(tree, int(partitions.max()) + 1) for tree in trees])
        starts = space.enter(Structures(partitions, dags), FROM_SCRATCH)
        if given:
            rows = given.to_adjacency(space.problem.covariance.names)[None, len(sample) :]
            self.climb(space.enter(Structures.of(rows.swapaxes(1, 2)), FROM_SCRATCH))
        for index in np.argsort(starts.score, kind="stable")[: 1 if given else _NUM_STARTS]:
            self.climb(starts.take([index]))

    def climb(self, start: Fitted) -> None:
        """Take the best unseen neighbour until several rounds bring none that is better."""
        labels = np.zeros(0)

        def best_neighbour(current: Fitted, idle: int) -> Fitted | None:
            nonlocal labels
            near = Neighbourhood(self._space, current, _WIDTH * (1 + idle))
            candidates = list(near)
            if idle == 1 or not np.array_equal(near.labels, labels):
                candidates += self._fresh_dags(current, near)
            labels = near.labels
            return self._best(near, candidates)

        list(climb(start, best_neighbour, lambda fit: fit.score[0], lambda _: _PATIENCE))

    def link(self, free: Fitted) -> None:
        """Try latent DAGs for a partition that was fitted without one."""
        near = Neighbourhood(self._space, free, 0)
        self._best(near, near.reorderings(near.correlation))

    def relink(self, partition: bytes, patience: int) -> None:
        """Try the latent DAGs near a partition's best ones, until so many in a row are in vain.

        A better DAG often lies behind a slightly worse one.
        """
        waiting = self._open[partition]
        for _ in attempts(lambda: self.summits.get(partition, np.inf), patience):
            if not waiting:
                return
            _, _, batch, index = heappop(waiting)
            near = Neighbourhood(self._space, current := batch.take([index]), _WIDTH)
            self._best(near, [*near.links(), *near.reorderings(self._unrestricted(current, near))])

    def _fresh_dags(self, current: Fitted, near: Neighbourhood) -> Iterator[Candidate]:
        """Latent DAGs found anew, from the correlations of unrestricted latents."""
        for dag in proposed_dags(self._unrestricted(current, near), self._space):
            yield Candidate(near.labels, dag, np.arange(near.size))

    def _unrestricted(self, current: Fitted, near: Neighbourhood) -> np.ndarray:
        free = self._space.fit(saturated(near.labels[None]), FROM_GUESS, current.moments)
        return free.moments.padded(near.size).correlation[0]

    def _best(self, near: Neighbourhood, candidates: Iterable[Candidate]) -> Fitted | None:
        space, size = self._space, min(near.size + 1, self._space.max_latents)
        if not (guesses := [_guess(near, one, size) for one in candidates]):
            return None
        batch, guess = dispatch.concatenate(guesses)
        unseen = []
        for index, row in enumerate(batch.padded(self._space.max_latents).signatures()):
            if (signature := row.tobytes()) not in self._seen:
                self._seen.add(signature)
                unseen.append(index)
        if not unseen:
            return None
        chosen = np.array(unseen)
        fitted = self._space.enter(batch.take(chosen), FROM_GUESS, guess.take(chosen))
        order = np.argsort(fitted.score, kind="stable")
        hopeful = order[fitted.score[order] < space.monitor.best + _HOPEFUL * space.edge_price]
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
