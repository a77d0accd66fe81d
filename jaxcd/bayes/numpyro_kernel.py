"""The sampler as a numpyro kernel. ``sample`` runs this too."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, PRNGKeyArray
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from jaxcd.bayes import numpyro_model
from jaxcd_kernels.bayes import ranks, sampler
from jaxcd_kernels.bayes.state import Prior, State, init
from jaxcd_kernels.dag.rules import EdgeRules


class GibbsState(NamedTuple):
    """A chain under ``numpyro.infer.MCMC``. ``z`` holds what is collected."""

    z: dict[str, Array]
    chain: State
    rng_key: PRNGKeyArray
    #: Whether ``max_parents`` may have bound in the last sweep.
    truncated: Bool[ArrayLike, "*chains"] = False


class DagGibbs(MCMCKernel):
    """The sampler of ``model``, as ``MCMC(DagGibbs(), ...).run(key, levels)``.

    It collects the model's sites, ``effects`` (the standardised weights) and ``log_posterior``, and
    the extra field ``truncated``. Chains start from random orders and empty graphs, or from a
    ``State`` given as ``init_params``. ``rules`` are ``Knowledge.edge_rules(columns)``, and the
    other options are those of ``step``.
    """

    sample_field, default_fields = "z", ("z", "truncated")

    def __init__(
        self, prior: Prior | None = None, *, rules: EdgeRules | None = None, **options: Any
    ) -> None:
        self._prior, self._rules, self._options = prior or Prior(), rules, options
        #: The model with this prior, for ``log_density`` and ArviZ.
        self.model = partial(numpyro_model.model, prior=self._prior)

    def init(
        self, rng_key: Any, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> GibbsState:
        """Start one chain, or one for each of a batch of keys."""
        levels, rules = self._inputs(*model_args, **model_kwargs)

        def start(key: Array, chain: State | None) -> GibbsState:
            key, for_latent, for_order, for_sites = jax.random.split(key, 4)
            if chain is None:
                # What must come earlier has fewer predecessors, since the relation is transitive.
                shuffled = jax.random.permutation(for_order, levels.shape[1])
                order = jnp.lexsort((shuffled, rules.before.sum(0)))
                latent = ranks.initial_latent(for_latent, levels)
                chain = init(latent, order, jnp.asarray(rules.required))
            z = self._collected(for_sites, chain, chain.weights, 0 * chain.edge_probability)
            return GibbsState(z, chain, key, jnp.array(False))

        return (start if is_prng_key(rng_key) else jax.vmap(start))(rng_key, init_params)

    def sample(self, state: GibbsState, model_args: Any, model_kwargs: Any) -> GibbsState:
        """One sweep of each chain."""
        levels, rules = self._inputs(*model_args, **model_kwargs)

        def advance(key: Array, chain: State) -> GibbsState:
            key, now, for_sites = jax.random.split(key, 3)
            chain, info = sampler.step(now, chain, levels, self._prior, rules, **self._options)
            z = self._collected(for_sites, chain, info.effects, info.log_posterior)
            return GibbsState(z, chain, key, info.truncated)

        key = state.rng_key
        return (advance if is_prng_key(key) else jax.vmap(advance))(key, state.chain)

    def postprocess_fn(self, model_args: Any, model_kwargs: Any) -> Any:
        """Add the model's deterministic sites, which summaries leave out."""
        return lambda z: z | numpyro_model.graph(z)

    def _inputs(self, levels: ArrayLike) -> tuple[Array, EdgeRules]:
        levels = jnp.asarray(levels)
        return levels, self._rules or EdgeRules.free(levels.shape[1])

    def _collected(self, key: Array, chain: State, effects: Array, log_posterior: Array) -> dict:
        z = numpyro_model.sites(key, chain, self._prior)
        return z | {"effects": effects, "log_posterior": log_posterior}


def sweeps(
    width: int,
    alike: bool | None,
    chains: tuple[Array, State],
    numbers: Array,
    levels: Array,
    prior: Prior,
    options: dict[str, Any],
) -> tuple[State, tuple[Array, ...]]:
    """What ``sample`` compiles: the sweeps with these numbers, for a batch of keys and states."""
    options = options if alike is None else options | {"ranked": alike}
    kernel = DagGibbs(prior, max_parents=width, **options)

    def sweep(key: Array, state: State, index: Array) -> tuple[State, tuple]:
        moved = kernel.sample(GibbsState({}, state, jax.random.fold_in(key, index)), (levels,), {})
        effects = moved.z["effects"].astype(jnp.float32)
        return moved.chain, (effects, moved.chain.order, moved.z["log_posterior"], moved.truncated)

    def run(chain: tuple[Array, State]) -> tuple:
        key = jax.random.wrap_key_data(chain[0], impl="threefry2x32")
        return jax.lax.scan(partial(sweep, key), chain[1], numbers)

    # A lone chain keeps its branches, which vmap would turn into selections.
    return (jax.vmap(run) if len(chains[0]) > 1 else partial(jax.lax.map, run))(chains)
