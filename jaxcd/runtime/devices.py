"""The devices at hand, and the sizes of batches that suit them."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import jax

from jaxcd.errors import DataError
from jaxcd.runtime import processes

# A GPU's batch is one core's times its memory in these units, as a power of two up to a limit.
_BYTES_PER_SCALE = 2**29
_GPU_SCALE = 64
_RUNG, _LOWEST_RUNG = 4, 256


def devices() -> tuple[Any, ...]:
    """The caller's ``jax.default_device`` if one is set, and otherwise every local device."""
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return tuple(jax.local_devices(backend=chosen))
    return (chosen,)


def on_cpu() -> bool:
    """Whether work goes to the CPU."""
    return bool(devices()[0].platform == "cpu")


def on_host() -> AbstractContextManager[Any]:
    """Send work to the CPU if JAX has one. A long series of small steps is slower on a GPU."""
    try:
        return jax.default_device(jax.local_devices(backend="cpu")[0])
    except RuntimeError:
        return jax.default_device(devices()[0])


def suited[Choice](cpu: Choice, gpu: Choice) -> Choice:
    """One of two settings, such as a size, for the kind of device at hand."""
    return cpu if on_cpu() else gpu


def num_devices() -> int:
    """The devices of all processes."""
    return len(devices()) * processes.size()


def num_shards() -> int:
    """The pieces of work that can be under way at once: each thread of each process, by device."""
    return fleet()[0] * len(devices())


def batch_size(on_one_core: int) -> int:
    """Scale a batch that suits one core to the memory of one of the devices at hand."""
    return on_one_core * fleet()[1]


def padded_length(count: int, most: int) -> int:
    """The rows of a call for so many items, of which a call takes at most ``most``.

    A CPU skips padding at little cost, and so compiles one length. A GPU must copy it, and has a
    ladder of them.
    """
    while not on_cpu() and most // _RUNG >= max(count, _LOWEST_RUNG):
        most //= _RUNG
    return most


def device_bytes() -> int:
    """The memory of the smallest device. One that does not tell, such as a CPU, counts 32 GB."""
    return min(map(_memory, devices()))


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


def num_threads() -> int:
    """Threads to fill the cores. Each GPU adds two, so that one prepares while the other waits."""
    if not on_cpu():
        return 2 * len(devices())
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return -(-(cores or 1) // len(devices()))


def fleet() -> tuple[int, int]:
    """The threads of all processes, and the scale of a batch."""
    if processes.size() > 1:
        return _whole_fleet()
    return num_threads(), _local_scale()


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
    workers, scales = zip(
        *processes.exchange((num_threads(), _local_scale()), "fleet"), strict=True
    )
    return sum(workers), min(scales)
