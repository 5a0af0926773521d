"""Fermionic Matsubara frequencies, and sums over many of them from a few nodes."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import spherical_jn

from ..util.arrays import Complex, Integer, Real

#: The lowest frequencies are nodes themselves; each later bin is 4 times wider and has 7 nodes.
EXACT_NODE_COUNT = 8
_BIN_RATIO = 4
_BIN_NODES = 7
#: In units of pi T. Values here determine a causal function on the whole mesh: models predict them.
NODES = np.array([1.0, 3, 5, 7, 11, 19, 33, 61, 127, 339])


def compute_frequencies(beta: float, n_iw: int) -> Real:
    """Return the first `n_iw` positive frequencies, (2n + 1) pi / beta."""
    return np.arange(1, 2 * n_iw, 2) * (np.pi / beta)


def infer_beta(w_n: Real) -> float:
    """Return the least-squares beta of (n,) ascending frequencies (2k + 1) pi / beta, k < n."""
    odd = np.arange(1.0, 2 * len(w_n), 2)
    return float(np.pi * (odd @ odd) / (odd @ w_n))


def make_legendre_transform(n: Integer, n_l: int) -> Complex:
    """Return the (len(n), n_l) map from Legendre coefficients to the Matsubara indices `n`."""
    n = n[:, None]
    order = np.arange(n_l)
    return (
        (-1.0) ** n
        * 1j ** ((order + 1) % 4)
        * np.sqrt(2 * order + 1)
        * spherical_jn(order, (n + 0.5) * np.pi)
    )


@dataclass(frozen=True)
class Quadrature:
    r"""A Gauss rule that stands in for a Matsubara mesh in a least-squares fit.

    With :math:`x_n = 2n + 1`, for any data :math:`d` and any Green's function :math:`f`,

    .. math:: \sum_n |f(x_n) - d_n|^2 / x_n = \sum_j w_j |f(y_j) - \tilde d_j|^2 + \text{const}

    to about 1e-9. So a fit costs the same on any mesh, and noise is averaged rather than sampled.

    Attributes
    ----------
    nodes : (n_nodes,) array
        :math:`y_j`: frequencies in units of pi T.
    weights : (n_nodes,) array
        :math:`w_j`.
    reducer : (n_nodes, n_iw) array
        The matrix that takes :math:`d` to :math:`\tilde d`.
    """

    nodes: Real
    weights: Real
    reducer: Real

    def reduce(self, values_iw: Complex) -> Complex:
        """Return (n_nodes, ...) values at the nodes, from (n_iw, ...) values on the mesh."""
        # Element by element, so that equal elements give equal bits whatever the matrix size.
        columns = np.ascontiguousarray(np.reshape(values_iw, (len(values_iw), -1)).T, complex)
        reduced = self.reducer @ columns.view(float).reshape(len(columns), -1, 2)
        return reduced.view(complex)[..., 0].T.reshape(-1, *values_iw.shape[1:])


@lru_cache(maxsize=8)
def get_quadrature(n_iw: int) -> Quadrature:
    """Return the rule for the first `n_iw` positive frequencies, at any temperature."""
    nodes = []
    weights = []
    rows = []
    start = 0
    while start < n_iw:
        stop = min(n_iw, max(EXACT_NODE_COUNT, _BIN_RATIO * start))
        x = np.arange(2 * start + 1, 2 * stop, 2.0)
        root = x**-0.5
        if len(x) <= EXACT_NODE_COUNT:
            y = x
            basis = np.eye(len(x))
        else:  # Golub-Welsch in log x, where Green's functions are smoothest
            t = np.log(x)
            scaled = (2 * t - t[0] - t[-1]) / (t[-1] - t[0])
            q = np.linalg.qr(
                root[:, None] * np.polynomial.legendre.legvander(scaled, _BIN_NODES - 1)
            )[0]
            log_y, rotation = np.linalg.eigh((q.T * t) @ q)
            y = np.exp(log_y)
            basis = q @ rotation
        overlap = root @ basis
        nodes.append(y)
        weights.append(overlap**2)
        rows.append(np.pad(basis.T * root / overlap[:, None], ((0, 0), (start, n_iw - stop))))
        start = stop
    return Quadrature(np.concatenate(nodes), np.concatenate(weights), np.concatenate(rows))
