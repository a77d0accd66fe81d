"""Polychoric and polyserial correlations, and each row's influence on them."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy.special import ndtri

from jaxcd.runtime import devices, dispatch, workers
from jaxcd_kernels.sem.polychoric import BEYOND, polychoric

_PAIRS_AT_ONCE = 128
_BLOCK_CELLS = 2**22
# The correlation from which two Gaussians are as one: if no two rows contradict that, and always.
_ALIKE, _SAME = 0.85, 0.98


class Thresholds:
    """Some columns of a table, read as standard Gaussians that are cut at thresholds."""

    def __init__(
        self, values: Float[np.ndarray, "rows columns"], ordinal: Bool[np.ndarray, " columns"]
    ) -> None:
        self.columns = np.flatnonzero(ordinal)
        distinct = [np.unique(values[:, column]) for column in self.columns]
        distinct = [some[~np.isnan(some)] for some in distinct]
        size = max(map(len, distinct))
        #: Each cell's level, or the largest number of levels if it is missing.
        self.levels = np.empty((len(values), len(distinct)), np.int8)
        self.cuts = np.full((len(distinct), size - 1), BEYOND)
        #: The table, with each level replaced by the mean of the Gaussian in it.
        self.scores = values.copy()
        #: Each score's correlation with its Gaussian, and 1 for the other columns.
        self.fidelity = np.ones(values.shape[1])
        self._drift = np.zeros((len(distinct), size + 1))
        for index, (column, some) in enumerate(zip(self.columns, distinct, strict=True)):
            absent = np.isnan(values[:, column])
            level = np.where(absent, size, np.searchsorted(some, values[:, column]))
            self.levels[:, index] = level
            shares = np.bincount(level)[: len(some)] / (~absent).sum()
            below = shares.cumsum()[:-1]
            cuts = self.cuts[index, : len(below)] = ndtri(below)
            means = -np.diff(np.exp(-(cuts**2) / 2), prepend=0, append=0) / shares
            means /= np.sqrt(2 * np.pi)
            self.scores[:, column] = np.where(absent, np.nan, means.take(level, mode="clip"))
            variance = shares @ means**2
            self.fidelity[column] = np.sqrt(variance)
            # What a row of each level does, through the thresholds, to the log of that variance.
            moves = (np.arange(len(some))[:, None] <= np.arange(len(below))) - below
            self._drift[index, : len(some)] = -moves @ (cuts * np.diff(means)) / variance
            self._drift[index] /= (~absent).mean()
        self.polychoric, self._monotone, self._tables = _polychorics(self.levels, self.cuts)

    @property
    def redundant(self) -> Bool[np.ndarray, " columns"]:
        """The coarser of any two columns whose Gaussians cannot be told apart.

        Nested questions, the dummies of one category and a cut of a rating are such pairs.
        """
        size, own = np.abs(self.polychoric), self.fidelity[self.columns].round(10)
        alike = size > np.where(self._monotone, _ALIKE, _SAME)
        result = np.zeros(len(self.fidelity), bool)
        result[self.columns] = (alike & (own[:, None] <= own) & ~np.eye(len(own), dtype=bool)).any(
            1
        )
        return result

    def correlation(
        self, of_scores: Float[np.ndarray, "columns columns"]
    ) -> Float[np.ndarray, "columns columns"]:
        """The correlations of the Gaussians and the other columns, from those of ``scores``.

        A polyserial one is the score's correlation over its ``fidelity`` (Olsson, Drasgow and
        Dorans, 1982), which needs no normal margin of the continuous column.
        """
        result = of_scores / np.outer(self.fidelity, self.fidelity)
        result[np.ix_(self.columns, self.columns)] = self.polychoric
        return result

    def influence(
        self,
        members: Int[np.ndarray, " rows"],
        on_scores: Float[np.ndarray, "rows ..."],
        correlation: Float[np.ndarray, "columns columns"],
    ) -> Float[np.ndarray, "rows columns columns"]:
        """Some rows' influence on ``correlation``, from that on the standardised ``scores``."""
        levels, result = self.levels[members].astype(np.intp), on_scores
        count, width = self._tables.shape[1:3]
        pairs = np.arange(count**2).reshape(count, count) * width**2
        cells = pairs + (levels * width)[:, :, None] + levels[:, None]
        if count == len(correlation):
            return self._tables.take(cells)
        drift = np.zeros(result.shape[:2])
        drift[:, self.columns] = self._drift[np.arange(count), levels]
        result /= np.outer(self.fidelity, self.fidelity)
        result -= correlation * (drift[:, :, None] + drift[:, None])
        result[:, self.columns[:, None], self.columns] = self._tables.take(cells)
        return result


def _polychorics(levels: np.ndarray, cuts: np.ndarray) -> Sequence[np.ndarray]:
    """The correlations, whether each table is monotone, and the influence of its cells."""
    count, width = len(cuts), cuts.shape[1] + 2
    correlation, influence = np.eye(count), np.zeros((count, count, width, width))
    monotone = np.zeros((count, count), bool)
    if count == 1:
        return correlation, monotone, influence
    counts, length = np.zeros((count * width,) * 2), max(1, _BLOCK_CELLS // (count * width))
    for low in range(0, len(levels), length):
        marks = np.eye(width, dtype=np.float32)[levels[low : low + length]].reshape(-1, len(counts))
        counts += marks.T @ marks
    first, second = np.triu_indices(count, 1)
    pairs = (
        counts.reshape(count, width, count, width)[first, :, second],
        np.stack([cuts[first], cuts[second]], axis=1),
    )
    length = devices.batch_size(_PAIRS_AT_ONCE)
    values, tables = dispatch.concatenate(
        workers.in_threads(
            lambda piece: dispatch.map_rows(_fit_pairs, (), dispatch.take(pairs, piece), length),
            workers.split(len(first), 8 * length, length),
        )
    )
    correlation[first, second] = correlation[second, first] = values
    influence[first, second], influence[second, first] = tables, tables.swapaxes(1, 2)
    table = pairs[0][:, :-1, :-1]
    below, after = (table.cumsum(1) - table), np.tri(width - 1, k=-1)
    # The pairs of rows that the two columns order alike, and those that they order oppositely.
    alike, opposite = ((table @ side * below).sum((1, 2)) for side in (after, after.T))
    monotone[first, second] = (alike == 0) | (opposite == 0)
    return correlation, monotone | monotone.T, influence


def _fit_pairs(pairs: tuple[Array, Array]) -> tuple[Array, Array]:
    return jax.vmap(polychoric)(*pairs)
