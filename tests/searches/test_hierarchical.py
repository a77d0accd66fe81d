import itertools

import numpy as np
import pytest

import jaxcd
from jaxcd import DataError, Graph, Knowledge, metrics, simulate
from jaxcd.graphs.bitsets import is_acyclic
from jaxcd.graphs.hierarchy import Hierarchy
from jaxcd.searches.hierarchical.templates import templates
from testbed.hierarchies import HIERARCHIES


def search(data, **options):
    return jaxcd.search(data, model="hierarchical", **options)


def distance(first, second):
    return metrics.shd(metrics.up_to_operators(first), metrics.up_to_operators(second))


def brute_force(measured, latents):
    """The equivalence classes among all DAGs whose measured variables are leaves."""
    names, classes = [f"x{n}" for n in range(measured)], set()
    dags = itertools.product(range(0, 2**latents << measured, 1 << measured), repeat=latents)
    # Numbered in causal order, which any DAG can be.
    dags = [dag for dag in dags if all(p >> measured < 1 << n for n, p in enumerate(dag))]
    homes = range(1 << measured, 2**latents << measured, 1 << measured)
    for dag, leaves in itertools.product(
        dags, itertools.combinations_with_replacement(homes, measured)
    ):
        assert is_acyclic((*leaves, *dag))
        if Hierarchy((*leaves, *dag), measured).is_candidate():
            for columns in set(itertools.permutations(leaves)):
                edges = [
                    (a, b) for b, p in enumerate(columns + dag) for a in range(99) if p >> a & 1
                ]
                classes.add(min(relabelled(edges, names, latents)))
    return classes


def relabelled(edges, names, latents):
    for order in itertools.permutations("ABC"[:latents]):
        nodes = [*names, *order]
        yield Graph([(nodes[a], nodes[b]) for a, b in edges], latents=order).atomic().cpdag()


@pytest.mark.parametrize(("measured", "latents"), [(6, 2), (7, 2), (6, 3), (7, 3)])
def test_the_enumeration_equals_a_filter_of_all_dags(measured, latents):
    counted = sum(template.num_assignments for template in templates(measured, latents, int))
    assert counted == len(brute_force(measured, latents))


@pytest.mark.parametrize("name", ["cover8", "diamond8"])
def test_the_population_covariance_gives_the_truth(name):
    result = search(simulate.population(HIERARCHIES[name]))
    assert result.exact and distance(result.graph, HIERARCHIES[name]) == 0
    assert result.at_max_latents == (name == "diamond8") == ("higher" in str(result))


@pytest.mark.parametrize("seed", range(4))
def test_exact_equals_exhaustive_and_is_no_worse_than_the_truth(seed):
    truth = simulate.hierarchical_graph(8, 2 + seed % 3, seed=seed)
    data = simulate.data(truth, 100, seed=seed)
    exact, exhaustive = (search(data, method=method) for method in ("exact", "exhaustive"))
    assert exact.exact and exact.bic == pytest.approx(exhaustive.bic, abs=0.01)
    assert exact.num_candidates < exhaustive.num_candidates
    assert exact.bic <= jaxcd.score(data, truth).bic[0] + 0.01
    assert exact.graph.hierarchy_violations() == ()


def test_the_summary_claims_only_what_is_identified():
    result = search(simulate.data(HIERARCHIES["cover8"], 2000), method="greedy")
    assert not result.exact and "L1 -- {L2, L3}\n" in str(result)
    assert not [edge for edge in result.cpdag().directed if edge[1] in result.graph.latents]
    assert result.to_dict()["covers"] == [["L1"], ["L2", "L3"]]


def test_units_signs_and_order_do_not_matter():
    data = simulate.data(HIERARCHIES["diamond8"], 300)
    changed = (data * np.array([1e6, -1, 1, 1, 1, 1e-6, 1, 1])).iloc[:, ::-1]
    assert distance(search(data).graph, search(changed).graph) == 0


def test_exact_search_stays_exact_under_knowledge():
    data = simulate.data(HIERARCHIES["diamond8"], 300)
    facts = Knowledge(together=[["X1", "X8"]], apart=[["X3", "X4"]])
    exact, exhaustive = (search(data, method=m, knowledge=facts) for m in ("exact", "exhaustive"))
    assert exact.exact and exact.bic == pytest.approx(exhaustive.bic, abs=0.01)
    families = [set(exact.graph.children(latent)) for latent in exact.graph.latents]
    assert any({"X1", "X8"} <= f for f in families) and not any({"X3", "X4"} <= f for f in families)


def test_sizes_past_the_limits_are_refused(generator):
    with pytest.raises(DataError, match="14 variables at most"):
        search(generator.normal(size=(50, 15)), method="exact")
    with pytest.raises(DataError, match="this model needs 4"):
        search(generator.normal(size=(50, 3)))


def test_knowledge_that_cannot_be_met_still_ends_at_the_time_limit(generator):
    facts = Knowledge(apart=[[f"x{n + 1}" for n in range(8)]])
    with pytest.raises(DataError, match="in the time allowed"):
        search(generator.normal(size=(50, 8)), method="exact", knowledge=facts, time_limit=1e-3)
