"""The model and its sampler in numpyro's terms."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from jaxcd_kernels.bayes import density, ranks, sampler
from jaxcd_kernels.dag.gaussian import total_effects
from jaxcd_kernels.dag.rules import EdgeRules
from jaxcd_kernels.linalg.lanes import HIGHEST


def model(levels: Int[ArrayLike, "rows nodes"], prior: sampler.Prior | None = None) -> None:
    """NPN-DAG-HS as a generative model of latent Gaussian values, given their ``rank_levels``.

    The order is that of ``position``, and the graph has each of ``edges`` that the order allows.
    The site ``ranks`` has density zero unless ``latent`` rises with the levels. Condition on
    ``position``, ``edges`` and ``latent`` to leave a model that NUTS can sample.
    """
    levels, prior = jnp.asarray(levels), prior or sampler.Prior()
    count, size = levels.shape

    def draw(name: str, distribution: dist.Distribution, *shape: int) -> Any:
        return numpyro.sample(name, distribution.expand(shape).to_event(len(shape)))

    position = draw("position", dist.Uniform(), size)
    probability = draw("edge_probability", dist.Beta(*map(float, prior.edge_counts(size))))
    if prior.hubs:
        # One continuous site says both whether a node is a hub and how dense it is.
        own = draw("hub", dist.Uniform(), size) * size / prior.hubs
        probability = density.of_nodes(probability, jnp.where(own < 1, own, 0))[None]
    edges = draw("edges", dist.Bernoulli(probability), size, size)
    adjacency = numpyro.deterministic(
        "adjacency", (edges > 0) & (position[:, None] < position[None])
    )
    variance = draw("noise_variance", dist.InverseGamma(prior.noise_shape, prior.noise_rate), size)
    overall = draw("global_scale", dist.HalfCauchy(prior.global_scale), size)
    local = draw("local_scale", dist.HalfCauchy(1.0), size, size)
    standard = draw("standard_weights", dist.Normal(), size, size)
    spread = local * (overall * jnp.sqrt(variance))[None]
    weights = numpyro.deterministic("weights", adjacency * standard * spread)

    noise = dist.Normal(0, jnp.sqrt(variance)[None]).expand((count, size)).to_event(2)
    latent = numpyro.sample("latent", dist.TransformedDistribution(noise, _Propagate(weights)))
    order = jnp.lexsort((latent, levels), axis=0)
    rising = jnp.diff(jnp.take_along_axis(latent, order, 0), axis=0) >= 0
    missing = jnp.take_along_axis(levels, order, 0)[:-1] < 0
    numpyro.factor("ranks", jnp.where((rising | missing).all(), 0, -jnp.inf))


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


class GibbsState(NamedTuple):
    """A chain under ``numpyro.infer.MCMC``. ``z`` holds what is collected."""

    z: dict[str, Array]
    chain: sampler.State
    rng_key: PRNGKeyArray


class DagGibbs(MCMCKernel):
    """The five-block sampler of ``model``, as ``MCMC(DagGibbs(), ...).run(key, levels)``.

    It collects ``adjacency``, ``weights``, ``effects`` (the standardised weights),
    ``noise_variance``, ``edge_probability`` and ``log_posterior``. Chains start from random
    orders and empty graphs, or from a ``State`` given as ``init_params``. ``rules`` are
    ``Knowledge.edge_rules(columns)``; the other options are those of ``step``.
    """

    def __init__(
        self,
        prior: sampler.Prior | None = None,
        *,
        rules: EdgeRules | None = None,
        max_parents: int | None = None,
    ) -> None:
        self._prior, self._rules, self._max_parents = prior or sampler.Prior(), rules, max_parents

    @property
    def sample_field(self) -> str:
        """The field of the state that is collected."""
        return "z"

    def init(
        self, rng_key: Any, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> GibbsState:
        """Start one chain, or one for each of a batch of keys."""
        levels, rules = self._inputs(*model_args, **model_kwargs)

        def start(key: Array, chain: sampler.State | None) -> GibbsState:
            key, for_latent, for_order = jax.random.split(key, 3)
            if chain is None:
                # What must come earlier has fewer predecessors, since the relation is transitive.
                order = jnp.lexsort(
                    (jax.random.permutation(for_order, len(levels)), rules.before.sum(0))
                )
                latent = ranks.initial_latent(for_latent, levels.T).T
                chain = sampler.init(latent, order, jnp.asarray(rules.required))
            return GibbsState(
                _collected(chain, chain.weights, 0 * chain.edge_probability), chain, key
            )

        return (start if is_prng_key(rng_key) else jax.vmap(start))(rng_key, init_params)

    def sample(self, state: GibbsState, model_args: Any, model_kwargs: Any) -> GibbsState:
        """One sweep of each chain."""
        levels, rules = self._inputs(*model_args, **model_kwargs)

        def advance(state: GibbsState) -> GibbsState:
            key, now = jax.random.split(state.rng_key)
            chain, info = sampler.step(
                now, state.chain, levels, self._prior, rules, max_parents=self._max_parents
            )
            return GibbsState(_collected(chain, info.effects, info.log_posterior), chain, key)

        return (advance if is_prng_key(state.rng_key) else jax.vmap(advance))(state)

    def _inputs(self, levels: ArrayLike) -> tuple[Array, EdgeRules]:
        columns = jnp.asarray(levels).T
        return columns, self._rules or EdgeRules.free(len(columns))


def _collected(chain: sampler.State, effects: Array, log_posterior: Array) -> dict[str, Array]:
    names = ("adjacency", "weights", "noise_variance", "edge_probability")
    sites = {name: getattr(chain, name) for name in names}
    return {**sites, "effects": effects, "log_posterior": log_posterior}
