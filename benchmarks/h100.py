"""What each hot program asks of an H100, compiled on a machine that need not have one.

Each runs in a process of its own, which sees the card's description in place of a card. The work
goes through the public calls, and stops at the first launch of the program that is wanted.
"""

import os
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import jax
import numpy as np
from jax.experimental import topologies

import jaxcd
from benchmarks.hlo import Program
from benchmarks.measure import clock, duration, isolated, print_table
from jaxcd import simulate
from jaxcd.runtime import devices, dispatch
from jaxcd_kernels.sem import many_graphs
from testbed import candidates

_MEMORY = 80 * 2**30
# The figures of NVIDIA's data sheet, in the form that XLA reads.
_LIMITS = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": _MEMORY,
    "memory_bandwidth": 3350 * 10**9,
    "l2_cache_size": 50 * 2**20,
    "shared_memory_per_core": 228 * 2**10,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "threads_per_warp": 32,
    "threads_per_core_limit": 2**11,
    "threads_per_block_limit": 2**10,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
} | {f"{part}_version": '"13.0.0"' for part in ("driver", "runtime", "compile_time_toolkit")}
_CARD = (
    'platform_name: "CUDA" gpu_device_info { cuda_compute_capability { major: 9 } '
    + " ".join(f"{name}: {value}" for name, value in _LIMITS.items())
    + " }"
)
_COUNTED = 300


def _factors(size: int) -> Any:
    return simulate.data(simulate.one_factor_graph(size, size // 4 + 1), 1000)


def _score(size: int, draw: Callable[..., np.ndarray], count: int, *shape: int) -> None:
    jaxcd.score(_factors(size), draw(count, size, *shape, 0))


def _search(size: int, **options: Any) -> None:
    jaxcd.search(_factors(size), **options)


def _sample(size: int) -> None:
    jaxcd.sample(_factors(size))


_ONE, _GENERAL, _OBSERVED = candidates.one_factor, candidates.general, candidates.observed
_PLAIN = partial(_search, model="observed", method="exact")
#: The kernel of each program that a host call launches, the graphs that it is given, and the call.
_CALLS: dict[str, tuple[str, int, Callable[..., None]]] = {
    "score, 1-factor, 10 measured": ("evaluate", 16_000, partial(_score, 10, _ONE, 16_000, 3)),
    "the same, a small batch": ("optimised", 300, partial(_score, 10, _ONE, 300, 3)),
    "score, 1-factor, 24 measured": ("evaluate", 8000, partial(_score, 24, _ONE, 8000, 6)),
    "score, cross-loadings": ("evaluate", 4000, partial(_score, 10, _GENERAL, 4000, 3)),
    "a search's fits": ("optimised", 0, partial(_search, 16)),
    "score, 20 observed": ("deviances", 300, partial(_score, 20, _OBSERVED, 300)),
    "score, 50 observed": ("deviances", 1000, partial(_score, 50, _OBSERVED, 1000)),
    "exact search, cluster bounds": ("_bounds", 0, partial(_search, 16, method="exact")),
    "exact search of 28, subsets": ("subset_log_determinants", 0, partial(_PLAIN, 28)),
    "exact search of 22, parents": ("best_within", 0, partial(_PLAIN, 22)),
    "exact search of 22, sinks": ("best_sinks", 0, partial(_PLAIN, 22)),
    "continuous search": ("optimise", 0, partial(_search, 10, method="continuous")),
    "sample, 20 variables": ("sweeps", 0, partial(_sample, 20)),
}
#: A scorer's model, its method, its columns, and its graphs.
_SCORERS: dict[str, tuple[str, str, int, Callable[..., np.ndarray]]] = {
    "Scorer, 1-factor": ("one_factor", "__call__", 10, partial(_ONE, 16_384, 10, 3)),
    "Scorer, cross-loadings": ("factor", "__call__", 10, partial(_GENERAL, 16_384, 10, 3)),
    "Scorer, 50 observed": ("observed", "__call__", 50, partial(_OBSERVED, 4096, 50)),
    "Scorer.changes, 50 observed": ("observed", "changes", 50, partial(_OBSERVED, 256, 50)),
}


class _Reached(BaseException):
    """Carries the arguments of the launch that is wanted."""


def run(options: Namespace) -> None:
    """Print the table."""
    found = find_spec("nvidia") and find_spec("nvidia.cu13")
    if not found or not found.submodule_search_locations:
        raise SystemExit("This suite needs NVIDIA's compiler: pip install '.[h100]'.")
    folder = found.submodule_search_locations[0]
    settings = {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1", "CUDA_ROOT": folder}
    settings |= {"XLA_FLAGS": f"--xla_gpu_cuda_data_dir={folder}"}
    with patch.dict(os.environ, settings):
        print_table(isolated(_row, name) for name in _CALLS | _SCORERS if options.only in name)


def _row(name: str) -> dict[str, object]:
    kernel, arguments, count = (_of_call if name in _CALLS else _of_scorer)(name)
    card = topologies.get_topology_desc("h100", "cuda", topology="1x1x1", target_config=_CARD)
    place = jax.sharding.SingleDeviceSharding(card.devices[0])
    jax.clear_caches()
    with jax.enable_x64(name in _CALLS), patch.object(jax, "default_backend", lambda: "gpu"):
        shapes = jax.tree.map(
            lambda part: jax.ShapeDtypeStruct(part.shape, part.dtype, sharding=place),
            jax.eval_shape(lambda: arguments),
        )
        seconds, compiled = clock(lambda: jax.jit(kernel).lower(*shapes).compile())
    program = Program(compiled.as_text() or "")
    whole, rows = program.whole(), len(jax.tree.leaves(arguments[0])[0]) if count else 0
    cells: dict[str, object] = {
        "program": name,
        "compiles in": duration(seconds),
        "padding": f"{rows / count:.1f}x" if count else "",
        "kernels": f"{whole.kernels:,}",
        "MB": f"{whole.bytes / 1e6:,.0f}",
        "waits for the host": whole.waits,
    } | dict.fromkeys(("kernels a step", "KB a step and lane", "steps a graph", "MB a graph"), "")
    if found := program.trip("steps"):
        step, each = found[0], found[0].bytes / found[1]
        cells |= {"kernels a step": step.kernels, "KB a step and lane": f"{each / 1e3:.1f}"}
        if count:
            steps = _steps(
                name, kernel, dispatch.take(arguments[0], slice(_COUNTED)), *arguments[1:]
            )
            cells |= {"steps a graph": f"{steps:.0f}", "MB a graph": f"{each * steps / 1e6:.2f}"}
    return cells


def _steps(name: str, kernel: Any, graphs: Any, *shared: Any) -> float:
    """The mean steps of some graphs, counted on the CPU."""
    seen: list[np.ndarray] = []
    real = many_graphs.best_fits

    def counted(*arguments: Any) -> Any:
        fits = real(*arguments)
        jax.debug.callback(seen.append, fits.num_steps)
        return fits

    jax.clear_caches()
    with jax.enable_x64(name in _CALLS), patch.object(many_graphs, "best_fits", counted):
        jax.block_until_ready(jax.jit(kernel)(graphs, *shared))
    return float(np.mean(seen))


def _of_call(name: str) -> tuple[Any, tuple, int]:
    """The kernel, its arguments, and the graphs that they hold."""
    (wanted, count, work), real = _CALLS[name], dispatch.launch

    def launch(kernel: Any, static: tuple, *arguments: Any, **options: Any) -> Any:
        if kernel.__name__ == wanted:
            raise _Reached(partial(kernel, *static), arguments, count)
        return real(kernel, static, *arguments, **options)

    with (
        patch.object(devices, "on_cpu", lambda: False),
        patch.object(devices, "device_bytes", lambda: _MEMORY),
        patch.object(dispatch, "launch", launch),
    ):
        try:
            work()
        except _Reached as reached:
            return reached.args
    raise LookupError(f"{wanted} was never launched.")


def _of_scorer(name: str) -> tuple[Any, tuple, int]:
    model, method, size, draw = _SCORERS[name]
    scorer, graphs = jaxcd.Scorer(_factors(size), model), draw(0)
    return (lambda some, own: getattr(own, method)(some)), (graphs, scorer), len(graphs)
