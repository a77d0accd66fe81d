import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcd import kernels
from jaxcd_kernels.dag import local_scores, regression, subsets
from jaxcd_kernels.sem.layout import Layout
from jaxcd_kernels.sem.multistart import Graphs, Policy, best_fits
from testbed import candidates, reference

pytestmark = pytest.mark.usefixtures("unoptimised")

# lavaan 0.7-2, three correlated factors on the Holzinger-Swineford data.
LAVAAN_BIC = 7595.339169


@pytest.fixture
def covariance(holzinger):
    return holzinger.cov(ddof=0).to_numpy()


def test_bic_and_its_gradient(x64, covariance, three_factors, generator):
    bic = partial(kernels.bic, adjacency=three_factors.to_adjacency(), num_samples=301)
    both = jax.jit(jax.value_and_grad(bic))
    value, gradient = both(covariance)
    assert float(value) == pytest.approx(LAVAAN_BIC, abs=1e-4)
    step = generator.normal(size=(9, 9)) * 1e-5
    step += step.T
    difference = (both(covariance + step)[0] - both(covariance - step)[0]) / 2
    assert float((gradient * step).sum()) == pytest.approx(float(difference), rel=1e-4)


def test_single_precision(covariance, three_factors):
    result = kernels.fit(covariance.astype(np.float32), three_factors.to_adjacency())
    assert result.weights.dtype == result.discrepancy.dtype == jnp.float32
    assert result.converged
    assert 301 * float(result.discrepancy) == pytest.approx(85.30552, abs=0.01)


def test_a_batch_matches_scipy_and_survives_a_cycle(x64, covariance):
    graphs = np.concatenate([candidates.one_factor(5, 9, 3, 0), candidates.observed(3, 12, 1, 0.2)])
    cyclic = graphs[0] | graphs[0].T
    fits = jax.vmap(partial(kernels.fit, covariance))(np.concatenate([graphs, cyclic[None]]))
    assert fits.discrepancy[-1] == np.inf and not fits.converged[-1]
    for index, graph in enumerate(graphs):
        weights, variance = np.asarray(fits.weights[index]), np.asarray(fits.noise_variance[index])
        attained = reference.discrepancy(covariance, reference.implied(weights, variance, 9))
        assert float(fits.discrepancy[index]) == pytest.approx(attained, abs=1e-6)
        assert attained < reference.least_discrepancy(covariance, graph, 4) + 1e-5
        assert not weights[~graph].any()
        np.testing.assert_allclose(np.diag(reference.implied(weights, variance, 12))[9:], 1, 1e-5)


@pytest.mark.slow
def test_the_promise_of_leaves_changes_no_fit_and_is_checked(x64, covariance, three_factors):
    graphs = np.stack([three_factors.to_adjacency()] * 2)
    graphs[1, 0, 1] = True
    bic = jax.vmap(partial(kernels.bic, covariance, num_samples=301, leaves=True))(graphs)
    assert bic.tolist() == pytest.approx([LAVAAN_BIC, np.inf], abs=1e-4)
    none = jax.eval_shape(jax.vmap(partial(kernels.fit, covariance)), graphs[:0])
    assert none.discrepancy.shape == (0,)


@pytest.mark.slow
def test_a_batch_of_covariances_times_a_batch_of_graphs(x64, covariance):
    matrices = np.stack([covariance[:4, :4], covariance[4:8, 4:8]])
    graphs = np.zeros((3, 5, 5), bool)
    graphs[0, 4, :4] = graphs[1, 4, :3] = graphs[2, 4, 1:4] = True
    fit = partial(kernels.fit, num_starts=4, leaves=True)
    found = jax.vmap(jax.vmap(fit, (None, 0)), (0, None))(matrices, graphs).discrepancy
    expected = [[reference.least_discrepancy(m, graph, 4) for graph in graphs] for m in matrices]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_without_latents_it_is_least_squares(x64, covariance):
    graph = candidates.observed(1, 9, 0, 0.5)[0]
    result = kernels.fit(covariance, graph)
    for node, parents in enumerate(map(np.flatnonzero, graph.T)):
        expected = np.linalg.solve(covariance[np.ix_(parents, parents)], covariance[parents, node])
        np.testing.assert_allclose(np.asarray(result.weights)[parents, node], expected)
    most = int(graph.sum(0).max())
    narrow = [kernels.fit(covariance, graph, max_parents=n).discrepancy for n in (most, most - 1)]
    np.testing.assert_allclose(narrow, [result.discrepancy, np.inf])


def test_a_failure_does_not_spoil_the_gradient_of_a_batch(covariance):
    graph = candidates.observed(1, 9, 0)[0]

    def best(matrix):
        return jax.vmap(lambda g: kernels.bic(matrix, g, 301))(
            np.stack([graph, graph | graph.T])
        ).min()

    assert np.isfinite(jax.grad(best)(jnp.asarray(covariance))).all()
    assert kernels.bic(np.ones((9, 9)) - 0.5 * np.eye(9), graph, 301) == np.inf


def _queue(layout):
    present = np.ones(8, bool)
    parents = np.zeros((8, layout.num_nodes, layout.num_core), bool)
    graphs = Graphs(parents, np.zeros((8, layout.size), np.float32), present, present)
    policy = Policy(4, 3, 16, 1e-4, 1e-6, 100, 0.0, 1e-7)
    return partial(jax.jit(partial(best_fits, layout, 4, 8)), graphs, policy=policy)


LOWERED = {
    "bic": jax.grad(
        lambda s: jax.vmap(lambda g: kernels.bic(s, g, 99))(np.zeros((2, 34, 34))).sum()
    ),
    "observed": lambda s: kernels.bic(s, np.zeros((30, 30), bool), 99),
    "likelihood": lambda s: kernels.log_likelihood(s, kernels.implied_covariance(s, s[0], 30), 9),
    "one factor": _queue(Layout(30, 3, 30, True)),
    "factor": _queue(Layout(30, 16, 30)),
    "table": lambda s: regression.subset_log_determinants(s[:5, :5]),
    "families": lambda s: local_scores.deviances(
        jnp.ones((2, 30, 30), bool), local_scores.Correlations(s, s), jnp.ones(30)
    ),
    "subsets": lambda s: subsets.best_sinks(
        s[0, :16], [subsets.best_within(s[1, :16], 0, 0, 15, 9, 2)] * 4, *jnp.ones((2, 4), int)
    ),
}


@pytest.mark.parametrize("name", LOWERED)
def test_lowers_for_cuda_at_full_precision_without_callbacks(name):
    shape = jax.ShapeDtypeStruct((30, 30), jnp.float32)
    text = jax.export.export(jax.jit(LOWERED[name]), platforms=["cuda"])(shape).mlir_module()
    assert not re.search(r"custom_call @\w*callback|stablehlo\.(send|recv|outfeed)", text)
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products or name in ("table", "subsets")
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-8), (np.float32, 0.02)])
def test_a_large_batch_without_latents_matches_least_squares(dtype, tolerance, generator):
    values = generator.normal(size=(300, 4)) @ generator.normal(size=(4, 4))
    values -= values.mean(0)
    graphs = np.triu(generator.random((250, 4, 4)) < 0.5, 1).astype(int)
    graphs[0, [0, 1], [1, 0]], graphs[1, 0, 1] = 1, 2

    def by_hand(graph):
        fits = (
            np.linalg.lstsq(values[:, own], y)[0] @ values[:, own].T
            for own, y in zip(graph.T > 0, values.T, strict=True)
        )
        variance = ((values.T - list(fits)) ** 2).mean(1)
        return 300 * (np.log(2 * np.pi * variance) + 1).sum() + (graph.sum() + 4) * np.log(300)

    expected = np.array([by_hand(graph) for graph in graphs])
    expected[:2] = expected[graphs.sum(1).max(1) > 2] = np.inf
    batch = jax.jit(jax.vmap(lambda *both: kernels.bic(*both, 300, max_parents=2), (None, 0)))
    covariance = (values.T @ values / 300).astype(dtype)
    with jax.enable_x64(dtype == np.float64):
        np.testing.assert_allclose(batch(covariance, graphs), expected, atol=tolerance, rtol=0)
        assert np.isposinf(batch(-covariance, graphs)).all()
