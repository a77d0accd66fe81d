"""``fit``: one graph, with its parameters and fit indices."""

import numpy as np

from jaxcd.covariance import Data, as_covariance
from jaxcd.engine import driver, hosts, restarts, routes
from jaxcd.engine.dimensions import dimensions
from jaxcd.engine.problem import Problem
from jaxcd.errors import DataError
from jaxcd.estimates import PathModel, parameter_table
from jaxcd.graph import Graph
from jaxcd.indices import fit_indices
from jaxcd.results import FitResult
from jaxcd_kernels.batch import BOUNDARY
from jaxcd_kernels.layout import Layout, path_model
from jaxcd_kernels.regression import regress

#: Standard errors need a matrix with a row and a column for each parameter.
MAX_PARAMETERS = 6000


def fit(data: Data, graph: Graph) -> FitResult:
    """Fit one graph by maximum likelihood, with non-negative variances and many starts.

    >>> from jaxcd import datasets
    >>> graph = Graph.from_lavaan("visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6")
    >>> int(fit(datasets.load("holzinger"), graph).indices["df"])
    8
    """
    if not isinstance(graph, Graph):
        raise DataError(
            f"graph is a {type(graph).__name__}; give a Graph, such as Graph.from_lavaan(syntax)."
        )
    problem = Problem(as_covariance(data, None if graph.uses_every_column else graph.measured))
    adjacency = graph.to_adjacency(problem.covariance.names)
    if (count := int(adjacency.sum()) + len(adjacency)) > MAX_PARAMETERS:
        raise DataError(
            f"The graph has {count:,} parameters, and fit's limit is {MAX_PARAMETERS:,}. "
            "score gives its BIC."
        )
    ((layout, _),) = routes.groups(problem.num_measured, adjacency[None])
    if not layout.num_latents:
        return _fit_observed(problem, graph, adjacency)
    hosts.check_same(problem.fingerprint(), adjacency)
    parents = routes.as_parents(layout, routes.resized(adjacency[None], layout.num_nodes))
    optimum = restarts.optimise(problem, layout, parents, restarts.THOROUGH)
    return describe(problem, graph, layout, parents, optimum)


def describe(
    problem: Problem, graph: Graph, layout: Layout, parents: np.ndarray, optimum: restarts.Optima
) -> FitResult:
    """Label the optimum of a graph with latents. The arrays are batches of one."""
    adjacency = graph.to_adjacency(problem.covariance.names)
    size = len(adjacency)
    weights, variance = driver.call(
        path_model, (layout,), parents[0, :, :, None], optimum.position[0, :, None]
    )
    return _result(
        problem,
        graph,
        adjacency,
        weights[:size, :size, 0],
        variance[:size, 0],
        float(optimum.discrepancy[0]),
        int(dimensions(layout, parents)[0]),
        bool(optimum.converged[0]),
    )


def _fit_observed(problem: Problem, graph: Graph, adjacency: np.ndarray) -> FitResult:
    correlation, measured = problem.correlation, problem.num_measured
    weights, variance = np.zeros(adjacency.shape), np.ones(len(adjacency))
    # A node at a time, since one with many parents would pad all the others.
    for node, parents in enumerate(adjacency[:measured, :measured].T):
        slopes, residual = regress(correlation, correlation[[node]], parents[None])
        weights[:measured, node], variance[node] = slopes[0], residual[0]
    discrepancy = max(np.log(variance).sum() + measured - problem.least_deviance, 0.0)
    dimension = int(adjacency.sum()) + measured
    return _result(problem, graph, adjacency, weights, variance, discrepancy, dimension, True)


def _result(
    problem: Problem,
    graph: Graph,
    adjacency: np.ndarray,
    weights: np.ndarray,
    variance: np.ndarray,
    discrepancy: float,
    dimension: int,
    converged: bool,
) -> FitResult:
    covariance, measured = problem.covariance, problem.num_measured
    names = covariance.names + graph.latents
    unexplained = np.ones(len(names))
    unexplained[:measured] /= np.diag(np.linalg.inv(problem.correlation))
    at_zero = variance < BOUNDARY * unexplained
    covarying = np.zeros_like(adjacency)
    for first, second in graph.covariances:
        covarying[names.index(first), names.index(second)] = True
    model = PathModel.from_dag(adjacency, covarying, weights, variance).oriented(measured)
    implied = model.joint()[0][:measured, :measured]
    isolated = (adjacency | adjacency.T).sum(0) == 0
    return FitResult(
        graph=graph,
        covariance=covariance,
        bic=float(problem.bic(np.array(discrepancy), np.array(dimension))),
        log_likelihood=float(problem.log_likelihood(np.array(discrepancy))),
        dimension=dimension,
        converged=converged,
        zero_variances=tuple(names[index] for index in np.flatnonzero(at_zero)),
        independent=tuple(names[index] for index in np.flatnonzero(isolated[:measured])),
        parameters=parameter_table(names, model, at_zero, covariance.spread, problem.num_samples),
        indices=fit_indices(
            problem.correlation, implied, discrepancy, dimension, problem.num_samples
        ),
    )
