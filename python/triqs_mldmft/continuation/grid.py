"""Spectra that are linear between the nodes of a grid, and their Hilbert transforms."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from ..util.arrays import Complex, Real

#: The standard grids extend to this energy, in units of the function's own energy scale.
MAX_ENERGY = 20.0
#: Node counts of the network's grid, and of the grid of the final fit and of the result.
COARSE_NODE_COUNT = 192
FINE_NODE_COUNT = 768


def _sum_segments(distances: Real, segments: Real) -> Real:
    """Add the contributions of the rising and the falling segment of each triangle."""
    return distances[..., :-2] * segments[..., :-1] - distances[..., 2:] * segments[..., 1:]


@dataclass(frozen=True, eq=False)
class Grid:
    """Triangles of unit area: the one at ``points[j]`` falls to zero at the adjacent points.

    A spectrum is an array of their weights, one for each point except the first and the last.

    Parameters
    ----------
    points : (n_nodes + 2,) ascending array
    """

    points: Real

    @property
    def nodes(self) -> Real:
        """The apex of each triangle."""
        return self.points[1:-1]

    @property
    def real_axis_offset(self) -> float:
        """The Im z that represents the real axis. It keeps the logarithms finite at `points`."""
        return float(1e-14 * self.points[-1])

    @cached_property
    def edges(self) -> Real:
        """The (n_nodes + 1,) boundaries of the cells around the nodes."""
        return (self.points[1:] + self.points[:-1]) / 2

    @cached_property
    def widths(self) -> Real:
        """The size of each cell. A weight divided by it is the spectral density at the node."""
        return np.diff(self.edges)

    @cached_property
    def moments(self) -> Real:
        """The (2, n_nodes) first and second moments of the triangles."""
        corners = np.array([self.points[:-2], self.nodes, self.points[2:]])
        total = corners.sum(0)
        return np.array([total / 3, (total**2 + (corners**2).sum(0)) / 12])

    def _compute_log_ratio(self, x: Real, y: Real | float) -> Real:
        """Return log(|z - left| / |z - right|) / length for each segment, without cancellation."""
        steps = np.diff(self.points)
        squares = x * x + y * y
        change = steps * (x[..., :-1] + x[..., 1:])
        size = np.log1p(abs(change) / np.minimum(squares[..., :-1], squares[..., 1:]))
        return np.copysign(size, change) * (0.5 / steps)

    def _compute_kernel_parts(self, z: ArrayLike) -> tuple[Real, Real]:
        """Return the real and imaginary parts of `compute_kernel`, multiplied by the widths."""
        z = np.asarray(z, complex)[..., None]
        steps = np.diff(self.points)
        x = z.real - self.points
        y = z.imag
        log_ratio = self._compute_log_ratio(x, y)
        angle = np.arctan2(-y * steps, x[..., :-1] * x[..., 1:] + y * y) / steps
        real = _sum_segments(x, log_ratio) + y * np.diff(angle)
        imag = _sum_segments(x, angle) - y * np.diff(log_ratio)
        return real, np.minimum(imag, 0, out=imag)  # rounding errors must not break causality

    def compute_kernel(self, z: ArrayLike) -> Complex:
        """Return the (..., n_nodes) exact Hilbert transforms of the triangles, at Im `z` > 0."""
        real, imag = self._compute_kernel_parts(z)
        return np.stack([real / self.widths, imag / self.widths], axis=-1).view(complex)[..., 0]

    def compute_transform(self, z: Complex, weights: Real) -> Complex:
        """Return ``compute_kernel(z) @ weights`` for (n_nodes, m) `weights`, in real arithmetic."""
        real, imag = self._compute_kernel_parts(z)
        density = weights / self.widths[:, None]
        return real @ density + 1j * (imag @ density)

    def compute_principal_value(self, w: Real, weights: Real) -> Real:
        """Return the Hermitian part of `compute_transform` at real `w`, several times faster."""
        x = w[:, None] - self.points
        density = weights / self.widths[:, None]
        if np.abs(w).max() > self.points[-1]:  # the terms of the sum below would cancel
            return _sum_segments(x, self._compute_log_ratio(x, self.real_axis_offset)) @ density
        slopes = np.diff(density, axis=0, prepend=0, append=0) / np.diff(self.points)[:, None]
        kinks = np.diff(slopes, axis=0, prepend=0, append=0)
        return (x * np.log(np.abs(x) + 1e-300)) @ kinks

    @cached_property
    def _edge_kernel(self) -> Real:
        return np.ascontiguousarray(self.compute_kernel(self.edges + 1e-12j).T).view(float)

    def evaluate_on_edges(self, weights: Real) -> Complex:
        """Return the Hilbert transform of (..., n_nodes) `weights` at `edges` + i0."""
        return (weights @ self._edge_kernel).view(complex)

    def compute_quotient_weights(
        self, denominator: Complex, numerator: Complex | float = 1.0
    ) -> Real:
        """Return the (..., n_nodes) spectral weights of `numerator` / `denominator`.

        Parameters
        ----------
        denominator : (..., n_nodes + 1) array
            Values at `edges`. It is interpolated linearly in each cell, so a pole that is
            narrower than the cell keeps its weight.
        numerator : number or (..., n_nodes) array
            Values at `nodes`.
        """
        left = denominator[..., :-1]
        right = denominator[..., 1:]
        change = right - left
        log = np.log(abs(right / left)) + 1j * (np.angle(right) - np.angle(left))
        is_constant = abs(change) < 1e-7 * abs(left)
        mean = np.where(is_constant, 1 / left, log / np.where(is_constant, 1, change))
        return np.maximum(-(numerator * mean).imag, 0) * self.widths / np.pi

    def bin_poles(self, energies: Real, weights: Real) -> Real:
        """Divide the weight of each pole between its two nearest nodes."""
        node_count = len(self.nodes)
        fractional_index = np.interp(energies, self.nodes, np.arange(node_count))
        left = np.minimum(fractional_index.astype(int), node_count - 2)
        fraction = fractional_index - left
        parts = np.r_[weights * (1 - fraction), weights * fraction]
        return np.bincount(np.r_[left, left + 1], parts, node_count).astype(float)

    def rebin_histogram(self, edges: Real, weights: Real) -> Real:
        """Return the weights on this grid of a histogram. Weight outside the grid is dropped."""
        cumulative = np.interp(self.edges, edges, np.r_[0, np.cumsum(weights)])
        return np.maximum(np.diff(cumulative), 0)


@cache
def get_standard_grid(node_count: int) -> Grid:
    """Return a symmetric grid that is nearly logarithmic, and densest at the Hubbard bands."""
    w = 1e-3 * np.sinh(np.linspace(0, np.arcsinh(1e3 * MAX_ENERGY), 4000))
    count = 0.5 * np.arcsinh(w / 0.004) + 0.9 * np.arcsinh(w / 0.25) - np.arcsinh(w / 4)
    quantiles = np.arange(0.5, node_count / 2 + 1) / (node_count / 2 + 0.5)
    half = np.interp(quantiles, count / count[-1], w)
    return Grid(np.r_[-half[::-1], half])


COARSE_GRID = get_standard_grid(COARSE_NODE_COUNT)
FINE_GRID = get_standard_grid(FINE_NODE_COUNT)


def refine_weights(weights: Real) -> Real:
    """Interpolate (m, n_nodes) `weights` from `COARSE_GRID` to `FINE_GRID`, keeping their sums."""
    densities = np.pad(weights / COARSE_GRID.widths, ((0, 0), (1, 1)))
    fine = np.array([np.interp(FINE_GRID.nodes, COARSE_GRID.points, row) for row in densities])
    fine *= FINE_GRID.widths
    return fine * (weights.sum(1) / fine.sum(1))[:, None]


def draw_smooth_functions(
    rng: Generator, grid: Grid, count: int, *, is_even: bool = False, wave_number: float = 1.0
) -> Real:
    """Return (`count`, n_nodes) random functions of unit variance on a standard `grid`.

    They have about this `wave_number` in asinh(w / 0.15).
    """
    x = np.arcsinh(grid.nodes / 0.15)
    wave_numbers = rng.normal(0, wave_number, (count, 4, 1))
    phases = rng.uniform(0, 2 * np.pi, (count, 4, 1))
    return np.cos(wave_numbers * (np.hypot(x, 0.5) if is_even else x) + phases).sum(1) / np.sqrt(2)
