import numpy as np
import pandas as pd
import pytest

import jaxcd
from jaxcd import simulate
from jaxcd.likelihood.problem import Problem
from jaxcd.runtime import costs, workers
from jaxcd.searches.model_class import Options
from jaxcd.searches.monitor import Monitor
from jaxcd.searches.one_factor import OneFactorSearch, reorderings, tabu
from jaxcd.searches.one_factor.structures import saturated


def test_a_walk_from_any_start_finds_the_groups_and_nearly_their_score(generator):
    truth, data = simulate.survey([4] * 4, 1000)
    monitor = Monitor(np.inf, workers.progress_bar(False, ""))
    space = OneFactorSearch(Problem(jaxcd.Covariance.from_data(data)), monitor, Options())
    seen = tabu.walk(space, generator.permutation(16) % 4, 60, generator)
    labels = np.frombuffer(min(seen, key=seen.get), np.int8)
    homes = truth.to_adjacency(space.problem.covariance.names)[16:, :16].argmax(0)
    assert len(set(zip(labels, homes, strict=True))) == 4
    fitted = space.fit(saturated(labels[None]), costs.STANDARD).score[0]
    assert space.floor + min(seen.values()) == pytest.approx(fitted, abs=3)
    assert all(np.bincount(np.frombuffer(key, np.int8)).min() >= 3 for key in seen)


def test_reorderings_of_a_chain_are_dags_that_hold_its_links(generator):
    chain, steps = np.eye(5, k=1, dtype=bool), np.abs(np.arange(5) - np.arange(5)[:, None])
    dags = reorderings.dags(chain, 0.7**steps, np.full(5, 0.2), 0.005, generator)
    linked = dags | dags.swapaxes(1, 2)
    assert not np.linalg.matrix_power(dags.astype(int), 5).any()
    assert linked[:, chain].all() and (linked == (chain | chain.T)).all((1, 2)).any()


@pytest.mark.slow
@pytest.mark.parametrize(("size", "known"), [(15, 125784.05), (20, 163749.2)])
def test_seeds_agree_on_bfi(shared, size, known):
    data = pd.read_csv(shared / "data" / "bfi.csv").iloc[:, 1 : 1 + size].dropna()
    found = [jaxcd.search(data, method="greedy", criterion="bic", seed=s).bic for s in (0, 1)]
    assert max(found) <= known and np.ptp(found) < 1
