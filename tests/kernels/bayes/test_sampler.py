import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxcd import Knowledge
from jaxcd_kernels.bayes import experiments, orders, parent_sets, ranks, sampler
from jaxcd_kernels.bayes.state import Prior, State
from jaxcd_kernels.linalg import noise

PRIOR = Prior(edge_alpha=3.0, edge_beta=2.0, hubs=2.0)
# Of twelve rows, three set the first node, and three more set it and the third.
CONDITION = np.array([0] * 6 + [1] * 3 + [2] * 3)
SET = np.array([[0, 0, 0, 0, 0], [1, 0, 0, 0, 0], [1, 0, 1, 0, 0]], bool)[CONDITION]
# The fourth node is a discrete cause, whose values are seen up to a shift.
RANKED = np.arange(5) != 3


def from_prior(generator, count, size, rows):
    """Exact draws of the whole model, written apart from the sampler."""
    order = generator.permuted(np.tile(np.arange(size, dtype=np.int32), (count, 1)), axis=1)
    place = order.argsort(1)
    chance = generator.beta(PRIOR.edge_alpha, PRIOR.edge_beta, count)
    own = generator.random((count, size)) * (generator.random((count, size)) < PRIOR.hubs / size)
    chances = np.where(own > 0, own, chance[:, None])
    adjacency = generator.random((count, size, size)) < chances[:, None]
    adjacency &= place[:, :, None] < place[:, None]
    variance = 0.5 / generator.gamma(1, size=(count, size))
    local = generator.standard_cauchy((count, size, size)) ** 2
    overall = generator.standard_cauchy((count, size)) ** 2
    spread = np.sqrt(local * (overall * variance)[:, None])
    weights = adjacency * spread * generator.normal(size=spread.shape)
    spreads = np.sqrt(0.5 / generator.gamma(1, size=(count, 3, size)))
    means = 10 * spreads * generator.normal(size=spreads.shape)
    normals = generator.normal(size=(count, rows, size))
    latent = errors = np.where(
        SET,
        means[:, CONDITION] + spreads[:, CONDITION] * normals,
        normals * np.sqrt(variance)[:, None],
    )
    for _ in range(size):
        latent = errors + ~SET * (latent @ weights)
    return State(latent, order, adjacency, weights, variance, local, overall, chance, own)


def observe(latent):
    """Levels from ranks alone: one binary column, one with ties, two with gaps, one hidden."""
    latent = latent.swapaxes(1, 2).copy()
    latent[:, 1:3, :2] = latent[:, 4] = np.inf
    levels = latent.argsort(2).argsort(2)
    levels[:, 0] //= latent.shape[2] // 2
    levels[:, 1] //= 3
    return np.where(np.isinf(latent), -1, levels).astype(np.int32).swapaxes(1, 2)


def statistics(state):
    adjacency, place = state.adjacency.astype(float), state.order.argsort(1)
    latent = state.latent.swapaxes(1, 2)
    standard = latent / np.sqrt((latent**2).mean(2, keepdims=True))
    hub = state.hub_probability > 0
    errors = latent - state.weights.swapaxes(1, 2) @ latent
    errors = errors / np.sqrt(state.noise_variance)[:, :, None]
    return {
        "edges": adjacency.sum((1, 2)),
        "parents": (adjacency.sum(1) ** 2).sum(1),
        "children": (adjacency.sum(2) ** 2).sum(1),
        "triangles": (adjacency @ adjacency * adjacency).sum((1, 2)),
        "place": place[:, 0] - 1.0 * place[:, -1],
        "chance": state.edge_probability,
        "hubs": (state.hub_probability > 0).sum(1) * 1.0,
        "dense late": (np.where(hub, state.hub_probability - 0.5, 0) * (place - 2)).sum(1),
        "hidden": np.tanh(errors[:, 4] ** 2).mean(1),
        "variance": np.log(state.noise_variance).mean(1),
        "global": np.log(state.global_variance).mean(1),
        "local": (np.log(state.local_variance) * adjacency).sum((1, 2)),
        "weights": np.tanh(np.abs(state.weights)).sum((1, 2)),
        "errors": np.tanh(errors**2).mean((1, 2)),
        "set spread": np.log(latent[:, 2, 9:].var(1)),
        "set mean": np.log(latent[:, 0, 6:9].mean(1) ** 2),
        "intercept": np.tanh(errors[:, 3].mean(1) ** 2),
        "into set": adjacency[:, :, 0].sum(1),
        "gap": np.tanh(errors[:, 1, 0] ** 2),
        "extreme": np.abs(standard).max(2).mean(1),
        "location": (standard.mean(2) ** 2).mean(1),
    }


@jax.jit
def sweep(keys, states, levels, left_out):
    """The real sweep, with switches that leave parts out, so that it compiles once."""
    rules = Knowledge().edge_rules(list(map(str, range(levels.shape[2]))))
    scan, terms = parent_sets.gibbs_scan, {"reversal": orders.hastings, "column": ranks.hastings}

    handover, products = orders.handover, experiments.products

    def pooled(design, latent):
        found = products(design, latent)
        return jnp.where(left_out["experiments"], (latent.T @ latent)[None], found[0]), *found[1:]

    def draws(evidence, node, parents, *rest, width):
        return jnp.where(left_out["draws"], parents, scan(evidence, node, parents, *rest, width))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(experiments, "products", pooled)
        patch.setattr(parent_sets, "gibbs_scan", draws)
        patch.setattr(orders, "handover", lambda *a: jnp.where(left_out["hubs"], 1, handover(*a)))
        for module, name in ((orders, "reversal"), (ranks, "column")):
            patch.setattr(module, "hastings", lambda *a, n=name: ~left_out[n] * terms[n](*a))
        options = {"ranked": jnp.asarray(RANKED), "design": experiments.Experiments.of(SET)}
        step = partial(sampler.step, prior=PRIOR, rules=rules, **options)
        return jax.lax.map(lambda one: step(*one)[0], (keys, states, levels))


def drift(*left_out, size=5, count=20_000, sweeps=5):
    """Geweke's test: sweeps from exact joint draws must leave every statistic's mean alone."""
    first = from_prior(np.random.default_rng(0), count, size, 12)
    # Float64 cannot hold a Gram matrix whose columns agree to more digits than this.
    usable = ((first.latent**2).mean(1) / first.noise_variance).max(1) < 1e9
    last = first = jax.tree.map(lambda part: part[usable], first)
    levels = observe(first.latent)
    switches = {
        name: name in left_out for name in ("draws", "reversal", "column", "hubs", "experiments")
    }
    with jax.enable_x64(True):
        for keys in jax.random.split(jax.random.key(0), (sweeps, len(levels))):
            last = jax.device_get(sweep(keys, last, levels, switches))
    np.testing.assert_array_equal(observe(last.latent), levels)
    np.testing.assert_allclose(*(np.diff(one.latent[:, :, 3]) for one in (last, first)), 1e-6, 1e-6)
    assert (last.order != first.order).any(1).mean() > 0.5
    before, after = statistics(first), statistics(last)
    return max(abs(stats.ttest_rel(after[name], before[name]).statistic) for name in before)


@pytest.mark.slow
def test_sweeps_keep_the_joint_distribution_and_need_each_hastings_term():
    assert drift() < 3.5 < drift("column", sweeps=3)
    assert min(drift("hubs", sweeps=1), drift("experiments", sweeps=1)) > 3.5
    # The draws of the parents repair most of a wrong reversal's harm, so it shows without them.
    assert drift("draws") < 3.5 < drift("draws", "reversal", sweeps=3)


@pytest.mark.parametrize("shape", [0.5, 1.0, 7.5, 1000.0])
def test_gamma_draws(shape, x64):
    (uniform,) = noise.uniforms(jax.random.key(0), float, (20_000, noise.PER_GAMMA))
    draws = jax.jit(noise.gamma)(np.full(20_000, shape), uniform)
    assert stats.kstest(draws, stats.gamma(shape).cdf).pvalue > 0.001


def test_lowers_for_cuda_at_full_precision_without_callbacks():
    state = from_prior(np.random.default_rng(0), 2, 5, 12)
    step = partial(
        sampler.step,
        prior=PRIOR,
        rules=Knowledge().edge_rules(list("abcde")),
        design=experiments.Experiments.of(SET),
    )
    arguments = jax.random.split(jax.random.key(0)), state, observe(state.latent)
    text = jax.export.export(jax.jit(jax.vmap(step)), platforms=["cuda"])(*arguments).mlir_module()
    assert not re.search(r"custom_call @(\w*callback|lapack)", text)
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products and all("[HIGHEST, HIGHEST]" in product for product in products)
