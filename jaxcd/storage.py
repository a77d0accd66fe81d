"""Reading a result from the file that ``archive`` describes."""

import json
import os
import zipfile
import zlib
from functools import cache
from typing import Any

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
from jaxcd.results import Alternative, FitResult, SearchResult, Stability
from jaxcd_kernels.bayes.sampler import State


def load(path: str | os.PathLike[str]) -> Any:
    """Read what a result's ``save`` wrote."""
    try:
        with open(path, "rb") as stream, np.lib.npyio.NpzFile(stream) as arrays:
            document = json.loads(arrays["document"].tobytes())
            if document["version"] > VERSION:
                raise DataError(
                    f"{path} has format version {document['version']}, and this jaxcd reads up to "
                    f"{VERSION}. Upgrade jaxcd."
                )
            return _decode(document["result"], arrays)
    except DataError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError) as error:
        raise DataError(f"{path} is not a result saved by jaxcd, or is damaged.") from error


@cache
def _types() -> dict[str, Any]:
    """All that a file may name, with how to build each from its fields."""
    own = (
        Alternative,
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
        "DataFrame": lambda **columns: pd.DataFrame(columns),
        "Series": lambda **values: pd.Series(values),
        "csr_array": lambda parts, shape: sparse.csr_array(parts, shape),
    }


def _covariance(note: str, **arguments: Any) -> Covariance:
    covariance = Covariance(**arguments)
    covariance.note = note
    return covariance


def _decode(value: Any, arrays: Any) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    if "list" in value:
        return list(_decode(value["list"], arrays))
    parts = {name: _decode(part, arrays) for name, part in value["fields"].items()}
    return _types()[value["type"]](**parts)
