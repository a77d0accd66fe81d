import json

import numpy as np
import pandas as pd
import pytest

import jaxcd
from jaxcd import Covariance, Graph


def test_three_factors_match_lavaan(holzinger, three_factors):
    # Figures from lavaan 0.7-2.
    fit = jaxcd.fit(holzinger, three_factors)
    assert fit.bic == pytest.approx(7595.339169, abs=1e-5)
    expected = [85.305522, 24, 0, 0.930560, 0.895839, 0.092121, 0.071418, 0.113678, 0.065205]
    np.testing.assert_allclose(fit.indices, expected, atol=2e-6)
    first = fit.parameters.iloc[:3]
    np.testing.assert_allclose(first["standardised"], [0.771880, 0.423601, 0.581132], atol=2e-5)
    np.testing.assert_allclose(
        first["standardised_error"], [0.054973, 0.059619, 0.055139], atol=1e-5
    )
    np.testing.assert_allclose(first["estimate"], [0.900, 0.498, 0.656], atol=1e-3)
    np.testing.assert_allclose(first["std_error"], [0.081, 0.077, 0.074], atol=1e-3)


def test_covariances_are_reported_as_written(holzinger, three_factors, tmp_path):
    graph = Graph.from_lavaan(three_factors.to_lavaan() + "x8 ~~ x7")
    jaxcd.fit(holzinger, graph).save(tmp_path / "fit.jaxcd")
    fit = jaxcd.load(tmp_path / "fit.jaxcd")
    rows = fit.parameters.set_index(["kind", "cause", "effect"])
    # Figures from lavaan 0.7-2, with std.lv.
    for row, expected in {
        ("loading", "c", "x8"): [0.476620, 0.0732655, 0.471466, 0.0656415],
        ("covariance", "x7", "x8"): [0.352708, 0.0673297, 0.388602, 0.0546102],
        ("covariance", "b", "c"): [0.269691, 0.0651310, 0.269691, 0.0651310],
        ("variance", "x8", "x8"): [0.794817, 0.0795791, 0.777720, 0.0618955],
    }.items():
        np.testing.assert_allclose(rows.loc[row].iloc[:4].astype(float), expected, atol=2e-5)
    assert fit.cross_loadings["delta_bic"][0] == pytest.approx(np.log(301) - 9.057, abs=2e-3)
    assert "residual correlation  0.39" in str(fit) and "x7 ~~ x8" in fit.graph.to_lavaan()


@pytest.mark.slow
def test_every_reference_model(shared, lavaan_models, unoptimised):
    for model in lavaan_models:
        table = pd.read_csv(shared / "data" / model["data_file"])
        if model["input"] == "matrix":
            data = Covariance(table.iloc[:, 1:] * model["n"] / (model["n"] - 1), model["n"])
        else:
            data = Covariance.from_data(table[model["columns"]], missing="listwise")
        graph = Graph.from_lavaan(model["syntax"])
        fit = jaxcd.fit(data, graph)
        assert fit.converged and fit.dimension == model["npar"], model["id"]
        assert jaxcd.score(data, [graph]).bic[0] == pytest.approx(fit.bic, abs=0.002)
        if not model["admissible"]:
            assert fit.boundary and fit.bic > model["bic"]
            continue
        assert fit.bic == pytest.approx(model["bic"], abs=0.002), model["id"]
        names = "chisq df pvalue cfi tli rmsea rmsea_ci_lower rmsea_ci_upper srmr"
        expected = [model[name] for name in names.split()]
        np.testing.assert_allclose(fit.indices, expected, atol=2e-5, rtol=1e-6, err_msg=model["id"])
        assert fit.boundary == ("bounds" in model["options"])
        if not fit.boundary:
            rows = fit.parameters.set_index(["cause", "effect"])
            for first, second in graph.covariances:
                rows.loc[(second, first), :] = rows.loc[first, second]
            regressions = [
                {**r, "lhs": r["rhs"], "rhs": r["lhs"]} for r in model["std_regressions"]
            ]
            covariances = [
                r for r in model["std_variances_covariances"] if r["est_std"] and r["se"]
            ]
            for loading in model["std_loadings"] + regressions + covariances:
                row = rows.loc[loading["lhs"], loading["rhs"]]
                assert abs(row.standardised) == pytest.approx(abs(loading["est_std"]), abs=2e-4)
                assert row.standardised_error == pytest.approx(loading["se"], abs=2e-5)


def test_a_regression_has_the_textbook_error(holzinger):
    fit = jaxcd.fit(holzinger, Graph([("x1", "x2")]))
    slope, intercept = np.polyfit(holzinger.x1, holzinger.x2, 1)
    residual = np.var(holzinger.x2 - slope * holzinger.x1 - intercept)
    row = fit.parameters.iloc[0]
    assert row.estimate == pytest.approx(slope)
    assert row.std_error == pytest.approx(np.sqrt(residual / np.var(holzinger.x1) / 301))
    assert fit.independent == ("x3", "x4", "x5", "x6", "x7", "x8", "x9")
    assert "Independent of everything else: x3" in str(fit)


def test_most_loadings_are_positive(holzinger, three_factors):
    fit = jaxcd.fit(holzinger * [-1, 1, 1, -1, -1, -1, 1, 1, -1], three_factors)
    signs = np.sign(fit.parameters["standardised"][:9])
    assert signs.tolist() == [-1, 1, 1, 1, 1, 1, 1, 1, -1]


def test_a_boundary_and_unidentified_parameters_are_marked(holzinger):
    fit = jaxcd.fit(
        holzinger, Graph.from_lavaan("a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; c =~ x7 + x9")
    )
    assert fit.zero_variances == ("x9",) and "boundary" in str(fit)
    assert fit.parameters["std_error"].isna().sum() == 1
    assert json.loads(json.dumps(fit.to_dict(), allow_nan=False))["boundary"]

    pair = jaxcd.fit(holzinger, Graph.from_lavaan("a =~ x1 + x2"))
    assert pair.dimension == 3 and pair.parameters["std_error"][:2].isna().all()
