"""Model files and atomic writes."""

import h5py
import numpy as np
import pytest

from triqs_mldmft.errors import InputError
from triqs_mldmft.util.storage import (
    SHIPPED_MODEL_DIRECTORY,
    load_model,
    make_cached_loader,
    save_model,
    write_atomically,
)


def test_tree_round_trip_and_modified_file_is_reloaded(tmp_path):
    path = tmp_path / "model.h5"
    load = make_cached_loader("impurity")(dict)
    save_model(path, "impurity", {"a": {"text": "é", "x": np.arange(3)}, "n": 2})
    assert load(path)["a"]["text"] == "é"
    assert load(path)["a"]["x"].tolist() == [0, 1, 2]
    save_model(path, "impurity", {"n": 3})
    assert load(path)["n"] == 3


def test_a_failed_write_loses_nothing(tmp_path):
    (path := tmp_path / "file").write_text("old")

    def write_and_raise():
        with write_atomically(path) as temporary:
            temporary.write_text("new")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_and_raise()
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_a_model_never_replaces_another_kind_of_file(tmp_path):
    with h5py.File(path := tmp_path / "results.h5", "w") as file:
        file["results"] = 1
    with pytest.raises(InputError, match="exists, and is no lattice file"):
        save_model(path, "lattice", {})
    with pytest.raises(InputError, match="no triqs_mldmft model"):
        load_model(path)


def test_invalid_model_files_raise_input_error(tmp_path):
    with pytest.raises(InputError, match="no model file"):
        load_model(tmp_path / "missing.h5")
    with pytest.raises(InputError, match="of kind 'impurity'"):
        load_model(SHIPPED_MODEL_DIRECTORY / "impurity.h5", "lattice")
    (tmp_path / "truncated.h5").write_bytes(
        (SHIPPED_MODEL_DIRECTORY / "impurity.h5").read_bytes()[:5000]
    )
    with pytest.raises(InputError, match="Cannot read"):
        load_model(tmp_path / "truncated.h5")
    save_model(tmp_path / "later.h5", "impurity", {"format_version": 99})
    with pytest.raises(InputError, match="upgrade"):
        load_model(tmp_path / "later.h5")


@pytest.mark.parametrize("kind", ["impurity", "lattice", "continuation"])
def test_a_shipped_model_is_small_and_records_its_origin(kind):
    assert (SHIPPED_MODEL_DIRECTORY / f"{kind}.h5").stat().st_size < 10**7
    assert {"recipe", "domain", "seed", "data_hash", "validation"} <= load_model(
        SHIPPED_MODEL_DIRECTORY / f"{kind}.h5", kind
    ).keys()
