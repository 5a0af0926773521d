"""Building, killing, resuming and merging databases."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from h5 import HDFArchive

from mpi_launch import mpirun, needs_mpi
from triqs_mldmft import (
    ED,
    Bethe,
    Cubic,
    Database,
    LatticeProblem,
    Square,
    TightBinding,
    build_database,
    grid_problems,
    merge_databases,
    random_problems,
    solve_dmft,
    train_lattice_model,
)
from triqs_mldmft.database.records import FIELDS, encode_record
from triqs_mldmft.errors import InputError

BUILD_SCRIPT = """
import sys
from triqs_mldmft import Bethe, build_database, random_problems
problems = random_problems(int(sys.argv[2]), Bethe(), beta=(5, 10), U=(0.5, 2), density=(0.7, 0.9))
build_database(sys.argv[1], problems, method="learned", workers=1)
"""


def build_sample(path, count, workers=1):
    problems = random_problems(count, Bethe(), beta=(5, 10), U=(0.5, 2), density=(0.7, 0.9))
    return build_database(path, problems, method="learned", workers=workers)


def assert_same_results(database, expected):
    for result, expected_result in zip(database, expected, strict=True):
        assert result.distance(expected_result) < 1e-12


def count_lines(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def test_record_round_trip_for_every_kind_of_lattice(tmp_path):
    class SquareSubclass(Square):
        pass

    energies = np.linspace(-1, 1, 41)
    lattices = [
        Bethe(),
        SquareSubclass(0.25, -0.05),
        Cubic(0.2, -0.03),
        TightBinding([[1], [-1]], [-0.5, -0.5]),
        (energies, 1.2 + energies),
        lambda z: Bethe(1.3)(z - 0.2),
    ]
    problems = grid_problems(lattices, beta=8, U=1.5, mu=0.4)
    database = build_database(tmp_path / "database.h5", problems, method=ED(n_bath=3), workers=1)
    for problem in problems:
        expected = solve_dmft(problem, ED(n_bath=3), tolerance=1e-6)
        assert min(result.distance(expected) for result in database) < 5e-5
    assert tuple(encode_record(database[0], 0)) == FIELDS
    with HDFArchive(str(database.path), "r") as archive:
        assert archive["records"]["U"].tolist() == [1.5] * len(lattices)


def test_both_branches_are_stored_and_unconverged_point_is_marked(tmp_path):
    problems = [LatticeProblem(Bethe(), 100, 2.45, mu=1.225)]
    options = {"method": "learned", "workers": 1}
    converged = build_database(tmp_path / "a.h5", problems, **options)
    phases = sorted((result.phase, result.coexisting) for result in converged)
    assert phases == [("insulator", True), ("metal", True)]
    unconverged = build_database(tmp_path / "b.h5", problems, max_iterations=2, **options)
    assert unconverged.summary()["not_converged"] == 1
    with pytest.raises(InputError, match="no converged solution"):
        train_lattice_model(unconverged, tmp_path / "model.h5")


@pytest.mark.slow
def test_killed_run_resumes_and_second_writer_is_refused(tmp_path):
    path = tmp_path / "database.h5"
    journal = tmp_path / "database.h5.journal"
    with subprocess.Popen([sys.executable, "-c", BUILD_SCRIPT, path, "60"]) as process:
        while process.poll() is None and count_lines(journal) < 3:
            time.sleep(0.01)
        process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(InputError, match="being written by another run"):
                build_sample(path, 2)
        finally:
            process.kill()
    with journal.open("ab") as file:
        file.write(b'[{"key": 12, "incomplete')
    assert 3 <= len(Database(path)) == count_lines(journal) < 60
    assert_same_results(build_sample(path, 60), build_sample(tmp_path / "uninterrupted.h5", 60))
    assert not journal.exists()


@needs_mpi
@pytest.mark.slow
def test_cores_and_ranks_give_the_same_database(tmp_path):
    serial = build_sample(tmp_path / "serial.h5", 6)
    assert_same_results(build_sample(tmp_path / "cores.h5", 6, workers=2), serial)
    script = tmp_path / "build.py"
    script.write_text(BUILD_SCRIPT)
    for name, launcher in ("ranks.h5", []), ("futures.h5", ["-m", "mpi4py.futures"]):
        process = mpirun(2, sys.executable, *launcher, script, tmp_path / name, 6)
        assert process.returncode == 0, process.stderr
        assert "6/6" in process.stderr
        assert_same_results(Database(tmp_path / name), serial)


def test_merging_keeps_each_point_once(tmp_path):
    small = build_sample(tmp_path / "small.h5", 2)
    large = build_sample(tmp_path / "large.h5", 4)
    (tmp_path / "merged.h5").touch()  # as mktemp leaves it
    assert_same_results(merge_databases(tmp_path / "merged.h5", small.path, large.path), large)


def test_other_archive_is_refused_and_unchanged(tmp_path):
    path = tmp_path / "run.h5"
    with HDFArchive(str(path), "w") as archive:
        archive["x"] = 1
    del archive
    contents = path.read_bytes()
    with pytest.raises(InputError, match="no triqs_mldmft database"):
        build_sample(path, 1)
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, contents)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"count": 10**7}, "from 1 to 1000000, got 10000000"),
        ({"beta": (0, 10)}, r"beta must be positive, got \(0, 10\)"),
        ({"U": (1, 2, 3)}, "U must be a number or a pair"),
        ({"density": 1}, "exactly one of mu and density"),
    ],
)
def test_invalid_sample_is_refused(arguments, message):
    defaults = {"count": 2, "lattices": Bethe(), "beta": 10, "U": 1, "mu": 0}
    with pytest.raises(InputError, match=message):
        random_problems(**defaults | arguments)
