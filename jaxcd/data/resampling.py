"""The covariance of a bootstrap sample."""

from contextlib import suppress

import numpy as np

from jaxcd.data.covariance import Covariance, of_rows, with_experiments
from jaxcd.errors import DataError

_TRIALS = 20


def resampled(covariance: Covariance, generator: np.random.Generator) -> Covariance:
    """The covariance of a bootstrap sample of the rows, or else a Wishart draw."""
    size, rows, names = covariance.num_samples, covariance.rows, covariance.names
    if rows is None or (covariance.is_joint and not covariance.resamples_rows):
        covariance.require_joint()
        lower = np.tril(generator.normal(size=covariance.matrix.shape), -1)
        lower += np.diag(np.sqrt(generator.chisquare(size - 1 - np.arange(len(lower)))))
        root = np.linalg.cholesky(covariance.matrix) @ lower
        drawn = Covariance(root @ root.T / (size - 1), size, names=names)
        return covariance.with_numbers(drawn)
    for _ in range(_TRIALS):
        # A rare answer may be left out, so that its column is constant.
        with suppress(DataError):
            index, marks = generator.choice(len(rows), len(rows)), covariance.set_cells
            drawn = covariance.with_numbers(of_rows(rows[index], names, covariance.is_wide))
            return with_experiments(drawn, None if marks is None else marks[index])
    raise DataError(f"Too few distinct rows to resample: {size:,.0f} for {len(names)} columns.")
