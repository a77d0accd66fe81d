"""The one place that owns devices, threads, precision, padding and progress."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import import_module
from itertools import cycle
from typing import Any, TypeVar

import jax
import numpy as np
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from jaxcd.engine import hosts

Job = TypeVar("Job")
Result = TypeVar("Result")

# XLA hands larger sums to a library that is slower on lane-last arrays than its own loops.
_CPU_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
# A GPU's batch is one core's times its memory in these units, as a power of two up to a limit.
_BYTES_PER_SCALE = 2**29
_GPU_SCALE = 64
_JOBS_BETWEEN_EXCHANGES = 4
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
    """The threads of all processes."""
    return _fleet()[0]


def batch_size(on_one_core: int) -> int:
    """Scale a batch that suits one core to the memory of the devices at hand."""
    return on_one_core * _fleet()[1]


def split(count: int, most: int, least: int = 1) -> list[slice]:
    """Cut ``range(count)`` into equal slices of at most ``most``, as many for each worker."""
    workers = num_workers()
    pieces = min(workers * -(-count // (most * workers)), max(count // least, -(-count // most)))
    return [slice(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]


def parallel(work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """Do each job once, on all devices of all processes, and yield the results in order.

    A device takes whole jobs, and not a shard of each. Fits end at different steps, and shards of
    one loop would all wait for the slowest.
    """
    size, rank = hosts.size(), hosts.rank()
    if size == 1:
        yield from in_threads(work, jobs)
        return
    length = _JOBS_BETWEEN_EXCHANGES * num_workers()
    for low in range(0, len(jobs), length):
        some = jobs[low : low + length]
        own: list[Result] | Exception
        try:
            own = list(in_threads(work, some[rank::size]))
        except Exception as error:
            own = error
        shares = hosts.exchange(own, (low, len(jobs)))
        if failures := [share for share in shares if isinstance(share, Exception)]:
            raise failures[0]
        yield from (shares[index % size][index // size] for index in range(len(some)))


def in_threads(work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """Do the jobs on this process's cores or devices, and yield the results in order."""
    if getattr(_worker, "busy", False):
        yield from map(work, jobs)
        return

    def placed(job: Job, device: Any) -> Result:
        _worker.busy = True
        with jax.default_device(device):
            return work(job)

    # On small matrices BLAS's own threads only spin, and cut the workers' speed to a third.
    with _blas().limit(limits=1, user_api="blas"):
        if len(jobs) <= 1 and hosts.size() == 1:
            yield from map(work, jobs)
            return
        pool = ThreadPoolExecutor(_local_workers())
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
        return take(result, slice(real))

    return concatenate(map(piece, range(0, max(count, 1), length)))


def concatenate(pieces: Iterable[Result]) -> Result:
    """Join pytrees of arrays along their first axis."""
    return jax.tree.map(lambda *parts: np.concatenate(parts), *pieces)


def take(rows: Result, index: Any) -> Result:
    """Index each array of a pytree along its first axis."""
    return jax.tree.map(lambda part: part[index], rows)


def progress_bar(shown: bool, unit: str, total: int | None = None) -> tqdm:
    """A counter on standard error that clears itself at the end."""
    return tqdm(
        total=total,
        unit=f" {unit}",
        disable=not shown or hosts.rank() > 0,
        leave=False,
        mininterval=0.5,
        smoothing=0,
    )


def _local_workers() -> int:
    """One thread a core on the CPU. A GPU gets two, so that one prepares while the other waits."""
    if not on_cpu():
        return 2 * len(devices())
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(cores or 1, len(devices()))


def _fleet() -> tuple[int, int]:
    """The workers, and the scale of a batch."""
    if hosts.size() > 1:
        return _whole_fleet()
    return _local_workers(), _local_scale()


def _local_scale() -> int:
    if on_cpu():
        return 1
    units = min(map(_memory, devices())) // _BYTES_PER_SCALE
    return min(_GPU_SCALE, 1 << max(units.bit_length() - 1, 0))


@cache
def _memory(device: Any) -> int:
    return (device.memory_stats() or {}).get("bytes_limit", _GPU_SCALE * _BYTES_PER_SCALE)


@cache
def _whole_fleet() -> tuple[int, int]:
    workers, scales = zip(*hosts.exchange((_local_workers(), _local_scale()), "fleet"), strict=True)
    return sum(workers), min(scales)


@cache
def _blas() -> ThreadpoolController:
    # jaxlib takes its LAPACK from SciPy, and only libraries that are loaded can be found.
    import_module("scipy.linalg")
    return ThreadpoolController()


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
