"""The best structures of a search: their scores, a check on them, and the winner's fit."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxcd.data.missing import IncompleteRows
from jaxcd.graphs.graph import Graph
from jaxcd.graphs.resemblance import named_after
from jaxcd.likelihood.criterion import Criterion
from jaxcd.likelihood.problem import Problem
from jaxcd.runtime import costs, workers
from jaxcd.searches.monitor import Monitor
from jaxcd.searches.search_result import Alternative
from jaxcd.sem import fitting, full_information, inference, optimiser
from jaxcd.sem.estimation import Estimate
from jaxcd.sem.fit_result import FitResult

# The finalists, the winner included, that are refitted by full information, and how closely.
_CHECKED = 6
_PRECISION = 0.01
# Sandwich errors need a matrix over all parameters. Only a DAG without latents can be larger.
_MOST_DESCRIBED_JOINTLY = 200


class Finalist(NamedTuple):
    """A structure, fitted to the criterion's matrix."""

    graph: Graph
    estimate: Estimate
    #: Its discrepancy from the Pearson covariance.
    plain_discrepancy: float


def compared(
    criterion: Criterion, finalists: Sequence[Finalist], monitor: Monitor | None
) -> list[Alternative]:
    """Each finalist beside the first, whose latents lend their names.

    With a monitor, and time, those of data with gaps are checked by full information.
    """
    problem, estimates = criterion.problem, [one.estimate for one in finalists]
    dimension = np.array([one.dimension for one in estimates])
    prior = np.array([one.model.cost(problem.prior) for one in estimates])
    scores = (problem.bic([one.discrepancy for one in estimates], dimension) + prior).tolist()
    bics = criterion.pearson.bic([one.plain_discrepancy for one in finalists], dimension).tolist()
    in_time = monitor and monitor.has_time_for(_full_information_cost(criterion, estimates[0]) / 2)
    checked = _by_full_information(criterion, estimates[:_CHECKED]) if in_time else []
    return [
        Alternative(
            named_after(one.graph, finalists[0].graph),
            bics[index],
            _lag(bics[index] - bics[0]),
            scores[index],
            _lag(scores[index] - scores[0]),
            checked[index] - checked[0] if index < len(checked) else None,
        )
        for index, one in enumerate(finalists)
    ]


def by_size(
    criterion: Criterion, winner: Finalist, fit: FitResult, others: Sequence[Finalist]
) -> tuple[Alternative, ...]:
    """The winner and the best structures of other sizes, by size, each with its fit indices."""
    table, statistics = criterion.problem.covariance, criterion.statistics
    others = [one for one in others if len(one.graph.latents) != len(winner.graph.latents)]
    count = table.num_samples if fit.full_information else fit.num_samples
    like = count, fit.test_scaling, not statistics or statistics.is_pearson
    indices = [
        fit.indices,
        *(inference.rough_indices(table, one.estimate, *like) for one in others),
    ]
    found = zip(compared(criterion, [winner, *others], None), indices, strict=True)
    ranked = sorted(found, key=lambda pair: len(pair[0].graph.latents))
    return tuple(one._replace(indices=figures) for one, figures in ranked)


def _lag(difference: float) -> float:
    """A tie goes to the simpler graph, which may then trail by the precision of a fit."""
    return 0.0 if -_PRECISION < difference < 0 else difference


def fitted(
    criterion: Criterion,
    winner: Finalist,
    monitor: Monitor,
    refit: Callable[[Problem, Finalist], Estimate],
) -> FitResult:
    """The winner's parameters and tests: robust ones under the default criterion."""
    graph, estimate, plain_discrepancy = winner
    if criterion.statistics and criterion.weak.any():
        estimate = refit(Problem(criterion.statistics.covariance), winner)
    if len(graph.measured) > _MOST_DESCRIBED_JOINTLY:
        return fitting.by_regressions(
            criterion.pearson, graph, estimate, criterion.statistics, plain_discrepancy
        )
    in_time = monitor.has_time_for(_full_information_cost(criterion, estimate))
    return fitting.describe(
        criterion.pearson, graph, estimate, criterion.statistics, plain_discrepancy, in_time
    )


def _full_information_cost(criterion: Criterion, estimate: Estimate) -> float:
    """The nominal seconds for the observed information of incomplete rows."""
    covariance = criterion.pearson.covariance
    if covariance.rows is None or covariance.shared is None:
        return 0.0
    incomplete = int(np.isnan(covariance.rows).any(1).sum())
    return costs.observed_information(incomplete, estimate.dimension)


def _by_full_information(criterion: Criterion, estimates: Sequence[Estimate]) -> list[float]:
    """The scores that the rows' own likelihood gives, if they are Gaussian but for their gaps."""
    covariance, prior = criterion.problem.covariance, criterion.problem.prior
    large = len(covariance.columns) > _MOST_DESCRIBED_JOINTLY
    if covariance.rows is None or not covariance.estimate or len(estimates) < 2 or large:
        return []
    rows, scale = IncompleteRows(covariance.rows), 1.0
    if criterion.statistics and criterion.statistics.kinds:
        scale = max(full_information.kurtosis(rows, covariance.estimate.normal), 1)
    # This likelihood knows how often each pair was seen, so all edges cost alike.
    prior = prior._replace(pairs=np.full(prior.pairs.shape, prior.measured_edge))

    slopes = partial(full_information.slopes, rows)

    def score(one: Estimate) -> float:
        deviance = optimiser.maximise(
            slopes, np.diag(rows.shared), one.model, None, _PRECISION
        ).deviance
        charge = one.dimension * np.log(rows.num_rows) + one.model.cost(prior)
        return float(deviance / scale / criterion.discount + charge)

    return list(workers.in_threads(score, estimates))
