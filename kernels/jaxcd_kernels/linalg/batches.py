"""Ways through a batch inside one compiled program: by blocks, by groups, and under ``vmap``."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Int


def for_cpu() -> bool:
    """Whether the program being traced is meant for a CPU, whose cache wants small pieces."""
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def flattened(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """``function(shared, rows)``, to which ``vmap`` over the rows hands one longer batch.

    No row then waits in step with the slowest, as it would in a vectorised loop.
    """
    wrapped = custom_vmap(function)

    @wrapped.def_vmap
    def _(size: int, batched: list[Any], shared: Any, rows: Any) -> tuple[Any, Any]:
        rows = jax.tree.map(
            lambda part, mapped: part if mapped else jnp.broadcast_to(part, (size, *part.shape)),
            rows,
            batched[1],
        )
        if any(jax.tree.leaves(batched[0])) or not size:
            axes = jax.tree.map(lambda mapped: 0 if mapped else None, batched[0])
            found = jax.vmap(function, (axes, 0))(shared, rows)
        else:
            found = wrapped(
                shared,
                jax.tree.map(partial(lax.collapse, start_dimension=0, stop_dimension=2), rows),
            )
            found = jax.tree.map(lambda part: part.reshape(size, -1, *part.shape[1:]), found)
        return found, jax.tree.map(lambda _: True, found)

    return wrapped


def in_blocks(function: Callable[[Any], Any], rows: Any, most: int) -> Any:
    """Apply a function of rows to ``most`` at a time. The last block overlaps the one before it."""
    count = len(jax.tree.leaves(rows)[0])
    if count <= most:
        return function(rows)
    length = -(-count // (blocks := -(-count // most)))

    def block(index: Array) -> tuple[Array, Any]:
        low = jnp.minimum(index * length, count - length)
        return low, function(
            jax.tree.map(lambda part: lax.dynamic_slice_in_dim(part, low, length), rows)
        )

    def fill(index: Array, results: Any) -> Any:
        low, found = block(index)
        return jax.tree.map(
            partial(lax.dynamic_update_slice_in_dim, start_index=low, axis=0), results, found
        )

    shapes = jax.eval_shape(block, jnp.int32(0))[1]
    blank = jax.tree.map(lambda part: jnp.zeros((count, *part.shape[1:]), part.dtype), shapes)
    return lax.fori_loop(jnp.int32(0), jnp.int32(blocks), fill, blank)


def by_group(
    group: Int[Array, " items"], works: Sequence[tuple[Callable[[Array], Array], int]], blank: Array
) -> Array:
    """A result for each item, from its group's function, or ``blank`` if it is in no group.

    Each of ``works`` is a function of items' numbers, and how many it takes at a time. The cost
    follows the items that each group has, although shapes are fixed.
    """
    count, spare = len(group), max(lanes for _, lanes in works)
    place, sizes = _sorted_places(group, len(works))
    place, starts = jnp.where(place < 0, count + spare, place), sizes.cumsum() - sizes
    numbers = jnp.arange(count, dtype=jnp.int32)
    order = jnp.zeros(count + spare, jnp.int32).at[place].set(numbers, mode="drop")
    results = jnp.broadcast_to(blank[None], (count + spare + 1, *blank.shape))
    for (work, lanes), start, size in zip(works, starts.astype(jnp.int32), sizes, strict=True):

        def fill(
            index: Array, results: Array, work: Any = work, lanes: int = lanes, start: Array = start
        ) -> Array:
            # What runs past a group's end is written over by the next.
            low = start + index * lanes
            found = work(lax.dynamic_slice_in_dim(order, low, lanes))
            return lax.dynamic_update_slice_in_dim(results, found, low, 0)

        results = lax.fori_loop(jnp.int32(0), -(-size // lanes), fill, results)
    return results.at[place].get(mode="promise_in_bounds")


def _sorted_places(group: Array, num_groups: int) -> tuple[Array, Array]:
    """Each item's place once the groups are side by side, or -1, and the groups' sizes.

    A running count is slow, so items are counted 32 at a time, as the bits of a word.
    """
    count, bits = len(group), jnp.arange(32, dtype=jnp.uint32)
    folded = jnp.pad(group, (0, -count % 32), constant_values=-1).reshape(32, -1)
    labels = jnp.arange(num_groups, dtype=group.dtype)[:, None]
    members = (folded[:, None] == labels[None]).astype(jnp.uint32)
    words = (members << bits[:, None, None]).sum(0, dtype=jnp.uint32)
    counts = lax.population_count(words).astype(jnp.int32)
    ends = counts.cumsum(dtype=jnp.int32).reshape(counts.shape)

    def places(row: tuple[Array, Array]) -> Array:
        later = lax.population_count(words >> row[1]).astype(jnp.int32)
        return jnp.where(row[0][None] == labels, ends - later, -1).max(0)

    return _stored(places, (folded, bits)).ravel()[:count], counts.sum(1, dtype=jnp.int32)


def looked_up(table: Array, places: Callable[[Array], Array], rows: Array) -> Array:
    """The table's entries at the places that each row gives, which must lie within it."""
    return table.at[_stored(places, rows)].get(
        mode="promise_in_bounds", wrap_negative_indices=False
    )


def _stored(function: Callable[[Any], Array], rows: Any) -> Array:
    """Map over rows. On a CPU a loop keeps XLA from redoing the work inside a scalar lookup."""
    return lax.map(function, rows) if for_cpu() else jax.vmap(function)(rows)


def each[Result](function: Callable[..., Result], *batches: Array) -> Result:
    """``vmap``, but on a CPU a loop, in which no item waits for another's inner loops."""
    return lax.platform_dependent(
        cpu=lambda: lax.map(lambda items: function(*items), batches),
        default=lambda: jax.vmap(function)(*batches),
    )
