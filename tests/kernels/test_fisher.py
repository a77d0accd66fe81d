import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize

from jaxcd_kernels.sem import fisher

pytestmark = pytest.mark.usefixtures("x64")

NODES, SIZE = 9, 6
# Two linked latents with three items each, a covariance, and a ninth node as padding.
PLACES = [(6, 0), (7, 3), (6, 1), (6, 2), (7, 4), (7, 5), (6, 7), (NODES + 1, 4)]
PLACES += [(NODES + node, node) for node in range(8)]
VALUES = np.array([0.8, 0.7, 0.6, 0.7, 0.6, 0.8, 0.5, 0.1, *[0.25] * 6, 0.5, 0.4])


def implied(places, values):
    matrix = np.zeros((2 * NODES, NODES))
    matrix[tuple(np.transpose(places))] = values
    effects = np.linalg.inv(np.eye(NODES) - matrix[:NODES])[:, :SIZE]
    return effects.T @ (matrix[NODES:] + matrix[NODES:].T) @ effects


def slow(sample, places, start):
    def deviance(free):
        matrix = implied(places, np.append(start[:2], free))
        return np.linalg.slogdet(matrix)[1] + np.trace(np.linalg.solve(matrix, sample))

    return minimize(deviance, start[2:], method="SLSQP", tol=1e-14).fun


def packed(places, values):
    entries = fisher.Entries(*jnp.array(places).T)
    return fisher.SparseModel(entries, jnp.array(values), jnp.arange(len(values)) > 1)


def test_the_fit_and_each_test_match_refits_in_numpy(generator):
    values = np.where(np.arange(len(VALUES)) == 7, 0.01, VALUES)
    rows = generator.multivariate_normal(np.zeros(SIZE), implied(PLACES, values), 4000)
    sample = jnp.array(np.cov(rows.T))
    found = fisher.fit(NODES, False, sample, packed(PLACES, VALUES), 1e-13, 50, jnp.inf)
    found = jax.device_get(found)
    assert found.converged and found.distinctness > 0.01
    assert found.deviance == pytest.approx(slow(sample, PLACES, VALUES), abs=1e-8)

    absent, best = [(6, 4), (7, 2), (NODES + 0, 5)], np.array(found.values)
    prices, anywhere = jnp.zeros(3), jnp.full(3, -1)
    entries = fisher.Entries(*jnp.array(absent).T)
    tests = fisher.tests(NODES, sample, packed(PLACES, best), entries, prices, anywhere)
    tests = jax.device_get(tests)
    added = [slow(sample, [*PLACES, one], np.append(best, 0)) for one in absent]
    np.testing.assert_allclose(tests.additions, np.subtract(added, found.deviance), rtol=0.1)
    rest, start = PLACES[:7] + PLACES[8:], np.delete(best, 7)
    assert tests.removals[7] == pytest.approx(slow(sample, rest, start) - found.deviance, rel=0.1)
    swapped = [slow(sample, [*rest, one], np.append(start, 0)) for one in absent]
    assert tests.substitute[7] == np.argmin(swapped)
    assert tests.exchanges[7] == pytest.approx(min(swapped) - found.deviance, abs=3e-5)


def test_a_model_that_is_not_identified_says_so():
    places, values = [*PLACES, (NODES + 6, 7)], np.append(VALUES, 0.1)
    sample = jnp.array(implied(places, values))
    found = fisher.fit(NODES, False, sample, packed(places, values), 1e-10, 50, jnp.inf)
    assert found.distinctness < 1e-8
