"""What the first rows of a table say of it: the separator, and which row holds the names."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from jaxcd.errors import DataError

# Anything made of digits, such as a date or a list of choices, which is therefore no name.
NUMBER = re.compile("[-+\u2212]?" + r"[\d.,]*\d[.,]?([eE][-+]?\d+)?")
MISSING = frozenset(["", ".", "-", "?", "na", "n/a", "nan", "null", "none", "#n/a", "#null!"])

Rows = Sequence[Sequence[str]]
_FEWEST_TO_JUDGE = 10


def separator(lines: Sequence[str]) -> str:
    """The mark that gives the rows one width, and the largest share of numbers."""

    def merit(mark: str) -> tuple[float, float]:
        rows: list[list[str]] = []
        with suppress(csv.Error):
            rows += csv.reader(map(str.strip, lines), delimiter=mark, skipinitialspace=True)
        rows = [row for row in rows if any(row)]
        if 2 * sum(len(row) > 1 for row in rows) <= len(rows):
            return 0, 0
        cells = [cell.strip() for row in rows for cell in row]
        even = max(Counter(map(len, rows)).values()) / len(rows)
        return (1 + even) * sum(not _is_word(cell) for cell in cells) / len(cells), even

    return max(";\t|, ", key=merit)


def find(rows: Rows) -> int | None:
    """The row of names, below any titles, or ``None`` if the table has none."""
    filled = [sum(cell.lower() not in MISSING for cell in row) for row in rows]
    first = _first_of_numbers(rows)
    width = max(map(len, rows[first:] or rows[-1:]))

    def labels(index: int) -> int:
        """Its words, other than those in a column of text."""
        below = rows[max(first, index + 1) :]
        return sum(
            _is_word(cell) and not _has_words(below, i) for i, cell in enumerate(rows[index])
        )

    worded = [
        index
        for index, row in enumerate(rows[:first])
        if filled[index] and not any(row[width:])
        if labels(index) or not any(map(NUMBER.fullmatch, row))
    ]
    fullest = max(worded, key=filled.__getitem__, default=None)
    if fullest is not None and 2 * filled[fullest] > max(filled[first:], default=0):
        return fullest
    if first == len(rows):
        return 0
    if 2 * labels(first) >= filled[first]:
        return first
    return first if _are_names(rows[first], rows[first + 1 :], labels(first) > 0) else None


def names(rows: Rows, header: int) -> list[str]:
    """The header's cells. A blank or repeated one is taken from the row beside it, if any."""
    own = list(rows[header])
    for other in (*rows[max(header - 1, 0) : header], *rows[header + 1 : header + 2]):
        if sum(map(bool, other)) > 1:
            counts = Counter(own)
            for index, cell in enumerate(other[: len(own)]):
                own[index] = (
                    cell if cell and (counts[own[index]] > 1 or not own[index]) else own[index]
                )
    return [" ".join(name.split()) for name in own]


def first_of_data(rows: Rows, header: int | None) -> int:
    """The first observation. Rows of words over columns of numbers are a part of the header."""
    if header is None:
        first = _first_of_numbers(rows)
        # Rows with few numbers may stand above, as in a triangle, and they are data too.
        while first and _may_be_data(rows[first - 1], rows[first:]):
            first -= 1
        return first
    for index in range(header + 1, len(rows) - 1):
        row, below = rows[index], rows[index + 3 :] or rows[-1:]
        labels = [i for i, cell in enumerate(row) if _is_word(cell) and not _has_words(below, i)]
        if len(labels) < 2 + 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in row):
            return index
    return max(header + 1, len(rows) - 1)


def _may_be_data(row: Sequence[str], below: Rows) -> bool:
    words = [index for index, cell in enumerate(row) if _is_word(cell)]
    return all(_has_words(below, index) for index in words) and words != [0] * len(row)


def _first_of_numbers(rows: Rows) -> int:
    counts = [sum(bool(NUMBER.fullmatch(cell)) for cell in row) for row in rows]
    return next((i for i, count in enumerate(counts) if 2 * count > max(counts)), len(rows))


def _are_names(row: Sequence[str], below: Rows, beside_a_word: bool) -> bool:
    """Whether distinct numbers are unlike those under them, as years or wavelengths are."""
    places = [index for index, cell in enumerate(row) if NUMBER.fullmatch(cell)]
    values = np.array([[_value(one[i : i + 1]) for i in places] for one in (row, *below)])
    own, rest = values[0], values[1:]
    if len(set(own)) < max(len(own), 2):
        return False
    steps = np.sign(np.diff(values))
    sorted_rows = (steps == steps[0, 0]).all(1)
    if beside_a_word and sorted_rows[0] and steps[0, 0] > 0:
        return True
    even = (np.diff(values) == own[1] - own[0]).all(1) & (len(own) > 2)
    doubtful = even[0] and own[0] in (0, 1) and own[1] == own[0] + 1
    if len(rest) >= _FEWEST_TO_JUDGE:
        low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
        like = ((rest % 1 == 0) == (own % 1 == 0)) & ~np.isnan(rest)
        if 2 * ((own < 2 * low - high) | (own > 2 * high - low) | ~like.any(0)).sum() > len(own):
            return True
        doubtful |= even[0] and own[1] > own[0] >= 10 and even.sum() == 1
        outside = 2 * ((own < low) | (own > high)).sum() > len(own)
        # A correlation matrix starts with 1, and may well fall from there.
        doubtful |= len(own) > 2 and own[0] != 1 and sorted_rows[0] and outside
        doubtful |= len(own) > 4 and steps[0, 0] > 0 and sorted_rows[0] and sorted_rows.sum() == 1
    if doubtful:
        raise DataError(
            f"The first row holds {', '.join(row[i] for i in places[:3])}, ... and may be a header "
            "or values. Give the header's row, as in --header 1, or else --header none."
        )
    return False


def _value(cells: Sequence[str]) -> float:
    with suppress(ValueError, IndexError):
        if np.isfinite(value := float(cells[0].replace(",", "."))):
            return value
    return np.nan


def _has_words(rows: Rows, column: int) -> bool:
    return any(_is_word(cell) for row in rows for cell in row[column : column + 1])


def _is_word(cell: str) -> bool:
    return cell.lower() not in MISSING and not NUMBER.fullmatch(cell)
