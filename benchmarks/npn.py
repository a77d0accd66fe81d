"""NPN-DAG-HS's grid, beside PC, GES, LiNGAM and BOSS, raw and on normal scores.

It takes p = 20, then one cell of each larger size, then the rest, until ``--minutes`` are spent.
A method that sees only ranks gives one answer for all four marginals, so it runs once. On raw
values the marginals take turns.
"""

import json
import time
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import pandas as pd

import jaxcd
from benchmarks import charts, peers
from benchmarks.measure import clock, duration, print_table
from jaxcd import simulate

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
    """Print the means for each size and method."""
    deadline = time.monotonic() + 60 * options.minutes
    log = options.records
    found = list(map(json.loads, log.read_text().splitlines())) if log and log.exists() else []
    cells = list(product(_SIZES, enumerate(_TOPOLOGIES), enumerate(_ROWS)))
    cells.sort(key=lambda cell: (cell[0] > _SIZES[0], (cell[1][1], cell[2][1]) != _TIMED))
    for seed, (size, (i, topology), (j, rows)) in product(options.seeds, cells):
        if time.monotonic() < deadline and not (options.quick and found):
            cell = {"p": size, "n": rows, "topology": topology, "seed": 4 * seed + j}
            marginal = simulate.MARGINALS[(i + j + seed) % 4]
            for record in _records(cell, marginal, found, options.sweeps):
                found.append(cell | record)
                if log:
                    with log.open("a") as stream:
                        print(json.dumps(found[-1], default=float), file=stream)
    records = pd.DataFrame(found).dropna(subset="SHD")
    ours = records["SHD"].where(records["method"] == "jaxcd")
    records["ours"] = ours.groupby(
        [records[key] for key in ("p", "n", "topology", "seed")]
    ).transform("max")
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
        # A mean over the topologies is drawn only where a method finished them all.
        whole = ranked.groupby(["p", "n", "method"])["topology"].transform("nunique")
        means = ranked[whole == len(_TOPOLOGIES)].assign(size=ranked["p"].map("p = {}".format))
        charts.save(options.plots / "npn.svg", means, "n", "SHD", "size", log=True)
        timed = ranked[(ranked["topology"] == _TIMED[0]) & (ranked["n"] == _TIMED[1])]
        charts.save(options.plots / "npn_time.svg", timed, "p", "seconds", "topology", log=True)


def _records(
    cell: dict[str, Any], marginal: str, found: list[dict[str, Any]], sweeps: int | None
) -> Iterator[dict[str, Any]]:
    """Each method not yet run on a cell. A late peer skips that topology from that size up."""
    size, topology, seed = cell["p"], cell["topology"], cell["seed"]
    done = {record["method"] for record in found if cell.items() <= record.items()}
    done |= {
        record["method"]
        for record in found
        if "SHD" not in record and record["topology"] == topology and record["p"] <= size
    }
    truth = simulate.random_dag(size, seed=seed, **_TOPOLOGIES[topology])
    data = simulate.copula_data(truth, cell["n"], marginal=marginal, seed=seed)
    if "jaxcd" not in done:
        seconds, posterior = clock(partial(jaxcd.sample, data, max_sweeps=sweeps))
        ours = peers.errors(truth, posterior.median_graph())
        yield {"method": "jaxcd", "seconds": seconds, "converged": posterior.converged, **ours}
    for peer, (form, table) in product(
        _PEERS, {"": peers.on_normal_scores(data), ", raw": data}.items()
    ):
        if peer + form not in done:
            seconds, answer = peers.attempt(peer, table, size / 2)
            theirs = {} if answer is None else peers.errors(truth, answer)
            yield {"method": peer + form, "seconds": seconds, **theirs}
