"""The tests and the information of one fitted graph, under each estimator."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxcd.covariance import Covariance
from jaxcd.definiteness import standardise
from jaxcd.estimates import Information, PathModel
from jaxcd.indices import ChiSquare, fit_indices
from jaxcd.missing import IncompleteRows, Normal
from jaxcd.sem import full_information, sandwich
from jaxcd.statistics.suited import Statistics
from jaxcd_kernels.batch import BOUNDARY

_PRECISION = 1e-8


class Estimate(NamedTuple):
    """A DAG's parameters, fitted to a correlation matrix."""

    adjacency: Bool[np.ndarray, "nodes nodes"]
    weights: Float[np.ndarray, "nodes nodes"]
    variance: Float[np.ndarray, " nodes"]
    discrepancy: float
    dimension: int
    converged: bool


class Inference(NamedTuple):
    """A model, with what its table of parameters and its report need."""

    model: PathModel
    at_zero: Bool[np.ndarray, " nodes"]
    information: Information
    #: The unit of each measured variable.
    spread: Float[np.ndarray, " measured"]
    indices: pd.Series
    scaling: float
    converged: bool
    #: The full-information log-likelihood, in the data's own units.
    log_likelihood: float | None = None


def gaussian(covariance: Covariance, estimate: Estimate, covarying: np.ndarray) -> Inference:
    """For a complete Gaussian sample."""
    sample, count = covariance.correlation, covariance.num_samples
    model, at_zero, information = _described(sample, estimate, covarying, count)
    tests = _tests(covariance, estimate.dimension, count * estimate.discrepancy, count)
    indices = fit_indices(*tests, _residuals(sample, model), count)
    return Inference(model, at_zero, information, covariance.spread, indices, 1, estimate.converged)


def robust(statistics: Statistics, estimate: Estimate, covarying: np.ndarray) -> Inference:
    """With sandwich errors and Satorra and Bentler's scaled test, for any statistics."""
    covariance, count = statistics.covariance, statistics.pearson.num_rows
    sample, size = covariance.correlation, len(covariance.names)
    model, at_zero, information = _described(sample, estimate, covarying, count)
    implied, statistic = model.joint()[0][:size, :size], count * estimate.discrepancy
    left, right = (part[model.free(at_zero), :size] for part in model.sensitivities())
    varying = sandwich.variability(statistics, implied, left, right)
    if not statistics.is_pearson:
        # Noise can leave such a matrix nearly singular, which would inflate its log-determinant.
        misfit = np.linalg.solve(implied, sample) - np.eye(size)
        statistic = count * (misfit * misfit.T).sum() / 2
    test, baseline = _tests(covariance, estimate.dimension, statistic, count)
    absorbed = information.widen(count * varying.squares)
    scaling = (varying.trace - absorbed) / test.df if test.df else 1.0
    indices = fit_indices(
        test._replace(scaling=scaling),
        baseline._replace(scaling=varying.baseline),
        _residuals(sample, model),
        count,
    )
    return Inference(
        model, at_zero, information, covariance.spread, indices, scaling, estimate.converged
    )


def incomplete(
    covariance: Covariance, estimate: Estimate, covarying: np.ndarray, scaled: bool
) -> Inference:
    """By full information, with the observed information or, if ``scaled``, a sandwich."""
    assert covariance.rows is not None and covariance.estimate is not None
    rows, (free, least, _) = IncompleteRows(covariance.rows), covariance.estimate
    size, count, seen = rows.num_columns, rows.num_rows, np.diag(rows.shared)
    best = full_information.maximise(rows, *estimate[:3], _PRECISION)
    estimate = estimate._replace(weights=best.weights, variance=best.variance)
    model, at_zero, information = _described(free.covariance, estimate, covarying, count)
    implied, kept = model.joint()[0][:size, :size], np.ix_(*[model.free(at_zero)] * 2)
    hessian, squares = full_information.information(rows, model, best.mean)
    information.observe(hessian[kept])
    scaling = 1.0
    if scaled:
        information.widen(squares[kept])
        scaling = full_information.kurtosis(rows, Normal(best.mean, implied))
    dimension = estimate.dimension - information.num_lost
    test, baseline = _tests(covariance, dimension, max(best.deviance - least, 0), count)
    independent = seen.sum() * (1 + math.log(2 * math.pi))
    unit = np.sqrt(np.diag(free.covariance))
    residuals = (standardise(free.covariance) - implied / np.outer(unit, unit))[
        np.tril_indices(size)
    ]
    indices = fit_indices(
        test._replace(scaling=scaling),
        baseline._replace(statistic=independent - least, scaling=scaling),
        np.append(residuals, (free.mean - best.mean) / unit),
        count,
    )
    log_likelihood = float(-best.deviance / 2 - seen @ np.log(rows.spread))
    return Inference(
        model, at_zero, information, rows.spread, indices, scaling, best.converged, log_likelihood
    )


def _described(
    sample: np.ndarray, estimate: Estimate, covarying: np.ndarray, count: float
) -> tuple[PathModel, np.ndarray, Information]:
    """The model as it was written, its variances at zero, and its expected information."""
    size, (adjacency, weights, variance) = len(sample), estimate[:3]
    unexplained = np.ones(len(variance))
    unexplained[:size] /= np.diag(np.linalg.inv(sample))
    at_zero = variance < BOUNDARY * unexplained
    model = PathModel.from_dag(adjacency, covarying, weights, variance).oriented(size)
    left, right = (part[model.free(at_zero), :size] for part in model.sensitivities())
    return model, at_zero, Information(left, right, model.joint()[0][:size, :size], count)


def _tests(
    covariance: Covariance, dimension: int, statistic: float, count: float
) -> tuple[ChiSquare, ChiSquare]:
    """Of the model, and of independence. A pair that was never seen is no degree of freedom."""
    size = len(covariance.names)
    pairs = size * (size - 1) // 2 - len(covariance.unseen_pairs)
    baseline = -count * np.linalg.slogdet(covariance.correlation)[1]
    return ChiSquare(statistic, max(pairs + size - dimension, 0)), ChiSquare(baseline, pairs)


def _residuals(sample: np.ndarray, model: PathModel) -> np.ndarray:
    size = len(sample)
    return (sample - model.joint()[0][:size, :size])[np.tril_indices(size)]
