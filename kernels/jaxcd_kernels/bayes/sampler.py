"""The partially collapsed sampler of NPN-DAG-HS, for one chain.

A sweep is a series of blocks. Each leaves the posterior invariant by itself, so they can be run in
any order, and beside blocks of your own.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxcd_kernels.bayes import density, experiments, nominal_edges, ranks
from jaxcd_kernels.bayes.experiments import Experiments, Settings
from jaxcd_kernels.bayes.graph_block import update_graph
from jaxcd_kernels.bayes.state import Prior, State
from jaxcd_kernels.dag.gaussian import total_effects
from jaxcd_kernels.dag.rules import EdgeRules
from jaxcd_kernels.linalg import noise
from jaxcd_kernels.linalg.lanes import HIGHEST


class Info(NamedTuple):
    """What a sweep reports."""

    #: The weights on the scale where every latent column has variance 1 without experiments.
    effects: Float[Array, "nodes nodes"]
    #: The log density of the graph and the standardised latent values, given the scales.
    log_posterior: Float[Array, ""]
    most_parents: Int[Array, ""]
    reversals: Float[Array, ""]
    #: Whether ``max_parents`` may have kept a node from taking a further parent.
    truncated: Bool[Array, ""]


def step(
    key: PRNGKeyArray,
    state: State,
    levels: Int[Array, "rows nodes"],
    prior: Prior,
    rules: EdgeRules,
    *,
    max_parents: int | None = None,
    ranked: bool | Bool[Array, " nodes"] = True,
    indicators: Bool[Array, "nominal nodes"] | None = None,
    design: Experiments | None = None,
) -> tuple[State, Info]:
    """One sweep. A column that is not ``ranked`` holds the data, and only its gaps are drawn.

    Each row of ``indicators`` marks the nodes that stand for one nominal cause, whose edges to a
    node come and go as one. The rules must put those nodes first, without parents.

    ``max_parents`` truncates the posterior to save time, and ``Info.truncated`` says when it did.
    """
    keys, latent = jax.random.split(key, 3), state.latent
    options = {"indicators": indicators, "design": design}
    state, graph = update_graph(keys[0], state, prior, rules, max_parents=max_parents, **options)  # type: ignore[arg-type]
    state, log_prior = update_scales(keys[1], state, prior, indicators=indicators)
    log_posterior = (
        graph.log_marginal + log_prior + len(latent) / 2 * jnp.log((latent**2).sum(0)).sum()
    )
    if design is not None:
        shapes, rates, *_ = experiments.posterior(
            design, latent, prior.noise_shape, prior.noise_rate
        )
        log_posterior -= (shapes * jnp.log(rates)).sum(where=design.targets)
    effects = standardised(state, **options)  # type: ignore[arg-type]
    state = update_values(keys[2], state, levels, prior, ranked=ranked, design=design)
    return state, Info(effects, log_posterior, graph.most_parents, graph.reversals, graph.truncated)


def update_scales(
    key: PRNGKeyArray,
    state: State,
    prior: Prior,
    *,
    indicators: Bool[Array, "nominal nodes"] | None = None,
) -> tuple[State, Float[Array, ""]]:
    """Redraw the horseshoe's scales and the edge probabilities, and give the graph's log prior."""
    size, dtype = len(state.order), state.latent.dtype
    for_scales, for_gammas = noise.uniforms(
        key, dtype, (2 * size + 2, size), (3 * size + 2, noise.PER_GAMMA)
    )
    present, earlier = state.adjacency, state.order.argsort()
    if indicators is not None:
        repeats = nominal_edges.repeats(indicators)
        present = present & ~repeats[:, None]
        earlier = jnp.where(indicators.any(0), 0, earlier - repeats.sum())
    counts = jnp.stack([present.sum(0), earlier - present.sum(0)]).astype(dtype)
    hub, counts, log_prior = density.hubs(
        for_scales[0], counts, state.edge_probability, prior.hubs / size, prior.edge_counts(size)
    )
    shapes = jnp.concatenate([(state.adjacency.sum(0) + 1) / 2, counts.ravel()]).astype(dtype)
    for_global, shares = jnp.split(noise.gamma(shapes, for_gammas), [size])
    state = _horseshoe(-jnp.log(for_scales[1:]), state, prior, for_global)
    shares = shares[: size + 1] / shares.reshape(2, -1).sum(0)
    return state._replace(edge_probability=shares[-1], hub_probability=hub * shares[:-1]), log_prior


def update_values(
    key: PRNGKeyArray,
    state: State,
    levels: Int[Array, "rows nodes"],
    prior: Prior,
    *,
    ranked: bool | Bool[Array, " nodes"] = True,
    design: Experiments | None = None,
) -> State:
    """Redraw the latent values, and each column's unit, which the ranks leave to the prior."""
    (count, size), dtype = state.latent.shape, state.latent.dtype
    conditions = 0 if design is None else len(design.targets)
    for_latent, for_gammas, for_means = noise.uniforms(
        key,
        dtype,
        ranks.noise_shape(count, size),
        ((1 + conditions) * size, noise.PER_GAMMA),
        (conditions, size),
    )
    spread = state.weight_variance
    shapes = prior.noise_shape + state.adjacency.sum(1)[None] / 2
    rate = prior.noise_rate / state.noise_variance + (state.weights**2 / (2 * spread)).sum(1)
    if design is not None:
        own, rates, centres, weights = experiments.posterior(
            design, state.latent, prior.noise_shape, prior.noise_rate
        )
        shapes = jnp.vstack([shapes + prior.noise_shape * design.targets.sum(0)[None], own])
    gammas = noise.gamma(shapes.ravel().astype(dtype), for_gammas).reshape(-1, size)
    if design is not None:
        variance = rates / gammas[1:]
        mean = centres + noise.normal(for_means) * jnp.sqrt(variance / weights)
        rate += (prior.noise_rate / variance).sum(0, where=design.targets)
    unit = jnp.where(ranked, jnp.sqrt(rate / gammas[0]), 1)
    state = state._replace(
        latent=state.latent * unit[None],
        weights=state.weights * unit[None] / unit[:, None],
        noise_variance=state.noise_variance * unit**2,
    )
    if design is None:
        root = (jnp.eye(size, dtype=dtype) - state.weights) / jnp.sqrt(state.noise_variance)[None]
        conditional = ranks.of_precision(jnp.matmul(root, root.T, precision=HIGHEST))
    else:
        settings = Settings(mean * unit[None], variance * unit[None] ** 2)
        conditional = experiments.conditional(design, settings, state.weights, state.noise_variance)
    latent = ranks.sweep(
        for_latent, state.latent, levels, conditional, ranked=ranked, shifted=design is not None
    )
    return state._replace(latent=latent)


def standardised(
    state: State,
    *,
    indicators: Bool[Array, "nominal nodes"] | None = None,
    design: Experiments | None = None,
) -> Float[Array, "nodes nodes"]:
    """The weights, on the scale where every node has variance 1."""
    weights, own = state.weights, state.noise_variance
    if design is not None:
        # A node that is always set has no noise to speak of.
        own = jnp.where(design.targets.all(0), state.latent.var(0), own)
    totals = total_effects(weights)
    variance = (own[:, None] * totals**2).sum(0)
    if indicators is not None:
        products = experiments.products(None, state.latent)[0][0] / len(state.latent)
        variance = nominal_edges.variances(indicators, products, own, totals)
    return weights * jnp.sqrt(variance[:, None] / variance[None])


def _horseshoe(draws: Array, state: State, prior: Prior, gammas: Array) -> State:
    """Makalic and Schmidt's (2016) Gibbs step, from exponentials. Absent edges take no part."""
    size = len(state.order)
    half_squares = state.weights**2 / (2 * state.noise_variance[None])
    auxiliary = draws[:size] / (1 + 1 / state.local_variance)
    local = (auxiliary + half_squares / state.global_variance[None]) / draws[size:-1]
    local = jnp.where(state.adjacency, local, state.local_variance)
    auxiliary = draws[-1] / (prior.global_scale**-2 + 1 / state.global_variance)
    return state._replace(
        local_variance=local, global_variance=(auxiliary + (half_squares / local).sum(0)) / gammas
    )
