"""Results as text for a reader who knows factor analysis, and need not know jaxcd."""

from collections.abc import Iterable, Iterator
from textwrap import fill
from typing import TYPE_CHECKING

import numpy as np

from jaxcd.estimates import joint_covariance
from jaxcd.graph import Graph

if TYPE_CHECKING:
    from jaxcd.results import FitResult, SearchResult

_WIDTH = 88
_MODELS = {
    "one_factor": "1-factor structure",
    "hierarchical": "latent hierarchy",
    "observed": "DAG",
}
# Kass and Raftery (1995): a BIC difference under 2 is barely worth a mention, under 6 not strong.
_TIE, _CLOSE = 2, 6
_ALWAYS_SHOWN = 3


def fit_text(fit: "FitResult") -> str:
    """The structure, the parameters and the fit of one graph."""
    table = fit.parameters.to_string(index=False, float_format="{:.3f}".format, na_rep="-")
    heading = [f"Fit to {_size(fit)}", f"BIC {fit.bic:.3f}", *_wrap(fit.covariance.note)]
    return _join(heading, _factors(fit), _edges(fit), ["Parameters", table], _quality(fit))


def search_text(result: "SearchResult") -> str:
    """The winner of a search, how sure it is, and its rivals."""
    fit = result.fit
    heading = [
        f"Best {_MODELS[result.model]} for {_size(fit)}",
        *_wrap(f"BIC {fit.bic:.3f}, {_proof(result)}"),
        *_wrap(fit.covariance.note),
    ]
    return _join(heading, _factors(fit), _edges(fit), _quality(fit), _alternatives(result))


def _proof(result: "SearchResult") -> str:
    count = f"{result.num_candidates:,}"
    if result.criterion == "dimension":
        return f"the exact fit of least dimension among {count} candidates"
    if result.exact and result.method == "exhaustive":
        return f"proven best of {count} candidates"
    if result.exact and result.class_size:
        size = f"{result.class_size:,}" if result.class_size < 10**9 else f"{result.class_size:.1e}"
        return f"proven best of {size} candidates ({count} fitted, the rest excluded by bounds)"
    if result.exact:
        return "proven best"
    return (
        f"the best found, not proven best: no structure scores below {result.lower_bound:.3f}, "
        f"a gap of {result.bic - result.lower_bound:.1f}"
    )


def _size(fit: "FitResult") -> str:
    return f"{len(fit.covariance.names)} variables, n = {fit.covariance.num_samples:,.0f}"


def _factors(fit: "FitResult") -> Iterator[str]:
    loadings = fit.parameters[fit.parameters["kind"] == "loading"]
    if len(loadings):
        yield "Factors and their items (standardised loadings)"
    width = max(map(len, fit.graph.latents), default=0)
    for latent, rows in loadings.groupby("cause", sort=False):
        items = [f"{row.effect} ({row.standardised:.2f})" for row in rows.itertuples()]
        yield from _list(f"  {latent:<{width}}  ", items)


def _edges(fit: "FitResult") -> Iterator[str]:
    graph = fit.graph
    edges = _structural(graph)
    if not edges and len(graph.latents) > 1:
        yield "The factors are independent of each other."
    if edges:
        among_factors = all(cause in graph.latents for cause, _, _ in edges)
        yield f"Links {'among the factors' if among_factors else 'among the variables'}"
        position = {name: i for i, name in enumerate(fit.covariance.names + graph.latents)}
        weights, variance = np.zeros((len(position),) * 2), np.zeros(len(position))
        for row in fit.parameters.itertuples():
            if row.kind == "variance":
                variance[position[row.effect]] = row.standardised
            else:
                weights[position[row.cause], position[row.effect]] = row.standardised
        correlation, _ = joint_covariance(weights, variance)
        width = max(len(" ".join(edge)) for edge in edges)
        for edge in edges:
            value = correlation[position[edge[0]], position[edge[2]]]
            yield f"  {' '.join(edge):<{width}}  correlation {value:5.2f}"
        if any(mark == "--" for _, mark, _ in edges):
            yield "  (-- is a direct link whose direction these data cannot tell)"
    if fit.independent:
        yield from _list("Independent of everything else: ", fit.independent)


def _structural(graph: Graph) -> list[tuple[str, str, str]]:
    """The equivalence class without the loadings, as (first, mark, second)."""
    directed, undirected = graph.cpdag()
    hidden = set(graph.latents)
    arrows = [(a, "->", b) for a, b in directed if a not in hidden or b in hidden]
    return arrows + [(first, "--", second) for first, second in undirected]


def _quality(fit: "FitResult") -> Iterator[str]:
    index = fit.indices
    yield "Fit"
    yield f"  log-likelihood {fit.log_likelihood:.3f} with {fit.dimension} free parameters"
    if index["df"]:
        p_value = "p < 0.001" if index["p_value"] < 0.001 else f"p = {index['p_value']:.3f}"
        yield f"  chi-square {index['chi_square']:.2f} on {index['df']:.0f} df, {p_value}"
        yield (
            f"  CFI {index['cfi']:.3f}, TLI {index['tli']:.3f}, RMSEA {index['rmsea']:.3f} "
            f"[{index['rmsea_lower']:.3f}, {index['rmsea_upper']:.3f}], SRMR {index['srmr']:.3f}"
        )
    yield from _wrap(_verdict(fit), "  ")
    if fit.boundary:
        yield from _wrap(
            f"The fit is on a boundary: the noise variance of {', '.join(fit.zero_variances)} is "
            "zero (a Heywood case, or factors that coincide). This often marks a wrong model, "
            "and the standard errors and the test above are then unreliable.",
            "  ",
        )
    if not fit.converged:
        yield "  The optimiser did not converge, so the true BIC may be a little lower."


def _verdict(fit: "FitResult") -> str:
    index = fit.indices
    if not index["df"]:
        return "The model has no degrees of freedom left, so its fit cannot be tested."
    if index["p_value"] > 0.05 or (index["cfi"] >= 0.95 and index["rmsea"] <= 0.06):
        return "The model fits well by the usual cut-offs."
    if index["cfi"] >= 0.9 and index["rmsea"] <= 0.1:
        return "The fit is moderate: the model leaves some of the correlations unexplained."
    return "The fit is poor: the model does not account for the correlations. Read it with care."


def _alternatives(result: "SearchResult") -> Iterator[str]:
    others = result.alternatives
    shown = others[: max(_ALWAYS_SHOWN, sum(other.delta_bic < _CLOSE for other in others))]
    if shown:
        seen = "" if result.method == "exhaustive" else " seen"
        yield f"Closest alternatives{seen} (BIC above the best; under {_TIE} is a near tie)"
    for other in shown:
        yield from _list(f"  {other.delta_bic:+7.2f}  ", _changes(result.graph, other.graph))


def _changes(best: Graph, other: Graph) -> list[str]:
    """How a rival differs from the best graph."""
    before, after = (
        {
            latent: [n for n in graph.children(latent) if n in graph.measured]
            for latent in graph.latents
        }
        for graph in (best, other)
    )
    words = [
        f"{latent} = {{{', '.join(items)}}}"
        for latent, items in after.items()
        if set(items) != set(before.get(latent, ()))
    ]
    words += [f"no {latent}" for latent in before if latent not in after]
    old, new = _structural(best), _structural(other)
    linked = {frozenset(edge[::2]) for edge in new}
    gone = [edge for edge in old if frozenset(edge[::2]) not in linked]
    words += [" ".join(edge) for edge in new if edge not in old]
    return words + [f"no link of {first} and {second}" for first, _, second in gone]


def _list(lead: str, items: Iterable[str]) -> Iterator[str]:
    """Items after a lead, wrapped between items only."""
    line = lead
    for item in items:
        if len(line) > len(lead) and len(line) + len(item) > _WIDTH:
            yield line.rstrip()
            line = " " * len(lead)
        line += f"{item}, "
    yield line.removesuffix(", ")


def _wrap(text: str, indent: str = "") -> list[str]:
    return fill(text, _WIDTH, initial_indent=indent, subsequent_indent=indent).splitlines()


def _join(*sections: Iterable[str]) -> str:
    return "\n\n".join(filter(None, ("\n".join(lines) for lines in sections)))
