"""Branch and bound over 1-factor structures.

Closed forms exclude most partitions. A fit with unrestricted latent correlations excludes
most of the rest, and fitted independence statements exclude most latent DAGs. A fit is a
local optimum and may overstate a bound, so those two steps prune only beyond a margin.
"""

from contextlib import suppress

import numpy as np

from jaxcd.engine import driver
from jaxcd.engine.restarts import GLANCE, STANDARD, Effort
from jaxcd.errors import DataError
from jaxcd.searches import latent_dags, partitions
from jaxcd.searches.enumeration import equivalence_classes
from jaxcd.searches.partitions import Survivors
from jaxcd.searches.ranking import Fitted, Ranking
from jaxcd.searches.sets import TooMany
from jaxcd.searches.structures import Structures, saturated

#: Above this, the bounds outgrow memory on ordinary data.
MAX_UNLIMITED = 40

_SECOND_LOOK = STANDARD._replace(precision=1e-3)
_STATEMENT = Effort(1, 0, 1, 2e-3, 200)
# In the score: after one rough run, after restarts on a boundary, and after restarts inside.
_GLANCE_MARGIN, _BOUNDARY_MARGIN, _REGULAR_MARGIN = 30.0, 3.0, 0.1
_PARTITIONS_AT_ONCE = 8192
_STATEMENTS_AT_ONCE = 4096


def check_size(num_measured: int, has_time_limit: bool) -> None:
    """Raise if the search cannot be expected to fit in memory."""
    limit = partitions.MAX_VARIABLES if has_time_limit else MAX_UNLIMITED
    if num_measured > limit:
        raise DataError(
            f"Exact search of {num_measured} variables would track up to 2**{num_measured - 1} "
            f"subsets, and its limit is {limit} variables. Use method='auto' or 'greedy'."
        )


def run(ranking: Ranking) -> None:
    """Fit or exclude every structure. ``ranking`` must already hold an answer to beat."""
    with suppress(TooMany):
        waiting = partitions.survivors(ranking)
        waiting, length = waiting.take(ranking.allows(waiting.labels)), 256
        while len((waiting := waiting.take(waiting.bound < ranking.allowance)).bound):
            ranking.monitor.prove(ranking.floor + waiting.bound[0])
            ranking.monitor.stage = f"proving, {len(waiting.bound):,} partitions to go"
            _resolve(ranking, waiting.take(slice(length)))
            waiting = waiting.take(slice(length, None))
            length = min(4 * length, driver.batch_size(_PARTITIONS_AT_ONCE))
        ranking.close_gap()


def _misfit(ranking: Ranking, fitted: Fitted) -> np.ndarray:
    """Each fit's chi-square less its margin, or 0 if it failed, plus its clusters' prior."""
    margin = np.where(fitted.regular, _REGULAR_MARGIN, _BOUNDARY_MARGIN)
    chi_square = np.nan_to_num(ranking.problem.num_samples * fitted.discrepancy - margin, posinf=0)
    sizes = fitted.structures.parents()[:, : ranking.problem.num_measured].sum(1)
    return chi_square + ranking.problem.prior.groups[sizes].sum(1)


def _resolve(ranking: Ranking, batch: Survivors) -> None:
    penalty = ranking.edge_price
    glance = ranking.fit(saturated(batch.labels), GLANCE)
    near = _misfit(ranking, glance) + penalty * batch.edges < ranking.allowance + _GLANCE_MARGIN
    if not near.any():
        return
    batch = batch.take(near)
    free = ranking.fit(saturated(batch.labels), _SECOND_LOOK, glance.moments.take(near))
    bound = _misfit(ranking, free) + penalty * batch.edges
    sizes = batch.labels.max(1) + 1
    for size in np.unique(sizes[bound < ranking.allowance]).tolist():
        if size > latent_dags.MAX_LATENTS:
            raise TooMany
        todo = np.flatnonzero(sizes == size)
        todo = todo[np.argsort(bound[todo], kind="stable")]
        length = max(1, driver.batch_size(_STATEMENTS_AT_ONCE) // (size * size * 2**size // 8 + 1))
        while len(todo := todo[bound[todo] < ranking.allowance]):
            some, todo = todo[:length], todo[length:]
            _fit_dags(ranking, size, batch.take(some), free.take(some))


def _fit_dags(ranking: Ranking, size: int, batch: Survivors, free: Fitted) -> None:
    """Fit the latent DAGs that might win, for partitions with this many clusters."""
    penalty, count = ranking.edge_price, len(batch.labels)
    pairs = np.array([(np.bincount(labels) == 2).sum() for labels in batch.labels])
    room = ranking.allowance + penalty * pairs
    if size <= 3:
        options = [equivalence_classes(size)] * count
    else:
        dags = latent_dags.statements(size)[1]
        owner = np.repeat(np.arange(count), len(dags))
        every = Structures(batch.labels[owner], np.tile(dags, (count, 1, 1)))
        costs = _misfit(ranking, ranking.fit(every, _STATEMENT, free.moments.take(owner)))
        ranking.monitor.charge(count * 2e-7 * size * 3**size)
        options = [
            latent_dags.affordable(size, *case, penalty)
            for case in zip(costs.reshape(count, -1), room, strict=True)
        ]
    owner = np.repeat(np.arange(count), list(map(len, options)))
    candidates = Structures(batch.labels[owner], np.concatenate(options))
    edges = candidates.dags.sum((1, 2))
    hopeful = _misfit(ranking, free)[owner] + penalty * edges < room[owner]
    hopeful &= edges >= batch.edges[owner]
    if hopeful.any():
        ranking.enter(candidates.take(hopeful), STANDARD, free.moments.take(owner[hopeful]))
