"""Processes joined by ``jax.distributed``.

Each runs the same call on the same input and takes the same decisions. They differ only in which
jobs they do, and exchange the results.
"""

import math
import pickle
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import jax
import numpy as np

from jaxcd.errors import DataError

_LEAST_BYTES = 4096
_exchanges = count()
_thread = threading.local()


@contextmanager
def within_job() -> Iterator[None]:
    """Mark this thread as doing a job of its own, whose parts are not shared out again."""
    _thread.within_job = True
    try:
        yield
    finally:
        _thread.within_job = False


def is_within_job() -> bool:
    """Whether this thread is so marked."""
    return getattr(_thread, "within_job", False)


def size() -> int:
    """The processes that share the work. A ``jax.default_device`` keeps it in this one."""
    return jax.process_count() if jax.default_device.value is None and not is_within_job() else 1


def rank() -> int:
    """This process's number among them."""
    return jax.process_index() if size() > 1 else 0


def exchange(value: Any, purpose: object) -> list[Any]:
    """Every process's value. All must call this in step, and it raises if one has died."""
    if size() == 1:
        return [value]
    from jax.experimental.multihost_utils import process_allgather

    # Pickle passes only between the user's own processes, and is never stored.
    content = pickle.dumps(value)
    tag = zlib.crc32(repr((purpose, next(_exchanges))).encode())
    with jax.enable_x64(True):
        tags, lengths = process_allgather(np.array([tag, len(content)], np.int64)).T
        if (tags != tag).any():
            raise RuntimeError(
                "The processes are out of step. Each must make the same jaxcd calls, in the same "
                "order, on the same kind of machine."
            )
        # Few lengths occur, since each must compile.
        room = max(_LEAST_BYTES, 1 << int(lengths.max()).bit_length())
        rows = process_allgather(np.frombuffer(content.ljust(room, b"\0"), np.uint8))
    return [pickle.loads(row.tobytes()) for row in rows]


def is_past(deadline: float) -> bool:
    """Whether the clock of any process has passed a deadline, so that all stop together."""
    return deadline < math.inf and any(exchange(time.monotonic() > deadline, "clock"))


def check_same(*inputs: object) -> None:
    """Raise unless every process was given these inputs."""
    if size() == 1:
        return
    parts = (
        np.ascontiguousarray(x).data if isinstance(x, np.ndarray) else repr(x).encode()
        for x in inputs
    )
    if len(set(exchange(tuple(map(zlib.crc32, parts)), "inputs"))) > 1:
        raise DataError(
            "The processes were given different data, graphs or options. Give each the same, or "
            "keep the call in one with jax.default_device(jax.local_devices()[0])."
        )
