"""Starting graphs, built from the bottom up by testing ranks.

If a cover of r latents is the only way out for some subtrees, their measured variables have
rank r with all the others. Subtrees are joined at the lowest rank that passes a chi-square test.
"""

from collections.abc import Iterator
from functools import cache
from itertools import combinations
from math import comb

import numpy as np

from jaxcd.bitsets import Parents, as_set, members
from jaxcd.engine.problem import Problem
from jaxcd.searches.monitor import Monitor
from jaxcd_kernels.bounds import rank_bounds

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
        monitor.work += 1e-4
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
        parents = [0] * size
        # The top unit of each subtree, with the columns below it, and those of its first child.
        below = {1 << node: 1 << node for node in range(size)}
        first: dict[int, int] = {}
        rank = 1
        while rank <= 3 and comb(len(below), rank + 1) <= _MOST_TESTS:
            groups = [
                (excess(columns)[rank - 1], group, columns)
                for count in range(2, rank + 2)
                for group in combinations(below, count)
                if sum(group).bit_count() > rank >= max(map(int.bit_count, group)) - 1
                if excess(columns := sum(map(below.__getitem__, group)))[rank] < leniency
            ]
            if not groups:
                rank += 1
                continue
            # Weak variables pass any test, so the group that most needs its rank goes first.
            _, group, columns = max(groups)
            siblings = (
                unit
                for unit in group
                if unit in first and unit.bit_count() == rank
                if excess(columns ^ first[unit])[rank] < leniency
            )
            home = next(siblings, as_set(range(len(parents), len(parents) + rank)))
            if home.bit_length() - size >= max_latents + (len(group) == len(below)):
                break
            parents += [0] * (home.bit_length() - len(parents))
            first.setdefault(home, below[group[0]])
            for unit in group:
                del below[unit]
            for node in members(sum(group) & ~home):
                parents[node] = home
            below[home], rank = columns, 1
        yield from _rooted(
            parents, sum(below), [unit for unit in below if unit in first], size + max_latents
        )


def _rooted(parents: list[int], tops: int, covers: list[int], most: int) -> Iterator[Parents]:
    """The ways to join the subtrees that are left: under one of them, or under a new cover."""
    for home in [*covers, 1 << len(parents), 3 << len(parents)]:
        graph = parents + [0] * (home.bit_length() - len(parents))
        for node in members(tops & ~home):
            graph[node] = home
        if len(graph) <= most and (tops & ~home).bit_count() > (home not in covers):
            yield tuple(graph)
