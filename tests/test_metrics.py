import numpy as np
import pytest

from jaxcd import Graph, metrics, simulate


def test_counts_worked_by_hand():
    truth = Graph([("a", "c"), ("b", "c"), ("c", "d")])
    estimate = Graph([("a", "c"), ("c", "b"), ("a", "d"), ("a", "b")])
    assert metrics.skeleton_f1(truth, estimate) == pytest.approx(4 / 7)
    assert metrics.fdr(truth, estimate) == 0.5
    assert metrics.mcc(truth, estimate) == 0
    assert metrics.shd(truth, estimate) == 5


@pytest.mark.parametrize("latents", [3, 12])
def test_latent_names_do_not_matter(latents, generator):
    measured = 3 * latents
    truth = simulate.one_factor_graph(measured, latents)
    order = np.r_[:measured, measured + generator.permutation(latents)]
    adjacency = truth.to_adjacency()[np.ix_(order, order)]
    renamed = Graph.from_adjacency(adjacency, truth.measured)
    assert metrics.shd(truth, renamed) == 0 and metrics.mcc(truth, renamed) == 1

    adjacency[measured:, measured:] = False
    unlinked = Graph.from_adjacency(adjacency, truth.measured)
    assert metrics.skeleton_f1(truth, unlinked, latent_only=True) == 0
    assert metrics.shd(truth, unlinked) == len(truth.edges) - measured
