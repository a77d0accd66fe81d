"""Fit hierarchical candidates, and remember the best of them."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxcd.bitsets import Parents, as_matrix, from_matrix
from jaxcd.engine import driver, positions, restarts
from jaxcd.engine.dimensions import as_adjacency, dimensions
from jaxcd.engine.problem import Problem
from jaxcd.engine.routes import as_parents, resized, search_layout
from jaxcd.graph import Graph
from jaxcd.hierarchy import Hierarchy
from jaxcd.searches.contest import Contest, Rules, as_graph
from jaxcd.searches.finalists import Finalist
from jaxcd.searches.hierarchical.templates import signature
from jaxcd.searches.monitor import Monitor
from jaxcd.searches.structures import latent_order, reordered
from jaxcd_kernels.layout import Layout

# Two scores this close are a tie, which the graph with fewer latents, then edges, wins.
_TIE = 2e-3


class Fitted(NamedTuple):
    """The fits of a batch. ``value`` is the criterion's, and NaN if the fit failed."""

    value: Float[np.ndarray, " batch"]
    score: Float[np.ndarray, " batch"]
    position: Float[np.ndarray, "batch size"]


class _Entry(NamedTuple):
    value: float
    score: float
    parents: Parents
    layout: Layout
    position: np.ndarray


class Board(Contest):
    """The best equivalence classes seen so far. Every hierarchical search fits through one."""

    def __init__(self, original: Problem, monitor: Monitor, rules: Rules) -> None:
        super().__init__(original, monitor, rules)
        self._leaders: dict[Hashable, _Entry] = {}
        # The nominal seconds for one dimension that has no closed form.
        self._rank_cost = 1.5e-7 * original.num_measured**3
        monitor.prove(float(original.bic(0.0, 2 * original.num_measured)))

    def layout(self, num_latents: int) -> Layout:
        """One layout serves most candidates, since each must compile. A climb may go one over."""
        most = self.max_latents + 1
        return search_layout(self.problem.num_measured, max(num_latents, min(most, 8)), most, False)

    def stacked(self, graphs: Sequence[Parents]) -> Bool[np.ndarray, "batch nodes latents"]:
        """Each node's parents among the latents of a layout that holds all the graphs."""
        layout = self.layout(max(map(len, graphs)) - self.problem.num_measured)
        padded = [resized(as_matrix(graph)[None], layout.num_nodes) for graph in graphs]
        return as_parents(layout, np.concatenate(padded))

    def fit(
        self,
        parents: np.ndarray,
        effort: restarts.Effort,
        guess: np.ndarray | None = None,
        dimension: np.ndarray | None = None,
    ) -> Fitted:
        """Fit graphs, within the budget, without entering them."""
        layout = self.layout(parents.shape[2])
        parts = [
            restarts.optimise(
                self.problem,
                layout,
                parents[piece],
                effort,
                None if guess is None else guess[piece].__getitem__,
            )
            for piece in self.slices(len(parents), layout, effort, guess is not None)
        ]
        discrepancy, _, _, position = driver.concatenate(parts)
        if dimension is None:
            dimension = np.concatenate(list(self._dimensions(layout, parents)))
        return Fitted(*self.scores(discrepancy, dimension, parents), position)

    def _dimensions(self, layout: Layout, parents: np.ndarray) -> Iterator[np.ndarray]:
        """A few at a time, since the rank for a large graph takes a second."""
        length = driver.batch_size(max(1, int(1 / self._rank_cost)))
        for low in range(0, len(parents), length):
            self.monitor.charge(0)
            yield dimensions(layout, parents[low : low + length])

    def keep(self, parents: np.ndarray, fitted: Fitted) -> None:
        """Enter fitted members of the class."""
        self.count(fitted.value)
        size, room = self.problem.num_measured, 2 * self.top + 10
        layout = self.layout(parents.shape[2])
        for index in np.argsort(fitted.value, kind="stable")[:room]:
            if np.isfinite(fitted.value[index]):
                graph = from_matrix(as_adjacency(parents[[index]])[0])
                graph = graph[: max(graph).bit_length()]
                entry = _Entry(
                    fitted.value[index], fitted.score[index], graph, layout, fitted.position[index]
                )
                key = signature(Hierarchy(graph, size))
                if key not in self._leaders or entry.value < self._leaders[key].value:
                    self._leaders[key] = entry
        self._leaders = dict(sorted(self._leaders.items(), key=lambda item: item[1].value)[:room])
        self.monitor.best = self.leader.score if self._leaders else math.inf

    @property
    def leader(self) -> _Entry:
        """The best entry so far."""
        return next(iter(self._leaders.values()))

    def best_graph(self) -> Graph:
        """The best structure so far."""
        return as_graph(self.stacked([self.leader.parents])[0], self.problem.covariance.names)

    def finish(self, pearson: Problem) -> list[Finalist]:
        """Refit the leaders from more starts: the winner, and the runners-up."""
        self.require_answer(bool(self._leaders))
        entries, size = list(self._leaders.values()), self.problem.num_measured
        entries = entries[
            : self.num_finalists(entries[0].layout, len(entries), 2 * self._rank_cost)
        ]
        parents = self.stacked([entry.parents for entry in entries])
        layout = self.layout(parents.shape[2])
        guess = np.concatenate([_moved(entry, layout) for entry in entries])
        effort = self.final_effort(layout, len(entries))
        optima = restarts.optimise(self.problem, layout, parents, effort, guess.__getitem__)

        # Back to the user's order of columns, with the latents in the order of their children.
        core, loadings, noise = positions.unpacked(layout, optima.position)
        parents[:, :size] = parents[:, self.back]
        order = latent_order(parents)
        loadings = np.take_along_axis(loadings[:, self.back], order[:, None], 2)
        position = positions.packed(reordered(core, order), loadings, noise[:, self.back])
        parents[:, :size] = np.take_along_axis(parents[:, :size], order[:, None], 2)
        parents[:, size:] = reordered(parents[:, size:], order)
        value = self.scores(optima.discrepancy, dimensions(layout, parents), parents)[0]
        tied = np.where(value < np.nanmin(value) + _TIE, -np.inf, value)
        order = np.lexsort((parents.sum((1, 2)), parents.any(1).sum(1), tied))
        return self.finalists(pearson, layout, parents, optima._replace(position=position), order)


def _moved(entry: _Entry, layout: Layout) -> np.ndarray:
    """An entry's parameters in a layout with another number of unused latents."""
    core, loadings, noise = positions.unpacked(entry.layout, entry.position[None])
    kept = min(entry.layout.num_latents, layout.num_latents)
    extra = (0, layout.num_latents - kept)
    core = np.pad(core[:, :kept, :kept], ((0, 0), extra, extra))
    core += np.diag(np.arange(layout.num_latents) >= kept)
    return positions.packed(core, np.pad(loadings[:, :, :kept], ((0, 0), (0, 0), extra)), noise)
