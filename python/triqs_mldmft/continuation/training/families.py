"""Real-axis self-energies of physical models, drawn at random for the training set.

Energies are in units of the lattice's D. Each family maps a random generator to a list of spectra.
The numbers are the ranges of the models' parameters; a change alters the training set.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import product

import numpy as np
from numpy.random import Generator

from ...impurity.ed.method import ED
from ...ipt.pairs import Pair, make_pair
from ...lattice import Bethe, Cubic
from ...lattice.sampling import CONTINUATION_LATTICES, make_unit_lattice
from ...ml.sampling import draw_log_uniform
from ...numerics.matsubara import compute_frequencies
from ...problem import ImpurityProblem
from ...util.arrays import Complex, Real
from ..grid import FINE_GRID
from . import nrg
from .spectrum import Spectrum

LocalGreen = Callable[[Complex], Complex]


def _compute_bath(lattice: LocalGreen, sigma: Spectrum) -> Real:
    """Return the weights of the hybridisation zeta - 1 / G(zeta), with zeta = w + mu - Sigma."""
    zeta = FINE_GRID.edges + 1e-4j - sigma.level - FINE_GRID.evaluate_on_edges(sigma.weights)
    density = np.maximum((1 / lattice(zeta) - zeta).imag, 0) / np.pi
    return (density[1:] + density[:-1]) / 2 * FINE_GRID.widths


def _solve_with_nrg(
    model: nrg.LocalModel, mu: float, bath: Real, temperature: float, broadening: float
) -> Spectrum:
    twist_count = round(1.5 / broadening)
    twists = (np.arange(twist_count) + 0.5) / twist_count
    chains = [nrg.make_wilson_chain(FINE_GRID, bath, twist, temperature) for twist in twists]
    hartree, weights = nrg.solve_impurity(model, -mu, chains, temperature, FINE_GRID, broadening)
    return Spectrum(weights, hartree - mu, temperature)


def _iterate_dmft(
    rng: Generator, model: nrg.LocalModel, lattice: LocalGreen, doping: float, temperature: float
) -> list[Spectrum]:
    """Take five coarse steps towards the fixed point, then fine ones with drifting parameters."""
    broadening = draw_log_uniform(rng, 0.15, 0.45)
    is_insulator = model.u > rng.uniform(2.4, 2.9)
    initial = FINE_GRID.bin_poles(np.zeros(1), np.array([model.u**2 / 4])) * is_insulator
    spectra = [Spectrum(initial, doping if is_insulator else doping / (1 + model.u), temperature)]
    for step in range(9):
        bath = _compute_bath(lattice, spectra[-1])
        width = 0.7 if step < 5 else broadening
        spectra.append(_solve_with_nrg(model, model.u / 2 - doping, bath, temperature, width))
        if step > 5:
            model = replace(model, u=model.u * rng.lognormal(0, 0.06))
            doping *= rng.lognormal(0, 0.08)
            temperature *= rng.lognormal(0, 0.3)
    return spectra[-3:]


def _draw_hubbard_on_lattice(rng: Generator, lattice: LocalGreen) -> list[Spectrum]:
    choices = [rng.uniform(0.3, 5), rng.uniform(1.4, 3.2), draw_log_uniform(rng, 1, 9)]
    u = rng.choice(choices, p=[0.55, 0.3, 0.15])
    gap_edge = max(u / 2 - 1.1, 0)  # the density stays at one up to about this shift of mu
    regime = rng.random()
    if regime < 0.38:
        doping = 0.0
    elif regime < 0.48:
        doping = rng.uniform(0, gap_edge + 0.2)
    else:
        doping = gap_edge + rng.beta(1.5, 2) * 1.6
    temperature = draw_log_uniform(rng, 0.003, 0.35)
    return _iterate_dmft(rng, nrg.LocalModel(u), lattice, doping, temperature)


def draw_hubbard(rng: Generator) -> list[Spectrum]:
    """The Hubbard model on Bethe, square and random lattices: metals and insulators."""
    return _draw_hubbard_on_lattice(rng, CONTINUATION_LATTICES.draw_lattice(rng))


def draw_cubic_hubbard(rng: Generator) -> list[Spectrum]:
    """The Hubbard model on the cubic lattice, which is held out for validation."""
    lattice = make_unit_lattice(Cubic, rng.uniform(-0.3, 0.3))
    return _draw_hubbard_on_lattice(rng, lambda z: lattice(z + 0.015j))


def _draw_coupled_model(rng: Generator) -> nrg.LocalModel:
    u = rng.choice([0, rng.uniform(0, 3)])
    if rng.random() < 0.5:
        energy = draw_log_uniform(rng, 0.05, 0.6)
        coupling = min(energy * rng.uniform(0.3, 1.3), 0.45)
        return nrg.LocalModel(u / 3, coupling=coupling, phonon_energy=energy)
    if rng.random() < 0.6:
        return nrg.LocalModel(u / 3, exchange=draw_log_uniform(rng, 0.15, 1.2))
    return nrg.LocalModel(u, exchange=-draw_log_uniform(rng, 0.1, 0.8), spin=rng.choice([0.5, 1]))


def draw_coupled_lattice(rng: Generator) -> list[Spectrum]:
    """Holstein and Kondo lattices, and a band with Hund's coupling to a local spin."""
    model = _draw_coupled_model(rng)
    doping = rng.choice([0, rng.uniform(0, 0.6 + model.u / 2)], p=[0.35, 0.65])
    lattice = CONTINUATION_LATTICES.draw_lattice(rng)
    return _iterate_dmft(rng, model, lattice, doping, draw_log_uniform(rng, 0.003, 0.35))


def draw_impurity(rng: Generator) -> list[Spectrum]:
    """An Anderson, Holstein or Kondo impurity in a fixed flat or structured bath."""
    if rng.random() < 0.7:
        model = nrg.LocalModel(draw_log_uniform(rng, 0.3, 6))
    else:
        model = _draw_coupled_model(rng)
    shape = FINE_GRID.rebin_histogram(np.array([-1.0, 1.0]), np.ones(1))
    if rng.random() < 0.4:
        lattice = CONTINUATION_LATTICES.draw_lattice(rng)
        shape = -lattice(FINE_GRID.nodes + 1e-3j).imag / np.pi * FINE_GRID.widths
    doping = rng.choice([0, rng.uniform(0, 0.3 + 0.6 * model.u)])
    bath = shape * draw_log_uniform(rng, 0.15, 0.8) ** 2
    temperature = draw_log_uniform(rng, 5e-4, 0.2)
    broadening = draw_log_uniform(rng, 0.15, 0.6)
    spectrum = _solve_with_nrg(model, model.u / 2 - doping, bath, temperature, broadening)
    return [replace(spectrum, level=float(np.clip(spectrum.level, -1.5, 1.5)))]


def convert_pair(pair: Pair, mu: float, unit: float = 1.0) -> Spectrum:
    """Return the self-energy of an IPT `pair` on the fine grid, with energies in this `unit`."""
    step = pair.w[1] - pair.w[0]
    edges = np.r_[pair.w - step / 2, pair.w[-1] + step / 2] / unit
    weights = FINE_GRID.rebin_histogram(edges, pair.weights / unit**2)
    return Spectrum(weights, (pair.u * pair.density - mu) / unit, 1 / (pair.beta * unit))


def draw_ipt(rng: Generator) -> list[Spectrum]:
    """The Hubbard model in IPT, whose features are sharper than those of the NRG."""
    lattice = CONTINUATION_LATTICES.draw_lattice(rng)
    u = rng.uniform(0.4, 5)
    beta = 1 / draw_log_uniform(rng, 0.005, 0.3)
    mu = u / 2 - rng.choice([0, rng.uniform(0, 0.8 + 0.4 * u)])
    w = np.linspace(-1, 1, 1351) * (3.5 + 0.7 * u)
    z = w + 2j * (w[1] - w[0])
    sigma = np.full(len(w), mu - (mu - u / 2) / (1 + u), complex)
    for _ in range(7):
        pair = make_pair(w, w - 1 / lattice(z + mu - sigma) - sigma, u, beta, n_iw=0)
        central = pair.sigma_w[len(w) - 1 : 2 * len(w) - 1]
        sigma = central.real - 1j * np.abs(central.imag)
    return [convert_pair(pair, mu)]


def draw_discrete_bath(rng: Generator) -> list[Spectrum]:
    """Exact diagonalisation of one orbital with three bath sites, broadened."""
    model = nrg.LocalModel(draw_log_uniform(rng, 0.5, 6))
    doping = rng.choice([0, rng.uniform(0, 0.3 + 0.6 * model.u)])
    temperature = draw_log_uniform(rng, 0.005, 0.3)
    levels = rng.normal(0, 0.4, 3) * np.sign(doping)
    ranges = (0.3, 0.7), (0.3, 1.2), (0.05, 0.8)
    hoppings = np.array([draw_log_uniform(rng, *bounds) for bounds in ranges])
    level = doping - model.u / 2
    broadening = draw_log_uniform(rng, 0.15, 0.5)
    hartree, weights = nrg.solve_impurity(
        model, level, [(levels, hoppings)], temperature, FINE_GRID, broadening
    )
    return [Spectrum(weights, hartree + level, temperature)]


def _make_kanamori_tensor(orbital_count: int, u: float, hund_coupling: float) -> Real:
    """Return the interaction of `ImpurityProblem`, with the orbitals of spin up first."""
    orbital = np.zeros((orbital_count,) * 4)
    for a, b in product(range(orbital_count), repeat=2):
        orbital[a, b, b, a] = orbital[a, a, b, b] = hund_coupling
        orbital[a, b, a, b] = u if a == b else u - 2 * hund_coupling
    tensor = np.einsum("abcd,su,tv->satbucvd", orbital, np.eye(2), np.eye(2))
    return tensor.reshape((2 * orbital_count,) * 4)


def draw_kanamori(rng: Generator) -> list[Spectrum]:
    """Two or three orbitals with Hund's coupling, from ED with two bath sites each, broadened."""
    orbital_count = rng.choice([2, 3], p=[0.8, 0.2])
    u = draw_log_uniform(rng, 0.8, 5)
    hund_coupling = u * rng.uniform(0.03, 0.25)
    filling = rng.uniform(0.12, 0.5)
    beta = draw_log_uniform(rng, 15 * (orbital_count - 1), 100)
    mu = (u + (orbital_count - 1) * (2 * u - 5 * hund_coupling)) * filling * (0.5 + filling)
    iw = 1j * compute_frequencies(beta, 512)
    levels = 1.6 * (0.5 - filling) + rng.normal(0, 0.1, orbital_count) * (orbital_count == 2)
    sigma = 0.15 * u * u * iw / (iw**2 - 1)
    weiss = np.array([level - mu + Bethe()(iw - level - sigma) / 4 for level in levels])
    blocks = {f"{index}": values[:, None, None] for index, values in enumerate([*weiss, *weiss])}
    tensor = _make_kanamori_tensor(orbital_count, u, hund_coupling)
    solution = ED(n_bath=2, precision=1e-4)(ImpurityProblem(beta, blocks, tensor))
    spectra = []
    for block in ["0", "1"][: 4 - orbital_count]:
        poles = solution.sigma[block]
        broadening = draw_log_uniform(rng, 0.25, 0.6)
        kernel = nrg.make_broadening_kernel(FINE_GRID, poles.energies, 1 / beta, broadening)
        weights = np.abs(poles.amplitudes[0]) ** 2 @ kernel
        # At low energy, replace the poles of the discrete bath by a Fermi liquid's continuum.
        squares = FINE_GRID.nodes**2
        weights *= squares**2 / (squares**2 + 0.15**4)
        scale = 1 / np.sqrt(weights @ (1 / squares) / weights.sum())
        continuum = (squares + (np.pi / beta) ** 2) * np.exp(-squares / scale**2) * FINE_GRID.widths
        weights += draw_log_uniform(rng, 0.02, 0.15) * weights.sum() * continuum / continuum.sum()
        level = levels[int(block)] - (FINE_GRID.compute_kernel(iw[0]) @ weights).real
        spectra.append(Spectrum(weights, level, 1 / beta))
    return spectra
