"""Rotated, matrix-valued and complex baths, rounding errors, and correlators."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ortho_group, unitary_group

from ed_cases import (
    DenseReference,
    make_annihilators,
    make_kanamori_tensor,
    make_problem,
    make_semicircular_weiss,
)
from triqs_mldmft import ED
from triqs_mldmft.accuracy import compute_solution_error
from triqs_mldmft.impurity.ed.decomposition import decompose_problem
from triqs_mldmft.numerics.matsubara import compute_frequencies
from triqs_mldmft.poles import Poles
from triqs_mldmft.problem import ImpurityProblem

BETA = 12.0
IW = 1j * compute_frequencies(BETA, 200)
TENSOR = make_kanamori_tensor(2, 2.0, 0.35)
WEISS = make_semicircular_weiss(BETA, [-1.6, -1.3], [1.0, 0.7])[:, :, None] * np.eye(2)


def draw_discrete_weiss(rng, is_complex):
    level, hoppings = rng.normal(size=(2, 4, 4, 2)) @ [1, 1j if is_complex else 0]
    return Poles(
        0.2 * (level + level.conj().T) - 1.5 * np.eye(4), rng.uniform(-1, 1, 4), 0.25 * hoppings
    )


@settings(max_examples=4, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.booleans())
def test_any_discrete_matrix_bath_gives_the_exact_solution(seed, is_complex):
    weiss = draw_discrete_weiss(np.random.default_rng(seed), is_complex)
    solution = ED()(ImpurityProblem(BETA, {"all": weiss(IW)}, TENSOR))
    reference = DenseReference(BETA, TENSOR, weiss)
    expected = reference.compute_green(IW[:30])
    error = np.abs(solution.g_iw["all"][:30] - expected).max() / np.abs(expected).max()
    assert error < solution.error_estimate < 1e-3
    assert np.abs(solution.density_matrix - reference.compute_density_matrix()).max() < 1e-4
    sigma = solution.sigma_iw["all"]
    assert np.linalg.eigvalsh((sigma - sigma.conj().swapaxes(1, 2)) / 2j).max() < 0


@pytest.mark.parametrize("group", [ortho_group, unitary_group], ids=["real", "complex"])
def test_a_rotated_problem_is_solved_in_its_eigenbasis(group):
    rotation = group.rvs(2, random_state=3)
    both = np.kron(np.eye(2), rotation)
    tensor = np.einsum("ai,bj,ck,dl,ijkl->abcd", both, both, both.conj(), both.conj(), TENSOR)
    problem = make_problem(BETA, tensor, rotation @ WEISS @ rotation.conj().T)
    decomposition = decompose_problem(problem, 1e-6)
    assert len(decomposition.groups) == 4
    assert np.isrealobj(decomposition.atom.tensor)
    plain = ED()(make_problem(BETA, TENSOR, WEISS))
    solution = ED()(problem)
    expected = rotation @ plain.g_iw["up"] @ rotation.conj().T
    assert np.abs(solution.g_iw["up"] - expected).max() < 2e-3 * np.abs(expected).max()
    expected = rotation.conj() @ plain.occupations["up"] @ rotation.T
    assert solution.occupations["up"] == pytest.approx(expected, abs=1e-3)
    c = make_annihilators(4)
    average = np.trace(c[0].T @ c[1] @ solution.density_matrix)
    assert average == pytest.approx(solution.occupations["up"][0, 1], abs=1e-12)


def test_rounding_errors_are_dropped():
    noise = 1e-8 * np.random.default_rng(0).normal(size=(*WEISS.shape[:2], 4)).view(complex)
    solution = ED()(make_problem(BETA, TENSOR, WEISS + noise))
    assert not solution.sigma_iw["up"][:, 0, 1].any()
    assert compute_solution_error(solution, ED()(make_problem(BETA, TENSOR, WEISS))) < 5e-5


def test_a_discrete_bath_with_six_decimals_gets_no_further_sites():
    weiss = Poles(np.diag([-1.6, -1.2]), np.array([-0.3, 0.4]), np.diag([0.5, 0.3]))(IW)
    solution = ED()(make_problem(BETA, TENSOR, weiss.round(6)))
    assert [len(bath.energies) for bath in solution.bath] == [1] * 4
    assert compute_solution_error(solution, ED()(make_problem(BETA, TENSOR, weiss))) < 2e-5


def test_a_continuous_matrix_bath_converges_within_its_estimate():
    """One orbital whose bath has spin-dependent parts along two axes."""
    first, second = make_semicircular_weiss(BETA, [0.0, 0.0], [1.0, 0.4]).T[:, :, None, None]
    weiss = first * [[0.8, 0], [0, 0.3]] + second * [[1, 0.6j], [-0.6j, 1]] - 0.8 * np.eye(2)
    problem = ImpurityProblem(BETA, {"all": weiss}, make_kanamori_tensor(1, 2.0, 0))
    solution = ED()(problem)
    exact = ED(n_bath=5)(problem)
    assert np.abs(solution.sigma_iw["all"][:, 0, 1]).max() > 1e-2
    assert compute_solution_error(solution, exact) < solution.error_estimate <= 2e-3


def test_an_interaction_that_couples_blocks_gives_the_blocks_of_the_full_green_function():
    tensor = TENSOR.copy()
    tensor[0, 2, 1, 2] = tensor[1, 2, 0, 2] = 1.0
    baths = [Poles.scalar(level, [0.3 * level + 0.4], [0.1]) for level in (-1.6, -1.2, -1.9, -1.5)]
    blocks = {str(flavour): bath(IW) for flavour, bath in enumerate(baths)}
    solution = ED()(ImpurityProblem(BETA, blocks, tensor))
    expected = DenseReference(BETA, tensor, Poles.direct_sum(baths)).compute_green(IW[:30])
    assert np.abs(expected[:, 0, 1]).max() > 0.02
    for flavour in range(4):
        green = solution.g_iw[str(flavour)][:30, 0, 0]
        assert green == pytest.approx(expected[:, flavour, flavour], abs=2e-5)


@pytest.mark.parametrize("noise", [0, 1e-9])
@pytest.mark.parametrize("level", [-30.0, -1.5, 1.0])
def test_the_atomic_limit_gets_no_bath_sites(level, noise):
    scatter = noise * np.random.default_rng(0).normal(size=(len(IW), 4)).view(complex)
    solution = ED()(make_problem(BETA, TENSOR, level + scatter))
    atom = Poles(level * np.eye(4), np.zeros(0), np.zeros((4, 0)))
    expected = DenseReference(BETA, TENSOR, atom).compute_green(IW)[:, :2, :2]
    assert not any(len(bath.energies) for bath in solution.bath)
    assert solution.g_iw["up"] == pytest.approx(expected, abs=1e-5)
    assert solution.error_estimate < 1e-4


OPERATOR_PAIRS = {
    "spin": lambda c, n: [(n[0] + n[1] - n[2] - n[3]) / 2] * 2,
    "two densities": lambda c, n: [n[0], n[3]],
    "spin flip": lambda c, n: [c[0].T @ c[2], c[2].T @ c[0]],
    "pair": lambda c, n: [c[2] @ c[0], c[1].T @ c[3].T],
}


@pytest.mark.parametrize("name", OPERATOR_PAIRS)
def test_correlators_agree_with_a_plain_diagonalisation(name):
    def make_operators(c):
        return tuple(OPERATOR_PAIRS[name](c, [operator.T @ operator for operator in c]))

    rotation = np.array([[0.8, 0.6], [-0.6, 0.8]])
    spin = Poles(np.diag([-1.6, -1.2]), np.array([-0.3, 0.4]), np.diag([0.5, 0.3])).transform(
        rotation
    )
    problem = make_problem(BETA, TENSOR, spin(IW))
    solution = ED()(replace(problem, correlator=make_operators(make_annihilators(4))))
    reference = DenseReference(BETA, TENSOR, Poles.direct_sum([spin, spin]))
    tau = np.linspace(0, BETA, 9)
    expected = reference.compute_correlator(*make_operators(reference.c), tau)
    values = -solution.correlation.tau(BETA, tau)[:, 0, -1]
    assert np.abs(values - expected).max() < 2e-4 * np.abs(expected).max()


def test_the_spin_correlator_of_a_continuous_bath_is_within_half_a_percent():
    n = [operator.T @ operator for operator in make_annihilators(4)]
    spin = (n[0] + n[1] - n[2] - n[3]) / 2
    problem = replace(make_problem(BETA, TENSOR, WEISS), correlator=(spin, spin))
    tau = np.linspace(0, BETA, 9)
    values, expected = (
        method(problem).correlation.tau(BETA, tau) for method in (ED(), ED(n_bath=3))
    )
    assert np.abs(values - expected).max() < 5e-3 * np.abs(expected).max()
