"""Start chains, and advance them on all workers."""

import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.special import ndtri

from jaxcd.bayes import draws
from jaxcd.bayes.target import Target
from jaxcd.data.definiteness import standardise
from jaxcd.graphs.bitsets import as_matrix
from jaxcd.runtime import costs, devices, dispatch, processes, workers
from jaxcd.searches import order_search
from jaxcd_kernels.bayes import ranks, sampler
from jaxcd_kernels.dag.rules import EdgeRules

#: The sweeps that share a random key, and the most between two returns to the host.
CHUNK = 50

# A chain can take thousands of sweeps to leave a poor optimum, so its climb restarts this often:
# the fewest, the most, and between them a number of pairs of variables to spend.
_RESTARTS, _RESTART_PAIRS = (4, 24), 60_000
# The climbs run on the host, where many would keep a GPU waiting. Further chains share them.
_MOST_CLIMBS = 8
# A node with a small global scale can take many negligible parents for a while.
_SPARE_SLOTS = 12


def start(target: Target, chains: int, seed: int, deadline: float) -> sampler.State:
    """Each chain at the local optimum that a greedy search reaches from its own random order.

    The searches share the time until ``deadline``, and one that is cut short gives its best so far.
    """
    size, count = target.num_ordinary, target.scores.shape[1]
    # The search sees what the nominal columns leave, and a chain starts with all of their edges.
    ordinary, design = np.split(target.scores, [size])
    if len(design):
        ordinary = ordinary - np.linalg.lstsq(design.T, ordinary.T)[0].T @ design
    # The shrinkage keeps the search sane when the variables outnumber the rows.
    gram = ordinary @ ordinary.T + np.eye(size) * (0.01 + max(0, 2 * size - count) / 4)
    rules = EdgeRules(*(mask[:size, :size] for mask in target.rules))
    scores = order_search.Families(standardise(gram), count, np.log(count * size), rules)

    def climb(number: int) -> order_search.Ordered:
        generator = np.random.default_rng([seed, number])
        order = generator.permutation(size).tolist()
        restarts = int(np.clip(_RESTART_PAIRS // size**2, *_RESTARTS))
        seen, now = [], time.monotonic()
        for found in order_search.search(scores, generator, restarts, order):
            seen.append(found)
            if processes.is_past(now + (deadline - now) / (climbs - number)):
                break
        return min(seen)

    climbs = min(chains, _MOST_CLIMBS)
    optima = list(map(climb, range(climbs)))

    def one(chain: int) -> sampler.State:
        best, latent = optima[chain % len(optima)], target.scores
        if target.ranked.any():
            normal = np.random.default_rng([seed, chain, 0]).normal(size=latent.T.shape)
            untied = ranks.untied(target.levels.T, normal, ndtri).T
            latent = np.where(target.ranked[:, None], untied, latent)
        adjacency = np.array(target.rules.allowed)
        adjacency[:size, :size] = as_matrix(best.parents)
        order = np.array([*range(size, len(latent)), *best.order])
        return sampler.init(latent, order, adjacency)  # type: ignore[arg-type]

    return jax.tree.map(lambda *parts: np.stack(parts), *map(one, range(chains)))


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
                draws.from_sweeps(*target.by_column(effects, orders), log_posterior),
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
