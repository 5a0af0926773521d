r"""The base of all lattices: a callable from complex z to :math:`\sum_k 1 / (z - \epsilon_k)`.

Far from the band, G is a short sum over a Gauss rule of the density of states. Only points near
the band need each lattice's own, slower formula.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eigh_tridiagonal

from ..util.arrays import Complex, Integer, Real

#: Every quadrature is made long enough for an error of exp(-ERROR_EXPONENT).
ERROR_EXPONENT = 28.0
GAUSS_ORDERS = (4, 10, 28, 100, 400)
_MAX_TEMPORARY_ELEMENTS = 2**16


def split_indices(indices: Integer, elements_per_index: int) -> Iterator[Integer]:
    """Yield chunks of `indices` whose temporary arrays fit in the processor's cache."""
    size = max(1, _MAX_TEMPORARY_ELEMENTS // elements_per_index)
    return (indices[start : start + size] for start in range(0, len(indices), size))


def tridiagonalise_spectrum(energies: Real, weights: Real, length: int) -> tuple[Real, Real]:
    """Return the (length,) levels and hoppings of the chain whose end site has this spectrum.

    This is the Lanczos recursion for (n,) `energies` with (n,) non-negative `weights`.
    """
    diagonal = np.zeros(length)
    off_diagonal = np.zeros(length)
    previous = np.zeros_like(weights)
    vector = np.sqrt(weights / weights.sum())
    for index in range(length):
        product = energies * vector - off_diagonal[index - 1] * previous
        diagonal[index] = product @ vector
        product -= diagonal[index] * vector
        off_diagonal[index] = np.sqrt(product @ product)
        previous = vector
        vector = product / off_diagonal[index]
    return diagonal, off_diagonal


def evaluate_semicircle(z: Complex, half_width: Real | float) -> Complex:
    """Return the Green's function of a semicircular density of states, for Im z > 0."""
    return 2 / (z + np.sqrt(z - half_width) * np.sqrt(z + half_width))


class Lattice:
    """A band. Call it with an array of z to get the local G; a real z means z + i0.

    Attributes
    ----------
    mean : float
        The mean band energy.
    D : float
        Twice the r.m.s. band energy about `mean`: on the Bethe lattice, the half bandwidth.
    """

    def __call__(self, z: ArrayLike) -> Complex:
        z = np.asarray(z, complex)
        upper = z.real.ravel() + 1j * np.maximum(np.abs(z.imag.ravel()), 1e-30 * self.D)
        values = np.empty_like(upper)
        remaining = np.arange(z.size)
        if self._gauss_orders:
            decay = self._compute_decay(upper)
            for order in self._gauss_orders:
                is_far = 2 * order * decay[remaining] > ERROR_EXPONENT
                for chunk in split_indices(remaining[is_far], order):
                    energies, weights = self._get_gauss_rule(order)
                    values[chunk] = np.reciprocal(upper[chunk, None] - energies) @ weights
                remaining = remaining[~is_far]
        if len(remaining):
            values[remaining] = self._evaluate_near_band(upper[remaining])
        values = values.reshape(z.shape)
        return np.where(z.imag < 0, values.conj(), values)

    @property
    def mean(self) -> float:
        return self._moments[0]

    @property
    def D(self) -> float:
        return 2 * self._moments[1]

    @property
    def band(self) -> tuple[float, float]:
        """The lowest and highest band energy."""
        raise NotImplementedError

    def estimate_error(self, z: Complex) -> float:
        """Return the largest error of G at (n,) points with Im z > 0; 0 for a closed formula."""
        return 0.0

    @property
    def _gauss_orders(self) -> tuple[int, ...]:
        """The sizes of the Gauss rules that are cheaper than `_evaluate_near_band`."""
        return ()

    def _evaluate_near_band(self, z: Complex) -> Complex:
        """Return G at any (n,) points of the upper half plane."""
        raise NotImplementedError

    def _compute_chain(self, length: int) -> tuple[Real, Real]:
        """Return the result of `tridiagonalise_spectrum` for the density of states."""
        raise NotImplementedError

    def _compute_decay(self, z: Complex) -> Real:
        """Return d such that a Gauss rule of n nodes has an error of exp(-2 n d) at `z`.

        It is constant on ellipses with foci at the band edges.
        """
        lowest, highest = self.band
        major_axis = (np.abs(z - lowest) + np.abs(z - highest)) / (highest - lowest)
        return np.arccosh(np.maximum(1, major_axis))

    @cached_property
    def _moments(self) -> tuple[float, float]:
        """The mean and the standard deviation of the band energy."""
        diagonal, off_diagonal = self._compute_chain(2)
        return float(diagonal[0]), float(off_diagonal[0])

    @cached_property
    def _gauss_rules(self) -> dict[int, tuple[Real, Complex]]:
        return {}

    def _get_gauss_rule(self, order: int) -> tuple[Real, Complex]:
        if order not in self._gauss_rules:
            diagonal, off_diagonal = self._compute_chain(order)
            energies, vectors = eigh_tridiagonal(diagonal, off_diagonal[:-1])
            self._gauss_rules[order] = energies, vectors[0] ** 2 + 0j
        return self._gauss_rules[order]
