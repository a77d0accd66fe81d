"""The data as the kernels see them, and the way back to the data's own units."""

import math
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxcd.covariance import Covariance
from jaxcd_kernels.regression import subset_log_determinants

#: A discrepancy below this is an exact fit, for the paper's score_dim.
EXACT_FIT = 1e-8


class Problem:
    """A correlation matrix, with the constants that turn a discrepancy into a BIC."""

    def __init__(self, covariance: Covariance) -> None:
        self.covariance = covariance
        self.correlation = covariance.correlation
        self.num_measured = len(self.correlation)
        self.num_samples = float(covariance.num_samples)
        self.log_samples = math.log(self.num_samples)
        self.least_deviance = float(np.linalg.slogdet(self.correlation)[1]) + self.num_measured
        units = 2 * np.log(covariance.spread).sum() + self.num_measured * math.log(2 * math.pi)
        self._saturated = self.least_deviance + float(units)

    def log_likelihood(self, discrepancy: ArrayLike) -> Float[np.ndarray, "..."]:
        """The log-likelihood in the data's own units."""
        return -0.5 * self.num_samples * (np.asarray(discrepancy) + self._saturated)

    def bic(self, discrepancy: ArrayLike, dimension: ArrayLike) -> Float[np.ndarray, "..."]:
        """``-2 log L + dimension * log n``."""
        return -2 * self.log_likelihood(discrepancy) + np.asarray(dimension) * self.log_samples

    def fingerprint(self) -> np.ndarray:
        """What identifies the data, rounded so that hosts which sum in another order agree."""
        return np.append(self.covariance.matrix, self.num_samples).astype(np.float32)

    def sorted(self) -> tuple["Problem", Int[np.ndarray, " measured"]]:
        """The problem with the most predictable variables first, and their old positions."""
        names = self.covariance.names
        strength = np.log(np.diag(np.linalg.inv(self.correlation))).round(8)
        order = np.lexsort((names, -strength))
        return Problem(self.covariance.select([names[index] for index in order])), order

    @cached_property
    def subset_table(self) -> Float[np.ndarray, " subsets"]:
        """The log-determinant of every subset of the variables, indexed by its bit set."""
        return np.asarray(subset_log_determinants(self.correlation))


def score_dim(discrepancy: np.ndarray, dimension: np.ndarray) -> Float[np.ndarray, "..."]:
    """The dimension of a graph that reproduces the covariance exactly, and otherwise infinity."""
    return np.where(discrepancy < EXACT_FIT, dimension, np.inf)
