"""The start of a loop. The constants do not change its fixed point, and were chosen by hand."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from ..impurity.ed.method import ED
from ..lattice.base_problem import BaseProblem, BaseResult
from ..lattice.filling import DENSITY_NODES
from ..lattice_problem import LatticeProblem
from ..observables import compute_density
from ..poles import Poles
from ..util.arrays import Complex
from .multi_band_problem import MultiBandProblem

#: d mu / dn of a free band, in units of D.
_FREE_INVERSE_COMPRESSIBILITY = 0.8
#: The U / D above which a half-filled band has a Mott gap, of width about U - 2.4 D.
_MOTT_U = 2.4
#: Beyond this |n - 1| the carriers are dilute, and the loop starts from the free band's mu.
_DILUTE_DOPING = 0.6
#: The solver that finds the initial mu of several orbitals, and its accuracy in units of D.
_MU_SEARCH_METHOD = ED(n_bath=1, precision=1e-4)
_MU_SEARCH_TOLERANCE = 0.02
#: The tolerance of the k sums over the free lattice.
_FREE_K_TOLERANCE = 1e-2
#: The fraction of the Hartree term's dependence on the density that is left after screening.
_SCREENED_HARTREE_FRACTION = 0.3


class Start(NamedTuple):
    """The vector (Delta, mu) of `HybridisationMap`, and its change of mu per missing electron."""

    x: Complex
    mu_per_density: float


def estimate_mu_scale(problem: BaseProblem) -> float:
    """Return the order of d mu / dn of one band at moderate fillings.

    Attraction binds pairs, whose compressibility grows with U up to the Curie law's beta.
    """
    unit = problem.lattice.D
    pair_enhancement = 2 * np.expm1(np.clip(-problem.u / unit, 0, 20))
    return unit / (1 + min(problem.beta * unit, pair_enhancement))


def make_start(problem: BaseProblem, start: str | BaseResult) -> Start:
    """Return the start of a loop, from the name of a phase or from an earlier result."""
    if isinstance(problem, MultiBandProblem):
        return _make_multi_band_start(problem, start)
    assert isinstance(problem, LatticeProblem)
    return _make_one_band_start(problem, start)


def _find_increasing_root(
    function: Callable[[float], float], centre: float, width: float, tolerance: float
) -> float:
    """Return the root of an increasing `function`, searching outwards from `centre`."""
    while function(centre - width) > 0 or function(centre + width) < 0:
        width *= 4
    return brentq(function, centre - width, centre + width, xtol=tolerance)


def _compute_free_density(problem: BaseProblem, mu: float) -> float:
    z = 1j * np.pi / problem.beta * DENSITY_NODES
    return problem.sum_density(problem.evaluate_green(z, mu, _make_constant_sigma(problem, 0)))


def _make_constant_sigma(problem: BaseProblem, constant: float) -> Poles:
    return Poles.direct_sum([Poles.scalar(constant, [], [])] * problem.orbital_count)


def _solve_free_band(problem: BaseProblem, density: float) -> tuple[float, float]:
    """Return mu and d mu / dn at U = 0 and this `density`."""
    width = problem.lattice.D + 1 / problem.beta
    step = 1 / problem.beta / 20
    mu = _find_increasing_root(
        lambda mu: _compute_free_density(problem, mu) - density,
        problem.lattice.mean,
        width,
        step / 100,
    )
    change = _compute_free_density(problem, mu + step) - _compute_free_density(problem, mu - step)
    # The lower bound applies inside a band gap, where the free band does not determine mu.
    min_compressibility = min(density, problem.flavour_count - density) / (4 * width)
    return mu, 1 / max(change / (2 * step), min_compressibility)


def _make_one_band_start(problem: LatticeProblem, start: str | BaseResult) -> Start:
    density = problem.density
    mu_per_density = estimate_mu_scale(problem)
    free_mu = None
    if (
        density is not None
        and abs(density - 1) > _DILUTE_DOPING
        and problem.u >= -problem.lattice.D
    ):
        free_mu, free_mu_per_density = _solve_free_band(problem, density)
        mu_per_density = max(mu_per_density, free_mu_per_density)
    if isinstance(start, BaseResult):
        mu = start.mu + problem.centre - start.problem.centre if problem.mu is None else problem.mu
        sigma_iw = start.sigma(problem.iw)[:, 0, 0] + (problem.u - start.problem.u) / 2
    elif density is not None and free_mu is not None:
        hartree = problem.u * (density > 1)
        mu = free_mu + hartree
        sigma_iw = np.full(problem.n_iw, hartree + 0j)
    else:
        mu, sigma_iw = _guess_one_band_solution(problem, start)
    return Start(np.append(problem.compute_hybridisation(mu, sigma_iw), mu), mu_per_density)


def _guess_one_band_solution(problem: LatticeProblem, phase: str) -> tuple[float, Complex]:
    """Return mu and Sigma of the bare band at about the right filling, or of the atom."""
    unit = problem.lattice.D
    u = problem.u
    free_slope = _FREE_INVERSE_COMPRESSIBILITY * unit
    slope = _FREE_INVERSE_COMPRESSIBILITY * estimate_mu_scale(problem)
    slope += np.clip(u, 0, _MOTT_U * unit) / 2
    half_gap = max(0.0, u - _MOTT_U * unit) / 2
    if problem.mu is not None:
        mu = problem.mu
        shift = mu - problem.centre
        doping = np.sign(shift) * max(0, abs(shift) - half_gap) / max(slope, free_slope)
    else:
        assert problem.density is not None
        doping = 0.0 if problem.half_filled else problem.density - 1
        shift = slope * doping + np.sign(doping) * half_gap
        mu = problem.centre + shift
    if phase == "metal":
        return mu, np.full(problem.n_iw, mu - problem.lattice.mean - free_slope * doping + 0j)
    return mu, u / 2 + u * u / 4 / (problem.iw + shift)


def _make_multi_band_start(problem: MultiBandProblem, start: str | BaseResult) -> Start:
    """Start a metal from the free lattice's bath, and an insulator from a bath with a gap."""
    coarse = replace(problem, k_tolerance=_FREE_K_TOLERANCE)
    hartree_per_density = problem.density_couplings.mean()
    mu_per_density = 0.0
    if problem.density is not None:
        free_mu, mu_per_density = _solve_free_band(coarse, problem.density)
        mu_per_density += _SCREENED_HARTREE_FRACTION * max(hartree_per_density, 0)
    if isinstance(start, BaseResult):
        mu = start.mu if problem.mu is None else problem.mu
        delta_iw, _ = problem.compute_image(mu, start.sigma, with_density=False)
    elif start == "insulator":
        mu = problem.centre if problem.mu is None else problem.mu
        atomic_green = 1 / (problem.iw - problem.u**2 / 4 / problem.iw)
        delta_iw = np.multiply.outer(atomic_green, np.eye(problem.orbital_count))
        delta_iw *= problem.lattice.D**2 / 4
    else:
        if problem.mu is not None:
            free_mu = _find_hartree_mu(coarse, problem.mu, hartree_per_density)
        zero = _make_constant_sigma(problem, 0)
        delta_iw, _ = coarse.compute_image(free_mu, zero, with_density=False)
        mu = problem.mu if problem.mu is not None else _find_impurity_mu(problem, delta_iw, free_mu)
    return Start(np.append(delta_iw, mu), mu_per_density)


def _find_hartree_mu(problem: MultiBandProblem, mu: float, hartree_per_density: float) -> float:
    """Return mu minus the Hartree term, in the Hartree approximation."""

    def compute_excess(free_mu: float) -> float:
        return free_mu + hartree_per_density * _compute_free_density(problem, free_mu) - mu

    unit = problem.lattice.D
    return _find_increasing_root(compute_excess, problem.lattice.mean, unit, 1e-9 * unit)


def _find_impurity_mu(problem: MultiBandProblem, delta_iw: Complex, free_mu: float) -> float:
    """Return about the mu at which the impurity in the bath `delta_iw` has the requested density.

    By Luttinger's theorem a metal's bath at low frequency is close to the free one, while the
    Hartree approximation misses mu by a good fraction of U.
    """
    density = problem.density
    assert density is not None
    unit = problem.lattice.D
    hartree = problem.density_couplings.mean() * density
    if abs(problem.u) < unit:
        return free_mu + hartree

    def compute_excess(mu: float) -> float:
        solution = _MU_SEARCH_METHOD(problem.make_impurity_problem(mu, delta_iw))
        return compute_density(solution) - density

    hartree_mu = free_mu + hartree
    if abs(compute_excess(hartree_mu)) < _MU_SEARCH_TOLERANCE * min(density, 1) / 10:
        return hartree_mu  # this keeps particle-hole symmetry exact
    return _find_increasing_root(
        compute_excess, hartree_mu, abs(problem.u), _MU_SEARCH_TOLERANCE * unit
    )
