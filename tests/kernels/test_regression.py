import networkx as nx
import numpy as np
import pytest

from jaxcd_kernels.dag import regression


def test_subset_table_matches_numpy(x64, holzinger):
    correlation = holzinger.corr().to_numpy()[:6, :6]
    table = regression.subset_log_determinants(correlation)
    for subset, value in enumerate(table.tolist()):
        members = [index for index in range(6) if subset >> index & 1]
        assert value == pytest.approx(np.linalg.slogdet(correlation[np.ix_(members, members)])[1])


@pytest.mark.parametrize("nodes", [5, 32, 70])
def test_survey_agrees_with_networkx(nodes, generator):
    graphs = generator.random((60, nodes, nodes)) < 0.8 / nodes
    acyclic, parents = regression.survey(graphs)
    expected = [nx.is_directed_acyclic_graph(nx.DiGraph(graph)) for graph in graphs]
    assert acyclic.tolist() == expected and 0 < sum(expected) < 60
    np.testing.assert_array_equal(np.bitwise_count(parents).sum(2), graphs.sum(1))


@pytest.mark.parametrize(("nodes", "width"), [(5, 4), (32, 8), (70, 2), (70, 16)])
def test_log_variances_match_least_squares(x64, nodes, width, generator):
    correlation = np.corrcoef(generator.normal(size=(nodes, 2 * nodes)))
    parents, expected = np.zeros((nodes, nodes), bool), []
    for child in range(nodes):
        others = np.delete(np.arange(nodes), child)
        some = generator.choice(others, generator.integers(width + 1), replace=False)
        parents[some, child], both = True, [child, *some]
        expected.append(-np.log(np.linalg.inv(correlation[np.ix_(both, both)])[0, 0]))
    sets = regression.survey(parents[None])[1][0].T
    found = regression.log_variances(correlation, np.arange(nodes), sets, width)
    np.testing.assert_allclose(found, expected, atol=1e-10)
