"""The training code, at a small size, and the models of an earlier version."""

from dataclasses import replace

import numpy as np
import pytest

from spectral_cases import Case
from triqs_mldmft import Continuation
from triqs_mldmft.continuation.grid import FINE_GRID
from triqs_mldmft.continuation.training import examples, pretraining
from triqs_mldmft.continuation.training.scoring import POINTS
from triqs_mldmft.util import storage

CASE = Case.load_nrg("nrg_U3_n0.9_b50")
SHIPPED_MODEL = storage.SHIPPED_MODEL_DIRECTORY / "continuation.h5"


@pytest.mark.parametrize("is_green", [False, True])
def test_simulated_noise_has_the_declared_size(is_green):
    rng = np.random.default_rng(0)
    ratios = []
    for _ in range(40):
        (spectrum,) = pretraining.FAMILIES["peaks"].draw_spectra(rng)
        measurement = examples.simulate_measurement(rng, spectrum, 1e-4, is_green=is_green)
        data = measurement.data
        exact = (
            measurement.constant + FINE_GRID.compute_kernel(1j * data.y[0]) @ measurement.weights
        )
        ratios.append(np.abs(data.values[0] - exact)[:6] ** 2 / data.covariance[0].diagonal()[:6])
    assert np.median(ratios) == pytest.approx(2 * np.log(2), rel=0.4)  # that of a complex Gaussian


def test_model_without_a_network_for_g_uses_the_shipped_one(tmp_path):
    """Version 0.1.0 wrote such files."""
    tree = storage.load_model(SHIPPED_MODEL)
    del tree["green_parameters"]
    storage.save_model(tmp_path / "model.h5", "continuation", tree)
    source = CASE.w_n, CASE.measure_green(1e-4)
    found, expected = (
        Continuation(model=model).run(source, kind="green").green(POINTS)
        for model in (tmp_path / "model.h5", None)
    )
    assert np.array_equal(found, expected)


@pytest.mark.slow
def test_build_runs_at_a_small_size(tmp_path, monkeypatch):
    pytest.importorskip("tensorflow")
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    families = {name: replace(each, draw_count=1) for name, each in pretraining.FAMILIES.items()}
    monkeypatch.setattr(pretraining, "FAMILIES", families)
    monkeypatch.setattr(pretraining, "VALIDATION_FAMILY", families["ipt"])
    size = pretraining.TrainingSize(60, (1, 1), (10, 10), 16, learning_rate=1e-4)
    pretraining.build_model(tmp_path, tmp_path / "model.h5", size, start=SHIPPED_MODEL)
    values, error = CASE.measure_sigma(1e-4)
    found, shipped = (
        Continuation(model=model).run((CASE.w_n, values), error, CASE.moments).sigma(POINTS)
        for model in (tmp_path / "model.h5", None)
    )
    assert not np.array_equal(found, shipped)
    assert CASE.compute_error(found) < 0.2
