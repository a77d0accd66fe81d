"""The relaxation by itself: rounding and refitting, with no discrete search after it."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import pandas as pd

import jaxcd
from benchmarks.measure import clock, duration, gigabytes, isolated, print_table

_CASES = [(10, 3, 1000), (11, 3, 1000), (10, 3, 100), (11, 3, 100), (30, 6, 1000)]


def run(options: Namespace) -> None:
    """Print the table. The reference is exact search, or local search at 30 variables."""
    cases = [c for c in _CASES[: 1 if options.quick else None] if options.only in str(c)]
    print_table(row for case in cases for row in isolated(_rows, *case, options.seeds))


def _rows(measured: int, latents: int, size: int, seeds: range) -> list[dict[str, object]]:
    table = pd.DataFrame(_records(measured, latents, size, seeds))
    best = table[table["method"] == "reference"].set_index("seed")["bic"]
    return [
        {
            "m, k, n": f"{measured}, {latents}, {size}",
            "method": method,
            "at the reference's BIC": f"{(own.set_index('seed')['bic'] < best + 0.01).sum()}",
            "F1": f"{own['F1'].mean():.3f}",
            "F1, latent edges": f"{own['latent'].mean():.3f}",
            "first call": duration(own["seconds"].iloc[0]),
            "median": duration(own["seconds"].median()),
            "peak": f"{gigabytes():.2f} GB",
        }
        for method, own in table.groupby("method", sort=False)
    ]


def _records(measured: int, latents: int, size: int, seeds: range) -> Iterator[dict[str, object]]:
    methods: dict[str, dict] = {
        "continuous": {"method": "continuous"},
        "no steps": {"method": "continuous", "steps": 0},
        "reference": {"method": "exact" if measured < 30 else "greedy"},
    }

    def search(seed: int, options: dict) -> tuple:
        truth = jaxcd.simulate.one_factor_graph(measured, latents, seed=seed)
        return truth, jaxcd.search(
            jaxcd.simulate.data(truth, size, seed=seed), criterion="bic", **options
        )

    for seed in seeds:
        for method, options in methods.items():
            seconds, (truth, result) = clock(partial(search, seed, options))
            f1 = partial(jaxcd.metrics.skeleton_f1, truth, result.graph)
            figures = {"bic": result.bic, "F1": f1(), "latent": f1(latent_only=True)}
            yield {"method": method, "seed": seed, "seconds": seconds, **figures}
