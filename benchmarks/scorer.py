"""``Scorer`` under a caller's ``jit``, in float32 unless it refuses the data in that."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxcd
from benchmarks.measure import Row, Timing, cold_and_warm, duration, isolated, print_parts
from jaxcd import simulate
from testbed import candidates

_ROWS = 1000
#: The model, the measured variables, the latents, and the graphs.
_BATCHES = [
    *(("observed", size, 0, 4096) for size in (10, 20, 50, 100)),
    ("one_factor", 10, 3, 4096),
    ("one_factor", 30, 6, 512),
    ("one_factor", 90, 10, 128),
    ("factor", 10, 3, 2048),
    ("factor", 30, 6, 256),
    ("general", 10, 3, 256),
]


def run(options: Namespace) -> None:
    """Print the tables."""
    print_parts(options, batches, changes, bge)


def batches(options: Namespace) -> Iterator[Row]:
    """beside score, which is given the same table and array"""
    for case in _BATCHES[: 1 if options.quick else None]:
        yield isolated(_batch, *case, options.seed)


def changes(options: Namespace) -> Iterator[Row]:
    """every edge change of 256 DAGs, beside scoring each neighbour with the same scorer"""
    for size in (10,) if options.quick else (20, 50, 100):
        yield isolated(_changes, size, options.seed)


def bge(options: Namespace) -> Iterator[Row]:
    """beside dibs-lib under the same prior, both compiled and vectorised"""
    for size, count in ((10, 64),) if options.quick else ((10, 4096), (20, 1024), (50, 256)):
        yield isolated(_bge, size, count, options.seed)


def _observed(size: int, count: int, seed: int) -> tuple[Any, np.ndarray]:
    """Data with one edge for each variable, and candidates with two and a half."""
    truth = simulate.random_dag(size, edge_probability=2 / size, seed=seed)
    data = simulate.data(truth, _ROWS, seed=seed)
    return data, candidates.observed(count, size, seed, 5 / size)


def time_compiled(function: Callable[..., Any], graphs: np.ndarray) -> Timing:
    """Time a function under ``jit``, on graphs that are already on the device."""
    compiled, placed = jax.jit(function), jax.device_put(graphs)
    return cold_and_warm(lambda: jax.block_until_ready(compiled(placed)), repeats=5)


def _batch(model: str, size: int, latents: int, count: int, seed: int) -> Row:
    data, graphs = _observed(size, count, seed)
    if latents:
        data = simulate.data(simulate.one_factor_graph(size, latents, seed=seed), _ROWS, seed=seed)
        draw = candidates.general if model == "factor" else candidates.one_factor
        graphs = draw(count, size, latents, seed)
        graphs[:, 0, 1] = model == "general"
    try:
        scorer = jaxcd.Scorer(data, model)
    except jaxcd.DataError:
        jax.config.update("jax_enable_x64", True)
        scorer = jaxcd.Scorer(data, model)
    ours = time_compiled(scorer, graphs)
    host = cold_and_warm(partial(jaxcd.score, data, graphs), repeats=5)
    error = np.asarray(ours.result, float) - host.result.bic
    return {
        "work": f"{count:,} {model}, {graphs.shape[1]} nodes, {ours.result.dtype}",
        **ours.columns(),
        "score": duration(host.warm),
        "in times of score": f"{ours.warm / host.warm:.2f}",
        "over 0.5 above score": f"{np.mean(error > 0.5):.1%}",
        "below": f"{np.mean(error < -0.5):.1%}",
    }


def _changes(size: int, seed: int) -> Row:
    data, graphs = _observed(size, 256, seed)
    scorer, some = jaxcd.Scorer(data), graphs[:8]
    flips = np.eye(size * size, dtype=bool).reshape(-1, size, size)
    ours = time_compiled(scorer.changes, graphs)
    each = time_compiled(partial(jax.lax.map, lambda one: scorer(one[None] ^ flips)), some)
    exact = jaxcd.score(data, some[0] ^ flips).bic - jaxcd.score(data, some[:1]).bic
    possible = np.isfinite(exact)
    errors = np.ravel(ours.result[0])[possible] - exact[possible]
    return {
        "nodes": size,
        **ours.columns(),
        "each neighbour": duration(rescoring := each.warm * len(graphs) / len(some)),
        "ratio": f"{rescoring / ours.warm:.0f}x",
        "largest error": f"{np.abs(errors).max():.0e}",
    }


def _bge(size: int, count: int, seed: int) -> Row:
    from dibs.models.linearGaussian import BGe

    data, graphs = _observed(size, count, seed)
    rows, scorer = (
        ((data - data.mean()) / data.std(ddof=0)).to_numpy(),
        jaxcd.Scorer(data, criterion="bge"),
    )

    def theirs(graph: Any) -> Any:
        return -2 * BGe(n_vars=size).log_marginal_likelihood(
            g=graph.astype(int), x=rows, interv_targets=jax.numpy.zeros(rows.shape, int)
        )

    ours, peer = time_compiled(scorer, graphs), time_compiled(jax.vmap(theirs), graphs)
    with jax.enable_x64(True):
        exact = np.asarray(jax.jit(jax.vmap(theirs))(graphs[:16]))
    precise = jaxcd.score(data, graphs[:16], criterion="bge").score
    errors = (
        np.abs(np.asarray(one[:16]) - exact).max() for one in (precise, ours.result, peer.result)
    )
    return {
        "work": f"{count:,} DAGs on {size}",
        **ours.columns(),
        "dibs-lib": duration(peer.warm),
        "ratio": f"{peer.warm / ours.warm:.0f}x",
        "error in float64, float32, and dibs-lib's float32": ", ".join(f"{e:.0e}" for e in errors),
    }
