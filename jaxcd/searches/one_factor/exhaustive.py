"""SALAD's exact search: fit every equivalence class of 1-factor structures once."""

from collections.abc import Iterator
from decimal import Decimal
from itertools import islice

import numpy as np

from jaxcd.errors import DataError
from jaxcd.likelihood import restarts
from jaxcd.runtime import devices
from jaxcd.searches.one_factor import enumeration
from jaxcd.searches.one_factor.space import OneFactorSpace
from jaxcd.searches.one_factor.structures import Structures

MAX_CANDIDATES = 50_000_000


def checked_size(num_measured: int, max_latents: int, min_children: int) -> int:
    """The size of the class, or an error if it is too large to enumerate."""
    total = enumeration.class_size(num_measured, max_latents, min_children)
    if total is None or total > MAX_CANDIDATES:
        size = f"{Decimal(total):.1e}" if total else "over 1e20"
        raise DataError(
            f"Exhaustive search of {num_measured} variables would fit {size} candidates, and its "
            f"limit is {MAX_CANDIDATES:,}. Use method='auto', which prunes."
        )
    return total


def blocks(
    num_measured: int, max_latents: int, min_children: int, length: int
) -> Iterator[Structures]:
    """Every structure of the class, about ``length`` at a time."""
    for size in range(1, max_latents + 1):
        dags = enumeration.equivalence_classes(size)
        splits = enumeration.partitions(num_measured, size, min_children)
        while some := list(islice(splits, max(1, length // len(dags)))):
            labels = np.repeat(np.array(some, np.int8), len(dags), axis=0)
            yield Structures(labels, np.tile(dags, (len(some), 1, 1)))


def run(space: OneFactorSpace) -> None:
    """Fit the whole class into ``space``."""
    shape = (space.problem.num_measured, space.max_latents, space.min_children)
    left = checked_size(*shape)
    length = 2 * devices.num_shards() * restarts.job_length(space.layout(space.max_latents))
    for block in blocks(*shape, length):
        space.monitor.stage = f"{left:,} candidates to go"
        left -= len(block.labels)
        if (fair := space.allows(block.labels)).any():
            space.enter(block.take(fair))
    space.leaderboard.close_gap()
