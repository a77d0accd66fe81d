"""The model in numpyro's terms."""

from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxcd_kernels.bayes import density
from jaxcd_kernels.bayes.state import Prior, State
from jaxcd_kernels.dag.gaussian import total_effects
from jaxcd_kernels.linalg import noise
from jaxcd_kernels.linalg.lanes import HIGHEST


def model(levels: Int[ArrayLike, "rows nodes"], prior: Prior | None = None) -> None:
    """NPN-DAG-HS as a generative model of latent Gaussian values, given their ``rank_levels``.

    The order is that of ``position``, and the graph has each of ``edges`` that the order allows.
    The site ``ranks`` has density zero unless ``latent`` rises with the levels. Condition on
    ``position``, ``edges`` and ``latent`` to leave a model that NUTS can sample.
    """
    levels, prior = jnp.asarray(levels), prior or Prior()
    count, size = levels.shape

    z: dict[str, Any] = {}

    def draw(name: str, distribution: dist.Distribution, *shape: int) -> Any:
        z[name] = numpyro.sample(name, distribution.expand(shape).to_event(len(shape)))
        return z[name]

    draw("position", dist.Uniform(), size)
    probability = draw("edge_probability", dist.Beta(*map(float, prior.edge_counts(size))))
    if prior.hubs:
        # One continuous site says both whether a node is a hub and how dense it is.
        own = draw("hub", dist.Uniform(), size) * size / prior.hubs
        probability = density.of_nodes(probability, jnp.where(own < 1, own, 0))[None]
    draw("edges", dist.Bernoulli(probability), size, size)
    variance = draw("noise_variance", dist.InverseGamma(prior.noise_shape, prior.noise_rate), size)
    draw("global_scale", dist.HalfCauchy(prior.global_scale), size)
    draw("local_scale", dist.HalfCauchy(1.0), size, size)
    draw("standard_weights", dist.Normal(), size, size)
    _, weights = (numpyro.deterministic(*site) for site in graph(z).items())

    errors = dist.Normal(0, jnp.sqrt(variance)[None]).expand((count, size)).to_event(2)
    latent = numpyro.sample("latent", dist.TransformedDistribution(errors, _Propagate(weights)))
    order = jnp.lexsort((latent, levels), axis=0)
    rising = jnp.diff(jnp.take_along_axis(latent, order, 0), axis=0) >= 0
    missing = jnp.take_along_axis(levels, order, 0)[:-1] < 0
    numpyro.factor("ranks", jnp.where((rising | missing).all(), 0, -jnp.inf))


def graph(z: dict[str, Any]) -> dict[str, Array]:
    """The deterministic sites, from the sampled ones."""
    position, overall = z["position"], z["global_scale"] * jnp.sqrt(z["noise_variance"])
    adjacency = (z["edges"] > 0) & (position[..., None] < position[..., None, :])
    weights = adjacency * z["standard_weights"] * z["local_scale"] * overall[..., None, :]
    return {"adjacency": adjacency, "weights": weights}


def sites(key: PRNGKeyArray, state: State, prior: Prior) -> dict[str, Array]:
    """A chain's state as the model's sampled sites. What it lacks is drawn given the rest."""
    size, own, dtype = len(state.order), state.hub_probability, state.latent.dtype
    (places, others), (coins, angles) = noise.uniforms(key, dtype, (2, size), (2, size, size))
    position = places.at[state.order].set(places.sort())
    idle = coins < density.of_nodes(state.edge_probability, own)[None]
    spread = jnp.sqrt(state.weight_variance)
    share = prior.hubs / size
    return {
        "position": position,
        "edge_probability": state.edge_probability,
        "hub": jnp.where(own > 0, own * share, share + (1 - share) * others),
        "edges": jnp.where(position[:, None] < position[None], state.adjacency, idle).astype(int),
        "noise_variance": state.noise_variance,
        "global_scale": jnp.sqrt(state.global_variance),
        "local_scale": jnp.sqrt(state.local_variance),
        "standard_weights": jnp.where(
            state.adjacency, state.weights / spread, noise.normal(angles)
        ),
        "latent": state.latent,
    }


class _Propagate(dist.transforms.Transform):
    """From noises to the values of a DAG's nodes, which keeps volume."""

    domain = codomain = dist.constraints.real_vector

    def __init__(self, weights: Float[Array, "nodes nodes"]) -> None:
        self.weights = weights

    def __call__(self, x: Any) -> Any:
        return jnp.matmul(x, total_effects(self.weights), precision=HIGHEST)

    def _inverse(self, y: Any) -> Any:
        return y - jnp.matmul(y, self.weights, precision=HIGHEST)

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Any:
        return jnp.zeros(x.shape[:-1], x.dtype)

    def tree_flatten(self) -> Any:
        return (self.weights,), (("weights",), {})
