"""The hyperparameters of NPN-DAG-HS, and the state of one chain."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Float, Int

_FEW_PARENTS = 5


class Prior(NamedTuple):
    """The hyperparameters. But for ``hubs``, the defaults are the paper's.

    Each node's global scale is ``HalfCauchy(global_scale)``, its noise variance is
    ``InverseGamma(noise_shape, noise_rate)``, and the edge probability is
    ``Beta(edge_alpha, edge_beta)``, where ``edge_beta`` is by default the number of nodes. A
    graph is expected to have so many ``hubs``, each with its own edge probability. The paper has 0.
    """

    global_scale: float = 1.0
    edge_alpha: float = 1.0
    edge_beta: float | None = None
    noise_shape: float = 1.0
    noise_rate: float = 0.5
    hubs: float = 0.01

    def edge_counts(self, num_nodes: int) -> tuple[float, float]:
        """The two parameters of the edge probability's prior."""
        return self.edge_alpha, num_nodes if self.edge_beta is None else self.edge_beta


class State(NamedTuple):
    """All that a chain needs to go on."""

    latent: Float[Array, "rows nodes"]
    order: Int[Array, " nodes"]
    adjacency: Bool[Array, "nodes nodes"]
    weights: Float[Array, "nodes nodes"]
    noise_variance: Float[Array, " nodes"]
    local_variance: Float[Array, "nodes nodes"]
    global_variance: Float[Array, " nodes"]
    edge_probability: Float[Array, ""]
    #: The probability of an edge into each hub, and 0 for any other node.
    hub_probability: Float[Array, " nodes"]

    @property
    def weight_variance(self) -> Float[Array, "nodes nodes"]:
        """The prior variance of each edge's weight."""
        return self.local_variance * (self.global_variance * self.noise_variance)[None]


def init(
    latent: Float[Array, "rows nodes"],
    order: Int[Array, " nodes"],
    adjacency: Bool[Array, "nodes nodes"],
) -> State:
    """A state from latent values that respect the levels, and a graph that respects its order."""
    xp = latent.__array_namespace__()
    ones = xp.ones(adjacency.shape, latent.dtype)
    parents = adjacency.sum(0)
    hub = (2 * parents > len(order)) & (parents > _FEW_PARENTS)
    own = xp.asarray(hub * (parents + 1) / (len(order) + 1), latent.dtype)
    share = xp.asarray(((parents * ~hub).sum() + 1) / (adjacency.size / 2 + 2), latent.dtype)
    parameters = 0 * ones, ones[0], ones, ones[0]
    return State(latent, order.astype(xp.int32), adjacency, *parameters, share, own)
