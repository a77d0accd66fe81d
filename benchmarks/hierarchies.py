"""Hierarchical search: recovery, agreement, cold times, and the textbook models."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np

import jaxcd
from benchmarks import outside
from benchmarks.measure import (
    Row,
    clock,
    duration,
    gigabytes,
    isolated,
    print_parts,
    search_columns,
)

_RANDOM = [(8, 2), (8, 3), (8, 4), (9, 3), (9, 4), (10, 3), (10, 4), (10, 5), (12, 4), (13, 5)]
_COLD = [("cover8", 4), ("diamond8", 4), ((11, 5), 5), ("tree14", 7), ((25, 9), 12)]
# The columns at which the textbook's first-order factors begin.
_TEXTBOOK = {"thurstone": (3, 6), "harman74": (4, 9, 13, 19)}


def run(options: Namespace) -> None:
    """Print the tables."""
    print_parts(options, population, agreement, cold, textbook)


def population(options: Namespace) -> Iterator[Row]:
    """the default search of population covariances, five graphs a row"""
    for case in ["cover8", "diamond8", "tree14", *_RANDOM][: 1 if options.quick else None]:
        truths = {seed: _truth(case, seed) for seed in options.seeds[:5]}
        found = {
            seed: _search(jaxcd.simulate.population(truth, seed=seed))
            for seed, truth in truths.items()
        }
        yield {
            "graph": case,
            "recovered": sum(_measure("shd", truths[s], found[s].graph) == 0 for s in truths),
            "proven": sum(result.exact for result in found.values()),
        }


def agreement(options: Namespace) -> Iterator[Row]:
    """exact against exhaustive search, on 8 variables"""
    for kind, size in (("hierarchy", 50), ("hierarchy", 2000), ("no latents", 300)):
        gaps = []
        for seed in options.seeds:
            truth = _truth((8, 2 + seed % 3), seed)
            if kind == "no latents":
                truth = jaxcd.simulate.random_dag(8, edge_probability=seed % 3 / 4, seed=seed)
            data = jaxcd.simulate.data(truth, size, seed=seed)
            gaps.append(_search(data, method="exact").bic - _search(data, method="exhaustive").bic)
        yield {
            "data": kind,
            "n": size,
            "equal to 0.01": (np.abs(gaps) < 0.01).sum(),
            "of": len(gaps),
        }


def cold(options: Namespace) -> Iterator[Row]:
    """the default search at n = 1000, each in a new process; five data sets a row at most"""
    for case, most in _COLD[: 1 if options.quick else None]:
        runs = np.array([isolated(_cold, case, most, seed) for seed in options.seeds[:5]])
        seconds, memory, proven, lag, f1 = runs.T
        yield {
            "graph": case,
            **search_columns(seconds, memory, proven),
            "BIC less the truth's": ", ".join(f"{value:.1f}" for value in lag),
            "F1": ", ".join(f"{value:.2f}" for value in f1),
        }


def textbook(options: Namespace) -> Iterator[Row]:
    """the BIC of the search and of the second-order model; needs --data"""
    for name, cuts in _TEXTBOOK.items() if options.data else ():
        data = outside.correlations(options, name)
        groups = np.split(np.array(data.names), cuts)
        lines = [f"f{n} =~ {' + '.join(items)}" for n, items in enumerate(groups)]
        lines.append("g =~ " + " + ".join(f"f{n}" for n in range(len(groups))))
        model = jaxcd.Graph.from_lavaan("\n".join(lines))
        seconds, result = clock(lambda data=data: _search(data))  # type: ignore[misc]
        yield {
            "data": name,
            "search": f"{result.bic:.2f} in {duration(seconds)}, proven: {result.exact}",
            "second-order": f"{jaxcd.fit(data, model).bic:.2f}",
            "its violations": "; ".join(model.hierarchy_violations()) or "none",
            "best 1-factor": f"{jaxcd.search(data, method='greedy', criterion='bic').bic:.2f}",
            "answer": result.graph.to_lavaan().strip().replace("\n", "; "),
        }


def _truth(case: Any, seed: int) -> Any:
    from testbed.hierarchies import HIERARCHIES

    return HIERARCHIES.get(case) or jaxcd.simulate.hierarchical_graph(*case, seed=seed)


def _search(data: Any, **options: Any) -> Any:
    return jaxcd.search(data, model="hierarchical", criterion="bic", **options)


def _measure(name: str, *graphs: Any) -> float:
    return getattr(jaxcd.metrics, name)(*map(jaxcd.metrics.up_to_operators, graphs))


def _cold(case: Any, most: int, seed: int) -> list[float]:
    def search() -> tuple:
        truth = _truth(case, seed)
        data = jaxcd.simulate.data(truth, 1000, seed=seed)
        return truth, data, _search(data, max_latents=most)

    seconds, (truth, data, result) = clock(search)
    peak, lag = gigabytes(), result.bic - jaxcd.score(data, truth).bic[0]
    return [seconds, peak, result.exact, lag, _measure("skeleton_f1", truth, result.graph)]
