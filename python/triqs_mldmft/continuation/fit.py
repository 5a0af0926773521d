"""Entropy-regularised fits of a spectrum to Matsubara data. Arrays have one row for each case.

A self-energy is in reduced form here, S(z) = (Sigma - Sigma_inf) E / weight, with z in units of
its own energy scale E. It decays as 1 / z, and its features lie at energies of order one.
"""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from ..util.arrays import Complex, Real
from ..util.linalg import compute_inner_product, multiply_matrix_vector, multiply_vector_matrix
from .grid import Grid

#: The line search of Newton's method tries these fractions of a step.
_STEP_SIZES = np.array([1, 0.5, 0.2, 0.06, 0.01, 1e-3, 1e-4])
_MAX_NEWTON_STEPS = 200
#: Newton's method has converged when its gradient, as a chi^2, is below this value.
_CONVERGED_CHI2 = 0.05
#: The entropy weight is lowered tenfold once a step would gain less than this.
_ANNEALING_GAIN = 0.02
#: Directions with a smaller singular value, in units of the noise, carry no information.
_MIN_SINGULAR_VALUE = 2.0
#: The auxiliary function has a sharp quasiparticle pole where |S(i pi T)| is below about this.
_QUASIPARTICLE_SCALE = 0.6
#: `remove_grid_error` changes only what the data determine to better than this relative error.
_MAX_GRID_ERROR = 2e-3


@dataclass(frozen=True, eq=False)
class ReducedData:
    """The measurements of n functions in reduced form.

    Attributes
    ----------
    y : (n, m) array
        Frequencies; the first is pi T.
    values, smooth : (n, m) arrays
        S(iy) as measured, and a causal function near it, about which fits are linearised.
    covariance : (n, m, m) array
        Of the real part of `values`, and equally of the imaginary part.
    moment_errors : (n, 2) array
        The errors of S(infinity) = 0 and of the weight 1.
    coupling : (n,) array
        weight / E^2, which converts S back to (Sigma - Sigma_inf) / E.
    """

    y: Real
    values: Complex
    smooth: Complex
    covariance: Real
    moment_errors: Real
    coupling: Real

    @classmethod
    def concatenate(cls, parts: list[ReducedData]) -> ReducedData:
        """Return the cases of all `parts`, which must have the same number of frequencies."""
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


@dataclass(frozen=True, eq=False)
class WhitenedSystem:
    """Data as a linear function of normalised weights: target = matrix @ weights + noise.

    Attributes
    ----------
    matrix : (n, rank, n_nodes) array
        Its rows are orthonormal.
    target, precision : (n, rank) arrays
        The noise of row k is independent of the others, with variance 1 / precision[k].
    chi2_offset : (n,) array
        The part of chi^2 that does not depend on the weights.
    """

    matrix: Real
    target: Real
    precision: Real
    chi2_offset: Real

    def compute_chi2(self, weights: Real) -> Real:
        """Return the (n,) chi^2 of (n, n_nodes) `weights`, without `chi2_offset`."""
        residual = multiply_matrix_vector(self.matrix, weights) - self.target
        return compute_inner_product(self.precision, residual**2)


@dataclass(frozen=True, eq=False)
class MaxEntResult:
    """The `weights` that minimise chi^2 / 2 + alpha * (relative entropy), with their `chi2`."""

    weights: Real
    chi2: Real


def whiten_rows(covariance: Real, rows: Complex) -> Real:
    """Return the (..., 2 m, k) real and imaginary parts of (..., m, k) `rows`, with unit noise."""
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))
    whitened = (whitening @ np.ascontiguousarray(rows).view(float)).view(complex)
    return np.concatenate([whitened.real, whitened.imag], axis=-2)


def _orthogonalise_system(rows: Real) -> WhitenedSystem:
    """Reduce (n, m, n_nodes + 1) whitened `rows`, whose last column is the target, by an SVD."""
    # The weights sum to one, so subtracting a constant from a row changes nothing.
    rows = rows - rows[..., :-1].mean(-1, keepdims=True)
    right, singular, left = np.linalg.svd(rows[..., :-1].swapaxes(-1, -2), full_matrices=False)
    rank = max(2, int((singular > _MIN_SINGULAR_VALUE).sum(1).max()))
    singular = np.maximum(singular[:, :rank], 1e-6)
    projected = multiply_matrix_vector(left[:, :rank], rows[..., -1])
    remainder = rows[..., -1] - multiply_vector_matrix(projected, left[:, :rank])
    matrix = np.ascontiguousarray(right.swapaxes(-1, -2)[:, :rank])
    return WhitenedSystem(matrix, projected / singular, singular**2, (remainder**2).sum(1))


def compute_auxiliary_shift(data: ReducedData) -> Real:
    """Return the b that moves a sharp pole of 1 / (z + b - S) to zero, where the grid is finest."""
    lowest = data.smooth[:, 0]
    return lowest.real * np.exp(-((np.abs(lowest) / _QUASIPARTICLE_SCALE) ** 2))


def make_auxiliary_system(
    data: ReducedData, grid: Grid, shift: Real, grid_accuracy: float
) -> WhitenedSystem:
    """Express the data by the spectrum of 1 / (z + `shift` - S), which is smooth at poles of S.

    `grid_accuracy` is the relative error of that function that `grid` causes.
    """
    b = shift[:, None]
    inverse = 1j * data.y + b - data.smooth
    kernel = grid.compute_kernel(1j * data.y) * inverse[..., None] ** 2
    target = data.values - data.smooth + inverse
    grid_error = grid_accuracy * np.abs(inverse) * np.hypot(1, 0.3 / data.y)
    covariance = data.covariance + grid_error[..., None] ** 2 * np.eye(data.y.shape[1])
    data_rows = whiten_rows(covariance, np.concatenate([kernel, target[..., None]], axis=-1))

    first, second = grid.moments
    moment_rows = np.zeros((len(shift), 2, len(first) + 1))
    moment_rows[:, 0, :-1] = first + b
    moment_rows[:, 1, :-1] = second + 2 * b * first + b * b
    moment_rows[:, 1, -1] = 1
    moment_rows /= np.hypot(data.moment_errors, 10 * grid_accuracy)[..., None]
    return _orthogonalise_system(np.concatenate([data_rows, moment_rows], axis=1))


def convert_from_auxiliary(grid: Grid, weights: Real, shift: Real) -> tuple[Real, Real]:
    """Return the constants and weights of S, from the weights of 1 / (z + `shift` - S)."""
    mean, square = grid.moments @ weights.T
    green = grid.evaluate_on_edges(weights)
    green.imag = np.minimum(green.imag, -1e-15)
    spectrum = grid.compute_quotient_weights(green, -1.0)
    return mean + shift, spectrum * ((square - mean**2) / spectrum.sum(1))[:, None]


def remove_grid_error(
    data: ReducedData, grid: Grid, constant: float, weights: Real
) -> tuple[float, Real]:
    """Correct the `constant` and (n_nodes,) `weights` of one case for their discretisation error.

    It takes one linear step, which is damped further where that fits better: next to an isolated
    pole, weights would otherwise become negative.
    """
    kernel = grid.compute_kernel(1j * data.y[0])
    noise = np.sqrt(data.covariance[0].diagonal())
    ones = np.ones((len(noise), 1))
    current = np.r_[constant, weights]
    moment_rows = np.array([[1, *(0 * weights)], [0, *(1 + 0 * weights)]])
    errors = np.r_[noise, noise, np.hypot(data.moment_errors[0], 3e-5)]
    rows = np.block([[ones, kernel.real], [0 * ones, kernel.imag], [moment_rows]]) / errors[:, None]
    residual = np.r_[data.values[0].real, data.values[0].imag, 0, 1] / errors - rows @ current
    prior_errors = _MAX_GRID_ERROR * np.sqrt(np.r_[1, weights])
    left, singular, right = np.linalg.svd(rows * prior_errors, full_matrices=False)
    damping = 10.0 ** np.arange(10)[:, None]
    steps = prior_errors * ((residual @ left * singular / (singular**2 + damping)) @ right)
    steps[:, 1:] = np.maximum(steps[:, 1:], -weights / 2)
    corrected = current + steps[np.linalg.norm(residual - steps @ rows.T, axis=1).argmin()]
    return corrected[0], corrected[1:]


def _compute_softmax(logits: Real) -> tuple[Real, Real]:
    """Return the normalised weights, and the logarithm of the normalisation."""
    largest = logits.max(-1, keepdims=True)
    weights = np.exp(np.maximum(logits - largest, -200))
    total = weights.sum(-1, keepdims=True)
    return weights / total, (largest + np.log(total))[..., 0]


def _take_newton_step(
    matrix: Real, target: Real, damping: Real, dual: Real, logits: Real
) -> tuple[Real, Real, Real]:
    """Return the step of the dual variables, and the gradient and the gain before it."""
    weights, log_norm = _compute_softmax(logits)
    mean = multiply_matrix_vector(matrix, weights)
    centred = (matrix - mean[..., None]) * np.sqrt(weights)[:, None]
    hessian = centred @ centred.swapaxes(-1, -2)
    diagonal = np.arange(dual.shape[1])
    hessian[:, diagonal, diagonal] += damping + 1e-17
    linear = damping * dual - target
    gradient = mean + linear
    step = -np.linalg.solve(hessian, gradient[..., None])[..., 0]
    gain = -compute_inner_product(gradient, step) / 2

    change = multiply_vector_matrix(step, matrix)
    trial_logits = logits[:, None] + _STEP_SIZES[:, None] * change[:, None]
    costs = _compute_softmax(trial_logits)[1] - log_norm[:, None]
    costs += compute_inner_product(linear, step)[:, None] * _STEP_SIZES
    costs += compute_inner_product(damping * step, step)[:, None] * _STEP_SIZES**2 / 2
    size = _STEP_SIZES[costs.argmin(1)]
    size[(gain < 1e-9) & (np.abs(change).max(1) < 1)] = 1  # the costs differ by rounding only
    return size[:, None] * step, gradient, gain


def maximise_entropy(system: WhitenedSystem, default: Real, alpha: float) -> MaxEntResult:
    """Solve the convex dual problem by Newton's method, lowering alpha gradually to its value.

    Parameters
    ----------
    system : WhitenedSystem
    default : (n, n_nodes) array
        The default models; they need not be normalised.
    alpha : float
        The weight of the relative entropy.
    """
    case_count = len(default)
    log_default = np.log(default / default.sum(1, keepdims=True) + 1e-100)
    logits = log_default.copy()
    dual = np.zeros_like(system.target)
    current_alpha = np.maximum(alpha, system.compute_chi2(np.exp(log_default)))
    active = np.arange(case_count)
    for _ in range(_MAX_NEWTON_STEPS):
        matrix = system.matrix[active]
        damping = current_alpha[active, None] / system.precision[active]
        step, gradient, gain = _take_newton_step(
            matrix, system.target[active], damping, dual[active], logits[active]
        )
        dual[active] += step
        logits[active] += multiply_vector_matrix(step, matrix)
        is_converged = (
            compute_inner_product(system.precision[active], gradient**2) < _CONVERGED_CHI2
        )
        is_converged &= current_alpha[active] == alpha
        factor = np.where(gain < _ANNEALING_GAIN, 0.1, 1)
        current_alpha[active] = np.maximum(alpha, current_alpha[active] * factor)
        active = active[~is_converged]
        if not len(active):
            break
    weights = _compute_softmax(logits)[0]
    chi2 = system.compute_chi2(weights) + system.chi2_offset
    return MaxEntResult(weights, chi2)
