"""Seeded two- and three-orbital Kanamori problems, from partly converged DMFT loops."""

import sys
from pathlib import Path

import numpy as np
from scipy.optimize import brentq

sys.path.insert(0, str(Path(__file__).parents[1]))

from ed_cases import make_kanamori_tensor
from triqs_mldmft import Bethe, Cubic, DensityOfStates, Square
from triqs_mldmft.bath.scalar import BathFitProblem
from triqs_mldmft.impurity.ed.solution import solve_discrete_bath
from triqs_mldmft.numerics.matsubara import compute_frequencies
from triqs_mldmft.problem import ImpurityProblem

FREQUENCY_COUNT = 400
MAX_BETA = {2: 100.0, 3: 60.0}


def draw_band(rng):
    """Return a local Green's function with mean 0 and D = 1."""
    kind = rng.integers(4)
    if kind == 3:
        energies = np.linspace(-1, 1, 101)
        peaks = sum(
            rng.uniform(0.2, 1)
            * np.exp(-(((energies - rng.uniform(-1, 1)) / rng.uniform(0.1, 0.6)) ** 2))
            for _ in range(3)
        )
        lattice = DensityOfStates(energies, (0.1 + peaks) * np.sqrt(1 - energies**2))
    else:
        lattice = [Bethe(), Square(1, rng.uniform(-0.3, 0.3)), Cubic(1, rng.uniform(-0.25, 0.25))][
            kind
        ]
    return lambda z: lattice.D * lattice(lattice.D * z + lattice.mean)


def draw_problem(seed, orbital_count):
    """Return a problem with D near 1, and a description of it."""
    rng = np.random.default_rng([seed, orbital_count])
    beta = 10 * (MAX_BETA[orbital_count] / 10) ** rng.random()
    u = rng.uniform(1, 4.5)
    j = u * rng.uniform(0.05, 0.25)
    is_density_density = rng.random() < 0.15
    field = rng.uniform(0.01, 0.06) * (rng.random() < 0.15)
    filling = rng.uniform(0.5, 2 * orbital_count - 0.5)
    if rng.random() < 0.4:
        filling = float(np.clip(round(filling), 1, 2 * orbital_count - 1))
    kinds = np.minimum(np.arange(orbital_count), rng.integers(orbital_count))
    widths = rng.uniform(0.7, 1.3, orbital_count)[kinds]
    widths /= np.mean(widths)
    levels = rng.uniform(-0.2, 0.2, orbital_count)[kinds]
    levels = np.concatenate([levels - field, levels + field])
    widths = np.tile(widths, 2)
    band = draw_band(rng)
    tensor = make_kanamori_tensor(orbital_count, u, j, is_density_density)
    iw = 1j * compute_frequencies(beta, FREQUENCY_COUNT)
    # Equivalent flavours are computed once, so that they stay exactly equal.
    parameters = list(zip(levels, widths, strict=True))
    first = np.array([parameters.index(pair) for pair in parameters])

    def compute_green(mu, sigma):
        zeta = iw + mu - levels[:, None] - sigma
        return (band(zeta / widths[:, None]) / widths[:, None])[first]

    def compute_excess(mu, sigma):
        centres = levels + sigma[:, -1].real - mu
        differences = (compute_green(mu, sigma) - 1 / (iw - centres[:, None])).real.sum(axis=1)
        return np.sum(2 / beta * differences + (1 - np.tanh(beta * centres / 2)) / 2) - filling

    sigma = np.full((2 * orbital_count, len(iw)), (u - 2 * j) * filling * 0.8 + 0j)
    for iteration in range(7):
        mu = brentq(compute_excess, -10, 40, (sigma,), xtol=1e-3)
        weiss = iw - sigma - 1 / compute_green(mu, sigma)
        blocks = {
            f"block_{index}": values.reshape(-1, 1, 1) for index, values in enumerate(weiss[first])
        }
        problem = ImpurityProblem(beta, blocks, tensor)
        if iteration == 6:
            break
        sites = 2 if orbital_count == 2 else 1
        fits = {
            a: BathFitProblem.from_matsubara(weiss[a], beta, weiss=True).find_bath(sites)
            for a in {*first}
        }
        solution = solve_discrete_bath(problem, [fits[a] for a in first], 1e-4)
        sigma += 0.6 * (
            np.array([values[:, 0, 0] for values in solution.sigma_iw.values()])[first] - sigma
        )
    description = (
        f"beta={beta:.0f} U={u:.1f} J={j:.2f} n={filling:.2f} kinds={kinds.max() + 1}"
        + " polarised" * bool(field)
        + " density-density" * is_density_density
    )
    return problem, description
