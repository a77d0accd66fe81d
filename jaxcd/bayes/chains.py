"""Advance chains on all workers."""

import numpy as np

from jaxcd.bayes import draws
from jaxcd.bayes.target import Target
from jaxcd.runtime import costs, devices, dispatch, workers
from jaxcd_kernels.bayes.state import State

#: The sweeps that share a random key, and the most between two returns to the host.
CHUNK = 50

# A node with a small global scale can take many negligible parents for a while.
_SPARE_SLOTS = 12


def slots_for(num_parents: int, num_nodes: int) -> int:
    """Room for more parents than any node has, in few sizes, since each must compile."""
    width = -(-(num_parents + _SPARE_SLOTS) // 8) * 8
    return width if width + 4 < num_nodes else num_nodes - 1


def advance(
    target: Target, states: State, width: int, seed: int, done: int
) -> tuple[State, draws.Draws, int]:
    """The next sweeps after ``done``: the new states, the draws, and the slots that were used.

    If a node ever fills its slots, the sweeps are made again with more, so they never truncate.
    """
    # numpyro is slow to import, and loading a result does not need it.
    from jaxcd.bayes.numpyro_kernel import sweeps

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
    options = {"ranked": target.ranked, "indicators": target.indicators, "design": target.design}
    shared = (target.levels.T, target.prior, options | {"rules": target.rules})

    def work(piece: slice) -> tuple:
        some = dispatch.take((keys, states), piece)
        return dispatch.map_rows(sweeps, (width, alike), some, length, numbers, *shared)

    while True:
        jobs = workers.split(chains, length, length)
        moved, (*trace, truncated) = dispatch.concatenate(workers.parallel(work, jobs))
        if not truncated.any():
            effects, orders, log_posterior = (part.swapaxes(0, 1) for part in trace)
            return (
                moved,
                draws.from_sweeps(
                    *target.by_column(effects, orders), log_posterior, target.num_hidden
                ),
                width,
            )
        width = slots_for(width, size)
