"""A result as HTML that needs no other file and runs no script."""

from base64 import b64encode
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd

from jaxcd import __version__, plot
from jaxcd.plot.canvas import Figure
from jaxcd.reports import illustrations
from jaxcd.results import Result

_MOST_ROWS = 150
_FRAGMENT = '<pre>{{ result }}</pre><img alt="Path diagram" src="{{ diagram | inline }}">'


def document(result: Result, shown: illustrations.Exhibits | None = None) -> str:
    """The whole report."""
    title, _, summary = str(result).partition("\n")
    return _render(
        (files("jaxcd.reports") / "page.html").read_text("utf-8"),
        title=title,
        summary=summary,
        shown=shown or illustrations.of(result),
        captions=illustrations.FIGURES,
        headings=illustrations.TABLES,
        most_rows=_MOST_ROWS,
        version=__version__,
    )


def fragment(result: Any) -> str:
    """The summary and the path diagram, for a notebook."""
    return _render(_FRAGMENT, result=result, diagram=plot.path_diagram(result))


def _render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(autoescape=True)
    environment.filters |= {"inline": _inline, "cell": _cell}
    return environment.from_string(template).render(values)


def _inline(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + b64encode(figure.svg).decode()


def _cell(value: object) -> object:
    if isinstance(value, float):
        if pd.isna(value):
            return "-"
        return f"{value:.3f}" if 1e-3 <= abs(value) < 100 or not value else f"{value:.4g}"
    return value
