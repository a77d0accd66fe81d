"""Partitions of the variables from which a local search can start."""

__lazy_modules__ = ["scipy.cluster.hierarchy", "scipy.spatial.distance"]

from collections.abc import Iterator

import numpy as np
from jaxtyping import Int
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from jaxcd.data.definiteness import standardise
from jaxcd.graphs.knowledge import Grouping

_MOST_TRIALS = 100_000


def starts(
    sample: np.ndarray, least: int, most: int, grouping: Grouping
) -> Int[np.ndarray, "starts measured"]:
    """Distinct partitions into at most ``most`` clusters of ``least`` variables or more.

    They respect the grouping, and there are none if no such partition can.
    """
    found = list(dict.fromkeys(map(tuple, _clusterings(sample, least, most))))
    if grouping:
        wishes = [*found, *(np.arange(len(sample)) % count for count in range(2, most + 1))]
        fair = (repaired(np.array(labels), least, grouping) for labels in wishes)
        found = list(dict.fromkeys(filter(None, fair)))
    return np.array(found, np.int8).reshape(-1, len(sample))


def repaired(wish: np.ndarray, least: int, grouping: Grouping) -> tuple[int, ...] | None:
    """A partition into as many clusters that respects the grouping, by backtracking."""
    count, labels, trials = int(wish.max()) + 1, np.full(len(wish), -1), iter(range(_MOST_TRIALS))
    blocks = [list(items) for items in grouping.together]
    bound = dict.fromkeys([*(item for pair in grouping.apart for item in pair), *range(len(wish))])
    blocks += [[item] for item in bound if not any(item in block for block in blocks)]

    def place(index: int) -> bool:
        sizes = np.bincount(labels[labels >= 0], minlength=count)
        if np.maximum(least - sizes, 0).sum() > (labels < 0).sum() or next(trials, None) is None:
            return False
        if index == len(blocks):
            return True
        block = blocks[index]
        ranked = np.argsort(-np.bincount(wish[block], minlength=count), kind="stable")
        # Empty clusters are alike, so only one of them is tried.
        for label in ranked[(sizes[ranked] > 0) | (np.cumsum(sizes[ranked] == 0) == 1)]:
            labels[block] = label
            clash = any(labels[a] == labels[b] >= 0 for a, b in grouping.apart)
            if not clash and place(index + 1):
                return True
            labels[block] = -1
        return False

    return tuple(labels.tolist()) if place(0) else None


def _clusterings(sample: np.ndarray, least: int, most: int) -> Iterator[np.ndarray]:
    """Partitions of many sizes, from two hierarchical clusterings.

    Variables under one latent are strongly correlated, and have proportional correlations
    with all the others.
    """
    size = len(sample)
    yield np.zeros(size, int)
    # Neither view changes when a variable is reversed.
    others = sample - np.eye(size)
    length = (others**2).sum(1)[:, None] - others**2 + 1e-12
    profile = np.abs(others @ others) / np.sqrt(length * length.T)
    strength = np.sqrt(np.abs(others).max(1) + 1e-12)
    for similarity in (profile, np.abs(others) / np.outer(strength, strength)):
        distance = np.sqrt(np.maximum(1 - similarity, 0))
        groups = {item: [item] for item in range(size)}
        by_count = {}
        merges = linkage(squareform(distance, checks=False), "average")[:, :2].astype(int)
        for step, (first, second) in enumerate(merges):
            groups[size + step] = groups.pop(first) + groups.pop(second)
            cores = [group for group in groups.values() if len(group) >= least]
            if 1 < len(cores) <= most:
                by_count[len(cores)] = cores
        for cores in by_count.values():
            labels = np.array([distance[:, core].mean(1) for core in cores]).argmin(0)
            for label, core in enumerate(cores):
                labels[core] = label
            yield labels


def tree(sample: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The spanning tree of the strongest links between clusters."""
    member = np.eye(labels.max() + 1)[labels]
    mass = member.T @ (sample - np.eye(len(sample))) ** 2 @ member + 1e-12
    closeness = standardise(mass)
    tree, inside = np.zeros(mass.shape, bool), np.arange(len(mass)) == 0
    while not inside.all():
        edge = np.unravel_index(
            np.where(np.outer(inside, ~inside), closeness, -1).argmax(), mass.shape
        )
        tree[edge] = inside[edge[1]] = True
    return tree
