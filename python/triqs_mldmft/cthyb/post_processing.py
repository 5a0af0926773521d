"""A causal solution from a CTHYB run: equivalent flavours are averaged, and Sigma is fitted."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from ..convert import gf
from ..convert.operators import Hamiltonian, make_fock_matrix, triqs_operators
from ..convert.structure import Structure
from ..poles import Poles
from ..problem import ImpurityProblem, ImpuritySolution, SparseMatrix
from ..util.arrays import Blocks, Matrix
from .sigma_fit import fit_block_sigma
from .symmetry import average_equivalent_elements, label_equivalent_elements
from .validity import compute_hartree_fock

#: Without a density matrix, the Hartree term is iterated this many times with this mixing.
_HARTREE_ITERATION_COUNT = 5
_HARTREE_MIXING = 0.6


class _Moments(NamedTuple):
    """By block: <c^dagger_a c_b>, and the coefficients of 1 and 1/z in Sigma. Empty if unknown."""

    occupations: dict[str, Matrix]
    constants: dict[str, Matrix]
    weights: dict[str, Matrix]


def post_process(
    raw: ImpuritySolution, structure: Structure, h_int: Hamiltonian, has_extra_terms: bool
) -> ImpuritySolution:
    """Return the causal solution closest to the measured solution `raw`.

    Parameters
    ----------
    raw : ImpuritySolution
    structure : Structure
    h_int : Hamiltonian
    has_extra_terms : bool
        Whether the local Hamiltonian has terms that ``raw.problem`` lacks. Its symmetries and its
        Hartree-Fock formula then do not apply.
    """
    assert raw.measured is not None
    problem = raw.problem
    outputs = raw.measured.outputs
    count = len(problem.interaction)
    labels = np.arange(count**2).reshape(count, count)
    if not has_extra_terms:
        labels = label_equivalent_elements(problem)

    def average_blocks(values: dict[str, Matrix]) -> dict[str, Matrix]:
        return average_equivalent_elements(values, problem, labels)

    g_iw = average_blocks(gf.get_block_values(outputs["G_iw_raw"]))
    measured_moments = _read_moments(outputs, structure, h_int, g_iw)
    moments = _Moments(*(part and average_blocks(part) for part in measured_moments))
    if moments.constants:
        return _fit_solution(raw, g_iw, moments)

    weights = moments.weights
    solution = _fit_solution(raw, g_iw, _Moments({}, {}, weights))
    occupations = average_blocks(_sum_occupations(solution))
    if has_extra_terms:
        return replace(solution, occupations=occupations)
    for _ in range(_HARTREE_ITERATION_COUNT):
        solution = _fit_solution(raw, g_iw, _compute_static_moments(problem, occupations, weights))
        occupations = {
            block: occupations[block] + _HARTREE_MIXING * (matrix - occupations[block])
            for block, matrix in average_blocks(_sum_occupations(solution)).items()
        }
    return solution


def _fit_solution(raw: ImpuritySolution, g_iw: Blocks, moments: _Moments) -> ImpuritySolution:
    assert raw.measured is not None
    sigma = {}
    fits_by_input = {}
    for block, weiss in raw.problem.weiss_iw.items():
        constant = moments.constants.get(block)
        weight = moments.weights.get(block)
        key = tuple(part.tobytes() for part in (weiss, g_iw[block], constant) if part is not None)
        if key not in fits_by_input:
            fits_by_input[key] = fit_block_sigma(raw.problem, block, g_iw[block], constant, weight)
        sigma[block] = fits_by_input[key]
    measured = replace(raw.measured, is_post_processed=True)
    return replace(raw, sigma=sigma, occupations=moments.occupations, measured=measured)


def _read_moments(
    outputs: dict[str, Any], structure: Structure, h_int: Hamiltonian, g_iw: Blocks
) -> _Moments:
    """Return the moments from CTHYB's density matrix, as far as it has them.

    CTHYB measures no element between two subspaces of h_loc, although a matrix bath can join them.
    Only the weights are then returned, and they lack the elements between such flavours.
    """
    if not outputs["density_matrix"]:
        return _Moments({}, {}, {})
    rho = _convert_density_matrix(outputs["density_matrix"], outputs["h_loc_diagonalization"])
    h_loc = make_fock_matrix(outputs["h_loc"], structure)
    h_loc0 = make_fock_matrix(outputs["h_loc0"], structure)
    is_real = np.isrealobj(rho) and np.isrealobj(h_loc)

    def trace_products(left: list[SparseMatrix], right: list[SparseMatrix]) -> Matrix:
        """Return Tr(rho left_a right_b)."""
        weighted = [rho @ operator for operator in left]
        return np.array([[a.multiply(b.T).sum() for b in right] for a in weighted])

    def trace_anticommutators(left: list[SparseMatrix], right: list[SparseMatrix]) -> Matrix:
        """Return the hermitian part of <{left_a, right_b^dagger}>."""
        adjoints = [operator.conj().T for operator in right]
        matrix = trace_products(left, adjoints) + trace_products(adjoints, left).T
        return _make_hermitian(matrix, is_real)

    occupations = {}
    constants = {}
    weights = {}
    is_complete = True
    for block, size in structure.sizes.items():
        c = [make_fock_matrix(triqs_operators.c(block, index), structure) for index in range(size)]
        occupations[block] = _make_hermitian(trace_products([a.T for a in c], c), is_real)
        is_missing = (occupations[block] == 0) & g_iw[block].any(axis=0)
        is_complete &= not is_missing[~np.eye(size, dtype=bool)].any()
        commutators = [a @ h_loc - h_loc @ a for a in c]
        first = trace_anticommutators(commutators, c)
        level = trace_anticommutators([a @ h_loc0 - h_loc0 @ a for a in c], c)
        constants[block] = first - level - h_int.one_body.get(block, 0)
        weights[block] = trace_anticommutators(commutators, commutators) - first @ first
    return _Moments(occupations, constants, weights) if is_complete else _Moments({}, {}, weights)


def _make_hermitian(matrix: Matrix, is_real: bool) -> Matrix:
    hermitian = (matrix + matrix.conj().T) / 2
    return hermitian.real if is_real else hermitian


def _convert_density_matrix(blocks: list[Matrix], atom: Any) -> SparseMatrix:
    """Return the normalised matrix in the Fock basis, from its `blocks` in the AtomDiag `atom`."""
    parts = [u @ block @ u.conj().T for block, u in zip(blocks, atom.unitary_matrices, strict=True)]
    order = np.argsort(np.concatenate(atom.fock_states))
    matrix = sparse.csr_matrix(sparse.block_diag(parts))[order][:, order]
    return matrix / matrix.diagonal().sum().real


def _compute_static_moments(
    problem: ImpurityProblem, occupations: dict[str, Matrix], weights: dict[str, Matrix]
) -> _Moments:
    """Return the Hartree-Fock term of `occupations`, with `weights` or those of one orbital."""
    hartree = compute_hartree_fock(problem.interaction, block_diag(*occupations.values()))

    def split_blocks(matrix: Matrix) -> dict[str, Matrix]:
        return {block: matrix[np.ix_(own, own)] for block, own in problem.flavours.items()}

    if len(hartree) == 2:
        weights = split_blocks(problem.u * hartree - hartree @ hartree)
    return _Moments(occupations, split_blocks(hartree), weights)


def _sum_occupations(solution: ImpuritySolution) -> dict[str, Matrix]:
    """Return <c^dagger_a c_b> by block from a Matsubara sum of G, whose tail is subtracted."""
    problem = solution.problem
    occupations = {}
    for block, sigma in solution.sigma.items():
        level = _make_hermitian(problem.weiss_iw[block][-1] + sigma.constant, False)
        tail = Poles(level, np.zeros(0), np.zeros((len(level), 0))).resolvent()
        total = (solution.g_iw[block] - tail(problem.iw)).sum(axis=0) * 2 / problem.beta
        occupations[block] = _make_hermitian(
            tail.occupation(problem.beta) + total, problem.is_real()
        ).T
    return occupations
