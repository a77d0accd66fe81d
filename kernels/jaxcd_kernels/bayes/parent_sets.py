"""One node and its parents, with the weights and the noise variance integrated out.

With the Gram matrix G, the prior variances V of the weights over the parents P, and
``A = G[P, P] + inverse(V)``, the log marginal likelihood is, up to a constant,
``-log|V| / 2 - log|A| / 2 - shape * log(rate + R / 2)``, where R is the ridge residual
``G[j, j] - G[j, P] inverse(A) G[P, j]``. Parents sit in a fixed number of *slots*.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxcd_kernels.linalg.cholesky import of_padded


class Evidence(NamedTuple):
    """What the graph's moves condition on."""

    #: Gram matrices, and the one of the rows in which no experiment set each node.
    grams: Float[Array, "tables nodes nodes"]
    table: Int[Array, " nodes"]
    #: The prior's shape for a noise variance, plus half of those rows; and the prior's rate.
    shapes: Float[Array, " nodes"]
    rate: Float[Array, ""]
    #: The prior log odds of each edge: infinite where it is required or forbidden.
    log_odds: Float[Array, "nodes nodes"]
    #: The prior probability of an edge into each node, whatever the rules.
    chances: Float[Array, " nodes"]

    def products(self, node: Array, *index: Array) -> Array:
        """Some entries or rows of a node's Gram matrix."""
        return (
            self.grams[0][index] if len(self.grams) == 1 else self.grams[self.table[node], *index]
        )


def slots(members: Bool[Array, " nodes"], width: int) -> Int[Array, " width"]:
    """The first members' positions. An empty slot holds the number of nodes."""
    counts = jnp.cumsum(members, dtype=jnp.int32)
    return (counts[None] <= jnp.arange(width, dtype=jnp.int32)[:, None]).sum(1, dtype=jnp.int32)


def padded(
    block: Float[Array, "size size"], present: Bool[Array, " size"], ridge: Float[Array, " size"]
) -> Float[Array, "size size"]:
    """The present part of a block plus a ridge, and the identity elsewhere."""
    return block * (present[:, None] & present[None]) + jnp.diag(jnp.where(present, ridge, 1))


def system(
    evidence: Evidence,
    block: Float[Array, "slots+1 slots+1"],
    present: Bool[Array, " slots"],
    prior: Float[Array, " slots"],
) -> Float[Array, "slots+1 slots+1"]:
    """A, bordered by the block's last variable. Its factor ends in the root of ``2 rate + R``."""
    return padded(block, jnp.append(present, True), jnp.append(1 / prior, 2 * evidence.rate))


def log_marginal(
    shape: Float[Array, ""],
    factor: Float[Array, "slots+1 slots+1"],
    present: Bool[Array, " slots"],
    prior: Float[Array, " slots"],
) -> Float[Array, ""]:
    """A family's score, from the Cholesky factor of its ``system``."""
    logs = jnp.log(jnp.diag(factor) ** 2 * jnp.append(jnp.where(present, prior, 1), 1))
    return -0.5 * logs[:-1].sum() - shape * logs[-1]


class Family(NamedTuple):
    """A node's regression on its parents."""

    positions: Int[Array, " width"]
    #: The factor of its ``system``, and the inverse of A's factor.
    factor: Float[Array, "width+1 width+1"]
    root: Float[Array, "width width"]
    score: Float[Array, ""]


def family(
    evidence: Evidence,
    node: Int[Array, ""],
    parents: Bool[Array, " nodes"],
    prior: Float[Array, " nodes"],
    width: int,
) -> Family:
    """Put a node's parents in slots, and integrate out their weights."""
    index = slots(parents, width)
    both, present = jnp.append(index, node), index < len(parents)
    block = evidence.products(node, both[:, None], both[None])
    factor, root = of_padded(system(evidence, block, present, prior[index]), present.sum(), 1)
    score = log_marginal(evidence.shapes[node], factor, present, prior[index])
    return Family(index, factor, root[:-1, :-1] * present[None], score)


class _Scan(NamedTuple):
    start: Array
    held: Array
    inverse: Array
    #: Given the parents: each variable's product with the node, and with itself.
    cross: Array
    square: Array


def gibbs_scan(
    evidence: Evidence,
    node: Int[Array, ""],
    parents: Bool[Array, " nodes"],
    prior: Float[Array, " nodes"],
    earlier: Bool[Array, " nodes"],
    logistic: Float[Array, " nodes"],
    width: int,
) -> Bool[Array, " nodes"]:
    """Redraw each of a node's possible parents in turn from its full conditional.

    Most draws change nothing, so all are made at once and the scan jumps to the first that
    does, at the cost of one rank-one update. ``logistic`` holds a standard logistic for each.
    """
    gram, nodes = partial(evidence.products, node), jnp.arange(len(parents), dtype=jnp.int32)
    threshold = jnp.where(earlier, logistic - evidence.log_odds[:, node], jnp.inf)

    def advance(scan: _Scan) -> _Scan:
        filled = scan.held < len(nodes)
        slopes = (scan.inverse * gram(node, scan.held)[None]).sum(1)
        pivots = jnp.where(filled, jnp.diag(scan.inverse), 1)
        inside = jnp.zeros_like(parents).at[scan.held].set(True, mode="drop")
        # For a parent and for a stranger alike: its part of A, and what it explains.
        schur = (scan.square + 1 / prior).at[scan.held].set(1 / pivots, mode="drop")
        explained = (scan.cross**2 / schur).at[scan.held].set(slopes**2 / pivots, mode="drop")
        without = 2 * evidence.rate + scan.cross[node] + jnp.where(inside, explained, 0)
        gain = -0.5 * jnp.log(prior * schur) - evidence.shapes[node] * jnp.log1p(
            -explained / without
        )
        changes = jnp.where(inside, gain < threshold, (gain > threshold) & ~filled.all())
        chosen = jnp.where(changes & (nodes >= scan.start), nodes, len(nodes)).min()
        moved, leaving = chosen < len(nodes), inside[chosen]

        slot = jnp.arange(width) == jnp.argmax(scan.held == jnp.where(leaving, chosen, len(nodes)))
        index = jnp.where(slot & moved, chosen, scan.held)
        probe = jnp.where(leaving, slot, gram(chosen, scan.held))
        direction = (scan.inverse * probe[None]).sum(1) - (slot & ~leaving)
        weight = jnp.where(moved, jnp.where(leaving, -schur[chosen], 1 / schur[chosen]), 0)
        effect = (direction[:, None] * gram(index)).sum(0)
        kept = ~(slot & leaving & moved)
        inverse = scan.inverse + weight * jnp.outer(direction, direction)
        return _Scan(
            chosen + 1,
            jnp.where(kept, index, len(nodes)),
            inverse * (kept[:, None] & kept[None]),
            scan.cross - weight * effect * effect[node],
            scan.square - weight * effect**2,
        )

    index, _, root, _ = family(evidence, node, parents, prior, width)

    def given(slot: Array, scan: _Scan) -> _Scan:
        whitened = (root[slot][:, None] * gram(index)).sum(0)
        return scan._replace(
            inverse=scan.inverse + jnp.outer(root[slot], root[slot]),
            cross=scan.cross - whitened * whitened[node],
            square=scan.square - whitened**2,
        )

    # A matrix product would be a call of a library, which stops XLA from fusing the whole scan.
    first = _Scan(jnp.int32(0), index, 0 * root, gram(node), gram(nodes, nodes))
    first = lax.fori_loop(0, (index < len(nodes)).sum(), given, first)
    last = lax.while_loop(lambda scan: scan.start < len(nodes), advance, first)
    return jnp.zeros_like(parents).at[last.held].set(True, mode="drop")
