"""Measures of absolute fit, under lavaan's conventions."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import chdtrc, chndtr, chndtrinc

NAMES = "chi_square df p_value cfi tli rmsea rmsea_lower rmsea_upper srmr".split()  # noqa: SIM905


class ChiSquare(NamedTuple):
    """A test against the unrestricted model, and the factor by which its statistic is too large."""

    statistic: float
    df: int
    scaling: float = 1.0

    @property
    def excess(self) -> float:
        """The estimate of its non-centrality."""
        return max(self.statistic - self.scaling * self.df, 0)


def fit_indices(
    model: ChiSquare, baseline: ChiSquare, residuals: Float[np.ndarray, " moments"], count: float
) -> pd.Series:
    """The chi-square test, CFI, TLI, RMSEA with its 90% interval, and SRMR.

    The baseline model has independent variables. With a scaling the chi-square is the scaled one,
    and the indices are those that lavaan calls robust.
    """
    df, chi_square = model.df, model.statistic / model.scaling
    worst = max(baseline.excess, model.excess)

    def rmsea(noncentrality: float) -> float:
        return np.sqrt(noncentrality / (df * count)) if df else 0.0

    def rmsea_limit(probability: float) -> float:
        if not df or chndtr(chi_square, df, 0) < probability:
            return 0.0
        return rmsea(model.scaling * chndtrinc(chi_square, df, probability))

    def per_df(test: ChiSquare) -> float:
        return test.statistic / test.df - test.scaling

    figures = (
        chi_square,
        df,
        chdtrc(df, chi_square) if df else np.nan,
        1 - model.excess / worst if worst > 1e-8 else 1.0,
        1 - per_df(model) / per_df(baseline) if df else 1.0,
        rmsea(model.excess),
        rmsea_limit(0.95),
        rmsea_limit(0.05),
        np.sqrt(np.mean(residuals**2)),
    )
    return pd.Series(figures, NAMES, dtype=float)
