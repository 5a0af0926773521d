"""Self-energies from random formulas, so that the network does not know physical shapes alone.

Energies are in units of the lattice's D. The numbers are ranges of random parameters; a change
alters the training set.
"""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from ...lattice.sampling import CONTINUATION_LATTICES
from ...ml.sampling import draw_log_uniform
from ...util.arrays import Real
from ..grid import FINE_GRID
from .spectrum import Spectrum

_W = FINE_GRID.nodes
_WIDTHS = FINE_GRID.widths


def _make_gaussian(centre: float, width: float) -> Real:
    """Return a Gaussian of unit weight. One that is narrower than the grid is a pole."""
    weights = np.exp(-0.5 * ((_W - centre) / width) ** 2) * _WIDTHS
    if width < np.interp(centre, _W, _WIDTHS) or not weights.any():
        return FINE_GRID.bin_poles(np.array([centre]), np.ones(1))
    return weights / weights.sum()


def _make_fermi_liquid_factor(temperature: float, energy: float) -> Real:
    """Return a factor that is proportional to w^2 + (pi T)^2 below `energy`, and 1 above it."""
    phase_space = _W**2 + (np.pi * temperature) ** 2
    return phase_space / (phase_space + energy**2)


def _invert_auxiliary(weights: Real, level: float, temperature: float) -> Spectrum:
    """Return the Sigma for which 1 / (w - Sigma) has `weights`, with `level` added."""
    weights = weights / weights.sum()
    mean, square = FINE_GRID.moments @ weights
    green = FINE_GRID.evaluate_on_edges(weights)
    green.imag = np.minimum(green.imag, -1e-14)
    sigma = FINE_GRID.compute_quotient_weights(green, -1.0)
    return Spectrum(sigma * (square - mean**2) / sigma.sum(), mean + level, temperature)


def draw_multiplets(rng: Generator) -> list[Spectrum]:
    """Hubbard bands that Hund's coupling splits, with or without a quasiparticle."""
    u = draw_log_uniform(rng, 0.8, 5)
    temperature = draw_log_uniform(rng, 0.002, 0.2)
    filling = rng.uniform(0.1, 0.5)
    centre = rng.uniform(0.2, 0.6)
    bands = np.zeros(len(_W))
    for fraction, position in (filling, -u * centre), (1 - filling, u * (1 - centre)):
        for part in rng.dirichlet(np.full(rng.integers(1, 5), 2.0)):
            energy = position + np.sign(position) * u * rng.uniform(0, 0.6)
            width = abs(energy) * rng.uniform(0.08, 0.3) + rng.uniform(0, 0.15)
            bands += fraction * part * _make_gaussian(energy, width)
    bands *= _make_fermi_liquid_factor(temperature, 0.3)
    if rng.random() < 0.25:
        return [_invert_auxiliary(bands, 0.0, temperature)]
    z = draw_log_uniform(rng, 0.03, 0.8)
    coherence_energy = 0.02 + z * rng.uniform(0.3, 1.2)
    weights = (1 - z) * bands / bands.sum() + z * _make_gaussian(0, 1e-6)
    weights += z * rng.uniform(0.05, 0.6) * _make_gaussian(0, coherence_energy)
    temperature = min(temperature, coherence_energy / 6)
    sigma = _invert_auxiliary(weights, rng.uniform(-0.7, 0.7), temperature)
    # The pole at zero gives a spectrum a w^2: add the thermal scattering a (pi T)^2.
    thermal = np.interp([-np.pi * temperature, np.pi * temperature], _W, sigma.weights / _WIDTHS)
    background = thermal.mean() * np.exp(-((_W / (2 * coherence_energy)) ** 2)) * _WIDTHS
    return [replace(sigma, weights=sigma.weights + background)]


def draw_peaks(rng: Generator) -> list[Spectrum]:
    """One to five Gaussian or Lorentzian peaks, often with a Fermi liquid's dip at zero."""
    scale = draw_log_uniform(rng, 0.3, 2)
    temperature = draw_log_uniform(rng, 0.003, 0.4)
    weights = np.zeros(len(_W))
    for fraction in rng.dirichlet(np.ones(rng.integers(1, 6))):
        centre = rng.choice([0, rng.normal(0, scale)], p=[0.1, 0.9])
        width = (0.3 * scale + abs(centre)) * np.exp(rng.uniform(-2.8, -0.3))
        peak = _make_gaussian(centre, width)
        if rng.random() < 0.15:
            peak = _make_gaussian(centre, 3 * scale) / ((_W - centre) ** 2 + width**2)
        weights += fraction * peak / peak.sum()
    if rng.random() < 0.4:
        weights *= _make_fermi_liquid_factor(temperature, scale * draw_log_uniform(rng, 0.05, 1))
    if is_symmetric := rng.random() < 0.2:
        weights += weights[::-1]
    weights *= draw_log_uniform(rng, 0.05, 4) / weights.sum()
    return [Spectrum(weights, rng.normal(0, 0.4) * (not is_symmetric), temperature)]


def draw_band(rng: Generator) -> list[Spectrum]:
    """One or two densities of states with sharp edges, as a hybridisation or disorder gives."""
    weights = np.zeros(len(_W))
    for fraction in rng.dirichlet(np.ones(rng.choice([1, 2], p=[0.7, 0.3]))):
        centre = rng.choice([0, rng.normal(0, 0.6)], p=[0.35, 0.65])
        z = (_W - centre) / draw_log_uniform(rng, 0.4, 2) + 1j * draw_log_uniform(rng, 1e-5, 0.03)
        band = -CONTINUATION_LATTICES.draw_lattice(rng)(z).imag * _WIDTHS
        weights += fraction * band / band.sum()
    weights *= draw_log_uniform(rng, 0.05, 2)
    level = rng.choice([0, rng.normal(0, 0.4)])
    return [Spectrum(weights, level, draw_log_uniform(rng, 0.003, 0.3))]


def draw_isolated_poles(rng: Generator) -> list[Spectrum]:
    """One to six poles, as an atom or a cluster has, at temperatures up to their energy."""
    scale = draw_log_uniform(rng, 0.5, 2.5)
    relative_width = rng.choice([1e-6, draw_log_uniform(rng, 0.005, 0.06)])
    pole_count = rng.choice(np.arange(1, 7), p=[0.3, 0.25, 0.18, 0.12, 0.09, 0.06])
    energies = rng.normal(0, scale, pole_count)
    fractions = rng.dirichlet(np.ones(pole_count))
    is_symmetric = rng.random() < 0.3
    energies[0] *= not (is_symmetric and rng.random() < 0.6)
    weights = fractions @ [_make_gaussian(energy, relative_width * scale) for energy in energies]
    if is_symmetric:
        weights = (weights + weights[::-1]) / 2
    weights = weights * scale**2 * draw_log_uniform(rng, 0.1, 1.5) + 1e-9 * _make_gaussian(0, 4)
    level = rng.normal(0, 0.5) * (not is_symmetric)
    return [Spectrum(weights, level, scale * draw_log_uniform(rng, 0.005, 1.5))]


def draw_several_scales(rng: Generator) -> list[Spectrum]:
    """Scattering at two to four energy scales, each of which adds to the effective mass."""
    energies = draw_log_uniform(rng, 0.6, 3) / np.cumprod(
        [1, *(draw_log_uniform(rng, 2.5, 15) for _ in range(rng.integers(1, 4)))]
    )
    energies = energies[energies > 0.006]
    temperature = max(7e-4, min(0.1, energies[-1] * draw_log_uniform(rng, 0.015, 0.5)))
    is_symmetric = rng.random() < 0.35
    weights = np.zeros(len(_W))
    mass = 1.0
    for energy in energies:
        peaks = [
            rng.uniform(0.3, 1)
            * _make_gaussian(
                sign * energy * rng.lognormal(0, 0.25), energy * draw_log_uniform(rng, 0.1, 0.6)
            )
            for sign in (-1, 1)
        ]
        shape = (peaks[0] + peaks[1]) * _make_fermi_liquid_factor(temperature, energy)
        enhancement = mass * draw_log_uniform(rng, 0.15, 4)
        weights += enhancement * energy**2 * shape / shape.sum()
        mass += enhancement
    if is_symmetric:
        return [Spectrum((weights + weights[::-1]) / 2, 0.0, temperature)]
    static = (FINE_GRID.compute_kernel(1j * np.pi * temperature) @ weights).real
    return [Spectrum(weights, float(rng.uniform(-0.7, 0.7) - static), temperature)]


def draw_random_field(rng: Generator) -> list[Spectrum]:
    """The exponential of a random function, with steps, kinks, gaps and power laws at any scale."""
    scale = draw_log_uniform(rng, 0.4, 2.5)
    low_scale = scale * draw_log_uniform(rng, 0.01, 1)
    x = np.arcsinh(_W / low_scale)
    wave_numbers = rng.normal(0, draw_log_uniform(rng, 0.4, 2.5), (8, 1))
    field = np.cos(wave_numbers * x + rng.uniform(0, 2 * np.pi, (8, 1))).sum(0) / 2
    logarithm = rng.uniform(0, 1.2) * field + rng.uniform(-0.8, 1.5) * np.log(np.cosh(x))
    for _ in range(rng.integers(3)):
        distance = (x - rng.choice(x[np.abs(_W) < scale])) / draw_log_uniform(rng, 0.02, 0.5)
        logarithm += rng.normal(0, 0.8) * np.tanh(distance)
    cutoff = np.abs(_W / scale - rng.normal(0, 0.25)) ** draw_log_uniform(rng, 1.5, 12)
    weights = np.exp(logarithm - cutoff) * _WIDTHS
    temperature = draw_log_uniform(rng, 0.002, 0.2)
    if rng.random() < 0.3:
        weights *= _make_fermi_liquid_factor(temperature, low_scale) ** rng.choice([1, 1, 4])
    if is_symmetric := rng.random() < 0.35:
        weights += weights[::-1]
    weights *= scale**2 * draw_log_uniform(rng, 0.04, 1.5) / weights.sum()
    static = (FINE_GRID.compute_kernel(1j * np.pi * temperature) @ weights).real
    level = (rng.normal(0, 0.4) - static * rng.integers(2)) * (not is_symmetric)
    return [Spectrum(weights, level, temperature)]
