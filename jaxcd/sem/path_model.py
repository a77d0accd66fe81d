"""A linear Gaussian model as arrays, and the derivatives of its covariance."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxcd.likelihood.prior import StructurePrior
from jaxcd_kernels.sem.batch import BOUNDARY


def joint_covariance(
    weights: Float[np.ndarray, "nodes nodes"], noise: Float[np.ndarray, "nodes nodes"]
) -> tuple[Float[np.ndarray, "nodes nodes"], Float[np.ndarray, "nodes nodes"]]:
    """The covariance of all nodes, from that of their noises, and ``inverse(I - weights)``."""
    effects = np.linalg.inv(np.eye(len(weights)) - weights)
    return effects.T @ noise @ effects, effects


def regressed(
    joint: Float[np.ndarray, "nodes nodes"], num_measured: int
) -> Float[np.ndarray, "measured nodes"]:
    """Each node's slopes on the measured variables."""
    return np.linalg.solve(joint[:num_measured, :num_measured], joint[:num_measured])


class PathModel(NamedTuple):
    """A model as it was written: paths, and covariances among the noises."""

    paths: Bool[np.ndarray, "nodes nodes"]
    #: Each covariance once, above the diagonal.
    covarying: Bool[np.ndarray, "nodes nodes"]
    weights: Float[np.ndarray, "nodes nodes"]
    noise: Float[np.ndarray, "nodes nodes"]

    @classmethod
    def of_dag(
        cls, adjacency: np.ndarray, weights: np.ndarray, variance: np.ndarray
    ) -> "PathModel":
        """A model without covariances."""
        return cls(adjacency, np.zeros_like(adjacency), weights, np.diag(variance))

    @classmethod
    def saturated(cls, joint: np.ndarray) -> "PathModel":
        """The model without paths, in which all nodes covary."""
        none = np.zeros(joint.shape, bool)
        return cls(none, np.triu(~none, 1), 0 * joint, joint)

    def as_written(self, adjacency: np.ndarray, covariances: np.ndarray) -> "PathModel":
        """The mixed graph for which this DAG stands, with its further edges and common causes."""
        size = len(adjacency)
        paths = np.pad(adjacency, (0, len(self.paths) - size))
        noise, onward = joint_covariance(self.weights * ~paths, self.noise)
        weights = ((self.weights * paths) @ onward)[:size, :size] * adjacency
        noise = noise[:size, :size] * (covariances | np.eye(size, dtype=bool))
        return PathModel(adjacency, np.triu(covariances), weights, noise)

    def cost(self, prior: StructurePrior) -> float:
        """What its links add to the score."""
        return float(prior.of_graphs(self.paths[None], self.covarying[None])[0])

    def values(self) -> Float[np.ndarray, " parameters"]:
        """The parameters, in the order of ``ends``."""
        parts = self.weights[self.paths], self.noise[self.covarying], np.diag(self.noise)
        return np.concatenate(parts)

    def with_values(self, values: Float[np.ndarray, " parameters"]) -> "PathModel":
        """The inverse of ``values``."""
        weights, noise, count = (
            np.zeros(self.paths.shape),
            np.zeros(self.paths.shape),
            self.paths.sum(),
        )
        weights[self.paths], noise[self.covarying] = values[:count], values[count : -len(noise)]
        variances = np.diag(values[-len(noise) :])
        return self._replace(weights=weights, noise=noise + noise.T + variances)

    def to_raw(self, units: Float[np.ndarray, " nodes"]) -> Float[np.ndarray, " parameters"]:
        """The factor by which each parameter grows when each node is multiplied by its unit."""
        first, second = self.ends()
        return units[second] * units[first] ** np.where(self.is_path(), -1, 1)

    def rescaled(self, factors: Float[np.ndarray, " nodes"]) -> "PathModel":
        """The same model with each node multiplied by its factor."""
        return self.with_values(self.values() * self.to_raw(factors))

    def standardised(self) -> "PathModel":
        """The same model with every node at variance 1."""
        return self.rescaled(1 / np.sqrt(np.diag(self.joint()[0])))

    def select(self, nodes: np.ndarray) -> "PathModel":
        """The links among some nodes, in the given order."""
        cells = np.ix_(*[nodes.astype(int)] * 2)
        pairs = np.triu((self.covarying | self.covarying.T)[cells], 1)
        return PathModel(self.paths[cells], pairs, self.weights[cells], self.noise[cells])

    def projected(self, joint: np.ndarray, paths: np.ndarray, covarying: np.ndarray) -> "PathModel":
        """A proper model with other links. A node with new parents is regressed on them."""
        weights, unit = self.weights * paths, np.eye(len(paths))
        for node in np.flatnonzero((paths != self.paths).any(0)):
            own = np.flatnonzero(paths[:, node])
            gram = joint[np.ix_(own, own)] + 1e-6 * np.eye(len(own))
            weights[own, node] = np.linalg.solve(gram, joint[own, node])
        noise = (unit - weights).T @ joint @ (unit - weights)
        variances = np.maximum(np.diag(noise), 10 * BOUNDARY * np.diag(joint))
        shared = noise * (covarying | covarying.T)
        if covarying.any():
            least = np.linalg.eigvalsh(shared / np.sqrt(np.outer(variances, variances)))[0]
            shared /= max(1, -least / 0.98)
        return PathModel(paths, covarying, weights, shared + np.diag(variances))

    def completed(self, sample: Float[np.ndarray, "measured measured"]) -> np.ndarray:
        """The covariance of all nodes to expect, given a sample's of the measured ones."""
        joint, size = self.joint()[0], len(sample)
        slopes = regressed(joint, size)
        return joint + slopes.T @ (sample - joint[:size, :size]) @ slopes

    def oriented(self, num_measured: int, kept: np.ndarray | None = None) -> "PathModel":
        """Flip each latent not ``kept`` so that most loadings are positive, or else the largest.

        A latent without measured children takes its sign from its effects on latents, so children
        are settled before their parents.
        """
        sign = np.ones(len(self.weights))
        for _ in range(num_measured, len(sign)):
            for latent in range(num_measured, len(sign)):
                row = self.weights[latent] * sign
                row = row[:num_measured] if row[:num_measured].any() else row
                votes = np.sign(row).sum() + np.sign(row[np.abs(row).argmax()]) / 2
                sign[latent] = -1 if votes < 0 and (kept is None or not kept[latent]) else 1
        return self.rescaled(sign)

    def joint(self) -> tuple[Float[np.ndarray, "nodes nodes"], Float[np.ndarray, "nodes nodes"]]:
        """Its ``joint_covariance``."""
        return joint_covariance(self.weights, self.noise)

    def implied(self, num_measured: int) -> Float[np.ndarray, "measured measured"]:
        """The covariance of the measured variables."""
        return self.joint()[0][:num_measured, :num_measured]

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """The two nodes of each parameter: the paths, then the covariances, then the variances."""
        masks = (self.paths, self.covarying, np.eye(len(self.paths), dtype=bool))
        first, second = np.hstack([np.nonzero(mask) for mask in masks])
        return first, second

    def is_path(self) -> Bool[np.ndarray, " parameters"]:
        """Whether each parameter is a weight, and not part of the noises' covariance."""
        paths = self.paths.sum()
        return np.arange(paths + self.covarying.sum() + len(self.paths)) < paths

    def sensitivities(self) -> tuple[np.ndarray, np.ndarray]:
        """Each parameter moves the joint covariance by left right' + right left'."""
        (covariance, effects), (first, second) = self.joint(), self.ends()
        left = effects[first] / (1 + (first == second))[:, None]
        left[: self.paths.sum()] = covariance[first[: self.paths.sum()]]
        return left, effects[second]

    def curvature(self, slope: Float[np.ndarray, "measured measured"]) -> np.ndarray:
        """The Hessian of ``(slope * implied covariance).sum()`` in the parameters."""
        (joint, effects), (first, second), size = self.joint(), self.ends(), len(slope)
        onward = slope @ effects[:, :size].T
        by_path, by_noise = joint[:, :size] @ onward, effects[:, :size] @ onward
        count = self.paths.sum()
        (a, b), (c, d) = (first[:, None], second[:, None]), (first[:count], second[:count])
        of_paths = joint[a, c] * by_noise[b, d] + effects[d, a] * by_path[c, b]
        of_paths += by_path[a, d] * effects[b, c]
        of_noise = (effects[a, c] * by_noise[b, d] + by_noise[a, d] * effects[b, c]) / (
            1 + (a == b)
        )
        hessian = np.zeros((len(first),) * 2)
        hessian[:, :count] = 2 * np.vstack([of_paths[:count], of_noise[count:]])
        hessian[:count, count:] = hessian[count:, :count].T
        return hessian

    def held(self, at_zero: Bool[np.ndarray, " nodes"]) -> Bool[np.ndarray, " parameters"]:
        """The variances at zero. Of one that covaries with others, only a part is zero."""
        first, second = self.ends()
        return (first == second) & (at_zero & ~(self.covarying | self.covarying.T).any(0))[first]

    def at_zero(self, sample: Float[np.ndarray, "measured measured"]) -> Bool[np.ndarray, " nodes"]:
        """The nodes whose noise, given those before it, has gone to zero unasked."""
        own, scale = np.diag(self.noise), np.diag(self.joint()[0]).copy()
        scale[: len(sample)] = 1 / np.diag(np.linalg.inv(sample))
        left = np.diag(np.linalg.cholesky(self.noise + 1e-5 * np.diag(scale + own + 1e-9))) ** 2
        return (left < BOUNDARY * scale) & (own != 0)


def expected_information(
    left: np.ndarray,
    right: np.ndarray,
    precision: np.ndarray,
    others: tuple[np.ndarray, np.ndarray] | None = None,
) -> np.ndarray:
    """What a row says of parameters with these ``sensitivities``, or of them with ``others``."""
    first, second = (precision @ part.T for part in others or (left, right))
    result = left @ first
    result *= right @ second
    result += (left @ second) * (right @ first)
    return result
