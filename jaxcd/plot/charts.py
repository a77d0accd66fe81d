"""Charts of a search's rivals, of a posterior, and of the data."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from jaxcd.bayes.posterior import Posterior
from jaxcd.data import columns
from jaxcd.errors import DataError, check_known
from jaxcd.graphs.identification import NEAR_TIE, changes, shown_graph
from jaxcd.plot.canvas import BLUE, CHARACTER, FAINT, FONT_SIZE, INK, PALE, Figure, label
from jaxcd.searches.search_result import SearchResult, fit_of
from jaxcd.sem.fit_result import FitResult

_MOST_ROWS = 25
_MOST_POINTS = 500


def alternatives(result: SearchResult) -> Figure:
    """The runners-up, by how far their score lags, each named by how it differs from the best."""
    others = result.alternatives[:_MOST_ROWS]
    names = [", ".join(changes(result.graph, one.graph, result.assumed)) for one in others]
    figure, axes = _rows(["the best", *names], "Score above the best (shaded: a near tie)")
    lags = [0.0, *(other.delta_score for other in others)]
    axes.axvspan(0, NEAR_TIE, color=PALE)
    axes.hlines(range(len(lags)), 0, lags, color=FAINT)
    axes.plot(lags, range(len(lags)), "o", color=BLUE)
    return figure


def loadings(result: FitResult | SearchResult) -> Figure:
    """A heat map of the standardised loadings, in which an absent one is blank."""
    table = fit_of(result).loadings
    if table.empty:
        raise DataError("The graph has no loadings, since no latent has an item.")
    items, latents = ([label(name, 24) for name in names] for names in table.axes)
    width = 2.2 + 0.5 * len(latents) + CHARACTER * max(map(len, items))
    figure = Figure((width, 1.2 + 0.2 * len(items)), layout="constrained")
    axes, values = figure.add_subplot(), table.where(table != 0).to_numpy()
    image = axes.imshow(values, vmin=-1, vmax=1, cmap="RdBu", aspect="auto", interpolation="none")
    for row, column in np.argwhere(~np.isnan(values)).tolist():
        colour = "white" if abs(value := values[row, column]) > 0.6 else INK
        axes.text(column, row, f"{value:.2f}", size=7, ha="center", va="center", color=colour)
    axes.set_xticks(range(len(latents)), latents, rotation=90 * (max(map(len, latents)) > 5))
    axes.set_yticks(range(len(items)), items)
    axes.tick_params(labelsize=FONT_SIZE - 1, length=0, labeltop=True, labelbottom=False)
    figure.colorbar(image, shrink=0.7, label="Standardised loading")
    return figure


def effects(
    posterior: Posterior, pairs: Sequence[tuple[str, str]] | None = None, *, level: float = 0.95
) -> Figure:
    """Total effects with credible intervals: of ``(cause, effect)`` pairs, or the largest."""
    table = posterior.total_effects(level)
    if pairs is None:
        table = table.loc[table["mean"].abs().nlargest(_MOST_ROWS).index]
    else:
        check_known((name for pair in pairs for name in pair), posterior.names)
        table = table.loc[list(pairs)]
    names = [f"{cause} → {effect}" for cause, effect in table.index]
    figure, axes = _rows(names, f"Total effect in SD: mean and {level:.0%} interval")
    axes.axvline(0, color=FAINT, lw=0.8)
    axes.hlines(range(len(table)), table["lower"], table["upper"], color=BLUE)
    axes.plot(table["mean"], range(len(table)), "o", color=BLUE, ms=4)
    return figure


def edge_probabilities(posterior: Posterior, *, directed: bool = False) -> Figure:
    """A heat map of adjacency probabilities or, if ``directed``, of the row causing the column."""
    if directed:
        return _heat_map(posterior.edge_probability, "Probability that the row causes the column")
    return _heat_map(posterior.adjacency_probability, "Probability of an edge")


def stability(result: SearchResult) -> Figure:
    """A heat map of how often resamples put two columns under one latent, or join them."""
    if result.stability is None:
        raise DataError("The result has no stability. Search with bootstrap=100.")
    graph, names = result.graph, result.fit.covariance.columns
    if not graph.latents:
        joined = pd.DataFrame(result.stability.joined, names, names)
        return _heat_map(joined, "Share of resamples with an edge")
    table = pd.DataFrame(result.stability.together, names, names)
    order = list(dict.fromkeys(sum(shown_graph(graph).factors.values(), ())))
    return _heat_map(table.loc[order, order], "Share of resamples with a common latent")


def traces(result: Posterior | SearchResult) -> Figure:
    """Each chain's log posterior and edges, or a continuous search's loss and violation."""
    if isinstance(result, Posterior):
        series, along = result.traces(), "Draw"
    elif result.traces is not None:
        series, along = {k: v.to_numpy()[None] for k, v in result.traces.items()}, "Step"
    else:
        raise DataError("Only a posterior and a search with method='continuous' have traces.")
    figure = Figure((7, 4), layout="constrained")
    panels = figure.subplots(len(series), sharex=True)
    for axes, (name, values) in zip(panels, series.items(), strict=True):
        steps = np.arange(0, values.shape[1], 1 + values.shape[1] // _MOST_POINTS)
        axes.plot(steps, values[:, steps].T, lw=0.6, alpha=0.8)
        axes.set_ylabel(name.replace("num_", "").replace("_", " ").capitalize())
        _tidy(axes)
    panels[-1].set_xlabel(along)
    return figure


def normal_quantiles(data: pd.DataFrame | ArrayLike) -> Figure:
    """A normal Q-Q plot of each column. A Gaussian one follows the line."""
    frame = columns.as_frame(data)
    across = min(frame.shape[1], max(4, int(np.ceil(frame.shape[1] ** 0.5)) + 1))
    down = -(-frame.shape[1] // across)
    figure = Figure((1.4 * across + 0.3, 1.35 * down + 0.3))
    grid = {"left": 0.04, "right": 0.99, "bottom": 0.25 / (1.35 * down + 0.3), "hspace": 0.3}
    spec = figure.add_gridspec(down, across, top=1 - 0.25 / (1.35 * down + 0.3), **grid)
    for index, (name, column) in enumerate(zip(frame, columns.numbers(frame).T, strict=True)):
        values = np.sort(column[~np.isnan(column)])
        normal = columns.normal_scores(np.arange(len(values), dtype=float)[:, None])[:, 0]
        some = np.unique(np.linspace(0, len(values) - 1, min(len(values), 150)).astype(int))
        axes = figure.add_subplot(spec[index], xticks=[], yticks=[])
        axes.plot(normal[some], values.mean() + values.std() * normal[some], color=FAINT, lw=0.8)
        axes.plot(normal[some], values[some], ".", color=BLUE, ms=2.5)
        axes.set_title(label(name, 18), size=FONT_SIZE, pad=3)
    figure.supxlabel("Normal quantiles", size=FONT_SIZE)
    figure.supylabel("Values", size=FONT_SIZE, x=0.005)
    return figure


def _rows(names: Sequence[str], meaning: str) -> tuple[Figure, Axes]:
    labels = [label(name, 70) for name in names]
    width = 4 + CHARACTER * max(map(len, labels), default=0)
    figure = Figure((width, 0.9 + 0.24 * len(labels)), layout="constrained")
    axes = figure.add_subplot(ylim=(len(labels) - 0.4, -0.6))
    axes.set_yticks(range(len(labels)), labels)
    axes.set_xlabel(meaning, size=FONT_SIZE)
    _tidy(axes)
    return figure, axes


def _heat_map(table: pd.DataFrame, meaning: str) -> Figure:
    labels = [label(name, 24) for name in table]
    side = 2.6 + 0.14 * len(labels) + CHARACTER * max(map(len, labels))
    figure = Figure((side + 0.9, side), layout="constrained")
    axes = figure.add_subplot()
    values = np.where(np.eye(len(table)), np.nan, table)
    image = axes.imshow(values, vmin=0, vmax=1, cmap="Blues", interpolation="none")
    axes.set_xticks(range(len(labels)), labels, rotation=90)
    axes.set_yticks(range(len(labels)), labels)
    axes.tick_params(labelsize=FONT_SIZE - 1, length=0)
    axes.set_facecolor("#d9dee3")
    figure.colorbar(image, shrink=0.7, label=meaning)
    return figure


def _tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=FONT_SIZE)
