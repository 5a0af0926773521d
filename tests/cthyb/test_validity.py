"""CTHYB never receives a problem that it would solve wrongly."""

import numpy as np
import pytest
from triqs.operators import c, c_dag, n

from solver_cases import QUICK_QMC, make_bethe_solver, make_kanamori_interaction, tg
from triqs_mldmft import Bethe, Solver
from triqs_mldmft.convert import gf
from triqs_mldmft.cthyb import method
from triqs_mldmft.errors import UnsupportedError
from triqs_mldmft.numerics.matsubara import compute_frequencies
from triqs_mldmft.problem import compute_g0_iw

pytest.importorskip("triqs_cthyb")

BETA = 4.0
KANAMORI = make_kanamori_interaction(2, 0.3, [("up", 0), ("up", 1)], [("dn", 0), ("dn", 1)])
HOPPING = c_dag("up", 0) * c("up", 1) + c_dag("up", 1) * c("up", 0)
CURRENT = 1j * (c_dag("up", 0) * c("up", 1) - c_dag("up", 1) * c("up", 0))
SYMMETRIC = np.array([[0, 1], [1, 0]])
ANTISYMMETRIC = np.array([[0, 1j], [-1j, 0]])
#: The off-diagonal level, the off-diagonal bath, h_int, and the expected message.
WRONG_PROBLEMS = {
    "hopping": (0.3 * SYMMETRIC, 0, KANAMORI, "cannot measure G there"),
    "hopping, tiny bath": (0.3 * SYMMETRIC, 1e-5 * SYMMETRIC, KANAMORI, "cannot measure G there"),
    "hopping in h_int": (0, 0, KANAMORI + 0.3 * HOPPING, "cannot measure G there"),
    "correlated hopping": (0, 0, KANAMORI + n("dn", 0) * HOPPING, "cannot measure G there"),
    "bath of rank one": (0, SYMMETRIC, KANAMORI, "has no bath"),
    "complex bath": (0, 0.2 * ANTISYMMETRIC, KANAMORI, "bath or level is complex"),
    "complex level": (0.1 * ANTISYMMETRIC, 0.2 * SYMMETRIC, KANAMORI, "bath or level is complex"),
    "complex h_int": (0, 0.2 * SYMMETRIC, KANAMORI + n("dn", 0) * CURRENT, "h_int is complex"),
}


def make_matrix_solver(level, bath, **options):
    solver = Solver(BETA, [("up", 2), ("dn", 2)], n_iw=100, n_tau=601, **options)
    iw = 1j * compute_frequencies(BETA, 100)
    weiss = level - 2 * np.eye(2) + (np.eye(2) + bath) * Bethe()(iw)[:, None, None] / 4
    gf.fill_both_signs(solver.G0_iw, dict.fromkeys(["up", "dn"], compute_g0_iw(iw, weiss)))
    return solver


@pytest.mark.parametrize("name", WRONG_PROBLEMS)
@pytest.mark.parametrize("method_name", ["cthyb", "auto"])
def test_wrong_problem_is_refused_with_the_cause(name, method_name):
    level, bath, h_int, message = WRONG_PROBLEMS[name]
    solver = make_matrix_solver(level, bath, method=method_name)
    if "complex" in name and solver.hybridisation_is_complex:
        pytest.skip("CTHYB is a complex build")
    with pytest.raises(UnsupportedError, match=message):
        solver.solve(h_int=h_int, **QUICK_QMC, measure_pert_order=True)


@pytest.mark.parametrize("bath", [0.5, 1e-3])
def test_estimate_covers_the_off_diagonal_elements(bath):
    solver = make_matrix_solver(0.3 * SYMMETRIC, bath * SYMMETRIC, method="cthyb")
    for _, g0 in solver.G0_iw:  # At U = 0 the exact G is G0; move it to half filling.
        g0 << tg.inverse(tg.inverse(g0) - 2)
    solver.solve(h_int=0 * KANAMORI, **QUICK_QMC | {"n_cycles": 10_000})
    exact = solver.G0_iw["up"].data
    error = np.abs(solver.G_iw["up"].data - exact).max() / np.abs(exact).max()
    assert 0.7 < solver.error_estimate / error < 3


def test_advice_names_only_what_is_missing(monkeypatch):
    solver = make_bethe_solver()
    keywords = {"h_int": n("up", 0) * n("down", 0), "measure_pert_order": True}
    with pytest.raises(UnsupportedError, match=r"To use it, give n_cycles to solve\(\).$"):
        solver.solve(**keywords)
    monkeypatch.setattr(method, "is_installed", lambda: False)
    with pytest.raises(UnsupportedError, match=r"To use it, install triqs_cthyb.$"):
        solver.solve(**keywords, **QUICK_QMC)


@pytest.mark.parametrize("method_name", ["auto", "ed", "cthyb"])
def test_advice_never_names_a_method_that_cannot_solve_the_problem(method_name):
    solver = Solver(BETA, [("up", 6), ("down", 6)], n_iw=50, n_tau=101, method=method_name)
    solver.G0_iw << tg.inverse(tg.iOmega_n + 1)
    with pytest.raises(UnsupportedError, match="has no bath") as caught:
        solver.solve(h_int=n("up", 0) * n("down", 0), **QUICK_QMC)
    assert "this problem has 12" in str(caught.value)
    assert "method='" not in str(caught.value)
    assert "install" not in str(caught.value)
