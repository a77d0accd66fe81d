"""What every search shares: its options, its leaderboard, and the order of its phases."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxcd.graphs.graph import Graph
from jaxcd.graphs.knowledge import Knowledge
from jaxcd.likelihood.problem import Problem
from jaxcd.searches.finalists import Finalist
from jaxcd.searches.monitor import Monitor
from jaxcd.sem import estimation


class Options(NamedTuple):
    """The arguments of ``search`` that a model class reads."""

    method: str = "auto"
    criterion: str = "auto"
    max_latents: int | None = None
    min_children: int = 3
    top: int = 10
    knowledge: Knowledge = Knowledge()
    seed: int = 0
    timed: bool = False
    #: The continuous method's optimiser, restarts and steps.
    relaxation: tuple[Any, int | None, int | None] = (None, None, None)
    #: A graph from which the local search starts too. With one, it makes fewer other starts.
    start: Graph | None = None
    covariates: tuple[str, ...] = ()
    correlated_factors: bool = False
    checkpoint: Path | None = None


class Leaderboard[Entry]:
    """The best candidates seen, one for each key, and the count of all."""

    def __init__(self, monitor: Monitor, room: int) -> None:
        self._monitor, self._room = monitor, room
        #: Whether no fit has failed.
        self.complete = True
        #: By key, the best first: the value that ranks it, its score, and the candidate.
        self._ranked: dict[Hashable, tuple[float, float, Entry]] = {}
        self._by_size: dict[int, tuple[float, Entry]] = {}
        self.num_fitted = 0

    @property
    def entries(self) -> list[Entry]:
        """The candidates, the best first."""
        return [entry for _, _, entry in self._ranked.values()]

    @property
    def by_size(self) -> list[Entry]:
        """The best candidate for each number of latents."""
        return [self._by_size[size][1] for size in sorted(self._by_size)]

    def enter(
        self,
        values: Float[np.ndarray, " batch"],
        scores: Float[np.ndarray, " batch"],
        described: Callable[[Int[np.ndarray, " some"]], Iterable[tuple[Hashable, Entry]]],
        sizes: Int[np.ndarray, " batch"] | None = None,
    ) -> None:
        """Count a batch, and keep its best, of which ``described`` gives the keys and entries.

        A value of NaN is a failed fit, after which nothing can be proven. ``sizes`` counts the
        latents.
        """
        for size in () if sizes is None else np.unique(sizes).tolist():
            own = np.where((sizes == size) & np.isfinite(values), values, math.inf)
            if own.min() < self._by_size.get(size, (math.inf,))[0]:
                ((_, entry),) = described(own.argmin(keepdims=True))
                self._by_size[size] = float(own.min()), entry
        self.num_fitted += len(values)
        self.complete &= not np.isnan(values).any()
        full = len(self._ranked) == self._room
        best = np.argsort(values, kind="stable")[: self._room]
        best = best[values[best] < (next(reversed(self._ranked.values()))[0] if full else math.inf)]
        if len(best):
            for index, (key, entry) in zip(best, described(best), strict=True):
                if key not in self._ranked or values[index] < self._ranked[key][0]:
                    self._ranked[key] = float(values[index]), float(scores[index]), entry
            ranked = sorted(self._ranked.items(), key=lambda item: item[1][0])[: self._room]
            self._ranked, self._monitor.best = dict(ranked), ranked[0][1][1]

    def close_gap(self) -> None:
        """Record that every structure has been fitted or excluded, unless a fit failed."""
        if self.complete:
            self._monitor.prove(math.inf)


class ModelClass[Entry](ABC):
    """One search of a class of graphs.

    It holds the variables in an order that the data decide, the most predictable first, so
    that the order of the user's columns cannot change the search.
    """

    methods: ClassVar[tuple[str, ...]]
    #: Whether the columns are items of latents, and whether those are identified only as covers.
    has_latents: ClassVar[bool] = False
    by_covers: ClassVar[bool] = False
    #: Whether it takes covariates and correlated factors, and whether any column may be a cause.
    takes_covariates: ClassVar[bool] = False
    measured_causes: ClassVar[bool] = False

    def __init__(
        self, original: Problem, monitor: Monitor, options: Options, room: int = 1
    ) -> None:
        self.original, self.monitor, self.options = original, monitor, options
        self.problem, order = original.sorted()
        #: The position of each of the user's columns among the sorted ones.
        self.back = np.argsort(order)
        self.leaderboard: Leaderboard[Entry] = Leaderboard(monitor, room)
        self.generator = np.random.default_rng(options.seed)
        #: What the result reports besides the answer.
        self.method = "exhaustive" if options.criterion == "dimension" else options.method
        self.max_latents = 0
        self.class_size: int | None = None
        self.traces: Any = None
        #: The near ties that were too many to be finalists. They too can put an arrow in doubt.
        self.further_ties: list[Graph] = []

    def run(self) -> None:
        """Search locally, and then prove the best, each within its budget."""
        local, proof = self.budgets()
        self._local_phase(local)
        self._proof_phase(proof)

    def _local_phase(self, budget: float) -> None:
        if budget:
            self.monitor.stage = "local search"
            with self.monitor.phase(budget):
                self.search_locally()

    def _proof_phase(self, budget: float) -> None:
        if budget:
            with self.monitor.phase(self.monitor.work + budget):
                self.prove()

    @abstractmethod
    def budgets(self) -> tuple[float, float]:
        """The nominal seconds for the two phases, or 0 to skip one. Raises if it is too large."""

    @abstractmethod
    def search_locally(self) -> None:
        """Climb from the class's starts by its moves, and enter its members."""

    def prove(self) -> None:  # noqa: B027
        """Enter or exclude every member, and close the gap. A class need have no prover."""

    @abstractmethod
    def best_graph(self) -> Graph:
        """The best structure so far."""

    @abstractmethod
    def finalists(self, pearson: Problem) -> list[Finalist]:
        """The winner and the runners-up, refitted, in the user's order of columns."""

    def by_num_latents(self, pearson: Problem) -> list[Finalist]:
        """The best structure seen for each number of latents."""
        return []

    def refit(self, problem: Problem, finalist: Finalist) -> estimation.Estimate:
        """A finalist's fit to another matrix."""
        return estimation.of_graph(problem, finalist.graph)

    def finalist(self, graph: Graph, estimate: estimation.Estimate, pearson: Problem) -> Finalist:
        """A fit to the criterion's matrix, fitted again to Pearson's if that is another."""
        one = Finalist(graph, estimate, estimate.discrepancy)
        if pearson.covariance is self.original.covariance:
            return one
        return one._replace(plain_discrepancy=self.refit(pearson, one).discrepancy)

    def remark(self) -> str:
        """What a reader must know of a limit that shaped the answer."""
        return ""

    def wider_rival(self, pearson: Problem) -> Finalist | None:
        """A structure just outside the class, if one scores clearly better."""
        return None
