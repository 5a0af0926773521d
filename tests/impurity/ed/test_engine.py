"""One diagonalisation against a plain dense one, and each kernel against its NumPy equivalent."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from ed_cases import DenseReference, make_kanamori_tensor
from triqs_mldmft.impurity.ed.engine import kernels, krylov, solve
from triqs_mldmft.impurity.ed.engine.atom import get_atom
from triqs_mldmft.impurity.ed.engine.hamiltonian import make_hamiltonian
from triqs_mldmft.impurity.ed.engine.model import get_structure, make_anderson_model
from triqs_mldmft.poles import Poles

SYMMETRIES = ["orbital and spin", "spin", "none", "hopping", "complex", "attractive"]


def draw_model(seed, symmetry):
    """Return a tensor and a Weiss field with 2 orbitals and one site for each spin-orbital."""
    rng = np.random.default_rng(seed)
    u = rng.uniform(1, 4) * (-1 if symmetry == "attractive" else 1)
    tensor = make_kanamori_tensor(2, u, rng.uniform(0, 0.25) * u, density_density=seed % 3 == 0)
    labels = {"orbital and spin": [0] * 4, "none": range(4)}.get(symmetry, [0, 1, 0, 1])
    levels, energies, hoppings = rng.uniform(-1, 1, (3, 4))[:, labels]
    level = np.diag(levels - u * rng.uniform(0.3, 2))
    hoppings = np.diag(0.6 * hoppings)
    if symmetry == "hopping":
        level = level + np.kron(np.eye(2), [[0, 0.3], [0.3, 0]])
        hoppings = hoppings + np.kron(np.eye(2), [[0, 0.2], [0, 0]])
    if symmetry == "complex":
        hoppings = hoppings + 0.1 * rng.normal(size=(4, 8)).view(complex)
    return tensor, Poles(level, energies, hoppings)


def make_model(tensor, weiss):
    return make_anderson_model(*get_atom(tensor), weiss)


def compare_with_dense_reference(tensor, weiss, beta, precision, dtype, accuracy):
    model = make_model(tensor, weiss)
    y = np.pi / beta * np.array([1, 3, 11, 101])
    solution = solve.solve_anderson_model(model, beta, y, precision, dtype)
    reference = DenseReference(beta, tensor, weiss)
    hartree = model.atom.compute_moments(solution.density_matrix, model.strength)[1]
    inverse_g0 = 1j * y[:, None, None] * np.eye(len(tensor)) - weiss(1j * y)
    green = np.linalg.inv(inverse_g0 - solution.sigma - hartree)
    expected = reference.compute_green(1j * y)
    assert np.abs(green - expected).max() < accuracy * np.abs(expected).max()
    assert np.abs(solution.density_matrix - reference.compute_density_matrix()).max() < accuracy


@pytest.mark.parametrize("symmetry", SYMMETRIES)
@settings(max_examples=4, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), beta=st.sampled_from([1.0, 10.0, 200.0]))
def test_both_algorithms_agree_with_a_plain_diagonalisation(symmetry, seed, beta):
    tensor, weiss = draw_model(seed, symmetry)
    compare_with_dense_reference(tensor, weiss, beta, 1e-11, np.float64, 1e-8)
    with patch.object(solve, "get_dense_plan", return_value=None):
        compare_with_dense_reference(tensor, weiss, beta, 1e-11, np.float64, 1e-8)
        compare_with_dense_reference(tensor, weiss, beta, 1e-7, np.float32, 1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_subspace_iteration_agrees_with_a_plain_diagonalisation(dtype):
    rng = np.random.default_rng(0)
    weiss = Poles(-np.eye(2), rng.uniform(-1, 1, 8), 0.3 * rng.normal(size=(2, 8)))
    compare_with_dense_reference(make_kanamori_tensor(1, 2.0, 0), weiss, 30.0, 1e-7, dtype, 5e-5)


@pytest.mark.parametrize(
    ("symmetry", "order", "has_spin_rotation"),
    [("orbital and spin", 4, True), ("spin", 2, True), ("none", 1, False), ("hopping", 2, True)],
)
def test_symmetries_are_found(symmetry, order, has_spin_rotation):
    structure = get_structure(make_model(*draw_model(1, symmetry)))
    assert len(structure.permutations) == order
    assert (structure.spin is not None) == has_spin_rotation


def test_a_site_without_hopping_changes_nothing():
    weiss = Poles.direct_sum([Poles.scalar(-0.7, [0.1, -0.2], [0.1, 0.0])] * 2)
    compare_with_dense_reference(
        make_kanamori_tensor(1, 2.0, 0), weiss, 5.0, 1e-11, np.float64, 1e-8
    )


def test_kanamori_sectors_have_orbital_parities():
    structure = get_structure(make_model(*draw_model(1, "none")))
    # Two electrons of each spin in four modes have 36 states, 20 with even orbital fillings.
    assert max(map(structure.space.get_dimension, structure.space.list_charges())) == 20


@pytest.mark.parametrize("symmetry", ["none", "complex"])
def test_sector_matrices_have_the_spectrum_of_the_hamiltonian(symmetry):
    tensor, weiss = draw_model(2, symmetry)
    model = make_model(tensor, weiss)
    structure = get_structure(model)
    hamiltonian = make_hamiltonian(model, structure)
    space = structure.space
    energies = []
    for sector in map(space.get_sector, space.list_charges()):
        matrix = kernels.build_matrix(hamiltonian, space.bath_table, sector, sector)
        energies.extend(np.linalg.eigvalsh(kernels.expand_matrix(matrix)))
    expected = DenseReference(1.0, tensor, weiss).energies
    assert np.sort(energies) - min(energies) == pytest.approx(expected, abs=1e-10)


def draw_sparse_matrix(rng, dtype):
    """Return a symmetric matrix in the kernels' format, and as a dense array."""
    upper = sparse.triu(sparse.random(300, 300, 0.03, random_state=rng), 1)
    off_diagonal = (upper + upper.T).tocsr().astype(dtype)
    diagonal = rng.uniform(0, 5, 300).astype(dtype)
    pointers = off_diagonal.indptr.astype(np.uint32)
    matrix = diagonal, pointers, off_diagonal.indices.astype(np.uint32), off_diagonal.data
    return matrix, (off_diagonal.toarray() + np.diag(diagonal)).astype(float)


@pytest.mark.parametrize(("dtype", "accuracy"), [(np.float32, 1e-4), (np.float64, 1e-11)])
def test_chebyshev_filter_is_the_chebyshev_polynomial(dtype, accuracy):
    rng = np.random.default_rng(0)
    matrix, dense = draw_sparse_matrix(rng, dtype)
    vectors = rng.normal(size=(19, 300)).astype(dtype)
    upper = krylov.bound_spectrum(matrix)
    energies, basis = np.linalg.eigh(dense)
    assert upper >= energies[-1]
    polynomial = np.polynomial.Chebyshev.basis(7, [1.0, upper])(energies)
    expected = vectors @ (basis * polynomial) @ basis.T
    images = krylov.apply_chebyshev_filter(matrix, vectors, np.full(3, 7), 1.0, upper)
    assert np.abs(vectors - expected).max() < accuracy * np.abs(expected).max()
    assert np.abs(images - expected @ dense).max() < 10 * accuracy * np.abs(expected).max()


@pytest.mark.parametrize(("dtype", "accuracy"), [(np.float32, 1e-4), (np.float64, 1e-9)])
def test_lanczos_resolvents_match_a_linear_solve(dtype, accuracy):
    rng = np.random.default_rng(1)
    matrix, dense = draw_sparse_matrix(rng, dtype)
    vectors = (rng.normal(size=(19, 300)) / 300**0.5).astype(dtype)
    shifts = rng.uniform(-2, 1, 19)
    y = np.array([0.5, 3.0])
    tolerances = np.full(19, accuracy / 2)
    values = krylov.compute_resolvents(matrix, vectors, rng.permutation(19), shifts, tolerances, y)
    energies, basis = np.linalg.eigh(dense)
    propagators = 1 / (1j * y[:, None] + shifts[:, None, None] - energies)
    expected = np.einsum("mk,myk->my", (vectors @ basis) ** 2, propagators)
    assert np.abs(values - expected).max() < accuracy
