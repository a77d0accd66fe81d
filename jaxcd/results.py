"""What all results share: saving, showing, and plain values for JSON."""

import json
import os
from pathlib import Path
from typing import Any

import pandas as pd

from jaxcd.errors import DataError
from jaxcd.graphs.graph import Graph
from jaxcd.graphs.identification import Assumptions, identified

#: The version of the dictionaries below, as stored in JSON.
FORMAT_VERSION = 1
#: The seconds between two checkpoints.
SAVE_EVERY = 30.0


class Result:
    """What every result can do. Files and reports are layers above, so they load on use."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole result, atomically, to a file that ``jaxcd.load`` reads."""
        from jaxcd.io import files, storage

        files.write(Path(path), storage.to_bytes(self))

    def to_html(self) -> str:
        """A self-contained page with the summary, the figures and the tables."""
        from jaxcd.reports import page

        return page.document(self)

    def _repr_html_(self) -> str:
        from jaxcd.reports import page

        return page.fragment(self)

    def __repr__(self) -> str:
        from jaxcd.reports import summary

        return summary.summary(self)


def read_checkpoint[Kind](path: Path | None, kind: type[Kind]) -> Kind | None:
    """What a checkpoint holds, if it exists. Raises if it could not be written, or is another's."""
    if path is None:
        return None
    from jaxcd.io import files, storage

    files.check_writable(path.parent, "Move the checkpoint.")
    saved = storage.load(path) if path.exists() else None
    if saved is not None and not isinstance(saved, kind):
        raise foreign(path)
    return saved


def foreign(path: Path | None) -> DataError:
    """The error for the checkpoint of another call."""
    return DataError(
        f"{path} holds a run with other data or options, and is left as it is. Repeat that call to "
        "resume it, or choose another checkpoint."
    )


def plain(table: pd.DataFrame | pd.Series) -> Any:
    """The same table with ``None`` for NaN and infinity, which JSON lacks."""
    finite = table.replace([float("inf"), float("-inf")], float("nan"))
    return finite.astype(object).where(finite.notna(), None)


def to_json(values: dict[str, Any]) -> str:
    """Strict JSON text."""
    return json.dumps(values, indent=1, allow_nan=False) + "\n"


def graph_dict(graph: Graph, assumed: Assumptions) -> dict[str, Any]:
    """A graph and its equivalence class as plain values."""
    directed, undirected = identified(graph, assumed)
    return {
        **({"covers": list(map(list, graph.atomic_covers()))} if assumed.by_covers else {}),
        "latents": list(graph.latents),
        "edges": [list(edge) for edge in graph.edges],
        "covariances": [list(pair) for pair in graph.covariances],
        "directed": [list(edge) for edge in directed],
        "undirected": [list(edge) for edge in undirected],
    }
