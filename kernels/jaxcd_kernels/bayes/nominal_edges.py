"""Nominal causes: indicator nodes without parents, whose edges to a node come and go as one."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxcd_kernels.bayes import parent_sets
from jaxcd_kernels.linalg.lanes import HIGHEST


def repeats(indicators: Bool[Array, "nominal nodes"]) -> Bool[Array, " nodes"]:
    """All indicators but the first of each cause, which alone counts as having its edges."""
    return (indicators & (jnp.cumsum(indicators, axis=1) > 1)).any(0)


def redraw(
    uniform: Float[Array, "nodes nodes"],
    evidence: parent_sets.Evidence,
    indicators: Bool[Array, "nominal nodes"],
    adjacency: Bool[Array, "nodes nodes"],
    prior: Float[Array, "nodes nodes"],
    width: int,
) -> tuple[Bool[Array, "nodes nodes"], parent_sets.Evidence, Int[Array, ""]]:
    """Draw each nominal cause's edges from their full conditionals.

    Returns the graph, the evidence under which other moves leave those edges alone, and the most
    slots that a family needed. Only the indicators' rows of ``uniform`` are read.
    """
    nodes = jnp.arange(len(adjacency), dtype=jnp.int32)

    def score(node: Array, parents: Array, variances: Array) -> Array:
        return parent_sets.family(evidence, node, parents, variances, width).score

    def draw(adjacency: Array, member: Array) -> tuple[Array, Array]:
        options = jnp.stack([adjacency & ~member[:, None], adjacency | member[:, None]])
        without, with_it = jax.vmap(jax.vmap(score, (0, 1, 1)), (None, 0, None))(
            nodes, options, prior
        )
        first, needed = member.argmax(), options[1].sum(0)
        odds = evidence.log_odds[first]
        odds = jnp.where(jnp.isinf(odds), odds, with_it - without + odds)
        present = (jax.scipy.special.logit(uniform[first]) < odds) & (needed <= width)
        return jnp.where(present[None], options[1], options[0]), needed.max()

    adjacency, needed = jax.lax.scan(draw, adjacency, indicators)
    held = jnp.where(adjacency, jnp.inf, -jnp.inf).astype(prior.dtype)
    log_odds = jnp.where(indicators.any(0)[:, None], held, evidence.log_odds)
    return adjacency, evidence._replace(log_odds=log_odds), needed.max()


def variances(
    indicators: Bool[Array, "nominal nodes"],
    covariance: Float[Array, "nodes nodes"],
    noise_variance: Float[Array, " nodes"],
    totals: Float[Array, "nodes nodes"],
) -> Float[Array, " nodes"]:
    """Each node's implied variance. The indicators have their own ``covariance``."""
    marked = indicators.any(0)
    noise = jnp.where(marked[:, None] & marked[None], covariance, jnp.diag(noise_variance))
    return (totals * jnp.matmul(noise, totals, precision=HIGHEST)).sum(0)
