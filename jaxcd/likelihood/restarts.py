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
from jaxcd_kernels.sem.multistart import Graphs, Policy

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
    least = devices.suited(cpu=-(-lanes_for(layout) // (effort.first_starts + 1)), gpu=2**14)
    pieces = workers.split(len(parents), job_length(layout), least)
    return dispatch.concatenate(
        workers.parallel(
            lambda piece: optimise_job(
                problem, layout, parents[piece], effort, guess(piece) if guess else None
            ),
            pieces,
        )
    )


def job_length(layout: Layout) -> int:
    """The most graphs that one device fits at a time."""
    lanes = lanes_for(layout)
    return devices.batch_size(lanes * int(np.clip(2**19 // (layout.footprint * lanes), 4, 64)))


def policy(problem: Problem, effort: Effort) -> Policy:
    """An effort in the kernel's terms."""
    rules = many_graphs.policy(*effort, np.float64(problem.num_samples))
    if rules.tolerance > rules.finest:  # type: ignore[operator]
        # score_dim must tell an exact fit from a near one.
        return rules._replace(polish_below=problem.least_deviance + _NEARLY_EXACT)
    return rules


def optimise_job(
    problem: Problem,
    layout: Layout,
    parents: np.ndarray,
    effort: Effort,
    guess: np.ndarray | None = None,
) -> Optima:
    """One worker's share of ``optimise``."""
    count = len(parents)
    length, static = (
        devices.padded_length(count, job_length(layout)),
        (layout, devices.suited(1, 4)),
    )
    position = np.zeros((count, layout.size)) if guess is None else guess
    graphs = Graphs(parents, position, np.full(count, guess is not None), np.ones(count, bool))  # type: ignore[arg-type]
    fits = dispatch.map_rows(
        many_graphs.optimised, static, graphs, length, problem.correlation, policy(problem, effort)
    )
    discrepancy = np.maximum(fits.deviance - problem.least_deviance, 0)
    return Optima(discrepancy, fits.converged, fits.slack < BOUNDARY, fits.position)
