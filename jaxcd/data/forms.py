"""From any accepted form of data to its ``Covariance``."""

from collections.abc import Sequence

import pandas as pd
from numpy.typing import ArrayLike

from jaxcd.data import columns as column_checks
from jaxcd.data import interventions as experiments
from jaxcd.data import kinds as column_kinds
from jaxcd.data import screening
from jaxcd.data.covariance import Covariance, summarise
from jaxcd.data.interventions import Interventions
from jaxcd.data.kinds import Kinds
from jaxcd.errors import DataError, check_known, listing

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
        frame, set_cells = experiments.split(column_checks.as_frame(data), interventions)
        declared = column_kinds.declared(kinds, list(frame))
        chosen = frame if names is None else frame[_in_order(names, list(frame))]
        if not isinstance(kinds, str):
            kinds = {name: kind for name, kind in declared.items() if name in chosen}
        screening.screen(chosen, kinds, labels=names is None, wild=not ranks)
        return summarise(chosen, ranks=ranks, kinds=kinds, set_cells=set_cells)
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
    return data if names is None else data.select(_in_order(names, data.columns))


def _in_order(names: Sequence[str], columns: Sequence[str]) -> list[str]:
    check_known(names, columns)
    return [column for column in dict.fromkeys(columns) if column in names]
