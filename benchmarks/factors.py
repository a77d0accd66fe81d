"""``model="factor"`` beside exploratory factor analysis, and ``"general"`` beside RLCD."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import multivariate_normal

import jaxcd
from benchmarks import outside, peers
from benchmarks.measure import Row, Timing, clock, cold_and_warm, duration, isolated, print_parts
from jaxcd import Graph, metrics, simulate
from testbed import designs

_CUTS = (0.15, 0.2, 0.25, 0.3, 0.35, 0.4)
_search = partial(jaxcd.search, model="factor")


def run(options: Namespace) -> None:
    """Print the tables."""
    print_parts(options, misfit, clean, real, held_out, cost, causes, no_latents)


def _parallel_analysis(data: pd.DataFrame) -> int:
    """The leading roots that exceed the 95th percentile of those of noise."""
    generator = np.random.default_rng(0)
    noise = [generator.normal(size=data.shape) for _ in range(50)]
    own, *others = (np.linalg.eigvalsh(np.corrcoef(rows.T))[::-1] for rows in (data, *noise))
    return int(np.argmin(own > np.quantile(others, 0.95, axis=0)))


def _exploratory(data: pd.DataFrame, count: int) -> Any:
    """statsmodels' maximum-likelihood factor analysis."""
    from statsmodels.multivariate.factor import Factor

    return Factor(data.to_numpy(float), count, method="ml").fit(maxiter=2000)


def misfit(options: Namespace) -> Iterator[Row]:
    """means for 25 items and n = 500, beside parallel analysis with oblimin at its best cut"""
    from statsmodels.multivariate.factor_rotation import rotate_factors

    for kind in ("continuous", "Likert"):
        ours, theirs = [], []
        for seed in options.seeds:
            truth, data = designs.misfit_survey(5, 500, seed, kind == "Likert")
            found = _search(data).graph
            wrong = designs.wrong_loadings(truth, designs.loadings(found))
            ours.append([wrong, len(found.latents) == 5, designs.wrong_covariances(truth, found)])
            plain = _exploratory(data, _parallel_analysis(data)).loadings
            pattern = np.abs(rotate_factors(plain, "oblimin", 0, "oblique")[0].T)
            theirs.append([designs.wrong_loadings(truth, pattern > cut) for cut in _CUTS])
        (errors, right, pairs), other = np.mean(ours, 0), np.mean(theirs, 0)
        yield {
            "items": kind,
            "wrong loadings": f"{errors:.2f}",
            "oblimin's": f"{other.min():.2f} at {_CUTS[other.argmin()]}",
            "five factors": f"{right:.0%}",
            "wrong covariances": f"{pairs:.2f}",
        }


def clean(options: Namespace) -> Iterator[Row]:
    """the same design without misfit: how often no loading, covariance, link or factor is added"""
    for kind in ("continuous", "Likert"):
        kept = []
        for seed in options.seeds:
            truth, data = designs.misfit_survey(5, 500, seed, kind == "Likert", misfit=False)
            found = _search(data).graph
            kept.append(not (found.covariances or metrics.fdr(truth, found)))
        yield {"items": kind, "nothing added": f"{np.mean(kept):.0%}"}


def questionnaires(options: Namespace) -> dict[str, Any]:
    """The real tables, which need ``--data``."""
    return {
        "Holzinger": jaxcd.datasets.load("holzinger"),
        "Harman": outside.correlations(options, "harman74"),
        "bfi": outside.bfi(options).dropna(),
    }


def real(options: Namespace) -> Iterator[Row]:
    """real questionnaires; needs --data"""
    for name, data in questionnaires(options).items() if options.data else ():
        for criterion in ("bic", "auto"):
            seconds, result = clock(partial(_search, data, criterion=criterion))
            yield {
                "data": name,
                "criterion": criterion,
                "BIC": f"{result.bic:.1f}",
                "factors": len(result.graph.latents),
                "covariances": len(result.graph.covariances),
                "CFI": f"{result.fit.indices['cfi']:.3f}",
                "time": duration(seconds),
            }


def held_out(options: Namespace) -> Iterator[Row]:
    """log-likelihood of one half of bfi under the fit to the other, in 3 splits; needs --data"""
    for seed in options.seeds[: 3 * bool(options.data)]:
        rows = questionnaires(options)["bfi"].sample(frac=1, random_state=seed)
        train, test = rows[::2], rows[1::2]
        standard = (test - train.mean()) / train.std(ddof=0)

        def likelihood(implied: np.ndarray, standard: pd.DataFrame = standard) -> float:
            return float(multivariate_normal(cov=implied).logpdf(standard).sum())

        def of_graph(graph: Graph, train: pd.DataFrame = train) -> str:
            implied = jaxcd.fit(train, graph).solution.model.implied(25)
            return f"{likelihood(implied):.0f}"

        free = {k: likelihood(_exploratory(train, k).fitted_cov) for k in range(3, 15)}
        count, best = _parallel_analysis(train), max(free, key=free.__getitem__)
        yield {
            "default": of_graph(_search(train).graph),
            "bic": of_graph(_search(train, criterion="bic").graph),
            "1-factor": of_graph(jaxcd.search(train, method="greedy").graph),
            "parallel analysis": f"{free[count]:.0f} ({count})",
            "best factor analysis": f"{free[best]:.0f} ({best})",
        }


def cost(options: Namespace) -> Iterator[Row]:
    """Likert items with misfit, each in a new process"""
    for factors, rows in ((5, 500), (10, 20_000), (20, 2000))[: 1 if options.quick else None]:
        timing = isolated(_timed, factors, rows, options.seed)
        yield {"data": f"{5 * factors} x {rows:,}", **timing.columns(), "wrong": timing.result}


def _timed(factors: int, rows: int, seed: int) -> Timing:
    truth, data = designs.misfit_survey(factors, rows, seed, likert=True)
    return cold_and_warm(
        lambda: designs.wrong_loadings(truth, designs.loadings(_search(data).graph)), 1
    )


def causes(options: Namespace) -> Iterator[Row]:
    """2 to 4 latents with measured causes, 12 to 20 columns and n = 1,000"""
    runs: dict[str, list[list[float]]] = {"jaxcd": [], "RLCD": []}
    for seed in options.seeds:
        truth = designs.with_measured_causes(seed)
        data = simulate.data(truth, 1000, seed=seed)
        ours, result = clock(partial(jaxcd.search, data, model="general"))
        theirs, answer = peers.attempt("RLCD", data, 60)
        other = answer and peers.latent_graph(answer, list(data))
        for own, seconds, graph in zip(
            runs.values(), (ours, theirs), (result.graph, other), strict=True
        ):
            if graph:
                f1 = metrics.skeleton_f1(truth, graph)
                links = sum(len(one.edges + one.covariances) for one in (truth, graph))
                own.append([f1, (1 - f1) * links, seconds])
    for name, own in runs.items():
        f1, errors, seconds = np.mean(own, 0)
        figures = {"skeleton F1": f"{f1:.3f}", "errors": f"{errors:.1f}", "time": duration(seconds)}
        yield {"method": name, "answers": len(own), **figures}


def no_latents(options: Namespace) -> Iterator[Row]:
    """model="general" on DAGs without latents: 12 to 20 columns, degree 2 or 3, n = 1,000"""
    runs = []
    for seed in options.seeds:
        size, draw = 12 + seed % 9, simulate.data if seed % 4 < 2 else simulate.copula_data
        truth = simulate.random_dag(size, edge_probability=(2 + seed % 2) / (size - 1), seed=seed)
        found = jaxcd.search(draw(truth, 1000, seed=seed), model="general").graph
        runs.append([not found.latents, metrics.skeleton_f1(truth, found)])
    none, f1 = np.mean(runs, 0)
    yield {"no latent": f"{none:.0%}", "skeleton F1": f"{f1:.3f}"}
