"""Where a fitted graph is weak: items that no latent explains, and loadings that it lacks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxcd.covariance import Covariance
from jaxcd.estimates import Information, joint_covariance, sensitivities

# The square of a loading of 0.2. In a large sample, far less is significant.
_LEAST_COMMUNALITY = 0.04


class Solution(NamedTuple):
    """Fitted parameters as arrays, in units of the columns' standard deviations."""

    names: pd.Index
    adjacency: Bool[np.ndarray, "nodes nodes"]
    weights: Float[np.ndarray, "nodes nodes"]
    variance: Float[np.ndarray, " nodes"]
    data: Covariance

    @classmethod
    def from_table(
        cls, table: pd.DataFrame, data: Covariance, latents: Sequence[str]
    ) -> "Solution":
        """Read a fit's ``parameters``."""
        names = pd.Index([*data.names, *latents])
        cause, effect = names.get_indexer(table["cause"]), names.get_indexer(table["effect"])
        values, adjacency = np.zeros((len(names),) * 2), np.zeros((len(names),) * 2, bool)
        values[cause, effect], adjacency[cause, effect] = table["estimate"], cause != effect
        unit = np.append(data.spread, np.ones(len(latents)))
        weights = adjacency * values * unit[:, None] / unit
        return cls(names, adjacency, weights, np.diag(values) / unit**2, data)

    def correlation(self) -> pd.DataFrame:
        """The implied correlations of all nodes."""
        joint = joint_covariance(self.weights, self.variance)[0]
        spread = np.sqrt(np.diag(joint))
        return pd.DataFrame(joint / np.outer(spread, spread), self.names, self.names)

    def weak_items(self) -> tuple[str, ...]:
        """The indicators whose loadings are negligible, or not worth their place in the BIC."""
        size, count = len(self.data.names), self.data.num_samples
        implied = joint_covariance(self.weights, self.variance)[0][:size, :size]
        gain = count * np.log(np.diag(implied) * np.diag(np.linalg.inv(implied)))
        price = np.log(count) * self.adjacency[:, :size].sum(0)
        slight = 1 - self.variance[:size] / np.diag(implied) < _LEAST_COMMUNALITY
        weak = self.adjacency[size:, :size].any(0) & (slight | (gain < price))
        return tuple(self.names[:size][weak])

    def cross_loadings(self, at_zero: Sequence[str]) -> pd.DataFrame:
        """The absent loadings that would lower the BIC, the best first.

        ``delta_bic`` is log n less Rao's score statistic, which is lavaan's modification index.
        It estimates the change without a refit, as ``standardised`` does the loading. The
        variances ``at_zero`` are held there.
        """
        size, count = len(self.data.names), self.data.num_samples
        joint, effects = joint_covariance(self.weights, self.variance)
        # An item that causes something could close a cycle.
        latent, item = np.nonzero(~self.adjacency[size:, :size] & ~self.adjacency[:size].any(1))
        if not len(item):
            return pd.DataFrame(columns=["latent", "item", "standardised", "delta_bic"])
        left, right = joint[size + latent, :size], effects[item, :size]
        implied = joint[:size, :size]
        precision = np.linalg.inv(implied)
        misfit = precision @ (self.data.correlation - implied) @ precision
        slope = count * (left @ misfit * right).sum(1)
        free = np.append(np.ones(self.adjacency.sum(), bool), ~self.names.isin(at_zero))
        first, second = (
            part[free, :size] for part in sensitivities(self.adjacency, joint, effects)
        )
        curvature = Information(first, second, implied, count).left_for(left, right)
        table = pd.DataFrame(
            {
                "latent": self.names[size + latent],
                "item": self.names[item],
                "standardised": slope / curvature,
                "delta_bic": np.log(count) - slope**2 / curvature,
            }
        )
        return table[table["delta_bic"] < 0].sort_values("delta_bic", ignore_index=True)
