"""Starting points for the optimiser, drawn from the data.

A start stands each latent in for a weighted sum of the measured variables below it, and
reads the parameters off the correlations of those sums. The starts are numbered, the most
useful first, and each kind aims at a kind of optimum that wrong models have:

- start 0 takes each latent's own first factor, which is right for a good model. Twins, which have
  the same children, take the next factors, since two equal latents are a saddle point;
- *anchored* starts turn every latent towards one measured variable, since a mixed cluster
  can side with any of the factors that it mixes;
- *shared* starts make all latents one factor, since a weak cluster may do best by joining
  the others, where its own factor would shrink to a single variable;
- *random* starts cover the rest;
- a variable with several latent parents may load on their *difference*, at an optimum where
  they nearly coincide. Later starts push such variables that way, in random directions.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxcd_kernels.linalg.lanes import (
    identity,
    matmul,
    path_sums,
    row_dot,
    shared_matmul,
    summed,
    transpose,
)
from jaxcd_kernels.sem.layout import Layout, Parameters, Structure, core_effects, pack, structure
from jaxcd_kernels.sem.objectives import Sample

NUM_STARTS = 64
_SHRINK = 0.95
_SHARED_PART = 0.8
_NUM_ANCHORS = 12
# After start 0 the kinds repeat: anchored, anchored, shared, random.
_CYCLE, _SHARED = 4, 3


class Seeds(NamedTuple):
    """What the starts share across graphs."""

    proxies: Float[Array, "measured latents starts"]
    contrasts: Float[Array, "measured latents starts"]
    latent_noise: Float[Array, "latents starts"]


def seeds(layout: Layout, sample: Sample) -> Seeds:
    """Prepare every start."""
    correlation, precision = sample
    # Latents lead the draw, so padding a graph with more of them changes none of its starts.
    shape = (layout.num_latents, 3, NUM_STARTS, layout.num_measured)
    draws = np.random.default_rng(0).normal(size=shape).astype(correlation.dtype)
    jitter, contrasts, spread = draws.transpose(1, 3, 0, 2)
    # Variables take their draws by rank, so that their order changes no start.
    rank = jnp.argsort(jnp.argsort(precision))
    jitter, contrasts = jnp.asarray(jitter)[rank], jnp.asarray(contrasts)[rank]

    def next_anchor(left: Array, _: None) -> tuple[Array, Array]:
        # The variable with the most common variance that earlier anchors do not explain.
        anchor = jnp.argmax(jnp.diag(left) * precision)
        column = left[anchor]
        return left - jnp.outer(column, column) / column[anchor], correlation[anchor]

    num_anchors = min(_NUM_ANCHORS, layout.num_measured)
    anchors = lax.scan(next_anchor, correlation, length=num_anchors)[1].T
    number = np.arange(NUM_STARTS)
    turn, kind = np.divmod(number, _CYCLE)
    anchored = anchors[:, (2 * turn + kind) % num_anchors] ** 5
    broad = anchors[:, turn % num_anchors] * precision[:, None]
    proxies = jnp.where(((kind == _SHARED) | (number == 0))[None], broad, anchored)[:, None]
    # The jitter tells apart latents that have the same children.
    keying = jnp.where(anchors[:, :1, None] < 0, -1, 1)
    random = (kind == 0) & (number > 0)
    proxies = jnp.where(random[None, None], keying * jitter, proxies * (1 + 0.2 * jitter))
    return Seeds(proxies, contrasts, 0.3 * jnp.exp(0.7 * spread[0]))


def start(
    layout: Layout,
    sample: Sample,
    table: Seeds,
    parents: Bool[Array, "nodes core lanes"],
    number: Int[Array, " lanes"],
) -> Float[Array, "size lanes"]:
    """The start with the given number for each lane's graph."""
    leaves = layout.num_leaves
    edges, shared = layout.split(parents.astype(sample.correlation.dtype))
    twins = _twins(layout, edges, number)
    joint = edges * _proxy_correlations(layout, sample, table, edges, twins, number)
    # Parents share a child's variance out, but for twins, whose proxies are uncorrelated.
    rivals = edges.sum(1, keepdims=True)
    if twins is not None:
        latent = edges[:, layout.num_measured - leaves :]
        rivals -= (latent * (matmul(latent, twins) > 0)).sum(1, keepdims=True)
    weights = _SHRINK * joint / jnp.maximum(rivals, 1)
    noise = jnp.sqrt(1 - _SHRINK * jnp.minimum(row_dot(weights, joint), 1))
    if layout.single_parent:
        loadings = weights[:leaves].sum(1, keepdims=True)
    else:
        free = structure(layout, parents, edges.dtype)
        weights, noise = _push_contrasts(layout, table, free, edges, joint, weights, noise, number)
        loadings = weights[:leaves]
    # A common cause takes a part of its first child's noise, and so covariances start at zero.
    taken = _SHARED_PART * shared * (shared.cumsum(0) == 1)
    own = noise[:leaves] / jnp.sqrt(1 + (taken**2).sum(1))
    loadings = jnp.concatenate([loadings, taken * own[:, None]], axis=1)
    return pack(Parameters(_core(layout, weights, noise), loadings, own))


def cross_loaded(layout: Layout, parents: Array) -> Bool[Array, "measured lanes"]:
    """Which measured variables have several latent parents."""
    measured = layout.num_measured
    return parents[:measured, measured - layout.num_leaves : layout.num_core].sum(1) > 1


def _core(layout: Layout, weights: Array, noise: Array) -> Array:
    block = weights[layout.num_leaves :]
    return block + identity(block) * noise[layout.num_leaves :, None]


def _twins(layout: Layout, edges: Array, number: Array) -> Array | None:
    """For start 0, 1 at ``[i, j]`` if latent i comes before j and has the same children."""
    if layout.single_parent:
        return None
    latent = edges[:, layout.num_measured - layout.num_leaves :]
    extra = matmul(transpose(latent), 1 - latent)
    earlier = np.triu(np.ones((layout.num_latents,) * 2, bool), 1)[:, :, None]
    return ((extra + transpose(extra) == 0) & earlier & (number == 0)[None, None]).astype(
        edges.dtype
    )


def _proxy_correlations(
    layout: Layout, sample: Sample, table: Seeds, edges: Array, twins: Array | None, number: Array
) -> Float[Array, "nodes core lanes"]:
    """The correlation of each node with each core node, with proxies for the latents."""
    measured, leaves = layout.num_measured, layout.num_leaves
    correlation, precision = sample
    paths = path_sums(edges[leaves:])
    children = edges[:measured, measured - leaves :]
    descendants = matmul(edges[:measured], paths)[:, measured - leaves :] > 0.5
    support = jnp.where(children.any(0)[None], children, descendants)
    support = jnp.where(number[None, None] % _CYCLE == _SHARED, 1, support)

    def normalise(proxies: Array) -> tuple[Array, Array]:
        cross = shared_matmul(correlation, proxies)
        variance = summed(proxies * cross)
        # XLA would turn a division into this product only when sharding, and round differently.
        scale = lax.rsqrt(jnp.where(variance > 0, variance, 1))[None]
        return proxies * scale, cross * scale

    def sharpen(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        proxies, cross = normalise(support * state[1] * precision[:, None, None])
        if twins is not None:
            overlap = twins * matmul(transpose(proxies), cross)
            proxies, cross = normalise(proxies - matmul(proxies, overlap))
        # Other starts stay as they are to the last bit, whichever lanes lie beside them.
        own = number[None, None] == 0
        return jnp.where(own, proxies, state[0]), jnp.where(own, cross, state[1])

    first = normalise(support * table.proxies[:, :, number])
    proxies, cross = lax.fori_loop(0, 3 * (number == 0).any(), sharpen, first)
    joint = jnp.concatenate([cross, matmul(transpose(proxies), cross)])
    if leaves:
        return joint
    shared = jnp.broadcast_to(correlation[:, :, None], (measured, measured, len(number)))
    return jnp.concatenate([jnp.concatenate([shared, transpose(cross)]), joint], axis=1)


def _push_contrasts(
    layout: Layout,
    table: Seeds,
    free: Structure,
    edges: Array,
    joint: Array,
    weights: Array,
    noise: Array,
    number: Array,
) -> tuple[Array, Array]:
    """Draw latents together, and move a cross-loaded variable's noise onto their contrast."""
    measured, first_latent = layout.num_measured, layout.num_measured - layout.num_leaves
    pushed = cross_loaded(layout, edges) & ((number > 0) & (number % 8 != 2))[None]
    drawn = pushed.any(0)[None] & edges[measured:].any(1)
    latent_noise = jnp.where(drawn, table.latent_noise[:, number], noise[measured:])
    _, mixing = core_effects(
        free, _core(layout, weights, jnp.concatenate([noise[:measured], latent_noise]))
    )

    tiny = jnp.finfo(noise.dtype).eps
    present = joint[:measured, first_latent:]
    push = jnp.sign(present) * table.contrasts[:, :, number]
    push -= present * (row_dot(push, present) / (row_dot(present, present) + tiny))[:, None]
    effect = matmul(push, mixing[first_latent:])
    size = jnp.sqrt(row_dot(effect, effect) + 0.01 * row_dot(push, push) + tiny)
    push *= jnp.where(pushed, 0.9 * noise[:measured] / size, 0)[:, None]
    return (
        weights.at[:measured, first_latent:].add(push),
        jnp.concatenate([jnp.where(pushed, 0.2, noise[:measured]), latent_noise]),
    )
