"""Results as text for a reader who knows factor analysis, and need not know jaxcd."""

from collections.abc import Iterator
from typing import Any

from jaxcd.graphs.identification import NEAR_TIE, Link, changes, group_name, shown_graph
from jaxcd.graphs.knowledge import Knowledge
from jaxcd.reports.lines import aligned, joined, legend, listed, wrapped
from jaxcd.results import Result
from jaxcd.searches.search_result import SearchResult, Stability
from jaxcd.sem.fit_result import FitResult

_MODELS = {
    "one_factor": "simple structure",
    "factor": "factor model",
    "general": "graph with hidden and measured causes",
    "hierarchical": "latent hierarchy",
    "observed": "DAG",
}
# Kass and Raftery (1995): a BIC difference under 6 is not strong.
_CLOSE = 6
_SAME = 0.05
_ALWAYS_SHOWN = 3
_STABLE = 0.9
_MOST_COLUMNS = 12
_NEAR_SIZES = 5
_ABSENT = "  not in the answer"
_FREE_LOADINGS = ("factor", "general")
_BY_BIC = ("bic", "dimension")
_HEADINGS = {"p_value": "p", "ci_lower": "95% from", "ci_upper": "to"}
_GRADES = {
    "untestable": "The model has no degrees of freedom left, so its fit cannot be tested.",
    "by parts": "With experiments, or more columns than rows, there is no test of the whole model.",
    "good": "The model fits well by the usual cut-offs.",
    "moderate": "The fit is moderate: the model leaves some of the correlations unexplained.",
    "poor": "The fit is poor: the model does not account for the correlations. Read it with care.",
}


def summary(result: Result) -> str:
    """What ``print`` shows."""
    if isinstance(result, SearchResult):
        return _search_text(result)
    if isinstance(result, FitResult):
        return _fit_text(result)
    # The sampler is slow to import.
    from jaxcd.reports.posterior_text import posterior_text

    return posterior_text(result)  # type: ignore[arg-type]


def _fit_text(fit: FitResult) -> str:
    shown = fit.parameters.drop(columns="standardised_error").rename(columns=_HEADINGS)
    shown = shown if shown["label"].str.len().any() else shown.drop(columns="label")
    table = shown.to_string(index=False, float_format="{:.3f}".format, na_rep="-")
    notes = (*wrapped(fit.statistics), *wrapped(fit.covariance.note))
    heading = [f"Fit to {_size(fit)}", *wrapped(_cautions(fit)), f"BIC {fit.bic:.3f}", *notes]
    return joined(heading, _factors(fit), _links(fit), ["Parameters", table], _quality(fit))


def _search_text(result: SearchResult) -> str:
    fit = result.fit
    heading = [
        f"Best {_MODELS[result.model]} for {_size(fit)}",
        *wrapped(_cautions(fit, result.num_near_ties)),
        *wrapped(_pairs(result)),
        *wrapped(_advice(result)),
        *wrapped(f"{_figures(result)}, {_proof(result)}"),
        *wrapped(_latent_limit(result)),
        *wrapped(_disagreement(result)),
        *wrapped(_given(result.assumed.knowledge)),
        *wrapped(result.statistics),
        *wrapped(fit.covariance.note),
    ]
    return joined(
        heading,
        _covers(fit) if result.assumed.by_covers else _factors(fit),
        _links(fit),
        _quality(fit),
        _sizes(result),
        # Such a search has weighed every loading, at a higher price than the BIC's.
        () if result.model in _FREE_LOADINGS else _cross_loadings(fit),
        _stability(result.stability, result.graph.latents) if result.stability else (),
        _alternatives(result),
    )


def _cautions(fit: FitResult, num_near_ties: int = 0) -> str:
    """What a reader must know before trusting the answer."""
    index, ties = (
        fit.indices,
        f"{num_near_ties} other{'s score' if num_near_ties > 1 else ' scores'}",
    )
    table = fit.parameters
    paths = table[(table["kind"] == "regression") & table["std_error"].notna()]
    large = ", ".join(paths["effect"][paths["standardised"].abs() > 1.01].unique())
    reasons = {
        "it may be noise, as independent columns fit as well": fit.covariance.is_joint
        and fit.solution.is_noise(fit.dimension),
        f"the fit is poor (CFI {index['cfi']:.2f}, RMSEA {index['rmsea']:.3f})": _grade(fit)
        == "poor",
        f"it is a near tie, as {ties} within {NEAR_TIE}": num_near_ties,
        f"a standardised path exceeds 1, so the causes of {large} overlap heavily": large,
        "the fit is on a boundary": fit.boundary,
        "the optimiser did not converge": not fit.converged,
    }
    found = "; ".join(reason for reason, holds in reasons.items() if holds)
    return found and f"Caution: {found}."


def _advice(result: SearchResult) -> str:
    if result.model != "one_factor" or _grade(result.fit) not in ("poor", "moderate"):
        return ""
    return (
        "For a better fit, allow cross-loadings and correlated residuals with search(data, "
        'model="factor"), or --model factor.'
    )


def _given(knowledge: Knowledge) -> str:
    sets = [
        f"{', '.join(names)} {kind}"
        for kind in ("together", "apart")
        for names in getattr(knowledge, kind)
    ]
    return f"Given by the knowledge: {'; '.join(sets)}." * bool(sets)


def _figures(result: SearchResult) -> str:
    bic = f"BIC {result.bic:.3f}"
    return f"Score {result.score:.3f} with {bic}" if result.criterion not in _BY_BIC else bic


def _pairs(result: SearchResult) -> str:
    if not (other := result.with_pairs):
        return ""
    pairs = [items for items in shown_graph(other.graph).factors.values() if len(items) == 2]
    return (
        f"Factors of two items would do clearly better, by {-other.delta_score:.0f} or more: "
        f"{'; '.join(map(' with '.join, pairs))}. Allow them with min_children=2, or "
        "--min-children 2."
    )


def _disagreement(result: SearchResult) -> str:
    lags = [other.delta_full_information or 0 for other in result.alternatives]
    if min(lags, default=0) > -_SAME:
        return ""
    other = result.alternatives[lags.index(min(lags))]
    return (
        f"Refitted by the full-information likelihood, an alternative is better by "
        f"{-min(lags):.1f}: {', '.join(changes(result.graph, other.graph, result.assumed))}."
    )


def _latent_limit(result: SearchResult) -> str:
    if not result.assumed.by_covers:
        return ""
    advice = " The answer has that many, so a higher max_latents may give a better one."
    return f"Up to {result.max_latents} latents were allowed.{advice * result.at_max_latents}"


def _proof(result: SearchResult) -> str:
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
    if result.model in _FREE_LOADINGS:
        return f"the best of {count} fits in a local search, which proves nothing"
    if not result.fit.covariance.is_joint:
        return "the best found, not proven best"
    return (
        f"the best found, not proven best: no structure scores below {result.lower_bound:.3f}, "
        f"a gap of {result.score - result.lower_bound:.1f}"
    )


def _size(fit: FitResult) -> str:
    return f"{len(fit.covariance.columns)} variables, n = {fit.num_samples:,.0f}"


def _factors(fit: FitResult) -> Iterator[str]:
    loadings = fit.parameters[fit.parameters["kind"] == "loading"]
    if len(loadings):
        yield "Factors and their items (standardised loadings)"
    width = max(map(len, fit.graph.latents), default=0)
    if loadings["effect"].duplicated().any() and len(fit.graph.latents) <= _MOST_COLUMNS:
        table = fit.loadings.where(fit.loadings != 0).rename_axis(index=None)
        text = table.to_string(float_format="{:.2f}".format, na_rep=".")
        yield from (f"  {line}" for line in text.splitlines())
    else:
        for latent, rows in loadings.groupby("cause", sort=False):
            items = [f"{row.effect} ({row.standardised:.2f})" for row in rows.itertuples()]
            yield from listed(f"  {latent:<{width}}  ", items)
    loose = {frozenset(line) for line in fit.shown().marks.undirected}
    if turnable := [
        row.effect for row in loadings.itertuples() if {row.cause, row.effect} in loose
    ]:
        yield from listed("  Could instead be a cause of its factor: ", dict.fromkeys(turnable))
    if len(omega := fit.reliability.dropna()):
        yield from listed("  Reliability (omega): ", (f"{k} {v:.2f}" for k, v in omega.items()))


def _covers(fit: FitResult) -> Iterator[str]:
    """Items by their parents. Inside a cover any rotation fits alike, so loadings are not shown."""
    table, covers = fit.parameters, fit.graph.atomic_covers()
    noise = table[table["kind"] == "variance"].set_index("effect")["standardised"]
    homes: dict[tuple[str, ...], list[str]] = {cover: [] for cover in covers}
    for item, rows in table[table["kind"] == "loading"].groupby("effect", sort=False):
        size = f"{rows['standardised'].iloc[0]:.2f}" if len(rows) == 1 else ""
        label = f"{item} ({size})" if size else f"{item} [{1 - noise[item]:.0%}]"
        homes.setdefault(tuple(rows["cause"]), []).append(label)
    yield "Covers and their items (standardised loading) [variance explained]"
    width = max(len(group_name(home)) for home in homes)
    for home, items in homes.items():
        yield from listed(f"  {group_name(home):<{width}}  ", items or ["no item of its own"])
    if any(len(cover) > 1 for cover in covers):
        yield "  (the latents of a cover in braces are identified only as a group)"


def _links(fit: FitResult) -> Iterator[str]:
    shape = fit.shown()
    factors, links = shape.factors, shape.links
    if not (links or fit.assumed.disputed or fit.assumed.by_covers) and len(factors) > 1:
        yield "The factors are independent of each other."
    if links:
        among_factors = all(name in factors for link in links for name in link[::2])
        yield f"Links {'among the factors' if among_factors else 'among the variables'}"
        values = fit.solution.link_values(shape)

        def note(link: Link) -> str:
            meaning = "path"
            if link.mark != "->":
                given = "partial " if link.mark == "--" else "residual "
                meaning = given * bool(shape.causes(link)) + "correlation"
            figure = f"{meaning} {values[link]:5.2f}" if link in values else ""
            return f"{figure}  {shape.remarks.get(link, '')}".strip()

        yield from aligned((link, note(link)) for link in links)
        loose = {name for link in links if link.mark == "--" for name in link[::2]}
        if any(link.mark == "->" and link.second in loose for link in values):
            yield "  (a path into an end of -- depends on which way that link points)"
        yield from legend(links)
    if disputed := fit.assumed.disputed:
        yield from listed(
            "Links that an equivalent structure lacks: ", map(" with ".join, disputed)
        )
    if fit.independent:
        yield from listed("Independent of everything else: ", fit.independent)
    if fit.weak_items:
        yield from listed("Items that load on nothing: ", fit.weak_items)


def _quality(fit: FitResult) -> Iterator[str]:
    index = fit.indices
    manner = ["full information"] * fit.full_information + ["robust errors"] * bool(fit.kinds)
    yield f"Fit ({', '.join(manner)})" if manner else "Fit"
    yield f"  log-likelihood {fit.log_likelihood:.3f} with {fit.dimension} free parameters"
    if index["df"] > 0:
        p_value = "p < 0.001" if index["p_value"] < 0.001 else f"p = {index['p_value']:.3f}"
        test = "scaled chi-square" if fit.kinds else "chi-square"
        yield f"  {test} {index['chi_square']:.2f} on {index['df']:.0f} df, {p_value}"
        yield (
            f"  CFI {index['cfi']:.3f}, TLI {index['tli']:.3f}, RMSEA {index['rmsea']:.3f} "
            f"[{index['rmsea_lower']:.3f}, {index['rmsea_upper']:.3f}], SRMR {index['srmr']:.3f}"
        )
    yield from wrapped(_GRADES[_grade(fit)], "  ")
    if fit.boundary:
        yield from wrapped(
            f"The fit is on a boundary: the noise variance of {', '.join(fit.zero_variances)} is "
            "zero (a Heywood case, or factors that coincide). This often marks a wrong model, "
            "and the standard errors and the test above are then unreliable.",
            "  ",
        )
    if not fit.converged:
        yield "  The optimiser did not converge, so the true BIC may be a little lower."


def _grade(fit: FitResult) -> str:
    index = fit.indices
    if not fit.covariance.is_joint:
        return "by parts"
    if not index["df"]:
        return "untestable"
    if index["p_value"] > 0.05 or (index["cfi"] >= 0.95 and index["rmsea"] <= 0.06):
        return "good"
    return "moderate" if index["cfi"] >= 0.9 and index["rmsea"] <= 0.1 else "poor"


def _sizes(result: SearchResult) -> Iterator[str]:
    own = len(result.graph.latents)
    sizes = {k: one for k, one in result.by_num_latents.items() if -_NEAR_SIZES <= k - own <= 1}
    if len(sizes) > 1:
        yield "The best seen for each number of latents (extra score, and fit)"
        for count, one in sizes.items():
            figures = "CFI {cfi:.3f}, RMSEA {rmsea:.3f}, SRMR {srmr:.3f}".format_map(one.indices)  # type: ignore[arg-type]
            items = {*one.graph.measured} - {*result.assumed.roots}
            pairs = sum({*pair} <= items for pair in one.graph.covariances)
            pairs *= result.model in _FREE_LOADINGS
            extra = f", with {pairs} residual correlation{'s' * (pairs > 1)}" * bool(pairs)
            yield f"  {count:2}  {one.delta_score:+9.1f}  {figures}{extra}"


def _cross_loadings(fit: FitResult) -> Iterator[str]:
    table = fit.cross_loadings
    if len(table):
        yield "Cross-loadings that would lower the BIC most (estimated without a refit)"
    yield from aligned(
        (f"{row.item} on {row.latent}", f"{row.delta_bic:+.1f}, loading {row.standardised:.2f}")
        for row in table[:_ALWAYS_SHOWN].itertuples()
    )


def _stability(found: Stability, latents: tuple[str, ...]) -> Iterator[str]:
    yield f"Stability: the share of {found.num_resamples} resamples that give the same"

    def note(row: Any) -> str:
        ways = (
            (row.first, row.second, row.first_causes_second),
            (row.second, row.first, row.second_causes_first),
        )
        loading = row.first in latents and row.second not in latents
        arrows = [f"  {a} -> {b} {share:.0%}" for a, b, share in ways if share > 0 and not loading]
        return "".join(arrows) + _ABSENT * (not row.in_answer)

    groups = [(f"items of {row.latent}", f"{row.share:4.0%}") for row in found.groups.itertuples()]
    edges = [
        (f"{row.first} with {row.second}", f"{row.share:4.0%}{note(row)}")
        for row in found.edges.itertuples()
        if not latents or row.second in latents or row.share < _STABLE
    ]
    yield from aligned(groups + edges)
    if latents:
        yield f"  (loadings that recur in {_STABLE:.0%} or more are not listed)"


def _alternatives(result: SearchResult) -> Iterator[str]:
    others = result.alternatives
    shown = others[: max(_ALWAYS_SHOWN, sum(other.delta_score < _CLOSE for other in others))]
    if shown:
        seen = "" if result.method == "exhaustive" else " seen"
        tie = f"under {NEAR_TIE} is a near tie"
        lag = "score" if result.criterion not in _BY_BIC else "BIC"
        yield f"Closest alternatives{seen} (extra {lag}, and the change; {tie})"
    for other in shown:
        differences = changes(result.graph, other.graph, result.assumed)
        yield from listed(f"  {other.delta_score:+7.2f}  ", differences)
