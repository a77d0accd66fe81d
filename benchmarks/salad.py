"""SALAD's experiments: both classes at five sample sizes, beside RLCD and GIN."""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pandas as pd

import jaxcd
from benchmarks import charts, peers
from benchmarks.measure import clock, duration, print_table
from jaxcd import Graph, metrics, simulate
from testbed.hierarchies import HIERARCHIES

_SIZES = (100, 300, 1000, 3000, 10_000)
CASES = ("1-factor, 10", "1-factor, 11", "cover8", "diamond8")
# The seconds that a peer may spend on a cell. GIN's tests grow as the square of n.
_ALLOWED = {"RLCD": 60, "GIN": 5}
_MOST_FOR_GIN = 300


def run(options: Namespace) -> None:
    """Print each cell's mean F1 and SHD, median warm seconds, and data sets with an answer."""
    cells: list[pd.DataFrame] = []

    def rows() -> Iterator[dict[str, object]]:
        for case in (case for case in CASES if options.only in case):
            for size in _SIZES[: 1 if options.quick else None]:
                cells.append(cell := pd.DataFrame(_records(case, size, options.seeds)))
                row = {"graph": case, "n": size, **dict.fromkeys(("exact", "continuous"), "-")}
                row |= dict.fromkeys(_ALLOWED, "-")
                for method, own in cell.groupby("method"):
                    row[method] = (
                        f"{own['F1'].mean():.3f}, {own['SHD'].mean():.1f}, "
                        f"{duration(own['seconds'].median())} ({len(own)})"
                    )
                yield {**row, "BIC no worse than the truth's": int(cell["matched"].sum())}

    print_table(rows())
    if options.plots:
        charts.save(options.plots / "salad.svg", pd.concat(cells), "n", "F1", "graph")


def design(case: str, seed: int) -> tuple[Graph, str, Callable[[Graph], Graph]]:
    """The truth, the model to search, and the form in which graphs are compared."""
    if case in HIERARCHIES:
        return HIERARCHIES[case], "hierarchical", metrics.up_to_operators
    return (
        simulate.one_factor_graph(int(case[-2:]), 3, seed=seed),
        "one_factor",
        lambda graph: graph,
    )


def _records(case: str, size: int, seeds: range) -> Iterator[dict[str, Any]]:
    spent: Counter[str] = Counter()
    for seed in seeds:
        truth, model, reduced = design(case, seed)
        data = simulate.data(truth, size, seed=seed).sample(frac=1, axis=1, random_state=seed)
        record: Any = partial(dict, graph=case, n=size, matched=False)
        for method in ("exact",) if case in HIERARCHIES else ("exact", "continuous"):
            seconds, result = clock(
                partial(jaxcd.search, data, model=model, method=method, criterion="bic")
            )
            matched = method == "exact" and result.bic < jaxcd.score(data, truth).bic[0] + 0.01
            accuracy = _accuracy([reduced(truth)], reduced(result.graph))
            yield record(method=method, seconds=seconds, matched=matched, **accuracy)
        for method, allowed in _ALLOWED.items():
            if spent[method] < allowed and (method != "GIN" or size <= _MOST_FOR_GIN):
                seconds, answer = peers.attempt(method, data, allowed)
                spent[method] += seconds  # type: ignore[assignment]
                if answer is not None:
                    found = peers.latent_graph(answer, list(data))
                    accuracy = _accuracy([truth, reduced(truth)], found)
                    yield record(method=method, seconds=seconds, **accuracy)


def _accuracy(truths: list[Graph], found: Graph) -> dict[str, float]:
    """Against whichever form of the truth is kinder."""
    return {
        "F1": max(metrics.skeleton_f1(truth, found) for truth in truths),
        "SHD": min(metrics.shd(truth, found) for truth in truths),
    }
