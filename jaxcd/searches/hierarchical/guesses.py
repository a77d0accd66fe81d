"""Starts for the neighbours of a fitted hierarchy, carried over from its fit.

From scratch, a graph with an oversized cover often ends in an optimum that is hundreds of BIC units
too high, and a climb then misses its best move.
"""

import numpy as np
from jaxtyping import Bool, Float

from jaxcd.graphs.bitsets import Parents, as_matrix
from jaxcd.graphs.resemblance import counterparts
from jaxcd.likelihood import encodings
from jaxcd_kernels.dag.regression import regress

_RIDGE = 1e-3
# A new latent starts this correlated with the old one that it resembles most.
_KINSHIP = 0.8


def carried_over(
    graph: Parents,
    expected: Float[np.ndarray, "old old"],
    parents: Bool[np.ndarray, "batch nodes latents"],
) -> Float[np.ndarray, "batch size"]:
    """Regress each node on its new parents, in the old nodes' covariance given the data."""
    count, nodes, latents = parents.shape
    measured = nodes - latents
    origin, fresh = counterparts(as_matrix(graph)[measured:].T, parents)
    index = np.hstack([np.tile(np.arange(measured), (count, 1)), measured + origin])
    scale = np.where(np.pad(fresh, ((0, 0), (measured, 0))), _KINSHIP, 1 - _RIDGE)
    scale /= np.sqrt(np.diag(expected))[index]
    joint = expected[index[:, :, None], index[:, None, measured:]]
    joint *= scale[:, :, None] * scale[:, None, measured:]
    among = np.where(np.eye(latents), 1, joint[:, measured:])
    weights, variance = regress(among, joint, parents)
    noise = np.sqrt(np.maximum(variance, _RIDGE))
    dags = parents[:, measured:].transpose(0, 2, 1)
    core = encodings.as_core(dags, weights[:, measured:], noise[:, measured:])
    return encodings.packed(core, weights[:, :measured], noise[:, :measured])
