"""The Matsubara data of one scalar function, in the reduced form that the fits use."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..numerics.matsubara import compute_frequencies
from ..util.arrays import Complex, Real
from . import features, noise
from .fit import ReducedData

#: The errors that stand for moments which only the data themselves give.
UNKNOWN_MOMENT_ERRORS = (0.3, 0.3)
MAX_FREQUENCIES = 10**6
#: Later frequencies carry no information beyond the moments.
_MAX_USED_FREQUENCIES = 2**15
#: Below this signal-to-noise ratio of Im f, the data do not determine an energy scale.
MIN_SIGNAL_TO_NOISE = 12.0
#: A first fit with a smaller chi^2 agrees with the moments. It has about 70 degrees of freedom.
_MAX_CHI2 = 150.0
#: The relative error that moments get if the data contradict them.
_RELAXED_MOMENT_ERROR = 0.02


def compute_energy_scale(y: Real, values: Complex, weight: float, *, is_green: bool) -> float:
    """Return the energy unit E of the reduced form, from `values` at ascending frequencies iy.

    -y Im f(iy) rises to `weight`. For a self-energy, E^2 is `weight` plus the square of the y at
    which it is half-way. For a Green's function, E is about the r.m.s. energy.
    """
    fractions = np.maximum.accumulate(-y * values.imag) / weight
    if is_green:
        # The second term keeps a weak satellite far from a narrow band on the grid.
        return float(max(np.interp([0.85, 0.98], fractions, y) * [0.42, 0.05]))
    return float(np.sqrt(weight + np.interp(0.5, fractions, y) ** 2))


@dataclass(frozen=True)
class Moments:
    """The value at infinity and the coefficient of 1 / iw, or None, with their errors."""

    constant: float | None = None
    weight: float | None = None
    constant_error: float = 0.0
    weight_error: float = 0.0

    def __post_init__(self) -> None:
        known = [value for value in (self.constant, self.weight) if value is not None]
        if not np.isfinite(known).all() or (self.weight or 0) < 0:
            raise InputError(
                f"moments = ({self.constant}, {self.weight}): give a finite Sigma at infinity and "
                "a non-negative coefficient of 1/iw."
            )


@dataclass(frozen=True, eq=False)
class Observation:
    """A function's usable data, and the `constant`, `weight` and `scale` of its reduced form."""

    beta: float
    cleaned: noise.NoiseEstimate
    moments: Moments
    constant: float
    weight: float
    scale: float

    @cached_property
    def first_fit(self) -> features.Features:
        """The network's input."""
        return features.compute_features(self.data)

    @cached_property
    def data(self) -> ReducedData:
        """The data in reduced form, as one case."""
        nodes, values, covariance = self.cleaned.at_nodes
        w = nodes * np.pi / self.beta
        factor = self.scale / self.weight
        errors = list(UNKNOWN_MOMENT_ERRORS)
        if self.moments.constant is not None:
            errors[0] = self.moments.constant_error * factor
        if self.moments.weight is not None:
            errors[1] = self.moments.weight_error / self.weight
        return ReducedData(
            w[None] / self.scale,
            (values[None] - self.constant) * factor,
            (self.cleaned.smooth(1j * w)[None, :, 0, 0] - self.constant) * factor,
            covariance[None] * factor**2,
            np.array([errors]),
            np.array([1.0 if self.cleaned.is_green else self.weight / self.scale**2]),
        )

    @property
    def noise_on_green(self) -> float:
        """The approximate noise of G at low frequency, in units of 1 / `scale`."""
        error = self.cleaned.error[:8]
        if self.cleaned.is_green:
            return float(np.median(error) * self.scale / self.weight)
        iw = 1j * compute_frequencies(self.beta, len(error))
        inverse = iw + 0.4j * self.scale + self.constant - self.cleaned.smooth(iw)[:, 0, 0]
        return float(np.median(error / np.abs(inverse) ** 2) * self.scale)

    def with_moments(self, constant: float, weight: float) -> Observation:
        """Return this observation, reduced with `constant` and `weight` where none was given."""
        constant = constant if self.moments.constant is None else self.moments.constant
        weight = weight if self.moments.weight is None else self.moments.weight
        data = self.cleaned
        unit = np.pi / self.beta
        y = np.geomspace(0.1, 4 * len(data.values) + 400, 200) * unit
        if data.is_green:
            # Where the noise hides how G approaches weight / iy, assume that it does so at once.
            w = compute_frequencies(self.beta, len(data.values))
            deviations = w * data.error / np.sqrt(1 + np.arange(len(w)) / 2)
            y = y[: np.searchsorted(y, w[np.argmax(np.r_[deviations[:-1] > 0.01 * weight, True])])]
            values = data.smooth(1j * y)[:, 0, 0]
            excess = max(weight / (-y * values.imag).max(), 1.001) - 1
            later = y[-1] * np.geomspace(1.1, 100, 20)
            tail = -1j * weight / later / (1 + excess * (y[-1] / later) ** 2)
            y = np.r_[y, later]
            values = np.r_[values, tail]
        else:
            peak = (2 * np.argmax(-data.values.imag - 3 * data.error) + 1) * unit
            limit = 12 * np.sqrt(weight) + 30 * peak
            if self.moments.weight is None:
                # Noise can imitate any weight beyond the last frequency that has a clear signal.
                clear = np.flatnonzero(-data.values.imag > 5 * data.error)
                limit = min(limit, max(peak, (2 * clear.max(initial=0) + 1) * unit))
            y = y[: np.searchsorted(y, limit) + 1]
            values = data.smooth(1j * y)[:, 0, 0]
        scale = compute_energy_scale(y, values, weight, is_green=data.is_green)
        return replace(self, constant=constant, weight=weight, scale=scale)


def validate_data(values: ArrayLike, error: Real | None) -> tuple[Complex, Real | None]:
    """Return the (n_iw,) `values` and `error` that can be used, or raise `InputError`."""
    values = np.asarray(values, complex)
    if values.ndim != 1 or not noise.MIN_FREQUENCIES <= len(values) <= MAX_FREQUENCIES:
        raise InputError(
            f"The function has shape {values.shape}: give from {noise.MIN_FREQUENCIES} to "
            f"{MAX_FREQUENCIES} positive Matsubara frequencies."
        )
    if not np.isfinite(values).all():
        index = np.flatnonzero(~np.isfinite(values))[0]
        raise InputError(
            f"The function holds NaN or infinity, first at frequency {index}: check the run."
        )
    used = slice(_MAX_USED_FREQUENCIES)
    return values[used], None if error is None else error[used]


def make_observation(
    beta: float, cleaned: noise.NoiseEstimate, moments: Moments
) -> Observation | None:
    """Return the reduced form, or None if neither the data nor `moments` give it a weight."""
    nodes, _, covariance = cleaned.at_nodes
    w = nodes * np.pi / beta
    smooth = cleaned.smooth(1j * w)[:, 0, 0]
    signal = -smooth.imag / np.sqrt(covariance.diagonal())
    is_weak = np.linalg.norm(signal) < MIN_SIGNAL_TO_NOISE
    if moments.weight == 0 or (moments.weight is None and is_weak):
        return None
    peak = signal.argmax()  # after the signal has fallen to the noise, a later rise is noise
    last = peak + np.argmax(np.r_[signal[peak:] < min(15, signal.max() / 2), True]) - 1
    observation = Observation(beta, cleaned, moments, 0, 0, 0)
    observation = observation.with_moments(smooth[last].real, -w[last] * smooth[last].imag)
    for _ in range(6 if None in (moments.constant, moments.weight) else 0):
        shift, factor = features.estimate_moments(observation.data)
        if abs(shift) < 0.02 and abs(factor - 1) < 0.04:
            break
        constant = observation.constant + shift * observation.weight / observation.scale
        observation = observation.with_moments(constant, observation.weight * factor)
    return observation


def make_observation_with_moments(
    beta: float, cleaned: noise.NoiseEstimate, moments: Moments, *, strict: bool
) -> Observation | None:
    """Return `make_observation`, after checking `moments` against the data.

    Moments that are slightly off get a larger error. If the data still contradict them, they raise
    `InputError` when `strict`, and are otherwise ignored.
    """
    observation = make_observation(beta, cleaned, moments)
    if observation is None and moments.weight is None:
        return None
    if observation is not None and observation.first_fit.chi2[0] < _MAX_CHI2:
        return observation
    free = make_observation(beta, cleaned, Moments())
    if free is None:
        return observation
    if observation is not None:
        max_chi2 = max(_MAX_CHI2, 2 * free.first_fit.chi2[0] + 50)
        weight_error = _RELAXED_MOMENT_ERROR * observation.weight
        unit = observation.scale if cleaned.is_green else observation.weight**0.5
        relaxed = replace(
            moments,
            constant_error=moments.constant_error + weight_error / unit,
            weight_error=moments.weight_error + weight_error,
        )
        for trial in observation, replace(observation, moments=relaxed):
            if trial.first_fit.chi2[0] < max_chi2:
                return trial
    message = (
        f"The moments ({moments.constant}, {moments.weight}) contradict the data, which suggest "
        f"({free.constant:.4g}, {free.weight:.4g})"
    )
    if strict:
        raise InputError(f"{message}: correct them, or leave `moments` out.")
    logging.getLogger("triqs_mldmft").warning("%s: they are not used.", message)
    return free
