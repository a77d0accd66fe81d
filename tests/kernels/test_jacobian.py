from functools import partial

import jax
import numpy as np
import pytest

from jaxcd import Graph, kernels
from testbed import candidates, reference


def build(text):
    """A graph from 'A,B>x,y' rules, where capitals are latent."""
    rules = [rule.split(">") for rule in text.split()]
    edges = [(a, b) for left, right in rules for a in left.split(",") for b in right.split(",")]
    return Graph(edges, latents=sorted({n for edge in edges for n in edge if n.isupper()}))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A>a,b", 3),
        ("A>a,b,c,B,C B,C>d,e,f,g,h", 22),
        ("A>B,C,a,b B>D,c,d C>D,e,f D>g,h", 20),
        ("A>B,C,k,l B>D,E,m C>F,G,n D,E>a,b,c,d,e F,G>f,g,h,i,j", 42),
        ("A>B,C,D,E B,C>a,b,c,d,e D,E>f,g,h,i,j", 31),
    ],
)
def test_known_dimensions(text, expected):
    graph = build(text)
    assert kernels.dimension(graph.to_adjacency(), len(graph.measured)) == expected


def numerical_rank(adjacency, measured, generator):
    nodes = len(adjacency)

    def moments(vector):
        weights = np.zeros((nodes, nodes), complex)
        weights[adjacency] = vector[nodes:]
        return reference.implied(weights, vector[:nodes], measured).ravel()

    point = generator.uniform(0.5, 1, nodes + adjacency.sum())
    jacobian = [moments(point + 1e-20j * step).imag * 1e20 for step in np.eye(len(point))]
    return np.linalg.matrix_rank(np.array(jacobian), rtol=1e-11)


def test_random_graphs_match_a_floating_point_rank(generator):
    graphs = np.concatenate([candidates.observed(100, 9, 0, p) for p in (0.15, 0.3, 0.6)])
    found = jax.vmap(partial(kernels.dimension, num_measured=6))(graphs)
    assert found.tolist() == [numerical_rank(graph, 6, generator) for graph in graphs]


def test_too_many_edges_are_flagged():
    adjacency = build("A>a,b,c").to_adjacency()
    assert kernels.dimension(adjacency, 3, max_edges=3) == 6
    assert kernels.dimension(adjacency, 3, max_edges=2) == -1
