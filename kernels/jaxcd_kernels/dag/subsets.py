"""The steps of exact search without latents (Silander and Myllymaki, 2006).

A set of variables is an integer with bit i for variable i, and indexes a table. A table that
belongs to one variable leaves that variable's bit out, and so is half as long.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

# The bits that one pass over a table deals with. Eight entries fill a vector register.
_BITS_PER_PASS = 3


def best_within(
    table: Float[Array, " subsets"],
    node: Int[Array, ""],
    required: Int[Array, ""],
    allowed: Int[Array, ""],
    num_samples: ArrayLike,
    prices: Float[ArrayLike, " #others"],
) -> Float[Array, " half"]:
    """For each set, a node's least ``n log(residual variance)`` plus prices of parents in it.

    ``table`` is that of ``subset_log_determinants``, and ``prices`` leaves the node itself out.
    """
    index = jnp.arange(len(table) // 2, dtype=jnp.int32)
    parents = (index >> node << (node + 1)) | (index & ((1 << node) - 1))
    scores = num_samples * (table[parents | 1 << node] - table[parents])
    others = len(scores).bit_length() - 1
    low, high = map(_subset_sums, jnp.split(jnp.broadcast_to(prices, others), [others // 2]))
    scores += (high[:, None] + low[None]).ravel()
    scores = jnp.where((required & ~parents | parents & ~allowed) == 0, scores, jnp.inf)
    passes, rest = divmod(others, _BITS_PER_PASS)
    if passes:
        scores = lax.fori_loop(0, passes, lambda _, part: _minima(part, _BITS_PER_PASS), scores)
    return _minima(scores, rest)


def best_sinks(
    best: Float[Array, " subsets"],
    within: Sequence[Float[Array, " half"]],
    before: Int[Array, " nodes"],
    sets: Int[Array, " batch"],
) -> tuple[Float[Array, " batch"], Int[Array, " batch"]]:
    """The score of the best DAG on each set, and a last node of it.

    ``best`` must hold that score for all smaller sets, ``within`` each node's ``best_within``, and
    ``before`` the set that must precede each node.
    """
    least, sinks = jnp.full(len(sets), jnp.inf, best.dtype), jnp.zeros(len(sets), jnp.int8)
    for node, scores in enumerate(within):
        possible = (sets >> node & 1 == 1) & (before[node] & ~sets == 0)
        rest = jnp.where(possible, sets ^ (1 << node), 0)
        value = best[rest] + scores[place_of(rest, node)]
        lower = possible & (value < least)
        least, sinks = jnp.where(lower, value, least), jnp.where(lower, node, sinks)
    return least, sinks


def place_of(sets: Any, node: int) -> Any:
    """The place of sets that lack a node in that node's table."""
    return (sets >> (node + 1) << node) | (sets & ((1 << node) - 1))


def _subset_sums(values: Array) -> Array:
    members = jnp.arange(2 ** len(values))[:, None] >> jnp.arange(len(values))[None] & 1
    return (members * values[None]).sum(1)


def _minima(scores: Array, num_bits: int) -> Array:
    """Take the least over subsets of the highest bits, and rotate those to the lowest places.

    Every pass thus has one shape, and a whole turn restores the order.
    """
    rows, sets = scores.reshape(2**num_bits, -1, 1), jnp.arange(2**num_bits)[None]
    least = jnp.broadcast_to(rows[0], (rows.shape[1], len(rows)))
    for subset in range(1, len(rows)):
        least = jnp.where((sets & subset == subset) & (rows[subset] < least), rows[subset], least)
    return least.ravel()
