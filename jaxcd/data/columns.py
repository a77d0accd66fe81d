"""From a user's table to a matrix of numbers."""

import os
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike
from scipy.special import ndtri

from jaxcd.errors import DataError, check_distinct, check_known, listing
from jaxcd.graphs.bitsets import row_keys

MAX_VARIABLES = 1000
_LEVELS_OF_A_COPY = 12


def default_names(count: int) -> list[str]:
    """The names of columns that have none."""
    return [f"x{number}" for number in range(1, count + 1)]


def as_frame(data: pd.DataFrame | ArrayLike) -> pd.DataFrame:
    """A DataFrame whose column names are strings."""
    if isinstance(data, pd.DataFrame):
        return data.set_axis([str(name) for name in data.columns], axis=1)
    if isinstance(data, str | os.PathLike):
        raise DataError(f"The data are a file name. Read it first: pandas.read_csv({str(data)!r}).")
    if np.ndim(data) != 2:
        raise DataError(
            f"The data are a {type(data).__name__} with {np.ndim(data)} dimensions; give a "
            "DataFrame or a 2-D array, with a column for each variable."
        )
    frame = pd.DataFrame(data if np.ma.isMaskedArray(data) else np.asarray(data))
    return frame.set_axis(default_names(frame.shape[1]), axis=1)


def in_order(names: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Some names in the order of the columns, which must have them all."""
    check_known(names, columns)
    return [column for column in dict.fromkeys(columns) if column in names]


def numbers(frame: pd.DataFrame) -> Float[np.ndarray, "rows columns"]:
    """The table as floats, with NaN for a missing cell.

    Booleans and two-valued text count as 0 and 1, and ordered categories as their positions.
    """
    if not 1 <= frame.shape[1] <= MAX_VARIABLES:
        raise DataError(
            f"The data have {frame.shape[1]:,} columns; choose from 1 to {MAX_VARIABLES:,}. "
            "Each row must be an observation and each column a variable."
        )
    check_distinct(frame.columns)
    values, text = np.empty(frame.shape, order="F"), {}
    numeric = np.array([dtype.kind in "biuf" for dtype in frame.dtypes])
    values[:, numeric] = frame.loc[:, numeric].to_numpy(float, na_value=np.nan)
    for index in np.flatnonzero(~numeric):
        name, column = frame.columns[index], frame.iloc[:, index]
        if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
            column = column.cat.codes.where(column.notna())
        elif pair := two_words(column):
            column = folded(column).map({pair[0]: 0.0, pair[1]: 1.0})
        else:
            plain = column.dtype.kind == "O" and not isinstance(column.dtype, pd.CategoricalDtype)
            parsed = pd.to_numeric(column, errors="coerce") if plain else column.map({})
            if (unread := column[parsed.isna() & column.notna()]).size:
                text[name] = unread.iloc[0]
                continue
            column = parsed
        values[:, index] = column.to_numpy(float, na_value=np.nan)
    if text:
        raise _text_error(frame, text)
    if (infinite := np.isinf(values).any(0)).any():
        raise DataError(
            f"Infinite values in column {listing(frame.columns[infinite])}. Correct them, or "
            "make them missing."
        )
    return values


def _text_error(frame: pd.DataFrame, examples: dict[str, object]) -> DataError:
    """Say what to do with columns of text, which may be answers saved as their labels."""
    words = {name: frozenset(folded(frame[name].iloc[:1000]).dropna()) for name in examples}
    name, example = next(iter(examples.items()))
    for labels in words.values():
        scale = [other for other, own in words.items() if own <= labels]
        plain = pd.to_numeric(pd.Series(list(labels)), errors="coerce").isna().all()
        if len(scale) > 1 and 2 < len(labels) <= _LEVELS_OF_A_COPY and plain:
            return DataError(
                f"Text in column {listing(scale)}: the answers are labels, such as "
                f"{str(examples[scale[0]])[:40]!r}, and their order is unknown. Export numeric "
                "values in place of labels, or replace each label by its number on the scale. In "
                "Python, pandas.Categorical(column, labels, ordered=True) gives the order."
            )
    row = (frame[name] == example).idxmax()
    return DataError(
        f"Text in column {listing(examples)}: {name!r} holds {str(example)[:40]!r}, which is not "
        f"a number, in row {row}. Delete that row if it is a second header. Choose the numeric "
        "columns (--columns or --exclude on the command line), leave "
        "missing cells empty, or replace the labels of ordered answers by numbers. A batch or a "
        f"site can be declared nominal: kinds={{{name!r}: 'nominal'}}, or --kinds NAME=nominal."
    )


def word_pairs(frame: pd.DataFrame) -> dict[str, tuple[str, ...]]:
    """``two_words`` of each column that has them."""
    text = (name for name, dtype in frame.dtypes.items() if dtype.kind == "O")
    return {name: tuple(pair) for name in text if (pair := two_words(frame[name]))}


def coding_note(words: dict[str, tuple[str, ...]]) -> str:
    """Which word counts as 1 in each column of two-valued text."""
    ones = [f"{name} is {pair[1]!r}" for name, pair in words.items()]
    return f"Coded as 1: {', '.join(ones)}." * bool(ones)


def trimmed(column: pd.Series) -> pd.Series:
    """Text without its outer spaces. Empty text is missing, unless it was made a category."""
    text = column.astype("string").str.strip()
    return text if isinstance(column.dtype, pd.CategoricalDtype) else text.replace("", pd.NA)


def folded(column: pd.Series) -> pd.Series:
    """Text without its case and outer spaces."""
    return trimmed(column).str.casefold()


def two_words(column: pd.Series) -> list[str]:
    """The values of an unordered column that has just two, whatever their case, in rising order."""
    categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if column.dtype.kind != "O" or (categorical and column.cat.ordered):
        return []
    words = sorted(folded(column.drop_duplicates()).dropna().unique())
    if len(words) != 2:
        return []
    # A word beside a number is more likely a code for a missing answer.
    figures = pd.to_numeric(pd.Series(words), errors="coerce").dropna()
    if categorical and len(figures) == 2:
        return [words[index] for index in figures.argsort()]
    return [] if len(figures) or pd.api.types.infer_dtype(column) == "boolean" else words


def observations(frame: pd.DataFrame) -> Float[np.ndarray, "rows columns"]:
    """``numbers``, unless the table is a covariance matrix or has an empty column."""
    values = numbers(frame)
    square = values.shape[0] == values.shape[1] > 1
    if square and (np.isclose(values, values.T) | np.isnan(values + values.T)).all():
        raise DataError(
            "This is a covariance or correlation matrix, not rows of observations. Give its "
            "sample size: --num-samples N, or jaxcd.Covariance(matrix, N)."
        )
    if len(values) and (empty := np.isnan(values).all(0)).any():
        raise DataError(f"No values in column {listing(frame.columns[empty])}. Leave it out.")
    return values


def varied(values: Float[np.ndarray, "rows columns"]) -> Bool[np.ndarray, " columns"]:
    """The columns that have two values or more."""
    return np.fmax.reduce(values, 0, initial=-np.inf) > np.fmin.reduce(values, 0, initial=np.inf)


def patterns(marks: Bool[np.ndarray, "rows columns"]) -> Int[np.ndarray, " rows"]:
    """A number for each row, in the order of appearance, which is the same for equal rows."""
    rows = row_keys(np.packbits(marks, axis=1))
    return pd.factorize(np.unique(rows, return_inverse=True)[1])[0]


def refuse_constant(constant: np.ndarray, names: Sequence[str]) -> None:
    """Raise if any column is marked as constant."""
    if constant.any():
        culprits = listing(names[index] for index in np.flatnonzero(constant).tolist())
        raise DataError(f"Constant column {culprits}: it has no variance to explain. Leave it out.")


def refuse_copies(levels: Int[np.ndarray, "rows columns"], names: Sequence[str]) -> None:
    """Raise if two columns have the same or the opposite ranks, too many to be a coincidence."""
    seen: dict[bytes, str] = {}
    for name, column in zip(names, levels.T, strict=True):
        mirror = np.where(column < 0, -1, column.max() - column)
        twin = seen.setdefault(min(column.tobytes(), mirror.tobytes()), name)
        if twin != name and column.max() >= _LEVELS_OF_A_COPY:
            raise DataError(
                f"The columns {listing([twin, name])} rank the rows alike, as a copy or a "
                "transform does. Leave one of them out."
            )


def rank_levels(data: pd.DataFrame | ArrayLike) -> Int[np.ndarray, "rows columns"]:
    """Each cell's place among the distinct values of its column, from 0, or -1 if it is missing.

    >>> rank_levels([[2.5], [1.0], [2.5], [float("nan")]]).ravel().tolist()
    [1, 0, 1, -1]
    """
    ranks = pd.DataFrame(numbers(as_frame(data))).rank(method="dense")
    return ranks.fillna(0).to_numpy(np.int32) - 1


def normal_scores(values: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "rows columns"]:
    """The normal quantile of each cell's rank in its column. Ties share their mean rank."""
    ranks = pd.DataFrame(values).rank()
    return ndtri((ranks / (ranks.count() + 1)).to_numpy())
