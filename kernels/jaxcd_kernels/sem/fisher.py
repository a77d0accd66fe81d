"""Fisher scoring for one sparse path model, and score tests of every change to it.

A model is a list of entries in one matrix: the weights, and under them a matrix U whose sum with
its transpose is the covariance of the noises. Every entry then moves the implied covariance by
a b' + b a', where a and b are rows of one table, so the information is gathered from one product.
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxcd_kernels.linalg.cholesky import cholesky, with_inverse
from jaxcd_kernels.linalg.lanes import HIGHEST

#: No noise variance goes below this.
LEAST_VARIANCE = 1e-4

_RIDGE, _FIRST_DAMPING, _MOST_DAMPING = 1e-12, 1e-5, 1e4
# A fit is given up once it trails its target by so many times the gain that it expects.
_HOPELESS = 6
_TESTS_PER_NODE = 14
_product = partial(jnp.matmul, precision=HIGHEST)


class Entries(NamedTuple):
    """Places in the matrix. A row from ``num_nodes`` on belongs to the noises."""

    row: Int[Any, " entries"]
    column: Int[Any, " entries"]


class SparseModel(NamedTuple):
    """The entries that are not zero. Padding is not ``free``, and has the value zero."""

    entries: Entries
    values: Float[Any, " entries"]
    free: Bool[Any, " entries"]


class Scored(NamedTuple):
    """Where Fisher scoring ended. The deviance is infinite if the start was not proper."""

    values: Float[Array, " entries"]
    deviance: Float[Array, ""]
    converged: Bool[Array, ""]
    #: The least share of a parameter's information that those before it leave; 0 if unidentified.
    distinctness: Float[Array, ""]
    num_steps: Int[Array, ""]
    #: Wald's test of each entry, as a change in the deviance, if it was asked for.
    removals: Float[Array, " entries"] | None


class Tests(NamedTuple):
    """The change in the deviance that each move would bring, in its quadratic model."""

    additions: Float[Array, " absent"]
    removals: Float[Array, " entries"]
    #: For each entry: the absent one that best takes its place, and the change with its price.
    substitute: Int[Array, " entries"]
    exchanges: Float[Array, " entries"]


class _Point(NamedTuple):
    deviance: Float[Array, ""]
    slopes: Float[Array, "rows nodes"]
    #: The table's rows times each other, through the precision.
    products: Float[Array, "rows rows"]


def fit(
    num_nodes: int,
    with_tests: bool,
    correlation: Float[Array, "measured measured"],
    model: SparseModel,
    tolerance: ArrayLike,
    max_steps: Int[Array, ""] | int,
    target: ArrayLike,
) -> Scored:
    """Minimise ``log|Sigma| + trace(inverse(Sigma) R)``, with Marquardt's damping.

    It stops early if it cannot expect to come below ``target``.
    """
    entries = model.entries
    variances = (entries.row == entries.column + num_nodes) & model.free
    least = jnp.where(variances, LEAST_VARIANCE / 2, -jnp.inf)

    def advance(state: tuple) -> tuple:
        values, point, trial, damping, _, _, count = state
        tried = _at(num_nodes, correlation, entries, trial)
        accept = tried.deviance < point.deviance
        values = jnp.where(accept, trial, values)
        point = _Point(*(jnp.where(accept, *pair) for pair in zip(tried, point, strict=True)))
        damping = jnp.where(accept, damping / 8, jnp.maximum(10 * damping, 0.03))
        gradient = point.slopes[entries]
        moving = model.free & ~((values <= least) & (gradient > 0))
        information, scale = _scaled(point, entries, moving, damping)
        move = scale * cho_solve((cholesky(information), True), scale * gradient)
        promised = _product(move, gradient) / 2
        converged = promised * (1 + damping) < tolerance
        hopeless = accept & (count > 0) & (point.deviance - _HOPELESS * promised > target)
        hopeless &= damping < _FIRST_DAMPING
        done = converged | hopeless | (damping > _MOST_DAMPING) | ~jnp.isfinite(point.deviance)
        return values, point, jnp.maximum(values - move, least), damping, converged, done, count + 1

    start = jnp.maximum(model.values, least)
    shapes = (), (2 * num_nodes, num_nodes), (2 * num_nodes, 2 * num_nodes)
    unknown = _Point(*(jnp.full(shape, jnp.inf, start.dtype) for shape in shapes))
    no, damping = jnp.zeros((), bool), jnp.asarray(_FIRST_DAMPING, start.dtype)
    values, point, _, _, converged, _, count = lax.while_loop(
        lambda state: ~state[-2] & (state[-1] < max_steps),
        advance,
        (start, unknown, start, damping, no, no, jnp.int32(0)),
    )
    information, scale = _scaled(point, entries, model.free, 0)
    factor, root = with_inverse(information) if with_tests else (cholesky(information), None)
    removals = None if root is None else values**2 / (2 * scale**2 * (root**2).sum(0))
    distinctness = jnp.nan_to_num(jnp.diag(factor)).min() ** 2
    return Scored(values, point.deviance, converged, distinctness, count, removals)


def tests(
    num_nodes: int,
    correlation: Float[Array, "measured measured"],
    model: SparseModel,
    absent: Entries,
    prices: Float[Array, " absent"],
    instead_of: Int[Array, " absent"],
) -> Tests:
    """Rao's test of absent entries, Wald's of each free one, and both for each exchange.

    An absent entry can replace only the one that ``instead_of`` numbers, or any if that is -1.
    Of many, only those are tested that replace one, join two latents or have the steepest slopes.
    """
    entries, size = model.entries, len(correlation)
    point = _at(num_nodes, correlation, entries, model.values)
    onward, products = absent.column + num_nodes, point.products
    whole = products[absent.row, absent.row] * products[onward, onward]
    whole = 2 * (whole + products[absent.row, onward] ** 2) + _RIDGE
    first = (instead_of >= 0) | ((absent.row % num_nodes >= size) & (absent.column >= size))
    urgency = jnp.where(first, jnp.inf, point.slopes[absent] ** 2 / whole)
    urgency = jnp.where(jnp.isfinite(prices), urgency, -1).astype(jnp.float32)
    tested = lax.top_k(urgency, min(len(prices), _TESTS_PER_NODE * num_nodes))[1]
    absent, whole = Entries(absent.row[tested], absent.column[tested]), whole[tested]

    information, scale = _scaled(point, entries, model.free, 1e3 * _RIDGE)
    root = with_inverse(information)[1] * scale[None]
    inverse, shared = _product(root.T, root), _information(point, absent, entries)
    taken = _product(shared, inverse)
    # What an absent entry shares with the others must not leave it a denominator of mere rounding.
    rest = jnp.maximum(whole - (taken * shared).sum(1), 0) + 1e-6 * whole
    slope = point.slopes[absent] - _product(taken, point.slopes[entries])

    stiffness = jnp.where(model.free, 1 / jnp.diag(inverse), 0)
    removals = jnp.where(model.free, model.values**2 * stiffness / 2, jnp.inf)
    released = slope[:, None] - taken * (model.values * stiffness)[None]
    changes = prices[tested, None] - released**2 / (
        2 * (rest[:, None] + taken**2 * stiffness[None])
    )
    only = instead_of[tested, None]
    changes = jnp.where((only < 0) | (only == jnp.arange(len(scale))[None]), changes, jnp.inf)
    additions = jnp.full_like(prices, jnp.inf).at[tested].set(-(slope**2) / (2 * rest))
    return Tests(additions, removals, tested[changes.argmin(0)], removals + changes.min(0))


def _at(num_nodes: int, correlation: Array, entries: Entries, values: ArrayLike) -> _Point:
    size, unit = len(correlation), jnp.eye(num_nodes, dtype=correlation.dtype)
    matrix = jnp.zeros((2 * num_nodes, num_nodes), unit.dtype).at[entries].add(values)
    weights, half = jnp.split(matrix, 2)
    noise, effects = half + half.T, jnp.linalg.inv(unit - weights)
    reach = effects[:, :size]
    table = jnp.vstack([_product(effects.T, _product(noise, reach)), reach])
    factor, root = with_inverse(table[:size])
    white, relative = _product(table, root.T), _product(_product(root, correlation), root.T)
    deviance = 2 * jnp.log(jnp.diag(factor)).sum() + jnp.trace(relative)
    proper = jnp.isfinite(cholesky(noise + unit * (noise == 0))[-1, -1] + deviance)
    misfit = _product(white, unit[:size, :size] - relative)
    return _Point(
        jnp.where(proper, deviance, jnp.inf),
        2 * _product(misfit, white[num_nodes:].T),
        _product(white, white.T),
    )


def _information(point: _Point, some: Entries, others: Entries) -> Array:
    """The expected second derivatives of the deviance."""
    products, size = point.products, point.slopes.shape[1]
    left, right = products[:, others.row], products[:, others.column + size]
    row, onward = some.row, some.column + size
    return 2 * (left[row] * right[onward] + right[row] * left[onward])


def _scaled(
    point: _Point, entries: Entries, free: Array, damping: ArrayLike
) -> tuple[Array, Array]:
    """The information with a unit diagonal, and the scale that gave it, or 0 for a fixed entry."""
    information = _information(point, entries, entries)
    scale = jnp.where(free, lax.rsqrt(jnp.diag(information) + 1e-6), 0)
    return information * jnp.outer(scale, scale) + jnp.diag(~free + damping + _RIDGE), scale
