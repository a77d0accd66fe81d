"""Path diagrams."""

from itertools import accumulate
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from jaxcd.bayes.posterior import Posterior
from jaxcd.graph import Graph
from jaxcd.outline import Outline, outline
from jaxcd.plot.canvas import CHARACTER, FONT_SIZE, INK, PALE, RED, Figure, label
from jaxcd.results import FitResult, SearchResult

# Positions are in inches.
_ROW, _GAP, _REACH = 0.3, 0.22, 1.9
_MOST_ON_ONE_SIDE = 16
_MOST_LABELLED = 20

Places = dict[str, tuple[float, float]]


def path_diagram(result: Graph | FitResult | SearchResult | Posterior) -> Figure:
    """The equivalence class: an arrow where the direction is identified, and otherwise a line.

    Loadings are standardised, and other edges carry correlations. For a posterior it is the
    median graph, with probabilities. A negative edge is red.
    """
    graph, shape, values = _content(result)
    loadings = [(latent, item) for latent, items in shape.factors.items() for item in items]
    leaves = all(name in shape.factors for link in shape.links for name in link[::2])
    columns = bool(loadings) and leaves
    names = [*shape.factors, *graph.measured]
    longest = max((len(label(name)) for name in names), default=1) * CHARACTER
    if columns:
        places = _in_columns(shape, graph.measured)
    else:
        places = _spread(names, [*loadings, *(link[::2] for link in shape.links)], longest)

    points = np.array([*places.values()] or [(0, 0)])
    margin = np.array([longest + 0.3 if columns else longest / 2 + 0.4, 0.4])
    low, high = points.min(0) - margin, points.max(0) + margin
    if columns and shape.links:
        low[0] = min(low[0], -0.8)
    figure = Figure(tuple(high - low))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(low[0], high[0]), ylim=(high[1], low[1]))
    axes.set_axis_off()
    boxes = {}
    for name, (x, y) in places.items():
        hidden = name in shape.factors
        side = "center" if hidden or not columns else "left" if x > 0 else "right"
        text = axes.text(x, y, label(name), ha=side, va="center", size=FONT_SIZE)
        # A text's own box is placed too late in a drawing for the arrows to end on it.
        extent = text.get_window_extent().transformed(axes.transData.inverted())
        style = "round,pad=0.09,rounding_size=0.15" if hidden else "square,pad=0.045"
        look: Any = {"fc": PALE if hidden else "white", "ec": INK, "lw": 0.8, "zorder": 2}
        box = FancyBboxPatch((extent.xmin, y - 0.065), abs(extent.width), 0.13, style, **look)
        boxes[name] = axes.add_artist(box)

    def connect(first: str, second: str, arrow: bool, bend: float, along: float | None) -> None:
        start, end = np.array(places[first]), np.array(places[second])
        value = values.get((first, second))
        colour = RED if (value or 0) < 0 else INK
        ends: Any = [boxes[name] for name in (first, second)]
        axes.add_artist(
            FancyArrowPatch(
                tuple(start),
                tuple(end),
                arrowstyle="-|>" if arrow else "-",
                connectionstyle=f"arc3,rad={bend}",
                patchA=ends[0],
                patchB=ends[1],
                shrinkA=0,
                shrinkB=0,
                mutation_scale=10,
                color=colour,
                lw=0.9 if value is None else 0.4 + 0.8 * min(abs(value), 1),
            )
        )
        if value is not None and along is not None:
            across = 2 * along * (1 - along) * bend * (end - start)[::-1] * (-1, 1)
            figure_text = f"{abs(value) if isinstance(result, Posterior) else value:.2f}"
            x, y = start + along * (end - start) + across
            paper = {"fc": "white", "ec": "none", "pad": 0.6}
            axes.text(
                x, y, figure_text, ha="center", va="center", size=7.5, color=colour, bbox=paper
            )

    for latent, item in loadings:
        connect(latent, item, True, 0, 0.74 if columns else 0.5)
    for first, mark, second in shape.links:
        (x, y), (other_x, other_y) = places[first], places[second]
        bend = 0.0 if columns else 0.06
        if columns and x == other_x:
            # Away from the items, and further out for a longer link.
            depth = 0.7 * abs(y - other_y) ** 0.6
            bend = min(depth, 2.4) / (other_y - y) * (1 if x > 0 else -1)
        along = (0.5 if bend else 0.4) if len(shape.links) <= _MOST_LABELLED else None
        connect(first, second, mark == "->", bend, along)
    return figure


def _content(result: Any) -> tuple[Graph, Outline, dict[tuple[str, str], float]]:
    """The graph, its outline, and the figure for each edge that has an identified one."""
    if isinstance(result, Graph):
        return result, outline(result), {}
    if isinstance(result, Posterior):
        signed = result.adjacency_probability * np.sign(result.mean_weight)
        shape = outline(result.median_graph(), result.assumed)
        return result.median_graph(), shape, shape.values(signed)
    fit = result.fit if isinstance(result, SearchResult) else result
    shape = outline(fit.graph, result.assumed)
    values = shape.values(fit.solution.correlation())
    for row in fit.parameters.dropna(subset="standardised_error").itertuples():
        if row.kind == "loading":
            values[row.cause, row.effect] = row.standardised
    return fit.graph, shape, values


def _in_columns(shape: Outline, measured: tuple[str, ...]) -> Places:
    """Items down one side or two, each latent beside its own, and the links between."""
    # Numbered, since networkx breaks ties by the order of a set, which for strings varies.
    latents = list(shape.factors)
    network = nx.Graph(tuple(map(latents.index, link[::2])) for link in shape.links)
    network.add_nodes_from(range(len(latents)))
    left = dict.fromkeys(measured)
    blocks: list[tuple[str | None, list[str]]] = []
    for latent in map(latents.__getitem__, nx.utils.cuthill_mckee_ordering(network)):
        blocks.append((latent, [item for item in shape.factors[latent] if item in left]))
        left = {item: None for item in left if item not in shape.factors[latent]}
    blocks += [(None, list(left))] * bool(left)
    heights = [max(len(items), 2) * _ROW + _GAP for _, items in blocks]
    sides = [blocks]
    if len(measured) > _MOST_ON_ONE_SIDE and len(blocks) > 1:
        ends = np.array(list(accumulate(heights)))
        cut = 1 + int(np.abs(ends[:-1] - ends[-1] / 2).argmin())
        sides = [blocks[cut:], blocks[:cut][::-1]]
    places: Places = {}
    inner = 0.8 if len(sides) == 1 else 1.4
    for sign, side in zip((1, -1), sides, strict=False):
        top = -sum(max(len(items), 2) * _ROW + _GAP for _, items in side) / 2
        for name, items in side:
            rows = max(len(items), 2)
            if name is not None:
                places[name] = sign * inner, top + (rows - 1) / 2 * _ROW
            first = top + (rows - len(items)) / 2 * _ROW
            places |= {v: (sign * (inner + _REACH), first + i * _ROW) for i, v in enumerate(items)}
            top += rows * _ROW + _GAP
    return places


def _spread(names: list[str], pairs: list[Any], longest: float) -> Places:
    """Distances that follow the graph's, moved to the cells of a grid so that no boxes overlap."""
    network = nx.Graph(pairs)
    network.add_nodes_from(names)
    lengths = dict(nx.all_pairs_shortest_path_length(network))
    far = 1 + max((max(row.values()) for row in lengths.values()), default=0) ** 0.7
    distance = {a: {b: lengths[a].get(b, far) for b in names} for a in names}
    wanted = np.array([*nx.kamada_kawai_layout(network, distance).values()]).reshape(-1, 2)
    side = int(np.ceil(1.45 * len(names) ** 0.5))
    cells = np.indices((side, side)).reshape(2, -1).T.astype(float)
    # Staggered cells keep most edges from running through a third node.
    cells += np.column_stack([0.5 * (cells[:, 1] % 2), 0.3 * (cells[:, 0] % 2)])
    chosen = linear_sum_assignment(cdist((wanted + 1) * (side - 0.6) / 2, cells, "sqeuclidean"))[1]
    scale = max(longest + 0.4, 1.0), 0.8
    return dict(zip(network, map(tuple, cells[chosen] * scale), strict=True))
