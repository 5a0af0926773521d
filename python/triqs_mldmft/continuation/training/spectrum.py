"""A real-axis function of the training set, and the random changes that make variants of it."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from ...lattice import Lattice
from ...ml.sampling import draw_log_uniform
from ...util.arrays import Real
from ..grid import FINE_GRID, FINE_NODE_COUNT, draw_smooth_functions


@dataclass(frozen=True, eq=False)
class Spectrum:
    """A self-energy or a Green's function, with energies in units of the lattice's D.

    Attributes
    ----------
    weights : (n_nodes,) array
        On the fine grid.
    level : float
        Sigma(infinity) - mu; zero for a Green's function.
    temperature : float
    """

    weights: Real
    level: float
    temperature: float


def compute_local_green(sigma: Spectrum, lattice: Lattice) -> Spectrum:
    """Return the local Green's function of `lattice` with the self-energy `sigma`."""
    zeta = FINE_GRID.edges + 1e-6j - sigma.level - FINE_GRID.evaluate_on_edges(sigma.weights)
    inverse = 1 / lattice(zeta)
    weights = FINE_GRID.compute_quotient_weights(inverse.real + 1j * np.abs(inverse.imag))
    return Spectrum(weights / weights.sum(), 0.0, sigma.temperature)


def distort_spectrum(rng: Generator, spectrum: Spectrum) -> Spectrum:
    """Stretch and reweight `spectrum` smoothly. A particle-hole symmetric one mostly stays so."""
    is_symmetric = abs(spectrum.level) < 1e-6 and rng.random() < 0.85
    strength = draw_log_uniform(rng, 0.04, 0.45)
    stretch, reweighting = draw_smooth_functions(rng, FINE_GRID, 2, is_even=is_symmetric)
    steps = FINE_GRID.widths * np.exp(0.5 * strength * stretch)
    edges = np.r_[0, np.cumsum(steps)]
    weights = spectrum.weights * np.exp(strength * reweighting)
    if rng.random() < 0.06:  # a solver's real mesh that ends inside the spectrum
        rms_energy = np.sqrt(FINE_GRID.moments[1] @ weights / weights.sum())
        weights *= np.abs(FINE_GRID.nodes) < rms_energy * rng.uniform(1.5, 3)
    weights = FINE_GRID.rebin_histogram(edges - edges[FINE_NODE_COUNT // 2], weights)
    weights += 1e-14 * spectrum.weights
    weights *= spectrum.weights.sum() / weights.sum() * rng.lognormal(0, 0.6 * strength)
    level = spectrum.level + (not is_symmetric) * rng.normal(0, 0.1)
    return replace(spectrum, weights=weights, level=level)


def mix_spectra(rng: Generator, first: Spectrum, second: Spectrum) -> Spectrum:
    """Return a weighted mean, as two scattering channels or a matrix's projection give."""
    fraction = rng.uniform(0, 0.5)
    other = second.weights[:: rng.choice([-1, 1])]
    weights = (1 - fraction) * first.weights + fraction * other
    return replace(first, weights=weights)
