"""Adding entries to a TRIQS archive. tests/util/test_write_path.py covers system failures."""

import h5py
import numpy as np
import pytest
from h5 import HDFArchive
from triqs.operators import n

from solver_cases import compute_max_difference, make_bethe_solver
from triqs_mldmft.errors import InputError
from triqs_mldmft.io.archive_writing import write_entries


@pytest.fixture
def path(tmp_path):
    write_entries(tmp_path / "run.h5", {"group/x": 1})
    return tmp_path / "run.h5"


def test_triqs_reads_every_type_and_can_add_to_the_archive(path):
    g0_iw = make_bethe_solver(n_iw=50).G0_iw
    values = {"z": 1j, "array": np.array([1j, 2]), "text": "é", "list": [1, "a"], "h": n("up", 0)}
    write_entries(path, {"group/G0_iw": g0_iw} | values)
    with HDFArchive(str(path), "a") as archive:
        archive["later"] = 2
        assert compute_max_difference(archive["group"]["G0_iw"], g0_iw) == 0
        assert archive["group"]["x"] == 1
        for key, value in values.items():
            assert np.all(archive[key] == value), key


def test_existing_entry_is_replaced_only_on_request(path):
    contents = path.read_bytes()
    with pytest.raises(InputError, match="already holds 'group/x'"):
        write_entries(path, {"new": 1, "group/x": 2})
    assert path.read_bytes() == contents
    write_entries(path, {"group/x": 2}, overwrite=True)
    with HDFArchive(str(path), "r") as archive:
        assert archive["group"]["x"] == 2


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("group//y", "empty component"),
        ("/", "empty component"),
        ("group/x/y", "'x' in .* no group"),
    ],
)
def test_invalid_key_is_refused(path, key, message):
    with pytest.raises(InputError, match=message):
        write_entries(path, {key: 1}, overwrite=True)


def test_value_that_cannot_be_stored_changes_nothing_and_does_not_block_later_writes(path):
    contents = path.read_bytes()
    with pytest.raises((SystemError, RuntimeError)) as failure:
        write_entries(path, {"y": 1, "z": {"a": object()}})
    assert path.read_bytes() == contents
    write_entries(path, {"y": 1})
    assert failure.traceback  # still referenced, as in an interactive session


def test_other_file_type_is_not_overwritten(tmp_path):
    path = tmp_path / "sigma.h5"
    path.write_text("w Re Im")
    with pytest.raises(InputError, match="no HDF5 file"):
        write_entries(path, {"x": 1})
    assert path.read_text() == "w Re Im"


def test_reader_is_not_disturbed(path):
    with h5py.File(path, "r") as reader:
        write_entries(path, {"group/x": 2}, overwrite=True)
        assert reader["group/x"][()] == 1
    with h5py.File(path, "r") as reader:
        assert reader["group/x"][()] == 2
