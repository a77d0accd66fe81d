"""Simple structures: each variable has one latent parent, and the latents form any DAG."""

import math

from jaxcd.likelihood.problem import Problem
from jaxcd.runtime import costs
from jaxcd.searches.finalists import Finalist
from jaxcd.searches.one_factor import (
    branch_and_bound,
    enumeration,
    exhaustive,
    pairs,
    partitions,
    regrouping,
)
from jaxcd.searches.one_factor.climbs import Climbs
from jaxcd.searches.one_factor.proofs import Proof
from jaxcd.searches.one_factor.space import OneFactorSpace

# Up to this many columns a proof is quicker than regrouping, and so comes first.
_QUICK_PROOF = 16
# A class this small is fitted whole in less time than the bounds take to compile.
_SMALL_CLASS = 5000


class OneFactorSearch(OneFactorSpace):
    """Local search, regrouping where nothing fits well, and branch and bound."""

    methods = ("auto", "exact", "greedy", "exhaustive", "continuous")

    def run(self) -> None:
        """The usual phases, with regrouping between them if it is needed."""
        monitor, size = self.monitor, self.problem.num_measured
        total = enumeration.class_size(size, self.max_latents, self.min_children)
        self._proof = Proof.resumed(self.original, self.options)
        self._proof.restore(self)
        self.class_size = None if self.options.knowledge else total
        if self.method == "auto" and total is not None and total <= _SMALL_CLASS:
            self.method = "exhaustive"
        if self.method == "continuous":
            # optax and equinox are slow to import.
            from jaxcd.searches.one_factor import continuous

            self.traces = continuous.run(self)
            return
        local, proof = self.budgets()
        self._local_phase(local)
        before = monitor.work
        if size <= _QUICK_PROOF or self.method == "exhaustive":
            self._proof_phase(proof)
            self._regroup(monitor.work - before + local)
        else:
            self._regroup(local)
            # Misfit is also what defeats the bounds, so the proof gives up the time that this took.
            saved = costs.REGROUPING_SHARE * (monitor.work - before)
            self._proof_phase(max(proof - saved, 0))

    def budgets(self) -> tuple[float, float]:
        """Exhaustive search needs no start, and a large table gets only a brief try at a proof."""
        size = self.problem.num_measured
        if self.method == "exact":
            branch_and_bound.check_size(size, self.options.timed)
        local = costs.LOCAL_SEARCH * max(1, size / 50) ** 1.5 * (self.method != "exhaustive")
        if self.method != "auto":
            return local, 0 if self.method == "greedy" else math.inf
        proof = costs.PROOF if size <= branch_and_bound.MAX_UNLIMITED else costs.LONG_SHOT_PROOF
        return local, proof * (size <= partitions.MAX_VARIABLES)

    def search_locally(self) -> None:
        """Climb from the best few clusterings of the variables."""
        self.monitor.stage, self._climbs = "local search", Climbs(self)
        self._climbs.from_clusterings(self.options.start)

    def prove(self) -> None:
        """Fit or exclude every structure."""
        if self.method == "exhaustive":
            exhaustive.run(self)
        elif self.leaderboard.entries:
            branch_and_bound.run(self, self._proof)

    def _regroup(self, budget: float) -> None:
        unproven = max(self.monitor.best, self.monitor.lower_bound) < math.inf
        wanted = self.method != "exhaustive" and self.max_latents > 1 and not self.options.start
        if unproven and wanted and self.misfits():
            with self.monitor.phase(budget):
                regrouping.run(self, self._climbs)

    def wider_rival(self, pearson: Problem) -> Finalist | None:
        """A structure with factors of two items, if the default class misfits without them."""
        options = self.options._replace(min_children=2, top=0, start=None, checkpoint=None)
        wanted = (options.criterion, self.min_children) == ("auto", 3)
        if not wanted or self.monitor.is_late() or not self.misfits():
            return None
        wider = OneFactorSearch(self.original, self.monitor.aside(), options)
        return wider.finalists(pearson)[0] if pairs.are_better(self, wider) else None
