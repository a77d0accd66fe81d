"""The rank block: Gaussian values that rise wherever the data do (Hoff, 2007).

The data enter as *levels*: 0 for the lowest value of a column, 1 for the next, and so on, with -1
for a missing cell. Tied cells share a level and are not ordered among themselves.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import ndtri
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxcd_kernels.bayes.truncated import normal_cdf, truncated_quantile
from jaxcd_kernels.linalg import noise
from jaxcd_kernels.linalg.lanes import HIGHEST

# The whole-column move draws its step from this range, so that it needs no tuning.
_SHORTEST_STEP = 0.05


def initial_latent(
    key: PRNGKeyArray, levels: Int[ArrayLike, "rows columns"]
) -> Float[Array, "rows columns"]:
    """Normal scores that respect the levels, with ties broken at random and gaps drawn freely."""
    levels = jnp.asarray(levels)
    return untied(levels, jax.random.normal(key, levels.shape), ndtri)


def untied(levels: Any, normal: Any, quantile: Callable[[Any], Any]) -> Any:
    """``initial_latent`` from given normal draws, in NumPy or JAX with its normal ``quantile``."""
    order = normal.__array_namespace__().lexsort((normal, levels, levels < 0), axis=0)
    share = (order.argsort(0) + 1) / ((levels >= 0).sum(0, keepdims=True) + 1)
    return normal.__array_namespace__().where(
        levels >= 0, quantile(share.astype(normal.dtype)), normal
    )


def update_latent(
    key: PRNGKeyArray,
    latent: Float[Array, "rows columns"],
    levels: Int[ArrayLike, "rows columns"],
    precision: Float[Array, "columns columns"],
    mean: Float[ArrayLike, "*#rows columns"] | float = 0.0,
) -> Float[Array, "rows columns"]:
    """One sweep that leaves ``Normal(mean, inverse(precision))``, given the levels, invariant.

    Use it as a Gibbs block in any model whose rows are Gaussian given its other parameters.
    ``latent`` must respect the levels, as ``initial_latent`` and every result do.

    Each column gets truncated-normal draws for its even and then its odd levels, a joint move
    of all its order statistics, and a shift. Single draws alone barely move, since each value
    is pinned between its neighbours.

    >>> levels = jnp.array([[0], [2], [1], [-1]])
    >>> latent = initial_latent(jax.random.key(0), levels)
    >>> latent = update_latent(jax.random.key(1), latent, levels, jnp.eye(1))
    >>> jnp.argsort(latent[:3, 0]).tolist()
    [0, 2, 1]
    """
    centre = jnp.broadcast_to(jnp.asarray(mean, latent.dtype), latent.shape).T
    identity = jnp.eye(len(precision), dtype=precision.dtype)
    variance = jnp.diag(jax.scipy.linalg.solve(precision, identity, assume_a="pos"))
    (uniform,) = noise.uniforms(key, latent.dtype, noise_shape(*centre.shape))
    return sweep(uniform, latent.T, jnp.asarray(levels).T, precision, variance, centre).T


def noise_shape(num_columns: int, num_rows: int) -> tuple[int, int]:
    """The uniforms that ``sweep`` takes."""
    return num_columns, 3 * num_rows + 6 + noise.PER_GAMMA


def sweep(
    uniform: Float[Array, "columns noise"],
    latent: Float[Array, "columns rows"],
    levels: Int[Array, "columns rows"],
    precision: Float[Array, "columns columns"],
    variance: Float[Array, " columns"],
    centre: Float[Array, "columns rows"],
    *,
    ranked: bool | Bool[Array, " columns"] = True,
) -> Float[Array, "columns rows"]:
    """``update_latent`` by columns. In one that is not ``ranked``, only the missing cells move."""
    size, count = latent.shape
    for_cells, for_normal, coins, for_total = jnp.split(
        uniform, [count, 3 * count + 3, 3 * count + 6], 1
    )
    normals = noise.normal(for_normal)
    totals = noise.gamma(jnp.full(size, count + 1, latent.dtype), for_total)

    def update(by_rank: bool, column: Array, latent: Array) -> Array:
        own, level, normal, coin = latent[column], levels[column], normals[column], coins[column]
        spread = precision[column, column] ** -0.5
        mean = own - spread**2 * jnp.matmul(precision[column], latent - centre, precision=HIGHEST)
        if not by_rank:
            return latent.at[column].set(jnp.where(level < 0, mean + spread * normal[:count], own))

        def singly(plain: Array | bool) -> tuple[Array, Array]:
            def turn(number: Array, own: Array) -> Array:
                odd = (number + (coin[2] < 0.5)) % 2
                return _cells(odd, own, level, mean, spread, for_cells[column])

            drawn = lax.fori_loop(0, 2 - plain, turn, own)
            if plain is False:
                return drawn, _order(drawn)
            return drawn, lax.cond(plain, lambda: _inverse(level), partial(_quick_order, drawn))

        # Without ties or gaps the levels are the order, and single draws gain too little for two.
        # On a GPU, asking would cost a wait for the host.
        own, order = lax.platform_dependent(
            cpu=lambda: singly(level.max() == count - 1), default=lambda: singly(False)
        )
        frame = centre[column].mean(), jnp.sqrt(variance[column])
        moved = _order_statistics(
            own[order], mean[order], spread, *frame, totals[column], normal[1:], coin
        )
        shift = (mean.sum() - moved.sum()) / count + spread * normal[0] / count**0.5
        return latent.at[column, order].set(moved + shift, unique_indices=True)

    def either(column: Array, latent: Array) -> Array:
        if isinstance(ranked, bool):
            return update(ranked, column, latent)
        return lax.cond(
            ranked[column], partial(update, True), partial(update, False), column, latent
        )

    return lax.fori_loop(0, size, either, latent)


def _order(values: Array) -> Array:
    return lax.sort_key_val(values, jnp.arange(len(values), dtype=jnp.int32))[1]


def _quick_order(values: Array) -> Array:
    """``_order`` for a CPU, which sorts bare integers four times as fast as pairs."""
    bits = lax.bitcast_convert_type(values, jnp.dtype(f"int{8 * values.dtype.itemsize}"))
    keys = jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)
    ascending = lax.sort(keys, is_stable=False)
    return lax.cond(
        (ascending[1:] == ascending[:-1]).any(),
        lambda: _order(values),
        lambda: _inverse(jnp.searchsorted(ascending, keys)),
    )


def _inverse(permutation: Array) -> Array:
    places = jnp.arange(len(permutation), dtype=jnp.int32)
    return places.at[permutation].set(places)


def _cells(
    odd: Array, values: Array, level: Array, mean: Array, spread: Array, uniform: Array
) -> Array:
    """Redraw every other level between its neighbours. Missing cells go with the odd ones."""
    slot = jnp.where(level < 0, len(values) + 3, level + 1)
    top = jnp.full(len(values) + 5, -jnp.inf, values.dtype).at[slot].max(values)
    bottom = jnp.full(len(values) + 5, jnp.inf, values.dtype).at[slot].min(values)
    lower, upper = top[slot - 1], bottom[slot + 1]
    fresh = mean + spread * truncated_quantile(
        uniform, (lower - mean) / spread, (upper - mean) / spread
    )
    return jnp.where(level % 2 == odd, jnp.clip(fresh, lower, upper), values)


def hastings(old: Float[Array, " rows"], new: Float[Array, " rows"]) -> Float[Array, ""]:
    """The whole-column proposal's term in the log acceptance ratio, from standardised values."""
    return 0.5 * (new**2 - old**2).sum()


def _order_statistics(
    values: Array,
    mean: Array,
    spread: Array,
    location: Array,
    scale: Array,
    total: Array,
    normal: Array,
    uniform: Array,
) -> Array:
    """A Metropolis move of a whole sorted column that keeps its order.

    Under ``Normal(location, scale)`` the gaps of the sorted column's CDF, times a Gamma total,
    are independent exponentials. Each is half the squared length of a normal pair, which takes
    a Crank-Nicolson step. That is reversible for the reference, so the acceptance ratio is the
    conditional density over the reference's.
    """
    old = (values - location) / scale
    gaps = jnp.diff(normal_cdf(old), prepend=0.0, append=1.0)
    step = _SHORTEST_STEP ** uniform[0]
    along, across = step * normal.reshape(2, -1)
    gaps = (jnp.sqrt((1 - step**2) * 2 * total * jnp.maximum(gaps, 0)) + along) ** 2 + across**2
    sums = jnp.cumsum(gaps)
    new = ndtri(sums[:-1] / sums[-1])
    proposal = location + scale * new

    misfit = ((proposal - mean) ** 2 - (values - mean) ** 2) / spread**2
    log_ratio = hastings(old, new) - 0.5 * misfit.sum()
    # A NaN, or an order lost to rounding, is a rejection.
    accept = (jnp.log(uniform[1]) < log_ratio) & (jnp.diff(proposal) >= 0).all()
    return jnp.where(accept, proposal, values)
