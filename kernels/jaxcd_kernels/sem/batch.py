"""Fit a queue of graphs on a fixed number of lanes, in one compiled program.

Most fits take about 25 steps and a few take hundreds. A lane that finishes takes the
next task, so the slow ones do not hold the rest.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, DTypeLike, Float, Int

from jaxcd_kernels.linalg.batches import for_cpu
from jaxcd_kernels.optimise import lbfgs
from jaxcd_kernels.sem import objectives, starts
from jaxcd_kernels.sem.layout import Layout, structure

#: A fit whose slack is below this has a noise variance of zero, to working accuracy.
BOUNDARY = 1e-3

_BARRIER = 3e-3
_BARRIER_TOLERANCE = 1e-6
_BARRIER_STEPS = 80


class Tasks(NamedTuple):
    """DAGs to fit, each from a numbered start. A negative start means ``position``."""

    parents: Bool[Array, "tasks nodes core"]
    start: Int[Array, " tasks"]
    position: Float[Array, "tasks size"]


class Fits(NamedTuple):
    """Where each task ended. See ``objectives`` for the deviance and the slack."""

    deviance: Float[Array, " tasks"]
    slack: Float[Array, " tasks"]
    converged: Bool[Array, " tasks"]
    position: Float[Array, "tasks size"]
    #: The steps for which it held a lane.
    num_steps: Int[Array, " tasks"]


class _Loop(NamedTuple):
    state: lbfgs.State
    task: Int[Array, " lanes"]
    in_barrier: Bool[Array, " lanes"]
    next_task: Int[Array, ""]
    fits: Fits


def lanes_for(layout: Layout) -> int:
    """The lanes whose state stays in the cache of one core."""
    size = layout.footprint
    return 64 if size <= 160 else 32 if size <= 640 else 16 if size <= 4096 else 4


def _memory(layout: Layout, dtype: DTypeLike) -> int:
    """The pairs of history, and the steps of a round.

    A round fills the ring exactly, so a fit rounds alike in any batch. With few latents a long
    memory pays only on flat ridges, which float32 cannot follow.
    """
    if layout.single_parent and layout.num_latents <= 3 and dtype == jnp.float32:
        return 3
    return 6 if layout.num_leaves else 10


def fit_batch(
    layout: Layout,
    num_lanes: int,
    sample: objectives.Sample,
    table: starts.Seeds,
    tasks: Tasks,
    num_tasks: Int[Array, ""] | int,
    tolerance: Float[Array, ""] | float,
    max_steps: Int[Array, ""] | int,
) -> Fits:
    """Minimise the deviance of the first ``num_tasks`` tasks; the other rows are padding.

    The number of rows must be a multiple of ``num_lanes``. A fit that fails has an infinite
    deviance and has not converged.
    """
    dtype = sample.correlation.dtype
    memory = _memory(layout, dtype)

    def advance(loop: _Loop) -> _Loop:
        released = loop.state.done & loop.in_barrier
        idle = loop.state.done & ~released
        task = jnp.where(idle, loop.next_task + jnp.cumsum(idle, dtype=jnp.int32) - 1, loop.task)
        taken = idle & (task < num_tasks)
        parents, start, position = (
            jnp.moveaxis(jnp.take(part, task, axis=0, mode="clip"), 0, -1)
            for part in (tasks.parents, tasks.start, loop.fits.position)
        )
        in_barrier = jnp.zeros_like(taken)
        if not layout.num_leaves:
            # Some optima are far from the barrier's path, so one start in four goes without.
            wanted = (start >= 0) & (start % 4 != 3) & starts.cross_loaded(layout, parents).any(0)
            in_barrier = jnp.where(loop.state.done, taken & wanted, loop.in_barrier)

        # A GPU is short of bandwidth, and reads these masks many times.
        free = structure(layout, parents, dtype if for_cpu() else jnp.int8)
        evaluate = objectives.of(layout, sample, free, _BARRIER * in_barrier.astype(dtype))
        goal = jnp.where(in_barrier, jnp.maximum(_BARRIER_TOLERANCE, tolerance), tolerance)
        limit = jnp.where(in_barrier, _BARRIER_STEPS, max_steps)
        state = lbfgs.restart(loop.state, taken | released, position, taken)
        with jax.named_scope("steps"):
            state = lax.fori_loop(
                0, memory, lambda _, state: lbfgs.step(evaluate, state, goal, limit), state
            )
        deviance = jnp.where(jnp.isfinite(state.value), state.note, jnp.inf)
        steps = jnp.take(loop.fits.num_steps, task, mode="clip") + memory
        latest = Fits(deviance, deviance, state.converged, state.position.T, steps)
        fits = jax.tree.map(lambda old, new: old.at[task].set(new, mode="drop"), loop.fits, latest)
        return _Loop(state, task, in_barrier, loop.next_task + taken.sum(dtype=jnp.int32), fits)

    def begin(parents: Array, start: Array, given: Array) -> tuple[Array]:
        fresh = starts.start(layout, sample, table, parents, start)
        chosen = jnp.where(start[None] < 0, given, fresh)
        return (objectives.straightened(layout, structure(layout, parents, dtype), chosen),)

    def end(parents: Array, _: Array, position: Array) -> tuple[Array, Array]:
        free = structure(layout, parents, dtype)
        plain = objectives.straightened(layout, free, position, undo=True)
        return objectives.slack(layout, sample, free, plain), plain

    (position,) = _updated(
        begin, (tasks.parents, tasks.start), (tasks.position,), num_lanes, num_tasks
    )
    unknown = jnp.full(len(position), jnp.inf, dtype)
    state = lbfgs.init(position[:num_lanes].T, memory=memory)
    first = _Loop(
        state._replace(done=~state.done),
        task=state.num_steps,
        in_barrier=state.done,
        next_task=jnp.int32(0),
        fits=Fits(unknown, unknown, jnp.zeros(len(position), bool), position, 0 * tasks.start),
    )
    fits = lax.while_loop(
        lambda loop: (loop.next_task < num_tasks) | (~loop.state.done | loop.in_barrier).any(),
        advance,
        first,
    ).fits
    slack, position = _updated(
        end, (tasks.parents,), (fits.slack, fits.position), num_lanes, num_tasks
    )
    return fits._replace(slack=slack, position=position)


def _updated(
    function: Callable[..., tuple], given: tuple, old: tuple, num_lanes: int, num_tasks: Array | int
) -> tuple:
    """Replace the leading rows of ``old`` by ``function(*given, *old)``, which has lanes last."""

    def fill(block: Array, rows: tuple) -> tuple:
        offset = block * num_lanes
        some = (lax.dynamic_slice_in_dim(part, offset, num_lanes) for part in (*given, *rows))
        found = function(*(jnp.moveaxis(part, 0, -1) for part in some))
        return tuple(
            lax.dynamic_update_slice_in_dim(whole, part.T, offset, 0)
            for whole, part in zip(rows, found, strict=True)
        )

    return lax.fori_loop(0, -(-num_tasks // num_lanes), fill, old)
