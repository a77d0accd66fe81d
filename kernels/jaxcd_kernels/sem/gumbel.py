"""SALAD-CS: a differentiable relaxation of 1-factor structures.

Each measured variable picks its parent by Gumbel-Softmax, and each edge from an earlier latent to
a later one is a Gumbel-Sigmoid. A latent with c measured and d latent children must satisfy
``(c + d) * (c - 3) = slack >= 0``, so it is unused or has three indicators; an augmented
Lagrangian enforces that. The formulas are reconstructed from a summary of the paper.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxcd_kernels.dag.gaussian import check_shapes, deviance, total_effects
from jaxcd_kernels.linalg import noise
from jaxcd_kernels.linalg.cholesky import log_determinant
from jaxcd_kernels.linalg.lanes import HIGHEST

_LEAST_NOISE = 1e-3


class Relaxation(eqx.Module):
    """The trainable parameters, on the scale of correlations. Edges run above the diagonal."""

    parent_logits: Float[Array, "measured latents"]
    edge_logits: Float[Array, "latents latents"]
    loadings: Float[Array, "measured latents"]
    edge_weights: Float[Array, "latents latents"]
    noise_scale: Float[Array, " measured"]
    #: The root of each constraint's slack.
    slack: Float[Array, " latents"]

    def probabilities(
        self,
    ) -> tuple[Float[Array, "measured latents"], Float[Array, "latents latents"]]:
        """The chance of each parent, and of each latent edge."""
        return jax.nn.softmax(self.parent_logits), jnp.triu(jax.nn.sigmoid(self.edge_logits), 1)

    def masks(self, key: PRNGKeyArray, temperature: ArrayLike) -> tuple[Array, Array]:
        """One relaxed draw of the parents and the latent edges."""
        shapes = self.parent_logits.shape, self.edge_logits.shape
        for_parents, for_edges = noise.uniforms(key, self.loadings.dtype, *shapes)
        parents = self.parent_logits - jnp.log(-jnp.log(for_parents))
        edges = self.edge_logits + jax.scipy.special.logit(for_edges)
        return jax.nn.softmax(parents / temperature), jnp.triu(
            jax.nn.sigmoid(edges / temperature), 1
        )

    def implied(self, parents: Array, edges: Array) -> Float[Array, "measured measured"]:
        """The covariance under masks. Latents have variance 1, which keeps loadings in scale."""
        effects = total_effects(edges * self.edge_weights)
        among = jnp.matmul(effects.T, effects, precision=HIGHEST)
        loadings = parents * self.loadings / jnp.sqrt(jnp.diag(among))[None]
        common = jnp.matmul(
            jnp.matmul(loadings, among, precision=HIGHEST), loadings.T, precision=HIGHEST
        )
        return common + jnp.diag(self.noise_scale**2 + _LEAST_NOISE)

    def constraint(self, min_children: int = 3) -> Float[Array, " latents"]:
        """Zero for a valid structure, with the expected counts of children."""
        parents, edges = self.probabilities()
        measured = parents.sum(0)
        return (measured + edges.sum(1)) * (measured - min_children) - self.slack**2


class Schedule(eqx.Module):
    """The temperature and the constraint's weight, each geometric from a first to a last value."""

    num_steps: ArrayLike = 1000
    temperature: tuple[ArrayLike, ArrayLike] = (1.0, 0.2)
    penalty: tuple[ArrayLike, ArrayLike] = (1e-5, 1e-2)
    #: The steps between two updates of the Lagrange multipliers.
    inner_steps: ArrayLike = 50
    min_children: int = 3

    def at(self, count: Int[Array, ""], dtype: jnp.dtype) -> tuple[Array, Array]:
        """The temperature and the weight after so many steps."""
        share = jnp.minimum(count / jnp.maximum(self.num_steps, 1), 1).astype(dtype)
        ends = jnp.array([self.temperature, self.penalty], dtype)
        temperature, penalty = ends[:, 0] * (ends[:, 1] / ends[:, 0]) ** share
        return temperature, penalty


class State(NamedTuple):
    """All that a restart needs to go on."""

    model: Relaxation
    optimiser_state: optax.OptState
    multipliers: Float[Array, " latents"]
    num_steps: Int[Array, ""]


class Info(NamedTuple):
    """The loss without the constraint's terms, and the worst shortfall of a latent."""

    loss: Float[Array, ""]
    violation: Float[Array, ""]


def default_optimiser() -> optax.GradientTransformation:
    """Adam, with longer steps for the logits than for the weights."""
    rates = Relaxation(0.1, 0.1, 0.02, 0.03, 0.01, 0.1)  # type: ignore[arg-type]
    per_field = optax.stateless(lambda updates, _: jax.tree.map(jnp.multiply, updates, rates))
    return optax.chain(optax.adam(1.0, b2=0.99), per_field)


def init(
    key: PRNGKeyArray,
    covariance: Float[ArrayLike, "measured measured"],
    optimiser: optax.GradientTransformation,
    *,
    num_latents: int | None = None,
) -> State:
    """A random start, with a third as many latents as variables unless told otherwise.

    Each latent starts near a variable that the earlier ones explain badly, in a random order.
    """
    correlation = _standardised(covariance)
    size = len(correlation)
    count = max(1, size // 3) if num_latents is None else num_latents
    coins, ranks = noise.uniforms(key, correlation.dtype, (count, size), (count,))

    def anchor(explained: Array, coin: Array) -> tuple[Array, Array]:
        chosen = jnp.argmax(4 * jnp.log1p(-0.999 * explained) - jnp.log(-jnp.log(coin)))
        return jnp.maximum(explained, jnp.abs(correlation[chosen])), correlation[chosen]

    columns = jax.lax.scan(anchor, jnp.zeros_like(correlation[0]), coins)[1][jnp.argsort(ranks)].T
    square, ones = jnp.zeros((count, count), correlation.dtype), jnp.ones_like(ranks)
    model = Relaxation(
        2 * jnp.abs(columns), square + 1, 0.7 * columns, square, 0.7 * jnp.diag(correlation), ones
    )
    return State(model, optimiser.init(model), 0 * ones, jnp.int32(0))


def loss(
    model: Relaxation,
    key: PRNGKeyArray,
    covariance: Float[ArrayLike, "measured measured"],
    num_samples: ArrayLike,
    *,
    temperature: ArrayLike = 0.5,
) -> Float[Array, ""]:
    """``F / 2 + edges * log(n) / (2 n)`` at one relaxed draw: the BIC a row, less a constant.

    It is differentiable in the model and in the covariance, and does not depend on the units.
    """
    correlation = _standardised(covariance)
    implied = model.implied(*model.masks(key, temperature))
    least = log_determinant(correlation) + len(correlation)
    size = jnp.asarray(num_samples, correlation.dtype)
    edges = model.probabilities()[1].sum()
    return (deviance(correlation, implied) - least + edges * jnp.log(size) / size) / 2


def step(
    key: PRNGKeyArray,
    state: State,
    covariance: Float[ArrayLike, "measured measured"],
    num_samples: ArrayLike,
    optimiser: optax.GradientTransformation,
    schedule: Schedule | None = None,
) -> tuple[State, Info]:
    """One step of the optimiser on the augmented Lagrangian. A step that fails is not taken.

    >>> optimiser, covariance = default_optimiser(), jnp.eye(6) + 0.5
    >>> state = init(jax.random.key(0), covariance, optimiser)
    >>> int(step(jax.random.key(1), state, covariance, 100, optimiser)[0].num_steps)
    1
    """
    plan = schedule or Schedule()
    temperature, penalty = plan.at(state.num_steps, state.multipliers.dtype)

    def lagrangian(model: Relaxation) -> tuple[Array, tuple[Array, Array]]:
        fit = loss(model, key, covariance, num_samples, temperature=temperature)
        gap = model.constraint(plan.min_children)
        return fit + (state.multipliers * gap + penalty / 2 * gap**2).sum(), (fit, gap)

    (value, (fit, gap)), gradient = jax.value_and_grad(lagrangian, has_aux=True)(state.model)
    updates, optimiser_state = optax.with_extra_args_support(optimiser).update(
        gradient,
        state.optimiser_state,
        state.model,
        value=value,
        grad=gradient,
        value_fn=lambda model: lagrangian(model)[0],
    )
    count = state.num_steps + 1
    multipliers = state.multipliers + penalty * gap * (count % plan.inner_steps == 0)
    moved = State(eqx.apply_updates(state.model, updates), optimiser_state, multipliers, count)
    kept = state._replace(num_steps=count)
    moved = jax.tree.map(lambda new, old: jnp.where(jnp.isfinite(value), new, old), moved, kept)
    return moved, Info(fit, jnp.maximum(-(gap + state.model.slack**2).min(), 0))


def _standardised(covariance: ArrayLike) -> Float[Array, "measured measured"]:
    covariance = jnp.asarray(covariance)
    check_shapes("covariance", covariance.shape)
    spread = jnp.sqrt(jnp.diag(covariance))
    return covariance / jnp.outer(spread, spread)
