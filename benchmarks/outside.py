"""The real tables in the folder that ``--data`` names."""

from argparse import Namespace

import pandas as pd

import jaxcd

_SAMPLE_SIZES = {"harman74": 145, "thurstone": 213}


def bfi(options: Namespace) -> pd.DataFrame:
    """The 25 items, with their gaps."""
    return pd.read_csv(options.data / "data" / "bfi.csv").loc[:, "A1":"O5"]


def correlations(options: Namespace, name: str) -> jaxcd.Covariance:
    """Harman's or Thurstone's tests."""
    size = _SAMPLE_SIZES[name]
    matrix = pd.read_csv(options.data / "data" / f"{name}_cor_n{size}.csv", index_col=0)
    return jaxcd.Covariance(matrix, size)
