"""How a graph's parameters are laid out for the optimiser.

Nodes are split into *leaves* and the *core*. Only core nodes may be parents, so the work
grows with the core. In a factor model the core is the latents; in general it is every node.

Inside this layout matrices are ``[child, parent, lanes]``, the transpose of an adjacency
matrix, and noise is a signed standard deviation, so a zero variance is an interior point.

An edge p -> j whose child also has all of p's parents acts on p's *noise* instead of its
value. The model is the same, since the parents of j span the same space, but two latents
correlated at 1 no longer need infinite weights. A complete DAG becomes a Cholesky factor.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, DTypeLike, Float, Real

from jaxcd_kernels.linalg.lanes import identity, invert, matmul, path_sums, transpose


class Layout(NamedTuple):
    """The static shape of a family of graphs that share one compiled program.

    ``num_leaves`` is ``num_measured`` when no measured variable is a parent, and otherwise
    zero. ``single_parent`` promises that no leaf has two parents in the core. The last
    ``num_shared`` nodes are the common causes behind the leaves' covariances. They are outside the
    core, so they cost much less than other latents.
    """

    num_measured: int
    num_latents: int
    num_leaves: int = 0
    single_parent: bool = False
    num_shared: int = 0

    @property
    def num_nodes(self) -> int:
        """Measured variables, latents and common causes together."""
        return self.num_measured + self.num_latents + self.num_shared

    @property
    def num_core(self) -> int:
        """The nodes that may be parents, other than common causes. They follow the leaves."""
        return self.num_measured + self.num_latents - self.num_leaves

    @property
    def width(self) -> int:
        """The loadings stored for each leaf."""
        return (1 if self.single_parent else self.num_core) + self.num_shared

    @property
    def size(self) -> int:
        """The length of a parameter vector."""
        return self.num_core**2 + self.num_leaves * (1 + self.width)

    @property
    def footprint(self) -> int:
        """The numbers that describe one graph: its parameters and its possible edges."""
        return self.size + self.num_nodes * self.num_core

    def split_loadings(self, stored: Array) -> list[Array]:
        """The loadings on the core, and those on common causes."""
        return jnp.split(stored, [self.width - self.num_shared], axis=1)

    def split(self, parents: Any) -> tuple[Any, Any]:
        """Each node's parents in the core, and each leaf's among the common causes."""
        core, leaves = self.num_core, self.num_leaves
        return parents[: leaves + core, :core], parents[:leaves, core:]


class Structure(NamedTuple):
    """Which entries are free, as 0 or 1. The core's diagonal is its noise."""

    core_on_value: Real[Array, "core core lanes"]
    core_on_noise: Real[Array, "core core lanes"]
    leaf_on_value: Real[Array, "leaves core lanes"]
    leaf_on_noise: Real[Array, "leaves core lanes"]
    #: The first of each leaf's edges on a value.
    leaf_first: Real[Array, "leaves core lanes"]
    shared: Real[Array, "leaves shared lanes"]


class Parameters(NamedTuple):
    """Unpacked parameters, or anything of their shape. Entries that are not free are ignored."""

    core: Float[Array, "core core lanes"]
    loadings: Float[Array, "leaves width lanes"]
    leaf_noise: Float[Array, "leaves lanes"]


def structure(
    layout: Layout, parents: Bool[Array, "nodes core lanes"], dtype: DTypeLike
) -> Structure:
    """Sort each graph's edges into those on a parent's value and those on its noise."""
    leaves, (parents, shared) = layout.num_leaves, layout.split(parents)
    edges = parents.astype(jnp.float32)
    core = edges[leaves:]
    unshared = matmul(1 - edges, transpose(core))
    on_noise = edges * acts_on_noise(unshared, parents[leaves:].any(1)[None])
    on_value, place = edges - on_noise, jnp.arange(len(core), dtype=edges.dtype)[None, :, None]
    masks = (
        on_value[leaves:],
        on_noise[leaves:] + identity(core),
        on_value[:leaves],
        on_noise[:leaves],
        on_value[:leaves]
        * (place == jnp.where(on_value[:leaves] > 0, place, len(core)).min(1)[:, None]),
        shared,
    )
    return Structure(*(mask.astype(dtype) for mask in masks))


def acts_on_noise(unshared: Any, has_parents: Any) -> Any:
    """The rule for an edge, given how many of its cause's parents the effect lacks."""
    return (unshared == 0) & has_parents


def pack(parameters: Parameters) -> Float[Array, "size lanes"]:
    """Flatten parameters into one vector a lane, in NumPy or JAX."""
    return parameters.core.__array_namespace__().concatenate(
        [part.reshape(-1, part.shape[-1]) for part in parameters]
    )


def unpack(layout: Layout, position: Any) -> Parameters:
    """The inverse of ``pack``."""
    core, leaves, lanes = layout.num_core, layout.num_leaves, position.shape[1]
    block, loadings, noise = position.__array_namespace__().split(
        position, [core**2, layout.size - leaves]
    )
    return Parameters(
        block.reshape(core, core, lanes), loadings.reshape(leaves, layout.width, lanes), noise
    )


def core_effects(
    free: Structure, core: Float[Array, "core core lanes"]
) -> tuple[Float[Array, "core core lanes"], Float[Array, "core core lanes"]]:
    """The sums over paths within the core, and each core node as a mix of unit noises."""
    paths = path_sums(free.core_on_value * core)
    return paths, matmul(paths, free.core_on_noise * core)


def core_gradient(
    free: Structure,
    paths: Float[Array, "core core lanes"],
    mixing: Float[Array, "core core lanes"],
    by_mixing: Float[Array, "core core lanes"],
) -> Float[Array, "core core lanes"]:
    """Pull a gradient with respect to the mixing matrix back to the core's parameters."""
    by_noise = matmul(transpose(paths), by_mixing)
    return free.core_on_noise * by_noise + free.core_on_value * matmul(by_noise, transpose(mixing))


def path_model(
    layout: Layout, parents: Bool[Array, "nodes core lanes"], position: Float[Array, "size lanes"]
) -> tuple[Float[Array, "nodes nodes lanes"], Float[Array, "nodes lanes"]]:
    """Ordinary edge weights and noise variances, with every latent scaled to variance 1.

    An optimum may lie where an edge acts on a noise that has vanished. No finite weights
    reach it, so that noise is held just above zero and the weights are large.
    """
    free = structure(layout, parents, position.dtype)
    core, loadings, leaf_noise = unpack(layout, position)
    loadings, shared = layout.split_loadings(loadings)
    eye = identity(core)
    used = free.core_on_noise.sum(0) + free.leaf_on_noise.sum(0) > 1
    noise = (core * eye).sum(1)
    least = jnp.where(used, jnp.finfo(core.dtype).eps ** (1 / 3), 0)
    noise = jnp.copysign(jnp.maximum(jnp.abs(noise), least), noise)
    core = jnp.where(eye == 1, noise[None], core)

    on_noise = jnp.concatenate([free.leaf_on_noise * loadings, (free.core_on_noise - eye) * core])
    on_value = jnp.concatenate([free.leaf_on_value * loadings, free.core_on_value * core])
    on_noise /= jnp.where(used, noise, 1)[None]
    leaves = layout.num_leaves
    unmix, _ = invert(eye + on_noise[leaves:])
    weights = on_value + matmul(matmul(on_noise, unmix), eye - on_value[leaves:])

    _, mixing = core_effects(free, core)
    spread = jnp.sqrt((mixing**2).sum(1))[layout.num_measured - leaves :]
    scale = jnp.pad(spread, ((layout.num_measured, 0), (0, 0)), constant_values=1)
    weights = jnp.pad(transpose(weights), ((leaves, 0), (0, 0), (0, 0)))
    variance = (jnp.concatenate([leaf_noise, noise]) / scale) ** 2
    extra, none = (0, layout.num_shared), (0, 0)
    causes = jnp.pad(transpose(free.shared * shared), (none, (0, layout.num_core), none))
    weights = jnp.concatenate([weights * scale[:, None] / scale[None], causes])
    return jnp.pad(weights, (none, extra, none)), jnp.pad(
        variance, (extra, none), constant_values=1
    )
