import json

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

import jaxcd
from jaxcd import Covariance, DataError, Graph, simulate

ONE = Graph.from_lavaan("f =~ x1 + x2 + x3 + x4 + x5 + x6")


def planned(table):
    return table.mask((np.arange(1, len(table) + 1)[:, None] + np.arange(1, 10)) % 3 == 0)


def test_full_information_matches_lavaan(holzinger, three_factors):
    # Figures from lavaan 0.7-2, with missing="ml".
    fit = jaxcd.fit(planned(holzinger), three_factors)
    assert fit.full_information and fit.num_samples == 301
    assert (fit.bic, fit.log_likelihood) == pytest.approx((5328.212283, -2578.499487), abs=1e-5)
    expected = [49.238712, 24, 0.943373, 0.059108, 0.069152]
    found = fit.indices[["chi_square", "df", "cfi", "rmsea", "srmr"]]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    first = fit.parameters[["standardised", "standardised_error"]][:2]
    np.testing.assert_allclose(first, [[0.768703, 0.085034], [0.437345, 0.082186]], atol=1e-5)


@pytest.mark.parametrize("name", ["fiml", "scaled"])
def test_the_reference_models(shared, name):
    models = json.loads((shared / "reference" / "lavaan_sem.json").read_text())["models"]
    (model,) = (one for one in models if one["id"] == name)
    graph = Graph.from_lavaan(model["syntax"])
    data = pd.read_csv(shared / "data" / "bfi.csv")[list(graph.measured)]
    if name == "fiml":
        fit, keys = jaxcd.fit(data, graph), ("chisq", "cfi", "rmsea")
    else:
        fit = jaxcd.fit(data.dropna(), graph, estimator="robust", kinds="continuous")
        keys = ("chisq.scaled", "cfi.robust", "rmsea.robust")
    expected = [model[key] for key in keys]
    np.testing.assert_allclose(fit.indices[["chi_square", "cfi", "rmsea"]], expected, rtol=3e-5)
    assert fit.bic == pytest.approx(model["bic"], abs=1e-3)
    rows = fit.parameters.set_index(["cause", "effect"])["standardised_error"]
    for first, operator, second, *_, error in model["parameters"]:
        if operator != "~1":
            assert rows[first, second] == pytest.approx(error, abs=1e-5)


def test_the_errors_of_a_chain_come_from_the_numerical_hessian(holzinger):
    values = holzinger[["x4", "x5", "x6"]].to_numpy().copy()
    values[values[:, 0] > 3.5, 1] = values[::3, 2] = np.nan
    seen = ~np.isnan(values)

    def loss(vector):
        effects = np.linalg.inv(np.eye(3) - np.diag(vector[:2], 1))
        implied = effects.T * vector[2:5] @ effects
        return -sum(
            multivariate_normal(vector[5:][own], implied[np.ix_(own, own)])
            .logpdf(values[(seen == own).all(1)][:, own])
            .sum()
            for own in np.unique(seen, axis=0)
        )

    best = minimize(
        loss,
        [0.8, 0.6, 1.3, 0.8, 0.6, 3, 4.3, 2.2],
        method="L-BFGS-B",
        bounds=[(0.1, 9)] * 8,
        tol=1e-15,
    ).x
    steps = 1e-3 * np.eye(8)
    hessian = [
        [
            loss(best + a + b) - loss(best + a - b) - loss(best - a + b) + loss(best - a - b)
            for a in steps
        ]
        for b in steps
    ]
    errors = np.sqrt(np.diag(np.linalg.inv(np.array(hessian) / 4e-6)))
    table = jaxcd.fit(values, Graph([("x1", "x2"), ("x2", "x3")])).parameters
    np.testing.assert_allclose(table["estimate"], best[:5], atol=1e-4)
    np.testing.assert_allclose(table["std_error"], errors[:5], rtol=1e-3)


@pytest.mark.parametrize("estimator", ["ml", "robust"])
@pytest.mark.parametrize("overlap", [0, 5])
def test_gaps_in_two_items_leave_the_others_precise(overlap, estimator):
    data = simulate.survey([6], 600)[1]
    whole = jaxcd.fit(data, ONE, estimator=estimator)
    data.loc[overlap:299, "x1"] = data.loc[300:, "x2"] = np.nan
    fit = jaxcd.fit(data, ONE, estimator=estimator)
    assert (fit.parameters["std_error"] / whole.parameters["std_error"])[2:6].max() < 1.1
    assert fit.indices["df"] == 9 - (overlap == 0) and fit.indices["p_value"] > 0.01


def test_a_link_between_columns_never_seen_together_is_refused():
    data = simulate.survey([6], 600)[1]
    data.loc[:299, "x1"] = data.loc[300:, "x2"] = np.nan
    with pytest.raises(DataError, match="not identified, since 'x1', 'x2'"):
        jaxcd.fit(data, Graph.from_lavaan(ONE.to_lavaan() + "x1 ~~ x2"))


@pytest.mark.slow
def test_a_column_seen_in_few_rows_is_usable():
    for seed, sizes in enumerate(([3, 3, 3], [3, 3, 3], [15, 15, 15])):
        truth, data = simulate.survey(sizes, 2000, seed=seed)
        data.loc[40:, "x1"] = np.nan
        without = Graph([e for e in truth.edges if "x1" not in e], latents=truth.latents)
        first, second = (
            jaxcd.fit(*case).parameters.query("kind == 'loading' and effect != 'x1'")
            for case in ((data, truth), (data.drop(columns="x1"), without))
        )
        assert (first["std_error"].to_numpy() < 1.02 * second["std_error"].to_numpy()).all()


def test_a_selection_is_fitted_from_its_own_rows(holzinger):
    holed = holzinger.assign(
        x1=holzinger.x1[:100], x9=holzinger.x9[280:].combine_first(holzinger.x9[:30])
    )
    for graph in (ONE, Graph.from_lavaan("f =~ x2 + x3 + x4 + x5")):
        assert jaxcd.fit(Covariance.from_data(holed), graph).bic == pytest.approx(
            jaxcd.fit(holed, graph).bic
        )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["likert", "binary", "heavy_tails", "planned"])
def test_robust_tests_and_errors_are_calibrated(kind):
    tests, errors = [], []
    for seed in range(100):
        truth, data = simulate.survey([3, 3], 800, kind=kind, seed=seed)
        fit = jaxcd.fit(data, truth, estimator="robust")
        link = fit.parameters.query("kind == 'regression'").iloc[0]
        tests.append(fit.indices["chi_square"] / fit.indices["df"])
        errors.append((abs(link.standardised) - 0.3) / link.standardised_error)
    assert np.mean(tests) == pytest.approx(1, abs=0.18)
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(1, abs=0.22)
