"""The one place that owns devices, threads, precision, padding and progress."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import cycle
from typing import Any, TypeVar

import jax
import numpy as np
from tqdm import tqdm

Job = TypeVar("Job")
Result = TypeVar("Result")

# XLA hands larger sums to a library that is slower on lane-last arrays than its own loops.
_CPU_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
_GPU_SCALE = 64
_worker = threading.local()


def devices() -> list[Any]:
    """The caller's ``jax.default_device`` if one is set, and otherwise every local device."""
    chosen = jax.default_device.value
    if chosen is None:
        return jax.local_devices()
    return jax.local_devices(backend=chosen) if isinstance(chosen, str) else [chosen]


def on_cpu() -> bool:
    """Whether work goes to the CPU."""
    return bool(devices()[0].platform == "cpu")


def num_workers() -> int:
    """One thread a core on the CPU. A GPU gets two, so that one prepares while the other waits."""
    if not on_cpu():
        return 2 * len(devices())
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def batch_size(on_one_core: int) -> int:
    """Scale a batch that suits one core to the device at hand."""
    return on_one_core if on_cpu() else on_one_core * _GPU_SCALE


def split(count: int, most: int, least: int = 1) -> list[slice]:
    """Cut ``range(count)`` into equal slices of at most ``most``, as many for each worker."""
    workers = num_workers()
    pieces = min(workers * -(-count // (most * workers)), max(count // least, -(-count // most)))
    return [slice(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]


def parallel(work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """Do the jobs on all cores or devices, and yield their results in order."""
    if len(jobs) <= 1 or getattr(_worker, "busy", False):
        yield from map(work, jobs)
        return

    def placed(job: Job, device: Any) -> Result:
        _worker.busy = True
        with jax.default_device(device):
            return work(job)

    pool = ThreadPoolExecutor(num_workers())
    try:
        yield from pool.map(placed, jobs, cycle(devices()))
    finally:
        pool.shutdown(cancel_futures=True)


def call(kernel: Callable[..., Any], static: tuple[Any, ...], *arguments: Any) -> Any:
    """Run ``kernel(*static, *arguments)`` compiled and in float64, and return NumPy arrays."""
    # The default device is part of the compilation key, so it is always set.
    with jax.enable_x64(True), jax.default_device(devices()[0]):
        return jax.device_get(_jit(kernel, len(static), on_cpu())(*static, *arguments))


def place(array: np.ndarray) -> jax.Array:
    """Copy an array to the device once, for use in many calls."""
    with jax.enable_x64(True):
        return jax.device_put(array, devices()[0])


def in_chunks(run: Callable[[Any, int], Any], rows: Any, length: int) -> Any:
    """Apply ``run(chunk, num_real_rows)`` to chunks of one shape, so that it compiles once.

    ``rows`` and the results are pytrees of arrays that share their first axis.
    """
    count = len(jax.tree.leaves(rows)[0])

    def piece(low: int) -> Any:
        real = min(length, count - low)
        result = run(jax.tree.map(lambda part: _pad(part[low : low + real], length), rows), real)
        return jax.tree.map(lambda part: part[:real], result)

    return concatenate(map(piece, range(0, max(count, 1), length)))


def concatenate(pieces: Iterable[Result]) -> Result:
    """Join pytrees of arrays along their first axis."""
    return jax.tree.map(lambda *parts: np.concatenate(parts), *pieces)


def progress_bar(shown: bool, unit: str, total: int | None = None) -> tqdm:
    """A counter on standard error that clears itself at the end."""
    return tqdm(
        total=total, unit=f" {unit}", disable=not shown, leave=False, mininterval=0.5, smoothing=0
    )


def _pad(part: np.ndarray, length: int) -> np.ndarray:
    if len(part) == length:
        return part
    padded = np.zeros((length, *part.shape[1:]), part.dtype)
    padded[: len(part)] = part
    return padded


_jit_lock = threading.Lock()


def _jit(kernel: Callable[..., Any], num_static: int, cpu: bool) -> Callable[..., Any]:
    # Without the lock, two threads could each wrap the kernel, and each compile it.
    with _jit_lock:
        return _cached_jit(kernel, num_static, cpu)


@cache
def _cached_jit(kernel: Callable[..., Any], num_static: int, cpu: bool) -> Callable[..., Any]:
    options = _cpu_options() if cpu else None
    return jax.jit(kernel, static_argnums=range(num_static), compiler_options=options)


@cache
def _cpu_options() -> dict[str, Any] | None:
    """The tuning options, unless this release of XLA has dropped them."""
    try:
        jax.jit(lambda: None, compiler_options=_CPU_OPTIONS).lower().compile()
    except jax.errors.JaxRuntimeError:
        return None
    return _CPU_OPTIONS
