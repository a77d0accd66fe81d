"""Data from experiments, beside GIES on normal scores."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import jaxcd
from benchmarks import peers
from benchmarks.measure import Row, clock, print_parts
from jaxcd.graphs.equivalence import differences
from jaxcd.graphs.identification import Assumptions, identified
from testbed.experiments import perturbed


def run(options: Namespace) -> None:
    """Print the tables."""
    print_parts(options, recovery, shifts, sachs)


def recovery(options: Namespace) -> Iterator[Row]:
    """20 log-normal columns, of which 7 are set; 100 rows a condition; SHD from the true class"""
    records = []
    for seed in options.seeds:
        truth = jaxcd.simulate.random_dag(20, edge_probability=0.15, seed=seed)
        names = list(truth.measured)
        targets = np.random.default_rng(seed).permutation(names)[:7].tolist()
        known = Assumptions(targets=tuple((name,) for name in targets))
        real = peers.marks(identified(truth, known), names)
        for name, seconds, ends in _answers(perturbed(truth, targets, 100, seed, skewed=True)):
            wrong = differences(ends, real)
            records.append({"method": name, "SHD": wrong, "seconds": seconds})
    table = pd.DataFrame(records).groupby("method", as_index=False, sort=False).mean()
    yield from table.round(2).to_dict("records")


def shifts(options: Namespace) -> Iterator[Row]:
    """how often two effects are joined when half of 400 rows shift their cause by 4; fourfold"""
    truth, records = jaxcd.Graph([("cause", "first"), ("cause", "second")]), []
    for seed in range(4 * options.seeds.start, 4 * options.seeds.stop):
        data = perturbed(truth, ["cause"], 200, seed, shift=4, skewed=True)
        records.append({name: ends[1, 2] | ends[2, 1] for name, _, ends in _answers(data)})
    yield {name: f"{share:.0%}" for name, share in pd.DataFrame(records).mean().items()}


def sachs(options: Namespace) -> Iterator[Row]:
    """5,846 cells under five inhibitors, against the 17 edges of the reference; needs --data"""
    if not options.data:
        return
    data = pd.read_csv(options.data / "data" / "sachs_interventional.csv")
    edges = pd.read_csv(options.data / "data" / "sachs_graph_17.csv").to_numpy()
    real = jaxcd.Graph(edges, measured=list(data.columns[:-1])).to_adjacency()
    data = data.fillna({"target": ""})
    for name, seconds, ends in _answers(data):
        arrows, links = ends & ~ends.T, np.triu(ends | ends.T)
        yield {
            "method": name,
            "true arrows": (arrows & real).sum(),
            "reversed": (arrows & real.T).sum(),
            "true lines": (ends & ends.T & real).sum(),
            "other links": (links & ~(real | real.T)).sum(),
            "seconds": round(seconds, 1),
        }


def _search(data: pd.DataFrame) -> jaxcd.SearchResult:
    return jaxcd.search(data, model="observed", ranks=True, interventions="target")


def _answers(data: pd.DataFrame) -> Iterator[tuple[str, float, np.ndarray]]:
    """Each method's time, and its ``peers.marks``."""
    names = list(data.columns[:-1])
    seconds, posterior = clock(partial(jaxcd.sample, data, interventions="target"))
    yield (
        "sample",
        seconds,
        peers.marks(identified(posterior.median_graph(), posterior.assumed), names),
    )
    seconds, result = clock(partial(_search, data))
    yield "search, by ranks", seconds, peers.marks(result.cpdag(), names)
    yield "GIES", *clock(partial(peers.gies, data))
