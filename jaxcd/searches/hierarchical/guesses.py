"""Starts for the neighbours of a fitted hierarchy, carried over from its fit.

From scratch, a graph with an oversized cover often ends in an optimum that is hundreds of BIC units
too high, and a climb then misses its best move.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxcd.graphs.bitsets import Parents, as_matrix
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
    origin, fresh = _origins(as_matrix(graph)[measured:].T, parents)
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


def _origins(
    old: Bool[np.ndarray, "old_nodes old_latents"], new: Bool[np.ndarray, "batch nodes latents"]
) -> tuple[Int[np.ndarray, "batch latents"], Bool[np.ndarray, "batch latents"]]:
    """The old latent that each new one resembles, and whether another has a better claim to it."""
    likeness = _profiles(new) @ _profiles(old[None]).transpose(0, 2, 1)
    # Moves keep the latents in their order, which decides among twins.
    likeness -= 1e-3 * np.abs(np.subtract.outer(*map(np.arange, likeness.shape[1:])))
    likeness[~new.any(1)] = -1
    origin, fresh = likeness.argmax(2), np.ones(likeness.shape[:2], bool)
    every = np.arange(len(new))
    for _ in range(min(likeness.shape[1:])):
        latent, match = np.divmod(likeness.reshape(len(new), -1).argmax(1), old.shape[1])
        origin[every, latent], fresh[every, latent] = match, False
        likeness[every, latent] = likeness[every, :, match] = -np.inf
    return origin, fresh


def _profiles(parents: np.ndarray) -> Float[np.ndarray, "batch latents measured"]:
    """Each latent by its measured children, and more faintly by those of its neighbours."""
    measured = parents.shape[1] - parents.shape[2]
    own, among = parents[:, :measured].transpose(0, 2, 1) * 1.0, parents[:, measured:]
    profiles = own + 0.3 * (among | among.transpose(0, 2, 1)) @ own
    return profiles / (np.linalg.norm(profiles, axis=2, keepdims=True) + 1e-9)
