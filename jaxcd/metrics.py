"""How close an estimated graph is to the true one.

Latents have no names in the data, so each measure is taken at the best matching of the two
graphs' latents: over all matchings up to 7 latents, and by local search from the best
matching of their measured neighbours above that.
"""

from collections.abc import Callable
from itertools import combinations, permutations

import numpy as np
from scipy.optimize import linear_sum_assignment

from jaxcd.graphs.equivalence import as_marks, differences
from jaxcd.graphs.graph import Graph

_MOST_ENUMERATED = 7


def skeleton_f1(truth: Graph, estimate: Graph, *, latent_only: bool = False) -> float:
    """The F1 score of the adjacencies, or 1 if neither graph has any.

    ``latent_only`` counts just the edges between latents, at the same matching.

    >>> skeleton_f1(Graph([("a", "b"), ("b", "c")]), Graph([("b", "a"), ("a", "c")]))
    0.5
    """
    hits, extra, missed, _ = _confusion(truth, estimate, latent_only)
    return 2 * hits / (2 * hits + extra + missed) if hits + extra + missed else 1.0


def fdr(truth: Graph, estimate: Graph) -> float:
    """The share of the estimated adjacencies that are false."""
    hits, extra, _, _ = _confusion(truth, estimate)
    return extra / max(hits + extra, 1)


def mcc(truth: Graph, estimate: Graph) -> float:
    """Matthews' correlation between the two skeletons, or 0 where it is undefined."""
    hits, extra, missed, absent = _confusion(truth, estimate)
    scale = (hits + extra) * (hits + missed) * (absent + extra) * (absent + missed)
    return (hits * absent - extra * missed) / scale**0.5 if scale else 0.0


def shd(truth: Graph, estimate: Graph) -> int:
    """The number of pairs that the two equivalence classes join differently."""
    first, second, measured = _marks(truth, estimate)
    return int(differences(first, _match(first, second, measured, differences)))


def up_to_operators(graph: Graph) -> Graph:
    """What rank constraints identify of a hierarchy: ``atomic(minimal(skeleton(graph)))``.

    Pass both graphs through it before any measure here.
    """
    return graph.skeleton().minimal().atomic()


def _confusion(truth: Graph, estimate: Graph, latent_only: bool = False) -> tuple[int, ...]:
    """The counts of true, extra, missed and rightly absent adjacencies."""
    first, second, measured = _marks(truth, estimate)
    first, second = first | first.T, second | second.T

    def cost(true: np.ndarray, found: np.ndarray) -> np.ndarray:
        wrong = true != found
        # The fraction breaks ties in favour of the edges between latents.
        return wrong.sum((-1, -2)) + wrong[..., measured:, measured:].sum((-1, -2)) / true.size

    second = _match(first, second, measured, cost)
    low = measured if latent_only else 0
    pairs = np.triu_indices(len(first) - low, 1)
    true, found = first[low:, low:][pairs], second[low:, low:][pairs]
    cases = (true & found, ~true & found, true & ~found, ~true & ~found)
    return tuple(int(case.sum()) for case in cases)


def _marks(truth: Graph, estimate: Graph) -> tuple[np.ndarray, np.ndarray, int]:
    """Both equivalence classes as matrices of one size, with an undirected edge both ways."""
    measured = tuple(dict.fromkeys(truth.measured + estimate.measured))
    size = len(measured) + max(len(truth.latents), len(estimate.latents))
    marks = np.zeros((2, size, size), bool)
    for matrix, graph in zip(marks, (truth, estimate), strict=True):
        (directed, undirected), names = graph.cpdag(), measured + graph.latents
        matrix[: len(names), : len(names)] = as_marks(
            directed, undirected + graph.absorbed()[1], names
        )
    return marks[0], marks[1], len(measured)


def _match(
    first: np.ndarray,
    second: np.ndarray,
    measured: int,
    cost: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """``second``, with its latents reordered to cost least against ``first``."""
    latents = range(measured, len(first))

    def relabel(order: np.ndarray | tuple[int, ...]) -> np.ndarray:
        index = np.array([*range(measured), *order], int)
        return second[np.ix_(index, index)]

    if len(latents) <= _MOST_ENUMERATED:
        return min(map(relabel, permutations(latents)), key=lambda other: float(cost(first, other)))
    overlap = first[measured:, :measured].astype(int) @ second[measured:, :measured].T
    order = measured + linear_sum_assignment(overlap, maximize=True)[1]
    improved = True
    while improved:
        improved = False
        for left, right in combinations(range(len(order)), 2):
            swapped = order.copy()
            swapped[[left, right]] = order[[right, left]]
            if cost(first, relabel(swapped)) < cost(first, relabel(order)):
                order, improved = swapped, True
    return relabel(order)
