"""The block of the order and the graph, which integrates out the weights and then redraws them."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxcd_kernels.bayes import density, experiments, nominal_edges, orders, parent_sets
from jaxcd_kernels.bayes.experiments import Experiments
from jaxcd_kernels.bayes.state import Prior, State
from jaxcd_kernels.dag.rules import EdgeRules
from jaxcd_kernels.linalg import noise
from jaxcd_kernels.linalg.batches import each

_ROUNDS = 2
# The steps of the order in a round: for few nodes, for more, and for so many rows a node that the
# steps cost little. They are even, so that a node keeps its direction from one round to the next.
_STEPS, _FEW_NODES, _MANY_ROWS = (4, 6, 12), 24, 100


class GraphInfo(NamedTuple):
    """What the graph's block reports."""

    #: The log density of the cells that were not set, given the graph and the scales.
    log_marginal: Float[Array, ""]
    most_parents: Int[Array, ""]
    #: Whether ``max_parents`` may have kept a node from taking a further parent.
    truncated: Bool[Array, ""]
    reversals: Float[Array, ""]


def update_graph(
    key: PRNGKeyArray,
    state: State,
    prior: Prior,
    rules: EdgeRules,
    *,
    max_parents: int | None = None,
    indicators: Bool[Array, "nominal nodes"] | None = None,
    design: Experiments | None = None,
) -> tuple[State, GraphInfo]:
    """Redraw the order, the graph, the weights and the noise variances."""
    size, dtype = len(state.order), state.latent.dtype
    width = max(2, size - 1 if max_parents is None else min(max_parents, size - 1))
    steps = _STEPS[2 if len(state.latent) > _MANY_ROWS * size else size > _FEW_NODES]
    for_edges, for_order, for_gammas, for_weights = noise.uniforms(
        key,
        dtype,
        (_ROUNDS, 2, size, size),
        (_ROUNDS, steps, orders.noise_size(size, width)),
        (size, noise.PER_GAMMA),
        (size, width),
    )
    grams, table, counts = experiments.products(design, state.latent)
    chances = density.of_nodes(state.edge_probability, state.hub_probability)
    log_odds = jnp.where(rules.allowed, jax.scipy.special.logit(chances)[None], -jnp.inf)
    evidence = parent_sets.Evidence(
        grams,
        table,
        (prior.noise_shape + counts / 2).astype(dtype),
        jnp.asarray(prior.noise_rate, dtype),
        jnp.where(rules.required, jnp.inf, log_odds),
        chances,
    )
    state, reversals, most = _graph(
        (for_edges, for_order), state, evidence, jnp.asarray(rules.before), width, indicators
    )
    gammas = noise.gamma(evidence.shapes, for_gammas)
    state, score = _parameters(noise.normal(for_weights), state, evidence, gammas, width)
    return state, GraphInfo(score, most, (most >= width) & (width < size - 1), reversals)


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
        adjacency = each(
            partial(parent_sets.gibbs_scan, given, width=width),
            jnp.arange(size, dtype=jnp.int32),
            dag.adjacency.T,
            dag.local_variance.T * state.global_variance[:, None],
            place[None] < place[:, None],
            jax.scipy.special.logit(coin.T),
        ).T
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
        index, factor, root, score = parent_sets.family(evidence, node, parents, prior, width)
        variance = factor[-1, -1] ** 2 / (2 * gamma)
        slopes = (root * (factor[-1, :-1] + jnp.sqrt(variance) * normal)[:, None]).sum(0)
        return jnp.zeros_like(prior).at[index].set(slopes, mode="drop"), variance, score

    weights, variance, scores = each(
        draw,
        jnp.arange(size, dtype=jnp.int32),
        state.adjacency.T,
        state.local_variance.T * state.global_variance[:, None],
        gammas,
        normals,
    )
    return state._replace(weights=weights.T, noise_variance=variance), scores.sum()
