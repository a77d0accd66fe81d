"""Local search over causal orders, for one chain: each variable in turn moves to a better place.

A variable walks through the order, as in BOSS (Andrews et al., 2023). Passing a variable that it is
not linked to changes no parent, so the walk jumps from link to link. At each, both variables choose
their parents anew, by rank-one updates of their regressions. The stop is drawn at a temperature, so
all parts of a large graph are annealed at once.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from jaxcd_kernels.dag import stepwise_parents as stepwise
from jaxcd_kernels.dag.stepwise_parents import Family, Landscape


class State(NamedTuple):
    """A DAG. Parents sit in slots, and an empty slot holds the number of nodes."""

    #: Each node's place in the causal order, which only needs to sort.
    place: Float[Array, " nodes"]
    parents: Int[Array, "nodes width"]
    scores: Float[Array, " nodes"]


def sweep(
    uniform: Float[Array, "nodes 3 steps"],
    state: State,
    land: Landscape,
    temperature: Float[ArrayLike, ""],
    horizon: Float[ArrayLike, ""],
) -> State:
    """Reinsert each node. A walk ends once it is worse than its best stop by ``horizon``."""
    order = _shuffled(uniform[:, 2, 0], uniform[0, 2, 1] < 0.5, land, state)
    place = state.place.at[order].set(jnp.arange(len(order), dtype=state.place.dtype))
    shifts = temperature * jnp.log(-jnp.log(uniform[:, :2]))

    def turn(state: State, inputs: tuple) -> tuple[State, None]:
        return _reinsert(land, horizon, state, *inputs), None

    return lax.scan(turn, state._replace(place=place), (order, shifts, uniform[:, 2, 2]))[0]


def _shuffled(keys: Array, pull: Array, land: Landscape, state: State) -> Int[Array, " nodes"]:
    """Another order of the same DAG: by random keys, where a node pushes its descendants later.

    With ``pull`` it draws its ancestors earlier instead.
    """
    order = jnp.argsort(state.place).astype(jnp.int32)
    after = land.before.T.at[order[:, None], state.parents[order]].set(True, mode="drop")
    after, order = jnp.where(pull, after.T, after), jnp.where(pull, order[::-1], order)

    def push(keys: Array, node: Array) -> tuple[Array, None]:
        return keys.at[node].max(keys.max(where=after[node], initial=0)), None

    order = order[jnp.argsort(lax.scan(push, keys, order)[0][order], stable=True)]
    return jnp.where(pull, order[::-1], order)


class _Walk(NamedTuple):
    steps: Array
    family: Family
    #: The next link, its distance along the walk, and the change in the scores of those passed.
    other: Array
    ahead: Array
    passed: Array
    going: Array
    #: For each link passed: the other node, and its new parents and score.
    others: tuple[Array, Array, Array]


class _Stop(NamedTuple):
    value: Array
    later: Array
    steps: Array
    #: The distance of the last link passed and of the next, and the node's own family there.
    behind: Array
    ahead: Array
    parents: Array
    score: Array


def _reinsert(
    land: Landscape, horizon: ArrayLike, state: State, node: Array, shifts: Array, share: Array
) -> State:
    size, most = len(state.place), shifts.shape[1] - 1
    nodes, here = jnp.arange(size, dtype=jnp.int32), state.place[node]
    first = stepwise.family(land, node, state.parents[node])
    first, score = stepwise.settle(land, node, first, state.place < here)
    children, walls = (state.parents == node).any(1), land.before[node] | land.before[:, node]

    def walk(best: _Stop, later: Array) -> tuple[_Stop, tuple]:
        along = jnp.where(later, state.place, -state.place)

        def next_link(family: Family, reached: Array) -> tuple[Array, Array, Array]:
            wanted = children | (stepwise.ratios(land, node, family) < 1)
            linked = (walls | jnp.where(later, wanted, family.inside)) & (along > reached)
            distance = jnp.where(linked, along, jnp.inf)
            other = jnp.where(distance == distance.min(), nodes, size).min()
            return other, distance[other], linked[other] & ~walls[other]

        def step(carry: tuple[_Walk, _Stop]) -> tuple[_Walk, _Stop]:
            now, best = carry
            other, steps = now.other, now.steps + 1
            earlier = (state.place < state.place[other]) & (nodes != node)
            family, own = stepwise.settle(
                land, node, now.family, earlier | (nodes == other) & later
            )
            theirs = stepwise.family(land, other, state.parents[other])
            theirs, score = stepwise.settle(land, other, theirs, earlier | (nodes == node) & ~later)
            passed, row = now.passed + score - state.scores[other], (other, theirs.parents, score)
            others = jax.tree.map(lambda rows, one: rows.at[now.steps].set(one), now.others, row)
            other, ahead, going = next_link(family, now.ahead)
            value = own + passed + shifts[later.astype(jnp.int32), steps]
            stop = _Stop(value, later, steps, now.ahead, ahead, family.parents, own)
            best = jax.tree.map(partial(jnp.where, value < best.value), stop, best)
            going &= (own + passed < best.value + horizon) & (steps < most)
            return _Walk(steps, family, other, ahead, passed, going, others), best

        other, ahead, going = next_link(first, along[node])
        row = node, first.parents, score
        blank = jax.tree.map(lambda one: jnp.zeros((most, *one.shape), one.dtype), row)
        start = _Walk(jnp.int32(0), first, other, ahead, 0 * score, going, blank)
        last, best = lax.while_loop(lambda carry: carry[0].going, step, (start, best))
        return best, (last.others, ahead)

    stay = score + shifts[0, 0] - stepwise.TIE, jnp.array(True), jnp.int32(0), here, here
    best, (walks, nearest) = lax.scan(
        walk, _Stop(*stay, first.parents, score), jnp.array([False, True])
    )
    # Anywhere between two links will do, and a random place keeps the order changing.
    ends = jnp.where(best.later, 1, -1) * jnp.stack([best.behind, best.ahead])
    ends = jnp.where(best.steps > 0, ends, nearest * jnp.array([-1, 1]))
    ends = jnp.clip(ends, state.place.min() - 1, state.place.max() + 1)
    others, parents, scores = (part[best.later.astype(jnp.int32)] for part in walks)
    changed = jnp.append(jnp.where(jnp.arange(most) < best.steps, others, size), node)
    return State(
        state.place.at[node].set(ends[0] + share * (ends[1] - ends[0])),
        state.parents.at[changed].set(jnp.vstack([parents, best.parents]), mode="drop"),
        state.scores.at[changed].set(jnp.append(scores, best.score), mode="drop"),
    )
