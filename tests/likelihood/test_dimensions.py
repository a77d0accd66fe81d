from functools import partial

import jax
import numpy as np

from jaxcd import kernels
from jaxcd.likelihood.dimensions import dimensions
from jaxcd.likelihood.encodings import as_adjacency
from jaxcd_kernels.sem.layout import Layout
from testbed import candidates


def test_closed_forms_equal_the_rank(generator):
    loadings = generator.integers(3, size=(600, 8, 1)) == np.arange(3)
    loadings ^= generator.random(loadings.shape) < 0.05
    parents = np.concatenate([loadings, candidates.observed(600, 3, 0, 0.4)], axis=1)
    expected = jax.vmap(partial(kernels.dimension, num_measured=8))(as_adjacency(parents))
    np.testing.assert_array_equal(dimensions(Layout(8, 3, 8), parents), expected)
    assert (np.asarray(expected) < parents.sum((1, 2)) + 8).sum() > 50
