"""Order-based local search for a DAG over observed variables.

Each variable in turn is tried at every place in the causal order, as in BOSS (Andrews et al.,
2023). Parents are chosen stepwise, starting from the current ones, and every regression is
remembered. Sets of variables are Python integers, with bit i for variable i.
"""

import math
from collections.abc import Iterable, Iterator
from operator import le
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg.lapack import dposv

from jaxcd.data.definiteness import standardise
from jaxcd.data.regression_tables import RegressionTables
from jaxcd.graphs.bitsets import Parents, as_matrix, from_matrix, is_acyclic, members
from jaxcd.runtime import costs
from jaxcd.searches.climbing import climb
from jaxcd_kernels.dag.rules import EdgeRules

TIE = 1e-7
_SHRINKAGE = 1e-4
_ALL_BUT_ROUNDING = 1 - 1e-12
_MOST_REMEMBERED = 1_000_000


class Ordered(NamedTuple):
    """A DAG, as each variable's parents, with a causal order and its score."""

    score: float
    order: tuple[int, ...]
    parents: tuple[int, ...]


class Families:
    """The local scores ``n log(residual variance)`` plus a penalty a parent. Lower is better.

    ``penalty`` is one number, or a symmetric matrix with one for each pair.
    """

    has_nominal = False

    def __init__(
        self,
        tables: np.ndarray | RegressionTables,
        num_samples: float,
        penalty: float | np.ndarray,
        rules: EdgeRules | None = None,
        caps: np.ndarray | None = None,
    ) -> None:
        if not isinstance(tables, RegressionTables):
            tables = RegressionTables.single(tables)
        self.tables, self.size = tables, len(tables.table)
        self.correlation = tables.matrices[tables.table[tables.shares.argmax()]]
        #: Each variable's n, and the most parents that it may have.
        self.weights = num_samples * tables.shares
        self.caps = np.full(self.size, self.size) if caps is None else caps
        self.prices = np.broadcast_to(penalty, self.correlation.shape)
        rules = rules or EdgeRules.free(self.size)
        #: For each variable: the parents that it must and may have, and what must precede it.
        self.required, self.allowed, self.before = (from_matrix(np.asarray(mask)) for mask in rules)
        #: The nominal seconds spent, as ``Monitor`` counts them.
        self.work = 0.0
        self._known: dict[tuple[int, int], tuple[float, list[int]]] = {}

    def strata(self, table: int) -> list[np.ndarray]:
        """For each set of nominal variables, the covariance of the others given them."""
        return [self.tables.matrices[table]]

    def permits(self, parents: Parents) -> bool:
        """Whether a graph is acyclic and respects the rules."""
        families = zip(parents, self.required, self.allowed, strict=True)
        ordered = is_acyclic([own | early for own, early in zip(parents, self.before, strict=True)])
        ordered &= all(map(le, map(int.bit_count, parents), self.caps))
        return ordered and not any(own & ~may or must & ~own for own, must, may in families)

    def sorted(self, order: Iterable[int]) -> list[int]:
        """The order, with each variable held back until all that must precede it have come."""
        waiting, result, placed = list(order), [], 0
        while waiting:
            node = next(node for node in waiting if not self.before[node] & ~placed)
            waiting.remove(node)
            result.append(node)
            placed |= 1 << node
        return result

    def toggles(self, node: int, parents: int) -> tuple[float, Float[np.ndarray, " nodes"]]:
        """A family's score, and its change on adding or dropping each other variable."""
        return self._toggles(self.tables.matrices[self.tables.table[node]], node, parents)

    def _toggles(self, covariance: np.ndarray, node: int, parents: int) -> tuple[float, np.ndarray]:
        self.work += costs.REGRESSION
        index = list(members(parents))
        cross, diagonal = covariance[node], covariance.diagonal().copy()
        penalty, paid = self.prices[node].copy(), 0.0
        if index:
            rows, prices = covariance[index], penalty[index]
            solved = dposv(rows[:, index], np.hstack([rows, np.eye(len(index))]))[1]
            slopes = solved[:, : self.size]
            cross = cross - slopes[:, node] @ rows
            diagonal -= np.einsum("ij,ij->j", slopes, rows)
            # With these entries, one formula serves dropping a parent too.
            cross[index], diagonal[index] = slopes[:, node], -solved[:, self.size :].diagonal()
            penalty[index], paid = -prices, sum(prices.tolist())
        variance = cross[node]
        diagonal[node] = math.inf
        explained = np.minimum(cross**2 / (diagonal * variance), _ALL_BUT_ROUNDING)
        change = self.weights[node] * np.log1p(-explained) + penalty
        return self.weights[node] * math.log(variance) + paid, change

    def settle(self, node: int, parents: int, allowed: int) -> tuple[float, int]:
        """Add or drop the best allowed parent until none helps: the score and the parents."""
        parents = parents & allowed | self.required[node]
        allowed &= self.allowed[node] & ~self.required[node]
        while True:
            score, helpful = self._known.get((node, parents)) or self._learn(node, parents)
            for other in helpful:
                if allowed >> other & 1:
                    parents ^= 1 << other
                    break
            else:
                return score, parents

    def _learn(self, node: int, parents: int) -> tuple[float, list[int]]:
        if len(self._known) > _MOST_REMEMBERED * 20 // max(self.size, 20):
            self._known.clear()
        score, change = self.toggles(node, parents)
        helpful = np.flatnonzero(change < -TIE)
        ranked = helpful[change[helpful].argsort()].tolist()
        if parents.bit_count() >= self.caps[node]:
            ranked = [other for other in ranked if parents >> other & 1]
        self._known[node, parents] = entry = score, ranked
        return entry


def shrunk(covariance: Float[np.ndarray, "nodes nodes"]) -> Float[np.ndarray, "nodes nodes"]:
    """The correlations of an estimated covariance, moved a little off any singularity."""
    return (1 - _SHRINKAGE) * standardise(covariance) + _SHRINKAGE * np.eye(len(covariance))


def search(
    families: Families,
    generator: np.random.Generator,
    restarts: int,
    order: list[int] | None = None,
) -> Iterator[Ordered]:
    """Every DAG on the way, as local search restarts from random changes to the best order."""
    best = Ordered(math.inf, (), ())
    order = order or first_order(families.correlation)
    for _ in range(restarts):
        for found in _sweeps(families, order):
            if found.score < best.score - TIE:
                best = found
            yield found
        order = _shaken(best.order, generator)


def proposed_dags(
    covariance: Float[np.ndarray, "nodes nodes"],
    num_samples: float,
    price: float,
    generator: np.random.Generator,
    restarts: int,
    rules: EdgeRules | None = None,
    order: list[int] | None = None,
) -> Iterator[tuple[np.ndarray, float]]:
    """Good DAGs for latents with this covariance, were they observed, and the work for each.

    Measurement error makes the evidence weaker than it looks, so the price is varied.
    """
    for factor in (1.5, 3, 6):
        scores = Families(shrunk(covariance), num_samples, factor * price, rules)
        yield as_matrix(min(search(scores, generator, restarts, order)).parents), scores.work


def first_order(correlation: np.ndarray) -> list[int]:
    """An order in which each variable is the one that those before it predict best."""
    size = len(correlation)
    order = [int(np.abs(correlation - np.eye(size)).max(1).round(10).argmax())]
    left, factor = np.diag(correlation).copy(), np.zeros((size, size))
    for step in range(size - 1):
        last, done = order[-1], factor[:step]
        factor[step] = (correlation[last] - done[:, last] @ done) / math.sqrt(left[last])
        left -= factor[step] ** 2
        left[last] = math.inf
        order.append(int(left.round(10).argmin()))
    return order


def settled(families: Families, order: list[int], parents: list[int] | None = None) -> Ordered:
    """The DAG in which each variable's parents are chosen stepwise among those before it."""
    return _ordered(order, _settled(families, order, parents or [0] * len(order)))


def _settled(
    families: Families, order: list[int], parents: list[int]
) -> dict[int, tuple[float, int]]:
    state, before = {}, 0
    for node in order:
        state[node] = families.settle(node, parents[node], before)
        before |= 1 << node
    return state


def _ordered(order: list[int], state: dict[int, tuple[float, int]]) -> Ordered:
    score = sum(value for value, _ in state.values())
    return Ordered(score, tuple(order), tuple(state[node][1] for node in range(len(order))))


def _sweeps(families: Families, order: list[int]) -> Iterator[Ordered]:
    """The DAG at the start, and after each pass of reinsertions that improved it."""
    order = families.sorted(order)
    state = _settled(families, order, [0] * len(order))

    def reinserted(*_: object) -> Ordered:
        for node in tuple(order):
            _reinsert(families, order, state, node)
        families.work += costs.REINSERTION_PAIR * len(order) ** 2
        return _ordered(order, state)

    return climb(_ordered(order, state), reinserted, lambda dag: dag.score, lambda _: 1, TIE)


def _shaken(order: tuple[int, ...], generator: np.random.Generator) -> list[int]:
    """The order after a few random swaps."""
    result = list(order)
    for first, second in generator.integers(len(order), size=(int(math.log(len(order))) + 1, 2)):
        result[first], result[second] = result[second], result[first]
    return result


def _reinsert(
    families: Families, order: list[int], state: dict[int, tuple[float, int]], node: int
) -> None:
    """Move a variable to its best place, by passing its neighbours one at a time."""
    place, bit = order.index(node), 1 << node
    start = sum(1 << other for other in order[:place])
    best_gain, best_place, best_changes = 0.0, place, []
    for step, stop in ((1, len(order)), (-1, -1)):
        before, own, others_gain, changes = start, state[node], 0.0, []
        for position in range(place + step, stop, step):
            other = order[position]
            if families.before[other] & bit or families.before[node] >> other & 1:
                break
            allowed = before if step > 0 else before ^ (1 << other) | bit
            before ^= 1 << other
            own = families.settle(node, own[1], before)
            theirs = families.settle(other, state[other][1], allowed)
            others_gain += state[other][0] - theirs[0]
            changes.append((other, theirs))
            if (gain := others_gain + state[node][0] - own[0]) > best_gain + TIE:
                best_gain, best_place, best_changes = gain, position, [*changes, (node, own)]
    state.update(best_changes)
    order.insert(best_place, order.pop(place))
