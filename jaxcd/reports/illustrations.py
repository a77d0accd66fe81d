"""The figures and tables that each kind of result has."""

from typing import NamedTuple

import pandas as pd

from jaxcd import plot
from jaxcd.bayes.posterior import Posterior
from jaxcd.plot.canvas import Figure
from jaxcd.results import Result
from jaxcd.searches.search_result import SearchResult, fit_of
from jaxcd.sem.fit_result import FitResult

#: The captions, by file name.
FIGURES = {
    "diagram": (
        "Path diagram. A line without an arrow is a direct link whose direction the data cannot "
        "tell, a dashed one rests on the knowledge or the experiments, and a red one is negative. "
        "An arrow carries its standardised weight, and any other link the correlation that its "
        "ends' causes leave. For a posterior each carries its probability, which for an arrow is "
        "that of its own direction."
    ),
    "loadings": "Standardised loadings.",
    "alternatives": "The closest alternatives, and how each differs from the best.",
    "stability": "Stability over resamples.",
    "traces": "Traces.",
    "edge_probabilities": "The probability of an edge, in either direction.",
    "effects": "The largest total effects. An interval reaches zero where a direction is in doubt.",
    "normal_quantiles": "Normal Q-Q plots of the data.",
}
TABLES = {
    "parameters": "Parameters (one without a standard error is not identified, or is held at zero)",
    "loadings": "Standardised loadings (0 where the model has none)",
    "by_num_latents": "The best structure seen for each number of latents",
    "reliability": "Reliability of the sum of each factor's items",
    "cross_loadings": "Cross-loadings that would lower the BIC",
    "stable_groups": "Stability of the groups",
    "stable_edges": "Stability of the edges",
    "pairs": "Pairs of variables, the likeliest first",
    "total_effects": "Total effects with 95% intervals, the largest first",
}


class Exhibits(NamedTuple):
    """Figures and tables, by their names above."""

    figures: dict[str, Figure]
    tables: dict[str, pd.DataFrame]


def of(result: Result, data: pd.DataFrame | None = None) -> Exhibits:
    """Draw and tabulate a result."""
    assert isinstance(result, FitResult | SearchResult | Posterior)
    figures = {"diagram": plot.path_diagram(result)}
    if isinstance(result, Posterior):
        figures["edge_probabilities"] = plot.edge_probabilities(result)
        figures |= {"effects": plot.effects(result), "traces": plot.traces(result)}
        if data is not None:
            figures["normal_quantiles"] = plot.normal_quantiles(
                data.drop(columns=list(result.nominal))
            )
        pairs = result.diagnostics().sort_values("probability", ascending=False, kind="stable")
        forward = result.edge_probability.stack()
        pairs.insert(1, "first_causes_second", forward.loc[pairs.index].to_numpy())
        if result.run.plan.max_latents:
            pairs["shared_cause"] = (
                result.shared_cause_probability.stack().loc[pairs.index].to_numpy()
            )
        totals = result.total_effects().sort_values("mean", key=abs, ascending=False)
        return Exhibits(
            figures, {"pairs": pairs.reset_index(), "total_effects": totals.reset_index()}
        )
    fit = fit_of(result)
    tables = {"parameters": fit.parameters}
    if fit.graph.latents:
        tables["reliability"] = fit.reliability.rename_axis("latent").reset_index()
    # Within a cover the loadings are one arbitrary rotation.
    if not fit.assumed.by_covers and fit.loadings.size:
        figures["loadings"] = plot.loadings(fit)
        tables["loadings"] = fit.loadings.reset_index(allow_duplicates=True)
    if len(fit.cross_loadings):
        tables["cross_loadings"] = fit.cross_loadings
    if isinstance(result, SearchResult):
        if result.sizes[1:]:
            tables["by_num_latents"] = result.size_table
        if result.alternatives:
            figures["alternatives"] = plot.alternatives(result)
        if result.traces is not None:
            figures["traces"] = plot.traces(result)
        if result.stability:
            figures["stability"] = plot.stability(result)
            if len(result.stability.groups):
                tables["stable_groups"] = result.stability.groups
            tables["stable_edges"] = result.stability.edges
    return Exhibits(figures, tables)
