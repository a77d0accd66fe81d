"""``score``: the BIC or the default criterion of many graphs in one call."""

from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from jaxcd import nominal
from jaxcd.covariance import Covariance, Data, as_covariance
from jaxcd.criterion import Criterion
from jaxcd.engine import driver, routes
from jaxcd.engine.problem import score_dim
from jaxcd.errors import DataError, check_choice, listing
from jaxcd.graph import Graph, stack
from jaxcd.kinds import Kinds

# The adjacency cells in hand at once, which bounds the memory for any number of graphs.
_BLOCK_CELLS = 2**25
_BLOCK_GRAPHS = 2**17


@dataclass(frozen=True, eq=False)
class Scores:
    """One entry for each graph, in input order.

    ``boundary`` marks a fit with a noise variance of zero. A graph that could not be fitted,
    such as a cyclic one in an array, has an infinite ``bic`` and has not ``converged``. ``score``
    is the criterion's value, and the other figures are those of the Pearson covariance.
    """

    bic: Float[np.ndarray, " batch"]
    log_likelihood: Float[np.ndarray, " batch"]
    dimension: Int[np.ndarray, " batch"]
    converged: Bool[np.ndarray, " batch"]
    boundary: Bool[np.ndarray, " batch"]
    discrepancy: Float[np.ndarray, " batch"]
    score: Float[np.ndarray, " batch"]

    @property
    def score_dim(self) -> Float[np.ndarray, " batch"]:
        """SALAD's score for population covariances: the dimension of an exact fit, else inf."""
        return score_dim(self.discrepancy, self.dimension)

    def to_frame(self) -> pd.DataFrame:
        """A row for each graph."""
        return pd.DataFrame(vars(self))

    def __len__(self) -> int:
        return len(self.bic)

    def __repr__(self) -> str:
        return repr(self.to_frame())


@driver.within_memory()
def score(
    data: Data,
    graphs: Iterable[Graph] | Graph | ArrayLike,
    *,
    criterion: str = "bic",
    kinds: Kinds = None,
    progress: bool = False,
) -> Scores:
    """Fit each graph by maximum likelihood, and give its BIC. Lower is better.

    ``graphs`` is any iterable of ``Graph`` over one set of measured variables, or a boolean
    array ``[batch, nodes, nodes]`` whose first nodes are the data's columns and whose others
    are latent. It is read in blocks, so a generator of millions needs little memory.

    With ``criterion="auto"``, ``score`` ranks the graphs as a default search would. ``kinds``
    overrides what is detected about the columns.

    >>> from jaxcd import datasets
    >>> data = datasets.load("holzinger")[["x1", "x2", "x3"]]
    >>> score(data, [Graph([]), Graph([("x1", "x2"), ("x1", "x3")])]).bic.round(1).tolist()
    [2842.3, 2760.9]
    """
    check_choice("criterion", criterion, ("bic", "auto"))
    if isinstance(graphs, Graph):
        graphs = [graphs]
    total = len(graphs) if isinstance(graphs, Sized) else None
    blocks: Iterable[np.ndarray]
    if hasattr(graphs, "ndim") and np.asarray(graphs).dtype != object:
        covariance = as_covariance(data, kinds=kinds)
        blocks = _array_blocks(np.asarray(graphs), len(covariance.columns))
    else:
        stream: Iterator[Graph] = iter(graphs)  # type: ignore[arg-type]
        head = _take(stream, 1)
        listed = head and not head[0].uses_every_column
        covariance = as_covariance(data, head[0].measured if listed else None, kinds=kinds)
        width = len(data.columns) if isinstance(data, Covariance) else np.shape(data)[1]
        blocks = _graph_blocks(chain(head, stream), covariance, width)

    rule = Criterion(covariance, criterion)
    pearson, for_items = rule.pearson, rule.for_items()

    def scored(block: np.ndarray) -> tuple[routes.Evaluated, np.ndarray, np.ndarray]:
        block = nominal.expanded(covariance, block)
        plain = routes.evaluate(pearson, block, bar.update)
        bic = pearson.bic(plain.discrepancy, plain.dimension)
        if rule.problem is pearson:
            return plain, bic, bic
        values = _values(rule, block, plain)
        if (
            for_items is not rule
            and (latent := block[:, len(covariance.names) :].any((1, 2))).any()
        ):
            values[latent] = _values(for_items, block[latent], plain)
        return plain, bic, values

    with driver.progress_bar(progress, "graphs", total) as bar:
        parts = list(map(scored, blocks)) or [(routes.failed(0), np.zeros(0), np.zeros(0))]
    fits, bic, values = parts[0] if len(parts) == 1 else driver.concatenate(parts)
    log_likelihood = pearson.log_likelihood(fits.discrepancy)
    return Scores(bic=bic, log_likelihood=log_likelihood, score=values, **fits._asdict())


def _values(rule: Criterion, block: np.ndarray, plain: routes.Evaluated) -> np.ndarray:
    """The criterion of some graphs. Their ``plain`` fits serve if its matrix is Pearson's."""
    problem, fits = rule.problem, plain
    if problem.covariance is not rule.pearson.covariance:
        fits = routes.evaluate(problem, block, lambda _: None)
    return problem.bic(fits.discrepancy, fits.dimension) + problem.prior.of_graphs(block)


def _block_length(num_nodes: int) -> int:
    cells = _BLOCK_CELLS * (1 if driver.on_cpu() else 8)
    return max(1, min(driver.batch_size(_BLOCK_GRAPHS), cells // num_nodes**2))


def _array_blocks(array: np.ndarray, num_measured: int) -> Iterator[np.ndarray]:
    if array.ndim != 3 or array.shape[1] != array.shape[2] or array.shape[1] < num_measured:
        raise DataError(
            f"The array of graphs has shape {array.shape}; give [batch, nodes, nodes], with the "
            f"{num_measured} columns of the data as the first nodes."
        )
    # Booleans are read where they lie, so their blocks take no memory.
    length = _block_length(array.shape[1]) * (16 if array.dtype == bool else 1)
    for low in range(0, len(array), length):
        block = array[low : low + length]
        if block.dtype != bool and not np.isin(block, (0, 1)).all():
            raise DataError("The array of graphs holds values besides 0 and 1; give booleans.")
        yield block.astype(bool, copy=False)


def _graph_blocks(
    stream: Iterator[Graph], covariance: Covariance, width: int
) -> Iterator[np.ndarray]:
    columns = covariance.columns
    while graphs := _take(stream, _block_length(len(columns))):
        if len(columns) < width and any(graph.uses_every_column for graph in graphs):
            raise DataError(
                "Scores compare only on one set of measured variables, but one graph lists "
                f"{listing(columns)} and another, with measured=None, takes every column."
            )
        if covariance.indicators:
            graphs = [nominal.uncaused(covariance, graph) for graph in graphs]
        length = _block_length(len(columns) + max(len(graph.latents) for graph in graphs))
        for low in range(0, len(graphs), length):
            yield stack(graphs[low : low + length], columns)


def _take(stream: Iterator[Graph], count: int) -> list[Graph]:
    graphs = list(islice(stream, count))
    for kind in set(map(type, graphs)):
        if not issubclass(kind, Graph):
            raise DataError(
                f"graphs holds a {kind.__name__}; give Graph objects, or one boolean array "
                "[batch, nodes, nodes]."
            )
    return graphs
