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
    from jaxcd.data.covariance import Covariance
    from jaxcd.graphs.graph import Graph
    from jaxcd.graphs.knowledge import Knowledge
    from jaxcd.io.storage import load
    from jaxcd.searches import search
    from jaxcd.searches.search_result import SearchResult
    from jaxcd.sem.fit_result import FitResult
    from jaxcd.sem.fitting import fit
    from jaxcd.sem.scorer import Scorer
    from jaxcd.sem.scoring import Scores, score

__version__ = "0.1.0"
__all__ = [
    "Covariance",
    "DataError",
    "FitResult",
    "Graph",
    "Knowledge",
    "Posterior",
    "Scorer",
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
    "Covariance": "data.covariance",
    "FitResult": "sem.fit_result",
    "Graph": "graphs.graph",
    "Knowledge": "graphs.knowledge",
    "Posterior": "bayes.posterior",
    "Scorer": "sem.scorer",
    "Scores": "sem.scoring",
    "SearchResult": "searches.search_result",
    "fit": "sem.fitting",
    "load": "io.storage",
    "sample": "bayes.sampling",
    "score": "sem.scoring",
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
