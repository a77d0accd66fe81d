"""Moves of the causal order: neighbours in it change places, many pairs at a time.

Neighbours without an edge swap freely, unless one is a hub. Neighbours with one reverse it, and
share out their other parents anew: each goes to one of them, the other or both. Reversing an edge
by itself almost always loses likelihood, which is why single-edge samplers get stuck.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxcd_kernels.bayes.parent_sets import Evidence, log_marginal, padded, slots, system
from jaxcd_kernels.linalg.batches import each
from jaxcd_kernels.linalg.cholesky import of_padded

# Pairs start at even and odd places in turn. If nearly all free swaps are made, a node keeps its
# direction until it meets a neighbour, and crosses the order in p steps instead of p squared.
_SWAP_RATE = 0.9
_SWAPS_PER_REVERSAL = 3
_NODES_PER_LANE = 6
# The proposal's log odds are approximate, so they are capped.
_SUREST = 6.0


class Dag(NamedTuple):
    """A graph, an order that it respects, and the local scale of every possible edge."""

    order: Int[Array, " nodes"]
    adjacency: Bool[Array, "nodes nodes"]
    local_variance: Float[Array, "nodes nodes"]


def noise_size(num_nodes: int, width: int) -> int:
    """The uniforms that one step of ``reorder`` takes."""
    return _SWAPS_PER_REVERSAL * num_nodes + 1 + max(1, num_nodes // _NODES_PER_LANE) * width


def reorder(
    uniform: Float[Array, "steps noise"],
    evidence: Evidence,
    dag: Dag,
    global_variance: Float[Array, " nodes"],
    before: Bool[Array, "nodes nodes"],
    width: int,
) -> tuple[Dag, Float[Array, ""]]:
    """Take steps of swaps and reversals. Also returns the reversals accepted in a step."""
    size = len(dag.order)
    places, num_lanes = jnp.arange(size, dtype=jnp.int32), max(1, size // _NODES_PER_LANE)
    cuts = [_SWAPS_PER_REVERSAL * size, _SWAPS_PER_REVERSAL * size + 1]

    def movable(order: Array, odd: Array) -> Array:
        return (places % 2 == odd % 2) & (places < size - 1) & ~before[order, jnp.roll(order, -1)]

    def step(dag: Dag, inputs: tuple[Array, Array]) -> tuple[Dag, Array]:
        count, (coins, turn, draws) = inputs[0], jnp.split(inputs[1], cuts)
        coins = coins.reshape(-1, size) / _SWAP_RATE

        def shuffle(index: Array, order: Array) -> Array:
            # The node that falls behind gains a parent that it could have and has not.
            absent = 1 - evidence.chances[order]
            ratio = handover(absent, jnp.roll(absent, -1))
            free = ~dag.adjacency[order, jnp.roll(order, -1)] & (
                coins[index] < jnp.minimum(ratio, 1)
            )
            return _swapped(order, movable(order, count + index) & free)

        order = lax.fori_loop(0, _SWAPS_PER_REVERSAL, shuffle, dag.order)
        # A reversal leaves its pair linked, so the same pairs are chosen for the way back.
        linked = movable(order, count) & dag.adjacency[order, jnp.roll(order, -1)]
        offset = (turn[0] * size).astype(jnp.int32)
        found = slots(jnp.roll(linked, -offset), num_lanes)
        place = (found + offset) % size
        pairs = jnp.stack([order[place], jnp.roll(order, -1)[place]], axis=1)

        def lane(used: Array, *inputs: Array) -> tuple[Array, Array]:
            reverse = partial(_reverse, evidence, dag, global_variance, *inputs)
            return lax.cond(used, reverse, lambda: (used, jnp.zeros((2, size), bool)))

        accept, columns = each(lane, found < size, pairs, draws.reshape(num_lanes, width))
        pairs = jnp.where(accept[:, None], pairs, size)
        adjacency = dag.adjacency.at[:, pairs].set(jnp.moveaxis(columns, 2, 0), mode="drop")
        local = dag.local_variance
        local = local.at[pairs, pairs[:, ::-1]].set(local[pairs[:, ::-1], pairs], mode="drop")
        swaps = (places[:, None] == jnp.where(accept, place, size)[None]).any(1)
        return Dag(_swapped(order, swaps), adjacency, local), accept.sum()

    dag, accepted = lax.scan(step, dag, (jnp.arange(len(uniform), dtype=jnp.int32), uniform))
    return dag, accepted.mean(dtype=uniform.dtype)


def hastings(forward: Float[Array, ""], backward: Float[Array, ""]) -> Float[Array, ""]:
    """The proposal's term in the log acceptance ratio."""
    return backward - forward


def handover(first: Float[Array, "*pairs"], second: Float[Array, "*pairs"]) -> Array:
    """The ratio of priors when a pair's edge, or its absence, passes from its second node."""
    return first / second


def _swapped(order: Array, swaps: Array) -> Array:
    earlier = jnp.where(jnp.roll(swaps, 1), jnp.roll(order, 1), order)
    return jnp.where(swaps, jnp.roll(order, -1), earlier)


def _reverse(
    evidence: Evidence, dag: Dag, global_variance: Array, pair: Array, uniform: Array
) -> tuple[Array, Array]:
    """Propose to reverse pair[0] -> pair[1]: the verdict, and both nodes' new parents."""
    size, width = len(dag.order), len(uniform) - 1
    nodes = jnp.arange(size)
    current = dag.adjacency[:, pair].T
    others = current.any(0) & (nodes != pair[0])
    index = slots(others, width)
    filled = index < size
    everyone = jnp.concatenate([index, pair])
    own = jnp.stack([evidence.products(node, everyone[:, None], everyone[None]) for node in pair])
    shapes = evidence.shapes[pair]
    cells = (index[None], pair[:, None])
    prior = dag.local_variance[cells] * global_variance[pair][:, None]
    log_odds = evidence.log_odds[cells]

    backward, forward = _share_proposals(
        own.mean(0), shapes.mean(), evidence.rate, filled, prior, log_odds
    )
    old = current[:, index] & filled[None]
    bounds = jnp.cumsum(jnp.exp(forward[:2]), axis=0)
    share = (uniform[None, 1:] >= bounds).sum(0)
    new = jnp.stack([share != 1, share != 0]) & filled[None]

    def log_proposal(table: Array, member: Array) -> Array:
        chosen = jnp.where(member[0], jnp.where(member[1], table[2], table[0]), table[1])
        return chosen.sum(where=filled)

    # The edge takes its local scale along. Each family has the pair's other node in its last slot.
    link = dag.local_variance[pair[0], pair[1]] * global_variance[pair]
    flipped = jnp.array([*range(width), width + 1, width])
    blocks = jnp.stack([own[0][flipped][:, flipped], own[1]])
    linked = jnp.array([[False, True], [True, False]])[:, :, None]
    present = jnp.concatenate([jnp.stack([old, new]), linked], axis=2)
    priors = jnp.concatenate([prior, link[:, None]], axis=1)

    def score(block: Array, shape: Array, *parents: Array) -> Array:
        return log_marginal(
            shape, of_padded(system(evidence, block, *parents), filled.sum(), 2)[0], *parents
        )

    scores = jax.vmap(jax.vmap(score), (None, None, 0, None))(blocks, shapes, present, priors).sum(
        1
    )
    edges = jnp.where(new, log_odds, -log_odds).sum(where=new != old)
    log_ratio = scores[1] - scores[0] + edges + jnp.log(handover(*evidence.chances[pair]))
    log_ratio += hastings(log_proposal(forward, new), log_proposal(backward, old))
    possible = (others.sum() <= width) & (evidence.log_odds[pair[1], pair[0]] > -jnp.inf)

    columns = jnp.stack([nodes == pair[1], nodes < 0]).at[:, index].set(new, mode="drop")
    return possible & (jnp.log(uniform[0]) < log_ratio), columns


def _share_proposals(
    block: Array, shape: Array, rate: Array, filled: Array, prior: Array, log_odds: Array
) -> Float[Array, "2 3 slots"]:
    """For the edge as it is and reversed: the log chance of first, second or both for a parent.

    They come from each parent's evidence in the regression on all the others.
    """
    ridge = 1e-3 * (jnp.diag(block) + rate) / shape
    block = padded(block, jnp.append(filled, jnp.ones(2, bool)), ridge)
    factor, root = of_padded(block, filled.sum(), 2)
    root = root[:-2, :-2]
    pivots = (root**2).sum(0)[None]
    slopes = (factor[-2:, :-2, None] * root[None]).sum(1)
    residual = (factor[-2:, None, -2:] * factor[None, -2:, -2:]).sum(2)
    own = jnp.diag(residual)[:, None]

    def inclusion(slopes: Array, pivots: Array, rest: Array) -> Array:
        explained = slopes**2 / pivots * prior / (prior + pivots)
        gain = shape * jnp.log1p(explained / (rest + 2 * rate))
        odds = jnp.clip(gain - 0.5 * jnp.log1p(prior / pivots) + log_odds, -_SUREST, _SUREST)
        return jnp.where(jnp.isinf(log_odds), 100 * odds, odds)

    as_cause = inclusion(slopes, pivots, own)
    through = residual[0, 1] / own[::-1]
    as_effect = inclusion(
        slopes - through * slopes[::-1],
        pivots + slopes[::-1] ** 2 / own[::-1],
        own - through * residual[0, 1],
    )
    first, second = jnp.stack([as_cause[0], as_effect[0]]), jnp.stack([as_effect[1], as_cause[1]])
    return jax.nn.log_softmax(jnp.stack([first, second, first + second], axis=1), axis=1)
