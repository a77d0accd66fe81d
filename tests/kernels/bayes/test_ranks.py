import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxcd_kernels.bayes.ranks import initial_latent, update_latent
from jaxcd_kernels.bayes.truncated import truncated_quantile

INTERVALS = [(-1, 2), (-np.inf, np.inf), (6, np.inf), (9, 10), (45, np.inf), (-300, -200), (14, 15)]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-5)])
def test_quantiles_match_scipy_far_into_the_tails(dtype, tolerance, x64):
    lower, upper = np.array(INTERVALS, dtype).T.repeat(3, 1)
    share = np.tile(np.array([0.01, 0.4, 0.99], dtype), len(INTERVALS))
    found = jax.jit(truncated_quantile)(share, lower, upper)
    expected = stats.truncnorm.ppf(*(part.astype(float) for part in (share, lower, upper)))
    assert found.dtype == dtype
    np.testing.assert_allclose(found, expected, tolerance, tolerance)


def test_a_narrow_interval_is_never_left(x64):
    lower = np.array([0.0, 3.0, -50.0, 1e4])
    found = jax.jit(truncated_quantile)(np.full(4, 0.3), lower, lower + 1e-11)
    assert ((lower <= found) & (found <= lower + 1e-11)).all()


def test_a_long_column_mixes_and_has_the_law_of_order_statistics(x64):
    levels = jnp.arange(501)[:, None]

    def sweep(latent, key):
        latent = update_latent(key, latent, levels, jnp.eye(1) / 4, 1.0)
        return latent, latent[450, 0]

    keys = jax.random.split(jax.random.key(0), 3000)
    values = np.asarray(jax.lax.scan(sweep, initial_latent(keys[0], levels), keys)[1])[100:]
    exact = 1 + 2 * stats.norm.ppf(stats.beta(451, 51).rvs(10**5, random_state=0))
    assert values.mean() == pytest.approx(exact.mean(), abs=0.02)
    assert values.std() == pytest.approx(exact.std(), rel=0.1)
    assert np.corrcoef(values[:-10], values[10:])[0, 1] < 0.3


def test_ties_and_gaps_have_the_law_of_rejection_sampling(x64, generator):
    levels, mean = np.array([0, 0, 1, -1, 2, 2]), np.array([1.0, -1, 0, 2, 0.5, 1])
    drawn = mean + generator.normal(size=(10**6, 6))
    exact = drawn[(drawn[:, :2].max(1) < drawn[:, 2]) & (drawn[:, 2] < drawn[:, 4:].min(1))]

    def sweep(latent, key):
        latent = update_latent(key, latent, levels[:, None], jnp.eye(1), mean[:, None])
        return latent, latent[:, 0]

    keys = jax.random.split(jax.random.key(0), 40_000)
    values = np.asarray(jax.lax.scan(sweep, initial_latent(keys[0], levels[:, None]), keys)[1])
    np.testing.assert_allclose(values.mean(0), exact.mean(0), atol=0.025)
    np.testing.assert_allclose(np.cov(values.T), np.cov(exact.T), atol=0.025)
