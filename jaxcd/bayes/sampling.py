"""``sample``: the posterior over DAGs."""

import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxcd.bayes import chains as chain_engine
from jaxcd.bayes import initial_states
from jaxcd.bayes.posterior import Posterior
from jaxcd.bayes.runs import MOST_KEPT, Plan, Run
from jaxcd.bayes.target import Target
from jaxcd.data import columns, screening
from jaxcd.data.covariance import Covariance
from jaxcd.data.interventions import Interventions, split
from jaxcd.data.kinds import Kinds
from jaxcd.errors import DataError, check_choice, check_count, check_seconds
from jaxcd.graphs.knowledge import Knowledge, as_knowledge
from jaxcd.results import SAVE_EVERY, foreign, read_checkpoint
from jaxcd.runtime import costs, devices, processes, workers
from jaxcd_kernels.bayes.state import Prior

MAX_VARIABLES = 200
MAX_HIDDEN = 20
MAX_CELLS = 5 * 10**7
#: The most of chains x draws x variables, which bounds the memory of the stored draws.
MAX_STORED = 2 * 10**8

# In seconds: how far a time limit may be overrun, and what the starts get under any limit.
_GRACE, _LEAST_FOR_STARTS = 10.0, 2.0
# With the ranking of the table, the first sweep costs as much as so many.
_FIRST_SWEEP = 4


@devices.within_memory()
def sample(
    data: pd.DataFrame | ArrayLike,
    *,
    chains: int = 4,
    warmup: int | None = None,
    draws: int | None = None,
    knowledge: Knowledge | None = None,
    seed: int = 0,
    likelihood: str = "rank",
    kinds: Kinds = None,
    interventions: Interventions = None,
    max_latents: int = 0,
    prior: Prior | None = None,
    max_sweeps: int | None = None,
    time_limit: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    screen: bool = True,
    progress: bool = False,
) -> Posterior:
    """Sample the NPN-DAG-HS posterior over DAGs, from the order within each column alone.

    Columns may be skewed, ordinal, binary or incomplete. ``likelihood="gaussian"`` takes the
    standardised values as they are, for comparison. A column with few values is read as a cut of a
    Gaussian, unless its effects show that it acts by its own value, as a treatment does. ``kinds``
    settles that, as ``"ordinal"`` or ``"discrete"``, or declares a column ``"nominal"``.
    Row labels and missing codes are refused, unless ``screen`` is false. With ``max_latents``, up
    to so many hidden variables may be causes of the columns. ``interventions`` is a boolean table
    that is true where an experiment set the cell, or the name of a column of each row's target.

    Each chain makes ``warmup`` sweeps and then ``draws`` more. Without ``draws`` the run goes
    on until it has converged, or until ``max_sweeps``, whose default falls with the table's
    size. After ``time_limit`` seconds, or at Ctrl-C, the draws so far are returned.

    The run is saved at ``checkpoint`` as it goes. The same call resumes it from there, and gives
    the draws that it would have given without a break.
    """
    check_choice("likelihood", likelihood, ("rank", "gaussian"))
    check_count("chains", chains, 1)
    check_count("seed", seed, 0)
    check_count("max_latents", max_latents, 0, MAX_HIDDEN)
    for name, value, fewest in (
        ("warmup", warmup, 0),
        ("draws", draws, 4),
        ("max_sweeps", max_sweeps, 1),
    ):
        if value is not None:
            check_count(name, value, fewest)
    deadline = time.monotonic() + (seconds := check_seconds(time_limit))
    (frame, set_cells), knowledge = _table(data, interventions), as_knowledge(knowledge)
    least = _FIRST_SWEEP * chains * costs.sweep(*frame.shape[::-1])
    if (least := least / devices.batch_size(devices.num_shards())) > seconds + _GRACE:
        raise DataError(
            f"The first draw from this table takes about {least:.0f} s, and time_limit is "
            f"{seconds:g}. Allow more time, or use fewer rows or chains."
        )
    path = None if checkpoint is None else Path(checkpoint)
    saved = read_checkpoint(path, Posterior)
    if screen and not saved:
        screening.screen(frame, kinds, labels=True, wild=likelihood != "rank")
    target = Target.of(
        frame,
        kinds,
        likelihood == "rank",
        prior or Prior(),
        knowledge,
        saved.kinds if saved else None,
        set_cells,
    ).with_hidden(max_latents)
    # A run that began without hubs goes on without them.
    without = target._replace(prior=target.prior._replace(hubs=0.0))
    if (
        saved
        and target.prior.hubs == Prior().hubs
        and saved.run.fingerprint == without.fingerprint(likelihood == "rank")
    ):
        target = without
    names, (size, count) = tuple(frame.columns), target.levels.shape
    plan = Plan(
        int(chains), warmup and int(warmup), draws and int(draws), int(seed), int(max_latents)
    )
    if chains * size * count > 8 * MAX_CELLS:
        raise DataError(
            f"{chains:,} chains on this table would not fit in memory: chains x cells may be "
            f"{8 * MAX_CELLS:,} at most. Ask for fewer chains."
        )
    if chains * ((plan.fixed_warmup or 0) + (draws or MOST_KEPT)) * size > MAX_STORED:
        raise DataError(
            f"{chains:,} chains of this length would not fit in memory: chains x sweeps x "
            f"variables may be {MAX_STORED:,} at most. Ask for fewer."
        )
    if max_sweeps is None:
        cost = costs.sweep(size, count)
        max_sweeps = (warmup or 0) + (
            10**12 if draws else int(np.clip(costs.CHAIN / cost, 2000, 10**5))
        )

    run = _begin(target, plan, saved, target.fingerprint(likelihood == "rank"), path, deadline)
    note = f"{frame.attrs.get('note', '')} {target.note}".strip()
    processes.check_same(run.fingerprint, plan, run.sweeps, max_sweeps, time_limit)

    def result() -> Posterior:
        posterior = Posterior(
            names, count, likelihood, knowledge, run, target.kinds, note, target.targets
        )
        if path and not processes.rank():
            posterior.save(path)
        return posterior

    written = 0.0
    with workers.progress_bar(progress, "sweeps") as bar:
        try:
            while not run.sweeps or not (
                run.finished or run.sweeps >= max_sweeps or processes.is_past(deadline)
            ):
                run = run.advanced(target)
                bar.update(run.sweeps - bar.n)
                if path and time.monotonic() > written + SAVE_EVERY:
                    result()
                    written = time.monotonic()
        except KeyboardInterrupt:
            if not run.sweeps:
                raise
    return result()


def _table(
    data: pd.DataFrame | ArrayLike, interventions: Interventions
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    if isinstance(data, Covariance):
        raise DataError("sample needs rows of observations: a covariance matrix has no ranks.")
    frame, set_cells = split(columns.as_frame(data), interventions)
    if not 2 <= frame.shape[1] <= MAX_VARIABLES or frame.size > MAX_CELLS:
        raise DataError(
            f"The data have {len(frame):,} rows and {frame.shape[1]:,} columns. sample takes 2 to "
            f"{MAX_VARIABLES} columns, and {MAX_CELLS:,} cells at most."
        )
    if len(frame) < 3:
        raise DataError(f"Too few rows: {len(frame)}. At least 3 are needed.")
    return frame, set_cells


def _begin(
    target: Target,
    plan: Plan,
    saved: Posterior | None,
    fingerprint: str,
    path: Path | None,
    deadline: float,
) -> Run:
    """The saved run if there is one, and otherwise a new one."""
    if saved:
        if (saved.run.fingerprint, saved.run.plan) != (fingerprint, plan):
            raise foreign(path)
        saved.run.finished &= plan.draws is not None or saved.converged
        return saved.run
    now = time.monotonic()
    until = now + max((deadline - now) / 2, _LEAST_FOR_STARTS)
    states = initial_states.start(target, plan.chains, plan.seed, until)
    width = chain_engine.slots_for(int(states.adjacency.sum(1).max()), len(target.levels))
    return Run(plan, fingerprint, states, width, [])
