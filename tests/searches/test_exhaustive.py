import numpy as np
import pandas as pd
import pytest

import jaxcd
from jaxcd import DataError, metrics, simulate


def test_holzinger(holzinger):
    result = jaxcd.search(holzinger, method="exhaustive")
    directed, undirected = result.graph.cpdag()
    assert directed == tuple((f"L{i // 3 + 1}", f"x{i + 1}") for i in range(9))
    assert undirected == (("L1", "L2"), ("L1", "L3"))
    assert result.bic == pytest.approx(7590.637, abs=1e-3) and result.score == result.lower_bound
    assert result.exact and result.num_candidates == 3501

    others = result.alternatives
    assert len({other.graph.cpdag() for other in others}) == 10
    # lavaan 0.7-2: the complete latent graph, and the collider.
    assert [other.bic for other in others[:2]] == pytest.approx([7595.339, 7604.194], abs=1e-3)
    rescored = jaxcd.score(holzinger, [other.graph for other in others]).bic
    np.testing.assert_allclose(rescored - result.bic, [o.delta_bic for o in others], atol=0.002)


@pytest.mark.slow
def test_political_democracy(shared):
    data = pd.read_csv(shared / "data" / "political_democracy.csv")
    result = jaxcd.search(data, method="exhaustive")
    assert result.bic <= 3222.88 and result.num_candidates == 116_260


@pytest.mark.parametrize("criterion", ["bic", "dimension"])
@pytest.mark.parametrize(
    "links",
    ["a ~ b + c; b ~~ 0*c", "b ~ a; c ~ b", "", "a ~~ 0*b + 0*c", "a ~~ 0*b + 0*c; b ~~ 0*c"],
)
def test_the_true_class_is_recovered_from_a_population(links, criterion):
    truth = jaxcd.Graph.from_lavaan(f"a =~ r + u + x; b =~ s + v + y; c =~ t + w + z; {links}")
    population = simulate.population(truth, seed=len(links))
    result = jaxcd.search(population, method="exhaustive", criterion=criterion)
    assert metrics.shd(truth, result.graph) == 0


def test_two_children_suffice():
    truth = simulate.one_factor_graph(6, 3)
    result = jaxcd.search(simulate.population(truth), method="exhaustive", min_children=2)
    assert metrics.shd(truth, result.graph) == 0 and result.num_candidates == 1 + 25 * 2 + 15 * 11


def test_refusals(holzinger, generator):
    with pytest.raises(DataError, match="population covariances"):
        jaxcd.search(holzinger, method="exhaustive", criterion="dimension")
    with pytest.raises(DataError, match="limit is 50,000,000"):
        jaxcd.search(generator.normal(size=(99, 40)), method="exhaustive")
