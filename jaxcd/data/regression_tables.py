"""The correlations in which each variable is regressed on its parents."""

import math
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxcd.data import columns
from jaxcd.errors import DataError, listing

#: The most of tables x columns x columns.
MAX_CELLS = 3 * 10**7


class RegressionTables(NamedTuple):
    """A variable's table comes from the rows in which no experiment set it."""

    matrices: Float[np.ndarray, "tables measured measured"]
    #: The standard deviations in each table, over those of all rows.
    spreads: Float[np.ndarray, "tables measured"]
    #: Each variable's table, and that table's share of the sample.
    table: Int[np.ndarray, " measured"]
    shares: Float[np.ndarray, " measured"]

    @classmethod
    def single(cls, correlation: Float[np.ndarray, "measured measured"]) -> "RegressionTables":
        """Without experiments."""
        ones = np.ones(len(correlation))
        return cls(correlation[None], ones[None], np.zeros(len(ones), np.int32), ones)

    @classmethod
    def of(
        cls,
        values: Float[np.ndarray, "rows measured"],
        set_cells: Bool[np.ndarray, "rows measured"],
        names: Sequence[str],
        summary: Callable[[np.ndarray, list[str]], Any],
    ) -> "RegressionTables":
        """``summary`` gives the ``Covariance`` of some rows, given their columns' names."""
        table, size = columns.patterns(set_cells.T).astype(np.int32), values.shape[1]
        if (count := int(table.max()) + 1) * size**2 > MAX_CELLS:
            raise DataError(
                f"The experiments have {count:,} kinds of target, and with {size:,} columns the "
                f"limit is {MAX_CELLS // size**2:,}. Choose fewer columns or experiments."
            )
        matrices, spreads = np.tile(np.eye(size), (count, 1, 1)), np.ones((count, size))
        shares, pooled = np.zeros(count), np.nanstd(values, 0)
        for number, node in enumerate(np.unique(table, return_index=True)[1].tolist()):
            rows = values[~set_cells[:, node]]
            varied, own_columns = columns.varied(rows), table == number
            if len(rows) and not varied[own_columns].all():
                raise DataError(
                    f"Constant column {listing(compress(names, own_columns & ~varied))} in the "
                    f"{len(rows):,} rows that did not set it. Leave out the column or those rows."
                )
            if len(rows):
                rows = rows[:, varied]
                try:
                    own = summary(rows[~np.isnan(rows).all(1)], list(compress(names, varied)))
                except DataError as error:
                    raise DataError(
                        f"In the rows that did not set {names[node]!r}: {error}"
                    ) from None
                matrices[number][np.ix_(varied, varied)] = own.correlation
                spreads[number, varied], shares[number] = own.spread / pooled[varied], len(rows)
        return cls(matrices, spreads, table, shares[table] / len(values))

    def select(self, index: list[int]) -> "RegressionTables":
        """For some variables, in the given order."""
        kept, table = np.unique(self.table[index], return_inverse=True)
        return RegressionTables(
            self.matrices[np.ix_(kept, index, index)],
            self.spreads[np.ix_(kept, index)],
            table.astype(np.int32),
            self.shares[index],
        )

    @property
    def own_spreads(self) -> Float[np.ndarray, " measured"]:
        """Each variable's entry of ``spreads`` in its own table."""
        return self.spreads[self.table, np.arange(len(self.table))]

    def least_deviance(self) -> float:
        """A bound on any DAG's deviance, which gives each variable all the others as parents."""
        precisions = np.einsum("tii->ti", np.linalg.inv(self.matrices))
        own = precisions[self.table, np.arange(len(self.table))]
        return float(len(own) - self.shares @ np.log(own))

    def saturates(
        self, adjacency: Bool[np.ndarray, "*batch nodes nodes"], num_samples: float
    ) -> Bool[np.ndarray, "*batch measured"]:
        """The variables with so many parents that no residual is left, and so no likelihood."""
        size, rows = len(self.table), (self.shares * num_samples).round()
        return (adjacency[..., :size, :size].sum(-2) >= rows - 1) & (rows > 0)

    def parent_caps(self, num_samples: float) -> Int[np.ndarray, " measured"]:
        """The most parents that a search gives each variable.

        With no more rows than columns, a score falls without limit as the parents near the rows.
        """
        size, rows = len(self.table), (self.shares * num_samples).round()
        few = np.minimum(rows / math.log(max(size, 3)), np.maximum(rows - 3, 0)).astype(int)
        return np.where((rows > size) | (rows == 0), size, few)
