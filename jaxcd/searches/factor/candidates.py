"""Path models as candidates: their fits, their scores, and the tests of their changes."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxcd.graphs.bitsets import ancestry
from jaxcd.graphs.equivalence import class_keys
from jaxcd.likelihood.problem import Problem
from jaxcd.runtime import costs, dispatch
from jaxcd.searches.factor.membership import Mask, Membership
from jaxcd.sem.path_model import PathModel
from jaxcd_kernels.sem import fisher
from jaxcd_kernels.sem.batch import BOUNDARY

_PRECISION, _STEPS = 0.004, 40
_FINAL_PRECISION, _FINAL_STEPS = 1e-8, 500
_DISTINCT = 1e-6
# What a model pays for each fault, so that a climb can start outside the class, and enter it.
_FINE = 1e3


class Candidate(NamedTuple):
    """A fitted model in which every node has variance 1."""

    model: PathModel
    discrepancy: float
    score: float
    #: The score, with a fine for a lack of identification, a variance of zero or a vague latent.
    value: float
    converged: bool
    work: float


class Moves(NamedTuple):
    """Changes of one parameter, the most promising first. A place is a row and a column of
    ``fisher``'s matrix, or -1 for none."""

    change: Float[np.ndarray, " moves"]
    added: Int[np.ndarray, "moves 2"]
    removed: Int[np.ndarray, "moves 2"]


def dimension(model: PathModel, num_measured: int) -> int:
    """The parameters of an identified model."""
    return int(model.paths.sum() + model.covarying.sum()) + num_measured


def structure_key(model: PathModel) -> bytes:
    """Equal for the same paths and covariances."""
    return np.packbits([model.paths, model.covarying]).tobytes()


def in_order(model: PathModel, measured: np.ndarray) -> PathModel:
    """The model with these measured nodes first, and the latents by their strongest children."""
    size, count = len(measured), len(model.paths) - len(measured)
    weight = np.abs(model.weights[size:, measured])
    # An item belongs to the latent on which it loads most.
    own = (weight == weight.max(0, initial=0)) & (weight > 0)
    keys = np.hstack([own, weight > 0])
    return model.select(np.append(measured, size + np.lexsort(~keys.T[::-1]) if count else []))


def class_key(model: PathModel, num_measured: int) -> bytes:
    """Equal for Markov-equivalent models, whatever the order of their latents."""
    loadings = model.paths[num_measured:, :num_measured]
    order = np.append(np.arange(num_measured), num_measured + np.lexsort(loadings.T))
    paths, pairs = model.select(order)[:2]
    colliding = paths & (pairs | pairs.T).any(0)
    return class_keys(paths[None]).tobytes() + np.packbits([pairs, colliding]).tobytes()


class Fitter:
    """Fits and tests for one problem. It keeps no state, so threads can share it."""

    def __init__(self, problem: Problem, members: Membership) -> None:
        self.problem, self.members, self.size = problem, members, problem.num_measured
        self._absent = cache(self._possible)

    def fit(self, model: PathModel, target: float = math.inf, final: bool = False) -> Candidate:
        """Fit a model from its present values, unless it cannot come below the score ``target``."""
        problem, size = self.problem, self.size
        prior = model.cost(problem.prior)
        least = float(problem.bic(0.0, dimension(model, size)) + prior)
        num_nodes, packed = self._packed(model)
        precision, steps = (_FINAL_PRECISION, _FINAL_STEPS) if final else (_PRECISION, _STEPS)
        tolerance = max(precision / problem.num_samples, 1e-13)
        goal = problem.least_deviance + (target - least) / problem.num_samples
        found = dispatch.call(
            fisher.fit,
            (num_nodes, self.members.general),
            problem.correlation,
            packed,
            tolerance,
            steps,
            goal,
        )
        work = costs.fisher_step(num_nodes, len(packed.free)) * (1 + int(found.num_steps))
        if not np.isfinite(found.deviance):
            return Candidate(model, math.inf, math.inf, math.inf, False, work)
        first, second = model.ends()
        model = model.with_values(found.values[: len(first)] * (1 + (first == second)))
        discrepancy = max(float(found.deviance) - problem.least_deviance, 0)
        model, score = model.standardised(), least + problem.num_samples * discrepancy
        pivots = np.diag(np.linalg.cholesky(model.noise + 1e-9 * np.eye(len(model.noise)))) ** 2
        faults = int(found.distinctness < _DISTINCT) + int(pivots.min() < BOUNDARY)
        if found.removals is not None:
            # A column without noise of its own could stand in for its latent.
            evidence = problem.num_samples * found.removals[: len(first)][first == second]
            faults += int((evidence < problem.log_samples)[model.paths[size:].any(0)].sum())
        value = score if final else score + _FINE * (faults + self.members.faults(model))
        return Candidate(model, discrepancy, score, value, bool(found.converged), work)

    def moves(self, model: PathModel) -> tuple[Moves, float]:
        """Every addition and removal and the best exchanges, by the score tests, and the work."""
        weight, count = self.problem.num_samples, len(model.paths)
        (num_nodes, packed), (first, second) = self._packed(model), model.ends()
        absent, present = self._absent(num_nodes), np.arange(len(first) - count)
        rows = first[present] + count * (present >= model.paths.sum())
        own = np.column_stack([rows, second[present]])
        allowed = np.vstack(self.members.optional(count))
        adding, dropping = self._prices(model)

        # Two nodes have one link at most, and a path may not close a cycle unless it is turned.
        holder = np.full((count, count), -1)
        holder[first[present], second[present]] = holder[second[present], first[present]] = present
        free = allowed & ~np.vstack(model[:2])
        free[:count] &= ~ancestry(model.paths).T | model.paths.T
        known = (absent.row % num_nodes < count) & (absent.column < count)
        row = (absent.row % num_nodes + count * (absent.row >= num_nodes)) * known
        column = absent.column * known
        prices = np.where(known & free[row, column], adding[row, column], np.inf)
        instead_of = holder[row % count, column]
        tests = dispatch.call(
            fisher.tests,
            (num_nodes,),
            self.problem.correlation,
            packed,
            absent,
            prices / weight,
            instead_of,
        )
        places, none = np.column_stack([row, column]), np.full_like(own, -1)
        refund = np.where(allowed[tuple(own.T)], dropping[tuple(own.T)], -np.inf)
        change = np.concatenate(
            [
                np.where(instead_of < 0, weight * tests.additions + prices, np.inf),
                weight * tests.removals[present] - refund,
                weight * tests.exchanges[present] - refund,
            ]
        )
        added = np.vstack([places, none, places[tests.substitute[present]]])
        removed = np.vstack([np.full_like(places, -1), own, own])
        best = np.argsort(change.round(6), kind="stable")[: np.isfinite(change).sum()]
        work = costs.score_tests(len(packed.free), len(prices))
        return Moves(change[best], added[best], removed[best]), work

    def _prices(self, model: PathModel) -> tuple[np.ndarray, np.ndarray]:
        """About what each entry costs to add, and saves when dropped."""
        prior, size, count = self.problem.prior, self.size, len(model.paths)
        links = model.paths[size:, :size] | model.paths[:size, size:].T
        sizes, groups, both = links.sum(1), links.sum(0), []
        steps = np.diff(prior.groups, append=0)
        for present in (0, 1):
            paths = np.full((count, count), prior.latent_edge)
            paths[size:, :size] = steps[sizes - present, None]
            paths[size:, :size] += prior.measured_edge / 2 * (groups > present)
            paths[:size] = np.hstack([prior.pairs, paths[size:, :size].T + prior.tie])
            further = prior.measured_edge * ((model.covarying | model.covarying.T).sum(0) > present)
            pairs = paths + prior.tie + further + further[:, None]
            both.append(np.vstack([paths, pairs]) + self.problem.log_samples)
        return both[0], both[1]

    def _possible(self, num_nodes: int) -> fisher.Entries:
        return fisher.Entries(*np.nonzero(np.vstack(self.members.optional(num_nodes))))

    def _packed(self, model: PathModel) -> tuple[int, fisher.SparseModel]:
        """The kernel's form, padded so that few programs compile.

        Each latent's strongest effect is held, which sets its scale.
        """
        size, count, (first, second) = self.size, len(model.paths), model.ends()
        room = min(max(12, size // 4), self.members.max_latents)
        num_nodes = size + room * max(1, -(-(count - size) // room))
        length = 4 * size + 16
        while length < len(first):
            length += length // 2
        of_noise = ~model.is_path()
        strength = np.abs(model.weights) + model.paths * (1 + 0.3 * (np.arange(count) < size))
        held = (first >= size) & ~of_noise & (second == strength.argmax(1)[first])
        parts = (
            first + num_nodes * of_noise,
            second,
            model.values() / (1 + (first == second)),
            ~held,
        )
        row, column, values, free = (
            np.append(part, np.zeros(length - len(part), part.dtype)) for part in parts
        )
        return num_nodes, fisher.SparseModel(fisher.Entries(row, column), values, free)

    def rewired(self, model: PathModel, paths: Mask, covarying: Mask) -> PathModel | None:
        """A start for another structure over the same nodes, or None if it is not admitted."""
        joint = model.joint()[0]
        paths, covarying = self.members.conformed(paths, covarying, joint)
        return model.projected(joint, paths, covarying) if self.members.admits(paths) else None
