import numpy as np
import pandas as pd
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


@pytest.mark.slow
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


def test_omega_leaves_a_cross_loading_item_to_its_own_scale(holzinger):
    model = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; c =~ x7 + x8 + x9 + x1"
    fit = jaxcd.fit(holzinger, jaxcd.Graph.from_lavaan(model))
    items = ["x7", "x8", "x9"]
    loadings, spread = fit.loadings.loc[items, "c"], holzinger[items].std()
    common, noise = (loadings @ spread) ** 2, (1 - loadings**2) @ spread**2
    assert fit.reliability["c"] == pytest.approx(common / (common + noise), abs=1e-4)


def test_a_line_shows_the_correlation_that_its_causes_leave():
    edges = [(cause, effect) for cause in "ab" for effect in "cd"] + [("c", "d")]
    values = np.random.default_rng(0).normal(size=(4, 2000))
    values[2:] += values[0] + values[1]
    values[3] += 0.3 * (values[2] - values[0] - values[1])
    result = jaxcd.search(pd.DataFrame(values.T, columns=list("abcd")), model="observed")
    assert set(map(frozenset, result.graph.edges)) == set(map(frozenset, edges))
    left = values[2:].T - values[:2].T @ np.linalg.lstsq(values[:2].T, values[2:].T)[0]
    assert f"c -- d  partial correlation {np.corrcoef(left.T)[0, 1]:5.2f}" in str(result)


def test_correlated_factors_are_no_residual_correlations(holzinger):
    result = jaxcd.search(holzinger, model="factor", correlated_factors=True)
    (line,) = (line for line in str(result).splitlines() if line.startswith("   3  "))
    count = len(result.graph.covariances) - 3
    assert f"with {count} residual" in line if count else "residual" not in line
