"""The fit of proposed spectra to the data, for a scalar function or a matrix.

The answer changes as little as the data require. The samples behind the band are first perturbed
in proportion to the signs that the input is unlike the training set.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.random import Generator

from ..numerics.matsubara import compute_frequencies
from ..util.arrays import Complex, Matrix, Real
from . import noise
from .estimate import Estimate, SpectralEnsemble
from .grid import FINE_GRID, MAX_ENERGY, Grid, draw_smooth_functions
from .matrix import bures
from .observation import UNKNOWN_MOMENT_ERRORS, Moments

#: The relative error of a function that the grid causes, where it has an isolated pole.
_GRID_ACCURACY = 2e-5
#: Directions with a smaller singular value, in units of the noise, carry no information.
_MIN_SINGULAR_VALUE = 1.0
#: The default model has this fraction of the samples' mean, and this fraction spread over the whole
#: grid, so that the fit can add weight where the point estimate has none.
_SAMPLE_FRACTION = 0.1
_BACKGROUND_WEIGHT = 1e-7
#: The extrapolation to w = 0 is used if it is this many standard deviations above zero, and below
#: this fraction of the first Matsubara value. It is weighed against this error of the network.
_MIN_EXTRAPOLATION_SIGNIFICANCE = 3.0
_MAX_EXTRAPOLATED_FRACTION = 0.3
_ZERO_FREQUENCY_SPREAD = 0.5
#: The least eigenvalue of a proposed matrix, after scaling its diagonal to one.
_MIN_EIGENVALUE = 0.01
#: The logarithm of each sample changes by smooth random functions with this wave number, and the
#: amplitude factor * disagreement^1.5 * (MAX_ALPHA / alpha)^0.3 - offset, within limits. The
#: coverage that results is measured by tests/benchmarks/continuation/families.py.
_WIDENING_WAVE_NUMBER = 4.5
_WIDENING_FACTOR = 1.35
_WIDENING_OFFSET = 0.38
_WIDENING_EXPONENTS = (1.5, 0.3)
_MAX_WIDENING = 1.5


@dataclass(frozen=True, eq=False)
class Proposal:
    """A scalar `estimate` before its fit to the data, and the `moments` that are known.

    `disagreement` is the L1 distance of its normalised spectrum from that of the neutral first fit.
    """

    estimate: Estimate
    moments: Moments
    disagreement: float = 0.0

    def get_moments(self, units: "Units") -> Real:
        """Return the constant, the weight and their errors; the estimate's own where unknown."""
        moments = self.moments
        constant = moments.constant, moments.constant_error
        weight = moments.weight, moments.weight_error
        if moments.constant is None:
            constant = self.estimate.constants[0], UNKNOWN_MOMENT_ERRORS[0] * units.constant
        if moments.weight is None:
            weight = self.estimate.weights[0].sum(), UNKNOWN_MOMENT_ERRORS[1] * units.weight
        return np.array([constant[0], weight[0], constant[1], weight[1]])


@dataclass(frozen=True)
class Units:
    """The typical `energy` and the `weight` of a function's spectrum."""

    energy: float
    weight: float

    @classmethod
    def from_estimates(cls, estimates: list[Estimate]) -> "Units":
        """Return the largest energy and weight of `estimates`."""
        weights = (max(e.weights[0].sum(), e.error[0] * np.pi / e.beta) for e in estimates)
        return cls(max(e.points[-1] for e in estimates) / MAX_ENERGY, max(weights))

    @property
    def constant(self) -> float:
        """The typical size of the function."""
        return self.weight / self.energy

    @property
    def grid(self) -> Grid:
        """The fine grid in these units."""
        return Grid(FINE_GRID.points * self.energy)


@dataclass(frozen=True, eq=False)
class Component:
    """The scalar function tr(E f), for one of a set of orthonormal Hermitian matrices E.

    Attributes
    ----------
    generator : (n, n) array
        E.
    values, error : (n_used,) arrays
    moments : (4,) array
        The constant, the weight and their errors.
    spectra : (m, n_nodes) array
        The proposed weights on `Units.grid`. They and their sum are negative for some E.
    """

    generator: Matrix
    values: Complex
    error: Real
    moments: Real
    spectra: Real


def _make_positive(weights: Matrix) -> Matrix:
    """Return positive definite matrices with the diagonal of (..., n, n) `weights`."""
    if weights.shape[-1] == 1:
        return weights
    roots = np.sqrt(np.einsum("...aa->...a", weights).real)
    scales = roots[..., :, None] * roots[..., None, :]
    eigenvalues, vectors = np.linalg.eigh(weights / scales)
    factors = vectors * np.sqrt(np.maximum(eigenvalues, _MIN_EIGENVALUE))[..., None, :]
    factors /= np.linalg.norm(factors, axis=-1, keepdims=True)
    return factors @ factors.conj().swapaxes(-1, -2) * scales


@cache
def _get_extrapolators() -> Real:
    """Return rows that map six Matsubara values to 0, by polynomials through the first 4, 5, 6."""
    rows = np.zeros((3, 6))
    for row, count in zip(rows, (4, 5, 6), strict=True):
        row[:count] = np.linalg.inv(np.vander(np.arange(1.0, 2 * count, 2)))[-1]
    return rows


def correct_zero_frequency(estimate: Estimate, rng: Generator) -> Estimate:
    """Move each spectrum at w = 0 towards the value of a polynomial through the data.

    The data allow a dip or a peak that is narrower than pi T, so a fit would keep it, but a Fermi
    liquid has none. Elsewhere polynomials are not reliable, and nothing changes.
    tests/benchmarks/continuation/low_energy.py measures the result.
    """
    extrapolators = _get_extrapolators()
    candidates = -extrapolators @ estimate.values[:6].imag / np.pi
    noise_error = np.linalg.norm(extrapolators[1] * estimate.error[:6]) / np.pi
    error = np.hypot(noise_error, np.ptp(candidates))
    expected = candidates[1]
    limit = -_MAX_EXTRAPOLATED_FRACTION * estimate.values[0].imag / np.pi
    if not _MIN_EXTRAPOLATION_SIGNIFICANCE * error < expected < limit:
        return estimate
    grid = Grid(estimate.points)
    centre = len(grid.nodes) // 2
    current = (estimate.weights / grid.widths)[:, centre - 1 : centre + 1].mean(1, keepdims=True)
    targets = expected + error * np.r_[0, rng.normal(size=len(current) - 1)][:, None]
    changes = (targets - current) / (1 + (error / (_ZERO_FREQUENCY_SPREAD * expected)) ** 2)
    window = np.exp(-((grid.nodes * estimate.beta / np.pi) ** 2))
    increased = estimate.weights + changes * window * grid.widths
    decreased = estimate.weights * np.maximum(1 + changes / (current + 1e-300), 1e-3) ** window
    return replace(estimate, weights=np.where(changes > 0, increased, decreased))


def _whiten_component(component: Component, beta: float, units: Units) -> tuple[Real, Real, Real]:
    """Return rows and targets with unit noise, for weights in units of ``units.weight``.

    The product of the third array with (1, *weights) is the most probable constant.
    """
    w = compute_frequencies(beta, len(component.values))
    grid_error = _GRID_ACCURACY * units.weight / np.hypot(w, units.energy)
    error = np.hypot(component.error, grid_error)
    nodes, values, covariance = noise.reduce_to_nodes(component.values, error)
    constant, weight, constant_error, weight_error = component.moments
    kernel = units.weight * units.grid.compute_kernel(1j * nodes * np.pi / beta)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))
    rows = whitening @ np.c_[kernel, values - constant]

    # Eliminate the constant, whose prior is one more row.
    ones = np.r_[whitening.sum(1), 1 / np.hypot(constant_error, _GRID_ACCURACY * units.constant)]
    real_rows = np.vstack([rows.real, np.zeros(rows.shape[1])])
    mean = ones @ real_rows / (ones @ ones)
    weight_row = np.r_[np.full(kernel.shape[1], units.weight), weight]
    weight_row /= np.hypot(weight_error, _GRID_ACCURACY * units.weight)
    rows = np.vstack([real_rows - np.outer(ones, mean), rows.imag, weight_row])
    squares, vectors = np.linalg.eigh(rows[:, :-1] @ rows[:, :-1].T)
    rows = vectors[:, squares > _MIN_SINGULAR_VALUE**2].T @ rows
    mean *= constant_error > 0  # an exact constant stays exact
    return rows[:, :-1], rows[:, -1], np.r_[constant + mean[-1], -mean[:-1]]


def _widen_samples(samples: Matrix, disagreement: Real, alpha: float, rng: Generator) -> Matrix:
    """Reweight each orbital of (m, n_nodes, n, n) `samples` randomly, and keep its total weight."""
    amplitudes = _WIDENING_FACTOR * disagreement ** _WIDENING_EXPONENTS[0]
    amplitudes *= (bures.MAX_ALPHA / alpha) ** _WIDENING_EXPONENTS[1]
    amplitudes = np.clip(amplitudes - _WIDENING_OFFSET, 0, _MAX_WIDENING)
    diagonal = np.einsum("mjaa->maj", samples).real
    count = len(samples) * len(amplitudes)
    fields = draw_smooth_functions(rng, FINE_GRID, count, wave_number=_WIDENING_WAVE_NUMBER)
    factors = np.exp(amplitudes[:, None] * fields.reshape(diagonal.shape))
    factors *= (diagonal.sum(-1) / (factors * diagonal).sum(-1))[..., None]
    roots = np.sqrt(factors).swapaxes(1, 2)
    return samples * roots[..., :, None] * roots[..., None, :]


def fit_components(
    beta: float, units: Units, components: list[Component], disagreement: Real, rng: Generator
) -> SpectralEnsemble:
    """Return the matrix-valued ensemble that is causal and fits all `components`.

    `disagreement` is the (n,) `Proposal.disagreement` of the diagonal elements.
    """
    generators = np.array([component.generator for component in components])
    rows, targets, coefficients = zip(
        *(_whiten_component(component, beta, units) for component in components), strict=True
    )
    rank = max(1, *map(len, targets))
    system = bures.MatrixSystem(
        generators,
        np.array([np.pad(each, ((0, rank - len(each)), (0, 0))) for each in rows]),
        np.array([np.pad(each, (0, rank - len(each))) for each in targets]),
    )
    spectra = np.stack([component.spectra for component in components], axis=-1) / units.weight
    background = _BACKGROUND_WEIGHT / spectra.shape[1] * np.eye(len(disagreement))
    proposals = _make_positive(np.tensordot(spectra, generators, 1) + background)
    default = (1 - _SAMPLE_FRACTION) * proposals[0] + _SAMPLE_FRACTION * proposals[1:].mean(0)

    alpha = bures.choose_alpha(system, default)
    transform = bures.fit_spectrum(system, default, alpha)
    answer = bures.apply_transform(transform, default)
    samples = _widen_samples(
        bures.apply_transform(transform, proposals[1:]), disagreement, alpha, rng
    )
    weights = np.concatenate([answer[None], bures.fit_samples(system, answer, samples, rng)])

    table = np.array(coefficients)
    changes = np.einsum("mjc,cj->mc", bures.get_components(weights, generators), table[:, 1:])
    constants = np.tensordot(table[:, 0] + changes, generators, 1)
    return SpectralEnsemble(units.grid.points, constants, weights * units.weight)


def fit_proposal(proposal: Proposal, bias_factor: float, rng: Generator) -> Estimate:
    """Return the scalar `proposal` after its fit to the data, with `bias_factor` on their error."""
    estimate = proposal.estimate
    units = Units.from_estimates([estimate])
    error = bias_factor * estimate.error
    moments = proposal.get_moments(units)
    component = Component(np.eye(1), estimate.values, error, moments, estimate.weights)
    disagreement = np.array([proposal.disagreement])
    fitted = fit_components(estimate.beta, units, [component], disagreement, rng)
    estimate = replace(
        estimate, constants=fitted.constants[:, 0, 0], weights=fitted.weights[..., 0, 0]
    )
    # The fit and the widening have changed the spectra at w = 0 again. The answer may now move by
    # one standard deviation of the first Matsubara value at most.
    corrected = correct_zero_frequency(estimate, rng)
    iw = 1j * np.pi / estimate.beta
    excess = max(1, abs(corrected(iw) - estimate(iw)).item() / error[0])
    corrected.weights[0] += (1 - 1 / excess) * (estimate.weights[0] - corrected.weights[0])
    return replace(corrected, error=error)
