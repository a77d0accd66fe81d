"""The loops of every local search."""

from collections.abc import Callable, Iterator

#: The least change of the score that counts.
GAIN = 0.01


def climb[Point](
    current: Point,
    best_neighbour: Callable[[Point, int], Point | None],
    score: Callable[[Point], float],
    patience: Callable[[Point], int],
    gain: float = GAIN,
) -> Iterator[Point]:
    """The start and each better point, until so many rounds in a row bring none.

    ``best_neighbour`` is told how many have, so that it can look further each time.
    """
    yield current
    idle = 0
    while idle < patience(current):
        best, idle = best_neighbour(current, idle), idle + 1
        if best is not None and score(best) < score(current) - gain:
            current, idle = best, 0
            yield current


def attempts(best: Callable[[], float], patience: int) -> Iterator[int]:
    """Count the attempts in a row that have not lowered ``best``, and end after so many."""
    idle = 0
    while idle < patience:
        before = best()
        yield idle
        idle = 0 if best() < before - GAIN else idle + 1
