"""The deviance and the dimension of a batch of graphs with latents, with no work on the host."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxcd_kernels.dag.acyclic import bit_sets, is_acyclic
from jaxcd_kernels.linalg.batches import by_group, for_cpu, in_blocks
from jaxcd_kernels.sem import jacobian, objectives
from jaxcd_kernels.sem.batch import BOUNDARY, Fits, lanes_for
from jaxcd_kernels.sem.layout import Layout
from jaxcd_kernels.sem.multistart import Graphs, Policy, best_fits, finest_tolerance

OBSERVED, ONE_FACTOR, FACTOR, DENSE = range(4)

# The lanes of a GPU in units of those of one core, and the most parameters in all of them.
_GPU_LANES, _GPU_PARAMETERS = 512, 2**23
_QUEUED_STARTS = 6
#: Two fits this close in twice the log-likelihood found the same optimum.
SAME_OPTIMUM = 0.01


class Evaluated(NamedTuple):
    """The best fit of each graph. A failure has an infinite deviance and the dimension -1."""

    deviance: Float[Array, " batch"]
    dimension: Int[Array, " batch"]
    converged: Bool[Array, " batch"]
    boundary: Bool[Array, " batch"]


def policy(
    first_starts: int,
    per_dissent: int,
    most_starts: int,
    precision: float,
    final_steps: int,
    count: Any,
) -> Policy:
    """The policy that reaches a precision in twice the log-likelihood of ``count`` rows."""
    xp = count.__array_namespace__()
    finest = finest_tolerance(count.dtype)
    tolerance = xp.maximum(precision / xp.maximum(count, 200), finest)
    same = xp.maximum(SAME_OPTIMUM / count, 20 * finest)
    return Policy(
        first_starts, per_dissent, most_starts, same, tolerance, final_steps, -xp.inf, finest
    )


def optimised(
    layout: Layout,
    num_starts: int,
    graphs: Graphs,
    correlation: Float[Array, "measured measured"],
    rules: Policy,
) -> Fits:
    """``best_fits``, with room to queue about so many starts of each graph at once."""
    tasks, lanes = len(graphs.present) * num_starts, _lanes(layout)
    return best_fits(layout, min(tasks, lanes), min(tasks, 64 * lanes), graphs, correlation, rules)


def unguessed(
    layout: Layout, parents: Bool[Array, "graphs nodes core"], present: Array, dtype: Any
) -> Graphs:
    """Graphs that have no start of their own."""
    position = jnp.zeros((len(parents), layout.size), dtype)
    return Graphs(parents, position, jnp.zeros_like(present), present)


def evaluate(
    layout: Layout,
    ranks: bool,
    graphs: tuple[Bool[Array, "batch nodes nodes"], Bool[Array, " batch"]],
    correlation: Float[Array, "measured measured"],
    rules: Policy,
) -> Evaluated:
    """Fit the graphs that are marked. Any other, or a cycle, costs nothing and fails.

    Without ``ranks``, which are slow to compile, a dimension that has no closed form is 0.
    """
    (adjacency, valid), leaves = graphs, layout.num_leaves
    valid &= is_acyclic(bit_sets(adjacency[:, leaves:, leaves:].transpose(1, 2, 0)))
    adjacency &= valid[:, None, None]
    parents, sample = adjacency[:, leaves:].swapaxes(1, 2), objectives.prepare(correlation)
    blank = unguessed(layout, parents, valid, correlation.dtype)
    found = optimised(layout, _QUEUED_STARTS, blank, correlation, rules)

    def exact(rows: tuple[Array, Array]) -> Array:
        return objectives.exact(layout, sample, *(jnp.moveaxis(part, 0, -1) for part in rows))

    deviance = found.deviance
    if leaves and correlation.dtype != jnp.float64:
        closer = in_blocks(exact, (parents, found.position), _lanes(layout))
        deviance = jnp.where(jnp.isfinite(deviance), closer, jnp.inf)
    own, shared = layout.split(jnp.moveaxis(parents, 0, -1))
    counted, proven = jacobian.closed_form(layout, own)
    proven &= ~shared.any((0, 1))
    ranked = _ranks(layout, adjacency, valid & ~proven) if ranks else 0
    dimension = jnp.where(valid, jnp.where(proven, counted, ranked), -1)
    return Evaluated(deviance, dimension, found.converged, found.slack < BOUNDARY)


def routes(num_measured: int, edges: Bool[Any, "nodes nodes batch"]) -> tuple[Any, Any]:
    """Each graph's route, and the number of its last latent that has an edge. NumPy or JAX."""
    xp, used = edges.__array_namespace__(), edges[num_measured:].any(1)
    used |= edges[:, num_measured:].any(0)
    num_latents = (used * np.arange(1, len(used) + 1, dtype=np.int32)[:, None]).max(0)
    crossed = edges[num_measured:, :num_measured].sum(0, dtype=np.int16).max(0) > 1
    kinds = [num_latents == 0, edges[:num_measured].any((0, 1)), crossed]
    return xp.select(kinds, [OBSERVED, DENSE, FACTOR], ONE_FACTOR).astype(np.int8), num_latents


def _lanes(layout: Layout) -> int:
    lanes = lanes_for(layout)
    return lanes if for_cpu() else min(lanes * _GPU_LANES, _GPU_PARAMETERS // layout.size)


def _ranks(layout: Layout, adjacency: Array, wanted: Array) -> Array:
    """The dimension of the graphs that are wanted, in two sizes."""
    size, core = layout.num_measured, layout.num_core
    most = layout.num_leaves * layout.width + core * (core - 1) // 2
    limits = sorted({min(most, 2 * layout.num_nodes), most})

    def ranks(limit: int, some: Array) -> Array:
        return jacobian.dimensions(size, limit, adjacency[some])

    cells, widest = (2**16, 16) if for_cpu() else (2**24, 2**12)
    lanes = [max(1, min(cells // (limit + size) ** 2, len(wanted), widest)) for limit in limits]
    works = [(partial(ranks, limit), count) for limit, count in zip(limits, lanes, strict=True)]
    group = jnp.where(wanted, adjacency.sum((1, 2)) > limits[0], -1)
    return by_group(group, works, jnp.int32(0))
