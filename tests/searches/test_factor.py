import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxcd
from jaxcd import DataError, Graph, Knowledge, metrics, simulate
from jaxcd.searches.factor import candidates, rotations
from jaxcd.sem.path_model import PathModel
from testbed import designs

ITEMS = [f"x{number}" for number in range(1, 10)]


def factor(data, **options):
    return jaxcd.search(data, model="factor", **options)


@pytest.fixture(scope="module")
def answer(holzinger):
    return factor(holzinger)


def test_cross_loadings_and_a_covariance_are_found():
    truth, data = designs.misfit_survey(3, 1500, 0, likert=True)
    found = factor(data)
    assert metrics.skeleton_f1(truth, found.graph) == 1 and not found.exact
    assert found.graph.covariances == truth.covariances
    assert np.count_nonzero(found.fit.loadings) == 18
    assert not found.fit.parameters["standardised_error"].isna().any()


def test_holzinger_keeps_its_three_factors(answer, holzinger):
    main = answer.fit.loadings.abs().idxmax(axis=1)
    assert main[ITEMS].tolist() == ["L1"] * 3 + ["L2"] * 3 + ["L3"] * 3
    # Another optimiser, and a dimension by exact rank.
    graphs = [answer.graph, answer.by_num_latents[2].graph]
    scores = jaxcd.score(holzinger, graphs, criterion="auto")
    np.testing.assert_allclose(scores.score, [answer.score, answer.sizes[2].score], atol=0.01)
    assert scores.bic[0] == pytest.approx(answer.bic, abs=0.01)
    assert scores.dimension[0] == answer.fit.dimension


def test_plain_bic_reaches_the_reference(holzinger):
    assert factor(holzinger, criterion="bic").bic < 7551.0


def test_the_order_and_the_keying_of_columns_do_not_matter(answer, holzinger):
    other = factor(holzinger.iloc[:, ::-1].assign(x2=-holzinger["x2"]))
    assert other.bic == pytest.approx(answer.bic, abs=1e-3)


def test_the_result_is_saved_and_reported(answer, tmp_path):
    answer.save(tmp_path / "answer")
    stored = jaxcd.load(tmp_path / "answer")
    assert str(stored) == str(answer) and "for each number of latents" in str(stored)
    assert stored.size_table["cfi"].tolist() == answer.size_table["cfi"].tolist()
    assert stored.to_dict()["by_num_latents"][3]["delta_score"] == 0
    texts = jaxcd.plot.loadings(stored).axes[0].texts
    assert len(texts) == np.count_nonzero(answer.fit.loadings)


def test_tiers_direct_the_factors_and_apart_holds(holzinger):
    facts = Knowledge(tiers=[ITEMS[3:6], ITEMS[:3], ITEMS[6:]], apart=[["x7", "x9"]])
    found = factor(holzinger, knowledge=facts, bootstrap=2)
    assert ("L2", "L1") in found.cpdag().directed and "from the knowledge" in str(found)
    assert not any({"x7", "x9"} <= {*found.graph.children(name)} for name in found.graph.latents)
    assert found.stability.num_resamples == 2


def test_a_nominal_covariate_a_pair_of_items_and_an_item_of_nothing(generator):
    site = generator.integers(3, size=800)
    first = generator.normal(size=800) + np.array([0, 1.2, -0.4])[site]
    second = 0.45 * first + generator.normal(size=800)
    values = np.column_stack([first] * 4 + [second] * 2 + [0 * first])
    data = pd.DataFrame(values + 0.7 * generator.normal(size=values.shape), columns=ITEMS[:7])
    data["site"] = pd.Categorical(np.array(list("abc"))[site])
    found = factor(data, covariates="site")
    assert found.shown().factors == {"L1": tuple(ITEMS[:4]), "L2": ("x5", "x6")}
    assert {("site", "L1"), ("L1", "L2")} <= set(found.cpdag().directed)
    assert found.fit.independent == ("x7",) and found.fit.dimension == 19


def test_factors_can_simply_correlate(holzinger):
    graph = factor(holzinger, correlated_factors=True).graph
    assert {("L1", "L2"), ("L1", "L3"), ("L2", "L3")} <= set(graph.covariances)
    assert not any(effect in graph.latents for _, effect in graph.edges)


def test_measured_causes_of_a_latent_are_found():
    edges = [("a", "f"), ("b", "f"), ("x1", "y"), *(("f", item) for item in ITEMS[:5])]
    truth = Graph(edges, latents=["f"])
    found = jaxcd.search(simulate.copula_data(truth, 1000), model="general")
    assert metrics.shd(truth, found.graph) == 0
    assert {("a", "L1"), ("b", "L1"), ("x1", "y")} <= set(found.cpdag().directed)


def test_without_a_collider_no_item_is_known_to_be_an_effect():
    data = simulate.survey([9], 500)[1]
    found = jaxcd.search(data, model="general")
    assert len(found.graph.items("L1")) == 9 and not found.cpdag().directed
    assert "Could instead be a cause" in str(found)


def test_a_hub_is_not_taken_for_a_latent():
    truth = Graph([("x1", item) for item in ITEMS[1:]])
    found = jaxcd.search(simulate.copula_data(truth, 1000), model="general").graph
    assert not found.latents and metrics.shd(truth, found) == 0


def test_knowledge_that_no_model_bears_is_refused(generator):
    with pytest.raises(DataError, match="respects the knowledge"):
        factor(
            generator.normal(size=(2000, 9)),
            knowledge=Knowledge(together=[ITEMS[:2]]),
            time_limit=0,
        )


def test_a_time_limit_still_gives_an_answer(holzinger):
    assert factor(holzinger, time_limit=0).num_candidates == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "factor", "covariates": ["X1"]}, "Did you mean 'x1'"),
        ({"covariates": ["x1"]}, "belong to model='factor'"),
        ({"model": "factor", "method": "exact"}, "choose one of 'auto', 'greedy'"),
        ({"model": "factor", "covariates": ITEMS[2:]}, "needs 3 besides the covariates"),
        ({"model": "factor", "knowledge": Knowledge(required=[ITEMS[:2]])}, "model='general'"),
        ({"min_effect": 0.2, "criterion": "bic"}, "no floor"),
        ({"model": "general", "min_children": 5}, "belongs to model='one_factor'"),
        ({"min_effect": 1}, "from 0 to under 1"),
    ],
)
def test_bad_options_are_refused(holzinger, options, message):
    with pytest.raises(DataError, match=message):
        jaxcd.search(holzinger, **options)


@given(st.integers(0, 999), st.integers(2, 5))
def test_a_rotation_finds_a_simple_structure(seed, count):
    generator = np.random.default_rng(seed)
    pattern = np.eye(count).repeat(4, 0) * generator.uniform(0.5, 0.8, (4 * count, 1))
    matrix = pattern @ (0.3 + 0.7 * np.eye(count)) @ pattern.T
    np.fill_diagonal(matrix, 1)
    found, among = rotations.rotated(rotations.extracted(matrix, count), rotations.quartimin)
    np.testing.assert_allclose(np.sort(np.abs(found)), np.sort(pattern), atol=0.02)
    np.testing.assert_allclose(np.abs(among), 0.3 + 0.7 * np.eye(count), atol=0.02)


@given(st.integers(0, 999))
def test_the_key_of_a_class_ignores_the_order_of_latents(seed):
    paths, pairs = designs.misfit_survey(4, 30, seed)[0].to_arrays()
    model = PathModel(paths, np.triu(pairs), 1.0 * paths, np.eye(24))
    order = np.append(np.arange(20), 20 + np.random.default_rng(seed).permutation(4))
    key = candidates.class_key(model, 20)
    assert candidates.class_key(model.select(order), 20) == key
    assert candidates.class_key(model._replace(covarying=pairs & False), 20) != key
