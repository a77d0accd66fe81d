"""What each hot loop asks of a GPU, counted from its traced program. It needs no GPU.

A loop of known length counts all its trips, and one that tests its data counts one. XLA fuses
elementwise operations, so the launches lie between the unfusable operations and all of them, and
the bytes, which count every result, are an upper bound.
"""

import math
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import jax

import jaxcd
from benchmarks.measure import clock, duration, print_table
from jaxcd import simulate
from jaxcd.runtime import devices, dispatch
from testbed import candidates

_UNFUSABLE = (
    "dot_",
    "reduce_",
    "arg",
    "scatter",
    "sort",
    "cum",
    "cholesky",
    "triangular",
    "random",
)
_FREE = ("broadcast", "reshape", "squeeze", "transpose", "slice", "convert", "iota", "expand")


def run(options: Namespace) -> None:
    """Print the table, for the batches that a GPU with 512 MB would get."""
    with (
        patch.object(devices, "on_cpu", lambda: False),
        patch.object(devices, "device_bytes", lambda: 2**29),
        patch.object(devices, "num_threads", lambda: 1),
    ):
        print_table(_row(*case) for case in _cases() if options.only in case[0])


def _cases() -> Iterator[tuple[str, str, Callable[[], object]]]:
    ten, twenty = (simulate.data(simulate.one_factor_graph(m, m // 4 + 1), 1000) for m in (10, 20))
    score = partial(partial, jaxcd.score)
    yield "16,384 1-factor graphs", "best_fits", score(ten, candidates.one_factor(2**14, 10, 3, 0))
    yield "2,048 general graphs", "best_fits", score(ten, candidates.general(2**11, 10, 3, 0))
    observed = candidates.observed(200_000, 20, 0)
    yield "200,000 observed graphs", "by_blocks", score(twenty, observed)
    exact = partial(jaxcd.search, twenty, method="exact", criterion="bic")
    yield "exact search, m = 20", "by_blocks", exact
    for kernel in ("best_within", "best_sinks"):
        yield f"exact without latents, m = 20: {kernel}", kernel, partial(exact, model="observed")
    relax = partial(jaxcd.search, ten, method="continuous", restarts=16)
    yield "16 restarts of 1,000 steps", "optimise", relax
    yield (
        "4 chains of 50 sweeps, p = 20",
        "sweeps",
        partial(jaxcd.sample, twenty, warmup=0, draws=50),
    )


def _row(name: str, hot: str, work: Callable[[], object]) -> dict[str, object]:
    calls: list[tuple[Any, ...]] = []
    inside: list[float] = []
    real = dispatch.launch

    def recorded(*arguments: Any, **options: Any) -> Any:
        calls.append(arguments)
        seconds, result = clock(lambda: jax.block_until_ready(real(*arguments, **options)))
        inside.append(seconds)
        return result

    work()
    with patch.object(dispatch, "launch", recorded):
        whole = clock(work)[0]
    own = [call for call in calls if call[0].__name__ == hot]
    kernel, static, *arguments = own[0]
    with jax.enable_x64(True):
        cost = _cost(jax.make_jaxpr(partial(kernel, *static))(*arguments).jaxpr)
    return {
        "work": name,
        "host calls: all, of this kernel": f"{len(calls)}, {len(own)}",
        "host time outside them": duration(whole - sum(inside)),
        "a call: Mflop": f"{cost['flop'] / 1e6:,.1f}",
        "MB": f"{cost['bytes'] / 1e6:,.0f}",
        "launches": f"{cost['unfusable']:,} to {cost['operations']:,}",
        "waits for the host": f"{cost['waits']:,}",
    }


def _cost(jaxpr: Any) -> Counter[str]:
    total: Counter[str] = Counter()
    for equation in jaxpr.eqns:
        name, options = equation.primitive.name, equation.params
        keys = ("jaxpr", "call_jaxpr", "call", "cond_jaxpr", "body_jaxpr")
        inner = [options[key] for key in keys if key in options]
        if name == "cond":
            # The last branch of a choice by platform is the one for a GPU, and costs no wait.
            inner = options["branches"][-1:]
        total["waits"] += name == "while" or (
            name == "cond" and not options.get("branches_platforms")
        )
        for part in inner:
            once = _cost(getattr(part, "jaxpr", part))
            total.update({key: value * options.get("length", 1) for key, value in once.items()})
        if not inner and not name.startswith(_FREE):
            result, inputs = equation.outvars[0].aval, [value.aval for value in equation.invars]
            flop = max(
                value.size for value in (result, *inputs) if value is result or "reduce" in name
            )
            if name == "dot_general":
                flop *= 2 * math.prod(
                    inputs[0].shape[i] for i in options["dimension_numbers"][0][0]
                )
            total.update(operations=1, unfusable=int(name.startswith(_UNFUSABLE)), flop=flop)
            total["bytes"] += result.size * result.dtype.itemsize
    return total
