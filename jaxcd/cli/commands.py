"""What each command does."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import jaxcd
from jaxcd import simulate
from jaxcd.cli import inputs
from jaxcd.errors import DataError
from jaxcd.io import files
from jaxcd.io.files import to_csv
from jaxcd.results import FORMAT_VERSION, plain, to_json
from jaxcd.runtime import devices, dispatch


class _Output(NamedTuple):
    """A command's answer. Each form is made only if it is asked for."""

    text: Callable[[], str]
    values: Callable[[], dict[str, Any]]
    files: Callable[[], Iterable[tuple[str, str | bytes]]]


def run(options: Namespace) -> None:
    """Run the chosen command, print its answer, and write its files."""
    if options.out:
        _check_folder(options.out, options.command, options.force)
        checkpoint = vars(options).get("checkpoint")
        if checkpoint and checkpoint.resolve().is_relative_to(options.out.resolve()):
            checkpoint.parent.mkdir(parents=True, exist_ok=True)
    dispatch.keep_programs()
    with devices.within_memory():
        output = _COMMANDS[options.command](options)
        try:
            if options.json:
                sys.stdout.write(to_json(output.values()))
            elif not (options.out and options.command == "simulate"):
                sys.stdout.write(output.text())
            sys.stdout.flush()
        # A closed pipe must not cost the files.
        finally:
            if options.out:
                _write_folder(options, output)


def _write_folder(options: Namespace, output: _Output) -> None:
    """Write the files, and remove those of an earlier run, unless this one was given them."""

    options.out.mkdir(parents=True, exist_ok=True)
    stale = {options.out / name for name in _file_names(options.command)}
    for name, content in output.files():
        files.write(options.out / name, content)
        stale.discard(options.out / name)
    given = (vars(options).get(name) for name in ("file", "checkpoint", "knowledge", "graph"))
    kept = {os.path.realpath(path) for path in given if path}
    for path in stale if options.force else ():
        if os.path.realpath(path) not in kept:
            path.unlink(missing_ok=True)


def _file_names(command: str) -> tuple[str, ...]:
    return _OWN_FILES.get(command) or import_module("jaxcd.reports.folder").NAMES


def _check_folder(out: Path, command: str, force: bool) -> None:
    """Raise before the work, and not after it, if its files cannot be written."""
    names = _file_names(command)
    if not force and (taken := [name for name in names if (out / name).exists()]):
        raise DataError(
            f"{out / taken[0]} exists. Choose another --out, or replace it with --force."
        )
    nearest = next(path for path in (out.absolute(), *out.absolute().parents) if path.exists())
    files.check_writable(nearest, "Choose another --out.")


def _search(options: Namespace) -> _Output:
    from jaxcd.searches import check_width

    knowledge, table = inputs.knowledge(options), inputs.table(options)
    check_width(table.shape[1] - bool(options.interventions), options.model)
    return _reported(
        jaxcd.search(
            inputs.covariance(options, table),
            knowledge=knowledge,
            covariates=inputs.select(options.covariates or (), list(table.columns)),
            **_some(options, "correlated_factors min_effect"),
            progress=not options.quiet,
            **_some(options, "model method max_latents min_children top criterion"),
            **_some(options, "bootstrap restarts steps time_limit seed checkpoint"),
        ),
        None if options.num_samples else table,
    )


def _sample(options: Namespace) -> _Output:
    table, prior = inputs.table(options), jaxcd.bayes.Prior
    posterior = jaxcd.sample(
        table,
        knowledge=inputs.knowledge(options),
        kinds=inputs.kinds(options, table),
        prior=prior(**_some(options, " ".join(prior._fields))),
        screen=False,
        **_some(options, "max_latents interventions"),
        progress=not options.quiet,
        **_some(options, "chains warmup draws max_sweeps time_limit likelihood checkpoint seed"),
    )
    return _reported(posterior, table[list(posterior.names)])


def _fit(options: Namespace) -> _Output:
    graph = inputs.graph(options.graph, options.encoding)
    needed = None if graph.uses_every_column else graph.measured
    table = inputs.table(options, needed)
    result = jaxcd.fit(
        inputs.covariance(options, table), graph, **_some(options, "estimator scaling")
    )
    return _reported(result, None if options.num_samples else table)


def _some(options: Namespace, names: str) -> dict[str, Any]:
    return {name: value for name in names.split() if (value := vars(options)[name]) is not None}


def _reported(result: Any, table: pd.DataFrame | None = None) -> _Output:
    # Figures are slow to import.
    return _Output(
        lambda: f"{result}\n",
        result.to_dict,
        lambda: import_module("jaxcd.reports.folder").contents(result, table),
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
    covariance = inputs.covariance(options, inputs.table(options, needed))
    if covariance.note:
        print(covariance.note, file=sys.stderr)
    scores = jaxcd.score(
        covariance, graphs, progress=not options.quiet, **_some(options, "criterion min_effect")
    )
    table = scores.to_frame()
    table.insert(0, "graph", labels or table.index)
    table.insert(2, "delta_bic", table["bic"] - table["bic"].min())
    table["delta_score"] = table["score"] - table["score"].min()
    return _Output(
        lambda: (
            table.to_string(index=False, float_format="{:.3f}".format) + "\n"
            if labels
            else to_csv(table)
        ),
        lambda: {"format_version": FORMAT_VERSION, **plain(table).to_dict("list")},
        lambda: [("scores.csv", to_csv(table))],
    )


def _simulate(options: Namespace) -> _Output:
    random = {"edge_probability": options.edge_probability, "seed": options.seed}
    if options.graph:
        graph = inputs.graph(options.graph, options.encoding)
    elif options.hierarchical:
        graph = simulate.hierarchical_graph(options.measured, options.latents, seed=options.seed)
    elif options.latents and not options.topology:
        graph = simulate.one_factor_graph(options.measured, options.latents, **random)
    else:
        graph = simulate.random_dag(options.measured, **random, **_some(options, "topology"))
    draw: Any = simulate.copula_data if options.marginal else simulate.data
    table = draw(graph, options.num_samples, **_some(options, "marginal seed"))
    return _Output(
        lambda: to_csv(table),
        lambda: {
            "format_version": FORMAT_VERSION,
            "edges": graph.edges,
            "latents": graph.latents,
            "data": table.to_dict("list"),
        },
        lambda: [("data.csv", to_csv(table)), ("truth.lav", graph.to_lavaan())],
    )


_COMMANDS = {
    "search": _search,
    "sample": _sample,
    "fit": _fit,
    "score": _score,
    "simulate": _simulate,
}
_OWN_FILES = {"score": ("scores.csv",), "simulate": ("data.csv", "truth.lav")}
