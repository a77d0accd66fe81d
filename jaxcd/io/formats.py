"""The cells of a table, from each kind of file."""

import io
import warnings
from collections.abc import Callable
from functools import partial
from itertools import compress
from pathlib import Path

import pandas as pd

from jaxcd.data.columns import as_frame
from jaxcd.errors import DataError, check_choice, listing
from jaxcd.io import delimited, files
from jaxcd.io.delimited import Dialect

_WORKBOOKS = (".xlsx", ".xlsm", ".xls")
# Numbers are wanted, and not their labels. Values that the file declares missing are missing.
_TYPED: dict[str, Callable[[Path], pd.DataFrame]] = {
    ".sav": partial(pd.read_spss, convert_categoricals=False),
    ".zsav": partial(pd.read_spss, convert_categoricals=False),
    ".dta": partial(pd.read_stata, convert_categoricals=False),
    ".parquet": pd.read_parquet,
}


def read(path: Path, dialect: Dialect) -> pd.DataFrame:
    """Read a file as its suffix says. Any other suffix means delimited text."""
    suffix = path.suffix.lower()
    if suffix not in (*_WORKBOOKS, *_TYPED):
        with files.opened(path, dialect.encoding) as stream:
            return delimited.read_cells(stream, path, dialect)
    try:
        files.check_size(path)
        frame = as_frame(_TYPED[suffix](path)) if suffix in _TYPED else _sheet(path, dialect.sheet)
    except (DataError, FileNotFoundError, MemoryError):
        raise
    # Each library has its own errors for a damaged file.
    except Exception as error:
        raise DataError(f"{path} cannot be read as a {suffix} file: {error}") from error
    if frame.empty:
        raise DataError(f"{path} is empty.")
    if suffix in _TYPED:
        return frame.set_axis(range(1, len(frame) + 1))
    text = frame.replace(r"\s+", " ", regex=True).to_csv(sep="\t", header=False, index=False)
    return delimited.read_cells(io.StringIO(text, None), path, dialect._replace(separator="\t"))


def _sheet(path: Path, name: str | None) -> pd.DataFrame:
    """The named sheet, or the only one that is visible and holds numbers."""
    # openpyxl warns of every style and extension that it does not keep.
    with warnings.catch_warnings(action="ignore"), pd.ExcelFile(path) as book:
        cells = partial(book.parse, header=None, dtype=object, na_filter=False)
        if name is not None:
            check_choice("--sheet", name, book.sheet_names)
            return cells(name)
        if book.engine == "xlrd":
            shown = [sheet.name for sheet in book.book.sheets() if not sheet.visibility]
        else:
            shown = [one.title for one in book.book.worksheets if one.sheet_state == "visible"]
        filled = {name: table for name, table in cells(shown).items() if table.size}
    # A sheet of notes has no two numbers in a row.
    numeric = (table.head(100).map(pd.api.types.is_number).sum(axis=1) for table in filled.values())
    filled = dict(compress(filled.items(), (counts.max() > 1 for counts in numeric))) or filled
    if len(filled) > 1:
        raise DataError(f"{path} has the sheets {listing(filled)}. Choose one with --sheet.")
    return next(iter(filled.values()), pd.DataFrame())
