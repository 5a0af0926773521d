"""Small models, whose sectors are all diagonalised completely. Importing this loads numba."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ....util.arrays import Complex, Integer, Matrix, Real
from ....util.jit import jit_compile
from .basis import BathTable, Sector
from .hamiltonian import Hamiltonian
from .kernels import add_density_matrix, apply_local_operator, build_matrix, expand_matrix
from .model import CompressedRows, Structure

#: Complete diagonalisation is faster up to this size (tests/benchmarks/ed/one_orbital.py).
MAX_DENSE_DIMENSION = 64
_MAX_DENSE_STATES = 2**12


class DensePlan(NamedTuple):
    """The sectors and transitions that symmetry leaves to be computed.

    Attributes
    ----------
    starts, bath_starts : arrays
        Those of each `Sector`, stacked.
    multiplicities : (n_sectors,) array
        How many sectors each stands for in the partition function.
    transitions : (n_transitions, 4 + K) array
        The source, the target, the multiplicity, the number of operators, and their indices.
    """

    starts: Integer
    bath_starts: Integer
    multiplicities: Real
    transitions: Integer


@lru_cache(maxsize=128)
def get_dense_plan(structure: Structure) -> DensePlan | None:
    """Return the plan for `structure`, or None if a sector is too large."""
    space = structure.space
    if len(space.local_charges) * len(space.bath_table.states) > _MAX_DENSE_STATES:
        return None
    charges = space.list_charges()
    if max(map(space.get_dimension, charges)) > MAX_DENSE_DIMENSION:
        return None
    representatives = sorted(set(map(structure.get_representative, charges)))
    indices = {charge: index for index, charge in enumerate(representatives)}
    count = structure.flavour_count
    rows = []
    for charge in representatives:
        for group, target, sign, multiplicity in structure.list_transitions(charge):
            if sign == 1:
                operators = [*group, *(index + count for index in group if index < count)]
                padding = [0] * (structure.operator_permutations.shape[1] - len(operators))
                multiplicity *= structure.count_images(charge)
                pair = indices[charge], indices.setdefault(target, len(indices))
                rows.append([*pair, multiplicity, len(operators), *operators, *padding])
    multiplicities = np.zeros(len(indices))
    multiplicities[: len(representatives)] = list(map(structure.count_images, representatives))
    starts, bath_starts = zip(*map(space.get_sector, indices), strict=True)
    return DensePlan(np.array(starts), np.array(bath_starts), multiplicities, np.array(rows))


@jit_compile
def solve_dense_model(
    hamiltonian: Hamiltonian,
    table: BathTable,
    plan: DensePlan,
    adjoints: CompressedRows,
    beta: float,
    y: Real,
    precision: float,
) -> tuple[Matrix, Complex]:
    """Return the (2**N, 2**N) density matrix and the (len(y), K, K) Green's functions at i `y`.

    Both still have to be averaged over the permutations. `adjoints` are those of the K operators.
    """
    dtype = hamiltonian.hoppings.dtype
    sector_count = len(plan.starts)
    # Sector s has the states from first[s] on, and its vectors begin at offsets[s].
    first = np.zeros(sector_count + 1, np.int64)
    offsets = np.zeros(sector_count + 1, np.int64)
    for index in range(sector_count):
        first[index + 1] = first[index] + plan.starts[index, -1]
        offsets[index + 1] = offsets[index] + plan.starts[index, -1] ** 2
    energies = np.empty(first[-1])
    vectors = np.empty(offsets[-1], dtype)
    ground_energy = np.inf
    for index in range(sector_count):
        sector = Sector(plan.starts[index], plan.bath_starts[index])
        values, columns = np.linalg.eigh(
            expand_matrix(build_matrix(hamiltonian, table, sector, sector))
        )
        ground_energy = min(ground_energy, values[0])
        for state in range(len(values)):
            energies[first[index] + state] = values[state]
            for row in range(len(values)):
                vectors[offsets[index] + state * len(values) + row] = columns[row, state]

    weights = np.empty(len(energies))
    for state in range(len(energies)):
        # Subtracting the cut keeps the result continuous when a state crosses it.
        weights[state] = max(np.exp(beta * (ground_energy - energies[state])) - precision, 0.0)
    # A loop that both stores and sums is vectorised only if its arrays lie far apart in memory, so
    # its rounding would depend on their addresses.
    partition_function = 0.0
    for index in range(sector_count):
        partition_function += (
            plan.multiplicities[index] * weights[first[index] : first[index + 1]].sum()
        )
    weights /= partition_function

    local_count = len(hamiltonian.local_energies)
    density_matrix = np.zeros((local_count, local_count), dtype)
    scaled_weights = np.empty(len(energies))
    for index in range(sector_count):
        size = plan.starts[index, -1]
        for state in range(size):
            scaled_weights[state] = plan.multiplicities[index] * weights[first[index] + state]
        sector = Sector(plan.starts[index], plan.bath_starts[index])
        states = vectors[offsets[index] : offsets[index + 1]].reshape(size, size)
        add_density_matrix(sector, states, scaled_weights, density_matrix)

    operator_count = plan.transitions.shape[1] - 4
    green = np.zeros((len(y), operator_count, operator_count), np.complex128)
    for row in range(len(plan.transitions)):
        transition = plan.transitions[row]
        source = transition[0]
        target = transition[1]
        if weights[first[source]] + weights[first[target]] == 0:
            continue
        source_size = plan.starts[source, -1]
        target_size = plan.starts[target, -1]
        operators = transition[4 : 4 + transition[3]]
        states = vectors[offsets[source] : offsets[source + 1]].reshape(source_size, source_size)
        images = np.zeros((len(operators) * source_size, target_size), dtype)
        for index in range(len(operators)):
            apply_local_operator(
                adjoints,
                operators[index],
                plan.starts[source],
                plan.starts[target],
                states,
                images[index * source_size : (index + 1) * source_size],
            )
        bras = np.empty((target_size, target_size), dtype)
        for state in range(target_size):
            for column in range(target_size):
                bras[column, state] = np.conj(
                    vectors[offsets[target] + state * target_size + column]
                )
        amplitudes = (images @ bras).reshape(len(operators), source_size * target_size)
        poles = np.empty(source_size * target_size)
        thermal_weights = np.empty(source_size * target_size)
        pole_count = 0
        for initial in range(source_size):
            for final in range(target_size):
                weight = weights[first[source] + initial] + weights[first[target] + final]
                if weight == 0:
                    break
                poles[pole_count] = (
                    energies[first[target] + final] - energies[first[source] + initial]
                )
                thermal_weights[pole_count] = transition[2] * weight
                for index in range(len(operators)):
                    amplitudes[index, pole_count] = amplitudes[index, initial * target_size + final]
                pole_count += 1
        _add_poles(poles[:pole_count], thermal_weights, amplitudes, operators, y, green)
    return density_matrix, green


@jit_compile
def _add_poles(
    poles: Real, weights: Real, amplitudes: Matrix, operators: Integer, y: Real, green: Complex
) -> None:
    """Add the sum of w_p conj(A_kp) A_lp / (i y - pole_p) to `green`, at `operators`."""
    lorentzians = np.empty(len(poles))
    for node in range(len(y)):
        for pole in range(len(poles)):
            lorentzians[pole] = weights[pole] / (poles[pole] * poles[pole] + y[node] * y[node])
        for left in range(len(operators)):
            for right in range(left + 1):
                even = 0 * amplitudes[0, 0]
                odd = even
                for pole in range(len(poles)):
                    residue = np.conj(amplitudes[left, pole]) * amplitudes[right, pole]
                    even -= residue * lorentzians[pole] * poles[pole]
                    odd -= residue * lorentzians[pole]
                green[node, operators[left], operators[right]] += even + 1j * y[node] * odd
                if left != right:
                    mirrored = np.conj(even) + 1j * y[node] * np.conj(odd)
                    green[node, operators[right], operators[left]] += mirrored
