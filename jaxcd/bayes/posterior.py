"""What ``sample`` returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcd.bayes import convergence, summaries
from jaxcd.bayes.draws import Draws
from jaxcd.bayes.runs import Run
from jaxcd.errors import DataError, check_known
from jaxcd.graphs.graph import Graph
from jaxcd.graphs.identification import (
    NEAR_TIE,
    Assumptions,
    ShownGraph,
    identified,
    settled,
    shown_graph,
)
from jaxcd.graphs.knowledge import Knowledge
from jaxcd.results import FORMAT_VERSION, Result, graph_dict, plain

if TYPE_CHECKING:
    import xarray

_ODDS = np.exp(NEAR_TIE / 2)


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Result):
    """Draws of the DAG and its weights. Effects are in standard deviations of the latent scale."""

    names: tuple[str, ...]
    num_samples: int
    likelihood: str
    knowledge: Knowledge
    run: Run
    #: The columns that are not read by their ranks: ``"discrete"`` or ``"nominal"``.
    kinds: dict[str, str]
    note: str = ""
    #: The columns that experiments set, in groups that were always set together.
    targets: tuple[tuple[str, ...], ...] = ()

    @cached_property
    def draws(self) -> Draws:
        """The draws after the warm-up, in compact form."""
        return self.run.draws()

    @property
    def nominal(self) -> tuple[str, ...]:
        """The nominal columns. The weight of one is the standard deviation of its direct effect."""
        return tuple(name for name, kind in self.kinds.items() if kind == "nominal")

    @property
    def assumed(self) -> Assumptions:
        """What identifies parts of a graph, besides the data."""
        return Assumptions(roots=self.nominal, knowledge=self.knowledge, targets=self.targets)

    def shown(self) -> ShownGraph:
        """The median graph, with an arrow only where its class has one that the draws favour."""
        chance = self.edge_probability
        arrows = identified(self.median_graph(), self.assumed).directed
        doubtful = [(a, b) for a, b in arrows if chance.at[a, b] < _ODDS * chance.at[b, a]]
        return shown_graph(self.median_graph(), self.assumed._replace(doubtful=tuple(doubtful)))

    @property
    def edge_probability(self) -> pd.DataFrame:
        """The probability that the row is a direct cause of the column."""
        return self._table(self.draws.edge_probability())

    @property
    def adjacency_probability(self) -> pd.DataFrame:
        """The probability of an edge between two variables, in either direction."""
        directed = self.draws.edge_probability()
        return self._table(np.minimum(directed + directed.T, 1))

    @property
    def shared_cause_probability(self) -> pd.DataFrame:
        """The probability that one hidden variable is a direct cause of both."""
        upper = self.draws.sharing().edge_probability()
        return self._table(upper + upper.T)

    @property
    def mean_weight(self) -> pd.DataFrame:
        """The mean standardised weight between two variables, over the draws that join them."""
        size, chance = len(self.names), self.adjacency_probability
        total = self.draws.effects.mean(0, dtype=float).reshape(size, size)
        return (total + total.T) / chance.where(chance > 0)

    def effect_probability(self, size: float) -> pd.DataFrame:
        """The probability of an edge, in either direction, whose weight exceeds ``size``.

        The horseshoe admits edges of negligible weight, and this leaves them out.
        """
        large = self.draws._replace(effects=abs(self.draws.effects) > size).edge_probability()
        return self._table(large + large.T)

    def median_graph(self) -> Graph:
        """A DAG on the pairs with probability over one half. Read directions from ``cpdag()``."""
        return self._median

    def map_graph(self) -> Graph:
        """A DAG of the likeliest equivalence class, as far as the draws can tell."""
        return self._map

    @cached_property
    def _map(self) -> Graph:
        return Graph.from_adjacency(summaries.map_graph(self.draws, self._settled), self.names)

    def total_effect(self, cause: str, effect: str) -> Float[np.ndarray, " draws"]:
        """Each draw's change in ``effect`` for a unit change in ``cause``, one chain after another.

        It is zero in the draws that have no directed path between them.
        """
        check_known((str(cause), str(effect)), self.names)
        if str(cause) in self.nominal:
            raise DataError(f"{cause!r} is nominal, and has no unit by which to change it.")
        values = self._effects_of(self.names.index(str(cause)))[:, self.names.index(str(effect))]
        return self._by_chain(values).ravel()

    def total_effects(self, level: float = 0.95) -> pd.DataFrame:
        """For each ordered pair: the chance of a directed path, the mean and a central interval.

        The columns that end in ``_given_path`` are those of the draws that have such a path.
        """
        if not 0 < level < 1:
            raise DataError(f"level is {level}; give a probability, such as 0.95.")
        if level not in self._effect_tables:
            self._effect_tables[level] = self._effect_table(level)
        return self._effect_tables[level].copy()

    @cached_property
    def _effect_tables(self) -> dict[float, pd.DataFrame]:
        return {}

    def _effect_table(self, level: float) -> pd.DataFrame:
        rows, shares, names = [], [(1 - level) / 2, (1 + level) / 2], ["mean", "lower", "upper"]
        for cause in range(len(self.names)):
            values = self._effects_of(cause)
            frames = pd.DataFrame(values), pd.DataFrame(np.where(values != 0, values, np.nan))
            figures = [[one.mean(), *one.quantile(shares).to_numpy()] for one in frames]
            rows.append(np.column_stack([(values != 0).mean(0), *figures[0], *figures[1]]))
        index = pd.MultiIndex.from_product([self.names] * 2, names=["cause", "effect"])
        table = pd.DataFrame(
            np.vstack(rows),
            index,
            ["probability", *names, *(f"{name}_given_path" for name in names)],
        )
        table.loc[list(self.nominal), "mean":] = np.nan
        return table[~np.eye(len(self.names), dtype=bool).ravel()]

    @cached_property
    def convergence(self) -> convergence.Convergence:
        """The worst of the log posterior and the links and arrows with probability 0.05 to 0.95."""
        return convergence.assess(self.draws, self.run.plan.chains)

    @property
    def converged(self) -> bool:
        """Whether every R-hat there is at most 1.05, and every effective size 100 or more."""
        return self.convergence.reached

    def diagnostics(self) -> pd.DataFrame:
        """The split R-hat and effective sample size of each pair's link, and of its arrows."""
        first, second = np.triu_indices(len(self.names), 1)
        (r_hat, ess), *arrows = (
            convergence.of_edges(self.draws, self.run.plan.chains, *edges)
            for edges in ((first, second, False), (first, second, True), (second, first, True))
        )
        names = np.array(self.names, object)
        index = pd.MultiIndex.from_arrays([names[first], names[second]], names=["first", "second"])
        probability = self.adjacency_probability.to_numpy()[first, second]
        table = pd.DataFrame({"probability": probability, "r_hat": r_hat, "ess": ess}, index)
        return table.assign(arrow_r_hat=np.max(arrows, 0)[0], arrow_ess=np.min(arrows, 0)[1])

    def traces(self) -> dict[str, Float[np.ndarray, "chains draws"]]:
        """The log posterior and the number of edges along each chain."""
        return {
            "log_posterior": self._by_chain(self.draws.log_posterior),
            "num_edges": self._by_chain(np.diff(self.draws.effects.indptr)),
        }

    def to_datatree(self) -> "xarray.DataTree":
        """The draws for ArviZ: ``weight`` and ``edge`` by cause and effect, and the traces."""
        from jaxcd.bayes import datatree

        return datatree.of(self.draws, self.names, self.traces())

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON. The graph's keys describe the median graph."""
        return {
            "format_version": FORMAT_VERSION,
            **graph_dict(self.median_graph(), self.assumed),
            "measured": list(self.names),
            "num_samples": self.num_samples,
            "note": self.note,
            "likelihood": self.likelihood,
            "kinds": self.kinds,
            "targets": [name for group in self.targets for name in group],
            "converged": self.converged,
            "r_hat": plain(pd.Series([self.convergence.r_hat]))[0],
            "ess": self.convergence.ess,
            "chains": self.run.plan.chains,
            "sweeps": self.run.sweeps,
            "adjacency_probability": self.adjacency_probability.to_numpy().tolist(),
            "edge_probability": self.edge_probability.to_numpy().tolist(),
            "max_latents": self.run.plan.max_latents,
            "shared_cause_probability": self.shared_cause_probability.to_numpy().tolist(),
            "map_graph": graph_dict(self.map_graph(), self.assumed),
        }

    @cached_property
    def _median(self) -> Graph:
        adjacency = summaries.median_graph(
            self.draws, self.knowledge.edge_rules(self.names), self._settled
        )
        return Graph.from_adjacency(adjacency, self.names)

    @property
    def _settled(self) -> np.ndarray:
        return settled(self.targets, self.names)

    def _table(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, list(self.names), list(self.names))

    def _by_chain(self, rows: np.ndarray) -> np.ndarray:
        return rows.reshape(-1, self.run.plan.chains, *rows.shape[1:]).swapaxes(0, 1)

    @cached_property
    def _backward(self) -> Any:
        return self.draws.block_diagonal().T.tocsr()

    def _effects_of(self, cause: int) -> Float[np.ndarray, "rows nodes"]:
        """The total effects of one variable in every draw, summed over ever longer paths."""
        total = wave = np.tile(np.eye(len(self.names))[cause], len(self.draws.orders))
        while (wave := self._backward @ wave).any():
            total = total + wave
        return total.reshape(self.draws.orders.shape)
