"""Multi-orbital problems, and a plain diagonalisation that shares no code with the package."""

from functools import reduce

import numpy as np
from scipy import sparse

from triqs_mldmft import Bethe
from triqs_mldmft.numerics.matsubara import compute_frequencies
from triqs_mldmft.problem import ImpurityProblem


def make_kanamori_tensor(orbital_count, u, j, density_density=False):
    """Return the tensor of Kanamori's interaction, with spin up first."""
    delta = np.eye(orbital_count)
    direct, exchange, pair = (
        np.einsum(f"{indices}->abcd", delta, delta) for indices in ("ac,bd", "ad,bc", "ab,cd")
    )
    orbital = (u - 2 * j) * direct + j * exchange + j * pair
    size = 2 * orbital_count
    tensor = np.einsum("abcd,su,tv->satbucvd", orbital, np.eye(2), np.eye(2)).reshape((size,) * 4)
    if density_density:
        a, b, c, d = np.indices(tensor.shape)
        tensor = tensor * (((a == c) & (b == d)) | ((a == d) & (b == c)))
    return tensor


def make_problem(beta, tensor, up, down=None):
    """Return the problem with these Weiss fields, each (n_iw, n) diagonals or (n_iw, n, n)."""
    fields = {"up": up, "down": up if down is None else down}
    return ImpurityProblem(
        beta,
        {
            spin: field[:, :, None] * np.eye(field.shape[1]) if field.ndim == 2 else field
            for spin, field in fields.items()
        },
        tensor,
    )


def make_semicircular_weiss(beta, levels, widths=1.0, n_iw=200):
    """Return the (n_iw, n) Weiss fields of semicircular baths with these half bandwidths."""
    iw = 1j * compute_frequencies(beta, n_iw)[:, None]
    widths = np.broadcast_to(widths, len(levels))
    scaled = (iw - 0.2) / widths
    return np.asarray(levels) + widths / 4 * Bethe()(scaled.ravel()).reshape(scaled.shape)


def make_annihilators(mode_count):
    """Return the Jordan-Wigner matrices; bit a of a state is mode a."""
    lowering = sparse.csr_matrix([[0, 1], [0, 0]])
    parity = sparse.diags([1, -1], dtype=float)
    return [
        reduce(
            sparse.kron, [sparse.identity(2 ** (mode_count - mode - 1)), lowering, *[parity] * mode]
        ).tocsr()
        for mode in range(mode_count)
    ]


class DenseReference:
    """The exact solution of an (N, N, N, N) `tensor` with the (N, N) `Poles` `weiss`."""

    def __init__(self, beta, tensor, weiss):
        self.beta = beta
        self.flavour_count = len(tensor)
        one_body = weiss.make_hamiltonian()
        self.c = c = make_annihilators(len(one_body))
        hamiltonian = sum(one_body[a, b] * c[a].T @ c[b] for a, b in np.argwhere(one_body))
        self.h_int = 0 * hamiltonian + sum(
            tensor[a, b, i, j] / 2 * c[a].T @ c[b].T @ c[j] @ c[i]
            for a, b, i, j in np.argwhere(tensor)
        )
        energies, self.vectors = np.linalg.eigh((hamiltonian + self.h_int).toarray())
        self.energies = energies - energies[0]
        self.weights = np.exp(-beta * self.energies)
        self.weights /= self.weights.sum()

    def transform_operator(self, operator):
        return self.vectors.conj().T @ (operator @ self.vectors)

    def compute_green(self, z):
        """Return the (len(z), N, N) Green's function."""
        c = np.array([self.transform_operator(c).ravel() for c in self.c[: self.flavour_count]])
        poles = (self.energies - self.energies[:, None]).ravel()
        weights = (self.weights + self.weights[:, None]).ravel()
        return np.array([(c * (weights / (point - poles))) @ c.conj().T for point in z])

    def compute_density_matrix(self):
        states = (self.vectors * self.weights**0.5).reshape(
            -1, 2**self.flavour_count, len(self.weights)
        )
        return np.einsum("bis,bjs->ij", states, states.conj())

    def compute_correlator(self, first, second, tau):
        """Return <first(tau) second(0)>."""
        products = self.transform_operator(first) * self.transform_operator(second).T
        left = np.exp(-np.outer(self.beta - tau, self.energies))
        right = np.exp(-np.outer(tau, self.energies))
        return ((left @ products) * right).sum(axis=1) * self.weights[0]
