"""Sets of nodes as bits, and a cycle check on them."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Int, UInt32

_WORD = 32


def as_edges(matrix: ArrayLike) -> tuple[Bool[Array, "*batch nodes nodes"], Bool[Array, "*batch"]]:
    """Matrices as booleans, and whether each held nothing but 0 and 1."""
    edges = (matrix := jnp.asarray(matrix)).astype(bool)
    if matrix.dtype == bool:
        return edges, jnp.ones(matrix.shape[:-2], bool)
    return edges, (matrix == edges).all((-2, -1))


def bit_sets(members: Bool[Array, "nodes *rest"]) -> UInt32[Array, "words *rest"]:
    """Pack the first axis into words: node i is bit ``i % 32`` of word ``i // 32``."""
    shift = jnp.arange(len(members), dtype=jnp.uint32) % _WORD
    bits = members.astype(jnp.uint32) << shift.reshape(-1, *[1] * (members.ndim - 1))
    return jnp.stack(
        [bits[low : low + _WORD].sum(0, dtype=jnp.uint32) for low in range(0, len(bits), _WORD)]
    )


def first_members(sets: UInt32[Array, "words lanes"], count: int) -> Int[Array, "count lanes"]:
    """The lowest members of each set. Where they run out, the entries are past every node."""
    offsets = _WORD * jnp.arange(len(sets), dtype=jnp.int32)[:, None]

    def pop(left: Array, _: None) -> tuple[Array, Array]:
        below = lax.population_count(~left & (left - 1)).astype(jnp.int32)
        places = jnp.where(left != 0, offsets + below, _WORD * len(sets))
        first = places.min(0)
        return jnp.where(places == first[None], left & (left - 1), left), first

    return lax.scan(pop, sets, length=count)[1]


def is_acyclic(parents: UInt32[Array, "words nodes *batch"]) -> Bool[Array, "*batch"]:
    """Whether removing the nodes without parents, over and over, empties each graph."""

    def peel(state: tuple[Array, Array]) -> tuple[Array, Array]:
        left = state[0]
        return bit_sets(((parents & left[:, None]) != 0).any(0)), left

    everything = bit_sets(jnp.ones(parents.shape[1:], bool))
    left, _ = lax.while_loop(
        lambda state: (state[0] != state[1]).any(), peel, (everything, 0 * everything)
    )
    return (left == 0).all(0)


def unpacked(sets: UInt32[Array, "words *rest"], size: int) -> Bool[Array, "nodes *rest"]:
    """The inverse of ``bit_sets``."""
    node = jnp.arange(size, dtype=jnp.uint32)
    return sets[node // _WORD] >> (node % _WORD).reshape(-1, *[1] * (sets.ndim - 1)) & 1 == 1


def ancestors(parents: UInt32[Array, "words nodes batch"]) -> UInt32[Array, "words nodes batch"]:
    """Each node's ancestors, by Warshall's algorithm."""

    def through(node: Array, known: Array) -> Array:
        has = known[node // _WORD] >> (node % _WORD) & 1
        return known | has[None] * known[:, node][:, None]

    return lax.fori_loop(jnp.uint32(0), jnp.uint32(parents.shape[1]), through, parents)
