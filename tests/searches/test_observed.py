import numpy as np
import pytest

import jaxcd
from jaxcd import simulate
from jaxcd.searches.one_factor.enumeration import equivalence_classes


@pytest.mark.parametrize("criterion", ["auto", "bic"])
@pytest.mark.parametrize("seed", range(8))
def test_dynamic_programming_equals_scoring_every_class(seed, criterion, monkeypatch):
    data = simulate.data(simulate.random_dag(5, edge_probability=0.6, seed=seed), 40, seed=seed)
    # The local search must not be what finds the answer.
    monkeypatch.setattr("jaxcd.searches.observed.ObservedSearch.search_locally", lambda *_: None)
    result = jaxcd.search(data, model="observed", method="exact", criterion=criterion)
    assert result.exact
    assert result.score == pytest.approx(
        jaxcd.score(data, equivalence_classes(5), criterion=criterion).score.min(), abs=1e-6
    )
    others = result.alternatives
    np.testing.assert_allclose(
        jaxcd.score(data, [o.graph for o in others]).bic, [o.bic for o in others]
    )
    assert len({graph.cpdag() for graph in (result.graph, *(o.graph for o in others))}) > len(
        others
    )


@pytest.mark.parametrize("seed", range(4))
def test_greedy_reaches_the_optimum_in_any_column_order(seed):
    data = simulate.data(simulate.random_dag(14, edge_probability=0.25, seed=seed), 500, seed=seed)
    exact = jaxcd.search(data, model="observed")
    greedy = jaxcd.search(data.iloc[:, ::-1], model="observed", method="greedy")
    assert exact.exact and not greedy.exact and greedy.lower_bound < exact.score
    assert greedy.bic == pytest.approx(exact.bic, abs=1e-6)
    assert greedy.graph.cpdag() == exact.graph.cpdag()


def test_one_variable(holzinger):
    result = jaxcd.search(holzinger[["x1"]], model="observed")
    assert result.exact and not result.graph.edges and "proven best" in str(result)


@pytest.mark.parametrize("criterion", ["auto", "bic"])
def test_units_change_no_edge(criterion, generator):
    data = simulate.survey([10] * 3, 300)[1]
    first, second = (
        jaxcd.search(table, model="observed", criterion=criterion).graph
        for table in (data, data * generator.permutation([1e-3, -7e3] * 15))
    )
    assert first == second


@pytest.mark.parametrize("seed", range(3))
def test_the_arrows_in_doubt_do_not_depend_on_top(seed):
    data = simulate.data(simulate.random_dag(18, edge_probability=0.2, seed=seed), 40, seed=seed)
    few, many = (jaxcd.search(data, model="observed", criterion="bic", top=n) for n in (0, 200))
    ties = [one.graph for one in many.alternatives if one.delta_score < 2]
    doubted = {edge for graph in ties for edge in {*few.cpdag()[0]} - {*graph.cpdag()[0]}}
    assert few.num_near_ties == len(ties) > 10 and doubted == set(few.doubtful_arrows)


def test_fit_refuses_parents_that_leave_no_noise(generator):
    data = generator.normal(size=(12, 30))
    graph = jaxcd.Graph([(f"x{number}", "x1") for number in range(2, 13)])
    assert jaxcd.score(data, graph).bic[0] == np.inf
    with pytest.raises(jaxcd.DataError, match="Too few rows for the parents of 'x1'"):
        jaxcd.fit(data, graph)
    fewer = jaxcd.Graph(graph.edges[:5])
    assert jaxcd.fit(data, fewer).bic == pytest.approx(jaxcd.score(data, fewer).bic[0])
