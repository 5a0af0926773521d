"""How many of the lowest Matsubara frequencies hold a usable measurement.

Each function takes (n_iw,) `values` at the frequencies `w`. tests/benchmarks/continuation/noise.py
measures the continuation's error for each kind of tail that the thresholds here are chosen for.
"""

import numpy as np
from scipy.ndimage import median_filter

from ...util.arrays import Complex, Real
from .causal_fit import fit_causal_function

MIN_FREQUENCIES = 6
#: A sixth difference, normalised so that it keeps the variance of white noise.
_STENCIL = np.array([1, -6, 15, -20, 15, -6, 1]) / np.sqrt(924)
#: Fewer frequencies than this do not show their noise.
MIN_FREQUENCIES_FOR_NOISE = 2 * len(_STENCIL)
#: The median modulus of a complex Gaussian whose parts have unit variance.
_MEDIAN_MODULUS = 1.18
#: At the start of an analytic tail, the differences fall by at least this factor. The factor is
#: three times larger at the lowest frequencies, where a smooth function's differences fall fast.
_TAIL_DROP = 100
#: -w Im Sigma has reached its limit when it changes by less than this fraction in an octave.
_PLATEAU_TOLERANCE = 0.05
#: Error bars explain the data if `CausalFit.misfit` is below this.
MAX_MISFIT = 2.5


def estimate_roughness(values: Complex, w: Real) -> Real:
    """Return the noise near each frequency, from differences; at the lowest few, an upper bound."""
    if len(values) < MIN_FREQUENCIES_FOR_NOISE:
        return np.full(len(values), 1e-3 * np.abs(values - values[-1].real).mean())
    # Multiplied by w, a Mott pole is as smooth as any other function.
    differences = np.convolve((values - np.median(values.real)) * w, _STENCIL, "valid")
    local = np.abs(differences) / w[3:-3] / _MEDIAN_MODULUS
    return np.pad(median_filter(local, 13, mode="mirror"), 3, mode="edge")


def find_analytic_tail(values: Complex) -> int | None:
    """Return the index from which a formula has replaced the noisy measurement, or None."""
    if len(values) < 24:
        return None
    local = np.abs(np.convolve(values, _STENCIL, "valid"))  # entry n covers the points n to n + 6
    later_maximum = np.maximum.accumulate((local + 1e-13 * np.abs(values[:-6]))[::-1])[::-1]
    factors = np.where(np.arange(len(local) - 8) < 8, 3, 1) * _TAIL_DROP
    drops = np.flatnonzero(local[:-8] > factors * later_maximum[1:-7])
    drops = drops[(drops + 1 >= MIN_FREQUENCIES) & (local[drops] > 1e-9 * np.abs(values[drops]))]
    return int(drops[-1]) + 1 if len(drops) else None


def count_above_noise(values: Complex, noise: Real, w: Real, *, is_green: bool) -> int:
    """Return the first index at which `noise` is too large for the data to be used.

    From index 32 on, that is a third of the 1 / iw tail: averaging would gain little, and would
    find the bias of a noisy G(tau)'s Fourier transform. For Sigma, from index 8 on, it is also
    0.2 (w + |Im Sigma|), beyond which Dyson's equation is no longer linear in the noise.
    """
    index = np.arange(len(w))
    tail_weight = np.maximum.accumulate(w * (-values.imag - 3 * noise))
    is_unusable = (3 * noise * w > tail_weight) & (index >= 32)
    if not is_green:
        damping = np.abs(values.imag).clip(max=np.abs(values[:8].imag).max())
        is_unusable |= (noise > 0.2 * (w + damping)) & (index >= 8)
    return int(np.argmax(np.r_[is_unusable, True]))


def count_before_spurious_tail(values: Complex, noise: Real, w: Real) -> int:
    """Return the end of the plateau of -w Im Sigma if the data leave it again, else len(values).

    Far above sqrt(weight), a self-energy that has reached its 1 / iw limit stays there.
    """
    starts = np.unique(np.rint(2 ** np.arange(2, np.log2(len(w)) - 0.25, 0.5)).astype(int))
    if len(starts) < 4:
        return len(w)
    counts = np.diff(np.r_[starts, len(w)])
    levels = np.add.reduceat(-w * values.imag, starts) / counts
    errors = np.sqrt(np.add.reduceat((w * noise) ** 2, starts)) / counts
    for first in range(len(starts) - 3):
        level = levels[first + 1]
        change = np.ptp(levels[first : first + 3]) + 2 * errors[first + 2]
        if change < _PLATEAU_TOLERANCE * level and w[starts[first]] ** 2 > 16 * level:
            deviations = np.abs(levels - level) - 5 * errors
            is_spurious = (deviations[first + 3 :] > 2 * _PLATEAU_TOLERANCE * level).any()
            return int(starts[first + 2]) if is_spurious else len(w)
    return len(w)


def count_consistent(beta: float, values: Complex, error: Real) -> int:
    """Return how many frequencies a causal function fits, where `error` does not explain them all.

    The shortest candidate reaches well past the maximum of -Im f. If that fits no better than the
    whole, the cause is not the tail, and nothing is removed.
    """
    shortest = max(16, 3 * int(np.argmax(-values.imag - 3 * error)))
    counts = [len(values)]
    while counts[-1] > 1.5 * shortest:
        counts.append(int(counts[-1] / 1.5))

    def compute_misfit(count: int) -> float:
        return fit_causal_function(beta, values[:count], error[:count]).misfit

    limit = MAX_MISFIT * max(1, compute_misfit(counts[-1]))
    index = next(index for index, count in enumerate(counts) if compute_misfit(count) < limit)
    # A spurious tail begins before it becomes significant.
    return counts[min(index + 1, len(counts) - 1)] if index else len(values)
