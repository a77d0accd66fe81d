"""The data as the kernels see them, and the way from a discrepancy to a score."""

import math
from collections.abc import Sequence
from copy import copy
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxcd.data.covariance import Covariance
from jaxcd.data.regression_tables import RegressionTables
from jaxcd.likelihood.prior import StructurePrior
from jaxcd_kernels.dag.regression import subset_log_determinants

#: A discrepancy below this is an exact fit, for the paper's score_dim.
EXACT_FIT = 1e-8


class Problem:
    """A correlation matrix, with the constants that turn a discrepancy into a score.

    A graph's score is ``bic`` plus its ``prior``. By itself a problem has no prior, and its ``bic``
    is that of the Gaussian likelihood. ``Criterion`` makes the default one.
    """

    def __init__(self, covariance: Covariance) -> None:
        self._take(covariance)
        self.num_measured = len(self.correlation)
        #: The weight of the discrepancy, and the price of a parameter.
        self.num_samples = float(covariance.num_samples)
        self.log_samples = math.log(self.num_samples)
        variances = 2 * math.pi * (covariance.spread * self.tables.own_spreads) ** 2
        units = self.tables.shares @ (np.log(variances) + 1) - self.num_measured
        #: The ``-2 log L`` of a perfect fit.
        self.saturated = self.num_samples * (self.least_deviance + float(units))
        self.prior = StructurePrior.flat(self.num_measured)

    def _take(self, covariance: Covariance) -> None:
        self.covariance, self.correlation = covariance, covariance.correlation
        self.tables = covariance.tables or RegressionTables.single(self.correlation)
        if covariance.tables:
            self.least_deviance = covariance.tables.least_deviance()
        else:
            self.least_deviance = float(np.linalg.slogdet(self.correlation)[1]) + len(
                self.tables.table
            )
        vars(self).pop("subset_table", None)

    def on(self, covariance: Covariance) -> "Problem":
        """The same criterion for another matrix of the same variables."""
        problem = copy(self)
        problem._take(covariance)
        return problem

    def log_likelihood(self, discrepancy: ArrayLike) -> Float[np.ndarray, "..."]:
        """The log-likelihood in the data's own units."""
        return -0.5 * (self.num_samples * np.asarray(discrepancy) + self.saturated)

    def bic(self, discrepancy: ArrayLike, dimension: ArrayLike) -> Float[np.ndarray, "..."]:
        """``-2 log L + dimension * log n``."""
        return -2 * self.log_likelihood(discrepancy) + np.asarray(dimension) * self.log_samples

    def fingerprint(self) -> np.ndarray:
        """What identifies the data, rounded so that hosts which sum in another order agree."""
        extra = self.tables.shares[: self.num_measured * bool(self.covariance.tables)]
        return np.append(self.covariance.matrix, [self.num_samples, *extra]).astype(np.float32)

    def sorted(self) -> tuple["Problem", Int[np.ndarray, " measured"]]:
        """The problem with the most predictable columns first, and the variables' old positions."""
        covariance = self.covariance.replaced(rows=None)
        # In a wide table the others predict any column, unless they are seen through noise.
        noisy = self.correlation + covariance.is_wide * np.eye(self.num_measured)
        strength = np.log(np.diag(np.linalg.inv(noisy))).round(8)
        of_name = dict(zip(covariance.names, strength, strict=True))
        ranked = sorted(covariance.columns, key=lambda name: (-of_name.get(name, -math.inf), name))
        problem = self.on(covariance.select(ranked))
        order = np.array([covariance.names.index(name) for name in problem.covariance.names])
        problem.prior = self.prior._replace(pairs=self.prior.pairs[np.ix_(order, order)])
        return problem, order

    def of_some(self, names: Sequence[str]) -> "Problem":
        """The problem for some variables. Its scores compare only with each other."""
        problem, kept = self.on(self.covariance.select(names)), self.covariance.names
        index = [kept.index(name) for name in names]
        problem.num_measured = len(index)
        problem.prior = self.prior._replace(
            groups=self.prior.groups[: len(index) + 1], pairs=self.prior.pairs[np.ix_(index, index)]
        )
        return problem

    @cached_property
    def subset_table(self) -> Float[np.ndarray, " subsets"]:
        """The log-determinant of every subset of the variables, indexed by its bit set."""
        return np.asarray(subset_log_determinants(self.correlation))


def score_dim(discrepancy: np.ndarray, dimension: np.ndarray) -> Float[np.ndarray, "..."]:
    """The dimension of a graph that reproduces the covariance exactly, and otherwise infinity."""
    return np.where(discrepancy < EXACT_FIT, dimension, np.inf)
