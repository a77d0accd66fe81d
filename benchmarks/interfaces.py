"""Each feature through the kernels, Python and the command line, at three sizes.

The sizes are a small one, a usual one, and ten times that in the direction that costs most. Nothing
is tuned to them.
"""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

import jaxcd
from benchmarks import commands
from benchmarks.measure import Timing, cold_and_warm, duration, isolated, print_table
from jaxcd import simulate
from testbed import candidates

_BIC = {"criterion": "bic"}
_ROWS = 700
_KERNEL_BATCH = 250


class _Case(NamedTuple):
    """A call of ``jaxcd.<command>``. The command line takes the same options."""

    command: str
    data: pd.DataFrame
    options: dict[str, Any]


def run(options: Namespace) -> None:
    """Print the table."""
    print_table(
        _row(name, unit.format(size), make(size, options.seed))
        for name, (unit, sizes, make) in _FEATURES.items()
        for size in sizes[: 1 if options.quick else None]
        if options.only in f"{name}, {unit.format(size)}"
    )


def _factors(size: int, seed: int) -> tuple[jaxcd.Graph, pd.DataFrame]:
    truth = simulate.one_factor_graph(size, round(size**0.6 * 0.75), seed=seed)
    return truth, simulate.data(truth, _ROWS, seed=seed)


def _plain(size: int, seed: int, rows: int = _ROWS) -> pd.DataFrame:
    truth = simulate.random_dag(size, edge_probability=min(3 / size, 0.5), seed=seed)
    return simulate.data(truth, rows, seed=seed)


def _fit(size: int, seed: int) -> _Case:
    truth, data = _factors(size, seed)
    return _Case("fit", data, {"graph": truth})


def _score(count: int, seed: int) -> _Case:
    graphs = candidates.one_factor(count, 13, 3, seed)
    return _Case("score", _factors(13, seed)[1], {"graphs": graphs})


def _score_observed(count: int, seed: int) -> _Case:
    return _Case("score", _plain(27, seed), {"graphs": candidates.observed(count, 27, seed, 0.15)})


def _search(size: int, seed: int, **options: Any) -> _Case:
    return _Case("search", _factors(size, seed)[1], options | _BIC)


def _hierarchy(size: int, seed: int) -> _Case:
    truth = simulate.hierarchical_graph(size, size // 3, seed=seed)
    options = {"model": "hierarchical", "time_limit": 60}
    return _Case("search", simulate.data(truth, _ROWS, seed=seed), options | _BIC)


_FEATURES: dict[str, tuple[str, tuple[int, ...], Callable[[int, int], _Case]]] = {
    "fit": ("{} variables", (7, 17, 170), _fit),
    "score, 1-factor": ("{:,} graphs", (20, 2000, 20_000), _score),
    "score, no latents": ("{:,} graphs", (20, 10_000, 100_000), _score_observed),
    "search, 1-factor": ("{} variables", (7, 13, 130), _search),
    "search, continuous": ("{} variables", (7, 12, 120), partial(_search, method="continuous")),
    "search, hierarchical": ("{} variables", (6, 9, 90), _hierarchy),
    "search, no latents": (
        "{} variables",
        (6, 15, 150),
        lambda size, seed: _Case("search", _plain(size, seed), {"model": "observed"} | _BIC),
    ),
    "bootstrap": (
        "{} resamples",
        (5, 40, 400),
        lambda count, seed: _search(13, seed, bootstrap=count),
    ),
    "sample": (
        "{:,} rows",
        (60, 400, 4000),
        lambda rows, seed: _Case("sample", _plain(13, seed, rows), {}),
    ),
}


def _row(name: str, size: str, case: _Case) -> dict[str, object]:
    def cell(timing: Timing) -> str:
        return ", ".join(duration(seconds) for seconds in dict.fromkeys(timing[:2]))

    python = isolated(_python, case)
    with TemporaryDirectory() as folder:
        command = isolated(commands.timed, [case.command, *_arguments(case, Path(folder))])
    return {
        "feature": name,
        "size": size,
        "kernel: cold, warm": cell(isolated(_kernel, case))
        if case.command in ("fit", "score")
        else "-",
        "Python": cell(python),
        "command line": cell(command),
        "peak": f"{max(python.gigabytes, command.gigabytes):.2f} GB",
    }


def _python(case: _Case) -> Timing:
    call = getattr(jaxcd, case.command)
    return cold_and_warm(lambda: call(case.data, **case.options) and None, 1)


def _kernel(case: _Case) -> Timing:
    jax.config.update("jax_enable_x64", True)
    graphs = case.options.get("graphs")
    if graphs is None:
        graphs = case.options["graph"].to_adjacency(list(case.data))[None]
    bic = partial(
        jaxcd.kernels.bic,
        case.data.cov(ddof=0).to_numpy(),
        num_samples=len(case.data),
        leaves=graphs.shape[1] > case.data.shape[1],
        max_parents=int(graphs.sum(1).max()),
        max_edges=int(graphs.sum((1, 2)).max()),
    )
    kernel = jax.jit(partial(jax.lax.map, bic, batch_size=min(len(graphs), _KERNEL_BATCH)))
    return cold_and_warm(lambda: np.asarray(kernel(graphs)), 1)


def _arguments(case: _Case, folder: Path) -> Iterator[str]:
    case.data.to_csv(folder / "data.csv", index=False)
    yield str(folder / "data.csv")
    for name, value in case.options.items():
        if name == "graphs":
            np.save(folder / "graphs.npy", value)
            value = folder / "graphs.npy"
        yield f"--{name.replace('_', '-')}"
        yield value.to_lavaan() if name == "graph" else str(value)
