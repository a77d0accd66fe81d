"""Whether branch and bound returns what exhaustive search does."""

from argparse import Namespace
from collections import defaultdict

import numpy as np
import pandas as pd

import jaxcd
from benchmarks import candidates
from benchmarks.measure import print_table

KINDS = ("in the class, n = 1000", "in the class, n = 50", "noise", "cross-loadings", "no latents")
# Five data sets, one of each kind, for every entry.
_SIZES = [6] * 4 + [7] * 4 + [8] * 5 + [9] * 23 + [10] * 3 + [11]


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


def run(options: Namespace) -> None:
    """Print the table."""
    outcomes = defaultdict(list)
    for index, size in enumerate(_SIZES[: 1 if options.quick else None]):
        for number, kind in enumerate(KINDS):
            data = draw(kind, size, options.seed + len(KINDS) * index + number)
            exact, every = (
                jaxcd.search(data, method=name, criterion="bic") for name in ("exact", "exhaustive")
            )
            outcomes[kind].append((exact.exact, exact.bic - every.bic))
    print_table(
        {
            "data": kind,
            "data sets": len(rows),
            "proven": sum(proven for proven, _ in rows),
            "same BIC to 0.002": sum(abs(lag) < 0.002 for _, lag in rows),
            "exact less exhaustive": "{:.4f} to {:.4f}".format(
                *np.percentile([lag for _, lag in rows], [0, 100])
            ),
        }
        for kind, rows in outcomes.items()
    )
