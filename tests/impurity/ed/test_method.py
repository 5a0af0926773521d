"""ED on continuous baths: growth, the error estimate, and what it refuses."""

import numpy as np
import pytest

from solver_cases import make_bethe_problem, make_kanamori_interaction, make_two_orbital_solver
from triqs_mldmft import ED, Solver
from triqs_mldmft.accuracy import compute_solution_error
from triqs_mldmft.convert.gf import triqs as tg
from triqs_mldmft.errors import InputError, UnsupportedError
from triqs_mldmft.impurity.ed.engine import solve
from triqs_mldmft.impurity.ed.solution import solve_discrete_bath
from triqs_mldmft.poles import Poles
from triqs_mldmft.problem import ImpurityProblem

UP = [("up", 0), ("up", 1)]
DOWN = [("down", 0), ("down", 1)]


@pytest.mark.parametrize(
    ("beta", "u", "shift"), [(20, 2, 0), (50, 3, 0.7), (100, 1, 0.2), (30, 5, 1.8)]
)
def test_the_bath_grows_until_an_honest_estimate_meets_the_tolerance(beta, u, shift):
    problem = make_bethe_problem(beta, u, shift)
    rough = ED(tolerance=2e-2)(problem)
    fine = ED(tolerance=1e-3)(problem)
    exact = ED(n_bath=7)(problem)
    assert len(rough.bath[0].energies) < len(fine.bath[0].energies)
    assert compute_solution_error(rough, exact) < rough.error_estimate <= 2e-2
    assert compute_solution_error(fine, exact) < fine.error_estimate <= 1e-3


def test_max_bath_stops_the_growth_and_the_estimate_says_so():
    solution = ED(tolerance=1e-6, max_bath=4)(make_bethe_problem(100, 2))
    assert len(solution.bath[0].energies) == 4
    assert solution.error_estimate > 1e-4


def test_iterative_sectors_agree_with_full_diagonalisation(monkeypatch):
    problem = make_bethe_problem(30, 2, 0.3)
    baths = ED(n_bath=3)(problem).bath
    dense = solve_discrete_bath(problem, baths, 1e-10)
    monkeypatch.setattr(solve, "get_dense_plan", lambda structure: None)
    assert compute_solution_error(solve_discrete_bath(problem, baths, 1e-10), dense) < 1e-8


def test_a_bath_with_negative_weight_is_refused():
    iw = make_bethe_problem(20, 2).iw
    weiss = Poles.scalar(-1, [-1, 1], [1, 1])(iw) - Poles.scalar(0, [-0.1, 0.1], [0.02, 0.02])(iw)
    with pytest.raises(InputError, match="negative spectral weight"):
        ED()(ImpurityProblem.hubbard(20, 2, weiss))


def test_what_would_not_fit_in_memory_is_refused_with_its_size():
    with pytest.raises(UnsupportedError, match=r"2\^28 states"):
        make_two_orbital_solver(20, 1.0, method=ED(n_bath=6)).solve(
            h_int=make_kanamori_interaction(2, 0.3, UP, DOWN)
        )


@pytest.mark.parametrize(
    "options", [{"n_bath": -1}, {"n_bath": 2.5}, {"tolerance": 0}, {"max_bath": 1}]
)
def test_bad_settings(options):
    with pytest.raises(InputError, match=next(iter(options))):
        ED(**options)


def test_two_orbitals_without_coupling_are_two_single_ones():
    from triqs.operators import n

    both = make_two_orbital_solver(10, 0.7, method=ED(n_bath=2))
    both.solve(h_int=2 * n("up", 0) * n("down", 0) + 1 * n("up", 1) * n("down", 1))
    for orbital, u in enumerate([2, 1]):
        single = Solver(10, [("up", 1), ("down", 1)], method=ED(n_bath=2))
        single.G0_iw << tg.inverse(tg.iOmega_n + 0.7 - 0.25 * tg.SemiCircular(1))
        single.solve(h_int=u * n("up", 0) * n("down", 0))
        assert (
            np.abs(
                both.G_iw["up"].data[:, orbital, orbital] - single.G_iw["up"].data[:, 0, 0]
            ).max()
            < 1e-4
        )


@pytest.mark.slow
def test_kanamori_is_answered_by_ed_and_agrees_with_cthyb():
    pytest.importorskip("triqs_cthyb")
    ours = make_two_orbital_solver(20, 2.0)
    qmc = make_two_orbital_solver(20, 2.0, method="cthyb")
    for solver in ours, qmc:
        solver.solve(
            h_int=make_kanamori_interaction(2, 0.3, UP, DOWN),
            n_cycles=8000,
            n_warmup_cycles=500,
            verbosity=0,
        )
    assert ours.method_used == "ed"
    difference = (
        np.abs(ours.G_iw["up"].data - qmc.G_iw["up"].data).max()
        / np.abs(ours.G_iw["up"].data).max()
    )
    assert difference < 2 * qmc.error_estimate + ours.error_estimate < 0.4


def test_the_estimate_covers_the_occupations_without_an_interaction():
    problem = make_bethe_problem(200, 0, -0.3, n_iw=2000)
    remainder = problem.compute_g0()["up"].ravel() - 1 / (problem.iw - 0.3)
    expected = remainder.real.sum() / 100 + 1 / (1 + np.exp(60))
    solution = ED()(problem)
    assert abs(solution.occupations["up"].item() - expected) < solution.error_estimate <= 2e-3
