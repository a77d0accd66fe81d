"""``search``: the structure with the best score."""

import math
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxcd.data.columns import as_frame
from jaxcd.data.covariance import Covariance
from jaxcd.data.forms import Data, as_covariance
from jaxcd.data.interventions import Interventions
from jaxcd.data.kinds import Kinds
from jaxcd.errors import DataError, check_choice, check_count, check_seconds
from jaxcd.graphs.graph import as_names
from jaxcd.graphs.identification import NEAR_TIE, Assumptions, contested
from jaxcd.graphs.knowledge import Knowledge, as_knowledge
from jaxcd.likelihood.criterion import Criterion
from jaxcd.runtime import devices, processes, workers
from jaxcd.searches import finalists
from jaxcd.searches.bootstrap import stability
from jaxcd.searches.factor import FactorSearch, GeneralSearch
from jaxcd.searches.hierarchical import HierarchySearch
from jaxcd.searches.model_class import ModelClass, Options
from jaxcd.searches.monitor import Monitor
from jaxcd.searches.observed import ObservedSearch
from jaxcd.searches.one_factor import OneFactorSearch
from jaxcd.searches.search_result import SearchResult

#: The most columns of a model with latents. One without takes as many as a table may have.
MAX_VARIABLES = 200

_CLASSES: dict[str, Any] = {
    "one_factor": OneFactorSearch,
    "factor": FactorSearch,
    "general": GeneralSearch,
    "hierarchical": HierarchySearch,
    "observed": ObservedSearch,
}
# The near ties decide which arrows are shown, however few runners-up are wanted.
_FEWEST_RUNNERS_UP = 10
_MOST_RESAMPLES = 10_000
_MOST_STEPS = 10**6
_SAME_FIT = 1e-3


@devices.within_memory()
def search(
    data: Data,
    *,
    model: str = "one_factor",
    method: str = "auto",
    max_latents: int | None = None,
    min_children: int = 3,
    covariates: Iterable[Any] = (),
    correlated_factors: bool = False,
    min_effect: float | None = None,
    top: int = 10,
    knowledge: Knowledge | None = None,
    time_limit: float | None = None,
    seed: int = 0,
    criterion: str = "auto",
    kinds: Kinds = None,
    interventions: Interventions = None,
    ranks: bool = False,
    bootstrap: int = 0,
    optimiser: Any = None,
    restarts: int | None = None,
    steps: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> SearchResult:
    """Find the graph with the lowest score, and say whether it is proven best.

    ``model="one_factor"`` gives each variable one latent parent, each latent ``min_children``
    variables or more, and the latents any DAG. ``"factor"`` allows any loadings, residual
    covariances, and ``covariates``, which may cause latents and items. Its factors form a DAG
    unless they are ``correlated_factors``. In ``"general"`` any column may be a cause.
    ``"hierarchical"`` allows groups of latent parents, and latents without measured children.
    ``"observed"`` has no latents.

    ``method="greedy"`` searches locally, ``"exact"`` goes on to prove the best by bounds, and
    ``"auto"`` does so within a fixed amount of work. ``"exhaustive"`` fits every equivalence
    class. ``"continuous"`` takes ``steps`` of an optax ``optimiser`` on each of many
    ``restarts`` of a relaxation. After ``time_limit`` seconds, or at Ctrl-C, the best so far is
    returned. An exact 1-factor search saves its proof at ``checkpoint``, and resumes it from there.

    ``criterion="auto"`` is a BIC with a prior over structures, on statistics that suit the columns:
    polychoric correlations for ordinal ones, and less weight for heavy tails and gaps. ``kinds``
    overrides what is detected, for all columns or by name: ``"continuous"``, ``"ordinal"``,
    ``"discrete"`` or ``"nominal"``. ``"bic"`` is SALAD's score on the Pearson covariance, and
    ``"dimension"`` its score_dim, for a population covariance. However many rows there are,
    ``"auto"`` leaves out partial correlations under ``min_effect``, which is 0.1 by default.

    ``"observed"`` also takes more columns than rows, and ``interventions``: a boolean table that is
    true where an experiment set the cell, or the name of a column that holds each row's target.

    ``top`` runners-up are kept. ``ranks=True`` uses normal scores, for skewed columns.
    ``bootstrap`` searches that many resamples, to give the result's ``stability``.

    >>> from jaxcd import datasets
    >>> result = search(datasets.load("holzinger"))
    >>> round(result.bic, 3), result.exact, result.graph.children("L2")[:3]
    (7590.637, True, ('x4', 'x5', 'x6'))
    """
    check_choice("model", model, tuple(_CLASSES))
    check_choice("method", method, (kind := _CLASSES[model]).methods)
    by_dimension = "exhaustive" in kind.methods and method in ("auto", "exhaustive")
    check_choice("criterion", criterion, ("auto", "bic") + ("dimension",) * by_dimension)
    check_count("min_children", min_children, 2)
    check_count("top", top, 0)
    check_count("seed", seed, 0)
    check_count("bootstrap", bootstrap, 0, _MOST_RESAMPLES)
    if max_latents is not None:
        check_count("max_latents", max_latents, int(kind.has_latents))
    for name, value, least in (("restarts", restarts, 1), ("steps", steps, 0)):
        if value is not None:
            check_count(name, value, least, _MOST_STEPS)
    if method != "continuous" and (optimiser, restarts, steps) != (None,) * 3:
        raise DataError("optimiser, restarts and steps belong to method='continuous'.")
    covariates = as_names(covariates)
    if (covariates or correlated_factors) and not kind.takes_covariates:
        raise DataError("covariates and correlated_factors belong to model='factor' or 'general'.")
    if kind.has_latents and model != "one_factor" and min_children > 3:
        raise DataError(
            "min_children belongs to model='one_factor'. Here a latent may have fewer items."
        )
    path = None if checkpoint is None else Path(checkpoint)
    if path and (model, method) != ("one_factor", "exact"):
        raise DataError("checkpoint belongs to method='exact' with model='one_factor'.")
    if bootstrap and criterion == "dimension":
        raise DataError(
            "criterion='dimension' needs an exact fit, which no resample has. Leave out bootstrap, "
            "or use the default criterion."
        )
    seconds = check_seconds(time_limit)
    check_width(
        len(data.columns) if isinstance(data, Covariance) else as_frame(data).shape[1], model
    )

    with workers.progress_bar(progress, "fits") as bar:
        monitor = Monitor(seconds, bar)
        table = as_covariance(data, ranks=ranks, kinds=kinds, interventions=interventions)
        if model != "observed":
            table.require_joint()
        rule = Criterion(table, criterion, min_effect)
        if kind.has_latents and not (covariates or kind.measured_causes):
            rule = rule.for_items()
        options = Options(
            method=method,
            criterion=criterion,
            max_latents=max_latents,
            min_children=min_children,
            top=max(top, _FEWEST_RUNNERS_UP),
            knowledge=as_knowledge(knowledge),
            seed=seed,
            timed=seconds < math.inf,
            covariates=covariates,
            correlated_factors=bool(correlated_factors),
            checkpoint=path,
        )
        processes.check_same(
            rule.problem.fingerprint(), model, options, top, restarts, steps, bootstrap, min_effect
        )
        space = kind(
            rule.problem, monitor, options._replace(relaxation=(optimiser, restarts, steps))
        )
        space.run()
        result = _described(rule, space, model, top)
        if bootstrap:
            result = replace(result, stability=stability(rule, space, result, bootstrap))
    return result


def _described(rule: Criterion, space: ModelClass, model: str, top: int) -> SearchResult:
    monitor, leaders = space.monitor, space.finalists(rule.pearson)
    winner, *alternatives = finalists.compared(rule, leaders, monitor)
    rival = space.wider_rival(rule.pearson)
    fit = finalists.fitted(rule, leaders[0], monitor, space.refit)
    roots = tuple(dict.fromkeys(fit.assumed.roots + space.options.covariates))
    assumed = Assumptions(
        by_covers=space.by_covers,
        roots=roots,
        knowledge=space.options.knowledge,
        measured_causes=space.measured_causes,
        targets=rule.pearson.covariance.targets,
    )
    equals = [other.graph for other in alternatives if abs(other.delta_bic) < _SAME_FIT]
    ties = [other.graph for other in alternatives if other.delta_score < NEAR_TIE]
    ties += space.further_ties
    # The bounds take the matrix as given, and part of it is a guess if some pairs were never seen.
    bound = monitor.first_bound if rule.pearson.covariance.unseen_pairs else monitor.lower_bound
    return SearchResult(
        fit=replace(fit, assumed=contested(fit.graph, ties, assumed, equals)),
        score=winner.score,
        bic=winner.bic,
        exact=bool(bound == math.inf),
        lower_bound=min(float(bound), winner.score),
        alternatives=tuple(alternatives[:top]),
        model=model,
        method=space.method,
        criterion=space.options.criterion,
        statistics=f"{rule.line} {space.remark()}".strip(),
        max_latents=space.max_latents,
        num_candidates=space.leaderboard.num_fitted,
        class_size=space.class_size,
        num_near_ties=len(ties),
        traces=space.traces,
        with_pairs=rival and finalists.compared(rule, [leaders[0], rival], monitor)[1],
        sizes=finalists.by_size(rule, leaders[0], fit, space.by_num_latents(rule.pearson)),
    )


def check_width(num_columns: int, model: str) -> None:
    """Raise if there are too many columns, before any time is spent on their missing cells."""
    if num_columns > MAX_VARIABLES and model != "observed":
        raise DataError(
            f"There are {num_columns} columns, and a search takes {MAX_VARIABLES} at most, "
            "unless its model is 'observed'."
        )
