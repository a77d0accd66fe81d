"""Whether branch and bound returns what exhaustive search does."""

from argparse import Namespace
from collections import defaultdict

import numpy as np

import jaxcd
from benchmarks.measure import print_table
from testbed.tables import KINDS, draw

# Five data sets, one of each kind, for every entry.
_SIZES = [6] * 4 + [7] * 4 + [8] * 5 + [9] * 23 + [10] * 3 + [11]


def run(options: Namespace) -> None:
    """Print the table."""
    outcomes = defaultdict(list)
    for index, size in enumerate(_SIZES[: 1 if options.quick else None]):
        for number, kind in enumerate(KINDS):
            data = draw(kind, size, options.seed + len(KINDS) * index + number)
            exact, every = (
                jaxcd.search(data, method=name, criterion="bic") for name in ("exact", "exhaustive")
            )
            outcomes[kind].append((exact.exact, exact.bic - every.bic))
    print_table(
        {
            "data": kind,
            "data sets": len(rows),
            "proven": sum(proven for proven, _ in rows),
            "same BIC to 0.002": sum(abs(lag) < 0.002 for _, lag in rows),
            "exact less exhaustive": "{:.4f} to {:.4f}".format(
                *np.percentile([lag for _, lag in rows], [0, 100])
            ),
        }
        for kind, rows in outcomes.items()
    )
