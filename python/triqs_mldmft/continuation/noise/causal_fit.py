"""The causal function nearest to Matsubara data. What it cannot fit is noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...numerics.causal import solve_non_negative_least_squares
from ...numerics.matsubara import compute_frequencies, get_quadrature
from ...poles import Poles
from ...util.arrays import Complex, Real

#: The spacing of the candidate poles in asinh(w / pi T), and the relative error that it causes.
_POLE_SPACING = 0.02
RESOLUTION = 2e-6


@dataclass(frozen=True, eq=False)
class CausalFit:
    """A constant plus `poles` of positive weight, fitted to data with this (n_iw,) `error`.

    `misfit` is chi^2 per degree of freedom at the quadrature's nodes. Scatter averages out there,
    so it shows a smooth deviation that is smaller than the error of a single frequency.
    """

    poles: Poles
    beta: float
    error: Real
    misfit: float

    @cached_property
    def _columns(self) -> Complex:
        iw = 1j * compute_frequencies(self.beta, len(self.error))
        return 1 / (iw[:, None] - self.poles.energies)

    @cached_property
    def values(self) -> Complex:
        """The fit at the frequencies of the data."""
        return self.poles(1j * compute_frequencies(self.beta, len(self.error)))[:, 0, 0]

    @cached_property
    def leverage(self) -> Real:
        """The fraction of the noise variance at each frequency that the fit absorbs."""
        # Adjacent poles act as one with a free position, so these columns span the fit's freedom.
        columns = np.c_[self._columns, np.ones(len(self.error))] / self.error[:, None]
        basis = np.linalg.qr(np.vstack([columns.real, columns.imag]))[0]
        return (basis**2).sum(1).reshape(2, -1).mean(0)


def reduce_to_nodes(values: Complex, error: Real) -> tuple[Real, Complex, Real]:
    """Return a few dozen nodes in units of pi T, the data there, and their covariance."""
    rule = get_quadrature(len(values))
    return rule.nodes, rule.reduce(values), (rule.reducer * error**2) @ rule.reducer.T


def fit_causal_function(beta: float, values: Complex, error: Real) -> CausalFit:
    """Minimise chi^2 of (n_iw,) `values` with this `error`, by non-negative least squares."""
    nodes, reduced, covariance = reduce_to_nodes(values, error)
    half = np.sinh(np.arange(_POLE_SPACING, np.arcsinh(3 * nodes[-1] + 100), _POLE_SPACING))
    energies = np.r_[-half[::-1], 0, half]
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))
    denominators = nodes[:, None] ** 2 + energies**2
    real_kernel = whitening @ (-energies / denominators)
    imag_kernel = whitening @ (-nodes[:, None] / denominators)
    target = whitening @ reduced

    # The constant is unconstrained: project it out.
    ones = whitening.sum(1)
    mean = ones / (ones @ ones)
    matrix = np.vstack([real_kernel - np.outer(ones, mean @ real_kernel), imag_kernel])
    right_side = np.r_[target.real - ones * (mean @ target.real), target.imag]
    weights, distance = solve_non_negative_least_squares(matrix, right_side)

    is_used = weights > 0
    constant = mean @ (target.real - real_kernel @ weights)
    unit = np.pi / beta
    poles = Poles.scalar(constant, energies[is_used] * unit, weights[is_used] * unit)
    return CausalFit(poles, beta, error, distance**2 / max(len(matrix) - is_used.sum() - 1, 4))
