"""Where the nodes and the labels of a path diagram go. Positions are in inches, y downwards."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import networkx as nx
import numpy as np
from jaxtyping import Float
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from jaxcd.graphs.identification import ShownGraph

_ROW, _GAP, _REACH = 0.3, 0.22, 1.9
_MOST_ON_ONE_SIDE = 16
# Half the width and the height of a label, and the length of an arrowhead.
_LABEL, _HEAD = np.array([0.17, 0.075]), 0.09
_ALONG = np.linspace(0, 1, 61)

Places = dict[str, tuple[float, float]]
#: A rectangle, as its centre and half its size.
Box = Float[np.ndarray, "2 2"]


def curve(start: np.ndarray, end: np.ndarray, bend: float) -> Float[np.ndarray, "points 2"]:
    """Points along matplotlib's ``arc3``."""
    across = 2 * _ALONG * (1 - _ALONG) * bend
    return start + np.outer(_ALONG, end - start) + np.outer(across, (end - start)[::-1] * (-1, 1))


def labels(
    curves: Sequence[np.ndarray], wishes: Sequence[float | None], boxes: Sequence[Box]
) -> list[np.ndarray | None]:
    """A point on each curve, near its wish, that covers no box, arrowhead or earlier label.

    A label that has no such point is left out, and a point off the other curves is preferred.
    """
    taken = list(boxes)
    found: list[np.ndarray | None] = []
    for points in curves:
        if len(outside := points[~_covers(points, np.array(boxes), 0)]):
            taken += [np.array([outside[end], [_HEAD / 2] * 2]) for end in (0, -1)]
    for index, (points, wish) in enumerate(zip(curves, wishes, strict=True)):
        free = np.flatnonzero(~_covers(points, np.array(taken), _LABEL))
        if wish is None or not len(free):
            found.append(None)
            continue
        others = np.concatenate([points[:0], *curves[:index], *curves[index + 1 :]])
        others = others[((others > points.min(0) - 0.2) & (others < points.max(0) + 0.2)).all(1)]
        crossed = (np.abs(points[free, None] - others) < _LABEL * 0.8).all(2).any(1)
        found.append(best := points[free[np.argmin(np.abs(_ALONG[free] - wish) + 0.3 * crossed)]])
        taken.append(np.array([best, _LABEL]))
    return found


def _covers(points: np.ndarray, boxes: np.ndarray, margin: Any) -> np.ndarray:
    offsets, reach = points[:, None] - boxes[:, 0], boxes[:, 1] + margin
    return (abs(offsets) < reach).all(2).any(1)


def in_columns(shape: ShownGraph, measured: tuple[str, ...]) -> Places:
    """Items down one side or two, each latent beside its own, and their measured causes between."""
    # Numbered, since networkx breaks ties by the order of a set, which for strings varies.
    latents = list(shape.factors)
    pairs = (link[::2] for link in shape.links if {*link[::2]} <= {*latents})
    network = nx.Graph(tuple(map(latents.index, pair)) for pair in pairs)
    network.add_nodes_from(range(len(latents)))
    linked = {name for link in shape.links for name in link[::2]}
    items = {item for own in shape.factors.values() for item in own}
    causes = [name for name in measured if name in linked - items]
    left = dict.fromkeys(name for name in measured if name not in causes)
    blocks: list[tuple[str | None, list[str]]] = []
    for latent in map(latents.__getitem__, nx.utils.cuthill_mckee_ordering(network)):
        blocks.append((latent, [item for item in shape.factors[latent] if item in left]))
        left = {item: None for item in left if item not in shape.factors[latent]}
    blocks += [(None, list(left))] * bool(left)
    heights = [_height(items) for _, items in blocks]
    sides = [blocks]
    if len(measured) > _MOST_ON_ONE_SIDE and len(blocks) > 1 and not causes:
        ends = np.array(list(accumulate(heights)))
        cut = 1 + int(np.abs(ends[:-1] - ends[-1] / 2).argmin())
        sides = [blocks[cut:], blocks[:cut][::-1]]
    spacing = max(sum(heights) / (len(causes) + 0.5), 2.5 * _ROW)
    places: Places = {
        name: (-2.0, (index - len(causes) / 2) * spacing + spacing / 2 - _ROW)
        for index, name in enumerate(causes)
    }
    inner = 0.8 if len(sides) == 1 else 1.4
    for sign, side in zip((1, -1), sides, strict=False):
        top = -sum(_height(own) for _, own in side) / 2
        for name, own in side:
            rows = max(len(own), 2)
            if name is not None:
                places[name] = sign * inner, top + (rows - 1) / 2 * _ROW
            first = top + (rows - len(own)) / 2 * _ROW
            places |= {v: (sign * (inner + _REACH), first + i * _ROW) for i, v in enumerate(own)}
            top += _height(own)
    return places


def _height(items: list[str]) -> float:
    return max(len(items), 2) * _ROW + _GAP


def spread(names: list[str], pairs: list[Any], longest: float) -> Places:
    """Distances that follow the graph's, moved to the cells of a grid so that no boxes overlap."""
    network = nx.Graph(pairs)
    alone, names = [name for name in names if name not in network], list(network)
    scale = max(longest + 0.65, 1.2), 0.95
    side = int(np.ceil(1.45 * len(names) ** 0.5))
    across = max(side, int(np.ceil(len(alone) ** 0.5)), 1)
    # Variables without a link stand in rows above the rest.
    apart = {
        name: (index % across * scale[0], -0.5 - 0.4 * (index // across))
        for index, name in enumerate(alone)
    }
    if not names:
        return apart
    lengths = dict(nx.all_pairs_shortest_path_length(network))
    far = 1 + max((max(row.values()) for row in lengths.values()), default=0) ** 0.7
    distance = {a: {b: lengths[a].get(b, far) for b in names} for a in names}
    wanted = np.array([*nx.kamada_kawai_layout(network, distance).values()]).reshape(-1, 2)
    cells = np.indices((side, side)).reshape(2, -1).T.astype(float)
    # Staggered cells keep most edges from running through a third node.
    cells += np.column_stack([0.5 * (cells[:, 1] % 2), 0.3 * (cells[:, 0] % 2)])
    chosen = linear_sum_assignment(cdist((wanted + 1) * (side - 0.6) / 2, cells, "sqeuclidean"))[1]
    return apart | dict(zip(network, map(tuple, cells[chosen] * scale), strict=True))
