import networkx as nx
import numpy as np
import pytest

from jaxcd_kernels import regression


def test_subset_table_matches_numpy(x64, holzinger):
    correlation = holzinger.corr().to_numpy()[:6, :6]
    table = regression.subset_log_determinants(correlation)
    for subset, value in enumerate(table.tolist()):
        members = [index for index in range(6) if subset >> index & 1]
        assert value == pytest.approx(np.linalg.slogdet(correlation[np.ix_(members, members)])[1])


@pytest.mark.parametrize("nodes", [5, 32, 70])
def test_survey_agrees_with_networkx(nodes, generator):
    graphs = generator.random((60, nodes, nodes)) < 0.8 / nodes
    acyclic, num_parents = regression.survey(graphs)
    expected = [nx.is_directed_acyclic_graph(nx.DiGraph(graph)) for graph in graphs]
    assert acyclic.tolist() == expected and 0 < sum(expected) < 60
    np.testing.assert_array_equal(num_parents, graphs.sum(1))
