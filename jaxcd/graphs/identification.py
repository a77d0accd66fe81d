"""What the data identify of a graph, in the form that text and pictures share."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from jaxcd.graphs.equivalence import CPDAG, Edge, cpdag
from jaxcd.graphs.graph import Graph
from jaxcd.graphs.knowledge import Knowledge

#: Kass and Raftery (1995): a difference in BIC under 2 is barely worth a mention.
NEAR_TIE = 2


class Link(NamedTuple):
    """An edge as it is shown: ``->``, ``--`` without a direction, or ``<->`` for a covariance."""

    first: str
    mark: str
    second: str

    def __str__(self) -> str:
        return " ".join(self)


class ShownGraph(NamedTuple):
    """A graph over *units*: single variables, and groups of latents that nothing tells apart."""

    #: Each latent unit, with the measured variables that load on it.
    factors: dict[str, tuple[str, ...]]
    #: The edges that are not loadings.
    links: tuple[Link, ...]
    #: The units whose own weights are not identified, but only their cover's.
    vague: frozenset[str]
    #: For a link that the data alone do not give as it is shown, the reason.
    remarks: dict[Link, str]
    #: All arrows and lines as they are shown, between single variables.
    marks: CPDAG

    def causes(self, link: Link) -> list[str]:
        """The other variables that have an arrow into either end of a link."""
        ends = link[::2]
        return sorted({cause for cause, effect in self.marks.directed if effect in ends} - {*ends})


class Assumptions(NamedTuple):
    """What decides, besides the data, which parts of a graph are identified."""

    #: Whether it is read as a member of the hierarchical class.
    by_covers: bool = False
    #: The variables that nothing causes.
    roots: tuple[str, ...] = ()
    knowledge: Knowledge = Knowledge()
    #: Whether the user wrote the graph, and so all of its arrows.
    written: bool = False
    #: The arrows of its class on which its near ties do not agree.
    doubtful: tuple[Edge, ...] = ()
    #: Whether a latent's items might be its causes, for all that the class assumes.
    measured_causes: bool = False
    #: With those, the links that some structure with the same fit lacks.
    disputed: tuple[Edge, ...] = ()
    #: The variables that experiments set, in groups that were always set together.
    targets: tuple[tuple[str, ...], ...] = ()


_NOTHING = Assumptions()


def settled(
    targets: Sequence[Sequence[str]], names: Sequence[str]
) -> Bool[np.ndarray, "names names"]:
    """Whether some experiment set just one of a pair, and so tells their link's direction."""
    numbers = {name: number for number, group in enumerate(targets) for name in group}
    group = np.array([numbers.get(name, -1) for name in names])
    return group[:, None] != group


def identified(graph: Graph, assumed: Assumptions) -> CPDAG:
    """The equivalence class; ``by_covers``, that of a hierarchy after the atomic operator."""
    known, whole = _given(graph, assumed), graph.atomic() if assumed.by_covers else graph
    if assumed.targets:
        told = graph.to_arrays()[0] & settled(
            assumed.targets, names := graph.measured + graph.latents
        )
        known += [(names[cause], names[effect]) for cause, effect in np.argwhere(told)]
    if not (known or assumed.measured_causes or (graph.covariances and not assumed.written)):
        return whole.cpdag()
    edges, confounded = whole.absorbed()
    if not assumed.measured_causes:
        known += [edge for edge in edges if _is_loading(graph, *edge)]
    # A covariance that a search found is no edge, even where one could replace it.
    hidden = {*map(frozenset, assumed.disputed + graph.covariances * (not assumed.written))}
    parts = cpdag(edges, known, confounded)
    return CPDAG(*(tuple(e for e in part if frozenset(e) not in hidden) for part in parts))


def _given(graph: Graph, assumed: Assumptions) -> list[Edge]:
    """The arrows that the knowledge or a root gives."""
    knowledge = assumed.knowledge.with_latents(graph)
    return [edge for edge in graph.edges if edge[0] in assumed.roots or knowledge.directs(*edge)]


def contested(
    graph: Graph, ties: Iterable[Graph], assumed: Assumptions, equals: Sequence[Graph] = ()
) -> Assumptions:
    """The assumptions, with the arrows that some near tie does not have.

    With measured causes, structures that are not Markov equivalent can be ``equals`` in fit.
    """
    if assumed.measured_causes:
        ties, own = [*ties, *equals], graph.edges + graph.covariances
        links = [set(map(frozenset, other.edges + other.covariances)) for other in equals]
        assumed = assumed._replace(
            disputed=tuple(link for link in own if any({*link} not in found for found in links))
        )
    given = _given(graph, assumed)
    arrows = [
        arrow
        for arrow in identified(graph, assumed).directed
        if arrow not in given and (assumed.measured_causes or not _is_loading(graph, *arrow))
    ]
    rivals = [set(identified(tie, assumed).directed) for tie in ties if arrows]
    return assumed._replace(doubtful=tuple(a for a in arrows if any(a not in r for r in rivals)))


def shown_graph(graph: Graph, assumed: Assumptions = _NOTHING) -> ShownGraph:
    """Summarise a graph."""
    by_covers, knowledge = assumed.by_covers, assumed.knowledge.with_latents(graph)
    covers = graph.atomic_covers() if by_covers else [(latent,) for latent in graph.latents]
    unit = {name: name for name in graph.measured}
    homes = {latent: [cover for cover in covers if latent in cover] for latent in graph.latents}
    for latent, own in homes.items():
        unit[latent] = group_name([other for other in homes if homes[other] == own])
    paths = graph.edges
    factors = {unit[latent]: graph.items(latent) for latent in homes}
    directed, lines = (paths, ()) if assumed.written else identified(graph, assumed)
    marks = CPDAG(
        tuple(arrow for arrow in directed if arrow not in assumed.doubtful),
        (*lines, *(min(arrow, arrow[::-1]) for arrow in assumed.doubtful)),
    )
    present = {frozenset(edge) for edge in paths if not _is_loading(graph, *edge)}
    links = dict.fromkeys(
        Link(unit[first], mark, unit[second])
        for mark, edges in (("->", marks.directed), ("--", sorted(marks.undirected)))
        for first, second in edges
        if {first, second} in present
    )
    pairs = (pair for pair in graph.covariances if pair not in assumed.disputed)
    links |= dict.fromkeys(Link(first, "<->", second) for first, second in pairs)

    remarks = {}
    by_data = set(identified(graph, assumed._replace(knowledge=Knowledge())).directed)
    unaided = assumed.targets and set(identified(graph, assumed._replace(targets=())).directed)
    for link in links:
        if (ends := link[::2]) in knowledge.required:
            remarks[link] = "required by the knowledge"
        elif link.mark == "->" and knowledge and (knowledge.directs(*ends) or ends not in by_data):
            remarks[link] = "direction from the knowledge"
        elif link.mark == "->" and assumed.targets and ends not in unaided:
            remarks[link] = "direction from the experiments"
        elif any({unit[a], unit[b]} == set(ends) for a, b in assumed.doubtful):
            remarks[link] = "arrow in doubt"
    vague = factors.keys() - {cover[0] for cover in covers if len(cover) == 1}
    return ShownGraph(factors, tuple(links), frozenset(vague), remarks, marks)


def _is_loading(graph: Graph, cause: str, effect: str) -> bool:
    across = cause in graph.latents and effect not in graph.latents
    return across and (cause, effect) not in graph.constraints.outcomes


def group_name(names: list[str] | tuple[str, ...]) -> str:
    """One name, or several in braces."""
    return names[0] if len(names) == 1 else "{" + ", ".join(names) + "}"


def changes(graph: Graph, rival: Graph, assumed: Assumptions) -> list[str]:
    """How a rival differs from the best graph, in short phrases."""
    best, other = (
        shown_graph(one, assumed._replace(doubtful=(), disputed=())) for one in (graph, rival)
    )
    words, homes = [], [[*chain(*one.factors.values())] for one in (best, other)]
    crossed = not assumed.by_covers and any(len(set(own)) < len(own) for own in homes)
    for latent, items in other.factors.items():
        before = best.factors.get(latent, ())
        if crossed and before:
            words += [f"{item} on {latent}" for item in items if item not in before]
            words += [f"{item} off {latent}" for item in before if item not in items]
        elif latent not in best.factors or set(items) != set(before):
            words.append(f"{latent} = {{{', '.join(items)}}}")
    words += [f"no {latent}" for latent in best.factors if latent not in other.factors]
    arrows = {frozenset(link[::2]) for link in best.links if link.mark == "->"}
    # The best graph may show such an arrow as a line too, since this rival puts it in doubt.
    words += [
        f"{link} undirected" if link.mark == "--" and frozenset(link[::2]) in arrows else str(link)
        for link in other.links
        if link not in best.links
    ]
    linked = {frozenset(link[::2]) for link in other.links}
    gone = [link for link in best.links if frozenset(link[::2]) not in linked]
    return words + [f"no link of {link.first} and {link.second}" for link in gone]
