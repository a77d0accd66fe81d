import numpy as np
import pytest

from jaxcd_kernels.dag import regression


def test_subset_table_matches_numpy(x64, holzinger):
    correlation = holzinger.corr().to_numpy()[:6, :6]
    table = regression.subset_log_determinants(correlation)
    for subset, value in enumerate(table.tolist()):
        members = [index for index in range(6) if subset >> index & 1]
        assert value == pytest.approx(np.linalg.slogdet(correlation[np.ix_(members, members)])[1])
