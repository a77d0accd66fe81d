"""Random numbers from one block of uniforms.

Each call of JAX's generator compiles to a loop of its own, and its gamma sampler to several. They
were most of a sweep's compilation, so a sweep draws once and the blocks take noise as an argument.
"""

import math
from itertools import accumulate

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

# Each attempt fails less than once in twenty, so all of them fail less than once in 1e10.
_ATTEMPTS = 8
#: The uniforms that one gamma draw takes.
PER_GAMMA = 2 * _ATTEMPTS + 1


def uniforms(key: PRNGKeyArray, dtype: jnp.dtype, *shapes: tuple[int, ...]) -> list[Array]:
    """An array of each shape, strictly between 0 and 1."""
    *cuts, total = accumulate(map(math.prod, shapes))
    flat = jax.random.uniform(key, (total,), dtype, jnp.finfo(dtype).epsneg, 1)
    return [part.reshape(shape) for part, shape in zip(jnp.split(flat, cuts), shapes, strict=True)]


def normal(uniform: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Standard normals."""
    return math.sqrt(2) * lax.erf_inv(2 * uniform - 1)


def gamma(
    shape: Float[Array, " draws"], uniform: Float[Array, "draws 17"]
) -> Float[Array, " draws"]:
    """Gamma draws of rate 1: Marsaglia and Tsang's (2000) for ``shape + 1``, scaled down."""
    centre = shape[:, None] + 2 / 3
    gaussian = normal(uniform[:, :_ATTEMPTS])
    cube = (1 + gaussian / jnp.sqrt(9 * centre)) ** 3
    limit = gaussian**2 / 2 + centre * (1 - cube + jnp.log(jnp.abs(cube)))
    first = jnp.argmax((cube > 0) & (jnp.log(uniform[:, _ATTEMPTS:-1]) < limit), 1, keepdims=True)
    draw = jnp.abs(jnp.take_along_axis(centre * cube, first, 1))[:, 0]
    return draw * uniform[:, -1] ** (1 / shape)
