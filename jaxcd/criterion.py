"""What a search minimises: SALAD's BIC, or the default with its prior and suited statistics."""

from copy import copy

import numpy as np
from jaxtyping import Bool, Float

from jaxcd.covariance import Covariance
from jaxcd.engine.prior import StructurePrior
from jaxcd.engine.problem import Problem
from jaxcd.statistics.suited import Statistics

# A column is sparse if it has under this share of the values that the median column has.
_SPARSE = 0.5


class Criterion:
    """A function of the graph, fixed from the data. ``problem`` defines it."""

    def __init__(self, covariance: Covariance, name: str) -> None:
        #: The problem whose score is the plain BIC.
        self.pearson = self.problem = Problem(covariance)
        self.statistics = Statistics(covariance) if name == "auto" else None
        #: The factor by which each column's correlations are shrunk, if any are.
        self.attenuation: Float[np.ndarray, " measured"] | None = None
        if statistics := self.statistics:
            self.problem = self.pearson.on(statistics.covariance)
            self.problem.num_samples = statistics.pearson.num_rows / statistics.scale
            nominal = ~np.isin(covariance.names, covariance.columns)
            self.problem.prior = StructurePrior.default(
                covariance.owners, nominal, statistics.pair_scale, self.problem.log_samples
            )

    @property
    def line(self) -> str:
        """What the default criterion uses, in words."""
        if not self.statistics:
            return ""
        return self.statistics.line(self.statistics.pearson.num_rows / self.problem.num_samples)

    def for_items(self) -> "Criterion":
        """The criterion for graphs in which the sparse columns are items of latents.

        Noise added to an item changes no structure. So a sparse item gets as much as makes its
        correlations as precise as the others', and then need not lower the weight of the rest.
        """
        statistics = self.statistics
        if not statistics or (shared := statistics.pearson.shared) is None:
            return self
        share, table = np.diag(shared) / np.median(np.diag(shared)), statistics.pearson
        if (share >= _SPARSE).all() or table.indicators:
            return self
        rest = table.select([table.names[index] for index in np.flatnonzero(share >= _SPARSE)])
        others = Statistics(rest, statistics.kinds)
        result = copy(self)
        result.attenuation = np.where(share < _SPARSE, np.sqrt(share), 1)
        result.problem = result._on(statistics.covariance)
        result.problem.num_samples = others.pearson.num_rows / others.scale
        result.problem.log_samples = np.log(others.pearson.num_samples)
        return result

    def applies(
        self, adjacency: Bool[np.ndarray, "batch nodes nodes"]
    ) -> Bool[np.ndarray, " batch"]:
        """Whether each graph is one for ``for_items``."""
        assert self.attenuation is not None
        sparse, size = np.flatnonzero(self.attenuation < 1), len(self.attenuation)
        return np.all(adjacency[:, size:, sparse].any(1), axis=1) & ~adjacency[:, sparse].any(
            (1, 2)
        )

    def resampled(self, generator: np.random.Generator) -> Problem:
        """The criterion on a bootstrap sample. The kinds, the scale and the prior stay."""
        covariance, problem = self.pearson.covariance, self.problem
        if not covariance.resamples_rows:
            size = max(problem.num_samples, problem.num_measured + 1)
            return problem.on(problem.covariance.replaced(num_samples=size).resampled(generator))
        drawn = covariance.resampled(generator)
        if self.statistics:
            drawn = Statistics(drawn, self.statistics.kinds).covariance
        return self._on(drawn)

    def _on(self, covariance: Covariance) -> Problem:
        if self.attenuation is not None:
            factors = np.outer(self.attenuation, self.attenuation)
            np.fill_diagonal(factors, 1)
            covariance = covariance.replaced(matrix=covariance.matrix * factors)
        return self.problem.on(covariance)
