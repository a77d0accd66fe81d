"""The criteria of graphs without latents, as a term for each node."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import gammaln

from jaxcd.likelihood.prior import StructurePrior
from jaxcd.likelihood.problem import Problem
from jaxcd_kernels.dag.local_scores import Terms

# The diagonal of BGe's prior scale, for alpha_mu = 1 and alpha_w = nodes + 2.
_SCALE = 0.5


def of_problem(problem: Problem, criterion: str) -> tuple[Float[np.ndarray, "nodes nodes"], Terms]:
    """The matrix in which to regress, and the terms."""
    size, count = problem.num_measured, math.exp(problem.log_samples)
    share, log_variances = shrinkage(criterion, count), 2 * np.log(problem.covariance.spread)
    prior = problem.prior if criterion == "auto" else None
    found = terms(criterion, size, count, problem.num_samples, log_variances, prior)
    if criterion != "bge":
        # The constant is that of the Pearson covariance, whatever the matrix and its weight.
        empty = problem.bic(size - problem.least_deviance, size)
        found = found._replace(base=found.base + (empty - found.base.sum()) / size)
    return (1 - share) * problem.correlation + share * np.eye(size), found


def shrinkage(criterion: str, count: float) -> float:
    """The identity's share in the matrix."""
    return _SCALE / (count + _SCALE) * (criterion == "bge")


def terms(
    criterion: str,
    size: int,
    count: float,
    weight: Any,
    log_variances: Any,
    prior: StructurePrior | None,
) -> Terms:
    """For ``count`` rows whose evidence is that of ``weight``, in NumPy or JAX.

    BGe is that of Kuipers, Moffa and Heckerman (2014), on standardised columns.
    """
    parents: Any = np.arange(size, dtype=float)
    if criterion == "bge":
        freedom = parents + 3
        marginal = gammaln((count + freedom) / 2) - gammaln(freedom / 2) - math.log(count + 1) / 2
        marginal += (freedom + parents) / 2 * math.log(_SCALE) - count / 2 * math.log(math.pi)
        cost = (count + freedom + parents) * math.log(count + _SCALE) - 2 * marginal
        return Terms(count + freedom, cost - cost[0], np.full(size, cost[0]), np.ones(()))  # type: ignore[arg-type]
    base = count * (log_variances + 1 + math.log(2 * math.pi)) + math.log(count)
    found = Terms(weight * np.ones(size), parents * math.log(count), base)
    if prior is None:
        return found
    return found._replace(prices=prior.pairs)  # type: ignore[arg-type]
