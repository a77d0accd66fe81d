"""Whether branch and bound returns what exhaustive search does, and how far its fits err."""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import numpy as np

import jaxcd
from benchmarks.factors import questionnaires
from benchmarks.measure import Row, print_parts
from jaxcd.searches.one_factor import branch_and_bound, cluster_costs, partitions
from testbed.tables import KINDS, draw

# Of simulated data sets, and again of subsets of real items.
_SIZES = [9] * 86 + [10] * 12 + [11] * 2


def run(options: Namespace) -> None:
    """Print the tables."""
    print_parts(options, answers, restarts)


def _tables(options: Namespace) -> Iterator[tuple[str, Any]]:
    real = questionnaires(options) if options.data else {}
    for index, size in enumerate(_SIZES[: 2 if options.quick else None]):
        yield (kind := KINDS[index % len(KINDS)]), draw(kind, size, options.seed + index)
        if real:
            data = real[name := ("bfi", "Harman")[index % 2]]
            names = (
                np.random.default_rng([options.seed, index])
                .permutation(data.columns)[:size]
                .tolist()
            )
            yield name, data[names] if name == "bfi" else data.select(names)


def answers(options: Namespace) -> Iterator[Row]:
    """both criteria in turn, with the fitted bounds that such small tables would not need"""
    outcomes = defaultdict(list)
    with ExitStack() as stack:
        stack.enter_context(patch.object(branch_and_bound, "QUICK_PASS", -1))
        stack.enter_context(patch.object(partitions, "_WORTH_TIGHTENING", 1))
        for index, (kind, data) in enumerate(_tables(options)):
            exact, every = (
                jaxcd.search(data, method=name, criterion=("auto", "bic")[index // 4 % 2])
                for name in ("exact", "exhaustive")
            )
            outcomes[kind].append((exact.exact, exact.score - every.score))
    for kind, rows in outcomes.items():
        yield {
            "data": kind,
            "data sets": len(rows),
            "proven": sum(proven for proven, _ in rows),
            "same score to 0.002": sum(abs(lag) < 0.002 for _, lag in rows),
            "exact less exhaustive": "{:.4f} to {:.4f}".format(
                *np.percentile([lag for _, lag in rows], [0, 100])
            ),
        }


def restarts(options: Namespace) -> Iterator[Row]:
    """a sample of a proof's bounds, beside fits with more starts and ten times the steps"""
    tables = {
        "2 x 8 Likert": jaxcd.simulate.survey([8, 8], 500, kind="likert", seed=options.seed)[1]
    }
    if options.data:
        tables["bfi, 15 items"] = questionnaires(options)["bfi"].iloc[:, :15]
    for name, data in tables.items():
        for bound, values in _excesses(data).items():
            excess = np.concatenate(values)
            yield {
                "data": name,
                "bound": bound,
                "checked": f"{len(excess):,}",
                "too high": f"{np.mean(excess > 0):.3%}",
                "by over 3": f"{np.mean(excess > 3):.3%}",
            }


def _excesses(data: Any) -> dict[str, list[np.ndarray]]:
    """By how much each bound exceeds a closer fit that has no margin."""
    found, own = defaultdict(list), (cluster_costs.of_members, cluster_costs.of_partitions)

    def clusters(space: Any, fitted: bool, *state: np.ndarray) -> Any:
        bounds = own[0](space, fitted, *state)
        if fitted:
            with patch.multiple(cluster_costs, EFFORT=(8, 50), _MARGIN=0.0):
                closer = own[0](space, fitted, *state[:2], *(part[::7] for part in state[2:]))
            found["a cluster"].append(bounds[0][::7] - closer[0] / cluster_costs._TRUSTED - 1e-6)
        return bounds

    def wholes(space: Any, sets: np.ndarray, steps: int) -> np.ndarray:
        bounds = own[1](space, sets, steps)
        with patch.multiple(cluster_costs, _TRUSTED=1.0, _MARGIN=0.0):
            excess = bounds[::7] - own[1](space, sets[::7], 400)
        found["a partition"].append(excess[np.isfinite(excess)])
        return bounds

    with (
        patch.multiple(cluster_costs, of_members=clusters, of_partitions=wholes),
        patch.object(branch_and_bound, "QUICK_PASS", -1),
    ):
        jaxcd.search(data, method="exact")
    return {name: values for name, values in found.items() if sum(map(len, values))}
