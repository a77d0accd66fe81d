"""``jaxcd.score`` beside the fastest peers in Python.

A peer fits one graph at a time in one process, so it is timed on the first few hundred
candidates. The same ones check the likelihoods.
"""

import logging
import warnings
from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import pandas as pd

import jaxcd
from benchmarks.measure import Timing, clock, cold_and_warm, duration, isolated, print_table
from testbed import candidates, reference

_SAMPLES = 1000
_CLOSE = 0.005


def run(options: Namespace) -> None:
    """Print the tables."""
    scale = 100 if options.quick else 1
    print_table(
        _latent(kind, 10_000 // scale, 200 // scale, options.seed)
        for kind in _LATENT
        if options.only in kind
    )
    if options.only in "observed":
        print_table(_observed(100_000 // scale, 2000 // scale, options.seed))


_COVARYING = "with 1 to 3 residual covariances"
_LATENT = {
    "1-factor": candidates.one_factor,
    "cross-loadings and hierarchies": candidates.general,
    _COVARYING: candidates.one_factor,
}


def sample(seed: int) -> pd.DataFrame:
    """Ten variables under three latents."""
    return jaxcd.simulate.data(
        jaxcd.simulate.one_factor_graph(10, 3, seed=seed), _SAMPLES, seed=seed
    )


def _graphs(
    data: pd.DataFrame, batch: np.ndarray, pairs: np.ndarray | None = None
) -> list[jaxcd.Graph]:
    """Graph objects, without the latent that only pads."""
    names = list(data)
    padded = ~batch[:, -1].any(1) & (batch.shape[1] > len(names))
    trimmed = (one[:-1, :-1] if pad else one for one, pad in zip(batch, padded, strict=True))
    return [
        jaxcd.Graph.from_adjacency(one, names, covariances=None if pairs is None else pairs[index])
        for index, one in enumerate(trimmed)
    ]


def _time_score(
    data: pd.DataFrame, adjacency: np.ndarray, as_graphs: bool, pairs: np.ndarray | None = None
) -> Timing:
    graphs = _graphs(data, adjacency, pairs) if as_graphs else adjacency
    return cold_and_warm(lambda: jaxcd.score(data, graphs))


def _latent(kind: str, count: int, checked: int, seed: int) -> dict[str, object]:
    data, adjacency = sample(seed), _LATENT[kind](count, 10, 3, seed)
    pairs = candidates.covariances(count, 10, 13, seed) if kind == _COVARYING else None
    timing = isolated(_time_score, data, adjacency, True, pairs)
    some = adjacency[:checked]
    seconds, theirs = _semopy(data, graphs := _graphs(data, some, pairs))
    dags = some if pairs is None else map(reference.with_causes, some, pairs)
    restarted = np.array([reference.least_discrepancy(data.cov().to_numpy(), one) for one in dags])
    ours = timing.result.discrepancy[:checked]
    thorough = (
        np.array([jaxcd.fit(data, graph).indices["chi_square"] for graph in graphs]) / _SAMPLES
    )
    best = np.minimum.reduce([ours, theirs, restarted, thorough])

    def reaching(found: np.ndarray) -> str:
        return f"{np.mean((found - best) * _SAMPLES / 2 < _CLOSE):.1%}"

    return {
        "work": f"{count:,} {kind}",
        **timing.columns(),
        "a graph": duration(timing.warm / count),
        "semopy, a graph": duration(seconds),
        "ratio": f"{seconds * count / timing.warm:.0f}x",
        "at best optimum: jaxcd": reaching(ours),
        "semopy": reaching(theirs),
        "12 SciPy starts": reaching(restarted),
    }


def _semopy(data: pd.DataFrame, graphs: list[jaxcd.Graph]) -> tuple[float, np.ndarray]:
    """Seconds a graph to build and fit the model from a covariance, and each discrepancy."""
    import semopy

    logging.disable(logging.WARNING)
    # Correlations are semopy's fastest input, and give the same discrepancy.
    covariance = data.corr()
    texts = [graph.to_lavaan() for graph in graphs]

    def fit(text: str) -> semopy.Model:
        model = semopy.Model(text)
        model.fit(cov=covariance, n_samples=len(data))
        return model

    with warnings.catch_warnings(action="ignore"):
        fit(texts[0])
        seconds, models = clock(lambda: list(map(fit, texts)))
    found = []
    for model in models:
        order = model.vars["observed"]
        value = reference.discrepancy(
            covariance.loc[order, order].to_numpy(), model.calc_sigma()[0]
        )
        admissible = all(np.linalg.eigvalsh(m)[0] > -1e-9 for m in (model.mx_psi, model.mx_theta))
        found.append(value if admissible else np.inf)
    return seconds / len(graphs), np.array(found)


def _observed(count: int, checked: int, seed: int) -> Iterator[dict[str, object]]:
    from causallearn.score.LocalScoreFunction import local_score_BIC_from_cov

    for size, number, as_graphs in (
        (20, count, False),
        (20, count, True),
        (50, count // 10, False),
    ):
        data = jaxcd.simulate.data(jaxcd.simulate.random_dag(size, seed=seed), _SAMPLES, seed=seed)
        adjacency = candidates.observed(number, size, seed, 5 / size)
        timing = isolated(_time_score, data, adjacency, as_graphs)
        summary = (data.cov().to_numpy(), _SAMPLES)
        families = [[np.flatnonzero(c).tolist() for c in one.T] for one in adjacency[:checked]]

        def total(family: list[list[int]], summary: tuple = summary) -> float:
            return sum(
                local_score_BIC_from_cov(summary, node, parents, {"lambda_value": 0.5})
                for node, parents in enumerate(family)
            )

        seconds, theirs = clock(lambda families=families: np.array(list(map(total, families))))  # type: ignore[misc]
        # causal-learn's score is a log-likelihood less half our penalty, up to a constant.
        offset = timing.result.bic[:checked] + 2 * theirs
        yield {
            "work": f"{number:,} DAGs on {size} observed",
            "given as": "Graphs" if as_graphs else "an array",
            **timing.columns(),
            "a graph": duration(timing.warm / number),
            "causal-learn, a graph": duration(seconds / len(families)),
            "ratio": f"{seconds / len(families) * number / timing.warm:.0f}x",
            "largest BIC disagreement": f"{np.ptp(offset):.0e}",
        }
