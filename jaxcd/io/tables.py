"""From the cells of a file to a table of variables."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from jaxcd.data.columns import default_names
from jaxcd.errors import DataError, listing
from jaxcd.io import formats
from jaxcd.io.delimited import Dialect
from jaxcd.io.header import MISSING

_FOOT_ROWS = 4
# A number with one decimal mark at most, which a list of choices such as 1,2,3 is not.
_FIGURE = r"[-+]?((\d+|\d{1,3}([.,]\d{3})+)([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?"
_SUMMARY = re.compile(r"((grand|sub) ?)?totals?:?|sums?:?|means?:?|average:?", re.IGNORECASE)


def read_table(path: Path, dialect: Dialect) -> pd.DataFrame:
    """A file's table, with decimal commas and the usual marks for a missing cell read."""
    frame = formats.read(path, dialect)
    text = {
        index: column.astype("string[pyarrow]").str.strip().str.replace("\u2212", "-")
        for index, (_, column) in enumerate(frame.items())
        if column.dtype.kind == "O" and not isinstance(column.dtype, pd.CategoricalDtype)
    }
    blanked = {index: cells.mask(cells.str.lower().isin(MISSING)) for index, cells in text.items()}
    numeric = [i for i, cells in blanked.items() if cells.str.fullmatch(_FIGURE).all()]
    # Among words, "none" and "-" are answers, and a typed file has its own mark for a gap.
    gaps = MISSING - {"none", "-"} if "points" in frame.attrs else {""}
    text = {
        index: blanked[index] if index in numeric else cells.mask(cells.str.lower().isin(gaps))
        for index, cells in text.items()
    }
    decimal = dialect.decimal or _decimal_mark((text[index] for index in numeric), path)
    points = frame.attrs.pop("points", [])
    for index, cells in text.items():
        if index in numeric:
            cells = _without_thousands(cells, decimal)
            if decimal == ",":
                if cells.str.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}").any():
                    points.append(cells.name)
                cells = cells.str.replace(",", ".")
            with suppress(ValueError):
                frame.isetitem(index, cells.astype("float64[pyarrow]").astype(float))
                continue
        elif cells.dropna().str.lower().isin(("true", "false")).all():
            cells = cells.str.lower().map({"true": 1.0, "false": 0.0})
        frame.isetitem(index, cells.astype(object).where(cells.notna(), np.nan))
    if decimal == "," and points:
        raise DataError(
            f"{path} has decimal commas, but points in column {listing(dict.fromkeys(points))}. "
            "Save it with one decimal mark and no thousands separator. If the commas part a list "
            "of choices, give --decimal ."
        )
    if not dialect.triangle:
        _refuse_summary(frame, path)
    return frame


def without_codes(frame: pd.DataFrame, codes: Sequence[str]) -> pd.DataFrame:
    """Make the declared codes missing."""
    values = pd.to_numeric(pd.Series(codes, dtype=object), errors="coerce").dropna().tolist()

    def cleaned(column: pd.Series) -> pd.Series:
        coded = column.isin(values)
        if column.dtype.kind == "O":
            words = column.astype("string")
            coded = words.isin(codes) | pd.to_numeric(words, errors="coerce").isin(values)
        return column.mask(coded) if coded.any() else column

    if not (codes and frame.size):
        return frame
    return pd.concat([cleaned(column) for _, column in frame.items()], axis=1)


def as_matrix(frame: pd.DataFrame) -> pd.DataFrame:
    """A square matrix from a file that may label its rows and may give only one triangle."""
    if frame.shape[1] == len(frame) + 1:
        labels = frame.iloc[:, 0].astype(str).str.removesuffix(".0")
        frame = frame.iloc[:, 1:].set_axis(labels)
        if frame.columns.tolist() == default_names(len(frame) + 1)[1:]:
            frame = frame.set_axis(labels, axis=1)
        if set(labels) == set(frame.columns) and labels.is_unique:
            frame = frame.loc[frame.columns]
    if frame.shape[0] != frame.shape[1]:
        return frame
    return frame.where(frame.notna(), frame.to_numpy().T)


def _refuse_summary(frame: pd.DataFrame, path: Path) -> None:
    """Raise if a row at the foot holds totals or means, which would count as an observation."""
    cells = (next(iter(row.dropna()), None) for _, row in frame.iloc[-_FOOT_ROWS:].iterrows())
    labels = (cell for cell in cells if isinstance(cell, str) and _SUMMARY.fullmatch(cell))
    label = next((cell for cell in labels if (frame == cell).to_numpy().sum() == 1), None)
    numeric = [c for _, c in frame.items() if c.dtype.kind in "iuf" and pd.notna(c.iloc[-1])]
    above, last = np.array([[c.iloc[:-1].sum() for c in numeric], [c.iloc[-1] for c in numeric]])
    adds_up = len(frame) > 11 and len(last) > 1 and np.allclose(above, last, rtol=1e-3)
    if label or (adds_up and last.any()):
        raise DataError(f"{path} ends with a summary row ({label or 'column sums'}). Delete it.")


def _decimal_mark(columns: Iterable[pd.Series], path: Path) -> str:
    """A comma if some number has one that cannot separate thousands."""
    doubtful, settled = None, False
    for cells in columns:
        found = cells[cells.str.contains(",", regex=False, na=False)]
        if not found.str.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?").all():
            return ","
        doubtful = doubtful or next(iter(found), None)
        settled |= found.str.contains(r",.*[.,]").any()
    if doubtful and not settled:
        raise DataError(
            f"{doubtful!r} in {path} may have a decimal comma or a thousands separator. "
            "Say which mark is the decimal one: --decimal , or --decimal ."
        )
    return "."


def _without_thousands(cells: pd.Series, decimal: str) -> pd.Series:
    """Take out thousands separators. Beside decimal commas, 1.234 alone is too doubtful."""
    separator = "," if decimal == "." else "."
    if not cells.str.contains(separator, regex=False).any():
        return cells
    rest = r"(,\d{3})+(\.\d*)?" if decimal == "." else r"((\.\d{3})+,\d*|(\.\d{3}){2,})"
    grouped = cells.str.fullmatch(r"[-+]?\d{1,3}" + rest, na=False)
    return cells.mask(grouped, cells.str.replace(separator, ""))
