"""Data from models that have no simple structure, and how wrong an estimate of them is."""

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from jaxcd import Graph
from jaxcd.data.columns import default_names
from jaxcd.simulate import _five_points


def misfit_survey(
    num_factors: int, num_samples: int, seed: int, likert: bool = False, misfit: bool = True
) -> tuple[Graph, pd.DataFrame]:
    """Factors of five items in a random tree, with standardised paths in [0.3, 0.6].

    Main loadings are in [0.55, 0.8]. With ``misfit`` each factor brings a cross-loading of
    ±[0.25, 0.4], whose item's main loading shrinks by 15%, and five factors bring three disjoint
    residual correlations in [0.25, 0.45]. The columns are shuffled, and a third are reversed.
    """
    generator, size = np.random.default_rng([seed, 17]), 5 * num_factors
    weights, factors = np.zeros((size + num_factors,) * 2), np.arange(num_factors)
    loadings, among = weights[size:, :size], weights[size:, size:]
    among[generator.integers(factors[1:]), factors[1:]] = generator.uniform(
        0.3, 0.6, len(among) - 1
    )
    effects = np.linalg.inv(np.eye(num_factors) - among)
    correlation = effects.T @ np.diag(1 - (among**2).sum(0)) @ effects
    labels = generator.permutation(size) % num_factors
    loadings[labels, np.arange(size)] = generator.uniform(0.55, 0.8, size)
    for item in generator.permutation(size)[: num_factors * misfit]:
        loadings[:, item] *= 0.85
        other = generator.choice(factors[factors != labels[item]])
        loadings[other, item] = generator.uniform(0.25, 0.4) * generator.choice([-1, 1])
    common, residual = loadings.T @ correlation @ loadings, np.eye(size)
    for pair in generator.permutation(size)[: 2 * (3 * num_factors // 5) * misfit].reshape(-1, 2):
        residual[pair, pair[::-1]] = generator.uniform(0.25, 0.45)
    matrix = common + residual * np.sqrt(np.outer(*[1 - np.diag(common)] * 2))
    values = generator.multivariate_normal(np.zeros(size), matrix, num_samples, method="cholesky")
    values *= np.where(generator.permutation(size) % 3, 1, -1)
    if likert:
        values[:] = _five_points(values, generator)
    names, pairs = default_names(size), np.pad(np.triu(residual, 1) > 0, (0, num_factors))
    truth = Graph.from_adjacency(weights != 0, names, covariances=pairs)
    return truth, pd.DataFrame(values, columns=names)


def with_measured_causes(seed: int) -> Graph:
    """A DAG of 2 to 4 latents and 12 to 20 columns, of which 2 to 4 are no items.

    Those and the latents are in a random order. Each takes one earlier parent, and any other with
    probability 0.2. A latent has three items or more, and one or two items have an effect each.
    """
    generator = np.random.default_rng([seed, 18])
    latents, causes = generator.integers(2, 5, 2).tolist()
    size = int(generator.integers(max(12, 3 * latents + causes + 2), 21))
    adjacency, outcomes = np.zeros((size + latents,) * 2, bool), generator.integers(1, 3)
    core = generator.permutation([*range(1, causes), *range(size, size + latents)])
    core = np.append(0, core)
    for place in range(1, len(core)):
        adjacency[core[:place], core[place]] = generator.random(place) < 0.2
        adjacency[core[generator.integers(place)], core[place]] = True
    adjacency[0, core[core >= size][0]] = True
    items = np.arange(causes, size - outcomes)
    adjacency[size + np.arange(len(items)) % latents, items] = True
    adjacency[generator.choice(items, outcomes, replace=False), range(size - outcomes, size)] = True
    order = np.append(generator.permutation(size), range(size, size + latents))
    return Graph.from_adjacency(adjacency[np.ix_(order, order)], default_names(size))


def loadings(graph: Graph) -> np.ndarray:
    """Which latent loads on which column."""
    return graph.to_arrays()[0][len(graph.measured) :, : len(graph.measured)]


def wrong_loadings(truth: Graph, found: np.ndarray) -> int:
    """The loadings that are extra or missing, at the best matching of the latents."""
    shared = loadings(truth).astype(int) @ found.T
    matched = shared[linear_sum_assignment(shared, maximize=True)].sum()
    return int(loadings(truth).sum() + found.sum() - 2 * matched)


def wrong_covariances(truth: Graph, found: Graph) -> int:
    """The residual covariances that are extra or missing."""
    return len(set(truth.covariances) ^ set(found.covariances))
