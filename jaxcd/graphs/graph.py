"""A model as a graph over named variables: paths, covariances and constraints."""

from array import array
from collections.abc import Iterable, Sequence
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool

from jaxcd.errors import DataError, check_distinct, check_known, listing
from jaxcd.graphs import exports, lavaan
from jaxcd.graphs.bitsets import Parents, as_matrix, as_set, from_matrix, members
from jaxcd.graphs.constraints import Constraints
from jaxcd.graphs.equivalence import CPDAG, Edge, cpdag
from jaxcd.graphs.hierarchy import Hierarchy
from jaxcd_kernels.dag import mixed

if TYPE_CHECKING:
    import networkx as nx

MAX_NODES = 2000
_FREE = Constraints()
# Few enough that their edges stay in the processor's cache.
_STACKED_AT_ONCE = 512


class Graph:
    """An immutable DAG of ``(cause, effect)`` pairs, some of whose noises may covary.

    With ``measured=None`` the graph is scored on every column of the data, and a column that
    it does not mention is independent of the rest. Otherwise it is scored on those columns.

    >>> graph = Graph([("g", "x1"), ("g", "x2"), ("g", "x3")], latents=["g"])
    >>> graph.measured
    ('x1', 'x2', 'x3')
    """

    # Pairs are held as 16-bit positions, so that a million graphs fit in memory and become one
    # array without a Python loop over their edges.
    __slots__ = ("_codes", "_constraints", "_covarying", "_nodes")

    def __init__(
        self,
        edges: Iterable[Sequence[Any]],
        *,
        latents: Iterable[Any] = (),
        measured: Iterable[Any] | None = None,
        covariances: Iterable[Sequence[Any]] = (),
        constraints: Constraints = _FREE,
    ) -> None:
        pairs, covarying = list(dict.fromkeys(map(as_edge, edges))), list(map(as_edge, covariances))
        hidden = as_names(latents)
        mentioned = dict.fromkeys(chain.from_iterable(pairs + covarying))
        observed = tuple(name for name in mentioned if name not in hidden)
        if measured is not None:
            listed = as_names(measured)
            check_known(observed, listed, " Add it to measured= or to latents=.")
            observed = listed
        self._nodes, self._constraints = _shared(observed, hidden, measured is None), constraints
        _refuse_cycle(pairs)
        if own := [first for first, second in covarying if first == second]:
            raise DataError(f"{own[0]!r} covaries with itself. Every variance is free already.")
        position = {name: index for index, name in enumerate(observed + hidden)}
        self._codes = array("H", [position[name] for pair in pairs for name in pair]).tobytes()
        ends = {tuple(sorted(map(position.__getitem__, pair))) for pair in covarying}
        self._covarying = array("H", chain.from_iterable(sorted(ends))).tobytes()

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
        return self._pairs(self._codes)

    @property
    def covariances(self) -> tuple[Edge, ...]:
        """The pairs whose noises covary."""
        return self._pairs(self._covarying)

    @property
    def constraints(self) -> Constraints:
        """The fixed values, labels, starts and definitions that lavaan syntax gave."""
        return self._constraints

    @property
    def is_constrained(self) -> bool:
        """Whether fixed or equal parameters restrict the likelihood."""
        return self._constraints is not _FREE and self._constraints.bind(self.latents)

    def _pairs(self, codes: bytes) -> tuple[Edge, ...]:
        names = self.measured + self.latents
        ends = [names[code] for code in array("H", codes)]
        return tuple(zip(ends[::2], ends[1::2], strict=True))

    def children(self, name: str) -> tuple[str, ...]:
        """The direct effects of a variable."""
        return tuple(effect for cause, effect in self.edges if cause == name)

    def items(self, latent: str) -> tuple[str, ...]:
        """The measured variables that load on a latent, without those regressed on it by ``~``."""
        others = {*self.latents, *(b for a, b in self._constraints.outcomes if a == latent)}
        return tuple(name for name in self.children(latent) if name not in others)

    def cpdag(self) -> CPDAG:
        """The Markov equivalence class.

        If no measured variable causes a latent, that is taken as an assumption of the model,
        and the edges from latents to measured variables stay directed. A covariance that an edge
        could replace counts as that edge, and any other as a hidden common cause.

        >>> Graph([("a", "b"), ("b", "c")]).cpdag().undirected
        (('a', 'b'), ('b', 'c'))
        """
        (edges, rest), hidden = self.absorbed(), set(self.latents)
        across = [edge for edge in edges if (edge[0] in hidden) != (edge[1] in hidden)]
        return cpdag(edges, across if all(cause in hidden for cause, _ in across) else (), rest)

    def absorbed(self) -> tuple[tuple[Edge, ...], tuple[Edge, ...]]:
        """The edges, with one for each covariance that an edge can replace, and the rest."""
        if not self._covarying:
            return self.edges, ()
        names, (dag, rest) = (
            self.measured + self.latents,
            mixed.absorbed(*stack([self], self.measured)),
        )
        return _named_pairs(dag[0], names), _named_pairs(np.triu(rest[0]), names)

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
        edges = _named_pairs(as_matrix(parents), [*self.measured, *latents])
        return Graph(
            edges, latents=latents, measured=None if self.uses_every_column else self.measured
        )

    def to_arrays(self, columns: Sequence[str] | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The adjacency matrix, and the symmetric one of the covariances.

        The nodes are ``columns``, by default ``measured``, and then the latents.
        """
        if self.is_constrained:
            raise DataError(
                "The graph has fixed or equal parameters, or a single indicator, which no array "
                "can hold. Pass the Graph itself to fit or score."
            )
        adjacency, covariances = stack([self], self.measured if columns is None else columns)
        return adjacency[0], covariances[0]

    def to_adjacency(self, columns: Sequence[str] | None = None) -> Bool[np.ndarray, "nodes nodes"]:
        """A DAG with the same likelihood, over the nodes of ``to_arrays``."""
        adjacency, covariances = self.to_arrays(columns)
        if self._covarying:
            adjacency, rest = mixed.absorbed(adjacency, covariances)
            if rest.any():
                raise DataError(
                    f"No edge can replace the covariance of {listing(self.absorbed()[1][0])}. Use "
                    "to_arrays, which gives the covariances too."
                )
        return adjacency

    @classmethod
    def from_adjacency(
        cls,
        adjacency: Bool[np.ndarray, "nodes nodes"],
        measured: Sequence[str],
        *,
        covariances: Bool[np.ndarray, "nodes nodes"] | None = None,
    ) -> "Graph":
        """The graph of an adjacency matrix. Nodes past ``measured`` become L1, L2, ..."""
        prefix, count = "L", len(adjacency) - len(measured)
        while set(latents := [f"{prefix}{n + 1}" for n in range(count)]) & set(measured):
            prefix += "V"
        names = [*measured, *latents]
        pairs = () if covariances is None else _named_pairs(covariances, names)
        edges = _named_pairs(adjacency, names)
        return cls(edges, latents=latents, measured=measured, covariances=pairs)

    @classmethod
    def from_networkx(cls, graph: "nx.DiGraph", *, latents: Iterable[Any] | None = None) -> "Graph":
        """Convert a ``DiGraph``. By default the latents are the nodes with ``latent=True``."""
        if not graph.is_directed():
            raise DataError("The networkx graph is undirected; give a DiGraph.")
        if latents is None:
            latents = [node for node, latent in graph.nodes(data="latent") if latent]
        hidden = as_names(latents)
        measured = [node for node in graph if str(node) not in hidden]
        rest = {
            key: graph.graph[key] for key in ("covariances", "constraints") if key in graph.graph
        }
        return cls(graph.edges(), latents=hidden, measured=measured, **rest)

    def to_networkx(self) -> "nx.DiGraph":
        """A ``DiGraph`` whose nodes have ``latent``, and whose ``graph`` has ``covariances``."""
        import networkx as nx

        graph = nx.DiGraph(covariances=self.covariances)
        if self._constraints != _FREE:
            graph.graph["constraints"] = self._constraints
        graph.add_nodes_from(self.measured, latent=False)
        graph.add_nodes_from(self.latents, latent=True)
        graph.add_edges_from(self.edges)
        return graph

    @classmethod
    def from_lavaan(cls, syntax: str) -> "Graph":
        """Read lavaan model syntax, with the covariances that ``sem()`` adds by default.

        >>> Graph.from_lavaan("f =~ a + b; g =~ c + d").covariances
        (('f', 'g'),)
        """
        return cls(**lavaan.parse(syntax)._asdict())

    def to_lavaan(self) -> str:
        """Syntax that lavaan's ``sem()`` fits to the same likelihood."""
        return exports.to_lavaan(self._model())

    def to_dot(self, marks: CPDAG | None = None) -> str:
        """Graphviz source for the equivalence class, or for ``marks``: a result's ``cpdag()``."""
        return exports.to_dot(self._model(), marks or self.cpdag())

    def to_dagitty(self) -> str:
        """This graph in dagitty's syntax."""
        return exports.to_dagitty(self._model())

    def _model(self) -> lavaan.Model:
        return lavaan.Model(*(getattr(self, name) for name in lavaan.Model._fields))

    def _key(self) -> tuple[Any, ...]:
        sets = (self.edges, map(frozenset, self.covariances), self.latents, self.measured)
        return (
            *map(frozenset, sets),
            self.uses_every_column,
            self._constraints.meaning(self.latents),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        if self._constraints.meaning(self.latents):
            return f"Graph.from_lavaan({self.to_lavaan()!r})"
        measured = "" if self.uses_every_column else f", measured={list(self.measured)}"
        pairs = f", covariances={list(self.covariances)}" * bool(self._covarying)
        return f"Graph({list(self.edges)}, latents={list(self.latents)}{measured}{pairs})"


def stack(graphs: Sequence[Graph], columns: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """``to_arrays`` for each graph, padded with isolated latents, and without the constraints."""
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

    def matrices(pairs: list[bytes]) -> np.ndarray:
        result = np.zeros((len(graphs), size, size), bool)
        for low in range(0, len(graphs), _STACKED_AT_ONCE):
            some, codes = graphs[low : low + _STACKED_AT_ONCE], pairs[low : low + _STACKED_AT_ONCE]
            counts = np.fromiter(map(len, codes), np.intp, len(codes)) // 4
            ends = np.frombuffer(b"".join(codes), np.uint16).astype(np.intp)
            if len(offsets) > 1:
                ends += np.repeat([offsets[id(graph._nodes)] for graph in some], 2 * counts)
            ends = table.take(ends)
            first_cell = np.repeat(np.arange(low, low + len(some)) * size**2, counts)
            result.ravel()[first_cell + size * ends[::2] + ends[1::2]] = True
        return result

    adjacency = matrices([graph._codes for graph in graphs])
    if not any(covarying := [graph._covarying for graph in graphs]):
        return adjacency, np.zeros(adjacency.shape, bool)
    upper = matrices(covarying)
    return adjacency, upper | upper.swapaxes(1, 2)


def _named_pairs(matrix: np.ndarray, names: Sequence[str]) -> tuple[Edge, ...]:
    return tuple((names[first], names[second]) for first, second in np.argwhere(matrix).tolist())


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
