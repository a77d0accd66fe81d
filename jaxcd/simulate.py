"""Random graphs and data, under the simulation designs of both papers.

SALAD's weights are uniform in [0.5, 2] with a random sign, and its noise variances uniform in
[2, 5]. For one graph and seed, ``data`` and ``population`` use the same parameters. So do
``copula_data`` and ``copula_effects``, with weights in [0.3, 1] and unit noise.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxcd.data.columns import MAX_VARIABLES, default_names
from jaxcd.data.covariance import Covariance
from jaxcd.errors import DataError, check_choice
from jaxcd.graphs.bitsets import as_matrix, as_set, members
from jaxcd.graphs.graph import Graph
from jaxcd.graphs.hierarchy import Hierarchy
from jaxcd.sem.path_model import joint_covariance
from jaxcd_kernels.dag import mixed

MAX_CELLS = 10**9
TOPOLOGIES = ("erdos_renyi", "hub", "barabasi_albert")
SURVEY_KINDS = ("continuous", "likert", "binary", "heavy_tails", "gaps", "planned")
MARGINALS = ("gaussian", "t3", "skew_normal", "log_normal")

_MOST_DRAWS = 2000
# The range of the weights' sizes, and of the noise variances.
_SALAD_DESIGN = ((0.5, 2.0), (2.0, 5.0))
_COPULA_DESIGN = ((0.3, 1.0), (1.0, 1.0))


def one_factor_graph(
    num_measured: int, num_latents: int, *, edge_probability: float = 0.15, seed: int = 0
) -> Graph:
    """A random 1-factor graph with clusters of nearly equal size, in shuffled column order.

    Each latent after the first has one earlier latent as a parent, and each other earlier
    one with ``edge_probability``.

    >>> one_factor_graph(9, 3).latents
    ('L1', 'L2', 'L3')
    """
    _check_graph(num_measured, edge_probability)
    if not 1 <= num_latents <= num_measured:
        raise DataError(f"There are {num_latents} latents; choose from 1 to {num_measured}.")
    generator = np.random.default_rng([seed, 0])
    adjacency = np.zeros((num_measured + num_latents,) * 2, bool)
    clusters = generator.permutation(num_measured) % num_latents
    adjacency[num_measured + clusters, np.arange(num_measured)] = True
    among = adjacency[num_measured:, num_measured:]
    for latent in range(1, num_latents):
        among[:latent, latent] = generator.random(latent) < edge_probability
        among[generator.integers(latent), latent] = True
    return Graph.from_adjacency(adjacency, default_names(num_measured))


def hierarchical_graph(num_measured: int, num_latents: int, *, seed: int = 0) -> Graph:
    """A random member of the hierarchical class that the skeleton and minimal operators keep.

    Covers of one to three latents form a tree, in which a quarter of them try a second parent.
    Each gets the measured children that it needs, and the other columns fall at random.

    >>> hierarchical_graph(12, 5).hierarchy_violations()
    ()
    """
    _check_graph(num_measured, 0)
    generator = np.random.default_rng([seed, 0])
    for _ in range(_MOST_DRAWS if 1 <= num_latents <= num_measured else 0):
        covers: list[int] = []
        dag: list[int] = []
        while len(dag) < num_latents:
            size = min(
                int(generator.choice([1, 2, 3], p=[0.6, 0.35, 0.05])), num_latents - len(dag)
            )
            above = generator.permutation(len(covers))[: 1 + (generator.random() < 0.25)]
            causes = sum(covers[index] for index in above)
            covers.append(as_set(range(len(dag), len(dag) + size)) << num_measured)
            dag += [causes] * size
        leaves = []
        for cover in covers:
            size, own = cover.bit_count(), dag[members(cover >> num_measured)[0]].bit_count()
            links = own + sum(bool(causes & cover) for causes in dag)
            leaves += [cover] * max(size + 1 - dag.count(cover), 2 * size + 2 - links)
        if (spare := num_measured - len(leaves)) >= 0:
            leaves += [covers[index] for index in generator.integers(len(covers), size=spare)]
            parents = [*(leaves[index] for index in generator.permutation(num_measured)), *dag]
            if Hierarchy(parents, num_measured).is_candidate():
                return Graph.from_adjacency(as_matrix(parents), default_names(num_measured))
    raise DataError(
        f"No hierarchy of {num_latents} latents over {num_measured} variables was found. Allow "
        "two or three variables for each latent."
    )


def random_dag(
    num_measured: int,
    *,
    topology: str = "erdos_renyi",
    edge_probability: float = 0.15,
    seed: int = 0,
) -> Graph:
    """A DAG without latents, in a random causal order.

    ``"erdos_renyi"`` has each edge with ``edge_probability``. In a ``"hub"`` all variables cause
    one. In ``"barabasi_albert"`` each takes one parent, in proportion to its edges so far.

    >>> len(random_dag(10, topology="hub").edges)
    9
    """
    _check_graph(num_measured, edge_probability)
    check_choice("topology", topology, TOPOLOGIES)
    generator = np.random.default_rng([seed, 0])
    ordered = np.triu(generator.random((num_measured, num_measured)) < edge_probability, 1)
    ordered &= topology == "erdos_renyi"
    if topology == "hub":
        ordered[:-1, -1] = True
    ends: list[int] = []
    for node in range(1, num_measured * (topology == "barabasi_albert")):
        ends += [int(generator.choice(ends or [0])), node]
        ordered[ends[-2], node] = True
    order = generator.permutation(num_measured)
    return Graph.from_adjacency(ordered[np.ix_(order, order)], default_names(num_measured))


def data(graph: Graph, num_samples: int, *, seed: int = 0) -> pd.DataFrame:
    """Rows of the measured variables.

    >>> data(one_factor_graph(6, 2), 100).shape
    (100, 6)
    """
    return _rows(graph, num_samples, seed, _parameters(graph, seed))


def copula_data(
    graph: Graph, num_samples: int, *, marginal: str = "gaussian", seed: int = 0
) -> pd.DataFrame:
    """Rows under NPN-DAG-HS's design, each column bent to a marginal without changing its ranks.

    The marginals are ``"gaussian"``, ``"t3"``, ``"skew_normal"`` (shape 5) and ``"log_normal"``.

    >>> bool(copula_data(random_dag(4), 50, marginal="log_normal").min().min() > 0)
    True
    """
    from scipy import stats

    laws = (stats.norm(), stats.t(3), stats.skewnorm(5), stats.lognorm(1))
    check_choice("marginal", marginal, MARGINALS)
    parameters = _parameters(graph, seed, _COPULA_DESIGN)
    spread = np.sqrt(np.diag(parameters[1]))[: len(graph.measured)]
    rows = _rows(graph, num_samples, seed, parameters) / spread
    return rows.apply(lambda column: laws[MARGINALS.index(marginal)].ppf(stats.norm.cdf(column)))


def copula_effects(graph: Graph, *, seed: int = 0) -> pd.DataFrame:
    """The standardised total effect of each row on each column, behind ``copula_data``."""
    _, covariance, effects = _parameters(graph, seed, _COPULA_DESIGN)
    spread, names = np.sqrt(np.diag(covariance)), [*graph.measured, *graph.latents]
    effects = effects.round(12) * spread[:, None] / spread
    return pd.DataFrame(effects[: len(names), : len(names)], names, names)


def survey(
    sizes: Sequence[int],
    num_samples: int,
    *,
    kind: str = "continuous",
    correlation: float = 0.3,
    seed: int = 0,
) -> tuple[Graph, pd.DataFrame]:
    """A questionnaire with factors of these sizes, which all have one correlation, and its answers.

    Standardised loadings are uniform in [0.6, 0.85]. The columns are shuffled, and a third are
    reversed. The kinds are ``"continuous"``; ``"likert"`` (five levels, each item shifted by up to
    1.2); ``"binary"`` (cut within ±1.3); ``"heavy_tails"`` (multivariate t with 5 degrees of
    freedom); ``"gaps"`` (30% of cells missing); and ``"planned"`` (three forms, each without a
    third of the items).

    >>> truth, answers = survey([4, 4], 100, kind="likert")
    >>> len(truth.latents), answers.shape, int(answers.max().max())
    (2, (100, 8), 5)
    """
    check_choice("kind", kind, SURVEY_KINDS)
    count, size = len(sizes), sum(sizes)
    _check_graph(size, 0)
    _check_rows(num_samples, size)
    if not 0 <= correlation < 1:
        raise DataError(f"correlation is {correlation}; choose from 0 to under 1.")
    generator = np.random.default_rng([seed, 3])
    labels = generator.permutation(np.repeat(np.arange(count), sizes))
    loadings = generator.uniform(0.6, 0.85, size) * np.where(generator.permutation(size) % 3, 1, -1)
    common, own = np.split(generator.normal(size=(num_samples, 1 + count)), [1], axis=1)
    factors = np.sqrt(correlation) * common + np.sqrt(1 - correlation) * own
    values = factors[:, labels] * loadings
    values += generator.normal(size=values.shape) * np.sqrt(1 - loadings**2)
    if kind == "likert":
        values = _five_points(values, generator)
    elif kind == "binary":
        values = (values > generator.uniform(-1.3, 1.3, size)).astype(int)
    elif kind == "heavy_tails":
        values /= np.sqrt(generator.chisquare(5, (num_samples, 1)) / 5)
    elif kind == "gaps":
        values[generator.random(values.shape) < 0.3] = np.nan
    elif kind == "planned":
        values[np.arange(num_samples)[:, None] % 3 == np.arange(size) % 3] = np.nan
    adjacency = np.zeros((size + count,) * 2, bool)
    adjacency[size + labels, np.arange(size)] = True
    adjacency[size:, size:] = np.tri(count, k=-1, dtype=bool).T & (correlation > 0)
    names = default_names(size)
    return Graph.from_adjacency(adjacency, names), pd.DataFrame(values, columns=names)


def population(graph: Graph, num_samples: int = 10**6, *, seed: int = 0) -> Covariance:
    """The exact covariance of the measured variables, as if from ``num_samples`` rows."""
    size = len(graph.measured)
    matrix = _parameters(graph, seed)[1][:size, :size]
    return Covariance(matrix, num_samples, names=graph.measured)


def _five_points(values: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Likert answers, with a difficulty for each item."""
    shifted = values - generator.uniform(-1.2, 1.2, values.shape[1])
    return 1 + np.digitize(shifted, [-1.2, -0.4, 0.4, 1.2])


def _rows(
    graph: Graph, num_samples: int, seed: int, parameters: tuple[np.ndarray, ...]
) -> pd.DataFrame:
    variance, _, effects = parameters
    _check_rows(num_samples, len(variance))
    noise = np.random.default_rng([seed, 2]).normal(size=(num_samples, len(variance)))
    mixing = np.sqrt(variance)[:, None] * effects[:, : len(graph.measured)]
    return pd.DataFrame(noise @ mixing, columns=list(graph.measured))


def _parameters(
    graph: Graph, seed: int, design: tuple[tuple[float, float], ...] = _SALAD_DESIGN
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The noise variances, the covariance of all nodes and the total effects."""
    generator = np.random.default_rng([seed, 1])
    adjacency, rest = mixed.absorbed(*graph.to_arrays())
    if rest.any():
        adjacency = mixed.with_causes(adjacency, mixed.common_causes(rest, rest.sum() // 2)[0])
    sizes = generator.uniform(*design[0], adjacency.shape)
    weights = adjacency * sizes * generator.choice([-1, 1], adjacency.shape)
    variance = generator.uniform(*design[1], len(adjacency))
    return variance, *joint_covariance(weights, np.diag(variance))


def _check_rows(num_samples: int, num_nodes: int) -> None:
    if not 1 <= num_samples <= MAX_CELLS // num_nodes:
        raise DataError(
            f"num_samples is {num_samples}; choose from 1 to {MAX_CELLS // num_nodes:,}."
        )


def _check_graph(num_measured: int, edge_probability: float) -> None:
    if not 1 <= num_measured <= MAX_VARIABLES:
        raise DataError(f"There are {num_measured} variables; choose from 1 to {MAX_VARIABLES:,}.")
    if not 0 <= edge_probability <= 1:
        raise DataError(f"edge_probability is {edge_probability}; choose from 0 to 1.")
