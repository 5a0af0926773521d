"""An impurity with a discrete bath, and what depends only on its structure."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ....poles import Poles
from ....util.arrays import Integer, Matrix, Real
from . import symmetry
from .atom import Atom, SparseMatrix, get_annihilators, make_occupation_table
from .basis import get_fock_space
from .charges import add_charges, find_flavour_charges, list_interaction_transfers, sum_charges

#: Indices of flavours or of operators.
Group = tuple[int, ...]
#: The row pointers, columns and values of a sparse matrix, as the kernels take it.
CompressedRows = tuple[Integer, Integer, Matrix]


@dataclass(frozen=True, eq=False)
class Observables:
    """Bosonic (2**N, 2**N) `operators` O_k of the impurity, whose correlations are requested."""

    operators: tuple[SparseMatrix, ...]


class AndersonModel(NamedTuple):
    r"""An Anderson model with N flavours and n bath sites.

    .. math:: H = s H_{int} + \sum t_{ab} c^\dagger_a c_b + \sum \epsilon_k b^\dagger_k b_k
        + \sum (V_{ak} c^\dagger_a b_k + h.c.)

    Attributes
    ----------
    atom : Atom
    strength : float
        :math:`s`.
    level : (N, N) hermitian array
        :math:`t`.
    energies : (n,) array
    hoppings : (N, n) array
        No column is zero.
    observables : Observables, optional
    """

    atom: Atom
    strength: float
    level: Matrix
    energies: Real
    hoppings: Matrix
    observables: Observables | None = None


def make_anderson_model(
    atom: Atom, strength: float, weiss: Poles, observables: Observables | None = None
) -> AndersonModel:
    """Return the model with the (N, N) `weiss` field, without the sites that have no hopping."""
    is_coupled = weiss.amplitudes.any(axis=0)
    bath = weiss.energies[is_coupled], weiss.amplitudes[:, is_coupled]
    return AndersonModel(atom, strength, weiss.constant, *bath, observables)


class Transition(NamedTuple):
    """The `operators` of one group on a sector, standing for `multiplicity` symmetric copies."""

    operators: Group
    target: int
    sign: int
    multiplicity: int


class OneBodyTerms(NamedTuple):
    """Terms c^+_p c_q with p != q, as (n,) bit masks: `created` 2^p, `annihilated` 2^q and
    `between`, the modes that give the fermion sign."""

    created: Integer
    annihilated: Integer
    between: Integer


def make_one_body_terms(created: Integer, annihilated: Integer) -> OneBodyTerms:
    """Return the terms for (n,) mode indices."""
    between = (1 << np.maximum(created, annihilated)) - (2 << np.minimum(created, annihilated))
    return OneBodyTerms(1 << created, 1 << annihilated, between)


def compress_rows(matrix: SparseMatrix) -> CompressedRows:
    """Return the arrays of a sparse `matrix`, with the index type that the kernels expect."""
    matrix = sparse.csr_matrix(matrix)
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data


class Structure:
    """The sectors and symmetries of all models with the same pattern of equal and zero parameters.

    Operator k is c_k for k < N, q_(k - N) for k < 2 N, and then each of the observables.

    Parameters
    ----------
    atom : Atom
    level_labels : tuple
        N^2 integers that are equal where the level's elements are, and 0 where they are zero.
    sites : tuple
        For each site, the flavours that it couples to, and a label for its energy and hoppings.
    observables : Observables or None
    """

    def __init__(
        self,
        atom: Atom,
        level_labels: tuple[int, ...],
        sites: tuple[tuple[Group, int], ...],
        observables: Observables | None,
    ) -> None:
        self.atom = atom
        self.flavour_count = count = atom.flavour_count
        self._level_labels = np.reshape(level_labels, (count, count))
        self._sites = sites
        self._observables = observables.operators if observables else ()
        transfers = self._list_transfers()
        own_charges = self.flavour_charges = find_flavour_charges(transfers)
        if self._observables:  # An observable must not leave its sector.
            occupations = make_occupation_table(count)
            elements = np.hstack([operator.nonzero() for operator in self._observables])
            changes = occupations[elements[0]] - occupations[elements[1]]
            self.flavour_charges = find_flavour_charges(np.vstack([transfers, changes]))
        self._site_flavours = np.array([flavours[0] for flavours, _ in sites], np.int64)
        self.site_charges = self.flavour_charges[self._site_flavours]
        self.space = get_fock_space(
            tuple(self.flavour_charges.tolist()), tuple(self.site_charges.tolist())
        )
        #: The flavours that no charge of the Hamiltonian tells apart, so that G couples them.
        self.groups: list[Group] = sorted(
            tuple(np.flatnonzero(own_charges == charge).tolist())
            for charge in set(own_charges.tolist())
        )
        self.spin = self._find_spin_rotation()
        self.permutations = symmetry.generate_group(
            filter(self._is_symmetric, symmetry.find_exchanges(atom)), count
        )
        self.local_images, self.local_signs = symmetry.permute_local_states(self.permutations)
        self._images: dict[int, Integer] = {}
        self._double_spins: dict[int, int] = {}
        self._transitions: dict[int, list[Transition]] = {}
        self._neighbours: dict[tuple[int, int], set[int]] = {}

        couplings = np.zeros((count + len(sites),) * 2, bool)
        couplings[:count, :count] = self._level_labels != 0
        for site, (flavours, _) in enumerate(sites):
            couplings[flavours, count + site] = True
        np.fill_diagonal(couplings, False)
        #: The off-diagonal elements of the one-body matrix that are not zero.
        self.hopping_indices = np.nonzero(couplings | couplings.T)
        self.hopping_terms = make_one_body_terms(*self.hopping_indices)

    def _list_transfers(self) -> Integer:
        identity = np.eye(self.flavour_count, dtype=np.int64)
        pairs = [(flavours[0], other) for flavours, _ in self._sites for other in flavours[1:]]
        first, second = np.array([*np.argwhere(self._level_labels), *pairs, (0, 0)]).T
        hoppings = identity[first] - identity[second]
        return np.vstack([list_interaction_transfers(self.atom.tensor), hoppings])

    def _map_sites(self, permutation: symmetry.Permutation) -> list[int] | None:
        """Return the image of each site, if `permutation` leaves all one-body terms invariant."""
        if (self._level_labels[np.ix_(permutation, permutation)] != self._level_labels).any():
            return None
        unused = dict(enumerate(self._sites))
        images = []
        for flavours, label in self._sites:
            image = tuple(permutation[flavour] for flavour in flavours), label
            index = next((index for index, site in unused.items() if site == image), None)
            if index is None:
                return None
            images.append(index)
            del unused[index]
        return images

    def _is_symmetric(self, permutation: symmetry.Permutation) -> bool:
        if self.spin is not None:  # The exchange must commute with the total spin.
            pairs = list(zip(self.spin.up, self.spin.down, strict=True))
            images = {(permutation[up], permutation[down]) for up, down in pairs}
            if images not in ({*pairs}, {pair[::-1] for pair in pairs}):
                return False
        (states,), (signs,) = symmetry.permute_local_states(np.array([permutation]))
        matrix = sparse.csr_matrix((signs, (states, np.arange(len(states)))))
        return self._map_sites(permutation) is not None and any(
            all(
                abs(matrix @ operator @ matrix.T - parity * operator).max() < 1e-12
                for operator in self._observables
            )
            for parity in (1, -1)
        )

    def _find_spin_rotation(self) -> symmetry.SpinPairing | None:
        """Return the pairing whose total spin is conserved, if S^+ maps sectors to sectors."""
        if self._observables:
            return None
        for pairing in symmetry.find_spin_pairings(self.atom):
            up = self.flavour_charges[list(pairing.up)]
            down = self.flavour_charges[list(pairing.down)]
            steps = set(add_charges(up, down, -1).tolist())
            is_usable = pairing.is_rotation_invariant and len(steps) == 1 and not {*up} & {*down}
            if is_usable and self._map_sites(pairing.flip) is not None:
                return pairing
        return None

    @cached_property
    def spin_raising_terms(self) -> tuple[OneBodyTerms, int]:
        """The total S^+ of impurity and bath, and the charge that it adds."""
        assert self.spin is not None
        images = np.array(self._map_sites(self.spin.flip), np.int64)
        sites = np.flatnonzero(np.isin(self._site_flavours, self.spin.up))
        created = np.concatenate([self.spin.up, self.flavour_count + sites])
        annihilated = np.concatenate([self.spin.down, self.flavour_count + images[sites]])
        up, down = self.flavour_charges[[self.spin.up[0], self.spin.down[0]]].tolist()
        return make_one_body_terms(created, annihilated), add_charges(up, down, -1)

    @cached_property
    def local_spin_raising(self) -> SparseMatrix:
        """The S^+ of the impurity alone."""
        assert self.spin is not None
        return symmetry.make_spin_raising_operator(self.spin)

    @cached_property
    def interaction(self) -> tuple[Real, CompressedRows]:
        """The (2**N,) diagonal of the interaction, and its other elements."""
        diagonal = self.atom.h_int.diagonal()
        return diagonal.real.copy(), compress_rows(self.atom.h_int - sparse.diags(diagonal))

    @cached_property
    def operators(self) -> dict[int, CompressedRows]:
        """All K operators stacked as (K 2**N, 2**N) at the key -1, and their adjoints at 1."""
        annihilators = get_annihilators(self.flavour_count)
        operators = [*annihilators, *self.atom.commutators, *self._observables]
        adjoints = [operator.conj().T for operator in operators]
        return {
            -1: compress_rows(sparse.vstack(operators)),
            1: compress_rows(sparse.vstack(adjoints)),
        }

    @cached_property
    def operator_permutations(self) -> Integer:
        """The (order, K) images of the operators. An observable is its own, up to a sign."""
        count = self.flavour_count
        fixed = np.tile(2 * count + np.arange(len(self._observables)), (len(self.permutations), 1))
        return np.hstack([self.permutations, count + self.permutations, fixed])

    def count_particles(self, charge: int) -> Integer:
        """Return (N,) numbers of particles by flavour, bath included, that have this `charge`."""
        local_state, bath_state = self.space.get_first_state(charge)
        is_occupied = bath_state >> np.arange(len(self._sites)) & 1 == 1
        counts = np.bincount(self._site_flavours[is_occupied], minlength=self.flavour_count)
        return counts + (local_state >> np.arange(self.flavour_count) & 1)

    def get_images(self, charge: int) -> Integer:
        """Return the (order,) images of a sector under the permutations."""
        if charge not in self._images:
            charges = self.flavour_charges[self.permutations]
            self._images[charge] = sum_charges(charges, self.count_particles(charge))
        return self._images[charge]

    def get_representative(self, charge: int) -> int:
        """Return the sector that is diagonalised for all images of this one."""
        return int(self.get_images(charge).max())

    def count_images(self, charge: int) -> int:
        """Return the number of sectors that are images of this one."""
        return len(self.permutations) // int((self.get_images(charge) == charge).sum())

    def compute_double_spin(self, charge: int) -> int:
        """Return 2 S_z of a sector; 0 without rotation symmetry."""
        if self.spin is None:
            return 0
        if charge not in self._double_spins:
            counts = self.count_particles(charge)
            up, down = (counts[list(flavours)].sum() for flavours in (self.spin.up, self.spin.down))
            self._double_spins[charge] = int(up - down)
        return self._double_spins[charge]

    def list_neighbours(self, charge: int, distance: int) -> set[int]:
        """Return the representatives reached by adding or removing up to `distance` particles."""
        if (charge, distance) not in self._neighbours:
            neighbours = {
                self.get_representative(transition.target)
                for transition in self.list_transitions(charge)
            }
            if distance > 1:
                neighbours = neighbours.union(
                    *(self.list_neighbours(other, distance - 1) for other in neighbours)
                )
            self._neighbours[charge, distance] = neighbours
        return self._neighbours[charge, distance]

    def list_transitions(self, charge: int) -> list[Transition]:
        """Return the inequivalent transitions out of a sector; sign 1 adds a particle.

        The multiplicities count the groups that the sector's own symmetries make equivalent.
        """
        if charge not in self._transitions:
            stabiliser = self.permutations[self.get_images(charge) == charge]
            orbits: dict[int, list[Group]] = {}
            for group in self.groups:
                orbits.setdefault(int(stabiliser[:, group].min()), []).append(group)
            transitions = []
            for sign in (1, -1):
                for orbit in orbits.values():
                    target, group = max(
                        (add_charges(charge, int(self.flavour_charges[group[0]]), sign), group)
                        for group in orbit
                    )
                    if self.space.get_dimension(target):
                        transitions.append(Transition(group, target, sign, len(orbit)))
                if self._observables:
                    first = 2 * self.flavour_count
                    indices = tuple(range(first, first + len(self._observables)))
                    transitions.append(Transition(indices, charge, sign, 1))
            self._transitions[charge] = transitions
        return self._transitions[charge]


_get_cached_structure = lru_cache(maxsize=128)(Structure)


def get_structure(model: AndersonModel) -> Structure:
    """Return the cached `Structure` of `model`."""
    labels: dict[object, int] = {0.0: 0}
    level_labels = [labels.setdefault(value, len(labels)) for value in model.level.ravel().tolist()]
    sites = []
    for energy, hoppings in zip(model.energies.tolist(), model.hoppings.T.tolist(), strict=True):
        flavours = tuple([flavour for flavour, hopping in enumerate(hoppings) if hopping])
        sites.append((flavours, labels.setdefault((energy, *filter(None, hoppings)), len(labels))))
    return _get_cached_structure(model.atom, tuple(level_labels), tuple(sites), model.observables)
