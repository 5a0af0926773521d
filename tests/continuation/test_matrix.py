"""Matrix-valued self-energies and Green's functions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import trapezoid

from spectral_cases import Case, MatrixCase, draw_complex_noise, load_nrg_cases, make_gf
from triqs_mldmft import Continuation
from triqs_mldmft.continuation.matrix.basis import find_basis
from triqs_mldmft.continuation.matrix.block import MAX_BLOCK_SIZE
from triqs_mldmft.continuation.training.scoring import POINTS
from triqs_mldmft.errors import UnsupportedError
from triqs_mldmft.numerics.matsubara import compute_frequencies

NRG_CASES = load_nrg_cases()


def compute_spectrum_eigenvalues(values):
    return np.linalg.eigvalsh((values.conj().swapaxes(-1, -2) - values) / (2j * np.pi))


@pytest.mark.parametrize(("size", "is_complex"), [(2, False), (3, True)])
def test_self_energy_is_accurate_and_keeps_every_element(size, is_complex):
    rng = np.random.default_rng(0)
    case = MatrixCase.draw(rng, NRG_CASES, size, is_complex)
    _, sigma, error = case.measure(1e-4, rng)
    result = Continuation().run((case.w_n, sigma), error, case.moments)
    assert case.compute_error(result.sigma(POINTS)) < 0.12
    deviations = np.abs(result.sigma(1j * case.w_n[:40]) - case.sigma_iw[:40]) / error[:40]
    assert np.sqrt(np.mean(deviations**2)) < 1.2
    assert result.sigma(1e7j)[0] == pytest.approx(case.level, abs=2e-3)
    assert compute_spectrum_eigenvalues(result.Sigma_w.data).min() > -1e-10
    lower, upper = (edge.data for edge in result.Sigma_w_band)
    assert (upper - lower)[:, 0, 1].real.max() > 0.01


def test_green_function_is_accurate_and_normalised():
    rng = np.random.default_rng(1)
    case = MatrixCase.draw(rng, NRG_CASES, 2, is_complex=True)
    result = Continuation().run((case.w_n, case.measure(1e-4, rng)[0]), kind="green")
    assert case.compute_green_error(result.green(POINTS)) < 0.12
    assert 1e6j * result.green(1e6j)[0] == pytest.approx(np.eye(2), abs=1e-3)


@pytest.mark.filterwarnings("ignore:The data are too noisy")
@settings(max_examples=4, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([0, 1e-5, 1e-3]))
def test_any_sum_of_poles_gives_a_causal_matrix_through_the_data(seed, is_complex, noise):
    rng = np.random.default_rng(seed)
    vectors = draw_complex_noise(rng, (2, 4)) / 3
    vectors = vectors if is_complex else vectors.real
    w_n = compute_frequencies(rng.uniform(10, 50), 300)
    poles = 1 / (1j * w_n[:, None, None] - rng.uniform(-2, 2, 4))
    exact = (vectors * poles) @ vectors.conj().T + np.array([[1, 0.3], [0.3, -0.5]])
    result = Continuation().run((w_n, exact + noise * draw_complex_noise(rng, exact.shape)))
    assert compute_spectrum_eigenvalues(result.sigma(POINTS)).min() > -1e-10
    assert result.sigma(1j * w_n[:20]) == pytest.approx(exact[:20], abs=2e-3 + 5 * noise)


def test_rotation_reduces_a_matrix_to_its_orbitals():
    first, second = (Case.load_nrg(name) for name in ("nrg_U3_n0.9_b50", "nrg_U2_b50"))
    columns = [case.measure_sigma(1e-4)[0] for case in (first, second)]
    diagonal = np.stack(columns, axis=1)[:, :, None] * np.eye(2)
    rotation = np.array([[0.6, 0.8], [-0.8, 0.6]])
    z = np.array([0.3 + 0.1j, -1 + 0.2j])
    expected = rotation @ Continuation().run((first.w_n, diagonal)).sigma(z) @ rotation.T
    result = Continuation().run((first.w_n, rotation @ diagonal @ rotation.T))
    assert result.sigma(z) == pytest.approx(expected, rel=0.02)
    assert sorted(result.Z) == pytest.approx(sorted([first.z, second.z]), rel=0.1)


def test_noise_alone_is_rarely_taken_for_an_off_diagonal_element():
    case = Case.load_nrg("nrg_U2_b50")
    rng = np.random.default_rng(0)
    error = 1e-3 / np.abs(case.green_iw[:72, None, None]) ** 2
    kept_count = 0
    for _ in range(20):
        noise = error * draw_complex_noise(rng, (72, 3, 3))
        basis = find_basis(case.beta, case.sigma_iw[:72, None, None] * np.eye(3) + noise, None)
        kept_count += basis.is_diagonal and np.array_equal(basis.rotation, np.eye(3))
    assert kept_count >= 17


@pytest.mark.filterwarnings("ignore:The data are too noisy")
@pytest.mark.parametrize("seed", range(3))
def test_static_off_diagonal_element_survives_noise_that_hides_the_weight(seed):
    w_n = compute_frequencies(6, 60)
    z = 1j * w_n[:, None, None]
    exact = np.array([[0.8, -0.2], [-0.2, 0.8]]) + (0.2 / (z - 3.5) + 0.15 / (z + 4.5)) * np.eye(2)
    noise = 0.004 * (1 + z.imag**2) * draw_complex_noise(np.random.default_rng(seed), exact.shape)
    result = Continuation().run((w_n, exact + noise))
    assert result.sigma(1j)[0, 0, 1] == pytest.approx(-0.2, abs=0.02)
    weights = [
        trapezoid(-edge.data[:, 0, 0].imag / np.pi, result.w) for edge in result.Sigma_w_band
    ]
    assert weights[1] < 0.35 < weights[0]


def test_static_matrix_is_unchanged():
    """As a Hartree-Fock solver stores it."""
    for matrix in np.eye(3) * 1.3, np.array([[1.3, 0.2], [0.2, -1]]), np.array([[1, 1j], [-1j, 0]]):
        result = Continuation().run(make_gf(np.tile(matrix + 0j, (200, 1, 1)), 50))
        assert result.sigma([0.5 + 0.1j])[0] == pytest.approx(matrix)


def test_block_above_the_size_limit_is_refused():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(MAX_BLOCK_SIZE + 1, 40))
    w_n = compute_frequencies(10, 30)
    sigma = (vectors / (1j * w_n[:, None, None] - rng.normal(size=40))) @ vectors.T
    with pytest.raises(
        UnsupportedError, match=f"limit for a matrix continuation is {MAX_BLOCK_SIZE}"
    ):
        Continuation().run((w_n, sigma))
