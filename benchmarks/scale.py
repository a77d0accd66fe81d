"""More cores, more rows and more resamples."""

import os
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import jaxcd
from benchmarks.measure import Row, Timing, cold_and_warm, isolated, print_parts
from testbed import candidates

# The decimals in each file.
_FILES = {"rounded.csv": 3, "commas.csv": 3, "full.csv": 17, "full.parquet": 17}


def run(options: Namespace) -> None:
    """Print the tables."""
    print_parts(options, cores, rows, resamples)


def cores(options: Namespace) -> Iterator[Row]:
    """graphs scored a second, on Linux"""
    for kind, count in (("one_factor", 40_000), ("general", 4000), ("observed", 1_000_000)):
        count //= 100 if options.quick else 1
        one, two = (count / isolated(_score, kind, count, n, options.seed).warm for n in (1, 2))
        yield {
            "graphs": kind,
            "1 core": round(one),
            "2 cores": round(two),
            "ratio": f"{two / one:.2f}",
        }


def rows(options: Namespace) -> Iterator[Row]:
    """a million rows by 50 columns, from a file to a covariance, imports included"""
    with TemporaryDirectory() as folder:
        for name, decimals in _FILES.items():
            path = Path(folder) / name
            isolated(_write, path, 1000 if options.quick else 10**6, decimals)
            timing = isolated(_read, path).columns()
            size = f"{path.stat().st_size / 1e6:.0f} MB"
            yield {"file": name, "size": size, "time": timing["cold"], "peak": timing["peak"]}
            path.unlink()


def resamples(options: Namespace) -> Iterator[Row]:
    """the example with bootstrap=100"""
    yield dict(isolated(_bootstrap, 2 if options.quick else 100).columns())


def _score(kind: str, count: int, num_cores: int, seed: int) -> Timing:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:num_cores])
    shape = (20,) if kind == "observed" else (10, 3)
    data = jaxcd.simulate.data(jaxcd.simulate.one_factor_graph(shape[0], 3, seed=seed), 1000)
    batch = getattr(candidates, kind)(count, *shape, seed)
    return cold_and_warm(lambda: len(jaxcd.score(data, batch)), 15 if kind == "observed" else 3)


def _write(path: Path, count: int, decimals: int) -> None:
    import pyarrow.csv
    import pyarrow.parquet

    data = jaxcd.simulate.data(jaxcd.simulate.one_factor_graph(50, 10), count).round(decimals)
    write = pyarrow.csv.write_csv if path.suffix == ".csv" else pyarrow.parquet.write_table
    write(pyarrow.table(data), path)
    if path.stem == "commas":
        path.write_bytes(path.read_bytes().translate(bytes.maketrans(b",.", b";,")))


def _read(path: Path) -> Timing:
    def reduce() -> float:
        from jaxcd import cli
        from jaxcd.cli import commands

        options = cli.parser().parse_args(["search", str(path)])
        return commands.inputs.covariance(options, commands.inputs.table(options)).num_samples

    return cold_and_warm(reduce, 0)


def _bootstrap(count: int) -> Timing:
    return cold_and_warm(
        lambda: (
            jaxcd.search(jaxcd.datasets.load("holzinger"), bootstrap=count, criterion="bic").bic
        ),
        1,
    )
