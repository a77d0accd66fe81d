"""The same work through the kernels and the Python calls, from small to large."""

from argparse import Namespace
from functools import partial

import jax
import numpy as np

import jaxcd
from benchmarks import candidates
from benchmarks.measure import Timing, cold_and_warm, isolated, print_table

_CASES = [
    ("fit", 9, 3, 1),
    ("fit", 30, 6, 1),
    ("fit", 100, 20, 1),
    ("score", 9, 3, 100),
    ("score", 30, 6, 2000),
    ("score", 100, 20, 100),
    ("kernels.bic", 9, 3, 1),
    ("kernels.bic", 9, 3, 100),
    ("kernels.bic", 30, 6, 1),
]


def run(options: Namespace) -> None:
    """Print the table."""
    print_table(
        {
            "call": call,
            "measured, latents": f"{measured}, {latents}",
            "graphs": count,
            **isolated(_time, call, measured, latents, count, options.seed).columns(),
        }
        for call, measured, latents, count in _CASES[:: 6 if options.quick else 1]
    )


def _time(call: str, measured: int, latents: int, count: int, seed: int) -> Timing:
    """One graph is the true one, and a batch is random."""
    truth = jaxcd.simulate.one_factor_graph(measured, latents, seed=seed)
    data = jaxcd.simulate.data(truth, 1000, seed=seed)
    batch = candidates.one_factor(count, measured, latents, seed)
    batch[0] = truth.to_adjacency()
    if call == "fit":
        return cold_and_warm(lambda: jaxcd.fit(data, truth).bic)
    if call == "score":
        return cold_and_warm(lambda: jaxcd.score(data, batch).bic)
    jax.config.update("jax_enable_x64", True)
    covariance = data.cov(ddof=0).to_numpy()
    kernel = jax.jit(jax.vmap(partial(jaxcd.kernels.bic, covariance, num_samples=len(data))))
    return cold_and_warm(lambda: np.asarray(kernel(batch)))
