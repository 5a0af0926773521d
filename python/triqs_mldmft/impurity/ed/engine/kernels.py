"""Operators on the states of a sector. Importing this loads numba.

Vectors are the rows of (count, dimension) arrays. All kernels take real and complex input.
"""

import numpy as np

from ....util.arrays import Integer, Matrix, Real
from ....util.jit import jit_compile
from ....util.simd import count_bits
from .basis import BathTable, Sector
from .hamiltonian import Hamiltonian
from .model import CompressedRows

#: The diagonal of a matrix, and the row pointers, columns and values of its other elements.
SectorMatrix = tuple[Real, np.ndarray, np.ndarray, Matrix]


@jit_compile
def build_matrix(
    operator: Hamiltonian, table: BathTable, row_sector: Sector, column_sector: Sector
) -> SectorMatrix:
    """Return the elements of `operator` between two sectors. A column may repeat within a row."""
    local_pointers, local_columns, local_values = operator.local_terms
    terms = operator.hopping_terms
    local_count = len(operator.local_energies)
    flavour_count = count_bits(local_count - 1)
    dimension = row_sector.starts[-1]
    capacity = 1
    for local_state in range(local_count):
        width = local_pointers[local_state + 1] - local_pointers[local_state]
        for term in range(len(terms.created)):
            width += _is_local_match(
                terms.created[term], terms.annihilated[term], local_state, local_count
            )
        capacity += width * (row_sector.starts[local_state + 1] - row_sector.starts[local_state])
    diagonal = np.empty(dimension)
    pointers = np.zeros(dimension + 1, np.uint32)
    columns = np.empty(capacity, np.uint32)
    values = np.empty(capacity, operator.hoppings.dtype)
    # The terms on one local state: flipped, required and sign bits of the bath, and the column.
    active = np.empty((len(terms.created), 4), np.int64)
    active_values = np.empty(len(terms.created), operator.hoppings.dtype)
    count = 0
    for local_state in range(local_count):
        first_row = row_sector.starts[local_state]
        run_length = row_sector.starts[local_state + 1] - first_row
        active_count = 0
        for term in range(len(terms.created) if run_length else 0):
            if _is_local_match(
                terms.created[term], terms.annihilated[term], local_state, local_count
            ):
                flipped = terms.created[term] | terms.annihilated[term]
                active[active_count, 0] = flipped >> flavour_count
                active[active_count, 1] = terms.created[term] >> flavour_count
                active[active_count, 2] = terms.between[term] >> flavour_count
                active[active_count, 3] = column_sector.starts[
                    (local_state ^ flipped) & (local_count - 1)
                ]
                sign = 1.0 - 2.0 * (count_bits(terms.between[term] & local_state) & 1)
                active_values[active_count] = sign * operator.hoppings[term]
                active_count += 1
        for rank in range(run_length):
            bath_state = table.states[row_sector.bath_starts[local_state] + rank]
            energy = operator.local_energies[local_state]
            for site in range(len(operator.site_energies)):
                energy += operator.site_energies[site] * (bath_state >> site & 1)
            diagonal[first_row + rank] = energy
            for index in range(local_pointers[local_state], local_pointers[local_state + 1]):
                columns[count] = column_sector.starts[local_columns[index]] + rank
                values[count] = local_values[index]
                count += 1
            for term in range(np.uint64(active_count)):
                # Written without a branch: an element that does not exist is overwritten.
                position = np.uint64(count)
                flipped = active[term, 0]
                columns[position] = active[term, 3] + table.ranks[np.uint64(bath_state ^ flipped)]
                sign = 1.0 - 2.0 * (count_bits(active[term, 2] & bath_state) & 1)
                values[position] = sign * active_values[term]
                count += bath_state & flipped == active[term, 1]
            pointers[first_row + rank + 1] = count
    return diagonal, pointers, columns[:count], values[:count]


@jit_compile
def _is_local_match(created: int, annihilated: int, local_state: int, local_count: int) -> bool:
    """Return whether a row with this `local_state` can result from c^+_p c_q."""
    return local_state & (created | annihilated) == created & (local_count - 1)


@jit_compile
def expand_matrix(matrix: SectorMatrix) -> Matrix:
    """Return a square sparse `matrix` as a dense array."""
    diagonal, pointers, columns, values = matrix
    dense = np.zeros((len(diagonal), len(diagonal)), values.dtype)
    for row in range(len(diagonal)):
        dense[row, row] = diagonal[row]
        for index in range(pointers[row], pointers[row + 1]):
            dense[row, columns[index]] += values[index]
    return dense


@jit_compile
def apply_local_operator(
    operators: CompressedRows,
    operator_index: int,
    source_starts: Integer,
    target_starts: Integer,
    vectors: Matrix,
    result: Matrix,
) -> None:
    """Add one of the stacked impurity `operators`, applied to the rows of `vectors`, to `result`.

    `source_starts` and `target_starts` are those of the sectors of `vectors` and of `result`.
    """
    pointers, columns, values = operators
    local_count = len(target_starts) - 1
    for state in range(len(vectors)):
        for local_state in range(local_count):
            image = result[state, target_starts[local_state] : target_starts[local_state + 1]]
            row = operator_index * local_count + local_state
            for index in range(pointers[row], pointers[row + 1] if len(image) else 0):
                source = vectors[state, source_starts[columns[index]] :]
                for rank in range(len(image)):
                    image[rank] += values[index] * source[rank]


@jit_compile
def add_density_matrix(sector: Sector, vectors: Matrix, weights: Real, result: Matrix) -> None:
    """Add the weighted rows of `vectors`, traced over the bath, to (2**N, 2**N) `result`."""
    starts = sector.starts
    for first in range(len(result)):
        length = starts[first + 1] - starts[first]
        for second in range(first + 1 if length else 0):
            is_empty = starts[second + 1] == starts[second]
            if is_empty or sector.bath_starts[first] != sector.bath_starts[second]:
                continue
            total = 0 * result[0, 0]
            for state in range(len(vectors)):
                left = vectors[state, starts[first] :]
                right = vectors[state, starts[second] :]
                overlap = 0 * total
                for rank in range(length):
                    overlap += left[rank] * np.conj(right[rank])
                total += weights[state] * overlap
            result[first, second] += total
            if first != second:
                result[second, first] += np.conj(total)


@jit_compile
def symmetrise_density_matrix(matrix: Matrix, images: Integer, signs: Real) -> Matrix:
    """Return the mean of `matrix` over permutations with (order, 2**N) `images` and `signs`."""
    result = np.zeros_like(matrix)
    for row in range(len(matrix)):
        for column in range(len(matrix)):
            value = matrix[row, column] / len(images)
            for index in range(len(images) if value != 0 else 0):
                sign = signs[index, row] * signs[index, column]
                result[images[index, row], images[index, column]] += sign * value
    return result
