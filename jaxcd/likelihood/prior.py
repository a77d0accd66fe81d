"""The prior over structures, which charges for the choice among them. Its unit is -2 log L."""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import gammaln

# The Chinese restaurant process's concentration. A higher one makes a further group cheaper.
_CONCENTRATION = 4.0
# From this size it is half as high, since two short scales otherwise merge in a small sample.
_LONG = 6
# Up to this many columns the latents are so few that an edge among them is no choice.
_FEW_COLUMNS = 12
# A near tie goes to a loading, which says more than a covariance, and is more usual than a cause.
_TIE = 2.0


class StructurePrior(NamedTuple):
    """What a graph pays besides its parameters. No graph pays less than nothing.

    A *group* is the measured variables that are linked to a latent. Latents with the same group
    are one cover, and count once.
    """

    #: For a group of each size, from 0.
    groups: Float[np.ndarray, " measured+1"]
    latent_edge: float
    #: For an edge between two measured variables, by pair and in general.
    pairs: Float[np.ndarray, "measured measured"]
    measured_edge: float
    #: What a covariance, or a measured cause of a latent, pays besides.
    tie: float

    @classmethod
    def flat(cls, size: int) -> "StructurePrior":
        """No charge for anything."""
        return cls(np.zeros(size + 1), 0.0, np.zeros((size, size)), 0.0, 0.0)

    @classmethod
    def default(
        cls,
        owners: np.ndarray,
        nominal: np.ndarray,
        pair_scale: np.ndarray,
        log_samples: float,
        sparsity: float = 0.0,
    ) -> "StructurePrior":
        """The prior of ``criterion="auto"``, for m columns.

        Groups follow the Chinese restaurant process, -2 Σ log(a (size - 1)!), with the same added
        for each member, so that it pays at least log m. A cross-loading pays log m more. An edge
        between measured variables costs 2 log m, and one between latents 2 log(m / 12) above 12
        columns. Where a pair's correlation varies more than the others', its edge's whole price,
        log n included, rises in proportion.

        ``owners`` gives the column for which each variable stands. The indicators of a ``nominal``
        one share its edge. ``sparsity`` is the number of pairs for each edge, and replaces m where
        it is known to be greater.
        """
        size, edge = len(owners), 2 * math.log(max(owners.max() + 1, sparsity))
        counts = np.arange(1, size + 1)
        gain = 2 * (np.log(_CONCENTRATION / (1 + (counts >= _LONG))) + gammaln(counts))
        groups = np.maximum(counts * (gain / counts).max() - gain, 0) + counts * edge / 2
        width = np.bincount(owners)[owners]
        pairs = pair_scale * (log_samples + edge / np.outer(width, width)) - log_samples
        pairs[np.outer(nominal, nominal) | np.eye(size, dtype=bool)] = 0
        among = 2 * math.log(max(size / _FEW_COLUMNS, 1))
        return cls(np.append(0, groups), among, pairs, edge, _TIE)

    def of_parents(self, parents: Bool[Any, "batch nodes latents"]) -> Float[Any, " batch"]:
        """The cost of graphs in which only latents have effects, in NumPy or JAX."""
        xp, size = parents.__array_namespace__(), len(self.pairs)
        items, count = parents[:, :size], parents.shape[2]
        signs = 2 * items.astype(np.float32) - 1
        twins = xp.matmul(signs.swapaxes(1, 2), signs, **_exactly(xp)) == size
        items = items & ~(twins & np.tri(count, k=-1, dtype=bool)[None]).any(2)[:, None]
        covers = items.sum(2, dtype=np.int16)
        groups = self.groups[items.sum(1)].sum(1)
        crossing = self.measured_edge / 2 * xp.maximum(covers - 1, 0).sum(1)
        return groups + crossing + self.latent_edge * parents[:, size:].sum((1, 2))

    def of_graphs(
        self, adjacency: Bool[Any, "batch nodes nodes"], covariances: Any = None
    ) -> Float[Any, " batch"]:
        """The cost of any graphs."""
        xp, size, vague = adjacency.__array_namespace__(), len(self.pairs), 0.0
        if covariances is not None:
            pairs = xp.triu(covariances)
            adjacency, pairs = adjacency | pairs, pairs[:, :size, :size]
            # Several covariances of one variable can stand in for a loading or a factor.
            further = xp.maximum(pairs.sum(1) + pairs.sum(2) - 1, 0).sum(1)
            vague = self.tie * pairs.sum((1, 2)) + self.measured_edge * further
        among = xp.einsum("bij,ij->b", adjacency[:, :size, :size], self.pairs, **_exactly(xp))
        if adjacency.shape[1] == size:
            return among + vague
        onward, parents = adjacency[:, :size, size:], adjacency[:, size:].swapaxes(1, 2)
        links = xp.concatenate([parents[:, :size] | onward, parents[:, size:]], axis=1)
        return among + vague + self.tie * onward.sum((1, 2)) + self.of_parents(links)


def _exactly(xp: Any) -> dict[str, str]:
    return {} if xp is np else {"precision": "highest"}
