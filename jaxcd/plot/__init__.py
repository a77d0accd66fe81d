"""Figures of results. Each call returns a matplotlib ``Figure``, to show or to ``savefig``.

They need no display, no Graphviz and no pyplot, and change no matplotlib setting.
"""

from jaxcd.plot.charts import (
    alternatives,
    edge_probabilities,
    effects,
    loadings,
    normal_quantiles,
    stability,
    traces,
)
from jaxcd.plot.diagrams import path_diagram

__all__ = [
    "alternatives",
    "edge_probabilities",
    "effects",
    "loadings",
    "normal_quantiles",
    "path_diagram",
    "stability",
    "traces",
]
