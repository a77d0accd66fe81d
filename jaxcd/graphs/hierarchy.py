"""Atomic covers, the conditions of the hierarchical class, and its three operators.

The definitions are reconstructed from Huang et al. (2022) as restated by Dong et al. (2024).
Nodes are numbered with the measured variables first, and sets of them are ``bitsets``.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

from jaxcd.graphs.bitsets import (
    Parents,
    as_set,
    members,
    neighbours,
    reach,
    replaced,
    transposed,
    union,
)

# Parent sets are joined into candidate covers up to this size, since unions grow exponentially.
_LARGEST_UNION = 4

_WORDING = {
    "leaves": "{0} is measured and has effects; measured variables must be leaves",
    "parents": "{0} has no latent parent",
    "triangle": "{0} form a triangle",
    "cover": (
        "{0} is in no atomic cover: k latents need k + 1 pure children and k + 1 further neighbours"
    ),
    "cross-loadings": "the cover {0} has too few neighbours without its cross-loaded children {1}",
    "overlap": "the covers {0} and {1} overlap, and neither holds the other",
    "colliders": (
        "the covers {0} and {1} have the common children {2}, which together with the smallest "
        "set that separates the covers must be at least as many as their members"
    ),
}


class Violation(NamedTuple):
    """A condition that a graph breaks, and the sets of nodes that break it."""

    condition: str
    nodes: tuple[int, ...]

    def describe(self, names: Sequence[str]) -> str:
        """The condition's name, and the reason in words."""
        sets = (", ".join(names[node] for node in members(bits)) for bits in self.nodes)
        return f"{self.condition}: " + _WORDING[self.condition].format(*map("{{{}}}".format, sets))


def twins(parents: Parents, num_measured: int) -> list[int]:
    """The latents, in groups that share their parents and children."""
    found: dict[tuple[int, int], int] = {}
    for node, links in enumerate(zip(parents, transposed(parents), strict=True)):
        if node >= num_measured:
            found[links] = found.get(links, 0) | 1 << node
    return list(found.values())


class Hierarchy:
    """A DAG seen as a latent hierarchy."""

    def __init__(self, parents: Sequence[int], num_measured: int) -> None:
        self.parents, self.num_measured = tuple(parents), num_measured
        self.children = transposed(parents)
        self.neighbours = neighbours(parents, self.children)
        self.measured = (1 << num_measured) - 1
        self.latents = ((1 << len(parents)) - 1) ^ self.measured
        self._families: dict[int, int] = {}
        for node, causes in enumerate(parents):
            if causes:
                self._families[causes] = self._families.get(causes, 0) | 1 << node
        self._own: dict[int, int] = {}

    def pure_children(self, group: int) -> int:
        """The nodes whose parents all lie in the group, if together they have all of it."""
        pure = sum(nodes for causes, nodes in self._families.items() if not causes & ~group)
        pure &= ~group
        return pure if union(self.parents, pure) == group else 0

    @cached_property
    def covers(self) -> dict[int, int]:
        """Each latent atomic cover, with the pure children that no cover inside it has."""
        return {group: own for group in self._candidates if (own := self._own_children(group))}

    def violations(self) -> Iterator[Violation]:
        """Each breach of the conditions, the cheapest to find first."""
        for node in range(self.num_measured):
            if self.children[node]:
                yield Violation("leaves", (1 << node,))
            elif not self.parents[node] & self.latents:
                yield Violation("parents", (1 << node,))
        yield from (Violation("triangle", (nodes,)) for nodes in self.triangles())
        covered, crossed = 0, self.measured
        for cover, own in self.covers.items():
            covered, crossed = covered | cover, crossed & ~own
        for cover in self.covers:
            if (union(self.neighbours, cover) & ~crossed).bit_count() < 2 * cover.bit_count() + 2:
                yield Violation("cross-loadings", (cover, union(self.children, cover) & crossed))
        yield from (Violation("cover", (1 << node,)) for node in members(self.latents & ~covered))
        for first, second in combinations(self.covers, 2):
            both = first | second
            common = union(self.children, first) & union(self.children, second) & ~both
            if first & second:
                if both not in (first, second):
                    yield Violation("overlap", (first, second))
            elif common:
                lacking = both.bit_count() - common.bit_count()
                if union(self.neighbours, first) & second or self._cut(first, second, lacking):
                    yield Violation("colliders", (first, second, common))

    def triangles(self) -> Iterator[int]:
        """The triples of adjacent nodes that hold a latent, each once."""
        for node in members(self.latents):
            earlier = self.neighbours[node] & ((1 << node) - 1)
            for second in members(earlier):
                for third in members(earlier & self.neighbours[second] & ((1 << second) - 1)):
                    yield 1 << node | 1 << second | 1 << third

    def is_candidate(self) -> bool:
        """Whether the graph is in the class, and ``skeleton`` and ``minimal`` leave it alone."""
        return self.skeleton() is self and not any(self.violations()) and not self.redundant()

    def skeleton(self) -> "Hierarchy":
        """Join a cover's members to its own pure children, and let them share their neighbours.

        The second applies to latents that are in the same covers, which no rank tells apart.
        """
        parents = list(self.parents)
        units = {node: cover for cover in self.covers for node in members(cover)}
        for cover, own in self.covers.items():
            for node in members(own):
                parents[node] |= cover
        for node in units:
            for cover in self.covers:
                units[node] &= cover if cover >> node & 1 else ~cover
        for unit in {unit for unit in units.values() if unit.bit_count() > 1}:
            shared = union(parents, unit)
            for node, causes in enumerate(parents):
                parents[node] |= (unit if causes & unit else 0) | (
                    shared if unit >> node & 1 else 0
                )
        unchanged = tuple(parents) == self.parents
        return self if unchanged else Hierarchy(parents, self.num_measured)

    def redundant(self) -> tuple[int, int] | None:
        """A cover that ``minimal`` deletes, and the parent cover that takes its children.

        Where one of the two has a third neighbour, merging them would change the rank
        constraints, so both are kept.
        """

        def relays(middle: int, other: int) -> bool:
            rest = union(self.neighbours, middle) & ~(middle | other)
            return rest in self.covers and not rest & ~self.covers[middle]

        for cover in self.covers:
            above = union(self.parents, cover)
            alike = above in self.covers and above.bit_count() == cover.bit_count()
            if alike and not above & cover and (relays(cover, above) or relays(above, cover)):
                return cover, above
        return None

    def merged(self, cover: int, heir: int) -> "Hierarchy":
        """The graph without a cover, whose children go to the heir."""
        return Hierarchy(replaced(self.parents, cover, heir), self.num_measured)

    def minimal(self) -> "Hierarchy":
        """Delete the covers that only relay an equally large one."""
        pair = self.redundant()
        return self.merged(*pair).minimal() if pair else self

    def atomic(self) -> Parents:
        """Make each cover a complete DAG inside, led by the members with most children."""
        parents = list(self.parents)
        for cover in self.covers:
            ranked = sorted(members(cover), key=lambda node: -self.children[node].bit_count())
            for first, second in combinations(ranked, 2):
                if reach(parents, 1 << first) >> second & 1:
                    first, second = second, first
                parents[second] |= 1 << first
        return tuple(parents)

    def dimension_bound(self) -> int:
        """SALAD's Algorithm 2: edges and noises, less a rotation for each group of twin latents."""
        sizes = [unit.bit_count() for unit in twins(self.parents, self.num_measured)]
        edges = sum(causes.bit_count() for causes in self.parents)
        return edges + self.num_measured - sum(size * (size - 1) // 2 for size in sizes)

    @cached_property
    def _candidates(self) -> list[int]:
        """The parent sets, and the unions of those that overlap."""
        found = [causes for causes in self._families if not causes & self.measured]
        wide = [causes for causes in found if causes.bit_count() > 1]
        known = set(found)
        for group in found:
            for other in wide:
                joined = group | other
                if group & other and joined not in known and joined.bit_count() <= _LARGEST_UNION:
                    known.add(joined)
                    found.append(joined)
        return sorted(found)

    def _own_children(self, group: int) -> int:
        """The pure children that make a group a cover, or none if it is not one."""
        if group not in self._own:
            self._own[group] = self._examine(group)
        return self._own[group]

    def _examine(self, group: int) -> int:
        need = group.bit_count() + 1
        if (union(self.neighbours, group) & ~group).bit_count() < 2 * need:
            return 0
        lonely = any(self.neighbours[node].bit_count() <= need for node in members(group))
        if lonely or reach(self.parents, group) & group:
            return 0
        own = self.pure_children(group)
        if own.bit_count() < need:
            return 0
        outer = group
        for part in self._covers_within(group, group):
            own, outer = own & ~self.pure_children(part), outer & ~part
        # This also refuses a group that splits into smaller covers.
        if union(self.neighbours, outer).bit_count() < 2 * need:
            return 0
        counted = own & self.measured
        for part in self._covers_within(own):
            counted |= part
        whole = counted.bit_count() >= need and union(self.parents, own) == group
        return own if whole else 0

    def _covers_within(self, nodes: int, but: int = 0) -> Iterator[int]:
        inside = (group for group in self._candidates if not group & ~nodes and group != but)
        return filter(self._own_children, inside)

    def _cut(self, first: int, second: int, size: int) -> bool:
        """Whether fewer than ``size`` nodes d-separate two sets, by the moral ancestral graph."""
        if size < 1:
            return False
        kept = first | second | reach(self.parents, first | second)
        moral = [
            links | union(self.parents, self.children[node] & kept)
            for node, links in enumerate(self.neighbours)
        ]
        between = members(kept & ~(first | second))
        return any(
            not reach(moral, first, kept & ~as_set(cut)) & second
            for cut in combinations(between, min(size - 1, len(between)))
        )
