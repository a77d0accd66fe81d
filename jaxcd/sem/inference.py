"""The tests and the information of one fitted graph, under each estimator."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxcd.data.covariance import Covariance
from jaxcd.data.definiteness import standardise
from jaxcd.data.missing import IncompleteRows, Normal
from jaxcd.sem import full_information, optimiser, sandwich
from jaxcd.sem.estimation import PRECISION, Estimate
from jaxcd.sem.indices import ChiSquare, fit_indices
from jaxcd.sem.information import Information
from jaxcd.sem.path_model import PathModel
from jaxcd.sem.restrictions import Restrictions
from jaxcd.statistics.suited import Statistics


class Optimum(NamedTuple):
    """A model whose latents have variance 1, with what its standard errors need."""

    model: PathModel
    units: Float[np.ndarray, " nodes"]
    #: The nodes whose noise ended at zero, and the parameters that are held for that.
    at_zero: Bool[np.ndarray, " nodes"]
    held: Bool[np.ndarray, " parameters"]
    information: Information
    implied: Float[np.ndarray, "measured measured"]


class Inference(NamedTuple):
    """An optimum, with its tests."""

    optimum: Optimum
    indices: pd.Series
    scaling: float
    converged: bool
    #: Under full information: the log-likelihood and the means, in the data's own units.
    log_likelihood: float | None = None
    means: Float[np.ndarray, " measured"] | None = None


def gaussian(covariance: Covariance, estimate: Estimate, rules: Restrictions) -> Inference:
    """For a complete Gaussian sample."""
    sample, count = covariance.correlation, covariance.num_samples
    optimum = _optimum(sample, covariance.spread, estimate, rules, count)
    indices = rough_indices(covariance, estimate, count, 1.0, True)
    return Inference(optimum, indices, 1, estimate.converged)


def robust(statistics: Statistics, estimate: Estimate, rules: Restrictions) -> Inference:
    """With sandwich errors and Satorra and Bentler's scaled test, for any statistics."""
    covariance, count = statistics.covariance, statistics.pearson.num_rows
    sample, size = covariance.correlation, len(covariance.names)
    optimum = _optimum(sample, covariance.spread, estimate, rules, count)
    left, right = (part[:, :size] for part in optimum.model.sensitivities())
    varying = sandwich.variability(statistics, optimum.implied, left, right)
    test, baseline, residuals = _compared(covariance, estimate, count, statistics.is_pearson)
    absorbed = optimum.information.widen(count * varying.squares)
    scaling = (varying.trace - absorbed) / test.df if test.df else 1.0
    scaled = test._replace(scaling=scaling), baseline._replace(scaling=varying.baseline)
    return Inference(optimum, fit_indices(*scaled, residuals, count), scaling, estimate.converged)


def rough_indices(
    covariance: Covariance, estimate: Estimate, count: float, scaling: float, is_pearson: bool
) -> pd.Series:
    """Fit indices under a given scaling. Another model's spares a pass over the rows."""
    test, baseline, residuals = _compared(covariance, estimate, count, is_pearson)
    scaled = test._replace(scaling=scaling), baseline._replace(scaling=scaling)
    return fit_indices(*scaled, residuals, count)


def _compared(
    covariance: Covariance, estimate: Estimate, count: float, is_pearson: bool
) -> tuple[ChiSquare, ChiSquare, np.ndarray]:
    """The unscaled tests of a model and of independence, and the model's residuals."""
    sample, implied = covariance.correlation, estimate.model.implied(len(covariance.names))
    statistic = count * _misfit(sample, implied, estimate, is_pearson)
    return *_tests(covariance, estimate.dimension, statistic, count), _lower(sample - implied)


def _misfit(sample: np.ndarray, implied: np.ndarray, estimate: Estimate, is_pearson: bool) -> float:
    if is_pearson:
        return estimate.discrepancy
    # Noise can leave such a matrix nearly singular, which would inflate its log-determinant.
    misfit = np.linalg.solve(implied, sample) - np.eye(len(sample))
    return (misfit * misfit.T).sum() / 2


def incomplete(
    covariance: Covariance, estimate: Estimate, rules: Restrictions, scaled: bool
) -> Inference:
    """By full information, with the observed information or, if ``scaled``, a sandwich."""
    assert covariance.rows is not None and covariance.estimate is not None
    rows, (free, least, _) = IncompleteRows(covariance.rows), covariance.estimate
    size, count, seen = rows.num_columns, rows.num_rows, np.diag(rows.shared)
    start, space, units = estimate.model, None, estimate.units
    if units is not None:
        units = np.append(rows.spread, units[size:])
        start = start.rescaled(estimate.units / units)
        space = rules.space(start, units)
    best = optimiser.maximise(partial(full_information.slopes, rows), seen, start, space, PRECISION)
    estimate = estimate._replace(model=best.model, units=units)
    optimum = _optimum(free.covariance, rows.spread, estimate, rules, count)
    information, implied = optimum.information, optimum.implied
    hessian, squares = full_information.information(rows, optimum.model, best.mean)
    information.observe(hessian)
    scaling = 1.0
    if scaled:
        information.widen(squares)
        scaling = full_information.kurtosis(rows, Normal(best.mean, implied))
    dimension = estimate.dimension - information.num_lost
    test, baseline = _tests(covariance, dimension, max(best.deviance - least, 0), count)
    independent = seen.sum() * (1 + math.log(2 * math.pi))
    unit = np.sqrt(np.diag(free.covariance))
    residuals = _lower(standardise(free.covariance) - implied / np.outer(unit, unit))
    indices = fit_indices(
        test._replace(scaling=scaling),
        baseline._replace(statistic=independent - least, scaling=scaling),
        np.append(residuals, (free.mean - best.mean) / unit),
        count,
    )
    log_likelihood = float(-best.deviance / 2 - seen @ np.log(rows.spread))
    means = covariance.means + (best.mean - free.mean) * rows.spread
    return Inference(optimum, indices, scaling, best.converged, log_likelihood, means)


def _optimum(
    sample: np.ndarray, spread: np.ndarray, estimate: Estimate, rules: Restrictions, count: float
) -> Optimum:
    """Settle the signs and the units, find the variances at zero, and take the information."""
    size, model = len(sample), estimate.model
    scale = np.append(np.ones(size), np.sqrt(np.diag(model.joint()[0])[size:]).clip(1e-12))
    model = model.rescaled(1 / scale)
    if estimate.units is None:
        model, units = rules.anchored(model, spread)
    else:
        model, units = (
            model.oriented(size, rules.kept),
            np.where(rules.kept, estimate.units * scale, 1),
        )
    at_zero = model.at_zero(sample) & np.isnan(rules.fixed[-len(units) :])
    held, implied = model.held(at_zero), model.implied(size)
    basis = rules.space(model, units, held)[1]
    return Optimum(model, units, at_zero, held, Information(model, implied, count, basis), implied)


def _tests(
    covariance: Covariance, dimension: int, statistic: float, count: float
) -> tuple[ChiSquare, ChiSquare]:
    """Of the model, and of independence. A pair that was never seen is no degree of freedom."""
    size = len(covariance.names)
    pairs = size * (size - 1) // 2 - len(covariance.unseen_pairs)
    baseline = -count * np.linalg.slogdet(covariance.correlation)[1]
    return ChiSquare(statistic, max(pairs + size - dimension, 0)), ChiSquare(baseline, pairs)


def _lower(matrix: np.ndarray) -> np.ndarray:
    return matrix[np.tril_indices(len(matrix))]
