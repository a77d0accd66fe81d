"""A search's budget, clock and progress line."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tqdm import tqdm

from jaxcd.runtime import processes

# In seconds: how long past the time limit a search without an answer goes on.
_GRACE = 8.0


class _Stop(Exception):
    """The budget or the time is spent."""


class Monitor:
    """What a search has found, what it has proven, and whether it may go on.

    Work is counted in the nominal seconds of ``costs``. A GPU's larger batches prune in another
    order, and can move the point at which a budget ends a little.
    """

    def __init__(self, time_limit: float, bar: tqdm, most_work: float = math.inf) -> None:
        self.best = math.inf
        #: The bound that was known before any search, and the present one.
        self.first_bound = self.lower_bound = -math.inf
        self.stage = "starting"
        self.work = 0.0
        self.budget = math.inf
        self._cut_short, self._phases_ended = False, 0
        self._deadline = time.monotonic() + time_limit
        #: The monitors that one Ctrl-C stops.
        self._family = [self]
        self._bar, self._most_work = bar, most_work

    def aside(self) -> "Monitor":
        """A monitor for a search of another class, on the same clock."""
        other = Monitor(self._deadline - time.monotonic(), self._bar)
        other._family = self._family
        self._family.append(other)
        return other

    @property
    def work_left(self) -> float:
        """What remains of this phase's budget."""
        return self.budget - self.work

    def charge(self, work: float, num_fits: int = 0) -> None:
        """Count work that is about to be done, or stop. The first phase goes on to an answer.

        Only the clock can stop it before that, a little after the limit.
        """
        if self.best < math.inf or self._phases_ended:
            if self.is_late() or self.work + work > self.budget:
                raise _Stop
            gap = max(self.best - self.lower_bound, 0)
            self._bar.set_postfix_str(f"best score {self.best:.2f}, gap {gap:.1f}", refresh=False)
        elif processes.is_past(self._deadline + _GRACE):
            raise _Stop
        self._bar.set_description_str(self.stage, refresh=False)
        self._bar.update(num_fits)
        self.work += work

    def is_late(self) -> bool:
        """Whether the time limit or Ctrl-C has ended the search."""
        self._cut_short |= processes.is_past(self._deadline)
        return self._cut_short

    def has_time_for(self, work: float) -> bool:
        """Whether so many nominal seconds can still be spent on describing the answer."""
        return work <= _GRACE / 4 or not (
            self.is_late() or processes.is_past(self._deadline - work)
        )

    def prove(self, lower_bound: float) -> None:
        """Record that every structure not yet fitted scores at least this."""
        if self.lower_bound == -math.inf:
            self.first_bound = lower_bound
        self.lower_bound = max(self.lower_bound, lower_bound)

    @contextmanager
    def phase(self, budget: float = math.inf) -> Iterator[None]:
        """Run until the total work reaches ``budget``, the time is up, or Ctrl-C is pressed."""
        self.budget = min(budget, self._most_work)
        try:
            with suppress(_Stop):
                yield
        except KeyboardInterrupt:
            for monitor in self._family:
                monitor._cut_short = True
            if self.best == math.inf:
                raise
        self._phases_ended += 1
