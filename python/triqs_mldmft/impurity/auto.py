"""``method="auto"``: the fastest method whose own error estimate meets the tolerance."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..accuracy import BLEND_START_FRACTION, blend_solutions
from ..errors import AccuracyError, AccuracyWarning, UnsupportedError
from ..problem import DEFAULT_TOLERANCE, ImpurityProblem, ImpuritySolution
from ..util.storage import PathLike
from .candidates import Candidate, EDCandidate, OneOrbitalCandidate, find_obstacle
from .ed.method import ED
from .learned.method import Learned
from .mesh_cutoff import estimate_cutoff_error

logger = logging.getLogger("triqs_mldmft")


def list_deterministic_candidates(
    tolerance: float, model: PathLike | None = None
) -> list[Candidate]:
    """Return the learned solver, with `model` or the shipped one, and ED with `tolerance`."""
    return [OneOrbitalCandidate("learned", Learned(model)), EDCandidate(ED(tolerance=tolerance))]


@dataclass(frozen=True)
class Cascade:
    """A method that tries several methods in turn, until one meets the tolerance.

    While a problem stays near the one that `guess` solved, methods before that of `guess` are
    skipped, so that a loop cannot alternate between two.

    If none meets the tolerance, the best answer is returned with an `AccuracyWarning` provided that
    Monte Carlo does not or would not do better. Otherwise this raises `AccuracyError`.

    Parameters
    ----------
    tolerance : float
    candidates : sequence of Candidate, optional
        Fastest first. The default is `list_deterministic_candidates`.
    """

    tolerance: float = DEFAULT_TOLERANCE
    candidates: Sequence[Candidate] = field(default_factory=list)

    def __call__(
        self, problem: ImpurityProblem, guess: ImpuritySolution | None = None
    ) -> ImpuritySolution:
        candidates = self.candidates or list_deterministic_candidates(self.tolerance)
        names = [candidate.name for candidate in candidates]
        previous = guess.method if guess else names[0]
        start = 0
        if guess and previous in names[1:] and problem.is_near(guess.problem):
            start = names.index(previous)
            # A changed request, such as one without n_cycles, can rule out the previous method.
            if find_obstacle(candidates[start], problem):
                start = 0
        reports: dict[str, str] = {}
        solution = self._solve_with_fallback(problem, guess, candidates[start:], reports)
        if solution is None:
            raise UnsupportedError(f"No method can solve this problem.{_format_reports(reports)}")
        if solution.error_estimate > self.tolerance:
            self._report_missed_tolerance(solution, candidates, reports)
        if solution.method != previous:
            logger.info(
                "Now solving with %s, for a tolerance of %.1e.%s",
                solution.method,
                self.tolerance,
                _format_reports(reports, " "),
            )
        return solution

    def _solve_with_fallback(
        self,
        problem: ImpurityProblem,
        guess: ImpuritySolution | None,
        candidates: Sequence[Candidate],
        reports: dict[str, str],
    ) -> ImpuritySolution | None:
        """Return the best solution, if any, and record each method's outcome in `reports`."""
        best = None
        for index, candidate in enumerate(candidates):
            if obstacle := find_obstacle(candidate, problem):
                reports[candidate.name] = obstacle
                continue
            predicted = candidate.predict_error(problem)
            if best and predicted and best.error_estimate <= max(predicted, self.tolerance):
                reports[candidate.name] = f"Its predicted error is {predicted:.1e}."
                continue
            fallback_error = self._predict_fallback_error(problem, candidates[index + 1 :])
            try:
                solution = candidate.solve_within_error_bound(problem, guess, fallback_error)
            except (UnsupportedError, AccuracyError) as error:
                reports[candidate.name] = str(error).rstrip(".") + "."
                continue
            reports[candidate.name] = f"Its error estimate is {solution.error_estimate:.1e}."
            if best and solution.error_estimate <= self.tolerance:
                return blend_solutions(best, solution, self.tolerance)
            if solution.error_estimate <= BLEND_START_FRACTION * self.tolerance:
                return solution
            if best is None or solution.error_estimate < best.error_estimate:
                best = solution
        return best

    def _predict_fallback_error(
        self, problem: ImpurityProblem, candidates: Sequence[Candidate]
    ) -> float:
        """Return the error above which one of `candidates` would take over, or infinity."""
        errors = [
            max(error, self.tolerance)
            for candidate in candidates
            if (error := candidate.predict_error(problem)) and not find_obstacle(candidate, problem)
        ]
        return min(errors, default=np.inf)

    def _report_missed_tolerance(
        self, solution: ImpuritySolution, candidates: Sequence[Candidate], reports: dict[str, str]
    ) -> None:
        problem = solution.problem
        message = (
            f"{solution.method} answered with an estimated error of {solution.error_estimate:.1e}, "
            f"above the tolerance {self.tolerance:.1e}."
        )
        if estimate_cutoff_error(problem, solution.g_iw) > self.tolerance:
            message += (
                f" The bath has weight near or past the last frequency, {problem.iw[-1].imag:.3g}: "
                f"increase n_iw = {len(problem.iw)}."
            )
        predictions = [candidate.predict_error(problem) or np.inf for candidate in candidates]
        has_fallback = any(
            error < np.inf and not find_obstacle(candidate, problem)
            for candidate, error in zip(candidates, predictions, strict=True)
        )
        if not (has_fallback or solution.error_estimate <= min(predictions) < np.inf):
            raise AccuracyError(
                f"{message} To accept that, construct the solver with "
                f"tolerance={1.1 * solution.error_estimate:.2g}.{_format_reports(reports)}"
            )
        warnings.warn(message, AccuracyWarning, stacklevel=3)


def _format_reports(reports: dict[str, str], separator: str = "\n  ") -> str:
    return "".join(f"{separator}{name}: {report}" for name, report in reports.items())
