"""The named hierarchies of SALAD and of Huang et al. (2022)."""

from jaxcd import Graph


def hierarchy(*families: tuple[str, str]) -> Graph:
    """A graph from pairs of causes and effects, each a list of names with spaces between."""
    edges = [
        (a, b) for causes, effects in families for a in causes.split() for b in effects.split()
    ]
    return Graph(edges, latents=sorted({cause for cause, _ in edges}))


HIERARCHIES = {
    "cover8": hierarchy(("L1", "X1 X2 X3 L2 L3"), ("L2 L3", "X4 X5 X6 X7 X8")),
    "diamond8": hierarchy(
        ("L1", "L2 L3 X1 X2"), ("L2", "L4 X3 X4"), ("L3", "L4 X5 X6"), ("L4", "X7 X8")
    ),
    "tree14": hierarchy(
        ("L1", "L2 L3 X11 X12"),
        ("L2", "L4 L5 X13"),
        ("L3", "L6 L7 X14"),
        ("L4 L5", "X1 X2 X3 X4 X5"),
        ("L6 L7", "X6 X7 X8 X9 X10"),
    ),
}
