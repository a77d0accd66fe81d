from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxcd
from jaxcd import DataError, metrics, simulate
from jaxcd.graphs.equivalence import class_keys
from jaxcd.likelihood import prior
from jaxcd.likelihood.criterion import Criterion
from jaxcd.runtime import workers
from jaxcd.searches.model_class import Options
from jaxcd.searches.monitor import Monitor
from jaxcd.searches.one_factor import (
    OneFactorSearch,
    branch_and_bound,
    exhaustive,
    latent_dags,
    partitions,
)
from jaxcd.searches.one_factor.enumeration import equivalence_classes
from jaxcd.searches.one_factor.structures import Structures
from testbed import tables

KINDS = (*tables.KINDS, "likert")


def draw(kind, size, seed):
    if kind == "likert":
        return simulate.survey([size // 2, size - size // 2], 300, kind=kind, seed=seed)[1]
    return tables.draw(kind, size, seed)


def new_space(data, min_children, criterion="bic"):
    monitor = Monitor(np.inf, workers.progress_bar(False, "fits"))
    problem = Criterion(jaxcd.Covariance.from_data(data), criterion).problem
    return OneFactorSearch(problem, monitor, Options(min_children=min_children, top=1))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("size", "min_children"), [(9, 3), (7, 2)])
@pytest.mark.parametrize("criterion", ["auto", "bic"])
def test_exact_equals_exhaustive(kind, size, min_children, criterion):
    data = draw(kind, size, 0)
    exact, every = (
        jaxcd.search(data, method=method, min_children=min_children, criterion=criterion)
        for method in ("exact", "exhaustive")
    )
    assert exact.exact and exact.score == pytest.approx(every.score, abs=0.002) == exact.lower_bound


@pytest.mark.slow
@pytest.mark.parametrize("criterion", ["auto", "bic"])
@settings(max_examples=10)
@given(st.sampled_from(KINDS), st.sampled_from([(9, 3), (7, 2)]), st.integers(0, 999))
def test_no_bound_exceeds_a_fitted_score_beneath_it(criterion, kind, shape, seed):
    size, min_children = shape
    with pytest.MonkeyPatch.context() as patch:
        # So that edges among these few latents pay too.
        patch.setattr(prior, "_FEW_COLUMNS", 4)
        space = new_space(draw(kind, size, seed), min_children, criterion)
    best = {}
    for block in exhaustive.blocks(size, space.max_latents, min_children, 10**4):
        for labels, score in zip(block.labels, space.enter(block).score, strict=True):
            best[bytes(labels)] = min(score, best.get(bytes(labels), np.inf))
    # A poor incumbent, which half of the partitions beat: none of those may be lost.
    space.monitor.best = np.median(list(best.values()))
    space.turns = np.random.default_rng(seed).permutation(size)
    for fitted in (False, True):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(partitions, "_WORTH_TIGHTENING", 1)
            left = partitions.survivors(space, partitions.Limits(space.allowance, fitted))
        named = Structures(left.labels, np.zeros((len(left.bound), 3, 3), bool)).canonical().labels
        bounds = dict(zip(map(bytes, named), space.floor + left.bound, strict=True))
        for labels, score in best.items():
            assert score >= space.monitor.best or bounds[labels] <= score + 1e-6
    assert space.monitor.lower_bound <= min(best.values()) + 1e-6


@pytest.mark.parametrize("seed", range(3))
def test_no_latent_dag_under_the_allowance_is_dropped(seed):
    space = new_space(simulate.data(simulate.one_factor_graph(12, 4, seed=seed), 200), 3)
    labels = np.arange(12, dtype=np.int8) % 4
    if not seed:
        truth = simulate.one_factor_graph(12, 4).to_adjacency(space.problem.covariance.names)
        labels = truth[12:, :12].argmax(0).astype(np.int8)

    def misfit(dags):
        return 200 * space.enter(Structures(np.tile(labels, (len(dags), 1)), dags)).discrepancy

    every, penalty = equivalence_classes(4), np.log(200)
    scores = misfit(every) + penalty * every.sum((1, 2))
    allowance = np.sort(scores)[15]
    kept = latent_dags.affordable(4, misfit(latent_dags.statements(4)[1]) - 0.1, allowance, penalty)
    assert set(map(bytes, class_keys(every[scores < allowance]))) <= set(
        map(bytes, class_keys(kept))
    )
    assert len(kept) < 185


def test_without_misfit_every_class_is_affordable():
    assert len(latent_dags.affordable(5, np.zeros(80), 11, 1)) == 8782


def test_sixteen_variables_are_proven_in_any_column_order():
    truth = simulate.one_factor_graph(16, 4, seed=5)
    data = simulate.data(truth, 5000, seed=5)
    result, again = jaxcd.search(data), jaxcd.search(-1e3 * data.iloc[:, ::-1])
    assert result.exact and metrics.shd(truth, result.graph) == 0 == metrics.shd(truth, again.graph)
    assert "proven best of" in str(result) and result.num_candidates < 10**4 < result.class_size


def test_a_stopped_search_reports_its_gap(holzinger, monkeypatch):
    hurried = jaxcd.search(holzinger, method="exact", time_limit=0)
    assert not hurried.exact and hurried.lower_bound < 7590.63 < hurried.bic
    assert "not proven best" in str(hurried)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(partitions, "survivors", interrupt)
    interrupted = jaxcd.search(holzinger, method="exact")
    assert not interrupted.exact and interrupted.bic == pytest.approx(7590.637, abs=1e-3)


def test_a_proof_rises_by_steps_and_resumes(holzinger, monkeypatch, tmp_path):
    monkeypatch.setattr(branch_and_bound, "QUICK_PASS", -1)
    search = partial(jaxcd.search, method="exact", checkpoint=tmp_path / "proof")
    passes, survivors = [], partitions.survivors

    def stopping(space, limits):
        passes.append(limits.allowance)
        if len(passes) == 4:
            raise KeyboardInterrupt
        return survivors(space, limits)

    monkeypatch.setattr(partitions, "survivors", stopping)
    first = search(holzinger, min_children=2)
    assert not first.exact and first.lower_bound == jaxcd.load(tmp_path / "proof").lower_bound
    assert passes[1] < passes[2] < passes[3] < passes[0]
    second = search(holzinger, min_children=2)
    assert second.exact and passes[4] == pytest.approx(passes[3])
    assert first.lower_bound < second.score <= first.score
    count = len(passes)
    hurried = search(holzinger, min_children=2, time_limit=0)
    assert hurried.score == pytest.approx(second.score, abs=1e-3)
    assert search(holzinger, min_children=2).exact and len(passes) == count
    with pytest.raises(DataError, match="other data or options"):
        search(holzinger)


def test_max_latents_is_honoured(holzinger):
    for most in (1, 2):
        exact, every = (
            jaxcd.search(holzinger, method=method, max_latents=most)
            for method in ("exact", "exhaustive")
        )
        assert len(exact.graph.latents) == most and exact.bic == pytest.approx(every.bic)


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        (70, {"method": "exact"}, "70 variables.*'greedy'"),
        (30, {"method": "exact", "model": "observed"}, "needs 172 GB.*'greedy'"),
        (2, {}, "Too few columns"),
        (9, {"min_children": 1}, "min_children is 1"),
        (9, {"method": "annealing"}, "choose one of"),
    ],
)
def test_refusals(size, options, message, generator):
    with pytest.raises(DataError, match=message):
        jaxcd.search(generator.normal(size=(99, size)), **options)


def test_time_that_runs_out_before_any_fit_gives_a_message(holzinger, monkeypatch):
    monkeypatch.setattr("jaxcd.searches.monitor._GRACE", 0)
    with pytest.raises(jaxcd.DataError, match="in the time allowed"):
        jaxcd.search(holzinger, method="exact", time_limit=1e-6)
