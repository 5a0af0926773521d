"""What Solver accepts, and what it refuses."""

import subprocess
import sys

import numpy as np
import pytest
from triqs.operators import Operator, c, c_dag, n

from solver_cases import (
    SITES,
    SPINS,
    compute_max_difference,
    fill_discrete_bath,
    make_bethe_solver,
    make_hubbard_interaction,
    tg,
)
from triqs_mldmft import ED, Solver
from triqs_mldmft.errors import AccuracyWarning, InputError, UnsupportedError
from triqs_mldmft.poles import Poles

SMALL_ED = ED(n_bath=3)


def test_every_import_form_works_and_prints_nothing():
    script = """
import sys
from triqs_mldmft import *
assert [name for name in dir() if not name.startswith("__")] == ["Solver", "sys"]
heavy = {"numba", "sklearn", "keras", "matplotlib", "triqs_cthyb", "triqs.utility.mpi"}
assert not heavy & set(sys.modules)
import triqs_mldmft, triqs.version
from triqs_mldmft import version
from triqs_mldmft.solver import Solver as Other
from triqs_mldmft.version import triqs_hash
assert Solver is Other is triqs_mldmft.Solver
assert version.version and triqs_hash == triqs.version.git_hash
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize(
    "gf_struct",
    [
        [("b", 2), ("a", 1)],
        (["b", np.int64(2)], ["a", 1]),
        [("b", [0, 1]), ("a", [0])],
        [("b", range(2)), ("a", range(1))],
        {"b": 2, "a": 1},
        {"b": [0, 1], "a": ["s"]},
        {"b": 2, "a": 1}.items(),
    ],
)
def test_every_form_of_gf_struct(gf_struct):
    solver = Solver(5, gf_struct, 10, 21, 4)
    assert solver.gf_struct == [("b", 2), ("a", 1)]
    assert [(name, g.data.shape) for name, g in solver.G0_iw] == [
        ("b", (20, 2, 2)),
        ("a", (20, 1, 1)),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"beta": -1}, "beta = -1"),
        ({"beta": 1e-300}, "beta = 1e-300.*from 1e-40"),
        ({"n_iw": 2_000_000}, "n_iw = 2000000.*to 200000"),
        ({"beta": np.nan}, "beta = nan"),
        ({"gf_struct": []}, "no blocks"),
        ({"gf_struct": [(0, 1), (1, 1)]}, "block 0"),
        ({"gf_struct": [("a", 1), ("a", 1)]}, "two blocks"),
        ({"gf_struct": [("a", 10**6)]}, "limit is 32"),
        ({"gf_struct": [("a", 32)], "n_tau": 10**6}, "limit is 5e"),
        ({"n_iw": 10**10}, "n_iw = 1"),
        ({"n_iw": 10.5}, "whole number"),
        ({"n_tau": 100}, "n_tau >= 2050"),
        ({"method": "nrg"}, "'nrg' is unknown"),
        ({"method": ED}, "is a class"),
        ({"tolerance": 0}, "tolerance = 0"),
    ],
)
def test_bad_constructor_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        Solver(**{"beta": 10, "gf_struct": SPINS} | arguments)


def make_g0_overwriter(expression):
    return lambda solver: solver.G0_iw["down"] << expression


BATH = 0.25 * tg.SemiCircular(1.0)
NEGATIVE_POLE = -0.18 * tg.inverse(tg.iOmega_n)
BAD_CALLS = {
    "NaN": (lambda s: s.G0_iw["down"].data[3].fill(np.nan), {}, InputError, "'down'.*NaN"),
    "unfilled": (lambda s: s.G0_iw["down"].zero(), {}, InputError, "is zero"),
    "half filled": (lambda s: s.G0_iw["down"].data[:1025].fill(0), {}, InputError, "whole mesh"),
    **{
        name: (make_g0_overwriter(expression), {}, InputError, message)
        for name, expression, message in [
            ("sign", tg.inverse(tg.iOmega_n + 1 + BATH), "wrong sign"),
            ("weak sign", tg.inverse(tg.iOmega_n + 1 + 1e-5 * BATH), "wrong sign"),
            ("acausal", tg.inverse(tg.iOmega_n - BATH - NEGATIVE_POLE), "not causal"),
            ("factor", 0.5 * tg.inverse(tg.iOmega_n - BATH), "grows as 2 iw"),
            ("no inverse", tg.iOmega_n + 1 - BATH, "does not decay"),
            ("huge mu", tg.inverse(tg.iOmega_n + 1e100), r"is 1e\+100, and the limit"),
        ]
    },
    "huge U": (id, {"h_int": make_hubbard_interaction(1e300)}, InputError, r"1e\+300.*limit"),
    "hermiticity": (id, {"h_int": c_dag("up", 0) * c("down", 0)}, InputError, "not hermitian"),
    "misspelt": (id, {"n_cylces": 10}, TypeError, "did you mean 'n_cycles'"),
    "misplaced": (id, {"method": "ed"}, TypeError, "constructor"),
    "count": (id, {"n_cycles": "many"}, InputError, "n_cycles = 'many'"),
    "histogram": (id, {"measure_pert_order": True}, UnsupportedError, "measure_pert_order"),
    "two-particle": (id, {"measure_G2_iw_ph": True}, UnsupportedError, "measure_G2_iw_ph"),
    "truncation": (id, {"loc_n_max": 1}, UnsupportedError, "loc_n_max"),
}


@pytest.mark.parametrize("case", BAD_CALLS)
def test_a_refused_solve_names_the_cause_and_changes_nothing(case):
    change, keywords, error, message = BAD_CALLS[case]
    solver = make_bethe_solver(method=SMALL_ED)
    reference = make_bethe_solver(method=SMALL_ED)
    for each in (solver, reference):
        each.solve(h_int=make_hubbard_interaction())
    change(solver)
    with pytest.raises(error, match=message):
        solver.solve(**{"h_int": make_hubbard_interaction(3.0)} | keywords)
    for name in ("G_iw", "Sigma_iw", "G_tau"):
        assert compute_max_difference(getattr(solver, name), getattr(reference, name)) == 0
    assert solver.last_solve_parameters == reference.last_solve_parameters
    assert solver.error_estimate == reference.error_estimate


def test_monte_carlo_keywords_do_not_affect_a_forced_method():
    plain = make_bethe_solver(method=SMALL_ED)
    solver = make_bethe_solver(method=SMALL_ED)
    plain.solve(h_int=make_hubbard_interaction())
    returned = solver.solve(
        h_int=make_hubbard_interaction(),
        n_cycles=1e4,
        random_seed=3,
        max_time=-1,
        measure_g_l=True,
        perform_tail_fit=True,
        fit_max_moment=None,
        fit_min_w=3,
        imag_threshold=1e-10,
        off_diag_threshold=0.1,
        det_init_size=50,
        measure_pert_order=False,
        measure_O_tau=None,
        loc_n_min=0,
        loc_n_max=2,
        perform_post_proc=True,
    )
    assert returned is None
    assert compute_max_difference(solver.Sigma_iw, plain.Sigma_iw) == 0
    assert solver.last_solve_parameters["measure_G_l"] is True
    assert solver.last_solve_parameters["length_cycle"] == 50


def test_a_forced_method_warns_when_it_misses_an_explicit_tolerance():
    with pytest.warns(AccuracyWarning, match="above tolerance = 1e-06") as caught:
        make_bethe_solver(beta=50, method=ED(n_bath=2), tolerance=1e-6).solve(
            h_int=make_hubbard_interaction()
        )
    assert caught[0].filename == __file__


def test_a_noisy_bath_is_solved_and_its_noise_reported(caplog):
    clean = make_bethe_solver(method=SMALL_ED)
    noisy = make_bethe_solver(method=SMALL_ED)
    noise = np.random.default_rng(0).normal(size=(1025, 2)).view(complex)[:, :, None] * 2e-3
    for _, g0 in noisy.G0_iw:
        g0.data[:] = 1 / (1 / g0.data + np.concatenate([noise[::-1].conj(), noise]))
    for solver in (clean, noisy):
        solver.solve(h_int=make_hubbard_interaction())
    assert "is noisy: Im Delta > 0 at" in caplog.text
    assert compute_max_difference(noisy.G_iw, clean.G_iw) < 1e-2
    assert noisy.Sigma_iw["up"].data[1025:].imag.max() < 0


def test_a_slightly_complex_level_is_made_hermitian_and_reported(caplog):
    real = make_bethe_solver(method=SMALL_ED)
    solver = make_bethe_solver(mu=1 + 1e-5j, method=SMALL_ED)
    for each in (real, solver):
        each.solve(h_int=make_hubbard_interaction())
    assert "violates f(-iw) = f(iw)^dagger by" in caplog.text
    assert compute_max_difference(solver.G_iw, real.G_iw) < 1e-7


def test_inputs_cannot_be_rebound_and_their_views_stay_valid():
    solver = Solver(10, SPINS, method=SMALL_ED)
    with pytest.raises(AttributeError, match="in place"):
        solver.G0_iw = solver.G_iw
    for view in [g for _, g in solver.G0_iw]:
        view << tg.inverse(tg.iOmega_n - BATH)
    solver.G0_iw *= 1.0
    before = solver.G0_iw.copy()
    solver.solve(h_int=Operator())
    assert compute_max_difference(solver.G0_iw, before) == 0
    assert compute_max_difference(solver.G_iw, before) < 1e-12


@pytest.mark.parametrize("unit", [1.0, 1e3])
def test_the_delta_interface_solves_the_same_problem(unit):
    beta = 10 / unit
    level = -0.7 * unit
    h_int = make_hubbard_interaction(2 * unit) + 0.1 * unit * n("up", 0)
    sites = unit * np.array(SITES)
    g0_solver = Solver(beta, SPINS, method=ED(n_bath=2))
    fill_discrete_bath(g0_solver, {("up", 0): level, ("down", 0): level}, sites)
    g0_solver.solve(h_int=h_int)

    solver = Solver(beta, SPINS, delta_interface=True, method=ED(n_bath=2))
    delta_tau = solver.Delta_tau
    h_loc0 = level * (n("up", 0) + n("down", 0))
    for _, g in delta_tau:
        g.data[:] = Poles.scalar(0, sites[:, 0], sites[:, 1] ** 2).tau(
            beta, np.linspace(0, beta, 10001)
        )
    with pytest.raises(InputError, match="needs h_loc0"):
        solver.solve(h_int=h_int)
    solver.solve(h_int=h_int, h_loc0=h_loc0)
    assert solver.Delta_tau is delta_tau
    assert solver.h_loc0 == h_loc0
    assert compute_max_difference(solver.Sigma_iw, g0_solver.Sigma_iw) < 1e-6 * unit
    assert compute_max_difference(solver.G0_iw, g0_solver.G0_iw) < 1e-9 / unit
    assert compute_max_difference(g0_solver.Delta_tau, delta_tau) < 1e-6 * unit**2

    delta_tau *= -1
    with pytest.raises(InputError, match="Delta_tau.*wrong sign"):
        solver.solve(h_int=h_int, h_loc0=h_loc0)


def test_the_delta_interface_does_not_ignore_a_filled_g0():
    with pytest.raises(InputError, match="fill it, not G0_iw"):
        make_bethe_solver(delta_interface=True).solve(
            h_int=make_hubbard_interaction(), h_loc0=Operator()
        )


@pytest.mark.parametrize(("beta", "n_iw"), [(100, 8), (50, 3), (5, 1)])
def test_a_mesh_that_ends_inside_the_bath_is_refused(beta, n_iw):
    with pytest.raises(InputError, match="raise n_iw"):
        make_bethe_solver(beta, n_iw=n_iw).solve(h_int=make_hubbard_interaction())
