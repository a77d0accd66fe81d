import numpy as np
import pytest

import jaxcd
from jaxcd import simulate


def test_cross_loadings_match_lavaans_modification_indices(holzinger, three_factors):
    table = jaxcd.fit(holzinger, three_factors).cross_loadings
    assert table[["latent", "item"]][:2].to_numpy().tolist() == [["a", "x9"], ["a", "x7"]]
    # mi and sepc.all of lavaan's modindices().
    np.testing.assert_allclose(np.log(301) - table["delta_bic"][:2], [36.411, 18.631], atol=0.01)
    np.testing.assert_allclose(table["standardised"][:2], [0.515, -0.349], atol=0.002)


def test_an_item_of_noise_loads_on_nothing(holzinger, generator):
    assert jaxcd.search(holzinger).fit.weak_items == ()
    result = jaxcd.search(holzinger.assign(x2=generator.normal(size=301)))
    assert result.fit.weak_items == ("x2",) and "load on nothing: x2" in str(result)


def test_resampling_tells_firm_groups_from_doubtful_ones(holzinger):
    result = jaxcd.search(holzinger, bootstrap=30)
    groups = result.stability.groups.set_index("items")["share"]
    assert groups["x4, x5, x6"] == 1 and result.stability.together[3, 6] == 0
    edges = result.stability.edges.set_index(["first", "second"])
    assert edges.at[("L1", "L2"), "share"] > 0.9 and edges.at[("L1", "L2"), "in_answer"]
    few = jaxcd.search(holzinger[:40], bootstrap=30).stability
    assert few.groups["share"].min() < 0.8 and "30 resamples" in str(result)


def test_ranks_undo_skew():
    truth = simulate.one_factor_graph(9, 3)
    data = simulate.data(truth, 2000)
    result = jaxcd.search(np.exp(data), ranks=True)
    assert jaxcd.metrics.shd(truth, result.graph) == 0
    assert result.bic == pytest.approx(jaxcd.search(data, ranks=True).bic)


def test_missing_cells_add_no_latents_or_edges(generator):
    extra = []
    for seed in range(12):
        truth = simulate.one_factor_graph(9, 2 + seed % 2, seed=seed)
        data = simulate.data(truth, 500, seed=seed)
        graph = jaxcd.search(data.mask(generator.random(data.shape) < 0.2)).graph
        extra.append([len(graph.latents) - len(truth.latents), len(graph.edges) - len(truth.edges)])
    assert (np.mean(extra, 0) < 0.1).all()
