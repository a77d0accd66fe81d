"""``search``: the structure with the best score."""

import math
from numbers import Integral

from jaxcd.covariance import Data, as_covariance
from jaxcd.engine import driver
from jaxcd.engine.problem import Problem
from jaxcd.engine.routes import MAX_LATENTS
from jaxcd.errors import DataError, check_choice, check_count, check_seconds, listing
from jaxcd.knowledge import Knowledge
from jaxcd.results import SearchResult
from jaxcd.searches import (
    enumeration,
    exact,
    exhaustive,
    greedy,
    hierarchical,
    observed,
    partitions,
)
from jaxcd.searches.contest import Rules
from jaxcd.searches.hierarchical.board import Board
from jaxcd.searches.monitor import Monitor
from jaxcd.searches.ranking import Ranking

MAX_VARIABLES = 200

# Budgets, in nominal seconds of one core (see Monitor).
_GREEDY_WORK = 25.0
_PROOF_WORK = 35.0
_LONG_SHOT_WORK = 2.0
_OBSERVED_WORK_PER_PAIR = 1.2e-3
# A class this small is fitted whole in less time than the bounds take to compile.
_SMALL_CLASS = 5000


def search(
    data: Data,
    *,
    model: str = "one_factor",
    method: str = "auto",
    max_latents: int | None = None,
    min_children: int = 3,
    top: int = 10,
    knowledge: Knowledge | None = None,
    time_limit: float | None = None,
    seed: int = 0,
    criterion: str = "bic",
    progress: bool = False,
) -> SearchResult:
    """Find the graph with the lowest BIC, and say whether it is proven best.

    ``model="one_factor"`` gives each variable one latent parent, each latent ``min_children``
    variables or more, and the latents any DAG. ``model="observed"`` has no latents.

    ``method="greedy"`` searches locally, ``"exact"`` goes on to prove the best by bounds, and
    ``"auto"`` does so within a fixed amount of work. ``"exhaustive"`` fits every equivalence
    class. After ``time_limit`` seconds, or at Ctrl-C, the best so far is returned.

    ``top`` runners-up are kept. ``criterion="dimension"`` ranks by SALAD's score_dim, for a
    population covariance.

    >>> from jaxcd import datasets
    >>> result = search(datasets.load("holzinger"))
    >>> round(result.bic, 3), result.exact, result.graph.children("L2")[:3]
    (7590.637, True, ('x4', 'x5', 'x6'))
    """
    check_choice("model", model, ("one_factor", "hierarchical", "observed"))
    latent, knowledge = model != "observed", knowledge or Knowledge()
    check_choice("method", method, ("auto", "exact", "greedy") + ("exhaustive",) * latent)
    by_dimension = latent and method in ("auto", "exhaustive")
    check_choice("criterion", criterion, ("bic",) + ("dimension",) * by_dimension)
    check_count("min_children", min_children, 2)
    check_count("top", top, 0)
    check_count("seed", seed, 0)
    if max_latents is not None:
        check_count("max_latents", max_latents, int(latent))

    with driver.progress_bar(progress, "fits") as bar:
        monitor = Monitor(check_seconds(time_limit), bar)
        problem = Problem(as_covariance(data))
        size = problem.num_measured
        if size > MAX_VARIABLES:
            raise DataError(
                f"There are {size} columns, and a search takes {MAX_VARIABLES} at most."
            )
        contest: Ranking | Board
        if model == "one_factor":
            most = _most_latents(problem, max_latents, min_children, min_children, "a latent")
            class_size = enumeration.class_size(size, most, min_children)
            small = class_size is not None and class_size <= _SMALL_CLASS
            if method == "auto" and (small or criterion == "dimension"):
                method = "exhaustive"
            contest = Ranking(
                problem, monitor, Rules(most, min_children, top, criterion, knowledge)
            )
            _one_factor(contest, method, seed, time_limit is not None)
            (fit, alternatives), count = contest.finish(), contest.num_fitted
        elif latent:
            most = _most_latents(problem, max_latents, 2, 4, "a hierarchy")
            contest = Board(problem, monitor, Rules(most, min_children, top, criterion, knowledge))
            class_size = hierarchical.run(contest, method, seed)
            (fit, alternatives), count = contest.finish(), contest.num_fitted
        else:
            dags = _observed(problem, monitor, knowledge, method, seed)
            (fit, alternatives), count, most, class_size = dags.finish(top), len(dags.seen), 0, None

    return SearchResult(
        fit=fit,
        exact=monitor.lower_bound == math.inf,
        lower_bound=min(float(monitor.lower_bound), fit.bic),
        alternatives=alternatives,
        model=model,
        method=method,
        criterion=criterion,
        max_latents=most,
        num_candidates=count,
        class_size=class_size,
    )


def _one_factor(ranking: Ranking, method: str, seed: int, has_time_limit: bool) -> None:
    monitor, size = ranking.monitor, ranking.problem.num_measured
    if method == "exhaustive":
        with monitor.phase():
            exhaustive.run(ranking)
        return
    if method == "exact":
        exact.check_size(size, has_time_limit)
    with monitor.phase(_GREEDY_WORK * max(1, size / 50) ** 1.5):
        greedy.run(ranking, seed)
    if method != "greedy" and size <= partitions.MAX_VARIABLES:
        work = _PROOF_WORK if size <= exact.MAX_UNLIMITED else _LONG_SHOT_WORK
        with monitor.phase(monitor.work + work if method == "auto" else math.inf):
            exact.run(ranking)


def _observed(
    problem: Problem, monitor: Monitor, knowledge: Knowledge, method: str, seed: int
) -> observed.Search:
    size = problem.num_measured
    if method == "exact":
        observed.check_exact(size)
    prove = method == "exact" or (method == "auto" and size <= observed.MAX_AUTO)
    dags = observed.Search(problem, monitor, knowledge)
    # Before a proof, a brief search supplies an answer in case time runs out.
    work = _OBSERVED_WORK_PER_PAIR * size**2
    with monitor.phase(0.1 * work if prove else work):
        dags.greedy(seed)
    if prove:
        with monitor.phase():
            dags.exact()
    return dags


def _most_latents(problem: Problem, limit: int | None, each: int, least: int, what: str) -> int:
    if problem.num_measured < least:
        raise DataError(
            f"Too few columns: {what} needs {least} (see min_children), and there are only "
            f"{listing(problem.covariance.names)}."
        )
    return min(problem.num_measured // each, limit or MAX_LATENTS, MAX_LATENTS)
