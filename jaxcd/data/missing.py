"""The Gaussian likelihood of incomplete rows, when cells are missing at random."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxcd.data.columns import patterns

_BLOCK_CELLS = 2**21


class Normal(NamedTuple):
    """The parameters of a Gaussian."""

    mean: Float[np.ndarray, " columns"]
    covariance: Float[np.ndarray, "columns columns"]


class Patterns(NamedTuple):
    """Some rows, under a Gaussian, grouped by the cells that they lack."""

    #: The positions of the rows in the table, and the pattern of each, in rising order.
    members: Int[np.ndarray, " rows"]
    which: Int[np.ndarray, " rows"]
    #: The inverse covariance of a pattern's cells, with zeros for those that it lacks.
    precisions: Float[np.ndarray, "patterns columns columns"]
    #: That matrix times each row's departure from the mean.
    pulls: Float[np.ndarray, "rows columns"]


class _Block(NamedTuple):
    """Rows with equally many holes."""

    members: Int[np.ndarray, " rows"]
    which: Int[np.ndarray, " rows"]
    holes: Int[np.ndarray, "patterns holes"]


class IncompleteRows:
    """A table with gaps, each column standardised by the values that it has."""

    def __init__(self, values: Float[np.ndarray, "rows columns"], standardise: bool = True) -> None:
        absent = np.isnan(values)
        self.num_rows, self.num_columns = values.shape
        self.mean, self.spread = np.zeros(self.num_columns), np.ones(self.num_columns)
        if standardise:
            self.mean, self.spread = np.nanmean(values, 0), np.nanstd(values, 0)
        #: With 0 in each gap.
        self.standard = np.ascontiguousarray(
            np.nan_to_num((values - self.mean) / self.spread, copy=False)
        )
        #: The rows that have both of two columns.
        self.shared = pair_counts(absent)
        self._blocks = list(_blocks(absent))
        complete = self.standard[~absent.any(1)]
        self._complete = complete.sum(0), complete.T @ complete

    def expected(self, normal: Normal) -> tuple[float, Normal]:
        """``-2 log L``, and the rows' expected mean and covariance (Dempster et al., 1977)."""
        size, precision = self.num_columns, np.linalg.inv(normal.covariance)
        total, products = (part.copy() for part in self._complete)
        unknown, volume = np.zeros(size**2), self.num_rows * np.linalg.slogdet(normal.covariance)[1]
        for block in self._blocks:
            if block.holes.size:
                rows, uncertainty = self._filled(block, normal.mean, precision)
                total += rows.sum(0)
                products += rows.T @ rows
                counts = np.bincount(block.which)
                cells = (block.holes[:, :, None] * size + block.holes[:, None]).ravel()
                unknown += np.bincount(
                    cells, (counts[:, None, None] * uncertainty).ravel(), size**2
                )
                volume -= counts @ np.linalg.slogdet(uncertainty)[1]
        mean = total / self.num_rows
        scatter, shift = products / self.num_rows - np.outer(mean, mean), mean - normal.mean
        distance = self.num_rows * ((precision * scatter).sum() + shift @ precision @ shift)
        deviance = volume + distance + np.trace(self.shared) * math.log(2 * math.pi)
        return float(deviance), Normal(mean, scatter + unknown.reshape(size, size) / self.num_rows)

    def patterns(self, normal: Normal) -> Iterator[Patterns]:
        """Every row's part in the likelihood, a block at a time."""
        precision = np.linalg.inv(normal.covariance)
        length = max(1, _BLOCK_CELLS // precision.size)
        for block in self._blocks:
            rows, uncertainty = self._filled(block, normal.mean, precision)
            pulls = (rows - normal.mean) @ precision
            for low in range(0, len(block.holes), length):
                some = slice(*np.searchsorted(block.which, [low, low + length]))
                lost = precision[block.holes[low : low + length]]
                own = precision - lost.swapaxes(1, 2) @ uncertainty[low : low + length] @ lost
                yield Patterns(block.members[some], block.which[some] - low, own, pulls[some])

    def filled(self, normal: Normal) -> Float[np.ndarray, "rows columns"]:
        """The rows with each hole's expected value."""
        rows, precision = self.standard.copy(), np.linalg.inv(normal.covariance)
        for block in self._blocks:
            rows[block.members] = self._filled(block, normal.mean, precision)[0]
        return rows

    def _filled(
        self, block: _Block, mean: np.ndarray, precision: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows with each hole's expected value, and the covariance of each pattern's holes."""
        rows, holes = self.standard[block.members], block.holes[block.which]
        uncertainty = np.linalg.inv(precision[block.holes[:, :, None], block.holes[:, None]])
        pull = np.take_along_axis((rows - mean) @ precision, holes, 1)
        np.put_along_axis(rows, holes, -(uncertainty[block.which] @ pull[:, :, None])[:, :, 0], 1)
        return rows, uncertainty


def pair_counts(absent: Bool[np.ndarray, "rows columns"]) -> Float[np.ndarray, "columns columns"]:
    """The number of rows that have both of two columns."""
    present = (~absent).astype(np.float32 if len(absent) < 2**24 else float)
    return (present.T @ present).astype(float)


def _blocks(absent: np.ndarray) -> Iterator[_Block]:
    counts = absent.sum(1)
    for count in np.unique(counts).tolist():
        members = np.flatnonzero(counts == count)
        kind = patterns(absent[members])
        order = np.argsort(kind, kind="stable")
        length = max(1, _BLOCK_CELLS // max(count**2, absent.shape[1]))
        for low in range(0, len(members), length):
            some = order[low : low + length]
            _, first, which = np.unique(kind[some], return_index=True, return_inverse=True)
            examples = members[some[first]]
            holes = absent[examples].nonzero()[1].reshape(len(first), count)
            yield _Block(members[some], which, holes)
