"""Graphs over the user's columns, rewritten over the indicators of the nominal ones."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from jaxcd.covariance import Covariance
from jaxcd.equivalence import Edge
from jaxcd.errors import DataError, listing
from jaxcd.graph import Graph, with_covariances


def uncaused(covariance: Covariance, graph: Graph) -> Graph:
    """The graph with the covariances that lavaan gives a nominal column pointed away from it."""
    turned = {edge for edge in graph.covariances if edge[1] in covariance.indicators}
    if not turned:
        return graph

    def pointed(edges: Sequence[Edge]) -> list[Edge]:
        kept = (
            edge for edge in edges if edge not in turned or edge[0] not in covariance.indicators
        )
        return [edge[::-1] if edge in turned else edge for edge in kept]

    measured = None if graph.uses_every_column else graph.measured
    plain = Graph(pointed(graph.edges), latents=graph.latents, measured=measured)
    return with_covariances(plain, pointed(graph.covariances))


def expanded(
    covariance: Covariance, adjacency: Bool[np.ndarray, "*batch nodes nodes"]
) -> Bool[np.ndarray, "*batch wider wider"]:
    """An edge from a nominal column becomes one from each indicator, and all of those covary."""
    if not covariance.indicators:
        return adjacency
    for name in covariance.indicators:
        if adjacency[..., covariance.columns.index(name)].any():
            raise DataError(
                f"A graph gives {name!r} a cause, and nothing causes a nominal column. Remove that "
                "edge, or declare another kind."
            )
    index = np.append(covariance.owners, np.arange(len(covariance.columns), adjacency.shape[-1]))
    return adjacency[..., index[:, None], index] | _among_indicators(covariance, len(index))


def _among_indicators(covariance: Covariance, num_nodes: int) -> Bool[np.ndarray, "nodes nodes"]:
    """The complete DAG that leaves the indicators' own covariances free."""
    marked = np.zeros(num_nodes, bool)
    marked[: len(covariance.names)] = covariance.is_indicator
    return np.triu(np.outer(marked, marked), 1)


def refuse(covariance: Covariance) -> None:
    """Raise if a search for latents meets a nominal column."""
    if covariance.indicators:
        raise DataError(
            f"The column {listing(covariance.indicators)} is nominal, and so cannot be an item of "
            "a factor. Leave it out, use sample or model='observed', or if its levels have an "
            "order, make it an ordered categorical."
        )
