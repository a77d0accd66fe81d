import numpy as np
import pytest

from jaxcd import Covariance
from jaxcd.graphs.bitsets import as_matrix, from_matrix
from jaxcd.likelihood.problem import Problem
from jaxcd.searches.hierarchical import guesses, moves
from testbed.hierarchies import HIERARCHIES


def correlations(weights, variance):
    effects = np.linalg.inv(np.eye(len(weights)) - weights)
    joint = effects.T @ (variance[:, None] * effects)
    return joint / np.sqrt(np.outer(np.diag(joint), np.diag(joint)))


@pytest.mark.parametrize("name", HIERARCHIES)
def test_a_start_reproduces_the_fit_however_the_latents_are_numbered(name, generator):
    adjacency, size = HIERARCHIES[name].to_adjacency(), len(HIERARCHIES[name].measured)
    nodes, latents = len(adjacency), len(adjacency) - size
    joint = correlations(adjacency * generator.uniform(0.5, 1, adjacency.shape), np.ones(nodes))
    order = [*range(size), *range(nodes - 1, size - 1, -1)]
    parents = adjacency[np.ix_(order, order)][size:].T

    (position,) = guesses.carried_over(from_matrix(adjacency), joint, parents[None])
    core, loadings = np.split(position[:-size].reshape(nodes, latents), [latents])
    weights = np.pad((np.vstack([loadings, core]) * parents).T, ((size, 0), (0, 0)))
    variance = np.append(position[-size:], np.diag(core)) ** 2
    implied = correlations(weights, variance)
    np.testing.assert_allclose(implied[:size, :size], joint[:size, :size], atol=0.01)


def test_a_latent_without_children_has_neighbours(generator):
    graph = (*[0b11 << 6] * 6, 0, 0, 0b11 << 6)
    joint = correlations(as_matrix(graph) * generator.uniform(0.5, 1, (9, 9)), np.ones(9))
    near = moves.Neighbourhood(Problem(Covariance(joint[:6, :6], 100)), graph, joint)
    found = [one for stream in near.kinds() for one in stream]
    assert found and all(as_matrix(one)[6:].sum(1).min() >= 2 for one in found)
