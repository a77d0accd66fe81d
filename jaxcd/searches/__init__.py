"""``search``: the structure with the best score."""

import math
from dataclasses import replace
from typing import Any

from jaxcd.columns import as_frame
from jaxcd.covariance import Covariance, Data, as_covariance
from jaxcd.criterion import Criterion
from jaxcd.engine import driver, hosts
from jaxcd.errors import DataError, check_choice, check_count, check_seconds
from jaxcd.kinds import Kinds
from jaxcd.knowledge import Knowledge, as_knowledge
from jaxcd.results import SearchResult
from jaxcd.searches import models, stability
from jaxcd.searches.contest import Rules
from jaxcd.searches.monitor import Monitor

MAX_VARIABLES = 200

_METHODS = {
    "one_factor": ("auto", "exact", "greedy", "exhaustive", "continuous"),
    "hierarchical": ("auto", "exact", "greedy", "exhaustive"),
    "observed": ("auto", "exact", "greedy"),
}
_MOST_RESAMPLES = 10_000
_MOST_STEPS = 10**6


@driver.within_memory()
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
    criterion: str = "auto",
    kinds: Kinds = None,
    ranks: bool = False,
    bootstrap: int = 0,
    optimiser: Any = None,
    restarts: int | None = None,
    steps: int | None = None,
    progress: bool = False,
) -> SearchResult:
    """Find the graph with the lowest score, and say whether it is proven best.

    ``model="one_factor"`` gives each variable one latent parent, each latent ``min_children``
    variables or more, and the latents any DAG. ``"hierarchical"`` allows several latent parents
    and latents without measured children. ``"observed"`` has no latents.

    ``method="greedy"`` searches locally, ``"exact"`` goes on to prove the best by bounds, and
    ``"auto"`` does so within a fixed amount of work. ``"exhaustive"`` fits every equivalence
    class. ``"continuous"`` takes ``steps`` of an optax ``optimiser`` on each of many
    ``restarts`` of a relaxation. After ``time_limit`` seconds, or at Ctrl-C, the best so far is
    returned.

    ``criterion="auto"`` is a BIC with a prior over structures, on statistics that suit the columns:
    polychoric correlations for ordinal ones, and less weight for heavy tails and gaps. ``kinds``
    overrides what is detected, for all columns or by name: ``"continuous"``, ``"ordinal"``,
    ``"discrete"`` or ``"nominal"``. ``"bic"`` is SALAD's score on the Pearson covariance, and
    ``"dimension"`` its score_dim, for a population covariance.

    ``top`` runners-up are kept. ``ranks=True`` uses normal scores, for skewed columns.
    ``bootstrap`` searches that many resamples, to give the result's ``stability``.

    >>> from jaxcd import datasets
    >>> result = search(datasets.load("holzinger"))
    >>> round(result.bic, 3), result.exact, result.graph.children("L2")[:3]
    (7590.637, True, ('x4', 'x5', 'x6'))
    """
    check_choice("model", model, tuple(_METHODS))
    check_choice("method", method, _METHODS[model])
    by_dimension = model != "observed" and method in ("auto", "exhaustive")
    check_choice("criterion", criterion, ("auto", "bic") + ("dimension",) * by_dimension)
    check_count("min_children", min_children, 2)
    check_count("top", top, 0)
    check_count("seed", seed, 0)
    check_count("bootstrap", bootstrap, 0, _MOST_RESAMPLES)
    if max_latents is not None:
        check_count("max_latents", max_latents, int(model != "observed"))
    for name, value, least in (("restarts", restarts, 1), ("steps", steps, 0)):
        if value is not None:
            check_count(name, value, least, _MOST_STEPS)
    if method != "continuous" and (optimiser, restarts, steps) != (None,) * 3:
        raise DataError("optimiser, restarts and steps belong to method='continuous'.")
    if bootstrap and criterion == "dimension":
        raise DataError(
            "criterion='dimension' needs an exact fit, which no resample has. Leave out bootstrap, "
            "or use the default criterion."
        )
    seconds = check_seconds(time_limit)
    check_width(len(data.columns) if isinstance(data, Covariance) else as_frame(data).shape[1])

    with driver.progress_bar(progress, "fits") as bar:
        monitor = Monitor(seconds, bar)
        rule = Criterion(as_covariance(data, ranks=ranks, kinds=kinds), criterion)
        rule = rule if model == "observed" else rule.for_items()
        problem = rule.problem
        most = models.most_latents(problem, model, max_latents, min_children)
        rules = Rules(most, min_children, top, criterion, as_knowledge(knowledge))
        if (model, criterion, min_children) == ("one_factor", "auto", 3):
            rules = rules._replace(pair_latents=models.most_latents(problem, model, max_latents, 2))
        plan = models.Plan(model, method, seed, seconds < math.inf, (optimiser, restarts, steps))
        hosts.check_same(
            problem.fingerprint(),
            rules,
            model,
            method,
            seed,
            restarts,
            steps,
            bootstrap,
            plan.timed,
        )
        result = models.run(rule, monitor, rules, plan)
        if bootstrap:
            found = stability.assess(rule, result, monitor, rules, plan, bootstrap)
            result = replace(result, stability=found)
    return result


def check_width(num_columns: int) -> None:
    """Raise if there are too many columns, before any time is spent on their missing cells."""
    if num_columns > MAX_VARIABLES:
        raise DataError(
            f"There are {num_columns} columns, and a search takes {MAX_VARIABLES} at most."
        )
