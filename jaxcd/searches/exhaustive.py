"""SALAD's exact search: fit every equivalence class of 1-factor structures once."""

from collections.abc import Iterator
from decimal import Decimal
from itertools import islice

import numpy as np

from jaxcd.engine import driver, restarts
from jaxcd.errors import DataError
from jaxcd.searches import enumeration
from jaxcd.searches.ranking import Ranking
from jaxcd.searches.structures import Structures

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


def run(ranking: Ranking) -> None:
    """Fit the whole class into ``ranking``."""
    shape = (ranking.problem.num_measured, ranking.max_latents, ranking.min_children)
    left = checked_size(*shape)
    length = 2 * driver.num_shards() * restarts.job_length(ranking.layout(ranking.max_latents))
    for block in blocks(*shape, length):
        ranking.monitor.stage = f"{left:,} candidates to go"
        left -= len(block.labels)
        if (fair := ranking.allows(block.labels)).any():
            ranking.enter(block.take(fair))
    ranking.close_gap()
