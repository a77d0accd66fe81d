"""Example data that ship with the package. ``SOURCES.md`` has their credits."""

from importlib.resources import files

import pandas as pd

from jaxcd.errors import check_choice

NAMES = ("holzinger", "sachs")


def load(name: str) -> pd.DataFrame:
    """An example table, with a row for each observation.

    >>> load("holzinger").shape
    (301, 9)
    """
    check_choice("The example", name, NAMES)
    with (files(__name__) / f"{name}.csv").open("rb") as stream:
        return pd.read_csv(stream)
