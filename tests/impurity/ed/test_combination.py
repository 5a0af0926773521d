"""Several orbitals with continuous baths."""

import logging
from unittest.mock import patch

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from ed_cases import make_kanamori_tensor, make_problem, make_semicircular_weiss
from triqs_mldmft import ED, Bethe
from triqs_mldmft.accuracy import compute_solution_error
from triqs_mldmft.errors import AccuracyError
from triqs_mldmft.impurity.ed import diagonalisation, size
from triqs_mldmft.numerics.matsubara import compute_frequencies
from triqs_mldmft.observables import compute_density


def make_two_orbital_problem(beta=20, field=0.0, shift=0.0):
    weiss = make_semicircular_weiss(beta, np.array([-1.6, -1.4]) + shift, [1.0, 0.7])
    return make_problem(beta, make_kanamori_tensor(2, 2.0, 0.35), weiss - field, weiss + field)


def count_diagonalisations():
    function = diagonalisation.solve_anderson_model
    return patch.object(diagonalisation, "solve_anderson_model", side_effect=function)


@pytest.mark.parametrize("field", [0.0, 0.03])
def test_estimate_bounds_the_distance_from_one_large_diagonalisation(field):
    problem = make_two_orbital_problem(field=field)
    exact = ED(n_bath=4, precision=1e-5)(problem)
    solution = ED()(problem)
    error = compute_solution_error(solution, exact)
    assert solution.error_estimate <= 2e-3
    assert error < solution.error_estimate + exact.error_estimate
    assert error < compute_solution_error(ED(n_bath=2)(problem), exact) / 5


def test_uncoupled_orbitals_give_the_one_orbital_solutions():
    weiss = make_semicircular_weiss(25, [-1.0, -0.4, -0.9], [1.0, 0.8, 0.6])
    interactions = [2.0, 1.0, 1.5]
    tensor = np.zeros((6,) * 4)
    for up, u in enumerate(interactions):
        tensor[up, up + 3, up, up + 3] = tensor[up + 3, up, up + 3, up] = u
    solution = ED()(make_problem(25, tensor, weiss))
    green = solution.g_iw["up"]
    assert solution.error_estimate <= 2e-3
    for orbital, u in enumerate(interactions):
        single = ED(n_bath=6)(make_problem(25, make_kanamori_tensor(1, u, 0), weiss[:, [orbital]]))
        difference = np.abs(green[:, orbital, orbital] - single.g_iw["up"][:, 0, 0]).max()
        assert difference < solution.error_estimate * np.abs(green).max()


def test_three_orbital_solution_is_causal_symmetric_and_consistent():
    beta = 20
    u = 3.0
    j = 0.5
    weiss = make_semicircular_weiss(beta, [-0.7] * 3, n_iw=2000)
    solution = ED()(make_problem(beta, make_kanamori_tensor(3, u, j), weiss))
    sigma = solution.sigma_iw["up"]
    assert np.array_equal(sigma, solution.sigma_iw["down"])
    assert np.array_equal(sigma, sigma[:, :1, :1] * np.eye(3))
    assert (sigma[:, 0, 0].imag < 0).all()
    weights = np.linalg.eigvalsh(solution.density_matrix)
    assert weights.min() > -1e-15
    assert weights.sum() == pytest.approx(1)
    density = compute_density(solution)
    assert solution.sigma["up"].constant[0, 0] == pytest.approx((5 * u - 10 * j) * density / 6)
    centre = -0.7 + solution.sigma["up"].constant[0, 0]
    remainder = solution.g_iw["up"][:, 0, 0] - 1 / (solution.problem.iw - centre)
    green_density = 6 * (2 / beta * remainder.real.sum() + 1 / (1 + np.exp(beta * centre)))
    assert abs(green_density - density) <= 1.01 * solution.error_estimate <= 2.02e-3


def iterate_bethe_loop(beta, tensor, mu, iteration_count, seed=0.0):
    """Return the solutions of a plain loop. `seed` is added to the first Weiss field of spin up."""
    iw = 1j * compute_frequencies(beta, 200)
    identity = np.eye(len(tensor) // 2)
    green = dict.fromkeys(("up", "down"), Bethe()(iw)[:, None, None] * identity)
    solutions = [None]
    for _ in range(iteration_count):
        up, down = (green[spin] / 4 - mu * identity for spin in ("up", "down"))
        solutions.append(ED()(make_problem(beta, tensor, up + seed, down), solutions[-1]))
        green = solutions[-1].g_iw
        seed = 0.0
    return solutions[1:]


def test_a_loop_converges_and_reuses_the_large_diagonalisations():
    solutions = iterate_bethe_loop(30, make_kanamori_tensor(2, 2.0, 0.3), 1.2, 14)
    assert compute_solution_error(*solutions[-2:]) < 2e-5
    with count_diagonalisations() as warm:
        reused = ED()(solutions[-1].problem, solutions[-2])
    with count_diagonalisations() as cold:
        ED()(solutions[-1].problem)
    assert warm.call_count <= 4 < cold.call_count
    exact = ED(tolerance=4e-4)(reused.problem)
    assert compute_solution_error(reused, exact) < reused.error_estimate <= 2e-3


def test_the_change_of_reused_terms_counts_in_the_estimate():
    guess = ED()(make_two_orbital_problem(30))
    problem = make_two_orbital_problem(30, shift=0.02)
    assert problem.is_near(guess.problem)
    solution = ED()(problem, guess)
    error = compute_solution_error(solution, ED(tolerance=3e-4)(problem))
    assert error < solution.error_estimate <= 2e-3


@pytest.mark.parametrize(
    "direction", [[[1, 0], [0, -1]], [[0, 1], [1, 0]]], ids=["diagonal", "off-diagonal"]
)
def test_a_small_seed_grows_in_an_ordered_phase(direction):
    """At quarter filling the two sublattices of the Bethe lattice occupy different orbitals."""
    beta = 70
    tensor = make_kanamori_tensor(2, 4.0, 0.0)
    iw = 1j * compute_frequencies(beta, 200)
    green = (0.25 / (iw + 1.8) + 0.75 / (iw - 2.2))[:, None, None] * np.eye(2)
    seed = 1e-6 * np.array(direction)
    polarisations = []
    solution = None
    for _ in range(4):
        solution = ED()(make_problem(beta, tensor, green / 4 - 1.8 * np.eye(2) + seed), solution)
        polarisations.append(np.sum(solution.occupations["up"] * direction))
        green = solution.g_iw["up"]
        seed = 0
    ratios = np.divide(polarisations[1:], polarisations[:-1])
    assert polarisations[0] == pytest.approx(-beta * 1e-6 / 2, rel=0.2)
    assert ratios == pytest.approx(np.full(3, ratios[-1]), rel=0.2)
    assert ratios.max() < -1.5


def test_a_guess_leaves_no_terms_that_the_new_bath_does_not_have():
    guess = ED()(make_two_orbital_problem(40))
    weiss = guess.warm_start.discretisation.make_weiss_poles((4, 2))(guess.problem.iw)[:, :2, :2]
    problem = make_problem(40, guess.problem.interaction, weiss)
    solution = ED()(problem, guess)
    assert compute_solution_error(solution, ED(n_bath=4)(problem)) < solution.error_estimate <= 2e-3


def test_a_nearly_empty_shell_needs_no_large_bath():
    weiss = make_semicircular_weiss(20, [2.0] * 3, 0.2)
    solution = ED()(make_problem(20, make_kanamori_tensor(3, 2.0, 0.3), weiss))
    assert solution.error_estimate <= 2e-3
    assert max(len(bath.energies) for bath in solution.bath) <= 3


def test_a_guess_on_another_mesh_is_not_reused():
    tensor = make_kanamori_tensor(2, 2.0, 0.3)
    short, long = (
        make_problem(10, tensor, make_semicircular_weiss(10, [-2, -2], n_iw=n_iw))
        for n_iw in (100, 400)
    )
    assert compute_solution_error(ED()(long, ED()(short)), ED()(long)) < 1e-4


def test_the_result_does_not_depend_on_the_thread_count():
    results = []
    for thread_count in 1, 2:
        with threadpool_limits(thread_count):
            results.append(ED()(make_two_orbital_problem()).sigma_iw["up"])
    assert np.array_equal(*results)


def test_long_solves_log_their_progress(caplog, monkeypatch):
    monkeypatch.setattr(size, "LOGGED_ELEMENTS", 0)
    with caplog.at_level(logging.INFO, "triqs_mldmft"):
        ED()(make_two_orbital_problem(40))
    assert "error estimate" in caplog.text


def test_the_work_limit_shows_in_the_estimate_and_in_the_forecast(monkeypatch):
    monkeypatch.setattr(size, "LOGGED_ELEMENTS", 0)
    monkeypatch.setattr(size, "ADAPTIVE_TOTAL_ELEMENTS", 2e5)
    problem = make_two_orbital_problem(100)
    assert ED()(problem).error_estimate > 2e-3
    with pytest.raises(AccuracyError, match="would reach"):
        ED().solve_within_error_bound(problem, None, 2e-3)
