"""Markov equivalence classes."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, UInt8

from jaxcd.graphs.bitsets import row_keys

type Edge = tuple[str, str]


class CPDAG(NamedTuple):
    """An equivalence class: the arrows that all its members share, and the other edges."""

    directed: tuple[Edge, ...]
    undirected: tuple[Edge, ...]


def cpdag(
    edges: Collection[Edge], known: Collection[Edge] = (), confounded: Collection[Edge] = ()
) -> CPDAG:
    """Keep the colliders and the ``known`` arrows, and close under Meek's four rules.

    Each ``confounded`` pair has a hidden common cause.
    """
    hidden: set[Any] = {(pair, end) for pair in confounded for end in pair}
    edges, known = [*edges, *hidden], [*known, *hidden]
    parents, neighbours = defaultdict(set), defaultdict(set)
    for cause, effect in edges:
        parents[effect].add(cause)
        neighbours[cause].add(effect)
        neighbours[effect].add(cause)
    arrows = set(known) | {
        (cause, effect) for cause, effect in edges if parents[effect] - neighbours[cause] - {cause}
    }

    def compelled(cause: str, effect: str) -> bool:
        into_effect = [node for node in parents[effect] if (node, effect) in arrows]
        beside = [n for n in into_effect if n in neighbours[cause] and (n, cause) not in arrows]
        return (
            any((n, cause) in arrows and n not in neighbours[effect] for n in parents[cause])
            or any((cause, node) in arrows for node in into_effect)
            or any(second not in neighbours[first] for first, second in combinations(beside, 2))
            or any(
                (far, node) in arrows and far in neighbours[cause] and far not in neighbours[effect]
                for node in beside
                for far in parents[node]
            )
        )

    while found := [edge for edge in edges if edge not in arrows and compelled(*edge)]:
        arrows.update(found)
    loose = ((min(edge), max(edge)) for edge in edges if edge not in arrows)
    return CPDAG(tuple(sorted(arrows - hidden)), tuple(sorted(loose)))


def class_keys(
    dags: Bool[np.ndarray, "batch nodes nodes"], settled: np.ndarray | bool = False
) -> UInt8[np.ndarray, "batch bytes"]:
    """A row for each DAG, equal exactly for Markov-equivalent ones.

    It holds the skeleton and the edges that take part in a collider, which together fix the
    colliders (Verma and Pearl, 1990). ``settled`` marks the pairs whose direction an experiment
    tells, which counts too (Hauser and Bühlmann, 2012).
    """
    skeleton = dags | dags.transpose(0, 2, 1)
    apart = ~skeleton & ~np.eye(dags.shape[1], dtype=bool)
    collides = dags & (settled | (apart.astype(np.float32) @ dags.astype(np.float32) > 0))
    both = np.concatenate([skeleton, collides], axis=1)
    return np.packbits(both.reshape(len(dags), 2 * dags.shape[1] ** 2), axis=1)


def as_marks(
    directed: Sequence[Edge], undirected: Sequence[Edge], names: Sequence[str]
) -> Bool[np.ndarray, "names names"]:
    """An equivalence class as a matrix, with an undirected edge both ways."""
    position = {name: index for index, name in enumerate(names)}
    marks = np.zeros((len(names),) * 2, bool)
    for first, second in (*directed, *undirected, *(edge[::-1] for edge in undirected)):
        marks[position[first], position[second]] = True
    return marks


def differences(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The number of pairs that two such matrices join differently."""
    unequal = first != second
    return (unequal | unequal.swapaxes(-1, -2)).sum((-1, -2)) // 2


def distinct_rows(rows: np.ndarray) -> np.ndarray:
    """The index of the first of each kind of row, in their original order."""
    return np.sort(np.unique(row_keys(rows), return_index=True)[1])
