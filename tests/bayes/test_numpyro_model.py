from functools import partial

import jax
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import log_density

import jaxcd
from jaxcd import Graph, Knowledge, bayes, simulate

TRUTH = Graph([("x1", "x3"), ("x2", "x3"), ("x3", "x4")], measured=["x1", "x2", "x3", "x4"])


@pytest.fixture(scope="module")
def table():
    return simulate.copula_data(TRUTH, 60, seed=3)


@pytest.mark.slow
def test_the_kernel_runs_with_vectorised_chains_and_agrees_with_sample(table, capsys):
    chains = {"num_chains": 4, "chain_method": "vectorized", "progress_bar": False}
    mcmc = MCMC(bayes.DagGibbs(), num_warmup=200, num_samples=2000, **chains)
    mcmc.run(jax.random.key(0), bayes.rank_levels(table))
    found = mcmc.get_samples(group_by_chain=True)["adjacency"]
    assert found.shape == (4, 2000, 4, 4)
    expected = jaxcd.sample(table, draws=4000).edge_probability
    np.testing.assert_allclose(found.mean((0, 1)), expected, atol=0.06)

    assert not mcmc.get_extra_fields()["truncated"].any()
    with np.errstate(invalid="ignore"), jax.numpy_rank_promotion("allow"):
        mcmc.print_summary()
        draw = {name: value[-1] for name, value in mcmc.get_samples().items()}
        density, sites = log_density(mcmc.sampler.model, (bayes.rank_levels(table),), {}, draw)
    assert "noise_variance[3]" in capsys.readouterr().out and np.isfinite(density)
    chain = mcmc.last_state.chain
    np.testing.assert_allclose(sites["weights"]["value"], chain.weights[-1], 1e-4, 1e-6)


@pytest.mark.slow
def test_too_few_slots_are_reported():
    truth = simulate.random_dag(5, topology="hub")
    levels, order = (
        bayes.rank_levels(simulate.data(truth, 200)),
        truth.to_adjacency().sum(0).argsort(),
    )
    key, rules = jax.random.key(0), bayes.EdgeRules.free(5)
    state = bayes.init(bayes.initial_latent(key, levels), order, rules.required)
    update = partial(bayes.update_graph, prior=bayes.Prior(), rules=rules, max_parents=2)
    state, info = jax.jit(update)(key, state)
    assert info.truncated and state.adjacency.sum(0).max() == 2


@pytest.mark.slow
def test_on_a_fixed_graph_the_weights_match_nuts(table, x64):
    latent, adjacency = (
        ((table - table.mean()) / table.std(ddof=0)).to_numpy(),
        TRUTH.to_adjacency(),
    )
    fixed = {"position": np.arange(1, 5) / 5, "edges": adjacency.astype(int), "latent": latent}
    kernel = NUTS(handlers.condition(bayes.model, fixed), target_accept_prob=0.9)
    mcmc = MCMC(kernel, num_warmup=500, num_samples=2500, progress_bar=False)
    mcmc.run(jax.random.key(0), bayes.rank_levels(latent))
    weights, noise = (np.asarray(mcmc.get_samples()[k]) for k in ("weights", "noise_variance"))
    spread = np.sqrt((noise[:, :, None] * np.linalg.inv(np.eye(4) - weights) ** 2).sum(1))
    expected = (weights * spread[:, :, None] / spread[:, None])[:, adjacency]

    others = {(a, b) for a in table for b in table if a != b} - set(TRUTH.edges)
    facts = Knowledge(required=TRUTH.edges, forbidden=others)
    posterior = jaxcd.sample(table, knowledge=facts, likelihood="gaussian", draws=2000)
    found = posterior.draws.effects.toarray()[:, adjacency.ravel()]
    np.testing.assert_allclose(found.mean(0), expected.mean(0), atol=0.012)
    np.testing.assert_allclose(found.std(0), expected.std(0), rtol=0.1)
