import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import betaln, logsumexp

import jaxcd
from jaxcd import DataError, Graph, Knowledge
from jaxcd.cli import main

SITE = {"site": "nominal"}
TRUTH = {frozenset(pair) for pair in (("site", "p"), ("site", "q"), ("q", "r"))}


def sites(rows=400, size=1.0):
    generator = np.random.default_rng(0)
    site, noise = generator.integers(4, size=rows), generator.normal(size=(3, rows))
    p = size * np.array([0, 2, -1, 0.5])[site] + noise[0]
    q = size * np.array([0.5, 1.5, -1, 0])[site] + noise[1]
    return pd.DataFrame({"p": p, "site": np.array(list("dacb"))[site], "q": q, "r": q + noise[2]})


def skeleton(graph):
    return set(map(frozenset, graph.edges))


@pytest.mark.parametrize("method", ["exact", "greedy"])
@pytest.mark.parametrize("size", [0.2, 1])
def test_search_equals_scoring_every_dag(method, size):
    data = sites(size=size).assign(batch=lambda t: pd.Categorical((t.index + (t.r > 1)) // 150))
    cells = [(a, b) for a in range(5) for b in (0, 2, 3) if a != b]
    dags = np.zeros((2 ** len(cells), 5, 5), bool)
    dags[:, *zip(*cells, strict=True)] = list(itertools.product([0, 1], repeat=len(cells)))
    result = jaxcd.search(data, model="observed", method=method, kinds=SITE)
    best = jaxcd.score(data, dags, criterion="auto", kinds=SITE).score.min()
    assert result.score == pytest.approx(best, abs=1e-6)


def test_the_effects_of_a_site_are_not_joined_and_are_its_group_means(tmp_path):
    data = sites()
    jaxcd.search(data, model="observed", kinds=SITE, bootstrap=3).save(tmp_path / "saved.jaxcd")
    result = jaxcd.load(tmp_path / "saved.jaxcd")
    assert skeleton(result.graph) == TRUTH and not result.cpdag().undirected
    means = data.groupby("site")["p"].mean()
    found = result.fit.parameters.query("kind == 'regression' and effect == 'p'")
    np.testing.assert_allclose(found["estimate"], means.iloc[1:] - means.iloc[0])
    assert (
        "site -> p" in str(result) and result.stability.edges.query("in_answer")["share"].min() == 1
    )
    renamed = data.assign(
        site=pd.Categorical(data.site.map(dict(zip("abcd", "zyxw", strict=True))))
    )
    assert jaxcd.search(renamed, model="observed").score == pytest.approx(result.score, abs=0.5)


def test_nothing_may_cause_it():
    with pytest.raises(DataError, match="nothing causes a nominal"):
        jaxcd.fit(sites(), Graph([("p", "site")]), kinds=SITE)
    with pytest.raises(DataError, match="'site' a cause"):
        jaxcd.sample(sites(), kinds=SITE, knowledge=Knowledge(required=[("p", "site")]))


@pytest.mark.slow
def test_the_posterior_finds_them_too():
    posterior = jaxcd.sample(data := sites(), kinds=SITE, draws=500)
    assert skeleton(posterior.median_graph()) == TRUTH
    assert not posterior.edge_probability["site"].any()
    spread = data.groupby("site")["p"].transform("mean").std() / data.p.std()
    assert posterior.mean_weight.at["site", "p"] == pytest.approx(spread, abs=0.04)
    assert posterior.total_effects().loc["site", "r"].isna().tolist() == [False] + [True] * 6


@pytest.mark.slow
def test_the_probability_of_its_edge_matches_integration(generator):
    data = sites(60, 0.62)[["site", "p"]]
    design = pd.get_dummies(data.site).astype(float)
    design = ((design - design.mean()) / design.std(ddof=0)).to_numpy()
    values = ((data.p - data.p.mean()) / data.p.std(ddof=0)).to_numpy()
    prior = (generator.standard_cauchy((10**5, 1)) * generator.standard_cauchy((10**5, 4))) ** 2
    system, cross = design.T @ design + np.eye(4) / prior[:, None], design.T @ values
    rest = 60 - cross @ np.linalg.inv(system) @ cross
    volume = np.log(prior).sum(1) + np.linalg.slogdet(system)[1]
    factor = logsumexp(-volume / 2 - 31 * np.log((1 + rest) / 61)) - np.log(10**5)
    odds = np.exp(factor + betaln(2, 2) - betaln(1, 3))
    posterior = jaxcd.sample(data, kinds=SITE, likelihood="gaussian", draws=8000)
    assert 0.15 < odds / (1 + odds) < 0.85
    assert posterior.edge_probability.at["site", "p"] == pytest.approx(odds / (1 + odds), abs=0.025)


@pytest.mark.slow
@pytest.mark.parametrize("words", [["search", "--model", "observed"], ["sample", "--draws", "500"]])
def test_the_command_line_writes_every_file(words, tmp_path):
    sites().to_csv(tmp_path / "sites.csv", index=False)
    options = [str(tmp_path / "sites.csv"), "--quiet", "--out", str(tmp_path / "out")]
    assert main([*words, *options]) == 2
    assert main([*words, *options[:2], "--kinds", "site=nominal", "--exclude", "site"]) == 0
    assert main([*words, *options, "--kinds", "site=nominal"]) == 0
    values = json.loads((tmp_path / "out" / "result.json").read_text())
    assert ["site", "q"] in values["directed"] and values["kinds"]["site"] == "nominal"


@pytest.mark.parametrize("causes", ["site + r", "r + site", "site + batch + r"])
def test_a_regression_in_lavaan_syntax_is_least_squares(causes):
    data = sites().assign(batch=lambda table: pd.Categorical(table.index % 3))
    graph = Graph.from_lavaan(f"q ~ {causes}")
    design = pd.get_dummies(data[causes.split(" + ")], drop_first=True).astype(float)
    slopes = np.linalg.lstsq(design.assign(one=1.0), data.q)[0]
    fit = jaxcd.fit(data, graph, kinds=pd.Series(SITE))
    found = fit.parameters.query("kind == 'regression'").set_index("cause")["estimate"]
    assert found["r"] == pytest.approx(slopes[list(design).index("r")]) and fit.indices["df"] == 0
    assert jaxcd.score(data, graph, kinds=SITE).bic[0] == pytest.approx(fit.bic) and str(fit)


def test_a_level_may_go_with_its_incomplete_rows():
    data = sites().assign(p=lambda table: table.p.mask(table.site == "a"))
    found = jaxcd.Covariance.from_data(data, missing="listwise", kinds=SITE)
    assert found.names[3:] == ("site[c]", "site[d]")


def test_many_nominal_columns_get_no_proof(generator):
    many = {f"n{index}": pd.Categorical(generator.integers(3, size=400)) for index in range(10)}
    data = sites().assign(**many)
    result = jaxcd.search(data, model="observed", kinds=SITE)
    assert skeleton(result.graph) == TRUTH and not result.exact
    with pytest.raises(DataError, match="10 nominal columns at most"):
        jaxcd.search(data, model="observed", method="exact", kinds=SITE)


def test_further_rows_keep_their_levels_when_a_gap_makes_them_floats():
    data = sites().assign(site=lambda table: table["site"].map("abcd".index) + 1)
    covariance = jaxcd.Covariance.from_data(data, kinds=SITE)
    later = data.assign(site=data["site"].mask(data.index == 0))
    expected = later["site"].to_numpy()[1:, None] == [2, 3, 4]
    assert np.array_equal(covariance.encoded(later)[1:, 3:], expected)
    assert np.isnan(covariance.encoded(later)[0, 3:]).all()
    for new in (data.replace({"site": {4: 7}}), data.assign(site=7)):
        with pytest.raises(DataError, match=r"'site' holds .*7"):
            covariance.encoded(new)


def test_the_first_bound_charges_the_indicators_as_the_score_does(generator):
    """With no edge to pay for, a perfect fit is all that separates the bound from the score."""
    data = sites().assign(**dict(zip("pqr", generator.normal(size=(3, 400)), strict=True)))
    result = jaxcd.search(data, model="observed", method="greedy", kinds=SITE)
    assert not result.graph.edges
    gap = result.score - result.lower_bound
    assert gap == pytest.approx(result.fit.indices["chi_square"], rel=0.2)
