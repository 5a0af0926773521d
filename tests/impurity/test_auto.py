"""The "auto" policy, with scripted methods and with the real ones."""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest

from solver_cases import make_bethe_problem, make_bethe_solver, make_hubbard_interaction
from triqs_mldmft import ED
from triqs_mldmft.errors import AccuracyError, AccuracyWarning, UnsupportedError
from triqs_mldmft.impurity.auto import Cascade
from triqs_mldmft.poles import Poles
from triqs_mldmft.problem import ImpuritySolution

PROBLEM = make_bethe_problem(10, 2, n_iw=50)
TOLERANCE = 1e-3


@dataclass
class ScriptedCandidate:
    """A method whose Hartree term is `constant`, and which records its fallback errors."""

    name: str
    estimate: float
    predicted: float | None = None
    obstacle: str = ""
    constant: float = 0.0
    calls: list = field(default_factory=list)

    def check_problem(self, problem):
        if self.obstacle:
            raise UnsupportedError(self.obstacle)

    def predict_error(self, problem):
        return self.predicted

    def solve_within_error_bound(self, problem, guess, fallback_error):
        self.calls.append(fallback_error)
        sigma = dict.fromkeys(problem.weiss_iw, Poles.scalar(self.constant, [0.0], [1.0]))
        occupations = dict.fromkeys(sigma, np.array([[0.5]]))
        return ImpuritySolution(
            problem, sigma, occupations, self.name, self.estimate, np.eye(4) / 4
        )


def test_first_method_within_the_tolerance_answers():
    candidates = [ScriptedCandidate(*pair) for pair in [("a", 1e-2), ("b", 1e-4), ("c", 1e-6)]]
    assert Cascade(TOLERANCE, candidates)(PROBLEM).method == "b"
    assert [len(candidate.calls) for candidate in candidates] == [1, 1, 0]


@pytest.mark.parametrize(("estimate", "expected"), [(0.8e-3, 0), (0.9e-3, 0.5), (1e-3, 1)])
def test_answer_is_continuous_where_the_method_changes(estimate, expected):
    candidates = [ScriptedCandidate("a", estimate), ScriptedCandidate("b", 1e-4, constant=1.0)]
    solution = Cascade(TOLERANCE, candidates)(PROBLEM)
    assert solution.sigma["up"].constant.item() == pytest.approx(expected)


@pytest.mark.parametrize(("predicted", "expected"), [(5e-3, "qmc"), (2e-2, "a")])
def test_monte_carlo_runs_only_if_its_predicted_error_is_smaller(predicted, expected):
    first = ScriptedCandidate("a", 1e-2)
    qmc = ScriptedCandidate("qmc", predicted, predicted)
    with pytest.warns(AccuracyWarning, match=f"{expected} answered"):
        assert Cascade(TOLERANCE, [first, qmc])(PROBLEM).method == expected
    assert first.calls == [predicted]
    assert len(qmc.calls) == (expected == "qmc")


def test_method_that_cannot_represent_the_problem_is_no_fallback():
    first = ScriptedCandidate("a", 1e-2)
    qmc = ScriptedCandidate("qmc", 1e-4, 1e-4, obstacle="It is complex.")
    with pytest.raises(AccuracyError, match=r"(?s)tolerance=0.011.*qmc: It is complex"):
        Cascade(TOLERANCE, [first, qmc])(PROBLEM)
    assert (first.calls, qmc.calls) == ([np.inf], [])
    with pytest.raises(UnsupportedError, match="qmc: It is complex"):
        Cascade(TOLERANCE, [qmc])(PROBLEM)


def test_loop_returns_to_a_faster_method_only_for_a_distant_problem():
    candidates = [ScriptedCandidate("a", 1e-4), ScriptedCandidate("b", 1e-5)]
    cascade = Cascade(TOLERANCE, candidates)
    guess = candidates[1].solve_within_error_bound(PROBLEM, None, np.inf)
    assert cascade(PROBLEM, guess).method == "b"
    assert cascade(make_bethe_problem(10, 2, 0.5, n_iw=50), guess).method == "a"


@pytest.mark.parametrize("n_iw", [20, 1025])
def test_ed_receives_its_previous_warm_start_in_a_loop_of_solves(monkeypatch, n_iw):
    guesses = []
    solve = ED.solve_within_error_bound

    def record_guess(self, problem, guess, fallback_error):
        guesses.append(guess and (guess.warm_start, problem.is_near(guess.problem)))
        return replace(solve(self, problem, None, fallback_error), warm_start=len(guesses))

    monkeypatch.setattr(ED, "solve_within_error_bound", record_guess)
    solver = make_bethe_solver(beta=20, mu=-0.5, n_iw=n_iw)
    for _ in range(3):
        solver.solve(h_int=make_hubbard_interaction(-1.0))  # outside the learned model's domain
    assert guesses == [None, (1, True), (2, True)]
