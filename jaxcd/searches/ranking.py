"""Fit 1-factor candidates, and remember the best of them."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxcd.engine import driver, restarts
from jaxcd.engine.dimensions import dimensions
from jaxcd.engine.problem import Problem
from jaxcd.engine.routes import search_layout
from jaxcd.graph import Graph
from jaxcd.searches.contest import Contest, Rules, as_graph
from jaxcd.searches.enumeration import distinct_rows
from jaxcd.searches.finalists import Finalist
from jaxcd.searches.monitor import Monitor
from jaxcd.searches.structures import (
    Moments,
    Structures,
    latent_order,
    reordered,
    to_moments,
    to_position,
)
from jaxcd_kernels.layout import Layout

# In standard deviations of a chi-square.
_CLEAR = 2.5


class Fitted(NamedTuple):
    """Structures with their fits. ``value`` is the criterion's, and NaN if the fit failed."""

    structures: Structures
    moments: Moments
    value: Float[np.ndarray, " batch"]
    score: Float[np.ndarray, " batch"]
    discrepancy: Float[np.ndarray, " batch"]
    #: Whether the fit converged inside the parameter space, where other optima are rare.
    regular: Bool[np.ndarray, " batch"]

    def take(self, index: np.ndarray | slice | list[int]) -> "Fitted":
        """Some of the fits."""
        return driver.take(self, index)

    def padded(self, num_latents: int) -> "Fitted":
        """The same fits with unused latents added or removed at the end."""
        return self._replace(
            structures=self.structures.padded(num_latents), moments=self.moments.padded(num_latents)
        )


class Ranking(Contest):
    """The best equivalence classes seen so far. Every 1-factor search fits through one."""

    def __init__(self, original: Problem, monitor: Monitor, rules: Rules) -> None:
        super().__init__(original, monitor, rules)
        self._leaders: list[Fitted] = []
        size = original.num_measured
        #: The BIC of a perfect fit without latent edges. Bounds are measured from it.
        self.floor = float(original.bic(np.zeros(()), np.array(2 * size)))
        #: What an edge between latents adds to the score.
        self.edge_price = original.log_samples + original.prior.latent_edge
        #: The least that the clusters of so many variables add to it, without their misfit.
        self.least_cost = np.append(0, np.full(size, np.inf))
        # A latent adds to the dimension only by its edges, but an isolated pair takes one off.
        alone = original.prior.groups - self.edge_price * (np.arange(size + 1) == 2)
        for count in range(self.min_children, size + 1):
            sizes = np.arange(self.min_children, count + 1)
            self.least_cost[count] = (alone[sizes] + self.least_cost[count - sizes]).min()
        monitor.prove(self.floor + self.least_cost[size])

    @property
    def allowance(self) -> float:
        """How far above ``floor`` a structure may score and still win."""
        return self.monitor.best - self.floor

    @property
    def leader(self) -> Fitted:
        """The best fit so far, as a batch of one."""
        return self._leaders[0].take(slice(1))

    def misfits(self) -> bool:
        """Whether the leader fits clearly worse than a true structure would."""
        problem, leader = self.problem, self.leader
        size = problem.num_measured
        df = max(size * (size - 3) // 2 - int(leader.structures.dags.sum()), 1)
        # Bartlett's correction, without which any structure misfits a small sample.
        weight = problem.num_samples * (1 - (2 * size + 5) / (6 * problem.covariance.num_samples))
        return bool(weight * leader.discrepancy[0] > df + _CLEAR * math.sqrt(2 * df))

    def with_pairs(self) -> "Ranking":
        """An empty ranking of the class that allows factors of two items."""
        rules = self.rules._replace(max_latents=self.rules.pair_latents, min_children=2, top=0)
        return Ranking(self.original, self.monitor.aside(), rules)

    def layout(self, num_latents: int) -> Layout:
        """One layout serves up to a generous guess at the latents, since each must compile."""
        measured, most = self.problem.num_measured, self.max_latents
        usual = min(most, max(8, math.ceil(measured / 4.2)))
        return search_layout(measured, max(num_latents, usual), most)

    def fit(
        self, structures: Structures, effort: restarts.Effort, guess: Moments | None = None
    ) -> Fitted:
        """Fit structures, within the budget, without entering them."""
        return self._in_slices(structures, effort, guess, enter=False)

    def enter(
        self,
        structures: Structures,
        effort: restarts.Effort = restarts.STANDARD,
        guess: Moments | None = None,
    ) -> Fitted:
        """Fit candidates, within the budget, and keep the best."""
        return self._in_slices(structures, effort, guess, enter=True)

    def allows(self, labels: Int[np.ndarray, "batch measured"]) -> Bool[np.ndarray, " batch"]:
        """Whether each partition respects the user's knowledge."""
        if not self.grouping:
            return np.ones(len(labels), bool)
        return self.grouping.breaches(labels[:, :, None] == np.arange(self.max_latents)) == 0

    def best_graph(self) -> Graph:
        """The best structure so far."""
        parents = self.leader.structures.canonical().parents()[0]
        return as_graph(parents, self.problem.covariance.names)

    def finish(self, pearson: Problem) -> list[Finalist]:
        """Refit the leaders from more starts: the winner, and the runners-up."""
        self.require_answer(bool(self._leaders))
        leaders, back = self._leaders[0], self.back
        layout = self.layout(int(leaders.structures.labels.max()) + 1)
        (labels, dags), (loadings, noise, correlation) = leaders.padded(layout.num_latents)[:2]
        structures = Structures(labels[:, back], dags)
        guess = Moments(
            loadings[:, back],
            noise[:, back],
            reordered(correlation, latent_order(structures.parents())),
        )
        effort = self.final_effort(layout, len(labels))
        final, optima = self._fit(self.original, layout, structures.canonical(), effort, guess)
        order = np.argsort(final.value, kind="stable")
        return self.finalists(pearson, layout, final.structures.parents(), optima, order)

    def _in_slices(
        self, structures: Structures, effort: restarts.Effort, guess: Moments | None, enter: bool
    ) -> Fitted:
        layout = self.layout(int(structures.labels.max()) + 1)
        parts = []
        for piece in self.slices(len(structures.labels), layout, effort, guess is not None):
            some = structures.take(piece).padded(layout.num_latents)
            start = None if guess is None else guess.take(piece).padded(layout.num_latents)
            parts.append(self._fit(self.problem, layout, some, effort, start)[0])
            if enter:
                self._keep(parts[-1])
        return driver.concatenate(parts)

    def _fit(
        self,
        problem: Problem,
        layout: Layout,
        structures: Structures,
        effort: restarts.Effort,
        guess: Moments | None,
    ) -> tuple[Fitted, restarts.Optima]:
        def start(piece: slice) -> np.ndarray:
            assert guess is not None
            return to_position(structures.dags[piece], guess.take(piece))

        parents = structures.parents()
        optima = restarts.optimise(problem, layout, parents, effort, start if guess else None)
        fitted = Fitted(
            structures,
            to_moments(layout, structures, optima.position),
            *self.scores(optima.discrepancy, dimensions(layout, parents), parents),
            optima.discrepancy,
            optima.converged & ~optima.boundary,
        )
        return fitted, optima

    def _keep(self, fitted: Fitted) -> None:
        self.count(fitted.value)
        # More than are reported are kept, since the final fits can reorder them.
        room = self.top + 1 + (self.top + 9) * (self.max_latents <= 8)
        best = np.argsort(fitted.value, kind="stable")[:room]
        newcomers = fitted.take(best[np.isfinite(fitted.value[best])]).padded(self.max_latents)
        if len(newcomers.score):
            pool = driver.concatenate([*self._leaders, newcomers])
            pool = pool.take(np.argsort(pool.value, kind="stable"))
            self._leaders = [pool.take(distinct_rows(pool.structures.signatures())[:room])]
            self.monitor.best = float(pool.score[0])
