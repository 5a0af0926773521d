"""What a user adds inside the group of records survives the addition of a point."""

import shutil
from pathlib import Path

import h5py
import pytest

from triqs_mldmft import Database
from triqs_mldmft.database.storage import open_writer
from triqs_mldmft.errors import InputError

STORED_DATABASE = Path(__file__).parents[1] / "data" / "stored" / "d17fe42" / "database.h5"


@pytest.fixture
def path(tmp_path):
    return shutil.copyfile(STORED_DATABASE, tmp_path / "database.h5")


def add_point(path):
    with open_writer(path) as writer:
        writer.add_records([Database(path).records[0] | {"key": 1}])


def test_attributes_of_records_and_columns_are_preserved(path):
    names = ["records", "records/U", "records/sigma/values"]
    with h5py.File(path, "a") as file:
        for name in names:
            file[name].attrs["note"] = name
    add_point(path)
    assert len(Database(path)) == len(Database(STORED_DATABASE)) + 1
    with h5py.File(path) as file:
        assert [file[name].attrs["note"] for name in names] == names


def test_unknown_entry_inside_a_column_is_never_deleted(path):
    with h5py.File(path, "a") as file:
        file["records/sigma/note"] = 1
    contents = path.read_bytes()
    with pytest.raises(InputError, match="sigma/note"):
        add_point(path)
    assert path.read_bytes() == contents
