"""The orbital basis in which a block is as nearly diagonal as possible."""

from dataclasses import dataclass

import numpy as np

from ...numerics.matsubara import compute_frequencies
from ...util.arrays import Complex, Matrix, Real
from .. import noise

#: Elements are tested at this many frequencies, where the data are best.
_TESTED_FREQUENCY_COUNT = 24
#: An element is zero if neither its r.m.s. nor any mean over the lowest frequencies exceeds this
#: many standard deviations. tests/continuation/test_matrix.py tests both kinds of mistake.
_MAX_SIGNIFICANCE = 5.0
#: Elements below this fraction of the frequency-dependent part are rounding errors.
_ROUNDING_FRACTION = 1e-6
_TRIAL_COUNT = 12


@dataclass(frozen=True, eq=False)
class Basis:
    """The unitary `rotation`, and what rotation^+ f rotation is to within its noise."""

    rotation: Complex
    is_diagonal: bool
    is_symmetric: bool


def _estimate_element_noise(beta: float, values: Complex, error: Real | None) -> Real:
    """Return the (n_tested, n, n) noise of (n_iw, n, n) `values`, if `error` does not give it."""
    low = values[:_TESTED_FREQUENCY_COUNT]
    dynamic = low - low[-1] * np.eye(low.shape[1])
    rounding = _ROUNDING_FRACTION * np.abs(dynamic).max() + 1e-12 * np.abs(low).max() + 1e-300
    if error is not None:
        return np.hypot(error[: len(low)], rounding)
    if len(values) < noise.MIN_FREQUENCIES_FOR_NOISE:
        return np.full(low.shape, rounding)
    w = compute_frequencies(beta, len(values))
    roughness = np.apply_along_axis(noise.estimate_roughness, 0, values, w)[: len(low)]
    # One element's estimate is uncertain by a factor of two, and the first differences hold signal.
    roughness = np.maximum(roughness, np.median(roughness, axis=(1, 2), keepdims=True))
    roughness[:8] = np.minimum(roughness[:8], 3 * roughness[8:].mean(0))
    if np.median(roughness[-4:]) > 3 * np.median(roughness[:8]):
        # The noise grows with frequency, and the first estimates belong to about index 5.
        roughness *= np.minimum(w[: len(low)] / w[5] + 0.1, 1)[:, None, None]
    return np.hypot(roughness, rounding)


def _compute_significance(elements: Complex, deviations: Real) -> float:
    """Return the distance from zero of the largest of (n_iw, n, n) `elements`, in `deviations`."""
    ratios = elements[: len(deviations)] / deviations
    weights = deviations.min(0) / deviations
    means = np.cumsum(ratios * weights, axis=0) / np.sqrt(np.cumsum(weights**2, axis=0))
    return max(np.abs(means).max(), np.sqrt(np.mean(np.abs(ratios) ** 2, axis=0) / 2).max())


def rotate_element_error(error: Real, rotation: Matrix) -> Real:
    """Return the errors of rotation^+ f rotation, from independent (n_iw, n, n) errors of f."""
    squares = np.abs(rotation) ** 2
    return np.sqrt(squares.T @ error**2 @ squares)


def find_basis(beta: float, values: Complex, error: Real | None) -> Basis:
    """Return the best basis for (n_iw, n, n) `values`, whose elements have this `error` or None."""
    size = values.shape[1]
    identity = np.eye(size, dtype=complex)
    if size == 1:
        return Basis(identity, True, True)
    values = values[: 3 * _TESTED_FREQUENCY_COUNT]
    deviations = _estimate_element_noise(beta, values, error)
    if _compute_significance(values * (1 - identity), deviations) < _MAX_SIGNIFICANCE:
        return Basis(identity, True, True)
    antisymmetric = (values - values.swapaxes(1, 2)) / np.sqrt(2)
    is_symmetric = _compute_significance(antisymmetric, deviations) < _MAX_SIGNIFICANCE

    # If one rotation serves all frequencies, it diagonalises any Hermitian combination of them.
    rng = np.random.default_rng(0)
    weights = deviations.min() / deviations[:8].max((1, 2))
    low = values[:8] * weights[:, None, None]
    trials = []
    for _ in range(_TRIAL_COUNT):
        coefficients = rng.normal(size=2 * len(low)).view(complex)
        coefficients += 3 * np.exp(2j * np.pi * rng.random())
        mixture = np.tensordot(coefficients, low, 1)
        mixture = mixture + mixture.conj().T
        trials.append(np.linalg.eigh(mixture.real if is_symmetric else mixture)[1].astype(complex))
    rotation = min(trials, key=lambda r: np.linalg.norm(r.conj().T @ low @ r * (1 - identity)))
    rotated = rotation.conj().T @ values @ rotation
    rotated_error = None if error is None else rotate_element_error(error, rotation)
    deviations = _estimate_element_noise(beta, rotated, rotated_error)
    significance = _compute_significance(rotated * (1 - identity), deviations)
    return Basis(rotation, significance < _MAX_SIGNIFICANCE, is_symmetric)
