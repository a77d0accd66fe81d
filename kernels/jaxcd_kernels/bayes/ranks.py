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

from jaxcd_kernels.bayes.truncated import truncated_quantile
from jaxcd_kernels.linalg import noise
from jaxcd_kernels.linalg.cholesky import of_padded
from jaxcd_kernels.linalg.lanes import HIGHEST

#: From a column's number and the values by columns: its cells' conditional means and precisions.
type Conditional = Callable[[Array, Array], tuple[Array, Array]]

# A column is stretched in so many pieces, by a step from this size up to 1, so it needs no tuning.
_PIECES, _SHORTEST_STEP = 8, 0.1
# The share of sweeps in which a column without ties or gaps has its cells drawn singly.
_SINGLE_SHARE = 0.1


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

    Each column gets truncated-normal draws for single cells, and is then stretched
    piece by piece and shifted. Single draws alone barely move, since each value is pinned
    between its neighbours.

    >>> levels = jnp.array([[0], [2], [1], [-1]])
    >>> latent = initial_latent(jax.random.key(0), levels)
    >>> latent = update_latent(jax.random.key(1), latent, levels, jnp.eye(1))
    >>> jnp.argsort(latent[:3, 0]).tolist()
    [0, 2, 1]
    """
    centre = jnp.broadcast_to(jnp.asarray(mean, latent.dtype), latent.shape).T
    (uniform,) = noise.uniforms(key, latent.dtype, noise_shape(*latent.shape))
    return sweep(uniform, latent, jnp.asarray(levels), of_precision(precision, centre))


def of_precision(
    precision: Float[Array, "columns columns"], centre: Float[Array, "columns rows"] | None = None
) -> Conditional:
    """For rows that share a precision matrix."""

    def conditional(column: Array, values: Array) -> tuple[Array, Array]:
        centred = values if centre is None else values - centre
        pull = jnp.matmul(precision[column], centred, precision=HIGHEST)
        return values[column] - pull / precision[column, column], precision[column, column]

    return conditional


def noise_shape(num_rows: int, num_columns: int) -> tuple[int, int]:
    """The uniforms that ``sweep`` takes."""
    return num_columns, num_rows + 2 * _PIECES + 4


def sweep(
    uniform: Float[Array, "columns noise"],
    latent: Float[Array, "rows columns"],
    levels: Int[Array, "rows columns"],
    conditional: Conditional,
    *,
    ranked: bool | Bool[Array, " columns"] = True,
    shifted: bool = False,
) -> Float[Array, "rows columns"]:
    """``update_latent`` for any Gaussian conditionals.

    A column that is not ``ranked`` keeps its cells, but for the missing ones. If it is ``shifted``
    it also moves as a whole, which gives it an intercept.
    """
    (count, size), levels = latent.shape, levels.T
    for_cells, for_normal, for_knots, coins = jnp.split(
        uniform, [count, count + _PIECES + 1, count + 2 * _PIECES], 1
    )
    normals = noise.normal(for_normal)

    def update(by_rank: bool, column: Array, values: Array) -> Array:
        own, level, coin = values[column], levels[column], coins[column]
        mean, weight = conditional(column, values)
        weight = jnp.broadcast_to(weight, own.shape)
        if not by_rank:
            own = jnp.where(level < 0, mean + noise.normal(for_cells[column]) * weight**-0.5, own)
            pull = (weight * (mean - own)).sum() + normals[column, 0] * weight.sum() ** 0.5
            return values.at[column].set(own + shifted * pull / weight.sum())

        last, drawn = level.max(), own
        singly = partial(_cells, coin[0] < 0.5, own, level, mean, weight, for_cells[column])
        # Without ties or gaps, single draws gain little. On a GPU, asking would cost a wait.
        idle = (last == count - 1) & (coin[3] > _SINGLE_SHARE)
        own = lax.platform_dependent(
            cpu=lambda: lax.cond(idle, lambda: drawn, singly), default=singly
        )
        # The knots lie closer in the tails, where the gaps are wide.
        turns = (jnp.arange(_PIECES - 1) + for_knots[column]) / (_PIECES - 1)
        knots = jnp.minimum(jnp.sin(turns * jnp.pi / 2) ** 2 * (last + 1), last).astype(jnp.int32)
        moved = _stretched(
            own, level >= 0, _tops(own, level)[knots + 1], mean, weight, normals[column], coin
        )
        return values.at[column].set(jnp.where(level < 0, own, moved))

    def either(column: Array, values: Array) -> Array:
        if isinstance(ranked, bool):
            return update(ranked, column, values)
        return lax.cond(
            ranked[column], partial(update, True), partial(update, False), column, values
        )

    return lax.fori_loop(0, size, either, latent.T).T


def _tops(values: Array, level: Array) -> Array:
    """Each level's highest value, from the second entry on. Other entries are minus infinity."""
    tops = jnp.full(len(values) + 2, -jnp.inf, values.dtype)
    return tops.at[level + 1].max(values).at[0].set(-jnp.inf)


def _cells(
    odd: Array, values: Array, level: Array, mean: Array, weight: Array, uniform: Array
) -> Array:
    """Redraw every other level between its neighbours, and the rest between their own extremes."""
    tops, bottoms, free = _tops(values, level), -_tops(-values, level), level % 2 == odd
    lower = jnp.where(free, tops[level], bottoms[level + 1])
    upper = jnp.where(free, bottoms[level + 2], tops[level + 1])
    lower, upper = jnp.where(level < 0, -jnp.inf, lower), jnp.where(level < 0, jnp.inf, upper)
    root = jnp.sqrt(weight)
    fresh = mean + truncated_quantile(uniform, (lower - mean) * root, (upper - mean) * root) / root
    moves = free | (lower < values) & (values < upper)
    return jnp.where(moves, jnp.clip(fresh, lower, upper), values)


def hastings(forward: Float[Array, ""], backward: Float[Array, ""]) -> Float[Array, ""]:
    """The term of a stretch's proposal in the log acceptance ratio."""
    return backward - forward


def _stretched(
    values: Array, seen: Array, knots: Array, mean: Array, weight: Array, normal: Array, coin: Array
) -> Array:
    """A Metropolis move that scales each piece between two knots, and a Gibbs shift.

    Scaling m cells by s has the Jacobian s^m, and the Gaussian is quadratic in the scales. So the
    density of their logarithms is known, whatever the column's margin. The proposal is a damped
    Newton step with noise, which for a long column is nearly a draw from that density.
    """
    lower, upper = jnp.append(-jnp.inf, knots)[:, None], jnp.append(knots, jnp.inf)[:, None]
    pieces = jnp.clip(values[None], lower, upper) - jnp.append(knots[0], knots)[:, None]
    pieces = jnp.where(seen[None], pieces, 0)
    weight, times = weight * seen, partial(jnp.matmul, precision=HIGHEST)
    pulls, total = weight * (mean - values), weight.sum()
    within = ((pieces != 0) & (values[None] <= upper)).astype(values.dtype)
    counts, sums = times(within, jnp.ones_like(values)), times(pieces, weight)
    # A cell that reaches into one piece spans all of those between it and the first knot.
    lengths = jnp.diff(knots, prepend=knots[0], append=knots[-1])
    overlap = jnp.triu(jnp.outer(lengths, sums), 1)
    # The shift is integrated out.
    curvature = overlap + overlap.T + jnp.diag(times(pieces**2, weight))
    curvature -= jnp.outer(sums, sums) / total
    force = times(pieces, pulls) - sums * pulls.sum() / total
    step = _SHORTEST_STEP ** (coin[1] ** 2)

    def proposal(logs: Array) -> tuple[Array, Array, Array]:
        """From these log scales: the proposal's centre, and its precision's factor and inverse."""
        scales = jnp.exp(logs)
        slope = counts + scales * (force - (curvature * (scales - 1)[None]).sum(1))
        metric = curvature * jnp.outer(scales, scales) + jnp.diag(jnp.maximum(counts, 1))
        factor, root = of_padded(metric, 0, _PIECES)
        newton = (root * (root * slope[None]).sum(1, keepdims=True)).sum(0)
        return logs + (1 - jnp.sqrt(1 - step**2)) * newton, factor, root

    def log_chance(factor: Array, offset: Array) -> Array:
        standard = (factor * offset[:, None]).sum(0) / step
        return (jnp.log(jnp.diag(factor)) - standard**2 / 2).sum()

    centre, factor, root = proposal(0 * counts)
    logs = centre + step * (root * normal[1:, None]).sum(0)
    back, back_factor, _ = proposal(logs)
    growth = jnp.expm1(logs)
    gain = (counts * logs + growth * (force - (curvature * growth[None]).sum(1) / 2)).sum()
    gain += hastings(log_chance(factor, logs - centre), log_chance(back_factor, -back))
    # A NaN is a rejection.
    growth = jnp.where(jnp.log(coin[2]) < gain, growth, 0)
    shift = (pulls.sum() - (sums * growth).sum()) / total + normal[0] * lax.rsqrt(total)
    # A sum of rising terms, which rounding cannot reorder.
    return ((1 + growth)[:, None] * pieces).sum(0) + (knots[0] + shift)
