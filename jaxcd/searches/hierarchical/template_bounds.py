"""The ways to fill a template with columns that closed-form bounds cannot exclude.

Where a template lets r latents separate a set C from a set R, the discrepancy of C given R is at
least ``rank_bounds`` for r. By the chain rule, such terms add up as groups are taken off one
after another. Groups are filled in turn, and a partial assignment is dropped as soon as some
chain costs more than the allowance. Costs are in units of BIC.
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import combinations

import numpy as np
from jaxtyping import Float, Int

from jaxcd.graphs.bitsets import as_matrix
from jaxcd.likelihood.problem import Problem
from jaxcd.runtime.costs import ASSIGNMENT_BATCH, PARTIAL_ASSIGNMENT, TEMPLATE_BOUND
from jaxcd.searches.frontiers import bits
from jaxcd.searches.hierarchical.templates import Template
from jaxcd.searches.monitor import Monitor
from jaxcd_kernels.sem.bounds import rank_bounds

#: The table has an entry for each pair of disjoint sets.
MAX_VARIABLES = 14

_RANKS = 6
_CELLS_AT_ONCE = 2**20


class Costs:
    """The closed form for each pair of disjoint sets of columns, computed on first use."""

    def __init__(self, problem: Problem, monitor: Monitor) -> None:
        self.size, self._problem, self.monitor = problem.num_measured, problem, monitor
        member = bits(np.arange(2**self.size), self.size)
        self._ternary = member @ 3 ** np.arange(self.size)
        inside = member[:, :, None] & member[:, None]
        blocks = np.where(inside, problem.correlation, np.eye(self.size))
        self._whiteners = np.linalg.inv(np.linalg.cholesky(blocks)) * inside
        self._known = np.zeros(3**self.size, bool)
        self._table = np.zeros((3**self.size, _RANKS + 1), np.float32)

    def __call__(self, first: np.ndarray, second: np.ndarray, rank: np.ndarray) -> np.ndarray:
        """The cost of each pair of sets, if ``rank`` latents separate them."""
        index = self._ternary[first] + 2 * self._ternary[second]
        if (missing := ~self._known[index]).any():
            new, where = np.unique(index[missing], return_index=True)
            left, right = (np.broadcast_to(s, index.shape)[missing][where] for s in (first, second))
            for piece in np.array_split(np.arange(len(new)), -(-len(new) // 4096)):
                self.monitor.charge(len(piece) * TEMPLATE_BOUND)
                cross = self._whiteners[left[piece]] @ self._problem.correlation
                costs = rank_bounds(cross @ self._whiteners[right[piece]].swapaxes(1, 2))[
                    :, :_RANKS
                ]
                self._table[new[piece], : costs.shape[1]] = self._problem.num_samples * costs
            self._known[new] = True
        return self._table[index, np.minimum(rank, _RANKS)]


def assignments(
    template: Template, costs: Costs | None, allowance: Callable[[], float]
) -> Iterator[tuple[Int[np.ndarray, "batch groups"], Float[np.ndarray, " batch"]]]:
    """Each group's set of columns, with a bound on the chi-square. Without ``costs``, all."""
    size, count = sum(template.sizes), len(template.sizes)
    everything = 2**size - 1
    ranks = _Ranks(template)

    def extend(sets: np.ndarray, bounds: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Column U of each array is for the union of the placed groups that are bits of U."""
        group = sets.shape[1].bit_length() - 1
        if group == count:
            groups = sets[:, 1 << np.arange(count)]
            first = _first_of_kind(groups, template)
            yield groups[first], bounds[first].max(1)
            return
        choices = _choices(size - sum(template.sizes[:group]), template.sizes[group])
        length = max(1, _CELLS_AT_ONCE // (choices.shape[1] * sets.shape[1]))
        for low in range(0, len(sets), length):
            some = sets[low : low + length]
            free = np.nonzero(~bits(some[:, -1], size))[1].reshape(len(some), -1)
            new = ((1 << free) @ choices).reshape(-1, 1)
            owner = low + np.repeat(np.arange(len(some)), choices.shape[1])
            further = np.zeros((len(new), sets.shape[1]), np.float32)
            if costs and group < count - 1:
                costs.monitor.charge(ASSIGNMENT_BATCH + len(new) * PARTIAL_ASSIGNMENT)
                of_group, of_union = ranks.after(group)
                # Most fail as a cut by themselves, or at the end of the whole chain.
                for columns in ([0], [-1], slice(None)):
                    joined = sets[owner][:, columns] | new
                    rest = everything ^ joined
                    further = np.maximum(
                        bounds[owner][:, columns] + costs(new, rest, of_group[columns]),
                        costs(joined, rest, of_union[columns]),
                    )
                    alive = further.max(1) < allowance()
                    new, owner, further = new[alive], owner[alive], further[alive]
            if len(new):
                yield from extend(
                    np.hstack([sets[owner], sets[owner] | new]), np.hstack([bounds[owner], further])
                )

    return extend(np.zeros((1, 1), np.int32), np.zeros((1, 1), np.float32))


class _Ranks:
    """The ranks of blocks of the template's covariance, at generic parameters."""

    def __init__(self, template: Template) -> None:
        size = sum(template.sizes)
        adjacency = as_matrix(template.parents())
        effects = np.linalg.inv(np.eye(len(adjacency)) - adjacency * _generic(len(adjacency)))
        self._covariance = effects[size:, :size].T @ effects[size:, :size]
        self._group = np.repeat(np.arange(len(template.sizes)), template.sizes)
        self._known: dict[int, np.ndarray] = {}

    def after(self, group: int) -> Int[np.ndarray, "2 unions"]:
        """For each union U of earlier groups: the group, and U with it, against all the rest."""
        if group not in self._known:
            joined = (np.arange(2**group) + 2**group)[:, None] >> self._group & 1
            rows = np.stack([np.broadcast_to(self._group == group, joined.shape), joined])
            blocks = self._covariance * rows[..., None] * (1 - joined)[:, None]
            self._known[group] = (np.linalg.svd(blocks, compute_uv=False) > 1e-11).sum(-1)
        return self._known[group]


@cache
def _generic(size: int) -> np.ndarray:
    generator = np.random.default_rng(0)
    return generator.uniform(0.4, 1, (size, size)) * generator.choice([-1, 1], (size, size))


@cache
def _choices(num_free: int, size: int) -> Int[np.ndarray, "free choices"]:
    chosen = np.array(list(combinations(range(num_free), size)))
    return (chosen[:, :, None] == np.arange(num_free)).sum(1).T


def _first_of_kind(groups: np.ndarray, template: Template) -> np.ndarray:
    """Whether each assignment comes first among those that a symmetry makes equivalent."""
    first = np.ones(len(groups), bool)
    for symmetry in template.symmetries[1:]:
        # Groups are disjoint, so the first one that moves decides.
        moved = next(place for place, other in enumerate(symmetry) if place != other)
        first &= groups[:, moved] < groups[:, symmetry[moved]]
    return first
