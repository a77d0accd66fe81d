"""Data from experiments, and tables with more columns than rows."""

import numpy as np
import pandas as pd

from jaxcd import Graph
from jaxcd.data.columns import default_names


def perturbed(
    graph: Graph, targets: list[str], rows: int, seed: int, shift: float = 2.0, skewed: bool = False
) -> pd.DataFrame:
    """So many untreated rows, and as many for each target, which the column ``target`` names.

    Weights are in ±[0.3, 1] and noises standard. A set cell lies ``shift`` of its usual standard
    deviations up or down, with half of its usual spread. ``skewed`` makes each column log-normal.
    """
    generator, names = np.random.default_rng([seed, 19]), list(graph.measured)
    size, edges = len(names), graph.to_adjacency()
    weights = (
        edges * generator.uniform(0.3, 1, edges.shape) * generator.choice([-1, 1], edges.shape)
    )
    spread = np.linalg.norm(np.linalg.inv(np.eye(size) - weights), axis=0)
    parts = []
    for target in ("", *targets):
        noise, own = generator.normal(size=(rows, size)), np.array(names) == target
        noise = np.where(own, spread * (generator.choice([-1, 1]) * shift + noise / 2), noise)
        values = noise @ np.linalg.inv(np.eye(size) - weights * ~own) / spread
        parts.append(
            pd.DataFrame(np.exp(values) if skewed else values, columns=names).assign(target=target)
        )
    return pd.concat(parts, ignore_index=True)


def wide_pairs(rows: int, size: int, count: int, seed: int) -> tuple[set, pd.DataFrame]:
    """Noise, but for ``count`` pairs of columns that are correlated 0.95, and those pairs."""
    generator, names = np.random.default_rng([seed, 20]), np.array(default_names(size))
    values = generator.normal(size=(rows, size))
    first, second = generator.permutation(size)[: 2 * count].reshape(2, -1)
    values[:, second] = 0.95 * values[:, first] + (1 - 0.95**2) ** 0.5 * values[:, second]
    pairs = zip(names[first].tolist(), names[second].tolist(), strict=True)
    return set(map(frozenset, pairs)), pd.DataFrame(values, columns=names)
