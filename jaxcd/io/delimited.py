"""The cells of delimited text, a block of lines at a time."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, takewhile, zip_longest
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxcd.data.columns import MAX_VARIABLES, default_names
from jaxcd.errors import DataError
from jaxcd.io import files, header
from jaxcd.runtime import workers

_SAMPLE_ROWS = 200
_COMMENT = re.compile("# (?!of )", re.IGNORECASE)
_BLOCK_CHARACTERS = _LONGEST_LINE = 2**23
# A file may hold many more columns than are chosen from it.
_MOST_COLUMNS = 50 * MAX_VARIABLES


class Dialect(NamedTuple):
    """What the user says of a file. ``header`` counts lines from 1, and is 0 for none."""

    separator: str | None = None
    header: int | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    #: Whether rows may differ in length.
    triangle: bool = False


def read_cells(stream: IO[str], path: Path, dialect: Dialect) -> pd.DataFrame:
    """A table indexed by line, without titles. A column holds plain numbers, or else strings.

    ``attrs["points"]`` names the columns whose numbers were written with a point.
    """
    lines = _lines(stream, path)
    head = list(islice(lines, _SAMPLE_ROWS + (dialect.header or 0)))
    # NumPy writes its header as a comment, but "# of visits" is a name.
    comments = list(takewhile(_COMMENT.match, head))
    head[: len(comments)] = (line[2:] for line in comments)
    mark = dialect.separator or header.separator(head)
    sample = list(_rows(head, lines, mark, 0))
    numbers = [number for number, _ in sample if number >= (dialect.header or 0)]
    if not (rows := [cells for _, cells in sample[len(sample) - len(numbers) :]]):
        raise DataError(f"{path} is empty{' from its header on' * bool(sample)}.")
    top = header.find(rows) if dialect.header is None else 0 if dialect.header else None
    first = 0 if dialect.header == 0 else header.first_of_data(rows, top)
    names = [] if top is None else header.names(rows[:first], top)
    if not (body := rows[first:]):
        raise DataError(f"{path} has a header and no rows.")
    if dialect.triangle and len(body[0]) > len(body[-1]):
        raise DataError(f"The rows of {path} grow shorter. Give its lower triangle, or all of it.")
    width = len(body[-1]) if dialect.triangle else Counter(map(len, body)).most_common(1)[0][0]
    if len(names) == width - 1 and any(row[-1] for row in body if len(row) == width):
        names = ["", *names]  # R writes no heading over its row names.
    width = max(width, len(names)) if dialect.triangle or any(names[width:]) else width
    if width > _MOST_COLUMNS:
        raise DataError(f"{path} has {width:,} columns, and the limit is {_MOST_COLUMNS:,}.")

    def blocks(done: int) -> Iterator[tuple]:
        rest, length = chain(head[done:], lines), 1 + _BLOCK_CHARACTERS // max(map(len, head))
        while block := list(islice(rest, length)):
            yield _split(block, mark, width, done) or _split_slowly(
                list(_rows(block, rest, mark, done)), width, dialect.triangle
            )
            done += len(block)

    def converted(block: tuple) -> pd.DataFrame:
        typed = {place: _typed(cells, place, points) for place, cells in enumerate(block[1])}
        return pd.DataFrame(typed, block[0]).dropna(how="all")

    points: set[int] = set()
    frame = pd.concat(workers.pipelined(converted, blocks(numbers[first] - 1)))
    frame.columns = [*names, *[""] * width][:width]
    if frame.empty:
        raise DataError(f"{path} has no values.")
    if not (used := frame.notna().any().to_numpy() | (frame.columns != "")).all():
        frame = frame.loc[:, used]
    frame.columns = frame.columns if names else default_names(frame.shape[1])
    frame.attrs["points"] = list(frame.columns[np.isin(np.flatnonzero(used), list(points))])
    if first > (0 if top is None else top + 1):
        above = "titles, so the columns have no names" if top is None else "the header"
        frame.attrs["note"] = f"The rows above row {numbers[first]} were taken as {above}."
    return frame


def _lines(stream: IO[str], path: Path) -> Iterator[str]:
    """Bounded in all and each, since a small compressed file can hold any amount."""
    size = 0
    while line := stream.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            raise DataError(f"{path} has a line of over 8 MB, and so is no table.")
        files.check_size(path, size := size + len(line))
        yield line.strip(" \n\ufeff") + "\n"


def _rows(block: list[str], rest: Iterator[str], mark: str, done: int) -> Iterator[tuple]:
    """Each row that is not empty, with its line. An open quote extends the block."""

    def lines() -> Iterator[str]:
        yield from block.copy()
        for line in rest:
            block.append(line)
            yield line
        raise csv.Error

    reader = csv.reader(lines(), delimiter=mark, skipinitialspace=True)
    while (start := reader.line_num) < len(block):
        try:
            cells = list(map(str.strip, next(reader)))
        except csv.Error:
            raise DataError(f"Line {done + start + 1} opens a quote and never closes it.") from None
        if any(cells):
            yield done + start + 1, cells


def _split(block: list[str], mark: str, width: int, done: int) -> tuple | None:
    """The lines and the columns, if each line is one whole row."""
    names = list(map(str, range(width)))
    if mark != " " and not block[-1].count('"') % 2:
        with suppress(pa.ArrowInvalid):
            table = pyarrow.csv.read_csv(
                pa.py_buffer(text := "".join(block).encode()),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(text) + 1, column_names=names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=mark, newlines_in_values=True, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
            if len(table) == len(block) and not (b'"' in text and b' "' in text):
                return done + 1 + np.arange(len(block)), table.columns
    return None


def _split_slowly(rows: list[tuple], width: int, triangle: bool) -> tuple:
    for number, cells in rows:
        if any(cells[width:]) or (len(cells) < width and not triangle):
            raise DataError(
                f"Line {number} has {len(cells)} cells, and the table has {width} columns. Correct "
                "or delete it, or give --separator. If the file is a matrix, give --num-samples."
            )
    columns = zip_longest([""] * width, *(cells[:width] for _, cells in rows), fillvalue="")
    return np.array([row[0] for row in rows], int), [pa.array(cells)[1:] for cells in columns]


def _typed(cells: pa.Array, place: int, points: set[int]) -> np.ndarray:
    """Floats if all cells are plain numbers, and otherwise strings."""
    for trim in (False, True):
        if trim:
            cells = pc.utf8_trim_whitespace(cells)
            cells = pc.if_else(pc.is_in(cells, pa.array(["", "NA"])), None, cells)
        # Arrow is slow to reject a whole column.
        with suppress(pa.ArrowInvalid):
            pc.cast(cells[:_SAMPLE_ROWS], pa.float64())
            values = pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)
            if place not in points and pc.any(pc.match_substring(cells, ".")).as_py():
                points.add(place)
            return values
    return cells.to_numpy(zero_copy_only=False)
