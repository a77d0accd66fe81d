"""Graphs over the user's columns, rewritten over the indicators of the nominal ones."""

import numpy as np
from jaxtyping import Bool

from jaxcd.data.covariance import Covariance
from jaxcd.errors import DataError, listing


def expanded(
    covariance: Covariance,
    adjacency: Bool[np.ndarray, "*batch nodes nodes"],
    covariances: Bool[np.ndarray, "*batch nodes nodes"],
) -> tuple[Bool[np.ndarray, "*batch wider wider"], Bool[np.ndarray, "*batch wider wider"]]:
    """A link of a nominal column becomes one of each indicator, and all indicators covary."""
    if not covariance.indicators:
        return adjacency, covariances
    for name in covariance.indicators:
        if adjacency[..., covariance.columns.index(name)].any():
            raise DataError(
                f"A graph gives {name!r} a cause, and nothing causes a nominal column. Remove that "
                "edge, or declare another kind."
            )
    index = np.append(covariance.owners, np.arange(len(covariance.columns), adjacency.shape[-1]))
    marked = np.pad(covariance.is_indicator, (0, len(index) - len(covariance.names)))
    among = np.outer(marked, marked) & ~np.eye(len(index), dtype=bool)
    return adjacency[..., index[:, None], index], covariances[..., index[:, None], index] | among


def refuse(covariance: Covariance) -> None:
    """Raise if a search for latents meets a nominal column."""
    if covariance.indicators:
        raise DataError(
            f"The column {listing(covariance.indicators)} is nominal, and so cannot be an item of "
            "a factor. Leave it out, use sample or model='observed', or if its levels have an "
            "order, make it an ordered categorical."
        )
