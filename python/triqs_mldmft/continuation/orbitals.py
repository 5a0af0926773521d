"""The moments of each orbital's Sigma, from matrices or from the interaction and the density."""

from dataclasses import dataclass

import numpy as np
from scipy.special import polygamma

from ..numerics.matsubara import compute_frequencies
from ..util.arrays import Complex, Matrix, Real
from .observation import Moments, Observation

#: `compute_smooth_sigma` follows the data while their error is below this many energy scales.
_MAX_FOLLOWED_ERROR = 0.05
#: The least error of a density, and the least relative error of U^2 n (1 - n).
_MIN_DENSITY_ERROR = 1e-3
_MIN_WEIGHT_ERROR = 5e-4


def get_rotated_diagonal(matrices: Complex, rotation: Matrix) -> Complex:
    """Return v^+ M v for (..., n, n) `matrices` M and each column v of `rotation`."""
    return ((matrices @ rotation) * rotation.conj()).sum(-2)


def rotate_moments(
    constant: Complex | None, weight: Complex | None, rotation: Matrix, accuracy: float
) -> list[Moments]:
    """Return the moments of each column of `rotation`.

    Parameters
    ----------
    constant, weight : (n, n) array or None
        Sigma at infinity and the coefficient of 1/iw; None where unknown.
    rotation : (n, k) array
    accuracy : float
        Their relative error.
    """
    constants, weights = (
        [None] * rotation.shape[1]
        if moment is None
        else get_rotated_diagonal(moment, rotation).real.tolist()
        for moment in (constant, weight)
    )
    result = []
    for orbital_constant, orbital_weight in zip(constants, weights, strict=True):
        if not accuracy:
            result.append(Moments(orbital_constant, orbital_weight))
        elif orbital_weight is None:
            result.append(Moments(orbital_constant, None, accuracy * abs(orbital_constant or 0)))
        else:
            size = max(orbital_weight, 0)  # rounding can make a measured weight negative
            result.append(Moments(orbital_constant, size, accuracy * size**0.5, accuracy * size))
    return result


@dataclass(frozen=True)
class Density:
    """The occupation of one flavour."""

    value: float
    error: float


def compute_smooth_sigma(observation: Observation, n_iw: int) -> Complex:
    """Return denoised data at `n_iw` frequencies. One pole with the moments gives the tail."""
    data = observation.cleaned
    iw = 1j * compute_frequencies(observation.beta, n_iw)
    is_noisy = data.error[4:] > _MAX_FOLLOWED_ERROR * observation.scale
    count = min(n_iw, 4 + int(np.argmax(np.r_[is_noisy, True])))
    inner = data.smooth(iw[:count])[:, 0, 0]
    pole = iw[count - 1] - observation.weight / (inner[-1] - observation.constant)
    tail = observation.weight / (iw[count:] - pole.real - 1j * min(pole.imag, 0))
    return np.r_[inner, observation.constant + tail]


def estimate_density(green: Complex, beta: float, error: Real) -> Density:
    """Return the occupation from (n_iw,) `green` and Sigma's `error` at the lowest frequencies."""
    w = compute_frequencies(beta, len(green))
    tail = green[-1].real * w[-1] ** 2 * (beta / (2 * np.pi)) ** 2 * polygamma(1, len(w) + 0.5)
    noise = np.linalg.norm(np.abs(green[: len(error)]) ** 2 * error[: len(green)])
    # The last factor is the distance of G from its asymptotic form at the end of the mesh.
    truncation = abs(tail) * min(1, abs(1 + w[-1] * green[-1].imag))
    value = 0.5 + 2 / beta * (green.real.sum() + tail)
    return Density(float(value), float(2 / beta * (noise + truncation) + _MIN_DENSITY_ERROR))


def compute_hubbard_moments(u: float, other: Density, shift: float = 0.0) -> Moments:
    """Return `shift` + U n and U^2 n (1 - n), where n is the density of the `other` spin."""
    n = float(np.clip(other.value, 1e-6, 1 - 1e-6))
    variance = n * (1 - n)
    variance_error = abs(1 - 2 * n) * other.error + other.error**2 + _MIN_WEIGHT_ERROR * variance
    return Moments(shift + u * n, u * u * variance, abs(u) * other.error, u * u * variance_error)


def compute_interaction_moments(
    interaction: Real | Complex, levels: Real, densities: list[Density]
) -> list[Moments]:
    """Return each flavour's Hartree term and, for one orbital, its weight.

    Parameters
    ----------
    interaction : (N, N, N, N) array
    levels : (N,) array
        The diagonal of the quadratic part of h_int.
    densities : list of N densities
        The density matrix must be diagonal.
    """
    direct = np.einsum("abab->ab", interaction) - np.einsum("abba->ab", interaction)
    couplings = (direct + direct.T).real / 2
    if len(densities) == 2:
        u = couplings[0, 1]
        return [compute_hubbard_moments(u, densities[1 - a], levels[a]) for a in (0, 1)]
    constants = levels + couplings @ [density.value for density in densities]
    errors = np.abs(couplings) @ [density.error for density in densities]
    return [
        Moments(constant, None, error) for constant, error in zip(constants, errors, strict=True)
    ]
