"""The maximum of any Gaussian likelihood over one path model, under linear restrictions.

It serves what the batched kernels do not: fixed and equal parameters, and incomplete rows. Fisher
scoring gives the first steps and BFGS the rest. A barrier that fades keeps the noises' covariance
positive definite.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse

from jaxcd.data.missing import Normal
from jaxcd.sem.path_model import PathModel, expected_information

#: ``-2 log L`` at a Gaussian, and its derivatives in the covariance and the mean.
Slopes = Callable[[Normal], tuple[float, np.ndarray, np.ndarray]]

# In units of -2 log L.
_BARRIERS = (1e-2, 1e-4, 1e-6, 1e-8)
_NEARLY = 1e-4
_LEAST_START, _RIDGE, _SINGULAR = 0.0025, 1e-6, 1e-13
_DAMPING, _FLAT = 1e-4, 1e-9
_ROUNDS, _STEPS, _HALVINGS = 40, 40, 40


class Maximum(NamedTuple):
    """Where a climb ended. The deviance is infinite if no start was proper."""

    model: PathModel
    mean: Float[np.ndarray, " measured"]
    deviance: float
    converged: bool


def of_sample(sample: Float[np.ndarray, "measured measured"], count: float) -> Slopes:
    """The likelihood of complete rows, measured from that of a perfect fit."""
    least = np.linalg.slogdet(sample)[1] + len(sample)

    def slopes(normal: Normal) -> tuple[float, np.ndarray, np.ndarray]:
        precision = np.linalg.inv(normal.covariance)
        value = np.linalg.slogdet(normal.covariance)[1] + (precision * sample).sum() - least
        return count * value, count * (precision - precision @ sample @ precision), 0 * normal.mean

    return slopes


def maximise(
    slopes: Slopes,
    seen: Float[np.ndarray, " measured"],
    model: PathModel,
    space: tuple[np.ndarray, sparse.csr_array] | None,
    tolerance: float,
) -> Maximum:
    """Climb from ``model`` until a step gains under ``tolerance``. ``seen`` counts each column."""
    (first, second), size = model.ends(), len(seen)
    offset, basis = space or (np.zeros(len(first)), sparse.eye_array(len(first), format="csr"))
    of_noise, count = ~model.is_path(), basis.shape[1]
    noisy = ((abs(basis).sum(1) > 0) | (offset != 0))[-len(model.paths) :]
    cells, twice = np.ix_(noisy, noisy), of_noise * (2 - (first == second))
    rows = np.append(seen, np.full(len(noisy) - size, seen.max()))
    ends = rows[first], rows[second]
    weights = np.minimum(*ends) ** 0.5

    def at(point: np.ndarray) -> tuple[PathModel, np.ndarray, np.ndarray, np.ndarray]:
        """The model, its implied covariance, and the inverse and the pivots of its noise's."""
        current = model.with_values(offset + basis @ point[:count])
        noise, implied = (
            current.noise[cells] + ridge * np.eye(noisy.sum()),
            current.implied(size),
        )
        pivots = np.diag(np.linalg.cholesky(noise))
        np.linalg.cholesky(implied - _SINGULAR * np.eye(size))
        inverse = np.zeros(current.noise.shape)
        inverse[cells] = np.linalg.inv(noise)
        return current, implied, inverse, pivots

    def objective(point: np.ndarray, barrier: float) -> tuple[float, np.ndarray]:
        try:
            current, implied, inverse, pivots = at(point)
        except np.linalg.LinAlgError:
            return np.inf, point
        deviance, slope, by_mean = slopes(Normal(point[count:], implied))
        left, right = (part[:, :size] for part in current.sensitivities())
        # The trace stops the barrier from inflating a latent, whose scale is free.
        push = twice * ((first == second) - inverse[first, second])
        gradient = basis.T @ (2 * (left @ slope * right).sum(1) + barrier * push)
        fence = np.trace(current.noise) - 2 * np.log(pivots).sum()
        return deviance + barrier * fence, np.append(gradient, by_mean)

    def inverse_hessian(point: np.ndarray, barrier: float) -> np.ndarray:
        current, implied, inverse, _ = at(point)
        precision, unit = np.linalg.inv(implied), np.eye(len(noisy))
        left, right = (weights[:, None] * part[:, :size] for part in current.sensitivities())
        hessian = 2 * expected_information(left, right / weights[:, None], precision)
        fence = expected_information(unit[first] * twice[:, None] / 2, unit[second], inverse)
        own, fence = (basis.T @ (basis.T @ part).T for part in (hessian, 2 * barrier * fence))
        scale = np.outer(*[np.sqrt(np.diag(own) + _DAMPING * seen.min())] * 2)
        sizes, directions = np.linalg.eigh(own / scale)
        # A flat direction, such as a latent's scale, is made stiff, or BFGS would run along it.
        added = np.where(sizes < _FLAT, 1, _DAMPING)
        result = np.zeros((count + size,) * 2)
        stiffened = (own + fence) / scale + directions * added @ directions.T
        result[:count, :count] = np.linalg.inv(stiffened) / scale
        result[count:, count:] = implied / (2 * np.sqrt(np.outer(seen, seen)))
        return result

    values = np.where(first == second, np.maximum(model.values(), _LEAST_START), model.values())
    # Fixed values may leave no room inside the boundary, as a correlation of 1 does.
    for ridge, shrink in product((0, _RIDGE), (0.99, 0.8, 0.4, 0.1, 0)):  # noqa: B007
        trial = np.where(first == second, values / max(shrink, 0.01), values * shrink**of_noise)
        point = np.append(basis.T @ (trial - offset), np.zeros(size))
        if objective(point, 0)[0] < np.inf:
            break
    else:
        return Maximum(model, point[count:], np.inf, False)
    for barrier in _BARRIERS:
        last = barrier <= tolerance
        for _ in range(_ROUNDS):
            goal = tolerance / 10 if last else barrier
            point, promised, settled = _descend(
                lambda x, height=barrier: objective(x, height),  # type: ignore[misc]
                point,
                inverse_hessian(point, barrier),
                goal,
            )
            if settled:
                break
        if last:
            break
    converged = promised < max(tolerance, _NEARLY)
    return Maximum(at(point)[0], point[count:], objective(point, 0)[0], bool(converged))


def _descend(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
    point: np.ndarray,
    inverse: np.ndarray,
    goal: float,
) -> tuple[np.ndarray, float, bool]:
    """Some steps of BFGS: the point, the gain still promised, and whether more would be in vain."""
    value, gradient = objective(point)
    for step in range(_STEPS):
        move = -inverse @ gradient
        if (promised := -gradient @ move / 2) < goal:
            return point, promised, True
        blocked = False
        for _ in range(_HALVINGS):
            new, slope = objective(point + move)
            if new < value + 1e-4 * gradient @ move:
                break
            move, blocked = move / 2, blocked or new == np.inf
        else:
            return point, promised, not step
        point, value, change, gradient = point + move, new, slope - gradient, slope
        # Near a boundary the barrier's curvature changes too fast to be learned.
        if blocked:
            break
        if (bend := move @ change) > 0:
            turned = inverse @ change / bend
            half = np.outer(move, (1 + change @ turned) / (2 * bend) * move - turned)
            inverse = inverse + half + half.T
    return point, promised, False
