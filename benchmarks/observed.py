"""Search without latents, beside causal-learn. Its graphs are scored by jaxcd's BIC."""

import warnings
from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import pandas as pd

import jaxcd
from benchmarks import peers
from benchmarks.measure import Timing, clock, cold_and_warm, duration, isolated, print_table


def run(options: Namespace) -> None:
    """Print the table."""
    print_table(_row(*case) for case in _cases(options) if options.only in case[0])


def _cases(options: Namespace) -> Iterator[tuple[str, pd.DataFrame, str]]:
    def simulated(size: int, probability: float) -> pd.DataFrame:
        truth = jaxcd.simulate.random_dag(size, edge_probability=probability, seed=options.seed)
        return jaxcd.simulate.data(truth, 1000, seed=options.seed)

    for size in (6,) if options.quick else (12, 24):
        yield f"exact, {size} variables", simulated(size, 0.25), "exact"
    if options.data:
        for path in sorted((options.data / "reference" / "bayes").glob("*_gauss.csv")):
            yield f"greedy, {path.stem}", pd.read_csv(path), "greedy"
    else:
        yield "greedy, simulated", simulated(8 if options.quick else 50, 0.1), "greedy"


def _time(data: pd.DataFrame, method: str) -> Timing:
    return cold_and_warm(
        lambda: jaxcd.search(data, model="observed", method=method, criterion="bic").bic, 1
    )


def _row(name: str, data: pd.DataFrame, method: str) -> dict[str, object]:
    timing = isolated(_time, data, method)
    row = {
        "search": name,
        **timing.columns(),
        "causal-learn": "-",
        "ratio, cold and warm": "-",
        "BIC less theirs": "-",
    }
    if method == "greedy" or data.shape[1] <= 12:
        with warnings.catch_warnings(action="ignore"):
            seconds, adjacency = clock(lambda: _peer((data - data.mean()).to_numpy(), method))
        row["causal-learn"] = duration(seconds)
        row["ratio, cold and warm"] = f"{seconds / timing.cold:.3g}x, {seconds / timing.warm:.3g}x"
        row["BIC less theirs"] = f"{timing.result - jaxcd.score(data, adjacency[None]).bic[0]:.2f}"
    return dict(row)


def _peer(values: np.ndarray, method: str) -> np.ndarray:
    from causallearn.search.ScoreBased.ExactSearch import bic_exact_search

    if method == "exact":
        return bic_exact_search(values)[0] != 0
    return peers.extension(peers.marks(peers.METHODS["BOSS"](values), []))
