"""What each command does."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import pandas as pd
from platformdirs import user_cache_path

from jaxcd import inputs, simulate
from jaxcd.errors import DataError
from jaxcd.fitting import fit
from jaxcd.results import FORMAT_VERSION, FitResult, SearchResult, plain, to_json
from jaxcd.scoring import score
from jaxcd.searches import search


class _Output(NamedTuple):
    """A command's answer. Each form is made only if it is asked for."""

    text: Callable[[], str]
    values: Callable[[], dict[str, Any]]
    files: Callable[[], tuple[str, ...]]


def run(options: Namespace) -> None:
    """Run the chosen command, print its answer, and write its files."""
    command, file_names = _COMMANDS[options.command]
    paths = [options.out / name for name in file_names] if options.out else []
    if not options.force and (taken := [path for path in paths if path.exists()]):
        raise DataError(f"{taken[0]} exists. Choose another --out, or replace it with --force.")
    _keep_compiled_programs()
    output = command(options)
    if options.json:
        sys.stdout.write(to_json(output.values()))
    elif not (paths and options.command == "simulate"):
        sys.stdout.write(output.text())
    if paths:
        options.out.mkdir(parents=True, exist_ok=True)
        for path, content in zip(paths, output.files(), strict=True):
            draft = path.with_name(f".{path.name}.{os.getpid()}")
            draft.write_text(content, encoding="utf-8")
            draft.replace(path)


def _search(options: Namespace) -> _Output:
    result = search(
        inputs.covariance(options),
        model=options.model,
        method=options.method,
        max_latents=options.max_latents,
        min_children=options.min_children,
        top=options.top,
        time_limit=options.time_limit,
        seed=options.seed,
        criterion=options.criterion,
        progress=not options.quiet,
    )
    return _fitted(result, result.fit)


def _fit(options: Namespace) -> _Output:
    graph = inputs.graph(options.graph, options.encoding)
    needed = None if graph.uses_every_column else graph.measured
    result = fit(inputs.covariance(options, needed), graph)
    return _fitted(result, result)


def _fitted(result: FitResult | SearchResult, fitted: FitResult) -> _Output:
    text = f"{result}\n"
    return _Output(
        lambda: text,
        result.to_dict,
        lambda: (
            text,
            to_json(result.to_dict()),
            _csv(fitted.parameters),
            result.graph.to_lavaan(),
        ),
    )


def _score(options: Namespace) -> _Output:
    graphs: Any
    if len(options.graphs) == 1 and options.graphs[0].lower().endswith(".npy"):
        graphs, needed = inputs.adjacency_file(options.graphs[0]), None
        labels = None
    else:
        labels = options.graphs
        graphs = [inputs.graph(label, options.encoding) for label in labels]
        every = any(graph.uses_every_column for graph in graphs)
        needed = None if every else [name for graph in graphs for name in graph.measured]
    covariance = inputs.covariance(options, needed)
    if covariance.note:
        print(covariance.note, file=sys.stderr)
    table = score(covariance, graphs, progress=not options.quiet).to_frame()
    table.insert(0, "graph", labels or table.index)
    table.insert(2, "delta_bic", table["bic"] - table["bic"].min())
    return _Output(
        lambda: (
            table.to_string(index=False, float_format="{:.3f}".format) + "\n"
            if labels
            else _csv(table)
        ),
        lambda: {"format_version": FORMAT_VERSION, **plain(table).to_dict("list")},
        lambda: (_csv(table),),
    )


def _simulate(options: Namespace) -> _Output:
    random = {"edge_probability": options.edge_probability, "seed": options.seed}
    if options.graph:
        graph = inputs.graph(options.graph, options.encoding)
    elif options.latents:
        graph = simulate.one_factor_graph(options.measured, options.latents, **random)
    else:
        graph = simulate.random_dag(options.measured, **random)
    table = simulate.data(graph, options.num_samples, seed=options.seed)
    return _Output(
        lambda: _csv(table),
        lambda: {
            "format_version": FORMAT_VERSION,
            "edges": graph.edges,
            "latents": graph.latents,
            "data": table.to_dict("list"),
        },
        lambda: (_csv(table), graph.to_lavaan()),
    )


def _csv(table: pd.DataFrame) -> str:
    """CSV in which no name can be taken for a spreadsheet formula."""

    def as_text(cell: str) -> str:
        return f"'{cell}" if cell.startswith(tuple("=+-@\t\r")) else cell

    text = {name: cells.map(as_text) for name, cells in table.items() if cells.dtype.kind == "O"}
    return table.assign(**text).rename(columns=as_text).to_csv(index=False, lineterminator="\n")


def _keep_compiled_programs() -> None:
    if not os.environ.get("JAX_COMPILATION_CACHE_DIR"):
        jax.config.update("jax_compilation_cache_dir", str(user_cache_path("jaxcd")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


_FIT_FILES = ("report.txt", "result.json", "parameters.csv", "model.lav")
_COMMANDS = {
    "search": (_search, _FIT_FILES),
    "fit": (_fit, _FIT_FILES),
    "score": (_score, ("scores.csv",)),
    "simulate": (_simulate, ("data.csv", "truth.lav")),
}
