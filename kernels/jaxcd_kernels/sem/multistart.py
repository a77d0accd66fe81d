"""The best of several local fits of each graph, with more starts where they disagree.

The whole decision is made in one compiled program, so a batch visits the host once.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, DTypeLike, Float, Int

from jaxcd_kernels.sem import objectives, starts
from jaxcd_kernels.sem.batch import Fits, Tasks, fit_batch
from jaxcd_kernels.sem.layout import Layout

_FIRST_STEPS = 200
_STARTING, _FINISHING, _POLISHING, _DONE = range(4)


class Policy(NamedTuple):
    """When to start again and when to stop, in units of the deviance.

    Every graph gets ``first_starts``, and ``per_dissent`` more for each that ended over ``same``
    above its best, up to ``most_starts``. The best run then takes up to ``final_steps`` more
    if it has not met ``tolerance``, and as many again to meet ``finest`` if its deviance is
    below ``polish_below``.
    """

    first_starts: ArrayLike
    per_dissent: ArrayLike
    most_starts: ArrayLike
    same: ArrayLike
    tolerance: ArrayLike
    final_steps: ArrayLike
    polish_below: ArrayLike
    finest: ArrayLike


class Graphs(NamedTuple):
    """DAGs of one layout. One that is ``guessed`` gets a further start at ``position``."""

    parents: Bool[Array, "graphs nodes core"]
    position: Float[Array, "graphs size"]
    guessed: Bool[Array, " graphs"]
    #: False for a row that is padding.
    present: Bool[Array, " graphs"]


class _Loop(NamedTuple):
    stage: Int[Array, ""]
    best: Fits
    #: The starts still to run are numbered from ``next_start`` up to ``wanted``.
    next_start: Int[Array, " graphs"]
    wanted: Int[Array, " graphs"]
    dissent: Int[Array, " graphs"]


def finest_tolerance(dtype: DTypeLike) -> float:
    """The least change in a deviance that rounding does not hide."""
    return float(jnp.finfo(dtype).eps) ** 0.83


def best_fits(
    layout: Layout,
    num_lanes: int,
    queue_length: int,
    graphs: Graphs,
    correlation: Float[Array, "measured measured"],
    policy: Policy,
) -> Fits:
    """The best fit found for each graph, which does not depend on the others in the batch.

    The starts go to ``fit_batch`` about ``queue_length`` at a time.
    """
    count = len(graphs.present)
    room = -(-max(queue_length, starts.NUM_STARTS + 1) // num_lanes) * num_lanes
    places = jnp.arange(room, dtype=jnp.int32)
    sample = objectives.prepare(correlation)
    table = starts.seeds(layout, sample)

    def merit(fits: Fits) -> Array:
        # Among runs that tie, the one that converged is the better witness.
        return jnp.where(fits.converged, fits.deviance - 10 * policy.tolerance, fits.deviance)

    def advance(loop: _Loop) -> _Loop:
        stage, best, next_start, wanted, dissent = loop
        starting, polishing = stage == _STARTING, stage == _POLISHING
        ends = jnp.cumsum(wanted - next_start)
        served = (wanted > next_start) & (ends <= room)
        num_tasks = jnp.where(served, ends, 0).max()
        graph = jnp.searchsorted(ends, places, side="right").astype(jnp.int32)
        start = ((wanted - ends)[graph] + places).astype(jnp.int32)
        fits = fit_batch(
            layout,
            num_lanes,
            sample,
            table,
            Tasks(graphs.parents[graph], start, best.position[graph]),
            num_tasks,
            jnp.where(polishing, policy.finest, policy.tolerance),
            jnp.where(starting, _FIRST_STEPS, policy.final_steps),
        )

        graph = jnp.where(places < num_tasks, graph, count)
        least = jax.ops.segment_min(merit(fits), graph, count)
        winner = jax.ops.segment_min(
            jnp.where(merit(fits) == least[graph], places, room), graph, count
        )
        better = served & ((least < merit(best)) | ~starting)
        new = jax.tree.map(lambda *both: _chosen(better, both[0][winner], both[1]), fits, best)
        new = new._replace(
            converged=new.converged | (polishing & best.converged),
            num_steps=best.num_steps.at[graph].add(fits.num_steps, mode="drop"),
        )

        above = (start >= 0) & (fits.deviance > new.deviance[graph] + policy.same)
        overturned = new.deviance < best.deviance - policy.same
        dissent = jnp.where(overturned, jnp.maximum(next_start, 0), dissent)
        dissent = dissent.at[graph].add(above.astype(jnp.int32), mode="drop")
        more = jnp.minimum(policy.first_starts + policy.per_dissent * dissent, policy.most_starts)
        next_start = jnp.where(served, wanted, next_start)
        wanted = jnp.where(served & starting, jnp.maximum(wanted, more), wanted).astype(jnp.int32)

        # A later stage resumes the best run of some graphs, which is the start numbered -1.
        unfinished = starting & ~new.converged & jnp.isfinite(new.deviance)
        finishing = unfinished.any()
        resumed = jnp.where(finishing, unfinished, new.deviance < policy.polish_below)
        over = polishing | ~resumed.any() | (policy.final_steps == 0)
        following = jnp.where(over, _DONE, jnp.where(finishing, _FINISHING, _POLISHING))
        busy = (wanted > next_start).any()
        return _Loop(
            jnp.where(busy, stage, following),
            new,
            jnp.where(busy, next_start, -resumed.astype(jnp.int32)),
            wanted * busy,
            dissent,
        )

    unknown = jnp.full(count, jnp.inf, correlation.dtype)
    first = _Loop(
        jnp.int32(_STARTING),
        Fits(
            unknown, unknown, jnp.zeros(count, bool), graphs.position, jnp.zeros(count, jnp.int32)
        ),
        -graphs.guessed.astype(jnp.int32),
        (graphs.present * policy.first_starts).astype(jnp.int32),
        jnp.zeros(count, jnp.int32),
    )
    return lax.while_loop(lambda loop: loop.stage != _DONE, advance, first).best


def _chosen(rows: Array, new: Array, old: Array) -> Array:
    return jnp.where(rows.reshape(-1, *[1] * (old.ndim - 1)), new, old)
