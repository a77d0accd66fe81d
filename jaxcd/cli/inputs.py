"""From the command line's arguments to a covariance and graphs."""

import os
from argparse import Namespace
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pandas as pd

from jaxcd import datasets
from jaxcd.data import interventions, screening
from jaxcd.data.covariance import Covariance, of_table
from jaxcd.errors import DataError, check_known, listing
from jaxcd.graphs.graph import Graph
from jaxcd.graphs.knowledge import Knowledge
from jaxcd.io import files, formats, tables
from jaxcd.io.delimited import Dialect


def covariance(options: Namespace, frame: pd.DataFrame) -> Covariance:
    """Summarise a ``table``."""
    if options.num_samples is None:
        return of_table(
            frame,
            missing=options.missing,
            ranks=options.ranks,
            kinds=kinds(options, frame),
            interventions=options.interventions,
            screen=False,
        )
    for name in ("ranks", "kinds", "interventions"):
        if vars(options)[name]:
            raise DataError(f"--{name} needs rows of observations, not a matrix.")
    return Covariance(frame, options.num_samples)


def kinds(options: Namespace, frame: pd.DataFrame) -> dict[str, str]:
    """The kinds of a ``table``'s columns. One that names its columns overrides one for all."""
    names = frame.attrs["columns"]
    found: dict[str, str] = {}
    for argument in sorted(options.kinds or (), key=lambda argument: "=" in argument):
        chosen, _, kind = argument.rpartition("=")
        found |= dict.fromkeys(select([chosen], names) if chosen else names, kind.lower())
    return {name: kind for name, kind in found.items() if name in frame}


def table(options: Namespace, needed: Sequence[str] | None = None) -> pd.DataFrame:
    """The chosen columns and any targets, or a matrix. ``needed`` are those that a model lists."""
    is_matrix = options.num_samples is not None
    if options.example:
        frame = datasets.load(options.example)
    else:
        given = {name: vars(options)[name] for name in Dialect._fields if name != "triangle"}
        frame = tables.read_table(options.file, Dialect(**given, triangle=is_matrix))
    if is_matrix or list(frame.iloc[: frame.shape[1], 0]) == list(frame.columns[1:]):
        frame = tables.as_matrix(frame)

    marks, named = None, [options.interventions] * bool(options.interventions and not is_matrix)
    if named:
        marks = interventions.split(frame, named[0])[1]
    frame, targets = (frame.drop(columns=named), frame[named]) if named else (frame, {})

    names = list(frame.columns)
    labels = [] if is_matrix or options.columns or needed else screening.label_columns(frame)
    declared = [argument.rpartition("=")[0] for argument in options.kinds or ()]
    labels = [name for name in labels if name not in select(declared, names) or not name]
    chosen = set(select(options.columns, names + named) if options.columns else names)
    chosen -= {*labels, *select(options.exclude or (), names + named)}
    if needed:
        check_known(needed, [name for name in names if name in chosen])
        chosen = set(needed)
    keep = np.array([name in chosen for name in names])
    if "" in chosen:
        raise DataError(f"Column {names.index('') + 1} has values but no name. Give it one.")

    if is_matrix:
        return frame.loc[keep, keep] if frame.shape[0] == frame.shape[1] else frame
    codes, note = options.missing_codes or (), frame.attrs.get("note", "")
    frame = frame if keep.all() else frame.loc[:, keep]
    frame = tables.without_codes(frame, [code for code in codes if code != "none"])
    if marks is not None and (outside := marks.loc[:, ~keep].any(axis=1)).any():
        frame = frame[~outside]
        note += f" Left out, since their target is not among the columns: {outside.sum():,} rows."
    if labels:
        shown = listing(label or "the first column" for label in labels)
        note += f" Left out as row labels: {shown}."
    frame.attrs = {"columns": names, "note": note.strip()}
    if "none" not in codes:
        by_rank = vars(options).get("ranks") or vars(options).get("likelihood") == "rank"
        by_name = Namespace(kinds=[word for word in options.kinds or () if "=" in word])
        screening.screen(frame, kinds(by_name, frame), labels=False, wild=not by_rank)
    return frame.assign(**dict(targets.items()))


def knowledge(options: Namespace) -> Knowledge | None:
    """The file of knowledge, if one is named."""
    return options.knowledge and Knowledge.from_toml(
        files.read_text(options.knowledge, options.encoding)
    )


def graph(argument: str, encoding: str) -> Graph:
    """Read lavaan syntax, a file of it, or a table of edges."""
    if ("~" in argument or "=" in argument) and not os.path.exists(argument):
        return Graph.from_lavaan(argument)
    path = Path(argument)
    if path.suffix.lower() not in (".csv", ".tsv"):
        return Graph.from_lavaan(files.read_text(path, encoding))
    edges = formats.read(path, Dialect(encoding=encoding)).rename(columns=str.lower)
    for ends in (["cause", "effect"], ["from", "to"], ["source", "target"]):
        if set(ends) <= set(edges.columns):
            if edges[ends].isna().any(axis=None):
                raise DataError(f"{path} has an edge with only one end.")
            numbered = {
                end: edges[end].map("{:g}".format) for end in edges[ends].select_dtypes(float)
            }
            return Graph(edges[ends].assign(**numbered).to_numpy())
    raise DataError(f"{path} must have the columns cause and effect, with a row for each edge.")


def adjacency_file(path: str) -> np.ndarray:
    """Map a .npy file into memory."""
    try:
        return np.load(path, mmap_mode="r")
    except (ValueError, EOFError):
        raise DataError(f"{path} is not an array saved by numpy.save.") from None


def select(arguments: Sequence[str], names: list[str]) -> list[str]:
    """Expand comma lists, ranges first:last and wildcards. An exact name always wins."""
    chosen = []
    for argument in arguments:
        for part in [argument] if argument in names else map(str.strip, argument.split(",")):
            first, _, last = part.partition(":")
            if part in names:
                chosen.append(part)
            elif last:
                check_known((first, last), names)
                low, high = sorted((names.index(first), names.index(last)))
                chosen += names[low : high + 1]
            elif part:
                matches = [name for name in names if fnmatchcase(name, part)]
                check_known(matches or [part], names)
                chosen += matches
    return chosen
