"""Anderson mixing and the stability analysis, on maps with known fixed points and eigenvalues."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from triqs_mldmft.numerics.mixing import AndersonMixer, find_slowest_mode


def iterate_with_mixing(apply_map, x, step_count, trust_radius=np.inf):
    mixer = AndersonMixer(np.ones(len(x)))
    for _ in range(step_count):
        x = mixer.compute_next_iterate(x, apply_map(x), np.full(len(x), trust_radius))
    return x


def make_matrix(seed, eigenvalues):
    """Return a symmetric matrix with these eigenvalues, and its eigenvectors."""
    size = len(eigenvalues)
    vectors = np.linalg.qr(np.random.default_rng(seed).normal(size=(size, size)))[0]
    return (vectors * eigenvalues) @ vectors.T, vectors


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 1000))
def test_slow_linear_map_converges_in_few_steps(seed):
    # Plain iteration would reduce the error by 12 % in these steps.
    matrix, vectors = make_matrix(seed, [0.99, 0.6, -0.8])
    expected = vectors.sum(axis=1) * (1 + 2j)
    x = iterate_with_mixing(lambda x: expected + matrix @ (x - expected), np.zeros(3, complex), 12)
    assert x == pytest.approx(expected, abs=1e-6)


def test_oscillating_map_converges_where_plain_iteration_diverges():
    assert iterate_with_mixing(lambda x: 4 - 3 * x, np.zeros(1, complex), 3) == pytest.approx([1])


@pytest.mark.parametrize("start", [-0.01, 0.01])
def test_unstable_fixed_point_is_not_approached(start):
    # The fixed point 0 has slope 1.1, and the secant method would converge to it.
    x = iterate_with_mixing(lambda x: x + 0.1 * x * (1 - x * x), np.array([start + 0j]), 40, 0.3)
    assert x == pytest.approx([np.sign(start)], abs=1e-6)


def test_iteration_passes_minimum_of_residual_without_fixed_point():
    # Plain iteration needs 300 steps to pass x = 0.
    x = iterate_with_mixing(lambda x: x + (1e-4 + x * x) * (1 - x), np.array([-0.2 + 0j]), 60, 0.1)
    assert x == pytest.approx([1], abs=1e-6)


def test_step_respects_trust_radius_and_history_can_be_reset():
    mixer = AndersonMixer(np.ones(2))
    radius = np.array([0.1, 10])
    x = np.zeros(2, complex)
    for _ in range(2):
        image = 0.9 * x + 1
        x = mixer.compute_next_iterate(x, image, radius)
    assert x - image == pytest.approx([0.1, 0.1])
    mixer.reset_history()
    assert mixer.compute_next_iterate(x, 0.9 * x + 1, radius) == pytest.approx(0.9 * x + 1)


@pytest.mark.parametrize("rate", [0.5, 0.9, 0.99, 1.05])
def test_slowest_mode_matches_eigendecomposition(rate):
    matrix, vectors = make_matrix(0, [rate, 0.2, 0.1, -0.1])
    perturbation = 1j * vectors.sum(axis=1)
    measured, mode = find_slowest_mode(lambda x: matrix @ x, perturbation, np.ones(4))
    assert 1 - measured == pytest.approx(1 - rate, rel=0.1)
    assert abs(mode @ vectors[:, 0]) > 0.98 * np.linalg.norm(mode)
