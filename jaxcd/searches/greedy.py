"""Local search among 1-factor structures, from several starts."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from jaxcd.engine.restarts import Effort
from jaxcd.engine.routes import resized
from jaxcd.searches.moves import Candidate, Neighbourhood, proposed_dags
from jaxcd.searches.ranking import Fitted, Ranking
from jaxcd.searches.structures import Moments, Structures, saturated

_FROM_GUESS = Effort(0, 0, 0, 2e-3, 0)
_FROM_SCRATCH = Effort(1, 0, 1, 2e-3, 0)
_GAIN = 0.01
# Each idle round draws another member of the class, and so offers other neighbours.
_PATIENCE = 3
_NUM_STARTS = 4


def run(ranking: Ranking, seed: int) -> None:
    """Climb from the best few clusterings of the variables."""
    ranking.monitor.stage = "local search"
    climber = _Climber(ranking, np.random.default_rng(seed))
    partitions = np.array(list(dict.fromkeys(map(tuple, _clusterings(ranking)))), np.int8)
    trees = [_tree(ranking.problem.correlation, labels) for labels in partitions]
    size = int(partitions.max()) + 1
    dags = np.concatenate([resized(tree[None], size) for tree in trees])
    starts = ranking.enter(Structures(partitions, dags), _FROM_SCRATCH)
    for index in np.argsort(starts.bic, kind="stable")[:_NUM_STARTS]:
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
        structures, guesses = zip(*(_guess(near, one, size) for one in candidates), strict=True)
        batch = Structures(*map(np.concatenate, zip(*structures, strict=True)))
        guess = Moments(*map(np.concatenate, zip(*guesses, strict=True)))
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


def _clusterings(ranking: Ranking) -> Iterator[np.ndarray]:
    """Partitions of many sizes, from two hierarchical clusterings.

    Variables under one latent are strongly correlated, and have proportional correlations
    with all the others.
    """
    sample = ranking.problem.correlation
    size = len(sample)
    yield np.zeros(size, int)
    # Neither view changes when a variable is reversed.
    others = sample - np.eye(size)
    length = (others**2).sum(1)[:, None] - others**2 + 1e-12
    profile = np.abs(others @ others) / np.sqrt(length * length.T)
    strength = np.sqrt(np.abs(others).max(1) + 1e-12)
    most = ranking.layout(1).num_latents
    for similarity in (profile, np.abs(others) / np.outer(strength, strength)):
        distance = np.sqrt(np.maximum(1 - similarity, 0))
        groups = {item: [item] for item in range(size)}
        by_count = {}
        merges = linkage(squareform(distance, checks=False), "average")[:, :2].astype(int)
        for step, (first, second) in enumerate(merges):
            groups[size + step] = groups.pop(first) + groups.pop(second)
            cores = [group for group in groups.values() if len(group) >= ranking.min_children]
            if 1 < len(cores) <= min(most, ranking.max_latents):
                by_count[len(cores)] = cores
        for cores in by_count.values():
            labels = np.array([distance[:, core].mean(1) for core in cores]).argmin(0)
            for label, core in enumerate(cores):
                labels[core] = label
            yield labels


def _tree(sample: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The spanning tree of the strongest links between clusters."""
    member = np.eye(labels.max() + 1)[labels]
    mass = member.T @ (sample - np.eye(len(sample))) ** 2 @ member + 1e-12
    closeness = mass / np.sqrt(np.outer(np.diag(mass), np.diag(mass)))
    tree, inside = np.zeros(mass.shape, bool), np.arange(len(mass)) == 0
    while not inside.all():
        edge = np.unravel_index(
            np.where(np.outer(inside, ~inside), closeness, -1).argmax(), mass.shape
        )
        tree[edge] = inside[edge[1]] = True
    return tree
