"""What ``search`` returns."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcd.graphs.equivalence import CPDAG, Edge
from jaxcd.graphs.graph import Graph
from jaxcd.graphs.identification import Assumptions, ShownGraph, identified
from jaxcd.results import Result, graph_dict, plain
from jaxcd.sem.fit_result import FitResult

# An edge that the answer lacks is listed if it is in this share of the searches.
_OFTEN = 0.2


class Stability(NamedTuple):
    """How often each part of an answer recurs in searches of resampled data."""

    num_resamples: int
    graph: Graph
    #: The share of searches that group just the items of each latent, or NaN if it has none.
    grouped: Float[np.ndarray, " latents"]
    #: The share that join two nodes, and that in which the class has an arrow between them.
    joined: Float[np.ndarray, "nodes nodes"]
    directed: Float[np.ndarray, "nodes nodes"]
    #: The share in which two columns have a common latent parent.
    together: Float[np.ndarray, "measured measured"]

    @property
    def groups(self) -> pd.DataFrame:
        """For each latent: its measured children, and the share of searches that group those."""
        graph = self.graph
        rows = [
            (latent, ", ".join(n for n in graph.measured if n in graph.children(latent)), share)
            for latent, share in zip(graph.latents, self.grouped.tolist(), strict=True)
        ]
        return pd.DataFrame(rows, columns=["latent", "items", "share"]).dropna(ignore_index=True)

    @property
    def edges(self) -> pd.DataFrame:
        """For each edge, and each other one seen often: its share, and that of each direction."""
        graph, own = self.graph, np.logical_or(*self.graph.to_arrays())
        names, own, size = graph.measured + graph.latents, own | own.T, len(graph.measured)
        rows = [
            (names[a], names[b], own[a, b], self.joined[a, b], *self.directed[[a, b], [b, a]])
            for a, b in combinations([*range(size, len(names)), *range(size)], 2)
            if own[a, b] or self.joined[a, b] >= _OFTEN
        ]
        shares = ["share", "first_causes_second", "second_causes_first"]
        return pd.DataFrame(rows, columns=["first", "second", "in_answer", *shares])

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        return {
            "num_resamples": self.num_resamples,
            "groups": self.groups.to_dict("records"),
            "edges": plain(self.edges).to_dict("records"),
            "together": self.together.tolist(),
        }


class Alternative(NamedTuple):
    """A runner-up, standing for its equivalence class. Each delta is its lag behind the answer.

    The search ranks by ``score``, so the other deltas can be negative.
    """

    graph: Graph
    bic: float
    delta_bic: float
    score: float
    delta_score: float
    #: ``delta_score`` under the full-information likelihood, for the finalists of data with gaps.
    delta_full_information: float | None = None
    #: The fit indices, for the best structure of a size.
    indices: pd.Series | None = None


@dataclass(frozen=True, eq=False, repr=False)
class SearchResult(Result):
    """The best structure found, and what is known about the rest.

    ``exact`` says that every structure of the class was fitted or excluded by a bound, given
    that the local fits came near their optima. ``score`` is what the search minimised, and no
    structure's is below ``lower_bound``. ``bic`` is the plain BIC of the Pearson covariance.
    ``num_candidates`` counts the fits, and ``class_size`` the equivalence classes searched, where
    that number is known.
    """

    fit: FitResult
    score: float
    bic: float
    exact: bool
    lower_bound: float
    alternatives: tuple[Alternative, ...]
    model: str
    method: str
    criterion: str
    #: What the default criterion used, in a sentence.
    statistics: str
    max_latents: int
    num_candidates: int
    class_size: int | None
    #: The runners-up seen within 2 of the score, whether or not ``top`` keeps them.
    num_near_ties: int
    #: For the continuous method, the loss and the constraint's violation at each step.
    traces: pd.DataFrame | None = None
    stability: "Stability | None" = None
    #: A structure with a factor of two items, if one scores clearly better than the answer.
    with_pairs: Alternative | None = None
    #: The values of ``by_num_latents``.
    sizes: tuple[Alternative, ...] = ()

    @property
    def by_num_latents(self) -> dict[int, Alternative]:
        """The best structure seen for each number of latents, with its fit indices."""
        return {len(one.graph.latents): one for one in self.sizes}

    @property
    def size_table(self) -> pd.DataFrame:
        """A row of figures for each structure in ``by_num_latents``."""
        rows = [
            {
                "latents": len(one.graph.latents),
                "covariances": len(one.graph.covariances),
                **{name: getattr(one, name) for name in ("score", "delta_score", "bic")},
                **dict(one.indices if one.indices is not None else {}),
            }
            for one in self.sizes
        ]
        return pd.DataFrame(rows)

    @property
    def at_max_latents(self) -> bool:
        """Whether the answer has as many latents as were allowed, so that more might be better."""
        return 0 < self.max_latents == len(self.graph.latents)

    @property
    def graph(self) -> Graph:
        """One DAG of the best equivalence class."""
        return self.fit.graph

    @property
    def assumed(self) -> Assumptions:
        """What identifies parts of the graph, besides the data."""
        return self.fit.assumed

    def shown(self) -> ShownGraph:
        """The graph as the summary and the figures show it."""
        return self.fit.shown()

    @property
    def doubtful_arrows(self) -> tuple[Edge, ...]:
        """The arrows of ``cpdag()`` that some near tie lacks. They are shown as lines."""
        return self.assumed.doubtful

    def cpdag(self) -> CPDAG:
        """What the data and the knowledge identify, after the atomic operator for a hierarchy."""
        return identified(self.graph, self.assumed)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON: the keys of the fit, and those of the search."""
        return {
            **self.fit.to_dict(),
            "score": self.score,
            "bic": self.bic,
            "exact": self.exact,
            "lower_bound": self.lower_bound,
            "model": self.model,
            "method": self.method,
            "criterion": self.criterion,
            "statistics": self.statistics,
            "max_latents": self.max_latents,
            "at_max_latents": self.at_max_latents,
            "cross_loadings": self.fit.cross_loadings.to_dict("records"),
            "stability": self.stability and self.stability.to_dict(),
            "num_candidates": self.num_candidates,
            "class_size": self.class_size,
            "num_near_ties": self.num_near_ties,
            "doubtful_arrows": list(map(list, self.doubtful_arrows)),
            "alternatives": list(map(self._rival, self.alternatives)),
            "with_pairs": self.with_pairs and self._rival(self.with_pairs),
            "by_num_latents": list(map(self._rival, self.sizes)),
            "disputed_links": list(map(list, self.assumed.disputed)),
        }

    def _rival(self, other: Alternative) -> dict[str, Any]:
        figures = {name: value for name, value in other._asdict().items() if name != "graph"}
        figures["indices"] = None if other.indices is None else plain(other.indices).to_dict()
        return {**graph_dict(other.graph, self.assumed), **figures}


def fit_of(result: "FitResult | SearchResult") -> FitResult:
    """A fit itself, or that of a search's answer."""
    return result.fit if isinstance(result, SearchResult) else result
