"""The devices, threads, precision, padding and progress of every host call.

A batch is cut into jobs, which processes and their threads share out. Each call that a job makes is
sharded over the devices of its process.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from importlib import import_module
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from jaxcd import interrupts
from jaxcd.engine import hosts
from jaxcd.errors import DataError

Job = TypeVar("Job")
Result = TypeVar("Result")

_CPU_OPTIONS = {
    # XLA hands larger sums to a library that is slower on lane-last arrays than its own loops.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    # Each core has a job of its own, so splitting one operation among them only adds waits.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    # A fifth faster on a processor with such registers, and ignored on any other.
    "xla_cpu_prefer_vector_width": 512,
}
# A GPU's batch is one core's times its memory in these units, as a power of two up to a limit.
_BYTES_PER_SCALE = 2**29
_GPU_SCALE = 64
_JOBS_BETWEEN_EXCHANGES = 4
_MANY_JOBS = 8


def devices() -> tuple[Any, ...]:
    """The caller's ``jax.default_device`` if one is set, and otherwise every local device."""
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return tuple(jax.local_devices(backend=chosen))
    return (chosen,)


def on_cpu() -> bool:
    """Whether work goes to the CPU."""
    return bool(devices()[0].platform == "cpu")


def num_shards() -> int:
    """The pieces of work that can be under way at once: each thread of each process, by device."""
    return _fleet()[0] * len(devices())


def batch_size(on_one_core: int) -> int:
    """Scale a batch that suits one core to the memory of one of the devices at hand."""
    return on_one_core * _fleet()[1]


def device_bytes() -> int:
    """The memory of the smallest GPU."""
    return min(map(_memory, devices()))


def split(count: int, most: int, least: int = 1) -> list[slice]:
    """Cut ``range(count)`` into jobs that keep the threads even, of ``most`` rows a device."""
    workers, most, least = _fleet()[0], most * len(devices()), least * len(devices())
    # Full jobs need no padded copy, and with many of them no thread idles for long.
    if count >= _MANY_JOBS * workers * most:
        return [slice(low, min(low + most, count)) for low in range(0, count, most)]
    pieces = min(workers * -(-count // (most * workers)), max(count // least, -(-count // most)))
    return [slice(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]


def parallel(work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """Do each job once, on the threads of all processes, and yield the results in order."""
    size, rank = hosts.size(), hosts.rank()
    if size == 1:
        yield from in_threads(work, jobs)
        return
    length = _JOBS_BETWEEN_EXCHANGES * _fleet()[0]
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
    """Do the jobs on this process's threads, and yield the results in order."""
    if hosts.is_within_job():
        yield from map(work, jobs)
        return
    chosen = jax.default_device.value

    def placed(job: Job) -> Result:
        with hosts.within_job(), jax.default_device(chosen):
            return work(job)

    with _one_blas_thread():
        if len(jobs) <= 1 and hosts.size() == 1:
            yield from map(work, jobs)
            return
        pool = ThreadPoolExecutor(_local_workers())
        try:
            yield from pool.map(placed, jobs)
        finally:
            pool.shutdown(cancel_futures=True)


def launch(
    kernel: Callable[..., Any], static: tuple[Any, ...], *arguments: Any, donate: bool = False
) -> Any:
    """Run ``kernel(*static, *arguments)`` compiled and in float64, on the first device.

    The results stay there. With ``donate`` they take over the memory of the first argument.
    """
    # The default device is part of the compilation key, so it is always set.
    with jax.enable_x64(True), jax.default_device(devices()[0]), interrupts.deferred():
        return _jit(kernel, static, on_cpu(), (), donate)(*arguments)


def call(kernel: Callable[..., Any], static: tuple[Any, ...], *arguments: Any) -> Any:
    """``launch``, with the results as NumPy arrays."""
    return jax.device_get(launch(kernel, static, *arguments))


def place(array: np.ndarray) -> jax.Array:
    """Copy an array to every device once, for use in many calls of ``map_rows``."""
    with jax.enable_x64(True):
        return jax.device_put(array, NamedSharding(_mesh(devices()), PartitionSpec()))


def map_rows(
    kernel: Callable[..., Any], static: tuple[Any, ...], rows: Any, length: int, *shared: Any
) -> Any:
    """Run ``kernel(*static, chunk, *shared)`` on chunks of ``length`` rows, one a device at a time.

    ``rows`` and the results are pytrees of arrays that share their first axis. Chunks are padded
    with zeros, so the kernel compiles once. Devices do not communicate, and so each runs its own
    loops to their end.
    """
    count, fleet = len(jax.tree.leaves(rows)[0]), devices()

    def chunk(low: int) -> Any:
        real = min(length * len(fleet), count - low)
        sizes = [(real + index) // len(fleet) for index in range(len(fleet))]
        dealt = jax.tree.map(lambda part: _dealt(part[low : low + real], sizes, length), rows)
        if len(fleet) == 1:
            return take(call(kernel, static, dealt, *shared), slice(real))
        with jax.enable_x64(True), interrupts.deferred():
            found = jax.device_get(_jit(kernel, static, on_cpu(), fleet, False)(dealt, *shared))
        return take(found, (np.arange(length) < np.array(sizes)[:, None]).ravel())

    return concatenate(map(chunk, range(0, max(count, 1), length * len(fleet))))


def by_blocks(kernel: Callable[..., Any], lanes: int, rows: Any, *shared: Any) -> Any:
    """A kernel for ``map_rows`` that applies another to ``lanes`` rows at a time.

    A block stays in a core's cache, and many blocks repay the cost of a call.
    """
    blocks = jax.tree.map(lambda part: part.reshape(-1, lanes, *part.shape[1:]), rows)
    found = jax.lax.map(lambda block: kernel(block, *shared), blocks)
    return jax.tree.map(lambda part: part.reshape(-1, *part.shape[2:]), found)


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


@contextmanager
def within_memory() -> Iterator[None]:
    """Turn a lack of memory, on the host or a device, into a message."""
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        cause = str(error).lower()
        if isinstance(error, MemoryError) or "resource_exhausted" in cause or "of memory" in cause:
            raise DataError(
                "Out of memory. Use fewer columns, rows or chains, or close other programs. If a "
                "GPU is too small or is shared, JAX_PLATFORMS=cpu runs without it."
            ) from error
        raise


_blas_lock = threading.Lock()
_blas_limits: list[Any] = []


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """On small matrices BLAS's own threads only spin, and cut the workers' speed to a third.

    The limit is the whole process's, so the last call to leave restores what the first one found.
    """
    with _blas_lock:
        _blas_limits.append(None if _blas_limits else _blas().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _blas_lock:
            if limit := _blas_limits.pop():
                limit.restore_original_limits()


def _local_workers() -> int:
    """Threads to fill the cores. Each GPU adds two, so that one prepares while the other waits."""
    if not on_cpu():
        return 2 * len(devices())
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return -(-(cores or 1) // len(devices()))


def _fleet() -> tuple[int, int]:
    """The threads of all processes, and the scale of a batch."""
    if hosts.size() > 1:
        return _whole_fleet()
    return _local_workers(), _local_scale()


def _local_scale() -> int:
    if on_cpu():
        return 1
    units = device_bytes() // _BYTES_PER_SCALE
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


def _dealt(part: np.ndarray, sizes: list[int], length: int) -> np.ndarray:
    """Consecutive runs of rows of these sizes, each padded to one length."""
    if len(part) == length * len(sizes):
        return part
    padded = np.zeros((len(sizes), length, *part.shape[1:]), part.dtype)
    for shard, run in zip(padded, np.split(part, np.cumsum(sizes)[:-1]), strict=True):
        shard[: len(run)] = run
    return padded.reshape(len(sizes) * length, *part.shape[1:])


def _mesh(fleet: tuple[Any, ...]) -> Mesh:
    return Mesh(np.array(fleet), "rows")


_jit_lock = threading.Lock()


def _jit(*key: Any) -> Callable[..., Any]:
    # Without the lock, two threads could each wrap the kernel, and each compile it.
    with _jit_lock:
        return _cached_jit(*key)


# Bounded, since a caller's own optimiser is part of the key.
@lru_cache(maxsize=256)
def _cached_jit(
    kernel: Callable[..., Any],
    static: tuple[Any, ...],
    cpu: bool,
    fleet: tuple[Any, ...],
    donate: bool,
) -> Callable[..., Any]:
    def sharded(rows: Any, *shared: Any) -> Any:
        return jax.shard_map(
            partial(kernel, *static),
            mesh=_mesh(fleet),
            in_specs=(PartitionSpec("rows"), *[PartitionSpec()] * len(shared)),
            out_specs=PartitionSpec("rows"),
            check_vma=False,
        )(rows, *shared)

    return jax.jit(
        sharded if fleet else partial(kernel, *static),
        donate_argnums=0 if donate else (),
        compiler_options=_cpu_options() if cpu else None,
    )


@cache
def _cpu_options() -> dict[str, Any] | None:
    """The tuning options, unless this release of XLA has dropped them."""
    try:
        jax.jit(lambda: None, compiler_options=_CPU_OPTIONS).lower().compile()
    except jax.errors.JaxRuntimeError:
        return None
    return _CPU_OPTIONS
