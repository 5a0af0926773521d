"""The causal fit of a CTHYB run under "auto", against exact diagonalisation."""

import numpy as np
import pytest
from triqs.operators import c, c_dag, n

from solver_cases import (
    QUICK_QMC,
    SPINS,
    compute_max_difference,
    make_bethe_solver,
    make_hubbard_interaction,
    make_kanamori_interaction,
    tg,
)
from triqs_mldmft import ED, Solver
from triqs_mldmft.cthyb.symmetry import label_equivalent_elements
from triqs_mldmft.problem import ImpurityProblem

pytest.importorskip("triqs_cthyb")

#: measure_pert_order makes "auto" run CTHYB.
HAND_OVER = QUICK_QMC | {"n_cycles": 10_000, "measure_pert_order": True}
KANAMORI = make_kanamori_interaction(2, 0.3, [("up", 0), ("up", 1)], [("dn", 0), ("dn", 1)])


def make_kanamori_solver(level, bath, **options):
    solver = Solver(4, [("up", 2), ("dn", 2)], n_iw=200, n_tau=2001, **options)
    for _, g0 in solver.G0_iw:
        g0 << tg.SemiCircular(1)
        g0.data[:] = g0.data @ np.array(bath) / 4
        g0 << tg.inverse(tg.iOmega_n - np.array(level) - g0)
    return solver


CASES = {
    "one orbital": (
        lambda **options: make_bethe_solver(mu=0.5, **options),
        make_hubbard_interaction(),
    ),
    "field in h_int": (make_bethe_solver, make_hubbard_interaction() + 0.1 * n("up", 0)),
    "crystal field": (
        lambda **options: make_kanamori_solver(np.diag([-1.5, -1.2]), np.eye(2), **options),
        KANAMORI,
    ),
    "matrix bath": (
        lambda **options: make_kanamori_solver(-1.5 * np.eye(2), [[1, 0.5], [0.5, 1]], **options),
        KANAMORI,
    ),
    "matrix bath and hopping": (
        lambda **options: make_kanamori_solver(
            [[-1.5, 0.2], [0.2, -1.4]], [[1, 0.5], [0.5, 1]], **options
        ),
        KANAMORI,
    ),
}


@pytest.mark.parametrize(
    ("name", "keywords"),
    [(name, {}) for name in CASES] + [("one orbital", {"measure_density_matrix": False})],
)
def test_fit_is_causal_has_the_moments_and_reduces_the_error(name, keywords):
    make_solver, h_int = CASES[name]
    exact = make_solver(method=ED(n_bath=2))
    exact.solve(h_int=h_int)
    solver = make_solver()
    solver.solve(h_int=h_int, **HAND_OVER, **keywords)
    assert (solver.method_used, solver.is_post_processed) == ("cthyb", True)
    error = compute_max_difference(solver.G_iw, exact.G_iw)
    gain = compute_max_difference(solver.G_iw_raw, exact.G_iw) / error
    assert gain > (1 if name == "field in h_int" else 1.5)  # a field leaves nothing to average
    assert compute_max_difference(solver.G_tau, exact.G_tau) < 0.03
    assert solver.interaction_energy == pytest.approx(exact.interaction_energy, abs=0.06)
    dyson = tg.inverse(solver.G0_iw) - tg.inverse(solver.G_iw)
    assert compute_max_difference(solver.Sigma_iw, dyson) < 1e-9
    for block, sigma in solver.Sigma_iw:
        values = sigma.data[solver.n_iw :]
        assert np.linalg.eigvalsh((values - values.conj().swapaxes(1, 2)) / 2j).max() <= 0
        np.testing.assert_allclose(solver.Sigma_moments[block][0], values[-1].real, atol=1e-3)
        hartree, weight = exact.Sigma_moments[block]
        np.testing.assert_allclose(solver.Sigma_moments[block][0], hartree, atol=0.08)
        np.testing.assert_allclose(
            solver.Sigma_moments[block][1], weight, atol=0.1 * abs(weight).max()
        )


def test_only_equivalent_flavours_are_averaged():
    for field, is_equal in (0, True), (1e-6, False):
        solver = make_bethe_solver()
        h_int = make_hubbard_interaction() + field * n("up", 0)
        solver.solve(h_int=h_int, **QUICK_QMC, measure_pert_order=True)
        assert np.array_equal(solver.G_iw["up"].data, solver.G_iw["down"].data) == is_equal


def test_term_between_blocks_gives_a_causal_sigma_with_its_weight():
    solver = make_bethe_solver()
    flip = c_dag("up", 0) * c("down", 0) + c_dag("down", 0) * c("up", 0)
    solver.solve(h_int=make_hubbard_interaction() + 0.3 * flip, **QUICK_QMC)
    exact = Solver(10, [("ud", 2)], method=ED(n_bath=3))
    exact.G0_iw["ud"] << tg.inverse(
        tg.iOmega_n + np.array([[1, -0.3], [-0.3, 1]]) - 0.25 * tg.SemiCircular(1)
    )
    exact.solve(h_int=2 * n("ud", 0) * n("ud", 1))
    expected = {spin: exact.G_iw["ud"].data[:, :1, :1] for spin, _ in SPINS}
    assert compute_max_difference(solver.G_iw, expected) < solver.error_estimate
    assert solver.Sigma_iw["up"].data[1025:].imag.max() < 0


@pytest.mark.parametrize(
    ("method", "keywords"),
    [("cthyb", {}), ("auto", {"perform_tail_fit": True, "fit_min_n": 8, "fit_max_n": 20})],
)
def test_forced_cthyb_and_a_tail_fit_give_cthybs_own_results(method, keywords):
    import triqs_cthyb

    solver = make_bethe_solver(method=method)
    original = triqs_cthyb.Solver(**solver.constr_parameters)
    original.G0_iw << solver.G0_iw
    for each in (solver, original):
        each.solve(
            h_int=make_hubbard_interaction(),
            **QUICK_QMC,
            **keywords,
            measure_pert_order=True,
            measure_G_l=True,
        )
    assert not solver.is_post_processed
    for name in ("G_iw", "Sigma_iw", "G_tau", "G_l", "G_iw_raw", "Delta_tau"):
        # The number of BLAS threads changes the rounding.
        assert compute_max_difference(getattr(solver, name), getattr(original, name)) < 1e-8
    np.testing.assert_array_equal(
        solver.perturbation_order_total.data, original.perturbation_order_total.data
    )


def test_equal_baths_with_unequal_interactions_are_not_equivalent():
    tensor = np.zeros((4,) * 4)
    for a, b, u in (0, 2, 2.0), (1, 3, 3.0):
        tensor[a, b, a, b] = tensor[b, a, b, a] = u
    weiss = np.full((8, 1, 1), -1 - 0.1j) * np.eye(2)
    labels = label_equivalent_elements(ImpurityProblem(10, {"up": weiss, "dn": weiss}, tensor))
    assert labels[0, 0] == labels[2, 2] != labels[1, 1] == labels[3, 3]
