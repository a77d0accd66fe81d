"""How often the default finds the truth, on data like its users'."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import jaxcd
from benchmarks import outside
from benchmarks.measure import Row, Timing, clock, cold_and_warm, duration, isolated, print_parts
from benchmarks.salad import CASES, design
from jaxcd import Graph, metrics, simulate
from jaxcd.statistics.suited import Statistics

_DESIGNS = ([8, 8], [10, 10], [8, 8, 8], [5] * 5)
_CAUSES = ("0/1", "three levels", "cut Gaussian")


def run(options: Namespace) -> None:
    """Print the tables."""
    print_parts(options, groups, close, salad, rejections, causes, seeds, cost)


def _recovered(
    options: Namespace, sizes: list[int], rows: int, criterion: str, **design: Any
) -> float:
    def same(seed: int) -> bool:
        truth, data = simulate.survey(sizes, rows, seed=seed, **design)
        found = jaxcd.search(data, method="greedy", criterion=criterion).graph
        return _groups(truth) == _groups(found)

    return float(np.mean(list(map(same, options.seeds))))


def _groups(graph: Graph) -> set[frozenset[str]]:
    return {frozenset(graph.children(name)) - set(graph.latents) for name in graph.latents}


def groups(options: Namespace) -> Iterator[Row]:
    """the share of surveys in which the groups are the true ones, at n = 500 and 2,000"""
    for kind in simulate.SURVEY_KINDS:
        row: Row = {"kind": kind}
        for sizes in _DESIGNS[: 1 if options.quick else None]:
            shares = (_recovered(options, sizes, n, "auto", kind=kind) for n in (500, 2000))
            row[f"{len(sizes)} x {sizes[0]}"] = ", ".join(f"{share:.0%}" for share in shares)
        yield row


def close(options: Namespace) -> Iterator[Row]:
    """the same for 4 + 4 items whose factors correlate 0.8, at n = 200"""
    yield {
        name: f"{_recovered(options, [4, 4], 200, name, correlation=0.8):.0%}"
        for name in ("auto", "bic")
    }


def salad(options: Namespace) -> Iterator[Row]:
    """mean skeleton F1 on SALAD's designs at n = 100"""

    def f1(name: str, criterion: str, seed: int) -> float:
        truth, model, form = design(name, seed)
        found = jaxcd.search(simulate.data(truth, 100, seed=seed), model=model, criterion=criterion)
        return metrics.skeleton_f1(form(truth), form(found.graph))

    for name in CASES:
        means = {c: np.mean([f1(name, c, seed) for seed in options.seeds]) for c in ("auto", "bic")}
        yield {"graph": name, **{criterion: f"{mean:.3f}" for criterion, mean in means.items()}}


def rejections(options: Namespace) -> Iterator[Row]:
    """how often a true model of 3 x 4 items is rejected at 5%; n = 500, tenfold repeats"""
    for kind in simulate.SURVEY_KINDS:
        row: Row = {"kind": kind}
        for estimator in ("ml", "robust"):
            values = []
            for seed in range(10 * options.seeds.start, 10 * options.seeds.stop):
                truth, data = simulate.survey([4, 4, 4], 500, kind=kind, seed=seed)
                values.append(jaxcd.fit(data, truth, estimator=estimator).indices["p_value"])
            row[estimator] = f"{np.mean(np.less(values, 0.05)):.1%}"
        yield row


def causes(options: Namespace) -> Iterator[Row]:
    """how often two effects of one cause are joined, at n = 600 and shifts of 0.5 to 2"""
    for cause in _CAUSES:
        joined = []
        for seed in options.seeds:
            data = _two_effects(cause, seed)
            edges = jaxcd.search(data, model="observed").graph.edges
            chance = jaxcd.sample(data).adjacency_probability.at["p", "q"]
            joined.append([{"p", "q"} in map(set, edges), chance > 0.5, chance > 0.9])
        names = ("search", "sample, over 0.5", "sample, over 0.9")
        shares = (f"{share:.1%}" for share in np.mean(joined, 0))
        yield {"cause": cause, **dict(zip(names, shares, strict=True))}


def _two_effects(cause: str, seed: int) -> pd.DataFrame:
    generator = np.random.default_rng([seed, _CAUSES.index(cause)])
    seen: Any = generator.integers(2 + _CAUSES.index(cause), size=600)
    acting = generator.normal(size=600) if cause == "cut Gaussian" else seen
    if cause == "cut Gaussian":
        seen = acting > generator.uniform(-0.8, 0.8)
    effects = generator.uniform(0.5, 2) * acting[:, None] + generator.normal(size=(600, 2))
    return pd.DataFrame(effects, columns=["p", "q"]).assign(cause=seen)


def seeds(options: Namespace) -> Iterator[Row]:
    """the BIC that local search reaches from ten seeds; needs --data"""
    if not options.data:
        return
    bfi, harman = outside.bfi(options), outside.correlations(options, "harman74")
    tables = {f"bfi, {size} items": bfi.iloc[:, :size].dropna() for size in (15, 20, 25)}
    for name, data in (tables | {"Harman, 24 tests": harman}).items():
        runs = [
            clock(lambda: jaxcd.search(data, method="greedy", criterion="bic", seed=seed).bic)  # noqa: B023
            for seed in options.seeds[:10]
        ]
        times, values = zip(*runs, strict=True)
        yield {
            "data": name,
            "BIC": f"{min(values):.2f} to {max(values):.2f}",
            "warm": duration(np.median(times)),
        }


def cost(options: Namespace) -> Iterator[Row]:
    """what the statistics and the fits take on surveys, each in a new process"""
    cases = [
        ("statistics", "likert", 100, 20_000),
        ("search", "likert", 25, 2000),
        ("search", "gaps", 25, 2000),
        ("ml", "gaps", 50, 10_000),
        ("robust", "likert", 100, 20_000),
    ]
    for case in cases[1:2] if options.quick else cases:
        work, kind, size, rows = case
        timing = isolated(_timed, *case, options.seed)
        yield {"work": work, "data": f"{kind}, {size} x {rows:,}", **timing.columns()}


def _timed(work: str, kind: str, size: int, rows: int, seed: int) -> Timing:
    truth, data = simulate.survey([5] * (size // 5), rows, kind=kind, seed=seed)

    def action() -> float:
        if work == "statistics":
            return Statistics(jaxcd.Covariance.from_data(data)).scale
        return (
            jaxcd.search(data) if work == "search" else jaxcd.fit(data, truth, estimator=work)
        ).bic

    return cold_and_warm(action, 1)
