"""The neighbours of a fitted hierarchy, the most promising of each kind first.

Moves act on *units*: a measured variable, or latents that share their parents and children. They
are ranked from the covariance of all nodes given the data, as in structural EM. They may leave
the class, and full fits judge them.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import combinations

import numpy as np

from jaxcd.data.definiteness import standardise
from jaxcd.graphs.bitsets import (
    Parents,
    adopted,
    as_matrix,
    from_matrix,
    is_acyclic,
    members,
    replaced,
    transposed,
    turned,
    union,
    without,
)
from jaxcd.graphs.hierarchy import twins
from jaxcd.likelihood.problem import Problem
from jaxcd.searches import order_search
from jaxcd_kernels.dag.regression import regress


class Neighbourhood:
    """The moves from one graph, as a ranked stream for each kind."""

    def __init__(self, problem: Problem, parents: Parents, expected: np.ndarray) -> None:
        self.parents, self.expected = parents, expected
        self._size, self._children = problem.num_measured, transposed(parents)
        self._latents = twins(parents, self._size)
        self._units = [1 << node for node in range(self._size)] + self._latents
        self._homes = sorted({*filter(None, parents), *self._latents})
        correlation = order_search.shrunk(expected)
        scores = order_search.Families(correlation, problem.num_samples, problem.log_samples)
        self._local = cache(lambda node, causes: scores.toggles(node, causes)[0])
        residuals = (
            np.eye(len(parents)) - regress(correlation, correlation, as_matrix(parents).T)[0]
        )
        #: The correlations of the nodes' noises, which a right model makes zero.
        self._misfit = standardise(residuals @ correlation @ residuals.T)

    def kinds(self) -> Iterator[Iterator[Parents]]:
        """The streams. Their graphs are acyclic, and each latent has two children or more."""
        leaves, latents = self._units[: self._size], self._latents
        streams = [
            self._ranked(self._rehomed(leaves)),
            self._ranked(self._rehomed(latents)),
            self._ranked(self._toggled(leaves)),
            self._ranked(self._toggled(latents)),
            self._ranked(self._swapped()),
            self._ranked(self._reversals()),
            self._splits(),
            self._peelings(),
            self._nestings(),
            self._grown(),
            self._shrunk(),
            self._dissolved(),
            self._merges(),
        ]
        return (filter(None, map(self._tidy, stream)) for stream in streams)

    def _tidy(self, parents: Parents) -> Parents | None:
        """Remove the latents that have fewer than two children."""
        children = transposed(parents)
        for node in range(self._size, len(parents)):
            if children[node].bit_count() < 2:
                return self._tidy(replaced(parents, 1 << node, parents[node]))
        return parents if all(parents[: self._size]) and is_acyclic(parents) else None

    def _ranked(self, graphs: Iterable[Parents]) -> Iterator[Parents]:
        def change(graph: Parents) -> float:
            pairs = enumerate(zip(graph, self.parents, strict=True))
            return sum(
                self._local(n, new) - self._local(n, old) for n, (new, old) in pairs if new != old
            )

        yield from sorted(graphs, key=change)

    def _rehomed(self, movers: list[int]) -> Iterator[Parents]:
        for unit in movers:
            for home in self._homes:
                if home != union(self.parents, unit) and not home & unit:
                    yield adopted(self.parents, unit, home)

    def _toggled(self, movers: list[int]) -> Iterator[Parents]:
        for unit in movers:
            for other in self._latents:
                if other != unit:
                    yield adopted(self.parents, unit, union(self.parents, unit) ^ other)

    def _swapped(self) -> Iterator[Parents]:
        for first, second in combinations(range(self._size), 2):
            graph = list(self.parents)
            if graph[first] != graph[second]:
                graph[first], graph[second] = graph[second], graph[first]
                yield tuple(graph)

    def _reversals(self) -> Iterator[Parents]:
        for cause in self._latents:
            for effect in self._latents:
                if union(self.parents, effect) & cause:
                    yield turned(self.parents, cause, effect)

    def _groups(self) -> list[tuple[int, int]]:
        """Each home with some of its children whose noises go together, the strongest first."""
        found = set()
        for home in self._homes:
            family = [unit for unit in self._units if union(self.parents, unit) == home]
            found |= {(home, first | second) for first, second in combinations(family, 2)}
            if len(family) > 3:
                leads = [members(unit)[0] for unit in family]
                block = self._misfit[np.ix_(leads, leads)]
                near = np.abs(self._misfit[leads]) @ np.abs(self._misfit[leads]).T
                for view in (np.linalg.eigh(block)[1][:, -1], *near):
                    ranked = [family[index] for index in np.argsort(-view)]
                    found |= {(home, sum(ranked[:cut])) for cut in range(3, len(family))}

        def strength(group: int) -> float:
            index = list(members(group))
            top = np.linalg.eigvalsh(self._misfit[np.ix_(index, index)])[-1]
            return (top - 1) / (len(index) - 1) ** 0.5

        return sorted(found, key=lambda pair: (-strength(pair[1]), pair))

    def _splits(self) -> Iterator[Parents]:
        """New latents between a home and some of its children."""
        for home, group in self._groups():
            for count in range(1, 3):
                if count < group.bit_count():
                    new = ((1 << count) - 1) << len(self.parents)
                    yield (*adopted(self.parents, group, new), *[home] * count)

    def _peelings(self) -> Iterator[Parents]:
        """One latent leaves a unit, to stand between it and its parents, with a child or two.

        A unit that is too large leaves no misfit, so the children are ranked by how well their
        parts in the unit line up with the parents'.
        """
        found = []
        for unit in (unit for unit in self._latents if unit.bit_count() > 1):
            inside, above = list(members(unit)), union(self.parents, unit)
            root = np.linalg.cholesky(self.expected[np.ix_(inside, inside)])
            parts = np.linalg.solve(root, self.expected[inside])
            parts /= np.linalg.norm(parts, axis=0) + 1e-12
            family = [other for other in self._units if union(self.parents, other) == unit]
            for group in map(sum, (*combinations(family, 1), *combinations(family, 2))):
                if (above | group).bit_count() > 1:
                    values = np.linalg.svd(parts[:, list(members(above | group))], compute_uv=False)
                    found.append((values[1], unit, above, group))
        for _, unit, above, group in sorted(found):
            new = unit & -unit
            graph = tuple(causes & ~new for causes in self.parents)
            yield adopted(adopted(graph, group | unit, new), new, above)

    def _nestings(self) -> Iterator[Parents]:
        """A further parent for some children of a home."""
        for home, group in self._groups():
            if group.bit_count() > 2:
                yield (*adopted(self.parents, group, home | 1 << len(self.parents)), 0)

    def _grown(self) -> Iterator[Parents]:
        """One latent more in a unit, first where its children's noises go together."""

        def misfit(unit: int) -> float:
            index = list(members(union(self._children, unit)))
            # Turning its edges can leave a unit without children.
            return -np.linalg.eigvalsh(self._misfit[np.ix_(index, index)]).max(initial=0)

        for unit in sorted(self._latents, key=misfit):
            new = 1 << len(self.parents)
            wider = (causes | new if causes & unit else causes for causes in self.parents)
            yield (*wider, union(self.parents, unit))

    def _shrunk(self) -> Iterator[Parents]:
        """One latent less in a unit."""
        yield from (
            without(self.parents, unit & -unit) for unit in self._latents if unit & unit - 1
        )

    def _dissolved(self) -> Iterator[Parents]:
        """A unit goes, and its parents or one of its children take its place. Small units first."""
        for unit in sorted(self._latents, key=lambda unit: union(self._children, unit).bit_count()):
            above = union(self.parents, unit)
            if above:
                yield replaced(self.parents, unit, above)
            for heir in self._latents:
                if union(self.parents, heir) & unit:
                    raised = adopted(self.parents, heir, union(self.parents, heir) & ~unit | above)
                    yield replaced(raised, unit, heir)

    def _merges(self) -> Iterator[Parents]:
        """Two units become one, as large as either or as both."""

        def closeness(pair: tuple[int, int]) -> float:
            block = self.expected[np.ix_(members(pair[0]), members(pair[1]))]
            shared = union(self._children, pair[0]) & union(self._children, pair[1])
            return np.linalg.norm(block, 2) + bool(shared)

        for pair in sorted(combinations(self._latents, 2), key=closeness, reverse=True):
            both = sum(pair)
            above = union(self.parents, both) & ~both
            joined = tuple(causes | both if causes & both else causes for causes in self.parents)
            joined = adopted(joined, both, above)
            yield without(joined, min(pair, key=int.bit_count))
            yield joined


def from_clusters(labels: np.ndarray, dag: np.ndarray) -> Parents:
    """The graph of a 1-factor structure."""
    size = len(labels)
    leaves = (1 << size + int(label) for label in labels)
    return (*leaves, *(causes << size for causes in from_matrix(dag)))
