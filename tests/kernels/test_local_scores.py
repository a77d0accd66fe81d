from functools import partial

import jax
import networkx as nx
import numpy as np
import pytest

from jaxcd_kernels.dag import local_scores
from jaxcd_kernels.dag.acyclic import bit_sets, is_acyclic
from jaxcd_kernels.dag.local_scores import Correlations
from testbed import candidates

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.mark.parametrize("nodes", [5, 32, 70])
def test_cycles_agree_with_networkx(nodes, generator):
    graphs = generator.random((60, nodes, nodes)) < 0.8 / nodes
    expected = [nx.is_directed_acyclic_graph(nx.DiGraph(graph)) for graph in graphs]
    assert is_acyclic(bit_sets(graphs.transpose(1, 2, 0))).tolist() == expected
    assert 0 < sum(expected) < 60


@pytest.mark.parametrize(("nodes", "rooted"), [(2, False), (5, True), (40, False), (33, True)])
def test_regressions_of_every_width_match_least_squares(x64, nodes, rooted, generator):
    matrix = np.corrcoef(generator.normal(size=(nodes, 2 * nodes + 2)))
    graphs = np.concatenate([candidates.observed(2, nodes, 0, share) for share in (0.1, 1)])
    data = Correlations(matrix, np.linalg.cholesky(matrix) if rooted else None)
    found = jax.device_get(jax.jit(partial(local_scores.regressions, volumes=True))(data, graphs))
    np.testing.assert_array_equal(found.num_parents, graphs.sum(1))
    for place in np.ndindex(len(graphs), nodes):
        some = np.flatnonzero(graphs[place[0], :, place[1]])
        parents, family = (
            np.linalg.slogdet(matrix[np.ix_(part, part)])[1] for part in (some, [place[1], *some])
        )
        assert found.log_volume[place] == pytest.approx(parents, abs=1e-9)
        assert found.log_variance[place] == pytest.approx(family - parents, abs=1e-9)
