"""Selection of a kernel's widths and regularisation from the data."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from ..util.arrays import Integer, Real
from .kernel_ridge import Kernel, compute_inverse_and_logdet, predict_held_out

#: The grid of `cross_validate`.
_WIDTH_FACTORS = np.logspace(-0.5, 2, 6)
_REGULARISATIONS = (1e-9, 1e-6, 1e-3)
#: The range of `maximise_evidence` for the logarithm of each width, relative to its initial value.
_LOG_WIDTH_RANGE = (-4, 7)
#: With less regularisation, rounding errors break the Cholesky factorisation of all examples.
_MIN_REGULARISATION = 1e-12
_MIN_REGULARISATION_PER_EXAMPLE = 2e-14
_EVIDENCE_TOLERANCE = 1e-4


def _draw_rows(row_count: int, size: int, seed: int) -> Integer:
    return np.sort(np.random.default_rng(seed).permutation(row_count)[:size])


def cross_validate(
    kernel: Kernel,
    features: Real,
    targets: Real,
    *,
    groups: ArrayLike | None = None,
    size: int = 800,
    seed: int = 0,
) -> Kernel:
    """Return the kernel with the least mean absolute held-out error, by grid search.

    The search of Arsenault et al., supplement III.A: over one factor on all widths of `kernel`,
    and over the regularisation.

    Parameters
    ----------
    kernel : Kernel
    features : (n, n_features) array
    targets : (n, n_targets) array
    groups : (n,) array, optional
        As in `predict_held_out`.
    size, seed : int
        At most `size` random examples are used.
    """
    rows = _draw_rows(len(features), size, seed)
    labels = None if groups is None else np.asarray(groups)[rows]

    def compute_error(candidate: Kernel) -> float:
        predictions = predict_held_out(candidate, features[rows], targets[rows], labels)
        return np.abs(predictions - targets[rows]).mean()

    candidates = [
        replace(kernel, widths=kernel.widths * factor, regularisation=regularisation)
        for factor in _WIDTH_FACTORS
        for regularisation in _REGULARISATIONS
    ]
    return min(candidates, key=compute_error)


def maximise_evidence(
    kernel: Kernel,
    features: Real,
    targets: Real,
    *,
    size: int = 800,
    seed: int = 0,
    max_evaluations: int = 30,
) -> Kernel:
    """Return the widths and regularisation that maximise a Gaussian process's marginal likelihood.

    Parameters
    ----------
    kernel : Kernel
        A Matern kernel, with the initial values.
    features : (n, n_features) array
    targets : (n, n_targets) array
    size, seed : int
        At most `size` random examples are used.
    max_evaluations : int
    """
    rows = _draw_rows(len(features), size, seed)
    x = features[rows]
    y = (targets - kernel.compute_offset(targets))[rows]

    def make_kernel(logs: Real) -> Kernel:
        return replace(kernel, widths=np.exp(logs[:-1]), regularisation=float(np.exp(logs[-1])))

    initial = np.log(np.r_[kernel.widths, kernel.regularisation])
    min_regularisation = max(_MIN_REGULARISATION, _MIN_REGULARISATION_PER_EXAMPLE * len(features))
    bounds = [tuple(np.add(value, _LOG_WIDTH_RANGE)) for value in initial[:-1]]
    optimum = minimize(
        lambda logs: compute_negative_evidence(make_kernel(logs), x, y),
        initial,
        jac=True,
        bounds=[*bounds, (np.log(min_regularisation), 0)],
        method="L-BFGS-B",
        options={"maxfun": max_evaluations, "ftol": _EVIDENCE_TOLERANCE},
    )
    return make_kernel(optimum.x)


def compute_negative_evidence(kernel: Kernel, x: Real, y: Real) -> tuple[float, Real]:
    """Return -2 log(likelihood) per value, with each target's amplitude maximised out.

    Parameters
    ----------
    kernel : Kernel
    x : (n, n_features) array
    y : (n, n_targets) array
        Centred targets.

    Returns
    -------
    value : float
    gradient : (n_features + 1,) array
        With respect to the logarithms of the widths and of the regularisation.
    """
    distances = kernel.compute_distances(x, x)
    value = 0.0
    trace = 0.0
    sensitivities = [np.zeros_like(r) for r in distances]
    for sign, columns, matrix in kernel.iterate_sectors(distances, y.shape[1]):
        inverse, logdet = compute_inverse_and_logdet(matrix, kernel.regularisation)
        coefficients = inverse @ y[:, columns]
        amplitudes = (coefficients * y[:, columns]).mean(0) + np.finfo(float).tiny
        value += len(y) * np.log(amplitudes).sum() + columns.sum() * logdet
        derivative = columns.sum() * inverse - (coefficients / amplitudes) @ coefficients.T
        trace += derivative.trace()
        for sensitivity, factor in zip(sensitivities, (1, sign), strict=False):
            sensitivity += factor * derivative
    scaled = x / kernel.widths
    gradient = np.zeros(x.shape[1])
    for r, sensitivity, signs in zip(distances, sensitivities, kernel.reflections, strict=True):
        # The sensitivity times -K'(r) / r.
        slope = sensitivity * np.exp(-r) * (1 if kernel.name == "matern32" else (1 + r) / 3)
        gradient += 2 * (slope.sum(0) @ scaled**2 - (scaled * signs * (slope @ scaled)).sum(0))
    return value / y.size, np.r_[gradient, trace * kernel.regularisation] / y.size
