"""A solver stored in a TRIQS archive is restored with all its attributes."""

import copy
import dataclasses
from collections.abc import Mapping
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from h5 import HDFArchive
from triqs.operators import n

from solver_cases import (
    QUICK_QMC,
    SPINS,
    compute_max_difference,
    make_bethe_solver,
    make_hubbard_interaction,
    tg,
)
from triqs_mldmft import ED, Solver
from triqs_mldmft.errors import InputError

MESHES = {"n_iw": 100, "n_tau": 301}


def store_and_load(solver, path):
    with HDFArchive(str(path), "w") as archive:
        archive["S"] = solver
    with HDFArchive(str(path), "r") as archive:
        return archive["S"]


def convert_to_plain(value):
    """Return nested plain values that `numpy.testing.assert_equal` can compare."""
    if isinstance(value, tg.BlockGf):
        return [(block, str(g.mesh), g.data) for block, g in value]
    if isinstance(value, tg.Gf):
        return str(value.mesh), value.data
    if hasattr(value, "toarray"):
        return value.toarray()
    if isinstance(value, Mapping):
        return {key: convert_to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_plain(item) for item in value]
    kind = type(value).__name__
    if kind.startswith("AtomDiag"):
        return value.energies, value.fock_states, value.unitary_matrices
    if kind == "Histogram":
        return value.data
    if kind == "Measurement":
        return convert_to_plain(value.sigma_iw), convert_to_plain(value.g_iw)
    if dataclasses.is_dataclass(value):
        return kind, {
            field.name: convert_to_plain(getattr(value, field.name))
            for field in dataclasses.fields(value)
            if field.name != "warm_start"
        }
    return value


def assert_same_attributes(restored, solver):
    assert type(restored) is Solver
    for name in dir(solver):
        if not name.startswith("_") and name != "solve":
            np.testing.assert_equal(
                convert_to_plain(getattr(restored, name)),
                convert_to_plain(getattr(solver, name)),
                name,
            )


def test_before_a_solve(tmp_path):
    solver = make_bethe_solver(**MESHES, method=ED(n_bath=2), tolerance=0.5)
    solver.G_iw << tg.SemiCircular(1)
    restored = store_and_load(solver, tmp_path / "a.h5")
    assert_same_attributes(restored, solver)
    for each in (solver, restored):
        each.solve(h_int=make_hubbard_interaction())
    assert compute_max_difference(restored.G_iw, solver.G_iw) == 0


def test_after_a_solve_with_edited_results(tmp_path):
    solver = make_bethe_solver(**MESHES)
    solver.solve(
        h_int=make_hubbard_interaction() + 0.1 * n("up", 0),
        fit_max_moment=None,
        measure_G2_blocks={("up", "down")},
        move_global={"flip": {("up", 0): ("down", 0), ("down", 0): ("up", 0)}},
    )
    solver.Sigma_iw *= 0.5
    solver.orbital_occupations["up"] += 1
    assert_same_attributes(store_and_load(solver, tmp_path / "a.h5"), solver)
    assert_same_attributes(copy.deepcopy(solver), solver)


def test_with_the_delta_interface_and_no_bath(tmp_path):
    solver = Solver(10, SPINS, **MESHES, delta_interface=True)
    solver.solve(h_int=make_hubbard_interaction(), h_loc0=-n("up", 0))
    assert_same_attributes(store_and_load(solver, tmp_path / "a.h5"), solver)


def test_with_a_correlator(tmp_path):
    solver = make_bethe_solver(**MESHES)
    solver.solve(h_int=make_hubbard_interaction(), measure_O_tau=(n("up", 0), n("down", 0)))
    assert_same_attributes(store_and_load(solver, tmp_path / "a.h5"), solver)


@pytest.mark.parametrize("method", ["auto", "cthyb"])
def test_after_cthyb(tmp_path, method):
    pytest.importorskip("triqs_cthyb")
    solver = make_bethe_solver(**MESHES, method=method)
    solver.solve(
        h_int=make_hubbard_interaction(),
        **QUICK_QMC,
        measure_pert_order=True,
        measure_density_matrix=True,
    )
    assert_same_attributes(store_and_load(solver, tmp_path / "a.h5"), solver)


def test_the_main_results_can_be_read_without_this_package(tmp_path):
    solver = make_bethe_solver(**MESHES)
    solver.solve(h_int=make_hubbard_interaction(), measure_G_l=True)
    store_and_load(solver, tmp_path / "a.h5")
    with HDFArchive(str(tmp_path / "a.h5"), "r") as archive:
        group = archive.get_raw("S")
        for name in ("G0_iw", "G_iw", "Sigma_iw", "G_tau", "G_l"):
            assert compute_max_difference(group[name], getattr(solver, name)) == 0
        assert (group["h_int"], group["method_used"]) == (
            make_hubbard_interaction(),
            solver.method_used,
        )


def test_a_later_format_is_refused(tmp_path):
    store_and_load(make_bethe_solver(**MESHES), tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file["S/format_version"][()] = 99
    with (
        HDFArchive(str(tmp_path / "a.h5"), "r") as archive,
        pytest.raises(InputError, match="upgrade"),
    ):
        archive["S"]


def test_after_cthyb_4_whose_parameters_are_objects(tmp_path, monkeypatch):
    original_class = pytest.importorskip("triqs_cthyb").Solver
    configurations = []

    class MockSolver(original_class):
        last_configuration = object()

        def solve(self, initial_configuration=None, **keywords):
            configurations.append(initial_configuration)
            original = original_class(**self.constr_parameters)
            original.G0_iw << self.G0_iw
            original.solve(**keywords)
            self.original = original

        def __getattribute__(self, name):
            original = super().__getattribute__("__dict__").get("original")
            if original is None or name == "last_configuration":
                return super().__getattribute__(name)
            if name in ("last_solve_parameters", "constr_parameters"):
                return SimpleNamespace(**getattr(original, name), initial_configuration=object())
            return getattr(original, name)

    monkeypatch.setattr("triqs_mldmft.cthyb.method.get_solver_class", lambda: MockSolver)
    solver = make_bethe_solver(**MESHES, method="cthyb")
    for _ in range(2):
        solver.solve(
            h_int=make_hubbard_interaction(),
            **QUICK_QMC,
            initial_configuration=solver.last_configuration,
        )
    assert configurations == [None, MockSolver.last_configuration]
    restored = store_and_load(solver, tmp_path / "a.h5")
    assert restored.last_solve_parameters["n_cycles"] == QUICK_QMC["n_cycles"]
    assert compute_max_difference(restored.Sigma_iw, solver.Sigma_iw) == 0
