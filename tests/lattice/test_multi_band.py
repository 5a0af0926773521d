"""The k sum of several bands, against closed formulas and plain sums."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from triqs_mldmft import Cubic, MultiBand, Square
from triqs_mldmft.errors import InputError
from triqs_mldmft.lattice import multi_band


def make_copies(dimension, hoppings):
    steps = np.r_[np.eye(dimension), -np.eye(dimension)]
    return MultiBand(steps, [-np.diag(hoppings)] * len(steps))


def draw_matrices(rng, shape, is_complex):
    return rng.normal(size=shape) + is_complex * 1j * rng.normal(size=shape)


def evaluate_chain(z):
    return 1 / (np.sqrt(z - 2) * np.sqrt(z + 2))


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 1000), st.integers(1, 4), st.booleans(), st.booleans())
def test_local_green_matches_plain_k_sum(seed, size, complex_hoppings, complex_sigma):
    rng = np.random.default_rng(seed)
    steps = np.array([[0, 0], [1, 0], [0, 1], [2, -1]])
    hoppings = 0.1 * draw_matrices(rng, (4, size, size), complex_hoppings)
    steps = np.r_[steps, -steps]
    hoppings = np.r_[hoppings, hoppings.conj().transpose(0, 2, 1)]
    amplitudes = draw_matrices(rng, (size, size), complex_sigma)
    z = rng.normal(size=3) + 1j * np.array([0.5, 2, 50])
    zeta = np.multiply.outer(z, np.eye(size))
    zeta -= np.multiply.outer(0.1 / (z - 0.3), amplitudes @ amplitudes.conj().T)

    k = 2 * np.pi * (np.indices((61, 61)).reshape(2, -1).T + 0.3) / 61
    hamiltonians = np.tensordot(np.exp(1j * k @ steps.T), hoppings, 1)
    expected = np.linalg.inv(zeta[:, None] - hamiltonians).mean(axis=1)
    lattice = MultiBand(steps, hoppings)
    assert lattice.compute_hamiltonian(k) == pytest.approx(hamiltonians)
    assert lattice.compute_local_green(zeta) == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize("tolerance", [1e-2, 1e-5])
@pytest.mark.parametrize(("dimension", "exact"), [(1, evaluate_chain), (2, Square()), (3, Cubic())])
def test_k_mesh_meets_tolerance_and_estimate_covers_error(dimension, exact, tolerance):
    lattice = make_copies(dimension, [1, 1])
    z = np.linspace(0, 8, 9) + 0.4j
    zeta = np.multiply.outer(z, np.eye(2))
    error = np.abs(lattice.compute_local_green(zeta, tolerance)[:, 1, 1] - exact(z)).max()
    assert error < 2 * tolerance * np.abs(exact(z)).max()
    assert error < lattice.estimate_error(zeta, tolerance)


def test_estimate_shows_error_at_limit_of_mesh_size(monkeypatch):
    monkeypatch.setattr(multi_band, "MAX_K_POINTS", 20**3)
    lattice = make_copies(3, [1, 1])
    zeta = np.multiply.outer([0.7 + 0.1j], np.eye(2))
    error = abs(lattice.compute_local_green(zeta)[0, 0, 0] - Cubic()(0.7 + 0.1j))
    assert 1e-3 < error < lattice.estimate_error(zeta)


def test_k_mesh_keeps_cubic_symmetry():
    steps = np.r_[np.eye(3), -np.eye(3)]
    lattice = MultiBand(steps, [np.diag(0.2 * np.abs(step) - 0.25) for step in steps])
    green = lattice.compute_local_green((0.3 + 0.05j) * np.eye(3), 1e-1)
    assert green == pytest.approx(green[0, 0] * np.eye(3), abs=1e-13)


def test_moments_and_band_edges_of_copies_are_those_of_one_band():
    lattice = make_copies(3, [0.3] * 3)
    expected = Cubic(0.3)
    assert (lattice.mean, lattice.D, *lattice.band) == pytest.approx(
        (0, expected.D, *expected.band)
    )


@pytest.mark.parametrize(
    ("displacements", "hoppings", "message"),
    [
        ([[1], [-1]], [[[0, 1], [0, 0]]] * 2, r"not hermitian: that of R = \[-1\]"),
        ([[1], [-1]], np.ones((2, 2, 3)), "shape"),
        ([[0]], [np.eye(2)], "not all zero"),
        ([[0.5], [-0.5]], [np.eye(2)] * 2, "integers"),
        ([[1], [-1]], np.ones((2, 33, 33)), "up to 32"),
        ([[40] * 3, [-40] * 3], np.ones((2, 10, 10)), "the limit is 20000000"),
    ],
)
def test_invalid_hoppings_raise(displacements, hoppings, message):
    with pytest.raises(InputError, match=message):
        MultiBand(displacements, hoppings)
