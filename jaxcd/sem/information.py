"""What the data say of a model's parameters, and the standard errors that follow."""

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from jaxcd.sem.path_model import PathModel, expected_information

# A parameter with under this share of its information left, given others, is not identified.
_FLAT = 1e-10
# The same, as a share of what complete rows would give, for an optimum found by iteration.
_LOST = 1e-5


class Information:
    """The information of the parameters, as they move along ``basis``. At first it is expected."""

    def __init__(
        self, model: PathModel, implied: np.ndarray, num_samples: float, basis: sparse.csr_array
    ) -> None:
        self._precision, self._num_samples = np.linalg.inv(implied), num_samples
        left, right = (part[:, : len(implied)] for part in model.sensitivities())
        self._own = left, right
        #: The directions that complete rows would identify, and the observed ones do not.
        self.num_lost = 0
        information = basis.T @ (basis.T @ expected_information(left, right, self._precision)).T
        scale = np.sqrt(np.maximum(np.diag(information), _FLAT))
        self._basis = basis @ sparse.diags_array(1 / scale) if len(scale) else basis
        information /= np.outer(scale, scale)
        self._root, self._flat = _factored(information)
        self._root /= np.sqrt(num_samples)
        self.rank = self._root.shape[1]

    def observe(self, hessian: np.ndarray) -> None:
        """Use this observed information in place of the expected."""
        values, vectors = self._relative(hessian)
        lost = vectors[:, values < _LOST]
        self.num_lost = lost.shape[1]
        self._flat = np.hstack([self._flat, lost / np.linalg.norm(lost, axis=0)])
        self._root = vectors[:, values >= _LOST] / np.sqrt(values[values >= _LOST])

    def widen(self, squares: np.ndarray) -> float:
        """Use the sandwich around the rows' squared gradients. Returns their relative trace."""
        values, vectors = self._relative(squares)
        self._root = vectors * np.sqrt(np.maximum(values, 0))
        return float(values.sum())

    def _relative(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A matrix's eigenvalues and eigenvectors with respect to the information."""
        root = self._basis @ self._root
        values, vectors = np.linalg.eigh(root.T @ matrix @ root)
        return values, self._root @ vectors

    def left_for(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The information on each further parameter, once these are fitted; NaN if it has none."""
        pairs = ((left, left), (right, right), (left, right))
        first, second, cross = ((a @ self._precision * b).sum(1) for a, b in pairs)
        whole = self._num_samples * (first * second + cross**2)
        shared = expected_information(left, right, self._precision, self._own)
        taken = self._num_samples * shared @ self._basis @ self._root
        rest = whole - (taken**2).sum(1)
        return np.where(rest > 1e-6 * whole, rest, np.nan)

    def standard_errors(self, mix: sparse.csr_array, shared: np.ndarray) -> np.ndarray:
        """Of functions of the parameters, by the delta method; NaN if not identified.

        Their gradients are ``mix`` times the identity stacked on ``shared``. Most functions need
        only one parameter and the scales of two nodes, so that form spares a large product.
        """
        own, some = mix[:, : shared.shape[1]] @ self._basis, mix[:, shared.shape[1] :]
        shared = shared @ self._basis
        drift, errors = (
            np.linalg.norm(own @ part + some @ (shared @ part), axis=1)
            for part in (self._flat, self._root)
        )
        identified = drift <= 1e-4 * np.linalg.norm(some @ shared + own, axis=1) + 1e-10
        return np.where(identified, errors, np.nan)


def _factored(information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A square root of a generalised inverse, and the flat directions, by pivoted Cholesky."""
    if not information.any():
        return information[:, :0], np.eye(len(information))
    upper, order, rank, _ = lapack.dpstrf(information, _FLAT, overwrite_a=True)
    root, flat = np.zeros((len(order), rank)), np.zeros((len(order), len(order) - rank))
    leading, rest = np.split(order - 1, [rank])
    root[leading] = np.triu(lapack.dtrtri(upper[:rank, :rank])[0])
    flat[rest] = np.eye(len(rest))
    return root, np.linalg.qr(flat - root @ upper[:rank, rank:])[0]
