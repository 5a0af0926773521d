import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from triqs.gf.tools import discretize_bath

from triqs_mldmft import Bethe, fit_bath
from triqs_mldmft.convert import gf
from triqs_mldmft.errors import InputError
from triqs_mldmft.numerics.matsubara import compute_frequencies
from triqs_mldmft.poles import Poles

BETA = 40.0
IW = 1j * compute_frequencies(BETA, 200)
METAL = Bethe()(IW - 0.2) / 4
GAPPED = (Bethe()(IW - 1.6) + Bethe()(IW + 1.6)) / 8


def make_gf(values, beta=BETA):
    return gf.triqs.Gf(
        mesh=gf.make_matsubara_mesh(beta, len(values)),
        data=gf.extend_to_negative_frequencies(
            values[:, None, None] if values.ndim == 1 else values
        ),
    )


def evaluate_bath(energies, hoppings):
    return (np.square(np.ravel(hoppings)) / (IW[:, None] - energies)).sum(axis=1)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 4))
def test_a_discrete_bath_is_recovered(seed, n):
    rng = np.random.default_rng(seed)
    energies = np.sort(rng.permutation([-2, -0.7, -0.1, 0.3, 1.2])[:n])
    hoppings = rng.uniform(0.1, 0.6, n)
    bath = fit_bath(make_gf(evaluate_bath(energies, hoppings)), n)
    assert np.r_[bath.energies, bath.hoppings] == pytest.approx(np.r_[energies, hoppings], abs=1e-5)


@pytest.mark.filterwarnings("ignore:scipy.optimize:DeprecationWarning")  # from discretize_bath
@pytest.mark.parametrize("values", [METAL, GAPPED], ids=["metal", "gapped"])
def test_the_residual_is_the_papers_distance_and_no_larger_than_triqss(values):
    ours = fit_bath(make_gf(values), 3, power=0)
    assert ours.residual == pytest.approx(
        np.mean(np.abs(evaluate_bath(ours.energies, ours.hoppings) - values) ** 2)
    )
    hoppings, energies, _ = discretize_bath(make_gf(values), 3, eps0=2.0, V0=0.3, tol=1e-10)
    assert ours.residual <= 1.0001 * np.mean(
        np.abs(evaluate_bath(energies, hoppings) - values) ** 2
    )


@pytest.mark.parametrize("n_bath", [4, 5])
def test_a_symmetric_bath_stays_symmetric_and_the_fit_is_deterministic(n_bath):
    first, second = (fit_bath(make_gf(Bethe()(IW) / 4), n_bath) for _ in range(2))
    assert first.energies == pytest.approx(-first.energies[::-1], abs=1e-14)
    assert first.hoppings == pytest.approx(first.hoppings[::-1], abs=1e-14)
    assert np.array_equal(first.energies, second.energies)


def test_noise_is_averaged_and_a_warm_start_reaches_the_same_residual():
    noisy = METAL + 1e-3 * np.random.default_rng(0).normal(size=400).view(complex)
    bath = fit_bath(make_gf(noisy), 5)
    assert np.abs(evaluate_bath(bath.energies, bath.hoppings) - METAL).max() < 3e-3
    assert fit_bath(make_gf(noisy), 5, guess=fit_bath(make_gf(METAL), 5)).residual == pytest.approx(
        bath.residual, rel=0.05
    )


def test_the_energy_unit_does_not_matter():
    bath = fit_bath(make_gf(METAL), 4)
    scaled = fit_bath(make_gf(1e3 * METAL, BETA / 1e3), 4)
    assert scaled.energies == pytest.approx(1e3 * bath.energies, rel=1e-4)


@pytest.mark.parametrize(
    ("values", "n_bath", "message"),
    [(-METAL, 5, "sign"), (METAL * np.nan, 5, "NaN"), (METAL, 0, "n_bath")],
)
def test_invalid_input_is_refused(values, n_bath, message):
    with pytest.raises(InputError, match=message):
        fit_bath(make_gf(values), n_bath)


def evaluate_matrix_bath(energies, hoppings):
    return Poles(np.zeros((len(hoppings),) * 2), energies, hoppings)(IW)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 3), st.booleans())
def test_a_discrete_matrix_bath_is_recovered(seed, size, is_complex):
    rng = np.random.default_rng(seed)
    energies = np.array([-1.5, -0.4, 0.2, 0.9])
    hoppings = 0.4 * rng.normal(size=(size, 4, 2)) @ [1, 1j if is_complex else 0]
    values = evaluate_matrix_bath(energies, hoppings)
    bath = fit_bath(make_gf(values), 4)
    assert np.iscomplexobj(bath.hoppings) == is_complex
    assert bath.energies == pytest.approx(energies, abs=1e-6)
    assert evaluate_matrix_bath(bath.energies, bath.hoppings) == pytest.approx(values, abs=1e-7)


def test_a_matrix_fit_is_no_worse_than_scalar_fits_in_the_eigenbasis():
    rotation = np.array([[0.8, 0.6j], [0.6j, 0.8]])
    values = np.einsum("ak,kn,bk->nab", rotation, [METAL, GAPPED], rotation.conj())
    scalar_residual = sum(fit_bath(make_gf(part), 4).residual for part in (METAL, GAPPED))
    assert fit_bath(make_gf(values), 8).residual <= 1.001 * scalar_residual
