"""NPN-DAG-HS's grid, beside PC, GES, LiNGAM and BOSS, raw and on normal scores.

It takes p = 20, then one cell of each larger size, then the rest, until ``--minutes`` are spent.
A method that sees only ranks gives one answer for all four marginals, so it runs once. On raw
values the marginals take turns.
"""

import json
import sys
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
_TIMED = ("Erdos-Renyi 0.15", 200)
_PEERS = ("BOSS", "PC", "GES", "LiNGAM")


def run(options: Namespace) -> None:
    """Print the means for each size and method. A late peer is not tried again on that graph."""
    deadline = time.monotonic() + 60 * options.minutes
    found: list[dict[str, Any]] = []
    late: set[tuple[str, str]] = set()
    cells = list(product(_SIZES, enumerate(_TOPOLOGIES), enumerate(_ROWS)))
    cells.sort(key=lambda cell: (cell[0] > _SIZES[0], (cell[1][1], cell[2][1]) != _TIMED))
    for seed, (size, (i, topology), (j, rows)) in product(options.seeds, cells):
        if time.monotonic() < deadline and not (options.quick and found):
            case = size, rows, topology, simulate.MARGINALS[(i + j + seed) % 4], 4 * seed + j
            for record in _records(*case, late, options.sweeps):
                print(json.dumps(record, default=float), file=sys.stderr, flush=True)
                found.append(record)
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
        timed = ranked[(ranked["topology"] == _TIMED[0]) & (ranked["n"] == _TIMED[1])]
        charts.save(options.plots / "npn_time.svg", timed, "p", "seconds", "topology", log=True)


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
    size: int,
    rows: int,
    topology: str,
    marginal: str,
    seed: int,
    late: set[tuple[str, str]],
    sweeps: int | None,
) -> Iterator[dict[str, Any]]:
    truth = simulate.random_dag(size, seed=seed, **_TOPOLOGIES[topology])
    data = simulate.copula_data(truth, rows, marginal=marginal, seed=seed)
    seconds, posterior = clock(partial(jaxcd.sample, data, max_sweeps=sweeps))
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
