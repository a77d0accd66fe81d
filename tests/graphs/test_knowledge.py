import itertools
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxcd
from jaxcd import DataError, Knowledge, simulate
from jaxcd.graphs.equivalence import class_keys

GROUPS = Knowledge(together=[["x1", "x9"], ["x9", "x4"]], apart=[["x5", "x6"]])


def respects(graph):
    families = [set(graph.children(latent)) for latent in graph.latents]
    joined = any({"x1", "x4", "x9"} <= family for family in families)
    return joined and not any({"x5", "x6"} <= family for family in families)


@pytest.fixture(scope="module")
def best(holzinger):
    everything = jaxcd.search(holzinger, method="exhaustive", top=1500).alternatives
    return next(other for other in everything if respects(other.graph))


@pytest.mark.parametrize("method", ["auto", "exact", "greedy", "exhaustive", "continuous"])
def test_every_method_finds_the_best_structure_that_respects_it(holzinger, best, method):
    result = jaxcd.search(holzinger, method=method, knowledge=GROUPS)
    assert all(respects(one.graph) for one in (result, *result.alternatives))
    assert result.exact == (method not in ("greedy", "continuous"))
    if method != "continuous":
        assert result.bic == pytest.approx(best.bic, abs=0.01)


@pytest.mark.parametrize("method", ["exact", "greedy"])
@pytest.mark.parametrize("seed", range(3))
def test_observed_search_equals_a_filter_of_all_dags(method, seed):
    data = simulate.data(simulate.random_dag(4, edge_probability=0.7, seed=seed), 200, seed=seed)
    cells = np.array(list(itertools.product([False, True], repeat=16))).reshape(-1, 4, 4)
    dags = cells[~np.linalg.matrix_power(cells.astype(int), 4).any((1, 2))]
    paths = np.linalg.inv(np.eye(4) - dags) > 0.5
    fair = dags[dags[:, 0, 1] & ~dags[:, 1, 2] & ~paths[:, 0, 3]]
    facts = Knowledge(required=[("x1", "x2")], forbidden=[("x2", "x3")], tiers=[["x4"], ["x1"]])
    result = jaxcd.search(data, model="observed", method=method, knowledge=facts)
    assert result.bic == pytest.approx(jaxcd.score(data, fair).bic.min())
    found = np.array([one.graph.to_adjacency() for one in (result, *result.alternatives)])
    assert all((fair == dag).all((1, 2)).any() for dag in found)
    assert len(np.unique(class_keys(found), axis=0)) == len(found)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('required = [["a", "b"]]\nforbidden = [["a", "b"]]', "'a' -> 'b' is both"),
        ('required = [["a", "b"]]\ntiers = [["b"], ["a"]]', "contradict"),
        ('tiers = [["a"], ["b", "a"]]', "'a' is in two tiers"),
        ('together = [["a", "b"], ["b", "c"]]\napart = [["a", "c"]]', "'a', 'c' are both"),
        ('together = ["a", "b"]', "'a' alone"),
        ('requires = [["a", "b"]]', "'requires'"),
        ("tiers = 3", "list of lists"),
        ("a -> b", "not TOML"),
    ],
)
def test_contradictions_and_mistakes_are_named(text, message):
    with pytest.raises(DataError, match=message):
        Knowledge.from_toml(text)


@pytest.mark.parametrize(
    ("model", "facts", "message"),
    [
        ("one_factor", {"required": [("x1", "x2")]}, r"required \('x1', 'x2'\)"),
        ("observed", {"apart": [["x1", "x2"]]}, "cannot be expressed"),
        ("one_factor", {"apart": [["x1", "X2"]]}, "Did you mean 'x2'"),
        ("one_factor", {"apart": [["x1", "x2", "x3", "x4"]]}, "at most 3 latents"),
    ],
)
def test_what_a_class_cannot_hold_is_refused(holzinger, model, facts, message):
    with pytest.raises(DataError, match=message):
        jaxcd.search(holzinger, model=model, knowledge=Knowledge(**facts))


@pytest.mark.parametrize("depth", [3, 5000])
def test_nested_toml_is_refused(depth):
    with pytest.raises(DataError, match=r"nested|list of lists"):
        Knowledge.from_toml("together = " + "[" * depth + "]" * depth)


@settings(max_examples=200)
@given(st.lists(st.sampled_from(["tiers=", "required=", *"[[]],{}1\n", '"a"', '"b"', '["a","b"]'])))
def test_any_toml_gives_knowledge_or_an_error(pieces):
    with suppress(DataError):
        assert all(len(edge) == 2 for edge in Knowledge.from_toml("".join(pieces)).required)
