"""The 1-factor class: partitions of the variables, and equivalence classes of latent DAGs."""

from collections.abc import Iterator
from functools import cache
from itertools import combinations, permutations
from math import comb

import numpy as np
from jaxtyping import Bool

from jaxcd.graphs.equivalence import class_keys, distinct_rows
from jaxcd.searches.frontiers import bits

#: The number of Markov equivalence classes on 0, 1, 2, ... labelled nodes (Gillispie and
#: Perlman, 2002).
NUM_CLASSES = (1, 1, 2, 11, 185, 8782, 1067825, 312510571, 212133402500)


@cache
def count_partitions(num_items: int, num_groups: int, min_size: int) -> int:
    """The ways to split items into unlabelled groups of at least ``min_size``."""
    if num_groups == 0 or num_items < num_groups * min_size:
        return int(num_items == num_groups == 0)
    return sum(
        comb(num_items - 1, size - 1) * count_partitions(num_items - size, num_groups - 1, min_size)
        for size in range(min_size, num_items + 1)
    )


def class_size(num_measured: int, max_latents: int, min_children: int) -> int | None:
    """The number of equivalence classes of 1-factor structures, if it is known."""
    if max_latents >= len(NUM_CLASSES):
        return None
    return sum(
        count_partitions(num_measured, size, min_children) * NUM_CLASSES[size]
        for size in range(1, max_latents + 1)
    )


def partitions(num_items: int, num_groups: int, min_size: int) -> Iterator[tuple[int, ...]]:
    """Each such partition as the group of every item, groups numbered by their first item."""
    labels = [0] * num_items

    def place(left: tuple[int, ...], group: int) -> Iterator[tuple[int, ...]]:
        for item in left:
            labels[item] = group
        later = num_groups - group - 1
        if not later:
            yield tuple(labels)
            return
        for size in range(later * min_size, len(left) - min_size + 1):
            for rest in combinations(left[1:], size):
                yield from place(rest, group + 1)
                for item in rest:
                    labels[item] = group

    if num_items >= num_groups * min_size:
        yield from place(tuple(range(num_items)), 0)


@cache
def equivalence_classes(num_nodes: int) -> Bool[np.ndarray, "classes nodes nodes"]:
    """One DAG from each Markov equivalence class on labelled nodes."""
    causes, effects = np.triu_indices(num_nodes, 1)
    ordered = np.zeros((2 ** len(causes), num_nodes, num_nodes), bool)
    ordered[:, causes, effects] = bits(np.arange(len(ordered)), len(causes))
    orders = map(list, permutations(range(num_nodes)))
    dags = np.concatenate([ordered[:, order][:, :, order] for order in orders])
    return dags[distinct_rows(class_keys(dags))]
