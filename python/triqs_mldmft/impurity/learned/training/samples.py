"""Seeded random one-orbital problems for training, in units of the hybridisation strength V.

The numbers in this module are parameters of the sampling distributions. They are not calibrated:
they cover the documented domain, with more weight near half filling and the Mott transition.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from ....lattice.sampling import IMPURITY_LATTICES
from ....ml.sampling import draw_log_uniform
from ....numerics.matsubara import compute_frequencies
from ....problem import ImpurityProblem, Method
from ....util.arrays import Complex, Real

ComplexFunction = Callable[[Complex], Complex]

_FREQUENCY_COUNT = 1025
#: "bands" is listed twice, for twice the probability.
_BATH_KINDS = ("bands", "gapped", "multiscale", "discrete", "bands")


def _make_semicircle_sum(centres: Real, widths: Real, weights: Real) -> ComplexFunction:
    """Return the Hilbert transform of a normalised sum of semicircles. Zero width gives a pole."""

    def evaluate(z: Complex) -> Complex:
        x = z[:, None] - centres
        return 2 / (x + np.sqrt(x - widths) * np.sqrt(x + widths)) @ (weights / weights.sum())

    return evaluate


def draw_bath(rng: Generator) -> ComplexFunction:
    """Return a hybridisation of unit weight: metallic, gapped, multiscale or discrete."""
    extent = draw_log_uniform(rng, 0.4, 6) if rng.random() < 0.8 else draw_log_uniform(rng, 0.1, 30)
    kind = _BATH_KINDS[rng.integers(len(_BATH_KINDS))]
    band_count = rng.integers(1, 7)
    centres = rng.normal(0, 0.5, band_count)
    widths = rng.uniform(0.1, 1, band_count)
    weights = rng.exponential(1, band_count)
    if kind == "gapped":
        centres = rng.choice([-1, 1], band_count) * (widths + draw_log_uniform(rng, 0.01, 1.5))
        if rng.random() < 0.5:  # a resonance inside the gap
            widths[0] = draw_log_uniform(rng, 0.01, 0.3)
            centres[0] = widths[0] * rng.normal(0, 0.5)
            weights[0] = draw_log_uniform(rng, 1e-3, 1)
    elif kind == "multiscale":  # pseudogaps and van Hove peaks
        scales = np.exp(rng.uniform(-4, 0.5, 2 * band_count + 2))
        centres = scales * rng.choice([-1, 1], len(scales))
        widths = scales * rng.uniform(0.3, 1.3, len(scales))
        weights = scales ** rng.uniform(0.4, 2.5) * rng.uniform(0.3, 1, len(scales))
    elif kind == "discrete":
        centres = centres * 2 * np.exp(rng.uniform(-2, 0, band_count))
        widths = np.zeros(band_count)
    if rng.random() < 0.35:  # particle-hole symmetric
        centres = np.r_[centres, -centres]
        widths = np.tile(widths, 2)
        weights = np.tile(weights, 2)
    return _make_semicircle_sum(extent * centres, extent * widths, weights)


def draw_local_green(rng: Generator) -> ComplexFunction:
    """Return the local Green's function of a band with zero mean and unit variance (D = 2)."""
    lattice = IMPURITY_LATTICES.draw_lattice(rng)
    return lambda z: lattice(z / 2) / 2


def draw_impurity_problem(
    rng: Generator,
    beta: float,
    draw_hybridisation: Callable[[Generator], ComplexFunction],
    is_polarised: bool,
) -> ImpurityProblem:
    """Return an impurity problem with random U and level.

    Parameters
    ----------
    rng : Generator
    beta : float
    draw_hybridisation : callable
        Like `draw_bath`.
    is_polarised : bool
        Add a magnetic field and, in 60 % of the draws, a different bath for spin down.
    """
    z = 1j * compute_frequencies(beta, _FREQUENCY_COUNT)
    u = rng.uniform(0, 8 if rng.random() < 0.65 else 22)
    shifts = [0, rng.normal(0, 0.5), rng.uniform(-1, 1) * (u / 2 + 2), rng.normal(0, u / 2 + 3)]
    level = -u / 2 + rng.choice(shifts, p=[0.25, 0.2, 0.47, 0.08])
    up = draw_hybridisation(rng)(z)
    if not is_polarised:
        return ImpurityProblem.hubbard(beta, u, level + up)
    down = up
    selector = rng.random()
    if selector < 0.25:  # towards the mirror image, as in an antiferromagnet
        down = up + draw_log_uniform(rng, 1e-2, 1) * (-up.conj() - up)
    elif selector < 0.6:  # towards an independent bath
        fraction = draw_log_uniform(rng, 1e-2, 1)
        down = up + fraction * (draw_log_uniform(rng, 0.2, 2) * draw_hybridisation(rng)(z) - up)
    field = rng.choice([-1, 1]) * draw_log_uniform(rng, 0.03 / beta, 2)
    return ImpurityProblem.hubbard(beta, u, level + up - field, level + down + field)


def draw_loop_problems(
    rng: Generator, beta: float, local_green: ComplexFunction, method: Method, is_polarised: bool
) -> list[ImpurityProblem]:
    """Return the problems of 2 to 19 unmixed DMFT iterations, at random U and mu.

    Parameters
    ----------
    rng : Generator
    beta : float
    local_green : callable
        The lattice, as from `draw_local_green`.
    method : callable
        The impurity solver of the loop.
    is_polarised : bool
        Iterate in a magnetic field, or on two sublattices from a staggered initial field.
    """
    z = 1j * compute_frequencies(beta, _FREQUENCY_COUNT)
    u_values = [rng.uniform(0.2, 10), rng.uniform(4, 6), rng.uniform(0, 20)]
    u = rng.choice(u_values, p=[0.65, 0.25, 0.1])
    shifts = [0, rng.normal(0, 0.4), rng.uniform(-1, 1) * (u / 2 + 1.3)]
    mu = u / 2 + rng.choice(shifts, p=[0.35, 0.2, 0.45])
    is_staggered = is_polarised and rng.random() < 0.5
    fields = np.array([[1], [-1]]) * is_polarised * draw_log_uniform(rng, 0.03 / beta, 1)
    starts_insulating = rng.random() < 0.3
    sigma = np.tile(u / 2 + starts_insulating * u * u / 4 / z, (2, 1))
    problems = []
    for step in range(int(draw_log_uniform(rng, 2, 20))):
        zeta = z + mu - sigma + (0 if is_staggered and step else fields)
        if is_staggered:
            root = np.sqrt(zeta[0]) * np.sqrt(zeta[1])
            odd_part = local_green(root) - local_green(-root.conj()).conj()
            green = zeta[::-1] * odd_part / (2 * root)
        elif is_polarised:
            green = np.array([local_green(zeta[0]), local_green(zeta[1])])
        else:
            green = local_green(zeta[0])
        problems.append(ImpurityProblem.hubbard(beta, u, *(z - sigma - 1 / green)))
        sigma = np.array([values[:, 0, 0] for values in method(problems[-1]).sigma_iw.values()])
    return problems
