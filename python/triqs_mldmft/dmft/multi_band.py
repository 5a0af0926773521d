"""The solution of a `MultiBandProblem`: a loop with a small bath, then one with the full solver."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..impurity.ed.method import ED
from ..lattice.base_problem import GAP_DENSITY
from ..problem import ImpurityProblem, ImpuritySolution, Method
from .couplings import add_missing_couplings, estimate_neglected_effects, select_free_couplings
from .fixed_point import compute_amplification
from .hybridisation_map import Loop
from .loop import find_coexisting_solution, solve_dmft
from .multi_band_problem import MultiBandProblem, MultiBandResult
from .refinement import (
    COEXISTENCE_TOLERANCE_FRACTION,
    LOOP_TOLERANCE_FRACTION,
    SOLVER_TOLERANCE_FRACTION,
    refine_to_tolerance,
)
from .sensitivity import compute_sensitivity, has_mott_gap

# These set the cost, and not the result. They were chosen by hand on
# tests/benchmarks/lattice_bands.py.
#: By number of flavours: the values of beta D from which the surrogate has a second and a third
#: site for each orbital. A hot model needs few sites, and has too many occupied states for more.
_SURROGATE_BETA_THRESHOLDS = {2: (0, 0), 4: (0, 50), 6: (20,)}
_SURROGATE_PRECISION = 1e-5
_ROUGH_TOLERANCE = 5e-3
_MAX_ROUGH_ITERATIONS = 50
_MAX_ITERATIONS = 30
#: ED's error, as the loop amplifies it, may take this fraction of the tolerance.
_SOLVER_ERROR_FRACTION = 0.8
#: A metal with a larger Z is far from any Mott transition, and no insulator is looked for.
_MAX_COEXISTENCE_Z = 0.5


def solve_multi_band(
    problem: MultiBandProblem, method: Method | None, phase: str, tolerance: float
) -> MultiBandResult:
    """Return the solution on the side of `phase`, marked if a second one is stable.

    Parameters
    ----------
    problem : MultiBandProblem
    method : Method or None
        The impurity solver. None stands for ED with baths that grow to meet `tolerance`.
    phase : "metal" or "insulator"
    tolerance : float
        Of the solution.
    """
    surrogate: Method = _choose_surrogate(problem, method)
    if not problem.interaction.any():
        method = surrogate = _solve_without_interaction
    rough_loop = Loop(surrogate, None, _ROUGH_TOLERANCE, _MAX_ROUGH_ITERATIONS)
    problem = select_free_couplings(problem, tolerance)
    rough = _solve_roughly(problem, rough_loop, phase)
    while extended := add_missing_couplings(problem, rough, tolerance):
        problem = extended
        rough = _solve_roughly(problem, rough_loop, phase)

    def run_loop(ed_tolerance: float, start: MultiBandResult) -> MultiBandResult:
        return solve_dmft(
            start.problem,
            method or ED(tolerance=ed_tolerance),
            start=start,
            tolerance=LOOP_TOLERANCE_FRACTION * tolerance,
            max_iterations=_MAX_ITERATIONS,
            surrogate=surrogate,
        )

    sensitivity = compute_sensitivity(rough)
    amplification = compute_amplification(np.nan_to_num(rough.rate)) * sensitivity.to_sigma
    if rough.problem.density is not None:
        amplification += sensitivity.to_density  # the density's error is about that of ED
    ed_tolerance = tolerance * max(
        _SOLVER_ERROR_FRACTION / amplification, SOLVER_TOLERANCE_FRACTION / 2
    )
    result = run_loop(ed_tolerance, rough)
    if result.problem is not problem and not _is_in_gap(result, problem):
        result = run_loop(ed_tolerance, replace(result, problem=problem))
    if method is None and result.converged:
        result = refine_to_tolerance(run_loop, result, ed_tolerance, tolerance)
    other = None
    if np.min(result.quasiparticle_weight) < _MAX_COEXISTENCE_Z:
        other = find_coexisting_solution(
            result,
            method or ED(tolerance=tolerance),
            surrogate=surrogate,
            tolerance=COEXISTENCE_TOLERANCE_FRACTION * tolerance,
            max_iterations=_MAX_ITERATIONS,
        )
    return replace(
        result,
        problem=problem,
        coexisting=other is not None,
        error_estimate=result.error_estimate + estimate_neglected_effects(result).max(),
    )


def _solve_without_interaction(
    problem: ImpurityProblem, guess: ImpuritySolution | None = None
) -> ImpuritySolution:
    """Return Sigma = 0, which is exact with any bath. The lattice's G gives the occupations."""
    return replace(ED(n_bath=0)(problem), error_estimate=0.0, raw_density_matrix=None)


def _choose_surrogate(problem: MultiBandProblem, method: Method | None) -> ED:
    """Return ED with a bath that takes a fraction of a second, and is no larger than `method`'s."""
    thresholds = _SURROGATE_BETA_THRESHOLDS.get(problem.flavour_count, ())
    site_count = 1 + sum(problem.beta * problem.lattice.D > beta for beta in thresholds)
    if isinstance(method, ED) and method.n_bath is not None:
        site_count = min(site_count, method.n_bath)
    return ED(n_bath=site_count, precision=_SURROGATE_PRECISION)


def _solve_roughly(problem: MultiBandProblem, loop: Loop, phase: str) -> MultiBandResult:
    """Return the result of `loop`. In a gap, where the density does not fix mu, mu is fixed."""
    result = loop.find_solution(problem, phase)
    if not problem.has_integer_density or (result.converged and not has_mott_gap(result)):
        return result
    centred = loop.find_solution(problem.at_mu(problem.centre), "insulator")
    if centred.phase == "insulator" and round(centred.density) == round(problem.density or 0):
        return centred  # the full solver decides whether its density is close enough
    if _is_in_gap(result, problem):
        return loop.find_solution(problem.at_mu(result.mu), result)
    return result


def _is_in_gap(result: MultiBandResult, problem: MultiBandProblem) -> bool:
    """Return whether `result` is an insulator with the density that `problem` asks for."""
    assert problem.density is not None
    miss = abs(result.density - problem.density)
    return result.phase == "insulator" and miss <= GAP_DENSITY + result.density_uncertainty
