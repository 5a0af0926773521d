"""Every attribute of Solver against TRIQS's atom_diag on a discrete bath, and against physics."""

import dataclasses
import gc
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from triqs.atom_diag import trace_rho_op
from triqs.operators import Operator, c, c_dag, n

from solver_cases import (
    SITES,
    SPINS,
    AtomDiagReference,
    compute_max_difference,
    fill_discrete_bath,
    make_bethe_solver,
    make_hubbard_interaction,
    make_kanamori_interaction,
    tg,
)
from triqs_mldmft import ED, Solver
from triqs_mldmft.errors import AccuracyWarning
from triqs_mldmft.poles import Poles
from triqs_mldmft.problem import ImpuritySolution

BETA = 8.0
MESHES = {"n_iw": 200, "n_tau": 401, "n_l": 30}


def make_one_orbital_model(up, down, gf_struct):
    h_int = 2.5 * (n(*up) - 0.5) * (n(*down) - 0.5) + 0.1 * n(*up)
    return gf_struct, h_int, dict(sorted({up: 0.2, down: 0.4}.items())), SITES, [n(*up) * n(*down)]


def make_two_orbital_model(up, down, gf_struct):
    levels = dict(sorted({up[0]: -2.0, down[0]: -2.0, up[1]: -1.6, down[1]: -1.6}.items()))
    flip = c_dag(*up[0]) * c(*down[0]) * c_dag(*down[1]) * c(*up[1])
    pair = c_dag(*up[0]) * c_dag(*down[0]) * c(*down[1]) * c(*up[1])
    return (
        gf_struct,
        make_kanamori_interaction(2.0, 0.4, up, down),
        levels,
        SITES[1:],
        [flip, pair, n(*up[0]) * n(*up[1])],
    )


MODELS = {
    "down first": make_one_orbital_model(("up", 0), ("dn", 0), [("dn", 1), ("up", 1)]),
    "one block": make_one_orbital_model(("ud_0", 1), ("ud_0", 0), [("ud_0", 2)]),
    "Kanamori": make_two_orbital_model(
        [("up", 0), ("up", 1)], [("do", 0), ("do", 1)], [("up", 2), ("do", 2)]
    ),
    "Kanamori, mixed blocks": make_two_orbital_model(
        [("c", 0), ("a", 0)], [("b", 0), ("d", 0)], [("c", 1), ("b", 1), ("d", 1), ("a", 1)]
    ),
}


@pytest.fixture(scope="module", params=MODELS)
def case(request):
    gf_struct, h_int, levels, sites, observables = MODELS[request.param]
    solver = Solver(BETA, gf_struct, **MESHES, method=ED(n_bath=len(sites), precision=1e-10))
    fill_discrete_bath(solver, levels, sites)
    solver.solve(h_int=h_int)
    return solver, AtomDiagReference(BETA, h_int, levels, sites), h_int, levels, observables


@pytest.mark.parametrize("axis", ["iw", "tau", "l"])
def test_green_function_on_each_axis(case, axis):
    solver, exact, *_ = case
    assert (
        compute_max_difference(
            getattr(solver, f"G_{axis}"), exact.compute_green(axis, MESHES[f"n_{axis}"])
        )
        < 1e-6
    )


def test_sigma_obeys_dyson_with_the_users_g0(case):
    solver = case[0]
    assert (
        compute_max_difference(solver.Sigma_iw, tg.inverse(solver.G0_iw) - tg.inverse(solver.G_iw))
        < 1e-10
    )
    assert (
        compute_max_difference(solver.Sigma_iw_raw, solver.Sigma_iw)
        == compute_max_difference(solver.G_iw_raw, solver.G_iw)
        == 0
    )


def test_density_matrix_works_with_trace_rho_op(case):
    solver, exact, h_int, levels, observables = case
    for operator in [*observables, h_int, *(n(*label) for label in levels)]:
        value = trace_rho_op(solver.density_matrix, operator, solver.h_loc_diagonalization)
        assert value == pytest.approx(exact.compute_average(operator), abs=1e-7)


def test_moments_levels_and_occupations(case):
    solver, exact, h_int, levels, _ = case
    for (block, i), level in levels.items():
        commutator = c(block, i) * h_int - h_int * c(block, i)
        hartree = exact.compute_average(commutator * c_dag(block, i) + c_dag(block, i) * commutator)
        double_commutator = commutator * h_int - h_int * commutator
        weight = (
            exact.compute_average(
                double_commutator * c_dag(block, i) + c_dag(block, i) * double_commutator
            )
            - hartree**2
        )
        assert solver.Sigma_moments[block][:, i, i] == pytest.approx([hartree, weight], abs=1e-7)
        assert solver.Sigma_Hartree[block][i, i] == pytest.approx(hartree, abs=1e-7)
        assert solver.G_moments[block][:, i, i] == pytest.approx([0, 1, level + hartree], abs=1e-6)
        assert solver.Delta_infty[list(dict(solver.gf_struct)).index(block)][i, i] == pytest.approx(
            level
        )
        assert solver.orbital_occupations[block][i, i] == pytest.approx(
            exact.compute_average(n(block, i)), abs=1e-7
        )


def test_average_order_is_the_hybridisation_energy():
    levels = {("up", 0): -1.0, ("down", 0): -0.5}
    solver = Solver(BETA, SPINS, method=ED(n_bath=2))
    fill_discrete_bath(solver, levels)
    solver.solve(h_int=make_hubbard_interaction())
    hopping = sum(v * c_dag(s, 0) * c(s, k + 1) for s, _ in SPINS for k, (_, v) in enumerate(SITES))
    assert solver.average_order == pytest.approx(
        -BETA
        * AtomDiagReference(BETA, make_hubbard_interaction(), levels).compute_average(hopping),
        1e-4,
    )
    assert (solver.average_sign, solver.solve_status, solver.perturbation_order) == (1, 0, None)


def test_a_method_without_a_density_matrix_still_gives_the_double_occupancy():
    def solve_without_density_matrix(problem, guess=None):
        return dataclasses.replace(ED(n_bath=2)(problem), density_matrix=None)

    solver = Solver(BETA, SPINS, method=solve_without_density_matrix)
    levels = {("up", 0): -1.0, ("down", 0): -0.5}
    fill_discrete_bath(solver, levels)
    solver.solve(h_int=make_hubbard_interaction())
    value = trace_rho_op(
        solver.density_matrix, make_hubbard_interaction(1), solver.h_loc_diagonalization
    )
    assert value == pytest.approx(
        AtomDiagReference(BETA, make_hubbard_interaction(), levels).compute_average(
            make_hubbard_interaction(1)
        ),
        abs=1e-5,
    )


def test_no_bath_gives_the_atom():
    solver = Solver(BETA, SPINS, **MESHES)
    levels = {("up", 0): -0.3, ("down", 0): -0.4}
    fill_discrete_bath(solver, levels, [])
    solver.solve(h_int=make_hubbard_interaction(), n_cycles=1000)
    exact = AtomDiagReference(BETA, make_hubbard_interaction(), levels, [])
    assert compute_max_difference(solver.G_iw, exact.compute_green("iw", 200)) < 2e-5
    assert compute_max_difference(solver.G_tau, exact.compute_green("tau", 401)) < 2e-5


@pytest.mark.parametrize("method", ["auto", "ed", "ipt"])
def test_all_forms_agree_on_a_continuous_bath(method):
    solver = make_bethe_solver(beta=30, mu=0.6, n_l=60, method=method)
    solver.solve(h_int=make_hubbard_interaction())
    g_iw = solver.G_iw["up"]
    bound = max(solver.error_estimate, 1e-4)
    for other in (tg.Fourier(solver.G_tau["up"]), tg.LegendreToMatsubara(solver.G_l["up"])):
        converted = g_iw.copy()
        converted << other
        assert np.abs(converted.data - g_iw.data).max() < 1e-4
    density = solver.orbital_occupations["up"].item()
    assert g_iw.density().real.item() == pytest.approx(density, abs=bound)
    assert -solver.G_tau["up"].data[-1].real.item() == pytest.approx(density, abs=bound)
    assert solver.Delta_infty[0].item() == pytest.approx(-0.6, abs=1e-4)
    assert solver.Sigma_moments["down"].ravel() == pytest.approx(
        [2 * density, 4 * density * (1 - density)]
    )


def test_truncated_g_l_warns_with_a_sufficient_n_l():
    solver = make_bethe_solver(beta=100, n_l=10)
    solver.solve(h_int=make_hubbard_interaction())
    with pytest.warns(AccuracyWarning, match="n_l = 10 truncates") as caught:
        assert len(solver.G_l.mesh) == 10
    assert caught[0].filename == __file__
    sufficient_n_l = int(str(caught[0].message).split("Use n_l = ")[1].split(",")[0])
    solver = make_bethe_solver(beta=100, n_l=sufficient_n_l)
    solver.solve(h_int=make_hubbard_interaction())
    rebuilt = solver.G_tau["up"].copy()
    rebuilt.set_from_legendre(solver.G_l["up"])
    assert np.abs(rebuilt.data - solver.G_tau["up"].data).max() < 1e-3


def test_modifying_outputs_does_not_affect_next_solve():
    solver = make_bethe_solver(method=ED(n_bath=3))
    fresh = make_bethe_solver(method=ED(n_bath=3))
    assert solver.G_tau is solver.G_l is solver.Sigma_moments is solver.method_used is None
    assert not solver.G_iw["up"].data.any()
    h_int = make_hubbard_interaction()
    for each in (solver, fresh):
        each.solve(h_int=h_int)
    view = solver.G_iw["up"]
    old_sigma = solver.Sigma_iw
    old_tau = solver.G_tau
    solver.G_iw << 5.0
    solver.Sigma_iw["up"] << 7.0
    solver.Sigma_moments["up"][0] = 9
    solver.G0_iw << 0.0
    h_int *= 3
    assert solver.Sigma_moments["up"][0] == 9
    assert (
        compute_max_difference(solver.G_l, fresh.G_l)
        == compute_max_difference(solver.Sigma_iw_raw, fresh.Sigma_iw)
        == 0
    )
    assert solver.last_solve_parameters["h_int"] == make_hubbard_interaction()

    solver.Sigma_iw = solver.G_l = "rebound"
    solver.G0_iw << fresh.G0_iw
    for each in (solver, fresh):
        each.solve(h_int=make_hubbard_interaction(1.0))
    for name in ("G_iw", "Sigma_iw", "G_tau", "G_l"):
        assert compute_max_difference(getattr(solver, name), getattr(fresh, name)) == 0
    assert solver.G_iw["up"] is view
    assert solver.G_tau is not old_tau
    assert (old_sigma["up"].data == 7).all()

    solver.G_iw = None
    solver.solve(h_int=make_hubbard_interaction(1.0))
    assert compute_max_difference(solver.G_iw, fresh.G_iw) < 1e-6
    before = solver.G_iw
    solver.solve(h_int=make_hubbard_interaction(1.0), perform_tail_fit=True)
    assert solver.G_iw is not before


@settings(derandomize=True, deadline=None, max_examples=8)
@given(unit=st.sampled_from([1e-4, 13.6, 11604.5]), u=st.floats(0.5, 4), mu=st.floats(0, 2))
def test_nothing_depends_on_the_energy_unit(unit, u, mu):
    solver = make_bethe_solver(mu=mu)
    scaled = Solver(10 / unit, SPINS)
    for block, g0 in scaled.G0_iw:
        g0.data[:] = solver.G0_iw[block].data / unit
    solver.solve(h_int=make_hubbard_interaction(u), n_cycles=10**5)
    scaled.solve(h_int=make_hubbard_interaction(u * unit), n_cycles=10**5)
    assert scaled.method_used == solver.method_used
    assert (
        compute_max_difference(solver.Sigma_iw, {b: g.data / unit for b, g in scaled.Sigma_iw})
        < 1e-5
    )
    assert compute_max_difference(solver.G_tau, {b: g.data for b, g in scaled.G_tau}) < 1e-5


def test_a_hundred_iterations_stay_exactly_hermitian_and_paramagnetic():
    solver = make_bethe_solver(beta=30, mu=1.75, n_iw=200)
    for _ in range(100):
        solver.solve(h_int=make_hubbard_interaction(3.5))
        for block, g0 in solver.G0_iw:
            g0 << tg.inverse(tg.iOmega_n + 1.75 - 0.25 * solver.G_iw[block])
    for g in (solver.G_iw, solver.Sigma_iw, solver.G_tau):
        np.testing.assert_array_equal(g["up"].data, g["down"].data)
    np.testing.assert_array_equal(solver.G_iw["up"].data, solver.G_iw["up"].data[::-1].conj())
    assert not solver.G_tau["up"].data.imag.any()
    assert not solver.Delta_tau["up"].data.imag.any()


def test_repeated_solves_do_not_leak_memory():
    solver = make_bethe_solver()

    def measure_memory_after(count):
        for step in range(count):
            solver.solve(h_int=make_hubbard_interaction(2 + 1e-3 * step))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    measure_memory_after(2)
    tracemalloc.start()
    try:
        before = measure_memory_after(80)
        assert measure_memory_after(160) - before < 100_000  # one solution is 50 kB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("phase", [1, np.exp(0.7j)])
@pytest.mark.parametrize("site_count", [3, 60])
def test_own_method_with_a_matrix_bath_keeps_the_off_diagonal_elements(phase, site_count):
    rng = np.random.default_rng(site_count)
    level = np.array([[0.1, 0.3 * phase], [0.3 * np.conj(phase), -0.2]])
    hoppings = rng.normal(size=(2, site_count)) * phase ** rng.integers(5, size=(2, site_count))
    bath = Poles(level, rng.uniform(-2, 2, site_count), hoppings / (2 * site_count**0.5))
    green = bath.resolvent()

    def solve_free_problem(problem, guess=None):
        sigma = {"ud": Poles(np.zeros((2, 2)), np.zeros(0), np.zeros((2, 0)))}
        return ImpuritySolution(problem, sigma, {"ud": green.occupation(BETA).T}, "free", 0.0)

    solver = Solver(BETA, [("ud", 2)], **MESHES, method=solve_free_problem)
    solver.G0_iw["ud"].data[:] = green([complex(w) for w in solver.G0_iw.mesh])
    solver.solve(h_int=Operator())
    tau = np.linspace(0, BETA, MESHES["n_tau"])
    assert compute_max_difference(solver.G_tau, {"ud": green.tau(BETA, tau)}) < 1e-5
    assert compute_max_difference(solver.Delta_tau, {"ud": bath.tau(BETA, tau)}) < 1e-4
    assert compute_max_difference(solver.G_l, {"ud": green.legendre(BETA, 30)}) < 1e-5
    np.testing.assert_allclose(solver.Delta_infty[0], level, atol=1e-5)
    hopping = c_dag("ud", 0) * c("ud", 1)
    value = trace_rho_op(solver.density_matrix, hopping, solver.h_loc_diagonalization)
    assert value == pytest.approx(green.occupation(BETA)[1, 0])
