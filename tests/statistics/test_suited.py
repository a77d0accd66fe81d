import json

import numpy as np
import pandas as pd
import pytest

import jaxcd
from jaxcd import Covariance, DataError, simulate
from jaxcd.statistics.suited import Statistics


def statistics(data, **options):
    return Statistics(Covariance.from_data(data, **options))


def mixed(seed, rows, gaps=0.0):
    """Two continuous, a binary and a four-level column, whose Gaussians all correlate 0.5."""
    generator = np.random.default_rng(seed)
    values = generator.multivariate_normal(np.zeros(4), 0.5 + 0.5 * np.eye(4), rows)
    values[:, 2], values[:, 3] = values[:, 2] > 0.8, np.digitize(values[:, 3], [0, 0.5, 1.2]) ** 2
    return np.where(generator.random(values.shape) < gaps, np.nan, values * [1, 50, 1, 1])


def test_polychorics_match_lavaan(shared):
    reference = json.loads((shared / "reference" / "lavaan_sem.json").read_text())["polychoric"]
    rows = pd.read_csv(shared / "data" / "bfi.csv")[reference["columns"]].dropna()
    found = statistics(rows).covariance.correlation
    np.testing.assert_allclose(found, reference["matrix"], atol=1e-5)


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_mixed_columns_give_the_correlations_of_their_gaussians(gaps):
    found = statistics(mixed(0, 60_000, gaps))
    assert list(found.kinds.values()) == ["continuous"] * 2 + ["ordinal"] * 2
    np.testing.assert_allclose(found.covariance.correlation, 0.5 + 0.5 * np.eye(4), atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("gaps", [0, 0.2])
def test_the_influences_predict_the_variance_over_samples(gaps):
    kinds = {"x3": "ordinal", "x4": "ordinal"}
    unit = np.outer([1, 50, 1, 1], [1, 50, 1, 1])
    every = [statistics(mixed(seed, 1000, gaps), kinds=kinds) for seed in range(300)]
    seen = np.var([one.covariance.matrix / unit for one in every], axis=0)
    predicted = [np.concatenate(list(one.influence(1))).var(0) / 1000 for one in every[:20]]
    np.testing.assert_allclose(np.mean(predicted, 0), seen, rtol=0.25, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "low", "high"),
    [("continuous", 1, 1.03), ("likert", 1.4, 2.1), ("binary", 7, 16), ("heavy_tails", 2, 4.5)],
)
def test_the_scale_follows_the_extra_variance(kind, low, high):
    # Satorra and Bentler's factors at the true model are about 1, 1.6, 9 and 3.
    assert low <= statistics(simulate.survey([8, 8], 2000, kind=kind)[1]).scale <= high


def test_units_keying_and_coding_change_nothing():
    data = simulate.survey([4, 4], 400, kind="likert")[1]
    first, second = statistics(data), statistics((7 - data.iloc[:, ::-1]) ** 3 / 1000)
    np.testing.assert_allclose(
        first.covariance.correlation, second.covariance.correlation[::-1, ::-1], atol=1e-6
    )
    assert first.scale == pytest.approx(second.scale, rel=1e-5)


def test_an_indefinite_matrix_is_repaired_and_says_so():
    found = statistics(simulate.survey([8, 8], 150, kind="binary")[1])
    assert np.linalg.eigvalsh(found.thresholds.polychoric)[0] < 0
    assert np.linalg.eigvalsh(found.covariance.correlation)[0] > 0
    assert "made positive definite" in found.line()


def test_kinds_override_detection(holzinger):
    ratings = simulate.survey([3, 3], 300, kind="likert")[1]
    assert statistics(ratings, kinds="continuous").is_pearson
    assert statistics(ratings, kinds={"x2": "discrete"}).kinds["x2"] == "discrete"
    np.testing.assert_allclose(
        statistics(np.exp(holzinger), kinds="ordinal").covariance.correlation,
        Covariance.from_data(holzinger, ranks=True).correlation,
    )
    for plain in (Covariance(ratings.cov(), 300), Covariance.from_data(ratings, ranks=True)):
        assert Statistics(plain).scale == 1 and Statistics(plain).is_pearson


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        ("likert", "choose one of"),
        ({"x1": "count"}, "kind of 'x1'"),
        ({"X1": "ordinal"}, "Did you mean 'x1'"),
        ({"x4": "nominal", "x5": "ordinal"}, "'x4' is nominal, and so cannot be an item"),
        ({"x9": "nominal"}, "129 levels"),
        ("nominal", "Every column is nominal"),
    ],
)
def test_bad_kinds_are_refused(holzinger, kinds, message):
    with pytest.raises(DataError, match=message):
        jaxcd.search(holzinger, kinds=kinds)
    with pytest.raises(DataError, match="needs rows"):
        jaxcd.search(Covariance(holzinger.cov(), 301), kinds=kinds)


def test_two_valued_text_is_binary_and_other_text_is_refused(holzinger):
    high = (holzinger.x1 > 5).where(holzinger.index > 3)
    words = high.map({True: "Yes", False: "no"}).mask(
        holzinger.index % 9 == 5, lambda w: w.str.upper()
    )
    expected = Covariance.from_data(holzinger.assign(x1=high.astype(float)))
    for column in (words, words.astype("category"), words.astype("string")):
        found = Covariance.from_data(holzinger.assign(x1=column), kinds={"x1": "ordinal"})
        np.testing.assert_allclose(found.matrix, expected.matrix)
        assert "x1 is 'yes'" in found.note
    for text in (["a", "b", "c"], ["1", "refused"]):
        with pytest.raises(DataError, match=r"Text in column 'x1'.*nominal"):
            Covariance.from_data(holzinger.assign(x1=np.resize(text, 301)))
