"""Path diagrams."""

from typing import Any

import numpy as np
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

from jaxcd.bayes.posterior import Posterior
from jaxcd.graphs.graph import Graph
from jaxcd.graphs.identification import Link, ShownGraph, shown_graph
from jaxcd.plot import placement
from jaxcd.plot.canvas import CHARACTER, FONT_SIZE, INK, PALE, RED, Figure, label
from jaxcd.searches.search_result import SearchResult, fit_of
from jaxcd.sem.fit_result import FitResult

_MOST_LABELLED = 20
_STYLES = {"->": "-|>", "--": "-", "<->": "<|-|>"}


def path_diagram(result: Graph | FitResult | SearchResult | Posterior) -> Figure:
    """An arrow where the data or the knowledge give it, or the user wrote it, and else a line.

    An arrow carries its standardised weight, and another link a partial correlation. For a
    posterior it is the median graph, with the probability of each arrow or line. A negative
    edge is red, and one that rests on the knowledge or the experiments is dashed. A ``Graph`` is
    drawn as its equivalence class.
    """
    graph, shape, values = _content(result)
    loose = set() if isinstance(result, Graph) else set(map(frozenset, shape.marks.undirected))
    loadings = [
        Link(one, "--" if {one, item} in loose else "->", item)
        for one, items in shape.factors.items()
        for item in items
    ]
    links, names = [*loadings, *shape.links], [*shape.factors, *graph.measured]
    longest = max((len(label(name)) for name in names), default=1) * CHARACTER
    items = {link.second for link in loadings}
    columns = bool(loadings) and not any(a in items for a, mark, _ in shape.links if mark != "<->")
    if columns:
        # An item stands beside the factor on which it loads most.
        ranked = sorted(loadings, key=lambda link: -abs(values.get(link, 0)))
        home = {link.second: link.first for link in reversed(ranked)}
        main = {one: tuple(i for i in own if home[i] == one) for one, own in shape.factors.items()}
        places = placement.in_columns(shape._replace(factors=main), graph.measured)
    else:
        places = placement.spread(names, [link[::2] for link in links], longest)

    def bend(link: Link) -> float:
        (x, y), (other_x, other_y) = places[link.first], places[link.second]
        if not columns or x != other_x:
            return 0.25 if link.mark == "<->" and not columns else 0.0 if columns else 0.06
        # Between latents it bends away from the items, and further out for a longer link.
        depth = min(0.7 * abs(y - other_y) ** 0.6, 2.4) / (other_y - y) * np.sign(x)
        return (
            depth
            if link.first in shape.factors
            else -np.sign(depth) * max(abs(depth), 0.8 / abs(y - other_y))
        )

    def anchor(name: str, link: Link) -> np.ndarray:
        """Among measured variables in one column, a link leaves from their outer ends."""
        x, y = places[name]
        outer = columns and name not in shape.factors and bend(link)
        return np.array([x + np.sign(x) * len(label(name)) * CHARACTER * bool(outer), y])

    ends = [(anchor(link.first, link), anchor(link.second, link)) for link in links]
    curves = [placement.curve(*pair, bend(link)) for pair, link in zip(ends, links, strict=True)]
    points = np.array([*places.values()] or [(0, 0)])
    margin = np.array([longest + 0.3 if columns else longest / 2 + 0.4, 0.4])
    corners = np.vstack(
        [points - margin, points + margin, *(c + d for c in curves for d in (-0.3, 0.3))]
    )
    low, high = corners.min(0), corners.max(0)
    figure = Figure(tuple(high - low))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(low[0], high[0]), ylim=(high[1], low[1]))
    axes.set_axis_off()
    patches, boxes = {}, []
    for name, (x, y) in places.items():
        hidden = name in shape.factors
        side = "center" if hidden or not columns else "left" if x > 0 else "right"
        text = axes.text(x, y, label(name), ha=side, va="center", size=FONT_SIZE)
        # A text's own box is placed too late in a drawing for the arrows to end on it.
        extent = text.get_window_extent().transformed(axes.transData.inverted())
        pad, width = 0.09 if hidden else 0.045, abs(extent.width)
        style = f"round,pad={pad},rounding_size=0.15" if hidden else f"square,pad={pad}"
        look: Any = {"fc": PALE if hidden else "white", "ec": INK, "lw": 0.8, "zorder": 2}
        box = FancyBboxPatch((extent.xmin, y - 0.065), width, 0.13, style, **look)
        patches[name] = axes.add_artist(box)
        boxes.append(np.array([[extent.xmin + width / 2, y], [width / 2 + pad, 0.065 + pad]]))

    wishes: list[float | None] = [0.74 if columns else 0.5] * len(loadings)
    wishes += [0.5 if len(shape.links) <= _MOST_LABELLED else None] * len(shape.links)
    wishes = [wish if link in values else None for link, wish in zip(links, wishes, strict=True)]
    spots = placement.labels(curves, wishes, boxes) if links else []
    for link, (start, end), spot in zip(links, ends, spots, strict=True):
        value = values.get(link)
        colour = RED if (value or 0) < 0 else INK
        pair: Any = [patches[name] for name in link[::2]]
        axes.add_artist(
            FancyArrowPatch(
                tuple(start),
                tuple(end),
                arrowstyle=_STYLES[link.mark],
                connectionstyle=f"arc3,rad={bend(link)}",
                patchA=pair[0],
                patchB=pair[1],
                shrinkA=0,
                shrinkB=0,
                mutation_scale=10,
                color=colour,
                linestyle="--" if link.mark == "->" and link in shape.remarks else "-",
                lw=0.9 if value is None else 0.4 + 0.8 * min(abs(value), 1),
            )
        )
        if value is not None and spot is not None:
            shown = f"{abs(value) if isinstance(result, Posterior) else value:.2f}"
            paper = {"fc": "white", "ec": "none", "pad": 0.6}
            x, y = spot
            axes.text(x, y, shown, ha="center", va="center", size=7.5, color=colour, bbox=paper)
    return figure


def _content(result: Any) -> tuple[Graph, ShownGraph, dict[Link, float]]:
    """The graph, what is shown of it, and the figure for each edge that has an identified one."""
    if isinstance(result, Graph):
        return result, shown_graph(result), {}
    shape = result.shown()
    if isinstance(result, Posterior):
        sign = np.sign(result.mean_weight)
        chance = {"->": result.edge_probability * sign, "--": result.adjacency_probability * sign}
        values = {link: chance[link.mark].at[link[::2]] for link in shape.links}
        return result.median_graph(), shape, values
    fit = fit_of(result)
    values, correlation = fit.solution.link_values(shape), fit.solution.correlation()
    for row in fit.parameters.dropna(subset="standardised_error").itertuples():
        if row.kind == "loading":
            values[Link(row.cause, "->", row.effect)] = row.standardised
            values[Link(row.cause, "--", row.effect)] = correlation.at[row.cause, row.effect]
    return fit.graph, shape, values
