"""The layout of a delimited text file: its separator, its header and its rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from jaxcd.columns import default_names
from jaxcd.errors import DataError

MAX_BYTES = 2**31
NUMBER = re.compile(r"[-+\u2212]?[\d.,]*\d[.,]?(e[-+]?\d+)?", re.IGNORECASE)
MISSING = frozenset(["", ".", "-", "?", "na", "n/a", "nan", "null", "none", "#n/a", "#null!"])

# A file that has several of these uses the later ones inside its cells.
_SEPARATORS = "\t;|, "
_SAMPLE_ROWS = 200


class _Row(NamedTuple):
    cells: list[str]
    lines: range


def read_text(path: Path, encoding: str = "utf-8") -> str:
    """The text of a file, without a byte-order mark."""
    if path.stat().st_size > MAX_BYTES:
        raise DataError(f"{path} is larger than 2 GB. Give its covariance matrix instead.")
    try:
        return path.read_text(encoding).lstrip("\ufeff")
    except (UnicodeError, LookupError):
        raise DataError(
            f"{path} is not {encoding} text. Save it as 'CSV UTF-8', or name its encoding: "
            "--encoding cp1252 for Windows, or --encoding utf-16 for 'Unicode text'."
        ) from None


def read_cells(path: Path, *, encoding: str = "utf-8", triangle: bool = False) -> pd.DataFrame:
    """A table with its header as column names, and without titles or empty rows and columns.

    A column of plain numbers is numeric, and any other holds strings. Rows may differ in
    length only in a ``triangle``.
    """
    lines = read_text(path, encoding).split("\n")
    separator = _separator(lines)
    sample = [list(map(str.strip, r.cells)) for r in islice(_rows(lines, separator), _SAMPLE_ROWS)]
    if not sample:
        raise DataError(f"{path} is empty.")
    lengths = Counter(map(len, reversed(sample)))
    width = len(sample[-1]) if triangle else lengths.most_common(1)[0][0]
    start, has_header = _find_header(sample, width)
    header = sample[start] if has_header else []
    if len(header) == width - 1 and any(
        row[-1] for row in sample[start + 1 :] if len(row) == width
    ):
        header = ["", *header]  # R writes no heading over its row names.
    width = max(width, len(header)) if triangle else width

    body, span = [], range(0)
    for cells, span in islice(_rows(lines, separator), start + has_header, None):
        if any(map(str.strip, cells[width:])) or (len(cells) < width and not triangle):
            raise DataError(
                f"Line {span.start + 1} of {path} has {len(cells)} cells, and most have {width}. "
                "Correct or delete it. If the file is a matrix, give --num-samples."
            )
        body += [lines[number].strip(" ") for number in span]
    if len(span) > 1 and span.stop == len(lines) and lines[span.start].count('"') % 2:
        raise DataError(f"Line {span.start + 1} of {path} opens a quote that is never closed.")
    if not body:
        raise DataError(f"{path} has a header and no rows.")
    frame = pd.read_csv(
        io.BytesIO("\n".join([separator.join(map(str, range(width))), *body]).encode()),
        sep=separator,
        usecols=range(width),
        index_col=False,
        skipinitialspace=True,
        low_memory=False,
        keep_default_na=False,
        na_values=["", "NA"],
    )
    frame.columns = [*header, *[""] * width][:width]
    frame = frame.loc[:, frame.notna().any().to_numpy() | (frame.columns != "")]
    return frame if has_header else frame.set_axis(default_names(frame.shape[1]), axis=1)


def _separator(lines: list[str]) -> str:
    """The first candidate that stands, outside quotes, on most lines."""
    sample = islice(filter(str.strip, lines), _SAMPLE_ROWS)
    bare = [re.sub(r'"[^"]*"', "q", line.strip(" ")) for line in sample]
    common = (mark for mark in _SEPARATORS if 2 * sum(mark in line for line in bare) > len(bare))
    return next(common, ";")


def _rows(lines: list[str], separator: str) -> Iterator[_Row]:
    """The rows that are not empty. A quoted cell may run over several lines."""
    trimmed = (line.strip(" ") for line in lines)
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True)
    first = 0
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield _Row(cells, range(first, reader.line_num))
            first = reader.line_num
    except csv.Error:
        raise DataError(
            f"Line {first + 1} has a cell without end. Look for a stray quote."
        ) from None


def _find_header(rows: list[list[str]], width: int) -> tuple[int, bool]:
    """The first row of the table itself, below any titles, and whether it holds names."""
    filled = [sum(map(bool, row)) for row in rows]
    numbers = [sum(bool(NUMBER.fullmatch(cell)) for cell in row) for row in rows]
    plenty = max(numbers)
    first = next((i for i, count in enumerate(numbers) if 2 * count > plenty), len(rows))
    fitting = [i for i in range(first) if not any(rows[i][width:]) and numbers[i] < filled[i]]
    fullest = max(fitting, key=filled.__getitem__, default=None)
    if fullest is not None and 2 * filled[fullest] > max(filled[first:], default=0):
        return fullest, True
    if first == len(rows):
        return 0, True

    row, below = rows[first], rows[first + 1 :]
    words = [i for i, cell in enumerate(row) if _is_word(cell)]
    if any(not any(_is_word(cell) for other in below for cell in other[i : i + 1]) for i in words):
        return first, True
    counted = [cell for cell in row if cell]
    if len(counted) > 2 and counted in (
        [str(number) for number in range(low, low + len(counted))] for low in (0, 1)
    ):
        raise DataError(
            f"The first row counts {', '.join(counted[:3])}, ... and may be names or values. "
            "Give the columns names that are not numbers."
        )
    # Rows with few numbers may stand above, as in a triangle, and they are data too.
    while first and numbers[first - 1] and filled[first - 1] - numbers[first - 1] <= len(words):
        first -= 1
    return first, False


def _is_word(cell: str) -> bool:
    return cell.lower() not in MISSING and not NUMBER.fullmatch(cell)
