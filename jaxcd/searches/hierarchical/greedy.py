"""Local search for a hierarchy.

Few neighbours of a graph are in the class, so a climb may break its conditions at first, and pays
more and more for each. Only members of the class are entered.
"""

from collections.abc import Hashable, Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np

from jaxcd.bitsets import Parents, as_matrix, equivalent, from_matrix
from jaxcd.engine import driver
from jaxcd.engine.restarts import Effort
from jaxcd.graph import Graph
from jaxcd.hierarchy import Hierarchy, twins
from jaxcd.searches import clusterings
from jaxcd.searches.hierarchical import agglomeration, guesses, moves
from jaxcd.searches.hierarchical.board import Board
from jaxcd.searches.hierarchical.templates import signature
from jaxcd_kernels.layout import path_model

_GLANCE = Effort(1, 0, 1, 3e-3, 0)
_CARRIED = Effort(0, 0, 0, 3e-3, 0)
_EFFORT = Effort(2, 0, 2, 1e-3, 200)
_GAIN = 0.01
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


def run(board: Board, seed: int, num_starts: int, given: Graph | None = None) -> None:
    """Climb from the best few starts, and then from random changes to the best graph."""
    board.monitor.stage = "local search"
    climber = _Climber(board, np.random.default_rng(seed))
    sample = board.problem.correlation
    most = board.layout(1).num_latents
    partitions = clusterings.starts(sample, 2, min(most, board.max_latents), board.grouping)
    graphs = [
        moves.from_clusters(labels, clusterings.tree(sample, labels)) for labels in partitions
    ]
    if board.problem.num_measured > _LARGE:
        # The other starts take long, so these go first, as an answer for when time runs out.
        for graph in graphs:
            climber.visit([graph])
    graphs += agglomeration.starts(board.problem, board.max_latents, board.monitor)
    if given:
        graphs.append(from_matrix(given.to_adjacency(board.problem.covariance.names)))
    starts = {round(point.merit(0), 1): point for point in climber.visit(graphs)}.values()
    for start in sorted(starts, key=lambda point: point.merit(0))[:num_starts]:
        climber.ascend(start)
    if board.monitor.best == np.inf:
        return
    idle = 0
    while num_starts > 1 and idle < _PATIENCE:
        before = board.monitor.best
        # The best graph outside the class is often fewer moves from the answer than the leader.
        origin = climber.lowest_summit() if idle % 2 else board.leader.parents
        climber.ascend(climber.shaken(origin))
        idle = 0 if board.monitor.best < before - _GAIN else idle + 1
    climber.climb(climber.visit([board.leader.parents])[0], _FINES[-1])


class _Climber:
    def __init__(self, board: Board, generator: np.random.Generator) -> None:
        self._board, self._generator = board, generator
        self._size = board.problem.num_measured
        self._summits: list[_Point] = []
        self._scores: dict[Hashable, float] = {}
        self._entered: set[Hashable] = set()
        self._positions: dict[Parents, np.ndarray] = {}

    def ascend(self, point: _Point) -> None:
        """Climb under rising fines, until the graph is in the class."""
        for fine in _FINES:
            point = self.climb(point, fine * self._board.problem.log_samples)
            self._summits.append(point)
            # Mending its faults would only cost more.
            if not point.faults or point.score > self._board.monitor.best:
                break

    def lowest_summit(self) -> Parents:
        """The best graph at which a climb has ended, at a moderate fine."""
        fine = self._board.problem.log_samples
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
        return moves.Neighbourhood(self._board.problem, parents, self._expected(graph))

    def climb(self, current: _Point, fine: float) -> _Point:
        """Take the best neighbour until several ever wider rounds bring none that is better."""
        idle = 0
        while idle < len(_WIDTHS) - (current.score > self._board.monitor.best + _HOPELESS):
            near = self._near(current.parents)
            width, graphs = _WIDTHS[idle], [near.parents]
            for stream in near.kinds():
                allowed = (graph for graph in stream if self._allowed(graph))
                if (
                    fine > self._board.problem.log_samples
                    or current.breaches
                    or self._board.grouping
                ):
                    pool = list(islice(allowed, 4 * width))
                    self._board.monitor.charge(len(pool) * 1e-5 * len(near.parents))
                    graphs += sorted(pool, key=lambda g: self._rank(g, current))[:width]
                else:
                    graphs += islice(allowed, width)
            best = min(
                self.visit(graphs, near, current.merit(fine)), key=lambda point: point.merit(fine)
            )
            if best.merit(fine) < current.merit(fine) - _GAIN:
                current, idle = best, 0
            else:
                idle += 1
        return current

    def visit(
        self,
        graphs: Iterable[Parents],
        near: moves.Neighbourhood | None = None,
        rival: float = np.inf,
    ) -> list[_Point]:
        """Score the graphs, and enter those of the class. Each is fitted once."""
        found = [Hierarchy(graph, self._size).minimal() for graph in dict.fromkeys(graphs)]
        self._board.monitor.charge(sum(len(one.parents) for one in found) * 4e-5)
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
        parents = self._board.stacked([point.parents for point in points])
        guess = guesses.carried_over(near.parents, near.expected, parents) if near else None
        fitted = self._board.fit(parents, _CARRIED if near else _GLANCE, guess)
        order = np.argsort(fitted.score)
        best = np.concatenate([order[member[order]][:2], order[~member[order]][:2]])
        if len(best := best[fitted.score[best] < rival + _HOPELESS]):
            closer = self._board.fit(parents[best], _EFFORT, fitted.position[best])
            for whole, part in zip(fitted, closer, strict=True):
                whole[best] = part
        self._positions |= {points[index].parents: fitted.position[index].copy() for index in best}
        self._board.keep(parents[member], driver.take(fitted, member))
        return fitted.score

    def _allowed(self, graph: Parents) -> bool:
        small = len(graph) - self._size <= self._board.max_latents + 1
        return small and not any(Hierarchy(graph, self._size).triangles())

    def _rank(self, graph: Parents, current: _Point) -> tuple[int, bool]:
        faults, breaches = self._faults(Hierarchy(graph, self._size))
        return breaches, faults > max(current.faults - 1, 0)

    def _faults(self, hierarchy: Hierarchy) -> tuple[int, int]:
        """The conditions of the class that a graph breaks, and its breaches of the knowledge."""
        faults = len(list(hierarchy.violations())) + (hierarchy.skeleton() is not hierarchy)
        faults += len(hierarchy.parents) - self._size > self._board.max_latents
        if not self._board.grouping:
            return faults, 0
        loadings = as_matrix(hierarchy.parents)[self._size :, : self._size].T
        return faults, int(self._board.grouping.breaches(loadings))

    def _expected(self, graph: Parents) -> np.ndarray:
        parents = self._board.stacked([graph])
        layout = self._board.layout(parents.shape[2])
        if len(self._positions.get(graph, ())) != layout.size:
            self._positions[graph] = self._board.fit(parents, _GLANCE).position[0]
        position = self._positions[graph][None]
        weights, variance = driver.call(path_model, (layout,), parents[0, :, :, None], position.T)
        size = len(graph)
        return moves.expected_covariance(
            self._board.problem.correlation, weights[:size, :size, 0], variance[:size, 0]
        )
