"""The cells of a table, from each kind of file."""

import io
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from jaxcd import delimited
from jaxcd.columns import as_frame
from jaxcd.errors import DataError, check_choice, listing

_WORKBOOKS = (".xlsx", ".xlsm", ".xls")
# Numbers are wanted, and not their labels. Values that the file declares missing are missing.
_TYPED: dict[str, Callable[[Path], pd.DataFrame]] = {
    ".sav": partial(pd.read_spss, convert_categoricals=False),
    ".zsav": partial(pd.read_spss, convert_categoricals=False),
    ".dta": partial(pd.read_stata, convert_categoricals=False),
    ".parquet": pd.read_parquet,
}


def read(
    path: Path, *, encoding: str = "utf-8", sheet: str | None = None, triangle: bool = False
) -> pd.DataFrame:
    """Read a file as its suffix says. Any other suffix means delimited text."""
    suffix = path.suffix.lower()
    if suffix not in (*_WORKBOOKS, *_TYPED):
        with delimited.opened(path, encoding) as stream:
            return delimited.read_cells(stream, path, triangle=triangle)
    delimited.check_size(path)
    try:
        if suffix in _TYPED:
            frame = as_frame(_TYPED[suffix](path))
        else:
            sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False)
    # Each library has its own errors for a damaged file.
    except Exception as error:
        raise DataError(f"{path} cannot be read as a {suffix} file: {error}") from error
    if suffix in _WORKBOOKS:
        text = _chosen(sheets, sheet, path).to_csv(sep="\t", header=False, index=False)
        return delimited.read_cells(io.StringIO(text, None), path, triangle=triangle)
    if frame.empty:
        raise DataError(f"{path} is empty.")
    return frame


def _chosen(sheets: dict[str, pd.DataFrame], name: str | None, path: Path) -> pd.DataFrame:
    if name is not None:
        check_choice("--sheet", name, list(sheets))
        return sheets[name]
    filled = [name for name, cells in sheets.items() if cells.size] or list(sheets)[:1]
    if len(filled) > 1:
        raise DataError(f"{path} has the sheets {listing(filled)}. Choose one with --sheet.")
    return sheets[filled[0]]
