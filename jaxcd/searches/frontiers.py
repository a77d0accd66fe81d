"""Array tools for frontiers of sets. A set is an integer, with bit i for member i."""

import numpy as np

#: The most rows of one frontier, which bounds memory.
MOST_ROWS = 30_000_000


class TooMany(Exception):
    """The bounds leave more possibilities than fit in memory."""


def spans(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each index repeated ``counts`` times, and a count from zero within each repetition."""
    if counts.sum() > MOST_ROWS:
        raise TooMany
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def bits(sets: np.ndarray, size: int) -> np.ndarray:
    """The members of each set, as booleans on a new last axis."""
    return (sets[..., None] >> np.arange(size) & 1).astype(bool)
