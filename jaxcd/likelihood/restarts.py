"""How hard to look for each graph's optimum, and the shapes in which to do it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxcd.likelihood.problem import Problem
from jaxcd.runtime import devices, dispatch, workers
from jaxcd.runtime.costs import Effort
from jaxcd_kernels.sem import many_graphs
from jaxcd_kernels.sem.batch import BOUNDARY, lanes_for
from jaxcd_kernels.sem.layout import Layout
from jaxcd_kernels.sem.multistart import Graphs, best_fits

# A GPU gets a second, narrower program for small batches, which would be mostly padding.
_SMALL_SHARE = 16
_NEARLY_EXACT = 1e-4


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
    effort: Effort,
    guess: Callable[[slice], Float[np.ndarray, "piece size"]] | None = None,
) -> Optima:
    """Fit DAGs of one layout, given as ``parents[graph, child, core node]``, on all workers.

    ``guess`` gives one more start for each graph of a slice.
    """
    lanes, length = _shape(layout)
    pieces = workers.split(len(parents), length, -(-lanes // (effort.first_starts + 1)))
    return dispatch.concatenate(
        workers.parallel(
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
    wide = devices.batch_size(lanes * 8)
    return devices.suited(cpu=(lanes, lanes * rounds), gpu=(wide, wide * max(1, rounds // 8)))


def _optimise(
    problem: Problem, layout: Layout, parents: np.ndarray, effort: Effort, guess: np.ndarray | None
) -> Optima:
    count, (lanes, length) = len(parents), _shape(layout)
    if count * (effort.first_starts + 1) <= devices.suited(cpu=-1, gpu=lanes // _SMALL_SHARE):
        lanes = length = lanes // _SMALL_SHARE
    policy = many_graphs.policy(*effort, np.float64(problem.num_samples))
    if policy.tolerance > policy.finest:  # type: ignore[operator]
        # score_dim must tell an exact fit from a near one.
        policy = policy._replace(polish_below=problem.least_deviance + _NEARLY_EXACT)
    position = np.zeros((count, layout.size)) if guess is None else guess
    graphs = Graphs(parents, position, np.full(count, guess is not None), np.ones(count, bool))  # type: ignore[arg-type]
    shape = (layout, lanes, length)
    fits = dispatch.map_rows(best_fits, shape, graphs, length, problem.correlation, policy)
    discrepancy = np.maximum(fits.deviance - problem.least_deviance, 0)
    return Optima(discrepancy, fits.converged, fits.slack < BOUNDARY, fits.position)
