"""``Scorer``: the scores of ``score``, as a module for the caller's own compiled code."""

import math
from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped

from jaxcd.data.covariance import Covariance
from jaxcd.data.forms import Data, as_covariance
from jaxcd.data.interventions import Interventions
from jaxcd.data.kinds import Kinds
from jaxcd.errors import DataError, check_choice, listing
from jaxcd.likelihood import decomposable, regressions
from jaxcd.likelihood.criterion import Criterion, effect_floor, most_evidence
from jaxcd.likelihood.prior import StructurePrior
from jaxcd.runtime import costs
from jaxcd.statistics import inflation
from jaxcd_kernels.dag import local_scores, mixed
from jaxcd_kernels.dag.acyclic import as_edges
from jaxcd_kernels.dag.local_scores import Correlations, Terms
from jaxcd_kernels.dag.regression import subset_log_determinants
from jaxcd_kernels.linalg.batches import flattened
from jaxcd_kernels.linalg.lanes import HIGHEST
from jaxcd_kernels.sem import many_graphs
from jaxcd_kernels.sem.layout import Layout

MODELS = ("observed", "one_factor", "factor", "general")

_MOST_TABULATED = 20
# In units of the score: the most rounding error that is accepted, and the most that is ignored.
_TOLERATED, _NEGLIGIBLE = 0.5, 0.2


class Scorer(eqx.Module):
    """Scores of graphs over the data's columns, under ``jit``, ``vmap`` and ``scan``.

    ``model`` promises the graphs' class: ``"observed"`` has no latents, in ``"one_factor"`` each
    column has one latent parent, in ``"factor"`` any, and in ``"general"`` columns may have effects
    too. A graph outside it, with a cycle, or with an entry besides 0 and 1 scores infinity.
    ``criterion`` is ``"bic"``, ``"auto"`` or, without latents, ``"bge"``. ``kinds``,
    ``interventions`` and ``min_effect`` are those of ``search``.

    It works in JAX's default precision at the time that it is built, and refuses data for which
    that could be wrong by 0.5. Built from traced rows, it takes them as continuous and complete,
    and gives NaN in place of refusing.

    >>> from jaxcd import datasets
    >>> scorer = Scorer(datasets.load("holzinger")[["x1", "x2", "x3"]])
    >>> round(float(scorer(jnp.zeros((3, 3), bool).at[0, 1:].set(True))), 1)
    2760.9
    """

    model: str = eqx.field(static=True)
    _data: Correlations
    _terms: Terms
    #: With latents: the weight of the deviance, the price of a parameter, and any prior.
    _scales: Float[Array, " 2"]
    _prior: StructurePrior | None

    def __init__(
        self,
        data: Data,
        model: str = "observed",
        criterion: str = "bic",
        *,
        kinds: Kinds = None,
        interventions: Interventions = None,
        min_effect: float | None = None,
    ) -> None:
        check_choice("model", model, MODELS)
        check_choice("criterion", criterion, ("bic", "auto") + ("bge",) * (model == "observed"))
        if not isinstance(data, jax.core.Tracer):
            table = as_covariance(data, kinds=kinds, interventions=interventions)
            parts = _of_table(table, model, criterion, min_effect)
        elif interventions is None:
            parts = _of_traced(data, model, criterion, min_effect)
        else:
            raise ValueError("A scorer with interventions must be built outside jit and vmap.")
        floats = jax.tree.map(partial(jnp.asarray, dtype=float), parts)
        self.model, (known, self._terms, self._scales, self._prior) = model, floats
        self._data = known._replace(starts=jax.tree.map(jnp.asarray, parts[0].starts))

    # A module that holds arrays has no hash, and jax.jit(scorer) needs one.
    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __call__(
        self,
        adjacency: Bool[ArrayLike, "*batch nodes nodes"],
        *,
        covariances: Bool[ArrayLike, "*batch nodes nodes"] | None = None,
        max_covariances: int | None = None,
    ) -> Float[Array, "*batch"]:
        """The score of each graph. The options are those of ``kernels.bic``."""
        if covariances is not None and self.model == "observed":
            raise ValueError("A graph with covariances needs a scorer with model='general'.")
        if self.model != "observed":
            pairs = (
                None
                if covariances is None
                else jnp.broadcast_to(jnp.asarray(covariances), jnp.shape(adjacency))
            )
            return self._each(_with_latents, adjacency, pairs, most=max_covariances)
        return self._each(_total, adjacency)

    def local(
        self, adjacency: Bool[ArrayLike, "*batch nodes nodes"]
    ) -> Float[Array, "*batch nodes"]:
        """Each node's term, given its parents. They sum to the score."""
        self._require(("observed",), "local")
        return self._each(_local, adjacency)

    def changes(
        self, adjacency: Bool[ArrayLike, "*batch nodes nodes"]
    ) -> Float[Array, "*batch nodes nodes"]:
        """The change in the score from adding or removing each edge; infinite for a cycle."""
        self._require(("observed",), "changes")
        return self._each(_changes, adjacency)

    def soft(self, weights: Shaped[ArrayLike, "*batch nodes nodes"]) -> Float[Array, "*batch"]:
        """A score that is differentiable in edges from 0 to 1, and is the usual one at a DAG.

        An edge of weight w is a parent that is seen with the reliability w. Cycles are not charged,
        the diagonal is ignored, and an entry outside that range gives NaN.
        """
        self._require(("observed",), "soft")

        def one(weights: Array) -> Array:
            value = local_scores.soft(self._data, self._terms, weights) + self._terms.base.sum()
            return jnp.where(((weights >= 0) & (weights <= 1)).all(), value, jnp.nan)

        weights = self._checked(weights).astype(self._scales.dtype)
        return jnp.vectorize(one, signature="(n,n)->()")(weights)

    def partitions(
        self,
        labels: Int[ArrayLike, "... measured"],
        latent_adjacency: Bool[ArrayLike, "... latents latents"],
    ) -> Float[Array, "*batch"]:
        """The scores of 1-factor structures. A latent without a column is left out."""
        self._require(MODELS[1:], "partitions")
        labels, among, size = (
            jnp.asarray(labels),
            jnp.asarray(latent_adjacency),
            len(self._terms.base),
        )
        if labels.shape[-1:] != (size,) or among.ndim < 2 or among.shape[-1] != among.shape[-2]:
            raise ValueError(
                f"labels has shape {labels.shape} and latent_adjacency {among.shape}; give "
                f"[..., {size}] and [..., latents, latents]."
            )

        def whole(labels: Array, among: Array) -> Array:
            loadings = jnp.arange(len(among))[:, None] == labels[None]
            used = loadings.any(1)
            return jnp.pad(
                jnp.hstack([loadings, among * jnp.outer(used, used)]), ((size, 0), (0, 0))
            )

        batch = jnp.broadcast_shapes(labels.shape[:-1], among.shape[:-2])
        adjacency = jnp.vectorize(whole, signature="(m),(k,k)->(n,n)")(
            jnp.broadcast_to(labels, (*batch, size)),
            jnp.broadcast_to(among, batch + among.shape[-2:]),
        )
        return self._each(_with_latents, adjacency, None, model="one_factor")

    def _require(self, models: tuple[str, ...], method: str) -> None:
        if self.model not in models:
            raise ValueError(
                f"{method} needs a scorer with model={models[0]!r}, not {self.model!r}."
            )

    def _checked(self, adjacency: ArrayLike) -> Array:
        if jax.dtypes.canonicalize_dtype(self._scales.dtype) != self._scales.dtype:
            raise ValueError("This scorer was built in float64. Call it under jax.enable_x64 too.")
        shape, size = jnp.shape(adjacency), len(self._terms.base)
        fewest, most = (
            size + (self.model in MODELS[1:3]),
            size if self.model == "observed" else math.inf,
        )
        if len(shape) < 2 or shape[-1] != shape[-2] or not fewest <= shape[-1] <= most:
            raise ValueError(
                f"The graphs have shape {shape}; give [..., nodes, nodes], with the {size} columns "
                f"first and then, unless the model is 'observed', the latents."
            )
        return jnp.asarray(adjacency)

    def _each(
        self, function: Callable[..., Array], adjacency: ArrayLike, *others: Any, **options: Any
    ) -> Array:
        """Apply a function of a flat batch to any leading axes."""
        shape = (adjacency := self._checked(adjacency)).shape
        rows = jax.tree.map(lambda part: part.reshape(-1, *shape[-2:]), (adjacency, *others))
        found = _compiled(function, tuple(options.items()), self, rows)
        return found.reshape((*shape[:-2], *found.shape[1:]))


@partial(jax.jit, static_argnums=(0, 1))
def _compiled(function: Callable[..., Array], options: tuple, scorer: Scorer, rows: tuple) -> Array:
    def valued(scorer: Scorer, rows: tuple) -> Array:
        edges, whole = as_edges(rows[0])
        found = function(scorer, edges, *rows[1:], **dict(options))
        found = jnp.where(whole.reshape(-1, *[1] * (found.ndim - 1)), found, jnp.inf)
        return jnp.where(jnp.isnan(scorer._terms.base[0]), jnp.nan, found)

    if not len(rows[0]):
        some = jax.tree.map(lambda part: jnp.zeros((1, *part.shape[1:]), part.dtype), rows)
        return valued(scorer, some)[:0]
    return flattened(valued)(scorer, rows)


def _total(scorer: Scorer, adjacency: Array) -> Array:
    return regressions.total(adjacency, scorer._data, scorer._terms)


def _local(scorer: Scorer, adjacency: Array) -> Array:
    return local_scores.local(scorer._data, scorer._terms, adjacency) + scorer._terms.base[None]


def _changes(scorer: Scorer, adjacency: Array) -> Array:
    return local_scores.changes(scorer._data, scorer._terms, adjacency)


def _with_latents(
    scorer: Scorer, adjacency: Array, pairs: Array | None, most: int | None = None, model: str = ""
) -> Array:
    model, size = model or scorer.model, len(scorer._terms.base)
    if pairs is None and adjacency.shape[1] == size:
        return _total(scorer, adjacency)
    leaves, dags = size * (model != "general"), adjacency
    valid = ~adjacency[:, :leaves].any((1, 2))
    if model == "one_factor":
        valid &= (adjacency[:, :, :size].sum(1) == 1).all(1)
    if pairs is not None:
        pairs, whole = as_edges(pairs)
        dags, pairs, room = jax.vmap(partial(mixed.as_dag, num_leaves=leaves, most=most))(
            adjacency, pairs
        )
        valid &= whole & room
    layout = Layout(size, dags.shape[1] - size, leaves, model == "one_factor" and pairs is None)
    count, price = scorer._scales
    effort = costs.scoring_effort(layout)
    deviance, dimension, *_ = many_graphs.evaluate(
        layout, True, (dags, valid), scorer._data.matrix, many_graphs.policy(*effort, count)
    )
    rest = count * (deviance - size) + price * (dimension - size)
    if scorer._prior is not None:
        rest += scorer._prior.of_graphs(adjacency, pairs)
    return rest + scorer._terms.base.sum()


def _of_table(
    covariance: Covariance, model: str, criterion: str, min_effect: float | None
) -> tuple:
    if model != "observed" or covariance.is_wide:
        covariance.require_joint()
    if covariance.indicators:
        raise DataError(
            f"A scorer takes no nominal column, and {listing(covariance.indicators)} is one. Give "
            "it as 0/1 columns, or use score."
        )
    rule = Criterion(covariance, criterion, min_effect)
    problem = (rule if model in ("observed", "general") else rule.for_items()).problem
    count, prior = problem.num_samples, problem.prior if criterion == "auto" else None
    size, (known, terms) = problem.num_measured, decomposable.of_problem(problem, criterion)
    if (scarce := problem.tables.parent_caps(covariance.num_samples) < size).any():
        raise DataError(
            f"Experiments set {listing(compress(covariance.names, scarce))} in all but a few rows. "
            "A scorer needs more such rows than columns, or none. Use score."
        )
    matrices = np.reshape(known.matrix, (-1, size, size))
    values = min(np.linalg.eigvalsh(matrices), key=min)
    plain, error = _errors(values, count, model)
    if error > _TOLERATED:
        raise DataError(
            f"In {jnp.zeros(()).dtype}, scores of these data could be wrong by {error:.2g}, since "
            f"n is {count:,.0f} and the condition number {values[-1] / values[0]:,.0f}. Turn on "
            "float64 with jax.config.update('jax_enable_x64', True) before you build the scorer."
        )
    observed = model == "observed"
    if observed and plain > _NEGLIGIBLE:
        known = known._replace(root=np.linalg.cholesky(matrices).reshape(-1, size))  # type: ignore[arg-type]
    if observed and size <= _MOST_TABULATED and known.starts is None:
        known = known._replace(table=subset_log_determinants(known.matrix))  # type: ignore[arg-type]
    return known, terms, np.array([count, problem.log_samples]), prior


def _of_traced(rows: Any, model: str, criterion: str, min_effect: float | None) -> tuple:
    floor = effect_floor(min_effect, criterion)
    if rows.ndim != 2 or len(rows) <= rows.shape[1]:
        raise ValueError(f"The data have shape {rows.shape}; give more rows than columns.")
    (count, size), centred = rows.shape, rows - rows.mean(0, keepdims=True)
    spread, weight, prior = jnp.sqrt((centred**2).mean(0)), float(count), None
    standard, shrinkage = centred / spread[None], decomposable.shrinkage(criterion, count)
    padded = jnp.vstack(
        [standard * ((1 - shrinkage) / count) ** 0.5, jnp.eye(size) * shrinkage**0.5]
    )
    root = jnp.linalg.qr(padded, mode="r").T
    matrix = jnp.matmul(root, root.T, precision=HIGHEST)
    if criterion == "auto":
        with jax.default_matmul_precision("highest"):
            tails = inflation.of_complete(standard, jnp.ones(size), matrix).tails  # type: ignore[arg-type]
        weight /= inflation.overall(tails[np.triu_indices(size, 1)], count) if size > 1 else 1
        columns = np.arange(size)
        prior = StructurePrior.default(columns, columns < 0, np.ones((size, size)), math.log(count))
        weight = jnp.minimum(weight, most_evidence(floor, math.log(count), prior))  # type: ignore[assignment]
    terms = decomposable.terms(criterion, size, count, weight, 2 * jnp.log(spread), prior)
    # With less weight, a perfect fit still has the likelihood of all rows.
    least = 2 * jnp.log(jnp.abs(jnp.diag(root))).sum()
    error = _errors(jnp.linalg.svd(root, compute_uv=False)[::-1] ** 2, weight, model)[1]
    refused = ~(error <= _TOLERATED)
    base = jnp.where(refused, jnp.nan, terms.base + (count - weight) * least / size)
    scales = jnp.array([weight, math.log(count)])
    return Correlations(matrix, root), terms._replace(base=base), scales, prior


def _errors(eigenvalues: Any, count: Any, model: str) -> tuple[Any, Any]:
    """The rounding error to expect of a score: by plain elimination, and at best.

    Regressions can use a square root. A fit with latents divides by every noise variance, and its
    optimiser stalls once their rounding hides its gains.
    """
    eps, least = float(jnp.finfo(jnp.zeros(()).dtype).eps), eigenvalues[0]
    plain, loss = count * eps * (8 + 1 / least), eps * (eigenvalues[-1] / least)
    if model != "observed":
        return plain, count * eps * (8 + 1.5 * (1 / eigenvalues).sum())
    return plain, count * (eps * (8 + 3 * least**-0.5) + 10 * loss**2)
