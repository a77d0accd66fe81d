"""Models as people write them for lavaan. Its figures here are from version 0.7-2."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

import jaxcd
from jaxcd import Covariance, DataError, Graph, kernels, simulate
from testbed import candidates, reference

pytestmark = pytest.mark.usefixtures("unoptimised")

FIGURES = ["estimate", "std_error", "standardised", "standardised_error"]
THREE = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; c =~ x7 + x8 + x9"


def fitted(data, syntax, **options):
    return jaxcd.fit(data, Graph.from_lavaan(syntax), **options)


def row(fit, cause, effect):
    return fit.parameters.set_index(["cause", "effect"]).sort_index().loc[cause, effect]


@pytest.mark.slow
def test_every_reference_model(shared):
    for model in json.loads((shared / "reference" / "lavaan_sem.json").read_text())["models"][:-1]:
        graph, options = Graph.from_lavaan(model["syntax"]), {}
        data = pd.read_csv(shared / "data" / model["data_file"])[list(graph.measured)]
        data = data.dropna() if "listwise" in model["options"] else data
        if model["id"] == "fiml_planned":
            data = data.mask((np.arange(1, 302)[:, None] + np.arange(1, 10)) % 3 == 0)
        if model["id"] == "scaled":
            options = {"estimator": "robust", "kinds": "continuous"}
        fit = jaxcd.fit(data, graph, scaling="marker", **options)
        chi_square = model.get("chisq.scaled", model["chisq"])
        assert fit.indices["chi_square"] == pytest.approx(chi_square, rel=2e-5, abs=1e-6)
        assert (fit.indices["df"], fit.bic) == pytest.approx((model["df"], model["bic"]), abs=1e-3)
        assert len(fit.parameters) == sum(one[1] != "~1" for one in model["parameters"])
        for left, sign, right, *expected in model["parameters"]:
            if sign != "~1":
                ends = (left, right) if sign in ("=~", ":=") else (right, left)
                if (
                    sign == "~~"
                    and not ((fit.parameters.iloc[:, 1:3] == list(ends)).all(axis=1)).any()
                ):
                    ends = left, right
                np.testing.assert_allclose(
                    row(fit, *ends)[FIGURES].astype(float), expected, atol=2e-4
                )


@pytest.mark.parametrize(
    ("syntax", "chi_square", "df", "bic"),
    [
        (THREE + "; x3 ~~ x5; x7 ~~ x8", 44.106061, 22, 7565.553929),
        ("m =~ x5; m ~ x4; x6 ~ m", 45.418305, 1, 2436.083533),
        ("v =~ x1 + x2 + x3; m =~ x4; x4 ~~ 0.3*x4; m ~ v", 11.798220, 2, 3670.285803),
        ("x3 ~ x1; x4 ~ x1 + x2", 18.420168, 1, 3682.614861),
        ("x3 ~ x1; x6 ~ x4", 6.225300, 2, 3454.282688),
    ],
)
def test_fit_and_score_match_lavaan(holzinger, syntax, chi_square, df, bic):
    fit = fitted(holzinger, syntax)
    assert (*fit.indices[:2], fit.bic) == pytest.approx((chi_square, df, bic), abs=1e-4)
    assert jaxcd.score(holzinger, [fit.graph]).bic[0] == pytest.approx(bic, abs=1e-3)
    assert fit.converged and not fit.boundary


def test_an_indirect_effect_has_its_error_test_and_interval(holzinger, tmp_path):
    syntax = "x6 ~ c*x1 + b*x4; x4 ~ a*x1; indirect := a*b; total := c + indirect; no := log(-a)"
    fitted(holzinger, syntax).save(tmp_path / "fit.jaxcd")
    table = jaxcd.load(tmp_path / "fit.jaxcd").parameters.set_index("label")
    expected = [[0.232147, 0.036644, 0.247367, 0.035763], [0.334819, 0.050533, 0.356770, 0.050302]]
    np.testing.assert_allclose(table.loc[["indirect", "total"], FIGURES], expected, atol=2e-6)
    found = table.loc["c", ["z", "p_value", "ci_lower", "ci_upper"]].astype(float)
    np.testing.assert_allclose(found, [2.50748, 0.01216, 0.02242, 0.18293], atol=1e-5)
    assert table.loc["no", FIGURES].isna().all()


def test_a_latent_keeps_variance_one_unless_its_scale_was_touched(holzinger):
    fit = fitted(holzinger, "a =~ x1 + k*x2 + k*x3; b =~ x4 + x5 + x6; x4 ~~ 0.4*x4")
    assert row(fit, "a", "x1")["estimate"] == pytest.approx(1) == row(fit, "b", "b")["estimate"]
    assert row(fit, "a", "x2")["estimate"] == pytest.approx(row(fit, "a", "x3")["estimate"])
    assert row(fit, "x4", "x4")[FIGURES[:2]].tolist() == pytest.approx([0.4, 0])
    plain = Graph([("g", f"x{n}") for n in (3, 1, 2)], latents=["g"])
    assert row(jaxcd.fit(holzinger, plain, scaling="marker"), "g", "x3")[
        "estimate"
    ] == pytest.approx(1)


@pytest.mark.parametrize("units", [1, 1e4])
@pytest.mark.parametrize("gaps", [False, True])
def test_constraints_hold_in_the_datas_own_units(holzinger, units, gaps):
    data = holzinger[["x4", "x5", "x6"]] * [1, 2, 1]
    data = data.assign(x5=data["x5"].mask(data["x4"] > 4)) if gaps else data
    seen = data.notna().to_numpy()

    def loss(vector):
        loadings = np.array([1, vector[0], vector[0]])
        implied = np.outer(loadings, loadings) * vector[1] + np.diag(vector[[2, 3, 2]])
        return sum(
            (np.linalg.solve(block := implied[np.ix_(own, own)], rows.T) * rows.T).sum()
            + len(rows) * np.linalg.slogdet(2 * np.pi * block)[1]
            for own in np.unique(seen, axis=0)
            for rows in [(data.to_numpy() - vector[4:])[(seen == own).all(1)][:, own]]
        )

    best = minimize(loss, [1, 1, 0.5, 3, 3, 8, 2], bounds=[(0.05, 20)] * 7, tol=1e-14)
    fit = fitted(data * units, "f =~ x4 + k*x5 + k*x6; x4 ~~ v*x4; x6 ~~ v*x6")
    assert -2 * (fit.log_likelihood + seen.sum() * np.log(units)) == pytest.approx(
        best.fun, abs=1e-4
    )
    assert row(fit, "f", "x5")["estimate"] == pytest.approx(best.x[0], abs=1e-4)
    assert fit.indices["df"] == 2


def test_a_constrained_fit_stays_proper():
    data = Covariance([[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]], 200)
    fit = fitted(data, "f =~ x1 + k*x2 + k*x3")
    assert fit.zero_variances == ("x1",) and fit.converged
    assert fit.log_likelihood == pytest.approx(fitted(data, "f =~ x1 + x2 + x3").log_likelihood)
    with pytest.raises(DataError, match="no proper covariance"):
        fitted(data, "x1 ~~ 1*x1 + 2*x2; x2 ~~ 1*x2")


@pytest.mark.slow
@pytest.mark.parametrize("pairs", [["12", "23", "34", "14"], ["12", "23", "13", "34"]])
def test_strong_covariances_in_a_cycle_are_reached(pairs):
    matrix = np.eye(4)
    for number, (first, second) in enumerate(
        np.array([list(map(int, pair)) for pair in pairs]) - 1
    ):
        matrix[first, second] = matrix[second, first] = [0.65, 0.65, 0.65, -0.65][number]
    if "13" in pairs:
        matrix[2, 3] = matrix[3, 2] = 0.5
    graph = Graph([], covariances=[(f"x{a}", f"x{b}") for a, b in pairs])
    data = Covariance(matrix, 500)
    fit, scores = jaxcd.fit(data, graph), jaxcd.score(data, graph)
    assert fit.indices["chi_square"] < 1e-5 and scores.discrepancy[0] < 1e-6
    assert fit.dimension == scores.dimension[0] == 8 and not fit.boundary


@given(st.integers(0, 10**6))
def test_the_dimension_with_covariances_is_the_rank_of_the_jacobian(seed):
    adjacency, pairs = candidates.one_factor(6, 9, 3, seed), candidates.covariances(6, 9, 12, seed)
    generator, expected = np.random.default_rng(seed), []
    for paths, covarying in zip(adjacency, pairs, strict=True):
        noise_cells = np.triu(covarying) | np.eye(12, dtype=bool)

        def implied(vector, paths=paths, noise_cells=noise_cells):
            weights, noise = np.zeros((2, 12, 12), complex)
            weights[paths], noise[noise_cells] = np.split(vector, [paths.sum()])
            effects = np.linalg.inv(np.eye(12) - weights)[:, :9]
            return (effects.T @ (noise + noise.T) @ effects).ravel()

        point = generator.uniform(0.5, 1.5, paths.sum() + noise_cells.sum())
        slopes = [implied(point + 1e-20j * step).imag for step in np.eye(len(point))]
        expected.append(np.linalg.matrix_rank(np.array(slopes) * 1e20, tol=1e-8))
    data = jaxcd.datasets.load("holzinger")
    assert jaxcd.score(data, adjacency, covariances=pairs).dimension.tolist() == expected


@pytest.mark.slow
def test_every_route_agrees_on_mixed_graphs(holzinger):
    adjacency = np.concatenate([candidates.general(6, 9, 3, 1), np.zeros((2, 13, 13), bool)])
    adjacency[6:, :9, :9] = candidates.observed(2, 9, 0)
    pairs = candidates.covariances(8, 9, 13, 0)
    pairs[0, 0, 10] = pairs[0, 10, 0] = True
    scores, sample = jaxcd.score(holzinger, adjacency, covariances=pairs), holzinger.cov(ddof=0)
    for index in (0, 2, 4, 7):
        slow = reference.least_discrepancy(
            sample.to_numpy(), reference.with_causes(adjacency[index], pairs[index]), 4
        )
        assert scores.discrepancy[index] < slow + 1e-5
        graph = Graph.from_adjacency(adjacency[index], list(holzinger), covariances=pairs[index])
        fit = jaxcd.fit(holzinger, graph)
        assert fit.bic == pytest.approx(scores.bic[index], abs=0.02)
        own = reference.discrepancy(holzinger.corr().to_numpy(), fit.fitted.model.implied(9))
        assert own == pytest.approx(scores.discrepancy[index], abs=1e-3)


@pytest.mark.slow
def test_the_kernel_takes_covariances(holzinger, x64):
    adjacency, pairs = Graph.from_lavaan(THREE + "; x3 ~~ x5; x7 ~~ x8").to_arrays()
    sample = holzinger.cov(ddof=0).to_numpy()

    def bic(pairs):
        return kernels.bic(
            sample, adjacency, 301, covariances=pairs, max_covariances=2, leaves=True
        )

    more = pairs.copy()
    more[0, 8] = more[8, 0] = True
    assert jax.vmap(bic)(np.stack([pairs, more])).tolist() == pytest.approx([7565.5539, np.inf])


def test_simulated_covariances_are_fitted_exactly():
    graph = Graph.from_lavaan(THREE + "; x3 ~~ x5; x1 ~~ x8")
    assert jaxcd.fit(simulate.population(graph, 1000), graph).indices["chi_square"] < 1e-5


def test_factor_scores_and_omega(holzinger):
    fit = fitted(holzinger, THREE)
    expected = [[-0.908911, -0.138977, 0.099289], [0.055044, -1.023271, 1.009716]]
    np.testing.assert_allclose(fit.factor_scores(holzinger.iloc[:2, ::-1]), expected, atol=2e-5)
    loadings, noise = (
        fit.parameters.query(f"kind == '{kind}'")["estimate"][:3]
        for kind in ("loading", "variance")
    )
    assert fit.reliability["a"] == pytest.approx(
        loadings.sum() ** 2 / (loadings.sum() ** 2 + noise.sum())
    )
    turned = fitted(holzinger.assign(x2=-holzinger["x2"]), THREE + "; x9 ~ 0*a")
    np.testing.assert_allclose(turned.reliability, fit.reliability, atol=1e-5)
    # With one cell, a score is that cell's regression.
    lone = holzinger[:2].where(np.arange(9) == np.array([[0], [9]]))
    slope = loadings.iloc[0] / holzinger["x1"].var(ddof=0)
    scores = fit.factor_scores(lone)
    assert scores.at[0, "a"] == pytest.approx(
        slope * (lone.at[0, "x1"] - holzinger["x1"].mean()), abs=1e-5
    )
    assert scores.loc[1].isna().all()


def test_an_outcome_of_a_factor_is_no_item(holzinger):
    fit = fitted(holzinger, "b =~ x4 + x5 + x6; x1 ~ b")
    assert row(fit, "b", "x1")["kind"] == "regression" and "b -> x1  path" in str(fit)
    assert (
        fit.reliability["b"] == pytest.approx(0.885, abs=0.002)
        and "x1 ~ b" in fit.graph.to_lavaan()
    )


@pytest.mark.parametrize("ranks", [False, True])
def test_a_rows_score_does_not_depend_on_the_other_rows(holzinger, ranks, tmp_path):
    data = np.exp(holzinger / 2).assign(x1=np.where(holzinger["x1"] > 5, "Yes", "no"))
    fitted(Covariance.from_data(data, ranks=ranks), "f =~ x1 + x2 + x3").save(tmp_path / "fit")
    fit = jaxcd.load(tmp_path / "fit")
    whole = fit.factor_scores(data)
    assert abs(whole["f"].mean()) < 1e-9
    np.testing.assert_allclose(fit.factor_scores(data[:1]), whole[:1])


def test_fixed_values_on_a_boundary(holzinger):
    same = "f =~ NA*x1 + x2 + x3; g =~ NA*x4 + x5 + x6; f ~~ 1*f + 1*g; g ~~ 1*g"
    assert fitted(holzinger, same).indices[:2].tolist() == pytest.approx([103.23, 9], abs=0.01)
    with pytest.raises(DataError, match=r"'x1' has no noise.*for its latent"):
        fitted(holzinger, "f =~ x1; g =~ x4 + x5 + x6; x1 ~~ x4")
    for syntax in ("x2 ~ x1; x2 ~~ 0*x2", "f =~ x1 + x2 + x3; x1 ~~ 0*x1; x2 ~~ 0*x2"):
        with pytest.raises(DataError, match="no proper covariance"):
            fitted(holzinger, syntax)
