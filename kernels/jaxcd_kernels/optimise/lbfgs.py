"""Preconditioned L-BFGS that advances many independent problems in step.

Each step evaluates the objective exactly once in every lane. The line search is part
of the state, so a lane that backtracks never makes the others wait.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt

from jaxcd_kernels.linalg.lanes import dot

_SUFFICIENT_DECREASE = 1e-4
# Parameters are on a standardised scale, where a longer move only leaves the basin.
_LONGEST_MOVE = 0.5


class Evaluation(NamedTuple):
    """An objective's value and gradient, and a positive guess at its Hessian's diagonal.

    ``notes`` are the caller's own figures, kept for the best point.
    """

    value: Float[Array, " lanes"]
    gradient: Float[Array, "size lanes"]
    curvature: Float[Array, "size lanes"]
    notes: Float[Array, "notes lanes"]


class History(NamedTuple):
    """A ring of recent moves and gradient changes. A zero weight marks an empty slot.

    It only steers the search, so single precision serves and halves the memory traffic.
    """

    moves: Float[Array, "memory size lanes"]
    changes: Float[Array, "memory size lanes"]
    weights: Float[Array, "memory lanes"]
    newest: UInt[Array, ""]


class State(NamedTuple):
    """The best point of each lane so far, and the move to try next."""

    position: Float[Array, "size lanes"]
    value: Float[Array, " lanes"]
    gradient: Float[Array, "size lanes"]
    notes: Float[Array, "notes lanes"]
    move: Float[Array, "size lanes"]
    history: History
    num_steps: Int[Array, " lanes"]
    done: Bool[Array, " lanes"]
    converged: Bool[Array, " lanes"]


def init(position: Float[Array, "size lanes"], *, memory: int, num_notes: int) -> State:
    """A state whose first step evaluates ``position`` itself."""
    zeros = jnp.zeros_like(position)
    ring = jnp.zeros((memory, *position.shape), jnp.float32)
    never = jnp.zeros(position.shape[1], bool)
    return State(
        position=position,
        value=jnp.full_like(position[0], jnp.inf),
        gradient=zeros,
        notes=jnp.zeros_like(position, shape=(num_notes, position.shape[1])),
        move=zeros,
        history=History(ring, ring, ring[:, 0], jnp.uint32(0)),
        num_steps=never.astype(jnp.int32),
        done=never,
        converged=never,
    )


def restart(
    state: State, lanes: Bool[Array, " lanes"], position: Float[Array, "size lanes"]
) -> State:
    """Begin afresh from ``position`` in the chosen lanes."""
    chosen = lanes[None]
    history = state.history
    return State(
        position=jnp.where(chosen, position, state.position),
        value=jnp.where(lanes, jnp.inf, state.value),
        gradient=jnp.where(chosen, 0, state.gradient),
        notes=state.notes,
        move=jnp.where(chosen, 0, state.move),
        history=history._replace(weights=jnp.where(chosen, 0, history.weights)),
        num_steps=jnp.where(lanes, 0, state.num_steps),
        done=state.done & ~lanes,
        converged=state.converged & ~lanes,
    )


def step(
    objective: Callable[[Array], Evaluation],
    state: State,
    tolerance: Float[Array, " lanes"],
    max_steps: Int[Array, " lanes"],
) -> State:
    """Try each lane's move: accept it and plan the next, or shorten it.

    A lane has converged when neither the quasi-Newton nor the diagonal model promises
    a decrease above ``tolerance``. A value that is not finite is a rejection.
    """
    trial = state.position + state.move
    value, gradient, curvature, notes = objective(trial)
    slope = (state.gradient * state.move).sum(0)
    steepness = (gradient * gradient / curvature).sum(0)
    accept = (value <= state.value + _SUFFICIENT_DECREASE * slope) & jnp.isfinite(value + steepness)
    accept &= ~state.done

    change = jnp.where(accept[None], gradient - state.gradient, 0)
    bend = (state.move * change).sum(0)
    convex = bend > -1e-3 * slope
    history = _remember(state.history, state.move, change, jnp.where(convex, 1 / bend, 0))
    scale = jnp.where(convex, bend / (change * change / curvature).sum(0), 0.7)
    direction = -_solve(history, gradient, scale[None] / curvature)
    promised = -(gradient * direction).sum(0)

    # Where the objective bent downwards the model underestimates the step: go further.
    stretch = jnp.where(convex, 1, jnp.maximum(1, -2 * slope / promised))
    stretch = jnp.minimum(stretch, _LONGEST_MOVE / jnp.abs(direction).max(0))
    parabola = jnp.nan_to_num(-slope / (2 * (value - state.value - slope)))
    shrink = jnp.clip(parabola, 0.1, 0.5)

    flat = accept & (promised < tolerance) & (steepness < tolerance)
    # Rounding hides any smaller decrease, so a stalled lane is judged more leniently.
    stalled = ~state.done & ~accept & ~(-slope > 1e-2 * tolerance)
    num_steps = state.num_steps + ~state.done
    return State(
        position=jnp.where(accept[None], trial, state.position),
        value=jnp.where(accept, value, state.value),
        gradient=jnp.where(accept[None], gradient, state.gradient),
        notes=jnp.where(accept[None], notes, state.notes),
        move=jnp.where(accept[None], stretch[None] * direction, shrink[None] * state.move),
        history=history,
        num_steps=num_steps,
        done=state.done | flat | stalled | (num_steps >= max_steps),
        converged=state.converged
        | flat
        | (stalled & jnp.isfinite(value) & (steepness < 1e3 * tolerance)),
    )


def _remember(history: History, move: Array, change: Array, weight: Array) -> History:
    slot = (history.newest + 1) % len(history.weights)
    moves, changes, weights = (
        lax.dynamic_update_index_in_dim(ring, entry.astype(ring.dtype), slot, 0)
        for ring, entry in zip(history, (move, change, weight), strict=False)
    )
    return History(moves, changes, weights, slot)


def _solve(history: History, gradient: Array, diagonal: Array) -> Array:
    """Apply the inverse Hessian estimate by the two-loop recursion (Nocedal, 1980)."""
    memory = len(history.weights)
    slots = (history.newest + 1 + jnp.arange(memory, dtype=jnp.uint32)) % memory

    def backward(vector: Array, slot: Array) -> tuple[Array, Array]:
        alpha = history.weights[slot] * dot(history.moves[slot], vector)
        return vector - alpha[None] * history.changes[slot], alpha

    def forward(vector: Array, entry: tuple[Array, Array]) -> tuple[Array, None]:
        slot, alpha = entry
        beta = history.weights[slot] * dot(history.changes[slot], vector)
        return vector + (alpha - beta)[None] * history.moves[slot], None

    vector, alphas = lax.scan(backward, gradient.astype(jnp.float32), slots, reverse=True)
    vector, _ = lax.scan(forward, vector * diagonal.astype(jnp.float32), (slots, alphas))
    return vector.astype(gradient.dtype)
