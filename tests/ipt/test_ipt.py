import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from triqs_mldmft import ED, IPT
from triqs_mldmft.accuracy import compute_solution_error
from triqs_mldmft.errors import InputError, UnsupportedError
from triqs_mldmft.interface.pairs import read_pairs, write_pairs
from triqs_mldmft.ipt.pairs import apply_kramers_kronig, make_pair
from triqs_mldmft.lattice import Bethe
from triqs_mldmft.numerics.matsubara import compute_frequencies
from triqs_mldmft.problem import ImpurityProblem

W = np.linspace(-10, 10, 2001)


def make_bethe_problem(beta, u, mu, field=0.0, n_iw=300):
    weiss = Bethe()(1j * compute_frequencies(beta, n_iw)) / 4 - mu
    return ImpurityProblem.hubbard(beta, u, weiss - field, weiss + field)


def make_bethe_pair(beta, u, mu, n_iw=200):
    return make_pair(W, Bethe()(W + 0.03j) / 4 - mu - 0.03j, u, beta, n_iw=n_iw)


@pytest.mark.parametrize("mu", [1.0, 0.3, -0.1])
def test_the_atomic_limit_is_exact(mu):
    beta = 4.0
    u = 2.0
    problem = ImpurityProblem.hubbard(beta, u, np.full(100, -mu))
    weights = np.exp(-beta * np.array([0, -mu, -mu, u - 2 * mu]))
    n = (weights[1] + weights[3]) / weights.sum()
    exact = (1 - n) / (problem.iw + mu) + n / (problem.iw + mu - u)
    assert IPT()(problem).g_iw["up"].ravel() == pytest.approx(exact, abs=3e-4)


def test_the_error_against_ed_is_of_higher_order_in_u():
    errors = []
    for u in 0.25, 0.5:
        problem = make_bethe_problem(10, u, u / 2)
        errors.append(
            np.abs(IPT()(problem).sigma_iw["up"] - ED(n_bath=5)(problem).sigma_iw["up"]).max()
        )
    assert errors[1] < 2e-4
    assert errors[1] / errors[0] > 12


@pytest.mark.parametrize(("u", "mu", "field"), [(2, 1, 0), (2.5, 0.4, 0), (2, 0.7, 0.05)])
def test_moments_are_exact_and_the_estimate_covers_the_error(u, mu, field):
    problem = make_bethe_problem(20, u, mu, field)
    solution = IPT()(problem)
    n = solution.occupations["down"].item()
    assert solution.sigma["up"].constant.item() == pytest.approx(u * n)
    assert solution.sigma["up"].weight.item() == pytest.approx(u * u * n * (1 - n))
    assert (
        1 < solution.error_estimate / compute_solution_error(solution, ED(n_bath=5)(problem)) < 10
    )


@pytest.mark.parametrize(
    ("u", "start", "is_metal"),
    [
        (2.54, "insulator", True),
        (2.64, "insulator", False),
        (3.19, "metal", True),
        (3.29, "metal", False),
    ],
)
def test_coexistence_region_of_the_bethe_lattice(u, start, is_metal):
    """Published IPT boundaries at beta = 102 are 2.59 and 3.24."""
    iw = 1j * compute_frequencies(102, 300)
    green = Bethe()(iw - (u * u / 4 / iw if start == "insulator" else 0))
    for _ in range(150):
        new = 1j * IPT()(ImpurityProblem.hubbard(102, u, green / 4 - u / 2)).g_iw["up"].ravel().imag
        change = np.abs(new / green - 1).max()
        green = new
        if change < 1e-3:
            break
    assert change < 1e-3
    assert (green[0].imag < green[1].imag) == is_metal


def test_two_orbitals_are_refused():
    weiss = np.zeros((10, 2, 2), complex)
    with pytest.raises(UnsupportedError, match="one orbital"):
        IPT()(ImpurityProblem(5, {"up": weiss, "down": weiss}, np.zeros((4,) * 4)))


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.floats(0.5, 5), st.floats(-0.3, 0.5), st.sampled_from([10.0, 50.0]))
def test_the_two_axes_agree_and_obey_the_sum_rule(u, filling, beta):
    pair = make_bethe_pair(beta, u, u * filling)
    transformed = (
        u * pair.density
        + (1 / (1j * compute_frequencies(beta, 200)[:, None] - pair.w)) @ pair.weights
    )
    assert transformed == pytest.approx(pair.sigma_iw, abs=1e-6)
    assert pair.weights.sum() == pytest.approx(u * u * pair.density * (1 - pair.density), rel=1e-6)
    assert pair.sigma_w.imag.max() < 1e-12


def test_the_convolution_agrees_with_the_sum_over_poles():
    w = np.linspace(-6, 6, 6001)
    beta = 10.0
    u = 1.0
    mu = 0.3
    pair = make_pair(w, Bethe(1.5)(w + 1e-9j) / 4 - mu, u, beta, n_iw=100)
    weiss = Bethe(1.5)(1j * compute_frequencies(beta, 100)) / 4 - mu
    solution = IPT()(ImpurityProblem.hubbard(beta, u, weiss))
    assert pair.sigma_iw == pytest.approx(solution.sigma_iw["up"].ravel(), abs=1e-4)


def test_kramers_kronig_of_a_gaussian():
    from scipy.special import wofz

    weights = np.exp(-W * W) / np.sqrt(np.pi) * 0.01
    assert apply_kramers_kronig(weights, 0.01) == pytest.approx(
        -1j * np.sqrt(np.pi) * wofz(W), abs=1e-10
    )


def test_nonuniform_grid_is_refused():
    with pytest.raises(InputError, match="uniform"):
        make_pair(W**3, W - 1j, 1, 10)


def test_pairs_round_trip_through_archive(tmp_path):
    pairs = [make_bethe_pair(10, 2, 1), make_bethe_pair(20, 3, 0.5)]
    write_pairs(tmp_path / "pairs.h5", pairs)
    for before, after in zip(pairs, read_pairs(tmp_path / "pairs.h5"), strict=True):
        for name in "beta", "u", "density", "w", "sigma_w", "sigma_iw":
            np.testing.assert_allclose(getattr(after, name), getattr(before, name), atol=1e-12)
