"""Which latent of one graph stands for which latent of another."""

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxcd.graphs.graph import Graph


def counterparts(
    old: Bool[np.ndarray, "old_nodes old_latents"], new: Bool[np.ndarray, "batch nodes latents"]
) -> tuple[Int[np.ndarray, "batch latents"], Bool[np.ndarray, "batch latents"]]:
    """The old latent that each new one resembles, and whether another has a better claim to it.

    A graph is given as each node's parents among its latents.
    """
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


def named_after(graph: Graph, model: Graph) -> Graph:
    """The graph with each latent named for the one of ``model`` that it resembles, or anew."""
    if not (graph.latents and model.latents):
        return graph
    old, new = (one.to_arrays(model.measured)[0][len(model.measured) :].T for one in (model, graph))
    (origin,), (fresh,) = counterparts(old, new[None])
    names = {graph.latents[own]: model.latents[origin[own]] for own in np.flatnonzero(~fresh)}
    unused = [name for name in graph.latents if name not in model.latents]
    names |= dict(zip((name for name in graph.latents if name not in names), unused, strict=False))
    edges = [(names.get(cause, cause), names.get(effect, effect)) for cause, effect in graph.edges]
    latents = sorted(names.values(), key=(*model.latents, *unused).index)
    pairs = [[names.get(name, name) for name in pair] for pair in graph.covariances]
    return Graph(edges, latents=latents, measured=graph.measured, covariances=pairs)
