"""Each main feature gives the right answer. CI also runs this on the oldest supported versions.

It must not need triqs_cthyb or TensorFlow, which that environment lacks.
"""

import shlex

import numpy as np
import pytest
from h5 import HDFArchive

from solver_cases import (
    SPINS,
    AtomDiagReference,
    compute_max_difference,
    fill_discrete_bath,
    make_bethe_solver,
    make_hubbard_interaction,
    make_kanamori_interaction,
)
from triqs_mldmft import (
    Bethe,
    Continuation,
    LatticeSolver,
    Solver,
    Square,
    build_database,
    random_problems,
    train_lattice_model,
)
from triqs_mldmft.cli import main

HUBBARD = make_hubbard_interaction(2.0)


@pytest.fixture(scope="module")
def solver():
    solver = make_bethe_solver(mu=0.7, n_iw=200)
    solver.solve(h_int=HUBBARD)
    return solver


@pytest.mark.parametrize("method", ["learned", "ed"])
def test_solver_agrees_with_atom_diag(method):
    levels = {("up", 0): -0.7, ("down", 0): -0.7}
    solver = Solver(10, SPINS, n_iw=200, n_tau=1201, method=method)
    fill_discrete_bath(solver, levels)
    solver.solve(h_int=HUBBARD)
    reference = AtomDiagReference(10, HUBBARD, levels)
    assert solver.method_used == method
    assert compute_max_difference(solver.G_iw, reference.compute_green("iw", 200)) < 1e-4
    assert compute_max_difference(solver.G_tau, reference.compute_green("tau", 1201)) < 1e-4


def test_two_orbital_solver_agrees_with_atom_diag():
    up, down = ([(spin, 0), (spin, 1)] for spin in ("up", "down"))
    h_int = make_kanamori_interaction(2.0, 0.3, up, down)
    levels = dict.fromkeys(up + down, -1.5)
    sites = [(0.2, 0.5)]
    solver = Solver(10, [("up", 2), ("down", 2)], n_iw=200, method="ed")
    fill_discrete_bath(solver, levels, sites)
    solver.solve(h_int=h_int)
    expected = AtomDiagReference(10, h_int, levels, sites).compute_green("iw", 200)
    assert compute_max_difference(solver.G_iw, expected) < 2e-3


def test_lattice_prediction_agrees_with_ed_loop():
    solvers = [LatticeSolver(20, SPINS, method=method) for method in ("learned", "ed")]
    for solver in solvers:
        solver.solve(h_int=make_hubbard_interaction(1.5), lattice=Square(0.25), density=0.85)
        assert solver.G_iw.total_density().real == pytest.approx(0.85, abs=2e-3)
    assert compute_max_difference(solvers[0].G_iw, solvers[1].G_iw) < 2e-3


def test_continuation_has_exact_moments_and_reproduces_its_input(solver):
    result = Continuation().run(solver)
    assert result.Sigma_w["up"].data.imag.max() <= 0
    sigma_iw0, sigma_far = result.sigma([0.1j * np.pi, 1e4j])["up"][:, 0, 0]
    n = solver.G_iw["down"].density()[0, 0].real
    assert sigma_iw0 == pytest.approx(solver.Sigma_iw["up"](0)[0, 0], abs=2e-3)
    assert sigma_far.real == pytest.approx(2 * n, abs=2e-3)
    assert -1e4 * sigma_far.imag == pytest.approx(4 * n * (1 - n), rel=0.01)


def test_archive_round_trip(solver, tmp_path):
    path = str(tmp_path / "run.h5")
    with HDFArchive(path, "w") as archive:
        archive["S"] = solver
    del archive
    result = Continuation().run(path)
    result.write(path)
    with HDFArchive(path, "r") as archive:
        assert compute_max_difference(archive["S"].Sigma_iw, solver.Sigma_iw) == 0
        assert compute_max_difference(archive["dmft_output"]["Sigma_w"], result.Sigma_w) == 0


def test_model_trained_on_a_database_predicts_held_out_points(tmp_path):
    problems = random_problems(40, Bethe(), beta=10, U=(0.5, 1.5), density=(0.7, 0.9))
    database = build_database(tmp_path / "database.h5", problems, method="learned", workers=1)
    report = train_lattice_model(database, tmp_path / "model.h5")
    assert report["metal"]["median_error"] < 1e-2


def test_command_line_solves_and_plots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    assert main(shlex.split("solve --lattice bethe --beta 10 -U 1 --density 0.9 -o run.h5")) == 0
    assert main(shlex.split("plot run.h5 -o run.png")) == 0
    assert (tmp_path / "run.png").stat().st_size > 10_000
