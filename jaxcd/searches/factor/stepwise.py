"""One climb among path models with the same latents, a parameter or a few at a time."""

from collections.abc import Container, Iterable, Iterator

import numpy as np

from jaxcd.graphs.bitsets import ancestry
from jaxcd.searches import order_search
from jaxcd.searches.climbing import GAIN, climb
from jaxcd.searches.factor.candidates import Candidate, Fitter, Moves, structure_key
from jaxcd.sem.path_model import PathModel

# For each round without a gain: how many moves are refitted, and how bad they may look.
_ROUNDS = ((1, 0.0), (5, 1.0), (16, 6.0))
_WORTH_FINISHING = 6.0
_TRIALS, _SHARE, _HOPE = 4, 0.15, 2.0


class Climb:
    """A climb that keeps what it fits, and avoids the structures that others have ``passed``.

    It ends early if its moves promise far too little to reach the score ``goal``.
    """

    def __init__(
        self,
        fitter: Fitter,
        start: Candidate,
        passed: Container[bytes],
        goal: float,
        thorough: bool,
    ) -> None:
        self._fitter, self._passed, self._seen = fitter, passed, {structure_key(start.model)}
        self.current, self.fitted, self.work = start, list[Candidate](), 0.0
        self._goal = goal
        self._moves: Moves
        #: The moves that led out of the class.
        self._blocked: set[tuple[int, ...]] = set()
        patience = len(_ROUNDS) - (not thorough)
        self._points = climb(start, self._best_neighbour, lambda one: one.value, lambda _: patience)
        next(self._points)

    def advance(self) -> bool:
        """Go to the next better model, if there is one."""
        before, self.current = self.current, next(self._points, self.current)
        return self.current is not before

    def _best_neighbour(self, current: Candidate, idle: int) -> Candidate | None:
        model, (width, worst) = current.model, _ROUNDS[idle]
        if not idle:
            self._moves, work = self._fitter.moves(model)
            self.work += work
        hopeful = [
            index
            for index in np.flatnonzero(self._moves.change < worst).tolist()
            if self._name(index) not in self._blocked
        ]
        found: list[Candidate] = []
        # Gains in different places add up, so one refit can take many of them.
        apart = [] if idle else self._disjoint(hopeful, len(model.paths))
        if not idle and current.score + _HOPE * self._moves.change[apart].sum() > self._goal:
            self._moves = self._moves._replace(change=np.zeros(0))
        if not len(self._moves.change):
            return None
        while len(apart) > 1:
            found += self._fitted(current, [self._moved(model, apart)])
            if found and found[-1].value - current.value < self._moves.change[hopeful[0]]:
                return found[-1]
            apart = apart[: len(apart) // 3]
        for index in hopeful[: _TRIALS * width]:
            if width:
                found += (new := self._fitted(current, [self._moved(model, [index])]))
                if new and new[0].value - new[0].score > current.value - current.score + 1:
                    self._blocked.add(self._name(index))
                else:
                    width -= 1
        if idle == 1 and not any(one.value < current.value - GAIN for one in found):
            found += self._fitted(current, self._relinked(model))
        return min(found, key=lambda one: round(one.value, 3), default=None)

    def _name(self, index: int) -> tuple[int, ...]:
        return (*self._moves.added[index].tolist(), *self._moves.removed[index].tolist())

    def _fitted(self, current: Candidate, models: Iterable[PathModel | None]) -> list[Candidate]:
        found = []
        for model in filter(None, models):
            if (key := structure_key(model)) not in self._seen and key not in self._passed:
                self._seen.add(key)
                found.append(self._fitter.fit(model, current.value + _WORTH_FINISHING))
        self.fitted += found
        self.work += sum(one.work for one in found)
        return found

    def _disjoint(self, hopeful: list[int], count: int) -> list[int]:
        """The best moves that change no node twice, and are not far behind the first."""
        moves, touched, chosen = self._moves, set[int](), []
        for index in hopeful:
            if moves.change[index] > _SHARE * moves.change[hopeful[0]]:
                break
            places = (moves.added[index].tolist(), moves.removed[index].tolist())
            nodes = {end % count for at in places if at[0] >= 0 for end in at[at[0] < count :]}
            if not nodes & touched:
                touched |= nodes
                chosen.append(index)
        return chosen

    def _moved(self, model: PathModel, group: Iterable[int]) -> PathModel | None:
        present, count = np.vstack(model[:2]), len(model.paths)
        for index in group:
            for places, value in ((self._moves.removed, False), (self._moves.added, True)):
                if (row := places[index, 0]) >= 0:
                    rows = self._fitter.members.siblings(row) if row < count else row
                    present[rows, places[index, 1]] = value
        return self._fitter.rewired(model, present[:count], present[count:])

    def _relinked(self, model: PathModel) -> Iterator[PathModel | None]:
        """DAGs found anew, as if the latents had been seen (Friedman's structural EM)."""
        fitter, members, count = self._fitter, self._fitter.members, len(model.paths)
        core = members.core(count)
        scopes = [core] * bool(not members.correlated and core.sum() > 1 and count > fitter.size)
        for scope in scopes + [core | True] * members.general:
            nodes, among, loose = np.flatnonzero(scope), np.outer(scope, scope), model
            rank = np.argsort(np.argsort(ancestry(model.paths).sum(0), kind="stable"))
            rank[: fitter.size][members.covariates] = -1
            if scope is core:
                # The present DAG would otherwise write its independences into the correlations.
                forward: np.ndarray = rank[:, None] < rank
                full = model.paths | (among & forward)
                freed = fitter.fit(model.projected(model.joint()[0], full, model.covarying))
                loose, self.work = freed.model, self.work + freed.work
            joint = loose.completed(fitter.problem.correlation)
            prior = fitter.problem.prior
            price = prior.latent_edge if scope is core else prior.measured_edge
            for dag, work in order_search.proposed_dags(
                joint[np.ix_(nodes, nodes)],
                fitter.problem.num_samples,
                fitter.problem.log_samples + price,
                np.random.default_rng(0),
                2,
                members.edge_rules(model.paths, nodes),
                np.argsort(rank[nodes], kind="stable").tolist(),
            ):
                paths = model.paths & ~among
                paths[np.ix_(nodes, nodes)] = dag
                self.work += work
                yield fitter.rewired(loose, paths, model.covarying & (scope is core))
