"""``fit``: one graph, with its parameters and fit indices."""

import math
from typing import Any

import numpy as np

from jaxcd.data.covariance import Covariance
from jaxcd.data.forms import Data, as_covariance
from jaxcd.data.kinds import Kinds
from jaxcd.errors import DataError, check_choice, listing
from jaxcd.graphs.graph import Graph
from jaxcd.graphs.identification import Assumptions
from jaxcd.likelihood.problem import Problem
from jaxcd.runtime import devices
from jaxcd.sem import estimation, inference, nodewise
from jaxcd.sem.estimation import Estimate
from jaxcd.sem.fit_result import FitResult
from jaxcd.sem.parameters import Parameters, figures
from jaxcd.sem.restrictions import Restrictions
from jaxcd.statistics.suited import Statistics

#: Standard errors need a matrix with a row and a column for each parameter.
MAX_PARAMETERS = 6000


@devices.within_memory()
def fit(
    data: Data, graph: Graph, *, estimator: str = "ml", scaling: str = "unit", kinds: Kinds = None
) -> FitResult:
    """Fit one graph, with non-negative variances and many starts.

    ``estimator="ml"`` is Gaussian maximum likelihood, with full information where cells are
    missing. ``"robust"`` takes the statistics of a default search, such as polychoric correlations
    for ordinal columns, and gives scaled tests and sandwich errors. ``kinds`` overrides what is
    detected about the columns.

    Under ``scaling="unit"`` a latent has variance 1, unless a parameter that depends on its scale
    is fixed or labelled. ``"marker"`` is lavaan's scaling, in which constraints are always read.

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
    check_choice("scaling", scaling, ("unit", "marker"))
    covariance = as_covariance(
        data, None if graph.uses_every_column else graph.measured, kinds=kinds
    )
    count = len(graph.edges) + len(graph.covariances) + len(covariance.names) + len(graph.latents)
    if count > MAX_PARAMETERS:
        raise DataError(
            f"The graph has {count:,} parameters, and fit's limit is {MAX_PARAMETERS:,}. "
            "score gives its BIC."
        )
    if estimator == "ml":
        problem = Problem(covariance.refreshed())
        result = describe(
            problem, graph, estimation.of_graph(problem, graph, scaling), scaling=scaling
        )
    else:
        problem, statistics = Problem(covariance), Statistics(covariance)
        found = plain = estimation.of_graph(problem, graph, scaling)
        if statistics.covariance is not covariance:
            found = estimation.of_graph(Problem(statistics.covariance), graph, scaling)
        result = describe(problem, graph, found, statistics, plain.discrepancy, scaling=scaling)
    if covariance.unseen_pairs and result.undetermined:
        raise DataError(
            f"The model is not identified, since {listing(covariance.unseen_pairs[0])} and any "
            "other such pairs were never seen together. Remove the links that rest on them."
        )
    return result


def describe(
    pearson: Problem,
    graph: Graph,
    found: Estimate,
    statistics: Statistics | None = None,
    plain_discrepancy: float | None = None,
    full_information: bool = True,
    scaling: str = "unit",
) -> FitResult:
    """Label a fit to the Pearson covariance, or a robust one to the matrix of ``statistics``.

    A robust fit has the likelihood and the BIC of ``plain_discrepancy``. Without
    ``full_information``, the covariance of incomplete rows is taken as that of a smaller sample.
    """
    covariance = statistics.covariance if statistics else pearson.covariance
    if not covariance.is_joint:
        return by_regressions(pearson, graph, found, statistics, plain_discrepancy)
    if full_information and (whole := covariance.refreshed()).estimate:
        covariance = whole
    names = covariance.names + graph.latents
    rules = Restrictions.of(graph, names, found.model, scaling)
    corrected = bool(statistics and statistics.kinds)
    if covariance.estimate and not full_information:
        inferred, corrected = inference.gaussian(covariance, found, rules), False
        hurry = "Time ran out before the full-information fit, so tests and errors are approximate."
        covariance = covariance.replaced(note=f"{covariance.note} {hurry}")
    elif covariance.estimate:
        inferred = inference.incomplete(covariance, found, rules, corrected)
    elif statistics and corrected:
        inferred = inference.robust(statistics, found, rules)
    else:
        inferred = inference.gaussian(covariance, found, rules)

    shared = _shared(pearson, graph, found, statistics, plain_discrepancy, covariance)
    if (value := inferred.log_likelihood) is not None and not statistics:
        count = found.dimension + len(covariance.names)
        shared.update(log_likelihood=value, bic=count * math.log(covariance.num_rows) - 2 * value)
    model, units, at_zero, held, information, _ = inferred.optimum
    values = figures(model, units, rules, held, information, graph.constraints)
    means = covariance.means if inferred.means is None else inferred.means
    return FitResult(
        **shared,
        converged=inferred.converged,
        zero_variances=tuple(names[index] for index in np.flatnonzero(at_zero)),
        fitted=Parameters(model, units, means, values, rules.labels),
        indices=inferred.indices,
        full_information=inferred.log_likelihood is not None,
        test_scaling=float(inferred.scaling),
        undetermined=information.num_lost,
        kinds=statistics.kinds if statistics and corrected else {},
    )


def by_regressions(
    pearson: Problem,
    graph: Graph,
    found: Estimate,
    statistics: Statistics | None,
    plain_discrepancy: float | None,
) -> FitResult:
    """``describe`` for a DAG without latents, with the errors of least squares."""
    covariance = statistics.covariance if statistics else pearson.covariance
    problem = pearson if covariance is pearson.covariance else Problem(covariance)
    scaling = (
        statistics.scale * covariance.num_samples / pearson.covariance.num_rows
        if statistics
        else 1.0
    )
    values = nodewise.figures(problem, found)
    values[1::2] *= math.sqrt(scaling)
    labels, is_pearson = ("",) * values.shape[1], not statistics or statistics.is_pearson
    return FitResult(
        **_shared(pearson, graph, found, statistics, plain_discrepancy, covariance),
        converged=True,
        zero_variances=tuple(covariance.names[index] for index in nodewise.at_zero(found)),
        fitted=Parameters(found.model, covariance.spread, covariance.means, values, labels),
        indices=nodewise.indices(covariance, found, scaling, is_pearson),
        full_information=False,
        test_scaling=float(scaling),
        undetermined=0,
        kinds=statistics.kinds if statistics else {},
    )


def _shared(
    pearson: Problem,
    graph: Graph,
    found: Estimate,
    statistics: Statistics | None,
    plain_discrepancy: float | None,
    covariance: Covariance,
) -> dict[str, Any]:
    """The fields of a result that do not depend on how its errors are found."""
    discrepancy = found.discrepancy if plain_discrepancy is None else plain_discrepancy
    linked = {name for pair in graph.edges + graph.covariances for name in pair}
    return {
        "graph": graph,
        "covariance": _kept(covariance),
        "bic": float(pearson.bic(discrepancy, found.dimension)),
        "log_likelihood": float(pearson.log_likelihood(discrepancy)),
        "dimension": found.dimension,
        "independent": tuple(name for name in covariance.columns if name not in linked),
        "num_samples": pearson.covariance.num_rows,
        "estimator": "robust" if statistics else "ml",
        "statistics": statistics.line() if statistics else "",
        "assumed": Assumptions(roots=tuple(covariance.indicators), written=True),
    }


def _kept(covariance: Covariance) -> Covariance:
    """What a result holds on to, which is never a very large table."""
    if covariance.resamples_rows:
        return covariance
    return covariance.replaced(rows=None, estimate=None, set_cells=None)
