"""Krylov recurrences on one register's worth of vectors at once. Importing this loads numba.

The kernels are real, in float32 or float64. A complex vector is passed as its interleaved real and
imaginary parts, with the matrix from `embed_complex_matrix`.
"""

import numpy as np

from ....util.arrays import Complex, Integer, Real
from ....util.jit import jit_compile
from ....util.simd import REGISTER_BYTES, broadcast_scalar, load_row, store_row
from .kernels import SectorMatrix

#: Inner products are summed in the working precision over this many rows, and then in float64.
_SUMMATION_ROWS = 256
_MAX_LANCZOS_STEPS = 4000


@jit_compile
def embed_complex_matrix(matrix: SectorMatrix) -> SectorMatrix:
    """Return the real matrix of twice the dimension that acts as the complex `matrix` does."""
    diagonal, pointers, columns, values = matrix
    new_diagonal = np.empty(2 * len(diagonal))
    new_pointers = np.zeros(2 * len(diagonal) + 1, np.uint32)
    new_columns = np.empty(4 * len(columns) + 1, np.uint32)
    new_values = np.empty(4 * len(columns) + 1)
    count = 0
    for row in range(2 * len(diagonal)):
        part = row & 1
        new_diagonal[row] = diagonal[row >> 1]
        for index in range(pointers[row >> 1], pointers[(row >> 1) + 1]):
            new_columns[count] = 2 * columns[index] + part
            new_values[count] = values[index].real
            count += values[index].real != 0
            new_columns[count] = 2 * columns[index] + 1 - part
            new_values[count] = (2 * part - 1) * values[index].imag
            count += values[index].imag != 0
        new_pointers[row + 1] = count
    return new_diagonal, new_pointers, new_columns[:count], new_values[:count]


@jit_compile
def bound_spectrum(matrix: SectorMatrix) -> float:
    """Return Gershgorin's upper bound on the eigenvalues of `matrix`."""
    diagonal, pointers, _, values = matrix
    bound = -np.inf
    for row in range(len(diagonal)):
        total = diagonal[row]
        for index in range(pointers[row], pointers[row + 1]):
            total += abs(values[index])
        bound = max(bound, total)
    return bound


@jit_compile
def _allocate_workspace(vectors: Real) -> Real:
    """Return (2, dimension, lane_count) zeros, with each row in one cache line."""
    lane_count = REGISTER_BYTES // vectors.itemsize
    size = 2 * vectors.shape[1] * lane_count
    memory = np.zeros(size + lane_count, vectors.dtype)
    offset = np.int64(memory.ctypes.data) // -vectors.itemsize % lane_count
    return memory[offset : offset + size].reshape(2, vectors.shape[1], lane_count)


@jit_compile
def _gather_lanes(vectors: Real, indices: Integer, block: Real) -> None:
    """Copy the rows `indices` of `vectors` to the columns of `block`, and clear the rest."""
    for start in range(0, len(block), _SUMMATION_ROWS):
        tile = block[start : start + _SUMMATION_ROWS]
        for row in range(len(tile) if len(indices) < block.shape[1] else 0):
            store_row(tile, row, broadcast_scalar(0.0, tile))
        for lane in range(len(indices)):
            source = vectors[indices[lane], start:]
            for row in range(len(tile)):
                tile[row, lane] = source[row]


@jit_compile
def _scatter_lanes(block: Real, vectors: Real) -> None:
    """Copy the first columns of `block` to the rows of `vectors`."""
    for start in range(0, len(block), _SUMMATION_ROWS):
        tile = block[start : start + _SUMMATION_ROWS]
        for lane in range(len(vectors)):
            target = vectors[lane, start:]
            for row in range(len(tile)):
                target[row] = tile[row, lane]


@jit_compile
def _multiply_block(
    matrix: SectorMatrix, shift: float, factors: Real, x: Real, y: Real, start: int, stop: int
) -> None:
    """Set y = factors[0] (H - shift) x + factors[1] y in the rows from `start` to `stop`.

    `factors` is (3, lane_count). Its last row receives the inner products of these rows of x and y.
    """
    diagonal, pointers, columns, values = matrix
    shifts = broadcast_scalar(shift, x)
    scales = load_row(factors, 0)
    retained = load_row(factors, 1)
    products = broadcast_scalar(0.0, x)
    for row in range(np.uint64(start), np.uint64(stop)):
        own = load_row(x, row)
        total = (broadcast_scalar(diagonal[row], x) - shifts) * own
        index = np.uint64(pointers[row])
        end = np.uint64(pointers[row + np.uint64(1)])
        while index < end:
            total = total + broadcast_scalar(values[index], x) * load_row(x, columns[index])
            index += np.uint64(1)
        total = scales * total + retained * load_row(y, row)
        store_row(y, row, total)
        products = products + total * own
    store_row(factors, 2, products)


@jit_compile
def apply_chebyshev_filter(
    matrix: SectorMatrix, vectors: Real, degrees: Integer, lower: float, upper: float
) -> Real:
    """Damp the spectrum in [`lower`, `upper`] in the rows of `vectors`, and return H times them.

    `vectors` is (count, dimension), and is overwritten. Block k of lanes gets the Chebyshev
    polynomial of degree ``degrees[k]``, without normalisation.
    """
    count, dimension = vectors.shape
    workspace = _allocate_workspace(vectors)
    lane_count = workspace.shape[2]
    images = np.empty_like(vectors)
    factors = np.empty((3, lane_count), vectors.dtype)
    for start in range(0, count, lane_count):
        stop = min(start + lane_count, count)
        x = workspace[0]
        y = workspace[1]
        _gather_lanes(vectors, np.arange(start, stop), x)
        for step in range(degrees[start // lane_count]):
            store_row(factors, 0, broadcast_scalar((4 if step else 2) / (upper - lower), x))
            store_row(factors, 1, broadcast_scalar(-1.0 if step else 0.0, x))
            _multiply_block(matrix, (upper + lower) / 2, factors, x, y, np.int64(0), dimension)
            x, y = y, x
        store_row(factors, 0, broadcast_scalar(1.0, x))
        store_row(factors, 1, broadcast_scalar(0.0, x))
        _multiply_block(matrix, np.float64(0), factors, x, y, np.int64(0), dimension)
        _scatter_lanes(x, vectors[start:stop])
        _scatter_lanes(y, images[start:stop])
    return images


@jit_compile
def _subtract_projection(x: Real, y: Real, coefficients: Real, norms: Real) -> None:
    """Subtract ``coefficients[0]`` x from y, and set `norms` to the squared norms of the result."""
    factors = load_row(coefficients, 0)
    for lane in range(len(norms)):
        norms[lane] = 0.0
    for start in range(0, len(x), _SUMMATION_ROWS):
        squares = broadcast_scalar(0.0, x)
        for row in range(start, min(start + _SUMMATION_ROWS, len(x))):
            difference = load_row(y, row) - factors * load_row(x, row)
            store_row(y, row, difference)
            squares = squares + difference * difference
        store_row(coefficients, 2, squares)
        for lane in range(len(norms)):
            norms[lane] += coefficients[2, lane]


@jit_compile
def compute_resolvents(
    matrix: SectorMatrix,
    vectors: Real,
    order: Integer,
    energies: Real,
    tolerances: Real,
    y: Real,
) -> Complex:
    """Return the (count, len(y)) values <v_m| 1 / (i y + E_m - H) |v_m>, by Lanczos iteration.

    Parameters
    ----------
    matrix : SectorMatrix
    vectors : (count, dimension) array
    order : (count,) array
        The vectors in the order in which they fill the lanes: similar tolerances belong together.
    energies : (count,) array
        E_m.
    tolerances : (count,) array
        Iteration stops once the bound |residual|^2 / y on the error at ``y[0]`` is below these.
    y : (n_y,) array
        Positive and ascending.
    """
    count, dimension = vectors.shape
    workspace = _allocate_workspace(vectors)
    lane_count = workspace.shape[2]
    result = np.empty((count, len(y)), np.complex128)
    factors = np.zeros((3, lane_count), vectors.dtype)
    # The tridiagonal matrix: alphas - E, and the squared norms of the unnormalised Lanczos vectors.
    diagonals = np.empty((_MAX_LANCZOS_STEPS, lane_count))
    squares = np.empty((_MAX_LANCZOS_STEPS + 1, lane_count))
    inverse_pivots = np.empty(lane_count, np.complex128)
    bounds = np.empty(lane_count)
    real = np.empty(lane_count)
    imaginary = np.empty(lane_count)
    for start in range(0, count, lane_count):
        indices = order[start : start + lane_count]
        current = workspace[0]
        previous = workspace[1]
        _gather_lanes(vectors, indices, current)
        store_row(factors, 0, broadcast_scalar(0.0, factors))
        _subtract_projection(previous, current, factors, squares[0])
        for lane in range(lane_count):
            inverse_pivots[lane] = 0.0
            bounds[lane] = squares[0, lane] / y[0]
        step_count = 0
        is_converged = False
        while not is_converged and step_count < _MAX_LANCZOS_STEPS:
            alphas = diagonals[step_count]
            for lane in range(lane_count):
                # A lane that has exhausted its Krylov space continues with zeros.
                square = squares[step_count, lane]
                is_active = square > 1e-30 and (
                    not step_count or squares[step_count - 1, lane] > 1e-30
                )
                factors[0, lane] = square**-0.5 if is_active else 0.0
                is_coupled = is_active and step_count > 0
                factors[1, lane] = (
                    -np.sqrt(square / squares[step_count - 1, lane]) if is_coupled else 0.0
                )
                alphas[lane] = 0.0
            for row in range(0, dimension, _SUMMATION_ROWS):
                stop = min(row + _SUMMATION_ROWS, dimension)
                _multiply_block(matrix, np.float64(0), factors, current, previous, row, stop)
                for lane in range(lane_count):
                    alphas[lane] += factors[2, lane] * factors[0, lane]
            for lane in range(lane_count):
                factors[0, lane] *= alphas[lane]
            _subtract_projection(current, previous, factors, squares[step_count + 1])
            current, previous = previous, current
            is_converged = True
            for lane in range(len(indices)):
                alphas[lane] -= energies[indices[lane]]
                pivot = (
                    complex(-alphas[lane], y[0]) - squares[step_count, lane] * inverse_pivots[lane]
                )
                modulus = pivot.real**2 + pivot.imag**2
                inverse_pivots[lane] = complex(pivot.real / modulus, -pivot.imag / modulus)
                bounds[lane] *= squares[step_count + 1, lane] / modulus
                is_converged &= bounds[lane] <= tolerances[indices[lane]]
            step_count += 1
        for node in range(len(y)):  # The continued fraction, from its end
            for lane in range(lane_count):
                real[lane] = 0.0
                imaginary[lane] = 0.0
            for step in range(step_count - 1, -1, -1):
                for lane in range(lane_count):
                    pivot_real = -diagonals[step, lane] - real[lane]
                    pivot_imaginary = y[node] - imaginary[lane]
                    scale = squares[step, lane] / (pivot_real**2 + pivot_imaginary**2)
                    real[lane] = scale * pivot_real
                    imaginary[lane] = -scale * pivot_imaginary
            for lane in range(len(indices)):
                value = complex(real[lane], imaginary[lane])
                result[indices[lane], node] = value if is_converged else np.nan
    return result
