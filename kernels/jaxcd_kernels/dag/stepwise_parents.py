"""Stepwise choice of one node's parents, by rank-one updates of its regression.

The updates are orthogonal. Those of an inverse lose so many digits on ill-conditioned data that a
search follows the rounding errors. Even so, errors grow when the same parents are dropped and added
many times, so a family serves for one walk only.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxcd_kernels.linalg.cholesky import with_inverse
from jaxcd_kernels.linalg.lanes import HIGHEST

#: A gain below this is rounding.
TIE = 1e-7


class Landscape(NamedTuple):
    """A family scores ``weight * log(residual variance)``, plus the price of each parent."""

    #: Correlation matrices, and the one in which each node is regressed.
    matrices: Float[Array, "tables nodes nodes"]
    table: Int[Array, " nodes"]
    weight: Float[Array, " nodes"]
    #: By child and then parent, ``exp(price / weight)``: 0 if required, infinite if forbidden.
    factors: Float[Array, "nodes nodes"]
    before: Bool[Array, "nodes nodes"]
    #: The most parents of each node.
    caps: Int[Array, " nodes"]


class Family(NamedTuple):
    """A node's regression. Parents sit in slots, and an empty slot holds the number of nodes."""

    parents: Int[Array, " width"]
    inside: Bool[Array, " nodes"]
    #: Each variable in an orthonormal basis of the parents; for a parent, minus its dual vector.
    whitened: Float[Array, "width nodes"]
    #: Given the parents, each variable's covariance with the node and its variance. For a parent
    #: they are its slope and minus its precision, so that one formula serves adding and dropping.
    cross: Float[Array, " nodes"]
    diagonal: Float[Array, " nodes"]


def family(land: Landscape, node: Int[Array, ""], parents: Int[Array, " width"]) -> Family:
    """The regression on these parents."""
    size = len(land.weight)
    present, index = parents < size, jnp.minimum(parents, size - 1)
    chosen = parents[:, None] == jnp.arange(size, dtype=jnp.int32)[None]
    inside = jnp.zeros(size, bool).at[parents].set(True, mode="drop")
    rows = land.matrices[land.table[node], index] * present[:, None]
    block = jnp.where(jnp.eye(len(index), dtype=bool), 1, rows[:, index] * present[None])
    rows = jnp.where(inside[None], -chosen.astype(rows.dtype), rows)
    whitened = jnp.matmul(with_inverse(block)[1], rows, precision=HIGHEST)
    own = land.matrices[land.table[node], node]
    cross = own * ~inside - jnp.matmul(whitened[:, node], whitened, precision=HIGHEST)
    return Family(parents, inside, whitened, cross, ~inside - (whitened**2).sum(0))


def ratios(land: Landscape, node: Int[Array, ""], now: Family) -> Float[Array, " nodes"]:
    """``exp(change / weight)`` for adding or dropping each node, which spares the logarithms."""
    left = 1 - now.cross**2 / (now.diagonal * now.cross[node])
    left = jnp.where(left > 0, left, 1)
    return jnp.where(now.inside, left / land.factors[node], left * land.factors[node])


def settle(
    land: Landscape, node: Int[Array, ""], first: Family, allowed: Bool[Array, " nodes"]
) -> tuple[Family, Float[Array, ""]]:
    """Drop the parents that are not allowed, and take the best step until none helps.

    The score that it also returns leaves out the prices of required parents.
    """
    size, width = len(allowed), len(first.parents)

    def best_step(now: Family) -> Array:
        room = (now.parents < size).sum() < jnp.minimum(land.caps[node], width)
        values = jnp.where(now.inside | room, ratios(land, node, now), 1)
        values = jnp.where(allowed, values, jnp.where(now.inside, -1, 1))
        helps = (values == values.min()) & (values < 1 - TIE / land.weight[node])
        return jnp.where(helps, jnp.arange(size, dtype=jnp.int32), size).min()

    def step(carry: tuple[Family, Array, Array]) -> tuple[Family, Array, Array]:
        now, count = _toggled(land, node, *carry[:2]), carry[2]
        # Rounding must not be able to keep the loop going.
        return now, jnp.where(count < 3 * width, best_step(now), size), count + 1

    start = first, best_step(first), jnp.int32(0)
    last = lax.while_loop(lambda carry: carry[1] < size, step, start)[0]
    factors = land.factors[node].at[last.parents].get(mode="fill", fill_value=1)
    paid = jnp.where(factors > 0, factors, 1).prod()
    return last, land.weight[node] * jnp.log(last.cross[node] * paid)


def _toggled(land: Landscape, node: Array, now: Family, chosen: Array) -> Family:
    """Add a parent by a Gram-Schmidt step, or drop one by a Householder reflection."""
    (width, size), leaving = now.whitened.shape, now.inside[chosen]
    own, column = land.matrices[land.table[node], chosen], now.whitened[:, chosen]
    scale = lax.rsqrt(jnp.abs(now.diagonal[chosen]))
    row = own * ~(now.inside | leaving) - jnp.matmul(column, now.whitened, precision=HIGHEST)
    row *= scale

    slot = jnp.argmax(now.parents == jnp.where(leaving, chosen, size))
    here, at = jnp.arange(width) == slot, jnp.arange(size) == chosen
    side = jnp.where(column[slot] > 0, -1, 1)
    down = jnp.where(leaving, column * scale / (1 + jnp.abs(column[slot]) * scale), here)
    across = row + leaving * side * now.whitened[slot]
    parents = jnp.where(here, jnp.where(leaving, size, chosen), now.parents)

    index, kept = jnp.minimum(parents, size - 1), ~(here & leaving)
    duals = now.whitened[:, index] + down[:, None] * across[index][None]
    fresh = -(duals * (own[index] * (parents < size))[None]).sum(1)
    fresh = jnp.where(leaving, fresh, -scale * here) * kept
    whitened = (now.whitened + down[:, None] * across[None]) * kept[:, None]
    sign, product = jnp.where(leaving, 1, -1), now.whitened[:, node] + down * across[node]
    return Family(
        parents,
        now.inside ^ at,
        jnp.where(at[None], fresh[:, None], whitened),
        jnp.where(
            at, leaving * own[node] - (product * fresh).sum(), now.cross + sign * row[node] * row
        ),
        jnp.where(at, leaving - (fresh**2).sum(), now.diagonal + sign * row**2),
    )
