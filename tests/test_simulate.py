import networkx as nx
import numpy as np

from jaxcd import simulate


def test_one_factor_graphs_follow_the_design():
    for seed in range(10):
        graph = simulate.one_factor_graph(14, 4, seed=seed)
        loadings = graph.to_adjacency()[14:, :14]
        assert (loadings.sum(0) == 1).all() and sorted(loadings.sum(1)) == [3, 3, 4, 4]
        assert nx.is_weakly_connected(graph.to_networkx())


def test_data_have_the_population_covariance():
    graph = simulate.one_factor_graph(9, 3, seed=1)
    population = simulate.population(graph, seed=2)
    data = simulate.data(graph, 200_000, seed=2)
    np.testing.assert_allclose(data.corr(), population.correlation, atol=0.01)
    np.testing.assert_allclose(data.var(), np.diag(population.matrix), rtol=0.02)


def test_random_dags_have_the_asked_density():
    assert 0.27 < len(simulate.random_dag(80, edge_probability=0.3).edges) / 3160 < 0.33
