import jax
import numpy as np
import pytest

import jaxcd
from jaxcd import DataError, Knowledge, simulate
from jaxcd.searches import annealing
from jaxcd_kernels.dag import stepwise_parents
from testbed.experiments import perturbed, wide_pairs

# One size serves most tests, since each must compile.
SIZE = 16


@pytest.fixture(autouse=True)
def _always_compiled(monkeypatch):
    monkeypatch.setattr(annealing, "FEWEST_NODES", 0)


def both(data, **options):
    return (
        jaxcd.search(data, model="observed", method=way, **options) for way in ("greedy", "exact")
    )


@pytest.mark.parametrize("seed", range(4))
def test_it_reaches_the_optimum_of_ill_conditioned_data(seed):
    truth = simulate.random_dag(SIZE, edge_probability=0.35, seed=seed)
    local, exact = both(simulate.data(truth, 1000, seed=seed))
    assert local.score == pytest.approx(exact.score, abs=1e-4)


def test_it_keeps_to_knowledge_and_experiments():
    truth = simulate.random_dag(SIZE, edge_probability=0.2, seed=1)
    edges = truth.edges
    facts = Knowledge(required=[edges[0][::-1]], forbidden=[edges[5]], tiers=[["x16"], ["x9"]])
    data = perturbed(truth, ["x2", "x7"], 300, 0)
    local, exact = both(data, knowledge=facts, interventions="target")
    assert edges[0][::-1] in local.graph.edges and edges[5] not in local.graph.edges
    assert local.score == pytest.approx(exact.score, abs=1e-4)


def test_the_updates_of_a_walk_stay_precise(x64, generator):
    truth = simulate.random_dag(SIZE, edge_probability=0.7, seed=2)
    matrix = simulate.data(truth, 1000).corr().to_numpy()
    assert np.linalg.cond(matrix) > 1e6
    factors, caps = np.full((SIZE, SIZE), 1.01), np.full(SIZE, SIZE)
    land = stepwise_parents.Landscape(
        matrix[None], 0 * caps, 1e3 + 0 * caps, factors, matrix > 2, caps
    )
    land, node = jax.tree.map(jax.numpy.asarray, land), jax.numpy.int32(0)
    family = stepwise_parents.family(land, node, jax.numpy.full(SIZE - 1, SIZE, "int32"))
    settle = jax.jit(stepwise_parents.settle)
    # The node walks from the start of an order to its end, and back.
    place = np.append(SIZE, generator.permutation(SIZE - 1))
    for allowed in place < np.r_[:SIZE, SIZE - 1 : 0 : -1][:, None]:
        family, score = settle(land, node, family, allowed)
        own = np.flatnonzero(family.inside)
        rest = 1 - matrix[0, own] @ np.linalg.solve(matrix[np.ix_(own, own)], matrix[own, 0])
        assert allowed[own].all() and score == pytest.approx(
            1e3 * np.log(rest * 1.01 ** len(own)), abs=1e-4
        )


@pytest.mark.slow
def test_a_wide_table_gives_its_pairs_and_little_else(tmp_path):
    pairs, data = wide_pairs(44, 300, 10, 0)
    jaxcd.search(data, model="observed").save(tmp_path / "wide")
    result = jaxcd.load(tmp_path / "wide")
    found = set(map(frozenset, result.graph.edges))
    assert pairs <= found and len(found - pairs) <= 3
    assert jaxcd.score(data, result.graph, criterion="auto").score[0] == pytest.approx(result.score)
    variances = result.fit.parameters.query("kind == 'variance'")["estimate"]
    plain = 44 * (np.log(2 * np.pi * variances) + 1).sum() + (300 + len(found)) * np.log(44)
    assert result.bic == pytest.approx(plain) and "no test of the whole model" in str(result)


def test_the_cap_on_parents_is_named_and_a_saturated_regression_has_no_score(monkeypatch):
    monkeypatch.undo()
    data = wide_pairs(12, 20, 0, 0)[1]
    result = jaxcd.search(data, model="observed", criterion="bic")
    assert result.graph.to_adjacency().sum(0).max() == 4 and "cap on parents binds" in str(result)
    dags = np.zeros((2, 20, 20), bool)
    dags[0, 1:11, 0] = dags[1, 1:12, 0] = True
    assert np.isfinite(jaxcd.score(data, dags).bic).tolist() == [True, False]
    for table, model, message in (
        (data, "one_factor", "Too few rows"),
        (data.assign(x2=-data["x1"]), "observed", "linearly dependent"),
        (data.mask(data > 2), "observed", "without missing cells"),
    ):
        with pytest.raises(DataError, match=message):
            jaxcd.search(table, model=model)
