import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.stats import multivariate_normal, norm

from jaxcd_kernels.sem.polychoric import BEYOND, polychoric

LEVELS = 5
compiled = jax.jit(polychoric)


def table(seed, correlation, shape, gaps=0.0):
    generator = np.random.default_rng(seed)
    values = generator.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 2000)
    cuts = [np.linspace(-1, 1, size - 1) + generator.uniform(0, 0.5) for size in shape]
    levels = np.array([np.digitize(*pair) for pair in zip(values.T, cuts, strict=True)])
    levels[generator.random(levels.shape) < gaps] = LEVELS
    counts = np.zeros((LEVELS + 1,) * 2)
    np.add.at(counts, tuple(levels), 1)
    return counts


def thresholds(counts):
    margins = np.array([counts[:-1].sum(1), counts[:, :-1].sum(0)]).cumsum(1)
    return np.minimum(norm.ppf(margins[:, :-1] / margins[:, -1:]), BEYOND)


def estimate(counts):
    with jax.enable_x64(True):
        return jax.device_get(compiled(counts, thresholds(counts)))


@settings(max_examples=8)
@given(st.integers(0, 99), st.floats(-0.9, 0.9), st.sampled_from([(2, 3), (5, 5), (3, 4)]))
def test_it_maximises_the_likelihood_that_scipy_integrates(seed, correlation, shape):
    counts = table(seed, correlation, shape)
    edges = np.pad(thresholds(counts), ((0, 0), (1, 1)), constant_values=(-BEYOND, BEYOND))
    corners = np.stack(np.meshgrid(*edges, indexing="ij"), axis=-1)

    def loss(value):
        below = multivariate_normal(cov=[[1, value], [value, 1]]).cdf(corners)
        cells = np.maximum(np.diff(np.diff(below, axis=0), axis=1), 1e-300)
        return -(counts[:-1, :-1] * np.log(cells)).sum()

    best = minimize_scalar(loss, bounds=(-0.97, 0.97), options={"xatol": 1e-7}).x
    assert estimate(counts)[0] == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize(("shape", "gaps"), [((2, 2), 0), ((5, 3), 0), ((3, 4), 0.2)])
def test_the_influence_is_the_effect_of_one_more_row(shape, gaps):
    counts = 1000 * table(1, 0.5, shape, gaps)
    value, influence = estimate(counts)
    errors = []
    for cell in np.argwhere(counts):
        more = counts.copy()
        more[tuple(cell)] += 1
        errors.append((estimate(more)[0] - value) * counts.sum() - influence[tuple(cell)])
    spread = np.sqrt(np.average(influence**2, weights=counts))
    assert np.sqrt(np.average(np.square(errors), weights=counts[counts > 0])) < 0.08 * spread


def test_empty_cells_and_tables():
    def of(cells):
        return estimate(np.pad(np.array(cells, float), (0, LEVELS + 1 - len(cells))))[0]

    assert of([[60, 0], [30, 10]]) == pytest.approx(of([[59.5, 0.5], [30.5, 9.5]]))
    assert of([[50, 0], [0, 50]]) == pytest.approx(0.999, abs=1e-3)
    apart = np.zeros((LEVELS + 1,) * 2)
    apart[:2, -1] = apart[-1, :2] = 20
    value, influence = estimate(apart)
    assert value == 0 and not influence[apart > 0].any()


def test_it_lowers_for_cuda_without_waiting_for_the_host():
    counts = np.stack([table(0, 0.3, (5, 5))] * 2).astype(np.float32)
    cuts = np.stack([thresholds(one) for one in counts]).astype(np.float32)
    program = jax.jit(jax.vmap(polychoric))
    assert (
        "callback" not in jax.export.export(program, platforms=["cuda"])(counts, cuts).mlir_module()
    )
    np.testing.assert_allclose(
        program(counts, cuts)[0], estimate(counts[0].astype(float))[0], atol=1e-4
    )
