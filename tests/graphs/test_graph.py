import pickle
from collections import defaultdict
from itertools import combinations

import numpy as np
import pytest

from jaxcd import DataError, Graph, simulate
from jaxcd.graphs import bitsets
from testbed import candidates


def test_cpdag_is_what_the_members_of_a_class_share():
    dags = np.unique(candidates.observed(40_000, 4, 0, 0.6), axis=0)
    assert len(dags) == 543
    classes = defaultdict(list)
    for dag in dags:
        linked = dag | dag.T
        colliders = frozenset(
            (a, b, c)
            for c in range(4)
            for a, b in combinations(np.flatnonzero(dag[:, c]), 2)
            if not linked[a, b]
        )
        classes[linked.tobytes(), colliders].append(Graph.from_adjacency(dag, list("abcd")))
    assert len(classes) == 185
    for members in classes.values():
        common = set.intersection(*(set(graph.edges) for graph in members))
        for graph in members:
            assert set(graph.cpdag().directed) == common
            assert len(graph.cpdag().undirected) == len(graph.edges) - len(common)


def test_loadings_are_directed_and_a_latent_chain_is_not(three_factors):
    directed, undirected = three_factors.cpdag()
    assert len(directed) == 9 and undirected == (("a", "b"), ("a", "c"), ("b", "c"))


def test_round_trips(three_factors):
    names = {"latents": ["a", "b", "c"], "measured": [*three_factors.measured, "z"]}
    graph = Graph(three_factors.edges, **names)
    assert Graph.from_networkx(graph.to_networkx()) == graph == pickle.loads(pickle.dumps(graph))
    assert (
        len({graph, Graph(graph.edges[::-1], latents=graph.latents, measured=graph.measured)}) == 1
    )
    with pytest.raises(AttributeError):
        graph.edges = ()


def test_names_stay_text_and_latents_avoid_columns():
    graph = Graph.from_adjacency(np.array([[0, 0, 0], [0, 0, 0], [1, 1, 0]]), ["L1", 'a" -> "b\\'])
    assert graph.latents == ("LV1",)
    assert '"LV1" -> "a\\" -> \\"b\\\\"' in graph.to_dot()
    assert '"LV1" [latent]' in graph.to_dagitty()


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        ([("a", "b"), ("b", "c"), ("c", "a")], {}, "cycle: b -> c -> a -> b"),
        ([("a", "a")], {}, "cycle: a -> a"),
        ([("a", "b")], {"measured": ["a"]}, "Unknown name 'b'"),
        ([("a", "b")], {"measured": ["a", "b"], "latents": ["a"]}, "Duplicate name 'a'"),
        (("ab", "cd"), {}, "not an edge"),
    ],
)
def test_bad_graphs_name_the_cause(edges, options, message):
    with pytest.raises(DataError, match=message):
        Graph(edges, **options)


@pytest.mark.parametrize("seed", range(5))
def test_a_walk_by_covered_edges_stays_in_the_class(seed):
    graph = simulate.random_dag(8, edge_probability=0.4, seed=seed)
    parents, units = bitsets.from_matrix(graph.to_adjacency()), [1 << n for n in range(8)]
    walks = {bitsets.equivalent(parents, units, np.random.default_rng(n)) for n in range(10)}
    others = [Graph.from_adjacency(bitsets.as_matrix(walk), graph.measured) for walk in walks]
    assert {other.cpdag() for other in others} == {graph.cpdag()}
    assert (len(walks) > 1) == bool(graph.cpdag().undirected)


def test_covariances_in_every_form():
    graph = Graph([("a", "b"), ("c", "d")], covariances=[("d", "b")])
    assert graph.covariances == (("b", "d"),) and len(graph.edges) == 2
    assert graph.cpdag() == ((("a", "b"), ("c", "d")), ())
    assert '"b" <-> "d"' in graph.to_dagitty() and '"b" -> "d" [dir=both]' in graph.to_dot()
    adjacency, covariances = graph.to_arrays(list("abcd"))
    assert adjacency.sum() == 2 and np.argwhere(covariances).tolist() == [[1, 3], [3, 1]]
    with pytest.raises(DataError, match="covariance of 'b', 'd'"):
        graph.to_adjacency()
    with pytest.raises(DataError, match="fixed or equal"):
        Graph.from_lavaan("y ~ k*a + k*b").to_arrays()
    pair = Graph([], covariances=[("a", "b")])
    assert pair.to_adjacency().sum() == 1 and pair.to_dot().count("->") == 1
