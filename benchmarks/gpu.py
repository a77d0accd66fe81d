"""The default device against the CPU: speed, and agreement of the answers.

It needs no peer. Each batch grows until it takes a few seconds, and the long runs have time limits,
so each part (``--only throughput`` or ``--only aims``) ends within 10 minutes on any card. Without
a GPU it compares the CPU with itself.
"""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np

import jaxcd
from benchmarks.measure import clock, duration, print_table
from benchmarks.scorer import time_compiled
from jaxcd.searches.observed.dynamic_programming import fits_in_memory
from testbed import candidates

_ENOUGH_SECONDS = 2
_MOST_CELLS = 2**30
_CHECKED = 1000
# Rounding can tip a run into another local optimum, so a few fits may differ.
_LEAST_AGREEMENT = 0.97
_MODELS = {"1-factor": "one_factor", "general": "factor", "observed": "observed"}
_CASES: list[tuple[str, int, Callable[..., np.ndarray]]] = [
    ("1-factor", 10, partial(candidates.one_factor, latents=3)),
    ("observed", 20, candidates.observed),
    ("general", 10, partial(candidates.general, latents=3)),
    ("1-factor", 24, partial(candidates.one_factor, latents=6)),
    ("observed", 50, partial(candidates.observed, edge_probability=0.1)),
]


def run(options: Namespace) -> None:
    """Print the table, and exit with an error if the devices disagree."""
    print(f"Device: {jax.devices()[0].device_kind}\n")
    problems: list[str] = []
    if options.only in "throughput":
        print_table(_rows(options, problems))
    if options.only == "aims" or not (options.only or options.quick):
        print_table(_aims(options.seed, options.quick))
    if stats := jax.devices()[0].memory_stats():
        print(f"Peak device memory: {stats['peak_bytes_in_use'] / 1e9:.2f} GB")
    if problems:
        raise SystemExit(f"The device disagrees with the CPU on: {'; '.join(problems)}")


def _aims(seed: int, quick: bool) -> Iterator[dict[str, object]]:
    """Searches and chains at the sizes that a large card should manage, each cut off in time."""

    def row(work: str, seconds: float, finished: bool) -> dict[str, object]:
        return {"work": work, "cold": duration(seconds), "proven or converged": finished}

    draw, shrink = jaxcd.simulate, 3 if quick else 1
    factors = draw.one_factor_graph(30 // shrink, 6 // shrink, seed=seed)
    plain = draw.random_dag(max(filter(fits_in_memory, range(28 // shrink + 1))), seed=seed)
    for truth, model in ((factors, "one_factor"), (plain, "observed")):
        search = partial(jaxcd.search, model=model, method="exact", time_limit=60)
        seconds, result = clock(partial(search, draw.data(truth, 1000, seed=seed)))
        yield row(f"exact, {model}, {len(truth.measured)} measured", seconds, result.exact)
    size, chains = 100 // shrink**2, 64 // shrink**2
    table = draw.copula_data(draw.random_dag(size, edge_probability=4 / size, seed=seed), 500)
    seconds, posterior = clock(partial(jaxcd.sample, table, chains=chains, time_limit=300))
    work = f"{chains} chains at p = {size}, {posterior.run.sweeps} sweeps"
    yield row(work, seconds, posterior.converged)


def _rows(options: Namespace, problems: list[str]) -> Iterator[dict[str, object]]:
    def row(name: str, count: int, cold: float, warm: float, agreement: float) -> dict[str, object]:
        if agreement < _LEAST_AGREEMENT:
            problems.append(name)
        return {
            "work": name,
            "graphs": f"{count:,}",
            "first call": duration(cold),
            "warm": duration(warm),
            "graphs a second": f"{count / warm:,.0f}",
            "within 0.01 of the CPU's BIC, or 0.5 in float32": f"{agreement:.1%}",
        }

    for kind, size, draw in _CASES[: 2 if options.quick else None]:
        truth = jaxcd.simulate.one_factor_graph(size, size // 3, seed=options.seed)
        data = jaxcd.simulate.data(truth, 1000, seed=options.seed)
        batch = draw(_CHECKED, size, seed=options.seed)
        with jax.default_device(jax.devices("cpu")[0]):
            expected = jaxcd.score(data, batch).bic
        cold, scores = clock(partial(jaxcd.score, data, batch))
        warm, _ = clock(partial(jaxcd.score, data, batch))
        while not options.quick and warm < _ENOUGH_SECONDS and 4 * batch.size < _MOST_CELLS:
            batch = np.concatenate([batch, draw(3 * len(batch), size, seed=len(batch))])
            warm = min(clock(partial(jaxcd.score, data, batch))[0] for _ in range(2))
        agreement = np.mean(np.abs(scores.bic - expected) < 0.01)
        yield row(f"score, {kind}, {size} measured", len(batch), cold, warm, float(agreement))

        timing = time_compiled(jaxcd.Scorer(data, _MODELS[kind]), batch)
        agreement = np.mean(np.abs(timing.result[:_CHECKED] - expected) < 0.5)
        yield row(f"Scorer, {kind}, {size} measured", len(batch), *timing[:2], float(agreement))

    search = partial(jaxcd.search, jaxcd.datasets.load("holzinger"), method="exhaustive")
    with jax.default_device(jax.devices("cpu")[0]):
        best = search().bic
    (cold, result), (warm, _) = clock(search), clock(search)
    yield row("exhaustive search", result.num_candidates, cold, warm, abs(result.bic - best) < 0.01)
