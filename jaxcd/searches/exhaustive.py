"""SALAD's exact search: fit every equivalence class of 1-factor structures once."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from jaxcd.engine import driver, restarts
from jaxcd.errors import DataError
from jaxcd.searches import enumeration
from jaxcd.searches.ranking import Ranking, Structures

MAX_CANDIDATES = 50_000_000


def count(num_measured: int, max_latents: int, min_children: int) -> int:
    """The size of the class, or an error if it is too large to enumerate."""
    total = 0
    for size in range(1, max_latents + 1):
        splits = enumeration.count_partitions(num_measured, size, min_children)
        total += splits * enumeration.NUM_CLASSES[size]
        if total > MAX_CANDIDATES:
            raise DataError(
                f"Exhaustive search of {num_measured} variables would fit {total:.1e} candidates "
                f"or more, and its limit is {MAX_CANDIDATES:,}. Choose fewer columns, or a lower "
                "max_latents."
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


def run(ranking: Ranking, max_latents: int, min_children: int, progress: bool) -> None:
    """Fit the whole class into ``ranking``."""
    num_measured = ranking.layout.num_measured
    total = count(num_measured, max_latents, min_children)
    length = 2 * driver.num_workers() * restarts.job_length(ranking.layout)
    with driver.progress_bar(progress, "fits", total) as bar:
        for block in blocks(num_measured, max_latents, min_children, length):
            bar.update(len(ranking.fit(block)))
