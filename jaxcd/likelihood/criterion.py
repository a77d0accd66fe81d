"""What a search minimises: SALAD's BIC, or the default with its prior and suited statistics."""

import math
from copy import copy
from itertools import compress
from numbers import Real

import numpy as np
from jaxtyping import Bool
from scipy.special import betaincinv

from jaxcd.data import resampling
from jaxcd.data.covariance import Covariance
from jaxcd.errors import DataError, listing
from jaxcd.likelihood.prior import StructurePrior
from jaxcd.likelihood.problem import Problem
from jaxcd.statistics.suited import Statistics

# A column is weak if its values, or the variance that its levels keep, are under these shares of
# the median column's: as an item of a latent, and in any graph.
_WEAK_ITEM, _WEAK = (0.5, 0.2), (0.1, 0.2)
_MIN_EFFECT = 0.1
_FALSE_ALARM = 0.05
# A matrix from so many rows stands for a population, of which every effect is wanted.
_POPULATION = 10**6


def effect_floor(min_effect: float | None, name: str, population: bool = False) -> float:
    """The option's value, checked, or its default."""
    if min_effect is None:
        return _MIN_EFFECT * (name == "auto" and not population)
    if not isinstance(min_effect, Real) or not 0 <= min_effect < 1:
        raise DataError(f"min_effect is {min_effect!r}; give a correlation from 0 to under 1.")
    if min_effect and name != "auto":
        raise DataError(f"criterion={name!r} has no floor on effects. Use 'auto' for min_effect.")
    return float(min_effect)


def most_evidence(min_effect: float, log_samples: float, prior: StructurePrior) -> float:
    """The weight at which a partial correlation of this size just pays for its edge."""
    price = log_samples + prior.measured_edge
    return price / -math.log1p(-(min_effect**2)) if min_effect**2 else math.inf


class Criterion:
    """A function of the graph, fixed from the data. ``problem`` defines it.

    One number scales the evidence, so a sparse or coarse column would lower it for all the others.
    Such a *weak* column has its correlations shrunk, as added noise would, until they are as
    precise as the rest, and the other columns set the scale. Noise in an item changes no structure.
    In a cause it does, so there only a column that could explain nothing away is weak.
    """

    def __init__(self, covariance: Covariance, name: str, min_effect: float | None = None) -> None:
        population = covariance.rows is None and covariance.num_samples >= _POPULATION
        self._min_effect = effect_floor(min_effect, name, population)
        #: The factor by which the floor on effects lowers the weight of a large sample.
        self.discount = 1.0
        #: The problem whose score is the plain BIC.
        self.pearson = self.problem = Problem(covariance)
        self.statistics = Statistics(covariance) if name == "auto" else None
        self.weak = np.zeros(len(covariance.names), bool)
        self._factors = np.ones(len(covariance.names))
        if self.statistics:
            self._define(self.statistics, _weak(self.statistics, _WEAK))

    def _define(self, statistics: Statistics, weak: np.ndarray) -> None:
        table, strong = statistics.pearson, statistics
        pair_scale, rest = np.ones((len(weak),) * 2), np.flatnonzero(~weak)
        self.weak, self._factors = weak, np.sqrt(statistics.reliability.prod(0)).clip(max=1) ** weak
        if weak.any():
            kept = [table.columns[index] for index in np.unique(table.owners[rest])]
            strong = Statistics(table.select(kept), statistics.kinds)
        pair_scale[np.ix_(rest, rest)] = strong.pair_scale
        problem = self.problem = self.pearson.on(self._matrix(statistics))
        problem.log_samples = math.log(strong.pearson.num_samples)
        problem.prior = StructurePrior.default(
            table.owners, table.is_indicator, pair_scale, problem.log_samples, _sparsity(table)
        )
        most = most_evidence(self._min_effect, problem.log_samples, problem.prior)
        problem.num_samples = min(evidence := strong.pearson.num_rows / strong.scale, most)
        self.discount = evidence / problem.num_samples

    def _matrix(self, statistics: Statistics) -> Covariance:
        return statistics.attenuated(self._factors) if self.weak.any() else statistics.covariance

    @property
    def line(self) -> str:
        """What the default criterion uses, in words."""
        if not self.statistics:
            return ""
        table = self.statistics.pearson
        weak = listing(compress(table.names, self.weak))
        used = self.statistics.line(table.num_rows / self.problem.num_samples / self.discount)
        if self.discount > 1:
            used += f" Partial correlations under {self._min_effect:g} are left out (min_effect)."
        return used + f" Given less weight as sparse or coarse: {weak}." * bool(weak)

    def for_items(self) -> "Criterion":
        """The criterion for graphs with latents, in which no column has an effect."""
        if not (statistics := self.statistics):
            return self
        weak = _weak(statistics, _WEAK_ITEM)
        # A few ordinal columns would otherwise set the scale for many continuous ones.
        if statistics.thresholds and 2 * len(statistics.thresholds.columns) < len(weak):
            weak[statistics.thresholds.columns] = True
        if (weak == self.weak).all() or weak.all():
            return self
        result = copy(self)
        result._define(statistics, weak)
        return result

    def resampled(self, generator: np.random.Generator) -> Problem:
        """The criterion on a bootstrap sample. The kinds, the scale and the prior stay."""
        covariance, problem = self.pearson.covariance, self.problem
        if covariance.is_joint and not covariance.resamples_rows:
            size = max(problem.num_samples * self.discount, problem.num_measured + 1)
            weighed = problem.covariance.replaced(num_samples=size)
            return problem.on(resampling.resampled(weighed, generator))
        drawn = resampling.resampled(covariance, generator)
        if self.statistics:
            drawn = self._matrix(Statistics(drawn, self.statistics.kinds))
        return problem.on(drawn)


def _weak(statistics: Statistics, least: tuple[float, float]) -> Bool[np.ndarray, " measured"]:
    weak = (least > statistics.reliability.T).any(1) | statistics.redundant
    # Some columns must remain to set the scale.
    return weak & ~weak.all() & statistics.pearson.is_joint


def _sparsity(table: Covariance) -> float:
    """For a wide table: the pairs, over the fewest edges that its clear correlations need.

    There the usual price would admit a false edge for every fifty columns or so.
    """
    if not table.is_wide:
        return 0.0
    # It is slow to import.
    from scipy.sparse.csgraph import connected_components

    pairs = math.comb(len(table.names), 2)
    least = betaincinv((table.num_samples - 2) / 2, 0.5, _FALSE_ALARM / pairs)
    groups = connected_components(1 - table.correlation**2 < least, directed=False)[0]
    return pairs / max(len(table.names) - groups, 1)
