"""The error of Matsubara data, from their distance to the nearest causal function.

tests/benchmarks/continuation/noise.py measures the continuation's error for each kind of noise
that the constants here are chosen for.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...errors import AccuracyWarning, InputError
from ...numerics.matsubara import compute_frequencies
from ...poles import Poles
from ...util.arrays import Complex, Real
from . import window
from .causal_fit import RESOLUTION, CausalFit, fit_causal_function, reduce_to_nodes

#: Data are smooth if their roughness at high frequency is below this fraction of the signal, for
#: Sigma and for G. No Monte Carlo run that is binned in tau has less.
_SMOOTH_ROUGHNESS = (1e-5, 1e-6)
#: The least relative error of G in smooth data. A closer fit to ED would find its bath's poles.
_MIN_SMOOTH_ERROR = 1e-4
#: The error of a discrete bath is smooth, and a fit that follows it puts a false peak at w = 0. So
#: the final fit enlarges an error that the data do not show by this factor. The network was trained
#: on such errors. tests/benchmarks/continuation/cthyb.py measures the effect on Z.
_BIAS_FACTOR = 7.0
#: The data do not show their error below this misfit, and this roughness relative to the signal.
_HIDDEN_ERROR_MISFIT = 0.01
_HIDDEN_ERROR_ROUGHNESS = 3e-6
#: Smooth data count as exact if their given error is below this fraction of the signal.
_MAX_EXACT_ERROR = 1e-5
#: Smooth data that need a larger relative change of G to become causal are refused.
_MAX_SMOOTH_ERROR = 0.05
#: Data whose misfit at low frequency exceeds both this fraction of the signal and this multiple of
#: the noise are refused, as are those that miss their error bars by this factor.
_MAX_MISFIT_FRACTION = 0.15
_MAX_MISFIT_OVER_NOISE = 8
_MAX_MISFIT_OVER_ERROR = 20
#: The penalties on the slope and on the curvature of log(variance) against log(n).
_SLOPE_PENALTY = 1.5
_CURVATURE_PENALTY = 3.0
_MAX_CORRELATION = 0.96
_ITERATION_COUNT = 3
#: A Markov chain's slow modes add noise that is smooth in tau, so a causal function absorbs it. The
#: scatter is enlarged by this fraction at the first frequency, and by half of it at this index.
#: tests/benchmarks/continuation/cthyb.py compares the result with the true errors.
_SLOW_NOISE_EXCESS = 1.3
_SLOW_NOISE_COUNT = 6
#: With about this many frequencies, the scatter is itself uncertain by its own size.
_SHORT_WINDOW_COUNT = 20


@dataclass(frozen=True, eq=False)
class NoiseEstimate:
    """The usable part of the data.

    Attributes
    ----------
    values, error : (n_used,) arrays
        `error` is that of independent noise which would limit a fit equally.
    smooth : Poles
        A causal function through `values`.
    tail_start : int or None
        The index from which the input was an analytic or a spurious tail.
    is_green : bool
        Whether the function is G, and not a self-energy.
    is_exact : bool
        Whether the data show no error, and none of any size was given.
    bias_factor : float
        The final fit multiplies `error` by it.
    """

    values: Complex
    error: Real
    smooth: Poles
    tail_start: int | None
    is_green: bool = False
    is_exact: bool = False
    bias_factor: float = 1.0

    @cached_property
    def at_nodes(self) -> tuple[Real, Complex, Real]:
        """The result of `reduce_to_nodes`."""
        return reduce_to_nodes(self.values, self.error)


@dataclass(frozen=True, eq=False)
class _Data:
    """The `values` in the usable window, with their roughness and, if it is known, G."""

    beta: float
    values: Complex
    roughness: Real
    green: Complex | None
    is_green: bool

    @property
    def w(self) -> Real:
        return compute_frequencies(self.beta, len(self.values))

    @property
    def signal(self) -> Real:
        return np.abs(self.values - np.median(self.values.real))

    @property
    def floor(self) -> Real:
        """The error that the causal fit and rounding cause."""
        return RESOLUTION * self.signal + 1e-13 * (np.abs(self.values).max() or self.w[0])

    def truncate(self, count: int) -> "_Data":
        green = None if self.green is None else self.green[:count]
        return _Data(self.beta, self.values[:count], self.roughness[:count], green, self.is_green)

    def fit(self, error: Real) -> CausalFit:
        return fit_causal_function(self.beta, self.values, np.hypot(self.floor, error))

    def compute_sensitivity(self, smooth: Complex) -> Real:
        """Return the error that a relative error of 1 in G causes, from denoised `smooth`."""
        if self.is_green:
            return np.full(len(smooth), np.abs(smooth).max())
        if self.green is not None:
            inverse = 1 / np.abs(self.green)
        else:  # 1 / G of a band whose width follows from the scale of Sigma
            w = self.w
            peak = w[np.argmax(-smooth.imag)]
            weight = np.abs(w * smooth.imag)[w <= 3 * peak + 20 * w[0]].max()
            damping = 0.5 * max(np.sqrt(weight), min(peak, w[-1] / 4))
            inverse = np.abs(1j * np.hypot(w, damping) + smooth[-1].real - smooth)
        return inverse**2 / inverse.min()


def _fit_variance(squares: Real, freedom: Real) -> Real:
    """Return a smooth variance for residuals whose `squares` have the mean `freedom` times it.

    Its logarithm is piecewise linear in log n, and maximises a penalised likelihood.
    """
    x = np.log(np.arange(len(squares)) + 2.0)
    knots = np.linspace(x[0], x[-1], 2 + int(1.2 * (x[-1] - x[0])))
    design = np.maximum(0, 1 - np.abs(x[:, None] - knots) / (knots[1] - knots[0]))
    slope, curvature = (np.diff(np.eye(len(knots)), order, axis=0) for order in (1, 2))
    penalty = _SLOPE_PENALTY * slope.T @ slope + _CURVATURE_PENALTY * curvature.T @ curvature
    logarithms = np.log((squares @ design) / (freedom @ design))
    for _ in range(30):
        ratios = squares * np.exp(-design @ logarithms)
        hessian = (design.T * np.maximum(ratios, freedom)) @ design + penalty
        step = np.linalg.solve(hessian, (ratios - freedom) @ design - penalty @ logarithms)
        logarithms += step
        if np.abs(step).max() < 0.02:
            break
    return np.exp(design @ logarithms)


def _estimate_scatter(data: _Data, fit: CausalFit, shape: Real) -> Real:
    """Return the r.m.s. residual near each frequency; the prior is that it follows `shape`."""
    residual = data.values - fit.values
    parts = np.array([residual.real, residual.imag]) ** 2
    real_chi2, imag_chi2 = parts @ fit.error**-2
    # Particle-hole symmetrisation leaves noise in the imaginary part alone.
    squares = parts[1] if real_chi2 < 0.05 * imag_chi2 else parts.mean(0)
    squares = squares + 0.1 * data.floor**2
    return shape * np.sqrt(_fit_variance(squares / shape**2, 1.02 - fit.leverage))


def _compute_correlation_factor(residual: Complex) -> float:
    """Return by how much correlation enlarges the error of a mean of normalised residuals.

    In an insulator G(tau) and its noise lie near tau = 0 and beta, which correlates adjacent
    frequencies by 0.9.
    """
    norm = np.vdot(residual, residual).real
    if norm < 0.1 * len(residual):  # far less scatter than the errors allow
        return 1.0
    correlation = float(np.vdot(residual[1:], residual[:-1]).real / norm)
    if correlation < 2.2 / np.sqrt(len(residual)):
        return 1.0
    # The fit has absorbed the slowest part.
    correlation = min(correlation + 7 / len(residual), _MAX_CORRELATION)
    return float(np.sqrt((1 + correlation) / (1 - correlation)))


def _make_causality_error(data: _Data, detail: str) -> InputError:
    name, symbol = ("Green's function", "G") if data.is_green else ("self-energy", "Sigma")
    first = data.values[0].imag
    sign = f" (Im {symbol}(iw_0) = {first:.3g}; it must be negative)" if first > 0 else ""
    return InputError(f"No causal {name} fits the data{sign}: {detail}.")


def _check_causality(data: _Data, fit: CausalFit, noise: Real) -> None:
    """Raise `InputError` if `fit` misses the lowest frequencies by far more than `noise`."""
    misfit = np.abs(data.values - fit.values)[: len(noise) // 2]
    fraction = np.linalg.norm(misfit) / (np.linalg.norm(data.signal[: len(misfit)]) + 1e-300)
    allowed = _MAX_MISFIT_OVER_NOISE * np.median(noise) + 1e-11 * abs(data.values[0])
    if fraction > _MAX_MISFIT_FRACTION and np.median(misfit) > allowed:
        detail = f"at the lowest frequencies it is off by {fraction:.0%} of the signal, far more "
        raise _make_causality_error(data, detail + "than the noise. Check that the run converged")


def _estimate_from_scatter(data: _Data) -> tuple[_Data, CausalFit, Real]:
    """Handle noise that is visible at every frequency, as from bins in tau."""
    error = data.roughness
    for _ in range(_ITERATION_COUNT):
        fit = data.fit(error)
        error = _estimate_scatter(data, fit, data.compute_sensitivity(fit.values))
    # In an insulator the noise varies slowly with frequency, so the roughness was too small.
    count = window.count_above_noise(data.values, error, data.w, is_green=data.is_green)
    if count < len(error) / 2:
        return _estimate_from_scatter(data.truncate(count))
    _check_causality(data, fit, data.roughness[:32])
    factor = _compute_correlation_factor((data.values - fit.values) / error)
    slow_factor = 1 + _SLOW_NOISE_EXCESS / (1 + np.arange(len(error)) / _SLOW_NOISE_COUNT)
    slow_factor *= np.hypot(1, _SHORT_WINDOW_COUNT / len(error))
    return data, fit, error * np.maximum(factor, slow_factor)


def _estimate_smooth_error(data: _Data) -> tuple[CausalFit, Real, bool]:
    """Handle data from a discrete bath, a Legendre series or a tail fit, whose error is smooth.

    Such an error does not average out over adjacent frequencies, and is taken never to fall with
    frequency. The first fit all but ignores high frequencies, so they cannot distort the low ones.
    The last value returned is `NoiseEstimate.is_exact`.
    """
    w = data.w
    growth = np.sqrt(1 + np.arange(len(w)) / 4)
    first_maximum = np.argmax(np.r_[np.diff(data.values.imag) > 0, True])
    bound = 2 * np.abs(data.values[: first_maximum + 1].imag).max()
    bounded = data.values - data.values[first_maximum].real
    bounded = bounded.real.clip(-bound, bound) + 1j * bounded.imag.clip(-bound / 2, bound)
    sensitivity = data.compute_sensitivity(data.values if data.is_green else bounded)
    minimum = _MIN_SMOOTH_ERROR * sensitivity
    fit = data.fit(minimum * growth**3)
    _check_causality(data, fit, np.zeros(8))
    if (np.abs(data.values - fit.values) < 0.3 * minimum).all():
        return fit, minimum * growth, True

    # The fit absorbs the error of the first few values. A Legendre series has least there.
    shape = sensitivity * np.minimum(np.arange(1, len(w) + 1) / 6, 1) ** 0.7
    start = np.argmin(sensitivity)
    for _ in range(_ITERATION_COUNT):
        error = np.hypot(minimum, _estimate_scatter(data, fit, shape))
        error[start:] = np.maximum.accumulate(error[start:])
        fit = data.fit(error * growth)
    level = np.median((error / sensitivity)[:16])
    if level > _MAX_SMOOTH_ERROR:
        detail = f"G would have to change by about {level:.0%}. If they went through a Legendre "
        raise _make_causality_error(data, detail + "filter or a tail fit, give the raw data")
    return fit, error * growth, False


def _check_given_error(data: _Data, error: Real) -> tuple[_Data, CausalFit, Real]:
    """Remove a tail that contradicts `error`, and enlarge `error` if the rest still does."""
    fit = data.fit(error)
    if fit.misfit > window.MAX_MISFIT:
        tolerated = np.hypot(fit.error, _MIN_SMOOTH_ERROR * data.signal)
        data = data.truncate(window.count_consistent(data.beta, data.values, tolerated))
        fit = data.fit(error[: len(data.values)])
    residual = data.values - fit.values
    squares = np.abs(residual) ** 2 / (fit.error**2 + (_MIN_SMOOTH_ERROR * data.signal) ** 2)
    excess = np.sqrt(squares[:16].mean())
    if excess > _MAX_MISFIT_OVER_ERROR:
        detail = f"at the lowest frequencies it is off by {excess:.3g} times the error bars. "
        raise _make_causality_error(data, detail + "Check them, or leave `error` out")
    error = fit.error
    if (chi2 := squares.mean() / 2) > window.MAX_MISFIT:
        message = f"The data scatter {chi2**0.5:.2g} times more than their errors, which were "
        warnings.warn(message + "enlarged to match.", AccuracyWarning, stacklevel=3)
        error = error * chi2**0.5
    return data, fit, error * _compute_correlation_factor(residual / error)


def estimate_noise(
    beta: float,
    values: Complex,
    error: Real | None = None,
    green: Complex | None = None,
    *,
    is_green: bool = False,
) -> NoiseEstimate:
    """Find the usable frequencies of a scalar function and, unless it is given, their error.

    Parameters
    ----------
    beta : float
    values : (n_iw,) array
        At the positive Matsubara frequencies.
    error : (n_iw,) array, optional
        The standard deviation of the real part, and of the imaginary part.
    green : (n_iw,) array, optional
        The impurity's G, which determines how the noise on Sigma depends on frequency.
    is_green : bool
        Whether `values` are a Green's function, and not a self-energy.
    """
    tail_start = window.find_analytic_tail(values)
    if error is None and tail_start and tail_start < window.MIN_FREQUENCIES_FOR_NOISE:
        tail_start = None
    measured = values[:tail_start]
    w = compute_frequencies(beta, len(measured))
    roughness = window.estimate_roughness(measured, w)
    noise = roughness if error is None else np.minimum(roughness, error[:tail_start])
    count = window.count_above_noise(measured, noise, w, is_green=is_green)
    noisy_count = count
    if not is_green:
        count = window.count_before_spurious_tail(measured[:count], noise[:count], w[:count])
    data = _Data(beta, measured, roughness, green, is_green).truncate(count)

    is_exact = False
    is_error_hidden = False
    signal = data.signal[:64].max()
    late_roughness = np.median(roughness[noisy_count // 2 : noisy_count])
    is_smooth = late_roughness < _SMOOTH_ROUGHNESS[is_green] * signal
    if error is not None:
        is_exact = is_smooth and error[0] < _MAX_EXACT_ERROR * signal
        data, fit, error = _check_given_error(data, error[:count])
        is_error_hidden = is_smooth and fit.misfit < _HIDDEN_ERROR_MISFIT
    elif is_smooth:
        fit, error, is_exact = _estimate_smooth_error(data)
        is_error_hidden = is_exact
    else:
        data, fit, error = _estimate_from_scatter(data)
    tail_start = len(error) if count < noisy_count or len(error) == tail_start else None
    error = np.hypot(data.floor, error)
    is_error_hidden &= late_roughness < _HIDDEN_ERROR_ROUGHNESS * signal
    factor = _BIAS_FACTOR if is_error_hidden else 1.0
    return NoiseEstimate(data.values, error, fit.poles, tail_start, is_green, is_exact, factor)
