"""A matrix-valued function from its projections v^+ f v, each of which is a causal scalar function.

A scalar method proposes a spectrum for v = e_a, (e_a +- e_b) / sqrt(2) and, for a complex block,
(e_a +- i e_b) / sqrt(2). These give a default model for one fit of all elements to the data.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np
from numpy.random import Generator

from ...numerics.matsubara import compute_frequencies
from ...util.arrays import Complex, Matrix, Real
from .. import noise
from ..correction import Component, Proposal, Units, fit_components
from ..estimate import Estimate, SpectralEnsemble
from ..grid import Grid

#: The time grows as the sixth power of the size. This is the size of an f shell with spin.
MAX_BLOCK_SIZE = 14


@dataclass(frozen=True, eq=False)
class MatrixData:
    """A block in the basis of its fit.

    Attributes
    ----------
    beta : float
    values : (n_iw, n, n) array
    error : (n_iw, n, n) array or None
        Only the ratios between elements are used.
    diagonal : list of NoiseEstimate
        The usable data of each diagonal element.
    is_symmetric : bool
        Whether the spectrum is real.
    """

    beta: float
    values: Complex
    error: Real | None
    diagonal: list[noise.NoiseEstimate]
    is_symmetric: bool


#: It returns the spectra of a projection, from its data and the vector v.
ProjectionMethod = Callable[[noise.NoiseEstimate, Matrix], Proposal]


def _estimate_off_diagonal_error(data: MatrixData, a: int, b: int, values: Complex) -> Real:
    """Return the error of `values` = tr(E f), as a multiple of that of the diagonal elements."""
    count = len(values)
    error = np.sqrt(data.diagonal[a].error[:count] * data.diagonal[b].error[:count])
    w = compute_frequencies(data.beta, count)
    first, second = (noise.estimate_roughness(data.values[:count, i, i], w) for i in (a, b))
    reference = np.sqrt(first * second)
    if np.median(reference / error) > 0.05:  # the scatter shows the error
        return error * max(np.median(noise.estimate_roughness(values, w) / reference), 0.1)
    if data.error is not None:
        given = data.error[:count] + 1e-300
        return error * np.median(given[:, a, b] / np.sqrt(given[:, a, a]) / np.sqrt(given[:, b, b]))
    return error


def _rebin_ensemble(estimate: Estimate, grid: Grid, member_count: int) -> Real:
    cumulative = estimate.integrate_spectrum(grid.edges, None)
    return np.maximum(np.diff(cumulative), 0)[np.arange(member_count) % len(cumulative)]


def _propose_off_diagonal(
    data: MatrixData, a: int, b: int, phase: complex, method: ProjectionMethod
) -> tuple[Matrix, Complex, Real, list[Proposal]]:
    """Return E, tr(E f), its error, and the results of `method` for e_a +- `phase` e_b."""
    identity = np.eye(data.values.shape[1])
    vectors = [(identity[a] + sign * phase * identity[b]) / np.sqrt(2) for sign in (1, -1)]
    plus, minus = (np.outer(vector, vector.conj()) for vector in vectors)
    generator = (plus - minus) / np.sqrt(2)
    first = data.diagonal[a]
    second = data.diagonal[b]
    count = min(len(first.error), len(second.error))
    values = np.einsum("nab,ba->n", data.values[:count], generator)
    error = _estimate_off_diagonal_error(data, a, b, values)
    projection_error = (
        np.sqrt(first.error[:count] ** 2 + second.error[:count] ** 2 + 2 * error**2) / 2
    )
    is_exact = first.is_exact and second.is_exact
    results = []
    for vector in vectors:
        projection = data.values[:count] @ vector @ vector.conj()
        smooth = noise.fit_causal_function(data.beta, projection, projection_error).poles
        cleaned = noise.NoiseEstimate(
            projection, projection_error, smooth, None, first.is_green, is_exact
        )
        results.append(method(cleaned, vector))
    return generator, values, error, results


def continue_matrix(data: MatrixData, method: ProjectionMethod, rng: Generator) -> SpectralEnsemble:
    """Return the continuation of `data`, in the same basis. It is causal as a matrix."""
    identity = np.eye(data.values.shape[1])
    proposals = list(map(method, data.diagonal, identity))
    estimates = [proposal.estimate for proposal in proposals]
    units = Units.from_estimates(estimates)
    member_count = max(len(estimate.weights) for estimate in estimates)
    diagonal = [_rebin_ensemble(estimate, units.grid, member_count) for estimate in estimates]
    components = [
        Component(np.diag(vector), each.values, each.error, proposal.get_moments(units), spectra)
        for vector, each, proposal, spectra in zip(
            identity, data.diagonal, proposals, diagonal, strict=True
        )
    ]
    phases = [1] if data.is_symmetric else [1, 1j]
    for (a, b), phase in product(combinations(range(len(identity)), 2), phases):
        generator, values, error, pair = _propose_off_diagonal(data, a, b, phase, method)
        first, second = (proposal.get_moments(units) for proposal in pair)
        moments = np.r_[first[:2] - second[:2], np.hypot(first[2:], second[2:])] / np.sqrt(2)
        plus, minus = (_rebin_ensemble(each.estimate, units.grid, member_count) for each in pair)
        # The two projections must add up to the two diagonal elements, which are more accurate.
        contrast = (plus - minus) / (plus + minus + 1e-300)
        spectra = contrast * (diagonal[a] + diagonal[b]) / np.sqrt(2)
        components.append(Component(generator, values, error, moments, spectra))
    factor = min(cleaned.bias_factor for cleaned in data.diagonal)
    if any(proposal.disagreement for proposal in proposals):  # interpolated data have no bias
        components = [replace(each, error=each.error * factor) for each in components]
    disagreement = np.array([proposal.disagreement for proposal in proposals])
    return fit_components(data.beta, units, components, disagreement, rng)
