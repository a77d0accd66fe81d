"""Where a fitted graph is weak: items that no latent explains, and loadings that it lacks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxcd.covariance import Covariance
from jaxcd.estimates import Information, PathModel
from jaxcd.outline import Link, Outline

# The square of a loading of 0.2. In a large sample, far less is significant.
_LEAST_COMMUNALITY = 0.04


class Solution(NamedTuple):
    """Fitted parameters as arrays, in units of the columns' standard deviations."""

    names: pd.Index
    model: PathModel
    data: Covariance
    #: The size of a complete Gaussian sample that carries as much evidence.
    num_samples: float

    @classmethod
    def from_table(
        cls, table: pd.DataFrame, data: Covariance, latents: Sequence[str], num_samples: float
    ) -> "Solution":
        """Read a fit's ``parameters``."""
        names = pd.Index([*data.names, *latents])
        cause, effect = names.get_indexer(table["cause"]), names.get_indexer(table["effect"])
        is_path = table["kind"].isin(("loading", "regression")).to_numpy()
        values, present = (
            np.zeros((2, len(names), len(names))),
            np.zeros((2, len(names), len(names)), bool),
        )
        cells = (np.where(is_path, 0, 1), cause, effect)
        values[cells], present[cells] = table["estimate"], cause != effect
        unit = np.append(data.spread, np.ones(len(latents)))
        noise = (values[1] + (values[1] * present[1]).T) / np.outer(unit, unit)
        model = PathModel(present[0], present[1], values[0] * unit[:, None] / unit, noise)
        return cls(names, model, data, num_samples)

    def correlation(self) -> pd.DataFrame:
        """The implied correlations of all nodes; for a covariance, that of the two noises."""
        model, both = self.model, self.model.covarying | self.model.covarying.T
        joint, noise = (
            matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)) + 1e-300)
            for matrix in (model.joint()[0], model.noise)
        )
        return pd.DataFrame(np.where(both, noise, joint), self.names, self.names)

    def link_values(self, shape: Outline) -> dict[Link, float]:
        """The standardised weight of each arrow, and the correlation for each other link."""
        spread = np.sqrt(np.diag(self.model.joint()[0]))
        paths = pd.DataFrame(self.model.weights * spread[:, None] / spread, self.names, self.names)
        correlation, known = self.correlation(), set(self.names) - shape.vague
        return {
            link: (paths if link.mark == "->" else correlation).at[link[::2]]
            for link in shape.links
            if {link.first, link.second} <= known
        }

    def is_noise(self, dimension: int) -> bool:
        """Whether the BIC prefers independent columns to this model, which has links."""
        size, sample = len(self.data.names), self.data.correlation
        implied = self.model.joint()[0][:size, :size]
        gain = size - np.linalg.slogdet(implied)[1] - np.trace(np.linalg.solve(implied, sample))
        return dimension > size and self.num_samples * gain < (dimension - size) * np.log(
            self.num_samples
        )

    def weak_items(self) -> tuple[str, ...]:
        """The indicators whose loadings are negligible, or not worth their place in the BIC."""
        size, count = len(self.data.names), self.num_samples
        implied = self.model.joint()[0][:size, :size]
        gain = count * np.log(np.diag(implied) * np.diag(np.linalg.inv(implied)))
        price = np.log(count) * self.model.paths[:, :size].sum(0)
        slight = 1 - np.diag(self.model.noise)[:size] / np.diag(implied) < _LEAST_COMMUNALITY
        weak = self.model.paths[size:, :size].any(0) & (slight | (gain < price))
        return tuple(self.names[:size][weak])

    def cross_loadings(self, at_zero: Sequence[str]) -> pd.DataFrame:
        """The absent loadings that would lower the BIC, the best first.

        ``delta_bic`` is log n less Rao's score statistic, which is lavaan's modification index.
        It estimates the change without a refit, as ``standardised`` does the loading. The
        variances ``at_zero`` are held there.
        """
        size, count = len(self.data.names), self.num_samples
        joint, effects = self.model.joint()
        # An item that causes something could close a cycle.
        latent, item = np.nonzero(~self.model.paths[size:, :size] & ~self.model.paths[:size].any(1))
        if not len(item):
            return pd.DataFrame(columns=["latent", "item", "standardised", "delta_bic"])
        left, right = joint[size + latent, :size], effects[item, :size]
        implied = joint[:size, :size]
        precision = np.linalg.inv(implied)
        misfit = precision @ (self.data.correlation - implied) @ precision
        slope = count * (left @ misfit * right).sum(1)
        free = self.model.free(self.names.isin(at_zero))
        first, second = (part[free, :size] for part in self.model.sensitivities())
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
