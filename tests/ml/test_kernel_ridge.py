from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn import kernel_ridge
from sklearn.gaussian_process.kernels import Matern

from triqs_mldmft.errors import InputError
from triqs_mldmft.ml.kernel_ridge import Kernel, KernelRidge, predict_held_out
from triqs_mldmft.ml.tuning import compute_negative_evidence, cross_validate, maximise_evidence
from triqs_mldmft.util.storage import load_model, save_model

X, NEW_X = np.random.default_rng(0).uniform(-1, 1, (2, 80, 3))
SIGNS = {"feature_signs": np.array([-1.0, 1, 1]), "target_signs": np.array([1.0, -1])}


def compute_targets(x):
    """Return two targets, even and odd in the first feature and independent of the last."""
    return np.c_[np.cos(2 * x[:, 0]) + x[:, 1], np.sin(x[:, 0]) * np.exp(x[:, 1])]


@pytest.mark.parametrize(
    ("name", "reference_kernel"),
    [
        ("laplacian", "laplacian"),
        ("matern32", Matern(2 * 3**0.5, nu=1.5)),
        ("matern52", Matern(2 * 5**0.5, nu=2.5)),
    ],
)
def test_stored_model_matches_scikit_learn(name, reference_kernel, tmp_path):
    y = compute_targets(X)
    fitted = KernelRidge.fit(Kernel(name, np.full(3, 2.0), 1e-4), X, y)
    save_model(tmp_path / "m.h5", "test", {"m": fitted.to_stored()})
    model = KernelRidge.from_stored(load_model(tmp_path / "m.h5")["m"])
    expected = (
        kernel_ridge.KernelRidge(1e-4, kernel=reference_kernel, gamma=0.5)
        .fit(X, y - y.mean(0))
        .predict(NEW_X)
    )
    np.testing.assert_allclose(model(NEW_X), expected + y.mean(0), atol=1e-8)


def test_symmetry_equals_mirrored_examples():
    both = np.vstack([X, X * SIGNS["feature_signs"]])
    plain = KernelRidge.fit(Kernel("matern52", np.ones(3), 1e-5), both, compute_targets(both))
    symmetric = KernelRidge.fit(
        Kernel("matern52", np.ones(3), 1e-5, **SIGNS), X, compute_targets(X)
    )
    np.testing.assert_allclose(symmetric(NEW_X), plain(NEW_X), atol=1e-8)
    assert symmetric(np.array([[0, 0.3, 0.2]]))[0, 1] == 0


def test_held_out_equals_refitting():
    kernel = Kernel("matern52", np.ones(3), 1e-5, SIGNS["feature_signs"], np.array([-1.0]))
    groups = np.arange(len(X)) % 4
    y = compute_targets(X)[:, 1:]
    refit = KernelRidge.fit(kernel, X[groups != 1], y[groups != 1])
    np.testing.assert_allclose(
        predict_held_out(kernel, X, y, groups)[groups == 1], refit(X[groups == 1]), atol=1e-8
    )


@pytest.mark.parametrize("name", ["matern32", "matern52"])
def test_gradient_of_the_evidence(name):
    def compute_evidence(logs):
        return compute_negative_evidence(
            Kernel(name, np.exp(logs[:3]), np.exp(logs[3]), **SIGNS), X, compute_targets(X)
        )

    logs = np.array([0.1, -0.3, 0.5, -5])
    np.testing.assert_allclose(
        compute_evidence(logs)[1],
        approx_fprime(logs, lambda v: compute_evidence(v)[0], 1e-6),
        atol=1e-4,
    )


def test_tuning_lowers_the_error_on_new_points():
    def compute_error(kernel):
        return np.abs(
            KernelRidge.fit(kernel, X, compute_targets(X))(NEW_X) - compute_targets(NEW_X)
        ).mean()

    start = Kernel("matern52", np.full(3, 0.2), 1e-3)
    tuned = maximise_evidence(start, X, compute_targets(X))
    searched = cross_validate(start, X, compute_targets(X))
    assert tuned.widths[2] > 10 * tuned.widths[0]
    assert compute_error(tuned) < compute_error(searched) < compute_error(start) / 3


def test_invalid_input_is_refused():
    kernel = Kernel("laplacian", np.ones(3), 1e-3)
    with pytest.raises(InputError, match="matern52"):
        replace(kernel, name="cubic")
    with pytest.raises(InputError, match="NaN"):
        KernelRidge.fit(kernel, X, compute_targets(X) * np.nan)
    with pytest.raises(InputError, match="100000 examples"):
        KernelRidge.fit(kernel, np.zeros((10**5, 3)), np.zeros((10**5, 1)))
