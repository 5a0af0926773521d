"""Products over stacks of real vectors and matrices, for NumPy 1 and 2."""

import numpy as np

from .arrays import Real


def multiply_matrix_vector(matrices: Real, vectors: Real) -> Real:
    """Return the (..., m) products of (..., m, n) `matrices` and (..., n) `vectors`."""
    return (matrices @ vectors[..., None])[..., 0]


def multiply_vector_matrix(vectors: Real, matrices: Real) -> Real:
    """Return the (..., n) products of (..., m) `vectors` and (..., m, n) `matrices`."""
    return (vectors[..., None, :] @ matrices)[..., 0, :]


def compute_inner_product(first: Real, second: Real) -> Real:
    """Return the inner products along the last axis of two (..., n) arrays."""
    return np.einsum("...i,...i->...", first, second)
