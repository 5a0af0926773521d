"""The drop-in replacement for ``triqs_cthyb.Solver``."""

import logging
import warnings
from typing import Any

import numpy as np

from ..convert import mpi, weiss
from ..cthyb import noise
from ..cthyb.method import CTHYBCandidate, get_solver_class
from ..errors import AccuracyWarning, InputError, UnsupportedError
from ..impurity.candidates import Candidate, find_obstacle
from ..impurity.mesh_cutoff import CutoffCorrected
from ..methods import check_method, make_candidate, make_named_method
from ..problem import DEFAULT_TOLERANCE, ImpurityProblem, ImpuritySolution, Method
from ..util.threads import limit_blas_threads
from .base import SolverBase, register_format
from .request import Request, gather_requests, make_request

logger = logging.getLogger("triqs_mldmft")


@register_format
class Solver(SolverBase):
    """An impurity solver with the constructor, ``solve`` and attributes of ``triqs_cthyb.Solver``.

    With ``method="auto"`` the learned model answers if it meets the tolerance, else exact
    diagonalisation, else CTHYB. `SolverBase` lists the arguments and attributes.
    """

    _hdf5_format_ = "MLDMFT_Solver"
    _STORED_ATTRIBUTES = SolverBase._STORED_ATTRIBUTES | {
        "_solution_is_guess": "_solution_is_guess"
    }
    #: False after a request that only CTHYB serves, which must not keep the next solve on CTHYB.
    _solution_is_guess = False

    def solve(self, **parameters: Any) -> None:
        """Solve the problem of ``h_int`` and ``G0_iw``, or of ``Delta_tau`` and ``h_loc0``.

        Under MPI every rank calls this, and gets the same result or the same error. A call that
        raises changes nothing.

        Parameters
        ----------
        **parameters
            The keywords of ``triqs_cthyb.Solver.solve``, of which only ``h_int`` is mandatory. The
            Monte Carlo statistics set the default tolerance, and go to CTHYB if it runs.
        """
        with limit_blas_threads():
            request, statistics = gather_requests(lambda: self._make_request(parameters))
            cthyb = CTHYBCandidate(
                request.problem,
                self._structure,
                request.bath,
                request.h_int,
                request.keywords,
                statistics,
                request.has_extra_terms,
                allows_post_processing=self.method == "auto",
            )
            solution = mpi.run_on_master(
                lambda: self._dispatch_method(request, cthyb), [cthyb.run_solver]
            )
            if self.method != "auto" or request.qmc_requirement:
                self._warn_above_tolerance(solution)
            self._publish_solution(
                solution, request.h_int, request.keywords, fill_G0_iw=self.delta_interface
            )
            self._solution_is_guess = not request.qmc_requirement

    def _make_request(self, parameters: dict[str, Any]) -> Request:
        check_method(self.method)
        if not self.delta_interface:
            return make_request(self._structure, self.G0_iw, parameters)
        request = make_request(self._structure, self.Delta_tau, parameters)
        if self.solution is None and _is_filled(self.G0_iw) and not _is_filled(self.Delta_tau):
            raise InputError(
                "With delta_interface=True the input is Delta_tau, which is zero: fill it, not "
                "G0_iw."
            )
        return request

    def _dispatch_method(self, request: Request, cthyb: CTHYBCandidate) -> ImpuritySolution:
        """Run the method that ``self.method`` stands for. Only the master calls this."""
        problem = request.problem
        guess = self.solution if self._solution_is_guess else None
        needs_cthyb = self.method == "auto" and request.qmc_requirement
        if self.method == "cthyb" or (needs_cthyb and "n_cycles" in request.keywords):
            get_solver_class()  # raises MissingPackageError, with the install command
        if request.qmc_requirement:
            return self._run_required_cthyb(request, cthyb)
        tolerance = self.tolerance or min(
            DEFAULT_TOLERANCE, noise.predict_noise(problem, cthyb.statistics)
        )
        if self.method != "cthyb":
            weiss.check_frequency_cutoff(problem)
        if self.method == "auto":
            from ..impurity.auto import Cascade

            return Cascade(tolerance, self._list_candidates(tolerance, cthyb))(problem, guess)

        forced: Candidate = cthyb
        if self.method != "cthyb":
            method = self.method
            if isinstance(method, str):
                method = make_named_method(method, tolerance, self.model)
            if (candidate := make_candidate(method)) is None:
                return _run_user_method(method, problem, guess)
            forced = CutoffCorrected(candidate, tolerance)
        try:
            forced.check_problem(problem)
            return forced.solve_within_error_bound(problem, guess, np.inf)
        except UnsupportedError as error:
            others = [c for c in self._list_candidates(tolerance, cthyb) if c.name != forced.name]
            raise UnsupportedError(
                f"method = {self.method!r} cannot solve this problem. {str(error).rstrip('.')}."
                + _list_alternatives(problem, others[-2:])
            ) from None

    def _list_candidates(self, tolerance: float, cthyb: CTHYBCandidate) -> list[Candidate]:
        """Return the methods of "auto", fastest first."""
        from ..impurity.auto import list_deterministic_candidates

        deterministic = list_deterministic_candidates(tolerance, self.model)
        return [*(CutoffCorrected(candidate, tolerance) for candidate in deterministic), cthyb]

    def _run_required_cthyb(self, request: Request, cthyb: CTHYBCandidate) -> ImpuritySolution:
        """Serve a request that is not part of an `ImpurityProblem`."""
        message = f"{request.qmc_requirement}: only CTHYB can do that."
        if obstacle := find_obstacle(cthyb, request.problem):
            message += f" {obstacle}"
        if self.method not in ("auto", "cthyb"):
            raise UnsupportedError(
                f"{message} method = {self.method!r} never runs CTHYB; method='auto' does."
            )
        if obstacle:
            raise UnsupportedError(message)
        if self.method == "auto" and self.method_used != cthyb.name:
            logger.info("Now solving with cthyb: %s.", request.qmc_requirement)
        return cthyb.solve_within_error_bound(request.problem, None, np.inf)

    def _warn_above_tolerance(self, solution: ImpuritySolution) -> None:
        tolerance = self.tolerance
        if tolerance is not None and solution.error_estimate > tolerance and mpi.is_master():
            warnings.warn(
                f"The error estimate of method {solution.method!r} is "
                f"{solution.error_estimate:.1e}, above tolerance = {tolerance:g}.",
                AccuracyWarning,
                stacklevel=3,
            )


def _run_user_method(
    method: Method, problem: ImpurityProblem, guess: ImpuritySolution | None
) -> ImpuritySolution:
    solution = method(problem, guess)
    if problem.correlator is not None and solution.correlation is None:
        raise UnsupportedError(
            f"solve() was given measure_O_tau, but method = {method!r} returned no correlation."
        )
    return solution


def _list_alternatives(problem: ImpurityProblem, candidates: list[Candidate]) -> str:
    """Return one line for each of `candidates`, which recommends it or says why it cannot help."""
    return "".join(
        f"\n  {candidate.name}: "
        + (find_obstacle(candidate, problem) or f"Try method={candidate.name!r}.")
        for candidate in candidates
    )


def _is_filled(g: Any) -> bool:
    return any(block.data.any() for _, block in g)
