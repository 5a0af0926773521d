"""Green's functions of a lattice with a local self-energy, at any complex frequency."""

from collections.abc import Callable

import numpy as np
from scipy.interpolate import CubicSpline

from ..errors import InputError
from ..util.arrays import Complex, Real
from .base import split_indices
from .filling import evaluate_local_green
from .multi_band import AnyLattice, MultiBand

#: The accuracy of a k sum for a spectrum, whose continuation has larger errors.
SPECTRUM_K_TOLERANCE = 1e-2
#: At w + i eta, G is smooth on the scale eta. A spline with this many nodes per eta is within
#: 0.4 % even for an isolated pole.
_NODES_PER_BROADENING = 3


def compute_local_green(
    lattice: AnyLattice,
    energies: Complex,
    sigma_z: Complex,
    k_tolerance: float = SPECTRUM_K_TOLERANCE,
) -> Complex:
    """Return the local G of n orbitals.

    Parameters
    ----------
    lattice : MultiBand or Lattice
        With n orbitals, or with one band that each orbital has.
    energies : (n_z,) array
        z + mu, with Im z >= 0.
    sigma_z : (..., n_z, n, n) array
    k_tolerance : float
        Of the k sum of a `MultiBand`.

    Returns
    -------
    (..., n_z, n, n) array
    """
    identity = np.eye(sigma_z.shape[-1])
    if isinstance(lattice, MultiBand):
        if lattice.orbital_count != len(identity):
            raise InputError(
                f"The lattice has {lattice.orbital_count} orbitals, and the self-energy has "
                f"{len(identity)}. They must be equal."
            )
        return lattice.compute_local_green(
            energies[:, None, None] * identity - sigma_z, k_tolerance
        )
    if not (sigma_z * (1 - identity)).any():
        diagonal = np.diagonal(sigma_z, axis1=-2, axis2=-1)
        return evaluate_local_green(lattice, energies[:, None] - diagonal)[..., None] * identity
    eigenvalues, vectors = np.linalg.eig(sigma_z)
    green = evaluate_local_green(lattice, energies[:, None] - _clip_to_causal(eigenvalues))
    return (vectors * green[..., None, :]) @ np.linalg.inv(vectors)


def compute_momentum_spectrum(band_energies: Real, energies: Complex, sigma_z: Complex) -> Real:
    """Return the (n_k, n_z) A(k, w), summed over n orbitals that each have the same band.

    Parameters
    ----------
    band_energies : (n_k,) array
    energies : (n_z,) array
        z + mu, with Im z >= 0.
    sigma_z : (n_z, n, n) array
    """
    spectrum = np.zeros((len(band_energies), len(energies)))
    for eigenvalue in _clip_to_causal(np.linalg.eigvals(sigma_z)).T:
        spectrum -= np.imag(1 / (energies - eigenvalue - band_energies[:, None])) / np.pi
    return spectrum


def compute_broadened_green(
    lattice: AnyLattice, z: Complex, mu: float, evaluate_sigma: Callable[[Complex], Complex]
) -> Complex:
    """Return the (n_z, n, n) local G. A k sum is interpolated where `z` is denser than needed.

    Parameters
    ----------
    lattice : MultiBand or Lattice
    z : (n_z,) array
        Frequencies w + i eta, with one eta.
    mu : float
    evaluate_sigma : callable
        Maps (m,) frequencies to the (m, n, n) Sigma.
    """
    broadening = z.imag.min(initial=np.inf)
    width = np.ptp(z.real) if len(z) else 0
    is_dense = 0 < _NODES_PER_BROADENING * width < broadening * (len(z) - 4)
    if not (is_dense and isinstance(lattice, MultiBand)):
        return compute_local_green(lattice, z + mu, evaluate_sigma(z))
    node_count = int(_NODES_PER_BROADENING * width / broadening) + 4
    w = np.linspace(z.real.min(), z.real.max(), node_count)
    nodes = w + 1j * broadening
    return CubicSpline(w, compute_local_green(lattice, nodes + mu, evaluate_sigma(nodes)))(z.real)


def compute_orbital_momentum_spectra(
    hamiltonians: Complex, energies: Complex, sigma_z: Complex
) -> Real:
    """Return the (n_k, n_z, n) diagonal of -Im [z + mu - H(k) - Sigma(z)]^-1 / pi.

    Parameters
    ----------
    hamiltonians : (n_k, n, n) array
    energies : (n_z,) array
        z + mu, with Im z >= 0.
    sigma_z : (n_z, n, n) array
    """
    zeta = energies[:, None, None] * np.eye(sigma_z.shape[-1]) - sigma_z
    spectra = np.empty((len(hamiltonians), *zeta.shape[:2]))
    for chunk in split_indices(np.arange(len(hamiltonians)), zeta.size):
        green = np.linalg.inv(zeta - hamiltonians[chunk, None])
        spectra[chunk] = -np.diagonal(green, axis1=-2, axis2=-1).imag / np.pi
    return spectra


def _clip_to_causal(eigenvalues: Complex) -> Complex:
    """Remove positive imaginary parts, which are rounding errors of the eigensolver."""
    return eigenvalues.real + 1j * np.minimum(eigenvalues.imag, 0)
