"""A graph's constraints as arrays over the parameters of a ``PathModel``, and the latents' scales.

A model is held in *units*, one for each node, in which every variance is near 1. Constraints speak
of raw values, in the data's own units and lavaan's scaling.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from jaxcd.errors import DataError, listing
from jaxcd.graphs.constraints import Constraints, Parameter
from jaxcd.graphs.graph import Graph
from jaxcd.sem.path_model import PathModel

_LEAST = 1e-8


class Restrictions(NamedTuple):
    """For each parameter: its raw value or NaN, its label, and its raw start or NaN."""

    fixed: Float[np.ndarray, " parameters"]
    labels: tuple[str, ...]
    starts: Float[np.ndarray, " parameters"]
    #: The nodes whose units are constants. The other latents are reported with variance 1.
    kept: Bool[np.ndarray, " nodes"]
    #: For each node, the parameter whose fixed value sets its scale, or -1.
    anchors: Int[np.ndarray, " nodes"]

    @classmethod
    def of(
        cls, graph: Graph, names: Sequence[str], model: PathModel, scaling: str = "unit"
    ) -> "Restrictions":
        """Read a graph. A marker counts only where something depends on its latent's scale."""
        constraints, latents = graph.constraints, graph.latents
        if scaling == "marker" and not constraints.parameters:
            constraints = Constraints(tuple(_markers(graph)))
        anchors, written = constraints.anchors(latents), constraints.parameters
        scaled = [one for one in written if one.label or (one.value and not one.automatic)]
        kept = {*latents} if scaling == "marker" else {end for one in scaled for end in one[1:3]}
        for _ in latents:
            kept |= {anchors[name].second for name in kept & anchors.keys()}

        first, second = model.ends()
        is_path = model.is_path()
        rows = zip(is_path.tolist(), first, second, strict=True) if written or kept else ()
        place = {Parameter(path, names[a], names[b]).key: i for i, (path, a, b) in enumerate(rows)}
        if odd := [one for one in constraints.parameters if one.key not in place]:
            raise DataError(
                f"A nominal column has a weight for each level, so {listing(odd[0][1:3])} cannot "
                "be fixed or labelled, nor be a marker. Make a 0/1 column for each level."
            )
        (fixed, starts), labels = np.full((2, len(first)), np.nan), [""] * len(first)
        for one in constraints.parameters:
            index, idle = place[one.key], one.automatic and one.is_path and one.first not in kept
            fixed[index] = np.nan if one.value is None or idle else one.value
            starts[index], labels[index] = np.nan if one.start is None else one.start, one.label
        silent = fixed[-len(names) :] == 0
        for index in np.flatnonzero(
            ~is_path & (first != second) & (silent[first] | silent[second])
        ).tolist():
            ends = sorted((first[index], second[index]), key=lambda node: not silent[node])
            quiet, other = (names[node] for node in ends)
            raise DataError(
                f"{quiet!r} has no noise, so that cannot covary with {other!r}. Write '{quiet} ~~ "
                f"0*{other}', or free the noise with '{quiet} ~~ {quiet}'. For a single indicator, "
                "write the covariance for its latent."
            )
        return cls(
            fixed,
            tuple(labels),
            starts,
            np.array([name in kept or name not in latents for name in names]),
            np.array([place[anchors[n].key] if n in kept and n in anchors else -1 for n in names]),
        )

    def anchored(self, model: PathModel, spread: np.ndarray) -> tuple[PathModel, np.ndarray]:
        """The model, with the signs and the units in which each anchor has its value."""
        model = model.oriented(len(spread))
        (first, second), values = model.ends(), model.values()
        units = np.append(spread, np.ones(len(self.kept) - len(spread)))
        for node in np.tile(np.flatnonzero(self.anchors >= 0), (self.anchors >= 0).sum()):
            index = self.anchors[node]
            ratio = np.copysign(max(abs(values[index]), _LEAST), values[index]) / self.fixed[index]
            is_variance = first[index] == second[index]
            units[node] = abs(ratio) ** -0.5 if is_variance else ratio * units[second[index]]
        return model.rescaled(np.sign(units)), np.abs(units)

    def space(
        self, model: PathModel, units: np.ndarray, held: np.ndarray | bool = False
    ) -> tuple[Float[np.ndarray, " parameters"], sparse.csr_array]:
        """The values that they allow, as a point and orthonormal directions that leave ``held``."""
        factors, free = model.to_raw(units), np.isnan(self.fixed)
        owner: dict[str, int] = {}
        group = np.array([owner.setdefault(l, i) if l else i for i, l in enumerate(self.labels)])  # noqa: E741
        moving = np.flatnonzero(free & ~np.isin(group, group[held & free]))
        column = np.unique(group[moving], return_inverse=True)[1]
        entries = factors[group[moving]] / factors[moving]
        entries /= np.sqrt(np.bincount(column, entries**2))[column]
        shape = (len(free), column.max(initial=-1) + 1)
        return np.nan_to_num(self.fixed / factors), sparse.csr_array(
            (entries, (moving, column)), shape
        )


def _markers(graph: Graph) -> list[Parameter]:
    """The first indicator of each latent, as ``to_lavaan`` writes them."""
    children = {latent: graph.children(latent) for latent in graph.latents}
    return [
        Parameter(True, latent, min(own, key=graph.latents.__contains__), 1.0, automatic=True)
        for latent, own in children.items()
        if own
    ]
