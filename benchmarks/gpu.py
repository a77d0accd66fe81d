"""The default device against the CPU: speed, and agreement of the answers.

It needs no peer. Each batch grows until it takes a few seconds, and the long runs have
time limits, so the suite ends in about 10 minutes on any card. Without a GPU it compares
the CPU with itself.
"""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np

import jaxcd
from benchmarks import candidates
from benchmarks.measure import clock, duration, print_table

_ENOUGH_SECONDS = 2
_MOST_CELLS = 2**30
_CHECKED = 1000
# Rounding can tip a run into another local optimum, so a few fits may differ.
_LEAST_AGREEMENT = 0.97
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
    print_table(_rows(options, problems))
    if not options.quick:
        print_table(_aims(options.seed))
    if stats := jax.devices()[0].memory_stats():
        print(f"Peak device memory: {stats['peak_bytes_in_use'] / 1e9:.2f} GB")
    if problems:
        raise SystemExit(f"The device disagrees with the CPU on: {'; '.join(problems)}")


def _aims(seed: int) -> Iterator[dict[str, object]]:
    """Searches and chains at the sizes that a large card should manage, each cut off in time."""
    draw = jaxcd.simulate
    factors = draw.data(draw.one_factor_graph(30, 6, seed=seed), 1000, seed=seed)
    for method in ("exact", "continuous"):
        seconds, result = clock(partial(jaxcd.search, factors, method=method, time_limit=45))
        yield {
            "work": f"{method}, 30 measured",
            "cold": duration(seconds),
            "proven or converged": result.exact,
        }
    table = draw.copula_data(draw.random_dag(100, edge_probability=0.04, seed=seed), 500)
    seconds, posterior = clock(partial(jaxcd.sample, table, chains=64, time_limit=150))
    work = f"64 chains at p = 100, {posterior.run.sweeps} sweeps"
    yield {"work": work, "cold": duration(seconds), "proven or converged": posterior.converged}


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
            "BIC within 0.01 of the CPU's": f"{agreement:.1%}",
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
            batch = draw(4 * len(batch), size, seed=options.seed)
            warm = min(clock(partial(jaxcd.score, data, batch))[0] for _ in range(2))
        agreement = np.mean(np.abs(scores.bic - expected) < 0.01)
        yield row(f"{kind}, {size} measured", len(batch), cold, warm, float(agreement))

    search = partial(jaxcd.search, jaxcd.datasets.load("holzinger"), method="exhaustive")
    with jax.default_device(jax.devices("cpu")[0]):
        best = search().bic
    (cold, result), (warm, _) = clock(search), clock(search)
    yield row("exhaustive search", result.num_candidates, cold, warm, abs(result.bic - best) < 0.01)
