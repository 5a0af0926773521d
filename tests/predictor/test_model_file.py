"""The keys of a lattice model's file are independent of the names in the code."""

from pathlib import Path

import h5py
import numpy as np

from triqs_mldmft.predictor.model import load_lattice_model

RELEASED_MODEL = Path(__file__).parents[1] / "data/stored/d17fe42/lattice_model.h5"


def read_datasets(path):
    datasets = {}

    def add_dataset(name, item):
        if isinstance(item, h5py.Dataset):
            datasets[name] = item[()]

    with h5py.File(path, "r") as file:
        file.visititems(add_dataset)
    return datasets


def test_released_model_is_written_back_with_same_keys_and_values(tmp_path):
    load_lattice_model(RELEASED_MODEL).save(tmp_path / "model.h5")
    np.testing.assert_equal(read_datasets(tmp_path / "model.h5"), read_datasets(RELEASED_MODEL))
