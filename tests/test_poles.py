"""Pole sums, the quadrature of a Matsubara mesh, and fits of poles to values."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import simpson
from scipy.optimize import least_squares

from triqs_mldmft.lattice import Bethe
from triqs_mldmft.numerics.causal import fit_causal_poles, interpolate_poles, project_on_poles
from triqs_mldmft.numerics.matsubara import (
    compute_frequencies,
    get_quadrature,
    make_legendre_transform,
)
from triqs_mldmft.numerics.pole_fit import fit_poles_levenberg_marquardt
from triqs_mldmft.poles import Poles

seeded = settings(max_examples=20, deadline=None, derandomize=True)
seeds = st.integers(0, 10**6)
betas = st.floats(0.5, 100)


def draw_poles(seed, n=1, count=5):
    rng = np.random.default_rng(seed)
    level = rng.normal(size=(n, n))
    return Poles(level + level.T, rng.normal(size=count), rng.normal(size=(n, count)))


@seeded
@given(seeds, betas)
def test_time_and_legendre_forms_transform_into_the_matsubara_one(seed, beta):
    poles = draw_poles(seed, 2)
    n = np.arange(4)
    iw = 1j * compute_frequencies(beta, 4)
    tau = np.linspace(0, beta, 20001)
    expected = poles(iw) - poles.constant
    from_tau = simpson(
        np.exp(iw[:, None] * tau)[..., None, None] * poles.tau(beta, tau), x=tau, axis=1
    )
    assert from_tau == pytest.approx(expected, abs=1e-7)
    assert np.tensordot(
        make_legendre_transform(n, 60), poles.legendre(beta, 60), 1
    ) == pytest.approx(expected, abs=1e-9)


@seeded
@given(seeds)
def test_the_resolvent_is_dysons_equation(seed):
    poles = draw_poles(seed, 3)
    z = np.array([0.1j, 2 + 1j])
    assert poles.resolvent()(z) == pytest.approx(
        np.linalg.inv(z[:, None, None] * np.eye(3) - poles(z))
    )


@seeded
@given(seeds, betas, st.integers(1, 5000))
def test_the_quadrature_gives_the_sum_over_the_whole_mesh(seed, beta, n_iw):
    poles = draw_poles(seed)
    rule = get_quadrature(n_iw)
    unit = np.pi / beta
    odd = np.arange(1, 2 * n_iw, 2)
    at_nodes = np.abs(poles(1j * unit * rule.nodes).ravel()) ** 2 @ rule.weights
    assert at_nodes == pytest.approx(
        np.abs(poles(1j * unit * odd).ravel()) ** 2 @ (1 / odd), rel=1e-7
    )


@seeded
@given(seeds, st.integers(1, 2))
def test_interpolation_recovers_poles_from_their_values(seed, n):
    poles = draw_poles(seed, n, 4)
    z = 1j * np.geomspace(0.2, 30, 9)
    recovered = Poles(poles.constant, *interpolate_poles(z, poles(z) - poles.constant))
    assert recovered(np.array([0.5j, 3j, 100j])) == pytest.approx(
        poles(np.array([0.5j, 3j, 100j])), abs=1e-5
    )


def test_a_causal_fit_removes_noise():
    iw = 1j * compute_frequencies(40, 1025)
    rng = np.random.default_rng(0)
    exact = 0.3 + Bethe()(iw - 0.2) / 4
    assert np.abs(fit_causal_poles(exact, 40)(iw).ravel() - exact).max() < 1e-6
    noisy = exact + 1e-3 * (rng.normal(size=1025) + 1j * rng.normal(size=1025))
    assert np.std(fit_causal_poles(noisy, 40)(iw).ravel() - exact) < 2e-4


@seeded
@given(seeds)
def test_projection_is_causal_and_no_further_from_the_truth(seed):
    rng = np.random.default_rng(seed)
    y = np.array([0.3, 1, 3, 9])
    grid = np.linspace(-3, 3, 61)
    truth = Poles.scalar(0, rng.choice(grid, 3), rng.dirichlet(np.ones(3)))(1j * y).ravel()
    perturbed = truth + 0.3 * (rng.normal(size=4) + 1j * rng.normal(size=4))
    energies, weights, _ = project_on_poles(y, perturbed, 1.0, np.ones(4), grid)
    assert weights.sum() == pytest.approx(1)
    assert np.linalg.norm(
        Poles.scalar(0, energies, weights)(1j * y).ravel() - truth
    ) < np.linalg.norm(perturbed - truth)


def test_the_compiled_fit_finds_scipys_minimum():
    y = np.arange(1.0, 80, 2)
    values = 25 * Bethe(10)(1j * y - 2)
    root = y**-0.5
    start = np.array([-5.0, 0.5, 6]), np.array([8.0, 8, 8])

    def compute_residual(p):
        return (root * (Poles.scalar(0, p[:3], p[3:] ** 2)(1j * y).ravel() - values)).view(float)

    scipy_result = least_squares(
        compute_residual, np.r_[start[0], start[1] ** 0.5], xtol=1e-14, ftol=1e-14
    )
    _, energies, weights, cost = fit_poles_levenberg_marquardt(
        y, values, root, 0.0, *start, False, False, 500, 1e-12
    )
    assert cost == pytest.approx(2 * scipy_result.cost, rel=1e-6)
    assert np.r_[energies, weights] == pytest.approx(
        np.r_[scipy_result.x[:3], scipy_result.x[3:] ** 2], rel=1e-3
    )
