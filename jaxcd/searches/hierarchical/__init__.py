"""SALAD's hierarchies: a variable may have several latent parents, and a latent no items."""

import math

from jaxcd.runtime import costs
from jaxcd.searches.hierarchical import local_search, proof
from jaxcd.searches.hierarchical.hierarchies import HierarchySpace

# Above this many columns, ``auto`` stays with the answer of local search.
_QUICK_PROOF = 11


class HierarchySearch(HierarchySpace):
    """Local search that may leave the class, and a proof by templates."""

    methods = ("auto", "exact", "greedy", "exhaustive")

    def budgets(self) -> tuple[float, float]:
        """Exhaustive search needs no start."""
        size = self.problem.num_measured
        local = costs.HIERARCHY_SEARCH * max(1, size / 25) ** 2 * (self.method != "exhaustive")
        if self.method in ("exact", "exhaustive"):
            proof.check_size(size, self.max_latents, self.method)
            return local, math.inf
        return local, costs.HIERARCHY_PROOF * (self.method == "auto" and size <= _QUICK_PROOF)

    def search_locally(self) -> None:
        """Before a quick proof, a brief search only has to supply a score to beat."""
        quick = self.method != "greedy" and self.problem.num_measured <= _QUICK_PROOF
        local_search.run(self, 1 if quick or self.options.start else 4, self.options.start)

    def prove(self) -> None:
        """Fit or exclude every structure."""
        total = proof.run(self, self.method != "exhaustive")
        self.class_size = None if self.options.knowledge else total
