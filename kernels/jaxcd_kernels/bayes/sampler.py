"""The partially collapsed sampler of NPN-DAG-HS, for one chain.

A sweep has five blocks: the latent values; the order and the graph, with the weights and noise
variances integrated out; those two; the horseshoe's scales; and the edge probabilities.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxcd_kernels.bayes import density, nominal_edges, orders, parent_sets, ranks
from jaxcd_kernels.dag.gaussian import total_effects
from jaxcd_kernels.dag.rules import EdgeRules
from jaxcd_kernels.linalg import noise
from jaxcd_kernels.linalg.lanes import HIGHEST

# The latent values cost most and move least, so the graph gets several rounds a sweep.
_ROUNDS = 2
_STEPS_PER_ROUND = 6
_FEW_PARENTS = 5


class Prior(NamedTuple):
    """The hyperparameters. But for ``hubs``, the defaults are the paper's.

    Each node's global scale is ``HalfCauchy(global_scale)``, its noise variance is
    ``InverseGamma(noise_shape, noise_rate)``, and the edge probability is
    ``Beta(edge_alpha, edge_beta)``, where ``edge_beta`` is by default the number of nodes. A
    graph is expected to have so many ``hubs``, each with its own edge probability. The paper has 0.
    """

    global_scale: float = 1.0
    edge_alpha: float = 1.0
    edge_beta: float | None = None
    noise_shape: float = 1.0
    noise_rate: float = 0.5
    hubs: float = 0.01

    def edge_counts(self, num_nodes: int) -> tuple[float, float]:
        """The two parameters of the edge probability's prior."""
        return self.edge_alpha, num_nodes if self.edge_beta is None else self.edge_beta


class State(NamedTuple):
    """All that a chain needs to go on. An edge's prior variance is noise * global * local."""

    latent: Float[Array, "nodes rows"]
    order: Int[Array, " nodes"]
    adjacency: Bool[Array, "nodes nodes"]
    weights: Float[Array, "nodes nodes"]
    noise_variance: Float[Array, " nodes"]
    local_variance: Float[Array, "nodes nodes"]
    global_variance: Float[Array, " nodes"]
    edge_probability: Float[Array, ""]
    #: The probability of an edge into each hub, and 0 for any other node.
    hub_probability: Float[Array, " nodes"]


class Info(NamedTuple):
    """What a sweep reports."""

    #: The weights on the scale where every latent column has variance 1.
    effects: Float[Array, "nodes nodes"]
    #: The log density of the graph and the standardised latent values, given the scales.
    log_posterior: Float[Array, ""]
    most_parents: Int[Array, ""]
    reversals: Float[Array, ""]


def init(
    latent: Float[Array, "nodes rows"],
    order: Int[Array, " nodes"],
    adjacency: Bool[Array, "nodes nodes"],
) -> State:
    """A state from latent values that respect the levels, and a graph that respects its order."""
    xp = latent.__array_namespace__()
    ones = xp.ones(adjacency.shape, latent.dtype)
    parents = adjacency.sum(0)
    hub = (2 * parents > len(order)) & (parents > _FEW_PARENTS)
    own = xp.asarray(hub * (parents + 1) / (len(order) + 1), latent.dtype)
    share = xp.asarray(((parents * ~hub).sum() + 1) / (adjacency.size / 2 + 2), latent.dtype)
    parameters = 0 * ones, ones[0], ones, ones[0]
    return State(latent, order.astype(xp.int32), adjacency, *parameters, share, own)


def step(
    key: PRNGKeyArray,
    state: State,
    levels: Int[Array, "nodes rows"],
    prior: Prior,
    rules: EdgeRules,
    *,
    max_parents: int | None = None,
    ranked: bool | Bool[Array, " nodes"] = True,
    indicators: Bool[Array, "nominal nodes"] | None = None,
) -> tuple[State, Info]:
    """One sweep. A column that is not ``ranked`` holds the data, and only its gaps are drawn.

    Each row of ``indicators`` marks the nodes that stand for one nominal cause, whose edges to a
    node come and go as one. The rules must put those nodes first, without parents.

    ``max_parents`` truncates the posterior to save time. ``Info.most_parents`` shows whether
    that ever mattered.
    """
    size, count = state.latent.shape
    width = max(2, size - 1 if max_parents is None else min(max_parents, size - 1))
    for_edges, for_order, for_gammas, for_weights, for_scales, for_latent = noise.uniforms(
        key,
        state.latent.dtype,
        (_ROUNDS, 2, size, size),
        (_ROUNDS, _STEPS_PER_ROUND, orders.noise_size(size, width)),
        (5 * size + 2, noise.PER_GAMMA),
        (size, width),
        (2 * size + 2, size),
        ranks.noise_shape(size, count),
    )
    gram = jnp.matmul(state.latent, state.latent.T, precision=HIGHEST)
    chances = density.of_nodes(state.edge_probability, state.hub_probability)
    log_odds = jnp.where(rules.allowed, jax.scipy.special.logit(chances)[None], -jnp.inf)
    evidence = parent_sets.Evidence(
        gram,
        jnp.asarray(prior.noise_shape + count / 2, gram.dtype),
        jnp.asarray(prior.noise_rate, gram.dtype),
        jnp.where(rules.required, jnp.inf, log_odds),
        chances,
    )
    state, reversals, most = _graph(
        (for_edges, for_order), state, evidence, jnp.asarray(rules.before), width, indicators
    )

    present, earlier = state.adjacency, state.order.argsort()
    if indicators is not None:
        repeats = nominal_edges.repeats(indicators)
        present = present & ~repeats[:, None]
        earlier = jnp.where(indicators.any(0), 0, earlier - repeats.sum())
    counts = jnp.stack([present.sum(0), earlier - present.sum(0)]).astype(gram.dtype)
    hub, counts, log_prior = density.hubs(
        for_scales[0], counts, state.edge_probability, prior.hubs / size, prior.edge_counts(size)
    )
    shapes = [
        jnp.full(size, evidence.shape),
        (state.adjacency.sum(0) + 1) / 2,
        prior.noise_shape + state.adjacency.sum(1) / 2,
        counts.ravel(),
    ]
    gammas = noise.gamma(jnp.concatenate(shapes).astype(gram.dtype), for_gammas)
    for_noise, for_global, for_unit, shares = jnp.split(gammas, [size, 2 * size, 3 * size])

    state, score = _parameters(noise.normal(for_weights), state, evidence, for_noise, width)
    state = _horseshoe(-jnp.log(for_scales[1:]), state, prior, for_global)
    shares = shares[: size + 1] / shares.reshape(2, -1).sum(0)
    state = state._replace(edge_probability=shares[-1], hub_probability=hub * shares[:-1])
    if ranked is not False:
        state = _rescale(state, prior, for_unit, ranked)

    totals = total_effects(state.weights)
    variance = (state.noise_variance[:, None] * totals**2).sum(0)
    if indicators is not None:
        variance = nominal_edges.variances(indicators, gram / count, state.noise_variance, totals)
    root = (jnp.eye(size, dtype=gram.dtype) - state.weights) / jnp.sqrt(state.noise_variance)[None]
    precision = jnp.matmul(root, root.T, precision=HIGHEST)
    centre = jnp.zeros_like(state.latent)
    latent = ranks.sweep(
        for_latent, state.latent, levels, precision, variance, centre, ranked=ranked
    )
    log_posterior = score + count / 2 * jnp.log(jnp.diag(gram)).sum() + log_prior
    effects = state.weights * jnp.sqrt(variance[:, None] / variance[None])
    return state._replace(latent=latent), Info(effects, log_posterior, most, reversals)


def _graph(
    uniform: tuple[Array, Array],
    state: State,
    evidence: parent_sets.Evidence,
    before: Array,
    width: int,
    indicators: Array | None,
) -> tuple[State, Array, Array]:
    """Rounds of order moves and parent draws. The scales of absent edges are drawn afresh."""
    size = len(state.order)

    def one_round(dag: orders.Dag, uniform: Any) -> tuple[orders.Dag, Any]:
        (angle, coin), for_order = uniform
        local = jnp.where(dag.adjacency, dag.local_variance, jnp.tan(angle * jnp.pi / 2) ** 2)
        dag, given, needed = dag._replace(local_variance=local), evidence, jnp.int32(0)
        if indicators is not None:
            prior = local * state.global_variance[None]
            adjacency, given, needed = nominal_edges.redraw(
                coin, evidence, indicators, dag.adjacency, prior, width
            )
            dag = dag._replace(adjacency=adjacency)
        dag, reversals = orders.reorder(for_order, given, dag, state.global_variance, before, width)
        place = jnp.zeros_like(dag.order).at[dag.order].set(jnp.arange(size, dtype=jnp.int32))
        adjacency = jax.vmap(
            partial(parent_sets.gibbs_scan, given, width=width), (0, 1, 1, 1, 1), 1
        )(
            jnp.arange(size, dtype=jnp.int32),
            dag.adjacency,
            dag.local_variance * state.global_variance[None],
            place[:, None] < place[None],
            jax.scipy.special.logit(coin),
        )
        return dag._replace(adjacency=adjacency), (
            reversals,
            jnp.maximum(adjacency.sum(0).max(), needed),
        )

    first = orders.Dag(state.order, state.adjacency, state.local_variance)
    dag, (reversals, most) = lax.scan(one_round, first, uniform)
    return state._replace(**dag._asdict()), reversals.mean(), most.max()


def _parameters(
    normals: Array, state: State, evidence: parent_sets.Evidence, gammas: Array, width: int
) -> tuple[State, Array]:
    """Draw what the graph's moves integrated out. Also returns the log marginal likelihood."""
    size = len(state.order)

    def draw(node: Array, parents: Array, prior: Array, gamma: Array, normal: Array) -> tuple:
        index, factor, root = parent_sets.family(evidence, node, parents, prior, width)
        score = parent_sets.log_marginal(evidence, factor, index < size, prior[index])
        variance = factor[-1, -1] ** 2 / (2 * gamma)
        slopes = (root * (factor[-1, :-1] + jnp.sqrt(variance) * normal)[:, None]).sum(0)
        return jnp.zeros_like(prior).at[index].set(slopes, mode="drop"), variance, score

    weights, variance, scores = jax.vmap(draw, (0, 1, 1, 0, 0), (1, 0, 0))(
        jnp.arange(size, dtype=jnp.int32),
        state.adjacency,
        state.local_variance * state.global_variance[None],
        gammas,
        normals,
    )
    return state._replace(weights=weights, noise_variance=variance), scores.sum()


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


def _rescale(state: State, prior: Prior, gammas: Array, ranked: bool | Array) -> State:
    """Redraw each column's unit, which the ranks leave to the prior, along with its parameters."""
    spread = state.local_variance * (state.global_variance * state.noise_variance)[None]
    rate = prior.noise_rate / state.noise_variance + (state.weights**2 / (2 * spread)).sum(1)
    unit = jnp.where(ranked, jnp.sqrt(rate / gammas), 1)
    return state._replace(
        latent=state.latent * unit[:, None],
        weights=state.weights * unit[None] / unit[:, None],
        noise_variance=state.noise_variance * unit**2,
    )
