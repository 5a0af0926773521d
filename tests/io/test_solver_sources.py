"""Solvers as the input of a continuation: CTHYB's and ours, live and stored."""

from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from h5 import HDFArchive
from triqs.atom_diag import AtomDiag, atomic_density_matrix, atomic_g_iw
from triqs.operators import c, c_dag, n

from archive_cases import BETA, IW, make_function
from solver_cases import (
    QUICK_QMC,
    SPINS,
    compute_max_difference,
    make_bethe_solver,
    make_hubbard_interaction,
)
from triqs_mldmft import Bethe, Continuation, LatticeSolver
from triqs_mldmft.convert import gf
from triqs_mldmft.io.archive_writing import write_entries
from triqs_mldmft.io.inputs import read_sources

STORED_OBJECTS = Path(__file__).parents[1] / "data" / "stored" / "d17fe42" / "objects.h5"


@pytest.fixture(scope="module")
def solver():
    solver = make_bethe_solver(mu=0.7, n_iw=200)
    solver.solve(h_int=make_hubbard_interaction())
    return solver


def test_our_stored_solver_gives_the_result_of_the_live_one(solver, tmp_path):
    write_entries(tmp_path / "run.h5", {"S": solver})
    stored = Continuation().run(tmp_path / "run.h5")
    assert compute_max_difference(stored.Sigma_w, Continuation().run(solver).Sigma_w) == 0


def test_our_stored_cthyb_run_keeps_its_measured_moments():
    (source,) = read_sources(STORED_OBJECTS, "cthyb")
    with HDFArchive(str(STORED_OBJECTS), "r") as archive:
        expected = archive["cthyb"].Sigma_moments
    assert np.array_equal(source.moments["up"], expected["up"])


@pytest.mark.parametrize("delta_interface", [False, True])
def test_sigma_and_moments_are_rebuilt_from_a_stored_cthyb_solver(
    solver, tmp_path, delta_interface
):
    cthyb = pytest.importorskip("triqs_cthyb")
    qmc = cthyb.Solver(beta=10, gf_struct=SPINS, n_iw=200, delta_interface=delta_interface)
    options = {"measure_density_matrix": True, "use_norm_as_weight": True}
    if delta_interface:
        qmc.Delta_tau << solver.Delta_tau
        options["h_loc0"] = -0.7 * (n("up", 0) + n("down", 0))
    else:
        qmc.G0_iw << solver.G0_iw
    qmc.solve(h_int=make_hubbard_interaction(), **QUICK_QMC, **options)
    write_entries(tmp_path / "run.h5", {"S": qmc})
    with h5py.File(tmp_path / "run.h5", "a") as file:
        del file["S/solve_parameters/det_init_size"]  # as in old files, which TRIQS cannot load
    (source,) = read_sources(tmp_path / "run.h5")
    assert source.sigma["up"][:5] == pytest.approx(qmc.Sigma_iw["up"].data[200:205], abs=0.02)
    assert np.array(source.moments["up"]) == pytest.approx(qmc.Sigma_moments["up"])


def make_dimer_run():
    """A Hubbard dimer with an interaction between its sites, as CTHYB would report it."""
    tail_fit = pytest.importorskip("triqs_cthyb.tail_fit")
    gf_struct = [("up", 2), ("down", 2)]
    levels = np.array([[-3.0, -1.5], [-1.5, -3.0]])
    h_int = sum(2 * n("up", site) * n("down", site) for site in (0, 1))
    h_int += 1.5 * (n("up", 0) + n("down", 0)) * (n("up", 1) + n("down", 1))
    h_loc0 = sum(
        level * c_dag(spin, a) * c(spin, b)
        for spin, _ in gf_struct
        for (a, b), level in np.ndenumerate(levels)
    )
    atom = AtomDiag(h_int + h_loc0, [(spin, site) for spin, _ in gf_struct for site in (0, 1)])
    density_matrix = atomic_density_matrix(atom, BETA)
    green = gf.get_positive_frequencies(atomic_g_iw(atom, BETA, gf_struct, 2000)["up"])
    iw = IW[0] * np.arange(1, 4000, 2)
    sigma = iw[:, None, None] * np.eye(2) - levels - np.linalg.inv(green)
    run = SimpleNamespace(
        Sigma_iw=make_function({"up": sigma, "down": sigma}),
        G_tau=object(),
        density_matrix=density_matrix,
        h_loc_diagonalization=atom,
        Sigma_moments=tail_fit.sigma_high_frequency_moments(density_matrix, atom, gf_struct, h_int),
        last_solve_parameters={"h_int": h_int, "measure_density_matrix": True},
    )
    return run, -iw[-1].imag * sigma[-1].imag


def test_off_diagonal_hartree_term_does_not_enter_the_weight():
    run, expected = make_dimer_run()
    assert read_sources(run)[0].moments["up"][1] == pytest.approx(expected, abs=1e-4)
    run.Sigma_moments["up"][1] = expected  # as a solver without CTHYB's fault reports it
    assert read_sources(run)[0].moments["up"][1] == pytest.approx(expected, abs=1e-4)


def test_unreliable_weight_is_unknown_without_a_density_matrix():
    run, _ = make_dimer_run()
    run.density_matrix = None
    constant, weight = read_sources(run)[0].moments["up"]
    assert np.array_equal(constant, run.Sigma_moments["up"][0])
    assert weight is None


def test_parameters_may_be_objects_as_in_cthyb_4(solver):
    members = ("Sigma_iw", "G_iw", "G0_iw", "G_tau", "Sigma_moments")
    run = SimpleNamespace(
        **{name: getattr(solver, name) for name in members},
        constr_parameters=SimpleNamespace(delta_interface=False, n_iw=200),
        last_solve_parameters=SimpleNamespace(
            h_int=make_hubbard_interaction(),
            measure_density_matrix=True,
            initial_configuration=None,
        ),
    )
    assert read_sources(run)[0].interaction is not None
    weight = solver.Sigma_moments["up"][1].real.item()
    assert Continuation().run(run).sum_rule["up"] == pytest.approx(weight, rel=5e-3)


@pytest.mark.parametrize(
    ("field", "second_u", "expected_sizes"), [(0, 2, [4]), (0.01, 2, [2, 2]), (0, 2.1, [2, 2])]
)
def test_equivalence_needs_both_g0_and_the_interaction(field, second_u, expected_sizes):
    weiss = np.eye(2) / (IW + 1 + 0.3j)[:, None, None]
    h_int = 2 * n("up", 0) * n("down", 0) + second_u * n("up", 1) * n("down", 1)
    run = SimpleNamespace(
        Sigma_iw=make_function({"up": weiss, "down": weiss}),
        G0_iw=make_function({"up": weiss, "down": weiss}),
        G_tau=object(),
        last_solve_parameters={"h_int": h_int + field * (n("up", 0) + n("up", 1))},
    )
    assert list(map(len, read_sources(run)[0].equivalent)) == expected_sizes


@pytest.mark.parametrize("kind", ["self_energy", "green"])
def test_only_our_deterministic_methods_pass_on_their_error_estimate(solver, kind):
    assert read_sources(solver, kind=kind)[0].solver_error == solver.error_estimate
    assert read_sources(STORED_OBJECTS, "cthyb", kind)[0].solver_error is None


def test_lattice_solver_gives_its_lattice_and_mu_through_archives(tmp_path):
    solver = LatticeSolver(10, SPINS, n_iw=200)
    solver.solve(h_int=make_hubbard_interaction(), lattice=Bethe(1.5), density=0.8)
    write_entries(tmp_path / "run.h5", {"solver": solver})
    write_entries(tmp_path / "result.h5", {"result": Continuation().run(tmp_path / "run.h5")})
    with HDFArchive(str(tmp_path / "result.h5"), "r") as archive:
        spectrum = archive["result"].spectral_function()["up"]
    occupied = spectrum.A * (1 - np.tanh(5 * spectrum.w))
    assert occupied.sum() * (spectrum.w[1] - spectrum.w[0]) == pytest.approx(0.8, abs=0.01)
