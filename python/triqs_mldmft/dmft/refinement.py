"""A loop with ED, repeated with larger baths until its error estimate meets a tolerance."""

from collections.abc import Callable
from typing import TypeVar

from ..lattice.base_problem import BaseResult

Result = TypeVar("Result", bound=BaseResult)

# Chosen by hand, and checked by tests/benchmarks/lattice_search.py.
#: The tolerances of a loop and of its impurity solver, as fractions of the solution's tolerance.
LOOP_TOLERANCE_FRACTION = 0.1
SOLVER_TOLERANCE_FRACTION = 0.5
#: The tolerance of a loop that only decides whether a second solution exists.
COEXISTENCE_TOLERANCE_FRACTION = 0.25
_MAX_REFINEMENTS = 3
#: The largest factor by which the repetitions reduce ED's error. It bounds the run time.
_MAX_REFINEMENT_FACTOR = 20


def refine_to_tolerance(
    run_loop: Callable[[float, Result], Result],
    result: Result,
    ed_tolerance: float,
    tolerance: float,
) -> Result:
    """Return `result`, or a more accurate one if its estimate is above `tolerance`.

    Parameters
    ----------
    run_loop : function of ED's tolerance and a start
    result : DMFTResult or MultiBandResult
        From `run_loop` with `ed_tolerance`.
    ed_tolerance, tolerance : float
    """
    min_tolerance = min(result.solution.error_estimate, ed_tolerance) / _MAX_REFINEMENT_FACTOR
    for _ in range(_MAX_REFINEMENTS):
        solver_error = result.solution.error_estimate
        if result.error_estimate <= tolerance or solver_error == 0:
            break
        # Stop at the limit, and where ED has its largest bath and missed its own tolerance.
        if ed_tolerance <= min_tolerance or solver_error > ed_tolerance:
            break
        reduction = (1 - 2 * LOOP_TOLERANCE_FRACTION) * tolerance / result.error_estimate
        ed_tolerance = max(reduction * solver_error, min_tolerance)
        result = run_loop(ed_tolerance, result)
    return result
