"""How hard to look for each graph's optimum, and the shapes in which to do it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxcd.engine import driver
from jaxcd.engine.problem import Problem
from jaxcd_kernels.batch import BOUNDARY, lanes_for
from jaxcd_kernels.layout import Layout
from jaxcd_kernels.restarts import Graphs, Policy, best_fits
from jaxcd_kernels.starts import NUM_STARTS

# A GPU gets a second, narrower program for small batches, which would be mostly padding.
_SMALL_SHARE = 16
_FINEST = 1e-13
# Two fits this close in log-likelihood found the same optimum.
_SAME_OPTIMUM = 0.005
_NEARLY_EXACT = 1e-4


class Effort(NamedTuple):
    """How hard to look for the best optimum.

    A run stops when it expects to gain less than ``precision`` in twice the log-likelihood. The
    other fields are those of the kernel's ``Policy``.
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
    """The most graphs that one device fits at a time."""
    return _shape(layout)[1]


def _shape(layout: Layout) -> tuple[int, int]:
    """The lanes and the graphs of one call."""
    lanes = lanes_for(layout)
    rounds = int(np.clip(2**19 // (layout.footprint * lanes), 4, 64))
    if driver.on_cpu():
        return lanes, lanes * rounds
    return driver.batch_size(lanes * 8), driver.batch_size(lanes * 8) * max(1, rounds // 8)


def _optimise(
    problem: Problem, layout: Layout, parents: np.ndarray, effort: Effort, guess: np.ndarray | None
) -> Optima:
    count, (lanes, length) = len(parents), _shape(layout)
    if not driver.on_cpu() and count * (effort.first_starts + 1) <= lanes // _SMALL_SHARE:
        lanes = length = lanes // _SMALL_SHARE
    tolerance = max(effort.precision / max(problem.num_samples, 200), _FINEST)
    policy = Policy(
        first_starts=effort.first_starts,
        per_dissent=effort.per_dissent,
        most_starts=effort.most_starts,
        same=2 * _SAME_OPTIMUM / problem.num_samples,
        tolerance=tolerance,
        final_steps=effort.final_steps,
        # score_dim must tell an exact fit from a near one.
        polish_below=problem.least_deviance + _NEARLY_EXACT if tolerance > _FINEST else -np.inf,
        finest=_FINEST,
    )
    position = np.zeros((count, layout.size)) if guess is None else guess
    graphs = Graphs(parents, position, np.full(count, guess is not None), np.ones(count, bool))  # type: ignore[arg-type]
    shape = (layout, lanes, length)
    fits = driver.map_rows(best_fits, shape, graphs, length, problem.correlation, policy)
    discrepancy = np.maximum(fits.deviance - problem.least_deviance, 0)
    return Optima(discrepancy, fits.converged, fits.slack < BOUNDARY, fits.position)
