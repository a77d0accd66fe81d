"""Latent DAGs for other causal orders, with parents chosen by tests that allow for noise.

Among strongly correlated latents the good DAGs differ in many edges at once. Taking the latents as
observed finds them poorly, since it overrates the evidence between nearly equal parents.
"""

import numpy as np
from jaxtyping import Bool, Float

from jaxcd.graphs.bitsets import ancestry

_RIDGE = 0.01
# The matrix entries to spend on one batch of orders, and the most orders.
_CELLS, _MOST_ORDERS = 4 * 10**5, 64
_MOST_MOVES = 3


def dags(
    dag: Bool[np.ndarray, "latents latents"],
    correlation: Float[np.ndarray, "latents latents"],
    error: Float[np.ndarray, " latents"],
    threshold: float,
    generator: np.random.Generator,
) -> Bool[np.ndarray, "batch latents latents"]:
    """Move a few latents in the order of ``dag``, and give each the earlier ones that it needs.

    ``error`` is the noise variance of each latent's best measure. The weakest parent goes for as
    long as its Wald statistic for one row is under a random multiple of ``threshold``.
    """
    size = len(dag)
    count, eye = int(np.clip(_CELLS // size**4, 1, _MOST_ORDERS)), np.eye(size)
    places = ancestry(dag).sum(0) + generator.random((count, size))
    places = places.argsort(1).argsort(1).astype(float)
    moved = generator.integers(size, size=(count, _MOST_MOVES))
    moved[::2] = moved[::2, :1]
    np.put_along_axis(places, moved, generator.uniform(-1, size, moved.shape), 1)
    parents = (places[:, None] < places[:, :, None]).reshape(-1, size)
    child, limit = np.tile(np.arange(size), count), threshold * generator.uniform(0.6, 1.4, count)
    limit, hidden = limit.repeat(size), (1 - _RIDGE) * correlation + _RIDGE * eye
    todo = np.flatnonzero(parents.any(1))
    while len(todo):
        given, cross = parents[todo], hidden[child[todo]] * parents[todo]
        inverse = np.linalg.inv(np.where(given[:, :, None] & given[:, None], hidden, eye))
        slopes = (inverse @ cross[:, :, None])[:, :, 0]
        residual = 1 + error[child[todo]] - (slopes * cross).sum(1) + slopes**2 @ error
        variance = residual[:, None] * (np.einsum("bii->bi", inverse) + inverse**2 @ error)
        wald = np.where(given, slopes**2 / variance, np.inf)
        weak = wald.min(1) < limit[todo]
        todo = todo[weak]
        parents[todo, wald[weak].argmin(1)] = False
    return parents.reshape(count, size, size).swapaxes(1, 2)
