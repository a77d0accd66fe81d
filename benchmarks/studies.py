"""The worked analyses of the leukemia and Sachs data."""

from argparse import Namespace
from collections.abc import Iterable

import pandas as pd
from scipy.stats import shapiro

import jaxcd
from benchmarks import charts


def run(options: Namespace) -> None:
    """Print each posterior, and where it departs from the Gaussian one and from a reference."""
    if not options.data:
        raise SystemExit("This suite needs --data.")
    folder = options.data / "data"
    reference = _pairs(pd.read_csv(folder / "sachs_graph_17.csv").to_numpy())
    for name, file in (("leukemia", "leukemia.csv"), ("sachs", "sachs_observational.csv")):
        data = pd.read_csv(folder / file)
        ranked, gaussian = (jaxcd.sample(data, likelihood=kind) for kind in ("rank", "gaussian"))
        found, normal = _pairs(ranked.median_graph().edges), _pairs(gaussian.median_graph().edges)
        rejected = [column for column in data if shapiro(data[column]).pvalue < 0.05]
        print(f"### {name}\n\n{ranked}\n")
        print(f"MAP graph: {len(ranked.map_graph().edges)} edges")
        print(f"Median effective sample size: {ranked.diagnostics()['ess'].median():.0f}")
        print(f"Shapiro-Wilk rejects {len(rejected)} of {data.shape[1]}: {', '.join(rejected)}")
        print(f"Gaussian likelihood: {len(normal)} edges, converged: {gaussian.converged}")
        sets = {"Only Gaussian": normal - found, "Only rank": found - normal}
        if name == "sachs":
            sets |= {"Not in the reference": found - reference, "Missed": reference - found}
        for title, pairs in sets.items():
            print(f"{title} (rank, Gaussian):")
            for pair in sorted(pairs):
                chances = (
                    f"{one.adjacency_probability.at[pair]:.2f}" for one in (ranked, gaussian)
                )
                print(f"  {' -- '.join(pair)}: {', '.join(chances)}")
        if options.plots:
            figures = {"qq": jaxcd.plot.normal_quantiles(data)} if name == "leukemia" else {}
            for kind, figure in {**figures, "graph": jaxcd.plot.path_diagram(ranked)}.items():
                charts.write(figure, options.plots / f"{name}_{kind}.svg")


def _pairs(edges: Iterable) -> set[tuple[str, ...]]:
    return {tuple(sorted(edge)) for edge in edges}
