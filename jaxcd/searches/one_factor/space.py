"""1-factor structures as candidates: their limits, their fits and their equivalence."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxcd.likelihood.problem import Problem
from jaxcd.likelihood.routes import MAX_LATENTS, search_layout
from jaxcd.runtime import dispatch
from jaxcd.runtime.costs import STANDARD, Effort
from jaxcd.searches.latent_class import Fits, LatentClass
from jaxcd.searches.model_class import Options
from jaxcd.searches.monitor import Monitor
from jaxcd.searches.one_factor.structures import Moments, Structures, to_moments, to_position
from jaxcd_kernels.sem.layout import Layout

# In standard deviations of a chi-square.
_CLEAR = 2.5


class Fitted(NamedTuple):
    """Structures with their fits."""

    structures: Structures
    moments: Moments
    score: Float[np.ndarray, " batch"]
    discrepancy: Float[np.ndarray, " batch"]
    #: Whether the fit converged inside the parameter space, where other optima are rare.
    regular: Bool[np.ndarray, " batch"]

    def take(self, index: np.ndarray | slice | list[int]) -> "Fitted":
        """Some of the fits."""
        return dispatch.take(self, index)

    def padded(self, num_latents: int) -> "Fitted":
        """The same fits with unused latents added or removed at the end."""
        return self._replace(
            structures=self.structures.padded(num_latents), moments=self.moments.padded(num_latents)
        )


class OneFactorSpace(LatentClass):
    """What every method for 1-factor structures works on."""

    def __init__(self, original: Problem, monitor: Monitor, options: Options) -> None:
        self.min_children = least = options.min_children
        most = min(original.num_measured // least, options.max_latents or MAX_LATENTS, MAX_LATENTS)
        super().__init__(original, monitor, options, least, most)
        size = original.num_measured
        #: The BIC of a perfect fit without latent edges. Bounds are measured from it.
        self.floor = float(original.bic(0.0, 2 * size))
        #: What an edge between latents adds to the score.
        self.edge_price = original.log_samples + original.prior.latent_edge
        #: What a cluster of each size adds to it without edges. An isolated pair takes one off.
        self.cluster_cost = original.prior.groups - self.edge_price * (np.arange(size + 1) == 2)
        #: The least that the clusters of so many variables add to it, without their misfit.
        self.least_cost = np.append(0, np.full(size, np.inf))
        for count in range(self.min_children, size + 1):
            sizes = np.arange(self.min_children, count + 1)
            self.least_cost[count] = (
                self.cluster_cost[sizes] + self.least_cost[count - sizes]
            ).min()
        monitor.prove(self.floor + self.least_cost[size])
        #: The order in which a proof places the variables.
        self.turns = np.arange(size)

    @property
    def allowance(self) -> float:
        """How far above ``floor`` a structure may score and still win."""
        return self.monitor.best - self.floor

    @property
    def leader(self) -> Fitted:
        """The best fit so far, as a batch of one."""
        best = self.leaderboard.entries[0]
        return self._read(Structures.of(best.parents), best)

    def misfits(self) -> bool:
        """Whether the leader fits clearly worse than a true structure would."""
        problem, leader = self.problem, self.leader
        size = problem.num_measured
        df = max(size * (size - 3) // 2 - int(leader.structures.dags.sum()), 1)
        # Bartlett's correction, without which any structure misfits a small sample.
        weight = problem.num_samples * (1 - (2 * size + 5) / (6 * problem.covariance.num_samples))
        return bool(weight * leader.discrepancy[0] > df + _CLEAR * math.sqrt(2 * df))

    def layout(self, num_latents: int) -> Layout:
        """One layout serves up to a generous guess at the latents, since each must compile."""
        measured, most = self.problem.num_measured, self.max_latents
        usual = min(most, max(8, math.ceil(measured / 4.2)))
        return search_layout(measured, max(num_latents, usual), most)

    def fit(
        self,
        structures: Structures,
        effort: Effort,
        guess: Moments | None = None,
        enter: bool = False,
    ) -> Fitted:
        """Fit structures within the budget, and keep the best if they are to ``enter``."""
        count = self.layout(int(structures.labels.max()) + 1).num_latents
        padded = structures.padded(count)
        start = guess and (
            lambda rows: to_position(padded.dags[rows], guess.take(rows).padded(count))
        )
        return self._read(padded, self.fit_graphs(padded.parents(), effort, start, enter=enter))

    def enter(
        self, structures: Structures, effort: Effort = STANDARD, guess: Moments | None = None
    ) -> Fitted:
        """Fit candidates within the budget, and keep the best."""
        return self.fit(structures, effort, guess, enter=True)

    def allows(self, labels: Int[np.ndarray, "batch measured"]) -> Bool[np.ndarray, " batch"]:
        """Whether each partition respects the user's knowledge."""
        if not self.grouping:
            return np.ones(len(labels), bool)
        return self.grouping.breaches(labels[:, :, None] == np.arange(self.max_latents)) == 0

    def signatures(self, parents: np.ndarray) -> Iterator[bytes]:
        """Equal for Markov-equivalent structures."""
        return map(bytes, Structures.of(parents).padded(self.max_latents).signatures())

    def _read(self, structures: Structures, fits: Fits) -> Fitted:
        optima, layout = fits.optima, self.layout(fits.parents.shape[2])
        moments = to_moments(layout, structures, optima.position)
        return Fitted(
            structures, moments, fits.score, optima.discrepancy, optima.converged & ~optima.boundary
        )
