"""Pure functions of arrays, for use under your own ``jit``, ``vmap`` and ``grad``.

Each takes one graph and follows the dtype of its inputs. ``adjacency[i, j]`` is the edge
i -> j, and the measured variables come first.
"""

from jaxcd_kernels.dag.gaussian import implied_covariance, log_likelihood
from jaxcd_kernels.sem.jacobian import dimension
from jaxcd_kernels.sem.one_graph import Fit, bic, fit

__all__ = ["Fit", "bic", "dimension", "fit", "implied_covariance", "log_likelihood"]
