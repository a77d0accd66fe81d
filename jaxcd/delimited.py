"""The layout of a delimited text file: its separator, its header and its rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

import pandas as pd

from jaxcd.columns import MAX_VARIABLES, default_names
from jaxcd.errors import DataError

MAX_BYTES = 2**31
# Without flags, so that pandas can leave whole columns to Arrow.
NUMBER = re.compile("[-+\u2212]?" + r"[\d.,]*\d[.,]?([eE][-+]?\d+)?")
MISSING = frozenset(["", ".", "-", "?", "na", "n/a", "nan", "null", "none", "#n/a", "#null!"])

# A file that has several of these uses the later ones inside its cells.
_SEPARATORS = "\t;|, "
_SAMPLE_ROWS = 200
_BLOCK_CHARACTERS = 2**23
_THREADS = 4
# A file may hold many more columns than are chosen from it.
_MOST_COLUMNS = 50 * MAX_VARIABLES


class _Row(NamedTuple):
    number: int
    text: str
    #: Empty if the row has the expected width, since splitting a million rows is slow.
    cells: list[str]


def check_size(path: Path) -> None:
    """Raise if a file is too large to read."""
    if path.stat().st_size > MAX_BYTES:
        raise DataError(f"{path} is larger than 2 GB. Give its covariance matrix instead.")


@contextmanager
def opened(path: Path, encoding: str) -> Iterator[TextIO]:
    """A text file."""
    check_size(path)
    try:
        with path.open(encoding=encoding) as stream:
            yield stream
    except UnicodeError:
        raise DataError(
            f"{path} is not {encoding} text. Save it as 'CSV UTF-8', or name its encoding: "
            "--encoding cp1252 for Windows, or --encoding utf-16 for 'Unicode text'."
        ) from None


def read_text(path: Path, encoding: str = "utf-8") -> str:
    """The text of a file, without a byte-order mark."""
    with opened(path, encoding) as stream:
        return stream.read().lstrip("\ufeff")


def read_cells(stream: TextIO, path: Path, *, triangle: bool = False) -> pd.DataFrame:
    """A table with its header as column names, and without titles or empty rows and columns.

    A column of plain numbers is numeric, and any other holds strings. Rows may differ in
    length only in a ``triangle``.
    """
    lines = (line.strip(" \n\ufeff") for line in stream)
    head: list[str] = []
    separator = _separator(_kept(lines, head))
    rows = _rows(chain(head.copy(), _kept(lines, head)), separator)
    sample = [list(map(str.strip, row.cells)) for row in islice(rows, _SAMPLE_ROWS)]
    if not sample:
        raise DataError(f"{path} is empty.")
    lengths = Counter(map(len, reversed(sample)))
    width = len(sample[-1]) if triangle else lengths.most_common(1)[0][0]
    if width > _MOST_COLUMNS:
        raise DataError(f"{path} has {width:,} columns, and the limit is {_MOST_COLUMNS:,}.")
    start, has_header = _find_header(sample, width)
    header = sample[start] if has_header else []
    if len(header) == width - 1 and any(
        row[-1] for row in sample[start + 1 :] if len(row) == width
    ):
        header = ["", *header]  # R writes no heading over its row names.
    width = max(width, len(header)) if triangle else width

    def checked(row: _Row) -> str:
        if any(map(str.strip, row.cells[width:])) or (0 < len(row.cells) < width and not triangle):
            raise DataError(
                f"Line {row.number} of {path} has {len(row.cells)} cells, and most have {width}. "
                "Correct or delete it. If the file is a matrix, give --num-samples."
            )
        return row.text

    body = islice(_rows(chain(head, lines), separator, width), start + has_header, None)
    length = max(_SAMPLE_ROWS, _BLOCK_CHARACTERS // max(map(len, head)))
    if not (blocks := list(_parsed(map(checked, body), length, separator, width))):
        raise DataError(f"{path} has a header and no rows.")
    frame = pd.concat(blocks, ignore_index=True).set_axis([*header, *[""] * width][:width], axis=1)
    if not (used := frame.notna().any().to_numpy() | (frame.columns != "")).all():
        frame = frame.loc[:, used]
    return frame if has_header else frame.set_axis(default_names(frame.shape[1]), axis=1)


def _kept(lines: Iterable[str], store: list[str]) -> Iterator[str]:
    """The lines, each stored as it is read, since a pipe cannot be read again."""
    for line in lines:
        store.append(line)
        yield line


def _parsed(rows: Iterator[str], length: int, separator: str, width: int) -> Iterator[pd.DataFrame]:
    """Blocks of rows, parsed a few at a time so that the whole text is never in memory."""

    def parse(block: list[str]) -> pd.DataFrame:
        text = "\n".join([separator.join(map(str, range(width))), *block]).encode()
        read = partial(
            pd.read_csv,
            sep=separator,
            usecols=range(width),
            index_col=False,
            skipinitialspace=True,
            low_memory=False,
            keep_default_na=False,
            na_values=["", "NA"],
        )
        frame = read(io.BytesIO(text))
        # 2.000 may be two thousand, which only its text can show.
        whole = [name for name, cells in frame.select_dtypes(float).items() if _is_whole(cells)]
        return (
            read(io.BytesIO(text), dtype=dict.fromkeys(whole, str))
            if whole and b".000" in text
            else frame
        )

    with ThreadPoolExecutor(_THREADS) as pool:
        jobs = []
        while block := list(islice(rows, length)):
            jobs.append(pool.submit(parse, block))
            if len(jobs) > _THREADS:
                yield jobs.pop(0).result()
        yield from (job.result() for job in jobs)


def _separator(lines: Iterable[str]) -> str:
    """The first candidate that stands, outside quotes, on most lines."""
    sample = islice(filter(str.strip, lines), _SAMPLE_ROWS)
    bare = [re.sub(r'"[^"]*"', "q", line) for line in sample]
    common = (mark for mark in _SEPARATORS if 2 * sum(mark in line for line in bare) > len(bare))
    return next(common, ";")


def _rows(lines: Iterator[str], separator: str, width: int = 0) -> Iterator[_Row]:
    """The rows that are not empty. A quoted cell may run over several lines."""
    number, blank = 0, f'{separator} \t\xa0"'
    for line in lines:
        number += 1
        outside = line.split('"')
        plain = separator != " " and len(outside) % 2 and line.strip(blank).strip()
        if plain and sum(part.count(separator) for part in outside[::2]) == width - 1:
            yield _Row(number, line, [])
            continue
        taken = [line]
        # The extra line is read only by a quote that is still open at the end.
        source = chain([line], _kept(chain(lines, ["\0"]), taken))
        try:
            cells = next(csv.reader(source, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            taken.append("\0")
        if taken[1:][-1:] == ["\0"]:
            raise DataError(f"Line {number} opens a quote that is never closed.")
        if any(map(str.strip, cells)):
            yield _Row(number, "\n".join(taken), cells)
        number += len(taken) - 1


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


def _is_whole(cells: pd.Series) -> bool:
    values = cells.to_numpy()
    return bool(((values == values.round()) | pd.isna(values)).all())


def _is_word(cell: str) -> bool:
    return cell.lower() not in MISSING and not NUMBER.fullmatch(cell)
