"""Starts from exploratory factor analysis."""

__lazy_modules__ = ["scipy.optimize"]

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize

type Loadings = Float[np.ndarray, "items factors"]

_LEAST_UNIQUENESS = 0.05
_ROUNDS = 60
_GEOMIN = 0.01


def num_factors(correlation: np.ndarray, num_samples: float) -> int:
    """Horn's parallel analysis, with Marchenko and Pastur's edge for the largest chance root."""
    edge = (1 + np.sqrt(len(correlation) / num_samples)) ** 2
    return max(1, int((np.linalg.eigvalsh(correlation) > edge).sum()))


def extracted(correlation: np.ndarray, count: int) -> Loadings:
    """Orthogonal factors near the maximum of the likelihood, by Lawley's iteration."""
    unique = (1 - count / (2 * len(correlation))) / np.diag(np.linalg.inv(correlation))
    least = np.minimum(_LEAST_UNIQUENESS, unique / 2)
    for _ in range(_ROUNDS):
        roots, vectors = np.linalg.eigh(correlation / np.sqrt(np.outer(unique, unique)))
        sizes = np.sqrt(np.maximum(roots[-count:] - 1, 0.05))
        loadings = np.sqrt(unique)[:, None] * vectors[:, -count:] * sizes
        unique = np.maximum(np.diag(correlation) - (loadings**2).sum(1), least)
    return loadings


def quartimin(pattern: Loadings) -> tuple[float, Loadings]:
    """Oblimin's usual criterion, and its gradient."""
    others = (pattern**2).sum(1, keepdims=True) - pattern**2
    return float((pattern**2 * others).sum()) / 4, pattern * others


def geomin(pattern: Loadings) -> tuple[float, Loadings]:
    """Yates's criterion, which bears cross-loadings better, and its gradient."""
    squares = pattern**2 + _GEOMIN
    means = np.exp(np.log(squares).mean(1, keepdims=True))
    return float(means.sum()), 2 * pattern / squares * means / pattern.shape[1]


def rotated(
    loadings: Loadings, *criteria: Callable[[Loadings], tuple[float, Loadings]]
) -> tuple[Loadings, Float[np.ndarray, "factors factors"]]:
    """The oblique pattern after minimising each criterion in turn, and its correlations."""
    count = loadings.shape[1]

    def read(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        lengths = np.linalg.norm(axes := flat.reshape(count, count), axis=0)
        return axes / lengths, np.linalg.inv(axes / lengths), lengths

    def objective(flat: np.ndarray, criterion: Callable) -> tuple[float, np.ndarray]:
        axes, inverse, lengths = read(flat)
        value, slope = criterion(pattern := loadings @ inverse.T)
        by_axes = -(pattern.T @ slope @ inverse).T
        return value, ((by_axes - axes * (axes * by_axes).sum(0)) / lengths).ravel()

    # The principal axes can be a saddle, so the start is the most distinct items.
    left, chosen = loadings.copy(), []
    for _ in range(count):
        chosen.append(row := left[(left**2).sum(1).argmax()].copy())
        left -= np.outer(left @ row, row) / (row @ row)
    flat = (np.array(chosen).T / np.linalg.norm(chosen, axis=1)).ravel()
    for criterion in criteria:
        flat = minimize(objective, flat, (criterion,), "L-BFGS-B", True, tol=1e-7).x
    axes, inverse, _ = read(flat)
    return loadings @ inverse.T, axes.T @ axes
