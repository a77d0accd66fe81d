"""The hierarchical class without the columns' names.

A *template* is a latent DAG and the number of measured children of each parent set. Inside this
module, bit i of a set stands for latent i.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from itertools import chain, combinations_with_replacement, groupby, permutations, product
from math import factorial, prod
from typing import Any, NamedTuple

import numpy as np

from jaxcd.graphs import bitsets
from jaxcd.graphs.bitsets import Parents, members, reach, transposed, union
from jaxcd.graphs.hierarchy import Hierarchy


class Template(NamedTuple):
    """A latent DAG, and groups of measured variables: their parents and their sizes."""

    dag: Parents
    homes: tuple[int, ...]
    sizes: tuple[int, ...]
    #: The permutations of the groups that give an equivalent structure, the identity included.
    symmetries: tuple[tuple[int, ...], ...]

    @property
    def num_assignments(self) -> int:
        """The inequivalent ways to fill the groups with columns."""
        ways = factorial(sum(self.sizes)) // prod(map(factorial, self.sizes))
        return ways // len(self.symmetries)

    def parents(self) -> Parents:
        """The graph in which the groups take the columns in order."""
        return _graph(self.dag, dict(zip(self.homes, self.sizes, strict=True)))


def templates(
    num_measured: int, num_latents: int, tick: Callable[[int], object]
) -> Iterator[Template]:
    """One template for each equivalence class. ``tick`` hears how many graphs were examined."""
    seen = set()
    for dag in _dags(num_latents):
        drafts = {tuple(sorted(counts.items())) for counts in _drafts(dag, num_measured)}
        tick(len(drafts))
        for draft in sorted(drafts):
            hierarchy = Hierarchy(_graph(dag, dict(draft)), num_measured)
            if hierarchy.is_candidate():
                # The groups with the most constraints come first, where they prune best.
                groups = sorted(draft, key=lambda g: (g[1] <= g[0].bit_count(), g[0].bit_count()))
                key, orders = _canonical(_pattern(hierarchy), groups)
                if key not in seen:
                    seen.add(key)
                    homes, sizes = zip(*groups, strict=True)
                    yield Template(dag, homes, sizes, _symmetries(homes, orders))


def signature(hierarchy: Hierarchy) -> Hashable:
    """A value that two graphs share if, after the atomic operator, they are Markov equivalent."""
    size = hierarchy.num_measured
    groups: dict[int, int] = {}
    for node, causes in enumerate(hierarchy.parents[:size]):
        groups[causes >> size] = groups.get(causes >> size, 0) | 1 << node
    return _canonical(_pattern(hierarchy), list(groups.items()), break_ties=False)[0]


def _graph(dag: Parents, counts: dict[int, int]) -> Parents:
    leaves = [home for home, count in counts.items() for _ in range(count)]
    return tuple(causes << len(leaves) for causes in (*leaves, *dag))


@cache
def _dags(size: int) -> list[Parents]:
    """The DAGs without triangles, up to the numbering of their nodes."""
    if not size:
        return [()]
    grown = ((*dag, causes) for dag in _dags(size - 1) for causes in _unlinked(dag))
    return list({_canonical([dag, transposed(dag)], [])[0]: dag for dag in grown}.values())


def _unlinked(dag: Parents) -> list[int]:
    """The sets without an edge inside, which can be a node's parents without a triangle."""
    return [nodes for nodes in reversed(range(1 << len(dag))) if not union(dag, nodes) & nodes]


def _drafts(dag: Parents, num_measured: int) -> Iterator[dict[int, int]]:
    """Counts of measured children that meet some necessary conditions.

    In a graph that ``skeleton`` leaves alone, a cover's own pure children have exactly the cover
    as parents. So choose the covers, give each the children that it must have, and spread the
    rest over the covers and the sets that lie inside none.
    """
    homes = [home for home in _unlinked(dag) if home]
    links = bitsets.neighbours(dag)
    least = {home: max(home.bit_count() + 1 - dag.count(home), 0) for home in homes}
    # The measured neighbours that a cover needs beside its latent ones.
    wanted = {home: 2 * home.bit_count() + 2 - union(links, home).bit_count() for home in homes}
    options = [
        home for home in homes if wanted[home] <= num_measured and not reach(dag, home) & home
    ]

    def families(first: int, chosen: tuple[int, ...], covered: int, spare: int) -> Iterator[Any]:
        if covered == (1 << len(dag)) - 1:
            yield chosen, spare
        for index, home in enumerate(options[first:], first):
            if least[home] <= spare and all(home & old in (0, home, old) for old in chosen):
                yield from families(index + 1, (*chosen, home), covered | home, spare - least[home])

    for covers, spare in families(0, (), 0, num_measured):
        units: dict[tuple[int, ...], int] = {}
        for node in range(len(dag)):
            kind = tuple(cover >> node & 1 for cover in covers)
            units[kind] = units.get(kind, 0) | 1 << node
        if any(len({dag[node] for node in members(unit)}) > 1 for unit in units.values()):
            continue
        loose = [
            home
            for home in homes
            if all(home & ~cover for cover in covers)
            and all(home & unit in (0, unit) for unit in units.values())
        ]
        if any(causes and causes not in covers and causes not in loose for causes in dag):
            continue
        places = np.array([*covers, *loose])
        touches = (places[:, None] & np.array(covers) != 0).astype(np.int8)
        touches[len(covers) :] = 0
        base = np.array([least[cover] for cover in covers]) @ touches[: len(covers)]
        lacking = np.array([wanted[cover] for cover in covers]) - base
        if lacking.max() > spare:
            continue
        spreads = _spreads(len(places), spare)
        for spread in places[spreads[(touches[spreads].sum(1) >= lacking).all(1)]].tolist():
            yield Counter({cover: least[cover] for cover in covers}) + Counter(spread)


@cache
def _spreads(num_places: int, count: int) -> np.ndarray:
    ways = list(combinations_with_replacement(range(num_places), count))
    return np.array(ways, np.intp).reshape(len(ways), count)


def _pattern(hierarchy: Hierarchy) -> list[Sequence[int]]:
    """The skeleton and the colliders among the latents, after the atomic operator."""
    size = hierarchy.num_measured
    dag = [causes >> size for causes in hierarchy.atomic()[size:]]
    links = bitsets.neighbours(dag)
    colliding = [
        sum(1 << cause for cause in members(causes) if causes & ~links[cause] != 1 << cause)
        for causes in dag
    ]
    return [links, colliding]


def _canonical(
    relations: Sequence[Sequence[int]], groups: Sequence[tuple[int, int]], break_ties: bool = True
) -> tuple[Hashable, list[list[int]]]:
    """A description that does not depend on the latents' numbers, and the numberings that give it.

    Latents are sorted by their groups and neighbours, and every order of the ties is tried.
    """
    nodes = range(len(relations[0]))
    own = [
        (
            sorted((label, home.bit_count()) for home, label in groups if home >> node & 1),
            [relation[node].bit_count() for relation in relations],
        )
        for node in nodes
    ]
    colour = [(own[n], sorted(own[other] for other in members(relations[0][n]))) for n in nodes]
    ranked = sorted(nodes, key=colour.__getitem__)
    cells = [list(cell) for _, cell in groupby(ranked, colour.__getitem__)]
    found: dict[Any, list[list[int]]] = {}
    for choice in product(*map(permutations, cells)) if break_ties else [cells]:
        order = list(chain.from_iterable(choice))
        new = [1 << order.index(node) for node in nodes]
        key = (
            tuple(union(new, relation[node]) for relation in relations for node in order),
            tuple(sorted((union(new, home), label) for home, label in groups)),
        )
        found.setdefault(key, []).append(new)
    return min(found.items())


def _symmetries(homes: Sequence[int], orders: list[list[int]]) -> tuple[tuple[int, ...], ...]:
    first = [union(orders[0], home) for home in homes]
    return tuple(sorted({tuple(first.index(union(new, home)) for home in homes) for new in orders}))
