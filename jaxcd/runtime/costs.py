"""How hard each fit tries, what each piece of work costs, and what each search may spend.

Costs are in *nominal seconds* of one core. They depend on sizes alone, so a budget stops a search
at the same point on every CPU.
"""

from typing import NamedTuple

from jaxcd_kernels.sem.layout import Layout
from jaxcd_kernels.sem.starts import NUM_STARTS


class Effort(NamedTuple):
    """How hard to look for the best optimum.

    A run stops when it expects to gain less than ``precision`` in twice the log-likelihood. The
    other fields are those of the kernel's ``Policy``.
    """

    first_starts: int
    per_dissent: int
    most_starts: int
    precision: float
    final_steps: int


#: One rough run, to set aside hopeless candidates.
GLANCE = Effort(1, 0, 1, 0.02, 0)
#: One run for a step of local search, and the same from the parameters carried over to it alone.
FROM_SCRATCH, FROM_GUESS = Effort(1, 0, 1, 2e-3, 0), Effort(0, 0, 0, 2e-3, 0)
#: For an independence statement among latents.
STATEMENT = FROM_SCRATCH._replace(final_steps=200)
#: For hierarchies. A looser run, or a single one, can end where a cover's latents coincide.
TWO_RUNS, CLOSER_LOOK = Effort(2, 0, 2, 1e-3, 0), Effort(2, 0, 2, 1e-3, 200)
#: For the thousands of candidates in a batch, and for a bound on them.
STANDARD, BOUND = Effort(4, 3, 16, 5e-5, 600), Effort(4, 3, 16, 1e-3, 600)
#: For scoring factor models, with one parent an item, whose starts cost little, and with more.
SINGLE_PARENT, CROSS_LOADED = Effort(6, 3, 16, 5e-5, 600), Effort(4, 1, 8, 5e-5, 600)
#: For a graph that is reported.
THOROUGH = Effort(32, 8, NUM_STARTS, 1e-9, 5000)

# What one of each costs.
REGRESSION, REINSERTION_PAIR = 4e-5, 2e-6
PARTIAL_PARTITION, SCREENED_PAIR, CLUSTER_BOUND = 1e-6, 6e-8, 6e-6
RANK_TEST, NODE_CHECKED, NODE_VISITED = 1e-4, 1e-5, 4e-5
TEMPLATE, TEMPLATE_BOUND = 2e-4, 1.5e-5
ASSIGNMENT, PARTIAL_ASSIGNMENT, ASSIGNMENT_BATCH = 5e-7, 1e-7, 1.5e-4

# Budgets. Local search's is for up to 50 columns, or for other latents 25, and grows from there.
LOCAL_SEARCH, PROOF, LONG_SHOT_PROOF = 25.0, 35.0, 2.0
HIERARCHY_SEARCH, HIERARCHY_PROOF = 100.0, 250.0
#: What a proof may spend on closed forms alone, before it fits clusters and rises by steps.
QUICK_PASS = 10.0
FACTOR_SEARCH, SIMPLE_START = 12.0, 0.7
OBSERVED_SEARCH_PER_PAIR = 1.2e-3
FINAL_FITS, RESAMPLE, TWO_ITEM_CHECK, CHAIN = 2.0, 2.0, 1.0, 250.0
#: What a second of regrouping takes from the proof, whose own are the cheaper.
REGROUPING_SHARE = 8.0
#: The work between two looks at the clock.
FITS_SLICE, SWEEPS_SLICE, RELAXATION_SLICE = 2.0, 3.0, 5


def scoring_effort(layout: Layout) -> Effort:
    """The effort of ``score`` and ``Scorer``."""
    if not layout.num_leaves:
        return STANDARD
    return SINGLE_PARENT if layout.single_parent else CROSS_LOADED


def fit(layout: Layout, effort: Effort, guessed: bool = False) -> float:
    """The first runs of the optimiser on one graph. One from a guess is the shorter."""
    measured, latents = layout.num_measured, layout.num_latents
    fixed, by_core, by_data = (2e-5, 1.2e-7, 3e-8) if layout.single_parent else (5e-5, 2e-6, 1e-7)
    run = fixed + by_core * measured * latents**2 + by_data * measured**2 * latents
    return run * (effort.first_starts + 0.7 * guessed)


def rank(num_measured: int) -> float:
    """One dimension that has no closed form."""
    return 1.5e-7 * num_measured**3


def latent_dags(num_latents: int) -> float:
    """The enumeration of one partition's affordable DAGs."""
    return 2e-7 * num_latents * 3**num_latents


def partition_step(num_measured: int, num_latents: int) -> float:
    """One step of a partition's fit with unrestricted latents."""
    return 3e-10 * num_measured * num_latents * (num_measured + 2 * num_latents)


def tabu_step(num_measured: int, num_latents: int, num_moves: int) -> float:
    """One step of tabu search."""
    return 4e-4 + num_moves * (4e-8 * num_measured + 8e-8 * num_latents**2)


def annealing_sweep(num_nodes: int) -> float:
    """One compiled reinsertion of every variable."""
    return num_nodes * (1e-4 + 1e-6 * num_nodes)


def relaxation_step(num_measured: int) -> float:
    """One step of one restart of the continuous search."""
    return 1e-5 + 1e-7 * num_measured**2


def fisher_step(num_nodes: int, num_parameters: int) -> float:
    """One step of Fisher scoring, with its share of the host's work."""
    return 2e-4 + 1.5e-9 * num_nodes**3 + 1.5e-8 * num_parameters**2


def score_tests(num_parameters: int, num_absent: int) -> float:
    """The tests of every move from one model."""
    return 1e-3 + (8e-9 + 3e-11 * num_parameters) * num_parameters * num_absent


def sweep(num_nodes: int, num_rows: int) -> float:
    """One sweep of one chain."""
    return 5e-4 + 2.5e-7 * num_nodes * num_rows + 2e-6 * num_nodes**2


def observed_information(num_incomplete_rows: int, dimension: int) -> float:
    """The standard errors of a full-information fit."""
    return 5e-8 * num_incomplete_rows * dimension**2
