"""`solve_dmft`: the DMFT loop, with an impurity solver that is named or configured."""

from .. import dmft
from ..dmft.loop import DEFAULT_LOOP_TOLERANCE, DEFAULT_MAX_ITERATIONS
from ..lattice_problem import DMFTResult, LatticeProblem
from ..methods import check_method, make_loop_methods
from ..problem import DEFAULT_TOLERANCE, Method


def solve_dmft(
    problem: LatticeProblem,
    method: str | Method,
    *,
    start: str | DMFTResult = "metal",
    tolerance: float = DEFAULT_LOOP_TOLERANCE,
    max_iterations: int = DEFAULT_MAX_ITERATIONS,
    surrogate: str | Method | None = None,
) -> DMFTResult:
    """Iterate to a stable fixed point, with Anderson mixing.

    Parameters
    ----------
    problem : LatticeProblem
    method : str or method
        The impurity solver: "auto", "learned", "ed", "ipt", or a configured method such as
        ``ED(n_bath=5)``.
    start : "metal", "insulator" or DMFTResult
        Where two solutions are stable, the loop finds the one on the side of its start.
    tolerance : float
        On the distance to the fixed point, in units of the relative error of G. The loop measures
        the rate of its slowest mode, and divides the step by 1 - rate.
    max_iterations : int
        After these the result is returned with ``converged = False``. Where mu needs a search, as
        in a Mott gap at fixed density, the limit applies to each value of mu.
    surrogate : str or method, optional
        A faster solver that is close to `method`, such as ``Learned()`` for ``ED()``. It proposes
        the steps, so that `method` is called two or three times. The result is still a fixed point
        of `method`. The default is "learned" for the name "ed", and otherwise none.

    Returns
    -------
    DMFTResult
    """
    solver, default_surrogate = _resolve_method(method)
    return dmft.solve_dmft(
        problem,
        solver,
        start=start,
        tolerance=tolerance,
        max_iterations=max_iterations,
        surrogate=default_surrogate if surrogate is None else _resolve_method(surrogate)[0],
    )


def _resolve_method(method: str | Method) -> tuple[Method, Method | None]:
    """Return the solver that `method` stands for, and its default surrogate."""
    check_method(method)
    return (
        make_loop_methods(method, DEFAULT_TOLERANCE) if isinstance(method, str) else (method, None)
    )
