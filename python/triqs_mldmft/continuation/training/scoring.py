"""The error of a continuation on the Bethe lattice, for validation. Energies are in units of D."""

import numpy as np
from numpy.random import Generator

from ...lattice import Bethe
from ...numerics.matsubara import compute_frequencies
from ...util.arrays import Complex, Real
from .. import pretrained
from ..grid import FINE_GRID
from ..network import Network
from ..noise import estimate_noise
from ..observation import Moments, make_observation
from .spectrum import Spectrum

#: Spectral functions are compared at these points, which are 0.01 D above the real axis.
POINTS = np.sinh(np.linspace(-3.2, 3.2, 801)) + 0.01j
STEPS = np.gradient(POINTS.real)
NOISE_LEVELS = (1e-3, 1e-4, 1e-5)
_FREQUENCY_COUNT = 1025


def compute_bethe_spectrum(sigma: Complex) -> Real:
    """Return A(w) of the Bethe lattice, from Sigma - mu at `POINTS`."""
    return -Bethe()(POINTS - sigma).imag / np.pi


def _compute_error(
    network: Network, spectrum: Spectrum, noise: float, is_green: bool, rng: Generator
) -> float:
    """Return the L1 error of A(w), from Sigma or G with white `noise` on G, and exact moments."""
    beta = 1 / spectrum.temperature
    iw = 1j * compute_frequencies(beta, _FREQUENCY_COUNT)
    exact = spectrum.level + FINE_GRID.compute_transform(
        np.r_[iw, POINTS], spectrum.weights[:, None]
    )
    sigma_iw, sigma_w = np.split(exact[:, 0], [len(iw)])
    green = Bethe()(iw - sigma_iw)
    values = green + noise * rng.normal(size=2 * len(iw)).view(complex)
    error = np.full(len(iw), noise)
    moments = Moments(0.0, 1.0)
    if not is_green:
        values = sigma_iw + 1 / green - 1 / values
        error /= np.abs(green) ** 2
        moments = Moments(spectrum.level, spectrum.weights.sum())
    cleaned = estimate_noise(beta, values, error, is_green=is_green)
    observation = make_observation(beta, cleaned, moments)
    assert observation is not None
    continued = pretrained.continue_orbital(observation, network, rng)(POINTS)
    found = -continued.imag / np.pi if is_green else compute_bethe_spectrum(continued)
    return float(np.abs(found - compute_bethe_spectrum(sigma_w)) @ STEPS)


def score_networks(networks: list[Network], spectra: list[Spectrum], seed: int) -> dict[str, float]:
    """Return the median L1 errors of the `networks` for Sigma and for G, at each noise level."""
    rng = np.random.default_rng(seed)
    scores = {}
    for is_green, network in zip((False, True), networks, strict=True):
        for noise in NOISE_LEVELS:
            errors = [_compute_error(network, each, noise, is_green, rng) for each in spectra]
            name = f"median error of A from {'G' if is_green else 'Sigma'} at noise {noise:.0e}"
            scores[name] = float(np.median(errors))
    return scores
