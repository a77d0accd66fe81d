"""A DAG without latents, described by one regression for each variable.

That needs no matrix over all parameters, nor a joint likelihood, which experiments and tables with
more columns than rows do not have.
"""

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcd.data.covariance import Covariance
from jaxcd.likelihood.problem import Problem
from jaxcd.sem import inference
from jaxcd.sem.estimation import Estimate
from jaxcd.sem.indices import NAMES

# From this share of its variance down, a variable's parents determine it.
_DETERMINED = 1e-6


def figures(problem: Problem, found: Estimate) -> Float[np.ndarray, "4 parameters"]:
    """The estimates and errors of ``Parameters``. Standardising takes the scales as known."""
    model, tables, size = found.model, problem.tables, problem.num_measured
    counts, variances = tables.shares * problem.covariance.num_samples, np.diag(model.noise)
    errors = np.full((size, size), np.nan)
    for node in np.flatnonzero(counts).tolist():
        parents, table = np.flatnonzero(model.paths[:, node]), tables.table[node]
        pivots = np.diag(np.linalg.inv(tables.matrices[table][np.ix_(parents, parents)]))
        spreads = np.sqrt(variances[node] * pivots / counts[node])
        errors[parents, node] = spreads / tables.spreads[table, parents]
        errors[node, node] = variances[node] * np.sqrt(2 / counts[node])
    both = np.stack([model.values(), errors[model.ends()]])
    standard = model.to_raw(np.diag(model.joint()[0]) ** -0.5)
    return np.vstack([both * model.to_raw(problem.covariance.spread), both * standard])


def at_zero(found: Estimate) -> list[int]:
    """The variables without noise."""
    return np.flatnonzero(np.diag(found.model.noise) < _DETERMINED).tolist()


def indices(covariance: Covariance, found: Estimate, scaling: float, is_pearson: bool) -> pd.Series:
    """The fit indices, which are NaN without a joint likelihood."""
    if not covariance.is_joint:
        return pd.Series(np.nan, NAMES)
    return inference.rough_indices(covariance, found, covariance.num_samples, scaling, is_pearson)
