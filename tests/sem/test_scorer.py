import math
import re

import equinox as eqx
import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_t

import jaxcd
from jaxcd import Scorer, simulate
from testbed import candidates

pytestmark = pytest.mark.usefixtures("unoptimised")

# lavaan 0.7-2, three correlated factors on the Holzinger-Swineford data.
LAVAAN_BIC = 7595.339169


def table(size, count=300, seed=0):
    return simulate.data(simulate.random_dag(size, edge_probability=2 / size, seed=seed), count)


def family_bic(covariance, count, child, parents):
    both = [child, *parents]
    variance = 1 / np.linalg.inv(covariance[np.ix_(both, both)])[0, 0]
    return count * (math.log(2 * math.pi * variance) + 1) + len(both) * math.log(count)


@pytest.mark.parametrize("size", [1, 6, 24])
def test_each_term_is_a_regression(x64, size):
    data, graphs = table(24).iloc[:, :size], candidates.observed(6, size, 0, 0.4)
    covariance, scorer = data.cov(ddof=0).to_numpy(), Scorer(data)
    expected = np.array(
        [
            [family_bic(covariance, 300, *family) for family in enumerate(map(np.flatnonzero, g.T))]
            for g in graphs
        ]
    )
    np.testing.assert_allclose(scorer.local(graphs), expected, atol=1e-6)
    np.testing.assert_allclose(scorer(graphs.reshape(2, 3, size, size)).ravel(), expected.sum(1))
    assert jax.jit(scorer)(graphs[:0]).shape == (0,)


def test_bge_is_the_product_of_each_rows_predictive_density(x64):
    data, graphs = table(4, 25), candidates.observed(5, 4, 0, 0.6)
    rows = ((data - data.mean()) / data.std(ddof=0)).to_numpy()

    def evidence(columns):
        size, total = len(columns), 0
        mean, scale, weight, freedom = np.zeros(size), np.eye(size) / 2, 1, size + 2
        for row in rows[:, columns] if size else ():
            own = freedom - size + 1
            total += multivariate_t(mean, scale * (weight + 1) / weight / own, own).logpdf(row)
            scale = scale + np.outer(row - mean, row - mean) * weight / (weight + 1)
            mean, weight, freedom = (weight * mean + row) / (weight + 1), weight + 1, freedom + 1
        return total

    expected = [
        sum(evidence([j, *up]) - evidence(up) for j, up in enumerate(map(np.flatnonzero, g.T)))
        for g in graphs
    ]
    np.testing.assert_allclose(Scorer(data, criterion="bge")(graphs) / -2, expected)
    np.testing.assert_allclose(jaxcd.score(data, graphs, criterion="bge").score / -2, expected)


@pytest.mark.parametrize("criterion", ["bic", "auto", "bge"])
@given(seed=st.integers(0, 10**6), density=st.floats(0, 1))
def test_changes_terms_and_the_soft_score_agree_with_score(criterion, seed, density):
    data, graph = table(5, 80, seed % 3), candidates.observed(1, 5, seed, density)[0]
    neighbours = graph ^ np.eye(26, 25, dtype=bool).reshape(26, 5, 5)
    expected = jaxcd.score(data, neighbours, criterion=criterion).score
    with jax.enable_x64(True):
        scorer = Scorer(data, criterion=criterion)
        changes = np.ravel(scorer.changes(graph))
        totals = [scorer(graph), scorer.local(graph).sum(), eqx.filter_jit(scorer.soft)(graph)]
    np.testing.assert_allclose(changes, expected[:-1] - expected[-1], atol=1e-7)
    np.testing.assert_allclose(totals, expected[-1])
    dags = [nx.is_directed_acyclic_graph(nx.DiGraph(one)) for one in neighbours[:-1]]
    assert np.isfinite(changes).tolist() == dags


@pytest.mark.slow
@pytest.mark.parametrize(("size", "density"), [(20, 0.8), (100, 0.08)])
def test_float32_changes_are_right_at_the_stated_limits(size, density, generator):
    turn = np.linalg.qr(generator.normal(size=(size, size)))[0]
    matrix = (turn * np.geomspace(1, 1.2e4, size)) @ turn.T
    spread = np.sqrt(np.diag(matrix))
    assert np.linalg.cond(matrix / np.outer(spread, spread)) > 7000
    graph = candidates.observed(1, size, 0, density)[0]
    found = np.asarray(Scorer(jaxcd.Covariance(matrix, 5000)).changes(graph))
    assert found.dtype == np.float32 and np.isfinite(found[graph]).all()
    for cause, effect in np.argwhere(np.isfinite(found)):
        old = set(np.flatnonzero(graph[:, effect]))
        before, after = (family_bic(matrix, 5000, effect, some) for some in (old, old ^ {cause}))
        assert found[cause, effect] == pytest.approx(after - before, abs=0.5)


def test_float32_is_refused_where_it_would_be_wrong(holzinger):
    many = jaxcd.Covariance(holzinger.cov(), 10**7)
    with pytest.raises(jaxcd.DataError, match="jax_enable_x64"):
        Scorer(many)
    with jax.enable_x64(True):
        scorer = Scorer(many)
    with pytest.raises(ValueError, match="built in float64"):
        scorer(np.zeros((9, 9), bool))


def test_with_latents_the_rounding_of_every_column_counts():
    data = jaxcd.Covariance(np.eye(90) * 0.1 + 0.9, 5000)
    with pytest.raises(jaxcd.DataError, match="float32"):
        Scorer(data, "one_factor")
    assert Scorer(data).model == "observed"


def test_the_soft_gradient_matches_differences(x64, generator):
    soft, weights = jax.jit(Scorer(table(5)).soft), generator.uniform(0.1, 0.9, (5, 5))
    step = generator.normal(size=(5, 5)) * 1e-6
    slope = (jax.grad(soft)(weights) * step).sum()
    np.testing.assert_allclose(slope, (soft(weights + step) - soft(weights - step)) / 2, 1e-6)
    assert np.isnan(soft(weights + 1))


@pytest.mark.parametrize("criterion", ["bic", "auto", "bge"])
def test_a_batch_of_data_sets(criterion):
    tables, graphs = [table(4, 200, seed) for seed in range(3)], candidates.observed(5, 4, 0, 0.5)
    rows = np.stack(tables)
    rows[2, :, 0] = rows[2, :, 1]
    found = jax.jit(jax.vmap(lambda one: Scorer(one, criterion=criterion)(graphs)))(rows)
    expected = [jaxcd.score(one, graphs, criterion=criterion).score for one in tables[:2]]
    np.testing.assert_allclose(found[:2], expected, atol=0.05)
    assert criterion == "bge" or np.isnan(found[2]).all()


def test_a_graph_outside_the_class_is_infinite(holzinger, three_factors):
    graphs = np.stack([three_factors.to_adjacency(holzinger.columns)] * 5).astype(np.float32)
    graphs[1, 9, 8] = graphs[2, 0, 1] = graphs[3, 9, 10] = graphs[3, 10, 9] = 1
    graphs[4, 9, 0] = 0.5
    found = jax.jit(jax.vmap(Scorer(holzinger, "one_factor")))(graphs)
    assert found.tolist() == pytest.approx([LAVAAN_BIC, *[np.inf] * 4], abs=0.05)
    assert Scorer(holzinger)(graphs[2, :9, :9] / 2) == np.inf
    with pytest.raises(ValueError, match="9 columns"):
        Scorer(holzinger)(graphs)
    with pytest.raises(ValueError, match="model='observed'"):
        Scorer(holzinger, "factor").changes(graphs)


def test_partitions_ignore_unused_latents(x64, holzinger):
    labels = np.array([[0, 0, 0, 3, 3, 3, 1, 1, 1], [2] * 9, [0] * 8 + [4]])
    scorer = Scorer(holzinger, "one_factor", "auto")
    found = scorer.partitions(labels, np.triu(np.ones((4, 4), bool), 1))
    texts = ["a =~ x1+x2+x3; b =~ x4+x5+x6; c =~ x7+x8+x9", "g =~ " + "+".join(holzinger)]
    expected = jaxcd.score(holzinger, map(jaxcd.Graph.from_lavaan, texts), criterion="auto").score
    np.testing.assert_allclose(found, [*expected, np.inf], atol=1e-3)


@pytest.mark.parametrize("model", ["factor", "general"])
def test_latents_and_covariances_agree_with_score(x64, holzinger, three_factors, model):
    graphs = np.stack([three_factors.to_adjacency(holzinger.columns)] * 3)
    pairs = np.zeros_like(graphs)
    graphs[1, 9, 8] = pairs[2, 6, 7] = True
    graphs[1, 0, 3] = model == "general"
    found = Scorer(holzinger, model)(graphs, covariances=pairs, max_covariances=1)
    np.testing.assert_allclose(found, jaxcd.score(holzinger, graphs, covariances=pairs).bic, 1e-7)


@pytest.mark.parametrize("call", ["__call__", "changes", "soft", "partitions"])
def test_lowers_for_cuda_at_full_precision_without_callbacks(call, monkeypatch):
    latent = call == "partitions"
    scorer = Scorer(table(24), "one_factor" if latent else "observed", "auto")
    given = (jnp.zeros((2, 24), int), jnp.eye(3) > 1) if latent else (np.zeros((2, 24, 24), bool),)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    method = jax.jit(lambda *some: getattr(scorer, call)(*some))
    text = jax.export.export(method, platforms=["cuda"])(*given).mlir_module()
    assert not re.search(r"custom_call @\w*callback|stablehlo\.(send|recv|outfeed)", text)
    assert all("HIGHEST" in line for line in re.findall(r"stablehlo\.dot_general.*", text))
