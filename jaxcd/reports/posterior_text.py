"""A posterior as text."""

from collections.abc import Iterator
from itertools import combinations

from jaxcd.bayes.convergence import LEAST_ESS, MOST_R_HAT
from jaxcd.bayes.posterior import Posterior
from jaxcd.graphs.identification import Link
from jaxcd.reports.lines import aligned, joined, legend, listed, wrapped

_POSSIBLE = 0.25
_MOST_POSSIBLE = 15


def posterior_text(posterior: Posterior) -> str:
    """Whether the chains agree, and the edges that they support."""
    heading = [
        f"Posterior over DAGs for {len(posterior.names)} variables, n = {posterior.num_samples:,}, "
        f"{posterior.likelihood} likelihood",
        *wrapped(_convergence(posterior)),
        *wrapped(posterior.note),
    ]
    return joined(heading, _median(posterior), _hidden(posterior), _possible(posterior))


def _convergence(posterior: Posterior) -> str:
    (r_hat, ess, pair, directed), run = posterior.convergence, posterior.run
    length = f"{run.plan.chains} chain{'s' * (run.plan.chains > 1)} of {run.sweeps:,} sweeps"
    if posterior.converged:
        return (
            f"Converged after {length}: the largest R-hat is {r_hat:.3f}, and the smallest "
            f"effective sample size {ess:,.0f}."
        )
    ends = (posterior.names[index] for index in pair)
    where = (" -> " if directed else " with ").join(ends) or "the log posterior"
    fault = f"R-hat is {r_hat:.2f} for {where}, and should be {MOST_R_HAT} at most"
    if r_hat <= MOST_R_HAT:
        fault = f"the effective sample size is {ess:.0f} for {where}, and should be {LEAST_ESS}"
    return f"NOT CONVERGED after {length}: {fault}. The figures below may be wrong. Draw more."


def _median(posterior: Posterior) -> Iterator[str]:
    shape, chance = posterior.shown(), posterior.adjacency_probability
    links = shape.links
    if not links:
        yield "No edge has a probability above one half."
        return
    yield f"Median graph: {len(links)} edges (probability of a link; mean standardised weight)"
    weight, directed = posterior.mean_weight, posterior.edge_probability

    def figures(link: Link) -> str:
        ends = link.first, link.second
        way = f"  this direction {directed.at[ends]:.2f}" * (link.mark == "->")
        return f"{chance.at[ends]:.2f}  {weight.at[ends]:+.2f}{way}  {shape.remarks.get(link, '')}"

    ranked = sorted(links, key=lambda link: -chance.at[link[::2]])
    yield from aligned((link, figures(link)) for link in ranked)
    yield from legend(links)
    if not posterior.run.plan.max_latents:
        yield "  (edges are causal only if no hidden variable is behind them; see max_latents)"


def _hidden(posterior: Posterior) -> Iterator[str]:
    if not (most := posterior.run.plan.max_latents):
        return
    import networkx as nx

    chance = posterior.shared_cause_probability
    groups = [
        sorted(one, key=posterior.names.index) for one in nx.find_cliques(nx.Graph(chance > 0.5))
    ]
    groups = sorted((one for one in groups if one[1:]), key=lambda one: (-len(one), one))
    if not groups:
        yield f"No two columns are likely to share a hidden cause, of which {most} were allowed."
        return
    yield "Columns that share a hidden cause (the least probability of a pair)"
    for group in groups[:_MOST_POSSIBLE]:
        least = min(chance.at[pair] for pair in combinations(group, 2))
        yield from listed(f"  {least:.2f}  ", group)


def _possible(posterior: Posterior) -> Iterator[str]:
    chance = posterior.adjacency_probability.stack()
    pairs = chance[(chance >= _POSSIBLE) & (chance <= 0.5)].sort_values(ascending=False)
    names = [f"{a} -- {b} ({value:.2f})" for (a, b), value in pairs.items() if a < b]
    if names:
        yield "The likeliest other edges"
        yield from listed("  ", names[:_MOST_POSSIBLE])
