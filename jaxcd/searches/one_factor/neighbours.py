"""The neighbours of a fitted 1-factor structure, the most promising of each kind first.

Cheap statistics of the current fit choose the neighbours. Full fits then judge them.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxcd.graphs.bitsets import ancestry, as_matrix, equivalent, from_matrix, is_acyclic
from jaxcd.searches import order_search
from jaxcd.searches.one_factor import reorderings
from jaxcd.searches.one_factor.space import Fitted, OneFactorSpace


class Candidate(NamedTuple):
    """A structure, and for each of its latents the current one that it resembles."""

    labels: Int[np.ndarray, " measured"]
    dag: Bool[np.ndarray, "latents latents"]
    origin: Int[np.ndarray, " latents"]


def proposed_dags(
    correlation: np.ndarray, space: OneFactorSpace
) -> Iterator[Bool[np.ndarray, "latents latents"]]:
    """``order_search.proposed_dags``, within the budget."""
    weight, restarts = space.problem.num_samples, 1 + len(correlation) // 3
    for dag, work in order_search.proposed_dags(
        correlation, weight, space.edge_price, space.generator, restarts
    ):
        space.monitor.charge(work)
        yield dag


class Neighbourhood:
    """The moves from one fit. ``width`` is how many to offer of each kind."""

    def __init__(self, space: OneFactorSpace, current: Fitted, width: int) -> None:
        self._space, self._width, self._generator = space, width, space.generator
        self.labels = current.structures.labels[0]
        self.size = int(self.labels.max()) + 1
        (_, dags), moments = current.padded(self.size)[:2]
        units = [1 << latent for latent in range(self.size)]
        self.dag = as_matrix(equivalent(from_matrix(dags[0]), units, space.generator))
        self.loadings, self.noise, self.correlation = (part[0] for part in moments)
        self._same = np.arange(self.size)
        self._counts = np.bincount(self.labels)

        sample = space.problem.correlation
        pattern = self.loadings[:, None] * (self.labels[:, None] == self._same)
        cross = pattern @ self.correlation
        precision = np.linalg.inv(cross @ pattern.T + np.diag(self.noise**2 + 1e-6))
        scores = precision @ cross
        seen = sample @ scores
        among = scores.T @ seen
        #: The latents' covariance given the data, which departs from the model's where it errs.
        self._expected = among + self.correlation - cross.T @ scores
        # Regress each variable on each latent's score, computed without that variable.
        share = scores / np.diag(precision)[:, None]
        residual = precision @ sample
        echo = residual @ precision
        covariance = seen - share * np.diag(residual)[:, None]
        variance = (
            np.diag(among) - 2 * share * (precision @ seen) + share**2 * np.diag(echo)[:, None]
        )
        explained = np.minimum(covariance**2 / np.maximum(variance, 1e-12), 1 - 1e-12)
        self._fit = -np.log1p(-explained)
        #: A starting loading for each variable on each latent.
        self.slopes: Float[np.ndarray, "measured latents"] = np.clip(
            covariance / np.maximum(variance, 1e-12), -0.95, 0.95
        )
        scale = np.sqrt(np.diag(precision)) * np.where(self.loadings < 0, -1, 1)
        self._misfit = (echo - precision) / np.outer(scale, scale)

    def __iter__(self) -> Iterator[Candidate]:
        least, allows = self._space.min_children, self._space.allows
        for kind in (self._moves, self._swaps, self._splits, self._merges, self._dissolutions):
            valid = (
                c for c in kind() if np.bincount(c.labels, minlength=len(c.dag)).min() >= least
            )
            yield from islice((c for c in valid if allows(c.labels[None])[0]), self._width)
        yield from self.links()

    def links(self) -> Iterator[Candidate]:
        """The neighbours that differ only in their latent DAG."""
        for changes in (self._toggles, self._reversals, self._reroutes, self._exchanges):
            dags = islice((d for d in changes() if is_acyclic(from_matrix(d))), 2 * self._width)
            yield from (Candidate(self.labels, dag, self._same) for dag in dags)

    def reorderings(self, correlation: np.ndarray) -> Iterator[Candidate]:
        """Latent DAGs of other causal orders, for the latents' unrestricted correlations."""
        error = 1 / (np.bincount(self.labels, self.loadings**2 / (self.noise**2 + 1e-6)) + 1e-6)
        threshold = self._space.edge_price / self._space.problem.num_samples
        found = reorderings.dags(self.dag, correlation, error, threshold, self._generator)
        yield from (Candidate(self.labels, dag, self._same) for dag in found)

    def _gains(self) -> Float[np.ndarray, "measured latents"]:
        own = self.labels[:, None] == self._same
        return np.where(own, -np.inf, self._fit - self._fit[own][:, None])

    def _relabelled(self, items: object, latents: object) -> Candidate:
        labels = self.labels.copy()
        labels[items] = latents
        # A set that stays together follows the member that moves.
        for group in map(list, self._space.grouping.together):
            labels[group] = labels[group][(labels[group] != self.labels[group]).argmax()]
        return Candidate(labels, self.dag, self._same)

    def _moves(self) -> Iterator[Candidate]:
        gains = self._gains()
        together, counts = self.labels.copy(), self._counts.copy()
        for item in np.argsort(-gains.max(1))[: (gains.max(1) > 0).sum()]:
            if counts[together[item]] > self._space.min_children:
                counts[together[item]] -= 1
                together[item] = gains[item].argmax()
                counts[together[item]] += 1
        yield Candidate(together, self.dag, self._same)
        yield from (self._relabelled(item, latent) for item, latent in _ranked(gains))

    def _swaps(self) -> Iterator[Candidate]:
        one_way = self._gains()[:, self.labels]
        both = np.where(np.tri(len(one_way), dtype=bool), -np.inf, one_way + one_way.T)
        yield from (self._relabelled([a, b], self.labels[[b, a]]) for a, b in _ranked(both))

    def _splits(self) -> Iterator[Candidate]:
        """A new latent, as a child of an old one, for variables whose residuals go together."""
        if self.size == self._space.max_latents:
            return
        least, groups = self._space.min_children, []
        for latent in np.flatnonzero(self._counts >= 2 * least):
            items = np.flatnonzero(self.labels == latent)
            centred = self._misfit[items] - self._misfit[items].mean(0)
            directions = np.linalg.eigh(self._misfit[np.ix_(items, items)])[1][:, -1]
            for direction in (directions, np.linalg.svd(centred, full_matrices=False)[0][:, 0]):
                order = items[np.argsort(direction)]
                cuts = range(least, len(items) - least + 1)
                groups += [part for cut in cuts for part in np.split(order, [cut])]
        pull = np.abs(self._misfit) + np.diag(np.full(len(self.labels), np.inf))
        groups += list(np.argsort(-pull, axis=1)[:, :least])
        unique = [list(group) for group in dict.fromkeys(tuple(sorted(g)) for g in groups)]
        unique.sort(key=lambda g: -np.linalg.eigvalsh(self._misfit[np.ix_(g, g)])[-1])
        for group in unique:
            parent = np.bincount(self.labels[group]).argmax()
            dag = np.pad(self.dag, (0, 1))
            dag[parent, -1] = True
            yield Candidate(
                self._relabelled(group, self.size).labels, dag, np.r_[self._same, parent]
            )

    def _merges(self) -> Iterator[Candidate]:
        closeness = np.where(np.tri(self.size, dtype=bool), -np.inf, np.abs(self.correlation))
        for kept, gone in _ranked(closeness):
            yield self._without(gone, kept, kept)

    def _dissolutions(self) -> Iterator[Candidate]:
        """Remove a latent, and send each of its variables to its next best one."""
        gains = self._gains()
        for gone in np.argsort(-np.bincount(self.labels, gains.max(1)))[
            : self.size * (self.size > 1)
        ]:
            heir = np.where(self._same == gone, -1, np.abs(self.correlation[gone])).argmax()
            yield self._without(gone, int(heir), gains[self.labels == gone].argmax(1))

    def _without(self, gone: int, heir: int, homes: object) -> Candidate:
        """Remove a latent. The heir takes its edges, pointed along the present causal order."""
        linked = self.dag | self.dag.T
        linked[heir] |= linked[gone]
        depth = ancestry(self.dag).sum(0) + self._same / self.size
        dag = (linked | linked.T) & (depth[:, None] < depth)
        labels, kept = self._relabelled(self.labels == gone, homes).labels, self._same != gone
        return Candidate(labels - (labels > gone), dag[np.ix_(kept, kept)], self._same[kept])

    def _changes(self) -> Float[np.ndarray, "latents latents"]:
        """A guess at what adding or dropping each edge does to the score."""
        scores = order_search.Families(order_search.shrunk(self._expected), 1, 0)
        changes = np.array([scores.toggles(*one)[1] for one in enumerate(from_matrix(self.dag))])
        np.fill_diagonal(changes, np.inf)
        return changes.T

    def _edited(self, *cells: tuple[int, int]) -> np.ndarray:
        dag = self.dag.copy()
        for cell in cells:
            dag[cell] ^= True
        return dag

    def _toggles(self) -> Iterator[np.ndarray]:
        gains = -self._changes()
        drops = _ranked(np.where(self.dag, gains, -np.inf))
        adds = _ranked(np.where(self.dag | ancestry(self.dag).T, -np.inf, gains))
        for cells in (drops, adds):
            yield from map(self._edited, islice(cells, self._width))

    def _edges(self) -> list[tuple[int, int]]:
        return [(i, j) for i, j in self._generator.permutation(np.argwhere(self.dag)).tolist()]

    def _reversals(self) -> Iterator[np.ndarray]:
        yield from (self._edited(edge, edge[::-1]) for edge in self._edges())

    def _reroutes(self) -> Iterator[np.ndarray]:
        """Move one end of an edge to a close relative of the latent that it leaves."""
        linked = self.dag | self.dag.T | np.eye(self.size, dtype=bool)
        edges = self._edges()
        for rank in range(2):
            for edge in edges:
                for end, other in (edge, edge[::-1]):
                    closeness = np.where(linked[other], -1, np.abs(self.correlation[end]))
                    new = np.argsort(-closeness)[rank]
                    if closeness[new] >= 0:
                        cell = (new, other) if end == edge[0] else (other, new)
                        yield self._edited(edge, cell)

    def _exchanges(self) -> Iterator[np.ndarray]:
        """Let two adjacent latents change places, or let one take over the other's parents."""
        for cause, effect in self._edges():
            order = self._same.copy()
            order[[cause, effect]] = effect, cause
            yield self.dag[np.ix_(order, order)]
            dag = self._edited((cause, effect), (effect, cause))
            dag[:, effect] |= self.dag[:, cause]
            dag[:, cause] = self._same == effect
            yield dag


def _ranked(values: np.ndarray) -> Iterator[tuple[int, int]]:
    """The cells of the finite entries, the largest first."""
    order = np.argsort(-values, axis=None, kind="stable")[: np.isfinite(values).sum()]
    return (divmod(int(flat), values.shape[1]) for flat in order)
