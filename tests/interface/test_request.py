"""Rounding errors, the thresholds of solve(), and measure_O_tau."""

import numpy as np
import pytest
from triqs.atom_diag import act
from triqs.operators import c, c_dag, dagger, n

from solver_cases import (
    QUICK_QMC,
    SITES,
    SPINS,
    AtomDiagReference,
    compute_max_difference,
    fill_discrete_bath,
    make_bethe_solver,
    make_hubbard_interaction,
    tg,
)
from triqs_mldmft import Bethe, Solver
from triqs_mldmft.convert import gf
from triqs_mldmft.errors import InputError, UnsupportedError
from triqs_mldmft.numerics.matsubara import compute_frequencies
from triqs_mldmft.problem import compute_g0_iw

BETA = 8.0
IW = 1j * compute_frequencies(BETA, 200)
H_INT = 2 * n("ud", 0) * n("ud", 1)
SPIN_FLIP = (1 + 1j) * c_dag("ud", 0) * c("ud", 1) + (1 - 1j) * c_dag("ud", 1) * c("ud", 0)
SZ = (n("up", 0) - n("down", 0)) / 2


def solve_spin_block(level=0.0, bath=0.0, method="auto", h_int=H_INT, **keywords):
    """Return a solved Solver with one block, whose `level` and `bath` are off-diagonal elements."""
    solver = Solver(BETA, [("ud", 2)], n_iw=len(IW), n_tau=2001, method=method)
    weiss = np.array([[-0.7, level], [np.conj(level), -0.8]]) + np.multiply.outer(
        Bethe()(IW) / 4, [[1, bath], [np.conj(bath), 1]]
    )
    gf.fill_both_signs(solver.G0_iw, {"ud": compute_g0_iw(IW, weiss)})
    solver.solve(h_int=h_int, **keywords)
    return solver


@pytest.mark.parametrize("method", ["auto", "learned", "ipt", "cthyb"])
def test_rounding_noise_rules_out_no_method(method):
    if method == "cthyb":
        pytest.importorskip("triqs_cthyb")
    clean = solve_spin_block(method=method, **QUICK_QMC)
    h_int = (1 + 1e-8j) * H_INT + 1e-8 * SPIN_FLIP
    noisy = solve_spin_block(1e-8 + 1e-8j, 1e-8 - 2e-8j, method, h_int, **QUICK_QMC)
    assert noisy.method_used == clean.method_used != "ed"
    assert compute_max_difference(noisy.G_iw, clean.G_iw) < 1e-7


def test_seed_above_the_rounding_threshold_is_kept():
    assert abs(solve_spin_block(1e-6).G_iw["ud"].data[len(IW), 0, 1]) > 1e-7
    assert (
        abs(solve_spin_block(h_int=H_INT + 1e-6 * SPIN_FLIP).orbital_occupations["ud"][0, 1]) > 1e-7
    )


@pytest.mark.parametrize(
    ("given", "equivalent"),
    [
        ({"level": 3e-3 + 3e-3j, "off_diag_threshold": 1e-2}, {}),
        ({"level": 3e-3, "bath": 1e-5, "off_diag_threshold": 1e-2}, {}),
        ({"level": 3e-3, "bath": 0.02, "off_diag_threshold": 1e-2}, {"bath": 0.02}),
        ({"level": 0.02, "off_diag_threshold": 1e-2}, {"level": 0.02}),
        ({"level": 0.02 + 1e-3j, "bath": 1e-5j, "imag_threshold": 1e-2}, {"level": 0.02}),
    ],
)
def test_thresholds_apply_before_the_method_is_chosen(given, equivalent):
    solver = solve_spin_block(**given)
    expected = solve_spin_block(**equivalent)
    assert solver.method_used == expected.method_used == ("ed" if equivalent else "learned")
    assert compute_max_difference(solver.G_iw, expected.G_iw) < 1e-4


def test_thresholds_apply_to_the_delta_interface():
    expected = solve_spin_block()
    solver = Solver(BETA, [("ud", 2)], n_iw=len(IW), n_tau=2001, delta_interface=True)
    solver.Delta_tau << expected.Delta_tau
    h_loc0 = expected.h_loc0 + 1e-3 * SPIN_FLIP
    solver.solve(h_int=H_INT, h_loc0=h_loc0, off_diag_threshold=1e-2)
    assert solver.method_used == "learned"
    assert compute_max_difference(solver.G_iw, expected.G_iw) < 1e-5


def compute_exact_correlator(reference, operator, tau):
    """Return <B(tau) B^dagger(0)> for the `operator` B, from the eigenstates of AtomDiag."""
    atom = reference.atom
    energies = np.concatenate(atom.energies)
    elements = np.array([act(operator, state, atom) for state in np.eye(len(energies))]).T
    exponents = np.multiply.outer(tau - reference.beta, energies)[:, :, None]
    exponents = exponents - np.multiply.outer(tau, energies)[:, None, :]
    return (np.exp(exponents) * elements**2).sum(axis=(1, 2)) / np.exp(
        -reference.beta * energies
    ).sum()


@pytest.mark.parametrize(
    "operator", [SZ, c_dag("down", 0) * c("up", 0), c("up", 0) * c("down", 0), n("up", 0) + 1]
)
def test_o_tau_and_interaction_energy_match_atom_diag(operator):
    h_int = 2 * (n("up", 0) - 0.5) * (n("down", 0) - 0.5)
    levels = {("up", 0): 0.3, ("down", 0): 0.1}
    solver = Solver(BETA, SPINS, n_iw=200, n_tau=401)
    fill_discrete_bath(solver, levels)
    solver.solve(h_int=h_int, measure_O_tau=(dagger(operator), operator), n_cycles=1000)
    reference = AtomDiagReference(BETA, h_int, levels, SITES)
    expected = compute_exact_correlator(reference, operator, np.linspace(0, BETA, 11))
    assert solver.method_used == "ed"
    assert solver.O_tau.mesh == tg.MeshImTime(beta=BETA, statistic="Boson", n_tau=401)
    np.testing.assert_allclose(solver.O_tau.data[::40], expected, atol=1e-4 * expected.max())
    assert solver.interaction_energy == pytest.approx(reference.compute_average(h_int), abs=1e-5)
    solver.solve(h_int=h_int)
    assert solver.O_tau is None
    assert solver.interaction_energy == pytest.approx(reference.compute_average(h_int), abs=1e-3)


def test_o_tau_has_cthybs_order_of_operators():
    pytest.importorskip("triqs_cthyb")
    pair = c("up", 0) * c("down", 0)
    values = []
    for method in ("auto", "cthyb"):
        solver = make_bethe_solver(beta=4, mu=0.5, n_iw=25, n_tau=201, method=method)
        h_int = make_hubbard_interaction(0.5)
        solver.solve(h_int=h_int, measure_O_tau=(pair, dagger(pair)), **QUICK_QMC)
        values.append(solver.O_tau.data[1:199].reshape(6, -1).mean(axis=1))
    assert values[0][0] > 2 * values[0][-1]
    np.testing.assert_allclose(*values, atol=0.05)


@pytest.mark.parametrize(
    ("method", "operators", "error", "message"),
    [
        ("learned", (SZ, SZ), UnsupportedError, r"(?s)measure_O_tau.*Try method='ed'"),
        ("auto", SZ, InputError, "must be a pair"),
        ("auto", (SZ, n("dn", 0)), InputError, "measure_O_tau acts on"),
    ],
)
def test_bad_o_tau_requests_are_refused(method, operators, error, message):
    with pytest.raises(error, match=message):
        make_bethe_solver(method=method).solve(
            h_int=make_hubbard_interaction(), measure_O_tau=operators
        )
