"""Models that are trained on a small database predict a lattice that is not in it."""

import numpy as np
import pytest

from solver_cases import SPINS, compute_max_difference, make_bethe_problem, make_hubbard_interaction
from triqs_mldmft import (
    ED,
    Cubic,
    LatticeSolver,
    Learned,
    Settings,
    Solver,
    build_database,
    grid_problems,
    train_impurity_model,
    train_lattice_model,
)
from triqs_mldmft.accuracy import compute_solution_error

UNSEEN = {"h_int": make_hubbard_interaction(1.2), "lattice": Cubic(0.2, -0.03), "density": 0.83}


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    lattices = [Cubic(0.2, t_prime) for t_prime in (0, -0.02, -0.04, -0.06)]
    problems = grid_problems(
        lattices, beta=20, U=np.linspace(0.5, 1.7, 5), density=np.linspace(0.7, 0.9, 5)
    )
    path = tmp_path_factory.mktemp("database") / "database.h5"
    return build_database(path, problems, method=ED(n_bath=4), workers=1)


@pytest.mark.parametrize(
    ("settings", "accuracy"),
    [
        (Settings(), 5e-3),
        (Settings.paper(), 3e-2),
        (Settings("legendre", "legendre", "laplacian"), 3e-2),
    ],
)
def test_lattice_model_predicts_an_unseen_lattice(database, settings, accuracy, tmp_path):
    report = train_lattice_model(database, tmp_path / "model.h5", settings=settings)
    assert report["held_out"] == "lattices"
    assert report["metal"]["median_error"] < accuracy
    learned = LatticeSolver(20, SPINS, model=tmp_path / "model.h5", method="learned")
    learned.solve(**UNSEEN)
    reference = LatticeSolver(20, SPINS, method="ed")
    reference.solve(**UNSEEN)
    error = compute_max_difference(learned.G_iw, reference.G_iw)
    assert error < 2 * min(accuracy, learned.error_estimate)


def test_impurity_model_improves_on_three_sites_and_estimate_bounds_error(database, tmp_path):
    path = tmp_path / "model.h5"
    report = train_impurity_model(database, path)
    assert report["median_error"] < report["median_error_uncorrected"] / 3
    reference = LatticeSolver(20, SPINS)
    reference.solve(**UNSEEN)
    solver = Solver(20, SPINS, model=path, tolerance=5e-3)
    solver.G0_iw << reference.G0_iw
    solver.solve(h_int=UNSEEN["h_int"])
    assert solver.method_used == "learned"
    assert compute_max_difference(solver.G_iw, reference.G_iw) < 2e-3
    distant_problem = make_bethe_problem(18, 1.5, 0.1, field=0.05)
    solution = Learned(path)(distant_problem)
    assert compute_solution_error(solution, ED()(distant_problem)) < solution.error_estimate
