"""Sparse path models: any loadings and residual covariances, and measured causes."""

import math
from collections.abc import Iterable
from functools import partial
from itertools import chain, compress

import numpy as np

from jaxcd.errors import DataError
from jaxcd.graphs.graph import Graph
from jaxcd.likelihood.problem import Problem
from jaxcd.runtime import costs, workers
from jaxcd.searches.climbing import attempts
from jaxcd.searches.factor import candidates, reshaping, rotations
from jaxcd.searches.factor.candidates import Candidate, Fitter, structure_key
from jaxcd.searches.factor.membership import Membership
from jaxcd.searches.factor.reshaping import Start
from jaxcd.searches.factor.stepwise import Climb
from jaxcd.searches.finalists import Finalist
from jaxcd.searches.model_class import ModelClass, Options
from jaxcd.searches.monitor import Monitor
from jaxcd.searches.one_factor import OneFactorSearch
from jaxcd.sem.estimation import Estimate
from jaxcd.sem.path_model import PathModel

_SIDE_BY_SIDE = 6
_PATIENCE = 4
# In parameters: how far a reshaped model may trail the best, once its own moves are counted.
_WITHIN_REACH = 8


class FactorSearch(ModelClass[Candidate]):
    """Stepwise climbs from rotations and the 1-factor answer, and then from reshaped summits.

    It takes no seed, so the data alone decide its answer.
    """

    methods = ("auto", "greedy")
    has_latents = takes_covariates = True

    def __init__(self, original: Problem, monitor: Monitor, options: Options) -> None:
        super().__init__(original, monitor, options, options.top + 10)
        self._members = Membership(self.problem.covariance, options, self.measured_causes)
        self._fitter = Fitter(self.problem, self._members)
        self.max_latents = self._members.max_latents
        self._passed: set[bytes] = set()
        self._tried: set[bytes] = set()
        self._summits: dict[bytes, Candidate] = {}
        monitor.prove(float(self.problem.bic(0.0, self.problem.num_measured)))

    def budgets(self) -> tuple[float, float]:
        """Nothing is proven."""
        return costs.FACTOR_SEARCH * max(1, self.problem.num_measured / 25) ** 2, 0

    def search_locally(self) -> None:
        """Climb from each start, and go on from the summits while that pays."""
        problem, items = self.problem, self._members.items
        empty = np.zeros((problem.num_measured,) * 2, bool)
        blank = PathModel.saturated(problem.correlation)
        plain = self._fitted([self._fitter.rewired(blank, empty, empty)])
        if given := self.options.start:
            self._climb(self._fitted([self._of_graph(given)]))
        guess = rotations.num_factors(
            problem.correlation[np.ix_(items, items)], problem.num_samples
        )
        guess, starts = min(guess, self.max_latents), plain * self.measured_causes
        for count in range(max(1, guess - 2), min(guess + 2, self.max_latents) + 1):
            starts += self._fitted(reshaping.from_rotations(self._fitter, count))[:1]
        self._climb(starts or plain)
        if not given:
            self._climb(self._fitted([self._simple_structure()]))
        self._explore(1 if given else _PATIENCE)

    def _explore(self, patience: int) -> None:
        """Reshape the best summit, and after a failure the next best too."""
        waiting: list[Candidate] = []
        fitter, generator = self._fitter, np.random.default_rng(0)
        for idle in attempts(lambda: self.monitor.best, patience):
            if not self._summits:
                return
            key = min(self._summits, key=lambda key: self._summits[key].value)
            summit = self._summits.pop(key)
            count = len(summit.model.paths) - fitter.size
            if not idle:
                self._climb([summit], thorough=True)
                waiting = []
            goal = self.monitor.best + _WITHIN_REACH * self.problem.log_samples
            reshaped = chain(
                reshaping.with_fewer_latents(fitter, summit.model),
                reshaping.with_more_latents(fitter, summit.model),
                reshaping.from_rotations(fitter, count + 1) if count < self.max_latents else (),
            )
            waiting = sorted(waiting + self._fitted(reshaped, goal), key=lambda one: one.value)
            self._climb(waiting[:_SIDE_BY_SIDE], goal)
            del waiting[:_SIDE_BY_SIDE]
            if self.leaderboard.entries and self._is_rugged():
                bases = [self.leaderboard.entries[0], summit] * (_SIDE_BY_SIDE // 2)
                self._climb(
                    self._fitted(reshaping.thinned(fitter, one.model, generator) for one in bases)
                )

    def _is_rugged(self) -> bool:
        """Whether the best model has so many further parameters that others may do as well."""
        model, size = self.leaderboard.entries[0].model, self._fitter.size
        return reshaping.extras(model, size).sum() + model.covarying.sum() > size / 2

    def _fitted(self, starts: Iterable[Start], goal: float = math.inf) -> list[Candidate]:
        """Fit and enter the starts that are new. The best comes first."""
        new = {structure_key(model): model for model in filter(None, starts)}
        models = [model for key, model in new.items() if key not in self._tried]
        self._tried.update(new)
        found = []
        for one in workers.in_threads(partial(self._fitter.fit, target=goal), models):
            found += [one] * math.isfinite(one.value)
            self._enter([one])
            self.monitor.charge(one.work, 1)
        return sorted(found, key=lambda one: one.value)

    def _climb(
        self, starts: list[Candidate], goal: float = math.inf, thorough: bool = False
    ) -> None:
        """Climb side by side, a step at a time, so that no answer depends on the threads."""
        climbs = [Climb(self._fitter, start, self._passed, goal, thorough) for start in starts]
        while climbs:
            going = list(workers.in_threads(Climb.advance, climbs))
            for one, goes in zip(climbs, going, strict=True):
                self._enter(one.fitted)
                self._passed.add(structure_key(one.current.model))
                if not goes:
                    key = candidates.class_key(one.current.model, self._fitter.size)
                    if key not in self._tried:
                        self._tried.add(key)
                        self._summits[key] = one.current
            work, count = sum(one.work for one in climbs), sum(len(one.fitted) for one in climbs)
            for one in (climbs := list(compress(climbs, going))):
                one.work, one.fitted = 0.0, []
            self.monitor.charge(work, count)

    def _enter(self, fits: list[Candidate]) -> None:
        size = self.problem.num_measured
        scores = np.array([one.score if one.value == one.score else math.inf for one in fits])
        self.leaderboard.enter(
            scores,
            scores,
            lambda best: ((candidates.class_key(fits[i].model, size), fits[i]) for i in best),
            np.array([len(one.model.paths) - size for one in fits], int),
        )

    def _simple_structure(self) -> Start:
        """The answer of a brief 1-factor search of the items."""
        names = list(compress(self.problem.covariance.names, self._members.items))
        options = Options(
            "greedy",
            self.options.criterion,
            self.max_latents,
            top=0,
            knowledge=self.options.knowledge.of_latents(names),
        )
        simple = OneFactorSearch(self.problem.of_some(names), self.monitor.aside(), options)
        try:
            with simple.monitor.phase(costs.SIMPLE_START):
                simple.search_locally()
            simple.require_answer(bool(simple.leaderboard.entries))
        except DataError:
            return None
        leader = simple.leader
        count = int(leader.structures.labels.max()) + 1
        (labels, _), moments = leader.padded(count)[:2]
        pattern = np.eye(count)[labels[0]] * moments.loadings[0][:, None]
        return reshaping.of_pattern(self._fitter, pattern[simple.back], moments.correlation[0])

    def _of_graph(self, graph: Graph) -> Start:
        """A graph with parameters that are merely proper."""
        table = self.problem.covariance
        paths, pairs = table.expanded(*graph.to_arrays(table.columns))
        size, count = self.problem.num_measured, len(paths)
        scores = np.eye(size, count)
        for latent in range(size, count):
            own = np.flatnonzero((paths | paths.T)[latent, :size])
            shared = self.problem.correlation[np.ix_(own, own)]
            scores[own, latent] = np.linalg.eigh(shared)[1][:, -1] if len(own) else 0
        joint = scores.T @ self.problem.correlation @ scores
        joint += np.diag(np.arange(count) >= size) * 0.3
        return self._fitter.rewired(PathModel.saturated(joint), paths, pairs)

    def best_graph(self) -> Graph:
        """The best structure so far."""
        return self._graph(candidates.in_order(self._leaders()[0].model, self.back))

    def finalists(self, pearson: Problem) -> list[Finalist]:
        """The leaders, fitted closely."""
        return self._refitted(self._leaders(), pearson)

    def _leaders(self) -> list[Candidate]:
        if not (entries := self.leaderboard.entries):
            raise DataError(
                "No identified model with clear factors respects the knowledge. Relax it, or use "
                "model='one_factor'."
            )
        return entries

    def by_num_latents(self, pearson: Problem) -> list[Finalist]:
        """The best model of each size."""
        return self._refitted(self.leaderboard.by_size, pearson)

    def refit(self, problem: Problem, finalist: Finalist) -> Estimate:
        """From where it ended."""
        return self._closely(problem, finalist.estimate.model)

    def _closely(self, problem: Problem, model: PathModel) -> Estimate:
        best = Fitter(problem, self._members).fit(model, final=True)
        count = candidates.dimension(model, problem.num_measured)
        return Estimate(best.model, best.discrepancy, count, best.converged)

    def _refitted(self, entries: list[Candidate], pearson: Problem) -> list[Finalist]:
        def refit(entry: Candidate) -> tuple[float, Finalist]:
            own = self._closely(self.original, candidates.in_order(entry.model, self.back))
            score = entry.score + self.problem.num_samples * (own.discrepancy - entry.discrepancy)
            return round(score, 3), self.finalist(self._graph(own.model), own, pearson)

        ranked = sorted(workers.in_threads(refit, entries), key=lambda pair: pair[0])
        return [finalist for _, finalist in ranked]

    def _graph(self, model: PathModel) -> Graph:
        table = self.original.covariance
        first = np.unique(table.owners, return_index=True)[1]
        kept = model.select(np.append(first, np.arange(len(table.names), len(model.paths))))
        return Graph.from_adjacency(kept.paths, table.columns, covariances=kept.covarying)


class GeneralSearch(FactorSearch):
    """The same, where measured variables may also cause the latents and each other."""

    measured_causes = True
