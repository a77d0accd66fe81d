"""The error for bad input, and wording that its messages share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from numbers import Integral

_MOST_NAMES = 8


class DataError(ValueError):
    """Input that jaxcd cannot use. The message names the cause, the columns and the remedy."""


def listing(names: Iterable[object]) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(name) for name in names]
    rest = len(quoted) - _MOST_NAMES
    return ", ".join(quoted[:_MOST_NAMES]) + (f" and {rest} more" if rest > 0 else "")


def check_known(names: Iterable[str], columns: Sequence[str], hint: str = "") -> None:
    """Raise unless every name is a column, suggesting the nearest one."""
    known = set(columns)
    unknown = [name for name in names if name not in known]
    if unknown:
        folded = {column.casefold(): column for column in columns}
        near = get_close_matches(unknown[0].casefold(), folded, n=1)
        guess = f" Did you mean {folded[near[0]]!r}?" if near else ""
        raise DataError(
            f"Unknown name {listing(unknown)}: the columns are {listing(columns)}.{guess}{hint}"
        )


def check_distinct(names: Iterable[str]) -> None:
    """Raise if a name is repeated."""
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise DataError(f"Duplicate name {listing(repeated)}: give each variable its own name.")


def check_choice(option: str, value: object, choices: Sequence[str]) -> None:
    """Raise unless an option has one of its allowed values."""
    if value not in choices:
        raise DataError(f"{option} is {value!r}; choose one of {listing(choices)}.")


def check_count(option: str, value: object, least: int, most: int | None = None) -> None:
    """Raise unless an option is a whole number in a range."""
    if not isinstance(value, Integral) or not least <= int(value) <= (most or int(value)):
        end = f"to {most:,}" if most else "up"
        raise DataError(f"{option} is {value!r}; give a whole number from {least} {end}.")


def check_seconds(time_limit: float | None) -> float:
    """A time limit, which is infinite if none is given."""
    if time_limit is not None and not time_limit >= 0:
        raise DataError(f"time_limit is {time_limit}; give a number of seconds.")
    return float("inf") if time_limit is None else time_limit
