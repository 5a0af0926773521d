"""Symmetries of an interaction: exchanges of flavours, and spin rotation.

Block names are never used. Spin follows from the interaction, on the assumption that the k-th
flavour of one spin and the k-th flavour of the other belong to the same orbital.
"""

from collections.abc import Iterable
from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ....util.arrays import Integer, Matrix, Real
from .atom import (
    MAX_DENSE_DENSITY_MATRIX,
    TENSOR_ROUNDING,
    Atom,
    SparseMatrix,
    get_annihilators,
    make_occupation_table,
)
from .charges import list_interaction_transfers

#: Flavour a becomes flavour ``permutation[a]``.
Permutation = tuple[int, ...]

#: The order of the largest group that is used: that of five equivalent orbitals with two spins.
_MAX_GROUP_ORDER = 240


class SpinPairing(NamedTuple):
    """The flavours of each orbital, and whether the interaction conserves the total spin."""

    up: tuple[int, ...]
    down: tuple[int, ...]
    is_rotation_invariant: bool
    repulsion: float

    @property
    def rank(self) -> tuple[bool, float]:
        """The sort key: rotation symmetry first, then the largest repulsion within the pairs."""
        return not self.is_rotation_invariant, -self.repulsion

    @property
    def flip(self) -> Permutation:
        """The exchange of the two spins."""
        partners = dict(zip(self.up + self.down, self.down + self.up, strict=True))
        return tuple(partners[flavour] for flavour in sorted(partners))


def _is_invariant(atom: Atom, permutation: Permutation) -> bool:
    permuted = atom.tensor[np.ix_(*[permutation] * 4)]
    return bool(np.abs(permuted - atom.tensor).max() < 10 * TENSOR_ROUNDING)


def make_spin_raising_operator(pairing: SpinPairing) -> SparseMatrix:
    """Return the (2**N, 2**N) operator S^+ of the impurity."""
    c = get_annihilators(2 * len(pairing.up))
    return sum(c[up].T @ c[down] for up, down in zip(pairing.up, pairing.down, strict=True)).tocsr()


@lru_cache(maxsize=8)
def find_spin_pairings(atom: Atom) -> list[SpinPairing]:
    """Return the pairings under which `atom` conserves S_z and is symmetric under a spin flip.

    They are sorted by `SpinPairing.rank`.
    """
    count = atom.flavour_count
    transfers = list_interaction_transfers(atom.tensor)
    pairings = []
    for others in combinations(range(1, count), count // 2 - 1) if count % 2 == 0 else ():
        up = (0, *others)
        down = tuple(flavour for flavour in range(count) if flavour not in up)
        pairing = SpinPairing(up, down, False, 0.0)
        if transfers[:, up].sum(axis=1).any() or not _is_invariant(atom, pairing.flip):
            continue
        raising = np.zeros((count, count))
        raising[up, down] = 1
        # The commutator of S^+ with the interaction, antisymmetrised in each pair of indices.
        left = np.tensordot(raising, atom.tensor, 1)
        right = np.tensordot(atom.tensor, raising, 1)
        commutator = left - left.swapaxes(0, 1) - right + right.swapaxes(2, 3)
        is_invariant = bool(np.abs(commutator).max() < 10 * TENSOR_ROUNDING)
        repulsion = round(float(np.abs(atom.tensor[up, down, up, down]).sum()), 9)
        pairings.append(SpinPairing(up, down, is_invariant, repulsion))
    return sorted(pairings, key=lambda pairing: pairing.rank)


@lru_cache(maxsize=8)
def find_exchanges(atom: Atom) -> list[Permutation]:
    """Return the spin flips, and the exchanges of one or two pairs, that leave `atom` invariant."""
    pairs = list(combinations(range(atom.flavour_count), 2))
    swaps = [[pair] for pair in pairs]
    swaps += [
        [first, second] for first, second in combinations(pairs, 2) if not {*first} & {*second}
    ]
    repulsions = np.einsum("abab->ab", atom.tensor).round(9)
    exchanges = [pairing.flip for pairing in find_spin_pairings(atom)]
    for swap in swaps:
        images = list(range(atom.flavour_count))
        for first, second in swap:
            images[first] = second
            images[second] = first
        is_plausible = np.allclose(repulsions[images][:, images], repulsions, 0, 1e-8)
        if is_plausible and _is_invariant(atom, tuple(images)):
            exchanges.append(tuple(images))
    return exchanges


def generate_group(generators: Iterable[Permutation], flavour_count: int) -> Integer:
    """Return a (order, N) group with the identity first, from as many `generators` as fit in it."""
    accepted: list[Permutation] = []
    group = {tuple(range(flavour_count))}
    for generator in generators:
        if generator in group:
            continue
        closure = set(group)
        pending = list(group)
        while pending and len(closure) <= _MAX_GROUP_ORDER:
            element = pending.pop()
            for factor in (*accepted, generator):
                product = tuple(factor[flavour] for flavour in element)
                if product not in closure:
                    closure.add(product)
                    pending.append(product)
        if len(closure) <= _MAX_GROUP_ORDER:
            accepted.append(generator)
            group = closure
    return np.array(sorted(group))


def permute_local_states(permutations: Integer) -> tuple[Integer, Real]:
    """Return the (order, 2**N) images of the Fock states under `permutations`, and their signs."""
    occupations = make_occupation_table(permutations.shape[1])
    inversions = np.triu(permutations[:, :, None] > permutations[:, None, :]).astype(float)
    crossings = ((occupations @ inversions) * occupations).sum(axis=2)
    return (1 << permutations) @ occupations.T, 1 - 2 * (crossings % 2)


def average_over_spin_rotations(matrix: Any, raising: SparseMatrix, orbital_count: int) -> Matrix:
    """Return the spin-scalar part of a (2**N, 2**N) `matrix` that conserves S_z.

    On such a matrix the Casimir operator is [S^-, [S^+, .]], with the eigenvalue k (k + 1) for the
    part of rank k. Each factor of the product removes one rank.
    """
    lowering = raising.T
    is_large = len(matrix) > MAX_DENSE_DENSITY_MATRIX
    matrix = sparse.csr_matrix(matrix) if is_large else matrix
    for rank in range(orbital_count, 0, -1):
        commutator = raising @ matrix - matrix @ raising
        matrix = matrix - (lowering @ commutator - commutator @ lowering) / (rank * (rank + 1))
    return matrix.toarray() if is_large else matrix
