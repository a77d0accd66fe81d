from functools import partial

import jax
import numpy as np
import pytest

from jaxcd_kernels.sem import objectives
from jaxcd_kernels.sem.layout import Layout, path_model, structure
from testbed import candidates, reference

pytestmark = pytest.mark.usefixtures("unoptimised")

CASES = {
    "one parent": (Layout(9, 3, 9, True), candidates.one_factor(12, 9, 3, 0)),
    "several parents": (Layout(9, 4, 9), candidates.general(12, 9, 3, 0)),
    "any DAG": (Layout(9, 2), candidates.observed(12, 11, 0, 0.5)),
}


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient(name, x64, holzinger, generator):
    layout, adjacency = CASES[name]
    correlation = holzinger.corr().to_numpy()
    parents = adjacency[:, layout.num_leaves :].T
    position = generator.uniform(0.3, 0.9, (layout.size, len(adjacency)))
    free = structure(layout, parents, position.dtype)

    @jax.jit
    def evaluate(barrier):
        objective = objectives.of(layout, objectives.prepare(correlation), free, barrier)
        return objective(position), jax.grad(lambda x: objective(x).value.sum())(position)

    evaluation, automatic = evaluate(np.full(len(adjacency), 0.1))
    np.testing.assert_allclose(evaluation.gradient, automatic, atol=1e-8)
    assert (evaluation.curvature > 0).all()

    plain = objectives.straightened(layout, free, position, undo=True)
    np.testing.assert_allclose(objectives.straightened(layout, free, plain), position)
    weights, variance = map(np.asarray, jax.jit(partial(path_model, layout))(parents, plain))
    assert not weights[~adjacency.transpose(1, 2, 0)].round(12).any()
    least = np.linalg.slogdet(correlation)[1] + 9
    for lane, deviance in enumerate(evaluation.note):
        model = reference.implied(weights[..., lane], variance[:, lane], 9)
        assert deviance - least == pytest.approx(
            reference.discrepancy(correlation, model), rel=2e-4
        )
