"""SALAD-CS as a building block: a structure loss to train along with your own model."""

from collections.abc import Sequence

import jax

from jaxcd.data.columns import default_names
from jaxcd.graphs.graph import Graph, as_names
from jaxcd.likelihood.encodings import as_graph
from jaxcd.searches.one_factor.continuous import rounded
from jaxcd_kernels.sem.gumbel import (
    Info,
    Relaxation,
    Schedule,
    State,
    default_optimiser,
    init,
    loss,
    step,
)

__all__ = [
    "Info",
    "Relaxation",
    "Schedule",
    "State",
    "default_optimiser",
    "init",
    "loss",
    "step",
    "to_graph",
]


def to_graph(
    model: Relaxation, names: Sequence[str] | None = None, *, min_children: int = 3
) -> Graph:
    """Round a model to the nearest valid 1-factor structure."""
    parents = rounded(jax.device_get(model), min_children).canonical().parents()
    return as_graph(
        parents[0], default_names(len(model.loadings)) if names is None else as_names(names)
    )
