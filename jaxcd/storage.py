"""Reading a result from the file that ``archive`` describes."""

import json
import os
from dataclasses import replace
from functools import cache
from typing import Any
from zipfile import ZipFile

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcd.archive import VERSION
from jaxcd.bayes.draws import Draws
from jaxcd.bayes.posterior import Posterior
from jaxcd.bayes.runs import Plan, Run
from jaxcd.covariance import Covariance
from jaxcd.errors import DataError
from jaxcd.graph import Graph, with_covariances
from jaxcd.knowledge import Knowledge
from jaxcd.outline import NEAR_TIE, Assumptions, contested, named_after
from jaxcd.results import Alternative, FitResult, SearchResult, Stability
from jaxcd_kernels.bayes.sampler import State

# Most of a large result is floats, which hardly compress.
_ANY_SIZE, _MOST_COMPRESSION = 2**26, 100


def load(path: str | os.PathLike[str]) -> Any:
    """Read what a result's ``save`` wrote."""
    with open(path, "rb") as stream:
        try:
            with np.lib.npyio.NpzFile(stream) as arrays, ZipFile(stream) as members:
                size = sum(member.file_size for member in members.infolist())
                if size > _ANY_SIZE + _MOST_COMPRESSION * os.fstat(stream.fileno()).st_size:
                    raise ValueError(f"It would unpack to {size:,} bytes.")
                document = json.loads(arrays["document"].tobytes())
                if (version := document["version"]) <= VERSION:
                    return _decode(document["result"], dict(arrays), version)
        # Each library has its own errors for a damaged file.
        except Exception as error:
            raise DataError(f"{path} is not a result saved by jaxcd, or is damaged.") from error
    raise DataError(
        f"{path} has format version {version}, and this jaxcd reads up to {VERSION}. Upgrade jaxcd."
    )


@cache
def _types() -> dict[str, Any]:
    """All that a file may name, with how to build each from its fields."""
    own = (
        Alternative,
        Assumptions,
        Draws,
        FitResult,
        Knowledge,
        Plan,
        Posterior,
        Run,
        SearchResult,
        Stability,
        State,
    )
    return {
        **{kind.__name__: kind for kind in own},
        "Graph": lambda covariances=(), **parts: with_covariances(Graph(**parts), covariances),
        "Covariance": _covariance,
        "dict": dict,
        "DataFrame": lambda **columns: pd.DataFrame(columns),
        "Series": lambda **values: pd.Series(values),
        "csr_array": lambda parts, shape: sparse.csr_array(parts, shape),
    }


def _covariance(matrix: np.ndarray, num_samples: float, names: Any, **rest: Any) -> Covariance:
    return Covariance(matrix, num_samples, names=names).replaced(**rest)


def _decode(value: Any, arrays: Any, version: int) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, arrays, version) for item in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    if "list" in value:
        return list(_decode(value["list"], arrays, version))
    parts = {name: _decode(part, arrays, version) for name, part in value["fields"].items()}
    if version < 2:
        parts |= _added_in_2(value["type"], parts)
    if version < 3:
        parts |= _added_in_3(value["type"], parts)
    return _types()[value["type"]](**parts)


def _added_in_2(kind: str, parts: dict[str, Any]) -> dict[str, Any]:
    """In version 1 every score was a BIC, and every fit that of a complete Gaussian sample."""
    if kind == "Alternative":
        return {"score": parts["bic"], "delta_score": parts["delta_bic"]}
    if kind == "SearchResult":
        return {"score": parts["fit"].bic, "bic": parts["fit"].bic, "statistics": ""}
    if kind == "FitResult":
        plain = {"estimator": "ml", "full_information": False, "test_scaling": 1.0}
        empty = {"undetermined": 0, "kinds": {}, "statistics": ""}
        return {"num_samples": parts["covariance"].num_samples, **plain, **empty}
    return {"kinds": {}} if kind == "Posterior" else {}


def _added_in_3(kind: str, parts: dict[str, Any]) -> dict[str, Any]:
    """Before version 3 a search kept neither its knowledge nor the directions in its resamples."""
    if kind == "FitResult":
        return {"assumed": Assumptions(roots=tuple(parts["covariance"].indicators), written=True)}
    if kind == "Stability":
        unknown = dict.fromkeys(("first_causes_second", "second_causes_first"), np.nan)
        return {"edges": parts["edges"].assign(**unknown)}
    if kind != "SearchResult":
        return {}
    fit = parts["fit"]
    others = [
        one._replace(graph=named_after(one.graph, fit.graph)) for one in parts["alternatives"]
    ]
    ties = [other.graph for other in others if other.delta_score < NEAR_TIE]
    assumed = Assumptions(parts["model"] == "hierarchical", fit.assumed.roots)
    fit = replace(fit, assumed=contested(fit.graph, ties, assumed))
    return {"fit": fit, "alternatives": tuple(others), "num_near_ties": len(ties)}
