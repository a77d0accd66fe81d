"""Whether a column with few values acts through those values, or through a Gaussian behind them.

Two effects of a treatment are independent given the treatment, and two effects of a cut variable
are independent given the Gaussian. Either reading joins the effects of the other. So a column
takes the reading that leaves less dependence among its closest neighbours, and in doubt is a cut.
"""

from itertools import combinations, product

import numpy as np
from jaxtyping import Bool, Float

from jaxcd.data.definiteness import standardise
from jaxcd.data.missing import pair_counts
from jaxcd.statistics.ordinal import Thresholds

_NEIGHBOURS = 4
_OTHER_CAUSES = 3
# In squared standard errors: what makes a neighbour, the dependence from which an edge is
# certain, and the lead that the column's own value needs.
_ASSOCIATED, _EDGE, _LEAD = 9.0, 10.0, 3.0


def acts_by_value(
    values: Float[np.ndarray, "rows columns"],
    thresholds: Thresholds,
    of_scores: Float[np.ndarray, "columns columns"],
    undecided: Bool[np.ndarray, " columns"],
) -> Bool[np.ndarray, " columns"]:
    """Which of the ``undecided`` ordinal columns are discrete causes."""
    hidden, fidelity = thresholds.correlation(of_scores), thresholds.fidelity
    shared = pair_counts(np.isnan(values))
    continuous = np.setdiff1d(np.arange(len(hidden)), thresholds.columns)
    partial = np.abs(standardise(np.linalg.inv(of_scores)))
    predictor = np.linalg.inv(of_scores[np.ix_(continuous, continuous)])
    result = np.zeros(len(hidden), bool)
    for cause in np.flatnonzero(undecided).tolist():
        count, cross = shared[cause, cause], of_scores[cause, continuous]
        unexplained = (1 - cross @ predictor @ cross) * count / max(count - len(continuous), 1)
        # No Gaussian is better predicted than perfectly, and one that is a column needs no twin.
        strongest = np.argsort(-abs(cross))[:1]
        source = values[:, continuous[strongest]]
        if 1 - unexplained > fidelity[cause] ** 2 or _is_cut_from(values[:, cause], source):
            result[cause] = True
            continue
        strength = shared[cause] * of_scores[cause] ** 2 * (np.arange(len(hidden)) != cause)
        near = np.argsort(-strength, kind="stable")[
            : min(_NEIGHBOURS, (strength > _ASSOCIATED).sum())
        ]
        by_value, lead = hidden.copy(), 0.0
        by_value[cause] = by_value[:, cause] = _own_row(values, thresholds, hidden, cause)
        for pair in map(list, combinations(near, 2)):
            closeness = partial[pair].sum(0)
            closeness[[*pair, cause]] = -1
            others = np.argsort(-closeness, kind="stable")[: min(_OTHER_CAUSES, len(hidden) - 3)]
            members = [*pair, cause, *others]
            blocks = np.stack(
                [one[np.ix_(members, members)] for one in (hidden, by_value, of_scores)]
            )
            evidence = shared[np.ix_(members[:3], members[:3])].min() * np.prod(fidelity[pair]) ** 2
            as_cut, as_value = np.log1p(evidence * _least_dependence(blocks) / _EDGE)
            lead += _EDGE * (as_cut - as_value)
        result[cause] = lead > _LEAD
    return result


def _is_cut_from(levels: np.ndarray, source: Float[np.ndarray, "rows one_or_none"]) -> bool:
    """Whether the levels only rise, or only fall, with another column."""
    both = np.column_stack([levels, source])
    both = both[~np.isnan(both).any(1)]
    steps = np.diff(both[np.argsort(both[:, -1], kind="stable"), 0])
    return bool(source.size and steps.any() and ((steps >= 0).all() or (steps <= 0).all()))


def _own_row(
    values: np.ndarray, thresholds: Thresholds, hidden: np.ndarray, cause: int
) -> np.ndarray:
    """The correlations of a column's own values with the other columns, or their Gaussians."""
    seen = ~np.isnan(values[:, cause])
    own = np.column_stack([values[seen, cause], thresholds.scores[seen, cause]])
    own = (own - own.mean(0)) / own.std(0)
    # Only the part that the score lacks is estimated anew, from the rows that have both.
    rest, others = own[:, 0] - own[:, 1], thresholds.scores[seen]
    present = ~np.isnan(others)
    counts = np.maximum(present.sum(0), 1)
    others = np.where(present, others - np.nansum(others, 0) / counts, 0)
    change = rest @ others / np.sqrt(counts * (others**2).sum(0) + 1e-300)
    row = hidden[cause] * thresholds.fidelity[cause] + change / thresholds.fidelity
    row[cause] = 1
    return row


def _least_dependence(blocks: Float[np.ndarray, "3 members members"]) -> Float[np.ndarray, " 2"]:
    """For two readings, the least squared partial correlation of the first two members.

    The least is over all sets of the other members. The third matrix gives both their scale.
    """
    given = np.array(list(product((False, True), repeat=blocks.shape[1] - 2)))
    both, padding = given[:, :, None] & given[:, None], np.eye(given.shape[1])
    among = np.where(both, blocks[:, None, 2:, 2:], padding)
    cross = blocks[:, None, 2:, :2] * given[:, :, None]
    left = blocks[:, None, :2, :2] - cross.swapaxes(2, 3) @ np.linalg.solve(among, cross)
    return (left[:2, :, 0, 1] ** 2 / (left[2, :, 0, 0] * left[2, :, 1, 1])).min(1)
