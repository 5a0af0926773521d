"""Spectra of lattices with several bands, against one-band functions and direct sums."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import trapezoid
from scipy.optimize import brentq
from scipy.stats import unitary_group

from triqs_mldmft import Continuation, Cubic, MultiBand, Square
from triqs_mldmft.errors import InputError
from triqs_mldmft.numerics.matsubara import compute_frequencies

BETA = 20
W_N = compute_frequencies(BETA, 200)
MESH = (-8, 8, 801)
MU = 0.3
HOPPINGS = np.array([0.25, 0.15])
LEVELS = np.array([0.0, 0.4])
#: A metallic self-energy for each of two orbitals.
SIGMAS = [
    0.2 * (a + 1) + 0.3 / (1j * W_N - 1.5 - a + 0.3j) + 0.3 / (1j * W_N + 2 + 0.3j) for a in (0, 1)
]
DIAGONAL_SIGMA = np.transpose(SIGMAS)[:, :, None] * np.eye(2)
K = np.random.default_rng(0).uniform(-np.pi, np.pi, (5, 2))


def make_uncoupled_lattice(dimension, rotation=None):
    """Two hypercubic bands with `HOPPINGS` and `LEVELS`, optionally in a rotated basis."""
    steps = np.eye(dimension, dtype=int)
    matrices = np.array([np.diag(LEVELS), *[-np.diag(HOPPINGS)] * (2 * dimension)])
    if rotation is not None:
        matrices = rotation @ matrices @ rotation.conj().T
    return MultiBand(np.vstack([0 * steps[0], steps, -steps]), matrices)


def continue_sigma(blocks):
    return Continuation().run((W_N, blocks), mesh=MESH, kind="self_energy")


@pytest.fixture(scope="module")
def result():
    return continue_sigma({"up": DIAGONAL_SIGMA, "down": DIAGONAL_SIGMA})


@pytest.mark.parametrize(("dimension", "make_band"), [(2, Square), (3, Cubic)])
def test_uncoupled_bands_match_one_band_spectra(result, dimension, make_band):
    spectrum = result.spectral_function(make_uncoupled_lattice(dimension), MU, broadening=0.03)[
        "up"
    ]
    assert trapezoid(spectrum.A_total, spectrum.w) == pytest.approx(2, abs=0.02)
    for a in range(2):
        band = make_band(HOPPINGS[a])
        expected = result.spectral_function(band, MU - LEVELS[a], broadening=0.03)["up"]
        assert spectrum.A[:, a] == pytest.approx(expected.A[:, a], abs=0.01 * expected.A.max())
        width, expected_width = ((s.upper - s.lower)[:, a].sum() for s in (spectrum, expected))
        assert width == pytest.approx(expected_width, rel=0.3)


def test_interpolated_green_matches_one_band_function_without_damping():
    """A constant Sigma leaves van Hove singularities, and the mesh is denser than the nodes."""
    sigma = np.zeros((len(W_N), 2, 2)) + 0.1 * np.eye(2)
    result = Continuation().run((W_N, sigma), mesh=(-2, 2, 2001))
    green = result.local_green(make_uncoupled_lattice(2), MU, broadening=0.02).data
    for a in range(2):
        expected = Square(HOPPINGS[a])(result.w + 0.02j + MU - 0.1 - LEVELS[a])
        assert green[:, a, a] == pytest.approx(expected, abs=0.01 * np.abs(expected).max())


@settings(max_examples=5, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000))
def test_complex_hoppings_match_direct_k_sum(result, seed):
    lattice = make_uncoupled_lattice(2, unitary_group.rvs(2, random_state=seed))
    w = np.array([1.1, -0.7, 0.0])
    z = w + 0.2j
    k = 2 * np.pi / 48 * np.indices((48, 48)).reshape(2, -1).T
    phases = np.exp(1j * k @ lattice.displacements.T)
    hamiltonians = np.einsum("kr,rab->kab", phases, lattice.hoppings)
    zeta = (z + MU)[:, None, None] * np.eye(2) - result.sigma(z)["up"]
    expected = -np.linalg.inv(zeta - hamiltonians[:, None]).diagonal(0, 2, 3).imag / np.pi
    options = {"lattice": lattice, "mu": MU, "w": w, "broadening": 0.2}
    assert result.momentum_resolved(k, by_orbital=True, **options)["up"] == pytest.approx(expected)
    assert result.momentum_resolved(k, **options)["up"] == pytest.approx(expected.sum(axis=2))
    assert pytest.approx(expected.mean(0), rel=0.01) == result.spectral_function(**options)["up"].A


def test_block_structures_give_same_spectra(result):
    lattice = make_uncoupled_lattice(2, np.array([[0.8, 0.6], [-0.6, 0.8]]))
    options = {"lattice": lattice, "mu": MU, "w": np.linspace(-2, 2, 9), "broadening": 0.1}
    expected = result.spectral_function(**options)["up"].A
    expected_map = result.momentum_resolved(K, by_orbital=True, **options)["up"]
    split = continue_sigma({f"{s}_{a}": SIGMAS[a] for a in (0, 1) for s in ("up", "down")})
    assert pytest.approx(expected[:, 1], rel=1e-3) == split.spectral_function(**options)["down_1"].A
    split_map = split.momentum_resolved(K, **options)["down_1"]
    assert split_map == pytest.approx(expected_map[..., 1], rel=1e-3)
    joined = continue_sigma(np.kron(np.eye(2), DIAGONAL_SIGMA))
    assert pytest.approx(np.tile(expected, 2), rel=1e-3) == joined.spectral_function(**options).A


def test_one_band_lattice_by_orbital_sums_to_total(result):
    by_orbital = result.momentum_resolved(K, Square(0.25), MU, by_orbital=True)["up"]
    assert by_orbital.sum(axis=2) == pytest.approx(
        result.momentum_resolved(K, Square(0.25), MU)["up"]
    )


def test_bare_bands_have_interacting_filling(result):
    lattice = make_uncoupled_lattice(2)
    iw = 1j * compute_frequencies(BETA, 4000)
    sigma = result.sigma(iw)["up"].diagonal(0, 1, 2).T

    def compute_density(energies):
        """The Matsubara sum over both bands, without a constant."""
        bands = zip(HOPPINGS, energies - LEVELS[:, None], strict=True)
        return sum(Square(t)(values).real.sum() for t, values in bands)

    density = compute_density(iw + MU - sigma)
    free_mu = brentq(lambda mu: compute_density(np.tile(iw + mu, (2, 1))) - density, -2, 2)
    expected = lattice.compute_dispersion(K) - free_mu
    assert result.bare_bands(K, lattice, MU) == pytest.approx(expected, abs=2e-3)


def test_eta_of_uncoupled_bands_matches_one_band(result):
    expected = [result.eta(Square(HOPPINGS[a]), MU - LEVELS[a])["up"][a] for a in range(2)]
    assert result.eta(make_uncoupled_lattice(2), MU)["up"] == pytest.approx(expected, rel=0.05)


def test_mismatched_input_is_refused(result):
    lattice = make_uncoupled_lattice(2)
    with pytest.raises(InputError, match="2 bands, but Sigma has .*dft_tools"):
        continue_sigma({"up": SIGMAS[0], "down": SIGMAS[0]}).spectral_function(lattice, MU)
    with pytest.raises(InputError, match=r"\(n_k, 2\) array"):
        result.momentum_resolved([0.1, 0.2], lattice, MU)
    with pytest.raises(InputError, match="limit of 100000000 points"):
        result.momentum_resolved(np.zeros((10**6, 2)), lattice, MU)
