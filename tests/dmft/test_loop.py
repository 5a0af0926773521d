"""The DMFT loop: a converged result is stable, self-consistent and close to the fixed point."""

import numpy as np
import pytest

from triqs_mldmft import ED, IPT, Bethe, Cubic, LatticeProblem, Learned, Square, solve_dmft
from triqs_mldmft.dmft import find_coexisting_solution
from triqs_mldmft.errors import InputError, UnsupportedError
from triqs_mldmft.lattice import DensityOfStates, TightBinding
from triqs_mldmft.lattice_problem import DMFTResult
from triqs_mldmft.problem import ImpurityProblem

PHASES = ("metal", "insulator")


def iterate_without_mixing(result, step_count):
    for _ in range(step_count):
        solution = Learned()(result.solution.problem)
        result = result.problem.make_result(result.mu, solution)
    return result


def compute_bethe_residual(result, method):
    """Solve the impurity in the bath t^2 G with t = 1, and return the largest change of G."""
    problem = result.problem
    impurity = ImpurityProblem.hubbard(problem.beta, problem.u, result.g_iw - result.mu)
    return np.abs(method(impurity).g_iw["up"].ravel() - result.g_iw).max()


def test_converged_green_function_reproduces_itself_and_first_iterate_does_not():
    problem = LatticeProblem(Bethe(2.0), 10, 3, mu=1)
    result = solve_dmft(problem, ED(), tolerance=1e-6)
    assert result.converged
    assert compute_bethe_residual(result, ED()) < 1e-5
    assert compute_bethe_residual(solve_dmft(problem, ED(), max_iterations=1), ED()) > 1e-3


def test_fixed_density_gives_published_chemical_potential():
    result = solve_dmft(LatticeProblem(Cubic(1.0), 1 / 0.3, 8, density=0.84084), Learned())
    assert result.mu == pytest.approx(2, abs=0.01)
    assert result.density == pytest.approx(0.84084, abs=1e-4)


@pytest.mark.parametrize(
    ("u", "expected"), [(2.25, ("metal",) * 2), (2.45, PHASES), (2.65, ("insulator",) * 2)]
)
def test_each_start_converges_to_stable_branch(u, expected):
    problem = LatticeProblem(Bethe(), 100, u, mu=u / 2)
    results = [solve_dmft(problem, Learned(), start=start) for start in PHASES]
    assert tuple(result.phase for result in results) == expected
    assert all(result.converged and result.rate < 1 for result in results)
    assert (find_coexisting_solution(results[0], Learned()) is not None) == (expected == PHASES)


def test_start_near_unstable_branch_converges_to_stable_one():
    problem = LatticeProblem(Bethe(), 100, 2.45, mu=1.225)
    metal, insulator = (solve_dmft(problem, Learned(), start=start) for start in PHASES)
    for fraction in 0.01, 0.05, 0.2, 0.5:
        sigma = metal.sigma.times(1 - fraction) + insulator.sigma.times(fraction)
        start = DMFTResult(problem, 1.225, problem.solution(1.225, sigma, 1, "learned", 0))
        result = solve_dmft(problem, Learned(), start=start)
        assert result.converged
        assert min(result.distance(metal), result.distance(insulator)) < 1e-3


@pytest.mark.parametrize(("beta", "u"), [(30, 2.3), (38, 2.33), (50, 2.37)])
def test_tolerance_bounds_distance_to_fixed_point_near_transition(beta, u):
    result = solve_dmft(LatticeProblem(Bethe(), beta, u, mu=u / 2), Learned(), tolerance=1e-3)
    assert result.converged
    assert result.rate > 0.7
    assert result.distance(iterate_without_mixing(result, 250)) < 1.5e-3


def test_surrogate_reduces_calls_and_does_not_change_result():
    problem = LatticeProblem(Square(0.25, -0.05), 30, 2, density=0.9)
    calls = []

    def solve_and_count(impurity, guess=None):
        calls.append(impurity)
        return ED(n_bath=4)(impurity, guess)

    result = solve_dmft(problem, solve_and_count, surrogate=Learned(), tolerance=1e-5)
    assert len(calls) <= 4
    assert result.distance(solve_dmft(problem, ED(n_bath=4), tolerance=1e-5)) < 3e-5


def test_iteration_limit_gives_unconverged_result_with_large_estimate():
    result = solve_dmft(LatticeProblem(Bethe(), 50, 2.3, mu=1.15), Learned(), max_iterations=3)
    assert not result.converged
    assert result.error_estimate > 1e-2


@pytest.mark.parametrize(
    ("name", "method"), [("ed", ED()), ("ipt", IPT()), ("learned", Learned()), ("auto", ED())]
)
def test_method_name_is_equivalent_to_configured_method(name, method):
    problem = LatticeProblem(Bethe(), 10, 2, mu=0.7)
    assert solve_dmft(problem, name).distance(solve_dmft(problem, method)) < 5e-4


@pytest.mark.parametrize(
    ("method", "error"), [("cthyb", UnsupportedError), ("nrg", InputError), (ED, InputError)]
)
def test_unusable_method_is_refused(method, error):
    with pytest.raises(error):
        solve_dmft(LatticeProblem(Bethe(), 10, 2, mu=1), method)


@pytest.mark.parametrize("density", [0.3, 0.99, 1.0, 1.01])
def test_free_band_with_gap_gives_free_solution(density):
    energies = np.linspace(-1, 1, 41)
    lattice = DensityOfStates(energies, (np.abs(energies) > 0.2) * (1 + energies / 100))
    result = solve_dmft(LatticeProblem(lattice, 40, 0, density=density), ED())
    grid = np.linspace(-1, 1, 40001)
    weights = np.interp(grid, lattice.energies, lattice.values)
    occupations = 1 / (1 + np.exp(40 * (grid - result.mu)))
    assert result.converged
    assert 2 * np.average(occupations, weights=weights) == pytest.approx(density, abs=3e-5)


def test_inaccurate_solver_in_mott_gap_has_estimate_that_covers_error():
    problem = LatticeProblem(Bethe(), 40, 4, density=0.99999)
    exact = solve_dmft(problem, ED(n_bath=5))
    for method in Learned(), ED(n_bath=3):
        result = solve_dmft(problem, method)
        assert result.distance(exact) < result.error_estimate


def test_estimate_includes_error_of_k_sum():
    displacements = np.r_[np.eye(3), -np.eye(3)]
    exact = Cubic(0.2)
    results = [
        solve_dmft(LatticeProblem(lattice, 600, 0, mu=0.4), ED())
        for lattice in (TightBinding(displacements, [-0.2] * 6), exact)
    ]
    assert 5e-4 < results[0].distance(results[1]) < results[0].error_estimate
