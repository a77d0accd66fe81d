"""Tables as CSV."""

import pandas as pd


def to_csv(table: pd.DataFrame) -> str:
    """CSV in which no name can be taken for a spreadsheet formula."""

    def as_text(cell: str) -> str:
        return f"'{cell}" if cell.startswith(tuple("=+-@\t\r")) else cell

    text = {name: cells.map(as_text) for name, cells in table.items() if cells.dtype.kind == "O"}
    return table.assign(**text).rename(columns=as_text).to_csv(index=False, lineterminator="\n")
