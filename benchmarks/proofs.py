"""Exact 1-factor search under the default criterion, with a new process for each data set."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import jaxcd
from benchmarks.factors import questionnaires
from benchmarks.measure import clock, gigabytes, isolated, print_table, search_columns

_SURVEYS = [
    ([5] * 4, 100, "continuous"),
    ([10] * 2, 500, "continuous"),
    ([8] * 3, 500, "continuous"),
    ([8] * 3, 500, "likert"),
    ([5] * 6, 300, "continuous"),
]


def run(options: Namespace) -> None:
    """Print the table. A search is stopped after ``--minutes``, or five at most."""
    print_table(_rows(options))


def _cases(options: Namespace) -> Iterator[tuple[str, str, list[Any]]]:
    draw = jaxcd.simulate
    for sizes, rows, kind in _SURVEYS[: 1 if options.quick else None]:
        tables = [draw.survey(sizes, rows, kind=kind, seed=seed)[1] for seed in options.seeds]
        yield f"{len(sizes)} x {sizes[0]}, n = {rows}, {kind}", "exact", tables
    if not options.quick:
        graphs = [draw.one_factor_graph(40, 8, seed=seed) for seed in options.seeds]
        yield "SALAD, 40 and 8", "exact", [draw.data(graph, 1000) for graph in graphs]
    if options.data:
        real = questionnaires(options)
        yield "bfi, A1 to N5", "exact", [real["bfi"].loc[:, :"N5"]]
        yield "bfi, all items", "exact", [real["bfi"]]
        yield "bfi by default", "auto", [real["bfi"]]
        yield "Harman", "exact", [real["Harman"]]


def _rows(options: Namespace) -> Iterator[dict[str, object]]:
    for name, method, tables in _cases(options):
        if options.only in name:
            runs = [isolated(_search, one, method, 60 * min(options.minutes, 5)) for one in tables]
            seconds, memory, proven, gap = np.array(runs).T
            yield {
                "data": name,
                **search_columns(seconds, memory, proven),
                "gap": f"{gap.max():.0f}",
            }


def _search(data: Any, method: str, limit: float) -> list[float]:
    seconds, result = clock(partial(jaxcd.search, data, method=method, time_limit=limit))
    return [seconds, gigabytes(), result.exact, result.score - result.lower_bound]
