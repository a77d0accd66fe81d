"""What the searches for latent structures share: the variables' order, scores and the answer."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxcd.engine import driver, restarts
from jaxcd.engine.dimensions import as_adjacency
from jaxcd.engine.problem import Problem, score_dim
from jaxcd.errors import DataError
from jaxcd.graph import Graph
from jaxcd.knowledge import Knowledge
from jaxcd.searches.finalists import Finalist
from jaxcd.searches.monitor import Monitor
from jaxcd.sem.estimation import from_optimum
from jaxcd_kernels.layout import Layout

# In nominal seconds: the work between two looks at the clock, and that of the final refits.
_SLICE = 2.0
_FINAL_WORK = 2.0
# What a run from a guess costs, as a share of one from scratch.
_FROM_GUESS = 0.7


class Rules(NamedTuple):
    """The options of a search that decide which structure wins."""

    max_latents: int
    min_children: int = 3
    top: int = 10
    criterion: str = "auto"
    knowledge: Knowledge = Knowledge()
    #: The most latents in a check of whether two-item factors would do better, or 0 for no check.
    pair_latents: int = 0


class Contest:
    """A search's problem and rules.

    It holds the variables in an order that the data decide, the most predictable first, so
    that the order of the user's columns cannot change the search.
    """

    def __init__(self, original: Problem, monitor: Monitor, rules: Rules) -> None:
        self.original, self.monitor, self.rules = original, monitor, rules
        self.max_latents, self.min_children, self.top, self._criterion, knowledge = rules[:5]
        self.problem, order = original.sorted()
        #: The position of each of the user's columns among the sorted ones.
        self.back = np.argsort(order)
        self.grouping = knowledge.grouping(self.problem.covariance.names)
        self.num_fitted = 0
        self._complete = True

    def slices(
        self, count: int, layout: Layout, effort: restarts.Effort, guessed: bool
    ) -> Iterator[slice]:
        """Cut a batch of fits into pieces that the budget allows."""
        cost = _run_cost(layout) * (effort.first_starts + _FROM_GUESS * guessed)
        unit, low = max(8, int(_SLICE / cost)), 0
        while low < count:
            # A GPU takes many units at once, but no more of them than the budget has left.
            units = min(driver.batch_size(1), max(1, self.monitor.work_left / (unit * cost)))
            length = min(int(units) * unit, count - low)
            self.monitor.charge(length * cost, length)
            yield slice(low, low + length)
            low += length

    def scores(
        self, discrepancy: np.ndarray, dimension: np.ndarray, parents: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The value to rank by, which is NaN for a failed fit, and the score."""
        score = self.problem.bic(discrepancy, dimension) + self.problem.prior.of_parents(parents)
        value = score_dim(discrepancy, dimension) if self._criterion == "dimension" else score
        return np.where(np.isfinite(score), value, np.nan), score

    def count(self, values: Float[np.ndarray, " batch"]) -> None:
        """Record that candidates were fitted."""
        self.num_fitted += len(values)
        self._complete &= not np.isnan(values).any()

    def close_gap(self) -> None:
        """Record that every structure has been fitted or excluded, unless a fit failed."""
        if self._complete:
            self.monitor.prove(math.inf)

    def require_answer(self, found: bool) -> None:
        """Raise unless the search found a structure."""
        if not found and self._criterion == "dimension":
            raise DataError(
                "No structure of the class reproduces this covariance exactly. "
                "criterion='dimension' is for population covariances; use the default "
                "for a sample."
            )
        if not found and not self.grouping:
            raise DataError("No structure was found in the time allowed. Raise time_limit.")
        if not found:
            late = " in the time allowed" * self.monitor.is_late()
            raise DataError(
                f"No structure was found{late} with at most {self.max_latents} latents that keeps "
                f"{self.grouping.text}. Relax the knowledge, or allow more or smaller factors."
            )

    def num_finalists(self, layout: Layout, wanted: int, extra_cost: float = 0.0) -> int:
        """How many leaders there is time to refit."""
        cost = 2 * _run_cost(layout) + extra_cost
        return wanted if self.monitor.has_time_for(wanted * cost) else max(1, int(2 / cost))

    @staticmethod
    def final_effort(layout: Layout, num_leaders: int) -> restarts.Effort:
        """The refit of the leaders."""
        cost = num_leaders * _run_cost(layout)
        starts = min(int(_FINAL_WORK / cost) // 2, restarts.THOROUGH.first_starts)
        effort = restarts.THOROUGH._replace(first_starts=starts, most_starts=2 * starts)
        return effort if starts else effort._replace(precision=1e-5, final_steps=600)

    def finalists(
        self,
        pearson: Problem,
        layout: Layout,
        parents: Bool[np.ndarray, "batch nodes latents"],
        optima: restarts.Optima,
        order: Int[np.ndarray, " batch"],
    ) -> list[Finalist]:
        """The winner and the runners-up, from fits in the user's order of columns."""
        names, order = self.original.covariance.names, order[: self.top + 1]
        parents, optima = parents[order], driver.take(optima, order)
        plain = optima
        if pearson.covariance is not self.original.covariance:
            effort = self.final_effort(layout, len(parents))
            plain = restarts.optimise(pearson, layout, parents, effort, optima.position.__getitem__)
        found = []
        for index, graph in enumerate(as_graph(one, names) for one in parents):
            one = driver.take((parents, optima), [index])
            estimate = from_optimum(graph.to_adjacency(names), layout, *one)
            found.append(Finalist(graph, estimate, float(plain.discrepancy[index])))
        return found


def as_graph(parents: Bool[np.ndarray, "nodes latents"], names: Sequence[str]) -> Graph:
    """Name a structure whose unused latents come last."""
    size = len(names) + int(parents.any(0).sum())
    return Graph.from_adjacency(as_adjacency(parents[None])[0, :size, :size], names)


def _run_cost(layout: Layout) -> float:
    """The nominal seconds of one run of the optimiser."""
    measured, latents = layout.num_measured, layout.num_latents
    fixed, by_core, by_data = (2e-5, 1.2e-7, 3e-8) if layout.single_parent else (5e-5, 2e-6, 1e-7)
    return fixed + by_core * measured * latents**2 + by_data * measured**2 * latents
