"""NPN-DAG-HS for your own numpyro and JAX code. ``jaxcd.sample`` is the call for a table.

Names load on first use, since numpyro is slow to import.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from jaxcd.data.columns import rank_levels
from jaxcd_kernels.bayes.experiments import Experiments
from jaxcd_kernels.bayes.graph_block import update_graph
from jaxcd_kernels.bayes.ranks import initial_latent, update_latent
from jaxcd_kernels.bayes.sampler import step, update_scales, update_values
from jaxcd_kernels.bayes.state import Prior, init
from jaxcd_kernels.bayes.truncated import truncated_quantile
from jaxcd_kernels.dag.rules import EdgeRules

if TYPE_CHECKING:
    from jaxcd.bayes.numpyro_kernel import DagGibbs
    from jaxcd.bayes.numpyro_model import model

__all__ = [
    "DagGibbs",
    "EdgeRules",
    "Experiments",
    "Prior",
    "init",
    "initial_latent",
    "model",
    "rank_levels",
    "step",
    "truncated_quantile",
    "update_graph",
    "update_latent",
    "update_scales",
    "update_values",
]


def __getattr__(name: str) -> object:
    if module := {"DagGibbs": "numpyro_kernel", "model": "numpyro_model"}.get(name):
        return getattr(import_module(f"jaxcd.bayes.{module}"), name)
    raise AttributeError(f"module 'jaxcd.bayes' has no attribute {name!r}")
