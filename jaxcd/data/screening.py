"""What a table can hold that is no measurement: row labels, missing codes and slips of the hand.

Each would decide the answer without a word, and none can be mended safely, so each is refused.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcd.data.kinds import MAX_LEVELS, Kinds, declared
from jaxcd.errors import DataError, listing

_KEEP = (
    "To keep all such values, pass --missing-codes none, or screen=False to Covariance.from_data "
    "or sample."
)
_LABEL = re.compile(
    r"(?i:((row|case|subject|participant|respondent|record|person)[ _.]?)?(no|nr|number)"
    r"|row|case|index|obs|subject|participant|respondent)"
)
_ID = re.compile(
    r"(?i:(.*[\W_])?(|[cprsu]|user|subj(ect)?|participant|respon(se|dent)|person|worker|case)id"
    r"([\W_\d].*)?)|.*[a-z]I[Dd]|I[Dd][A-Z][a-z].*"
)
# The digits that code books use: 77 or 999, and the few below a power of ten.
_CODE = re.compile(r"([1-9])\1+|9+[5-8]|[7-9]|9+\.9+")
_FEWEST_ROWS = 11
_MOST_CODES = 4
_REPEATED, _SKIPPED = 3, 12
# A gap this many times any other is no step of a series of doses.
_BEYOND_A_SERIES = 12
# A wild value has this share of the variance, and lies so many times further out than the next:
# for a cell and for a row at least, and e to the reach times the index of the others' tail.
_HARMFUL = 0.05
_WILD_CELL, _WILD_ROW, _REACH = 3.5, 2.5, 7.0
_MOST_WILD = 5


def screen(frame: pd.DataFrame, kinds: Kinds, *, labels: bool, wild: bool) -> None:
    """Raise at a missing code, and on request at row labels or a wild value."""
    kind = declared(kinds, list(frame.columns))
    named = () if isinstance(kinds, str) else kind
    if labels and (found := [name for name in label_columns(frame) if name not in named]):
        raise DataError(
            f"Column {listing(found)} labels or counts the rows. Drop it, or if it is a variable, "
            f"say so: kinds={{{found[0]!r}: 'continuous'}}."
        )
    columns = {
        name: values
        for name, column in frame.items()
        if kind.get(name) != "nominal" and (values := _numeric(column)) is not None
    }
    # A column that is declared by name to hold quantities may hold any that is not like a code.
    vouched = {name for name in named if kind[name] in ("continuous", "discrete")}
    _refuse_codes(columns, frame.index, vouched)
    if wild and len(frame) >= _FEWEST_ROWS:
        _refuse_wild({n: v for n, v in columns.items() if n not in vouched}, frame.index)


def label_columns(frame: pd.DataFrame) -> list[str]:
    """The columns that label or count the rows, and so are not variables."""
    labels, shuffled = [], []
    for index, (name, column) in enumerate(frame.items()):
        numeric = column.dtype.kind in "iuf"
        if (
            numeric
            and (abs(np.modf(column.array[:1000].to_numpy(float, na_value=np.nan))[0]) > 0).any()
        ):
            continue
        head = column.iloc[:1000].dropna()
        unnamed = index == 0 and name in ("", "Unnamed: 0", "...1")
        # A score may be called "NO" or "lipid" too, but its values repeat.
        distinct = head.is_unique and column.dropna().is_unique and len(head) > 1
        keyed = name.lower() == "id" or (_ID.fullmatch(name) and len(name) > 3)
        repeated = keyed and head.nunique() > _FEWEST_ROWS
        named = _LABEL.fullmatch(name) or _ID.fullmatch(name)
        long = numeric and distinct and column.count() >= _FEWEST_ROWS
        counts = long and (column.diff().iloc[1:] == 1).all()
        if unnamed or repeated or counts or (distinct and named):
            labels.append(name)
        # Measurements in so narrow a range would have had twenty ties.
        elif long and column.count() ** 2 > 40 * (float(column.max()) - float(column.min())):
            shuffled.append(name)
    # Ranks have no ties either, but they come many to a table, or go with other columns.
    if 0 < len(shuffled) <= frame.shape[1] / 3 and frame.columns.is_unique:
        linked = frame.iloc[:1000].drop(columns=labels).corr(numeric_only=True)[shuffled]
        weak = linked.drop(shuffled).abs().max() < 4.5 / np.sqrt(min(len(frame), 1000))
        labels += list(weak.index[weak])
    return labels


def _numeric(column: pd.Series) -> Float[np.ndarray, " rows"] | None:
    if column.dtype.kind == "O" and not isinstance(column.dtype, pd.CategoricalDtype):
        column = pd.to_numeric(column, errors="coerce")
    if column.dtype.kind not in "iuf":
        return None
    values = column.to_numpy(float, na_value=np.nan)
    return None if np.isinf(values).any() or np.isnan(values).all() else values


class _Jump(NamedTuple):
    """A few values that stand apart at one end of a column."""

    codes: tuple[float, ...]
    #: The nearest of the other values.
    edge: float
    certain: bool


def _jumps(values: Float[np.ndarray, " rows"], any_value: bool) -> Iterator[_Jump]:
    """The ends of a column that may be codes, the widest reading first."""
    ends = np.fmax.reduce(values), np.fmin.reduce(values)
    if not any(round(end, 2) == end for end in ends):
        return
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    for step, number in product((1, -1), range(min(_MOST_CODES, len(levels) - 2), 0, -1)):
        rest, codes = np.split(levels[::step], [-number])
        cells, at_edge = counts[::step][-number:].mean(), counts[::step][-number - 1]
        gap, gaps = abs(codes[0] - rest[-1]), np.abs(np.diff(rest))
        if gap < 2 * gaps[-5:].max() or not codes.all() or (codes != codes.round(2)).any():
            continue
        # A minus is a code's mark too, unless the scale runs as far on both sides of zero.
        negative = (codes < 0) & (codes % 1 == 0) & (rest.min() >= 0) & (len(rest) > number + 1)
        coded = (negative | [bool(_CODE.fullmatch(f"{abs(code):.10g}")) for code in codes]).all()
        rating = len(rest) <= MAX_LEVELS and (gaps == 1).all() and at_edge >= _REPEATED
        # Had the column gone on smoothly, it would have had about this many cells in the gap.
        skipped = (gap / gaps[-5:].max() - 1) * min(cells, at_edge)
        repeated, far = cells >= _REPEATED, gap > 2 * gaps.sum()
        beyond = gap > _BEYOND_A_SERIES * gaps.max()
        smooth = rating or len(rest) > MAX_LEVELS
        # Among a few days or doses, a 7 or a 9 is as frequent as the others.
        if 0 < codes[0] < 10 and len(rest) < 5 and cells > counts.mean() / 2:
            certain: bool | np.bool = False
        elif coded:
            certain = far and (beyond or repeated or negative.all())
            certain |= smooth and repeated and skipped >= _SKIPPED
        else:
            even = smooth or (gaps == gaps[0]).all()
            certain = any_value and far and beyond and even and len(rest) > 2
            certain &= repeated or (rating and gap > 4 * gaps.sum())
        if certain or (coded and rating):
            yield _Jump(tuple(np.sort(codes)), rest[-1], bool(certain))


def _refuse_codes(columns: Mapping[str, np.ndarray], rows: pd.Index, vouched: set[str]) -> None:
    """Raise at a clear jump in one column, or at the same short one in several."""
    suspects: dict[_Jump, list[str]] = defaultdict(list)
    for name, values in columns.items():
        for jump in _jumps(values, name not in vouched):
            suspects[jump].append(name)
    for (codes, edge, certain), names in suspects.items():
        low, high = sorted((edge, min(codes, key=lambda code: abs(code - edge))))
        # In a table of counts, some columns skip a value that many others take.
        filling = (((values > low) & (values < high)).any() for values in columns.values())
        if certain or (len(names) > 2 and len(names) > 2 * sum(filling)):
            shown = " ".join(f"{code:.10g}" for code in codes)
            row = rows[np.isin(columns[names[0]], codes).argmax()]
            raise DataError(
                f"Column {listing(names)} holds {shown.replace(' ', ' and ')}, first in row {row}, "
                f"though its other values end at {edge:g}. Correct a slip. Declare a code for a "
                f"missing answer with --missing-codes {shown}, or in Python make it NaN. {_KEEP}"
            )


def _refuse_wild(columns: Mapping[str, np.ndarray], rows: pd.Index) -> None:
    """Raise if a few cells or rows lie far beyond the tail that the others make."""
    # In a small table, any value at the edge of a long tail has a large share.
    harmful, share = {}, np.clip(20 / len(rows), _HARMFUL, 0.75)
    for name, values in columns.items():
        seen = values[~np.isnan(values)]
        seen -= seen.mean()
        if max(seen.max(), -seen.min()) ** 2 > share * (seen @ seen):
            harmful[name] = values
    if not harmful:
        return
    if len(harmful) > max(2, len(columns) / 2):
        distances = pd.DataFrame(columns).pipe(lambda table: (table - table.median()).abs())
        typical = (distances / distances.where(distances > 0).median()).median(axis=1).to_numpy()
        if (row := _wildest(typical, _WILD_ROW, 0)) is not None:
            cells = ", ".join(
                f"{name} = {values[row]:g}" for name, values in [*harmful.items()][:3]
            )
            raise DataError(
                f"Row {rows[row]} lies far from all the others ({cells}, ...), and would decide "
                f"the answer. Correct or delete it, or use ranks. {_KEEP}"
            )
    # One short column says little of its tail, and the columns of a table tend to be alike.
    usual = float(np.median([_tail_index(_logs(_from_median(v)), 1) for v in columns.values()]))
    for name, values in harmful.items():
        if (row := _wildest(_from_median(values), _WILD_CELL, usual)) is not None:
            raise DataError(
                f"Row {rows[row]} holds {values[row]:.10g} in column {name!r}, far from its other "
                f"values. Correct it, make it missing, or use ranks. {_KEEP}"
            )


def _wildest(distances: Float[np.ndarray, " rows"], least: float, index: float) -> int | None:
    """The furthest row, if a few are further than the rest can explain.

    Under a tail that falls like a power, the logarithm of the largest value over the next is
    exponential, and its mean is the tail's index. Hill's (1975) estimate of that is too high for
    any lighter tail, so long-tailed columns pass.
    """
    logs = _logs(distances)
    for count in range(1, min(_MOST_WILD, len(logs) // 10) + 1):
        limit = max(np.log(least), _REACH * max(_tail_index(logs, count), index))
        if logs[count - 1] - logs[count] > limit:
            return int(np.nanargmax(distances))
    return None


def _tail_index(logs: Float[np.ndarray, " rows"], skipped: int) -> float:
    tail = logs[skipped:][: max(len(logs) // 10, min(len(logs) // 2, 14))]
    return float((tail - tail[-1]).mean()) if len(tail) else 0.0


def _logs(distances: Float[np.ndarray, " rows"]) -> np.ndarray:
    return np.log(np.sort(distances[distances > 0])[::-1])


def _from_median(values: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
    return np.abs(values - np.nanmedian(values))
