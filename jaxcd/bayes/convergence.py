"""R-hat and effective sample sizes, for the edges and the log posterior."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

from jaxcd.bayes.draws import Draws
from jaxcd.data.columns import normal_scores

MOST_R_HAT = 1.05
#: With fewer effective draws, a probability of one half has a standard error over 0.05.
LEAST_ESS = 100
#: An indicator that is nearly always on or off changes too rarely for its R-hat to mean much.
UNCERTAIN = (0.05, 0.95)

_CELLS_AT_ONCE = 2**21
_FEWEST_DRAWS = 4


class Convergence(NamedTuple):
    """The worst figures over the log posterior and the uncertain links and arrows."""

    r_hat: float
    ess: float
    #: The two variables with the worst figure, or none for the log posterior.
    pair: tuple[int, ...]
    #: Whether it is that of their arrow, and not of their link.
    directed: bool

    @property
    def reached(self) -> bool:
        """Whether the chains agree, on enough draws."""
        return self.r_hat <= MOST_R_HAT and self.ess >= LEAST_ESS


def assess(draws: Draws, chains: int) -> Convergence:
    """How far the chains are from agreeing, on the edges and on any hidden causes."""
    found = [_of_links(one, chains) for one in (draws, *[draws.sharing()] * bool(draws.shared.nnz))]
    worst = max(found, key=lambda one: (max(one.r_hat, MOST_R_HAT), -one.ess))
    return worst._replace(
        r_hat=max(one.r_hat for one in found),
        ess=min(one.ess for one in found),
        directed=worst.directed and worst is found[0],
    )


def _of_links(draws: Draws, chains: int) -> Convergence:
    arrow = draws.edge_probability()
    chances = np.stack([np.triu(arrow + arrow.T), arrow])
    directed, first, second = np.nonzero((chances > UNCERTAIN[0]) & (chances < UNCERTAIN[1]))
    overall = of_values(draws.log_posterior.reshape(-1, chains).T)
    r_hat, ess = np.column_stack([of_edges(draws, chains, first, second, directed > 0), overall])
    worst = int(ess.argmin() if r_hat.max() <= MOST_R_HAT else r_hat.argmax())
    pair = (int(first[worst]), int(second[worst])) if worst < len(first) else ()
    return Convergence(float(r_hat.max()), float(ess.min()), pair, bool(pair and directed[worst]))


def of_edges(
    draws: Draws, chains: int, first: np.ndarray, second: np.ndarray, directed: np.ndarray | bool
) -> Float[np.ndarray, "2 edges"]:
    """The R-hat and the effective sample size of each indicator, which ranks would not change."""
    present, size = (draws.effects != 0).tocsc(), draws.num_nodes
    forward = first * size + second
    backward = np.where(directed, forward, second * size + first)
    length, parts = max(1, _CELLS_AT_ONCE // len(draws.orders)), [np.zeros((2, 0))]
    for low in range(0, len(first), length):
        rows = present[:, forward[low : low + length]] + present[:, backward[low : low + length]]
        parts.append(_figures(rows.toarray().reshape(-1, chains, rows.shape[1]).swapaxes(0, 1)))
    return np.hstack(parts)


def of_values(values: Float[np.ndarray, "chains draws"]) -> tuple[float, float]:
    """The rank-normalised, folded R-hat and the bulk size of Vehtari et al. (2021)."""
    both = np.stack([values, np.abs(values - np.median(values))], axis=-1)
    r_hat, ess = _figures(normal_scores(both.reshape(-1, 2)).reshape(both.shape))
    return r_hat.max(), ess[0]


def _figures(values: Shaped[np.ndarray, "chains draws series"]) -> Float[np.ndarray, "2 series"]:
    """From each chain's halves, so that a drift shows. A constant series counts every draw."""
    # numpyro is slow to import.
    from numpyro.diagnostics import effective_sample_size, gelman_rubin

    chains, count, series = values.shape
    if count < _FEWEST_DRAWS:
        return np.tile([[np.inf], [0.0]], series)
    result = np.tile([[1.0], [chains * count]], series)
    halves = np.concatenate([values[:, : count // 2], values[:, -(count // 2) :]])
    if (varied := (halves != halves[:1, :1]).any((0, 1))).any():
        halves = halves[..., varied].astype(float)
        with np.errstate(divide="ignore", invalid="ignore"):
            result[:, varied] = gelman_rubin(halves), _sizes(effective_sample_size(halves), halves)
    return result


def _sizes(estimates: np.ndarray, halves: np.ndarray) -> np.ndarray:
    """Capped as in Stan, since a very short chain can give any figure, or none."""
    total = halves[..., 0].size
    return np.clip(np.nan_to_num(estimates), 0, total * np.log10(max(total, 10)))
