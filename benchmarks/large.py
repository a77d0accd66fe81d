"""DAGs without latents on many columns: beside FLOP, at the size limit, and with few rows."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import jaxcd
from benchmarks import peers
from benchmarks.measure import Row, clock, duration, gigabytes, isolated, print_parts
from testbed.experiments import wide_pairs


def run(options: Namespace) -> None:
    """Print the tables."""
    print_parts(options, flop, defaults, thousand, wide)


def flop(options: Namespace) -> Iterator[Row]:
    """the plain BIC beside FLOP's with 20 restarts, warm, at n = 1,000; needs --flop"""
    cases = [(50, 4, 5), (50, 8, 5), (100, 4, 3), (200, 4, 1), (500, 4, 1)]
    for size, degree, count in cases[: 1 if options.quick else None]:
        runs = []
        for seed in options.seeds[:count]:
            data = _simulated(size, degree, seed)[1]
            search = partial(jaxcd.search, data, model="observed", criterion="bic")
            search()
            (ours, result), (theirs, dag) = clock(search), peers.flop(data, 1.0, options.flop)
            runs.append([ours, theirs, result.bic - jaxcd.score(data, dag[None]).bic[0]])
        own, other, excess = np.transpose(runs)
        yield {
            "variables": size,
            "degree": degree,
            "jaxcd": duration(own.mean()),
            "FLOP": duration(other.mean()),
            "time over FLOP's": f"{own.sum() / other.sum():.2f}",
            "BIC less FLOP's": ", ".join(f"{value:.1f}" for value in excess),
        }


def defaults(options: Namespace) -> Iterator[Row]:
    """mean skeleton errors at each one's default penalty, at degree 4; needs --flop"""
    for size in (20,) if options.quick else (20, 50, 100):
        runs = []
        for seed in options.seeds[:5]:
            truth, data = _simulated(size, 4, seed)
            ours = jaxcd.search(data, model="observed").graph.to_adjacency()
            runs.append(
                [
                    peers.skeleton_errors(truth, dag)
                    for dag in (ours, peers.flop(data, 2, options.flop)[1])
                ]
            )
        yield {"variables": size, **dict(zip(("jaxcd", "FLOP"), np.mean(runs, 0), strict=True))}


def thousand(options: Namespace) -> Iterator[Row]:
    """a cold default search at degree 4 and n = 1,000"""
    yield isolated(_cold, *_simulated(40 if options.quick else 1000, 4, options.seed))


def wide(options: Namespace) -> Iterator[Row]:
    """44 rows by 500 columns of noise, of which 10 pairs are correlated 0.95"""
    runs = []
    for seed in options.seeds:
        pairs, data = wide_pairs(44, 500, 10, seed)
        seconds, result = clock(partial(jaxcd.search, data, model="observed"))
        found = set(map(frozenset, result.graph.edges))
        runs.append([len(found & pairs), len(found - pairs), seconds])
    true, false, times = np.transpose(runs)
    yield {
        "fewest found": int(true.min()),
        "false, mean and most": f"{false.mean():.1f}, {false.max():.0f}",
        "median time": duration(float(np.median(times))),
    }


def _simulated(size: int, degree: int, seed: int) -> tuple[np.ndarray, pd.DataFrame]:
    truth = jaxcd.simulate.random_dag(size, edge_probability=degree / (size - 1), seed=seed)
    return truth.to_adjacency(), jaxcd.simulate.copula_data(truth, 1000, seed=seed)


def _cold(truth: np.ndarray, data: pd.DataFrame) -> Row:
    seconds, result = clock(partial(jaxcd.search, data, model="observed"))
    return {
        "edges": truth.sum(),
        "cold": duration(seconds),
        "peak": f"{gigabytes():.2f} GB",
        "skeleton errors": peers.skeleton_errors(truth, result.graph.to_adjacency()),
    }
