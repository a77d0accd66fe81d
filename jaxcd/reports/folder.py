"""A result as the files that ``--out`` writes."""

from collections.abc import Iterator

import pandas as pd

from jaxcd.bayes.posterior import Posterior
from jaxcd.io import storage
from jaxcd.io.files import to_csv
from jaxcd.reports import illustrations, page
from jaxcd.results import to_json
from jaxcd.searches.search_result import SearchResult, fit_of
from jaxcd.sem.fit_result import FitResult

_ROW = "row in file"

#: Every file that some result has.
NAMES = (
    *("result.jaxcd", "report.txt", "result.json", "model.lav", "graph.dot", "report.html"),
    "factor_scores.csv",
    *(f"{name}.csv" for name in illustrations.TABLES),
    *(f"{name}.{kind}" for name in illustrations.FIGURES for kind in ("svg", "png")),
)


def contents(
    result: FitResult | SearchResult | Posterior, data: pd.DataFrame | None = None
) -> Iterator[tuple[str, str | bytes]]:
    """Each file's name and content. The saved result comes first, since it can give the rest."""
    yield "result.jaxcd", storage.to_bytes(result)
    yield "report.txt", f"{result}\n"
    yield "result.json", to_json(result.to_dict())
    graph = result.median_graph() if isinstance(result, Posterior) else result.graph
    if all(map(graph.children, graph.latents)):
        yield "model.lav", graph.to_lavaan()
    yield "graph.dot", graph.to_dot(result.shown().marks)
    if graph.latents and data is not None and not isinstance(result, Posterior):
        fit = fit_of(result)
        yield (
            "factor_scores.csv",
            to_csv(fit.factor_scores(data).reset_index(names=_ROW, allow_duplicates=True)),
        )
    shown = illustrations.of(result, data)
    yield from ((f"{name}.csv", to_csv(table)) for name, table in shown.tables.items())
    for name, figure in shown.figures.items():
        yield f"{name}.svg", figure.svg
        yield f"{name}.png", figure.render("png")
    yield "report.html", page.document(result, shown)
