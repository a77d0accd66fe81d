"""The table of a fitted graph's parameters, with standard errors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

# Information below this share of the largest marks a direction that the data do not identify.
_FLAT = 1e-10
# The same, as a share of what complete rows would give, for an optimum found by iteration.
_LOST = 1e-5
_KINDS = ("loading", "regression", "covariance", "variance")


def joint_covariance(
    weights: Float[np.ndarray, "nodes nodes"], noise: Float[np.ndarray, "nodes nodes"]
) -> tuple[Float[np.ndarray, "nodes nodes"], Float[np.ndarray, "nodes nodes"]]:
    """The covariance of all nodes, from that of their noises, and ``inverse(I - weights)``."""
    effects = np.linalg.inv(np.eye(len(weights)) - weights)
    return effects.T @ noise @ effects, effects


class PathModel(NamedTuple):
    """A model as it was written: paths, and covariances among the noises."""

    paths: Bool[np.ndarray, "nodes nodes"]
    #: Each covariance once, as the edge that stands for it in the DAG.
    covarying: Bool[np.ndarray, "nodes nodes"]
    weights: Float[np.ndarray, "nodes nodes"]
    noise: Float[np.ndarray, "nodes nodes"]

    @classmethod
    def from_dag(
        cls, adjacency: np.ndarray, covarying: np.ndarray, weights: np.ndarray, variance: np.ndarray
    ) -> "PathModel":
        """Move what passes along the covarying edges into the other weights and the noises."""
        noise, onward = joint_covariance(weights * covarying, np.diag(variance))
        paths = adjacency & ~covarying
        return cls(paths, covarying, (weights * paths) @ onward * paths, noise)

    def oriented(self, num_measured: int) -> "PathModel":
        """Flip each latent so that most of its loadings are positive, or in a tie the largest.

        A latent without measured children takes its sign from its effects on latents, so children
        are settled before their parents.
        """
        sign = np.ones(len(self.weights))
        for _ in range(num_measured, len(sign)):
            for latent in range(num_measured, len(sign)):
                row = self.weights[latent] * sign
                row = row[:num_measured] if row[:num_measured].any() else row
                votes = np.sign(row).sum() + np.sign(row[np.abs(row).argmax()]) / 2
                sign[latent] = -1 if votes < 0 else 1
        flips = np.outer(sign, sign)
        return self._replace(weights=self.weights * flips, noise=self.noise * flips)

    def joint(self) -> tuple[Float[np.ndarray, "nodes nodes"], Float[np.ndarray, "nodes nodes"]]:
        """Its ``joint_covariance``."""
        return joint_covariance(self.weights, self.noise)

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """The two nodes of each parameter: the paths, then the covariances, then the variances."""
        masks = (self.paths, self.covarying, np.eye(len(self.paths), dtype=bool))
        first, second = np.hstack([np.nonzero(mask) for mask in masks])
        return first, second

    def sensitivities(self) -> tuple[np.ndarray, np.ndarray]:
        """Each parameter moves the joint covariance by left right' + right left'."""
        (covariance, effects), (first, second) = self.joint(), self.ends()
        left = effects[first] / (1 + (first == second))[:, None]
        left[: self.paths.sum()] = covariance[first[: self.paths.sum()]]
        return left, effects[second]

    def curvature(self, slope: Float[np.ndarray, "measured measured"]) -> np.ndarray:
        """The Hessian of ``(slope * implied covariance).sum()`` in the parameters."""
        (joint, effects), (first, second), size = self.joint(), self.ends(), len(slope)
        onward = slope @ effects[:, :size].T
        by_path, by_noise = joint[:, :size] @ onward, effects[:, :size] @ onward
        count = self.paths.sum()
        (a, b), (c, d) = (first[:, None], second[:, None]), (first[:count], second[:count])
        of_paths = joint[a, c] * by_noise[b, d] + effects[d, a] * by_path[c, b]
        of_paths += by_path[a, d] * effects[b, c]
        of_noise = (effects[a, c] * by_noise[b, d] + by_noise[a, d] * effects[b, c]) / (
            1 + (a == b)
        )
        hessian = np.zeros((len(first),) * 2)
        hessian[:, :count] = 2 * np.vstack([of_paths[:count], of_noise[count:]])
        hessian[:count, count:] = hessian[count:, :count].T
        return hessian

    def free(self, at_zero: Bool[np.ndarray, " nodes"]) -> Bool[np.ndarray, " parameters"]:
        """All but the variances at zero. After a covarying edge, only a part of one is zero."""
        first, second = self.ends()
        return ~((first == second) & (at_zero & ~self.covarying.any(0))[first])


def parameter_table(
    names: Sequence[str],
    model: PathModel,
    at_zero: Bool[np.ndarray, " nodes"],
    information: "Information",
    spread: Float[np.ndarray, " measured"],
) -> pd.DataFrame:
    """Raw and standardised estimates, from a fit to the correlation matrix.

    Standard errors come from the information and the delta method, with the
    variances ``at_zero`` held there. A parameter that is not identified gets NaN.
    """
    measured, nodes = len(spread), np.arange(len(names))
    (first, second), free = model.ends(), model.free(at_zero)
    is_path = np.arange(len(first)) < model.paths.sum()
    is_covariance = ~is_path & (first != second)
    covariance, (left, right) = model.joint()[0], model.sensitivities()
    total = np.diag(covariance)
    by_log_spread = (left * right / total).T

    estimate = np.where(is_path, model.weights[first, second], model.noise[first, second])

    def rescaled(unit: np.ndarray, by_log_unit: np.ndarray) -> np.ndarray:
        """Estimates and errors once each node is divided by its unit."""
        power = np.where(is_path, 1, -1)
        factor = unit[first] ** power / unit[second]
        by_log = power[:, None] * by_log_unit[first] - by_log_unit[second]
        gradient = np.eye(len(estimate)) + estimate[:, None] * by_log
        error = information.standard_errors(gradient[:, free])
        return np.stack([factor * estimate, np.where(free, factor * error, np.nan)])

    latent = nodes >= measured
    raw = rescaled(
        np.concatenate([1 / spread, np.sqrt(total[measured:])]), by_log_spread * latent[:, None]
    )
    standard = rescaled(np.sqrt(total), by_log_spread)
    if is_covariance.any():
        # As in lavaan, a covariance is standardised to the correlation of the two noises.
        own = np.maximum(np.diag(model.noise), _FLAT)
        by_log_own = np.eye(len(first))[-len(nodes) :] / (2 * own[:, None])
        standard = np.where(is_covariance, rescaled(np.sqrt(own), by_log_own), standard)
    kind = np.select(
        [is_path & latent[first] & ~latent[second], is_path, is_covariance], [0, 1, 2], 3
    )
    table = pd.DataFrame(
        {
            "kind": [_KINDS[index] for index in kind],
            "cause": [names[index] for index in first],
            "effect": [names[index] for index in second],
            "estimate": raw[0],
            "std_error": raw[1],
            "standardised": standard[0],
            "standardised_error": standard[1],
        }
    )
    return table.iloc[np.argsort(kind, kind="stable")].reset_index(drop=True)


def expected_information(
    left: np.ndarray,
    right: np.ndarray,
    precision: np.ndarray,
    others: tuple[np.ndarray, np.ndarray] | None = None,
) -> np.ndarray:
    """What a row says of parameters with these ``sensitivities``, or of them with ``others``."""
    first, second = (precision @ part.T for part in others or (left, right))
    return (left @ first) * (right @ second) + (left @ second) * (right @ first)


class Information:
    """The information of parameters, given their ``sensitivities``. At first it is the expected."""

    def __init__(
        self, left: np.ndarray, right: np.ndarray, implied: np.ndarray, num_samples: float
    ) -> None:
        self._precision, self._num_samples = np.linalg.inv(implied), num_samples
        self._own = left, right
        #: The directions that complete rows would identify, and the observed ones do not.
        self.num_lost = 0
        information = expected_information(left, right, self._precision)
        self._scale = np.sqrt(np.maximum(np.diag(information), _FLAT))
        values, vectors = np.linalg.eigh(information / np.outer(self._scale, self._scale))
        flat = values < _FLAT * values[-1]
        self._flat = vectors[:, flat]
        self._root = vectors[:, ~flat] / np.sqrt(num_samples * values[~flat])

    def observe(self, hessian: np.ndarray) -> None:
        """Use this observed information in place of the expected."""
        values, vectors = self._relative(hessian)
        lost = vectors[:, values < _LOST]
        self.num_lost = lost.shape[1]
        self._flat = np.hstack([self._flat, lost / np.linalg.norm(lost, axis=0)])
        self._root = vectors[:, values >= _LOST] / np.sqrt(values[values >= _LOST])

    def widen(self, squares: np.ndarray) -> float:
        """Use the sandwich around the rows' squared gradients. Returns their relative trace."""
        values, vectors = self._relative(squares)
        self._root = vectors * np.sqrt(np.maximum(values, 0))
        return float(values.sum())

    def _relative(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A matrix's eigenvalues and eigenvectors with respect to the information."""
        root = self._root / self._scale[:, None]
        values, vectors = np.linalg.eigh(root.T @ matrix @ root)
        return values, self._root @ vectors

    def left_for(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The information on each further parameter, once these are fitted; NaN if it has none."""
        pairs = ((left, left), (right, right), (left, right))
        first, second, cross = ((a @ self._precision * b).sum(1) for a, b in pairs)
        whole = self._num_samples * (first * second + cross**2)
        shared = expected_information(left, right, self._precision, self._own)
        taken = self._num_samples * shared / self._scale @ self._root
        rest = whole - (taken**2).sum(1)
        return np.where(rest > 1e-6 * whole, rest, np.nan)

    def standard_errors(self, gradient: np.ndarray) -> np.ndarray:
        """Of functions of the parameters, by the delta method; NaN if not identified."""
        gradient = gradient / self._scale
        drift = np.linalg.norm(gradient @ self._flat, axis=1)
        identified = drift <= 1e-4 * np.linalg.norm(gradient, axis=1) + 1e-10
        return np.where(identified, np.linalg.norm(gradient @ self._root, axis=1), np.nan)
