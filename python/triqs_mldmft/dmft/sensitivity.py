"""How errors in the density and in the self-energy propagate to a lattice solution."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..accuracy import compute_sigma_scale
from ..lattice.base_problem import BaseResult
from ..lattice.filling import DENSITY_NODES

#: Below this U / D no common lattice is near a Mott transition.
MIN_MOTT_U = 1.2
#: The step in mu of the finite differences, in units of T.
_MU_STEP = 1e-2
#: The constants of `_estimate_mott_sensitivity`. tests/benchmarks/lattice_sensitivity.py compares
#: it with finite differences of the loop.
_MOTT_SENSITIVITY = 0.6
_Z_FACTOR = 0.5


class Sensitivity(NamedTuple):
    """Derivatives of a solution. Its change is measured as `DMFTResult.distance` does.

    Attributes
    ----------
    to_density : float
        The change of the solution per change of the density. It includes the factor d mu / dn.
    to_density_at_fixed_sigma : float
        The part of `to_density` that is due to the band, without the approach to a Mott gap.
    to_sigma : float
        The ratio of the changes of the lattice's and the impurity's G under a change of Sigma, or 1
        if that is larger. It is large at a band edge or a van Hove singularity.
    hartree_coupling : float
        |U| / 2 times dn / d mu at fixed Sigma: the change of the lattice's density per change of
        the density in the Hartree term.
    """

    to_density: float
    to_density_at_fixed_sigma: float
    to_sigma: float
    hartree_coupling: float

    def estimate_density_uncertainty(
        self, lattice_density: float, impurity_density: float
    ) -> float:
        """Return the error of the lattice's density, which is exact for the given Sigma.

        The two densities differ by the impurity solver's error, which reaches the lattice through
        Sigma.
        """
        mismatch = abs(lattice_density - impurity_density)
        return min(self.hartree_coupling, 1) * mismatch


def has_mott_gap(result: BaseResult) -> bool:
    """Return whether `result` is an insulator because of U, and not because of a band gap."""
    return result.phase == "insulator" and result.problem.u > MIN_MOTT_U * result.problem.lattice.D


def estimate_lattice_error(result: BaseResult) -> float:
    """Return the relative error of G that is due to the lattice's k sum."""
    return result.problem.estimate_k_error(result.mu, result.sigma) / np.abs(result.g_iw).max()


def _estimate_mott_sensitivity(result: BaseResult) -> float:
    """Return the change of the solution per electron, from its distance to the Mott insulator.

    That distance is the doping or, at an integer density, Z times the fraction of the damping at
    the first frequency that is not due to Sigma. At high temperature only the fraction is small.
    """
    size = result.problem.orbital_count
    green = result.g_iw[0].reshape(size, size).diagonal()
    sigma = result.sigma(result.problem.iw[:1])[0].diagonal()
    weights = result.quasiparticle_weight
    coherent_weight = np.min(weights * (1 + sigma.imag / (1 / green).imag))
    distance = np.hypot(result.doping, _Z_FACTOR * coherent_weight)
    return _MOTT_SENSITIVITY * (1 - np.min(weights)) / distance


def compute_sensitivity(result: BaseResult) -> Sensitivity:
    """Return the derivatives at `result`, from the lattice's response to mu at fixed Sigma.

    That response shows a small dn / d mu at a band edge and in a band gap. It does not show the
    approach to the Mott insulator, for which a scaling form is added.
    """
    problem = result.problem
    unit = problem.lattice.D
    z = 1j * np.pi / problem.beta * DENSITY_NODES
    sigma = result.sigma
    step = _MU_STEP / problem.beta
    green = problem.evaluate_green(z, result.mu, sigma)
    shifted = problem.evaluate_green(z, result.mu + step, sigma)
    density_change = problem.sum_density(shifted) - problem.sum_density(green)
    compressibility = max(density_change / step, np.finfo(float).eps / unit)

    largest_green = np.abs(green).max()
    largest_derivative = np.abs(shifted - green).max() / step
    dynamic = np.abs(sigma(z) - sigma.constant).max()
    hartree_sensitivity = abs(problem.u) / 2 / compute_sigma_scale(dynamic, unit**2 / 4)
    band_sensitivity = float(largest_derivative / largest_green / compressibility)
    to_density = max(band_sensitivity, hartree_sensitivity)
    if problem.u > MIN_MOTT_U * unit:
        to_density = max(to_density, _estimate_mott_sensitivity(result))
    return Sensitivity(
        float(to_density),
        band_sensitivity,
        float(max(1, largest_derivative / largest_green**2)),
        abs(problem.u) / 2 * compressibility,
    )
