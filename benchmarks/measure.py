"""Clocks, fresh processes and tables."""

import os
import platform
import resource
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from multiprocessing import get_context
from statistics import median
from typing import Any, NamedTuple

#: The cells of a line of a table, by heading.
Row = dict[str, object]

_LONG = 30


class Timing(NamedTuple):
    """A first call with its compilation, the median of later calls, and the peak memory."""

    cold: float
    warm: float
    gigabytes: float
    result: Any

    def columns(self) -> dict[str, str]:
        """The cells of a table row."""
        return {
            "cold": duration(self.cold),
            "warm": duration(self.warm),
            "peak": f"{self.gigabytes:.2f} GB",
        }


def search_columns(seconds: Any, memory: Any, proven: Any) -> dict[str, str]:
    """The cells that sum up several cold searches, from an array of each figure."""
    return {
        "median": duration(median(seconds)),
        "worst": duration(max(seconds)),
        "peak": f"{max(memory):.2f} GB",
        "proven": f"{sum(proven):.0f} of {len(proven)}",
    }


def machine() -> str:
    """What the figures were measured on."""
    return (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, jax {version('jax')}"
    )


def clock(action: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds that an action takes, and its result."""
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def cold_and_warm(action: Callable[[], Any], repeats: int = 3) -> Timing:
    """Time an action in this process. A long one runs once, since compiling is little of it."""
    cold, result = clock(action)
    warm = sorted(clock(action)[0] for _ in range(repeats * (cold < _LONG))) or [cold]
    return Timing(cold, warm[len(warm) // 2], gigabytes(), result)


def gigabytes(*, children: bool = False) -> float:
    """Peak resident memory. macOS counts it in bytes and Linux in kibibytes."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN if children else resource.RUSAGE_SELF)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a new process, so that nothing is compiled yet and memory is its own."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def duration(seconds: float) -> str:
    """Three significant figures in a fitting unit."""
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def print_parts(options: Namespace, *parts: Callable[[Namespace], Iterable[Mapping]]) -> None:
    """Print the table of each part whose name holds ``--only``, under its docstring."""
    for part in parts:
        if options.only in part.__name__:
            print(f"{part.__name__}: {part.__doc__}\n")
            print_table(part(options))


def print_table(rows: Iterable[Mapping[str, object]]) -> None:
    """Print each row as soon as it is measured."""
    for index, row in enumerate(rows):
        if not index:
            print("| " + " | ".join(row) + " |\n|" + "---|" * len(row))
        print("| " + " | ".join(map(str, row.values())) + " |", flush=True)
    print()
