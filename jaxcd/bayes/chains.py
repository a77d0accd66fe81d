"""Start chains, and advance them on all workers."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.special import ndtri

from jaxcd import families
from jaxcd.bayes import draws
from jaxcd.bitsets import as_matrix
from jaxcd.engine import driver, hosts
from jaxcd_kernels.bayes import ranks, sampler
from jaxcd_kernels.rules import EdgeRules

#: The sweeps between two returns to the host.
CHUNK = 50

# A chain can take thousands of sweeps to leave a poor optimum, so its climb restarts this often:
# the fewest, the most, and between them a number of pairs of variables to spend.
_RESTARTS, _RESTART_PAIRS = (4, 24), 60_000
# The climbs run on the host, where many would keep a GPU waiting. Further chains share them.
_MOST_CLIMBS = 8
# A node with a small global scale can take many negligible parents for a while.
_SPARE_SLOTS = 12


class Target(NamedTuple):
    """The posterior to sample."""

    levels: Int[np.ndarray, "nodes rows"]
    #: Normal scores, or for the Gaussian likelihood the standardised data; 0 in a missing cell.
    scores: Float[np.ndarray, "nodes rows"]
    ranked: bool
    prior: sampler.Prior
    rules: EdgeRules


def start(target: Target, chains: int, seed: int) -> sampler.State:
    """Each chain at the local optimum that a greedy search reaches from its own random order."""
    size, count = target.scores.shape
    # The shrinkage keeps the search sane when the variables outnumber the rows.
    gram = target.scores @ target.scores.T + np.eye(size) * (0.01 + max(0, 2 * size - count) / 4)
    correlation = gram / np.sqrt(np.outer(np.diag(gram), np.diag(gram)))
    scores = families.Families(correlation, count, np.log(count * size), target.rules)

    def climb(number: int) -> families.Ordered:
        generator = np.random.default_rng([seed, number])
        order = generator.permutation(size).tolist()
        restarts = int(np.clip(_RESTART_PAIRS // size**2, *_RESTARTS))
        return min(families.search(scores, generator, restarts, order))

    optima = list(map(climb, range(min(chains, _MOST_CLIMBS))))

    def one(chain: int) -> sampler.State:
        best, latent = optima[chain % len(optima)], target.scores
        if target.ranked:
            normal = np.random.default_rng([seed, chain, 0]).normal(size=(count, size))
            latent = ranks.untied(target.levels.T, normal, ndtri).T
        return sampler.init(latent, np.array(best.order), as_matrix(best.parents))  # type: ignore[arg-type]

    return jax.tree.map(lambda *parts: np.stack(parts), *map(one, range(chains)))


def slots_for(num_parents: int, num_nodes: int) -> int:
    """Room for more parents than any node has, in few sizes, since each must compile."""
    width = -(-(num_parents + _SPARE_SLOTS) // 8) * 8
    return width if width + 4 < num_nodes else num_nodes - 1


def advance(
    target: Target, states: sampler.State, width: int, seed: int, chunk: int
) -> tuple[sampler.State, draws.Draws, int]:
    """One chunk of sweeps: the new states, the draws, and the slots that were used.

    If a node ever fills its slots, the chunk is made again with more, so they never truncate.
    """
    chains, size = states.order.shape
    length = 1 if driver.on_cpu() else -(-chains // (len(driver.devices()) * hosts.size()))
    keys = np.array(
        [np.random.SeedSequence([seed, chain, chunk]).generate_state(2) for chain in range(chains)]
    )

    def work(piece: slice) -> tuple:
        some, shared = (
            driver.take((keys, states), piece),
            (target.levels, target.prior, target.rules),
        )
        return driver.map_rows(sweeps, (width, target.ranked), some, length, *shared)

    while True:
        jobs = driver.split(chains, length, length)
        moved, (*trace, most) = driver.concatenate(driver.parallel(work, jobs))
        if most.max() < width or width == size - 1:
            return moved, draws.from_sweeps(*(part.swapaxes(0, 1) for part in trace)), width
        width = slots_for(width, size)


def sweeps(
    width: int,
    ranked: bool,
    chains: tuple[Array, sampler.State],
    levels: Array,
    prior: sampler.Prior,
    rules: EdgeRules,
) -> tuple[sampler.State, tuple[Array, ...]]:
    """The compiled program: a chunk of sweeps for a batch of keys and states."""

    def sweep(key: Array, state: sampler.State, index: Array) -> tuple[sampler.State, tuple]:
        state, info = sampler.step(
            jax.random.fold_in(key, index),
            state,
            levels,
            prior,
            rules,
            max_parents=width,
            ranked=ranked,
        )
        effects = info.effects.astype(jnp.float32)
        return state, (effects, state.order, info.log_posterior, info.most_parents)

    def run(chain: tuple[Array, sampler.State]) -> tuple:
        key = jax.random.wrap_key_data(chain[0], impl="threefry2x32")
        return jax.lax.scan(partial(sweep, key), chain[1], jnp.arange(CHUNK))

    # A lone chain keeps its branches, which vmap would turn into selections.
    return (jax.vmap(run) if len(chains[0]) > 1 else partial(jax.lax.map, run))(chains)
