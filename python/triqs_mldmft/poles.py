"""Causal pole sums, and their imaginary-time and Legendre forms."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, ive

from .util.arrays import Complex, Matrix, Real

#: SciPy's scaled Bessel function returns NaN above this argument. Such a pole contributes nothing.
_MAX_BESSEL_ARGUMENT = 1e8
#: Eigenvalues below this fraction of the largest count as the null space of a weight matrix.
_NULL_SPACE_THRESHOLD = 1e-15


@dataclass(frozen=True)
class Poles:
    r"""A function that is causal by construction: a bath, a self-energy or a Green's function.

    .. math:: f_{ab}(z) = C_{ab} + \sum_p v_{ap} v_{bp}^* / (z - \epsilon_p)

    The residues are hermitian and positive semidefinite. Real arrays keep real arithmetic.

    Attributes
    ----------
    constant : (n, n) hermitian array
        :math:`C`: the level of a Weiss field, the Hartree term of a self-energy.
    energies : (n_poles,) real array
        :math:`\epsilon_p`.
    amplitudes : (n, n_poles) real or complex array
        :math:`v_{ap}`: for a bath, the hoppings.
    """

    constant: Matrix
    energies: Real
    amplitudes: Matrix

    @classmethod
    def scalar(cls, constant: float, energies: ArrayLike, weights: ArrayLike) -> Poles:
        """Return the 1 x 1 function with (n_poles,) `energies` and non-negative `weights`."""
        return cls(
            np.array([[constant]], float), np.asarray(energies, float), np.sqrt(weights)[None]
        )

    @classmethod
    def direct_sum(cls, parts: list[Poles]) -> Poles:
        """Return the block-diagonal function whose blocks are `parts`."""
        if len(parts) == 1:
            return parts[0]
        # scipy.linalg.block_diag takes ten times as long on matrices this small.
        size = sum(len(part.constant) for part in parts)
        energies = np.concatenate([part.energies for part in parts])
        constant = np.zeros((size, size), np.result_type(*(part.constant for part in parts)))
        dtype = np.result_type(*(part.amplitudes for part in parts))
        amplitudes = np.zeros((size, len(energies)), dtype)
        row = column = 0
        for part in parts:
            rows = slice(row, row + len(part.constant))
            constant[rows, rows] = part.constant
            amplitudes[rows, column : column + len(part.energies)] = part.amplitudes
            row = rows.stop
            column += len(part.energies)
        return cls(constant, energies, amplitudes)

    @property
    def weight(self) -> Matrix:
        """The (n, n) coefficient of 1/z."""
        return self.amplitudes @ self.amplitudes.conj().T

    def __call__(self, z: ArrayLike) -> Complex:
        """Return the (len(z), n, n) values at complex frequencies `z` off the real axis."""
        z = np.asarray(z, complex)
        distance = z.real - self.energies[:, None]
        # Real arithmetic is three times faster than complex division.
        lorentzian = 1 / (distance * distance + z.imag * z.imag)
        values = self._contract_residues(lorentzian) * (-1j * z.imag[:, None, None])
        values += self._contract_residues(distance * lorentzian) + self.constant
        return values

    def tau(self, beta: float, tau: ArrayLike) -> Matrix:
        """Return the (len(tau), n, n) values at 0 <= `tau` <= `beta`, without the constant."""
        energies = self.energies[:, None]
        exponent = -energies * np.asarray(tau) - np.logaddexp(0, -beta * energies)
        return self._contract_residues(-np.exp(exponent))

    def legendre(self, beta: float, n_l: int) -> Matrix:
        """Return (n_l, n, n) Legendre coefficients in TRIQS's convention, without the constant."""
        order = np.arange(n_l)
        x = np.clip(np.abs(beta * self.energies / 2), 1e-30, _MAX_BESSEL_ARGUMENT)[:, None]
        bessel = np.sqrt(np.pi / (2 * x)) * ive(order + 0.5, x)  # exp(-x) i_l(x)
        parity = np.where(self.energies[:, None] > 0, -1.0, 1.0) ** order
        return self._contract_residues(
            -beta * np.sqrt(2 * order + 1) * parity * bessel * expit(2 * x)
        )

    def occupation(self, beta: float) -> Matrix:
        r"""Return the (n, n) weight below the Fermi level at inverse temperature `beta`.

        For a Green's function, element (a, b) is :math:`\langle c^\dagger_b c_a \rangle`.
        """
        return self._contract_residues(expit(-beta * self.energies)[:, None])[0]

    def __add__(self, other: Poles) -> Poles:
        return Poles(
            self.constant + other.constant,
            np.concatenate([self.energies, other.energies]),
            np.hstack([self.amplitudes, other.amplitudes]),
        )

    def times(self, factor: float) -> Poles:
        """Return this function multiplied by a non-negative `factor`."""
        return Poles(factor * self.constant, self.energies, np.sqrt(factor) * self.amplitudes)

    def transform(self, matrix: Matrix) -> Poles:
        """Return the (m, m) function M f M^dagger, for an (m, n) `matrix` M."""
        constant = matrix @ self.constant @ matrix.conj().T
        return Poles((constant + constant.conj().T) / 2, self.energies, matrix @ self.amplitudes)

    def with_moments(self, constant: Matrix, weight: Matrix) -> Poles:
        """Return this function with the (n, n) `constant`, rescaled to the (n, n) 1/z `weight`."""
        scaling = compute_matrix_power(weight, 0.5) @ compute_matrix_power(self.weight, -0.5)
        return Poles(constant, self.energies, scaling @ self.amplitudes)

    def make_hamiltonian(self) -> Matrix:
        """Return the (n + n_poles, n + n_poles) one-body matrix with this level and these sites."""
        return np.block(
            [[self.constant, self.amplitudes], [self.amplitudes.conj().T, np.diag(self.energies)]]
        )

    def resolvent(self) -> Poles:
        """Return the Green's function 1 / (z - f(z)), exactly."""
        energies, vectors = np.linalg.eigh(self.make_hamiltonian())
        return Poles(np.zeros_like(self.constant), energies, vectors[: len(self.constant)])

    def _contract_residues(self, kernel: Real) -> Matrix:
        """Return the (n_points, n, n) sum of a (n_poles, n_points) `kernel` times the residues."""
        size = len(self.constant)
        is_coupled = self.amplitudes != 0
        if size > 1 and is_coupled.sum(axis=0).max(initial=0) <= 1:
            # A diagonal function is summed by element, so that equal elements get equal bits.
            values = np.zeros((kernel.shape[1], size, size), self.amplitudes.dtype)
            for index, own in enumerate(is_coupled):
                values[:, index, index] = np.abs(self.amplitudes[index, own]) ** 2 @ kernel[own]
            return values
        residues = (self.amplitudes[:, None] * self.amplitudes.conj()).reshape(size * size, -1)
        return (residues @ kernel).T.reshape(-1, size, size)


def compute_matrix_power(matrix: Matrix, exponent: float) -> Matrix:
    """Return a power of an (n, n) positive semidefinite `matrix`, zero on its null space."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > max(_NULL_SPACE_THRESHOLD * values[-1], 0)
    return (vectors[:, kept] * values[kept] ** exponent) @ vectors[:, kept].conj().T
