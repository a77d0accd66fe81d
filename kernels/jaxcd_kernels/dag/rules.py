"""Knowledge about a DAG without latents, as masks."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool


class EdgeRules(NamedTuple):
    """Entry ``[i, j]`` is the edge i -> j."""

    required: Bool[Array | np.ndarray, "nodes nodes"]
    allowed: Bool[Array | np.ndarray, "nodes nodes"]
    #: Whether i must precede j in the causal order. It is transitive, and holds ``required``.
    before: Bool[Array | np.ndarray, "nodes nodes"]

    @classmethod
    def free(cls, num_nodes: int) -> "EdgeRules":
        """The rules that allow every DAG."""
        nothing = np.zeros((num_nodes, num_nodes), bool)
        return cls(nothing, ~np.eye(num_nodes, dtype=bool), nothing)
