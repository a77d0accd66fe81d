"""The best fit of one model to a correlation matrix."""

from itertools import compress
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxcd.errors import DataError, listing
from jaxcd.graphs.graph import Graph, stack
from jaxcd.likelihood import encodings, restarts, routes
from jaxcd.likelihood.dimensions import dimensions
from jaxcd.likelihood.problem import Problem
from jaxcd.runtime import costs, dispatch, processes
from jaxcd.sem import optimiser
from jaxcd.sem.information import Information
from jaxcd.sem.path_model import PathModel
from jaxcd.sem.restrictions import Restrictions
from jaxcd_kernels.sem.layout import Layout, path_model
from jaxcd_kernels.sem.many_graphs import SAME_OPTIMUM

PRECISION = 1e-8
_MORE_STARTS = 8


class Estimate(NamedTuple):
    """A model's parameters, in which each node has a variance of about 1."""

    model: PathModel
    discrepancy: float
    dimension: int
    converged: bool
    #: The raw size of 1 for each node, where restrictions fixed that.
    units: Float[np.ndarray, " nodes"] | None = None


def of_graph(problem: Problem, graph: Graph, scaling: str = "unit") -> Estimate:
    """Fit a graph as it was written, with its constraints."""
    data = problem.covariance
    if graph.latents or graph.covariances or graph.is_constrained:
        data.require_joint()
    arrays = data.expanded(*(part[0] for part in stack([graph], data.columns)))
    if (crowded := problem.tables.saturates(arrays[0], data.num_samples)).any():
        raise DataError(
            f"Too few rows for the parents of {listing(compress(data.names, crowded))}, which "
            "would leave no noise. Remove some of those edges, or add rows."
        )
    found = estimate(problem, *arrays)
    if not graph.is_constrained:
        return found
    rules = Restrictions.of(graph, data.names + graph.latents, found.model, scaling)
    return _restricted(problem, found.model, rules)


def estimate(
    problem: Problem,
    adjacency: Bool[np.ndarray, "nodes nodes"],
    covariances: Bool[np.ndarray, "nodes nodes"],
) -> Estimate:
    """Fit one graph thoroughly."""
    ((dags, shared, _, complete),) = routes.as_dags(
        problem.num_measured, adjacency[None], covariances[None]
    )
    ((layout, _),) = routes.groups(problem.num_measured, dags, shared)
    if not layout.num_latents:
        found = _regressed(problem, dags[0])
    else:
        processes.check_same(problem.fingerprint(), adjacency, covariances)
        whole = encodings.laid_out(layout, dags, shared)
        parents = encodings.as_parents(layout, whole)
        optimum = restarts.optimise(problem, layout, parents, costs.THOROUGH)
        found = from_optimum(
            encodings.resized(whole, max(layout.num_nodes, len(adjacency)))[0],
            layout,
            parents,
            optimum,
        )
    if covariances.any() or len(found.model.paths) > len(adjacency):
        found = found._replace(model=found.model.as_written(adjacency, covariances))
    if complete[0]:
        return found
    best = optimiser.maximise(*_likelihood(problem), found.model, None, PRECISION)
    if best.deviance > problem.num_samples * found.discrepancy - PRECISION:
        return found
    discrepancy = max(best.deviance / problem.num_samples, 0)
    return Estimate(best.model, discrepancy, found.dimension, best.converged)


def from_optimum(
    adjacency: np.ndarray, layout: Layout, parents: np.ndarray, optimum: restarts.Optima
) -> Estimate:
    """Read the optimum of a DAG with latents. The last two arguments are batches of one."""
    parameters = dag_parameters(layout, parents, optimum.position, len(adjacency))
    return Estimate(
        PathModel.of_dag(adjacency, *parameters),
        float(optimum.discrepancy[0]),
        int(dimensions(layout, parents)[0]),
        bool(optimum.converged[0]),
    )


def dag_parameters(
    layout: Layout, parents: np.ndarray, position: np.ndarray, size: int
) -> tuple[Float[np.ndarray, "nodes nodes"], Float[np.ndarray, " nodes"]]:
    """The weights and noise variances of so many nodes, from a batch of one graph."""
    weights, variance = dispatch.call(path_model, (layout,), parents[0, :, :, None], position.T)
    weights = encodings.resized(weights.transpose(2, 0, 1), size)[0]
    return weights, np.append(variance[:, 0], np.ones(size))[:size]


def _regressed(problem: Problem, adjacency: np.ndarray) -> Estimate:
    tables, measured = problem.tables, problem.num_measured
    weights, variance = np.zeros(adjacency.shape), np.ones(len(adjacency))
    deviance = float(measured)
    # A node at a time, since one with many parents would pad all the others.
    for node, parents in enumerate(adjacency[:measured, :measured].T):
        matrix, spreads = (part[tables.table[node]] for part in tables[:2])
        own = np.flatnonzero(parents)
        slopes = np.linalg.solve(matrix[np.ix_(own, own)], matrix[own, node])
        residual = 1 - slopes @ matrix[own, node]
        weights[own, node] = slopes * spreads[node] / spreads[own]
        variance[node] = residual * spreads[node] ** 2
        deviance += tables.shares[node] * np.log(residual)
    discrepancy = max(deviance - problem.least_deviance, 0.0)
    model = PathModel.of_dag(adjacency, weights, variance)
    return Estimate(model, discrepancy, int(adjacency.sum()) + measured, True)


def _likelihood(problem: Problem) -> tuple[optimiser.Slopes, np.ndarray]:
    seen = np.full(problem.num_measured, problem.num_samples)
    return optimiser.of_sample(problem.correlation, problem.num_samples), seen


def _restricted(problem: Problem, free: PathModel, rules: Restrictions) -> Estimate:
    """Climb from the free fit, a plain model and the user's starts; if they disagree, from more."""
    generator, spread = np.random.default_rng(0), problem.covariance.spread
    (first, second), values = free.ends(), free.values()
    is_path = free.is_path()
    sizes = np.where(first < len(spread), 0.1, 0.6)
    plain = np.copysign(sizes, values) * is_path
    plain[first == second] = np.where(free.paths.any(0), 0.5, 1)

    def climb(values: np.ndarray, given: bool = False) -> tuple[optimiser.Maximum, np.ndarray]:
        model, units = rules.anchored(free.with_values(values), spread)
        if given:
            starts = rules.starts / model.to_raw(units)
            model = model.with_values(np.where(np.isnan(starts), model.values(), starts))
        space = rules.space(model, units)
        return optimiser.maximise(*_likelihood(problem), model, space, PRECISION), units

    found = [climb(values), climb(plain)]
    if not np.isnan(rules.starts).all():
        found.insert(0, climb(plain, True))
    deviances = [best.deviance for best, _ in found]
    if not max(deviances) < min(deviances) + SAME_OPTIMUM:
        shaken = generator.normal(0.6, 0.8, (_MORE_STARTS, len(plain)))
        found += [climb(plain * np.where(is_path, factors, 1)) for factors in shaken]
    least = min(best.deviance for best, _ in found)
    if least == np.inf:
        raise DataError(
            "The fixed values allow no proper covariance matrix. Free a variance that is fixed at "
            "zero, or a covariance that is too large for its variances."
        )
    best, units = next(pair for pair in found if pair[0].deviance < least + 100 * PRECISION)
    # A fit can lie where the model has less than its usual rank, and a point nearby does not.
    basis = rules.space(best.model, units)[1]
    near = best.model.with_values(
        best.model.values() + basis @ generator.uniform(0.02, 0.2, basis.shape[1])
    )
    dimension = Information(near, np.eye(len(spread)), 1.0, basis).rank
    discrepancy = max(best.deviance / problem.num_samples, 0)
    return Estimate(best.model, discrepancy, dimension, best.converged, units)
