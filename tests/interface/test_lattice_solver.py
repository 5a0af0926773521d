"""LatticeSolver for one band, against the ED loop and against exact and published results."""

import numpy as np
import pytest
from h5 import HDFArchive
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.optimize import brentq
from scipy.special import expit
from triqs.operators import n

from solver_cases import SPINS, compute_max_difference, make_hubbard_interaction
from triqs_mldmft import (
    ED,
    Bethe,
    Cubic,
    LatticeProblem,
    LatticeSolver,
    Learned,
    Solver,
    Square,
    TightBinding,
    solve_dmft,
)
from triqs_mldmft.convert import gf
from triqs_mldmft.errors import AccuracyWarning, InputError, UnsupportedError

TOLERANCE = 2e-3


def solve_lattice(beta, u, lattice=None, options=None, **keywords):
    solver = LatticeSolver(beta, SPINS, **options or {})
    solver.solve(h_int=make_hubbard_interaction(u), lattice=lattice or Bethe(), **keywords)
    return solver


def get_values(function):
    return gf.get_positive_frequencies(function["up"])[:, 0, 0]


def assert_green_matches(solver, expected):
    assert np.abs(get_values(solver.G_iw) - expected).max() < TOLERANCE * np.abs(expected).max()


def assert_matches_ed_loop(solver, u, lattice, **filling):
    problem = LatticeProblem(lattice, solver.beta, u, **filling)
    exact = solve_dmft(problem, ED(tolerance=2e-4, max_bath=6), surrogate=Learned())
    assert_green_matches(solver, exact.g_iw)
    assert solver.phase == exact.phase
    assert get_values(solver.Sigma_iw).imag.max() < 0


def find_free_bethe_mu(beta, density):
    def compute_excess(mu):
        def compute_integrand(angle):
            return 4 / np.pi * np.sin(angle) ** 2 * expit(beta * (mu - np.cos(angle)))

        return quad(compute_integrand, 0, np.pi, epsabs=1e-12, limit=200)[0] - density

    return brentq(compute_excess, -2, 2)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.floats(10, 100),
    st.floats(0.1, 5),
    st.floats(0.6, 1.4),
    st.floats(-0.3, 0.3),
    st.sampled_from([Square, Cubic]),
)
def test_default_answer_matches_ed_loop(beta_d, u_over_d, density, ratio, lattice_class):
    lattice = lattice_class(0.7, 0.7 * ratio)
    solver = solve_lattice(beta_d / lattice.D, u_over_d * lattice.D, lattice, density=density)
    assert_matches_ed_loop(solver, u_over_d * lattice.D, lattice, density=density)
    assert solver.error_estimate <= TOLERANCE


@pytest.mark.parametrize("beta", [20, 35, 50])
@pytest.mark.parametrize("u", [2.2, 2.33, 2.5])
def test_answer_near_transition_matches_ed_loop(beta, u):
    assert_matches_ed_loop(solve_lattice(beta, u, mu=u / 2), u, Bethe(), mu=u / 2)


@pytest.mark.parametrize(
    ("u", "density", "expected_mu"), [(0.1, 1e-3, -1.044), (1, 1e-4, -1.103), (4, 0.99995, 1.1163)]
)
def test_small_compressibility_gives_accurate_mu(u, density, expected_mu):
    # At mu = 1.1163 a loop with 7 bath sites has 5.01e-5 holes, on the lattice and the impurity.
    solver = solve_lattice(40, u, density=density)
    assert solver.mu == pytest.approx(expected_mu, abs=1e-3)
    assert solver.error_estimate <= TOLERANCE
    if u < 2:  # dilute carriers do not interact
        assert solver.mu == pytest.approx(find_free_bethe_mu(40, density), abs=2e-4)


def test_cold_free_band_gives_free_solution():
    solver = solve_lattice(300, 0, density=0.1)
    mu = find_free_bethe_mu(300, 0.1)
    assert solver.mu == pytest.approx(mu, abs=2e-5)
    assert_green_matches(solver, Bethe()(solver.solution.problem.iw + mu))


def test_quasiparticle_weight_decreases_with_u():
    weights = [solve_lattice(10, u, density=1).Z for u in (1, 1.4, 1.6, 1.7, 1.8)]
    assert weights == pytest.approx([0.74, 0.55, 0.45, 0.40, 0.35], abs=0.006)


@pytest.mark.parametrize(
    ("u", "temperature", "shift", "expected"),
    [(4, 0.5, 0, 0.16498), (8, 0.5, 0, 0.08092), (12, 0.5, 0, 0.02557), (8, 0.3, -2, 0.04804)],
)
def test_double_occupancy_matches_fuchs_et_al(u, temperature, shift, expected):
    solver = solve_lattice(1 / temperature, u, Cubic(1.0), mu=u / 2 + shift)
    assert solver.double_occupancy == pytest.approx(expected, abs=5e-4)
    assert solver.interaction_energy == pytest.approx(u * expected, abs=5e-4 * u)


@pytest.mark.parametrize("method", ["auto", "ed", "ipt"])
@pytest.mark.parametrize(("u", "density"), [(0, 0.7), (2, 0.9), (4, 1)])
def test_bethe_energies_satisfy_exact_relations(method, u, density):
    solver = solve_lattice(20, u, options={"method": method}, density=density)
    iw = solver.solution.problem.iw
    green = get_values(solver.G_iw)
    # The sum of 1 / (iw)^2 over all frequencies is -beta^2 / 4.
    total = 2 * np.sum(green**2 - iw**-2).real - 20**2 / 4
    assert solver.kinetic_energy == pytest.approx(2 * 0.5**2 * total / 20, abs=1e-6)
    n = solver.density / 2
    dynamic = get_values(solver.Sigma_iw) - u * n
    weight = u * u * n * (1 - n)
    correlation = 2 * np.sum(dynamic * green - weight * iw**-2).real / 20 - weight * 20 / 4
    assert solver.interaction_energy == pytest.approx(u * n * n + correlation, abs=1e-3 * u + 1e-12)


def test_published_metal_and_insulator_need_no_loop():
    metal = solve_lattice(10, 2, mu=1)
    insulator = solve_lattice(100, 3.5, density=1)
    assert metal.method_used == insulator.method_used == "learned"
    assert get_values(metal.Sigma_iw)[0].imag == pytest.approx(-0.9030, rel=0.006)
    assert get_values(insulator.Sigma_iw)[0].imag == pytest.approx(-70.7, rel=0.1)
    assert insulator.phase == "insulator"
    assert insulator.mu == 1.75
    assert insulator.phase_probability > 0.95


@pytest.mark.slow
def test_coexistence_is_reported_and_phase_selects_solution():
    metal = solve_lattice(100, 2.45, mu=1.225)
    insulator = solve_lattice(100, 2.45, mu=1.225, phase="insulator")
    assert (metal.phase, insulator.phase) == ("metal", "insulator")
    assert metal.coexisting
    assert insulator.coexisting
    assert not solve_lattice(100, 2, mu=1, phase="insulator").coexisting


def test_impurity_in_bethe_bath_reproduces_green_function():
    solver = solve_lattice(20, 1.5, density=0.85)
    impurity = Solver(20, SPINS, method="ed", tolerance=2e-4)
    for spin, green in solver.G_iw:
        impurity.G0_iw[spin] << gf.triqs.inverse(gf.triqs.iOmega_n + solver.mu - green / 4)
    impurity.solve(h_int=make_hubbard_interaction(1.5))
    assert_green_matches(solver, get_values(impurity.G_iw))
    assert impurity.G_iw.total_density().real == pytest.approx(0.85, abs=1e-3)


def test_outputs_are_consistent():
    solver = solve_lattice(20, 1.5, density=0.85)
    iw = solver.solution.problem.iw
    inverse_g0 = 1 / get_values(solver.G0_iw)
    assert inverse_g0 == pytest.approx(iw + solver.mu - get_values(solver.Delta_iw))
    assert solver.G_iw.total_density().real == pytest.approx(0.85, abs=1e-3)
    assert_green_matches(solve_lattice(20, 1.5, mu=solver.mu), get_values(solver.G_iw))
    from_legendre = solver.G_iw.copy()
    from_legendre["up"].set_from_legendre(solver.G_l["up"])
    assert compute_max_difference(from_legendre, solver.G_iw) < 1e-3


def test_result_is_independent_of_units_one_body_terms_and_blocks():
    expected = solve_lattice(30, 2, mu=0.6)
    solver = LatticeSolver(0.03, [("both", 2)])
    h_int = 2e3 * (n("both", 0) - 0.5) * (n("both", 1) - 0.5)
    solver.solve(h_int=h_int, lattice=Bethe(1e3), mu=-400, n_cycles=10)
    green = 1e3 * solver.G_iw["both"].data[:, 1, 1]
    sigma = solver.Sigma_iw["both"].data[:, 0, 0] / 1e3 + 1
    assert green == pytest.approx(expected.G_iw["up"].data[:, 0, 0], abs=1e-5)
    assert sigma == pytest.approx(expected.Sigma_iw["up"].data[:, 0, 0], abs=1e-5)
    assert solver.mu == pytest.approx(-400)
    energy = 2e3 * (expected.double_occupancy - expected.density / 2 + 0.25)
    assert solver.interaction_energy == pytest.approx(energy, abs=0.01)


@pytest.mark.parametrize(
    ("beta", "u", "lattice", "density"),
    [
        (2, 2, Bethe(), 0.8),
        (20, -1, Bethe(), 0.8),
        (20, 1, (np.linspace(-1, 1, 201), np.linspace(-1, 1, 201) ** 4), 0.8),
        (20, 1, Bethe(), 0.1),
    ],
)
def test_outside_domain_auto_runs_loop_and_learned_raises(beta, u, lattice, density):
    solver = solve_lattice(beta, u, lattice, density=density)
    assert solver.method_used == "loop"
    assert solver.converged
    with pytest.raises(UnsupportedError, match="outside the lattice model's domain"):
        solve_lattice(beta, u, lattice, {"method": "learned"}, density=density)


@pytest.mark.parametrize(("method", "limit"), [("ed", 2e-3), ("ipt", 3e-2), (ED(n_bath=4), 2e-3)])
def test_named_method_runs_loop(method, limit):
    solver = solve_lattice(10, 1, options={"method": method}, mu=0.5)
    assert solver.method_used == "loop"
    assert compute_max_difference(solver.G_iw, solve_lattice(10, 1, mu=0.5).G_iw) < limit


def test_warning_recommends_auto_only_for_other_methods():
    with pytest.warns(AccuracyWarning, match="method='auto'"):
        solve_lattice(10, 2, options={"method": "learned", "tolerance": 1e-6}, mu=0.7)
    # At this temperature the k grid of the lattice limits the accuracy.
    lattice = TightBinding(np.r_[np.eye(3), -np.eye(3)], [-0.2] * 6)
    with pytest.warns(AccuracyWarning) as warnings:
        solve_lattice(600, 0, lattice, {"tolerance": 2e-4}, mu=0.4)
    assert "auto" not in str(warnings[0].message)


def test_archive_keeps_every_result(tmp_path):
    solver = solve_lattice(20, 2, Square(0.25), density=0.9)
    with HDFArchive(str(tmp_path / "a.h5"), "w") as archive:
        archive["solved"] = solver
        archive["new"] = LatticeSolver(20, SPINS)
        restored = archive["solved"]
        assert archive["new"].phase is None
    scalars = ("mu", "density", "Z", "phase", "phase_probability", "coexisting", "method_used")
    energies = ("double_occupancy", "kinetic_energy", "interaction_energy")
    for name in (*scalars, *energies, "error_estimate", "lattice"):
        assert getattr(restored, name) == getattr(solver, name)
    for name in ("G0_iw", "G_iw", "Sigma_iw", "Delta_iw", "G_tau"):
        assert compute_max_difference(getattr(restored, name), getattr(solver, name)) == 0


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"density": 1}, InputError, "exactly one"),
        ({"phase": "Mott"}, InputError, "phase"),
        ({"h_int": make_hubbard_interaction() + n("up", 0)}, UnsupportedError, "magnetic field"),
        ({"h_int": make_hubbard_interaction(1e6)}, InputError, "U must be .* got 1000000"),
        ({"measure_pert_order": True}, UnsupportedError, "measure_pert_order"),
        ({"lattice": Solver(10, SPINS).G0_iw}, InputError, "does not determine the lattice"),
        ({"densty": 1}, TypeError, "densty"),
    ],
)
def test_invalid_input_raises_and_leaves_results_unchanged(keywords, error, message):
    solver = solve_lattice(10, 1, mu=0.3)
    before = solver.G_iw.copy()
    defaults = {"h_int": make_hubbard_interaction(), "lattice": Bethe(), "mu": 1}
    with pytest.raises(error, match=message):
        solver.solve(**defaults | keywords)
    assert compute_max_difference(solver.G_iw, before) == 0
    assert solver.mu == 0.3


def test_short_mesh_gives_first_values_of_long_mesh():
    short = solve_lattice(100, 2, options={"n_iw": 2}, density=0.8)
    long = solve_lattice(100, 2, density=0.8)
    assert short.G_iw["up"].data == pytest.approx(long.G_iw["up"].data[1023:1027], rel=1e-3)
