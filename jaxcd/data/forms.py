"""From any accepted form of data to its ``Covariance``."""

from collections.abc import Sequence

import pandas as pd
from numpy.typing import ArrayLike

from jaxcd.data import columns as column_checks
from jaxcd.data import kinds as column_kinds
from jaxcd.data.covariance import Covariance, of_table
from jaxcd.data.interventions import Interventions
from jaxcd.data.kinds import Kinds
from jaxcd.errors import DataError, listing

type Data = Covariance | pd.DataFrame | ArrayLike


def as_covariance(
    data: Data,
    names: Sequence[str] | None = None,
    *,
    ranks: bool = False,
    kinds: Kinds = None,
    interventions: Interventions = None,
) -> Covariance:
    """Summarise any accepted form of data, keeping only the named columns, in data order."""
    if not isinstance(data, Covariance):
        return of_table(data, names, ranks=ranks, kinds=kinds, interventions=interventions)
    if interventions is not None:
        raise DataError("interventions goes with the rows. Pass it to Covariance.from_data.")
    if ranks or (kinds is not None and data.rows is None):
        raise DataError(
            f"{'ranks' if ranks else 'kinds'} needs rows of observations, not a matrix."
        )
    if declared := column_kinds.declared(kinds, data.columns):
        nominal = {name for name, kind in declared.items() if kind == "nominal"}
        if odd := sorted(nominal ^ (declared.keys() & data.indicators.keys())):
            raise DataError(f"Tell Covariance.from_data whether {listing(odd)} is nominal.")
        data = data.replaced(declared=data.declared | declared)
    return data if names is None else data.select(column_checks.in_order(names, data.columns))
