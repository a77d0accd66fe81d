"""What ``fit`` and ``search`` return."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxcd import columns
from jaxcd.covariance import Covariance
from jaxcd.diagnosis import Solution
from jaxcd.equivalence import CPDAG, Edge
from jaxcd.graph import Graph
from jaxcd.outline import Assumptions, Outline, identified, outline
from jaxcd.sem.parameters import Parameters
from jaxcd.sem.restrictions import Restrictions

#: The version of the dictionaries below, as stored in JSON.
FORMAT_VERSION = 1
# An edge that the answer lacks is listed if it is in this share of the searches.
_OFTEN = 0.2


class Result:
    """What every result can do. Files and reports are layers above, so they load on use."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole result, atomically, to a file that ``jaxcd.load`` reads."""
        from jaxcd import storage

        storage.write(Path(path), storage.to_bytes(self))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Any:
        """``jaxcd.load``."""
        from jaxcd import storage

        return storage.load(path)

    def to_html(self) -> str:
        """A self-contained page with the summary, the figures and the tables."""
        from jaxcd.reports import page

        return page.document(self)

    def _repr_html_(self) -> str:
        from jaxcd.reports import page

        return page.fragment(self)

    def __repr__(self) -> str:
        from jaxcd.reports import text

        return text.summary(self)


@dataclass(frozen=True, eq=False, repr=False)
class FitResult(Result):
    """A fitted graph.

    A latent has variance 1 and most of its loadings positive, unless its scale is set.
    ``zero_variances`` names the variables whose noise variance is zero, and ``independent`` the
    columns that have no edge. A robust fit's ``covariance`` is the matrix that it was fitted to,
    and its ``bic`` is that of ``score``.
    """

    graph: Graph
    covariance: Covariance
    bic: float
    log_likelihood: float
    dimension: int
    converged: bool
    zero_variances: tuple[str, ...]
    independent: tuple[str, ...]
    fitted: Parameters
    indices: pd.Series
    #: The rows that were used, complete or not.
    num_samples: float
    estimator: str
    full_information: bool
    #: The factor by which the chi-square was divided.
    test_scaling: float
    #: How many parameters the gaps leave without information.
    undetermined: int
    #: For a robust fit: the kind of each column, and in a sentence the statistics that follow.
    kinds: dict[str, str]
    statistics: str
    assumed: Assumptions

    @property
    def boundary(self) -> bool:
        """Whether the optimum lies on the boundary of the parameter space."""
        return bool(self.zero_variances)

    def outline(self) -> Outline:
        """The graph as the summary and the figures show it."""
        return outline(self.graph, self.assumed)

    @cached_property
    def solution(self) -> Solution:
        """The parameters as arrays."""
        count = min(self.num_samples / self.test_scaling, self.covariance.num_samples)
        model, units = self.fitted[:2]
        # Under full information a column's unit is that of its own cells.
        scale = np.append(
            units[: len(spread := self.covariance.spread)] / spread,
            np.ones(len(self.graph.latents)),
        )
        names = pd.Index(self.covariance.names + self.graph.latents)
        return Solution(names, model.rescaled(scale), self.covariance, count)

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """A row for each path, covariance, noise variance and definition."""
        return self.fitted.table(self.graph, self.covariance.names)

    @property
    def reliability(self) -> pd.Series:
        """McDonald's omega for each latent, of the sum of its items with reversed ones turned."""
        omega = self.fitted.omega(self.graph, self.covariance.names)
        return pd.Series(omega, list(self.graph.latents), float, "omega")

    def factor_scores(self, data: pd.DataFrame | ArrayLike) -> pd.DataFrame:
        """Regression scores: each latent's expected value, given the cells that a row has.

        The rows need not be those that were fitted. If only a matrix was, they are centred at
        their own means.
        """
        frame, fitted = columns.as_frame(data), self.fitted
        values = self.covariance.encoded(frame)
        if np.isnan(fitted.means).any():
            fitted = fitted._replace(means=pd.DataFrame(values).mean().to_numpy())
        # An ordinal column's unit is its Gaussian's, and its answers stand in for that.
        if (own := self.covariance.own_spread) is not None:
            values = fitted.means + (values - fitted.means) * self.covariance.spread / own
        return pd.DataFrame(fitted.factor_scores(values), frame.index, list(self.graph.latents))

    @cached_property
    def weak_items(self) -> tuple[str, ...]:
        """The indicators that load on nothing: under 0.2, or too little to be worth the BIC."""
        items = {item for latent in self.graph.latents for item in self.graph.items(latent)}
        return tuple(name for name in self.solution.weak_items() if name in items)

    @cached_property
    def cross_loadings(self) -> pd.DataFrame:
        """The absent loadings that would lower the BIC, by their modification indices."""
        (names, model, *_), edges = self.solution, self.parameters
        units = np.append(self.covariance.spread, self.fitted.units[len(self.covariance.names) :])
        held = model.held(names.isin(self.zero_variances))
        basis = Restrictions.of(self.graph, names, model).space(model, units, held)[1]
        table = self.solution.cross_loadings(basis)
        # A latent that is known only up to a rotation has no loading to speak of.
        vague = edges["cause"][(edges["kind"] == "loading") & edges["standardised_error"].isna()]
        return table[~table["latent"].isin(vague)].reset_index(drop=True)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON, with ``None`` for a figure that is undefined."""
        return {
            "format_version": FORMAT_VERSION,
            **graph_dict(self.graph, self.assumed),
            "measured": list(self.covariance.columns),
            "num_samples": self.num_samples,
            "note": self.covariance.note,
            "estimator": self.estimator,
            "full_information": self.full_information,
            "test_scaling": self.test_scaling,
            "kinds": self.kinds,
            "statistics": self.statistics,
            "bic": self.bic,
            "log_likelihood": self.log_likelihood,
            "dimension": self.dimension,
            "converged": self.converged,
            "boundary": self.boundary,
            "zero_variances": list(self.zero_variances),
            "independent": list(self.independent),
            "weak_items": list(self.weak_items),
            "reliability": plain(self.reliability).to_dict(),
            "indices": plain(self.indices).to_dict(),
            "parameters": plain(self.parameters).to_dict("records"),
        }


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
        graph, own = self.graph, self.graph.to_adjacency()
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

    @property
    def at_max_latents(self) -> bool:
        """Whether the answer has as many latents as were allowed, so that more might be better."""
        return 0 < self.max_latents == len(self.graph.latents)

    @property
    def graph(self) -> Graph:
        """One DAG of the best equivalence class."""
        return self.fit.graph

    @property
    def by_covers(self) -> bool:
        """Whether the latents are identified only as atomic covers."""
        return self.model == "hierarchical"

    @property
    def assumed(self) -> Assumptions:
        """What identifies parts of the graph, besides the data."""
        return self.fit.assumed

    def outline(self) -> Outline:
        """The graph as the summary and the figures show it."""
        return self.fit.outline()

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
            **graph_dict(self.graph, self.assumed),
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
        }

    def _rival(self, other: Alternative) -> dict[str, Any]:
        figures = {name: value for name, value in other._asdict().items() if name != "graph"}
        return {**graph_dict(other.graph, self.assumed), **figures}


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
