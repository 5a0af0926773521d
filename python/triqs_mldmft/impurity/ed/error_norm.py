"""The error of the manual's conventions, for small changes of one diagonalisation."""

from functools import cached_property

import numpy as np

from ...accuracy import compute_sigma_scale
from ...numerics.matrix_pole_fit import split_hermitian_parts
from ...poles import Poles
from ...problem import DEFAULT_TOLERANCE
from ...util.arrays import Complex, Matrix, Real
from .discretisation import Discretisation
from .engine.solve import ModelSolution

#: At the default tolerance, a correlator may be wrong by this fraction of its largest value.
_CORRELATOR_TOLERANCE = 5e-3
#: In units of U. The Sigma of an isolated full shell is constant, up to rounding errors.
_MIN_SIGMA_SCALE = 1e-6


def compute_sensitivities(green: Complex, sigma: Complex, weiss: Poles) -> Real:
    """Return the (n_y, N) errors of a solution for a unit error of each diagonal element of Sigma.

    `green` and `sigma`, without its constant, are (n_y, N, N) arrays.
    """
    by_green = (np.abs(green) ** 2).sum(axis=2) / np.abs(green).max()
    return np.maximum(by_green, 1 / _compute_scale(sigma, weiss))


def _compute_scale(sigma: Complex, weiss: Poles) -> float:
    return compute_sigma_scale(np.abs(sigma).max(), np.abs(weiss.weight).max()) or np.inf


class ErrorNorm:
    """The error to first order around `values`, in the basis of the user's problem.

    Attributes
    ----------
    green : (n_nodes, N, N) array
        G in the basis of the decomposition.
    """

    def __init__(self, discretisation: Discretisation, values: ModelSolution) -> None:
        self._discretisation = discretisation
        self._values = values
        self.green = np.linalg.inv(discretisation.inverse_g0 - self.add_hartree_term(values))
        self._green_scale = np.abs(self._rotate_back(self.green)).max()
        sigma = self._rotate_back(values.sigma)
        min_scale = _MIN_SIGMA_SCALE * discretisation.decomposition.strength
        self._sigma_scale = max(_compute_scale(sigma, discretisation.reference_weiss), min_scale)

    def add_hartree_term(self, values: ModelSolution) -> Complex:
        """Return the whole (n_nodes, N, N) Sigma of `values`. It is linear in them."""
        return values.sigma + self._compute_moments(values)[1]

    def _compute_moments(self, values: ModelSolution) -> tuple[Matrix, Matrix, Matrix]:
        decomposition = self._discretisation.decomposition
        return decomposition.atom.compute_moments(values.density_matrix, decomposition.strength)

    def compute_noise_amplification(self) -> float:
        """Return the error of Sigma, in its unit, that a relative error of 1 in G makes.

        It is large for a nearly empty or full shell, whose Sigma is nearly constant.
        """
        smallest = np.abs(self.green.diagonal(axis1=1, axis2=2)).max(axis=0).min()
        return float(1 / (smallest * self._sigma_scale))

    def _rotate_back(self, values: Complex) -> Complex:
        rotation = self._discretisation.decomposition.rotation
        return values if rotation is None else rotation @ values @ rotation.conj().T

    def measure_sigma(self, change: Complex) -> Real:
        """Return the (N,) errors, by row, that an (n_nodes, N, N) `change` of Sigma stands for."""
        by_green = np.abs(self._rotate_back(self.green @ change @ self.green)) / self._green_scale
        by_sigma = np.abs(self._rotate_back(change)) / self._sigma_scale
        return np.maximum(by_green, by_sigma).max(axis=(0, 2))

    def measure_change(self, change: ModelSolution) -> Real:
        """Return the (N,) errors that a difference of diagonalisations stands for.

        The occupations count too, since they can be wrong where Sigma is right, as at U = 0.
        """
        occupations, hartree, _ = self._compute_moments(change)
        errors = np.maximum(
            self.measure_sigma(change.sigma + hartree), np.abs(occupations).max(axis=1)
        )
        return np.maximum(errors, self.measure_correlations(change.correlations))

    def measure_correlations(self, change: Complex) -> float:
        """Return the error that an (n_nodes, k, k) `change` of the correlations stands for."""
        if not change.size:
            return 0.0
        return float(np.abs(self._transform_to_tau(change)).max() / self.correlator_scale)

    @cached_property
    def correlator_scale(self) -> float:
        """The change of the requested correlator that counts as an error of 1."""
        largest = np.abs(self._transform_to_tau(self._values.correlations)).max()
        # A correlator that vanishes by symmetry is measured against the operators' own.
        y = self._discretisation.nodes[-1]
        floor = 1e-2 * y * np.abs(self._values.correlations[-1]).max()
        return max(largest, floor) * _CORRELATOR_TOLERANCE / DEFAULT_TOLERANCE or np.inf

    def _transform_to_tau(self, correlations: Complex) -> Matrix:
        symmetric, antisymmetric = (
            self._tau_transform @ np.concatenate([part[:, 0, -1].real, part[:, 0, -1].imag])
            for part in split_hermitian_parts(correlations)
        )
        return symmetric + 1j * antisymmetric

    @cached_property
    def _tau_transform(self) -> Real:
        """The least-squares map from real and imaginary parts at the nodes to imaginary times."""
        y = self._discretisation.nodes
        beta = self._discretisation.problem.beta
        extent = np.arcsinh(y[-1] / y[0] / 5)
        energies = y[0] * np.sinh(np.linspace(-extent, extent, 4 * len(y)))
        kernel = y[:, None] / (1j * y[:, None] - energies)
        inverse = np.linalg.pinv(np.vstack([kernel.real, kernel.imag]), 1e-4) * np.tile(y, 2)
        tau = beta / 2 * (1 - np.cos(np.linspace(0, np.pi, 21)))[:, None]
        return np.exp(-tau * energies - np.logaddexp(0, -beta * energies)) @ inverse
