"""How far a proof has come, which is what its checkpoint holds."""

import hashlib
import math
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from jaxtyping import Bool

from jaxcd.likelihood.encodings import with_latents
from jaxcd.likelihood.problem import Problem
from jaxcd.results import SAVE_EVERY, Result, foreign, read_checkpoint
from jaxcd.runtime import processes
from jaxcd.searches.climbing import GAIN
from jaxcd.searches.model_class import Options
from jaxcd.searches.one_factor.partitions import Survivors
from jaxcd.searches.one_factor.space import OneFactorSpace
from jaxcd.searches.one_factor.structures import Structures


@dataclass(repr=False)
class Proof(Result):
    """The best structures, the lower bound and, once they are known, the partitions left."""

    #: A hash of the data and the options that decide the class and the score.
    fingerprint: str
    #: The best structures, as their parents among the sorted variables, and the first one's score.
    leaders: Bool[np.ndarray, "leaders nodes latents"] | None = None
    score: float = math.inf
    lower_bound: float = -math.inf
    #: The next rise of the allowance, or 0 before the first.
    stride: float = 0.0
    waiting: Survivors | None = None
    _path: Path | None = field(default=None, init=False)
    _written: float = field(default=-math.inf, init=False)

    @classmethod
    def resumed(cls, problem: Problem, options: Options) -> "Proof":
        """The proof at the checkpoint if there is one, and otherwise a new one."""
        facts = options.criterion, options.max_latents, options.min_children, options.knowledge
        digest = hashlib.sha256(repr((problem.covariance.names, facts)).encode())
        digest.update(problem.fingerprint().tobytes() + f"{problem.num_samples:.5g}".encode())
        proof = read_checkpoint(options.checkpoint, cls) or cls(digest.hexdigest())
        if proof.fingerprint != digest.hexdigest():
            raise foreign(options.checkpoint)
        proof._path = options.checkpoint
        return proof

    def restore(self, space: OneFactorSpace) -> None:
        """Enter the saved structures. What was excluded stays so only if their score is reached."""
        if self.leaders is not None:
            with space.monitor.phase():
                space.enter(Structures.of(self.leaders))
        if space.monitor.best > self.score + GAIN:
            self.lower_bound, self.waiting = min(self.lower_bound, self.score), None

    def record(self, space: OneFactorSpace, urgent: bool = False) -> None:
        """Write the checkpoint, if it is due and would lose nothing."""
        monitor, due = space.monitor, urgent or time.monotonic() > self._written + SAVE_EVERY
        sound = space.leaderboard.complete and monitor.best <= self.score + GAIN
        if self._path and due and sound and not processes.rank():
            parents = [entry.parents for entry in space.leaderboard.entries]
            count = max(one.shape[2] for one in parents)
            self.leaders = np.concatenate([with_latents(one, count) for one in parents])
            self.score, self.lower_bound = monitor.best, monitor.lower_bound
            self.save(self._path)
            self._written = time.monotonic()

    def __repr__(self) -> str:
        return f"The checkpoint of an exact search. No structure scores below {self.lower_bound}."
