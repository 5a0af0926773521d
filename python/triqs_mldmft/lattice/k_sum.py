"""The sum of 1 / (zeta - H(k)) over k points. Importing this loads numba."""

import numpy as np

from ..util.arrays import Complex, Real
from ..util.jit import jit_compile

#: The number of k points that are inverted together, one in each SIMD lane.
_BATCH_SIZE = 64


@jit_compile
def sum_resolvents(zeta: Complex, hamiltonians: Complex, weights: Real) -> Complex:
    """Return the (n_z, n, n) weighted sum over k of the inverse of zeta - H(k).

    Parameters
    ----------
    zeta : (n_z, n, n) array
        Its anti-hermitian part must be definite, so that elimination needs no pivoting.
    hamiltonians : (n, n, n_k) array
    weights : (n_k,) array
    """
    size = zeta.shape[1]
    total = np.zeros(zeta.shape, np.complex128)
    # Axis 0 separates the real and imaginary parts, so that the loops over k vectorise.
    batch = np.zeros((2, size, size, _BATCH_SIZE))
    matrices = np.empty_like(batch)
    factors = np.empty((2, _BATCH_SIZE))
    for start in range(0, len(weights), _BATCH_SIZE):
        count = min(_BATCH_SIZE, len(weights) - start)
        batch_weights = weights[start : start + count]
        for row in range(size):
            for column in range(size):
                for k in range(count):
                    batch[0, row, column, k] = hamiltonians[row, column, start + k].real
                    batch[1, row, column, k] = hamiltonians[row, column, start + k].imag
        for index in range(len(zeta)):
            for row in range(size):
                for column in range(size):
                    element = zeta[index, row, column]
                    for k in range(count):
                        matrices[0, row, column, k] = element.real - batch[0, row, column, k]
                        matrices[1, row, column, k] = element.imag - batch[1, row, column, k]
            _invert_batch(matrices, factors, count)
            for row in range(size):
                for column in range(size):
                    real = 0.0
                    imaginary = 0.0
                    for k in range(count):
                        real += batch_weights[k] * matrices[0, row, column, k]
                        imaginary += batch_weights[k] * matrices[1, row, column, k]
                    total[index, row, column] += complex(real, imaginary)
    return total


@jit_compile
def _invert_batch(matrices: Real, factors: Real, count: int) -> None:
    """Invert the first `count` of (2, n, n, n_k) `matrices` by Gauss-Jordan elimination."""
    size = matrices.shape[1]
    for pivot in range(size):
        for k in range(count):
            real = matrices[0, pivot, pivot, k]
            imaginary = matrices[1, pivot, pivot, k]
            inverse_norm = 1 / (real * real + imaginary * imaginary)
            factors[0, k] = real * inverse_norm
            factors[1, k] = -imaginary * inverse_norm
            matrices[0, pivot, pivot, k] = 1
            matrices[1, pivot, pivot, k] = 0
        for column in range(size):
            for k in range(count):
                real = matrices[0, pivot, column, k]
                imaginary = matrices[1, pivot, column, k]
                matrices[0, pivot, column, k] = real * factors[0, k] - imaginary * factors[1, k]
                matrices[1, pivot, column, k] = real * factors[1, k] + imaginary * factors[0, k]
        for row in range(size):
            if row == pivot:
                continue
            for k in range(count):
                factors[0, k] = matrices[0, row, pivot, k]
                factors[1, k] = matrices[1, row, pivot, k]
                matrices[0, row, pivot, k] = 0
                matrices[1, row, pivot, k] = 0
            for column in range(size):
                for k in range(count):
                    real = matrices[0, pivot, column, k]
                    imaginary = matrices[1, pivot, column, k]
                    matrices[0, row, column, k] -= real * factors[0, k] - imaginary * factors[1, k]
                    matrices[1, row, column, k] -= real * factors[1, k] + imaginary * factors[0, k]
