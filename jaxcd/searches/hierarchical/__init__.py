"""Searches of SALAD's second class, in which latents form a hierarchy of atomic covers."""

import math

from jaxcd.searches.hierarchical import exact, greedy
from jaxcd.searches.hierarchical.board import Board

# Budgets, in nominal seconds of one core (see Monitor).
_GREEDY_WORK = 100.0
_PROOF_WORK = 200.0
#: Above this, ``auto`` stays with the greedy answer.
MAX_AUTO = 11


def run(board: Board, method: str, seed: int) -> int | None:
    """Search by one method. Returns the size of the class, if it was gone through."""
    monitor, size = board.monitor, board.problem.num_measured
    monitor.prove(float(board.problem.bic(0.0, 2 * size)))
    if method in ("exact", "exhaustive"):
        exact.check_size(size, board.max_latents, method)
    prove = method == "exact" or (method == "auto" and size <= MAX_AUTO)
    if method != "exhaustive":
        with monitor.phase(_GREEDY_WORK * max(1, size / 25) ** 1.5):
            greedy.run(board, seed, 1 if prove and size < 10 else 4)
    if prove or method == "exhaustive":
        with monitor.phase(monitor.work + _PROOF_WORK if method == "auto" else math.inf):
            return exact.run(board, prove)
    return None
