"""R-hat and effective sample sizes, for the adjacency indicators and the log posterior."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxcd.bayes.draws import Draws

MOST_R_HAT = 1.05
#: An indicator that is nearly always on or off changes too rarely for its R-hat to mean much.
UNCERTAIN = (0.05, 0.95)

_PAIRS_AT_ONCE = 128


class Convergence(NamedTuple):
    """The largest R-hat over the log posterior and the uncertain pairs, and where it is."""

    r_hat: float
    #: The two variables, or none for the log posterior.
    pair: tuple[int, ...]

    @property
    def reached(self) -> bool:
        """Whether the chains agree."""
        return self.r_hat <= MOST_R_HAT


def assess(draws: Draws, chains: int) -> Convergence:
    """How far the chains are from agreeing."""
    directed = draws.edge_probability()
    probability = np.triu(directed + directed.T)
    first, second = np.nonzero((probability > UNCERTAIN[0]) & (probability < UNCERTAIN[1]))
    values = np.append(
        of_pairs(draws, chains, first, second, False)[0],
        r_hat(_halves(draws.log_posterior[:, None], chains)),
    )
    worst = int(np.nan_to_num(values, nan=np.inf).argmax())
    pair = (int(first[worst]), int(second[worst])) if worst < len(first) else ()
    return Convergence(float(values[worst]), pair)


def of_pairs(
    draws: Draws, chains: int, first: np.ndarray, second: np.ndarray, with_ess: bool = True
) -> Float[np.ndarray, "2 pairs"]:
    """The R-hat and the effective sample size of each pair's adjacency indicator."""
    result = np.full((2, len(first)), np.nan)
    for low in range(0, len(first), _PAIRS_AT_ONCE):
        some = slice(low, low + _PAIRS_AT_ONCE)
        halves = _halves(draws.adjacent(first[some], second[some]), chains)
        result[0, some] = r_hat(halves)
        if with_ess:
            result[1, some] = effective_size(halves)
    return result


def r_hat(values: Float[np.ndarray, "draws chains series"]) -> Float[np.ndarray, " series"]:
    """Gelman and Rubin's statistic. It is 1 for a series that is constant throughout."""
    within, total = _variances(values)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(total == 0, 1, np.sqrt(total / within))


def effective_size(
    values: Float[np.ndarray, "draws chains series"],
) -> Float[np.ndarray, " series"]:
    """By Geyer's initial monotone sequence over all chains. A constant series counts every draw."""
    count, chains, _ = values.shape
    within, total = _variances(values)
    spectrum = np.abs(np.fft.rfft(values - values.mean(0), 2 * count, axis=0)) ** 2
    covariance = np.fft.irfft(spectrum.mean(1), axis=0)[: count // 2 * 2] / count
    correlation = 1 - (within - covariance) / np.where(total == 0, 1, total)
    correlation[0] = 1
    pairs = np.minimum.accumulate(np.maximum(correlation[::2] + correlation[1::2], 0), axis=0)
    time = np.maximum(2 * pairs.sum(0) - 1, 1 / np.log10(max(count * chains, 10)))
    return count * chains / np.where(total == 0, 1, time)


def _variances(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    within = values.var(0, ddof=1).mean(0)
    return within, within * (1 - 1 / len(values)) + values.mean(0).var(0, ddof=1)


def _halves(rows: np.ndarray, chains: int) -> Float[np.ndarray, "draws halves series"]:
    """Each chain's halves as chains of their own, so that a drift shows."""
    values = rows.reshape(-1, chains, rows.shape[1]).astype(float)
    half = len(values) // 2
    return np.concatenate([values[:half], values[-half:]], axis=1)
