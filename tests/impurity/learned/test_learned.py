"""The shipped impurity model: limits, symmetries, causality, smoothness and its domain."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from solver_cases import make_bethe_problem
from triqs_mldmft import ED, Learned
from triqs_mldmft.accuracy import compute_solution_error
from triqs_mldmft.errors import AccuracyError, UnsupportedError
from triqs_mldmft.impurity.auto import Cascade
from triqs_mldmft.impurity.learned.training import build, samples
from triqs_mldmft.numerics.matsubara import compute_frequencies
from triqs_mldmft.problem import ImpurityProblem

seeded = settings(max_examples=30, deadline=None, derandomize=True)


@st.composite
def draw_problem(draw):
    rng = np.random.default_rng([77, draw(st.integers(0, 10**6))])
    problem = samples.draw_impurity_problem(
        rng, draw(st.floats(0.5, 100)), samples.draw_bath, draw(st.booleans())
    )
    return ImpurityProblem.hubbard(problem.beta, min(problem.u, 19), *problem.diagonal_weiss())


def predict_sigmas(problem):
    return np.array([values.ravel() for values in Learned()(problem).sigma_iw.values()])


@seeded
@given(draw_problem())
def test_sigma_is_causal_with_the_exact_moments(problem):
    solution = Learned()(problem)
    u = problem.u
    for spin, other in ("up", "down"), ("down", "up"):
        n = solution.occupations[other].item()
        sigma = solution.sigma[spin]
        assert solution.sigma_iw[spin].imag.max() <= 0
        assert (sigma.constant.item(), sigma.weight.item()) == pytest.approx(
            (u * n, u * u * n * (1 - n))
        )


@seeded
@given(draw_problem(), st.floats(1e-3, 1e3))
def test_scale_particle_hole_and_spin_symmetry(problem, unit):
    beta = problem.beta
    u = problem.u
    up, down = problem.diagonal_weiss()
    sigma = predict_sigmas(problem)
    expected = pytest.approx(sigma, abs=2e-5 * (1 + np.abs(sigma).max()))
    scaled = ImpurityProblem.hubbard(beta / unit, u * unit, up * unit, down * unit)
    mirrored = ImpurityProblem.hubbard(beta, u, -u - up.conj(), -u - down.conj())
    assert predict_sigmas(scaled) / unit == expected
    assert u - predict_sigmas(mirrored).conj() == expected
    assert predict_sigmas(ImpurityProblem.hubbard(beta, u, down, up))[::-1] == expected


def test_no_interaction_and_no_bath_are_exact():
    assert not predict_sigmas(make_bethe_problem(50, 0, 0.3)).any()
    beta = 8.0
    u = 3.0
    level = -0.2
    weights = np.exp(-beta * np.array([0, level, 2 * level + u]))
    n = (weights[1] + weights[2]) / (weights @ [1, 2, 1])
    iw = 1j * compute_frequencies(beta, 100)
    green = Learned()(ImpurityProblem.hubbard(beta, u, np.full(100, level))).g_iw["up"].ravel()
    assert green == pytest.approx((1 - n) / (iw - level) + n / (iw - level - u), abs=1e-7)


@pytest.mark.parametrize("field", [1e-6, 1e-4, 1e-2])
def test_field_response_matches_ed(field):
    problem = make_bethe_problem(25, 2, 0.2, field)
    predicted, exact = (
        np.subtract(*method(problem).occupations.values()) for method in (Learned(), ED(n_bath=6))
    )
    assert predicted == pytest.approx(exact, rel=0.02)


def test_noise_and_a_short_mesh_change_little():
    problem = make_bethe_problem(30, 2.5, 0.4)
    clean = Learned()(problem)
    weiss = problem.diagonal_weiss()[0]
    noisy = weiss + 3e-4 * np.random.default_rng(0).normal(size=2 * len(weiss)).view(complex)
    for values in noisy, weiss[:50]:
        assert (
            compute_solution_error(Learned()(ImpurityProblem.hubbard(30, 2.5, values)), clean)
            < 2e-3
        )


OUT_OF_DOMAIN_PROBLEMS = {
    "beta D = 1000": make_bethe_problem(1000, 1),
    "U/V = 50": make_bethe_problem(40, 25, 12.3),
    "negative U": make_bethe_problem(20, -1.5, 0.2),
    "wide band": ImpurityProblem.hubbard(10, 2, np.full(1025, -1 - 0.4j)),
}


@pytest.mark.parametrize("name", OUT_OF_DOMAIN_PROBLEMS)
def test_auto_falls_back_to_ed_outside_domain_and_estimate_bounds_error(name):
    problem = OUT_OF_DOMAIN_PROBLEMS[name]
    solution = Cascade(1e-2)(problem)
    exact = ED(n_bath=8)(problem)
    assert compute_solution_error(solution, exact) < solution.error_estimate + exact.error_estimate
    assert solution.method == "ed"
    if name != "wide band":
        with pytest.raises(UnsupportedError, match="outside the learned model's domain"):
            Learned()(problem)


def test_unreachable_tolerance_error_names_achievable_one(monkeypatch):
    monkeypatch.setattr("triqs_mldmft.impurity.ed.size.ADAPTIVE_MAX_SPIN_ORBITALS", 12)
    with pytest.raises(AccuracyError, match="construct the solver with tolerance="):
        Cascade(1e-7)(make_bethe_problem(100, 2))


@pytest.mark.slow
def test_small_build_gives_usable_model(tmp_path):
    pytest.importorskip("keras")
    build.build_model(tmp_path, tmp_path / "model.h5", chunks=(2, 2), size=60, epochs=8, jobs=1)
    problem = make_bethe_problem(10, 2)
    assert compute_solution_error(Learned(tmp_path / "model.h5")(problem), ED()(problem)) < 1e-2
