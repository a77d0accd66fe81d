import json

import jax
import numpy as np
import pytest

import jaxcd
from jaxcd import DataError, Graph
from jaxcd.graphs.equivalence import class_keys
from jaxcd.likelihood import encodings
from jaxcd.sem import scoring
from testbed import candidates, reference

ITEMS = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; c =~ x7 + x8 + x9;"
# BIC by lavaan 0.7-2 on the Holzinger-Swineford data.
LAVAAN = {
    ITEMS: 7595.339169,
    ITEMS + "a ~ b; c ~ a": 7590.636623,
    ITEMS + "b ~ a; c ~ a; b ~~ 0*c": 7590.636623,
    ITEMS + "a ~ b + c; b ~~ 0*c": 7604.193591,
    ITEMS + "g =~ a + b + c": 7595.339169,
    ITEMS + "a =~ x9": 7568.122873,
    "g =~ x1 + x2 + x3 + x4 + x5 + x6 + x7 + x8 + x9": 7805.176476,
    "a =~ x1 + x2 + x9; b =~ x4 + x5 + x6; c =~ x7 + x8 + x3": 7655.898993,
}


def test_a_mixed_batch_matches_lavaan_in_input_order(holzinger):
    scores = jaxcd.score(holzinger, map(Graph.from_lavaan, LAVAAN))
    np.testing.assert_allclose(scores.bic, list(LAVAAN.values()), atol=0.002, rtol=0)
    assert scores.dimension.tolist() == [21, 20, 20, 20, 21, 22, 18, 21]
    assert scores.converged.all() and not scores.boundary.any()


def test_random_partitions_reach_the_best_admissible_likelihood(holzinger, shared):
    cases = json.loads((shared / "reference" / "holzinger_partitions.json").read_text())
    scores = jaxcd.score(holzinger, [Graph.from_lavaan(case["syntax"]) for case in cases])
    best = np.array([case["best_admissible_logl"] for case in cases])
    assert (np.abs(scores.log_likelihood - best) < 0.005).sum() >= 99


def test_every_route_reaches_the_optimum_of_scipy(holzinger):
    parts = [
        candidates.one_factor(8, 9, 3, 1),
        candidates.general(6, 9, 3, 1),
        candidates.observed(4, 11, 1, 0.25),
        candidates.observed(3, 9, 1),
    ]
    graphs = np.concatenate([encodings.resized(part, 13) for part in parts])
    expected = np.array(
        [reference.least_discrepancy(holzinger.cov().to_numpy(), graph, 6) for graph in graphs]
    )
    found = jaxcd.score(holzinger, graphs).discrepancy
    assert (found < expected + 0.01 / 301).all()
    assert np.isclose(found, expected, atol=1e-4).mean() > 0.8


def test_markov_equivalent_graphs_score_alike(holzinger):
    dags = np.unique(candidates.observed(2000, 3, 0, 0.5), axis=0)
    assert len(dags) == 25
    graphs = np.repeat(candidates.one_factor(20, 9, 3, 2), 25, axis=0)
    graphs[:, 9:, 9:] = np.tile(dags, (20, 1, 1))
    bic = jaxcd.score(holzinger, graphs).bic.reshape(20, 25)
    keys = class_keys(dags)
    alike = (keys[:, None] == keys[None]).all(2)
    assert np.abs(bic[:, :, None] - bic[:, None])[:, alike].max() < 0.002


@pytest.mark.parametrize(("size", "count"), [(9, 5), (9, 2000), (40, 200)])
def test_observed_graphs_match_least_squares(size, count, generator):
    data = generator.normal(size=(200, size)) @ generator.normal(size=(size, size))
    data -= data.mean(0)
    graphs = candidates.observed(count, size, 0, 0.4)
    scores = jaxcd.score(data, graphs)
    for graph, bic in zip(graphs[-5:], scores.bic[-5:], strict=True):
        expected = (graph.sum() + size) * np.log(200)
        for node, parents in enumerate(graph.T):
            weights = np.linalg.lstsq(data[:, parents], data[:, node])[0]
            variance = np.var(data[:, node] - data[:, parents] @ weights)
            expected += 200 * (1 + np.log(2 * np.pi * variance))
        assert bic == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("count", [3, 2000])
@pytest.mark.parametrize("nodes", [9, 12])
def test_a_cycle_is_flagged_and_the_rest_are_scored(holzinger, nodes, count):
    graphs = encodings.resized(candidates.one_factor(count, 9, 3, 0), nodes).copy()
    expected = jaxcd.score(holzinger, graphs[:3]).bic
    graphs[1, -1, -2] = graphs[1, -2, -1] = True
    scores = jaxcd.score(holzinger, graphs)
    assert scores.converged[:3].tolist() == [True, False, True]
    np.testing.assert_allclose(scores.bic[:3], [expected[0], np.inf, expected[2]])


def test_a_boundary_is_reported_and_exact_at_a_large_sample_size(holzinger):
    graph = Graph.from_lavaan("a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; c =~ x7 + x9")
    scores = jaxcd.score(holzinger, [graph])
    assert scores.boundary[0] and scores.converged[0]
    assert scores.log_likelihood[0] == pytest.approx(-3351.186741, abs=1e-4)
    # One latent equal to x1 leaves a single constraint, whose cost has a closed form.
    correlation = np.array([[1, 0.8, 0.7], [0.8, 1, 0.3], [0.7, 0.3, 1]])
    partial = (0.3 - 0.56) / np.sqrt(0.36 * 0.51)
    large = jaxcd.score(
        jaxcd.Covariance(correlation, 10**6), Graph.from_lavaan("f =~ x1 + x2 + x3")
    )
    assert 10**6 * (large.discrepancy[0] + np.log(1 - partial**2)) == pytest.approx(0, abs=0.002)


def test_nearly_noiseless_indicators_fit_exactly():
    loadings = np.array([1, 1, 1, 0.7, 0.6])
    covariance = np.outer(loadings, loadings) + np.diag([1e-6, 2e-6, 1e-5, 0.5, 0.5])
    graph = Graph.from_lavaan("f =~ x1 + x2 + x3 + x4 + x5")
    scores = jaxcd.score(jaxcd.Covariance(covariance, 1000), graph)
    assert 1000 * scores.discrepancy[0] < 0.002 and not scores.boundary[0]


def test_units_signs_and_column_order_do_not_matter(holzinger, generator):
    graphs = [Graph.from_adjacency(g, list(holzinger)) for g in candidates.one_factor(900, 9, 3, 3)]
    factors = np.array([1e6, -1, 1e-6, 1, 1, -1, 1, 1, 1])
    changed = (holzinger * factors).iloc[:, generator.permutation(9)]
    expected = jaxcd.score(holzinger, graphs).bic
    np.testing.assert_allclose(jaxcd.score(changed, graphs).bic, expected, atol=0.002, rtol=0)


def test_blocks_of_a_generator_change_nothing_and_compile_nothing(holzinger, monkeypatch, caplog):
    adjacency = candidates.one_factor(30, 9, 3, 4)
    expected = jaxcd.score(holzinger, adjacency).bic
    monkeypatch.setattr(scoring, "_BLOCK_GRAPHS", 7)
    stream = (Graph.from_adjacency(graph, list(holzinger)) for graph in adjacency)
    with jax.log_compiles():
        np.testing.assert_allclose(jaxcd.score(holzinger, stream).bic, expected, atol=1e-4, rtol=0)
    assert "Compiling" not in caplog.text
    assert len(jaxcd.score(holzinger, [])) == len(jaxcd.score(holzinger, adjacency[:0])) == 0


def test_score_dim_is_finite_only_for_graphs_that_contain_the_truth():
    truth = Graph.from_lavaan(ITEMS + "a ~ b; c ~ a")
    scores = jaxcd.score(jaxcd.simulate.population(truth, 100), map(Graph.from_lavaan, LAVAAN))
    assert scores.score_dim.tolist() == [21, 20, 20, np.inf, 21, 22, np.inf, np.inf]


@pytest.mark.parametrize(
    ("graphs", "message"),
    [
        ([Graph([("x1", "X2")])], "Unknown name 'X2'.*Did you mean 'x2'"),
        ([Graph([("x1", "x2")], latents=["x1"])], "'x1' is also a column"),
        ([Graph([]), Graph([], measured=["x1"])], "one set of measured variables"),
        ([Graph([], measured=["x1"]), Graph([])], "one set of measured variables"),
        ([Graph([], measured=["x1"]), Graph([], measured=["x2"])], "one set of measured"),
        (np.zeros((2, 8, 8), bool), "9 columns"),
        (np.full((2, 9, 9), 0.5), "booleans"),
        (["f =~ x1"], "holds a str"),
        (np.ones((1, 80, 80), bool), "71 latents"),
    ],
)
def test_bad_graphs_are_refused(holzinger, graphs, message):
    with pytest.raises(DataError, match=message):
        jaxcd.score(holzinger, graphs)


def test_a_weak_cluster_joins_the_others_rather_than_shrink_to_one_item(holzinger):
    graph = Graph.from_lavaan("a =~ x1 + x3 + x4 + x5 + x9; b =~ x2 + x7; c =~ x6 + x8")
    # At the optimum all three latents coincide, which is lavaan's one-factor model.
    assert jaxcd.score(holzinger, graph).log_likelihood[0] == pytest.approx(-3851.2242, abs=1e-3)
