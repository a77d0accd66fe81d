"""The draws as xarray's arrays, which take memory only for the part that is read."""

import numpy as np
import xarray
from xarray.core import indexing

from jaxcd.bayes.draws import Draws


class _Edges(xarray.backends.BackendArray):
    """By chain, draw, cause and effect: the weights, or with an integer type their indicators."""

    def __init__(self, draws: Draws, chains: int, dtype: type) -> None:
        self.shape = (chains, len(draws.orders) // chains, draws.num_nodes, draws.num_nodes)
        self.dtype: np.dtype = np.dtype(dtype)
        self._cells = (draws.effects if self.dtype.kind == "f" else draws.effects != 0).astype(
            dtype
        )

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.OUTER, self._read
        )

    def _read(self, key: tuple) -> np.ndarray:
        picks = [np.arange(length)[part] for length, part in zip(self.shape, key, strict=True)]
        rows = np.add.outer(picks[0], picks[1] * self.shape[0])
        columns = np.add.outer(picks[2] * self.shape[3], picks[3])
        cells = self._cells[rows.ravel()][:, columns.ravel()]
        return cells.toarray().reshape(rows.shape + columns.shape)


def of(draws: Draws, names: tuple[str, ...], traces: dict[str, np.ndarray]) -> xarray.DataTree:
    """The groups that ArviZ reads."""
    axes, shape = ("chain", "draw"), traces["num_edges"].shape
    numbers = {axis: np.arange(length) for axis, length in zip(axes, shape, strict=True)}
    variables = {
        name: xarray.Variable(
            (*axes, "cause", "effect"), indexing.LazilyIndexedArray(_Edges(draws, shape[0], dtype))
        )
        for name, dtype in (("weight", np.float32), ("edge", np.int8))
    }
    variables["num_edges"] = xarray.Variable(axes, traces["num_edges"])
    labels = {**numbers, "cause": list(names), "effect": list(names)}
    return xarray.DataTree.from_dict(
        {
            "posterior": xarray.Dataset(variables, labels),
            "sample_stats": xarray.Dataset({"lp": (axes, traces["log_posterior"])}, numbers),
        }
    )
