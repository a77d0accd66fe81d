"""A directed acyclic graph over named variables."""

from array import array
from collections.abc import Iterable, Sequence
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool

from jaxcd import lavaan
from jaxcd.bitsets import Parents, as_matrix, as_set, from_matrix, members
from jaxcd.equivalence import CPDAG, Edge, cpdag
from jaxcd.errors import DataError, check_distinct, check_known, listing
from jaxcd.hierarchy import Hierarchy

if TYPE_CHECKING:
    import networkx as nx

MAX_NODES = 2000
# Few enough that their edges stay in the processor's cache.
_STACKED_AT_ONCE = 512


class Graph:
    """An immutable DAG. ``edges`` are ``(cause, effect)`` pairs, and names are strings.

    With ``measured=None`` the graph is scored on every column of the data, and a column that
    it does not mention is independent of the rest. Otherwise it is scored on those columns.

    >>> graph = Graph([("g", "x1"), ("g", "x2"), ("g", "x3")], latents=["g"])
    >>> graph.measured
    ('x1', 'x2', 'x3')
    """

    # Edges are held as pairs of 16-bit positions, so that a million graphs fit in memory and
    # become one array without a Python loop over their edges.
    __slots__ = ("_codes", "_covariances", "_nodes")

    def __init__(
        self,
        edges: Iterable[Sequence[Any]],
        *,
        latents: Iterable[Any] = (),
        measured: Iterable[Any] | None = None,
    ) -> None:
        pairs = list(dict.fromkeys(map(as_edge, edges)))
        hidden = as_names(latents)
        mentioned = dict.fromkeys(chain.from_iterable(pairs))
        observed = tuple(name for name in mentioned if name not in hidden)
        if measured is not None:
            listed = as_names(measured)
            check_known(observed, listed, " Add it to measured= or to latents=.")
            observed = listed
        self._nodes = _shared(observed, hidden, measured is None)
        self._covariances: tuple[Edge, ...] = ()
        _refuse_cycle(pairs)
        position = {name: index for index, name in enumerate(observed + hidden)}
        self._codes = array("H", [position[name] for pair in pairs for name in pair]).tobytes()

    @property
    def measured(self) -> tuple[str, ...]:
        """The measured variables: those listed, or else those that the edges mention."""
        return self._nodes[0]

    @property
    def latents(self) -> tuple[str, ...]:
        """The hidden variables."""
        return self._nodes[1]

    @property
    def uses_every_column(self) -> bool:
        """Whether the graph was made with ``measured=None``."""
        return self._nodes[2]

    @property
    def edges(self) -> tuple[Edge, ...]:
        """The ``(cause, effect)`` pairs."""
        names = self.measured + self.latents
        ends = [names[code] for code in array("H", self._codes)]
        return tuple(zip(ends[::2], ends[1::2], strict=True))

    @property
    def covariances(self) -> tuple[Edge, ...]:
        """The edges that ``from_lavaan`` made of covariances, which a fit reports as such."""
        return self._covariances

    def children(self, name: str) -> tuple[str, ...]:
        """The direct effects of a variable."""
        return tuple(effect for cause, effect in self.edges if cause == name)

    def cpdag(self) -> CPDAG:
        """The Markov equivalence class.

        If no measured variable causes a latent, that is taken as an assumption of the model,
        and the edges from latents to measured variables stay directed.

        >>> Graph([("a", "b"), ("b", "c")]).cpdag().undirected
        (('a', 'b'), ('b', 'c'))
        """
        edges, hidden = self.edges, set(self.latents)
        across = [edge for edge in edges if (edge[0] in hidden) != (edge[1] in hidden)]
        return cpdag(edges, across if all(cause in hidden for cause, _ in across) else ())

    def atomic_covers(self) -> tuple[tuple[str, ...], ...]:
        """The groups of latents that rank constraints identify.

        A group of k needs k + 1 pure children and k + 1 further neighbours.

        >>> Graph.from_lavaan("f =~ a + b + c + d").atomic_covers()
        (('f',),)
        """
        return tuple(map(self._named, self._hierarchy().covers))

    def pure_children(self, group: Iterable[str] | str) -> tuple[str, ...]:
        """The variables whose parents all lie in ``group``, if together they have all of it."""
        names, group = self.measured + self.latents, set(as_names(group))
        check_known(group, names)
        return self._named(self._hierarchy().pure_children(as_set(map(names.index, group))))

    def hierarchy_violations(self) -> tuple[str, ...]:
        """Each condition of the hierarchical class that the graph breaks; none for a member."""
        names = self.measured + self.latents
        return tuple(found.describe(names) for found in self._hierarchy().violations())

    def skeleton(self) -> "Graph":
        """The skeleton operator: add the missing edges from covers to their pure children."""
        return self._with(self._hierarchy().skeleton().parents, self.latents)

    def minimal(self) -> "Graph":
        """The minimal operator: delete the covers that only relay an equally large one."""
        hierarchy = self._hierarchy()
        if not (pair := hierarchy.redundant()):
            return self
        kept = [name for name in self.latents if name not in self._named(pair[0])]
        return self._with(hierarchy.merged(*pair).parents, kept).minimal()

    def atomic(self) -> "Graph":
        """The atomic operator: make each cover a complete DAG inside."""
        return self._with(self._hierarchy().atomic(), self.latents)

    def dimension_bound(self) -> int:
        """SALAD's Algorithm 2, an upper bound on the ``dimension`` that fits report."""
        return self._hierarchy().dimension_bound()

    def _hierarchy(self) -> Hierarchy:
        return Hierarchy(from_matrix(self.to_adjacency()), len(self.measured))

    def _named(self, nodes: int) -> tuple[str, ...]:
        return tuple((self.measured + self.latents)[node] for node in members(nodes))

    def _with(self, parents: Parents, latents: Sequence[str]) -> "Graph":
        names = [*self.measured, *latents]
        edges = [(names[cause], names[effect]) for cause, effect in np.argwhere(as_matrix(parents))]
        return Graph(
            edges, latents=latents, measured=None if self.uses_every_column else self.measured
        )

    def to_adjacency(self, columns: Sequence[str] | None = None) -> Bool[np.ndarray, "nodes nodes"]:
        """The adjacency matrix over ``columns`` (by default ``measured``), then the latents."""
        return stack([self], self.measured if columns is None else columns)[0]

    @classmethod
    def from_adjacency(
        cls, adjacency: Bool[np.ndarray, "nodes nodes"], measured: Sequence[str]
    ) -> "Graph":
        """The graph of an adjacency matrix. Nodes past ``measured`` become L1, L2, ..."""
        prefix, count = "L", len(adjacency) - len(measured)
        while set(latents := [f"{prefix}{n + 1}" for n in range(count)]) & set(measured):
            prefix += "V"
        names = [*measured, *latents]
        edges = [(names[cause], names[effect]) for cause, effect in np.argwhere(adjacency)]
        return cls(edges, latents=latents, measured=measured)

    @classmethod
    def from_networkx(cls, graph: "nx.DiGraph", *, latents: Iterable[Any] | None = None) -> "Graph":
        """Convert a ``DiGraph``. By default the latents are the nodes with ``latent=True``."""
        if not graph.is_directed():
            raise DataError("The networkx graph is undirected; give a DiGraph.")
        if latents is None:
            latents = [node for node, latent in graph.nodes(data="latent") if latent]
        hidden = as_names(latents)
        measured = [node for node in graph if str(node) not in hidden]
        return cls(graph.edges(), latents=hidden, measured=measured)

    def to_networkx(self) -> "nx.DiGraph":
        """A ``DiGraph`` whose nodes have a boolean ``latent`` attribute."""
        import networkx as nx

        graph = nx.DiGraph()
        graph.add_nodes_from(self.measured, latent=False)
        graph.add_nodes_from(self.latents, latent=True)
        graph.add_edges_from(self.edges)
        return graph

    @classmethod
    def from_lavaan(cls, syntax: str) -> "Graph":
        """Read lavaan model syntax, with the covariances that ``sem()`` adds by default.

        >>> Graph.from_lavaan("f =~ a + b; g =~ c + d").cpdag().undirected
        (('f', 'g'),)
        """
        edges, covariances, latents, measured = lavaan.parse(syntax)
        return with_covariances(cls(edges, latents=latents, measured=measured), covariances)

    def to_lavaan(self) -> str:
        """Syntax that lavaan's ``sem()`` fits to the same likelihood."""
        return lavaan.write(self.edges, self.covariances, self.latents, self.measured)

    def to_dot(self, marks: CPDAG | None = None) -> str:
        """Graphviz source for the equivalence class, or for ``marks``: a result's ``cpdag()``."""
        arrows, lines = marks or self.cpdag()
        body = [f"{_quote(name)} [shape=box]" for name in self.measured]
        body += [f"{_quote(name)} [shape=ellipse]" for name in self.latents]
        body += [f"{_quote(cause)} -> {_quote(effect)}" for cause, effect in arrows]
        body += [f"{_quote(first)} -> {_quote(second)} [dir=none]" for first, second in lines]
        return _block("digraph", body)

    def to_dagitty(self) -> str:
        """This DAG in dagitty's syntax."""
        body = [_quote(name) for name in self.measured]
        body += [f"{_quote(name)} [latent]" for name in self.latents]
        body += [f"{_quote(cause)} -> {_quote(effect)}" for cause, effect in self.edges]
        return _block("dag", body)

    def _key(self) -> tuple[frozenset[Any], ...]:
        return frozenset(self.edges), frozenset(self.latents), frozenset(self.measured)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        measured = "" if self.uses_every_column else f", measured={list(self.measured)}"
        return f"Graph({list(self.edges)}, latents={list(self.latents)}{measured})"


def with_covariances(graph: Graph, covariances: Iterable[Edge]) -> Graph:
    """Mark the edges of a new graph that stand for covariances."""
    graph._covariances = tuple(covariances)
    return graph


def stack(graphs: Sequence[Graph], columns: Sequence[str]) -> Bool[np.ndarray, "batch nodes nodes"]:
    """Adjacency matrices over ``columns`` and then the latents, padded with isolated ones."""
    position = {name: index for index, name in enumerate(columns)}
    lookup: list[int] = []
    offsets: dict[int, int] = {}
    size = len(columns)
    for graph in {id(graph._nodes): graph for graph in graphs}.values():
        _check_columns(graph, columns, position)
        offsets[id(graph._nodes)] = len(lookup)
        lookup += map(position.__getitem__, graph.measured)
        lookup += range(len(columns), len(columns) + len(graph.latents))
        size = max(size, len(columns) + len(graph.latents))

    table = np.array(lookup, np.intp)
    adjacency = np.zeros((len(graphs), size, size), bool)
    for low in range(0, len(graphs), _STACKED_AT_ONCE):
        some = graphs[low : low + _STACKED_AT_ONCE]
        codes = [graph._codes for graph in some]
        counts = np.fromiter(map(len, codes), np.intp, len(codes)) // 4
        ends = np.frombuffer(b"".join(codes), np.uint16).astype(np.intp)
        if len(offsets) > 1:
            ends += np.repeat([offsets[id(graph._nodes)] for graph in some], 2 * counts)
        ends = table.take(ends)
        first_cell = np.repeat(np.arange(low, low + len(some)) * size**2, counts)
        adjacency.ravel()[first_cell + size * ends[::2] + ends[1::2]] = True
    return adjacency


def _check_columns(graph: Graph, columns: Sequence[str], position: dict[str, int]) -> None:
    if not graph.uses_every_column and (odd := sorted(position.keys() ^ set(graph.measured))):
        raise DataError(
            f"Scores compare only on one set of measured variables, but {listing(odd)} is in "
            "some graphs and not in others, or is not a column."
        )
    if not all(map(position.__contains__, graph.measured)):
        check_known(graph.measured, columns, " If it is hidden, list it in latents=.")
    if clashes := [name for name in graph.latents if name in position]:
        raise DataError(f"The latent {listing(clashes)} is also a column of the data. Rename one.")


@lru_cache(maxsize=4096)
def _shared(
    measured: tuple[str, ...], latents: tuple[str, ...], uses_every_column: bool
) -> tuple[tuple[str, ...], tuple[str, ...], bool]:
    """Check the names, and let graphs over the same ones share one copy of them."""
    check_distinct(measured + latents)
    if len(measured + latents) > MAX_NODES:
        raise DataError(f"The graph has {len(measured + latents):,} nodes; at most {MAX_NODES:,}.")
    return measured, latents, uses_every_column


def as_names(names: Iterable[Any]) -> tuple[str, ...]:
    """Names as strings. One string is one name."""
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def as_edge(pair: Sequence[Any]) -> Edge:
    """A pair of names as strings."""
    if isinstance(pair, str) or len(pair) != 2:
        raise DataError(f"{pair!r} is not an edge; give a list of (cause, effect) pairs.")
    return str(pair[0]), str(pair[1])


def _refuse_cycle(edges: Iterable[Edge]) -> None:
    sorter: TopologicalSorter[str] = TopologicalSorter()
    for cause, effect in edges:
        sorter.add(effect, cause)
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = " -> ".join(error.args[1])
        raise DataError(f"The graph has a cycle: {cycle}. Remove one of these edges.") from None


def _quote(name: str) -> str:
    escaped = name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def _block(keyword: str, lines: Iterable[str]) -> str:
    return keyword + " {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
