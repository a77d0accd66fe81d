"""A run of the sampler: its schedule, and the draws that it keeps."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxcd.bayes import chains, convergence
from jaxcd.bayes.draws import Draws, joined
from jaxcd.bayes.target import Target
from jaxcd_kernels.bayes.state import State

# An open-ended run discards this share, looks at its chains whenever it has grown by a fifth,
# and thins so that each chain holds no more than so many draws.
_WARMUP_SHARE = 0.25
_FIRST_LOOK = 1500
_GROWTH = 1.2
MOST_KEPT = 4000


class Plan(NamedTuple):
    """The options that decide the draws. Without ``draws`` the run ends when it has converged."""

    chains: int
    warmup: int | None
    draws: int | None
    seed: int
    max_latents: int = 0

    @property
    def fixed_warmup(self) -> int | None:
        """The warm-up, unless it is a share of an open-ended run."""
        if self.warmup is None and self.draws is not None:
            return max(self.draws // 3, 200)
        return self.warmup


@dataclass
class Run:
    """All that is needed to go on. The kept sweeps are the multiples of ``thinning``."""

    plan: Plan
    #: A hash of the levels, the prior and the rules.
    fingerprint: str
    states: State
    width: int
    parts: list[Draws]
    sweeps: int = 0
    thinning: int = 1
    next_look: int = _FIRST_LOOK
    finished: bool = False

    @property
    def warmup(self) -> int:
        """The sweeps that are discarded. A run that was cut short still keeps its later half."""
        if (wanted := self.plan.fixed_warmup) is None:
            wanted = int(self.sweeps * _WARMUP_SHARE)
        return wanted if self.sweeps >= wanted + 4 else self.sweeps // 2

    def all_draws(self) -> Draws:
        """The kept sweeps, warm-up included."""
        self.parts = [joined(self.parts)]
        return self.parts[0]

    def draws(self) -> Draws:
        """The draws after the warm-up."""
        first = -(-self.warmup // self.thinning)
        last = None if self.plan.draws is None else (first + self.plan.draws) * self.plan.chains
        return self.all_draws().take(slice(first * self.plan.chains, last))

    def advanced(self, target: Target) -> "Run":
        """The run some sweeps later. This one stays whole, in case of an interruption."""
        plan = self.plan
        states, new, width = chains.advance(target, self.states, self.width, plan.seed, self.sweeps)
        numbers = self.sweeps + np.arange(len(new.orders)) // plan.chains
        parts = [*self.parts, new.take(np.flatnonzero(numbers % self.thinning == 0))]
        run = replace(self, states=states, width=width, parts=parts, sweeps=int(numbers[-1]) + 1)
        if plan.draws is not None:
            run.finished = run.sweeps >= (plan.fixed_warmup or 0) + plan.draws
            return run
        if run.sweeps > run.thinning * MOST_KEPT + (plan.warmup or 0):
            every = run.all_draws()
            even = np.arange(len(every.orders)) // plan.chains % 2 == 0
            run.parts, run.thinning = [every.take(np.flatnonzero(even))], 2 * run.thinning
        if run.sweeps >= run.next_look + (plan.warmup or 0):
            run.next_look = int(run.next_look * _GROWTH)
            run.finished = convergence.assess(run.draws(), plan.chains).reached
        return run
