"""Whole commands, from the start of the interpreter to its exit."""

import json
import os
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import jaxcd
from benchmarks.measure import Timing, cold_and_warm, gigabytes, isolated, print_table


def run(options: Namespace) -> None:
    """Print the table."""
    with TemporaryDirectory() as folder:
        rows = (
            (name, isolated(timed, arguments))
            for name, arguments in _cases(Path(folder), options)
            if options.only in name
        )
        print_table(
            {
                "command": name,
                **timing.columns(),
                "fitted": f"{timing.result.get('num_candidates', 1):,}",
                "BIC": f"{timing.result['bic']:.3f}" if "bic" in timing.result else "-",
            }
            for name, timing in rows
        )


def _cases(folder: Path, options: Namespace) -> Iterator[tuple[str, list[str]]]:
    example, exhaustive = (
        ["--example", "holzinger"],
        ["--method", "exhaustive", "--criterion", "bic"],
    )
    yield "search, the example", ["search", *example]
    if options.quick:
        return
    model = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; c =~ x7 + x8 + x9"
    yield "fit, the example", ["fit", *example, "--graph", model]
    for name, extra in {
        "search with --out": ["--out", str(folder / "out"), "--force"],
        "hierarchical search": ["--model", "hierarchical"],
        "continuous search": ["--method", "continuous"],
        "observed search": ["--model", "observed"],
    }.items():
        yield f"{name}, the example", ["search", *example, *extra]
    yield "sample, Sachs", ["sample", "--example", "sachs"]
    if options.data:
        yield (
            "search, bfi",
            ["search", str(options.data / "data" / "bfi.csv"), "--columns", "A1:O5"],
        )
    for size in (10, 11):
        truth = jaxcd.simulate.one_factor_graph(size, 3, seed=options.seed)
        path = folder / f"{size}.csv"
        jaxcd.simulate.data(truth, 1000, seed=options.seed).to_csv(path, index=False)
        yield f"exhaustive search, {size} simulated", ["search", str(path), *exhaustive]
    if options.data:
        path = options.data / "data" / "political_democracy.csv"
        yield "exhaustive search, political democracy", ["search", str(path), *exhaustive]


def timed(arguments: list[str]) -> Timing:
    """Cold is with an empty compilation cache, and warm is the next run."""
    command = [sys.executable, "-m", "jaxcd", *arguments, "--json", "--quiet"]
    with TemporaryDirectory() as cache:
        environment = {**os.environ, "JAX_COMPILATION_CACHE_DIR": cache}
        timing = cold_and_warm(lambda: subprocess.check_output(command, env=environment), 1)
    return timing._replace(gigabytes=gigabytes(children=True), result=json.loads(timing.result))
