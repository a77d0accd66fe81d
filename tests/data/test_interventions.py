import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxcd
from jaxcd import DataError, Graph, simulate
from jaxcd.bayes import Prior
from jaxcd.bayes.target import Target
from jaxcd.cli import main
from jaxcd.data.condition_scores import mixture_scores
from jaxcd.data.interventions import split
from jaxcd.graphs.bitsets import from_matrix, is_acyclic
from testbed.experiments import perturbed

CHAIN = Graph([("a", "b"), ("b", "c"), ("c", "d")])


@pytest.fixture(scope="module")
def table():
    return perturbed(CHAIN, ["b", "d"], 100, 0)


@pytest.fixture(scope="module")
def dags():
    cells = np.arange(2**12)[:, None] >> np.arange(12) & 1 == 1
    every = np.zeros((len(cells), 4, 4), bool)
    every[:, ~np.eye(4, dtype=bool)] = cells
    return every[[is_acyclic(from_matrix(one)) for one in every]]


def regressions(table, dag):
    """For each node: least squares in the rows that did not set it, with its errors."""
    for node, name in enumerate("abcd"):
        rows = table[table["target"] != name].drop(columns="target").to_numpy()
        design = np.column_stack([rows[:, dag[:, node]], np.ones(len(rows))])
        slopes, (squares,), *_ = np.linalg.lstsq(design, rows[:, node])
        errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / len(rows))
        yield len(rows) * (np.log(2 * np.pi * squares / len(rows)) + 1), slopes[:-1], errors[:-1]


def test_scores_are_those_of_least_squares_and_exact_search_finds_their_least(table, dags):
    expected = [sum(one[0] for one in regressions(table, dag)) for dag in dags]
    expected += (dags.sum((1, 2)) + 4) * np.log(len(table))
    np.testing.assert_allclose(
        jaxcd.score(table, dags, interventions="target").bic, expected, 0, 1e-3
    )
    result = jaxcd.search(table, model="observed", criterion="bic", interventions="target")
    assert result.exact and result.bic == pytest.approx(expected.min())
    assert set(result.cpdag().directed) == set(CHAIN.edges)
    assert str(result).count("direction from the experiments") == 3
    paths = result.fit.parameters.query("kind == 'regression'").sort_values("effect")
    _, slopes, errors = zip(*regressions(table, CHAIN.to_adjacency()), strict=True)
    np.testing.assert_allclose(paths["estimate"], np.hstack(slopes), 1e-5)
    np.testing.assert_allclose(paths["std_error"], np.hstack(errors), 1e-5)


@pytest.mark.parametrize("criterion", ["auto", "bge"])
def test_a_scorer_agrees_with_score(table, dags, criterion, monkeypatch):
    # One criterion takes each of the two routes of float32.
    monkeypatch.setattr("jaxcd.sem.scorer._NEGLIGIBLE", 1.0 * (criterion == "auto"))
    scorer = jaxcd.Scorer(table, criterion=criterion, interventions="target")
    expected = jaxcd.score(table, dags, criterion=criterion, interventions="target").score
    np.testing.assert_allclose(scorer(dags), expected, 0, 0.01)
    np.testing.assert_allclose(jax.jit(scorer.soft)(dags[-9:]), expected[-9:], 0, 0.01)
    known = {dag.tobytes(): value for dag, value in zip(dags, expected, strict=True)}
    flipped = dags[300] ^ np.eye(16, dtype=bool).reshape(16, 4, 4)
    changes = [known.get(dag.tobytes(), np.inf) - expected[300] for dag in flipped]
    np.testing.assert_allclose(scorer.changes(dags[300]).ravel(), changes, 0, 0.01)


def test_bge_is_the_sum_of_each_nodes_term_in_its_own_rows(table):
    dag, values = CHAIN.to_adjacency(), table.drop(columns="target")
    total = 0
    for node, name in enumerate("abcd"):
        both = np.stack([dag & (np.arange(4) == node), 0 * dag])
        total += np.subtract(
            *jaxcd.score(values[table["target"] != name], both, criterion="bge").score
        )
    found = jaxcd.score(table, np.stack([dag, 0 * dag]), criterion="bge", interventions="target")
    assert np.subtract(*found.score) == pytest.approx(total)


def test_targets_are_read_as_people_write_them():
    frame = pd.DataFrame({"Raf": range(6), "a+b": 0, "Mek": 0})
    labels = [" raf", "a+b", ["Raf", "MEK"], None, "Control", ""]
    cells = split(frame.assign(t=labels), "t")[1].to_numpy(int)
    assert cells.tolist() == [[1, 0, 0], [0, 1, 0], [1, 0, 1], *[[0, 0, 0]] * 3]
    assert split(frame, pd.DataFrame({"Mek": cells[:, 2] > 0}))[1]["Mek"].sum() == 1
    assert split(frame.assign(t="a+b + Mek"), "t")[1].sum().tolist() == [0, 6, 6]
    assert split(frame, np.zeros((6, 3), bool))[1] is None


def test_scores_of_a_mixture_are_straight(generator):
    cells = (np.arange(3000) < 1000)[:, None]
    hidden = generator.normal(size=(3000, 1)) * np.where(cells, 0.5, 1) + 2.5 * cells
    pooled = stats.norm.ppf(stats.rankdata(hidden, axis=0) / 3001)
    bent, straight = (
        1 - np.corrcoef(one.T, hidden.T)[0, 1] ** 2
        for one in (pooled, mixture_scores(pooled, cells))
    )
    assert straight < bent / 10


@pytest.mark.parametrize("shift", [2, 4, 12])
def test_by_ranks_a_shift_of_any_size_joins_no_effects(shift):
    fork = Graph([("a", "b"), ("a", "c")])
    tables = [perturbed(fork, ["a"], 200, seed, shift, skewed=True) for seed in range(10)]
    options = {"model": "observed", "ranks": True, "interventions": "target"}
    found = [jaxcd.search(one, **options).graph.edges for one in tables]
    assert sum(len(edges) == 2 for edges in found) >= 9


def test_knockouts_a_treatment_gaps_and_a_site(generator):
    size = 900
    dose, site = generator.normal(size=size), generator.choice(["x", "y", "z"], size)
    out = np.arange(size) % 3 == 0
    first = np.where(out, 0, dose + generator.normal(size=size))
    second = first + (site == "y") + generator.normal(size=size)
    second[::11] = np.nan
    data = pd.DataFrame(
        {"dose": dose, "first": first, "second": second, "site": pd.Categorical(site)}
    )
    cells = pd.DataFrame({"dose": np.ones(size, bool), "first": out})
    result = jaxcd.search(data, model="observed", interventions=cells, bootstrap=3)
    assert set(result.cpdag().directed) == {
        ("dose", "first"),
        ("first", "second"),
        ("site", "second"),
    }
    assert result.stability.edges["share"].head(3).min() > 0.5


def test_a_knockout_to_a_constant_keeps_the_correction_and_the_kinds(generator):
    out = np.arange(600) < 400
    heavy = generator.normal(size=(600, 12)) / np.sqrt(generator.chisquare(5, (600, 1)) / 5)
    data = pd.DataFrame(heavy).add_prefix("v")
    data, cells = data.assign(v0=data["v0"].mask(out, -2)), pd.DataFrame({"v0": out})
    result = jaxcd.search(data, model="observed", interventions=cells)
    assert "evidence divided" in result.statistics and not result.graph.edges
    treated = generator.random(600) < 0.5
    effects = {name: 2 * treated + generator.normal(size=600) for name in "abc"}
    data = pd.DataFrame({"v0": data["v0"], "treated": treated, **effects})
    target = Target.of(data, None, True, Prior(), jaxcd.Knowledge(), None, split(data, cells)[1])
    assert target.kinds == {"treated": "discrete"}


def test_binary_cuts_are_read_as_they_are_without_experiments():
    data = perturbed(Graph([("a", "b"), ("b", "c"), ("b", "d")]), ["a"], 3000, 4, shift=0.5)
    data[list("abcd")] = data[list("abcd")] > 0
    result = jaxcd.search(data, model="observed", interventions="target")
    assert "Polychoric" in result.statistics and len(result.graph.edges) == 3
    again = jaxcd.score(data, result.graph, criterion="auto", interventions="target")
    assert (again.score[0], again.bic[0]) == pytest.approx((result.score, result.bic))


def test_the_command_line_and_a_saved_result(table, tmp_path, capsys):
    table.to_csv(path := tmp_path / "cells.csv", index=False)
    options = ["--model", "observed", "--interventions", "target", "--out", str(tmp_path / "out")]
    assert main(["search", str(path), *options, "--quiet"]) == 0
    expected = jaxcd.search(table, model="observed", interventions="target")
    assert capsys.readouterr().out == f"{expected}\n"
    assert str(jaxcd.load(tmp_path / "out" / "result.jaxcd")) == str(expected)
    assert main(["search", str(path), *options[:4], "--columns", "a,b,c,target", "--quiet"]) == 0
    assert "3 variables, n = 200" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t, {"model": "one_factor"}, "no latents"),
        (lambda t: t, {"interventions": "drug"}, "named in interventions"),
        (lambda t: t.replace({"b": "bb"}), {}, "It is a target"),
        (lambda t: t[t["target"] == "b"].iloc[:, :4], {"interventions": np.ones((3, 4))}, "shape"),
        (lambda t: t.assign(b=t["b"] * (t["target"] == "b")), {}, "Constant column 'b'"),
        (lambda t: t.assign(b=t["b"].mask(t["target"] == "b")), {}, "are empty"),
        (lambda t: t.iloc[:, :4], {"interventions": [[], ["b"], ["b", "d"]] * 100}, "shape"),
        (lambda t: t.iloc[98:200], {"method": "exact"}, "more rows than columns"),
    ],
)
def test_bad_designs_are_refused(table, change, options, message):
    with pytest.raises(DataError, match=message):
        jaxcd.search(change(table), **{"model": "observed", "interventions": "target"} | options)


def test_a_graph_with_latents_is_not_scored_without_its_experiments(table):
    graph = simulate.one_factor_graph(4, 1).to_adjacency()
    with pytest.raises(DataError, match="no latents"):
        jaxcd.score(table, graph[None], interventions="target")


def with_side_effects(seed):
    """Setting a also shifts c, d and e, which it does not cause."""
    truth = Graph([("a", "b"), ("c", "d")], measured=list("abcde"))
    data = perturbed(truth, ["a"], 300, seed, shift=1)
    data.loc[data["target"] == "a", list("cde")] += [1.5, -1.5, 1.5]
    return truth, data


@pytest.mark.parametrize("seed", range(5))
def test_side_effects_of_a_treatment_make_no_links(seed):
    truth, data = with_side_effects(seed)
    result = jaxcd.search(data, model="observed", ranks=True, interventions="target")
    assert result.cpdag() == ((("a", "b"),), (("c", "d"),)) and "were centred" in str(result)
    clean = perturbed(truth, ["a"], 300, seed, shift=1)
    assert not jaxcd.Covariance.from_data(clean, ranks=True, interventions="target").note.count(
        "centred"
    )


def test_every_condition_may_need_centring():
    data = with_side_effects(0)[1].iloc[200:]
    data = data.assign(e=data["e"] + 20 * (data["target"] == "a"))
    result = jaxcd.search(data, model="observed", ranks=True, interventions="target")
    assert set(map(frozenset, result.graph.edges)) == {frozenset("ab"), frozenset("cd")}


@pytest.mark.slow
def test_nor_do_they_in_the_posterior():
    data = with_side_effects(0)[1].drop(columns="d").iloc[150:450]
    posterior = jaxcd.sample(data, interventions="target", draws=600)
    assert posterior.median_graph().edges == (("a", "b"),) and "were centred" in str(posterior)


def test_an_empty_category_is_a_level():
    data = perturbed(Graph([("a", "b"), ("b", "c")]), ["a", "b"], 50, 0)
    for rows in (data, data[data["target"] != "b"]):
        table = rows.astype({"target": "category"})
        assert not np.isnan(jaxcd.Covariance.from_data(table).rows).any()


def test_a_large_experiment_is_resampled_by_its_rows(monkeypatch):
    monkeypatch.setattr("jaxcd.data.covariance._MOST_CELLS_RESAMPLED", 10)
    data = perturbed(jaxcd.Graph([("a", "b"), ("b", "c")]), ["b"], 300, 0)
    data["c"] = pd.qcut(data["c"], 4, labels=False)
    result = jaxcd.search(data, model="observed", interventions="target", bootstrap=3)
    assert result.stability.edges.query("in_answer")["share"].tolist() == [1, 1]
