"""Example data that ship with the package.

``holzinger``: nine mental-ability tests taken by 301 pupils (Holzinger and Swineford, 1939),
as distributed with lavaan 0.7-2 under the GPL.

``sachs``: eleven proteins and lipids in 853 unperturbed cells (Sachs et al., 2005), as
distributed with cdt 0.6.0 under the Apache 2.0 licence.
"""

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
    with (files("jaxcd") / "data" / f"{name}.csv").open("rb") as stream:
        return pd.read_csv(stream)
