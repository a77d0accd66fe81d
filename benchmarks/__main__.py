"""Run benchmark suites, and print their tables as Markdown."""

import argparse
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.measure import machine

_SUITES = {
    "scoring": "jaxcd.score beside semopy and causal-learn",
    "scorer": "Scorer under jit, beside score, rescoring and dibs-lib",
    "memory": "a million graphs from a generator",
    "searches": "cold searches of simulated data, ten graphs a row",
    "answers": "how often the default recovers the truth, on surveys, treatments and wide tables",
    "factors": "factor and general models, beside exploratory factor analysis and RLCD",
    "proofs": "cold exact searches of questionnaires, and the gap that the default leaves",
    "agreement": "exact against exhaustive search on 200 data sets, and errors of fitted bounds",
    "observed": "search without latents beside causal-learn",
    "large": "local search beside FLOP, 1,000 columns, and more columns than rows",
    "interventions": "search and sample on experiments, beside GIES",
    "hierarchies": "hierarchical search: recovery, agreement, cold times and textbook models",
    "continuous": "the relaxation beside exact search, and without optimiser steps",
    "salad": "SALAD's experiments, beside RLCD and GIN",
    "posterior": "the sampler's accuracy beside BOSS, its calibration and its speed",
    "npn": "NPN-DAG-HS's grid, beside PC, GES, LiNGAM and BOSS",
    "studies": "the leukemia and Sachs analyses; needs --data",
    "scale": "one core against two, a million rows, and 100 bootstrap searches",
    "h100": "each hot program, compiled for that card without one; needs the h100 extra",
    "interfaces": "each feature through the kernels, Python and the command line, at three sizes",
    "commands": "the command line, cold and with its compilation cache",
    "gpu": "the accelerator against the CPU; needs no peer, and up to 15 minutes",
}


def main() -> None:
    """Parse the arguments and run each suite."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        epilog="\n".join(f"{name:12}{purpose}" for name, purpose in _SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", help="default: scoring and commands")
    parser.add_argument("--seed", type=int, default=0, help="draws other data and candidates")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    parser.add_argument("--only", default="", help="just the rows whose name holds this text")
    parser.add_argument("--repeats", type=int, default=10, help="data sets in a row")
    parser.add_argument("--data", type=Path, help="a folder with data/ and reference/")
    parser.add_argument("--flop", default=sys.executable, help="a Python that has flopsearch")
    parser.add_argument("--baseline", type=Path, help="a checkout whose sampler is compared")
    parser.add_argument("--plots", type=Path, help="a folder for the figures of a suite")
    parser.add_argument("--minutes", type=float, default=60, help="for the npn grid (default: 60)")
    parser.add_argument("--sweeps", type=int, help="a cap on each run of the npn grid")
    parser.add_argument("--records", type=Path, help="a file that keeps, and resumes, that grid")
    options = parser.parse_args()
    options.seeds = range(options.seed, options.seed + (1 if options.quick else options.repeats))
    if unknown := set(options.suites) - set(_SUITES):
        parser.error(f"unknown suite {unknown.pop()!r}; choose from {', '.join(_SUITES)}")
    if options.plots:
        options.plots.mkdir(parents=True, exist_ok=True)
    print(machine())
    for name in options.suites or ["scoring", "commands"]:
        print(f"\n## {name}: {_SUITES[name]}\n", flush=True)
        import_module(f"benchmarks.{name}").run(options)


if __name__ == "__main__":
    main()
