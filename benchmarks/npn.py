"""NPN-DAG-HS's grid, beside PC, GES, LiNGAM and BOSS, raw and on normal scores.

It goes from small to large until ``--minutes`` are spent. A method that sees only ranks gives one
answer for all four marginals, so it runs once. On raw values the marginals take turns.
"""

import time
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

import jaxcd
from benchmarks import charts, peers
from benchmarks.measure import clock, duration, print_table
from jaxcd import Graph, metrics, simulate
from jaxcd.columns import normal_scores

_SIZES, _ROWS = (20, 30, 50, 100), (100, 200, 300, 500)
_TOPOLOGIES: dict[str, dict[str, Any]] = {
    "Erdos-Renyi 0.15": {"edge_probability": 0.15},
    "Erdos-Renyi 0.25": {"edge_probability": 0.25},
    "hub": {"topology": "hub"},
    "Barabasi-Albert": {"topology": "barabasi_albert"},
}
_PEERS = ("BOSS", "PC", "GES", "LiNGAM")


def run(options: Namespace) -> None:
    """Print the means for each size and method. A late peer is not tried again on that graph."""
    deadline = time.monotonic() + 60 * options.minutes
    found: list[dict[str, Any]] = []
    late: set[tuple[str, str]] = set()
    for size, seed in product(_SIZES, options.seeds):
        for (i, topology), (j, rows) in product(enumerate(_TOPOLOGIES), enumerate(_ROWS)):
            if time.monotonic() < deadline and not (options.quick and found):
                marginal = simulate.MARGINALS[(i + j + seed) % 4]
                found += _records(size, rows, topology, marginal, 4 * seed + j, late)
    records = pd.DataFrame(found)
    print_table(
        {
            "p": size,
            "method": method,
            "data sets": len(own),
            **{name: f"{own[name].mean():.2f}" for name in ("SHD", "MCC", "FDR")},
            "jaxcd's SHD on those": f"{own['ours'].mean():.2f}",
            "median time": duration(own["seconds"].median()),
            "converged": int(own["converged"].sum()) if method == "jaxcd" else "-",
        }
        for (size, method), own in records.groupby(["p", "method"], sort=False)
    )
    if options.plots:
        ranked = records[~records["method"].str.endswith("raw")]
        charts.save(options.plots / "npn.svg", ranked[ranked["p"] == 20], "n", "SHD", "topology")
        charts.save(options.plots / "npn_time.svg", ranked, "p", "seconds", "topology", log=True)


def on_normal_scores(data: pd.DataFrame) -> pd.DataFrame:
    """The table that a Gaussian method needs."""
    return pd.DataFrame(normal_scores(data.to_numpy()), columns=data.columns)


def errors(truth: Graph, answer: Any) -> dict[str, float]:
    """The SHD between equivalence classes, and the errors, MCC and FDR of the skeleton."""
    names = list(truth.measured)
    true, marks = peers.marks(truth, names), peers.marks(answer, names)
    skeleton = Graph.from_adjacency(np.triu(marks | marks.T), names)
    return {
        "SHD": np.triu((true != marks) | (true != marks).T).sum(),
        "skeleton": np.triu((true | true.T) != (marks | marks.T)).sum(),
        "MCC": metrics.mcc(truth, skeleton),
        "FDR": metrics.fdr(truth, skeleton),
    }


def _records(
    size: int, rows: int, topology: str, marginal: str, seed: int, late: set[tuple[str, str]]
) -> Iterator[dict[str, Any]]:
    truth = simulate.random_dag(size, seed=seed, **_TOPOLOGIES[topology])
    data = simulate.copula_data(truth, rows, marginal=marginal, seed=seed)
    seconds, posterior = clock(partial(jaxcd.sample, data))
    ours = errors(truth, posterior.median_graph())
    record: Any = partial(dict, p=size, n=rows, topology=topology, ours=ours["SHD"])
    yield record(method="jaxcd", seconds=seconds, converged=posterior.converged, **ours)
    for peer, (form, table) in product(_PEERS, {"": on_normal_scores(data), ", raw": data}.items()):
        if (peer + form, topology) not in late:
            seconds, answer = peers.attempt(peer, table, size / 2)
            if answer is None:
                late.add((peer + form, topology))
            else:
                yield record(method=peer + form, seconds=seconds, **errors(truth, answer))
