"""Which paths and covariances a model of the class may have, and which it must."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from jaxtyping import Bool, Float

from jaxcd.data.covariance import Covariance
from jaxcd.errors import DataError, check_known, listing
from jaxcd.graphs.bitsets import ancestry
from jaxcd.graphs.knowledge import Knowledge, latent_tiers
from jaxcd.likelihood.routes import MAX_LATENTS
from jaxcd.searches.model_class import Options
from jaxcd.sem.path_model import PathModel
from jaxcd_kernels.dag.rules import EdgeRules

_SALIENT = 0.3
# The share of its variance that a factor of two items must keep from the other factors.
_DISTINCT = 0.6

type Mask = Bool[np.ndarray, "nodes nodes"]


class Membership:
    """The class for one table. Nothing causes a covariate, and the covariates all covary."""

    def __init__(self, table: Covariance, options: Options, general: bool) -> None:
        facts, names = options.knowledge, options.covariates
        _check(table, names, facts, general)
        self.general, self.correlated = general, options.correlated_factors
        self._readable = options.criterion == "auto"
        self.size, self._owners = len(table.names), table.owners
        self.covariates = np.isin(table.columns, names)[table.owners]
        self.items, self._indicators = ~self.covariates, np.flatnonzero(table.is_indicator).tolist()
        self.max_latents = min(int(self.items.sum()) // 2, options.max_latents or MAX_LATENTS)
        self.grouping = facts.of_latents().grouping(table.names)
        rules = facts.of_edges().edge_rules(table.columns)
        self._edges = EdgeRules(*(np.asarray(m)[np.ix_(self._owners, self._owners)] for m in rules))
        self._tiers = facts.tier_numbers(table.columns)[table.owners]
        self._unseen = table.unseen
        self.optional, self.required = cache(self._optional), cache(self._required)

    def core(self, num_nodes: int) -> Bool[np.ndarray, " nodes"]:
        """The covariates and the latents of a model with so many nodes."""
        return np.append(self.covariates, np.ones(num_nodes - self.size, bool))

    def _required(self, num_nodes: int) -> tuple[Mask, Mask]:
        """The paths and the covariances that every model with so many nodes has."""
        latent, extra = np.arange(num_nodes) >= self.size, (0, num_nodes - self.size)
        covariates = np.pad(self.covariates, extra)
        pairs = np.outer(covariates, covariates) | (np.outer(latent, latent) & self.correlated)
        return np.pad(self._edges.required, extra), np.triu(pairs, 1)

    def _optional(self, num_nodes: int) -> tuple[Mask, Mask]:
        """Those that it may have besides. The data say nothing of a pair never seen together."""
        latent, extra = np.arange(num_nodes) >= self.size, (0, num_nodes - self.size)
        items, seen = np.pad(self.items, extra), ~np.pad(self._unseen, extra)
        paths = np.outer(~items | self.general, items | latent) & ~np.eye(num_nodes, dtype=bool)
        paths &= np.pad(self._edges.allowed, extra, constant_values=True)
        paths &= ~(np.outer(latent, latent) & self.correlated) & ~self.required(num_nodes)[0]
        return paths & seen, np.triu(np.outer(items, items) & seen, 1)

    def conformed(
        self, paths: Mask, covarying: Mask, strength: Float[np.ndarray, "nodes nodes"]
    ) -> tuple[Mask, Mask]:
        """A structure with what it must have, and without what it may not."""
        (may, may_covary), (must, must_covary) = (
            self.optional(len(paths)),
            self.required(len(paths)),
        )
        paths = paths & may | must
        for node in self._indicators:
            paths[self.siblings(node)] |= paths[node]
        loadings, weight = paths[self.size :].T, np.abs(strength[self.size :].T)
        for items in self.grouping.together * (len(paths) > self.size):
            loadings[items, (loadings * (1 + weight))[items, :].sum(0).argmax()] = True
        for pair in self.grouping.apart:
            for latent in np.flatnonzero(loadings[pair, :].all(0)):
                loadings[pair[weight[pair, latent].argmin()], latent] = False
        return paths, (covarying | covarying.T) & may_covary & ~paths & ~paths.T | must_covary

    def siblings(self, node: int) -> np.ndarray | int:
        """The nodes that share their edges with this one, as a nominal column's indicators do."""
        return np.flatnonzero(self._owners == self._owners[node]) if node < self.size else node

    def tiers(self, paths: Mask) -> Float[np.ndarray, " nodes"]:
        """Each node's tier, or NaN."""
        return np.append(self._tiers, latent_tiers(self._tiers, paths[self.size :, : self.size]))

    def edge_rules(self, paths: Mask, nodes: np.ndarray) -> EdgeRules:
        """The rules for a new DAG among some nodes."""
        tiers, must = self.tiers(paths), self.required(len(paths))[0]
        before, cells = ancestry(must | (tiers[:, None] < tiers)), np.ix_(nodes, nodes)
        allowed = (self.optional(len(paths))[0] | must) & ~before.T
        return EdgeRules(must[cells], allowed[cells], before[cells])

    def admits(self, paths: Mask) -> bool:
        """Whether a conformed structure is acyclic, and respects the tiers and the grouping."""
        size, reach, tiers = self.size, ancestry(paths), self.tiers(paths)
        children = paths[size:, : len(paths) if self.general else size].sum(1)
        if len(children) > self.max_latents or (children < 2).any() or reach.diagonal().any():
            return False
        loadings = np.pad(paths[size:, :size].T, ((0, 0), (0, 1)))
        return not ((reach & (tiers[:, None] > tiers)).any() or self.grouping.breaches(loadings))

    def faults(self, model: PathModel) -> int:
        """How often a standardised fit breaks the rules that keep its latents readable.

        Without them a factor can be mixed with others to save a few loadings, or stand for one
        covariance, and the score barely tells such models apart.
        """
        size, loadings = self.size, np.abs(model.weights[self.size :, : self.size])
        if not (self._readable and len(loadings)):
            return 0
        if self.general:
            pure = (model.paths[size:] & (model.paths.sum(0) == 1)).sum(1)
            return int(((pure < 2) | ((model.paths | model.paths.T)[size:].sum(1) < 4)).sum())
        second, first = np.sort(np.vstack([0 * loadings[0], loadings]), 0)[-2:]
        own = (loadings == first) & (first > _SALIENT)
        unexplained = 1 / np.diag(np.linalg.pinv(model.joint()[0][size:, size:], hermitian=True))
        vague = (own & (first > 2 * second)).sum(1) < 2
        vague |= (own.sum(1) < 3) & (unexplained < _DISTINCT)
        strays = model.covarying[:size, :size] & ((first > 0)[:, None] != (first > 0))
        return int(vague.sum() + (first > 1).sum() + strays.sum())


def _check(table: Covariance, covariates: Sequence[str], facts: Knowledge, general: bool) -> None:
    check_known(covariates, table.columns, " It is named among the covariates.")
    if nominal := [name for name in table.indicators if name not in covariates]:
        raise DataError(
            f"The column {listing(nominal)} is nominal, and so cannot be an item. Name it in "
            "covariates, or if its levels have an order, make it an ordered categorical."
        )
    if len(items := [name for name in table.columns if name not in covariates]) < 3:
        raise DataError(
            f"Too few columns: this model needs 3 besides the covariates, and has {len(items)}. "
            "Use model='observed'."
        )
    grouped = [name for names in facts.together for name in names]
    if caused := [n for n in (*grouped, *(b for _, b in facts.required)) if n in covariates]:
        raise DataError(f"The knowledge gives {caused[0]!r} a cause, but it is a covariate.")
    if not general and (causes := [a for a, _ in facts.required if a not in covariates]):
        raise DataError(
            f"The knowledge gives {causes[0]!r} an effect, and the items of a factor model have "
            "none. Name it in covariates, or use model='general'."
        )
