"""A batch cut into jobs, which processes and their threads share out."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import jax
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from jaxcd.runtime import processes
from jaxcd.runtime.devices import devices, fleet, num_threads

_JOBS_BETWEEN_EXCHANGES = 4
_MANY_JOBS = 4
_blas_lock = threading.Lock()
_blas_limits: list[Any] = []


def split(count: int, most: int, least: int = 1) -> list[slice]:
    """Cut ``range(count)`` into jobs that keep the threads even, of ``most`` rows a device."""
    workers, most, least = fleet()[0], most * len(devices()), least * len(devices())
    # Full jobs need no padded copy, and with many of them no thread idles for long.
    if count >= _MANY_JOBS * workers * most:
        return [slice(low, min(low + most, count)) for low in range(0, count, most)]
    pieces = min(workers * -(-count // (most * workers)), max(count // least, -(-count // most)))
    return [slice(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]


def parallel[Job, Result](work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """Do each job once, on the threads of all processes, and yield the results in order."""
    size, rank = processes.size(), processes.rank()
    if size == 1:
        yield from in_threads(work, jobs)
        return
    length = _JOBS_BETWEEN_EXCHANGES * fleet()[0]
    for low in range(0, len(jobs), length):
        some = jobs[low : low + length]
        own: list[Result] | Exception
        try:
            own = list(in_threads(work, some[rank::size]))
        except Exception as error:
            own = error
        shares = processes.exchange(own, (low, len(jobs)))
        if failures := [share for share in shares if isinstance(share, Exception)]:
            raise failures[0]
        yield from (shares[index % size][index // size] for index in range(len(some)))


def in_threads[Job, Result](work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """Do the jobs on this process's threads, and yield the results in order."""
    if processes.is_within_job():
        yield from map(work, jobs)
        return
    chosen = jax.default_device.value

    def placed(job: Job) -> Result:
        with processes.within_job(), jax.default_device(chosen):
            return work(job)

    with one_blas_thread():
        if len(jobs) <= 1 and processes.size() == 1:
            yield from map(work, jobs)
            return
        pool = ThreadPoolExecutor(num_threads())
        try:
            yield from pool.map(placed, jobs)
        finally:
            pool.shutdown(cancel_futures=True)


def pipelined[Job, Result](work: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """Do each job on a second thread while the next is being made."""
    with ThreadPoolExecutor(1) as pool:
        waiting: list[Any] = []
        for job in jobs:
            yield from (future.result() for future in waiting)
            waiting = [pool.submit(work, job)]
        yield from (future.result() for future in waiting)


class _Bar(tqdm):
    """tqdm's own lock is for several processes, and starts one more to keep track of it."""


_Bar.set_lock(threading.RLock())


def progress_bar(shown: bool, unit: str, total: int | None = None) -> tqdm:
    """A counter on standard error that clears itself at the end."""
    return _Bar(
        total=total,
        unit=f" {unit}",
        disable=not shown or processes.rank() > 0,
        leave=False,
        mininterval=0.5,
        smoothing=0,
    )


@contextmanager
def one_blas_thread() -> Iterator[None]:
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


@cache
def _blas() -> ThreadpoolController:
    # jaxlib takes its LAPACK from SciPy, and only libraries that are loaded can be found.
    import_module("scipy.linalg")
    return ThreadpoolController()
