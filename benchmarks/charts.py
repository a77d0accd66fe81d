"""Line charts of a suite's records."""

from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure


def save(path: Path, records: pd.DataFrame, x: str, y: str, panels: str, log: bool = False) -> None:
    """The mean of ``y`` against ``x``, with a line for each method."""
    groups = records.groupby(panels, sort=False)
    figure = Figure((2.6 * len(groups) + 1.8, 3), layout="constrained")
    colours = {name: f"C{index}" for index, name in enumerate(records["method"].unique())}
    lines = {}
    row = figure.subplots(1, len(groups), sharey=True, squeeze=False)[0]
    for axes, (title, some) in zip(row, groups, strict=True):
        for name, own in some.groupby("method", sort=False):
            (lines[name],) = axes.plot(own.groupby(x)[y].mean(), "o-", c=colours[name], ms=3)
        axes.set(title=title, xlabel=x, xscale="log", yscale="log" if log else "linear")
        axes.set_xticks(ticks := some[x].unique(), map(str, ticks), size=8)
        axes.set_xticks([], minor=True)
    row[0].set_ylabel(y)
    figure.legend(lines.values(), lines, loc="outside right center", frameon=False, fontsize=8)
    write(figure, path)


def write(figure: Figure, path: Path) -> None:
    """An SVG with text as text, which is the same at every run."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
