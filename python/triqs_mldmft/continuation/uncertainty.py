"""Uncertainty that the network's ensemble does not contain: a weak signal, and a solver's error."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.random import Generator
from scipy.special import softmax

from ..numerics.matsubara import compute_frequencies
from ..util.arrays import Real
from . import fit
from .estimate import BAND_FACTOR, Estimate, SpectralEnsemble
from .grid import COARSE_GRID, FINE_GRID, draw_smooth_functions, refine_weights
from .noise import NoiseEstimate
from .observation import Moments
from .pretrained import SAMPLE_COUNT

#: The number of random spectra that are compared with a weak signal.
_CANDIDATE_COUNT = 400
#: Below this signal-to-noise ratio the answer is a constant, and the band gives an upper limit.
_MIN_SIGNIFICANCE = 3.0

Ensemble = TypeVar("Ensemble", bound=SpectralEnsemble)


def _draw_candidates(rng: Generator, least_energy: float) -> Real:
    """Return normalised pairs of Gaussians on the coarse grid, at energies up to about 4."""
    shape = (_CANDIDATE_COUNT, 2, 1)
    energies = np.exp(rng.uniform(np.log(least_energy), np.log(4), (_CANDIDATE_COUNT, 1, 1)))
    centres = energies * np.array([[-1], [1]]) * rng.lognormal(0, 0.3, shape)
    widths = np.abs(centres) * rng.uniform(0.15, 0.6, shape)
    peaks = np.exp(-(((COARSE_GRID.nodes - centres) / widths) ** 2) / 2) / widths
    weights = (rng.random(shape) * peaks).sum(1) * COARSE_GRID.widths
    return weights / weights.sum(1, keepdims=True)


def continue_weak_signal(
    beta: float, data: NoiseEstimate, moments: Moments, rng: Generator
) -> Estimate:
    """Return the posterior of a function whose frequency dependence hardly exceeds its noise.

    Such data fix neither the weight nor the energy scale. The prior is a pair of peaks at any
    energy between pi T and a third of the last frequency, with any weight.
    """
    if (
        moments.weight == 0
        or np.ptp(data.values.real) + np.ptp(data.values.imag) < data.error[0] / 1e3
    ):
        return Estimate.make_static(beta, data, moments.constant if moments.weight == 0 else None)
    nodes, values, covariance = data.at_nodes
    last_node = 2 * len(data.values) - 1
    scale = last_node / 12  # in units of pi T
    unit = scale * np.pi / beta
    candidates = _draw_candidates(rng, max(1 / scale, 0.01))
    responses = COARSE_GRID.compute_kernel(1j * nodes / scale) @ candidates.T / unit
    rows = fit.whiten_rows(covariance, np.c_[responses, values, np.ones(len(nodes))])
    if moments.constant is not None:
        error = np.hypot(moments.constant_error, 1e-3 * data.error[0])
        rows = np.vstack([rows, np.r_[np.zeros(_CANDIDATE_COUNT), moments.constant, 1] / error])
    ones = rows[:, -1]
    means = ones @ rows[:, :-1] / (ones @ ones)  # the constant that fits each column
    rows = rows[:, :-1] - np.outer(ones, means)
    norms = np.linalg.norm(rows[:, :-1], axis=0)
    significance = np.maximum(rows[:, -1] @ rows[:, :-1] / norms, 0)
    probabilities = softmax(significance**2 / 2)

    amplitudes = np.zeros((1 + SAMPLE_COUNT, _CANDIDATE_COUNT))
    if significance.max() > _MIN_SIGNIFICANCE:
        amplitudes[0] = probabilities * significance / norms
    chosen = rng.choice(_CANDIDATE_COUNT, SAMPLE_COUNT, p=probabilities)
    drawn = np.abs(significance[chosen] + rng.normal(size=SAMPLE_COUNT)) / norms[chosen]
    amplitudes[1 + np.arange(SAMPLE_COUNT), chosen] = drawn
    constants = means[-1] - amplitudes @ means[:-1]
    constants[1:] += rng.normal(size=SAMPLE_COUNT) / np.linalg.norm(ones)
    weights = amplitudes @ refine_weights(candidates)
    points = FINE_GRID.points * unit
    return Estimate(points, constants, weights, beta, data.values, data.error, data.tail_start)


def add_solver_error(ensemble: Ensemble, beta: float, error: Real, rng: Generator) -> Ensemble:
    """Reweight each sample smoothly, so that the band on the Matsubara axis grows by `error`.

    `error` is the (n_low,) bound on the error of the input at the lowest frequencies.
    """
    if len(ensemble.points) != len(FINE_GRID.points):
        return ensemble
    weights = ensemble.weights
    fields = draw_smooth_functions(rng, FINE_GRID, len(weights) - 1)
    spectrum = weights[0] if weights.ndim == 2 else np.einsum("jaa->j", weights[0]).real
    iw = 1j * compute_frequencies(beta, len(error))
    changes = (fields * spectrum) @ (1 / (iw - ensemble.points[1:-1, None]))
    deviation = np.sqrt(np.mean(np.abs(changes / error).max(1) ** 2))
    factors = np.exp(fields / max(BAND_FACTOR * deviation, 1))
    factors = np.vstack([np.ones(len(spectrum)), factors])
    return replace(ensemble, weights=(weights.T * factors.T).T)
