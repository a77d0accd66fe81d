"""Evaluate ``cluster_bounds`` for batches of clusters, in units of BIC.

A cluster is bounded within a *state*: itself and the variables that come after it.
"""

import numpy as np
from jaxtyping import Array

from jaxcd.runtime import costs, devices, dispatch, workers
from jaxcd.searches.frontiers import bits
from jaxcd.searches.one_factor.space import OneFactorSpace
from jaxcd_kernels.linalg.batches import in_blocks
from jaxcd_kernels.sem.bounds import cluster_bounds

STATES_AT_ONCE = 1024

_BOUNDS_AT_ONCE = 2**15


def of_pairs(space: OneFactorSpace, states: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """The closed form of each cluster within its state. Repeats are computed once."""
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
                costs[rows] = of_members(space, correlation, precision, owner, members)[0]
    return costs[pair]


def state_matrices(
    space: OneFactorSpace, states: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The members of states of one size, their correlations, and the inverses of those."""
    items = np.nonzero(bits(states, space.problem.num_measured))[1].reshape(len(states), -1)
    space.monitor.charge(items.size * items.shape[1] * costs.SCREENED_PAIR)
    correlation = space.problem.correlation[items[:, :, None], items[:, None]]
    return items, correlation, np.linalg.inv(correlation)


def of_members(
    space: OneFactorSpace,
    correlation: np.ndarray,
    precision: np.ndarray,
    owner: np.ndarray,
    members: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The two closed forms for each cluster, given as positions within its state."""
    size = members.shape[1]
    width = 4 if size <= 4 else 8 if size <= 8 else 16 if size <= 16 else -(-size // 32) * 32
    lanes = devices.batch_size(max(4, 2048 // width**2))
    space.monitor.charge(len(owner) * costs.CLUSTER_BOUND * (size / 5) ** 2)

    def evaluate(piece: slice) -> tuple[np.ndarray, np.ndarray]:
        index = members[piece].astype(np.intp)
        rows = (owner[piece, None] * correlation.shape[1] + index) * correlation.shape[1]
        cells = rows[:, :, None] + index[:, None]
        blocks = np.tile(np.eye(width), (len(index), 2, 1, 1))
        blocks[:, 0, :size, :size] = correlation.ravel()[cells]
        blocks[:, 1, :size, :size] = precision.ravel()[cells]
        return dispatch.map_rows(_bounds, (lanes,), blocks, 32 * lanes)

    pieces = workers.split(len(owner), devices.batch_size(_BOUNDS_AT_ONCE * 16 // width**2), 2048)
    linked, apart = dispatch.concatenate(workers.parallel(evaluate, pieces))
    return space.problem.num_samples * linked, space.problem.num_samples * apart


def _bounds(lanes: int, blocks: Array) -> tuple[Array, Array]:
    return in_blocks(lambda some: cluster_bounds(*some.transpose(1, 2, 3, 0)), blocks, lanes)
