"""Listing and opening archives."""

import os

import h5py
import pytest

from archive_cases import make_sigma
from triqs_mldmft import Continuation
from triqs_mldmft.errors import InputError
from triqs_mldmft.io.archive_writing import write_entries
from triqs_mldmft.io.archives import Entry, list_entries


def test_entries_are_in_numerical_order_and_cyclic_links_end(tmp_path):
    path = tmp_path / "run.h5"
    write_entries(path, {"run/Sigma-10": make_sigma(), "run/Sigma-9": make_sigma(), "mu": 1.0})
    with h5py.File(path, "a") as file:
        file["run/self"] = file["run"]
        file["run/dangling"] = h5py.SoftLink("/missing")
    assert list_entries(path) == [
        Entry("mu", ""),
        Entry("run/Sigma-9", "BlockGf", "Matsubara"),
        Entry("run/Sigma-10", "BlockGf", "Matsubara"),
        Entry("run/self", ""),
    ]


def test_each_unreadable_file_gets_its_cause(tmp_path):
    path = tmp_path / "run.h5"

    def assert_refused(message, source=path):
        with pytest.raises(InputError, match=message):
            Continuation().run(source)

    assert_refused("does not exist")
    assert_refused("is a directory", tmp_path)
    path.write_text("w Re Im")
    assert_refused("no HDF5 file")
    with h5py.File(path, "w") as file:
        file["x"] = 1
    assert_refused("no TRIQS objects")
    write_entries(path, {"chi": make_sigma()})
    assert_refused(r"no Matsubara self-energies.*'chi \(Matsubara axis\)'")
    os.truncate(path, path.stat().st_size // 2)
    assert_refused("truncated")
