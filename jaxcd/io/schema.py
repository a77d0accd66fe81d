"""What a saved result holds: each kind of record, and the keys under which its parts are stored.

Files name only the strings here. To rename an attribute, write ``key=attribute`` in its record. To
change what is stored, raise the version, add a migration, and keep a file of the old version among
the tests.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcd.bayes.draws import Draws
from jaxcd.bayes.posterior import Posterior
from jaxcd.bayes.runs import Plan, Run
from jaxcd.data.covariance import Covariance, of_matrix
from jaxcd.data.regression_tables import RegressionTables
from jaxcd.graphs.constraints import Constraints, Parameter
from jaxcd.graphs.graph import Graph
from jaxcd.graphs.identification import Assumptions
from jaxcd.graphs.knowledge import Knowledge
from jaxcd.searches.one_factor.partitions import Survivors
from jaxcd.searches.one_factor.proofs import Proof
from jaxcd.searches.search_result import Alternative, SearchResult, Stability
from jaxcd.sem.fit_result import FitResult
from jaxcd.sem.parameters import Parameters
from jaxcd.sem.path_model import PathModel
from jaxcd_kernels.bayes.state import State

VERSION = 5


class Record(NamedTuple):
    """A type, with the way from a value to its stored parts and back."""

    kind: type
    parts: Callable[[Any], dict[str, Any]]
    build: Callable[[dict[str, Any]], Any]


def _record(kind: type, keys: str, build: Callable[..., Any] | None = None) -> Record:
    attributes = {key.partition("=")[0]: key.rpartition("=")[2] for key in keys.split()}
    return Record(
        kind,
        lambda value: {key: attrgetter(name)(value) for key, name in attributes.items()},
        lambda parts: (build or kind)(**{name: parts[key] for key, name in attributes.items()}),
    )


def _graph(uses_every_column: bool, measured: Any, **parts: Any) -> Graph:
    return Graph(measured=None if uses_every_column else measured, **parts)


def _covariance(matrix: np.ndarray, num_samples: float, names: Any, **rest: Any) -> Covariance:
    return of_matrix(matrix, num_samples, names).replaced(**rest)


def _sparse(data: Any, indices: Any, indptr: Any, shape: Any) -> sparse.csr_array:
    matrix = sparse.csr_array((data, indices, indptr), shape)
    matrix.check_format()
    return matrix


def _columns(table: pd.DataFrame) -> dict[str, Any]:
    return {name: np.asarray(cells, float) for name, cells in table.items()}


RECORDS = {
    "mapping": Record(dict, dict, dict),
    "series": Record(pd.Series, pd.Series.to_dict, pd.Series),
    "table": Record(pd.DataFrame, _columns, pd.DataFrame),
    "sparse": _record(sparse.csr_array, "data indices indptr shape", _sparse),
    "graph": _record(
        Graph, "edges latents measured covariances constraints uses_every_column", _graph
    ),
    "constraints": _record(Constraints, "parameters definitions outcomes"),
    "constraint": _record(Parameter, "is_path first second value label start automatic"),
    "knowledge": _record(Knowledge, "required forbidden tiers together apart"),
    "assumptions": _record(
        Assumptions, "by_covers roots knowledge written doubtful measured_causes disputed targets"
    ),
    "covariance": _record(
        Covariance,
        "matrix num_samples names note columns indicators means own_spread words margins "
        "targets tables",
        _covariance,
    ),
    "regression_tables": _record(RegressionTables, "matrices spreads table shares"),
    "path_model": _record(PathModel, "paths covarying weights noise"),
    "parameters": _record(Parameters, "model units means figures labels"),
    "fit": _record(
        FitResult,
        "graph covariance bic log_likelihood dimension converged zero_variances independent "
        "parameters=fitted indices num_samples estimator full_information test_scaling "
        "undetermined kinds statistics assumed",
    ),
    "alternative": _record(
        Alternative, "graph bic delta_bic score delta_score delta_full_information indices"
    ),
    "stability": _record(Stability, "num_resamples graph grouped joined directed together"),
    "search": _record(
        SearchResult,
        "fit score bic exact lower_bound alternatives model method criterion statistics "
        "max_latents num_candidates class_size num_near_ties traces stability with_pairs sizes",
    ),
    "proof": _record(Proof, "fingerprint leaders score lower_bound stride waiting"),
    "partitions": _record(Survivors, "labels bound edges"),
    "draws": _record(Draws, "effects orders log_posterior shared"),
    "plan": _record(Plan, "chains warmup draws seed max_latents"),
    "chains": _record(
        State,
        "latent order adjacency weights noise_variance local_variance "
        "global_variance edge_probability hub_probability",
    ),
    "run": _record(Run, "plan fingerprint states width parts sweeps thinning next_look finished"),
    "posterior": _record(
        Posterior, "names num_samples likelihood knowledge run kinds note targets"
    ),
}
