"""Sets as integers, with bit i for member i, and DAGs as each node's set of parents."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from jaxtyping import Bool

type Parents = tuple[int, ...]


@lru_cache(maxsize=2**16)
def members(bits: int) -> tuple[int, ...]:
    """The members of a set, in rising order."""
    found = []
    while bits:
        low = bits & -bits
        found.append(low.bit_length() - 1)
        bits ^= low
    return tuple(found)


def as_set(items: Iterable[int]) -> int:
    """The set of distinct items."""
    return sum(1 << int(item) for item in items)


def union(sets: Sequence[int], chosen: int) -> int:
    """The union of the sets whose positions are in ``chosen``."""
    result = 0
    for index in members(chosen):
        result |= sets[index]
    return result


def reach(links: Sequence[int], start: int, allowed: int = -1) -> int:
    """The nodes that one link or more lead to from ``start``, through ``allowed`` nodes."""
    seen = 0
    while start := union(links, start) & allowed & ~seen:
        seen |= start
    return seen


def transposed(parents: Sequence[int]) -> list[int]:
    """Each node's children."""
    children = [0] * len(parents)
    for node, causes in enumerate(parents):
        for cause in members(causes):
            children[cause] |= 1 << node
    return children


def is_acyclic(parents: Sequence[int]) -> bool:
    """Whether no node is its own ancestor."""
    left = union(parents, (1 << len(parents)) - 1)
    while left != (still := union(parents, left) & left):
        left = still
    return not left


def without(parents: Sequence[int], gone: int) -> Parents:
    """The DAG without some nodes, the later ones moved down."""
    kept = list(parents)
    for node in reversed(members(gone)):
        del kept[node]
        kept = [bits >> (node + 1) << node | bits & ((1 << node) - 1) for bits in kept]
    return tuple(kept)


def replaced(parents: Parents, gone: int, heirs: int) -> Parents:
    """The DAG without some nodes, whose children go to the heirs."""
    return without([causes | heirs if causes & gone else causes for causes in parents], gone)


def adopted(parents: Parents, nodes: int, home: int) -> Parents:
    """The graph in which these nodes have ``home`` for their parents."""
    graph = list(parents)
    for node in members(nodes):
        graph[node] = home
    return tuple(graph)


def turned(parents: Parents, causes: int, effects: int) -> Parents:
    """The graph with the edges from one set of nodes to another reversed."""
    parents = adopted(parents, effects, union(parents, effects) & ~causes)
    return adopted(parents, causes, union(parents, causes) | effects)


def equivalent(parents: Parents, units: Sequence[int], generator: np.random.Generator) -> Parents:
    """A random DAG of the same class, by reversing covered edges (Chickering, 1995).

    Only edges between ``units`` turn: sets of nodes that share their parents and children.
    """
    for _ in range(4 * len(units)):
        above = {unit: union(parents, unit) for unit in units}
        covering = {causes | unit: unit for unit, causes in above.items()}
        covered = [(covering[causes], unit) for unit, causes in above.items() if causes in covering]
        if covered and generator.random() < 0.9:
            parents = turned(parents, *covered[generator.integers(len(covered))])
    return parents


def neighbours(parents: Sequence[int], children: Sequence[int] = ()) -> list[int]:
    """Each node's parents and children together. The children may be given, to save time."""
    return [up | down for up, down in zip(parents, children or transposed(parents), strict=True)]


def as_matrix(parents: Sequence[int]) -> Bool[np.ndarray, "nodes nodes"]:
    """The adjacency matrix."""
    size, length = len(parents), -(-len(parents) // 8)
    packed = b"".join(int(bits).to_bytes(length, "little") for bits in parents)
    rows = np.frombuffer(packed, np.uint8).reshape(size, length)
    return np.unpackbits(rows, 1, size, "little").T.astype(bool, order="C")


def from_matrix(adjacency: Bool[np.ndarray, "nodes nodes"]) -> Parents:
    """The inverse of ``as_matrix``."""
    rows = np.packbits(adjacency.T != 0, 1, "little")
    return tuple(int.from_bytes(row.tobytes(), "little") for row in rows)


def ancestry(dag: np.ndarray) -> Bool[np.ndarray, "*batch nodes nodes"]:
    """Whether a directed path leads from each node to each other."""
    reach = dag.astype(np.float32)
    for _ in range(dag.shape[-1].bit_length() * bool(dag.any())):
        reach = np.minimum(reach + reach @ reach, 1)
    return reach > 0


def has_cycle(graphs: Bool[np.ndarray, "batch nodes nodes"]) -> Bool[np.ndarray, " batch"]:
    """Whether some node of each graph is its own ancestor."""
    return ancestry(graphs).diagonal(0, 1, 2).any(1)


def row_keys(rows: np.ndarray) -> np.ndarray:
    """Each row as one value, which sorts far faster than along an axis."""
    rows = np.ascontiguousarray(rows)
    return rows.view(f"V{rows.itemsize * rows.shape[1]}").ravel()
