"""The table of a fitted graph's parameters, with standard errors."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

# Information below this share of the largest marks a direction that the data do not identify.
_FLAT = 1e-10


def joint_covariance(
    weights: Float[np.ndarray, "nodes nodes"], variance: Float[np.ndarray, " nodes"]
) -> tuple[Float[np.ndarray, "nodes nodes"], Float[np.ndarray, "nodes nodes"]]:
    """The covariance of all nodes, and the total effects ``inverse(I - weights)``."""
    effects = np.linalg.inv(np.eye(len(weights)) - weights)
    return effects.T @ (variance[:, None] * effects), effects


def orient(weights: Float[np.ndarray, "nodes nodes"], num_measured: int) -> np.ndarray:
    """Flip each latent so that its largest loading is positive.

    A latent without measured children takes its sign from its largest effect on a latent,
    so children are settled before their parents.
    """
    sign = np.ones(len(weights))
    for _ in range(num_measured, len(weights)):
        for latent in range(num_measured, len(weights)):
            row = weights[latent] * sign
            row = row[:num_measured] if row[:num_measured].any() else row
            sign[latent] = -1 if row[np.abs(row).argmax()] < 0 else 1
    return weights * np.outer(sign, sign)


def sensitivities(
    adjacency: Bool[np.ndarray, "nodes nodes"], covariance: np.ndarray, effects: np.ndarray
) -> tuple[Float[np.ndarray, "parameters nodes"], Float[np.ndarray, "parameters nodes"]]:
    """Each edge, then each variance, moves the joint covariance by left right' + right left'."""
    cause, effect = np.nonzero(adjacency)
    left = np.concatenate([covariance[cause], effects / 2])
    return left, np.concatenate([effects[effect], effects])


def parameter_table(
    names: Sequence[str],
    adjacency: Bool[np.ndarray, "nodes nodes"],
    weights: Float[np.ndarray, "nodes nodes"],
    variance: Float[np.ndarray, " nodes"],
    at_zero: Bool[np.ndarray, " nodes"],
    spread: Float[np.ndarray, " measured"],
    num_samples: float,
) -> pd.DataFrame:
    """Raw and standardised estimates, from a fit to the correlation matrix.

    Standard errors come from the expected information and the delta method, with the
    variances ``at_zero`` held there. A parameter that is not identified gets NaN.
    """
    measured, nodes = len(spread), np.arange(len(names))
    cause, effect = np.nonzero(adjacency)
    num_edges = len(cause)
    covariance, effects = joint_covariance(weights, variance)
    total = np.diag(covariance)
    left, right = sensitivities(adjacency, covariance, effects)
    by_log_spread = (left * right / total).T

    estimate = np.concatenate([weights[cause, effect], variance])
    free = np.concatenate([np.ones(num_edges, bool), ~at_zero])
    information = Information(
        left[free, :measured], right[free, :measured], covariance[:measured, :measured], num_samples
    )

    def rescaled(unit: np.ndarray, by_log_unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Estimates and errors once each node is divided by its unit."""
        factor = np.concatenate([unit[cause] / unit[effect], unit**-2])
        by_log = np.concatenate([by_log_unit[cause] - by_log_unit[effect], -2 * by_log_unit])
        gradient = np.eye(len(estimate)) + estimate[:, None] * by_log
        error = information.standard_errors(gradient[:, free])
        return factor * estimate, np.where(free, factor * error, np.nan)

    latent = nodes >= measured
    raw, raw_error = rescaled(
        np.concatenate([1 / spread, np.sqrt(total[measured:])]), by_log_spread * latent[:, None]
    )
    standard, standard_error = rescaled(np.sqrt(total), by_log_spread)
    loading = (cause >= measured) & (effect < measured)
    table = pd.DataFrame(
        {
            "kind": [*np.where(loading, "loading", "regression"), *["variance"] * len(nodes)],
            "cause": [names[index] for index in (*cause, *nodes)],
            "effect": [names[index] for index in (*effect, *nodes)],
            "estimate": raw,
            "std_error": raw_error,
            "standardised": standard,
            "standardised_error": standard_error,
        }
    )
    return table.sort_values("kind", kind="stable", ignore_index=True)


class Information:
    """The expected information of parameters, given their ``sensitivities``."""

    def __init__(
        self, left: np.ndarray, right: np.ndarray, implied: np.ndarray, num_samples: float
    ) -> None:
        self._precision, self._num_samples = np.linalg.inv(implied), num_samples
        self._left, self._right = left @ self._precision, right @ self._precision
        information = self._shared(left, right)
        self._scale = np.sqrt(np.maximum(np.diag(information), _FLAT))
        values, vectors = np.linalg.eigh(information / np.outer(self._scale, self._scale))
        flat = values < _FLAT * values[-1]
        self._flat = vectors[:, flat]
        self._root = vectors[:, ~flat] / np.sqrt(num_samples * values[~flat])

    def _shared(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        straight = (left @ self._left.T) * (right @ self._right.T)
        return straight + (left @ self._right.T) * (right @ self._left.T)

    def left_for(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The information on each further parameter, once these are fitted; NaN if it has none."""
        pairs = ((left, left), (right, right), (left, right))
        first, second, cross = ((a @ self._precision * b).sum(1) for a, b in pairs)
        whole = self._num_samples * (first * second + cross**2)
        taken = self._num_samples * self._shared(left, right) / self._scale @ self._root
        rest = whole - (taken**2).sum(1)
        return np.where(rest > 1e-6 * whole, rest, np.nan)

    def standard_errors(self, gradient: np.ndarray) -> np.ndarray:
        """Of functions of the parameters, by the delta method; NaN if not identified."""
        gradient = gradient / self._scale
        drift = np.linalg.norm(gradient @ self._flat, axis=1)
        identified = drift <= 1e-4 * np.linalg.norm(gradient, axis=1) + 1e-10
        return np.where(identified, np.linalg.norm(gradient @ self._root, axis=1), np.nan)
