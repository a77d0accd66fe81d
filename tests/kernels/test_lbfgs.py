import jax
import jax.numpy as jnp
import numpy as np

from jaxcd_kernels.optimise import lbfgs


def rosenbrock(position):
    def value(x):
        # Undefined on one side, which the optimiser must treat as a wall.
        return jnp.where(x[1] > -2, (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2, jnp.nan)

    gradient = jax.grad(lambda x: value(x).sum())(position)
    return lbfgs.Evaluation(value(position), gradient, jnp.ones_like(position), position[0])


def test_lanes_converge_apart_and_a_failure_is_flagged(x64):
    start = jnp.array([[-1.2, 1.0, 3.0, 0.0], [1.0, 1.0, -1.9, -5.0]])
    state = jax.lax.fori_loop(
        0,
        200,
        lambda _, state: lbfgs.step(rosenbrock, state, jnp.full(4, 1e-14), jnp.full(4, 200)),
        lbfgs.init(start, memory=5),
    )
    assert state.done.all()
    assert state.converged.tolist() == [True, True, True, False]
    np.testing.assert_allclose(state.position[:, :3], 1, atol=1e-5)
    np.testing.assert_array_equal(state.note[:3], state.position[0, :3])
    assert state.num_steps[1] == 1
    assert state.value[3] == np.inf
