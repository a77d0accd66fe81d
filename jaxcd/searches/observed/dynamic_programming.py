"""The best DAG without latents, by dynamic programming over subsets on one device."""

from functools import partial
from math import comb
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxcd.errors import DataError
from jaxcd.graphs.bitsets import Parents, members
from jaxcd.runtime import devices, dispatch, workers
from jaxcd.searches.monitor import Monitor
from jaxcd.searches.order_search import Families
from jaxcd_kernels.dag.regression import subset_log_determinants
from jaxcd_kernels.dag.subsets import best_sinks, best_within, place_of

#: The limit on a CPU. A GPU's memory sets its own, up to what a 32-bit set can hold.
MAX_ON_CPU = 26
#: Each set of nominal variables needs a table of its own.
MAX_NOMINAL = 10
_MOST = 30
_SETS_AT_ONCE = 2**16


def fits_in_memory(num_measured: int) -> bool:
    """Whether the device can hold the tables."""
    most = devices.suited(cpu=MAX_ON_CPU, gpu=_MOST)
    return num_measured <= most and _bytes(num_measured) <= devices.device_bytes()


def check_size(num_measured: int, num_nominal: int) -> None:
    """Raise unless it can, or if too many variables are nominal."""
    if num_nominal > MAX_NOMINAL:
        raise DataError(
            f"Exact search takes {MAX_NOMINAL} nominal columns at most, and there are "
            f"{num_nominal}. Use method='greedy'."
        )
    if not fits_in_memory(num_measured):
        limit = max(filter(fits_in_memory, range(_MOST + 1)))
        raise DataError(
            f"Exact search of {num_measured} observed variables needs "
            f"{_bytes(num_measured) / 1e9:.3g} GB, and its limit is {limit} variables on this "
            "device. Use method='greedy'."
        )


def best_dag(families: Families, monitor: Monitor) -> tuple[Parents, float]:
    """The DAG with the least sum of local scores, and that sum."""
    size = families.size
    # The nominal variables come last, so the table has one part for each set of them.
    compiled = partial(dispatch.launch, subset_log_determinants, ())
    tabulator: Any = devices.suited(cpu=subset_log_determinants, gpu=compiled)

    def tabulate(table: Array, node: int) -> Array:
        rules = np.array([node, families.required[node], families.allowed[node]], np.int32)
        scores = (families.weights[node], np.delete(families.prices[node], node))
        return dispatch.launch(best_within, (), table, *rules, *scores).block_until_ready()

    within: list[Any] = [None] * size
    for number in np.unique(families.tables.table).tolist():
        parts = list(map(tabulator, families.strata(number)))
        table = parts[0] if len(parts) == 1 else np.concatenate(parts)
        del parts
        donate = devices.suited(cpu=False, gpu=True)
        table, best = dispatch.launch(_tables, (), table, donate=donate)
        nodes = np.flatnonzero(families.tables.table == number).tolist()
        found = workers.in_threads(partial(tabulate, table), nodes)
        for node, scores in zip(nodes, found, strict=True):
            within[node] = scores
            monitor.charge(0)

    before, sinks = np.array(families.before, np.int32), np.zeros(2**size, np.int8)
    counts = np.bitwise_count(np.arange(2**size, dtype=np.int32))
    length = min(devices.batch_size(_SETS_AT_ONCE), comb(size, size // 2))

    def solve(sets: np.ndarray) -> tuple[np.ndarray, Array]:
        sets = np.pad(sets, (0, length - len(sets)), "edge").astype(np.int32)
        values, sinks[sets] = dispatch.launch(best_sinks, (), best, within, before, sets)
        return sets, values

    for count in range(1, size + 1):
        monitor.charge(0)
        layer = np.flatnonzero(counts == count)
        pieces = [layer[low : low + length] for low in range(0, len(layer), length)]
        for solved in list(workers.in_threads(solve, pieces)):
            best = dispatch.launch(_stored, (), best, *solved, donate=True)

    parents, left, total = [0] * size, 2**size - 1, 0.0
    while left:
        sink = int(sinks[left])
        left ^= 1 << sink
        parents[sink], score = _best_parents(within[sink], sink, left)
        total += score
    return tuple(parents), total


def _best_parents(within: Array, node: int, chosen: int) -> tuple[int, float]:
    """Drop every member of a set without which the node's least score stays the same."""

    def score(parents: int) -> float:
        return dispatch.call(lax.dynamic_index_in_dim, (), within, place_of(parents, node)).item()

    least = score(chosen)
    for other in members(chosen):
        if score(chosen ^ (1 << other)) == least:
            chosen ^= 1 << other
    return chosen, least


def _bytes(num_measured: int) -> float:
    """Half a table of doubles for each variable, two whole ones, and room to work."""
    return (num_measured + 10) * 2.0 ** (num_measured + 2)


def _tables(table: Array) -> tuple[Array, Array]:
    return table, jnp.zeros_like(table)


def _stored(best: Array, sets: Array, values: Array) -> Array:
    return best.at[sets].set(values)
