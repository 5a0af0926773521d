"""From real-axis spectra to training examples: noisy Matsubara data, features and the truth.

The numbers are the ranges of simulated measurements; a change alters the training set.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.random import Generator

from ...lattice import Bethe
from ...ml.sampling import draw_log_uniform
from ...numerics.matsubara import get_quadrature, make_legendre_transform
from ...util.arrays import Complex, Real
from ..features import compute_features
from ..fit import ReducedData
from ..grid import COARSE_GRID, FINE_GRID
from ..observation import UNKNOWN_MOMENT_ERRORS, compute_energy_scale
from .spectrum import Spectrum

#: The loss compares spectra at these points.
LOSS_POINTS = COARSE_GRID.nodes + 1j * (0.006 + 0.012 * np.abs(COARSE_GRID.nodes))
_FREQUENCY_COUNT = 2048
_MAX_LEGENDRE_COUNT = 100
_SCALE_FREQUENCIES = np.geomspace(1e-3, 3e3, 240)
#: Features are computed for this many measurements at once.
_BATCH_SIZE = 40

Examples = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Measurement:
    """One spectrum in reduced form: the noisy `data`, and the truth with its Bethe lattice."""

    data: ReducedData
    weights: Real
    constant: float
    level: float
    half_bandwidth: float


@cache
def _get_kernels() -> list[Real]:
    kernels = map(FINE_GRID.compute_kernel, (1j * _SCALE_FREQUENCIES, LOSS_POINTS))
    return [np.ascontiguousarray(kernel.T).view(float) for kernel in kernels]


@cache
def _get_legendre_transform() -> Complex:
    """Return the matrix from Legendre coefficients to the quadrature's nodes."""
    transform = make_legendre_transform(np.arange(_FREQUENCY_COUNT), _MAX_LEGENDRE_COUNT)
    return get_quadrature(_FREQUENCY_COUNT).reducer @ transform


def _evaluate_on_imaginary_axis(weights: Real, y: Real) -> Complex:
    """Return the Hilbert transform at iy. Above y = 0.004, two moments of a triangle give 1e-9."""
    mean, square = FINE_GRID.moments
    inverse = 1 / (1j * y[:, None] - mean)
    values = inverse @ weights + (inverse * inverse * inverse) @ (weights * (square - mean * mean))
    is_low = y < 0.004
    if is_low.any():
        values[is_low] = FINE_GRID.compute_kernel(1j * y[is_low]) @ weights
    return values


def _draw_unit_noise(rng: Generator) -> Complex:
    """Return noise on G at the quadrature's nodes, as QMC codes make it, in units of white noise.

    The network is told only its size: it has to tolerate the correlations.
    """
    rule = get_quadrature(_FREQUENCY_COUNT)
    norms = np.linalg.norm(rule.reducer, axis=1)
    white: Complex = rng.normal(size=2 * len(norms)).view(complex)
    style = rng.random()
    if style < 0.5:
        return white
    if style < 0.55:  # exact data, or an error estimate that is too large
        return 0.2 * white
    if style < 0.63:  # a solver with a discrete bath: smooth, and vanishing at high frequency
        phases = rng.uniform(1, 4, (3, 1)) * np.log(rule.nodes) + rng.uniform(0, 2 * np.pi, (3, 1))
        decay = 1 + (rule.nodes / draw_log_uniform(rng, 3, 30)) ** 2
        return rng.uniform(0, 0.8) * np.exp(1j * phases).sum(0) / decay / norms
    if style < 0.76:  # a truncated Legendre series
        count = rng.integers(16, _MAX_LEGENDRE_COUNT)
        return _get_legendre_transform()[:, :count] @ rng.normal(0, np.sqrt(2), count) / norms
    # Bins in tau, with more variance near 0 and beta, and a slow mode of the Markov chain.
    bin_count = 2 * _FREQUENCY_COUNT
    tau = (np.arange(bin_count) + 0.5) / bin_count
    decay = np.exp(-np.minimum(tau, 1 - tau) / draw_log_uniform(rng, 0.02, 0.3))
    variance = decay + draw_log_uniform(rng, 0.03, 1)
    bins = rng.normal(size=bin_count) * np.sqrt(2 * bin_count * variance / variance.mean())
    frequencies = np.fft.ifft(bins * np.exp(1j * np.pi * tau))[:_FREQUENCY_COUNT]
    slow = _get_legendre_transform()[:, :3] @ rng.normal(0, rng.uniform(0, 2), 3)
    return (rule.reduce(frequencies) + slow) / norms


def simulate_measurement(
    rng: Generator, spectrum: Spectrum, noise: float | None = None, *, is_green: bool = False
) -> Measurement:
    """Simulate a Monte Carlo measurement of `spectrum`, with about this `noise` on G, or any."""
    total = spectrum.weights.sum()
    on_axis = (spectrum.weights @ _get_kernels()[0]).view(complex)
    scale = compute_energy_scale(_SCALE_FREQUENCIES, on_axis, total, is_green=is_green)
    scale *= rng.lognormal(0, 0.12 if is_green else 0.06)
    rule = get_quadrature(_FREQUENCY_COUNT)
    y = rule.nodes * np.pi * spectrum.temperature / scale

    # The moments that define the reduced form are approximate, unknown or exact.
    knowledge = 1.0 if is_green else rng.random()
    deviation = draw_log_uniform(rng, 1e-3, 0.03) if knowledge < 0.15 else 0.04 * (knowledge < 0.5)
    moment_errors = UNKNOWN_MOMENT_ERRORS if deviation == 0.04 else (deviation / 2, deviation)
    constant = rng.normal(0, deviation / 2)
    ratio = rng.lognormal(0, deviation)
    coupling = 1.0 if is_green else total / (ratio * scale**2)
    weights = FINE_GRID.rebin_histogram(FINE_GRID.edges / scale, spectrum.weights)
    weights *= ratio / weights.sum()
    exact = constant + _evaluate_on_imaginary_axis(weights, y)

    level = spectrum.level / scale - coupling * constant
    half_bandwidth = rng.lognormal(0, 0.08) / scale
    noise = (noise or draw_log_uniform(rng, 2e-6, 1e-2)) * rng.lognormal(0, 0.5)
    error = np.clip(noise, 1e-7, 0.02) * scale * np.linalg.norm(rule.reducer, axis=1)
    exponent = rng.choice([0, rng.uniform(-2, 0.5)], p=[0.7, 0.3])
    error *= (1 + y / draw_log_uniform(rng, 0.05, 1)) ** exponent
    factor = np.ones(len(y), complex)
    if not is_green:
        factor = Bethe(half_bandwidth)(1j * y - level - coupling * exact) ** -2 / coupling
    values = exact + error * factor * rng.lognormal(0, 0.15) * _draw_unit_noise(rng)
    error *= np.abs(factor)
    if rng.random() < 0.3:  # a short mesh, or a fitted or spurious tail that was cut off
        is_unused = y > max(draw_log_uniform(rng, 0.8, 30), y[5])
        error[is_unused] = 1e3 * (1 + y[is_unused])
        values[is_unused] = exact[is_unused]
    arrays = y, values, exact, np.diag(error**2), moment_errors, coupling
    data = ReducedData(*(np.asarray(array)[None] for array in arrays))
    return Measurement(data, weights, constant, level, half_bandwidth)


def _make_examples(measurements: list[Measurement]) -> Examples:
    data = ReducedData.concatenate([measurement.data for measurement in measurements])
    features = compute_features(data)
    weights = np.array([measurement.weights for measurement in measurements])
    constants, *lattices = np.array(
        [(each.constant, each.level, each.half_bandwidth) for each in measurements]
    ).T
    truth = (weights @ _get_kernels()[1]).view(complex) + constants[:, None]
    shapes = [COARSE_GRID.bin_poles(FINE_GRID.nodes, row) for row in weights]
    scalars = [features.constant, features.weight, data.coupling, *lattices, data.y[:, 0]]
    return {
        "channels": features.channels.astype(np.float16),
        "truth": np.stack([truth.real, truth.imag], axis=-1).astype(np.float32),
        "weights": np.array(shapes, np.float32),
        "scalars": np.array(scalars, np.float32).T,
    }


def concatenate_examples(parts: list[Examples]) -> Examples:
    """Return all examples of `parts` that contain only finite numbers."""
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    is_finite = np.all([np.isfinite(a).reshape(len(a), -1).all(1) for a in joined.values()], axis=0)
    return {name: values[is_finite] for name, values in joined.items()}


def draw_examples(
    rng: Generator,
    draw_spectrum: Callable[[Generator], Spectrum],
    count: int,
    noise: float | None = None,
    *,
    is_green: bool = False,
) -> Examples:
    """Return `count` examples of spectra from `draw_spectrum`; see `simulate_measurement`."""
    measurements = [
        simulate_measurement(rng, draw_spectrum(rng), noise, is_green=is_green)
        for _ in range(count)
    ]
    # Measurements of similar noise need a similar number of Newton steps.
    measurements.sort(key=lambda each: each.data.covariance[0, 3, 3] * each.data.y[0, 0])
    starts = range(0, count, _BATCH_SIZE)
    return concatenate_examples(
        [_make_examples(measurements[start : start + _BATCH_SIZE]) for start in starts]
    )
