"""What ``fit`` returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxcd.data import columns
from jaxcd.data.covariance import Covariance
from jaxcd.graphs.graph import Graph
from jaxcd.graphs.identification import Assumptions, ShownGraph, shown_graph
from jaxcd.results import FORMAT_VERSION, Result, graph_dict, plain
from jaxcd.sem.diagnosis import Solution
from jaxcd.sem.parameters import Parameters
from jaxcd.sem.restrictions import Restrictions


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

    def shown(self) -> ShownGraph:
        """The graph as the summary and the figures show it."""
        return shown_graph(self.graph, self.assumed)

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

    @property
    def loadings(self) -> pd.DataFrame:
        """The standardised loadings, with the items by their main latents. An absent one is 0."""
        rows = self.parameters[self.parameters["kind"] == "loading"]
        table = rows.pivot(index="effect", columns="cause", values="standardised").fillna(0.0)
        table = table.reindex(
            index=[name for name in self.covariance.names if name in table.index],
            columns=[name for name in self.graph.latents if name in table],
        ).rename_axis(index="item", columns=None)
        main = table.abs().to_numpy().argmax(1) if table.size else []
        return table.iloc[np.argsort(main, kind="stable")]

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
