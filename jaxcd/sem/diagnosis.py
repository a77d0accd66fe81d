"""Where a fitted graph is weak: items that no latent explains, and loadings that it lacks."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcd.data.covariance import Covariance
from jaxcd.graphs.identification import Link, ShownGraph
from jaxcd.sem.information import Information
from jaxcd.sem.path_model import PathModel

# The square of a loading of 0.2. In a large sample, far less is significant.
_LEAST_COMMUNALITY = 0.04


class Solution(NamedTuple):
    """Fitted parameters as arrays, in units of the columns' standard deviations."""

    names: pd.Index
    model: PathModel
    data: Covariance
    #: The size of a complete Gaussian sample that carries as much evidence.
    num_samples: float

    def correlation(self) -> pd.DataFrame:
        """The implied correlations of all nodes; for a covariance, that of the two noises."""
        model, both = self.model, self.model.covarying | self.model.covarying.T
        joint, noise = (
            matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)) + 1e-300)
            for matrix in (model.joint()[0], model.noise)
        )
        return pd.DataFrame(np.where(both, noise, joint), self.names, self.names)

    def link_values(self, shape: ShownGraph) -> dict[Link, float]:
        """The standardised weight of each arrow, and the correlation for each other link.

        That of a line is given the causes of its ends, so that it measures the link alone.
        """
        paths = pd.DataFrame(self.model.standardised().weights, self.names, self.names)
        correlation, known = self.correlation(), set(self.names) - shape.vague
        joint = pd.DataFrame(self.model.joint()[0], self.names, self.names)

        def value(link: Link) -> float:
            if link.mark != "--" or not (causes := shape.causes(link)):
                return (paths if link.mark == "->" else correlation).at[link[::2]]
            nodes = [*link[::2], *causes]
            matrix = joint.loc[nodes, nodes].to_numpy()
            left = matrix[:2, :2] - matrix[:2, 2:] @ np.linalg.pinv(matrix[2:, 2:]) @ matrix[2:, :2]
            return left[0, 1] / np.sqrt(max(left[0, 0] * left[1, 1], 1e-300))

        return {link: value(link) for link in shape.links if {link.first, link.second} <= known}

    def is_noise(self, dimension: int) -> bool:
        """Whether the BIC prefers independent columns to this model, which has links."""
        size, sample = len(self.data.names), self.data.correlation
        implied = self.model.implied(size)
        gain = size - np.linalg.slogdet(implied)[1] - np.trace(np.linalg.solve(implied, sample))
        return dimension > size and self.num_samples * gain < (dimension - size) * np.log(
            self.num_samples
        )

    def weak_items(self) -> tuple[str, ...]:
        """The indicators whose loadings are negligible, or not worth their place in the BIC."""
        size, count = len(self.data.names), self.num_samples
        implied = self.model.implied(size)
        gain = count * np.log(np.diag(implied) * np.diag(np.linalg.inv(implied)))
        price = np.log(count) * self.model.paths[:, :size].sum(0)
        slight = 1 - np.diag(self.model.noise)[:size] / np.diag(implied) < _LEAST_COMMUNALITY
        weak = self.model.paths[size:, :size].any(0) & (slight | (gain < price))
        return tuple(self.names[:size][weak])

    def cross_loadings(self, basis: sparse.csr_array) -> pd.DataFrame:
        """The absent loadings that would lower the BIC, the best first.

        ``delta_bic`` is log n less Rao's score statistic, which is lavaan's modification index.
        It estimates the change without a refit, as ``standardised`` does the loading. The
        other parameters move along ``basis``.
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
        curvature = Information(self.model, implied, count, basis).left_for(left, right)
        table = pd.DataFrame(
            {
                "latent": self.names[size + latent],
                "item": self.names[item],
                "standardised": slope / curvature,
                "delta_bic": np.log(count) - slope**2 / curvature,
            }
        )
        return table[table["delta_bic"] < 0].sort_values("delta_bic", ignore_index=True)
