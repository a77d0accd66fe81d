"""A slow fitter in NumPy and SciPy that shares no code with jaxcd, to check its optima."""

import numpy as np
from scipy.optimize import minimize


def implied(weights: np.ndarray, variance: np.ndarray, measured: int) -> np.ndarray:
    """The covariance of the measured variables."""
    effects = np.linalg.inv(np.eye(len(weights)) - weights)[:, :measured]
    return effects.T @ np.diag(variance) @ effects


def discrepancy(covariance: np.ndarray, model: np.ndarray) -> float:
    """Twice the Kullback-Leibler divergence between two centred Gaussians."""
    ratio = np.linalg.solve(model, covariance)
    return float(np.trace(ratio) - np.linalg.slogdet(ratio)[1] - len(model))


def least_discrepancy(covariance: np.ndarray, adjacency: np.ndarray, starts: int = 12) -> float:
    """The best of several BFGS runs from random starts, with non-negative variances."""
    spread = np.sqrt(np.diag(covariance))
    correlation = covariance / np.outer(spread, spread)
    measured, nodes = len(covariance), len(adjacency)

    def objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
        noise, weights = vector[:nodes], np.zeros((nodes, nodes))
        weights[adjacency] = vector[nodes:]
        effects = np.linalg.inv(np.eye(nodes) - weights)
        joint = effects.T @ (noise[:, None] ** 2 * effects)
        model, reach = joint[:measured, :measured], effects[:, :measured]
        if np.linalg.cond(model) > 1e10:
            return 1e10, np.zeros_like(vector)
        precision = np.linalg.inv(model)
        slope = precision - precision @ correlation @ precision
        by_weights = 2 * joint[:, :measured] @ slope @ reach.T
        by_noise = 2 * noise * np.diag(reach @ slope @ reach.T)
        return discrepancy(correlation, model), np.concatenate([by_noise, by_weights[adjacency]])

    generator = np.random.default_rng(0)
    points = np.hstack(
        [np.full((starts, nodes), 0.7), generator.normal(0, 0.5, (starts, adjacency.sum()))]
    )
    return min(minimize(objective, point, jac=True, method="BFGS").fun for point in points)


def with_causes(adjacency: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """A DAG in which each covariance is a further latent."""
    pairs = np.argwhere(np.triu(covariances))
    dag = np.pad(adjacency, (0, len(pairs)))
    dag[len(adjacency) + np.arange(len(pairs))[:, None], pairs] = True
    return dag
