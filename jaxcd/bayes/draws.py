"""The draws of several chains, stored by their edges."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

_CELLS_AT_ONCE = 2**22


class Draws(NamedTuple):
    """A row for each draw. Chains take turns, so row ``d * chains + c`` is draw d of chain c."""

    #: Standardised weights, with edge i -> j in column ``i * nodes + j``.
    effects: sparse.csr_array
    orders: Int[np.ndarray, "rows nodes"]
    log_posterior: Float[np.ndarray, " rows"]
    #: In the same columns, for i < j: the correlation that hidden causes of both give them.
    shared: sparse.csr_array

    @property
    def num_nodes(self) -> int:
        """The variables."""
        return self.orders.shape[1]

    def take(self, rows: np.ndarray | slice) -> "Draws":
        """Some of the draws."""
        return Draws(*(part[rows] for part in self))

    def sharing(self) -> "Draws":
        """The same draws, with a link for each pair that shares a hidden cause."""
        return self._replace(effects=self.shared)

    def matrices(self) -> Iterator[Float[np.ndarray, "some nodes nodes"]]:
        """The weights as matrices, a block of draws at a time."""
        size = self.num_nodes
        length = max(1, _CELLS_AT_ONCE // size**2)
        for low in range(0, len(self.orders), length):
            yield self.effects[low : low + length].toarray().reshape(-1, size, size)

    def block_diagonal(self) -> sparse.csr_array:
        """The weights of all draws as one graph, in which each draw has its own nodes."""
        size, edges = self.num_nodes, self.effects.tocoo()
        ends = [edges.row.astype(np.int64) * size + end for end in np.divmod(edges.col, size)]
        return sparse.csr_array((edges.data.astype(float), ends), (self.orders.size,) * 2)

    def edge_probability(self) -> Float[np.ndarray, "nodes nodes"]:
        """The share of draws that hold each directed edge."""
        counts = np.bincount(self.effects.indices, minlength=self.num_nodes**2)
        return counts.reshape(self.num_nodes, -1) / len(self.orders)


def from_sweeps(
    effects: np.ndarray, orders: np.ndarray, log_posterior: np.ndarray, num_hidden: int = 0
) -> Draws:
    """Pack arrays whose leading axes are the draw and the chain. The last nodes may be hidden."""
    size, rows = orders.shape[-1] - num_hidden, log_posterior.size
    own, hidden = np.split(effects[..., :size], [size], axis=-2)
    shared = np.triu(hidden.swapaxes(-1, -2) @ hidden, 1).reshape(rows, -1) if num_hidden else None
    return Draws(
        sparse.csr_array(own.reshape(rows, -1)),
        orders[orders < size].reshape(rows, size).astype(np.int16),
        log_posterior.ravel(),
        sparse.csr_array((rows, size**2) if shared is None else shared, dtype=own.dtype),
    )


def joined(parts: Sequence[Draws]) -> Draws:
    """One after another."""
    return Draws(
        *(
            sparse.vstack(field, "csr") if sparse.issparse(field[0]) else np.concatenate(field)
            for field in zip(*parts, strict=True)
        )
    )
