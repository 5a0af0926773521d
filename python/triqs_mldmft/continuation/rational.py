"""The spectrum of data that are exact to rounding, by rational interpolation.

Such data determine far more than the network can see, which was trained on noise. The approximants
are those of Nakatsukasa, Sete and Trefethen, "The AAA algorithm for rational approximation". They
are used only where several of them agree, and not for the poles of a discrete bath.
tests/benchmarks/continuation/families.py measures the result of the thresholds here.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.linalg import eigvals

from ..numerics.matsubara import compute_frequencies
from ..util.arrays import Complex, Real
from .fit import remove_grid_error
from .grid import FINE_GRID, draw_smooth_functions
from .noise import estimate_roughness
from .observation import Observation

#: Approximants are fitted to logarithmic subsets of the frequencies, of about these sizes.
_SUBSET_SIZES = (90, 61, 43)
_MAX_POLE_COUNT = 24
#: An approximant has converged at this relative error, plus a multiple of the data's roughness.
_ROUNDING_ERROR = 1e-13
_ROUGHNESS_FACTOR = 8
#: A pole is on the real axis if |Im z| is below this fraction of |Re z| + pi T.
_REAL_POLE_SLOPE = 0.02
#: With more weight than this in several such poles, the function has a discrete spectrum.
_MAX_DISCRETE_WEIGHT = 0.03
#: It is an atom's if it has at most this many poles, and the last lowers the error by this factor.
_MAX_ATOMIC_POLE_COUNT = 6
_ATOMIC_ERROR_DROP = 1e7
#: The limits of the negative weight, and of the mean L1 distance between approximants.
_MAX_NEGATIVE_WEIGHT = 0.02
_MAX_DISAGREEMENT = 0.15
#: The relative error of a spectrum that the grid causes.
_MIN_RELATIVE_ERROR = 2e-3


@dataclass(frozen=True, eq=False)
class _Approximant:
    """sum(weights values / (z - support)) / sum(weights / (z - support)), and its largest error."""

    support: Complex
    values: Complex
    weights: Complex
    error: float

    def find_poles(self) -> tuple[Complex, Complex]:
        """Return the poles and their residues."""
        pencil = np.diag(np.r_[0, self.support])
        pencil[0, 1:] = self.weights
        pencil[1:, 0] = 1
        poles = eigvals(pencil, np.diag(np.r_[0, np.ones(len(self.support))]))
        poles = poles[np.isfinite(poles)]
        cauchy = 1 / (poles[:, None] - self.support + 1e-100)
        return poles, -(cauchy @ (self.weights * self.values)) / (cauchy**2 @ self.weights)


def _fit_approximants(z: Complex, values: Complex, tolerance: float) -> list[_Approximant]:
    """Return approximants with 0, 1, ... poles up to the first within `tolerance`, or none."""
    is_free = np.ones(len(z), bool)
    errors = np.abs(values - values.mean())
    approximants = []
    for _ in range(min(_MAX_POLE_COUNT + 1, len(z) // 2)):
        is_free[np.flatnonzero(is_free)[errors.argmax()]] = False
        support_values = values[~is_free]
        cauchy = 1 / (z[is_free, None] - z[~is_free])
        loewner = (values[is_free, None] - support_values) * cauchy
        weights = np.linalg.svd(loewner, full_matrices=False)[2][-1].conj()
        errors = np.abs((loewner @ weights) / (cauchy @ weights))
        approximants.append(_Approximant(z[~is_free], support_values, weights, errors.max()))
        if errors.max() < tolerance:
            return approximants
    return []


def _integrate_cells(approximant: _Approximant, temperature_scale: float) -> tuple[Real, Real]:
    """Return the weights on the fine grid, which may be negative, and those of the real poles."""
    poles, residues = approximant.find_poles()
    slopes = np.abs(poles.imag) / (np.abs(poles.real) + temperature_scale)
    is_sharp = slopes < 1e-4
    weights = FINE_GRID.bin_poles(poles[is_sharp].real, residues[is_sharp].real)
    primitive = np.log(FINE_GRID.edges[:, None] - poles[~is_sharp]) @ residues[~is_sharp]
    return weights - np.diff(primitive.imag) / np.pi, np.abs(residues[slopes < _REAL_POLE_SLOPE])


def interpolate_spectra(
    observation: Observation, sample_count: int, rng: Generator
) -> tuple[Real, Real] | None:
    """Return (1 + `sample_count`,) constants and weights of S on the fine grid, or None.

    None means that the data are not exact, or that rational interpolation is not reliable for them.
    """
    data = observation.cleaned
    if not data.is_exact:
        return None
    factor = observation.scale / observation.weight
    y = compute_frequencies(observation.beta, len(data.values)) / observation.scale
    values = (data.values - observation.constant) * factor
    roughness = np.median(estimate_roughness(values, y)[len(y) // 2 :])
    tolerance = _ROUNDING_ERROR * factor * np.abs(data.values).max() + _ROUGHNESS_FACTOR * roughness

    best = []
    previous: list[Real] = []
    coarse: list[Real] = []
    for size in _SUBSET_SIZES:
        rows = np.unique(np.rint(np.geomspace(1, len(y), size)).astype(int)) - 1
        sequence = _fit_approximants(1j * y[rows], values[rows], tolerance)
        if len(sequence) < 2:
            continue
        weights, discrete = _integrate_cells(sequence[-1], y[0])
        has_converged_at_once = sequence[-2].error > _ATOMIC_ERROR_DROP * sequence[-1].error
        is_atomic = has_converged_at_once and len(sequence) <= _MAX_ATOMIC_POLE_COUNT + 1
        if not is_atomic and discrete.sum() - discrete.max(initial=0) > _MAX_DISCRETE_WEIGHT:
            return None
        best.append(weights)
        for variants, lower_order in (previous, sequence[-2]), (coarse, sequence[-3:][0]):
            variants.append(weights if is_atomic else _integrate_cells(lower_order, y[0])[0])
    if not best:
        return None

    answer = np.median(best, axis=0)
    disagreement = np.abs(np.array(previous + best) - answer).sum(1).mean()
    negative_weight = -np.minimum(answer, 0).sum()
    if not (disagreement < _MAX_DISAGREEMENT and negative_weight < _MAX_NEGATIVE_WEIGHT):
        return None
    samples = np.resize(previous + best + coarse, (sample_count, len(answer)))
    weights = np.maximum(np.vstack([answer, samples]), 0) + 1e-12 * FINE_GRID.widths
    weights *= answer.sum() / weights.sum(1, keepdims=True)
    weights[1:] *= 1 + _MIN_RELATIVE_ERROR * draw_smooth_functions(rng, FINE_GRID, sample_count)
    if is_atomic:  # the grid gives a pole the width of a cell
        weights[1:] = [np.roll(row, (-1) ** index) for index, row in enumerate(weights[1:])]
    constant = values[-1].real - (FINE_GRID.compute_kernel(1j * y[-1]) @ weights[0]).real
    constants = np.full(len(weights), constant)
    constants[0], weights[0] = remove_grid_error(observation.data, FINE_GRID, constant, weights[0])
    return constants, weights
