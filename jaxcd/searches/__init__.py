"""``search``: the structure with the best score."""

from jaxcd.covariance import Data, as_covariance
from jaxcd.engine.problem import Problem
from jaxcd.engine.routes import one_factor_layout
from jaxcd.errors import DataError, check_choice
from jaxcd.results import SearchResult
from jaxcd.searches import exhaustive
from jaxcd.searches.ranking import Ranking


def search(
    data: Data,
    *,
    model: str = "one_factor",
    method: str = "auto",
    max_latents: int | None = None,
    min_children: int = 3,
    top: int = 10,
    criterion: str = "bic",
    progress: bool = False,
) -> SearchResult:
    """Find the hidden variables, and the graph among them, that have the lowest BIC."""
    check_choice("model", model, ("one_factor",))
    check_choice("method", method, ("auto", "exhaustive"))
    check_choice("criterion", criterion, ("bic", "dimension"))
    problem = Problem(as_covariance(data))
    most = problem.num_measured // min_children
    if not most:
        raise DataError("Too few columns.")
    max_latents = most if max_latents is None else min(max_latents, most)
    exhaustive.count(problem.num_measured, max_latents, min_children)
    ranking = Ranking(problem, one_factor_layout(problem.num_measured, max_latents), top, criterion)
    exhaustive.run(ranking, max_latents, min_children, progress)
    fit, alternatives = ranking.finish()
    return SearchResult(
        fit,
        not ranking.num_failed,
        fit.bic,
        alternatives,
        model,
        "exhaustive",
        criterion,
        max_latents,
        ranking.num_fitted,
    )
