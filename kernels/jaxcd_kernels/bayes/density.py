"""How likely each edge is beforehand: one probability for most nodes, and its own for each hub.

A hub's probability is uniform, so a node can have very many parents without making the rest of the
graph dense.
"""

import jax.numpy as jnp
from jax.scipy.special import gammaln, logit, xlog1py, xlogy
from jaxtyping import Array, ArrayLike, Float


def of_nodes(common: Float[Array, ""], own: Float[Array, " nodes"]) -> Float[Array, " nodes"]:
    """The probability of an edge into each node. ``own`` is 0 for one that is no hub."""
    return jnp.where(own > 0, own, common)


def hubs(
    uniform: Float[Array, " nodes"],
    counts: Float[Array, "2 nodes"],
    common: Float[Array, ""],
    share: Float[Array, ""] | float,
    others: tuple[ArrayLike, ArrayLike],
) -> tuple[Array, Float[Array, "2 nodes+1"], Float[Array, ""]]:
    """Draw which nodes are hubs, from the ``counts`` of their present and absent edges.

    Also returns the Beta parameters of each hub's probability and of the common one, whose prior
    has the parameters ``others``, and the log prior of the graph and its hubs.
    """
    as_hub = jnp.log(share) + _log_beta(counts + 1)
    as_usual = jnp.log1p(-share) + xlogy(counts[0], common) + xlog1py(counts[1], -common)
    hub = logit(uniform) < as_hub - as_usual
    pooled = jnp.asarray(others, counts.dtype) + counts.sum(1, where=~hub[None])
    log_prior = _log_beta(pooled) + jnp.where(hub, as_hub, jnp.log1p(-share)).sum()
    return hub, jnp.hstack([counts + 1, pooled[:, None]]), log_prior


def _log_beta(pair: Array) -> Array:
    """``betaln``, without its series for huge arguments, which is a fifth of a sweep's code."""
    logs = gammaln(jnp.concatenate([pair, pair.sum(0, keepdims=True)]))
    return logs[0] + logs[1] - logs[2]
