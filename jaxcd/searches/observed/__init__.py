"""DAGs without latents."""

import math

import numpy as np

from jaxcd.errors import DataError, listing
from jaxcd.graphs.bitsets import Parents, ancestry, as_matrix
from jaxcd.graphs.equivalence import class_keys
from jaxcd.graphs.graph import Graph
from jaxcd.graphs.identification import NEAR_TIE, settled
from jaxcd.likelihood.problem import Problem
from jaxcd.runtime import costs
from jaxcd.searches import annealing
from jaxcd.searches.finalists import Finalist
from jaxcd.searches.model_class import ModelClass, Options
from jaxcd.searches.monitor import Monitor
from jaxcd.searches.observed import dynamic_programming, nominal_families
from jaxcd.sem import estimation

_RESTARTS = 200
_SAME = 1e-5
_MOST_TIES = 200
# Above this many columns, ``auto`` stays with the answer of local search.
_QUICK_PROOF = 24


class ObservedSearch(ModelClass[tuple[Parents, float]]):
    """Local search over orders, and dynamic programming. An entry is a DAG and its local scores."""

    methods = ("auto", "exact", "greedy")

    def __init__(self, original: Problem, monitor: Monitor, options: Options) -> None:
        # Many of the best DAGs are equivalent.
        super().__init__(original, monitor, options, 20 * (options.top + 1))
        problem, table = self.problem, self.problem.covariance
        masks = options.knowledge.edge_rules(table.columns, list(table.indicators))
        # The data say nothing of an edge between columns that were never seen together.
        ends = tuple(table.owners[np.argwhere(table.unseen).T])
        masks.allowed[ends] = masks.required[ends]
        self._families = nominal_families.of(problem, masks)
        # The score is this plus the sum of the local scores, which are zero without an edge.
        alone = estimation.of_graph(problem, Graph([]))
        prior = alone.model.cost(problem.prior)
        self._offset = float(problem.bic(alone.discrepancy, alone.dimension) + prior)
        monitor.prove(float(problem.bic(0.0, alone.dimension) + prior))

    def budgets(self) -> tuple[float, float]:
        """Before a proof, a brief search supplies an answer in case time runs out."""
        size, nominals = self._families.size, len(self.problem.covariance.indicators)
        capped = (self._families.caps < size - 1).any()
        if self.method == "exact":
            if capped:
                raise DataError(
                    "Exact search needs more rows than columns, in which no experiment set a "
                    "given variable. Use method='greedy'."
                )
            dynamic_programming.check_size(size, nominals)
        small = not capped and size <= _QUICK_PROOF and nominals <= dynamic_programming.MAX_NOMINAL
        quick = self.method == "auto" and small and dynamic_programming.fits_in_memory(size)
        local = costs.OBSERVED_SEARCH_PER_PAIR * size**2
        return (0.1 * local, math.inf) if quick or self.method == "exact" else (local, 0)

    def search_locally(self) -> None:
        """Local search, restarted from random changes to the best order."""
        charged, order = 0.0, None
        if given := self.options.start:
            ancestors = ancestry(given.to_adjacency(self.problem.covariance.columns))
            order = np.argsort(ancestors.sum(0), kind="stable").tolist()
        for found in annealing.search(self._families, self.generator, _RESTARTS, order):
            self._enter([(found.parents, found.score)])
            self.monitor.charge(self._families.work - charged, 1)
            charged = self._families.work

    def prove(self) -> None:
        """Dynamic programming over subsets."""
        self.monitor.stage = "dynamic programming"
        self.monitor.charge(0)
        self._enter([dynamic_programming.best_dag(self._families, self.monitor)])
        self.leaderboard.close_gap()

    def best_graph(self) -> Graph:
        """The best DAG so far."""
        return self._graph(as_matrix(self.leaderboard.entries[0][0]))

    def finalists(self, pearson: Problem) -> list[Finalist]:
        """The best DAG, and the best others seen, its neighbours among them."""
        (winner, score), top = self.leaderboard.entries[0], self.options.top
        changes = np.array([self._families.toggles(*family)[1] for family in enumerate(winner)])
        np.fill_diagonal(changes, np.inf)
        count = max(4 * top, min((changes < NEAR_TIE).sum(), _MOST_TIES))
        best = np.argsort(changes, axis=None)[: min(count, changes.size - len(changes))]
        moves = [[divmod(flat, len(winner))] for flat in best.tolist()]
        # A reversal is often the nearest rival, and decides whether an arrow is shown.
        turns = np.where(as_matrix(winner), np.abs(changes + changes.T), 0)
        near = np.argwhere((turns > _SAME) & (turns < 2 * NEAR_TIE)).tolist()
        rivals = []
        for toggles in (*moves, *([(a, b), (b, a)] for a, b in near)):
            rival = list(winner)
            for node, other in toggles:
                rival[node] ^= 1 << other
            if self._families.permits(tuple(rival)):
                rivals.append((tuple(rival), score + sum(changes[toggle] for toggle in toggles)))
        self._enter(rivals)

        classes: dict[bytes, Parents] = {}
        table = self.problem.covariance
        told = settled(table.targets, table.columns)
        for dag, value in self.leaderboard.entries:
            if len(classes) <= top or value < score + NEAR_TIE:
                classes.setdefault(class_keys(as_matrix(dag)[None], told).tobytes(), dag)
        graphs = [self._graph(as_matrix(dag)) for dag in classes.values()]
        self.further_ties = graphs[top + 1 :]
        return [
            self.finalist(graph, estimation.of_graph(self.original, graph), pearson)
            for graph in graphs[: top + 1]
        ]

    def remark(self) -> str:
        """Which variables have as many parents as so few rows allow."""
        names, caps = self.problem.covariance.columns, self._families.caps
        counts = map(int.bit_count, self.leaderboard.entries[0][0])
        full = [name for name, count, cap in zip(names, counts, caps, strict=True) if count >= cap]
        return f"With so few rows, the cap on parents binds for {listing(full)}." * bool(full)

    def _enter(self, entries: list[tuple[Parents, float]]) -> None:
        scores = np.array([score for _, score in entries])
        # Equivalent DAGs differ by rounding, which must not decide between them.
        self.leaderboard.enter(
            scores.round(6),
            self._offset + scores,
            lambda best: ((entries[index][0], entries[index]) for index in best),
        )

    def _graph(self, adjacency: np.ndarray) -> Graph:
        edges = Graph.from_adjacency(adjacency, self.problem.covariance.columns).edges
        return Graph(edges, measured=self.original.covariance.columns)
