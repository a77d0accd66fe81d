"""The look that all figures share."""

from functools import cached_property
from io import BytesIO

import matplotlib.figure

INK, FAINT, BLUE, RED, PALE = "#1f2933", "#9aa5b1", "#2b6cb0", "#c0392b", "#e6effa"
FONT_SIZE = 9
#: About the width of a character, in inches.
CHARACTER = 0.075


class Figure(matplotlib.figure.Figure):
    """A figure that a notebook shows without pyplot."""

    def render(self, kind: str, dpi: int = 200) -> bytes:
        """The content of a file of this kind, such as ``"svg"`` or ``"png"``."""
        buffer = BytesIO()
        self.savefig(buffer, format=kind, dpi=dpi)
        return buffer.getvalue()

    @cached_property
    def svg(self) -> bytes:
        """The SVG file of the figure as it stood when this was first read."""
        return self.render("svg")

    def _repr_png_(self) -> bytes:
        return self.render("png", 100)


def label(text: object, most: int = 40) -> str:
    """A user's text on one line, cut short, and safe from being read as mathematics."""
    line = " ".join(str(text).split())
    return (line if len(line) <= most else line[: most - 1] + "…").replace("$", r"\$")
