"""Measures of absolute fit, under lavaan's conventions."""

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import chdtrc, chndtr, chndtrinc


def fit_indices(
    correlation: Float[np.ndarray, "measured measured"],
    implied: Float[np.ndarray, "measured measured"],
    discrepancy: float,
    dimension: int,
    num_samples: float,
) -> pd.Series:
    """The chi-square test, CFI, TLI, RMSEA with its 90% interval, and SRMR.

    The chi-square is ``n * discrepancy``, and the baseline model has independent variables.
    """
    size = len(correlation)
    chi_square, df = num_samples * discrepancy, size * (size + 1) // 2 - dimension
    baseline, baseline_df = -num_samples * np.linalg.slogdet(correlation)[1], size * (size - 1) // 2
    excess = max(chi_square - df, 0)
    worst = max(baseline - baseline_df, excess)

    def rmsea(noncentrality: float) -> float:
        return np.sqrt(noncentrality / (df * num_samples)) if df else 0.0

    def rmsea_limit(probability: float) -> float:
        if not df or chndtr(chi_square, df, 0) < probability:
            return 0.0
        return rmsea(chndtrinc(chi_square, df, probability))

    residual = (correlation - implied)[np.tril_indices(size)]
    return pd.Series(
        {
            "chi_square": chi_square,
            "df": df,
            "p_value": chdtrc(df, chi_square) if df else np.nan,
            "cfi": 1 - excess / worst if worst > 1e-8 else 1.0,
            "tli": 1 - (chi_square / df - 1) / (baseline / baseline_df - 1) if df else 1.0,
            "rmsea": rmsea(excess),
            "rmsea_lower": rmsea_limit(0.95),
            "rmsea_upper": rmsea_limit(0.05),
            "srmr": np.sqrt(np.mean(residual**2)),
        },
        dtype=float,
    )
