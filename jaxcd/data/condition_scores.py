"""Normal scores for rows that come from several experimental conditions."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy.special import ndtr, ndtri

from jaxcd.data.columns import patterns
from jaxcd.data.interventions import largest_condition

# The rows that draw a small condition towards the usual spread, and the least spread of any.
_PRIOR_ROWS, _LEAST_SPREAD = 3, 0.05
_FEWEST_SHARED = 5
_STEPS, _SETTLED, _GRID, _MOST_MIXED = 300, 2e-4, 400, 200
# A side effect needs so many rows, and a shift of so many standard errors and deviations.
_FEWEST_TESTED, _CLEAR, _LEAST_SHIFT = 20, 5.0, 0.25
_FLAT = 1e-6


def mixture_scores(
    scores: Float[np.ndarray, "rows columns"], set_cells: Bool[np.ndarray, "rows any"]
) -> Float[np.ndarray, "rows columns"]:
    """Normal scores bent so that each condition is normal, with a mean and variance of its own.

    Pooled over experiments a Gaussian is a mixture, and forcing that to be normal bends its
    straight relations. The largest condition comes out standardised.
    """
    condition, result = patterns(set_cells), np.array(scores)
    # The smallest of very many conditions count as one.
    condition = np.minimum((-np.bincount(condition)).argsort().argsort(), _MOST_MIXED)[condition]
    for column in result.T:
        if (seen := ~np.isnan(column)).any():
            column[seen] = _unpooled(column[seen], pd.factorize(condition[seen])[0])
    return result


def blind_shifts(
    scores: Float[np.ndarray, "rows columns"], set_cells: Bool[np.ndarray, "rows any"]
) -> Bool[np.ndarray, " rows"]:
    """The conditions that drove some effect clear of all other rows.

    Ranks cannot tell how far such a column moved, and a wrong distance would make false edges.
    """
    table, found = pd.DataFrame(scores), np.zeros(len(scores), bool)
    for members in _others(set_cells):
        own, rest = table[members], table[~members]
        shared = np.minimum(own.le(rest.max()).sum(), own.ge(rest.min()).sum())
        apart = (shared < _FEWEST_SHARED) & (own.count() > 2 * _FEWEST_SHARED)
        found[members] = (apart & ~set_cells[members.argmax(), : len(apart)]).any()
    return found


def side_effects(
    scores: Float[np.ndarray, "rows columns"], set_cells: Bool[np.ndarray, "rows columns"]
) -> Bool[np.ndarray, " rows"]:
    """The conditions that moved some column further than their targets can explain.

    Within a condition its targets have no causes, so a column's slopes on them are their total
    effects. Without side effects, those slopes lead from the condition's means back to the
    untreated rows' means, whatever the graph.
    """
    found, untreated = np.zeros(len(scores), bool), ~set_cells.any(1)
    if untreated.sum() < _FEWEST_TESTED:
        return found
    control = _filled(scores[untreated])
    for members in _others(set_cells, untreated):
        targets, own = set_cells[members.argmax()], _filled(scores[members])
        design = np.column_stack([np.ones(len(own)), own[:, targets] - control[:, targets].mean(0)])
        free = len(own) - design.shape[1]
        # A target that is held constant has no slope.
        if free < _FEWEST_TESTED or np.linalg.matrix_rank(design, _FLAT) < design.shape[1]:
            continue
        inverse = np.linalg.pinv(design)
        lines = inverse @ own
        rest = control - (control[:, targets] - control[:, targets].mean(0)) @ lines[1:]
        noise = ((own - design @ lines) ** 2).sum(0) / free * (inverse[0] ** 2).sum()
        # Filled cells lower the variance, and add no evidence.
        seen = np.minimum(*(np.isfinite(scores[rows]).mean(0) for rows in (members, untreated)))
        error, gap = np.sqrt(noise + rest.var(0) / len(rest)), np.abs(lines[0] - rest.mean(0))
        found[members] = ((gap * seen > _CLEAR * error) & (gap > _LEAST_SHIFT) & ~targets).any()
    return found


def centred(
    scores: Float[np.ndarray, "rows columns"],
    set_cells: Bool[np.ndarray, "rows any"],
    chosen: Bool[np.ndarray, " rows"],
) -> Float[np.ndarray, "rows columns"]:
    """Scores in which each chosen condition has the means of the other rows' largest."""
    table, condition = pd.DataFrame(scores), patterns(set_cells)
    kept = chosen if chosen.all() else ~chosen
    centre = table[kept][largest_condition(set_cells[kept])].mean()
    return scores + chosen[:, None] * np.nan_to_num(
        centre - table.groupby(condition).transform("mean")
    )


def _others(set_cells: np.ndarray, usual: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """The rows of each condition that is not tiny, besides the usual one or else the largest."""
    condition = patterns(set_cells)
    usual = largest_condition(set_cells) if usual is None else usual
    for number in np.flatnonzero(np.bincount(condition[~usual]) > 2 * _FEWEST_SHARED):
        yield condition == number


def _filled(scores: np.ndarray) -> np.ndarray:
    table = pd.DataFrame(scores)
    return table.fillna(table.mean()).fillna(0).to_numpy()


def _unpooled(scores: np.ndarray, condition: np.ndarray) -> np.ndarray:
    counts, values = np.bincount(condition), scores
    usual, extremes = counts.argmax(), ndtri(1 - 1 / (counts + 2))
    for _ in range(_STEPS):
        means = np.bincount(condition, values) / counts
        squares = np.bincount(condition, (values - means[condition]) ** 2)
        prior = _PRIOR_ROWS * squares.sum() / len(values)
        spreads = np.maximum(np.sqrt((squares + prior) / (counts + _PRIOR_ROWS)), _LEAST_SPREAD)
        means, spreads = (means - means[usual]) / spreads[usual], spreads / spreads[usual]
        # Conditions that do not overlap could drift apart for ever, so they stay side by side.
        reach = extremes[usual] + extremes * spreads
        means = means.clip(-reach, reach)
        grid = np.linspace((means - 6 * spreads).min(), (means + 6 * spreads).max(), _GRID)
        shares = ndtr((grid[:, None] - means) / spreads) @ counts / len(values)
        values, last = np.interp(scores, ndtri(shares.clip(1e-12, 1 - 1e-12)), grid), values
        if np.abs(values - last).mean() < _SETTLED:
            break
    return values
