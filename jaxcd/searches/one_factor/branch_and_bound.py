"""Branch and bound over 1-factor structures.

The chain rule excludes most partitions. A fit with unrestricted latent correlations excludes
most of the rest, and fitted independence statements exclude most latent DAGs. A fit is a
local optimum and may overstate a bound, so those two steps prune only beyond a margin.
"""

import math
from contextlib import suppress

import numpy as np

from jaxcd.errors import DataError
from jaxcd.runtime import devices
from jaxcd.runtime.costs import BOUND, GLANCE, QUICK_PASS, STANDARD, STATEMENT
from jaxcd.runtime.costs import latent_dags as latent_dags_cost
from jaxcd.searches.frontiers import TooMany
from jaxcd.searches.one_factor import latent_dags, partitions
from jaxcd.searches.one_factor.enumeration import equivalence_classes
from jaxcd.searches.one_factor.partitions import Limits, Survivors
from jaxcd.searches.one_factor.proofs import Proof
from jaxcd.searches.one_factor.space import Fitted, OneFactorSpace
from jaxcd.searches.one_factor.structures import Structures, saturated

#: Above this, the bounds outgrow memory on ordinary data.
MAX_UNLIMITED = 40

# In the score: after one rough run, after restarts on a boundary, and after restarts inside.
_GLANCE_MARGIN, _BOUNDARY_MARGIN, _REGULAR_MARGIN = 30.0, 3.0, 0.1
_PARTITIONS_AT_ONCE = 8192
_STATEMENTS_AT_ONCE = 4096
_FEW_COLUMNS, _LONG = 12, 7
_GROWTH, _SLIGHT_WORK = 3.0, 0.3


def check_size(num_measured: int, has_time_limit: bool) -> None:
    """Raise if the search cannot be expected to fit in memory."""
    limit = partitions.MAX_VARIABLES if has_time_limit else MAX_UNLIMITED
    if num_measured > limit:
        raise DataError(
            f"Exact search of {num_measured} variables would track up to 2**{num_measured - 1} "
            f"subsets, and its limit is {limit} variables. Use method='auto' or 'greedy'."
        )


def run(space: OneFactorSpace, proof: Proof) -> None:
    """Fit or exclude every structure. ``space`` must already hold an answer to beat."""
    monitor, labels = space.monitor, space.leader.structures.labels[0]
    # The variables that belong together are placed together, so that few sets are ever left.
    space.turns = np.lexsort((labels, -np.bincount(labels)[labels]))
    monitor.prove(proof.lower_bound)
    try:
        with suppress(TooMany):
            if proof.waiting is None:
                found = _survivors(space, proof)
                proof.waiting = found.take(space.allows(found.labels))
            length = 256
            while len((waiting := proof.waiting.take(proof.waiting.bound < space.allowance)).bound):
                monitor.prove(space.floor + waiting.bound[0])
                monitor.stage = f"proving, {len(waiting.bound):,} partitions to go"
                _resolve(space, waiting.take(slice(length)))
                proof.waiting = waiting.take(slice(length, None))
                length = min(4 * length, devices.batch_size(_PARTITIONS_AT_ONCE))
                proof.record(space)
            space.leaderboard.close_gap()
    finally:
        proof.record(space, urgent=True)


def _survivors(space: OneFactorSpace, proof: Proof) -> Survivors:
    """If closed forms do not settle it quickly, the allowance rises by steps.

    Each pass that finds nothing raises the lower bound, and takes a few times the last one's work.
    """
    monitor, whole = space.monitor, space.allowance
    # Closed forms see neither the misfit within a cluster nor what splitting a long one costs.
    hard = space.misfits() or np.bincount(space.leader.structures.labels[0]).max() > _LONG
    if not proof.stride and (space.problem.num_measured <= _FEW_COLUMNS or not hard):
        with suppress(TooMany):
            return partitions.survivors(space, Limits(whole, False, monitor.work + QUICK_PASS))
    proof.stride = proof.stride or max((monitor.best - monitor.lower_bound) / 6, 1)
    allowance, earlier = monitor.lower_bound - space.floor, math.inf
    while (allowance := allowance + proof.stride) + proof.stride / 2 < whole:
        before = monitor.work
        found = partitions.survivors(space, Limits(allowance, True))
        least = found.bound.min(initial=allowance)
        if 0 < len(found.bound) <= _PARTITIONS_AT_ONCE:
            least = np.maximum(_glanced(space, found)[1], found.bound).min(initial=allowance)
        monitor.prove(space.floor + least)
        proof.record(space)
        if least < allowance:
            break
        if (work := monitor.work - before) > _SLIGHT_WORK and earlier < math.inf:
            proof.stride *= np.clip(math.log(_GROWTH) / math.log1p(work / earlier), 0.4, 2)
        earlier = work
    return partitions.survivors(space, Limits(whole, True))


def _misfit(space: OneFactorSpace, fitted: Fitted) -> np.ndarray:
    """Each fit's chi-square less its margin, or 0 if it failed, plus its clusters' prior."""
    margin = np.where(fitted.regular, _REGULAR_MARGIN, _BOUNDARY_MARGIN)
    chi_square = np.nan_to_num(space.problem.num_samples * fitted.discrepancy - margin, posinf=0)
    sizes = fitted.structures.parents()[:, : space.problem.num_measured].sum(1)
    return chi_square + space.problem.prior.groups[sizes].sum(1)


def _glanced(space: OneFactorSpace, batch: Survivors) -> tuple[Fitted, np.ndarray]:
    """One rough fit of each partition, and the bound that follows."""
    glance = space.fit(saturated(batch.labels), GLANCE)
    return glance, _misfit(space, glance) + space.edge_price * batch.edges - _GLANCE_MARGIN


def _resolve(space: OneFactorSpace, batch: Survivors) -> None:
    penalty, (glance, bound) = space.edge_price, _glanced(space, batch)
    near = bound < space.allowance
    if not near.any():
        return
    batch = batch.take(near)
    free = space.fit(saturated(batch.labels), BOUND, glance.moments.take(near))
    bound = _misfit(space, free) + penalty * batch.edges
    sizes = batch.labels.max(1) + 1
    for size in np.unique(sizes[bound < space.allowance]).tolist():
        if size > latent_dags.MAX_LATENTS:
            raise TooMany
        todo = np.flatnonzero(sizes == size)
        todo = todo[np.argsort(bound[todo], kind="stable")]
        length = max(1, devices.batch_size(_STATEMENTS_AT_ONCE) // (size * size * 2**size // 8 + 1))
        while len(todo := todo[bound[todo] < space.allowance]):
            some, todo = todo[:length], todo[length:]
            _fit_dags(space, size, batch.take(some), free.take(some))


def _fit_dags(space: OneFactorSpace, size: int, batch: Survivors, free: Fitted) -> None:
    """Fit the latent DAGs that might win, for partitions with this many clusters."""
    penalty, count = space.edge_price, len(batch.labels)
    pairs = np.array([(np.bincount(labels) == 2).sum() for labels in batch.labels])
    room = space.allowance + penalty * pairs
    least = _misfit(space, free)
    if size <= 3:
        options = [equivalence_classes(size)] * count
    else:
        rows, dags = latent_dags.statements(size)
        # A tree needs no separating set of two, and each further edge adds one member at most.
        spare = (room - least) // penalty - (size - 1)
        owner, which = np.nonzero(np.bitwise_count(rows[:, 2]) <= 1 + spare.clip(0)[:, None])
        some, costs = Structures(batch.labels[owner], dags[which]), least.repeat(len(dags))
        costs[owner * len(dags) + which] = _misfit(
            space, space.fit(some, STATEMENT, free.moments.take(owner))
        )
        space.monitor.charge(count * latent_dags_cost(size))
        options = [
            latent_dags.affordable(size, *case, penalty)
            for case in zip(costs.reshape(count, -1), room, strict=True)
        ]
    owner = np.repeat(np.arange(count), list(map(len, options)))
    candidates = Structures(batch.labels[owner], np.concatenate(options))
    edges = candidates.dags.sum((1, 2))
    hopeful = least[owner] + penalty * edges < room[owner]
    hopeful &= edges >= batch.edges[owner]
    if hopeful.any():
        space.enter(candidates.take(hopeful), STANDARD, free.moments.take(owner[hopeful]))
