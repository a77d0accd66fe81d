"""Hierarchies as candidates: their limits, their layouts and their equivalence."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from jaxtyping import Bool

from jaxcd.graphs.bitsets import Parents, as_matrix, from_matrix
from jaxcd.graphs.hierarchy import Hierarchy
from jaxcd.likelihood.encodings import as_adjacency, as_parents, resized
from jaxcd.likelihood.problem import Problem
from jaxcd.likelihood.routes import MAX_LATENTS, search_layout
from jaxcd.searches.hierarchical.templates import signature
from jaxcd.searches.latent_class import LatentClass
from jaxcd.searches.model_class import Options
from jaxcd.searches.monitor import Monitor
from jaxcd_kernels.sem.layout import Layout


class HierarchySpace(LatentClass):
    """What the local search and the proof both work on."""

    by_covers = True

    def __init__(self, original: Problem, monitor: Monitor, options: Options) -> None:
        size = original.num_measured
        most = min(options.max_latents or size // 2, size, MAX_LATENTS - 1)
        super().__init__(original, monitor, options, 4, most)
        monitor.prove(float(original.bic(0.0, 2 * size)))

    def layout(self, num_latents: int) -> Layout:
        """A climb may go one latent over."""
        most = self.max_latents + 1
        return search_layout(self.problem.num_measured, max(num_latents, min(most, 8)), most, False)

    def signatures(self, parents: np.ndarray) -> Iterator[Hashable]:
        """Equal for graphs that the operators make equivalent."""
        size = self.problem.num_measured
        return (signature(Hierarchy(graph, size)) for graph in self.unstacked(parents))

    def stacked(self, graphs: Sequence[Parents]) -> Bool[np.ndarray, "batch nodes latents"]:
        """Each node's parents among the latents of a layout that holds all the graphs."""
        layout = self.layout(max(map(len, graphs)) - self.problem.num_measured)
        padded = [resized(as_matrix(graph)[None], layout.num_nodes) for graph in graphs]
        return as_parents(layout, np.concatenate(padded))

    @staticmethod
    def unstacked(parents: Bool[np.ndarray, "batch nodes latents"]) -> list[Parents]:
        """The inverse of ``stacked``."""
        return [one[: max(one).bit_length()] for one in map(from_matrix, as_adjacency(parents))]
