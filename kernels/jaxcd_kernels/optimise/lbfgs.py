"""Preconditioned L-BFGS that advances many independent problems in step.

Each step evaluates the objective exactly once in every lane. The line search is part
of the state, so a lane that backtracks never makes the others wait.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt

from jaxcd_kernels.linalg.lanes import dot, transpose

_SUFFICIENT_DECREASE = 1e-4
# Parameters are on a standardised scale, where a longer move only leaves the basin.
_LONGEST_MOVE = 0.5


class Evaluation(NamedTuple):
    """An objective's value and gradient, and a positive guess at its Hessian's diagonal.

    ``note`` is the caller's own figure, kept for the best point.
    """

    value: Float[Array, " lanes"]
    gradient: Float[Array, "size lanes"]
    curvature: Float[Array, "size lanes"]
    note: Float[Array, " lanes"]
    #: The rounding error to expect of the value.
    rounding: Float[Array, " lanes"] | float = 0


class History(NamedTuple):
    """A ring of recent moves and gradient changes, as in Byrd, Nocedal and Schnabel (1994).

    It only steers the search, so single precision serves and halves the memory traffic.
    """

    moves: Float[Array, "memory size lanes"]
    changes: Float[Array, "memory size lanes"]
    #: The inverse of the triangle of each move's products with its own and later changes. An empty
    #: slot has a row and a column of zeros.
    inverse: Float[Array, "memory memory lanes"]
    #: Each move's product with its own change, and with the gradient.
    bends: Float[Array, "memory lanes"]
    slopes: Float[Array, "memory lanes"]
    newest: UInt[Array, ""]


class State(NamedTuple):
    """The best point of each lane so far, and the move to try next, with its slope."""

    position: Float[Array, "size lanes"]
    value: Float[Array, " lanes"]
    gradient: Float[Array, "size lanes"]
    note: Float[Array, " lanes"]
    move: Float[Array, "size lanes"]
    slope: Float[Array, " lanes"]
    history: History
    num_steps: Int[Array, " lanes"]
    done: Bool[Array, " lanes"]
    converged: Bool[Array, " lanes"]


def init(position: Float[Array, "size lanes"], *, memory: int) -> State:
    """A state whose first step evaluates ``position`` itself."""
    zeros = jnp.zeros_like(position, jnp.float32)
    ring = jnp.zeros((memory, *position.shape), jnp.float32)
    never = jnp.zeros(position.shape[1], bool)
    return State(
        position=position,
        value=jnp.full_like(position[0], jnp.inf),
        gradient=zeros,
        note=jnp.zeros_like(position[0]),
        move=zeros,
        slope=zeros[0],
        history=History(
            ring, ring, ring[:, :1].repeat(memory, 1), ring[:, 0], ring[:, 0], jnp.uint32(0)
        ),
        num_steps=never.astype(jnp.int32),
        done=never,
        converged=never,
    )


def restart(
    state: State,
    lanes: Bool[Array, " lanes"],
    position: Float[Array, "size lanes"],
    forget: Bool[Array, " lanes"],
) -> State:
    """Begin again from ``position`` in some lanes, and drop the history of those to ``forget``."""
    chosen = lanes[None]
    history = state.history
    return State(
        position=jnp.where(chosen, position, state.position),
        value=jnp.where(lanes, jnp.inf, state.value),
        gradient=jnp.where(chosen, 0, state.gradient),
        note=state.note,
        move=jnp.where(chosen, 0, state.move),
        slope=jnp.where(lanes, 0, state.slope),
        history=history._replace(inverse=jnp.where(forget[None, None], 0, history.inverse)),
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
    value, gradient, curvature, note, rounding = objective(trial)
    gradient, reach = gradient.astype(jnp.float32), 1 / curvature.astype(jnp.float32)
    slope, steepness = state.slope, dot(gradient, gradient * reach)
    # Where rounding hides a decrease, the slopes at both ends of the move still show it (Hager and
    # Zhang, 2005).
    hidden = (value <= state.value + rounding) & (dot(gradient, state.move) < -0.8 * slope)
    accept = (value <= state.value + _SUFFICIENT_DECREASE * slope) | hidden
    accept &= jnp.isfinite(value + steepness) & ~state.done

    gradient = jnp.where(accept[None], gradient, state.gradient)
    change = gradient - state.gradient
    bend = dot(state.move, change)
    convex = bend > -1e-3 * slope
    history = _remember(state.history, state.move, change, gradient, jnp.where(convex, bend, 0))
    scale = jnp.where(convex, bend / dot(change, change * reach), 0.7)
    direction = -_solve(history, gradient, scale[None] * reach)
    promised = -dot(gradient, direction)

    # Where the objective bent downwards the model underestimates the step: go further.
    stretch = jnp.where(convex, 1, jnp.maximum(1, -2 * slope / promised))
    stretch = jnp.minimum(stretch, _LONGEST_MOVE / jnp.abs(direction).max(0))
    parabola = jnp.nan_to_num(-slope / (2 * (value - state.value - slope)))
    shrink = jnp.clip(parabola, 0.1, 0.5).astype(jnp.float32)

    flat = accept & (promised < tolerance) & (steepness < tolerance)
    # Rounding hides any smaller decrease, so a stalled lane is judged more leniently.
    stalled = ~state.done & ~accept & ~(-slope > 1e-2 * tolerance)
    num_steps = state.num_steps + ~state.done
    return State(
        position=jnp.where(accept[None], trial, state.position),
        value=jnp.where(accept, value, state.value),
        gradient=gradient,
        note=jnp.where(accept, note, state.note),
        move=jnp.where(accept[None], stretch[None] * direction, shrink[None] * state.move),
        slope=jnp.where(accept, -stretch * promised, shrink * slope),
        history=history,
        num_steps=num_steps,
        done=state.done | flat | stalled | (num_steps >= max_steps),
        converged=state.converged
        | flat
        | (stalled & jnp.isfinite(value) & (steepness < 1e3 * tolerance)),
    )


def _remember(
    history: History, move: Array, change: Array, gradient: Array, bend: Array
) -> History:
    """Replace the oldest pair. A bend of zero leaves its slot empty."""
    slot = (history.newest + 1) % len(history.bends)
    moves, changes = (
        lax.dynamic_update_index_in_dim(ring, entry, slot, 0)
        for ring, entry in zip(history, (move, change), strict=False)
    )
    here = (jnp.arange(len(moves), dtype=slot.dtype) == slot)[:, None]
    slopes = dot(transpose(moves), gradient[:, None])
    kept = jnp.where(here[:, None] | here[None], 0, history.inverse)
    column = jnp.where(here, 1, -dot(transpose(kept), (slopes - history.slopes)[:, None]))
    inverse = jnp.where(
        here[None], jnp.where(bend[None] > 0, column / bend[None], 0)[:, None], kept
    )
    return History(
        moves, changes, inverse, jnp.where(here, bend[None], history.bends), slopes, slot
    )


def _solve(history: History, gradient: Array, diagonal: Array) -> Array:
    """Apply the inverse Hessian estimate, in four passes over the history whatever its length."""
    moves, changes, inverse, bends, slopes, _ = history
    first = dot(transpose(inverse), slopes[:, None])
    vector = diagonal * (gradient - dot(first[:, None], changes))
    rest = bends * first - dot(transpose(changes), vector[:, None])
    return vector + dot(dot(inverse, rest[:, None])[:, None], moves)
