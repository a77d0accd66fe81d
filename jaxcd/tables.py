"""Delimited text files, as people and spreadsheets save them."""

import csv
import io
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes

from jaxcd.columns import default_names
from jaxcd.errors import DataError, listing

MAX_BYTES = 2**31

_SEPARATORS = "\t;|, "
_SAMPLE_LINES = 200
_MISSING = frozenset(
    {"", ".", "-", "?", "na", "n/a", "nan", "null", "none", "#n/a", "#null!", "<na>"}
)
_NUMBER = re.compile(r"[-+\u2212]?[\d.,]*\d[.,]?(e[-+]?\d+)?", re.IGNORECASE)
_ID = re.compile(
    r"((row|case|subject|participant|respondent|record|person)[ _.]?)?(id|no|nr|number)"
    r"|row|case|index|obs|subject|participant|respondent",
    re.IGNORECASE,
)


def read_text(path: Path) -> str:
    """The text of a file, in whatever encoding it was saved."""
    if path.stat().st_size > MAX_BYTES:
        raise DataError(f"{path} is larger than 2 GB. Give its covariance matrix instead.")
    match = from_bytes(path.read_bytes()).best()
    if match is None:
        raise DataError(f"{path} is not a text file. Save it as CSV.")
    return str(match).lstrip("\ufeff")


def read_cells(path: Path) -> pd.DataFrame:
    """A table with its header as column names, and without titles or empty rows and columns.

    A column of plain numbers is numeric, and any other holds strings.
    """
    lines = read_text(path).splitlines()
    numbered = [number for number, line in enumerate(lines) if line.strip(_SEPARATORS + '"')]
    if not numbered:
        raise DataError(f"{path} is empty.")
    sample = [lines[number] for number in numbered[:_SAMPLE_LINES]]
    separator = max(_SEPARATORS, key=lambda candidate: _regularity(sample, candidate))
    rows = _split(sample, separator)
    start, has_header = _find_header(rows)
    header = rows[start] if has_header else []
    body = numbered[start + has_header :]
    if not body:
        raise DataError(f"{path} has a header and no rows.")
    width = max(map(len, rows[start:]))
    # R writes no heading over its row names.
    if has_header and len(header) == width - 1 and all(row[-1] for row in rows[start + 1 :][-1:]):
        widths = {len(row) for row in rows[start + 1 :]}
        header = ["", *header] if widths == {width} or len(body) == len(header) else header

    kept = (lines[number].strip() if separator == " " else lines[number] for number in body)
    try:
        frame = pd.read_csv(
            io.BytesIO("\n".join(kept).encode()),
            sep=r"\s+" if separator == " " else separator,
            names=range(width),
            skipinitialspace=True,
            low_memory=False,
            keep_default_na=False,
            na_values=["", "NA"],
        )
    except pd.errors.ParserError as error:
        raise DataError(f"The rows of {path} do not line up: {str(error).strip()}") from None
    if has_header:
        frame.columns = [*header, *[""] * (width - len(header))]
    empty = frame.isna().all().to_numpy() & (frame.columns == "" if has_header else True)
    frame = frame.loc[:, ~empty]
    return frame if has_header else frame.set_axis(default_names(frame.shape[1]), axis=1)


def read_table(path: Path, *, decimal: str | None = None) -> pd.DataFrame:
    """Like ``read_cells``, with decimal commas and the usual marks for a missing cell read."""
    frame = read_cells(path)
    text = {
        index: column.astype("string").str.strip().str.replace("\u2212", "-")
        for index, (_, column) in enumerate(frame.items())
        if column.dtype.kind == "O"
    }
    text = {index: cells.mask(cells.str.lower().isin(_MISSING)) for index, cells in text.items()}
    numeric = [i for i, cells in text.items() if cells.dropna().str.fullmatch(_NUMBER).all()]
    commas = [text[index][text[index].str.contains(",", na=False)] for index in numeric]
    if decimal is None and any(map(len, commas)):
        found = pd.concat(commas)
        if found.str.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?").all():
            raise DataError(
                f"{found.iloc[0]!r} in {path} may have a decimal comma or a thousands separator. "
                "Say which mark is the decimal one: --decimal , or --decimal ."
            )
        decimal = ","
    if decimal == ",":
        _refuse_points(frame, path)
    for index, cells in text.items():
        if index in numeric:
            if decimal == ",":
                cells = cells.str.replace(r"\.(?=\d{3}[.,])", "", regex=True).str.replace(",", ".")
            else:
                cells = cells.str.replace(r",(?=\d{3}(?!\d))", "", regex=True)
        elif cells.dropna().str.lower().isin(("true", "false")).all():
            cells = cells.str.lower().map({"true": 1.0, "false": 0.0})
        frame.isetitem(index, cells.astype(object).where(cells.notna(), np.nan))
    return frame


def label_columns(frame: pd.DataFrame) -> list[str]:
    """The columns that label or count the rows, and so are not variables."""
    labels = []
    for index, (name, column) in enumerate(frame.items()):
        whole = column.dtype.kind in "iu"
        counter = whole and len(column) > 10 and (column.diff().iloc[1:] == 1).all()
        named = _ID.fullmatch(name) or (index == 0 and name in ("", "Unnamed: 0", "...1"))
        if counter or (named and (column.dtype.kind != "f" or (column.dropna() % 1 == 0).all())):
            labels.append(name)
    return labels


def as_matrix(frame: pd.DataFrame) -> pd.DataFrame:
    """A square matrix from a file that may label its rows and may give only one triangle."""
    if frame.shape[1] == len(frame) + 1:
        labels = frame.iloc[:, 0].astype(str)
        frame = frame.iloc[:, 1:].set_axis(labels)
        if frame.columns.tolist() == default_names(len(frame) + 1)[1:]:
            frame = frame.set_axis(labels, axis=1)
        if set(labels) == set(frame.columns) and labels.is_unique:
            frame = frame.loc[frame.columns]
    if frame.shape[0] != frame.shape[1]:
        return frame
    return frame.where(frame.notna(), frame.to_numpy().T)


def _split(lines: list[str], separator: str) -> list[list[str]]:
    rows = (
        next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
        for line in (line[: csv.field_size_limit()] for line in lines)
    )
    return [[cell.strip() for cell in row] for row in rows]


def _regularity(lines: list[str], separator: str) -> tuple[bool, int]:
    """How well a separator explains the lines: whether it splits them, and into how few scraps."""
    rows = _split(lines, separator)
    splits = 2 * sum(len(row) > 1 for row in rows) > len(rows)
    clean = sum(all(_is_value(cell) for cell in row[1:]) for row in rows if len(row) > 1)
    # A mark that splits most lines is the separator, unless another leaves only numbers.
    return splits, int(
        2 * clean > len(rows) and separator != " " and not _has_rival(lines, separator)
    )


def _has_rival(lines: list[str], separator: str) -> bool:
    return separator == "," and 2 * sum(";" in line or "\t" in line for line in lines) > len(lines)


def _is_value(cell: str) -> bool:
    return cell.lower() in _MISSING or bool(_NUMBER.fullmatch(cell))


def _find_header(rows: list[list[str]]) -> tuple[int, bool]:
    """The first row of the table itself, and whether it holds names."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = Counter(filled).most_common(1)[0][0]
    mostly_values = [
        2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in row) >= count and count >= min(usual, 2)
        for row, count in zip(rows, filled, strict=True)
    ]
    first = mostly_values.index(True) if any(mostly_values) else len(rows)
    above = [index for index in range(first) if 2 * filled[index] > max(filled)]
    if not above:
        return first, not all(map(_is_value, rows[first][1:])) or rows[first][0] == ""
    return max(
        above,
        key=lambda index: (
            len(rows[index]) >= max(map(len, rows[first:] or rows)) - 1
            and len(rows[index]) <= max(map(len, rows[first:] or rows)),
            filled[index],
        ),
    ), True


def _refuse_points(frame: pd.DataFrame, path: Path) -> None:
    floats = frame.select_dtypes(float)
    if (mixed := (floats.fillna(0) % 1 != 0).any()).any():
        raise DataError(
            f"{path} has decimal commas, but points in column {listing(floats.columns[mixed])}. "
            "Save it with one decimal mark and no thousands separator."
        )
