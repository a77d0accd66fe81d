"""A fit's parameters as a paper reports them: estimates, errors, factor scores and reliability."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy.special import ndtr, ndtri

from jaxcd.data.missing import IncompleteRows, Normal
from jaxcd.graphs.constraints import Constraints
from jaxcd.graphs.graph import Graph
from jaxcd.sem.information import Information
from jaxcd.sem.path_model import PathModel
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
        is_path = np.arange(len(first)) < self.model.paths.sum()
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
        scores = standard @ np.linalg.solve(joint[:size, :size], joint[:size, size:])
        return np.where(np.isnan(values).all(1, keepdims=True), np.nan, scores * self.units[size:])

    def omega(self, graph: Graph, columns: Sequence[str]) -> Float[np.ndarray, " latents"]:
        """McDonald's omega: each latent's share of the variance of the keyed sum of its items."""
        size, weights = len(columns), self.model.weights * _loadings(graph, columns)
        joint, loadings = self.model.joint()[0], weights[size:, :size]
        keys = np.sign(loadings) * self.units[:size]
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
    is_path = np.arange(len(first)) < model.paths.sum()
    total, (left, right) = np.diag(model.joint()[0]), model.sensitivities()
    by_log_spread, power = (left * right / total).T, np.where(is_path, 1, -1)[:, None]

    def rescaled(unit: np.ndarray, by_log_unit: np.ndarray) -> np.ndarray:
        """Each estimate and then its gradient, once each node is divided by its unit."""
        by_log = power * by_log_unit[first] - by_log_unit[second]
        both = np.column_stack([values, np.eye(len(values)) + values[:, None] * by_log])
        return both * model.to_raw(1 / unit)[:, None]

    raw = rescaled(
        np.where(rules.kept, 1 / units, total**0.5), by_log_spread * ~rules.kept[:, None]
    )
    standard = rescaled(np.sqrt(total), by_log_spread)
    if (is_covariance := ~is_path & (first != second)).any():
        # As in lavaan, a covariance is standardised to the correlation of the two noises.
        own = np.maximum(np.diag(model.noise), _TINY)
        by_log_own = np.eye(len(first))[-len(own) :] / (2 * own[:, None])
        standard[is_covariance] = rescaled(np.sqrt(own), by_log_own)[is_covariance]

    places = {label: rules.labels.index(label) for label in set(rules.labels) - {""}}
    result = []
    for rows in (raw, standard):
        stepped = {name: rows[i, 0] + 1j * _STEP * rows[i, 1:] for name, i in places.items()}
        defined = np.array([value + 0j * values for value in constraints.defined(stepped)])
        if len(defined):
            # The root or the logarithm of a negative number is undefined, and not complex.
            defined[np.abs(defined.imag).min(1) > _STEP**0.5] = complex(np.nan, np.nan)
            rows = np.vstack([rows, np.column_stack([defined.real[:, 0], defined.imag / _STEP])])
        errors = information.standard_errors(rows[:, 1:])
        errors[errors < _TINY * np.abs(rows[:, 0])] = 0
        errors[: len(held)][held] = np.nan
        result += [rows[:, 0], errors]
    return np.array(result)
