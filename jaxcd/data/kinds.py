"""The kinds of column: what the user declares, what the values suggest, and nominal levels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxcd.data.columns import trimmed
from jaxcd.errors import DataError, check_choice, check_distinct, check_known, listing

KINDS = ("continuous", "ordinal", "discrete", "nominal")
type Kinds = str | Mapping[Any, str] | None
#: For each nominal column, the names of the 0/1 columns that stand for it.
type Indicators = dict[str, tuple[str, ...]]

#: A scale from 0 to 10 is the longest that is taken as cuts of a Gaussian.
MAX_LEVELS = 11
MAX_NOMINAL_LEVELS = 100

# Fewer rows than this for each value may just be a small table.
_ROWS_PER_LEVEL = 4
_FIRST_ROWS = 200


def declared(kinds: Kinds, names: Sequence[str]) -> dict[str, str]:
    """The option's value, checked, as the kind of each column that it speaks of."""
    if kinds is not None and not isinstance(kinds, Mapping | pd.Series):
        check_choice("kinds", kinds, KINDS)
        return dict.fromkeys(names, kinds)
    given = {str(name): kind for name, kind in dict({} if kinds is None else kinds).items()}
    check_known(given, names, " It is named in kinds.")
    for name, kind in given.items():
        check_choice(f"The kind of {name!r}", kind, KINDS)
    return given


def of_frame(frame: pd.DataFrame, kinds: Kinds) -> dict[str, str]:
    """The declared kinds, and those that the columns' types declare."""
    typed = {
        str(name): "nominal"
        for name, column in frame.items()
        if isinstance(column.dtype, pd.CategoricalDtype)
        and not column.cat.ordered
        and column.nunique() > 2
    }
    return typed | declared(kinds, list(frame.columns))


def has_few_levels(column: Float[np.ndarray, " rows"]) -> bool:
    """Whether a column looks like a rating, a yes or no, or a dose."""
    for some in (column[:_FIRST_ROWS], column):
        seen = some[~np.isnan(some)]
        if (count := len(np.unique(seen))) > MAX_LEVELS:
            return False
    return count == 2 or len(seen) >= _ROWS_PER_LEVEL * count


def sentence(kinds: Mapping[str, str]) -> str:
    """Which columns are discrete or nominal."""
    readings = {"discrete": "Taken as a cause by its own value", "nominal": "Taken as nominal"}
    named = {kind: [name for name in kinds if kinds[name] == kind] for kind in readings}
    return " ".join(
        f"{readings[kind]}: {listing(names)}." for kind, names in named.items() if names
    )


def with_indicators(
    frame: pd.DataFrame, kinds: Mapping[str, str], *, every_level: bool = False
) -> tuple[pd.DataFrame, Indicators]:
    """Replace the nominal columns by 0/1 columns at the end, one for each level but the first."""
    nominal = [name for name in frame.columns if kinds.get(name) == "nominal"]
    if not nominal:
        return frame, {}
    check_distinct(frame.columns)
    if len(nominal) == frame.shape[1]:
        raise DataError("Every column is nominal, so none can be an effect. Add numeric columns.")
    parts, indicators = [frame.drop(columns=nominal)], {}
    for name in nominal:
        codes, levels = pd.factorize(_labels(frame[name]), sort=True)
        if not 2 <= len(levels) <= MAX_NOMINAL_LEVELS:
            raise DataError(
                f"The nominal column {name!r} has {len(levels):,} levels, and may have 2 to "
                f"{MAX_NOMINAL_LEVELS}. Leave it out, or merge its rare levels."
            )
        kept = np.arange(0 if every_level else 1, len(levels))
        indicators[name] = tuple(f"{name}[{levels[level]}]" for level in kept)
        values = np.where(codes[:, None] < 0, np.nan, codes[:, None] == kept)
        parts.append(pd.DataFrame(values, frame.index, indicators[name]))
    return pd.concat(parts, axis=1), indicators


def indicated(column: pd.Series, indicators: Sequence[str]) -> Float[np.ndarray, "rows levels"]:
    """Further rows of a nominal column, as the 0/1 columns that ``with_indicators`` named."""
    levels = _labels(pd.Series([one[len(str(column.name)) + 1 : -1] for one in indicators]))
    labels = _labels(column)
    # Only the first level has no indicator.
    others = sorted(set(labels.dropna()) - set(levels))
    if others[1:] or (others and others[0] > levels.min()):
        raise DataError(
            f"The nominal column {column.name!r} holds {listing(others)}, and the fit did not see "
            f"{'all of these' if others[1:] else 'that level'}. Leave out the rows of a new level."
        )
    return np.column_stack([(labels == one).to_numpy(float, na_value=np.nan) for one in levels])


def _labels(column: pd.Series) -> pd.Series:
    """A gap turns whole numbers into floats, which must name the same levels."""
    return trimmed(column).str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)


def owners(
    names: Sequence[str], indicators: Indicators, columns: Sequence[str]
) -> Int[np.ndarray, " names"]:
    """For each name, the position among ``columns`` of itself or of what it is an indicator of."""
    home = {one: name for name, several in indicators.items() for one in several}
    position = {name: index for index, name in enumerate(columns)}
    return np.array([position[home.get(name, name)] for name in names])
