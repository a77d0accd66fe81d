import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

import jaxcd
from jaxcd.likelihood.problem import Problem
from jaxcd.runtime import costs, devices, dispatch, workers
from jaxcd.searches.model_class import Options
from jaxcd.searches.monitor import Monitor
from jaxcd.searches.one_factor import OneFactorSearch
from jaxcd.searches.one_factor.enumeration import equivalence_classes as classes
from jaxcd_kernels.sem.layout import Layout
from testbed import candidates


@given(st.integers(0, 500), st.integers(1, 60), st.integers(1, 60))
def test_split_covers_the_range_once(count, most, least):
    pieces = [range(count)[piece] for piece in workers.split(count, most, least)]
    assert [item for piece in pieces for item in piece] == list(range(count))
    assert all(0 < len(piece) <= most for piece in pieces)


def test_workers_share_one_trace_and_run_in_double_precision():
    traces = []

    def kernel(rows):
        traces.append(rows.shape)
        return rows + 1e-12

    def work(count):
        return dispatch.map_rows(kernel, (), np.ones(count), 8)

    results = [*workers.parallel(work, [3, 20, 8, 1]), work(5)]
    assert list(map(len, results)) == [3, 20, 8, 1, 5]
    assert (np.concatenate(results) == 1 + 1e-12).all()
    assert traces == [(8,)]


def test_an_error_in_a_worker_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(workers.parallel(lambda job: 1 / job, [1, 0, 2]))


def test_a_score_does_not_depend_on_the_rest_of_its_batch(holzinger):
    graphs = candidates.one_factor(200, 9, 3, 0)
    whole = jaxcd.score(holzinger, graphs).bic
    np.testing.assert_array_equal(jaxcd.score(holzinger, graphs[::-3]).bic, whole[::-3])


@pytest.mark.slow
def test_the_batch_shapes_for_a_gpu_give_the_same_scores(holzinger, monkeypatch):
    batches = [candidates.one_factor(1000, 9, 3, 0), candidates.observed(2000, 9, 0)]
    expected = [jaxcd.score(holzinger, batch).bic for batch in batches]
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr(devices, "_GPU_SCALE", 2)
    for batch, bic in zip(batches, expected, strict=True):
        np.testing.assert_allclose(jaxcd.score(holzinger, batch).bic, bic, atol=1e-4, rtol=0)
    with monkeypatch.context() as patch:
        patch.setattr("jaxcd.searches.observed.ObservedSearch.search_locally", lambda *_: None)
        found = jaxcd.search(holzinger.iloc[:, :5], model="observed", method="exact")
    every = jaxcd.score(found.fit.covariance, classes(5), criterion="auto")
    assert found.score == pytest.approx(every.score.min())


def test_a_budget_buys_as_many_fits_in_large_batches(holzinger, monkeypatch):
    def bought(scale):
        monkeypatch.setattr(devices, "_local_scale", lambda: scale)
        monitor = Monitor(np.inf, workers.progress_bar(False, ""))
        monitor.best, pieces = 0, []
        space = OneFactorSearch(Problem(jaxcd.Covariance.from_data(holzinger)), monitor, Options())
        with monitor.phase(35):
            pieces.extend(space.slices(10**7, costs.fit(Layout(9, 3, 9), costs.GLANCE)))
        return pieces[-1].stop

    assert 0 < bought(1) == bought(64) < 10**7


@pytest.mark.parametrize(("gigabytes", "scale"), [(0.1, 1), (6, 8), (60, 64), (105, 64)])
def test_batches_follow_the_memory_of_a_gpu(monkeypatch, gigabytes, scale):
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr(devices, "_memory", lambda _: int(gigabytes * 1e9))
    assert devices.batch_size(10) == 10 * scale


def test_overlapping_calls_restore_the_threads_of_blas():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    list(workers.in_threads(abs, [1]))
    with threadpool_limits(2, "blas"):
        first, second = (workers.in_threads(abs, [1]) for _ in range(2))
        assert next(first) == next(second) == 1 and not list(first) and threads() == {1}
        assert not list(second) and threads() == {2}
