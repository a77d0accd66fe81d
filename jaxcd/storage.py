"""Results in a file: a ZIP archive of one JSON document and its arrays, without pickle."""

import json
import os
import zipfile
import zlib
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcd.covariance import Covariance
from jaxcd.errors import DataError
from jaxcd.graph import Graph
from jaxcd.knowledge import Knowledge

#: The version of the archive. A change to a stored type's fields needs a new one, and a migration.
VERSION = 1


def write(path: Path, content: str | bytes) -> None:
    """Write a file that takes the place of ``path`` only once it is whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def to_bytes(result: object) -> bytes:
    """The archive of a result."""
    arrays: dict[str, Any] = {}
    document = {"format": "jaxcd", "version": VERSION, "result": _encode(result, arrays)}
    text, buffer = np.frombuffer(json.dumps(document).encode(), np.uint8), BytesIO()
    np.savez_compressed(buffer, document=text, **arrays)
    return buffer.getvalue()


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
    from jaxcd.bayes.draws import Draws
    from jaxcd.bayes.posterior import Posterior
    from jaxcd.bayes.runs import Plan, Run
    from jaxcd.results import Alternative, FitResult, SearchResult, Stability
    from jaxcd_kernels.bayes.sampler import State

    own = (
        Alternative,
        Draws,
        FitResult,
        Graph,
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
        "Covariance": _covariance,
        "DataFrame": lambda **columns: pd.DataFrame(columns),
        "Series": lambda **values: pd.Series(values),
        "csr_array": lambda parts, shape: sparse.csr_array(parts, shape),
    }


def _covariance(note: str, **arguments: Any) -> Covariance:
    covariance = Covariance(**arguments)
    covariance.note = note
    return covariance


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, Graph):
        measured = None if value.uses_every_column else value.measured
        return {"edges": value.edges, "latents": value.latents, "measured": measured}
    if isinstance(value, Covariance):
        return {name: getattr(value, name) for name in ("matrix", "num_samples", "names", "note")}
    if isinstance(value, pd.DataFrame):
        return {
            name: cells.to_numpy() if cells.dtype.kind in "biuf" else list(cells)
            for name, cells in value.items()
        }
    if isinstance(value, pd.Series):
        return value.to_dict()
    if isinstance(value, sparse.csr_array):
        return {"parts": (value.data, value.indices, value.indptr), "shape": value.shape}
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return value._asdict()


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    if type(value).__name__ in _types():
        parts = {name: _encode(part, arrays) for name, part in _fields(value).items()}
        return {"type": type(value).__name__, "fields": parts}
    if isinstance(value, np.ndarray):
        arrays[name := f"array{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, tuple | list):
        items = [_encode(item, arrays) for item in value]
        return items if isinstance(value, tuple) else {"list": items}
    return value.item() if isinstance(value, np.generic) else value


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
