"""The DMFT solution at fixed mu or density, and the second solution where two are stable."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import InputError
from ..impurity.ed.method import ED
from ..lattice.base_problem import GAP_DENSITY, PHASES, BaseProblem, BaseResult
from ..lattice_problem import DMFTResult
from ..problem import Method
from ..util.threads import limit_blas_threads
from .chemical_potential import match_precision, search_chemical_potential
from .fixed_point import SURROGATE_RADIUS, Surrogate
from .hybridisation_map import HybridisationMap, Loop
from .refinement import Result
from .sensitivity import MIN_MOTT_U, compute_sensitivity, has_mott_gap
from .start import make_start

DEFAULT_LOOP_TOLERANCE = 1e-4
DEFAULT_MAX_ITERATIONS = 100

# On common lattices two solutions need U > 2 D, beta D > 33 and |n - 1| < 0.05; see
# doc/examples/phase_diagram.py for the first two. These bounds leave a wide margin.
_MIN_COEXISTENCE_BETA = 15
_MAX_COEXISTENCE_DOPING = 0.1
#: No half-filled band is a metal above this U / D. Gutzwiller's critical U is 8 times the kinetic
#: energy, which is at most D / 2, and that of DMFT is more than a tenth lower.
_MAX_METAL_U = 3.6
#: Two solutions are distinct if their G differs by more than this fraction. Chosen by hand.
_MIN_COEXISTENCE_DISTANCE = 0.05
#: The iteration limit of the loop that looks for a half-filled metal away from the centre of a gap.
_MAX_METAL_ITERATIONS = 40


def solve_dmft(
    problem: BaseProblem,
    method: Method,
    *,
    start: str | BaseResult = "metal",
    tolerance: float = DEFAULT_LOOP_TOLERANCE,
    max_iterations: int = DEFAULT_MAX_ITERATIONS,
    surrogate: Method | None = None,
) -> Any:
    """Iterate to a stable fixed point. This is `triqs_mldmft.solve_dmft` for configured methods."""
    if not isinstance(start, BaseResult) and start not in PHASES:
        raise InputError(f"start must be 'metal', 'insulator' or a DMFTResult, got {start!r}.")
    if not tolerance > 0:
        raise InputError(f"tolerance must be positive, got {tolerance}.")
    if not max_iterations >= 1:
        raise InputError(f"max_iterations must be at least 1, got {max_iterations}.")
    if isinstance(method, ED) and problem.density is not None:
        method = match_precision(method, problem)
    loop = Loop(method, surrogate, tolerance, max_iterations)
    with limit_blas_threads():
        if problem.density is None:
            return loop.find_solution(problem, start)
        if problem.half_filled:
            return _solve_at_half_filling(problem, loop, start)
        return _solve_at_fixed_density(problem, loop, start)


def _add_density_error(result: Result) -> Result:
    """Return `result` with the effect of its missed and uncertain density in its estimate."""
    assert result.problem.density is not None
    density_error = abs(result.density - result.problem.density) + result.density_uncertainty
    error = compute_sensitivity(result).to_density * density_error
    return replace(result, error_estimate=result.error_estimate + error)


def _solve_at_fixed_density(problem: BaseProblem, loop: Loop, start: str | BaseResult) -> Any:
    """Iterate Delta and mu together. Search mu in a Mott gap, and where that iteration fails."""
    result = loop.find_solution(problem, start)
    if result.converged and not has_mott_gap(result):
        return _add_density_error(result)
    if result.converged or loop.max_iterations >= _MAX_METAL_ITERATIONS:
        searched = search_chemical_potential(problem, loop, result)
        if searched.converged or has_mott_gap(result):
            return searched
    return _add_density_error(result)


def _solve_at_half_filling(problem: BaseProblem, loop: Loop, start: str | BaseResult) -> Any:
    """Solve at the centre mu, which is the answer for a symmetric band and inside a Mott gap."""
    centred = replace(loop.find_solution(problem.at_mu(problem.centre), start), problem=problem)
    branch = start if isinstance(start, str) else start.phase
    doping = abs(centred.doping)
    is_in_gap = has_mott_gap(centred)
    if is_in_gap:
        is_half_filled = doping <= GAP_DENSITY
    else:
        is_half_filled = doping * compute_sensitivity(centred).to_density <= loop.tolerance / 5
    if not is_half_filled:
        return _solve_at_fixed_density(problem, loop, centred if centred.phase == branch else start)
    if not is_in_gap:
        return _add_density_error(centred)
    is_asymmetric = np.abs(centred.g_iw.real).max() > loop.tolerance / problem.lattice.D
    if branch == "metal" and is_asymmetric and not _is_deep_in_gap(centred):
        # The metal of an asymmetric band has another mu, where it may be stable up to a larger U.
        short_loop = replace(loop, max_iterations=min(loop.max_iterations, _MAX_METAL_ITERATIONS))
        metal = short_loop.find_solution(problem, start)
        if metal.converged and metal.phase == "metal":
            return _add_density_error(metal)
    return centred


def _is_deep_in_gap(result: BaseResult) -> bool:
    """Return whether `result` is a one-band insulator at a mu where no metal exists."""
    problem = result.problem
    if not isinstance(result, DMFTResult) or result.phase != "insulator":
        return False
    return 2 * abs(result.mu - problem.centre) < problem.u - _MAX_METAL_U * problem.lattice.D


def may_coexist(result: BaseResult) -> bool:
    """Return whether a second solution could be stable at the parameters of `result`."""
    problem = result.problem
    unit = problem.lattice.D
    return (
        problem.u > MIN_MOTT_U * unit
        and problem.beta * unit > _MIN_COEXISTENCE_BETA
        and abs(result.doping) < _MAX_COEXISTENCE_DOPING
        and not _is_deep_in_gap(result)
    )


def find_coexisting_solution(
    result: Result, method: Method, *, surrogate: Method | None = None, **options: Any
) -> Result | None:
    """Return the second stable solution at the mu of `result`, or None.

    Parameters
    ----------
    result : DMFTResult or MultiBandResult
    method, surrogate, **options
        The arguments of `solve_dmft`.
    """
    if not may_coexist(result):
        return None
    problem = result.problem.at_mu(result.mu)
    phase = "insulator" if result.phase == "metal" else "metal"
    if surrogate:
        with limit_blas_threads():
            x = Surrogate(HybridisationMap(problem, surrogate, phase)).approach_fixed_point(
                make_start(problem, phase).x, DEFAULT_MAX_ITERATIONS
            )
        if np.abs(x[:-1] - result.delta_iw.ravel()).max() < SURROGATE_RADIUS * np.abs(x[:-1]).max():
            return None
    other = solve_dmft(problem, method, start=phase, surrogate=surrogate, **options)
    distance = np.abs(other.g_iw - result.g_iw).max() / np.abs(result.g_iw).max()
    if other.converged and distance > _MIN_COEXISTENCE_DISTANCE:
        return replace(other, coexisting=True)
    return None
