import re

import jax
import numpy as np
import optax
import pytest

import jaxcd
from jaxcd import metrics, relaxation, simulate


def search(data, **options):
    return jaxcd.search(data, method="continuous", **{"restarts": 64, **options})


def test_it_finds_the_proven_optimum_in_any_units_and_claims_nothing(holzinger):
    result = search(holzinger)
    assert result.bic == pytest.approx(7590.637, abs=1e-3) and not result.exact
    assert list(result.traces) == ["loss", "violation"] and len(result.traces) == 1000
    assert result.traces["loss"][-100:].mean() < result.traces["loss"][:10].mean() / 2
    scaled = holzinger.assign(x1=1e6 * holzinger["x1"], x5=-holzinger["x5"]).iloc[:, ::-1]
    assert metrics.shd(search(scaled).graph, result.graph) == 0


@pytest.mark.parametrize("seed", range(3))
def test_noise_still_gives_members_of_the_class(seed):
    result = search(np.random.default_rng(seed).normal(size=(40, 9)), restarts=16)
    for graph in (result.graph, *(other.graph for other in result.alternatives)):
        loadings = graph.to_adjacency()[9:, :9]
        assert (loadings.sum(0) == 1).all() and (loadings.sum(1) >= 3).all()


def test_any_optimiser_is_used(holzinger):
    frozen = search(holzinger, optimiser=optax.sgd(0.0), steps=20, restarts=16)
    assert frozen.bic == search(holzinger, steps=0, restarts=16).bic


def test_the_loss_at_hard_masks_is_the_bic_a_row(x64):
    truth = simulate.one_factor_graph(6, 1)
    data = simulate.data(truth, 200)
    fit, square = jaxcd.fit(data, truth), np.zeros((1, 1))
    fitted = fit.solution.model
    loadings, noise = fitted.weights[6:, :6].T, np.diag(fitted.noise)[:6]
    model = relaxation.Relaxation(
        0 * loadings, square, loadings, square, np.sqrt(noise - 1e-3), square[0]
    )
    value = jax.jit(relaxation.loss)(model, jax.random.key(0), data.cov().to_numpy(), 200)
    assert value == pytest.approx(fit.indices["chi_square"] / 400, rel=1e-5)
    assert relaxation.to_graph(model) == truth


def test_a_step_lowers_for_cuda_at_full_precision():
    optimiser, covariance = relaxation.default_optimiser(), np.eye(9) + 0.5

    def step(key):
        state = relaxation.init(key, covariance, optimiser)
        return relaxation.step(key, state, covariance, 100, optimiser)[1].loss

    text = jax.jit(step).trace(jax.random.key(0)).lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products and all("[HIGHEST, HIGHEST]" in product for product in products)
    assert "callback" not in text and "lapack" not in text
