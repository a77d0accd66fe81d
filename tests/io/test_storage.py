"""Files of every format version must keep loading. They hold analyses of the example data."""

import shutil
from contextlib import suppress
from operator import mul
from pathlib import Path

import numpy as np
import pytest

import jaxcd

STORED = Path(__file__).parent / "stored"


def test_a_search_of_version_1():
    result = jaxcd.load(STORED / "search_1.jaxcd")
    assert "BIC 7590.637, proven best of 3,501" in str(result)
    assert jaxcd.fit(result.fit.covariance, result.graph).bic == pytest.approx(result.bic)
    assert len(result.alternatives) == 2 and result.stability.num_resamples == 3
    assert result.score == result.bic and result.alternatives[0].delta_score == pytest.approx(
        4.70, abs=0.01
    )
    assert result.to_dict()["num_samples"] == 301 and "<html" in result.to_html()


def test_a_posterior_of_version_1():
    posterior = jaxcd.load(STORED / "posterior_1.jaxcd")
    assert posterior.knowledge == jaxcd.Knowledge(required=[("x1", "x3")])
    assert posterior.edge_probability.at["x1", "x3"] == 1
    assert posterior.total_effect("x1", "x3").shape == (40,)
    assert posterior.run.states.latent.shape == (2, 60, 4)


@pytest.mark.slow
def test_a_checkpoint_of_version_1_resumes_with_its_own_readings(holzinger, tmp_path):
    data = holzinger.iloc[:60, :3].assign(x4=lambda table: table.x1 > 5)
    path = shutil.copy(STORED / "checkpoint_1.jaxcd", tmp_path)
    resumed = jaxcd.sample(data, warmup=50, draws=50, checkpoint=path)
    assert resumed.run.sweeps == 100 and not resumed.kinds
    first = jaxcd.load(STORED / "checkpoint_1.jaxcd").run.all_draws().log_posterior
    assert (resumed.run.all_draws().log_posterior[: len(first)] == first).all()
    assert jaxcd.sample(data, warmup=50, draws=50).kinds == {"x4": "discrete"}


def test_a_search_of_version_2():
    result = jaxcd.load(STORED / "search_2.jaxcd")
    assert result.fit.kinds["band"] == "nominal" and result.fit.kinds["x7"] == "ordinal"
    assert "band -> x4" in str(result) and "Polychoric" in result.statistics
    assert result.score != result.bic and result.to_dict()["measured"][3] == "band"


def test_a_fit_of_version_3(holzinger):
    stored = jaxcd.load(STORED / "fit_3.jaxcd")
    text = "f =~ x1 + a*x2 + a*x3; g =~ x7 + x8 + x9; x7 ~~ x8; twice := 2*a"
    assert stored.graph == jaxcd.Graph.from_lavaan(text)
    fresh = jaxcd.fit(holzinger, stored.graph)
    np.testing.assert_allclose(stored.parameters.estimate, fresh.parameters.estimate, atol=1e-4)
    np.testing.assert_allclose(
        stored.factor_scores(holzinger), fresh.factor_scores(holzinger), atol=1e-3
    )


def test_a_search_of_version_3():
    result = jaxcd.load(STORED / "search_3.jaxcd")
    assert result.score == pytest.approx(5121.649) and result.by_num_latents == {}
    assert "x4 (0.85)" in str(result) and len(result.to_dict()["alternatives"]) == 2


def test_a_search_of_version_4():
    result = jaxcd.load(STORED / "search_4.jaxcd")
    assert result.assumed.measured_causes and "Could instead be a cause" in str(result)
    assert result.by_num_latents[0].indices["df"] > 0


def test_a_search_of_version_5():
    result = jaxcd.load(STORED / "search_5.jaxcd")
    assert result.assumed.targets == (("x4",),) and "Experiments set 'x4' in 30" in str(result)
    again = jaxcd.score(result.fit.covariance, result.graph)
    assert again.bic[0] == pytest.approx(result.bic)


def test_a_damaged_file_is_refused_or_whole(tmp_path, generator):
    whole, path = (STORED / "search_2.jaxcd").read_bytes(), tmp_path / "damaged.jaxcd"
    expected = str(jaxcd.load(STORED / "search_2.jaxcd"))
    for place in [*range(60), *range(len(whole) - 200, len(whole))]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << generator.integers(8)
        path.write_bytes(damaged)
        with suppress(jaxcd.DataError):
            assert str(jaxcd.load(path)) == expected


@pytest.mark.parametrize("document", [(b" ", 10**8), (b"[", 10**5), (b'{"version": 99}', 1)])
def test_a_huge_deep_or_later_file_is_refused(tmp_path, document):
    np.savez_compressed(
        path := tmp_path / "odd.npz", document=np.frombuffer(mul(*document), np.uint8)
    )
    with pytest.raises(jaxcd.DataError, match=r"damaged|Upgrade"):
        jaxcd.load(path)
