"""The thermally occupied eigenstates of a model, found by walking out from its ground state.

With spin rotation symmetry only the sectors of least S_z are solved. They hold one state of each
multiplet, which gets the weight of all 2 S + 1.
"""

import heapq
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ....util.arrays import Matrix, Real
from . import kernels
from .atom import SparseMatrix
from .charges import add_charges
from .hamiltonian import Hamiltonian, list_seed_charges
from .model import Structure
from .subspace import SectorOperator, Subspace

#: Sector matrices are kept for reuse up to this many elements in all.
_MAX_CACHED_ELEMENTS = 4e7
#: The S^+ of sectors up to this dimension is kept between models.
_MAX_CACHED_RAISING_DIMENSION = 5000
#: The allowed error of an eigenvector, times its weight, in units of the precision.
_VECTOR_TOLERANCE = 0.03
#: Each S^2 is shifted by this energy, to separate degenerate multiplets. Any value near T will do.
_SPIN_SPLITTING = 0.137


class SectorStates(NamedTuple):
    """The occupied states of one sector; `weights` include all symmetric copies."""

    energies: Real
    vectors: Matrix
    weights: Real


class SectorOperators:
    """The matrices of `hamiltonian` by sector, in the working precision `dtype`."""

    def __init__(self, hamiltonian: Hamiltonian, structure: Structure, dtype: Any) -> None:
        self.hamiltonian = hamiltonian
        self.structure = structure
        self.dtype = np.dtype(dtype)
        self._cache: dict[int, SectorOperator] = {}
        self._cached_elements = 0

    def get_operator(self, charge: int) -> SectorOperator:
        """Return the Hamiltonian of the sector with this `charge`."""
        if charge in self._cache:
            return self._cache[charge]
        space = self.structure.space
        sector = space.get_sector(charge)
        matrix = kernels.build_matrix(self.hamiltonian, space.bath_table, sector, sector)
        operator = SectorOperator(matrix, self.dtype)
        self._cached_elements += len(operator.matrix[2])
        if self._cached_elements < _MAX_CACHED_ELEMENTS:
            self._cache[charge] = operator
        return operator


def find_thermal_states(
    operators: SectorOperators, precision: float
) -> tuple[dict[int, SectorStates], float]:
    """Return the states whose weight exceeds `precision`, by charge, and the weight of the rest.

    Energies are in units of the temperature.
    """
    structure = operators.structure
    window = -np.log(precision)
    subspaces = _explore_sectors(operators, window)
    min_tolerance = 10 * float(np.finfo(operators.dtype).eps)
    ground_energy = min(subspace.energies[0] for subspace in subspaces.values())

    def sum_weights(charge: int) -> float:
        weights = np.exp(ground_energy - subspaces[charge].energies)
        return structure.count_images(charge) * float(weights.sum())

    # Ritz values bound the partition function from below, and so the cut from above.
    partial_sums = {charge: sum_weights(charge) for charge in subspaces}
    found = {}
    for charge in sorted(subspaces, key=lambda charge: subspaces[charge].energies[0]):
        subspace = subspaces[charge]
        cut_energy = ground_energy + window - np.log(sum(partial_sums.values()))
        cut_energy = max(cut_energy, ground_energy + 1)
        if subspace.lowest_estimate < cut_energy:
            subspace.converge_states(cut_energy, _VECTOR_TOLERANCE, min_tolerance)
            count = int(np.searchsorted(subspace.energies, cut_energy))
            if count:
                energies, vectors, degeneracies = _resolve_spin(structure, charge, subspace, count)
                degeneracies = degeneracies * structure.count_images(charge)
                found[charge] = SectorStates(energies, vectors, degeneracies)
                if subspace.energies[0] < ground_energy:
                    factor = np.exp(subspace.energies[0] - ground_energy)
                    partial_sums = {key: value * factor for key, value in partial_sums.items()}
                    ground_energy = subspace.energies[0]
                partial_sums[charge] = float(degeneracies @ np.exp(ground_energy - energies))
        del subspaces[charge]
    return _assign_weights(found, ground_energy, precision)


def _assign_weights(
    found: dict[int, SectorStates], ground_energy: float, precision: float
) -> tuple[dict[int, SectorStates], float]:
    """Replace the degeneracies in ``weights`` by normalised weights that vanish at the cut."""
    boltzmann = {
        charge: np.exp(ground_energy - states.energies) for charge, states in found.items()
    }
    cut = precision * sum(found[charge].weights @ boltzmann[charge] for charge in found)
    cut = min(cut, 0.25)
    # The factor keeps the result continuous when a state crosses the cut.
    weights = {
        charge: found[charge].weights * values * np.clip(2 * (values / cut - 1), 0, 1)
        for charge, values in boltzmann.items()
    }
    total = sum(values.sum() for values in weights.values())
    occupied = {}
    for charge, states in found.items():
        kept = weights[charge] > 0
        if kept.any():
            vectors = states.vectors if kept.all() else states.vectors[kept]
            occupied[charge] = SectorStates(
                states.energies[kept], vectors, weights[charge][kept] / total
            )
    # Each state within the last decade stands for about one cut weight of states beyond it.
    marginal_count = sum(
        found[charge].weights @ (values < 10 * cut) for charge, values in boltzmann.items()
    )
    return occupied, float((1 + marginal_count) * cut / total)


def _explore_sectors(operators: SectorOperators, window: float) -> dict[int, Subspace]:
    """Return a rough subspace for each sector whose lowest energy may lie within `window`.

    The neighbours of each occupied sector are examined. Those of a sector in the lower half of the
    window are examined up to two particles away, since a gap may empty the sectors in between.
    """
    structure = operators.structure
    subspaces: dict[int, Subspace] = {}
    visited = set()
    queue: list[tuple[float, int]] = []
    ground_energy = np.inf
    #: How far hybridisation lowers the ground state below the lowest diagonal element.
    binding_energy: float | None = None

    def examine_sector(charge: int) -> None:
        nonlocal ground_energy, binding_energy
        if charge in visited:
            return
        visited.add(charge)
        if abs(structure.compute_double_spin(charge)) > 1:
            return
        operator = operators.get_operator(charge)
        guess = (
            None
            if binding_energy is None
            else min(operator.offset - binding_energy, ground_energy + window)
        )
        subspace = Subspace(
            operator, None if guess is None else max(guess, ground_energy), 1.5 * window
        )
        if binding_energy is None:
            subspace.converge_states(subspace.lowest_estimate, 0.1, 0.0)
        if subspace.energies[0] < ground_energy:
            ground_energy = float(subspace.energies[0])
            binding_energy = operator.offset - ground_energy
        if subspace.lowest_estimate < ground_energy + window:
            subspaces[charge] = subspace
            heapq.heappush(queue, (float(subspace.energies[0]), charge))

    for charge in list_seed_charges(operators.hamiltonian, structure, window):
        examine_sector(charge)
    while queue:
        energy, charge = heapq.heappop(queue)
        if energy < ground_energy + window:
            distance = 2 if energy < ground_energy + window / 2 else 1
            for neighbour in sorted(structure.list_neighbours(charge, distance)):
                examine_sector(neighbour)
    return subspaces


def _make_raising_matrix(structure: Structure, charge: int, dtype: np.dtype) -> SparseMatrix:
    """Return the total S^+ on the sector with this `charge`."""
    terms, step = structure.spin_raising_terms
    space = structure.space
    local_count = len(space.local_charges)
    no_local_terms = np.zeros(local_count + 1, np.int64), np.zeros(0, np.int64), np.zeros(0)
    raising = Hamiltonian(
        np.zeros(local_count), np.zeros(0), no_local_terms, terms, np.ones(len(terms.created))
    )
    target = space.get_sector(add_charges(charge, step))
    _, pointers, columns, values = kernels.build_matrix(
        raising, space.bath_table, target, space.get_sector(charge)
    )
    return sparse.csr_matrix(
        (values.astype(dtype), columns.view(np.int32), pointers.view(np.int32)),
        shape=(len(pointers) - 1, space.get_dimension(charge)),
    )


_get_cached_raising_matrix = lru_cache(maxsize=256)(_make_raising_matrix)


def _resolve_spin(
    structure: Structure, charge: int, subspace: Subspace, count: int
) -> tuple[Real, Matrix, Real]:
    """Return the `count` lowest energies and vectors, and how many states each stands for."""
    energies = subspace.energies[:count]
    vectors = subspace.vectors[:count]
    if structure.spin is None:
        return energies, vectors.copy(), np.ones(count)
    is_small = vectors.shape[1] <= _MAX_CACHED_RAISING_DIMENSION
    get_matrix = _get_cached_raising_matrix if is_small else _make_raising_matrix
    matrix = get_matrix(structure, charge, vectors.dtype)
    images = matrix @ vectors.T
    spin_z = structure.compute_double_spin(charge) / 2
    spin_squared = images.conj().T @ images + spin_z * (spin_z + 1) * np.eye(count)
    rotation = np.linalg.eigh(np.diag(energies) + _SPIN_SPLITTING * spin_squared)[1]
    squares = np.einsum("ij,ij->j", rotation.conj(), spin_squared @ rotation).real
    multiplicities = (
        np.rint(np.sqrt(1 + 4 * squares) / 2 - abs(spin_z) - 0.5) * 2 + 1 + 2 * abs(spin_z)
    )
    # For a half-integer spin, the image of the sector under a spin flip holds a second member.
    degeneracies = multiplicities / (2 if spin_z else 1)
    return (
        energies @ np.abs(rotation) ** 2,
        rotation.T.astype(vectors.dtype) @ vectors,
        degeneracies,
    )
