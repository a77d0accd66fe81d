"""Compiling kernels and calling them: in float64, padded to fixed shapes, and sharded."""

import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcd.runtime import interrupts
from jaxcd.runtime.devices import devices, on_cpu

_CACHE_BYTES = 2**28
_CPU_OPTIONS = {
    # XLA hands larger sums to a library that is slower on lane-last arrays than its own loops.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    # Each core has a job of its own, so splitting one operation among them only adds waits.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    # A fifth faster on a processor with such registers, and ignored on any other.
    "xla_cpu_prefer_vector_width": 512,
}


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


def concatenate[Result](pieces: Iterable[Result]) -> Result:
    """Join pytrees of arrays along their first axis."""
    return jax.tree.map(lambda *parts: np.concatenate(parts), *pieces)


def take[Result](rows: Result, index: Any) -> Result:
    """Index each array of a pytree along its first axis."""
    return jax.tree.map(lambda part: part[index], rows)


def keep_programs() -> None:
    """Keep compiled programs on disk, which is an option of the whole process."""
    if not os.environ.get("JAX_COMPILATION_CACHE_DIR"):
        from platformdirs import user_cache_path

        jax.config.update("jax_compilation_cache_dir", str(folder := user_cache_path("jaxcd")))
        # JAX's own limit would lock the folder and list it for every program.
        with suppress(OSError):
            size, entries = 0, [(entry.stat(), entry) for entry in folder.glob("*-cache")]
            for status, entry in sorted(entries, key=lambda pair: -pair[0].st_atime):
                if (size := size + status.st_size) > _CACHE_BYTES:
                    entry.unlink()
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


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
