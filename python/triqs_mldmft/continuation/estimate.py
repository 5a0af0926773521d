"""Continued functions, scalar or matrix-valued, with the ensemble that gives their uncertainty."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..numerics.matsubara import compute_frequencies
from ..util.arrays import Complex, Real
from .grid import FINE_GRID, Grid
from .noise import NoiseEstimate
from .observation import Observation

#: Half the width of a Gaussian's 90 % interval, in standard deviations.
BAND_FACTOR = 1.645
#: The kernel is computed for this many frequencies at once, so that it stays in the cache.
_CHUNK_SIZE = 32


@dataclass(frozen=True, eq=False)
class SpectralEnsemble:
    r"""Functions :math:`C + \int \rho(w) / (z - w)\, dw`, with :math:`\rho` linear between points.

    Member 0 is the answer, and the others are samples of its uncertainty. `shape` is () for a
    scalar function and (n, n) for a matrix.

    Attributes
    ----------
    points : (n_nodes + 2,) array
    constants : (m, *shape) array
    weights : (m, n_nodes, *shape) array
        The weight at each inner point: non-negative, or positive semidefinite.
    """

    points: Real
    constants: np.ndarray
    weights: np.ndarray

    @cached_property
    def _grid(self) -> Grid:
        return Grid(self.points)

    def _apply_transform(
        self, transform: Callable[..., np.ndarray], z: np.ndarray, member_count: int | None
    ) -> Complex:
        weights = np.moveaxis(self.weights[:member_count], 1, 0)
        columns = weights.reshape(len(weights), -1)
        values = np.empty((len(z), columns.shape[1]), np.complex128)
        for start in range(0, len(z), _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            values[chunk] = transform(z[chunk], columns)
        values = values.reshape(len(z), *weights.shape[1:]) + self.constants[:member_count]
        return np.moveaxis(values, 0, 1)

    def evaluate(self, z: ArrayLike, member_count: int | None = 1) -> Complex:
        """Return the (m, len(z), *shape) values of the first `member_count` members, or of all.

        A real `z` means z + i0.
        """
        points = np.asarray(z, complex).ravel()
        if not np.isfinite(points).all() or (points.imag < 0).any():
            raise InputError(
                "z must be finite and on or above the real axis: use Sigma(z*) = Sigma(z)^+."
            )
        points = points.real + 1j * np.maximum(points.imag, self._grid.real_axis_offset)
        return self._apply_transform(self._grid.compute_transform, points, member_count)

    def __call__(self, z: ArrayLike) -> Complex:
        """Return the (len(z), *shape) values of the answer."""
        return self.evaluate(z)[0]

    def integrate_spectrum(self, w: Real, member_count: int | None = 1) -> np.ndarray:
        """Return the (m, len(w), *shape) integrals of the spectra up to each of `w`."""
        steps = np.diff(self.points)
        density = np.moveaxis(self.weights[:member_count], 1, -1) / self._grid.widths
        density = np.pad(density, [(0, 0)] * (density.ndim - 1) + [(1, 1)])
        areas = (density[..., 1:] + density[..., :-1]) / 2 * steps
        cell = np.clip(np.searchsorted(self.points, w) - 1, 0, len(steps) - 1)
        offset = np.clip(w - self.points[cell], 0, steps[cell])
        slope = np.diff(density)[..., cell] / steps[cell]
        partial_areas = offset * (density[..., cell] + slope * offset / 2)
        return np.moveaxis((np.cumsum(areas, axis=-1) - areas)[..., cell] + partial_areas, -1, 1)

    def evaluate_on_mesh(self, w: Real, member_count: int | None = 1) -> Complex:
        """Return the (m, len(w), *shape) values on the uniform real mesh `w`.

        The spectrum is averaged over each step, so that a pole between two points keeps its weight.
        """
        step = w[1] - w[0]
        edges = np.r_[w - step / 2, w[-1] + step / 2]
        weights = np.diff(self.integrate_spectrum(edges, member_count), axis=1)
        if weights.ndim == 2:
            weights = np.maximum(weights, 0)  # rounding errors must not break causality
        principal_value = self._apply_transform(self._grid.compute_principal_value, w, member_count)
        return principal_value - 1j * np.pi * weights / step


@dataclass(frozen=True, eq=False)
class Estimate(SpectralEnsemble):
    """A scalar `SpectralEnsemble`, with the Matsubara data that it was fitted to.

    Attributes
    ----------
    beta : float
    values, error : (n_used,) arrays
        The data that were used, and their error, whether given or estimated.
    tail_start : int or None
        The index from which the input was recognised as an analytic tail, and left out.
    """

    beta: float
    values: Complex
    error: Real
    tail_start: int | None

    @classmethod
    def from_reduced(cls, observation: Observation, constants: Real, weights: Real) -> Estimate:
        """Return the estimate of (m,) `constants` and (m, n_nodes) `weights` in reduced form."""
        data = observation.cleaned
        return cls(
            FINE_GRID.points * observation.scale,
            observation.constant + constants * observation.weight / observation.scale,
            weights * observation.weight,
            observation.beta,
            data.values,
            data.error,
            data.tail_start,
        )

    @classmethod
    def make_static(cls, beta: float, data: NoiseEstimate, constant: float | None) -> Estimate:
        """Return a constant function: `constant` or, if that is None, the mean of `data`."""
        if constant is None:
            precision = (data.error.min() / data.error) ** 2
            constant = float(np.average(data.values.real, weights=precision))
        points = np.array([-1.0, 0.0, 1.0]) * np.pi / beta
        arrays = points, np.full(2, constant), np.zeros((2, 1))
        return cls(*arrays, beta, data.values, data.error, data.tail_start)

    def with_exact_moments(self, constant: float | None, weight: float | None) -> Estimate:
        """Return this estimate with the given moments, which the fit must already meet closely."""
        constants = self.constants if constant is None else np.full_like(self.constants, constant)
        factors = weight / self.weights.sum(1, keepdims=True) if weight else 1
        return replace(self, constants=constants, weights=self.weights * factors)

    @property
    def residual(self) -> Complex:
        """The data minus the answer on the Matsubara axis, in units of the error."""
        iw = 1j * compute_frequencies(self.beta, len(self.values))
        return (self.values - self(iw)) / self.error

    @property
    def quasiparticle_weight(self) -> float:
        """1 / (1 - d Re Sigma / dw), with the mean slope over |w| < pi T / 2.

        It is 0 where the slope is positive: Im Sigma then peaks at w = 0, with no quasiparticle.
        """
        y = np.pi / self.beta
        below, above = self(np.array([-y, y]) / 2 + 0.1j * y).real
        return float(1 / (1 - (above - below) / y)) if above <= below + 1e-12 * abs(below) else 0.0

    @property
    def scattering_rate(self) -> float:
        """-Im Sigma(0)."""
        return float(-self(0.0).imag.item())


@dataclass(frozen=True, eq=False)
class BlockEstimate:
    """The continuation of one block of a function.

    Attributes
    ----------
    orbitals : list of Estimate
        The diagonal elements of rotation^+ f rotation.
    rotation : (n, n) array
    matrix : SpectralEnsemble or None
        All elements, in the basis of the input. It is None if `rotation` diagonalises the block.
    """

    orbitals: list[Estimate]
    rotation: Complex
    matrix: SpectralEnsemble | None = None

    def _assemble_matrices(self, evaluate: Callable[[SpectralEnsemble], Complex]) -> Complex:
        if self.matrix is not None:
            return evaluate(self.matrix)
        values = {orbital: evaluate(orbital) for orbital in set(self.orbitals)}
        member_count = max(map(len, values.values()))
        # A constant function has fewer members, which are all equal.
        columns = [values[orbital] for orbital in self.orbitals]
        diagonal = np.stack([c[np.arange(member_count) % len(c)] for c in columns], axis=-1)
        return (self.rotation * diagonal[..., None, :]) @ self.rotation.conj().T

    def evaluate(self, z: ArrayLike, member_count: int | None = 1) -> Complex:
        """Return (m, len(z), n, n) values in the input's basis; see `SpectralEnsemble.evaluate`."""
        return self._assemble_matrices(lambda ensemble: ensemble.evaluate(z, member_count))

    def evaluate_on_mesh(self, w: Real, member_count: int | None = 1) -> Complex:
        """Return (m, len(w), n, n) values; see `SpectralEnsemble.evaluate_on_mesh`."""
        return self._assemble_matrices(lambda ensemble: ensemble.evaluate_on_mesh(w, member_count))

    def compute_mesh_band(self, w: Real) -> tuple[Complex, Complex]:
        """Return the (len(w), n, n) edges of the 90 % band of the real and the imaginary part."""
        values = self.evaluate_on_mesh(w, None)
        imag = np.array(compute_band(values.imag))
        diagonal = np.einsum("...aa->...a", imag)
        np.minimum(diagonal, 0, out=diagonal)
        lower, upper = np.array(compute_band(values.real)) + 1j * imag
        return lower, upper


def compute_band(values: Real) -> tuple[Real, Real]:
    """Return the 90 % band about row 0 of `values`, from the samples in the other rows."""
    half_width = BAND_FACTOR * np.sqrt(np.mean((values[1:] - values[0]) ** 2, axis=0))
    return values[0] - half_width, values[0] + half_width
