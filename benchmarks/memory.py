"""Peak memory while a generator supplies a million ``Graph`` objects."""

from argparse import Namespace

import jaxcd
from benchmarks.measure import Timing, cold_and_warm, isolated, print_table
from benchmarks.scoring import sample
from testbed import candidates


def run(options: Namespace) -> None:
    """Print the table. The time includes making the graphs."""
    timing = isolated(_stream, 100 if options.quick else 1_000_000, options.seed)
    columns = timing.columns()
    print_table(
        [
            {
                "1-factor graphs": f"{timing.result:,}",
                "cold": columns["cold"],
                "peak": columns["peak"],
            }
        ]
    )


def _stream(count: int, seed: int) -> Timing:
    data = sample(seed)
    graphs = (
        jaxcd.Graph.from_adjacency(one, list(data))
        for block in range(100)
        for one in candidates.one_factor(count // 100, 10, 3, seed + block)
    )
    return cold_and_warm(lambda: len(jaxcd.score(data, graphs)), repeats=0)
