"""Cells that experiments set. Such a cell has no parents, and still drives its children.

Rows with the same targets are one *condition*. In each, a set column has a variance with the prior
of a noise variance, and a mean that is normal given that variance.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxcd_kernels.bayes.ranks import Conditional
from jaxcd_kernels.linalg.lanes import HIGHEST

#: The prior variance of a set column's mean, over that of its cells.
MEAN_SPREAD = 100.0


class Experiments(NamedTuple):
    """A design. Nodes that are set in the same rows share a *table* of products."""

    condition: Int[Array | np.ndarray, " rows"]
    targets: Bool[Array | np.ndarray, "conditions nodes"]
    table: Int[Array | np.ndarray, " nodes"]
    #: The rows that each table leaves out, padded with the number of rows.
    left_out: Int[Array | np.ndarray, "tables most"]

    @classmethod
    def of(cls, set_cells: Bool[ArrayLike, "rows nodes"]) -> "Experiments":
        """From a table that is true where a cell was set. It cannot be traced."""
        cells = np.asarray(set_cells, bool)
        targets, condition = np.unique(cells, axis=0, return_inverse=True)
        patterns, table = np.unique(targets.T, axis=0, return_inverse=True)
        own, count = patterns[:, condition], len(cells)
        rows: np.ndarray = np.where(own, np.arange(count), count)
        rows.sort()
        return cls(condition, targets, table, rows[:, : max(cells.sum(0).max(), 1)])


class Settings(NamedTuple):
    """The distribution of each set column in each condition. Other entries mean nothing."""

    mean: Float[Array, "conditions nodes"]
    variance: Float[Array, "conditions nodes"]


def products(
    design: Experiments | None, latent: Float[Array, "rows nodes"]
) -> tuple[Float[Array, "tables nodes nodes"], Int[Array, " nodes"], Int[Array, " nodes"]]:
    """The Gram matrices, and for each node its own among them and the rows behind that."""
    (count, size), whole = latent.shape, jnp.matmul(latent.T, latent, precision=HIGHEST)[None]
    if design is None:
        return whole, jnp.zeros(size, jnp.int32), jnp.full(size, count)
    rows, table = jnp.asarray(design.left_out), jnp.asarray(design.table, jnp.int32)
    some = latent.at[rows].get(mode="fill", fill_value=0)
    grams = whole - jnp.matmul(some.swapaxes(1, 2), some, precision=HIGHEST)
    counts = count - (rows < count).sum(1)
    return grams * (counts > 0)[:, None, None], table, counts[table]


def posterior(
    design: Experiments, latent: Float[Array, "rows nodes"], shape: float, rate: float
) -> tuple[Array, Array, Array, Array]:
    """For each setting: its variance's shape and rate, and its mean's centre and weight in rows."""
    counts, sums, squares = (
        jax.ops.segment_sum(latent**power, design.condition, len(design.targets))
        for power in range(3)
    )
    weight = counts + 1 / MEAN_SPREAD
    rest = jnp.maximum(squares - sums**2 / weight, 0)
    return shape + counts / 2, rate + rest / 2, sums / weight, weight


def conditional(
    design: Experiments,
    settings: Settings,
    weights: Float[Array, "nodes nodes"],
    noise_variance: Float[Array, " nodes"],
) -> Conditional:
    """For rows whose precision matrix and mean are those of their condition."""
    spread = jnp.sqrt(jnp.where(design.targets, settings.variance, noise_variance[None]))
    cut = jnp.where(design.targets[:, None], 0, weights[None])
    root = (jnp.eye(len(weights), dtype=weights.dtype)[None] - cut) / spread[:, None]
    pulls = jnp.where(design.targets, settings.mean / settings.variance, 0)
    precisions = jnp.matmul(root, root.swapaxes(1, 2), precision=HIGHEST)

    def given_others(column: Array, values: Array) -> tuple[Array, Array]:
        rows = precisions[design.condition, column]
        pull = (rows.T * values).sum(0) - pulls[design.condition, column]
        return values[column] - pull / rows[:, column], rows[:, column]

    return given_others
