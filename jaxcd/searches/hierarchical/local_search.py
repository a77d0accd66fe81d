"""Local search for a hierarchy.

Few neighbours of a graph are in the class, so a climb may break its conditions at first, and pays
more and more for each. Only members of the class are entered.
"""

from collections.abc import Hashable, Iterable
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from jaxcd.graphs.bitsets import Parents, as_matrix, equivalent, from_matrix
from jaxcd.graphs.graph import Graph
from jaxcd.graphs.hierarchy import Hierarchy, twins
from jaxcd.runtime import costs, dispatch
from jaxcd.searches import clusterings
from jaxcd.searches.climbing import attempts, climb
from jaxcd.searches.hierarchical import agglomeration, guesses, moves
from jaxcd.searches.hierarchical.hierarchies import HierarchySpace
from jaxcd.searches.hierarchical.templates import signature
from jaxcd.sem.estimation import dag_parameters
from jaxcd.sem.path_model import PathModel

# The neighbours of each kind in a round. A round that gains nothing is followed by a wider one.
_WIDTHS = (2, 6, 16)
# In units of BIC. A rough fit that trails by more gets no closer look, and a climb no widest round.
_HOPELESS = 10.0
_SHAKES = 4
_LARGE = 40
# The climbs from shaken graphs that may fail in a row.
_PATIENCE = 17
# The price of a broken condition in each stage of a climb, in units of log n.
_FINES = (0.5, 4.0, 1e9)
# A breach of the user's knowledge is never worth its gain in fit.
_KNOWLEDGE_FINE = 1e12
_RIDGE = 1e-4


class _Point(NamedTuple):
    parents: Parents
    score: float
    faults: int
    breaches: int

    @property
    def is_member(self) -> bool:
        return not (self.faults or self.breaches)

    def merit(self, fine: float) -> float:
        return self.score + fine * self.faults + _KNOWLEDGE_FINE * self.breaches


def run(space: HierarchySpace, num_starts: int, given: Graph | None = None) -> None:
    """Climb from the best few starts, and then from random changes to the best graph."""
    climbs = _Climbs(space)
    sample = space.problem.correlation
    most = space.layout(1).num_latents
    partitions = clusterings.starts(sample, 2, min(most, space.max_latents), space.grouping)
    graphs = [
        moves.from_clusters(labels, clusterings.tree(sample, labels)) for labels in partitions
    ]
    if space.problem.num_measured > _LARGE:
        # The other starts take long, so these go first, as an answer for when time runs out.
        for graph in graphs:
            climbs.visit([graph])
    graphs += agglomeration.starts(space.problem, space.max_latents, space.monitor)
    if given:
        graphs.append(from_matrix(given.to_adjacency(space.problem.covariance.names)))
    starts = {round(point.merit(0), 1): point for point in climbs.visit(graphs)}.values()
    for start in sorted(starts, key=lambda point: point.merit(0))[:num_starts]:
        climbs.ascend(start)
    if space.monitor.best == np.inf:
        return

    def leader() -> Parents:
        return space.unstacked(space.leaderboard.entries[0].parents)[0]

    for idle in attempts(lambda: space.monitor.best, _PATIENCE * (num_starts > 1)):
        # The best graph outside the class is often fewer moves from the answer than the leader.
        origin = climbs.lowest_summit() if idle % 2 else leader()
        climbs.ascend(climbs.shaken(origin))
    climbs.climb(climbs.visit([leader()])[0], _FINES[-1])


class _Climbs:
    def __init__(self, space: HierarchySpace) -> None:
        self._space, self._generator = space, space.generator
        self._size = space.problem.num_measured
        self._summits: list[_Point] = []
        self._scores: dict[Hashable, float] = {}
        self._entered: set[Hashable] = set()
        self._positions: dict[Parents, np.ndarray] = {}

    def ascend(self, point: _Point) -> None:
        """Climb under rising fines, until the graph is in the class."""
        for fine in _FINES:
            point = self.climb(point, fine * self._space.problem.log_samples)
            self._summits.append(point)
            # Mending its faults would only cost more.
            if not point.faults or point.score > self._space.monitor.best:
                break

    def lowest_summit(self) -> Parents:
        """The best graph at which a climb has ended, at a moderate fine."""
        fine = self._space.problem.log_samples
        return min(self._summits, key=lambda point: point.merit(fine)).parents

    def shaken(self, graph: Parents) -> _Point:
        """The graph after a few moves, each among the best of a random kind."""
        for _ in range(_SHAKES):
            streams = list(self._near(graph).kinds())
            stream = filter(self._allowed, streams[self._generator.integers(len(streams))])
            graph = next(islice(stream, int(self._generator.integers(3)), None), graph)
        return self.visit([graph])[0]

    def _near(self, graph: Parents) -> moves.Neighbourhood:
        parents = equivalent(graph, twins(graph, self._size), self._generator)
        return moves.Neighbourhood(self._space.problem, parents, self._expected(graph))

    def climb(self, start: _Point, fine: float) -> _Point:
        """Take the best neighbour until several ever wider rounds bring none that is better."""

        def best_neighbour(current: _Point, idle: int) -> _Point:
            near = self._near(current.parents)
            width, graphs = _WIDTHS[idle], [near.parents]
            for stream in near.kinds():
                allowed = filter(self._allowed, stream)
                if fine > space.problem.log_samples or current.breaches or space.grouping:
                    pool = list(islice(allowed, 4 * width))
                    space.monitor.charge(len(pool) * costs.NODE_CHECKED * len(near.parents))
                    graphs += sorted(pool, key=lambda graph: self._rank(graph, current))[:width]
                else:
                    graphs += islice(allowed, width)
            return min(self.visit(graphs, near, merit(current)), key=merit)

        def patience(current: _Point) -> int:
            return len(_WIDTHS) - int(current.score > space.monitor.best + _HOPELESS)

        space, merit = self._space, partial(_Point.merit, fine=fine)
        return list(climb(start, best_neighbour, merit, patience))[-1]

    def visit(
        self,
        graphs: Iterable[Parents],
        near: moves.Neighbourhood | None = None,
        rival: float = np.inf,
    ) -> list[_Point]:
        """Score the graphs, and enter those of the class. Each is fitted once."""
        found = [Hierarchy(graph, self._size).minimal() for graph in dict.fromkeys(graphs)]
        self._space.monitor.charge(sum(len(one.parents) for one in found) * costs.NODE_VISITED)
        keys = [signature(hierarchy) for hierarchy in found]
        points = [_Point(one.parents, np.nan, *self._faults(one)) for one in found]
        fresh: dict[Hashable, _Point] = {}
        for key, point in zip(keys, points, strict=True):
            if key not in self._scores or (point.is_member and key not in self._entered):
                fresh[key] = min(fresh.get(key, point), point, key=lambda other: other.faults)
        if fresh:
            member = np.array([point.is_member for point in fresh.values()])
            self._scores.update(
                zip(fresh, self._fit(list(fresh.values()), member, near, rival), strict=True)
            )
            self._entered.update(key for key, inside in zip(fresh, member, strict=True) if inside)
        return [p._replace(score=self._scores[key]) for key, p in zip(keys, points, strict=True)]

    def _fit(
        self,
        points: list[_Point],
        member: np.ndarray,
        near: moves.Neighbourhood | None,
        rival: float,
    ) -> np.ndarray:
        """One rough run for all, and a closer look at the best inside and outside the class."""
        parents = self._space.stacked([point.parents for point in points])
        guess = (
            guesses.carried_over(near.parents, near.expected, parents).__getitem__ if near else None
        )
        fitted = self._space.fit_graphs(
            parents, costs.FROM_GUESS if near else costs.FROM_SCRATCH, guess
        )
        order, position = np.argsort(fitted.score), fitted.optima.position
        inside = member[order]
        members, others = order[inside], order[~inside]
        best = np.concatenate([members[:2], others[:2]])
        if len(best := best[fitted.score[best] < rival + _HOPELESS]):
            closer = self._space.fit_graphs(
                parents[best], costs.CLOSER_LOOK, position[best].__getitem__
            )
            for whole, part in zip(
                [*fitted.optima, *fitted[2:]], [*closer.optima, *closer[2:]], strict=True
            ):
                whole[best] = part
        self._positions |= {points[index].parents: position[index].copy() for index in best}
        self._space.keep(dispatch.take(fitted, member))
        return fitted.score

    def _allowed(self, graph: Parents) -> bool:
        small = len(graph) - self._size <= self._space.max_latents + 1
        return small and not any(Hierarchy(graph, self._size).triangles())

    def _rank(self, graph: Parents, current: _Point) -> tuple[int, bool]:
        faults, breaches = self._faults(Hierarchy(graph, self._size))
        return breaches, faults > max(current.faults - 1, 0)

    def _faults(self, hierarchy: Hierarchy) -> tuple[int, int]:
        """The conditions of the class that a graph breaks, and its breaches of the knowledge."""
        faults = len(list(hierarchy.violations())) + (hierarchy.skeleton() is not hierarchy)
        faults += len(hierarchy.parents) - self._size > self._space.max_latents
        if not self._space.grouping:
            return faults, 0
        loadings = as_matrix(hierarchy.parents)[self._size :, : self._size].T
        return faults, int(self._space.grouping.breaches(loadings))

    def _expected(self, graph: Parents) -> np.ndarray:
        parents = self._space.stacked([graph])
        layout = self._space.layout(parents.shape[2])
        if len(self._positions.get(graph, ())) != layout.size:
            self._positions[graph] = self._space.fit_graphs(
                parents, costs.FROM_SCRATCH
            ).optima.position[0]
        position = self._positions[graph][None]
        weights, variance = dag_parameters(layout, parents, position, len(graph))
        model = PathModel.of_dag(weights != 0, weights, variance + _RIDGE)
        return model.completed(self._space.problem.correlation)
