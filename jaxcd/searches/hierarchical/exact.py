"""Exhaustive and exact search of the hierarchical class, one template at a time."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from jaxcd.engine import driver
from jaxcd.engine.dimensions import dimensions
from jaxcd.engine.restarts import STANDARD, Effort
from jaxcd.errors import DataError
from jaxcd.searches.hierarchical.board import Board
from jaxcd.searches.hierarchical.bounds import MAX_VARIABLES, Costs, assignments
from jaxcd.searches.hierarchical.templates import Template, templates
from jaxcd.searches.sets import bits

#: One more column brings millions of members.
MAX_EXHAUSTIVE = 9

# A looser run, or a single one, can end on a plateau where a cover's latents coincide.
_GLANCE = Effort(2, 0, 2, 1e-3, 0)
# In units of BIC. The glance may overstate a candidate's score, but rarely by this much.
_GLANCE_MARGIN = 30.0
# A tie with the best is fitted too, since the simpler graph wins it.
_ROUNDING = 0.01
_WAITING = 4096


def check_size(num_measured: int, max_latents: int, method: str) -> None:
    """Raise if the search could not finish, or fit in memory."""
    limit = MAX_VARIABLES if method == "exact" or max_latents <= 2 else MAX_EXHAUSTIVE
    if num_measured > limit:
        raise DataError(
            f"The {method} search for a hierarchy takes {limit} variables at most, and there are "
            f"{num_measured}. Use method='auto' or 'greedy'."
        )


def run(board: Board, prune: bool) -> int:
    """Fit every structure, or with ``prune`` those that might win. Returns the class's size."""
    problem, monitor = board.problem, board.monitor
    costs = Costs(problem, monitor) if prune else None
    waiting: list[tuple[np.ndarray, ...]] = []
    total = 0

    def allowance(floor: float) -> float:
        return monitor.best + _ROUNDING - floor if prune else np.inf

    for template, shape, dimension in _with_dimensions(board):
        total += template.num_assignments
        floor = float(board.scores(np.zeros(1), dimension, shape[None])[1][0])
        if allowance(floor) <= 0:
            continue
        for groups, bound in assignments(template, costs, partial(allowance, floor)):
            monitor.charge(len(groups) * 5e-7)
            parents = _filled(template, shape, groups)
            fair = board.grouping.breaches(parents[:, : problem.num_measured]) == 0
            waiting.append((parents[fair], floor + bound[fair], np.full(fair.sum(), dimension)))
            if sum(len(part[0]) for part in waiting) >= driver.batch_size(_WAITING):
                _fit(board, waiting, prune)
    _fit(board, waiting, prune)
    board.close_gap()
    return total


def _with_dimensions(board: Board) -> Iterator[tuple[Template, np.ndarray, np.ndarray]]:
    """Each template, with the parents and the dimension of a graph that it stands for."""
    monitor = board.monitor
    for count in range(1, board.max_latents + 1):
        monitor.stage = f"proving, {count} of {board.max_latents} latents"
        found = list(
            templates(board.problem.num_measured, count, lambda n: monitor.charge(2e-4 * n))
        )
        if found:
            shapes = board.stacked([template.parents() for template in found])
            sizes = dimensions(board.layout(count), shapes)
            for index in np.argsort(sizes, kind="stable"):
                yield found[index], shapes[index], sizes[index]


def _filled(template: Template, shape: np.ndarray, groups: np.ndarray) -> np.ndarray:
    size = sum(template.sizes)
    starts = np.cumsum(template.sizes) - template.sizes
    parents = np.tile(shape, (len(groups), 1, 1))
    parents[:, :size] = shape[starts[bits(groups, size).argmax(1)]]
    return parents


def _fit(board: Board, waiting: list[tuple[np.ndarray, ...]], prune: bool) -> None:
    """Fit the waiting candidates, and empty the list."""
    if not waiting:
        return
    parents, bound, dimension = driver.concatenate(waiting)
    waiting.clear()
    if prune and (hopeful := bound < board.monitor.best + _ROUNDING).any():
        parents, dimension = parents[hopeful], dimension[hopeful]
        glance = board.fit(parents, _GLANCE, None, dimension)
        near = ~(glance.value > board.monitor.best + _GLANCE_MARGIN)
        board.num_fitted += int((~near).sum())
        parents, dimension = parents[near], dimension[near]
    elif prune:
        return
    if len(parents):
        board.keep(parents, board.fit(parents, STANDARD, None, dimension))
