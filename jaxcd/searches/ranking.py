"""Fit 1-factor candidates, and remember the best of them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxcd import fitting
from jaxcd.engine import driver, restarts
from jaxcd.engine.dimensions import as_adjacency, dimensions
from jaxcd.engine.problem import Problem, score_dim
from jaxcd.errors import DataError
from jaxcd.graph import Graph
from jaxcd.results import Alternative, FitResult
from jaxcd.searches.enumeration import class_keys, distinct_rows
from jaxcd_kernels.layout import Layout


class Structures(NamedTuple):
    """1-factor structures: the latent of each variable, and the DAG among the latents."""

    labels: Int[np.ndarray, "batch measured"]
    dags: Bool[np.ndarray, "batch latents latents"]

    def take(self, index: np.ndarray | slice) -> "Structures":
        """Some of the structures."""
        return Structures(self.labels[index], self.dags[index])

    def padded(self, num_latents: int) -> "Structures":
        """The same structures with unused latents added."""
        extra = num_latents - self.dags.shape[1]
        return self._replace(dags=np.pad(self.dags, ((0, 0), (0, extra), (0, extra))))

    def parents(self) -> Bool[np.ndarray, "batch nodes latents"]:
        """Each node's parents among the latents."""
        loadings = self.labels[:, :, None] == np.arange(self.dags.shape[1])
        return np.concatenate([loadings, self.dags.transpose(0, 2, 1)], axis=1)

    def canonical(self) -> "Structures":
        """Number the latents by their first variable, unused ones last."""
        loadings = self.parents()[:, : self.labels.shape[1]]
        first = np.where(loadings.any(1), loadings.argmax(1), self.labels.shape[1])
        order = np.argsort(first, axis=1, kind="stable")
        rows = np.arange(len(order))[:, None, None]
        return Structures(
            np.take_along_axis(np.argsort(order, axis=1), self.labels, 1).astype(np.int8),
            self.dags[rows, order[:, :, None], order[:, None]],
        )

    def keys(self) -> np.ndarray:
        """A row of bytes for each structure, equal exactly for equivalent ones."""
        labels, dags = self.canonical()
        return np.concatenate([labels.view(np.uint8), class_keys(dags)], axis=1)


class Ranking:
    """The best equivalence classes seen so far. Every 1-factor search reports through one."""

    def __init__(self, problem: Problem, layout: Layout, top: int, criterion: str) -> None:
        self.problem, self.layout, self.top, self.criterion = problem, layout, top, criterion
        self.num_fitted = 0
        self.num_failed = 0
        # Twice the number reported are kept, since the final, thorough fits can reorder them.
        self._room = 2 * top + 10
        self._leaders = Structures(
            np.zeros((0, layout.num_measured), np.int8),
            np.zeros((0, layout.num_latents, layout.num_latents), bool),
        )
        self._values = np.zeros(0)

    def fit(self, structures: Structures) -> Float[np.ndarray, " batch"]:
        """Fit structures, enter them, and return their scores."""
        structures = structures.padded(self.layout.num_latents).canonical()
        values, _ = self._score(structures, restarts.STANDARD)
        self.num_fitted += len(values)
        self.num_failed += int(np.isnan(values).sum())
        best = np.argsort(values, kind="stable")[: self._room]
        pool = driver.concatenate([self._leaders, structures.take(best)])
        merged = np.concatenate([self._values, values[best]])
        order = np.argsort(merged, kind="stable")
        order = order[distinct_rows(pool.take(order).keys())][: self._room]
        order = order[np.isfinite(merged[order])]
        self._leaders, self._values = pool.take(order), merged[order]
        return values

    def finish(self) -> tuple[FitResult, tuple[Alternative, ...]]:
        """Refit the leaders from many starts: the winner's fit, and the runners-up."""
        if not len(self._values):
            raise DataError(
                "No 1-factor structure reproduces this covariance exactly. criterion='dimension' "
                "is for population covariances; use the default, 'bic', for a sample."
            )
        values, optima = self._score(self._leaders, restarts.THOROUGH)
        parents = self._leaders.parents()
        bic = self.problem.bic(optima.discrepancy, dimensions(self.layout, parents))
        winner, *others = np.argsort(values, kind="stable")[: self.top + 1]
        fit = fitting.describe(
            self.problem,
            self._graph(winner),
            self.layout,
            parents[[winner]],
            restarts.Optima(*(part[[winner]] for part in optima)),
        )
        return fit, tuple(
            Alternative(self._graph(i), float(bic[i]), float(bic[i] - bic[winner])) for i in others
        )

    def _score(
        self, structures: Structures, effort: restarts.Effort
    ) -> tuple[np.ndarray, restarts.Optima]:
        """The criterion's value for each structure, or NaN where the fit failed."""
        parents = structures.parents()
        optima = restarts.optimise(self.problem, self.layout, parents, effort)
        rule = self.problem.bic if self.criterion == "bic" else score_dim
        values = rule(optima.discrepancy, dimensions(self.layout, parents))
        return np.where(np.isfinite(optima.discrepancy), values, np.nan), optima

    def _graph(self, index: int) -> Graph:
        leader = self._leaders.take(slice(index, index + 1))
        size = self.layout.num_measured + leader.labels.max() + 1
        adjacency = as_adjacency(leader.parents())[0, :size, :size]
        return Graph.from_adjacency(adjacency, self.problem.covariance.names)
