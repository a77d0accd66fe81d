"""A fit's parameters as a paper reports them: estimates, errors, factor scores and reliability."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy import sparse
from scipy.special import ndtr, ndtri

from jaxcd.data.missing import IncompleteRows, Normal
from jaxcd.graphs.constraints import Constraints
from jaxcd.graphs.graph import Graph
from jaxcd.sem.information import Information
from jaxcd.sem.path_model import PathModel, regressed
from jaxcd.sem.restrictions import Restrictions

_KINDS = np.array(["loading", "regression", "covariance", "variance", "defined"])
_STEP = 1e-30
_TINY = 1e-10


class Parameters(NamedTuple):
    """A fitted model, in which the latents have variance 1 and the columns their ``units``."""

    model: PathModel
    #: The raw size of 1 for each node.
    units: Float[np.ndarray, " nodes"]
    #: The columns' raw means, or NaN where the data were a matrix.
    means: Float[np.ndarray, " measured"]
    #: The raw estimate and its error, then the standardised two, in the order of ``model.ends``
    #: and then of the definitions. A parameter that is not identified has no error.
    figures: Float[np.ndarray, "4 rows"]
    labels: tuple[str, ...]

    def table(self, graph: Graph, columns: Sequence[str]) -> pd.DataFrame:
        """A row for each, with Wald's test and 95% interval."""
        (first, second), names = self.model.ends(), (*columns, *graph.latents)
        definitions = graph.constraints.definitions
        is_path = self.model.is_path()
        is_loading = is_path & _loadings(graph, columns)[first, second]
        kind = np.select([is_loading, is_path, first != second], [0, 1, 2], 3)
        kind = np.append(kind, np.full(len(definitions), 4))
        ends = [*((names[a], names[b]) for a, b in zip(first, second, strict=True)), *definitions]
        estimate, error, standardised, standardised_error = self.figures
        z = estimate / np.where(error > 0, error, np.nan)
        table = pd.DataFrame(
            {
                "kind": _KINDS[kind].tolist(),
                "cause": [pair[0] for pair in ends],
                "effect": [pair[1] for pair in ends],
                "estimate": estimate,
                "std_error": error,
                "standardised": standardised,
                "standardised_error": standardised_error,
                "z": z,
                "p_value": 2 * ndtr(-np.abs(z)),
                "ci_lower": estimate + ndtri(0.025) * error,
                "ci_upper": estimate + ndtri(0.975) * error,
                "label": [*self.labels, *(name for name, _ in definitions)],
            }
        )
        return table.iloc[np.argsort(kind, kind="stable")].reset_index(drop=True)

    def factor_scores(
        self, values: Float[np.ndarray, "rows measured"]
    ) -> Float[np.ndarray, "rows latents"]:
        """Each latent's expected value, given the cells that a row has."""
        size, joint = len(self.means), self.model.joint()[0]
        standard = (values - self.means) / self.units[:size]
        if np.isnan(standard).any():
            standard = IncompleteRows(standard, standardise=False).filled(
                Normal(np.zeros(size), joint[:size, :size])
            )
        scores = standard @ regressed(joint, size)[:, size:]
        return np.where(np.isnan(values).all(1, keepdims=True), np.nan, scores * self.units[size:])

    def omega(self, graph: Graph, columns: Sequence[str]) -> Float[np.ndarray, " latents"]:
        """McDonald's omega: each latent's share of the variance of the keyed sum of its items.

        An item belongs to the scale on which it loads most. A general factor and the factors
        within it are no rivals.
        """
        size, weights = len(columns), self.model.weights * _loadings(graph, columns)
        joint, loadings = self.model.joint()[0], weights[size:, :size]
        own, strength = loadings != 0, np.abs(loadings)
        apart = own @ ~own.T
        rival = ((apart & apart.T)[:, :, None] * strength).max(1, initial=0)
        keys = np.sign(loadings) * (strength >= rival) * self.units[:size]
        total = (keys @ joint[:size, :size] * keys).sum(1)
        return (keys * joint[size:, :size]).sum(1) ** 2 / np.where(total > 0, total, np.nan)


def _loadings(graph: Graph, columns: Sequence[str]) -> Bool[np.ndarray, "nodes nodes"]:
    marks = np.zeros((len(columns) + len(graph.latents),) * 2, bool)
    for row, latent in zip(marks[len(columns) :], graph.latents, strict=True):
        row[list(map(columns.index, graph.items(latent)))] = True
    return marks


def figures(
    model: PathModel,
    units: Float[np.ndarray, " nodes"],
    rules: Restrictions,
    held: Bool[np.ndarray, " parameters"],
    information: Information,
    constraints: Constraints,
) -> Float[np.ndarray, "4 rows"]:
    """Raw and standardised estimates, with errors by the delta method. Those ``held`` have none."""
    (first, second), values = model.ends(), model.values()
    is_path = model.is_path()
    total, (left, right) = np.diag(model.joint()[0]), model.sensitivities()
    own = np.maximum(np.diag(model.noise), _TINY)
    # The gradients of the logs of each node's standard deviation, and then of its noise's.
    by_log_own = np.eye(len(own), len(values), len(values) - len(own)) / (2 * own[:, None])
    by_log = np.vstack([(left * right / total).T, by_log_own])
    # As in lavaan, a covariance is standardised to the correlation of the two noises.
    shift = len(own) * (~is_path & (first != second))

    def rescaled(unit: np.ndarray, ends: np.ndarray, varies: np.ndarray) -> tuple:
        """Each estimate, once its two ends are divided by their units, and its gradient's mix."""
        powers = np.stack([np.where(is_path, 1, -1), np.full(len(values), -1)])
        factor, rows = (unit[ends] ** powers).prod(0), np.arange(len(values))
        entries = factor * np.vstack([np.ones(len(values)), values * powers * varies[ends]])
        cells = np.tile(rows, 3), np.append(rows, len(values) + ends)
        shape = len(values), len(values) + len(by_log)
        return values * factor, sparse.csr_array((entries.ravel(), cells), shape)

    ends = np.stack([first, second])
    raw = rescaled(np.where(rules.kept, 1 / units, total**0.5), ends, ~rules.kept)
    standard = rescaled(np.sqrt(np.append(total, own)), ends + shift, np.ones(len(by_log)))

    places = {label: rules.labels.index(label) for label in set(rules.labels) - {""}}
    result = []
    for estimates, mix in (raw, standard):
        stepped = {name: estimates[i] + 1j * _STEP * mix[i].toarray() for name, i in places.items()}
        defined = np.array(
            [value + np.zeros(mix.shape[1], complex) for value in constraints.defined(stepped)]
        )
        if len(defined):
            # The root or the logarithm of a negative number is undefined, and not complex.
            defined[np.abs(defined.imag).min(1) > _STEP**0.5] = complex(np.nan, np.nan)
            estimates = np.append(estimates, defined.real[:, 0])
            mix = sparse.vstack([mix, defined.imag / _STEP], "csr")
        errors = information.standard_errors(mix, by_log)
        errors[errors < _TINY * np.abs(estimates)] = 0
        errors[: len(held)][held] = np.nan
        result += [estimates, errors]
    return np.array(result)
