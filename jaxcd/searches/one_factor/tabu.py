"""Tabu search over partitions, under a score in closed form.

Where no structure fits well, the good partitions are many moves apart, and fits are too slow to
cross between them. Give each cluster loadings of its own. Its composite score then carries all that
the other clusters can see of it, and the best likelihood over the latents' correlations is a
determinant. That is close enough to pick the partitions that deserve a fit.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxcd.searches.one_factor.space import OneFactorSpace

_LOADING_STEPS = 5
# Variables outside a cluster repeat each other's evidence on its loadings.
_OUTSIDE_WEIGHT = 0.5
_LEAST_START, _LARGEST_LOADING = 0.2, 0.97
# A variable may not return to a cluster for so many steps, as shares of the variables.
_TENURE = (0.2, 0.6)
# A cluster may fall one short of its least size, for a fine that changes by this factor each step.
_FINE_FACTOR = 1.4
MOST_MOVES = 400
_RECORDED = 6


class Composites(NamedTuple):
    """Clusters, each with weights under which its score has a noise of variance 1."""

    #: The correlation of each latent with each variable, inside its cluster or not.
    loadings: Float[np.ndarray, "clusters measured"]
    weights: Float[np.ndarray, "clusters measured"]
    #: The covariance of each score with each variable.
    cross: Float[np.ndarray, "clusters measured"]
    #: The cluster's part of the score, apart from its composite.
    cost: Float[np.ndarray, " clusters"]


def composites(
    space: OneFactorSpace,
    members: Bool[np.ndarray, "clusters measured"],
    start: Float[np.ndarray, "clusters measured"],
) -> Composites:
    """Improve each loading from a start, with all other variables as instruments."""
    problem, inside = space.problem, members.astype(float)
    others = problem.correlation - np.eye(problem.num_measured)
    # A cluster that has lost its strong members would not recover from loadings near zero.
    loadings = inside * np.where(start < 0, -1, 1) * np.maximum(np.abs(start), _LEAST_START)
    for _ in range(_LOADING_STEPS):
        weights = loadings / (1 - loadings**2)
        seen, share = weights @ others, loadings * weights
        total = share.sum(1, keepdims=True) + 1e-9
        beyond = np.clip(seen / total, -0.9, 0.9) * (1 - inside)
        outer = _OUTSIDE_WEIGHT * beyond / (1 - beyond**2)
        fresh = (seen + outer @ others) / (total - share + (beyond * outer).sum(1, keepdims=True))
        # The estimate is inversely proportional to the others, so a full step would overshoot.
        loadings = np.clip((loadings + fresh * inside) / 2, -_LARGEST_LOADING, _LARGEST_LOADING)
    noise = 1 - loadings**2
    weights = loadings / noise
    weights /= np.sqrt((weights * loadings).sum(1, keepdims=True) + 1e-300)
    cross = weights @ problem.correlation
    deviance = (np.log(noise) + inside / noise).sum(1) - (cross * weights).sum(1) + 1
    prior = problem.prior.groups[members.sum(1)]
    return Composites(loadings + beyond, weights, cross, problem.num_samples * deviance + prior)


def scores(
    space: OneFactorSpace, parts: Composites, chosen: Int[np.ndarray, "batch latents"]
) -> Float[np.ndarray, " batch"]:
    """The approximate score above the floor of partitions, each given by its clusters."""
    problem, size = space.problem, chosen.shape[1]
    covariance = parts.weights[chosen] @ parts.cross[chosen].swapaxes(1, 2)
    precision = np.linalg.inv(covariance)
    own = np.einsum("bii->bi", precision)
    # No latent can be predicted better than perfectly.
    excess = np.maximum(own, 1)
    deviance = np.linalg.slogdet(covariance)[1] + (np.log(excess) + 1 / excess - 1).sum(1)
    # Each pair of latents pays for an edge, or for the lack of it.
    evidence = problem.num_samples * precision**2 / (own[:, None] * own[:, :, None])
    edges = (np.minimum(evidence, space.edge_price) * np.tri(size, k=-1)).sum((1, 2))
    misfit = problem.num_samples * (deviance - problem.least_deviance)
    return parts.cost[chosen].sum(1) + misfit + edges


def rough_score(space: OneFactorSpace, labels: Int[np.ndarray, " measured"]) -> float:
    """``scores`` for one partition."""
    parts = _settled(space, labels)
    return float(scores(space, parts, np.arange(len(parts.cost))[None])[0])


def _settled(space: OneFactorSpace, labels: np.ndarray) -> Composites:
    """A partition's clusters, from the correlations of each one's most central variable."""
    sample, members = space.problem.correlation, labels == np.arange(labels.max() + 1)[:, None]
    first = composites(space, members, 0.7 * sample[(members @ sample**2 * members).argmax(1)])
    return composites(space, members, first.loadings)


def walk(
    space: OneFactorSpace,
    labels: Int[np.ndarray, " measured"],
    steps: int,
    generator: np.random.Generator,
) -> dict[bytes, float]:
    """Move one variable a step, and never straight back. Returns the members of the class seen."""
    labels, count, size = labels.copy(), int(labels.max()) + 1, len(labels)
    clusters, least = np.arange(count), space.min_children
    until, fine = np.zeros((size, count)), space.edge_price
    seen: dict[bytes, float] = {}
    loadings, best = _settled(space, labels).loadings, np.inf
    for step in range(steps):
        members = labels == clusters[:, None]
        sizes = members.sum(1)
        item, target = np.nonzero(~members.T & (sizes[labels] > max(least - 1, 2))[:, None])
        if len(item) > MOST_MOVES:
            some = generator.choice(len(item), MOST_MOVES, replace=False)
            item, target = item[some], target[some]
        if not len(item):
            break
        moves, single = np.arange(len(item)), np.eye(size, dtype=bool)
        every = np.vstack([members, members[labels] ^ single, members[target] | single[item]])
        parts = composites(space, every, loadings[np.concatenate([clusters, labels, target])])
        chosen = np.tile(clusters, (len(item), 1))
        chosen[moves, labels[item]], chosen[moves, target] = count + item, count + size + moves
        values = scores(space, parts, chosen)
        faults = (sizes < least).sum() + (sizes[labels[item]] == least) - (sizes[target] < least)
        moved = np.where(single[item], target[:, None], labels).astype(np.int8)
        faults = faults + ~space.allows(moved)
        for move in np.flatnonzero(faults == 0)[np.argsort(values[faults == 0])[:_RECORDED]]:
            # Clusters in the order of their first members, as ``Structures.canonical`` has them.
            key = pd.factorize(moved[move])[0].astype(np.int8).tobytes()
            seen[key] = min(float(values[move]), seen.get(key, np.inf))
        barred = (until[item, target] > step) & ((faults > 0) | (values >= best - 1e-6))
        move = np.where(barred, np.inf, values + fine * faults).argmin()
        best = min(best, values[faults == 0].min(initial=np.inf))
        until[item[move], labels[item[move]]] = step + 1 + size * generator.uniform(*_TENURE)
        labels, loadings = moved[move], parts.loadings[chosen[move]]
        fine *= _FINE_FACTOR ** (1 if faults[move] else -1)
    return seen


def shaken(
    labels: np.ndarray, count: int, least: int, generator: np.random.Generator, most: int
) -> np.ndarray:
    """A start with so many clusters, in which up to ``most`` variables trade places."""
    labels = generator.permutation(labels.max() + 1)[labels]
    labels = np.where(labels < count, labels, generator.integers(count, size=len(labels)))
    while (sizes := np.bincount(labels, minlength=count)).min() < least:
        labels[generator.choice(np.flatnonzero(sizes[labels] > least))] = sizes.argmin()
    some = generator.permutation(len(labels))[: generator.integers(most + 1)]
    labels[some] = labels[generator.permutation(some)]
    return labels.astype(np.int8)
