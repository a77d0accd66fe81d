"""Exhaustive and exact search of the hierarchical class, one template at a time."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from jaxcd.errors import DataError
from jaxcd.likelihood.dimensions import dimensions
from jaxcd.runtime import devices, dispatch
from jaxcd.runtime.costs import ASSIGNMENT, STANDARD, TEMPLATE, TWO_RUNS
from jaxcd.searches.frontiers import bits
from jaxcd.searches.hierarchical.hierarchies import HierarchySpace
from jaxcd.searches.hierarchical.template_bounds import MAX_VARIABLES, Costs, assignments
from jaxcd.searches.hierarchical.templates import Template, templates

#: One more column brings millions of members.
MAX_EXHAUSTIVE = 9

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


def run(space: HierarchySpace, prune: bool) -> int:
    """Fit every structure, or with ``prune`` those that might win. Returns the class's size."""
    problem, monitor = space.problem, space.monitor
    bounds = Costs(problem, monitor) if prune else None
    waiting: list[tuple[np.ndarray, ...]] = []
    total = 0

    def allowance(floor: float) -> float:
        return monitor.best + _ROUNDING - floor if prune else np.inf

    for template, shape, dimension in _with_dimensions(space):
        total += template.num_assignments
        floor = float(problem.bic(0.0, dimension) + problem.prior.of_parents(shape[None])[0])
        if allowance(floor) <= 0:
            continue
        for groups, bound in assignments(template, bounds, partial(allowance, floor)):
            monitor.charge(len(groups) * ASSIGNMENT)
            parents = _filled(template, shape, groups)
            fair = space.grouping.breaches(parents[:, : problem.num_measured]) == 0
            waiting.append((parents[fair], floor + bound[fair], np.full(fair.sum(), dimension)))
            if sum(len(part[0]) for part in waiting) >= devices.batch_size(_WAITING):
                _fit(space, waiting, prune)
    _fit(space, waiting, prune)
    space.leaderboard.close_gap()
    return total


def _with_dimensions(space: HierarchySpace) -> Iterator[tuple[Template, np.ndarray, np.ndarray]]:
    """Each template, with the parents and the dimension of a graph that it stands for."""
    monitor = space.monitor
    for count in range(1, space.max_latents + 1):
        monitor.stage = f"proving, {count} of {space.max_latents} latents"
        found = list(
            templates(space.problem.num_measured, count, lambda n: monitor.charge(TEMPLATE * n))
        )
        if found:
            shapes = space.stacked([template.parents() for template in found])
            sizes = dimensions(space.layout(count), shapes)
            for index in np.argsort(sizes, kind="stable"):
                yield found[index], shapes[index], sizes[index]


def _filled(template: Template, shape: np.ndarray, groups: np.ndarray) -> np.ndarray:
    size = sum(template.sizes)
    starts = np.cumsum(template.sizes) - template.sizes
    parents = np.tile(shape, (len(groups), 1, 1))
    parents[:, :size] = shape[starts[bits(groups, size).argmax(1)]]
    return parents


def _fit(space: HierarchySpace, waiting: list[tuple[np.ndarray, ...]], prune: bool) -> None:
    """Fit the waiting candidates, and empty the list."""
    if not waiting:
        return
    parents, bound, dimension = dispatch.concatenate(waiting)
    waiting.clear()
    if prune and (hopeful := bound < space.monitor.best + _ROUNDING).any():
        parents, dimension = parents[hopeful], dimension[hopeful]
        glance = space.fit_graphs(parents, TWO_RUNS, dimension=dimension)
        near = ~(glance.value > space.monitor.best + _GLANCE_MARGIN)
        space.leaderboard.num_fitted += int((~near).sum())
        parents, dimension = parents[near], dimension[near]
    elif prune:
        return
    if len(parents):
        space.fit_graphs(parents, STANDARD, enter=True, dimension=dimension)
