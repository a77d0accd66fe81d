"""Bounds for batches of clusters, in units of the score.

A cluster is bounded within a *state*: itself and the variables that come after it.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxcd.runtime import costs, devices, dispatch, workers
from jaxcd.searches.frontiers import bits
from jaxcd.searches.one_factor.space import OneFactorSpace
from jaxcd_kernels.linalg.batches import in_blocks
from jaxcd_kernels.linalg.lanes import invert
from jaxcd_kernels.sem.bounds import cluster_bounds, cluster_fits, partition_fits

STATES_AT_ONCE = 1024

#: The starts of a cluster's fit, and the sweeps of each.
EFFORT = (3, 5)

_BOUNDS_AT_ONCE = 2**15
# A fit may end a little above its optimum.
_TRUSTED, _MARGIN = 0.99, 0.5
# In chi-square. A latent that explains less is fitting noise, which has many optima.
_CLEAR_GAIN = 30
_REGULAR_NOISE = (0.002, 0.85)


def of_pairs(
    space: OneFactorSpace, fitted: bool, states: np.ndarray, clusters: np.ndarray
) -> np.ndarray:
    """The bound of each cluster within its state. Repeats are computed once."""
    known, state = np.unique(states, return_inverse=True)
    sets, cluster = np.unique(clusters, return_inverse=True)
    pairs, pair = np.unique(state * len(sets) + cluster, return_inverse=True)
    state, cluster = pairs // max(len(sets), 1), sets[pairs % max(len(sets), 1)]
    costs, counts, sizes = np.zeros(len(pairs)), np.bitwise_count(known), np.bitwise_count(cluster)
    for count in np.unique(counts):
        alike = np.flatnonzero(counts == count)
        for some in np.array_split(alike, -(-len(alike) // (4 * STATES_AT_ONCE))):
            items, correlation, precision = state_matrices(space, known[some])
            here = np.flatnonzero(np.isin(state, some))
            for size in np.unique(sizes[here]):
                rows = here[sizes[here] == size]
                owner = np.searchsorted(some, state[rows])
                members = np.nonzero(cluster[rows, None] >> items[owner] & 1)[1].reshape(-1, size)
                costs[rows] = of_members(space, fitted, correlation, precision, owner, members)[0]
    return costs[pair]


def of_partitions(space: OneFactorSpace, clusters: np.ndarray, num_steps: int) -> np.ndarray:
    """The chi-square of whole partitions, given as sets, with unrestricted latents.

    It is NaN unless the partition fits nearly as a true one would, with no variance near 0 or 1.
    Any other can have a better optimum than one start finds.
    """
    problem, count = space.problem, max(6, -(-clusters.shape[1] // 2) * 2)
    size, lanes = problem.num_measured, devices.batch_size(32)
    padded = np.pad(clusters, ((0, 0), (0, count - clusters.shape[1])))
    space.monitor.charge(len(clusters) * num_steps * costs.partition_step(size, count))

    def evaluate(piece: slice) -> np.ndarray:
        shared = problem.correlation, num_steps
        return dispatch.map_rows(_partitions, (lanes,), padded[piece], 16 * lanes, *shared)

    pieces = workers.split(len(clusters), devices.batch_size(_BOUNDS_AT_ONCE // 4), 512)
    deviance = np.concatenate([np.zeros(0), *workers.parallel(evaluate, pieces)])
    chi_square = problem.num_samples * (deviance - problem.least_deviance)
    return np.where(chi_square < size * (size - 3), _TRUSTED * chi_square - _MARGIN, np.nan)


def _partitions(lanes: int, clusters: Array, correlation: Array, num_steps: Array) -> Array:
    def fit(some: Array) -> Array:
        members = some.T[None] >> jnp.arange(len(correlation))[:, None, None] & 1
        deviance, noise = partition_fits(correlation, members > 0, num_steps)
        inside = (noise > _REGULAR_NOISE[0]) & (noise < _REGULAR_NOISE[1])
        return jnp.where(inside.all(0), deviance, jnp.nan)

    return in_blocks(fit, clusters, lanes)


def state_matrices(
    space: OneFactorSpace, states: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The members of states of one size in turn, their correlations, and the inverses."""
    inside = bits(states, space.problem.num_measured)[:, space.turns]
    items = space.turns[np.nonzero(inside)[1].reshape(len(states), -1)]
    space.monitor.charge(items.size * items.shape[1] * costs.SCREENED_PAIR)
    correlation = space.problem.correlation[items[:, :, None], items[:, None]]
    return items, correlation, np.linalg.inv(correlation)


def of_members(
    space: OneFactorSpace,
    fitted: bool,
    correlation: np.ndarray,
    precision: np.ndarray,
    owner: np.ndarray,
    members: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The costs with a link to the rest and without, for clusters given by places in states."""
    size = members.shape[1]
    width = min(width for width in (4, 8, 16, 32, 64) if width >= size)
    lanes = devices.batch_size(max(8, 2048 // width**2))
    space.monitor.charge(len(owner) * costs.CLUSTER_BOUND * (size / 5) ** 2)

    def evaluate(piece: slice) -> tuple[np.ndarray, np.ndarray]:
        # On a CPU, XLA gathers these more slowly than NumPy does, and compiles twice as long.
        index = members[piece].astype(np.intp)
        rows = (owner[piece, None] * correlation.shape[1] + index) * correlation.shape[1]
        cells = rows[:, :, None] + index[:, None]
        blocks = np.tile(np.eye(width), (len(index), 2, 1, 1))
        blocks[:, 0, :size, :size] = correlation.ravel()[cells]
        blocks[:, 1, :size, :size] = precision.ravel()[cells]
        return dispatch.map_rows(
            _bounds,
            (lanes, fitted),
            blocks,
            16 * lanes,
            space.problem.num_samples,
            _MARGIN,
            *EFFORT,
        )

    pieces = workers.split(len(owner), devices.batch_size(_BOUNDS_AT_ONCE * 16 // width**2), 2048)
    linked, apart = dispatch.concatenate(workers.parallel(evaluate, pieces))
    return space.problem.num_samples * linked, space.problem.num_samples * apart


def _bounds(
    lanes: int, fitted: bool, blocks: Array, weight: Array, margin: Array, *effort: Array
) -> tuple[Array, Array]:
    def bounds(some: Array) -> tuple[Array, Array]:
        linked, apart = cluster_bounds(*(both := some.transpose(1, 2, 3, 0)))
        if fitted:
            fit = cluster_fits(*both, *effort)
            clear = weight * (invert(both[1])[1] - fit) > _CLEAR_GAIN
            linked = jnp.maximum(linked, clear * (_TRUSTED * fit - margin / weight))
        return linked, apart

    return in_blocks(bounds, blocks, lanes)
