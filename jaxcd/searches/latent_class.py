"""What the classes with latents share: fitting within a budget, and the final refits."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxcd.errors import DataError, listing
from jaxcd.graphs.graph import Graph
from jaxcd.graphs.identification import NEAR_TIE
from jaxcd.likelihood import encodings, restarts
from jaxcd.likelihood.dimensions import dimensions
from jaxcd.likelihood.encodings import as_graph, latent_order, reordered, with_latents
from jaxcd.likelihood.problem import Problem, score_dim
from jaxcd.runtime import costs, devices, dispatch
from jaxcd.searches.finalists import Finalist
from jaxcd.searches.model_class import ModelClass, Options
from jaxcd.searches.monitor import Monitor
from jaxcd.sem.estimation import from_optimum
from jaxcd_kernels.sem.layout import Layout

# Two scores this close are a tie, which the graph with fewer latents, then edges, wins.
_TIE = 2e-3


class Fits(NamedTuple):
    """Graphs of one layout with their fits. ``value`` is the criterion's, and NaN for a failure."""

    parents: Bool[np.ndarray, "batch nodes latents"]
    optima: restarts.Optima
    value: Float[np.ndarray, " batch"]
    score: Float[np.ndarray, " batch"]


class LatentClass(ModelClass[Fits]):
    """A class in which the measured variables are leaves. Its entries are batches of one."""

    has_latents = True

    def __init__(
        self, original: Problem, monitor: Monitor, options: Options, fewest: int, most: int
    ) -> None:
        """The class needs ``fewest`` columns, and has ``most`` latents at most."""
        if nominal := original.covariance.indicators:
            raise DataError(
                f"The column {listing(nominal)} is nominal, and so cannot be an item of a factor. "
                "Leave it out, use sample or model='observed', or if its levels have an order, "
                "make it an ordered categorical."
            )
        if original.num_measured < fewest:
            raise DataError(
                f"Too few columns: this model needs {fewest}, and there are only "
                f"{listing(original.covariance.names)}. Add columns, or use model='observed'."
            )
        # More than are reported are kept, since the final fits can reorder them.
        spare = (options.top + 9) * (most <= 8 or self.by_covers)
        super().__init__(original, monitor, options, options.top + 1 + spare)
        self.max_latents = most
        self.grouping = options.knowledge.grouping(self.problem.covariance.names)

    @abstractmethod
    def layout(self, num_latents: int) -> Layout:
        """The layout for graphs with so many latents. Few should serve, since each must compile."""

    @abstractmethod
    def signatures(self, parents: Bool[np.ndarray, "batch nodes latents"]) -> Iterable[Hashable]:
        """A key for each graph, equal exactly for equivalent ones."""

    def slices(self, count: int, cost: float) -> Iterator[slice]:
        """Cut a batch of fits, each of this cost, into pieces that the budget allows."""
        unit, low = max(8, int(costs.FITS_SLICE / cost)), 0
        while low < count:
            # A GPU takes many units at once, but no more of them than the budget has left.
            units = min(devices.batch_size(1), max(1, self.monitor.work_left / (unit * cost)))
            length = min(int(units) * unit, count - low)
            self.monitor.charge(length * cost, length)
            yield slice(low, low + length)
            low += length

    def fit_graphs(
        self,
        parents: Bool[np.ndarray, "batch nodes latents"],
        effort: costs.Effort,
        guess: Callable[[slice], np.ndarray] | None = None,
        *,
        enter: bool = False,
        dimension: np.ndarray | None = None,
    ) -> Fits:
        """Fit graphs within the budget. ``guess`` gives one more start for some of them."""
        layout, parts = self.layout(parents.shape[2]), []
        for piece in self.slices(len(parents), costs.fit(layout, effort, guess is not None)):
            start = guess and partial(_within, guess, range(len(parents))[piece])
            optima = restarts.optimise(self.problem, layout, parents[piece], effort, start)
            sizes = self._dimensions(parents[piece]) if dimension is None else dimension[piece]
            parts.append(self.scored(parents[piece], optima, sizes))
            if enter:
                self.keep(parts[-1])
        return dispatch.concatenate(parts)

    def _dimensions(self, parents: np.ndarray) -> np.ndarray:
        """With an eye on the clock, since the rank for a large graph takes a second."""
        layout, found = self.layout(parents.shape[2]), []
        length = devices.batch_size(max(1, int(1 / self._rank_cost(layout))))
        for low in range(0, len(parents), length):
            if low:
                self.monitor.charge(0)
            found.append(dimensions(layout, parents[low : low + length]))
        return np.concatenate(found)

    @staticmethod
    def _rank_cost(layout: Layout) -> float:
        return costs.rank(1 if layout.single_parent else layout.num_measured)

    def scored(self, parents: np.ndarray, optima: restarts.Optima, dimension: np.ndarray) -> Fits:
        """Optima, with their scores."""
        problem, discrepancy = self.problem, optima.discrepancy
        score = problem.bic(discrepancy, dimension) + problem.prior.of_parents(parents)
        value = (
            score_dim(discrepancy, dimension) if self.options.criterion == "dimension" else score
        )
        return Fits(parents, optima, np.where(np.isfinite(score), value, np.nan), score)

    def keep(self, fits: Fits) -> None:
        """Enter fitted members of the class."""

        def described(best: np.ndarray) -> Iterable[tuple[Hashable, Fits]]:
            parents, optima, value, score = dispatch.take(fits, best)
            rows = (slice(index, index + 1) for index in range(len(best)))
            entries = (
                Fits(parents[i], restarts.Optima(*(part[i] for part in optima)), value[i], score[i])
                for i in rows
            )
            return zip(self.signatures(parents), entries, strict=True)

        self.leaderboard.enter(fits.value, fits.score, described, fits.parents.any(1).sum(1))

    def require_answer(self, found: bool) -> None:
        """Raise unless the search found a structure."""
        if found:
            return
        if self.options.criterion == "dimension":
            raise DataError(
                "No structure of the class reproduces this covariance exactly. "
                "criterion='dimension' is for population covariances; use the default for a sample."
            )
        if not self.grouping:
            raise DataError("No structure was found in the time allowed. Raise time_limit.")
        raise DataError(
            f"No structure was found{' in the time allowed' * self.monitor.is_late()} with at most "
            f"{self.max_latents} latents that keeps {self.grouping.text}. Relax the knowledge, or "
            "allow more or smaller factors."
        )

    def best_graph(self) -> Graph:
        """The best structure so far."""
        parents = self.leaderboard.entries[0].parents
        return as_graph(_in_order(parents, latent_order(parents))[0], self.problem.covariance.names)

    def finalists(self, pearson: Problem) -> list[Finalist]:
        """Refit the leaders from more starts, as far as there is time."""
        self.require_answer(bool(entries := self.leaderboard.entries))
        return self._refitted(entries, pearson, self.options.top + 1, costs.FINAL_FITS)

    def by_num_latents(self, pearson: Problem) -> list[Finalist]:
        """The best structure of each size, refitted from where it ended."""
        entries = [] if self.monitor.is_late() else self.leaderboard.by_size
        return self._refitted(entries, pearson, len(entries), 0) if entries[1:] else []

    def _refitted(
        self, entries: list[Fits], pearson: Problem, count: int, work: float
    ) -> list[Finalist]:
        layouts = [self.layout(entry.parents.shape[2]) for entry in entries]
        layout, size = max(layouts), self.problem.num_measured
        cost = costs.fit(layout, costs.TWO_RUNS) + 2 * self._rank_cost(layout)
        if not self.monitor.has_time_for(len(entries) * cost):
            entries = entries[: max(1, int(costs.FINAL_FITS / cost))]
        parents = np.concatenate([with_latents(e.parents, layout.num_latents) for e in entries])
        guess = np.concatenate(
            [
                encodings.widened(own, layout, e.optima.position)
                for e, own in zip(entries, layouts, strict=False)
            ]
        )
        optima = _refit(self.problem, layout, parents, guess, work)
        value = self.scored(parents, optima, dimensions(layout, parents)).value
        tied = np.where(value < np.nanmin(value) + _TIE, -np.inf, value)
        count = max(count, int((value < np.nanmin(value) + NEAR_TIE).sum()))
        best = np.lexsort((parents.sum((1, 2)), parents.any(1).sum(1), tied))[:count]
        parents, optima = dispatch.take((parents, optima), best)

        # Back to the user's order of columns, with the latents in the order of their children.
        parents[:, :size] = parents[:, self.back]
        order = latent_order(parents)
        position = encodings.permuted(layout, optima.position, self.back, order)
        parents, optima = _in_order(parents, order), optima._replace(position=position)
        plain, names, found = optima, self.original.covariance.names, []
        if pearson.covariance is not self.original.covariance:
            plain = _refit(pearson, layout, parents, position, work)
        for index, graph in enumerate(as_graph(one, names) for one in parents):
            one = dispatch.take((parents, optima), [index])
            estimate = from_optimum(graph.to_adjacency(names), layout, *one)
            found.append(Finalist(graph, estimate, float(plain.discrepancy[index])))
        return found


def _within(guess: Callable[[slice], np.ndarray], rows: range, some: slice) -> np.ndarray:
    return guess(slice(rows[some].start, rows[some].stop))


def _refit(
    problem: Problem, layout: Layout, parents: np.ndarray, guess: np.ndarray, work: float
) -> restarts.Optima:
    each = work / len(parents) / costs.fit(layout, costs.TWO_RUNS)
    starts = min(int(each), costs.THOROUGH.first_starts)
    effort = costs.THOROUGH._replace(first_starts=starts, most_starts=2 * starts)
    effort = effort if starts else effort._replace(precision=1e-5, final_steps=600)
    return restarts.optimise(problem, layout, parents, effort, guess.__getitem__)


def _in_order(parents: np.ndarray, order: np.ndarray) -> np.ndarray:
    items, among = np.split(parents, [-parents.shape[2]], axis=1)
    return np.hstack([np.take_along_axis(items, order[:, None], 2), reordered(among, order)])
