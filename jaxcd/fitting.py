"""``fit``: one graph, with its parameters and fit indices."""

import math

import numpy as np

from jaxcd import nominal
from jaxcd.covariance import Covariance, Data, as_covariance
from jaxcd.engine import driver, hosts, restarts, routes
from jaxcd.engine.dimensions import dimensions
from jaxcd.engine.problem import Problem
from jaxcd.errors import DataError, check_choice, listing
from jaxcd.estimates import parameter_table
from jaxcd.graph import Graph
from jaxcd.kinds import Kinds
from jaxcd.outline import Assumptions
from jaxcd.results import FitResult
from jaxcd.sem import inference
from jaxcd.sem.inference import Estimate
from jaxcd.statistics.suited import Statistics
from jaxcd_kernels.layout import Layout, path_model
from jaxcd_kernels.regression import regress

#: Standard errors need a matrix with a row and a column for each parameter.
MAX_PARAMETERS = 6000


@driver.within_memory()
def fit(data: Data, graph: Graph, *, estimator: str = "ml", kinds: Kinds = None) -> FitResult:
    """Fit one graph, with non-negative variances and many starts.

    ``estimator="ml"`` is Gaussian maximum likelihood, with full information where cells are
    missing. ``"robust"`` takes the statistics of a default search, such as polychoric correlations
    for ordinal columns, and gives scaled tests and sandwich errors. ``kinds`` overrides what is
    detected about the columns.

    >>> from jaxcd import datasets
    >>> graph = Graph.from_lavaan("visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6")
    >>> int(fit(datasets.load("holzinger"), graph).indices["df"])
    8
    """
    if not isinstance(graph, Graph):
        raise DataError(
            f"graph is a {type(graph).__name__}; give a Graph, such as Graph.from_lavaan(syntax)."
        )
    check_choice("estimator", estimator, ("ml", "robust"))
    covariance = as_covariance(
        data, None if graph.uses_every_column else graph.measured, kinds=kinds
    )
    adjacency = nominal.expanded(
        covariance, nominal.uncaused(covariance, graph).to_adjacency(covariance.columns)
    )
    if (count := int(adjacency.sum()) + len(adjacency)) > MAX_PARAMETERS:
        raise DataError(
            f"The graph has {count:,} parameters, and fit's limit is {MAX_PARAMETERS:,}. "
            "score gives its BIC."
        )
    if estimator == "ml":
        problem = Problem(covariance.refreshed())
        result = describe(problem, graph, estimate(problem, adjacency))
    else:
        problem, statistics = Problem(covariance), Statistics(covariance)
        found = plain = estimate(problem, adjacency)
        if statistics.covariance is not covariance:
            found = estimate(Problem(statistics.covariance), adjacency)
        result = describe(problem, graph, found, statistics, plain.discrepancy)
    if covariance.unseen_pairs and result.undetermined:
        raise DataError(
            f"The model is not identified, since {listing(covariance.unseen_pairs[0])} and any "
            "other such pairs were never seen together. Remove the links that rest on them."
        )
    return result


def estimate(problem: Problem, adjacency: np.ndarray) -> Estimate:
    """Fit one DAG thoroughly."""
    ((layout, _),) = routes.groups(problem.num_measured, adjacency[None])
    if not layout.num_latents:
        return _regressed(problem, adjacency)
    hosts.check_same(problem.fingerprint(), adjacency)
    parents = routes.as_parents(layout, routes.resized(adjacency[None], layout.num_nodes))
    optimum = restarts.optimise(problem, layout, parents, restarts.THOROUGH)
    return from_optimum(adjacency, layout, parents, optimum)


def from_optimum(
    adjacency: np.ndarray, layout: Layout, parents: np.ndarray, optimum: restarts.Optima
) -> Estimate:
    """Read the optimum of a graph with latents. The last two arguments are batches of one."""
    size = len(adjacency)
    weights, variance = driver.call(
        path_model, (layout,), parents[0, :, :, None], optimum.position[0, :, None]
    )
    return Estimate(
        adjacency,
        weights[:size, :size, 0],
        variance[:size, 0],
        float(optimum.discrepancy[0]),
        int(dimensions(layout, parents)[0]),
        bool(optimum.converged[0]),
    )


def _regressed(problem: Problem, adjacency: np.ndarray) -> Estimate:
    correlation, measured = problem.correlation, problem.num_measured
    weights, variance = np.zeros(adjacency.shape), np.ones(len(adjacency))
    # A node at a time, since one with many parents would pad all the others.
    for node, parents in enumerate(adjacency[:measured, :measured].T):
        slopes, residual = regress(correlation, correlation[[node]], parents[None])
        weights[:measured, node], variance[node] = slopes[0], residual[0]
    discrepancy = max(np.log(variance).sum() + measured - problem.least_deviance, 0.0)
    return Estimate(
        adjacency, weights, variance, discrepancy, int(adjacency.sum()) + measured, True
    )


def describe(
    pearson: Problem,
    graph: Graph,
    found: Estimate,
    statistics: Statistics | None = None,
    plain_discrepancy: float | None = None,
    full_information: bool = True,
) -> FitResult:
    """Label a fit to the Pearson covariance, or a robust one to the matrix of ``statistics``.

    A robust fit has the likelihood and the BIC of ``plain_discrepancy``. Without
    ``full_information``, the covariance of incomplete rows is taken as that of a smaller sample.
    """
    covariance = statistics.covariance if statistics else pearson.covariance
    if full_information and (whole := covariance.refreshed()).estimate:
        covariance = whole
    names = covariance.names + graph.latents
    nodes = covariance.columns + graph.latents
    covarying = np.zeros((len(nodes),) * 2, bool)
    for first, second in nominal.uncaused(covariance, graph).covariances:
        covarying[nodes.index(first), nodes.index(second)] = True
    covarying = nominal.expanded(covariance, covarying)
    corrected = bool(statistics and statistics.kinds)
    if covariance.estimate and not full_information:
        inferred, corrected = inference.gaussian(covariance, found, covarying), False
        hurry = "Time ran out before the full-information fit, so tests and errors are approximate."
        covariance = covariance.replaced(note=f"{covariance.note} {hurry}")
    elif covariance.estimate:
        inferred = inference.incomplete(covariance, found, covarying, corrected)
    elif statistics and corrected:
        inferred = inference.robust(statistics, found, covarying)
    else:
        inferred = inference.gaussian(covariance, found, covarying)

    discrepancy = found.discrepancy if plain_discrepancy is None else plain_discrepancy
    log_likelihood = float(pearson.log_likelihood(discrepancy))
    bic = float(pearson.bic(discrepancy, found.dimension))
    if inferred.log_likelihood is not None and not statistics:
        log_likelihood, count = inferred.log_likelihood, found.dimension + len(covariance.names)
        bic = count * math.log(covariance.num_rows) - 2 * log_likelihood
    linked = graph.to_adjacency(covariance.columns)
    isolated = ~(linked | linked.T).any(0)[: len(covariance.columns)]
    return FitResult(
        graph=graph,
        covariance=_kept(covariance),
        bic=bic,
        log_likelihood=log_likelihood,
        dimension=found.dimension,
        converged=inferred.converged,
        zero_variances=tuple(names[index] for index in np.flatnonzero(inferred.at_zero)),
        independent=tuple(covariance.columns[index] for index in np.flatnonzero(isolated)),
        parameters=parameter_table(names, *inferred[:4]),
        indices=inferred.indices,
        num_samples=pearson.covariance.num_rows,
        estimator="robust" if statistics else "ml",
        full_information=inferred.log_likelihood is not None,
        test_scaling=float(inferred.scaling),
        undetermined=inferred.information.num_lost,
        kinds=statistics.kinds if statistics and corrected else {},
        statistics=statistics.line() if statistics else "",
        assumed=Assumptions(roots=tuple(covariance.indicators), written=True),
    )


def _kept(covariance: Covariance) -> Covariance:
    """What a result holds on to, which is never a very large table."""
    return (
        covariance if covariance.resamples_rows else covariance.replaced(rows=None, estimate=None)
    )
