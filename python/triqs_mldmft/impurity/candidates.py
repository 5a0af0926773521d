"""The methods in the form that the "auto" policy uses: each says which problems it can take."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

from ..accuracy import compute_solution_error
from ..errors import UnsupportedError
from ..problem import ImpurityProblem, ImpuritySolution, Method
from .ed.size import check_hilbert_space

if TYPE_CHECKING:
    from .ed.method import ED

#: The bath of the diagonalisation that checks IPT outside the learned model's domain.
_CONTROL_SITE_COUNT = 3


class Candidate(Protocol):
    """A method of the "auto" policy."""

    @property
    def name(self) -> str:
        """The `ImpuritySolution.method` of its solutions."""

    def check_problem(self, problem: ImpurityProblem) -> None:
        """Raise `UnsupportedError`, with the cause, if the method cannot represent `problem`."""

    def predict_error(self, problem: ImpurityProblem) -> float | None:
        """Return the error of a method whose effort is fixed, or None if only solving shows it."""

    def solve_within_error_bound(
        self, problem: ImpurityProblem, guess: ImpuritySolution | None, fallback_error: float
    ) -> ImpuritySolution:
        """Solve `problem`, or raise `AccuracyError` before long work that ends above the bound."""


def find_obstacle(candidate: Candidate, problem: ImpurityProblem) -> str:
    """Return why `candidate` cannot represent `problem`, or an empty string if it can."""
    try:
        candidate.check_problem(problem)
    except UnsupportedError as error:
        return str(error)
    return ""


@dataclass(frozen=True)
class OneOrbitalCandidate:
    """The learned solver or IPT: one orbital with a diagonal Weiss field, and no correlator."""

    name: str
    method: Method

    def check_problem(self, problem: ImpurityProblem) -> None:
        if len(problem.interaction) != 2:
            raise UnsupportedError(
                f"It solves 2 spin-orbitals, and this problem has {len(problem.interaction)}."
            )
        if problem.correlator is not None:
            raise UnsupportedError("It cannot compute measure_O_tau.")
        problem.diagonal_weiss()

    def predict_error(self, problem: ImpurityProblem) -> None:
        return None

    def solve_within_error_bound(
        self, problem: ImpurityProblem, guess: ImpuritySolution | None, fallback_error: float
    ) -> ImpuritySolution:
        return self.method(problem, guess)


@dataclass(frozen=True)
class IPTCandidate(OneOrbitalCandidate):
    """IPT, with an estimate of at least its distance from a fast controlled method.

    IPT's own estimate vanishes with the bath, although a polarised or nearly empty orbital in a
    weak bath can be wrong by tens of per cent.
    """

    def solve_within_error_bound(
        self, problem: ImpurityProblem, guess: ImpuritySolution | None, fallback_error: float
    ) -> ImpuritySolution:
        from .ed.method import ED
        from .learned.method import Learned

        solution = self.method(problem, guess)
        try:
            control = Learned()(problem)
        except UnsupportedError:
            control = ED(n_bath=_CONTROL_SITE_COUNT)(problem)
        distance = compute_solution_error(solution, control)
        return replace(solution, error_estimate=max(solution.error_estimate, distance))


@dataclass(frozen=True)
class EDCandidate:
    """Exact diagonalisation: any problem of up to five orbitals."""

    method: "ED"
    name = "ed"

    def check_problem(self, problem: ImpurityProblem) -> None:
        check_hilbert_space(len(problem.interaction), 0)

    def predict_error(self, problem: ImpurityProblem) -> None:
        return None

    def solve_within_error_bound(
        self, problem: ImpurityProblem, guess: ImpuritySolution | None, fallback_error: float
    ) -> ImpuritySolution:
        return self.method.solve_within_error_bound(problem, guess, fallback_error)
