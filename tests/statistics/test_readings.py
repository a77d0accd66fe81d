import numpy as np
import pandas as pd
import pytest

import jaxcd
from jaxcd import Covariance, simulate
from jaxcd.statistics.suited import Statistics


def two_effects(cause, shift, seed, confounded=False):
    generator = np.random.default_rng(seed)
    acting = generator.normal(size=800) if cause == "cut" else generator.choice(cause, 800)
    age = generator.normal(size=(800, 1))
    effects = shift * acting[:, None] + confounded * age + generator.normal(size=(800, 2))
    table = pd.DataFrame(effects, columns=["p", "q"]).assign(age=age)
    return table.assign(cause=acting > 0.3 if cause == "cut" else acting)


def skeleton(graph):
    return {"".join(sorted(name[0] for name in edge)) for edge in graph.edges}


@pytest.mark.parametrize("confounded", [False, True])
@pytest.mark.parametrize("shift", [1, 2])
@pytest.mark.parametrize("cause", [(0, 1), (0, 1, 2), (0, 0.5, 3), "cut"], ids=str)
def test_search_leaves_two_effects_apart(cause, shift, confounded):
    truth = {"cp", "cq", *(("ap", "aq") * confounded)}
    tables = (two_effects(cause, shift, seed, confounded) for seed in range(10))
    assert sum(skeleton(jaxcd.search(one, model="observed").graph) == truth for one in tables) >= 9


@pytest.mark.slow
@pytest.mark.parametrize("cause", [(0, 1), "cut"], ids=str)
def test_sample_leaves_two_effects_apart_unless_told_the_wrong_kind(cause):
    data = two_effects(cause, 2 if cause != "cut" else 1, 0)
    chance = jaxcd.sample(data, draws=600).adjacency_probability
    assert chance.at["p", "q"] < 0.5 < chance.loc["cause", ["p", "q"]].min()
    wrong = {"cause": "discrete" if cause == "cut" else "ordinal"}
    assert jaxcd.sample(data, draws=600, kinds=wrong).adjacency_probability.at["p", "q"] > 0.9


@pytest.mark.parametrize("kind", ["likert", "binary"])
def test_the_items_of_a_survey_are_cuts(kind):
    for seed in range(10):
        data = simulate.survey([3, 3, 5], 300, kind=kind, seed=seed)[1]
        assert set(Statistics(Covariance.from_data(data)).kinds.values()) == {"ordinal"}
