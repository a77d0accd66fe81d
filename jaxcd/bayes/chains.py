"""Advance chains on all workers."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxcd.bayes import draws
from jaxcd.bayes.target import Target
from jaxcd.runtime import costs, devices, dispatch, workers
from jaxcd_kernels.bayes import sampler
from jaxcd_kernels.dag.rules import EdgeRules

#: The sweeps that share a random key, and the most between two returns to the host.
CHUNK = 50

# A node with a small global scale can take many negligible parents for a while.
_SPARE_SLOTS = 12


def slots_for(num_parents: int, num_nodes: int) -> int:
    """Room for more parents than any node has, in few sizes, since each must compile."""
    width = -(-(num_parents + _SPARE_SLOTS) // 8) * 8
    return width if width + 4 < num_nodes else num_nodes - 1


def advance(
    target: Target, states: sampler.State, width: int, seed: int, done: int
) -> tuple[sampler.State, draws.Draws, int]:
    """The next sweeps after ``done``: the new states, the draws, and the slots that were used.

    If a node ever fills its slots, the sweeps are made again with more, so they never truncate.
    """
    chains, size = states.order.shape
    length = devices.suited(cpu=1, gpu=-(-chains // devices.num_devices()))
    room = devices.batch_size(1) * costs.SWEEPS_SLICE / (chains * costs.sweep(*target.levels.shape))
    count = max(count for count in (CHUNK, 25, 10, 5, 2, 1) if count <= max(room, 1))
    chunk, first = divmod(done, CHUNK)
    numbers = np.arange(first, min(first + count, CHUNK))
    keys = np.array(
        [np.random.SeedSequence([seed, chain, chunk]).generate_state(2) for chain in range(chains)]
    )

    # Where all columns are read alike, the program needs no branch.
    alike = bool(target.ranked[0]) if (target.ranked == target.ranked[0]).all() else None
    shared = (target.levels, target.prior, target.rules, target.ranked, target.indicators)

    def work(piece: slice) -> tuple:
        some = dispatch.take((keys, states), piece)
        return dispatch.map_rows(sweeps, (width, alike), some, length, numbers, *shared)

    while True:
        jobs = workers.split(chains, length, length)
        moved, (*trace, most) = dispatch.concatenate(workers.parallel(work, jobs))
        if most.max() < width or width == size - 1:
            effects, orders, log_posterior = (part.swapaxes(0, 1) for part in trace)
            return (
                moved,
                draws.from_sweeps(
                    *target.by_column(effects, orders), log_posterior, target.num_hidden
                ),
                width,
            )
        width = slots_for(width, size)


def sweeps(
    width: int,
    alike: bool | None,
    chains: tuple[Array, sampler.State],
    numbers: Array,
    levels: Array,
    prior: sampler.Prior,
    rules: EdgeRules,
    ranked: Array,
    indicators: Array | None,
) -> tuple[sampler.State, tuple[Array, ...]]:
    """The compiled program: the sweeps with these numbers, for a batch of keys and states."""

    def sweep(key: Array, state: sampler.State, index: Array) -> tuple[sampler.State, tuple]:
        state, info = sampler.step(
            jax.random.fold_in(key, index),
            state,
            levels,
            prior,
            rules,
            max_parents=width,
            ranked=ranked if alike is None else alike,
            indicators=indicators,
        )
        effects = info.effects.astype(jnp.float32)
        return state, (effects, state.order, info.log_posterior, info.most_parents)

    def run(chain: tuple[Array, sampler.State]) -> tuple:
        key = jax.random.wrap_key_data(chain[0], impl="threefry2x32")
        return jax.lax.scan(partial(sweep, key), chain[1], numbers)

    # A lone chain keeps its branches, which vmap would turn into selections.
    return (jax.vmap(run) if len(chains[0]) > 1 else partial(jax.lax.map, run))(chains)
