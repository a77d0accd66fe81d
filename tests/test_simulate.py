import networkx as nx
import numpy as np
from scipy import stats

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


def test_the_marginals_share_their_ranks_and_follow_their_laws():
    graph = simulate.random_dag(5, topology="barabasi_albert")
    assert len(graph.edges) == 4 and graph.to_adjacency().sum(0).max() == 1
    laws = (stats.norm(), stats.t(3), stats.skewnorm(5), stats.lognorm(1))
    normal = simulate.copula_data(graph, 3000)
    for marginal, law in zip(simulate.MARGINALS, laws, strict=True):
        rows = simulate.copula_data(graph, 3000, marginal=marginal)
        assert rows.rank().equals(normal.rank()) and stats.kstest(rows["x1"], law.cdf).pvalue > 0.01
    # In a tree, an effect is a correlation.
    effects = simulate.copula_effects(graph)
    assert (effects - normal.corr()).where(effects != 0).abs().max().max() < 0.05
