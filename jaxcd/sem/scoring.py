"""``score``: the BIC or the default criterion of many graphs in one call."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from jaxcd.data.covariance import Covariance
from jaxcd.data.forms import Data, as_covariance
from jaxcd.data.interventions import Interventions
from jaxcd.data.kinds import Kinds
from jaxcd.errors import DataError, check_choice, listing
from jaxcd.graphs.graph import Graph, stack
from jaxcd.likelihood import decomposable, regressions, routes
from jaxcd.likelihood.criterion import Criterion
from jaxcd.likelihood.problem import Problem, score_dim
from jaxcd.runtime import devices, dispatch, workers
from jaxcd.sem import estimation
from jaxcd_kernels.dag import mixed

# The adjacency cells in hand at once, which bounds the memory for any number of graphs.
_BLOCK_CELLS = 2**25
_BLOCK_GRAPHS = 2**17
_SMALL_TABLE = 10**6


class _Block(NamedTuple):
    adjacency: Bool[np.ndarray, "batch nodes nodes"]
    covariances: Bool[np.ndarray, "batch nodes nodes"] | None
    #: The graphs with fixed or equal parameters, by their places.
    constrained: dict[int, Graph]

    def is_plain(self, num_measured: int) -> bool:
        """Whether no graph has a latent, a covariance or a constraint."""
        latent = self.adjacency[:, num_measured:].any() or self.adjacency[..., num_measured:].any()
        covarying = self.covariances is not None and self.covariances.any()
        return not (latent or covarying or self.constrained)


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


@devices.within_memory()
def score(
    data: Data,
    graphs: Iterable[Graph] | Graph | ArrayLike,
    *,
    covariances: ArrayLike | None = None,
    criterion: str = "bic",
    kinds: Kinds = None,
    interventions: Interventions = None,
    min_effect: float | None = None,
    progress: bool = False,
) -> Scores:
    """Fit each graph by maximum likelihood, and give its BIC. Lower is better.

    ``graphs`` is any iterable of ``Graph`` over one set of measured variables, or a boolean
    array ``[batch, nodes, nodes]`` whose first nodes are the data's columns and whose others
    are latent. It is read in blocks, so a generator of millions needs little memory. With an
    array, ``covariances`` marks the pairs whose noises covary, for each graph or for all. A graph
    with fixed or equal parameters is fitted by itself, which takes some milliseconds.

    With ``criterion="auto"``, ``score`` ranks the graphs as a default search would. With ``"bge"``
    it is -2 log of the BGe marginal likelihood, for DAGs without latents. ``kinds`` overrides
    what is detected about the columns, and ``interventions`` and ``min_effect`` are those of
    ``search``.

    >>> from jaxcd import datasets
    >>> data = datasets.load("holzinger")[["x1", "x2", "x3"]]
    >>> score(data, [Graph([]), Graph([("x1", "x2"), ("x1", "x3")])]).bic.round(1).tolist()
    [2842.3, 2760.9]
    """
    check_choice("criterion", criterion, ("bic", "auto", "bge"))
    if isinstance(graphs, Graph):
        graphs = [graphs]
    total = len(graphs) if isinstance(graphs, Sized) else None
    blocks: Iterable[_Block]
    if hasattr(graphs, "ndim") and np.asarray(graphs).dtype != object:
        covariance = _summary(data, None, kinds, interventions)
        blocks = _array_blocks(np.asarray(graphs), covariances, len(covariance.columns))
    else:
        if covariances is not None:
            raise DataError("covariances goes with an array of graphs. A Graph holds its own.")
        stream: Iterator[Graph] = iter(graphs)  # type: ignore[arg-type]
        head = _take(stream, 1)
        listed = head and not head[0].uses_every_column
        covariance = _summary(data, head[0].measured if listed else None, kinds, interventions)
        width = len(data.columns) if isinstance(data, Covariance) else np.shape(data)[1]
        width -= isinstance(interventions, str)
        blocks = _graph_blocks(chain(head, stream), covariance, width)

    rule = Criterion(covariance, criterion, min_effect)
    pearson, for_items = rule.pearson, rule.for_items()

    def scored(block: _Block) -> tuple[routes.Evaluated, np.ndarray, np.ndarray]:
        if not covariance.is_joint and not block.is_plain(len(covariance.columns)):
            covariance.require_joint()
        if covariance.indicators:
            none = (
                np.zeros_like(block.adjacency) if block.covariances is None else block.covariances
            )
            block = _Block(*covariance.expanded(block.adjacency, none), block.constrained)
        plain = _fitted(pearson, block, bar.update)
        bic = pearson.bic(plain.discrepancy, plain.dimension)
        if criterion == "bge":
            return plain, bic, _bge(pearson, block)
        if rule.problem is pearson:
            return plain, bic, bic.copy()
        latent = routes.is_factor_model(len(covariance.names), block.adjacency)
        values = _values(for_items if latent.all() else rule, block, plain)
        if for_items is not rule and latent.any() and not latent.all():
            values[latent] = _values(for_items, block, plain)[latent]
        return plain, bic, values

    with workers.progress_bar(progress, "graphs", total) as bar:
        parts = list(map(scored, blocks)) or [(routes.failed(0), np.zeros(0), np.zeros(0))]
    fits, bic, values = parts[0] if len(parts) == 1 else dispatch.concatenate(parts)
    log_likelihood = pearson.log_likelihood(fits.discrepancy)
    return Scores(bic=bic, log_likelihood=log_likelihood, score=values, **fits._asdict())


def _summary(
    data: Data, names: Sequence[str] | None, kinds: Kinds, interventions: Interventions
) -> Covariance:
    """BLAS's threads would go on spinning after a small table, while the graphs need the cores."""
    small = getattr(data, "size", 0) < _SMALL_TABLE
    with workers.one_blas_thread() if small else nullcontext():
        return as_covariance(data, names, kinds=kinds, interventions=interventions)


def _fitted(
    problem: Problem, block: _Block, on_progress: Callable[[int], object]
) -> routes.Evaluated:
    """Fit a block in batches, and one by one the graphs that batches cannot finish."""
    adjacency, covariances, constrained = block
    if covariances is None and not constrained:
        return routes.evaluate(problem, adjacency, on_progress)
    result = routes.failed(len(adjacency))
    covariances = np.zeros_like(adjacency) if covariances is None else covariances
    singles = {index: estimation.of_graph(problem, graph) for index, graph in constrained.items()}
    for dags, shared, members, complete in routes.as_dags(
        problem.num_measured, adjacency, covariances
    ):
        found = routes.evaluate(problem, dags, on_progress, shared)
        for whole, part in zip(result, found, strict=True):
            whole[members] = part
        for index in np.arange(len(adjacency))[members][found.boundary & ~complete]:
            if index not in singles:
                singles[index] = estimation.estimate(problem, adjacency[index], covariances[index])
    for index, one in singles.items():
        boundary = one.model.at_zero(problem.correlation).any()
        for whole, figure in zip(result, (*one[1:4], boundary), strict=True):
            whole[index] = figure
    return result


def _bge(problem: Problem, block: _Block) -> np.ndarray:
    if block.covariances is not None:
        block = _Block(*mixed.absorbed(block.adjacency, block.covariances), block.constrained)
    if not block.is_plain(size := problem.num_measured):
        raise DataError(
            "BGe is a score of DAGs without latents or constraints. Use 'bic' or 'auto'."
        )
    data, terms = decomposable.of_problem(problem, "bge")
    return regressions.over_graphs(regressions.total, block.adjacency[:, :size, :size], data, terms)


def _values(rule: Criterion, block: _Block, plain: routes.Evaluated) -> np.ndarray:
    """The criterion of some graphs. Their ``plain`` fits serve if its matrix is Pearson's."""
    problem, fits = rule.problem, plain
    if problem.covariance is not rule.pearson.covariance:
        fits = _fitted(problem, block, lambda _: None)
    return problem.bic(fits.discrepancy, fits.dimension) + problem.prior.of_graphs(*block[:2])


def _block_length(num_nodes: int) -> int:
    cells = _BLOCK_CELLS * devices.suited(cpu=1, gpu=8)
    return max(1, min(devices.batch_size(_BLOCK_GRAPHS), cells // num_nodes**2))


def _array_blocks(
    array: np.ndarray, covariances: ArrayLike | None, num_measured: int
) -> Iterator[_Block]:
    if array.ndim != 3 or array.shape[1] != array.shape[2] or array.shape[1] < num_measured:
        raise DataError(
            f"The array of graphs has shape {array.shape}; give [batch, nodes, nodes], with the "
            f"{num_measured} columns of the data as the first nodes."
        )
    if covariances is not None and np.shape(covariances) not in (array.shape, array.shape[1:]):
        raise DataError(f"covariances has shape {np.shape(covariances)}; give {array.shape}.")
    # Booleans are read where they lie, so their blocks take no memory.
    length = _block_length(array.shape[1]) * (
        16 if array.dtype == bool and covariances is None else 1
    )
    for low in range(0, len(array), length):
        pairs = None
        if covariances is not None:
            pairs = _booleans(np.broadcast_to(covariances, array.shape)[low : low + length])
            pairs = (pairs | pairs.swapaxes(1, 2)) & ~np.eye(array.shape[1], dtype=bool)
        yield _Block(_booleans(array[low : low + length]), pairs, {})


def _booleans(block: np.ndarray) -> np.ndarray:
    if block.dtype != bool and not np.isin(block, (0, 1)).all():
        raise DataError("The array of graphs holds values besides 0 and 1; give booleans.")
    return block.astype(bool, copy=False)


def _graph_blocks(stream: Iterator[Graph], covariance: Covariance, width: int) -> Iterator[_Block]:
    columns = covariance.columns
    while graphs := _take(stream, _block_length(len(columns))):
        if len(columns) < width and any(graph.uses_every_column for graph in graphs):
            raise DataError(
                "Scores compare only on one set of measured variables, but one graph lists "
                f"{listing(columns)} and another, with measured=None, takes every column."
            )
        length = _block_length(len(columns) + max(len(graph.latents) for graph in graphs))
        for low in range(0, len(graphs), length):
            some = graphs[low : low + length]
            adjacency, pairs = stack(some, columns)
            constrained = {index: graph for index, graph in enumerate(some) if graph.is_constrained}
            yield _Block(adjacency, pairs if pairs.any() else None, constrained)


def _take(stream: Iterator[Graph], count: int) -> list[Graph]:
    graphs = list(islice(stream, count))
    for kind in set(map(type, graphs)):
        if not issubclass(kind, Graph):
            raise DataError(
                f"graphs holds a {kind.__name__}; give Graph objects, or one boolean array "
                "[batch, nodes, nodes]."
            )
    return graphs
