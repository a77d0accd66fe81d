"""Causal discovery on JAX.

Names load on first use, so the command line can answer ``--help`` without importing JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from jaxcd.errors import DataError

if TYPE_CHECKING:
    from jaxcd import bayes, datasets, kernels, metrics, plot, relaxation, simulate
    from jaxcd.bayes.posterior import Posterior
    from jaxcd.bayes.sampling import sample
    from jaxcd.covariance import Covariance
    from jaxcd.fitting import fit
    from jaxcd.graph import Graph
    from jaxcd.knowledge import Knowledge
    from jaxcd.results import FitResult, SearchResult
    from jaxcd.scoring import Scores, score
    from jaxcd.searches import search
    from jaxcd.storage import load

__version__ = "0.1.0"
__all__ = [
    "Covariance",
    "DataError",
    "FitResult",
    "Graph",
    "Knowledge",
    "Posterior",
    "Scores",
    "SearchResult",
    "bayes",
    "datasets",
    "fit",
    "kernels",
    "load",
    "metrics",
    "plot",
    "relaxation",
    "sample",
    "score",
    "search",
    "simulate",
]

_HOMES = {
    "Covariance": "covariance",
    "FitResult": "results",
    "Graph": "graph",
    "Knowledge": "knowledge",
    "Posterior": "bayes.posterior",
    "Scores": "scoring",
    "SearchResult": "results",
    "fit": "fitting",
    "load": "storage",
    "sample": "bayes.sampling",
    "score": "scoring",
    "search": "searches",
}


def __getattr__(name: str) -> object:
    if name in _HOMES:
        return getattr(import_module(f"jaxcd.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"jaxcd.{name}")
    raise AttributeError(f"module 'jaxcd' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
