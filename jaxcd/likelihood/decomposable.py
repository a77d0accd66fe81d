"""The criteria of graphs without latents, as a term for each node."""

import math
from typing import Any

import numpy as np
from scipy.special import gammaln

from jaxcd.data.regression_tables import RegressionTables
from jaxcd.likelihood.prior import StructurePrior
from jaxcd.likelihood.problem import Problem
from jaxcd_kernels.dag.local_scores import Correlations, Terms

# The diagonal of BGe's prior scale, for alpha_mu = 1 and alpha_w = nodes + 2.
_SCALE = 0.5


def of_problem(problem: Problem, criterion: str) -> tuple[Correlations, Terms]:
    """The matrices in which to regress, and the terms."""
    size, count, tables = problem.num_measured, math.exp(problem.log_samples), problem.tables
    prior = problem.prior if criterion == "auto" else None
    log_variances = 2 * np.log(problem.covariance.spread * tables.own_spreads)
    matrices, parts = [], []
    for number, matrix in enumerate(tables.matrices):
        share = tables.shares[tables.table == number][0]
        blend = shrinkage(criterion, count * share)
        matrices.append((1 - blend) * matrix + blend * np.eye(size))
        parts.append(
            terms(criterion, size, count, problem.num_samples, log_variances, prior, share)
        )
    weight, cost, bases = map(np.concatenate, zip(*(part[:3] for part in parts), strict=True))
    base = bases[tables.table * size + np.arange(size)]
    if criterion != "bge":
        # The constant is that of the Pearson covariance, whatever the matrix and its weight.
        base += (problem.bic(size - problem.least_deviance, size) - base.sum()) / size
    found = parts[0]._replace(weight=weight, cost=cost, base=base)  # type: ignore[arg-type]
    return stacked(tables._replace(matrices=np.array(matrices))), found


def stacked(tables: RegressionTables) -> Correlations:
    """The kernel's form of some tables."""
    size = len(tables.table)
    starts = tables.table * size if len(tables.matrices) > 1 else None
    return Correlations(tables.matrices.reshape(-1, size), starts=starts)  # type: ignore[arg-type]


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
    share: float = 1.0,
) -> Terms:
    """For ``count`` rows whose evidence is that of ``weight``, in NumPy or JAX.

    A node is regressed in a ``share`` of the rows.

    BGe is that of Kuipers, Moffa and Heckerman (2014), on standardised columns.
    """
    parents: Any = np.arange(size, dtype=float)
    if criterion == "bge":
        count, freedom = count * share, parents + 3
        marginal = gammaln((count + freedom) / 2) - gammaln(freedom / 2) - math.log(count + 1) / 2
        marginal += (freedom + parents) / 2 * math.log(_SCALE) - count / 2 * math.log(math.pi)
        cost = (count + freedom + parents) * math.log(count + _SCALE) - 2 * marginal
        return Terms(count + freedom, cost - cost[0], np.full(size, cost[0]), np.ones(()))  # type: ignore[arg-type]
    base = count * share * (log_variances + 1 + math.log(2 * math.pi)) + math.log(count)
    found = Terms(weight * share * np.ones(size), parents * math.log(count), base)
    if prior is None:
        return found
    return found._replace(prices=prior.pairs)  # type: ignore[arg-type]
