"""Starting graphs, built from the bottom up by testing ranks.

If a cover of r latents is the only way out for some subtrees, their measured variables have
rank r with all the others. Subtrees are joined at the lowest rank that passes a chi-square test.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import combinations
from math import comb

import numpy as np

from jaxcd.graphs.bitsets import Parents, as_set, members
from jaxcd.likelihood.problem import Problem
from jaxcd.runtime import costs
from jaxcd.searches.monitor import Monitor
from jaxcd_kernels.sem.bounds import rank_bounds

# A test passes within this many standard deviations. Each gives other starts.
_LENIENCIES = (1.5, 3.0, 6.0)
_MOST_TESTS = 20_000


def starts(problem: Problem, max_latents: int, monitor: Monitor) -> Iterator[Parents]:
    """Trees of covers, some of which may lie outside the class."""
    size, sample = problem.num_measured, problem.correlation
    precision = np.linalg.inv(sample)

    @cache
    def excess(columns: int) -> np.ndarray:
        """For each rank, the normal score of the chi-square that it leaves."""
        monitor.charge(costs.RANK_TEST)
        cells = np.ix_(members(columns), members(columns))
        # The inverse of this product has the eigenvalues 1 - rho**2.
        root = np.linalg.cholesky(sample[cells])
        squares = 1 - 1 / np.linalg.eigvalsh(root.T @ precision[cells] @ root)
        chi_square = problem.num_samples * rank_bounds(np.diag(np.sqrt(np.abs(squares))))
        rank = np.arange(len(root))
        freedom = (len(root) - rank) * (size - len(root) - rank)
        score = 2**0.5 * (np.sqrt(chi_square) - np.sqrt(np.maximum(freedom, 0)))
        return np.append(np.where(freedom > 0, score, np.inf), np.inf)

    for leniency in _LENIENCIES:
        forest = _Forest(size, excess, leniency)
        while forest.adopt() or forest.join(max_latents - 1):
            pass
        yield from _rooted(forest.parents, sum(forest.below), forest.covers(), size + max_latents)


class _Forest:
    def __init__(self, size: int, excess: Callable[[int], np.ndarray], leniency: float) -> None:
        self._size, self._excess, self._leniency = size, excess, leniency
        self.parents = [0] * size
        #: The top unit of each subtree, with the columns below it.
        self.below = {1 << node: 1 << node for node in range(size)}
        self._first_child: dict[int, int] = {}

    def covers(self) -> list[int]:
        return [unit for unit in self.below if unit in self._first_child]

    def adopt(self) -> bool:
        """Give a cover a subtree that can stand in for its first child."""
        options = []
        for cover in self.covers():
            for unit in self.below.keys() - {cover}:
                columns = self.below[cover] | self.below[unit]
                both = (columns, columns ^ self._first_child[cover])
                options.append((max(self._excess(c)[cover.bit_count()] for c in both), cover, unit))
        score, cover, unit = min(options, default=(np.inf, 0, 0))
        if score < self._leniency:
            self._attach(cover, [unit])
        return bool(score < self._leniency)

    def join(self, max_latents: int) -> bool:
        """Put a new cover, as small as passes, over some subtrees."""
        for rank in range(1, min(3, max_latents + self._size - len(self.parents)) + 1):
            if comb(len(self.below), rank + 1) > _MOST_TESTS:
                break
            groups = [
                (self._excess(columns)[rank - 1], group)
                for count in range(2, rank + 2)
                for group in combinations(self.below, count)
                if sum(group).bit_count() > rank
                if self._excess(columns := sum(map(self.below.__getitem__, group)))[rank]
                < self._leniency
            ]
            if groups:
                # Weak variables pass any test, so the group that most needs its rank goes first.
                group = max(groups)[1]
                cover = as_set(range(len(self.parents), len(self.parents) + rank))
                self.parents += [0] * rank
                self.below[cover], self._first_child[cover] = 0, self.below[group[0]]
                self._attach(cover, group)
                return True
        return False

    def _attach(self, cover: int, units: Iterable[int]) -> None:
        for unit in units:
            self.below[cover] |= self.below.pop(unit)
            for node in members(unit):
                self.parents[node] = cover


def _rooted(parents: list[int], tops: int, covers: list[int], most: int) -> Iterator[Parents]:
    """The ways to join the subtrees that are left: under one of them, or under a new cover."""
    for home in [*covers, 1 << len(parents), 3 << len(parents)]:
        graph = parents + [0] * (home.bit_length() - len(parents))
        for node in members(tops & ~home):
            graph[node] = home
        if len(graph) <= most and (tops & ~home).bit_count() > (home not in covers):
            yield tuple(graph)
