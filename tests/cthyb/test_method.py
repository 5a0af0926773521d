"""Solver beside the real CTHYB: the same interface, and the same numbers when it hands over."""

import numpy as np
import pytest
from triqs.atom_diag import trace_rho_op
from triqs.operators import Operator, n

from solver_cases import (
    QUICK_QMC,
    SPINS,
    compute_max_difference,
    fill_discrete_bath,
    make_bethe_solver,
    make_hubbard_interaction,
)
from triqs_mldmft import ED, Solver
from triqs_mldmft.cthyb import keywords, noise
from triqs_mldmft.errors import UnsupportedError
from triqs_mldmft.problem import compute_relative_error

triqs_cthyb = pytest.importorskip("triqs_cthyb")


def run_original(solver, **parameters):
    original = triqs_cthyb.Solver(**solver.constr_parameters)
    original.G0_iw << solver.G0_iw
    original.solve(**parameters)
    return original


def test_solver_has_every_attribute_and_keyword_of_cthyb():
    solver = make_bethe_solver()
    original = run_original(
        solver, h_int=make_hubbard_interaction(), n_cycles=1, n_warmup_cycles=1, measure_G_tau=False
    )
    assert {name for name in dir(original) if name[0] != "_"} <= set(dir(solver))
    assert solver.hybridisation_is_complex is original.hybridisation_is_complex
    assert solver.local_hamiltonian_is_complex is original.local_hamiltonian_is_complex
    solver.solve(
        h_int=make_hubbard_interaction(), n_cycles=1, n_warmup_cycles=1, measure_G_tau=False
    )
    assert solver.last_solve_parameters == original.last_solve_parameters
    assert solver.constr_parameters == original.constr_parameters


def test_attributes_match_cthyb_within_its_noise():
    h_int = 2 * (n("up", 0) - 0.5) * (n("down", 0) - 0.5) + 0.2 * n("up", 0)
    parameters = QUICK_QMC | {"h_int": h_int, "n_cycles": 40_000, "measure_G_l": True}
    parameters |= {"measure_density_matrix": True, "use_norm_as_weight": True}
    solver = make_bethe_solver(beta=5, mu=-0.2, n_iw=100, n_l=12)
    solver.solve(**parameters)
    original = run_original(solver, **parameters)
    assert solver.method_used != "cthyb"
    assert compute_max_difference(solver.G_iw, original.G_iw) < 0.05
    assert compute_max_difference(solver.G_l, original.G_l) < 0.06
    assert compute_max_difference(solver.Delta_tau, original.Delta_tau) < 1e-4
    assert solver.G_tau.mesh == original.G_tau.mesh
    np.testing.assert_allclose(solver.Delta_infty, original.Delta_infty, atol=1e-4)
    np.testing.assert_allclose(solver.density_matrix, original.density_matrix, atol=0.02)
    for name in ("Sigma_moments", "Sigma_Hartree", "G_moments", "orbital_occupations"):
        for block, _ in SPINS:
            actual = getattr(solver, name)[block]
            expected = getattr(original, name)[block]
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            np.testing.assert_allclose(actual, expected, atol=0.04)


def test_measure_pert_order_selects_cthyb_for_one_solve(caplog):
    caplog.set_level("INFO")
    solver = make_bethe_solver()
    solver.solve(**QUICK_QMC, h_int=make_hubbard_interaction(), measure_pert_order=True)
    assert solver.method_used == "cthyb"
    assert "measure_pert_order" in caplog.text
    assert solver.perturbation_order_total.data.sum() == QUICK_QMC["n_cycles"]

    solver.solve(**QUICK_QMC, h_int=make_hubbard_interaction())
    assert solver.method_used != "cthyb"
    assert solver.perturbation_order is None


def test_a_truncated_hilbert_space_is_honoured():
    solver = make_bethe_solver(mu=0.5)
    solver.solve(
        h_int=make_hubbard_interaction(0.5), **QUICK_QMC, loc_n_max=1, measure_density_matrix=True
    )
    assert solver.h_loc_diagonalization.n_subspaces == 3
    assert (
        trace_rho_op(
            solver.density_matrix, make_hubbard_interaction(1), solver.h_loc_diagonalization
        )
        == 0
    )


def test_cthyb_runs_with_the_delta_interface():
    source = make_bethe_solver()
    solver = Solver(10, SPINS, delta_interface=True, method="cthyb")
    source.solve(h_int=make_hubbard_interaction())
    solver.Delta_tau << source.Delta_tau
    solver.solve(h_int=make_hubbard_interaction(), h_loc0=source.h_loc0, **QUICK_QMC)
    assert (
        compute_relative_error(solver.solution.g_iw, source.solution.g_iw)
        < 2 * solver.error_estimate
        < 0.5
    )


def test_without_post_processing_g_iw_is_left_as_it_was():
    solver = make_bethe_solver(method="cthyb")
    solver.G_iw << 3.0
    solver.solve(
        h_int=make_hubbard_interaction(),
        **QUICK_QMC,
        perform_post_proc=False,
        perform_tail_fit=True,
        fit_min_n=5,
    )
    assert (solver.G_iw["up"].data == 3).all()
    assert solver.G_tau is not None


def test_cthyb_refuses_a_problem_without_a_bath():
    solver = Solver(10, SPINS, method="cthyb")
    fill_discrete_bath(solver, {("up", 0): -1, ("down", 0): -1}, [])
    with pytest.raises(UnsupportedError, match="no bath"):
        solver.solve(h_int=make_hubbard_interaction(), **QUICK_QMC)


@pytest.mark.parametrize(("beta", "u"), [(5, 1.0), (20, 3.0)])
def test_expected_and_measured_noise_are_near_the_real_error(beta, u):
    exact = make_bethe_solver(beta, u / 3, method=ED(n_bath=4))
    exact.solve(h_int=make_hubbard_interaction(u))
    parameters = QUICK_QMC | {"n_cycles": 10_000}
    solver = make_bethe_solver(beta, u / 3, method="cthyb")
    solver.solve(h_int=make_hubbard_interaction(u), **parameters)
    error = compute_relative_error(solver.solution.g_iw, exact.solution.g_iw)
    predicted = noise.predict_noise(exact.solution.problem, noise.count_samples(parameters, 2))
    assert solver.average_order == pytest.approx(exact.average_order, rel=0.1)
    assert 0.5 < solver.error_estimate / error < 2
    assert 0.3 < predicted / error < 3


def test_good_statistics_tighten_the_default_tolerance():
    solver = make_bethe_solver(beta=20)
    solver.solve(h_int=make_hubbard_interaction(), n_cycles=10**9, length_cycle=200)
    assert solver.method_used != "cthyb"
    assert solver.error_estimate < 2e-4


def test_a_time_limit_caps_the_statistics():
    def count_cycles(**parameters):
        validated = keywords.validate_keywords({"h_int": Operator(), **parameters})
        return noise.count_samples(validated, 2).cycle_count

    limited = count_cycles(n_cycles=10**9, max_time=10)
    assert limited == count_cycles(n_cycles=-1, max_time=10) < count_cycles(n_cycles=10**6)
    assert count_cycles() == 0
