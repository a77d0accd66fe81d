"""Writing a result: a ZIP archive of one JSON document and its arrays, without pickle."""

import json
import os
from contextlib import suppress
from dataclasses import fields, is_dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcd.covariance import Covariance
from jaxcd.graph import Graph

#: The version of the archive. A change to a stored type's fields needs a new one, and a migration.
VERSION = 3

_COMPOSITE = (dict, Graph, Covariance, pd.DataFrame, pd.Series, sparse.csr_array)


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


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, Graph):
        measured = None if value.uses_every_column else value.measured
        parts = {name: getattr(value, name) for name in ("edges", "latents", "covariances")}
        return {**parts, "measured": measured}
    if isinstance(value, Covariance):
        names = ("matrix", "num_samples", "names", "note", "columns", "indicators")
        return {name: getattr(value, name) for name in names}
    if isinstance(value, dict):
        return value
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
    if isinstance(value, _COMPOSITE) or is_dataclass(value) or hasattr(value, "_asdict"):
        parts = {name: _encode(part, arrays) for name, part in _fields(value).items()}
        return {"type": type(value).__name__, "fields": parts}
    if isinstance(value, np.ndarray):
        arrays[name := f"array{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, tuple | list):
        items = [_encode(item, arrays) for item in value]
        return items if isinstance(value, tuple) else {"list": items}
    return value.item() if isinstance(value, np.generic) else value
