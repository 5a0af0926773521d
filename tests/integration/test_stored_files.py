"""Files that released versions wrote open completely, with the values that they were written with.

Expected values come from ``expected.json`` and from the raw HDF5 data, read without this package.
"""

import json
import shutil
from functools import reduce
from pathlib import Path

import h5py
import numpy as np
import pytest
from h5 import HDFArchive
from triqs.gf import BlockGf, Gf, SemiCircular, inverse, iOmega_n
from triqs.operators import Operator, n

import triqs_mldmft.interface.continued  # noqa: F401  (registers its format)
from triqs_mldmft import (
    ED,
    Database,
    LatticeSolver,
    Solver,
    Square,
    build_database,
    grid_problems,
)
from triqs_mldmft.interface.pairs import read_pairs
from triqs_mldmft.util.storage import load_model

DIRECTORY = Path(__file__).parents[1] / "data/stored/d17fe42"
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())
SPINS = [("up", 1), ("down", 1)]
HUBBARD = n("up", 0) * n("down", 0)
#: Entries of a stored solver that are not attributes of the restored one.
BOOKKEEPING_KEYS = {
    "format_version",
    "version",
    "keywords",
    "h_int",
    "_solution_is_guess",
    "_level",
}


def read_object(key):
    with HDFArchive(str(DIRECTORY / "objects.h5"), "r") as archive:
        *groups, name = key.strip("/").split("/")
        return reduce(lambda group, child: group.get_raw(child), groups, archive)[name]


def read_complex(dataset):
    return dataset[..., 0] + 1j * dataset[..., 1] if "__complex__" in dataset.attrs else dataset[()]


def read_list(group):
    return [group[str(index)].asstr()[()] for index in range(len(group))]


def assert_equals_raw(value, raw):
    """Compare `value` with the HDF5 dataset or group `raw`, recursively."""
    if isinstance(value, Operator):
        assert value == read_object(raw.name)
    elif isinstance(raw, h5py.Dataset):
        is_text = h5py.check_string_dtype(raw.dtype)
        np.testing.assert_array_equal(value, raw.asstr()[()] if is_text else read_complex(raw))
    elif isinstance(value, BlockGf):
        assert list(value.indices) == read_list(raw["block_names"])
        for block, function in value:
            assert_equals_raw(function, raw[block])
    elif isinstance(value, Gf):
        assert_equals_raw(value.data, raw["data"])
    elif "mldmft_type" in raw:
        assert (value is None) == (raw["mldmft_type"].asstr()[()] == "None"), raw.name
    elif isinstance(value, dict | list | tuple):
        for key in raw:
            assert_equals_raw(value[key if isinstance(value, dict) else int(key)], raw[key])
    else:
        assert type(value).__name__ == "AtomDiagReal", raw.name


def test_every_stored_file_and_object_has_a_test():
    names = ["database", "impurity_model", "lattice_model", "objects", "pairs"]
    assert sorted(path.stem for path in DIRECTORY.glob("*.h5")) == names
    with h5py.File(DIRECTORY / "objects.h5") as file:
        assert set(file) == {"learned", "kanamori", "cthyb", "lattice", "unsolved", "continuation"}


@pytest.mark.parametrize("key", ["learned", "kanamori", "cthyb", "lattice", "unsolved"])
def test_solver_restores_every_member(key):
    solver = read_object(key)
    assert type(solver) is (LatticeSolver if key == "lattice" else Solver)
    with h5py.File(DIRECTORY / "objects.h5") as file:
        for name in file[key].keys() - BOOKKEEPING_KEYS - {"Z", "method"}:
            assert_equals_raw(getattr(solver, name), file[key][name])
    if key == "kanamori":
        assert (type(solver.method), solver.method.n_bath) == (ED, 3)
    else:
        assert solver.method == ("cthyb" if key == "cthyb" else "auto")


@pytest.mark.parametrize("key", ["learned", "kanamori", "cthyb", "lattice"])
def test_solver_has_expected_values_and_can_be_stored_again(key, tmp_path):
    expected = EXPECTED[key]
    block = expected["block"]
    with HDFArchive(str(tmp_path / "copy.h5"), "w") as archive:
        archive["S"] = read_object(key)
        copy = archive["S"]
    for solver in read_object(key), copy:
        assert solver.method_used == expected["method_used"]
        assert solver.error_estimate == expected["error_estimate"]
        sigma_iw0 = pytest.approx(complex(*expected["Sigma_iw0"]), abs=1e-12)
        assert solver.Sigma_iw[block](0)[0, 0] == sigma_iw0
        assert solver.solution.sigma_iw[block][0, 0, 0] == sigma_iw0
        assert solver.G_tau[block].data[200, 0, 0] == pytest.approx(expected["G_tau_middle"])


@pytest.mark.parametrize("key", ["learned", "kanamori", "cthyb", "lattice"])
def test_restored_solver_solves_again(key):
    solver = read_object(key)
    expected = EXPECTED[key]
    options = {"lattice": Square(0.25), "density": 0.9} if key == "lattice" else {}
    if key == "cthyb":
        solver.method = "ed"
    solver.solve(h_int=read_object(f"{key}/h_int"), **options)
    accuracy = max(expected["error_estimate"], 4e-3)
    sigma_iw0 = solver.Sigma_iw[expected["block"]](0)[0, 0]
    assert sigma_iw0 == pytest.approx(complex(*expected["Sigma_iw0"]), abs=accuracy)


def test_unsolved_solver_solves():
    solver = read_object("unsolved")
    assert solver.solution is None
    solver.G0_iw << read_object("learned").G0_iw
    solver.solve(h_int=2 * HUBBARD)
    expected = complex(*EXPECTED["learned"]["Sigma_iw0"])
    assert solver.Sigma_iw["up"](0)[0, 0] == pytest.approx(expected, abs=1e-3)


def test_lattice_solver_gets_current_quasiparticle_weight():
    expected = 1 / (1 - EXPECTED["lattice"]["Sigma_iw0"][1] * 10 / np.pi)
    assert pytest.approx(expected) == read_object("lattice").Z


def test_continuation_restores_every_member():
    result = read_object("continuation")
    expected = complex(*EXPECTED["continuation"]["sigma_at_0p5_plus_0p1j"])
    assert result.sigma([0.5 + 0.1j])["up"][0, 0, 0] == pytest.approx(expected, abs=1e-12)
    with h5py.File(DIRECTORY / "objects.h5") as file:
        for name in "Sigma_w", "method", "key":
            assert_equals_raw(getattr(result, name), file["continuation"][name])
        for raw_block in file["continuation/blocks"].values():
            block = raw_block["name"].asstr()[()]
            assert_equals_raw(result.rotations[block], raw_block["rotation"])
            (estimate,) = result.estimates[block]
            for name, raw in raw_block["orbitals/0"].items():
                assert_equals_raw(getattr(estimate, name), raw)
    lower, upper = result.Sigma_w_band
    assert np.all(lower["up"].data.imag <= upper["up"].data.imag)
    spectrum = result.spectral_function(Square(0.25), 0.57)["up"]
    assert spectrum.A.sum() * np.diff(spectrum.w[:2]) == pytest.approx(1, abs=0.02)


def test_pairs_restore_every_member():
    pairs = read_pairs(DIRECTORY / "pairs.h5")
    with h5py.File(DIRECTORY / "pairs.h5") as file:
        assert len(pairs) == len(file["ipt_pairs/pairs"]) > 0
        for index, pair in enumerate(pairs):
            raw = file[f"ipt_pairs/pairs/{index}"]
            assert (pair.u, pair.density) == (raw["U"][()], raw["density"][()])
            assert pair.w[0] == pytest.approx(raw["Sigma_w/mesh/min"][()])
            assert pair.w[-1] == pytest.approx(raw["Sigma_w/mesh/max"][()])
            assert_equals_raw(pair.sigma_w.reshape(-1, 1, 1), raw["Sigma_w/data"])
            sigma_iw = read_complex(raw["Sigma_iw/data"]).ravel()
            assert np.array_equal(pair.sigma_iw, sigma_iw[len(sigma_iw) // 2 :])


def test_database_restores_every_record_with_current_quasiparticle_weight():
    database = Database(DIRECTORY / "database.h5")
    assert len(database) == EXPECTED["database"]["record_count"]
    density_sum = sum(result.problem.density for result in database)
    assert density_sum == pytest.approx(EXPECTED["database"]["requested_density_sum"])
    with h5py.File(DIRECTORY / "database.h5") as file:
        raw = file["records"]
        for name, column in raw.items():
            if isinstance(column, h5py.Dataset) and name != "Z":
                assert_equals_raw(database.column(name), column)
        for index, result in enumerate(database):
            start, stop = raw["sigma/spans"][index]
            constant, *poles = raw["sigma/values"][start:stop]
            energies, weights = np.reshape(poles, (2, -1))
            sigma_iw0 = constant + np.sum(weights / (0.1j * np.pi - energies))
            assert result.sigma_iw[0] == pytest.approx(sigma_iw0)
            expected_z = pytest.approx(1 / (1 - sigma_iw0.imag * 10 / np.pi))
            assert result.quasiparticle_weight == expected_z
            assert database.column("Z")[index] == expected_z
            for name in "mu", "density", "converged", "coexisting", "error_estimate", "rate":
                assert getattr(result, name) == pytest.approx(raw[name][index])
            assert (result.phase, result.solution.method) == ("metal", "ed")
            assert result.solution.density_matrix.trace() == pytest.approx(1)
            assert len(result.solution.bath[0].energies) == 4
            assert len(result.residuals) == np.diff(raw["residuals/spans"][index])


def test_database_resumes_without_solving_again(tmp_path):
    path = Path(shutil.copyfile(DIRECTORY / "database.h5", tmp_path / "database.h5"))
    problems = grid_problems(
        Square(t=0.25), beta=10, U=np.linspace(0.2, 2, 10), density=[0.7, 0.8, 0.9, 1]
    )
    build_database(path, problems, method=ED(n_bath=4), workers=1)
    assert path.read_bytes() == (DIRECTORY / "database.h5").read_bytes()


@pytest.mark.parametrize("name", ["impurity_model", "lattice_model", "database"])
def test_every_entry_of_a_model_file_is_read(name):
    with h5py.File(DIRECTORY / f"{name}.h5") as file:
        assert_equals_raw(load_model(DIRECTORY / f"{name}.h5"), file)


def test_impurity_model_predicts_expected_self_energy():
    solver = Solver(10, SPINS, 100, 401, method="learned", model=DIRECTORY / "impurity_model.h5")
    solver.G0_iw << inverse(iOmega_n + 0.8 - 0.25 * SemiCircular(1))
    solver.solve(h_int=1.5 * HUBBARD)
    expected = complex(*EXPECTED["impurity_model"]["Sigma_iw0"])
    assert solver.Sigma_iw["up"](0)[0, 0] == pytest.approx(expected, abs=1e-6)


def test_lattice_model_predicts_expected_self_energy():
    solver = LatticeSolver(10, SPINS, method="learned", model=DIRECTORY / "lattice_model.h5")
    solver.solve(h_int=1.1 * HUBBARD, lattice=Square(0.25), density=0.85)
    expected = complex(*EXPECTED["lattice_model"]["Sigma_iw0"])
    assert solver.Sigma_iw["up"](0)[0, 0] == pytest.approx(expected, abs=1e-6)
