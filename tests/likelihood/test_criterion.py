import math
from collections import Counter
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxcd
from jaxcd import Covariance, simulate
from jaxcd.likelihood.criterion import Criterion


def groups(graph):
    return {frozenset(graph.children(name)) - set(graph.latents) for name in graph.latents}


@given(st.integers(0, 999), st.integers(2, 20), st.integers(0, 4))
def test_the_prior_is_the_documented_one(seed, size, latents):
    generator = np.random.default_rng(seed)
    order = generator.permutation(size + latents)
    dag = np.triu(generator.random((size + latents,) * 2) < 0.3, 1)[np.ix_(order, order)]

    pairs = np.triu(generator.random((size, size)) < 0.2, 1) & ~(dag | dag.T)[:size, :size]
    edge = 2 * math.log(size)

    def gain(count):
        return 2 * math.log((4 if count < 6 else 2) * math.factorial(count - 1))

    each = max(gain(count) / count for count in range(1, size + 1)) + edge / 2
    covers = {frozenset(np.flatnonzero(row)) for row in (dag | dag.T)[size:, :size] if row.any()}
    value = sum(each * len(cover) - gain(len(cover)) for cover in covers)
    for price, links in ((edge / 2, chain(*covers)), (edge, np.argwhere(pairs).ravel())):
        value += price * sum(count - 1 for count in Counter(links).values())
    value += edge * dag[:size, :size].sum() + (edge + 2) * pairs.sum() + 2 * dag[:size, size:].sum()
    value += 2 * math.log(max(size / 12, 1)) * dag[size:, size:].sum()

    prior = Criterion(Covariance(np.eye(size), 100), "auto").problem.prior
    covariances = np.pad(pairs | pairs.T, (0, latents))
    assert prior.of_graphs(dag[None], covariances[None])[0] == pytest.approx(value)


@pytest.mark.parametrize(("size", "found"), [(0.08, False), (0.12, True)])
def test_a_large_sample_keeps_only_effects_above_the_floor(size, found):
    data = Covariance([[1, size], [size, 1]], 50_000, names=["a", "b"])
    graphs = [jaxcd.Graph([]), jaxcd.Graph([("a", "b")])]
    result = jaxcd.search(data, model="observed")
    assert bool(result.graph.edges) == found and "under 0.1 are left out" in result.statistics
    assert jaxcd.score(data, graphs, criterion="auto").score.min() == pytest.approx(result.score)
    assert jaxcd.score(data, graphs, criterion="auto", min_effect=0).score.argmin() == 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", simulate.SURVEY_KINDS)
def test_long_scales_stay_whole(kind):
    surveys = [simulate.survey([8, 8], 500, kind=kind, seed=seed) for seed in range(5)]
    found = [groups(jaxcd.search(data, method="greedy").graph) for _, data in surveys]
    assert sum(groups(truth) == own for (truth, _), own in zip(surveys, found, strict=True)) >= 4


@pytest.mark.slow
def test_floors_and_ceilings_make_no_factor():
    hidden, cuts = simulate.survey([9], 3000)[1], np.array([0.3, 0.9, 1.4, 1.9])
    hidden *= np.sign(hidden.corr()["x1"])
    items = hidden.apply(lambda own: np.digitize(own, cuts if own.name < "x5" else -cuts[::-1]))
    assert len(jaxcd.search(items).graph.latents) == 1
    assert len(jaxcd.search(items, criterion="bic").graph.latents) > 1


def test_noise_has_no_edges(generator):
    assert len(jaxcd.search(generator.normal(size=(500, 30)), model="observed").graph.edges) <= 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["likert", "gaps", "sparse"])
@pytest.mark.parametrize(
    ("model", "method"),
    [
        ("one_factor", "exact"),
        ("one_factor", "continuous"),
        ("hierarchical", "auto"),
        ("observed", "auto"),
    ],
)
def test_every_search_reports_what_score_and_fit_give(model, method, kind):
    data = simulate.survey([4, 4], 600, kind=kind.replace("sparse", "continuous"))[1]
    if kind == "sparse":
        data.loc[60:, "x1"] = np.nan
    result = jaxcd.search(data, model=model, method=method, top=2)
    every = [result, *result.alternatives]
    scores = jaxcd.score(data, [one.graph for one in every], criterion="auto")
    np.testing.assert_allclose(scores.score, [one.score for one in every], atol=0.02, rtol=0)
    np.testing.assert_allclose(scores.bic, [one.bic for one in every], atol=0.02, rtol=0)
    assert result.lower_bound <= result.score <= scores.score.min() + 0.02
    fit = jaxcd.fit(data, result.graph, estimator="robust")
    assert (fit.bic, result.fit.bic) == pytest.approx((result.bic,) * 2, abs=0.02)
    np.testing.assert_allclose(fit.indices, result.fit.indices, atol=0.01)
    assert result.statistics.split()[0] in str(result) and result.to_dict()["score"] == result.score


@pytest.mark.slow
def test_a_sparse_item_costs_the_others_nothing():
    truth, data = simulate.survey([8, 8], 2000, correlation=0.15)
    data.loc[40:, "x1"] = np.nan
    result = jaxcd.search(data, method="greedy", bootstrap=2)
    assert jaxcd.metrics.shd(truth, result.graph) == 0 and result.stability.num_resamples == 2


def test_full_information_checks_the_finalists(holzinger, generator):
    data = holzinger.mask(generator.random(holzinger.shape) < 0.15)
    result = jaxcd.search(data, criterion="bic")
    for other in result.alternatives[:3]:
        lag = jaxcd.fit(data, other.graph).bic - result.fit.bic
        assert other.delta_full_information == pytest.approx(lag, abs=0.05)
    assert "full-information likelihood" not in str(result)
    rival = result.alternatives[0]._replace(delta_full_information=-3.0)
    assert "is better by 3.0" in " ".join(str(replace(result, alternatives=(rival,))).split())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["continuous", "likert"])
def test_two_forms_with_common_items_give_the_truth_and_no_proof(kind):
    truth, data = simulate.survey([8, 8], 2000, kind=kind)
    names = [name for pair in zip(*map(sorted, groups(truth)), strict=True) for name in pair]
    data = data.astype(float)
    data.loc[:999, names[:6]] = data.loc[1000:, names[6:12]] = np.nan
    result = jaxcd.search(data)
    assert groups(result.graph) == groups(truth) and not result.exact
    assert "never seen together" in " ".join(str(result).split())


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [[2, 2, 4], [2, 2, 3, 3], [2] * 4])
def test_two_item_factors_are_named_first(sizes):
    truth, data = simulate.survey(sizes, 600)
    result = jaxcd.search(data)
    assert groups(result.with_pairs.graph) == groups(truth)
    assert (
        "two items" in " ".join(str(result).splitlines()[:4])
        and result.with_pairs.delta_score < -10
    )
    allowed = jaxcd.search(data, min_children=2)
    assert allowed.score == pytest.approx(result.with_pairs.score, abs=0.01)
    assert not allowed.with_pairs and not jaxcd.search(simulate.survey([4, 4], 600)[1]).with_pairs


def test_the_bootstrap_uses_the_criterion():
    data = simulate.survey([8, 8], 1000, kind="likert")[1]
    shares = [
        jaxcd.search(data, method="greedy", bootstrap=6, criterion=name).stability.together.mean()
        for name in ("auto", "bic")
    ]
    assert shares[0] > shares[1] + 0.05


@pytest.mark.parametrize("change", ["rare", "cut", "sparse"])
@pytest.mark.slow
def test_one_poor_column_leaves_the_others_their_structure(change, holzinger):
    column = {"rare": holzinger.index < 3, "cut": holzinger.x1 > 5, "sparse": holzinger.x1[:9] ** 2}
    data = holzinger.assign(extra=column[change])
    alone, beside = (jaxcd.search(one, model="observed").graph for one in (holzinger, data))
    assert len(set(map(frozenset, alone.edges)) - set(map(frozenset, beside.edges))) <= 1
    found = {group - {"extra"} for group in groups(jaxcd.search(data).graph)}
    assert found == groups(jaxcd.search(holzinger).graph)


def test_half_of_a_small_table_may_be_missing(holzinger, generator):
    result = jaxcd.search(holzinger[:60].mask(generator.random((60, 9)) < 0.5))
    assert "shrunk" in result.fit.covariance.note and np.isfinite(result.score)


@pytest.mark.parametrize("extra", ["dummies", "cut", "sparse"])
@pytest.mark.slow
def test_redundant_or_sparse_columns_cost_a_weak_chain_no_edges(extra):
    def found(table):
        edges = jaxcd.search(table, model="observed").graph.edges
        return sum(
            abs(ord(first[0]) - ord(second[0])) == 1 and first < "g" > second
            for first, second in edges
        )

    alone = beside = 0
    for generator in map(np.random.default_rng, range(6)):
        values = generator.normal(size=(400, 6)) @ np.linalg.inv(np.eye(6) - 0.26 * np.eye(6, k=1))
        table, kind = pd.DataFrame(values, columns=list("abcdef")), generator.integers(3, size=400)
        table = table.round().clip(-2, 2) if extra == "cut" else table
        columns = {
            "dummies": {"y": kind == 0, "z": kind == 1},
            "cut": {"y": table.a > 0},
            "sparse": {"y": pd.Series(generator.normal(size=52))},
        }
        alone, beside = alone + found(table), beside + found(table.assign(**columns[extra]))
    assert beside >= alone - 2 >= 22


@pytest.mark.slow
def test_equivalent_graphs_score_alike_beside_a_coarse_item():
    truth, data = simulate.survey([6], 500)
    graphs = [
        jaxcd.Graph([*truth.edges, edge], latents=truth.latents)
        for edge in (("x1", "x2"), ("x2", "x1"))
    ]
    first, second = jaxcd.score(data.assign(x1=data.x1 > 0), graphs, criterion="auto").score
    assert first == pytest.approx(second, abs=0.01)
