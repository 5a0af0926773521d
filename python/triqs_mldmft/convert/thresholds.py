"""Removal of the off-diagonal and imaginary parts of a Weiss field that count as zero."""

import numpy as np

from ..impurity.rounding import ROUNDING_THRESHOLD
from ..util.arrays import Complex, Matrix, Real

#: A threshold of ``solve`` removes an element of the hybridisation only below this fraction of the
#: bath's scale, which is a twentieth of the default tolerance. CTHYB keeps larger ones too.
_MAX_DROPPED_HYBRIDISATION = 1e-4
#: The level is extrapolated from the upper half of the mesh, as a polynomial in 1 / w^2.
_TAIL_DEGREE = 2


def split_matrix_function(values: Complex) -> tuple[Complex, Complex]:
    """Return S and A in (n_points, n, n) `values` = S + iA, symmetric and antisymmetric.

    They come from the real and from the imaginary parts of the Hamiltonian.
    """
    transpose = values.transpose(0, 2, 1)
    return (values + transpose) / 2, (values - transpose) / 2j


def drop_small_elements(
    weiss_iw: Complex, scale: Real, off_diag_threshold: float, imag_threshold: float
) -> Complex:
    """Return `weiss_iw` without its negligible elements; the same object if it has none.

    Parameters
    ----------
    weiss_iw : (n_iw, n, n) array
    scale : (n_iw,) array
        From `compute_significance_scale`. `ROUNDING_THRESHOLD` times this is always negligible.
    off_diag_threshold, imag_threshold : float
        The energies below which off-diagonal elements, and imaginary parts, of the level are zero.
    """
    size = weiss_iw.shape[1]
    is_off_diagonal = ~np.eye(size, dtype=bool)
    if not weiss_iw[:, is_off_diagonal].any():
        return weiss_iw
    rounding = ROUNDING_THRESHOLD * scale[:, None, None]
    symmetric, antisymmetric = split_matrix_function(weiss_iw)
    levels = [_extrapolate_level(symmetric), _extrapolate_level(antisymmetric)]
    is_small = is_off_diagonal & (np.hypot(*levels) < off_diag_threshold)
    is_real = is_small | (np.abs(levels[1]) < imag_threshold)

    def drop_elements(part: Complex, dropped_level: Matrix, threshold: float) -> Complex:
        limit = np.maximum(rounding, min(threshold, _MAX_DROPPED_HYBRIDISATION * scale[0]))
        is_dropped = is_off_diagonal & (np.abs(part - dropped_level) <= limit).all(axis=0)
        return np.where(is_dropped, 0, part - dropped_level)

    result = drop_elements(symmetric, levels[0] * is_small, off_diag_threshold)
    result += 1j * drop_elements(
        antisymmetric, levels[1] * is_real, max(off_diag_threshold, imag_threshold)
    )
    return weiss_iw if np.array_equal(result, weiss_iw) else result


def _extrapolate_level(values_iw: Complex) -> Matrix:
    """Return the (n, n) real limit of `values_iw` at infinite frequency."""
    x = np.arange(1, 2 * len(values_iw), 2.0)[len(values_iw) // 2 :]
    design = np.vander((x[-1] / x) ** 2, min(_TAIL_DEGREE + 1, len(x)), increasing=True)
    return np.tensordot(np.linalg.pinv(design)[0], values_iw[-len(x) :].real, 1)
