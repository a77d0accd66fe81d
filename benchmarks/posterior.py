"""The sampler: its accuracy beside BOSS, its calibration and its speed."""

import json
import os
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxcd
from benchmarks import peers
from benchmarks.measure import Row, clock, duration, gigabytes, isolated, print_parts

_BINS = [0, 0.1, 0.3, 0.5, 0.7, 0.9, 1]
_EFFICIENCY = """
import sys, time, jaxcd, pandas
data = pandas.read_csv(sys.stdin)
jaxcd.sample(data, draws=50)
start = time.process_time()
posterior = jaxcd.sample(data, warmup=200, draws=1000)
seconds, table = time.process_time() - start, posterior.diagnostics()
links = table.query("0 < probability < 1"), table.query("0.05 < probability < 0.95")
print([float(links[0]["ess"].median() / seconds), float(links[1]["ess"].min() / seconds)])
"""


def run(options: Namespace) -> None:
    """Print the tables."""
    print_parts(
        options, accuracy, stored, limits, hubs, hidden, coverage, efficiency, sweeps, large
    )


def accuracy(options: Namespace) -> Iterator[Row]:
    """mean errors at p = 20 beside BOSS on normal scores"""
    for name, rows in (("continuous", 200), ("2 to 5 levels, 10% missing", 500)):
        records = []
        for seed in options.seeds:
            truth, data = _simulated(20, rows, seed)
            data = data if name == "continuous" else _coarsened(data, seed)
            seconds, posterior = clock(partial(jaxcd.sample, data))
            records.append(_beside_boss(truth, data, posterior.median_graph()))
            records[-1] |= {"seconds": seconds, "converged": posterior.converged}
        yield {"data": name, "n": rows, **pd.DataFrame(records).mean().round(2)}


def stored(options: Namespace) -> Iterator[Row]:
    """cold default runs on the outside data sets; needs --data"""
    folder = options.data and options.data / "reference" / "bayes"
    for path in sorted(folder.glob("*_gauss.csv")) if folder else ():
        data, dag = pd.read_csv(path), pd.read_csv(str(path).replace("_gauss", "_dag"))
        truth = jaxcd.Graph.from_adjacency(dag.to_numpy() != 0, list(data))
        row, graph = isolated(_cold, data)
        yield {"data": path.stem, **row, **_beside_boss(truth, data, graph)}


def limits(options: Namespace) -> Iterator[Row]:
    """pure noise, and growing samples at p = 10: skeleton errors of three data sets"""
    for size, rows in [(50, 68), (10, 100), (10, 1000), (10, 10_000)]:
        cases = [_simulated(size, rows, s, 0.25 * (size == 10)) for s in options.seeds[:3]]
        found = [
            peers.errors(g, jaxcd.sample(d, draws=600).median_graph())["skeleton"] for g, d in cases
        ]
        yield {"p": size, "n": rows, "errors": ", ".join(map(str, found))}


def hubs(options: Namespace) -> Iterator[Row]:
    """one node that all others cause, beside BOSS; 1,500 sweeps"""
    for size, rows in [(30, 100), (30, 200), (50, 100), (50, 200)][: 1 if options.quick else None]:
        records = []
        for seed in options.seeds:
            truth = jaxcd.simulate.random_dag(size, topology="hub", seed=seed)
            data = jaxcd.simulate.copula_data(truth, rows, seed=seed)
            found = jaxcd.sample(data, max_sweeps=1500).median_graph()
            records.append(_beside_boss(truth, data, found))
        yield {"p": size, "n": rows, **pd.DataFrame(records).mean().round(2)}


def hidden(options: Namespace) -> Iterator[Row]:
    """pairs above one half, with one or two hidden causes of 6 of 15 columns; n = 500"""
    records = []
    for seed in options.seeds:
        generator, count = np.random.default_rng(seed), 1 + seed % 2
        edges = _simulated(15, 500, seed, 0.1)[0].to_adjacency()
        whole = np.pad(edges, (0, count))
        whole[15:, :15] = generator.permuted(np.tile(np.arange(15) < 6, (count, 1)), axis=1)
        truth = jaxcd.Graph.from_adjacency(whole, [f"x{number}" for number in range(15)])
        data = jaxcd.simulate.copula_data(truth, 500, seed=seed)
        for most in (0, 2):
            posterior = jaxcd.sample(data, max_latents=most, max_sweeps=1500)
            joined, shared = (
                np.triu(table > 0.5, 1)
                for table in (posterior.adjacency_probability, posterior.shared_cause_probability)
            )
            real, common = np.triu(edges | edges.T), np.triu(whole[15:].T @ whole[15:], 1)[:15, :15]
            records.append(
                {
                    "max_latents": most,
                    "false edges": (joined & ~real).sum(),
                    "missed edges": (real & ~joined).sum(),
                    "wrong shared causes": (shared != common).sum(),
                    "converged": posterior.converged,
                }
            )
    means = pd.DataFrame(records).groupby("max_latents", as_index=False).mean().round(2)
    yield from means.to_dict("records")


def coverage(options: Namespace) -> Iterator[Row]:
    """95% intervals of the total effects that are not zero, at p = 10 and n = 500"""
    for known in (True, False):
        covered, pairs = [], []
        for seed in options.seeds:
            truth, data = _simulated(10, 500, seed, 0.3)
            effects = jaxcd.simulate.copula_effects(truth, seed=seed)
            order = (effects != 0).sum().sort_values(kind="stable").index
            knowledge = jaxcd.Knowledge(tiers=order) if known else None
            posterior = jaxcd.sample(data, knowledge=knowledge)
            table = posterior.total_effects().join(
                effects.stack().rename_axis(["cause", "effect"]).rename("true")
            )
            covered += list(table.query("true != 0").eval("lower <= true <= upper"))
            real, upper = truth.to_adjacency(), np.triu_indices(10, 1)
            pairs.append(
                [posterior.adjacency_probability.to_numpy()[upper], (real | real.T)[upper]]
            )
        chance, present = np.hstack(pairs)
        shares = pd.Series(present).groupby(pd.cut(chance, _BINS), observed=False)
        yield {
            "order": "given" if known else "unknown",
            "covered": f"{np.mean(covered):.1%} of {len(covered)}",
            **{f"real at {k}": f"{v.mean():.0%} of {len(v)}" for k, v in shares},
        }


def efficiency(options: Namespace) -> Iterator[Row]:
    """effective samples a CPU second, warm: of the median link, and of the worst uncertain one"""
    tables = {
        "20 ordinal columns, n = 500": _coarsened(
            _simulated(20, 500, options.seed)[1], options.seed, 0
        ),
        "13 columns, n = 4,000": _simulated(13, 4000, options.seed, 0.2)[1],
    }
    if options.data:
        tables["leukemia"] = pd.read_csv(options.data / "data" / "leukemia.csv")

    def rates(data: pd.DataFrame, root: Path) -> np.ndarray:
        paths = {"PYTHONPATH": os.pathsep.join([str(root), str(root / "kernels")])}
        command, table = [sys.executable, "-c", _EFFICIENCY], data.to_csv(index=False)
        text = subprocess.check_output(
            command, input=table, text=True, cwd=root, env=os.environ | paths
        )
        return np.array(json.loads(text))

    for name, data in tables.items():
        ours = rates(data, Path(__file__).parents[1])
        row: Row = {"data": name, "median": round(ours[0]), "worst": round(ours[1])}
        if options.baseline:
            row["over the baseline"] = "{:.1f}x, {:.1f}x".format(
                *ours / rates(data, options.baseline.resolve())
            )
        yield row


def sweeps(options: Namespace) -> Iterator[Row]:
    """the warm time of one sweep of one chain, at p = 10 with ties"""
    for rows in (200, 2000, 20_000)[: 1 if options.quick else None]:
        data = _simulated(10, rows, options.seed)[1].round(2)
        times = [
            clock(partial(jaxcd.sample, data, chains=1, warmup=0, draws=draws))[0]
            for draws in (50, 50, 250)
        ]
        each = (times[2] - times[1]) / 200
        yield {
            "n": rows,
            "sweep": duration(each),
            "over n log n": f"{each / rows / np.log(rows):.1e}",
        }


def large(options: Namespace) -> Iterator[Row]:
    """a cold default run at p = 100 and n = 500, with two edges a variable"""
    truth, data = _simulated(10 if options.quick else 100, 500, options.seed, 0.04)
    row, graph = isolated(_cold, data)
    yield {"edges": len(truth.edges), **row, "SHD": peers.errors(truth, graph)["SHD"]}


def _simulated(size: int, rows: int, seed: int, density: float = 0.15) -> tuple[Any, pd.DataFrame]:
    truth = jaxcd.simulate.random_dag(size, edge_probability=density, seed=seed)
    return truth, jaxcd.simulate.copula_data(truth, rows, seed=seed)


def _coarsened(data: pd.DataFrame, seed: int, missing: float = 0.1) -> pd.DataFrame:
    generator = np.random.default_rng([seed, 3])
    levels = data.apply(lambda column: pd.qcut(column, generator.integers(2, 6), labels=False))
    return levels.mask(generator.random(data.shape) < missing)


def _beside_boss(truth: Any, data: pd.DataFrame, graph: Any) -> dict[str, Any]:
    seconds, answer = peers.attempt("BOSS", peers.on_normal_scores(data), 600)
    ours, theirs = peers.errors(truth, graph), peers.errors(truth, answer)
    return {
        **{
            f"{k}{who}": v[k]
            for k in ("skeleton", "SHD")
            for who, v in (("", ours), (", BOSS", theirs))
        },
        "seconds, BOSS": round(seconds, 2),
    }


def _cold(data: pd.DataFrame) -> tuple[Row, Any]:
    seconds, posterior = clock(lambda: jaxcd.sample(data))
    graph = posterior.median_graph()
    figures = {"sweeps": posterior.run.sweeps, "R-hat": f"{posterior.convergence.r_hat:.3f}"}
    return {"cold": duration(seconds), "peak": f"{gigabytes():.2f} GB", **figures}, graph
