import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxcd_kernels.sem.bounds import cluster_bounds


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
