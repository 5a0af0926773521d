import numpy as np
import pytest
from scipy.special import expit

from triqs_mldmft.ml.dense import absorb_standardisation, apply_dense, apply_silu

RNG = np.random.default_rng(0)
WEIGHTS = {"kernel": RNG.normal(size=(3, 5)), "bias": RNG.normal(size=5)}
X = RNG.normal(size=(2, 4, 3))


def test_dense_layer_contracts_last_axis_with_optional_bias():
    product = np.einsum("abi,ij->abj", X, WEIGHTS["kernel"])
    assert apply_dense({"kernel": WEIGHTS["kernel"]}, X) == pytest.approx(product)
    assert apply_dense(WEIGHTS, X) == pytest.approx(product + WEIGHTS["bias"])


def test_silu_keeps_single_precision_and_does_not_overflow():
    x = np.array([-1e30, -200, -1, 0, 0.3, 200], np.float32)
    assert apply_silu(x).dtype == np.float32
    assert apply_silu(x) == pytest.approx(x * expit(x), abs=1e-6)


def test_absorbed_standardisation_gives_same_outputs():
    mean = np.array([1.0, -2, 0.5])
    scale = np.array([0.3, 2, 5])
    absorbed = absorb_standardisation(WEIGHTS, mean, scale)
    expected = apply_dense(WEIGHTS, (X - mean) / scale)
    assert apply_dense(absorbed, X) == pytest.approx(expected, abs=1e-5)
