"""Simulated tables, in and out of the 1-factor class."""

import pandas as pd

import jaxcd
from testbed import candidates

KINDS = ("in the class, n = 1000", "in the class, n = 50", "noise", "cross-loadings", "no latents")


def draw(kind: str, size: int, seed: int) -> pd.DataFrame:
    """A data set of one kind."""
    graph = jaxcd.simulate.one_factor_graph(size, size // 3, seed=seed)
    if kind == "noise":
        graph = jaxcd.Graph([], measured=graph.measured)
    elif kind == "cross-loadings":
        adjacency = candidates.general(3, size, size // 3, seed)[2]
        graph = jaxcd.Graph.from_adjacency(adjacency, graph.measured)
    elif kind == "no latents":
        graph = jaxcd.simulate.random_dag(size, edge_probability=0.3, seed=seed)
    num_samples = 50 if kind.endswith("50") else 1000 if kind.endswith("1000") else 300
    return jaxcd.simulate.data(graph, num_samples, seed=seed)
