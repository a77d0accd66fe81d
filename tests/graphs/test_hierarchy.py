import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxcd
from jaxcd import metrics, simulate
from testbed.hierarchies import HIERARCHIES, hierarchy

COVER8 = HIERARCHIES["cover8"]


@pytest.mark.parametrize(("name", "dimension"), [("cover8", 22), ("diamond8", 20), ("tree14", 42)])
def test_the_named_graphs_are_members_that_the_operators_keep(name, dimension):
    graph = HIERARCHIES[name]
    assert graph.hierarchy_violations() == () and graph.skeleton().minimal() == graph
    assert graph.dimension_bound() == dimension


def test_algorithm_2_can_exceed_the_dimension():
    graph = hierarchy(("L1", "L2 L3 L4 L5"), ("L2 L3", "a b c d e"), ("L4 L5", "f g h i j"))
    assert graph.dimension_bound() == 32
    assert jaxcd.kernels.dimension(graph.to_adjacency(), 10) == 31


def test_covers_and_pure_children():
    assert COVER8.atomic_covers() == (("L1",), ("L2", "L3"))
    assert COVER8.pure_children(["L2", "L3"]) == ("X4", "X5", "X6", "X7", "X8")
    assert COVER8.pure_children("L2") == ()
    assert set(COVER8.atomic().edges) - set(COVER8.edges) == {("L2", "L3")}


def test_skeleton_adds_missing_loadings_and_minimal_removes_a_relay():
    sparse = jaxcd.Graph(set(COVER8.edges) - {("L3", "X4")}, latents=COVER8.latents)
    assert sparse.skeleton() == COVER8
    below = ("E F G", "e f g h i j k l")
    relayed = hierarchy(("A", "B a b c"), ("B", "E F G"), below)
    assert relayed.minimal() == hierarchy(("A", "E F G a b c"), below)


@pytest.mark.parametrize(
    ("families", "condition"),
    [
        ([("F", "a b c")], "cover"),
        ([("F", "a b c d G H"), ("G", "e f g H"), ("H", "i j k")], "triangle"),
        ([("F", "a b c d x"), ("G", "e f g h x")], "colliders"),
    ],
)
def test_a_violation_is_named(families, condition):
    assert hierarchy(*families).hierarchy_violations()[0].startswith(f"{condition}: ")


@given(st.integers(0, 10**6), st.integers(2, 6))
def test_random_members_stay_members_under_relabelling(seed, latents):
    graph = simulate.hierarchical_graph(3 * latents + 1, latents, seed=seed)
    mirrored = jaxcd.Graph(
        graph.edges[::-1], latents=graph.latents[::-1], measured=graph.measured[::-1]
    )
    assert mirrored.hierarchy_violations() == () and mirrored.skeleton().minimal() == graph
    assert metrics.shd(*map(metrics.up_to_operators, (graph, mirrored))) == 0
