"""Changes of the one-particle basis: finding one with a diagonal bath, and applying it."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import schur
from scipy.optimize import linear_sum_assignment

from ...util.arrays import Complex, Matrix
from .engine.atom import get_annihilators

#: The lowest frequencies determine a common eigenbasis. All frequencies then verify it.
_FREQUENCY_COUNT = 8
#: Eigenvalues that differ by less than this fraction of their range are degenerate.
_DEGENERACY_THRESHOLD = 1e-6


def find_eigenbasis(functions: list[Complex], is_complex: bool) -> Matrix:
    """Return the unitary whose columns diagonalise all (n_iw, n, n) `functions`, if any does.

    It diagonalises a generic hermitian combination of them. The order and phases of the columns
    bring it as close to the identity as they can.
    """
    matrices = np.concatenate([function[:_FREQUENCY_COUNT] for function in functions])
    phases = np.exp(2.4j * np.arange(1, len(matrices) + 1))  # The golden angle never repeats.
    mixture = np.tensordot(phases / np.arange(1, len(matrices) + 1), matrices, 1)
    mixture = mixture + mixture.conj().T
    values, vectors = np.linalg.eigh(mixture if is_complex else mixture.real)
    # Within a degenerate level, the basis nearest to the user's keeps the interaction sparse.
    is_gap = np.diff(values) > _DEGENERACY_THRESHOLD * np.ptp(values)
    for level in np.split(np.arange(len(values)), np.flatnonzero(is_gap) + 1):
        basis = vectors[:, level]
        labels = basis.conj().T * np.arange(len(values)) ** 2 @ basis
        vectors[:, level] = basis @ np.linalg.eigh(labels)[1]
    vectors = vectors[:, linear_sum_assignment(-np.abs(vectors))[1]]
    diagonal = np.where(np.abs(vectors.diagonal()) > 1e-6, vectors.diagonal(), 1)
    return vectors * (np.abs(diagonal) / diagonal)


def rotate_interaction(tensor: Matrix, rotation: Matrix) -> Matrix:
    """Return the (N, N, N, N) `tensor` in the basis of the columns of (N, N) `rotation`."""
    for factor in (rotation.conj(), rotation.conj(), rotation, rotation):
        tensor = np.tensordot(tensor, factor, (0, 0))
    return tensor


def propose_real_bases(tensor: Matrix) -> Iterator[Matrix]:
    """Yield (N, N) unitaries in whose bases a complex Coulomb `tensor` may be real.

    The most repulsive pair state of a Kanamori or Slater interaction is the sum of the doubly
    occupied real orbitals. The square root of its coefficient matrix restores those orbitals. The
    flavours are taken to be ordered by spin first, and then by orbital first.
    """
    count = len(tensor)
    orbitals = np.arange(count // 2)
    antisymmetric = tensor - tensor.swapaxes(0, 1)
    antisymmetric = antisymmetric - antisymmetric.swapaxes(2, 3)
    orderings = [(orbitals, orbitals + count // 2), (2 * orbitals, 2 * orbitals + 1)]
    for up, down in orderings if count % 2 == 0 else ():
        couplings = antisymmetric[np.ix_(up, down, up, down)].reshape(len(up) ** 2, -1)
        pair_state = np.linalg.eigh(couplings)[1][:, -1].reshape(len(up), len(up))
        eigenvalues, vectors = schur(pair_state, "complex")
        # The offset moves the branch cut off the common eigenvalues, 1 and -1.
        angles = np.angle(eigenvalues.diagonal() * eigenvalues[0, 0].conj() * np.exp(0.1j)) - 0.1
        root = (vectors * np.exp(0.5j * angles)) @ vectors.conj().T
        rotation = np.zeros((count, count), complex)
        rotation[np.ix_(up, up)] = rotation[np.ix_(down, down)] = root
        yield rotation


def make_fock_rotation(rotation: Matrix) -> Matrix:
    """Return the (2**N, 2**N) unitary whose columns are the Fock states of the rotated flavours."""
    count = len(rotation)
    annihilators = get_annihilators(count)
    result = np.zeros((2**count, 2**count), rotation.dtype)
    result[0, 0] = 1
    for flavour in reversed(range(count)):
        creator = sum(
            value * c.T for value, c in zip(rotation[:, flavour], annihilators, strict=True)
        )
        step = 2 << flavour
        result[:, step // 2 :: step] = creator @ result[:, ::step]
    return result
