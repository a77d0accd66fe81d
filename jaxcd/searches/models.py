"""Which searches each model class and method runs, and on what budget."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from jaxcd import nominal
from jaxcd.covariance import Covariance
from jaxcd.criterion import Criterion
from jaxcd.engine.problem import Problem
from jaxcd.engine.routes import MAX_LATENTS
from jaxcd.errors import DataError, listing
from jaxcd.graph import Graph
from jaxcd.outline import NEAR_TIE, Assumptions, contested
from jaxcd.results import SearchResult
from jaxcd.searches import (
    enumeration,
    exact,
    exhaustive,
    finalists,
    greedy,
    observed,
    pairs,
    partitions,
    regrouping,
    subsets,
)
from jaxcd.searches.climber import Climber
from jaxcd.searches.contest import Rules
from jaxcd.searches.hierarchical import exact as hierarchical_exact
from jaxcd.searches.hierarchical import greedy as hierarchical_greedy
from jaxcd.searches.hierarchical.board import Board
from jaxcd.searches.monitor import Monitor
from jaxcd.searches.ranking import Ranking

# Budgets, in nominal seconds of one core (see Monitor).
_GREEDY_WORK = 25.0
_PROOF_WORK = 35.0
_LONG_SHOT_WORK = 2.0
_HIERARCHY_GREEDY_WORK = 100.0
_HIERARCHY_PROOF_WORK = 250.0
_OBSERVED_WORK_PER_PAIR = 1.2e-3
# What a nominal second of regrouping takes from the proof, whose own are the cheaper.
_REGROUPING_SHARE = 8.0
# Up to this many columns a proof is quicker than regrouping, and so comes first.
_QUICK_PROOF = 16
# A class this small is fitted whole in less time than the bounds take to compile.
_SMALL_CLASS = 5000
# Above this many columns, ``auto`` stays with the greedy answer.
_OBSERVED_AUTO = 24
_HIERARCHY_AUTO = 11
_FEWEST_FOR_HIERARCHY = 4
_FEWEST_RUNNERS_UP = 10


class Plan(NamedTuple):
    """The options of a search that decide how it goes about it."""

    model: str
    method: str
    seed: int
    timed: bool
    #: The continuous method's optimiser, restarts and steps.
    relaxation: tuple[Any, int | None, int | None]
    #: A graph from which the local search starts too. With one, it makes fewer other starts.
    start: Graph | None = None


def most_latents(problem: Problem, model: str, limit: int | None, min_children: int) -> int:
    """The most latents that a structure may have."""
    if model == "observed":
        return 0
    nominal.refuse(problem.covariance)
    size, flat = problem.num_measured, model == "one_factor"
    if size < (min_children if flat else _FEWEST_FOR_HIERARCHY):
        need = f"a latent needs {min_children} (min_children)" if flat else "a hierarchy needs 4"
        raise DataError(
            f"Too few columns: {need}, and there are only {listing(problem.covariance.names)}."
        )
    if flat:
        return min(size // min_children, limit or MAX_LATENTS, MAX_LATENTS)
    return min(limit or size // 2, size, MAX_LATENTS - 1)


def run(criterion: Criterion, monitor: Monitor, rules: Rules, plan: Plan) -> SearchResult:
    """Search, and describe the answer."""
    # The near ties decide which arrows are shown, however few runners-up are wanted.
    wider = rules._replace(top=max(rules.top, _FEWEST_RUNNERS_UP))
    found, details = explore(criterion.problem, monitor, wider, plan)
    leaders = found.finish(criterion.pearson)
    winner, *alternatives = finalists.compared(criterion, leaders, monitor)
    if isinstance(found, Ranking) and rules.pair_latents:
        details["with_pairs"] = pairs.better(criterion, found, leaders[0], plan.seed)
    # The bounds take the matrix as given, and part of it is then a guess.
    seen = not criterion.pearson.covariance.unseen_pairs
    lower_bound = monitor.lower_bound if seen else monitor.first_bound
    fit = finalists.fitted(criterion, leaders[0], monitor)
    assumed = Assumptions(plan.model == "hierarchical", fit.assumed.roots, rules.knowledge)
    ties = [other.graph for other in alternatives if other.delta_score < NEAR_TIE]
    return SearchResult(
        fit=replace(fit, assumed=contested(fit.graph, ties, assumed)),
        num_near_ties=len(ties),
        score=winner.score,
        bic=winner.bic,
        exact=bool(lower_bound == math.inf),
        lower_bound=min(float(lower_bound), winner.score),
        alternatives=tuple(alternatives[: rules.top]),
        model=plan.model,
        criterion=rules.criterion,
        statistics=criterion.line,
        max_latents=rules.max_latents,
        num_candidates=found.num_fitted,
        **{"method": plan.method, "class_size": None, **details},
    )


def explore(
    problem: Problem, monitor: Monitor, rules: Rules, plan: Plan
) -> tuple[Ranking | Board | observed.Search, dict[str, Any]]:
    """Search: what holds the best structures, and further fields of the result."""
    if plan.model == "one_factor":
        ranking = Ranking(problem, monitor, rules)
        return ranking, _one_factor(ranking, rules, plan)
    if plan.model == "hierarchical":
        board = Board(problem, monitor, rules)
        return board, _hierarchical(board, rules, plan)
    dags = observed.Search(problem, monitor, rules)
    _observed(dags, problem.covariance, monitor, plan)
    return dags, {}


def _one_factor(ranking: Ranking, rules: Rules, plan: Plan) -> dict[str, Any]:
    monitor, size, method = ranking.monitor, ranking.problem.num_measured, plan.method
    class_size = enumeration.class_size(size, rules.max_latents, rules.min_children)
    small = class_size is not None and class_size <= _SMALL_CLASS
    if method == "auto" and (small or rules.criterion == "dimension"):
        method = "exhaustive"
    details: dict[str, Any] = {
        "method": method,
        "class_size": None if rules.knowledge else class_size,
    }
    if method == "continuous":
        # optax and equinox are slow to import.
        from jaxcd.searches import continuous

        return {**details, "traces": continuous.run(ranking, plan.seed, *plan.relaxation)}
    if method == "exhaustive":
        with monitor.phase():
            exhaustive.run(ranking)
        return details
    if method == "exact":
        exact.check_size(size, plan.timed)
    climber, budget = Climber(ranking, plan.seed), _GREEDY_WORK * max(1, size / 50) ** 1.5
    with monitor.phase(budget):
        greedy.run(ranking, climber, plan.start)
    budget -= monitor.work

    def prove(saved: float) -> None:
        if method != "greedy" and size <= partitions.MAX_VARIABLES:
            work = max((_PROOF_WORK - saved) * (size <= exact.MAX_UNLIMITED), _LONG_SHOT_WORK)
            with monitor.phase(monitor.work + work if method == "auto" else math.inf):
                exact.run(ranking)

    if size <= _QUICK_PROOF:
        prove(0)
    before = monitor.work
    unproven = max(monitor.best, monitor.lower_bound) < math.inf
    if unproven and ranking.max_latents > 1 and not plan.start and ranking.misfits():
        with monitor.phase(before + budget):
            regrouping.run(ranking, climber)
    if size > _QUICK_PROOF:
        # Misfit is also what defeats the bounds, so the proof gives up the time that this took.
        prove(_REGROUPING_SHARE * (monitor.work - before))
    return details


def _hierarchical(board: Board, rules: Rules, plan: Plan) -> dict[str, Any]:
    monitor, size = board.monitor, board.problem.num_measured
    method = "exhaustive" if rules.criterion == "dimension" else plan.method
    if method in ("exact", "exhaustive"):
        hierarchical_exact.check_size(size, rules.max_latents, method)
    details: dict[str, Any] = {"method": method}
    prove = method == "exact" or (method == "auto" and size <= _HIERARCHY_AUTO)
    if method != "exhaustive":
        # Before a quick proof, a brief search only has to supply a score to beat.
        brief = plan.start is not None or (prove and size <= _HIERARCHY_AUTO)
        with monitor.phase(_HIERARCHY_GREEDY_WORK * max(1, size / 25) ** 2):
            hierarchical_greedy.run(board, plan.seed, 1 if brief else 4, plan.start)
    if prove or method == "exhaustive":
        with monitor.phase(monitor.work + _HIERARCHY_PROOF_WORK if method == "auto" else math.inf):
            total = hierarchical_exact.run(board, prove)
            details["class_size"] = None if rules.knowledge else total
    return details


def _observed(dags: observed.Search, table: Covariance, monitor: Monitor, plan: Plan) -> None:
    size, nominals = len(table.columns), len(table.indicators)
    if plan.method == "exact":
        subsets.check_size(size, nominals)
    small = size <= _OBSERVED_AUTO and nominals <= subsets.MAX_NOMINAL
    prove = plan.method == "exact" or (
        plan.method == "auto" and small and subsets.fits_in_memory(size)
    )
    # Before a proof, a brief search supplies an answer in case time runs out.
    work = _OBSERVED_WORK_PER_PAIR * size**2
    with monitor.phase(0.1 * work if prove else work):
        dags.greedy(plan.seed, plan.start)
    if prove:
        with monitor.phase():
            dags.exact()
