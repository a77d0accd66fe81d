"""Scores of graphs without latents, which are sums of one regression for each node.

In float32, elimination in the correlation matrix loses as many digits as its condition number has.
So there each residual is formed anew from a square root of the matrix, where an error in the slopes
counts only to second order.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxcd_kernels.dag.acyclic import ancestors, bit_sets, first_members, is_acyclic, unpacked
from jaxcd_kernels.dag.regression import given_first
from jaxcd_kernels.linalg.batches import by_group, for_cpu, in_blocks, looked_up
from jaxcd_kernels.linalg.lanes import HIGHEST, combined, identity, invert, log_sum

# Families are regressed in groups of up to so many parents, or else all.
_WIDTHS = (2, 4, 7, 10, 20)
# Eliminations up to this many are unrolled, so that each works on a smaller matrix than the last.
_UNROLLED = 7
# The families in a block, and the numbers in a group's lanes: for one core, and for a GPU.
_BLOCK, _CELLS = (2**15, 2**24), (2**14, 2**22)


class Correlations(NamedTuple):
    """A correlation matrix, with what makes its regressions precise or fast.

    With experiments, nodes are regressed in different matrices, which are stacked.
    """

    matrix: Float[Array, "stacked nodes"]
    #: Rows whose inner products are the matrix. Without them, elimination alone is trusted.
    root: Float[Array, "stacked nodes"] | None = None
    #: The log-determinant of every subset, indexed by its bit set.
    table: Float[Array, " subsets"] | None = None
    #: The row at which each node's matrix starts.
    starts: Int[Array, " nodes"] | None = None

    def rows(self, child: Array, index: Array) -> Array:
        """The rows of the stack for these nodes, in the matrix of the child on the last axis."""
        if self.starts is None:
            return index
        return index + jnp.broadcast_to(_at(self.starts, child), index.shape)


class Terms(NamedTuple):
    """A family of l parents scores ``weight[l] log v + volume log|parents' matrix| + cost[l]``.

    Here v is the residual variance. To that come the node's ``base`` and each edge's price. The
    weights and costs are stacked as the matrices are.
    """

    weight: Float[Array, " stacked"]
    cost: Float[Array, " stacked"]
    base: Float[Array, " nodes"]
    volume: Float[Array, ""] | None = None
    prices: Float[Array, "nodes nodes"] | None = None


class Regressions(NamedTuple):
    """Each node on its parents."""

    log_variance: Float[Array, "batch nodes"]
    #: The log-determinant of the parents' correlations.
    log_volume: Float[Array, "batch nodes"]
    num_parents: Int[Array, "batch nodes"]
    acyclic: Bool[Array, " batch"]


def regressions(
    data: Correlations, adjacency: Bool[Array, "batch nodes nodes"], volumes: bool
) -> Regressions:
    """All the regressions of a block of graphs. Without ``volumes``, that field is meaningless."""
    sets, size = _parent_sets(adjacency), adjacency.shape[1]
    counts = jnp.bitwise_count(sets).sum(0, dtype=jnp.int32)
    if data.table is not None:
        own = jnp.uint32(1) << jnp.arange(size, dtype=jnp.uint32)[:, None]
        whole, volume = (
            data.table.at[one].get(mode="promise_in_bounds") for one in (sets[0] | own, sets[0])
        )
        variance = whole - volume
    else:
        work = _eliminated if data.root is None else _projected
        found = _by_width(
            lambda *families: jnp.stack(work(data, *families)[: 1 + volumes], axis=1),
            sets,
            counts,
            jnp.zeros(1 + volumes, data.matrix.dtype),
            1 if data.root is None else 2,
        )
        variance, volume = found[..., 0], found[..., -1]
    return Regressions(variance.T, volume.T, counts.T, is_acyclic(sets))


def deviances(
    adjacency: Bool[Array, "batch nodes nodes"], data: Correlations, shares: Float[Array, " nodes"]
) -> tuple[Float[Array, " batch"], Int[Array, " batch"]]:
    """Each graph's least deviance, which is infinite for a cycle, and its number of edges."""

    def block(adjacency: Array) -> tuple[Array, Array]:
        log_variance, _, counts, acyclic = regressions(data, adjacency, volumes=False)
        total = (log_variance * shares[None]).sum(1) + len(shares)
        return jnp.where(acyclic, total, jnp.inf), counts.sum(1)

    return in_blocks(block, adjacency, block_length(adjacency.shape[1]))


def local(
    data: Correlations, terms: Terms, adjacency: Bool[Array, "batch nodes nodes"]
) -> Float[Array, "batch nodes"]:
    """Each node's term, without its ``base``. All are infinite for a graph with a cycle."""

    def block(adjacency: Array) -> Array:
        found = regressions(data, adjacency, volumes=terms.volume is not None)
        log_variance, log_volume, counts, acyclic = found
        counts = data.rows(jnp.arange(counts.shape[1]), counts)
        values = _at(terms.weight, counts) * log_variance + _at(terms.cost, counts)
        if terms.volume is not None:
            values += terms.volume * log_volume
        if terms.prices is not None:
            values += jnp.where(adjacency, terms.prices[None], 0).sum(1)
        return jnp.where(acyclic[:, None], values, jnp.inf)

    return in_blocks(block, adjacency, block_length(adjacency.shape[1]))


def changes(
    data: Correlations, terms: Terms, adjacency: Bool[Array, "batch nodes nodes"]
) -> Float[Array, "batch nodes nodes"]:
    """The change from adding or removing each edge, by rank-one updates of its child's regression.

    It is infinite where that would make a cycle, and everywhere for a graph that has one.
    """
    size = adjacency.shape[1]

    def block(adjacency: Array) -> Array:
        sets = _parent_sets(adjacency)
        counts = jnp.bitwise_count(sets).sum(0, dtype=jnp.int32)
        blank = jnp.zeros(size, data.matrix.dtype)
        cells = size if data.root is None else size**2
        found = _by_width(partial(_toggled, data, terms), sets, counts, blank, cells)
        none = _toggled(data, terms, jnp.arange(size), jnp.full((1, size), size))
        found = jnp.where(counts[..., None] == 0, none[:, None], found).transpose(1, 2, 0)
        if terms.prices is not None:
            found += jnp.where(adjacency, -terms.prices[None], terms.prices[None])
        # Entry [i, j] is whether j is an ancestor of i, or i itself.
        closing = (
            unpacked(ancestors(sets), size).transpose(2, 1, 0) | jnp.eye(size, dtype=bool)[None]
        )
        return jnp.where(closing | ~is_acyclic(sets)[:, None, None], jnp.inf, found)

    return in_blocks(block, adjacency, max(1, block_length(size) // 8))


def soft(
    data: Correlations, terms: Terms, weights: Float[Array, "nodes nodes"]
) -> Float[Array, ""]:
    """The sum of the terms, without the bases, where each parent is seen through noise.

    An edge of weight w is a parent with the reliability w. So the score is smooth, and its
    gradient at 0 is the evidence for adding that edge.
    """
    size, dtype = len(weights), data.matrix.dtype
    eye, nodes = jnp.eye(size, dtype=dtype), jnp.arange(size)
    weights, matrices = weights * (1 - eye), _by_child(data, data.matrix, nodes)
    own = _at(data.matrix, data.rows(nodes, nodes)).T
    among = (matrices - eye[None]).transpose(1, 2, 0)
    inverse, log_volume = _inverted(eye[:, :, None] + weights[:, None] * among)
    slopes = (inverse * (weights * own)[None]).sum(1)
    if data.root is None:
        variance = 1 - (slopes * own).sum(0)
    else:
        pulls = own - (among * slopes[None]).sum(1)
        roots = _by_child(data, data.root, nodes).transpose(2, 1, 0)
        residuals = (roots * (eye - slopes)[None]).sum(1)
        variance = (residuals**2 + pulls**2 * weights * (1 - weights)).sum(0)
    counts, starts = weights.sum(0), data.rows(nodes, 0 * nodes) // size
    between = jax.vmap(jnp.interp, (0, None, 0))
    weight, cost = (
        between(counts, nodes.astype(dtype), part.reshape(-1, size)[starts])
        for part in (terms.weight, terms.cost)
    )
    total = (weight * jnp.log(variance) + cost).sum()
    total += 0 if terms.volume is None else terms.volume * log_volume.sum()
    return total + (0 if terms.prices is None else (terms.prices * weights).sum())


def block_length(num_nodes: int) -> int:
    """The graphs that are worked on together."""
    return max(1, _BLOCK[not for_cpu()] // num_nodes)


def _by_width(
    work: Callable[[Array, Array], Array],
    sets: UInt32[Array, "words nodes batch"],
    counts: Int[Array, "nodes batch"],
    blank: Array,
    cells: int,
) -> Array:
    """``work(children, parents)`` for each family that has parents, in groups of like size."""
    (size, batch), flat = counts.shape, sets.reshape(len(sets), -1)
    widths = [*(width for width in _WIDTHS if width < size - 2), max(size - 1, 1)]

    def of_width(width: int, families: Array) -> Array:
        own = flat.at[:, families].get(mode="promise_in_bounds")
        return work(families // batch, first_members(own, width))

    room = _CELLS[not for_cpu()] * (1 if cells < size else 4)
    works = [
        (
            partial(of_width, width),
            int(np.clip(room // max(width**2, cells), 4, -(-counts.size // 2) + 4)),
        )
        for width in widths
    ]
    group = (counts.ravel()[:, None] > jnp.array([0, *widths[:-1]])[None]).sum(
        1, dtype=jnp.int32
    ) - 1
    return by_group(group, works, blank).reshape(size, batch, *blank.shape)


def _block(
    data: Correlations, child: Int[Array, " lanes"], parents: Int[Array, "parents lanes"]
) -> Float[Array, "width width lanes"]:
    """The correlations of the parents and the child. One past the last is independent of all."""
    size = data.matrix.shape[1]
    family = jnp.minimum(jnp.concatenate([parents, child[None]]), size)
    rows = family
    if data.starts is not None:
        rows = jnp.where(family < size, data.rows(child, family), len(data.matrix))
    block = looked_up(
        jnp.pad(data.matrix, (0, 1)).ravel(), lambda row: row[None] * (size + 1) + family, rows
    )
    return jnp.where(identity(block) > 0, 1, block)


def _eliminated(data: Correlations, child: Array, parents: Array) -> tuple[Array, Array]:
    left = _block(data, child, parents)

    def step(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        left, volume = state
        return jnp.pad(given_first(left), ((0, 1), (0, 1), (0, 0))), volume + jnp.log(left[0, 0])

    if len(parents) > _UNROLLED:
        left, volume = lax.fori_loop(0, len(parents), step, (left, 0 * left[0, 0]))
    else:
        pivots = []
        for _ in parents:
            pivots.append(left[0, 0])
            left = given_first(left)
        volume = log_sum(jnp.stack(pivots))
    return jnp.log(left[0, 0]), volume


def _projected(data: Correlations, child: Array, parents: Array) -> tuple[Array, Array]:
    assert data.root is not None
    block = _block(data, child, parents)
    inverse, volume = invert(block[:-1, :-1])
    slopes = combined(inverse, block[:-1, -1:])
    own, roots = (_at(data.root, data.rows(child, nodes)) for nodes in (child, parents))
    residual = own - combined(slopes[:, :, None], roots)
    variance = jnp.einsum("ij,ij->i", residual, residual, precision=HIGHEST)
    return jnp.log(variance), volume


def _toggled(
    data: Correlations,
    terms: Terms,
    child: Int[Array, " lanes"],
    parents: Int[Array, "width lanes"],
) -> Float[Array, "lanes nodes"]:
    """The change in each family's term from adding or dropping each node, without its price."""
    size, block = data.matrix.shape[1], _block(data, child, parents)
    present, own, theirs = parents < size, data.rows(child, child), data.rows(child, parents)
    inverse = invert(block[:-1, :-1])[0] * present[:, None]
    weights = combined(inverse, block[:-1, -1:])[..., None]
    rows = _at(data.matrix, theirs)
    chosen = (parents[..., None] == jnp.arange(size)[None, None]).astype(rows.dtype)
    inside = combined(chosen, chosen) > 0
    # Each node is regressed on the parents, and a parent on the others.
    slopes = combined(inverse[..., None], jnp.where(inside[None], chosen, rows)[:, None])
    precision, weight = jnp.where(inside, combined(slopes, chosen), 1), combined(weights, chosen)
    if data.root is None:
        unexplained = jnp.where(inside, 1 / precision, 1 - combined(slopes, rows))
        variance = 1 - combined(weights, block[:-1, -1, :, None])
        cross = _at(data.matrix, own) - combined(weights, rows)
        gain = jnp.where(inside, weight**2 * unexplained, -(cross**2) / unexplained)
        log_ratio = jnp.log1p(gain / variance)
    else:
        slopes = jnp.where(inside[None], chosen - slopes / precision[None], slopes)
        roots = _at(data.root, theirs)
        residual = (_at(data.root, own) - combined(weights, roots)).T[..., None]
        others = _by_child(data, data.root, child).transpose(2, 0, 1) - combined(
            slopes[:, None], roots.swapaxes(1, 2)[..., None]
        )
        unexplained, variance = combined(others, others), combined(residual, residual)
        step = jnp.where(inside, -weight, combined(others, residual) / unexplained)
        left = residual - step[None] * others
        log_ratio = jnp.log(combined(left, left) / variance)

    count, sign = data.rows(child, present.sum(0))[:, None], jnp.where(inside, -1, 1)

    def moved(table: Array) -> tuple[Array, Array]:
        after = jnp.where(inside, _at(table, count - 1), _at(table, count + 1))
        return after, after - _at(table, count)

    weight, heavier = moved(terms.weight)
    change = weight * log_ratio + heavier * jnp.log(variance) + moved(terms.cost)[1]
    return change if terms.volume is None else change + terms.volume * sign * jnp.log(unexplained)


@jax.custom_jvp
def _inverted(matrix: Float[Array, "n n lanes"]) -> tuple[Array, Array]:
    return invert(matrix)


@_inverted.defjvp
def _inverted_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple, tuple]:
    # Differentiating the elimination would keep every one of its steps.
    inverse, log_determinant = _inverted(*primals)
    product = jnp.einsum("ijl,jkl->ikl", inverse, tangents[0], precision=HIGHEST)
    slope = -jnp.einsum("ijl,jkl->ikl", product, inverse, precision=HIGHEST)
    return (inverse, log_determinant), (slope, (inverse * tangents[0].swapaxes(0, 1)).sum((0, 1)))


def _by_child(data: Correlations, stack: Array, child: Array) -> Float[Array, "lanes nodes nodes"]:
    """Each child's own matrix from a stack, or the one that all share."""
    if data.starts is None:
        return stack[None]
    size = stack.shape[1]
    return _at(stack.reshape(-1, size, size), _at(data.starts, child) // size)


def _at(table: Array, index: Array) -> Array:
    return jnp.take(table, index, axis=0, mode="clip")


def _parent_sets(adjacency: Bool[Array, "batch nodes nodes"]) -> UInt32[Array, "words nodes batch"]:
    return bit_sets(adjacency.swapaxes(0, 1)).swapaxes(1, 2)
