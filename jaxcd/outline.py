"""What the data identify of a graph, in the form that text and pictures share."""

from typing import NamedTuple

import pandas as pd

from jaxcd.equivalence import CPDAG, cpdag
from jaxcd.graph import Graph


class Link(NamedTuple):
    """An edge of an equivalence class. ``mark`` is ``->``, or ``--`` if it has no direction."""

    first: str
    mark: str
    second: str

    def __str__(self) -> str:
        return " ".join(self)


class Outline(NamedTuple):
    """A graph over *units*: single variables, and groups of latents that nothing tells apart."""

    #: Each latent unit, with the measured variables that load on it.
    factors: dict[str, tuple[str, ...]]
    #: The edges that are not loadings.
    links: tuple[Link, ...]
    #: The latents whose own weights are identified, and not just their cover's.
    separate: frozenset[str]

    def values(self, table: pd.DataFrame) -> dict[tuple[str, str], float]:
        """A table's entry for each link whose two ends are identified by themselves."""
        known = set(table.index) - (self.factors.keys() - self.separate)
        return {(a, b): table.at[a, b] for a, _, b in self.links if {a, b} <= known}


class Assumptions(NamedTuple):
    """What decides, besides the data, which parts of a graph are identified."""

    #: Whether it is read as a member of the hierarchical class.
    by_covers: bool = False
    #: The variables that nothing causes.
    roots: tuple[str, ...] = ()


_NOTHING = Assumptions()


def identified(graph: Graph, assumed: Assumptions) -> CPDAG:
    """The equivalence class; ``by_covers``, that of a hierarchy after the atomic operator."""
    known = [edge for edge in graph.edges if edge[0] in assumed.roots]
    whole = graph.atomic() if assumed.by_covers else graph
    return cpdag(whole.edges, [*known, *whole.cpdag().directed]) if known else whole.cpdag()


def outline(graph: Graph, assumed: Assumptions = _NOTHING) -> Outline:
    """Summarise a graph."""
    by_covers = assumed.by_covers
    covers = graph.atomic_covers() if by_covers else [(latent,) for latent in graph.latents]
    unit = {name: name for name in graph.measured}
    homes = {latent: [cover for cover in covers if latent in cover] for latent in graph.latents}
    for latent, own in homes.items():
        unit[latent] = group_name([other for other in homes if homes[other] == own])
    factors = {
        unit[latent]: tuple(name for name in graph.children(latent) if name not in homes)
        for latent in homes
    }
    directed, undirected = identified(graph, assumed)
    present = set(map(frozenset, graph.edges))
    links = dict.fromkeys(
        Link(unit[first], "--" if (first, second) in graph.covariances else mark, unit[second])
        for mark, edges in (("->", directed), ("--", undirected))
        for first, second in edges
        if {first, second} in present and (mark == "--" or first not in homes or second in homes)
    )
    return Outline(factors, tuple(links), frozenset(c[0] for c in covers if len(c) == 1))


def group_name(names: list[str] | tuple[str, ...]) -> str:
    """One name, or several in braces."""
    return names[0] if len(names) == 1 else "{" + ", ".join(names) + "}"


def changes(best: Outline, other: Outline) -> list[str]:
    """How a rival differs from the best graph, in short phrases."""
    words = [
        f"{latent} = {{{', '.join(items)}}}"
        for latent, items in other.factors.items()
        if latent not in best.factors or set(items) != set(best.factors[latent])
    ]
    words += [f"no {latent}" for latent in best.factors if latent not in other.factors]
    words += [str(link) for link in other.links if link not in best.links]
    linked = {frozenset(link[::2]) for link in other.links}
    gone = [link for link in best.links if frozenset(link[::2]) not in linked]
    return words + [f"no link of {link.first} and {link.second}" for link in gone]
