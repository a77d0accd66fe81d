import numpy as np
import pandas as pd
import pytest

import jaxcd
from jaxcd import simulate
from jaxcd.searches.one_factor.structures import Moments, Structures, to_moments, to_position
from jaxcd_kernels.sem.layout import Layout
from testbed import candidates


def test_a_start_reproduces_the_correlations_that_a_dag_allows(generator):
    dags = candidates.observed(50, 5, 0, 0.6)
    effects = np.linalg.inv(np.eye(5) - dags * generator.uniform(-0.7, 0.7, dags.shape))
    covariance = effects.transpose(0, 2, 1) @ effects
    spread = np.sqrt(np.einsum("bii->bi", covariance))
    given = Moments(*np.full((2, 50, 5), 0.7), covariance / spread[:, None] / spread[:, :, None])
    structures = Structures(np.tile(np.arange(5), (50, 1)), dags)
    found = to_moments(Layout(5, 5, 5, True), structures, to_position(dags, given))
    for part, expected in zip(found, given, strict=True):
        np.testing.assert_allclose(part, expected, atol=2e-3)


@pytest.mark.slow
def test_greedy_matches_the_truth_and_claims_no_proof():
    truth = simulate.one_factor_graph(24, 6, seed=7)
    data = simulate.data(truth, 1000, seed=7)
    result = jaxcd.search(data, method="greedy")
    assert result.bic < jaxcd.fit(data, truth).bic + 0.01 and not result.exact
    assert result.lower_bound < result.bic <= result.alternatives[0].bic


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bfi", "harman"])
def test_real_questionnaires_beat_their_textbook_models(name, shared, generator):
    if name == "bfi":
        data = jaxcd.Covariance.from_data(pd.read_csv(shared / "data" / "bfi.csv").iloc[:, 1:26])
        sizes = [5] * 5
    else:
        matrix = pd.read_csv(shared / "data" / "harman74_cor_n145.csv", index_col=0)
        data, sizes = jaxcd.Covariance(matrix, 145), [4, 5, 4, 6, 5]
    groups = np.split(np.array(data.names), np.cumsum(sizes)[:-1])
    textbook = "\n".join(f"f{i} =~ {' + '.join(group)}" for i, group in enumerate(groups))
    result = jaxcd.search(data, method="greedy")
    assert result.bic <= jaxcd.fit(data, jaxcd.Graph.from_lavaan(textbook)).bic
    shuffled = jaxcd.search(
        data.select(generator.permutation(data.names).tolist()), method="greedy"
    )
    assert jaxcd.metrics.shd(result.graph, shuffled.graph) == 0
