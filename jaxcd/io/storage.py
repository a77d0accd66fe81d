"""Saved results: a ZIP archive of one JSON document and its arrays, without pickle."""

import json
import os
from io import BytesIO
from typing import Any
from zipfile import ZipFile

import numpy as np

from jaxcd.errors import DataError
from jaxcd.io import migrations
from jaxcd.io.schema import RECORDS, VERSION

# Most of a large result is floats, which hardly compress.
_ANY_SIZE, _MOST_COMPRESSION = 2**26, 100
_NAMES = {record.kind: name for name, record in RECORDS.items()}


def to_bytes(result: object) -> bytes:
    """The archive of a result."""
    arrays: dict[str, Any] = {}

    def encoded(value: Any) -> Any:
        if name := _NAMES.get(type(value)):
            parts = RECORDS[name].parts(value)
            return {"type": name, "fields": {key: encoded(part) for key, part in parts.items()}}
        if isinstance(value, np.ndarray):
            arrays[name := f"array{len(arrays)}"] = value
            return {"array": name}
        if type(value) in (tuple, list):
            items = list(map(encoded, value))
            return items if isinstance(value, tuple) else {"list": items}
        if isinstance(value, tuple):
            raise TypeError(f"{type(value).__name__} has no record in the schema.")
        return value.item() if isinstance(value, np.generic) else value

    document = {"format": "jaxcd", "version": VERSION, "result": encoded(result)}
    text, buffer = np.frombuffer(json.dumps(document).encode(), np.uint8), BytesIO()
    np.savez_compressed(buffer, document=text, **arrays)
    return buffer.getvalue()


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
                    return _decoded(document["result"], dict(arrays), version)
        # Each library has its own errors for a damaged file.
        except Exception as error:
            raise DataError(f"{path} is not a result saved by jaxcd, or is damaged.") from error
    raise DataError(
        f"{path} has format version {version}, and this jaxcd reads up to {VERSION}. Upgrade jaxcd."
    )


def _decoded(value: Any, arrays: dict[str, np.ndarray], version: int) -> Any:
    if isinstance(value, list):
        return tuple(_decoded(item, arrays, version) for item in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays.pop(value["array"])
    if "list" in value:
        return list(_decoded(value["list"], arrays, version))
    parts = {key: _decoded(part, arrays, version) for key, part in value["fields"].items()}
    name, parts = migrations.upgraded(value["type"], parts, version)
    return RECORDS[name].build(parts)
