"""The best DAG without latents."""

import math

import numpy as np
from jaxtyping import Bool

from jaxcd.bitsets import ancestry, as_matrix, members
from jaxcd.engine import driver
from jaxcd.engine.problem import Problem
from jaxcd.errors import DataError
from jaxcd.fitting import fit
from jaxcd.graph import Graph
from jaxcd.results import Alternative, FitResult
from jaxcd.searches import families
from jaxcd.searches.contest import Rules
from jaxcd.searches.enumeration import class_keys, distinct_rows
from jaxcd.searches.monitor import Monitor

#: Dynamic programming holds a table of 2**(m - 1) scores for each of m variables.
MAX_EXACT = 25
#: Above this, ``auto`` stays with the greedy answer.
MAX_AUTO = 24

_RESTARTS = 200


def check_exact(num_measured: int) -> None:
    """Raise if dynamic programming would not fit in memory."""
    if num_measured > MAX_EXACT:
        raise DataError(
            f"Exact search of {num_measured} observed variables needs "
            f"{(num_measured + 4) * 2.0 ** (num_measured + 2) / 1e9:.3g} GB, and its limit is "
            f"{MAX_EXACT} variables. Use method='greedy'."
        )


class Search:
    """The DAGs seen so far, over the variables in an order that the data decide."""

    def __init__(self, original: Problem, monitor: Monitor, rules: Rules) -> None:
        self._original, self._monitor, self._top = original, monitor, rules.top
        problem = self._problem = original.sorted()[0]
        masks = rules.knowledge.edge_rules(problem.covariance.names)
        self._families = families.Families(
            problem.correlation, problem.num_samples, problem.log_samples, masks
        )
        size = np.array(problem.num_measured)
        # The BIC is this plus the sum of the local scores.
        self._offset = float(problem.bic(size - problem.least_deviance, size))
        self.seen: dict[tuple[int, ...], float] = {}
        monitor.prove(float(problem.bic(np.zeros(()), size)))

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
            ancestors = ancestry(given.to_adjacency(self._problem.covariance.names))
            order = np.argsort(ancestors.sum(0), kind="stable").tolist()
        for found in families.search(self._families, np.random.default_rng(seed), _RESTARTS, order):
            self._record(found.parents, found.score)
            self._monitor.charge(self._families.work - charged, 1)
            charged = self._families.work

    def exact(self) -> None:
        """Dynamic programming over subsets (Silander and Myllymaki, 2006)."""
        self._monitor.stage = "dynamic programming"
        self._monitor.charge(0)
        size = self._problem.num_measured
        counts = np.bitwise_count(np.arange(2**size, dtype=np.uint32))
        table, everyone = self._problem.subset_table, 2**size - 1

        def local_scores(node: int) -> np.ndarray:
            """For each set of parents, indexed by its bits with the node's own taken out."""
            halves = table.reshape(-1, 2, 2**node)
            scores = self._problem.num_samples * (halves[:, 1] - halves[:, 0]).ravel()
            scores += self._problem.log_samples * counts[: len(scores)]
            must, never = self._families.required[node], everyone & ~self._families.allowed[node]
            for other in members((must | never) & ~(1 << node)):
                scores.reshape(-1, 2, 2 ** (other - (other > node)))[:, never >> other & 1] = np.inf
            return scores

        within = []
        for scores in driver.in_threads(
            lambda node: _subset_minima(local_scores(node)), range(size)
        ):
            self._monitor.charge(0)
            within.append(scores)

        best = np.zeros(2**size)

        def as_sink(node: int, subsets: np.ndarray) -> np.ndarray:
            rest = subsets ^ (1 << node)
            values = best[rest] + within[node][_without(rest, node)]
            early = self._families.before[node]
            return np.where(early & ~rest, np.inf, values) if early else values

        def solve(subsets: np.ndarray) -> None:
            values = np.full(len(subsets), np.inf)
            for node in range(size):
                has = np.flatnonzero(subsets & (1 << node))
                values[has] = np.minimum(values[has], as_sink(node, subsets[has]))
            best[subsets] = values

        for count in range(1, size + 1):
            self._monitor.charge(0)
            layer = np.flatnonzero(counts == count)
            list(
                driver.in_threads(solve, [layer[p] for p in driver.split(len(layer), 2**16, 2**14)])
            )

        parents, left = [0] * size, everyone
        while left:
            sink = min(members(left), key=lambda node: as_sink(node, np.array(left)).item())
            chosen = left = left ^ (1 << sink)
            # Drop every member without which the least score stays the same.
            least = within[sink][_without(left, sink)]
            for other in members(left):
                if within[sink][_without(chosen ^ (1 << other), sink)] == least:
                    chosen ^= 1 << other
            parents[sink] = chosen
        self._record(tuple(parents), best[-1])
        self._monitor.prove(math.inf)

    def finish(self) -> tuple[FitResult, tuple[Alternative, ...]]:
        """The best DAG's fit, and the best others seen, its neighbours among them."""
        winner, top = min(self.seen, key=self.seen.__getitem__), self._top
        changes = np.array([self._families.toggles(*family)[1] for family in enumerate(winner)])
        np.fill_diagonal(changes, np.inf)
        for flat in np.argsort(changes, axis=None)[: min(4 * top, changes.size - len(changes))]:
            node, other = divmod(int(flat), len(winner))
            rival = (*winner[:node], winner[node] ^ (1 << other), *winner[node + 1 :])
            if self._families.permits(rival):
                self.seen.setdefault(rival, self.seen[winner] + changes[node, other])

        ranked = sorted(self.seen, key=self.seen.__getitem__)[: 20 * (top + 1)]
        dags = np.array(list(map(as_matrix, ranked)))
        first, *others = distinct_rows(class_keys(dags))[: top + 1]
        result = fit(self._original.covariance, self._graph(dags[first]))
        lags = [self.seen[ranked[index]] - self.seen[ranked[first]] for index in others]
        return result, tuple(
            Alternative(self._graph(dags[index]), result.bic + lag, lag)
            for index, lag in zip(others, map(float, lags), strict=True)
        )

    def _record(self, parents: tuple[int, ...], score: float) -> None:
        self.seen[parents] = score
        self._monitor.best = min(self._monitor.best, self._offset + score)

    def _graph(self, adjacency: Bool[np.ndarray, "nodes nodes"]) -> Graph:
        edges = Graph.from_adjacency(adjacency, self._problem.covariance.names).edges
        return Graph(edges, measured=self._original.covariance.names)


def _subset_minima(scores: np.ndarray) -> np.ndarray:
    """Replace each entry by the least over the subsets of its index, in place."""
    for bit in range(len(scores).bit_length() - 1):
        halves = scores.reshape(-1, 2, 2**bit)
        # NumPy is slow on very short rows, so those go a column at a time.
        for part in range(2**bit) if bit < 3 else [slice(None)]:
            np.minimum(halves[:, 1, part], halves[:, 0, part], out=halves[:, 1, part])
    return scores


def _without(subsets: np.ndarray | int, node: int) -> np.ndarray | int:
    """Close the gap at a bit that is not set."""
    return (subsets >> (node + 1) << node) | (subsets & ((1 << node) - 1))
