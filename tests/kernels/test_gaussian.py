import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from jaxcd import kernels
from testbed import candidates, reference


@given(seed=st.integers(0, 999), nodes=st.sampled_from([1, 2, 3, 5, 9]))
def test_implied_covariance_matches_numpy(seed, nodes):
    generator = np.random.default_rng(seed)
    weights = candidates.observed(1, nodes, seed, 0.9)[0] * generator.normal(size=(nodes, nodes))
    variance, measured = generator.uniform(0.5, 2, nodes), (nodes + 1) // 2
    with jax.enable_x64(True):
        found = kernels.implied_covariance(weights, variance, measured)
    np.testing.assert_allclose(found, reference.implied(weights, variance, measured), atol=1e-10)


def test_log_likelihood_sums_the_density_over_rows(x64, generator):
    rows = generator.normal(size=(40, 3))
    rows -= rows.mean(0)
    model = np.array([[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]])
    expected = multivariate_normal(cov=model).logpdf(rows).sum()
    assert float(kernels.log_likelihood(rows.T @ rows / 40, model, 40)) == pytest.approx(expected)


def test_gradient_at_zero_weights_matches_finite_differences(x64):
    covariance = np.array([[1.0, 0.4], [0.4, 2.0]])

    def value(weight):
        weights = weight * np.array([[0.0, 1], [0, 0]])
        return kernels.log_likelihood(
            covariance, kernels.implied_covariance(weights, np.ones(2), 2), 9
        )

    assert float(jax.grad(value)(0.0)) == pytest.approx(float(value(1e-6) - value(-1e-6)) / 2e-6)


def test_wrong_shapes_raise():
    with pytest.raises(ValueError, match="vmap"):
        kernels.implied_covariance(np.zeros((2, 3, 3)), np.ones(3), 2)
    with pytest.raises(ValueError, match="cannot hold 4"):
        kernels.implied_covariance(np.zeros((3, 3)), np.ones(3), 4)
    with pytest.raises(ValueError, match="measured variables only"):
        kernels.log_likelihood(np.eye(2), np.eye(3), 10)


def test_the_likelihood_has_second_derivatives_under_vmap(x64):
    def at(variance):
        return kernels.log_likelihood(np.eye(1), variance * np.eye(1), 2)

    variance = np.array([0.5, 3.0])
    for second in (jax.hessian(at), jax.grad(jax.grad(at))):
        np.testing.assert_allclose(jax.vmap(second)(variance), variance**-2 - 2 * variance**-3)
