"""Experiments: which cells they set, and the conditions into which they sort the rows."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool
from numpy.typing import ArrayLike
from pandas.api.types import is_list_like

from jaxcd.data import columns
from jaxcd.errors import DataError, check_distinct, check_known, listing

#: The name of a column of targets, or a boolean table like the data.
type Interventions = str | pd.DataFrame | ArrayLike | None

_UNTREATED = ("", "none", "control", "observational")


def split(
    frame: pd.DataFrame, interventions: Interventions
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The variables, and a table that marks the cells that were set, if there is one."""
    if interventions is None:
        return frame, None
    check_distinct(frame.columns)
    if isinstance(interventions, str):
        check_known([interventions], list(frame.columns), " It is named in interventions.")
        frame, targets = frame.drop(columns=interventions), frame[interventions]
        marks = _of_targets(targets, list(frame.columns))
    else:
        marks = _of_table(interventions, frame)
    unseen = (frame.isna().to_numpy() & marks).sum(0) > marks.sum(0) / 2
    if unseen.any():
        raise DataError(
            f"Most of the cells that were set in {listing(frame.columns[unseen])} are empty, and "
            "its effects would then look linked. Give the level to which it was set, such as 0."
        )
    return frame, pd.DataFrame(marks, frame.index, frame.columns) if marks.any() else None


def _of_targets(targets: pd.Series, names: list[str]) -> Bool[np.ndarray, "rows columns"]:
    folded = [name.strip().casefold() for name in names]

    def named(text: str) -> list[str]:
        if text in names:
            return [text]
        if folded.count(key := text.strip().casefold()) == 1:
            return [names[folded.index(key)]]
        if key in _UNTREATED:
            return []
        # A name such as CD4+ may hold the mark that joins two.
        parts = re.split(r"[,;]|\s\+\s", text)
        if len(parts := parts if parts[1:] else text.split("+")) == 1:
            remedy = (
                "Give a variable's name, several joined by +, or nothing for no experiment. "
                "Leave out the rows whose target is no column."
            )
            check_known(parts, names, f" It is a target in {targets.name!r}. {remedy}")
        return [name for part in parts for name in named(part)]

    if targets.dtype == object:
        targets = targets.map(lambda cell: ",".join(map(str, cell)) if is_list_like(cell) else cell)
    codes, labels = pd.factorize(targets)
    texts = [f"{label:g}" if isinstance(label, float) else str(label) for label in labels]
    return np.array([np.isin(names, named(text)) for text in (*texts, "")])[codes]


def _of_table(table: pd.DataFrame | ArrayLike, frame: pd.DataFrame) -> np.ndarray:
    if isinstance(table, pd.DataFrame):
        table = columns.as_frame(table)
        check_distinct(table.columns)
        check_known(table.columns, list(frame.columns), " It is named in interventions.")
        if len(table) == len(frame) and not table.index.equals(frame.index):
            raise DataError("interventions and the data have different indexes. Give them one.")
        table = table.reindex(columns=frame.columns, fill_value=False)
    table = np.asarray(table, object if isinstance(table, list | tuple) else None)
    if (shape := table.shape) != frame.shape:
        raise DataError(
            f"interventions has shape {shape}; give a boolean table like the data, "
            f"{frame.shape}, or the name of a column that holds each row's target."
        )
    if not (marks := pd.DataFrame(table)).isin([0, 1]).all(axis=None):
        raise DataError("interventions must be true where a cell was set, and otherwise false.")
    return marks.to_numpy(bool)


def cells(
    set_cells: pd.DataFrame | None, names: Sequence[str], kept: Bool[np.ndarray, " rows"]
) -> Bool[np.ndarray, "some names"] | None:
    """The marks of ``split`` for some columns and rows, if any remain."""
    if set_cells is None:
        return None
    marks = set_cells.reindex(columns=list(names), fill_value=False).to_numpy(bool)[kept]
    return marks if marks.any() else None


def largest_condition(set_cells: Bool[np.ndarray, "rows columns"]) -> Bool[np.ndarray, " rows"]:
    """The most rows that are a sample from one distribution."""
    condition = columns.patterns(set_cells)
    return condition == np.bincount(condition).argmax()


def targets(set_cells: Bool[np.ndarray, "rows columns"], names: tuple[str, ...]) -> tuple:
    """The columns that were set, in groups that were always set together."""
    group = columns.patterns(set_cells.T)
    groups = (np.flatnonzero(group == one) for one in np.unique(group[set_cells.any(0)]))
    return tuple(tuple(names[index] for index in members) for members in groups)


def sentence(set_cells: Bool[np.ndarray, "rows columns"], names: tuple[str, ...]) -> str:
    """What was set, and in how many rows."""
    shown = listing(names[index] for index in np.flatnonzero(set_cells.any(0)))
    return f"Experiments set {shown} in {set_cells.any(1).sum():,} of the rows."
