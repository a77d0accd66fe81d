"""NPN-DAG-HS for your own numpyro and JAX code. ``jaxcd.sample`` is the call for a table.

Names load on first use, since numpyro is slow to import.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from jaxcd.data.columns import rank_levels
from jaxcd_kernels.bayes.ranks import initial_latent, update_latent
from jaxcd_kernels.bayes.sampler import Prior, init, step
from jaxcd_kernels.bayes.truncated import truncated_quantile

if TYPE_CHECKING:
    from jaxcd.bayes.numpyro_model import DagGibbs, model

__all__ = [
    "DagGibbs",
    "Prior",
    "init",
    "initial_latent",
    "model",
    "rank_levels",
    "step",
    "truncated_quantile",
    "update_latent",
]


def __getattr__(name: str) -> object:
    if name in ("DagGibbs", "model"):
        return getattr(import_module("jaxcd.bayes.numpyro_model"), name)
    raise AttributeError(f"module 'jaxcd.bayes' has no attribute {name!r}")
