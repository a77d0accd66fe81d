"""The best DAG without latents."""

import math

import numpy as np
from jaxtyping import Bool

from jaxcd import families
from jaxcd.bitsets import ancestry, as_matrix
from jaxcd.engine.problem import Problem
from jaxcd.equivalence import class_keys
from jaxcd.graph import Graph
from jaxcd.outline import NEAR_TIE
from jaxcd.searches import nominal_families, subsets
from jaxcd.searches.contest import Rules
from jaxcd.searches.enumeration import distinct_rows
from jaxcd.searches.finalists import Finalist
from jaxcd.searches.monitor import Monitor
from jaxcd.sem import estimation

_RESTARTS = 200
_SAME = 1e-5


class Search:
    """The DAGs seen so far, over the variables in an order that the data decide."""

    def __init__(self, original: Problem, monitor: Monitor, rules: Rules) -> None:
        self._original, self._monitor, self._top = original, monitor, rules.top
        problem = self._problem = original.sorted()[0]
        self._names = problem.covariance.columns
        masks = rules.knowledge.edge_rules(self._names, list(problem.covariance.indicators))
        # The data say nothing of an edge between columns that were never seen together.
        for pair in problem.covariance.unseen_pairs:
            ends = problem.covariance.owners[list(map(problem.covariance.names.index, pair))]
            masks.allowed[ends, ends[::-1]] = masks.required[ends, ends[::-1]]
        self._families = nominal_families.of(problem, masks)
        # The score is this plus the sum of the local scores, which are zero without an edge.
        alone = estimation.of_graph(problem, Graph([]))
        prior = problem.prior.of_graphs(alone.model.paths[None])[0]
        self._offset = float(problem.bic(alone.discrepancy, alone.dimension) + prior)
        self.seen: dict[tuple[int, ...], float] = {}
        monitor.prove(float(problem.bic(0.0, alone.dimension) + prior))

    @property
    def num_fitted(self) -> int:
        """The DAGs that were scored whole."""
        return len(self.seen)

    def best_graph(self) -> Graph:
        """The best DAG so far."""
        return self._graph(as_matrix(min(self.seen, key=self.seen.__getitem__)))

    def greedy(self, seed: int, given: Graph | None = None) -> None:
        """Local search, restarted from random changes to the best order."""
        self._monitor.stage = "local search"
        charged, order = 0.0, None
        if given:
            ancestors = ancestry(given.to_adjacency(self._names))
            order = np.argsort(ancestors.sum(0), kind="stable").tolist()
        for found in families.search(self._families, np.random.default_rng(seed), _RESTARTS, order):
            self._record(found.parents, found.score)
            self._monitor.charge(self._families.work - charged, 1)
            charged = self._families.work

    def exact(self) -> None:
        """Dynamic programming over subsets."""
        self._monitor.stage = "dynamic programming"
        self._monitor.charge(0)
        self._record(*subsets.best_dag(self._families, self._monitor))
        self._monitor.prove(math.inf)

    def finish(self, pearson: Problem) -> list[Finalist]:
        """The best DAG, and the best others seen, its neighbours among them."""
        winner, top = min(self.seen, key=self.seen.__getitem__), self._top
        changes = np.array([self._families.toggles(*family)[1] for family in enumerate(winner)])
        np.fill_diagonal(changes, np.inf)
        for flat in np.argsort(changes, axis=None)[: min(4 * top, changes.size - len(changes))]:
            node, other = divmod(int(flat), len(winner))
            rival = (*winner[:node], winner[node] ^ (1 << other), *winner[node + 1 :])
            if self._families.permits(rival):
                self.seen.setdefault(rival, self.seen[winner] + changes[node, other])
        # A reversal is often the nearest rival, and decides whether an arrow is shown.
        for cause, effect in np.argwhere(as_matrix(winner)).tolist():
            turned = list(winner)
            turned[effect] ^= 1 << cause
            turned[cause] ^= 1 << effect
            change = changes[effect, cause] + changes[cause, effect]
            if _SAME < abs(change) < 2 * NEAR_TIE and self._families.permits(tuple(turned)):
                self.seen.setdefault(tuple(turned), self.seen[winner] + change)

        ranked = sorted(self.seen, key=self.seen.__getitem__)[: 20 * (top + 1)]
        dags = np.array(list(map(as_matrix, ranked)))
        found, covariance = [], self._original.covariance
        for graph in map(self._graph, dags[distinct_rows(class_keys(dags))[: top + 1]]):
            estimate = plain = estimation.of_graph(self._original, graph)
            if pearson.covariance is not covariance:
                plain = estimation.of_graph(pearson, graph)
            found.append(Finalist(graph, estimate, plain.discrepancy))
        return found

    def _record(self, parents: tuple[int, ...], score: float) -> None:
        # Equivalent DAGs differ by rounding, which must not decide between them.
        self.seen[parents] = round(score, 6)
        self._monitor.best = min(self._monitor.best, self._offset + score)

    def _graph(self, adjacency: Bool[np.ndarray, "nodes nodes"]) -> Graph:
        edges = Graph.from_adjacency(adjacency, self._names).edges
        return Graph(edges, measured=self._original.covariance.columns)
