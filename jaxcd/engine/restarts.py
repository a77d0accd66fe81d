"""The best of several local fits, with more starts where they disagree."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxcd.engine import driver
from jaxcd.engine.problem import Problem
from jaxcd_kernels.batch import BOUNDARY, Fits, Tasks, fit_batch
from jaxcd_kernels.layout import Layout
from jaxcd_kernels.starts import NUM_STARTS

_FIRST_STEPS = 200
# A GPU gets a second, narrower program for small batches, which would be mostly padding.
_SMALL_SHARE = 16
_FINEST = 1e-13
# Two fits this close in log-likelihood found the same optimum.
_SAME_OPTIMUM = 0.005
_NEARLY_EXACT = 1e-4


class Effort(NamedTuple):
    """How hard to look for the best optimum.

    Every graph gets ``first_starts``, and ``per_dissent`` more for each start that ended
    above the best, up to ``most_starts``. A run stops when it expects to gain less than
    ``precision`` in twice the log-likelihood. The best run may take ``final_steps`` more.
    """

    first_starts: int
    per_dissent: int
    most_starts: int
    precision: float
    final_steps: int


#: One rough run, to set aside hopeless candidates.
GLANCE = Effort(1, 0, 1, 0.02, 0)
#: For the thousands of candidates in a batch.
STANDARD = Effort(4, 3, 16, 5e-5, 600)
#: For scoring graphs with one parent a variable, whose starts cost little.
AMPLE = STANDARD._replace(first_starts=6)
#: For a graph that is reported.
THOROUGH = Effort(32, 8, NUM_STARTS, 1e-9, 5000)


class Optima(NamedTuple):
    """The best fit found for each graph. A failed one has an infinite discrepancy."""

    discrepancy: Float[np.ndarray, " batch"]
    converged: Bool[np.ndarray, " batch"]
    boundary: Bool[np.ndarray, " batch"]
    position: Float[np.ndarray, "batch size"]


def optimise(
    problem: Problem,
    layout: Layout,
    parents: Bool[np.ndarray, "batch nodes core"],
    effort: Effort = STANDARD,
    guess: Callable[[slice], Float[np.ndarray, "piece size"]] | None = None,
) -> Optima:
    """Fit DAGs of one layout, given as ``parents[graph, child, core node]``, on all workers.

    ``guess`` gives one more start for each graph of a slice.
    """
    lanes, length = _shape(layout)
    pieces = driver.split(len(parents), length, -(-lanes // (effort.first_starts + 1)))
    return driver.concatenate(
        driver.parallel(
            lambda piece: _optimise(
                problem, layout, parents[piece], effort, guess(piece) if guess else None
            ),
            pieces or [slice(0)],
        )
    )


def job_length(layout: Layout) -> int:
    """The most graphs that one worker fits at a time."""
    return _shape(layout)[1]


def _shape(layout: Layout) -> tuple[int, int]:
    """The lanes, whose state should stay in a core's cache, and the tasks of one call."""
    footprint = layout.size + layout.num_nodes * layout.num_core
    lanes = 64 if footprint <= 160 else 32 if footprint <= 640 else 16 if footprint <= 4096 else 4
    rounds = int(np.clip(2**19 // (footprint * lanes), 4, 64))
    if driver.on_cpu():
        return lanes, lanes * rounds
    return driver.batch_size(lanes * 8), driver.batch_size(lanes * 8) * max(1, rounds // 8)


def _optimise(
    problem: Problem, layout: Layout, parents: np.ndarray, effort: Effort, guess: np.ndarray | None
) -> Optima:
    count = len(parents)
    tolerance = max(effort.precision / max(problem.num_samples, 200), _FINEST)
    same = 2 * _SAME_OPTIMUM / problem.num_samples
    deviance, slack = np.full(count, np.inf), np.full(count, np.inf)
    converged, position = np.zeros(count, bool), np.zeros((count, layout.size))

    def attempt(graph: np.ndarray, start: np.ndarray, goal: float, steps: int) -> np.ndarray:
        """Run tasks, keep each graph's best, and return every task's deviance."""
        fits = _run(problem, layout, parents[graph], start, position[graph], goal, steps)
        # Among runs that tie, the one that converged is the better witness.
        merit = fits.deviance - 10 * tolerance * fits.converged
        order = np.lexsort((merit, graph))
        best = order[np.diff(graph[order], prepend=-1) != 0]
        standing = deviance - 10 * tolerance * converged
        best = best[(merit[best] < standing[graph[best]]) | (start[best] < 0)]
        for kept, new in zip((deviance, slack, converged, position), fits, strict=True):
            kept[graph[best]] = new[best]
        return np.asarray(fits.deviance)

    if guess is not None:
        position[:] = guess
        attempt(np.arange(count), np.full(count, -1), tolerance, _FIRST_STEPS)
    outcomes = np.full((count, effort.most_starts), -np.inf)
    made, wanted = np.zeros(count, int), np.full(count, effort.first_starts)
    numbers = np.arange(effort.most_starts)
    while (wanted > made).any():
        graph, start = np.nonzero((numbers >= made[:, None]) & (numbers < wanted[:, None]))
        outcomes[graph, start] = attempt(graph, start, tolerance, _FIRST_STEPS)
        dissent = (outcomes > deviance[:, None] + same).sum(1)
        made = np.maximum(made, wanted)
        wanted = np.minimum(effort.first_starts + effort.per_dissent * dissent, effort.most_starts)

    unfinished = np.flatnonzero(~converged & np.isfinite(deviance))
    if unfinished.size and effort.final_steps:
        attempt(unfinished, np.full(len(unfinished), -1), tolerance, effort.final_steps)
    # score_dim must tell an exact fit from a near one.
    close = np.flatnonzero(deviance - problem.least_deviance < _NEARLY_EXACT)
    if close.size and effort.final_steps and tolerance > _FINEST:
        settled = converged.copy()
        attempt(close, np.full(len(close), -1), _FINEST, effort.final_steps)
        converged |= settled
    discrepancy = np.maximum(deviance - problem.least_deviance, 0)
    return Optima(discrepancy, converged, slack < BOUNDARY, position)


def _run(
    problem: Problem,
    layout: Layout,
    parents: np.ndarray,
    start: np.ndarray,
    position: np.ndarray,
    tolerance: float,
    max_steps: int,
) -> Fits:
    lanes, length = _shape(layout)
    if not driver.on_cpu() and len(start) <= lanes // _SMALL_SHARE:
        lanes = length = lanes // _SMALL_SHARE
    return driver.in_chunks(
        lambda chunk, count: driver.call(
            fit_batch,
            (layout, lanes),
            problem.correlation,
            Tasks(*chunk),
            count,
            tolerance,
            max_steps,
        ),
        (parents, start.astype(np.int32), position),
        length,
    )
