"""Random candidate graphs, as adjacency arrays. Nearly all are wrong models."""

import numpy as np


def observed(count: int, size: int, seed: int, edge_probability: float = 0.25) -> np.ndarray:
    """Erdos-Renyi DAGs, each in its own causal order."""
    generator = np.random.default_rng(seed)
    rank = generator.permuted(np.tile(np.arange(size, dtype=np.int16), (count, 1)), axis=1)
    chosen = generator.integers(100, size=(count, size, size), dtype=np.uint8)
    return (chosen < 100 * edge_probability) & (rank[:, :, None] < rank[:, None])


def one_factor(count: int, measured: int, latents: int, seed: int) -> np.ndarray:
    """Random clusters of at least three, under a random DAG."""
    generator = np.random.default_rng([seed, 1])
    labels = generator.integers(latents, size=(count, measured))
    labels[:, : 3 * latents] = np.arange(3 * latents) % latents
    labels = generator.permuted(labels, axis=1)
    adjacency = np.zeros((count, measured + latents, measured + latents), bool)
    adjacency[:, measured:, :measured] = labels[:, None] == np.arange(latents)[:, None]
    adjacency[:, measured:, measured:] = observed(count, latents, seed, 0.5)
    return adjacency


def general(count: int, measured: int, latents: int, seed: int) -> np.ndarray:
    """In turn: one or two cross-loadings, a second-order factor, and both together."""
    generator = np.random.default_rng([seed, 2])
    adjacency = np.pad(one_factor(count, measured, latents, seed), ((0, 0), (0, 1), (0, 1)))
    kind = np.arange(count) % 3
    crossed = np.flatnonzero(kind != 1)
    for rows in (crossed, crossed[generator.random(len(crossed)) < 0.5]):
        item = generator.integers(measured, size=len(rows))
        own = adjacency[rows, measured:, item].argmax(1)
        other = (own + generator.integers(1, latents, size=len(rows))) % latents
        adjacency[rows, measured + other, item] = True
    adjacency[kind != 0, measured:, measured:] = False
    adjacency[kind != 0, -1, measured:-1] = True
    return adjacency


def covariances(count: int, measured: int, nodes: int, seed: int) -> np.ndarray:
    """From one to three random pairs of measured variables, as symmetric matrices."""
    generator = np.random.default_rng([seed, 3])
    first, second = np.triu_indices(measured, 1)
    chosen = generator.random((count, len(first))).argsort(1) <= np.arange(count)[:, None] % 3
    pairs = np.zeros((count, nodes, nodes), bool)
    pairs[:, first, second] = pairs[:, second, first] = chosen
    return pairs
