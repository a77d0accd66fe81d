"""Files of every format version must keep loading. They hold analyses of the example data."""

from pathlib import Path

import pytest

import jaxcd

STORED = Path(__file__).parent / "stored"


def test_a_search_of_version_1():
    result = jaxcd.load(STORED / "search_1.jaxcd")
    assert "BIC 7590.637, proven best of 3,501" in str(result)
    assert jaxcd.fit(result.fit.covariance, result.graph).bic == pytest.approx(result.bic)
    assert len(result.alternatives) == 2 and result.stability.num_resamples == 3


def test_a_posterior_of_version_1():
    posterior = jaxcd.load(STORED / "posterior_1.jaxcd")
    assert posterior.knowledge == jaxcd.Knowledge(required=[("x1", "x3")])
    assert posterior.edge_probability.at["x1", "x3"] == 1
    assert posterior.total_effect("x1", "x3").shape == (40,)
    assert posterior.run.states.latent.shape == (2, 4, 60)
