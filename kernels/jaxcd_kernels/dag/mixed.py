"""Mixed graphs, whose noises may covary, as DAGs with the same likelihood. NumPy or JAX.

Variables that all covary, and whose sets of parents are nested, are a complete DAG. Any other
covariances come from further latents, the *common causes*. Those reach every proper covariance of
the noises if each cycle of four covariances or more has a chord. Otherwise they reach all but the
strongly correlated ones (Drton and Yu, 2010), and a fit that needs more ends on a boundary.
"""

from typing import Any

import numpy as np
from jax import lax
from jaxtyping import Array, Bool

Pairs = Bool[Array | np.ndarray, "*batch nodes nodes"]


def absorbed(adjacency: Pairs, covariances: Pairs, num_leaves: Any = 0) -> tuple[Any, Any]:
    """The DAG with an edge for each covariance that can be one, and the other covariances.

    The first ``num_leaves`` nodes, of all graphs or of each, get no effects.
    """
    xp, size = covariances.__array_namespace__(), covariances.shape[-1]
    near, count = covariances | _spread(xp.eye(size, dtype=bool), covariances), adjacency.sum(-2)
    rank = count * size + _spread(xp.arange(size), count)
    earlier = rank[..., :, None] < rank[..., None, :]
    nested = ~_meet(adjacency, ~adjacency) | ~earlier
    faulty = (covariances & (_meet(near, ~near) | ~nested)).any(-1)
    faulty |= _spread(xp.arange(size), count) < _spread(xp.asarray(num_leaves)[..., None], count)
    # One fault spoils its whole group, all of which is then next to some fault.
    spoiled = (near & faulty[..., None, :]).any(-1)
    edges = covariances & ~spoiled[..., :, None] & ~spoiled[..., None, :]
    return adjacency | (edges & earlier), covariances & ~edges


def common_causes(covariances: Pairs, count: int) -> tuple[Any, Any]:
    """The children of ``count`` latents that give these covariances, and whether they reach all.

    Each takes a variable whose partners all covary, with those partners, which is a column of a
    Cholesky factor without fill-in. Where there is none, it takes one pair. As many latents as
    there are covariances always suffice, and the unused ones come last.
    """
    xp, size = covariances.__array_namespace__(), covariances.shape[-1]

    def first(flags: Any) -> Any:
        return flags & (flags.cumsum(-1) == 1)

    def eliminate(left: Any, _: None) -> tuple[Any, tuple[Any, Any]]:
        near, linked = left | _spread(xp.eye(size, dtype=bool), left), left.any(-1)
        simple = linked & ~(left & _meet(left, ~near)).any(-1)
        whole = simple.any(-1, keepdims=True)
        node = first(xp.where(whole, simple, linked))
        partners = (left & node[..., :, None]).any(-2)
        partners = xp.where(whole, partners, first(partners))
        gone = node[..., :, None] & partners[..., None, :]
        return left & ~gone & ~gone.swapaxes(-1, -2), (
            node | partners,
            whole[..., 0] | ~linked.any(-1),
        )

    if xp is np:
        steps, left = [], covariances
        for _ in range(count):
            left, step = eliminate(left, None)
            steps.append(step)
        children, whole = map(np.array, zip(*steps, strict=True))
    else:
        children, whole = lax.scan(eliminate, covariances, length=count)[1]
    return xp.moveaxis(children, 0, -2), whole.all(0)


def with_causes(adjacency: Pairs, children: Bool[Array | np.ndarray, "*batch causes nodes"]) -> Any:
    """The DAG with these latents at the end."""
    xp = children.__array_namespace__()
    margins = [(0, 0)] * (children.ndim - 1) + [(0, children.shape[-2])]
    return xp.pad(xp.concatenate([adjacency, children], axis=-2), margins)


def as_dag(
    adjacency: Array, covariances: Array, num_leaves: int, most: int | None
) -> tuple[Array, Array, Array]:
    """One traced graph as a DAG with ``most`` common causes, its pairs, and if all had room."""
    pairs = (covariances | covariances.T) & ~np.eye(len(adjacency), dtype=bool)
    dag, rest = absorbed(adjacency, pairs, num_leaves)
    children = common_causes(rest, len(dag) if most is None else max(most, 1))[0]
    given = (children[:, :, None] & children[:, None]).any(0)
    return with_causes(dag, children), pairs, (given | ~rest).all()


def _meet(first: Any, second: Any) -> Any:
    """Whether column i of the first and column j of the second share a row."""
    return first.swapaxes(-1, -2).astype(np.float32) @ second.astype(np.float32) > 0


def _spread(part: Any, whole: Any) -> Any:
    return whole.__array_namespace__().broadcast_to(part, whole.shape)
