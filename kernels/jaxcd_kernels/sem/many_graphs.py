"""The deviance and the dimension of a batch of graphs with latents, with no work on the host."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxcd_kernels.dag.acyclic import bit_sets, is_acyclic
from jaxcd_kernels.linalg.batches import by_group, for_cpu, in_blocks
from jaxcd_kernels.sem import jacobian, objectives
from jaxcd_kernels.sem.batch import Fits, lanes_for
from jaxcd_kernels.sem.layout import Layout
from jaxcd_kernels.sem.multistart import Graphs, Policy, best_fits

# The lanes of a GPU, in units of those of one core.
_GPU_LANES = 128
# Two fits this close in twice the log-likelihood found the same optimum.
_SAME_OPTIMUM = 0.01


def policy(
    first_starts: int,
    per_dissent: int,
    most_starts: int,
    precision: float,
    final_steps: int,
    rough: float,
    count: Any,
) -> Policy:
    """The policy that reaches a precision in twice the log-likelihood of ``count`` rows."""
    xp = count.__array_namespace__()
    finest = float(xp.finfo(count.dtype).eps) ** 0.83
    tolerance = xp.maximum(precision / xp.maximum(count, 200), finest)
    first = xp.maximum(rough / xp.maximum(count, 200), tolerance)
    same = xp.maximum(max(_SAME_OPTIMUM, 5 * rough) / count, 20 * finest)
    return Policy(
        first_starts, per_dissent, most_starts, same, first, tolerance, final_steps, -xp.inf, finest
    )


def optimised(
    layout: Layout,
    correlation: Float[Array, "measured measured"],
    parents: Bool[Array, "graphs nodes core"],
    present: Bool[Array, " graphs"],
    rules: Policy,
    num_starts: int,
) -> Fits:
    """``best_fits``, in shapes that suit about so many starts for each graph."""
    tasks = len(parents) * num_starts
    position = jnp.zeros((len(parents), layout.size), correlation.dtype)
    lanes = min(tasks, lanes_for(layout) * (1 if for_cpu() else _GPU_LANES))
    graphs = Graphs(parents, position, jnp.zeros_like(present), present)
    return best_fits(layout, lanes, min(tasks, 32 * lanes), graphs, correlation, rules)


def fits(
    layout: Layout,
    correlation: Float[Array, "measured measured"],
    adjacency: Bool[Array, "batch nodes nodes"],
    valid: Bool[Array, " batch"],
    rules: Policy,
) -> tuple[Float[Array, " batch"], Int[Array, " batch"]]:
    """A graph that is not ``valid`` or has a cycle costs nothing, and has an infinite deviance."""
    leaves, sample = layout.num_leaves, objectives.prepare(correlation)
    valid &= is_acyclic(bit_sets(adjacency[:, leaves:, leaves:].transpose(1, 2, 0)))
    adjacency &= valid[:, None, None]
    parents = adjacency[:, leaves:].swapaxes(1, 2)
    found = optimised(layout, correlation, parents, valid, rules, int(rules.first_starts))  # type: ignore[arg-type]

    def exact(rows: tuple[Array, Array]) -> Array:
        return objectives.exact(layout, sample, *(jnp.moveaxis(part, 0, -1) for part in rows))

    deviance = found.deviance
    if leaves and correlation.dtype != jnp.float64:
        length = lanes_for(layout) * (1 if for_cpu() else _GPU_LANES)
        deviance = jnp.where(
            jnp.isfinite(deviance), in_blocks(exact, (parents, found.position), length), jnp.inf
        )
    return jnp.where(valid, deviance, jnp.inf), _dimensions(layout, adjacency, valid)


def _dimensions(layout: Layout, adjacency: Array, valid: Array) -> Array:
    """In closed form where that is proven, and else by rank, in two sizes."""
    size, core = layout.num_measured, layout.num_core
    counted, proven = jacobian.closed_form(
        layout, adjacency[:, layout.num_leaves :].transpose(2, 1, 0)
    )
    most = layout.num_leaves * layout.width + core * (core - 1) // 2
    limits = sorted({min(most, 2 * layout.num_nodes), most})

    def ranks(limit: int, some: Array) -> Array:
        return jax.vmap(partial(jacobian.dimension, num_measured=size, max_edges=limit))(
            adjacency[some]
        )

    lanes = [max(1, min(2**16 // (limit + size) ** 2, len(valid), 16)) for limit in limits]
    works = [(partial(ranks, limit), count) for limit, count in zip(limits, lanes, strict=True)]
    group = jnp.where(proven | ~valid, -1, adjacency.sum((1, 2)) > limits[0])
    return jnp.where(proven, counted, by_group(group, works, jnp.int32(0)))
