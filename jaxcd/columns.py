"""From a user's table to a matrix of numbers."""

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.special import ndtri

from jaxcd.errors import DataError, check_distinct, listing

MAX_VARIABLES = 1000


def default_names(count: int) -> list[str]:
    """The names of columns that have none."""
    return [f"x{number}" for number in range(1, count + 1)]


def as_frame(data: pd.DataFrame | ArrayLike) -> pd.DataFrame:
    """A DataFrame whose column names are strings."""
    if isinstance(data, pd.DataFrame):
        return data.set_axis([str(name) for name in data.columns], axis=1)
    if np.ndim(data) != 2:
        raise DataError(
            f"The data are a {type(data).__name__} with {np.ndim(data)} dimensions; give a "
            "DataFrame or a 2-D array, with a column for each variable."
        )
    frame = pd.DataFrame(data if np.ma.isMaskedArray(data) else np.asarray(data))
    return frame.set_axis(default_names(frame.shape[1]), axis=1)


def numbers(frame: pd.DataFrame) -> Float[np.ndarray, "rows columns"]:
    """The table as floats, with NaN for a missing cell.

    Booleans count as 0 and 1, and ordered categories as their positions.
    """
    if not 1 <= frame.shape[1] <= MAX_VARIABLES:
        raise DataError(
            f"The data have {frame.shape[1]:,} columns; choose from 1 to {MAX_VARIABLES:,}. "
            "Each row must be an observation and each column a variable."
        )
    check_distinct(frame.columns)
    values = np.empty(frame.shape, order="F")
    text = {}
    for index, (name, column) in enumerate(frame.items()):
        if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
            column = column.cat.codes.where(column.notna())
        elif column.dtype.kind not in "biuf":
            plain = column.dtype.kind == "O" and not isinstance(column.dtype, pd.CategoricalDtype)
            parsed = pd.to_numeric(column, errors="coerce") if plain else column.map({})
            if (unread := column[parsed.isna() & column.notna()]).size:
                text[name] = unread.iloc[0]
                continue
            column = parsed
        values[:, index] = column.to_numpy(float, na_value=np.nan)
    if text:
        name, example = next(iter(text.items()))
        raise DataError(
            f"Text in column {listing(text)}: {name!r} holds {str(example)[:40]!r}, which is not "
            "a number. Choose the numeric columns (--columns or --exclude on the command line), "
            "or leave missing cells empty."
        )
    if (infinite := np.isinf(values).any(0)).any():
        raise DataError(
            f"Infinite values in column {listing(frame.columns[infinite])}. Correct them, or "
            "make them missing."
        )
    return values


def refuse_matrix(values: Float[np.ndarray, "rows columns"]) -> None:
    """Raise if what was given as observations is a covariance matrix or its lower triangle."""
    square = values.shape[0] == values.shape[1] > 1
    if square and (np.isclose(values, values.T) | np.isnan(values + values.T)).all():
        raise DataError(
            "This is a covariance or correlation matrix, not rows of observations. Give its "
            "sample size: --num-samples N, or jaxcd.Covariance(matrix, N)."
        )


def normal_scores(values: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "rows columns"]:
    """The normal quantile of each cell's rank in its column. Ties share their mean rank."""
    ranks = pd.DataFrame(values).rank()
    return ndtri((ranks / (ranks.count() + 1)).to_numpy())
