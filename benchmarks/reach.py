"""How far proof reaches within the default budget."""

from argparse import Namespace
from collections.abc import Iterator

import jaxcd
from benchmarks.measure import print_table

_SHAPES = [(16, 4), (20, 5), (24, 6), (20, 2)]
_SAMPLE_SIZES = (100, 300, 10_000)


def run(options: Namespace) -> None:
    """Print the table. The budget is a count of work, so it is the same on any machine."""
    print_table(_rows(options))


def _rows(options: Namespace) -> Iterator[dict[str, object]]:
    seeds = range(options.seed, options.seed + (1 if options.quick else options.repeats))
    for measured, latents in [(10, 3)] if options.quick else _SHAPES:
        row: dict[str, object] = {"measured, latents": f"{measured}, {latents}"}
        for num_samples in _SAMPLE_SIZES:
            gaps = []
            for seed in seeds:
                truth = jaxcd.simulate.one_factor_graph(measured, latents, seed=seed)
                result = jaxcd.search(
                    jaxcd.simulate.data(truth, num_samples, seed=seed), criterion="bic"
                )
                gaps += [] if result.exact else [result.bic - result.lower_bound]
            left = f" (gap up to {max(gaps):.0f})" if gaps else ""
            row[f"n = {num_samples:,}"] = f"{len(seeds) - len(gaps)} of {len(seeds)}{left}"
        yield row
