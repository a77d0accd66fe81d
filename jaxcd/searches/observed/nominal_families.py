"""Local scores in which a nominal parent brings all of its indicators."""

from functools import cache, partial

import numpy as np
from jaxtyping import Float
from scipy.linalg import block_diag

from jaxcd.data.regression_tables import RegressionTables
from jaxcd.graphs.bitsets import members
from jaxcd.likelihood.problem import Problem
from jaxcd.searches.order_search import Families
from jaxcd_kernels.dag.rules import EdgeRules


def of(problem: Problem, rules: EdgeRules) -> Families:
    """The local scores of a problem whose nominal columns come last."""
    prices = problem.log_samples + problem.prior.pairs
    caps = problem.tables.parent_caps(problem.covariance.num_samples)
    if not problem.covariance.indicators:
        return Families(problem.tables, problem.num_samples, prices, rules, caps)
    return NominalFamilies(problem, prices, rules, caps)


class NominalFamilies(Families):
    """Nothing causes a nominal variable, so it acts by changing the covariance of the others."""

    has_nominal = True

    def __init__(
        self, problem: Problem, prices: np.ndarray, rules: EdgeRules, caps: np.ndarray
    ) -> None:
        covariance, whole = problem.covariance, problem.tables
        self._whole, self._owners = whole.matrices, covariance.owners
        self._first = len(covariance.columns) - len(covariance.indicators)
        self._given = cache(self._partialled)
        member = np.eye(len(covariance.columns))[self._owners]
        kept = member.argmax(0)
        tables = RegressionTables(
            np.array([self._given(table, 0) for table in range(len(self._whole))]),
            whole.spreads[:, kept],
            whole.table[kept],
            whole.shares[kept],
        )
        caps = np.where(caps < len(caps), np.maximum(caps + len(kept) - len(caps), 0), caps)[kept]
        super().__init__(tables, problem.num_samples, member.T @ prices @ member, rules, caps)

    def strata(self, table: int) -> list[np.ndarray]:
        """For each set of nominal variables, the covariance of the others given them."""
        first, sets = self._first, range(2 ** (self.size - self._first))
        return [self._partialled(table, some)[:first, :first] for some in sets]

    def toggles(self, node: int, parents: int) -> tuple[float, Float[np.ndarray, " nodes"]]:
        """A family's score, and its change on adding or dropping each other variable."""
        if node >= self._first:
            return 0.0, np.full(self.size, np.inf)
        given = partial(self._given, self.tables.table[node])
        score, change = self._toggles(given(parents >> self._first), node, parents)
        for other in range(self._first, self.size):
            changed = parents ^ 1 << other
            change[other] = self._toggles(given(changed >> self._first), node, changed)[0] - score
        return score, change

    def _partialled(self, table: int, nominal: int) -> np.ndarray:
        """That covariance, with an independent stand-in for each nominal variable."""
        first, whole = self._first, self._whole[table]
        given = np.flatnonzero(np.isin(self._owners - first, members(nominal)))
        cross = whole[given, :first]
        among = whole[np.ix_(given, given)]
        explained = cross.T @ np.linalg.solve(among, cross)
        return block_diag(whole[:first, :first] - explained, np.eye(self._owners[-1] + 1 - first))
