"""Local scores in which a nominal parent brings all of its indicators."""

from functools import cache

import numpy as np
from jaxtyping import Float
from scipy.linalg import block_diag

from jaxcd.graphs.bitsets import members
from jaxcd.likelihood.problem import Problem
from jaxcd.searches.order_search import Families
from jaxcd_kernels.dag.rules import EdgeRules


def of(problem: Problem, rules: EdgeRules) -> Families:
    """The local scores of a problem whose nominal columns come last."""
    prices = problem.log_samples + problem.prior.pairs
    if not problem.covariance.indicators:
        return Families(problem.correlation, problem.num_samples, prices, rules)
    return NominalFamilies(problem, prices, rules)


class NominalFamilies(Families):
    """Nothing causes a nominal variable, so it acts by changing the covariance of the others."""

    def __init__(self, problem: Problem, prices: np.ndarray, rules: EdgeRules) -> None:
        covariance = problem.covariance
        self._whole, self._owners = problem.correlation, covariance.owners
        self._first = len(covariance.columns) - len(covariance.indicators)
        self._given = cache(self._partialled)
        member = np.eye(len(covariance.columns))[self._owners]
        super().__init__(self._given(0), problem.num_samples, member.T @ prices @ member, rules)

    def strata(self) -> list[np.ndarray]:
        """For each set of nominal variables, the covariance of the others given them."""
        first = self._first
        return [self._partialled(some)[:first, :first] for some in range(2 ** (self.size - first))]

    def toggles(self, node: int, parents: int) -> tuple[float, Float[np.ndarray, " nodes"]]:
        """A family's score, and its change on adding or dropping each other variable."""
        if node >= self._first:
            return 0.0, np.full(self.size, np.inf)
        score, change = self._toggles(self._given(parents >> self._first), node, parents)
        for other in range(self._first, self.size):
            changed = parents ^ 1 << other
            change[other] = (
                self._toggles(self._given(changed >> self._first), node, changed)[0] - score
            )
        return score, change

    def _partialled(self, nominal: int) -> np.ndarray:
        """That covariance, with an independent stand-in for each nominal variable."""
        first = self._first
        given = np.flatnonzero(np.isin(self._owners - first, members(nominal)))
        cross = self._whole[given, :first]
        among = self._whole[np.ix_(given, given)]
        explained = cross.T @ np.linalg.solve(among, cross)
        return block_diag(
            self._whole[:first, :first] - explained, np.eye(self._owners[-1] + 1 - first)
        )
