"""The options of each command."""

import argparse
import codecs
from pathlib import Path

from jaxcd import __version__

_GRAPH_HELP = "lavaan syntax, a file of it, or a CSV file of cause,effect rows"
_KNOWLEDGE_HELP = "a TOML file of required, forbidden, tiers, together and apart"
_EFFECT_HELP = "the least partial correlation that the auto criterion keeps (default: 0.1)"
_HYPERPARAMETERS = {
    "global-scale": 1,
    "edge-alpha": 1,
    "edge-beta": "the number of columns",
    "noise-shape": 1,
    "noise-rate": 0.5,
    "hubs": 0.01,
}


def parser() -> argparse.ArgumentParser:
    """The options of every command."""
    top = argparse.ArgumentParser(
        prog="jaxcd",
        description="Find hidden variables and causal graphs, and say how sure they are.",
        epilog="Try: jaxcd search --example holzinger",
    )
    top.add_argument("--version", action="version", version=f"jaxcd {__version__}")
    commands = top.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=purpose, description=f"{name}: {purpose}.")
        if name != "simulate":
            _add_input(sub, summarised=name != "sample")
        sub.add_argument(
            "--encoding", type=_encoding, default="utf-8", help="of the files read (default: utf-8)"
        )
        _add_output(sub)
        return sub

    add = command("search", "find the structure with the lowest score").add_argument
    add(
        "--model",
        default="one_factor",
        choices=["one_factor", "factor", "general", "hierarchical", "observed"],
        help="default: one_factor; factor adds cross-loadings, covariances and covariates, and "
        "general lets any column be a cause",
    )
    add(
        "--method",
        default="auto",
        choices=["auto", "exact", "exhaustive", "greedy", "continuous"],
        help="default: auto",
    )
    add(
        "--max-latents",
        type=int,
        metavar="K",
        help="default: as many as the columns allow, and half of them at most",
    )
    add("--min-children", type=int, metavar="N", help="items a factor (default: 3)")
    add("--covariates", nargs="+", metavar="NAME", help="columns that are causes, and no items")
    add("--correlated-factors", action="store_true", help="let factors correlate, without a DAG")
    add("--min-effect", type=float, metavar="R", help=_EFFECT_HELP)
    add("--top", type=int, metavar="N", help="runners-up to keep (default: 10)")
    add("--time-limit", type=float, metavar="SECONDS", help="then give the best so far")
    add("--seed", type=_seed, default=0, help="default: 0")
    add(
        "--criterion",
        default="auto",
        choices=["auto", "bic", "dimension"],
        help="default: auto, with a prior and statistics that suit the columns; bic and dimension "
        "are SALAD's own",
    )
    add("--knowledge", type=Path, metavar="FILE", help=_KNOWLEDGE_HELP)
    add("--bootstrap", type=int, metavar="N", help="resamples, to show what is stable")
    add("--checkpoint", type=Path, metavar="FILE", help="save an exact proof here, or resume it")
    add("--restarts", type=int, metavar="N", help="of the continuous method (default: 256)")
    add("--steps", type=int, metavar="N", help="of each restart (default: 1000)")

    add = command("sample", "draw a posterior over DAGs from the ranks of the data").add_argument
    add("--chains", type=int, metavar="N", help="default: 4")
    add("--warmup", type=int, metavar="N", help="sweeps to discard (default: a quarter)")
    add("--draws", type=int, metavar="N", help="for each chain (default: until they agree)")
    add("--max-sweeps", type=int, metavar="N", help="the cap on a run without --draws")
    add("--time-limit", type=float, metavar="SECONDS", help="then give the draws so far")
    add("--knowledge", type=Path, metavar="FILE", help=_KNOWLEDGE_HELP)
    add("--max-latents", type=int, metavar="K", help="hidden causes to allow (default: 0)")
    add("--likelihood", default="rank", choices=["rank", "gaussian"], help="default: rank")
    add("--checkpoint", type=Path, metavar="FILE", help="save the run here, or resume it")
    add("--seed", type=_seed, default=0, help="default: 0")
    for name, default in _HYPERPARAMETERS.items():
        add(f"--{name}", type=float, metavar="X", help=f"of the prior (default: {default})")

    add = command("fit", "fit one graph, with standard errors and fit indices").add_argument
    add("--graph", "--model", required=True, help=_GRAPH_HELP)
    add(
        "--scaling",
        default="unit",
        choices=["unit", "marker"],
        help="default: unit, for latents of variance 1; marker is lavaan's",
    )
    add(
        "--estimator",
        default="ml",
        choices=["ml", "robust"],
        help="default: ml; robust suits ordinal or heavy-tailed columns",
    )

    add = command("score", "give the BIC of many graphs").add_argument
    add(
        "--graphs",
        required=True,
        nargs="+",
        metavar="GRAPH",
        help=f"each is {_GRAPH_HELP}; or give one .npy file of adjacency matrices",
    )
    add(
        "--criterion",
        default="bic",
        choices=["bic", "auto", "bge"],
        help="of the score (default: bic)",
    )
    add("--min-effect", type=float, metavar="R", help=_EFFECT_HELP)

    simulate = command("simulate", "write random data from a linear DAG as CSV")
    add, either = simulate.add_argument, simulate.add_mutually_exclusive_group().add_argument
    add("--measured", type=int, default=10, metavar="M", help="variables (default: 10)")
    add("--latents", type=int, default=3, metavar="K", help="0 for none (default: 3)")
    add("--edge-probability", type=float, default=0.15, metavar="P", help="default: 0.15")
    either("--hierarchical", action="store_true", help="draw a latent hierarchy")
    either(
        "--topology", metavar="NAME", help="without latents: erdos_renyi, hub or barabasi_albert"
    )
    either("--graph", help=f"use this graph, not a random one: {_GRAPH_HELP}")
    add("--marginal", metavar="NAME", help="copula data: gaussian, t3, skew_normal or log_normal")
    add("--num-samples", type=int, default=1000, metavar="N", help="rows (default: 1000)")
    add("--seed", type=_seed, default=0, help="default: 0")
    return top


def _add_input(parser: argparse.ArgumentParser, summarised: bool) -> None:
    group = parser.add_argument_group("input")
    source = group.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "file", nargs="?", type=Path, help="CSV, TSV, Excel, SPSS, Stata or Parquet, a row a person"
    )
    source.add_argument("--example", metavar="NAME", help="embedded data: holzinger or sachs")
    add = group.add_argument
    add("--columns", nargs="+", metavar="NAME", help="use only these: x1,x2 or x1:x9 or 'x*'")
    add("--exclude", nargs="+", metavar="NAME", help="leave these out")
    add("--missing-codes", nargs="+", metavar="CODE", help="values that mean missing: -99, or none")
    add(
        "--kinds",
        nargs="+",
        metavar="[NAME=]KIND",
        help="continuous, ordinal, discrete or nominal, for all columns or some: site=nominal",
    )
    add(
        "--interventions",
        metavar="NAME",
        help="the column that names the variable which an experiment set in each row",
    )
    add("--sheet", metavar="NAME", help="of a workbook that has several")
    add("--separator", type=_separator, metavar="MARK", help="between cells: one character, or tab")
    add("--header", type=_header, metavar="ROW", help="the row that holds the names, or none")
    add("--decimal", choices=[".", ","], metavar="MARK", help="if the file leaves it in doubt")
    if not summarised:
        parser.set_defaults(num_samples=None)
        return
    add("--num-samples", type=int, metavar="N", help="the file is a matrix, from N observations")
    add("--missing", default="em", choices=["em", "listwise"], help="default: em, using all rows")
    add("--ranks", action="store_true", help="replace each column by its normal scores")


def _add_output(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print JSON")
    add("--out", type=Path, metavar="DIR", help="also write the results as files in DIR")
    add("--force", action="store_true", help="let --out replace an earlier run's files")
    add("--quiet", action="store_true", help="show no progress")


def _encoding(name: str) -> str:
    try:
        "".encode(codecs.lookup(name).name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not an encoding; try cp1252") from None
    return name


def _separator(text: str) -> str:
    mark = {"tab": "\t", "\\t": "\t", "space": " "}.get(text.lower(), text)
    if len(mark) != 1 or not mark.isascii() or mark in '"\n\r':
        raise argparse.ArgumentTypeError(f"{text!r} is not one character, tab or space")
    return mark


def _header(text: str) -> int:
    if text.lower() == "none":
        return 0
    if not (text.isdecimal() and 0 < int(text) <= 10_000):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a row's number from 1 nor none")
    return int(text)


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)
