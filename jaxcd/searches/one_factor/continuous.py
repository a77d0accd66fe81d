"""SALAD's continuous search: optimise relaxations, round them, and rank the results."""

from functools import cache, partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array

from jaxcd.graphs.equivalence import distinct_rows
from jaxcd.graphs.knowledge import Grouping
from jaxcd.runtime import costs, devices, dispatch, workers
from jaxcd.runtime.costs import GLANCE, STANDARD
from jaxcd.searches import clusterings
from jaxcd.searches.one_factor.space import OneFactorSpace
from jaxcd.searches.one_factor.structures import Structures
from jaxcd_kernels.sem import gumbel
from jaxcd_kernels.sem.gumbel import Relaxation, Schedule

DEFAULT_STEPS = 1000

_LANES = 16
# Restarts are judged this many at a time, so that the answer does not depend on the workers.
_ROUND = 64
_CLOSER_LOOK = 8


def run(space: OneFactorSpace) -> pd.DataFrame:
    """Enter the rounded restarts. Returns the loss and the violation of the best, step by step."""
    problem, monitor, size = space.problem, space.monitor, space.problem.num_measured
    optimiser, restarts, steps = space.options.relaxation
    steps = DEFAULT_STEPS if steps is None else steps
    cost = steps * costs.relaxation_step(size)
    restarts = restarts or _default_restarts(size)
    shards = devices.num_shards()
    lanes = min(devices.batch_size(_LANES), 1 << ((restarts - 1) // shards).bit_length())
    length = -(-shards * lanes // _ROUND) * _ROUND
    optimiser = optimiser or _default_optimiser()
    pieces = int(cost * _ROUND / devices.batch_size(costs.RELAXATION_SLICE)) + 1
    stride = max(1, -(-steps // pieces))
    schedule = Schedule(steps, min_children=space.min_children)
    keys = np.random.SeedSequence(space.options.seed).generate_state(2 * restarts).reshape(-1, 2)
    traces, best = pd.DataFrame(columns=gumbel.Info._fields), np.inf

    def mapped(kernel: Any, static: tuple, rows: Any, count: int, *shared: Any) -> Any:
        def work(piece: slice) -> Any:
            return dispatch.map_rows(kernel, static, dispatch.take(rows, piece), lanes, *shared)

        return dispatch.concatenate(workers.parallel(work, workers.split(count, lanes, lanes)))

    def relaxed(some: np.ndarray) -> tuple[Relaxation, gumbel.Info]:
        """Optimise these restarts, for as many of the steps as there is time."""
        states = mapped(begin, (optimiser, space.max_latents), some, len(some), problem.correlation)
        parts, shared = [], (problem.correlation, problem.num_samples, schedule, steps)
        for done in range(0, max(steps, 1), stride):
            numbers = np.arange(done, done + stride)
            states, info = mapped(
                optimise, (optimiser,), (some, states), len(some), numbers, *shared
            )
            parts.append(np.array(info)[:, :, : steps - done])
            if monitor.is_late():
                break
        return states.model, gumbel.Info(*np.concatenate(parts, axis=2))

    with monitor.phase():
        for first in range(0, restarts, length):
            monitor.stage = f"restart {first + 1} of {restarts}"
            monitor.charge(min(length, restarts - first) * cost)
            models, info = relaxed(keys[first : first + length])
            for low in range(0, len(models.slack), _ROUND):
                index, score = _enter(space, dispatch.take(models, slice(low, low + _ROUND)))
                if score < best:
                    traces, best = pd.DataFrame(dispatch.take(info, low + index)._asdict()), score
    return traces


def begin(optimiser: Any, num_latents: int, keys: Array, correlation: Array) -> gumbel.State:
    """The compiled start for each key."""
    return jax.vmap(
        lambda bits: gumbel.init(_key(bits), correlation, optimiser, num_latents=num_latents)
    )(keys)


def optimise(
    optimiser: Any, restarts: tuple[Array, gumbel.State], numbers: Array, *arguments: Any
) -> tuple[gumbel.State, gumbel.Info]:
    """The compiled steps with these numbers, up to the last, for each key and state."""
    correlation, num_samples, schedule, steps = arguments

    def restart(bits: Array, state: gumbel.State) -> tuple[gumbel.State, gumbel.Info]:
        def advance(state: gumbel.State, count: Any) -> tuple[gumbel.State, Any]:
            now = jax.random.fold_in(_key(bits), count)
            new, info = gumbel.step(now, state, correlation, num_samples, optimiser, schedule)
            return jax.tree.map(partial(jax.lax.select, count < steps), new, state), info

        return jax.lax.scan(advance, state, numbers)

    return jax.vmap(restart)(*restarts)


def _key(bits: Array) -> Array:
    return jax.random.wrap_key_data(bits, impl="threefry2x32")


def rounded(model: Relaxation, min_children: int, grouping: Grouping | None = None) -> Structures:
    """The likeliest parents and edges, as a batch of one, or of none if the grouping forbids it.

    A latent with too few children is removed, the smallest first. They take their next choices,
    and the paths through it become edges.
    """
    logits = np.nan_to_num(np.asarray(model.parent_logits))
    dag = np.triu(np.asarray(model.edge_logits) > 0, 1)
    used = np.arange(len(dag))
    while True:
        labels = logits[:, used].argmax(1)
        counts = np.bincount(labels, minlength=len(used))
        if counts.min() >= min_children or len(used) == 1:
            break
        gone = used[counts.argmin()]
        dag |= np.outer(dag[:, gone], dag[gone])
        used = used[used != gone]
    dags = dag[np.ix_(used, used)][None]
    if grouping and not (fair := clusterings.repaired(labels, min_children, grouping)):
        return Structures(np.zeros((0, len(labels)), np.int8), dags[:0])
    return Structures(np.array([fair if grouping else labels], np.int8), dags)


def _enter(space: OneFactorSpace, models: Relaxation) -> tuple[int, float]:
    """Round and fit a batch: the restart that did best, and its score."""
    found = [
        rounded(dispatch.take(models, i), space.min_children, space.grouping)
        for i in range(len(models.slack))
    ]
    origin = np.flatnonzero([len(one.labels) for one in found])
    if not len(origin):
        return 0, np.inf
    batch = dispatch.concatenate(found[index].padded(space.max_latents) for index in origin)
    distinct = distinct_rows(batch.signatures())
    if space.monitor.best == np.inf and space.monitor.is_late():
        distinct = distinct[:_CLOSER_LOOK]
    glance = space.enter(batch.take(distinct), GLANCE)
    near = np.argsort(glance.score, kind="stable")[:_CLOSER_LOOK]
    score = space.enter(glance.structures.take(near), STANDARD, glance.moments.take(near)).score
    space.leaderboard.num_fitted -= len(near)
    best = distinct[near[score.argmin()]]
    return int(origin[best]), float(score.min())


def _default_restarts(num_measured: int) -> int:
    return 256 if num_measured <= 50 else 64


_default_optimiser = cache(gumbel.default_optimiser)
