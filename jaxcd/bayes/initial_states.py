"""Where chains start: at the optima of searches, since no sweep leaves a poor one soon."""

import math
import time
from functools import cache

import jax
import numpy as np
from jaxtyping import Bool, Float
from scipy.special import ndtri

from jaxcd.bayes.target import Target
from jaxcd.data.condition_scores import mixture_scores
from jaxcd.data.covariance import Covariance, of_matrix
from jaxcd.data.definiteness import standardise
from jaxcd.data.regression_tables import RegressionTables
from jaxcd.graphs.bitsets import as_matrix
from jaxcd.runtime import processes
from jaxcd.searches import annealing, order_search, search
from jaxcd.sem.path_model import regressed
from jaxcd_kernels.bayes import ranks
from jaxcd_kernels.bayes.state import State, init
from jaxcd_kernels.dag.rules import EdgeRules

# The restarts of a climb: the fewest, the most, and between them a number of pairs to spend.
_RESTARTS, _RESTART_PAIRS = (4, 24), 60_000
# The climbs run on the host, where many would keep a GPU waiting. Further chains share them.
_MOST_CLIMBS = 8
# The prior variances of a weight, over that of the noise, for which a regression is weighed.
_SPREADS = (0.003, 0.02, 0.1, 0.5, 3.0)


def start(target: Target, chains: int, seed: int, deadline: float) -> State:
    """Each chain at the local optimum that a greedy search reaches from its own random order.

    The searches share the time until ``deadline``, and one that is cut short gives its best so far.
    """
    size, count = target.num_ordinary, target.scores.shape[1]
    values, seen = target.scores.copy(), size - target.num_hidden
    # The search sees what the nominal columns leave, and a chain starts with all of their edges.
    ordinary, design = np.split(target.scores, [size])
    if len(design):
        ordinary = ordinary - np.linalg.lstsq(design.T, ordinary.T)[0].T @ design
    if target.num_hidden:
        values[seen:size] = _hidden_causes(ordinary[:seen], target.num_hidden, seed, deadline)
        ordinary = np.vstack([ordinary[:seen], values[seen:size]])
    gram, rules = _steadied(ordinary), EdgeRules(*(m[:size, :size] for m in target.rules))
    climbs, set_cells = min(chains, _MOST_CLIMBS), target.set_cells
    tables = RegressionTables.single(standardise(gram))
    if set_cells is not None:
        names = [target.names[owner] or f" {owner}" for owner in target.owners[:size]]
        tables = RegressionTables.of(ordinary.T, set_cells[:, :size], names, _of_some_rows)

    def climb(number: int, rules: EdgeRules) -> tuple[tuple[int, ...], np.ndarray]:
        scores = order_search.Families(tables, count, np.log(count * size), rules)
        generator = np.random.default_rng([seed, number])
        order = generator.permutation(size).tolist()
        restarts = int(np.clip(_RESTART_PAIRS // size**2, *_RESTARTS))
        found, now = [], time.monotonic()
        for one in annealing.search(scores, generator, restarts, order):
            found.append(one)
            if processes.is_past(now + (deadline - now) / (climbs - number)):
                break
        return min(found).order, as_matrix(min(found).parents)

    optima = [climb(0, rules)]
    if (hub := _hub(gram, count, optima[0][1], rules, target.prior.hubs)).any():
        last = ~hub[:, None] & hub
        optima, rules = (
            [],
            rules._replace(allowed=rules.allowed & ~last.T, before=rules.before | last),
        )
    optima += [climb(number, rules) for number in range(len(optima), climbs)]

    @cache
    def untied(chain: int) -> np.ndarray:
        normal = np.random.default_rng([seed, chain, 0]).normal(size=values.T.shape)
        scores = ranks.untied(target.levels.T, normal, ndtri)
        if set_cells is not None:
            missing = target.levels.T < 0
            scores = mixture_scores(np.where(missing, np.nan, scores), set_cells)
            scores[missing] = normal[missing]
        return scores.T

    def one(chain: int) -> State:
        (order, dag), latent = optima[chain % len(optima)], values
        if (drawn := target.ranked & (target.levels >= 0).any(1)).any():
            # Scores of a mixture take too long to make for each chain.
            latent = np.where(drawn[:, None], untied(chain * (set_cells is None)), latent)
        adjacency = np.array(target.rules.allowed)
        adjacency[:size, :size] = dag | (rules.allowed & hub)
        return init(latent.T, np.array([*range(size, len(latent)), *order]), adjacency)  # type: ignore[arg-type]

    return jax.tree.map(lambda *parts: np.stack(parts), *map(one, range(chains)))


def _steadied(values: Float[np.ndarray, "nodes rows"]) -> Float[np.ndarray, "nodes nodes"]:
    """The Gram matrix, shrunk so that a search stays sane when the variables outnumber the rows."""
    size, count = values.shape
    return values @ values.T + np.eye(size) * (0.01 + max(0, 2 * size - count) / 4)


def _of_some_rows(rows: Float[np.ndarray, "rows nodes"], names: list[str]) -> Covariance:
    return of_matrix(_steadied((rows - rows.mean(0)).T), len(rows) + 1, names)


def _hub(
    gram: np.ndarray, count: int, dag: np.ndarray, rules: EdgeRules, expected: float
) -> Bool[np.ndarray, " nodes"]:
    """The node, if any, that all the others together explain better than its Markov blanket does.

    No single one of its causes need pay for an edge, so neither a search nor a sweep finds it.
    """
    size = len(gram)

    def evidence(node: int, members: np.ndarray) -> float:
        roots, axes = np.linalg.eigh(gram[np.ix_(members, members)])
        cross, spreads = gram[node, members] @ axes, np.array(_SPREADS)[:, None]
        left = 1 + gram[node, node] - (cross**2 / (roots + 1 / spreads)).sum(1)
        return float((-np.log1p(spreads * roots).sum(1) - count * np.log(left)).max()) / 2

    blankets, gains = (dag | dag.T | dag @ dag.T) & ~np.eye(size, dtype=bool), np.zeros(size)
    for node in np.flatnonzero(~np.asarray(rules.before).any(1)).tolist() if expected else ():
        gains[node] = evidence(node, np.flatnonzero(rules.allowed[:, node]))
        gains[node] -= evidence(node, np.flatnonzero(blankets[node])) + math.log(size**2 / expected)
        gains[node] += (dag[node].sum() + dag[:, node].sum()) * math.log(size) / 2
    return (np.arange(size) == gains.argmax()) & (gains > 0)


def _hidden_causes(
    values: Float[np.ndarray, "nodes rows"], most: int, seed: int, deadline: float
) -> Float[np.ndarray, "hidden rows"]:
    """A draw of the latents that a general search finds, and noise for any others."""
    size, count = values.shape
    drawn = np.random.default_rng([seed, 0, 1]).normal(size=(most, count))
    if size < 4 or count <= size:
        return drawn
    limit = max(deadline - time.monotonic(), 0) / 2 if deadline < math.inf else None
    matrix = Covariance(standardise(_steadied(values)), count)
    result = search(matrix, model="general", max_latents=most, top=0, time_limit=limit)
    joint = result.fit.solution.model.joint()[0]
    slopes = regressed(joint, size)[:, size:].T
    left = joint[size:, size:] - slopes @ joint[:size, size:] + 1e-6 * np.eye(len(slopes))
    standard = values / values.std(1, keepdims=True)
    drawn[: len(left)] = slopes @ standard + np.linalg.cholesky(left) @ drawn[: len(left)]
    return drawn
