import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from jaxcd_kernels.sem.bounds import cluster_bounds, cluster_fits, partition_fits


@given(st.integers(0, 999), st.sampled_from([10, 1000]))
def test_bounds_match_canonical_correlations_from_below(seed, num_samples):
    rows = np.random.default_rng(seed).normal(size=(num_samples, 8))
    rows -= rows.mean(0)
    correlation = np.corrcoef(rows.T)
    inside, outside = np.linalg.qr(rows[:, :4])[0], np.linalg.qr(rows[:, 4:])[0]
    costs = -np.log1p(-(np.linalg.svd(inside.T @ outside, compute_uv=False) ** 2))
    blocks = (matrix[:4, :4, None] for matrix in (correlation, np.linalg.inv(correlation)))
    with jax.enable_x64(True):
        linked, apart = map(np.asarray, jax.jit(cluster_bounds)(*blocks))
    np.testing.assert_allclose(apart, costs.sum())
    assert costs[1:].sum() - 0.05 * costs[0] <= linked[0] <= costs[1:].sum() + 1e-9


def least_deviance(implied, sample, start):
    def deviance(values):
        matrix = implied(values)
        return np.linalg.slogdet(matrix)[1] + np.trace(np.linalg.solve(matrix, sample))

    return minimize(deviance, start).fun


@pytest.mark.parametrize("seed", range(3))
def test_fitted_bounds_match_the_models_that_they_stand_for(seed, x64):
    generator = np.random.default_rng(seed)
    member = np.eye(2, dtype=bool).repeat([4, 3], 0)
    factors = generator.normal(size=(80, 2)) + generator.normal(size=(80, 1))
    sample = np.corrcoef((factors @ member.T + generator.normal(size=(80, 7))).T)

    def regressed(values):
        loading, noise, slopes = np.split(values, [4, 8])
        paths = np.vstack([np.outer(loading, slopes), np.eye(3)])
        own = np.pad(np.outer(loading, loading) + np.diag(noise**2), (0, 3))
        return paths @ sample[4:, 4:] @ paths.T + own

    def correlated(values):
        loadings, among = member * values[:7, None], np.where(np.eye(2), 1, values[14])
        return loadings @ among @ loadings.T + np.diag(values[7:14] ** 2)

    blocks = (matrix[:4, :4, None] for matrix in (sample, np.linalg.inv(sample)))
    slow = least_deviance(regressed, sample, np.full(11, 0.5)) - np.linalg.slogdet(sample)[1] - 7
    assert float(jax.jit(cluster_fits)(*blocks, 3, 5)[0]) == pytest.approx(slow, abs=1e-4)
    found = jax.jit(partition_fits)(sample, np.pad(member, ((0, 0), (0, 1)))[:, :, None], 40)[0]
    slow = least_deviance(correlated, sample, np.full(15, 0.5))
    assert float(found[0]) == pytest.approx(slow, abs=1e-4)
