"""Cold 1-factor searches: a new process for each data set, timed from before its imports."""

import sys
from argparse import Namespace
from collections.abc import Iterator

import numpy as np

from benchmarks.measure import clock, gigabytes, isolated, print_table, search_columns

_CASES = [
    (11, 3, "exact"),
    (16, 4, "exact"),
    (20, 5, "exact"),
    (24, 6, "exact"),
    (30, 6, "exact"),
    (50, 10, "auto"),
    (100, 20, "greedy"),
]
# For a proof. The other methods end by themselves.
_TIME_LIMIT = 60


def run(options: Namespace) -> None:
    """Print the table."""
    print_table(_rows(options))


def _rows(options: Namespace) -> Iterator[dict[str, object]]:
    for measured, latents, method in _CASES[: 1 if options.quick else None]:
        name = f"{measured} measured, {latents} latents, {method}"
        if options.only not in name:
            continue
        runs = np.array(
            [isolated(_search, measured, latents, method, seed) for seed in options.seeds]
        )
        seconds, memory, proven, matched, overall, latent = runs.T
        yield {
            "search": name,
            **search_columns(seconds, memory, proven),
            "BIC no worse than the truth's": f"{matched.sum():.0f} of {len(runs)}",
            "F1": f"{overall.mean():.3f}",
            "F1, latent edges": f"{latent.mean():.3f}",
        }


def _search(measured: int, latents: int, method: str, seed: int) -> list[float]:
    import jaxcd

    def search() -> tuple:
        truth = jaxcd.simulate.one_factor_graph(measured, latents, seed=seed)
        data = jaxcd.simulate.data(truth, 1000, seed=seed)
        limit = _TIME_LIMIT if method == "exact" else None
        return truth, data, jaxcd.search(data, method=method, criterion="bic", time_limit=limit)

    seconds, (truth, data, result) = clock(search)
    peak = gigabytes()
    found_truth = jaxcd.metrics.shd(truth, result.graph) == 0
    matched = found_truth or result.bic < jaxcd.score(data, truth).bic[0] + 0.01
    print(f"seed {seed}: {seconds:.1f} s", file=sys.stderr)
    f1 = [
        jaxcd.metrics.skeleton_f1(truth, result.graph, latent_only=only) for only in (False, True)
    ]
    return [seconds, peak, result.exact, matched, *f1]
