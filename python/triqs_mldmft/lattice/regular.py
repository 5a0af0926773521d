"""The Bethe, square and cubic lattices, from closed formulas."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..util.arrays import Complex, Integer, Real
from .base import (
    ERROR_EXPONENT,
    GAUSS_ORDERS,
    Lattice,
    evaluate_semicircle,
    split_indices,
    tridiagonalise_spectrum,
)

#: The arithmetic-geometric mean converges quadratically: its error is the square of this.
_AGM_TOLERANCE = 1e-6
_MAX_AGM_ITERATIONS = 20
#: Where the midpoint rule in k_z needs more points than this, tanh-sinh rules are cheaper.
_MAX_MIDPOINT_COUNT = 600
#: The abscissae of the tanh-sinh rule. tests/lattice checks it against Watson's integral.
_TANH_SINH_GRID = np.linspace(-2.9, 2.9, 97)


@dataclass(frozen=True)
class Bethe(Lattice):
    """The Bethe lattice of infinite coordination: a semicircular density of states.

    Parameters
    ----------
    half_bandwidth : float
    """

    half_bandwidth: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.half_bandwidth < np.inf:
            raise InputError(
                f"half_bandwidth must be finite and positive, got {self.half_bandwidth}."
            )

    @property
    def band(self) -> tuple[float, float]:
        return -self.half_bandwidth, self.half_bandwidth

    def _evaluate_near_band(self, z: Complex) -> Complex:
        return evaluate_semicircle(z, self.half_bandwidth)

    def _compute_chain(self, length: int) -> tuple[Real, Real]:
        return np.zeros(length), np.full(length, self.half_bandwidth / 2)


def _compute_geometric_mean(a: Complex, b: Complex) -> Complex:
    """Return the square root of a b that lies, like a and b, in the upper half plane."""
    return 1j * np.sqrt(-a * b)


def _evaluate_square_lattice(z: Complex, t: Real | float, t_prime: float) -> Complex:
    """Return G, an elliptic integral, as an arithmetic-geometric mean, which has no branch cut."""
    arithmetic = z - 4 * t_prime
    geometric = _compute_geometric_mean(z + 4 * (t_prime - t), z + 4 * (t_prime + t))
    for _ in range(_MAX_AGM_ITERATIONS):
        if np.abs(geometric / arithmetic - 1).max() < _AGM_TOLERANCE:
            break
        next_arithmetic = (arithmetic + geometric) / 2
        geometric = _compute_geometric_mean(arithmetic, geometric)
        arithmetic = next_arithmetic
    return 2 / (arithmetic + geometric)


@dataclass(frozen=True)
class _Hypercubic(Lattice):
    t: float = 1.0
    t_prime: float = 0.0
    dimension: ClassVar[int]
    _gauss_orders = GAUSS_ORDERS[:3]

    def __post_init__(self) -> None:
        if not 0 < abs(self.t) + abs(self.t_prime) < np.inf:
            raise InputError(
                f"t and t_prime must be finite and not both zero, got {self.t} and {self.t_prime}."
            )

    def compute_dispersion(self, k: ArrayLike) -> Real:
        """Return the band energies at (..., dimension) wave vectors `k`, in radians."""
        cosines = np.cos(k)
        if cosines.shape[-1:] != (self.dimension,):
            raise InputError(
                f"k must have {self.dimension} components per point, got shape {cosines.shape}."
            )
        total = cosines.sum(-1)
        return -2 * self.t * total - 2 * self.t_prime * (total**2 - (cosines**2).sum(-1))

    @cached_property
    def band(self) -> tuple[float, float]:
        corners = self.compute_dispersion(np.pi * np.tri(self.dimension + 1, self.dimension, -1))
        return float(corners.min()), float(corners.max())

    def _compute_chain(self, length: int) -> tuple[Real, Real]:
        # The midpoint rule on n points is exact for polynomials of degree 2n - 1 in cos k.
        cosines = np.cos((np.arange(length + 1) + 0.5) * np.pi / (length + 1))
        total = cosines
        pair_sum = np.zeros(length + 1)
        for _ in range(self.dimension - 1):
            pair_sum = pair_sum[..., None] + total[..., None] * cosines
            total = total[..., None] + cosines
        energies = (-2 * self.t * total - 4 * self.t_prime * pair_sum).ravel()
        return tridiagonalise_spectrum(energies, np.ones_like(energies), length)


class Square(_Hypercubic):
    r"""The square lattice.

    .. math:: \epsilon_k = -2t (\cos k_x + \cos k_y) - 4t' \cos k_x \cos k_y

    Parameters
    ----------
    t, t_prime : float
        The hoppings to nearest and next-nearest neighbours.
    """

    dimension = 2

    def _evaluate_near_band(self, z: Complex) -> Complex:
        return _evaluate_square_lattice(z, self.t, self.t_prime)


class Cubic(_Hypercubic):
    r"""The simple cubic lattice (Arsenault et al., supplement Eq. 1).

    .. math:: \epsilon_k = -2t \sum_a \cos k_a - 4t' \sum_{a<b} \cos k_a \cos k_b

    Parameters
    ----------
    t, t_prime : float
        The hoppings to nearest and next-nearest neighbours.
    """

    dimension = 3

    @classmethod
    def with_bandwidth(cls, bandwidth: float, t_prime_over_t: float = 0.0) -> Cubic:
        """Return the lattice with this full `bandwidth`, the energy unit of Arsenault et al."""
        lowest, highest = cls(1.0, t_prime_over_t).band
        return cls(bandwidth / (highest - lowest), t_prime_over_t * bandwidth / (highest - lowest))

    def _evaluate_near_band(self, z: Complex) -> Complex:
        """Integrate over k_z. Each plane of constant k_z is a square lattice."""
        max_velocity = 2 * abs(self.t) + 8 * abs(self.t_prime)
        point_counts = ERROR_EXPONENT / (2 * np.arcsinh(z.imag / max_velocity)) + 1
        is_smooth = point_counts <= _MAX_MIDPOINT_COUNT
        values = np.empty_like(z)
        for chunk in split_indices(np.flatnonzero(is_smooth), _MAX_MIDPOINT_COUNT):
            values[chunk] = self._integrate_midpoint(z[chunk], point_counts[chunk].astype(int))
        for chunk in split_indices(np.flatnonzero(~is_smooth), 4 * len(_TANH_SINH_GRID)):
            values[chunk] = self._integrate_tanh_sinh(z[chunk])
        return values

    def _evaluate_plane(self, z: Complex, k_z: Real) -> Complex:
        cosine = np.cos(k_z)
        t_in_plane = self.t + 2 * self.t_prime * cosine
        return _evaluate_square_lattice(z + 2 * self.t * cosine, t_in_plane, self.t_prime)

    def _integrate_midpoint(self, z: Complex, counts: Integer) -> Complex:
        starts = np.cumsum(counts) - counts
        indices = np.arange(counts.sum()) - np.repeat(starts, counts)
        k_z = np.pi * (indices + 0.5) / np.repeat(counts, counts)
        planes = self._evaluate_plane(np.repeat(z, counts), k_z)
        return np.asarray(np.add.reduceat(planes, starts) / counts, complex)

    def _integrate_tanh_sinh(self, z: Complex) -> Complex:
        """Integrate between the k_z at which Re z is a van Hove singularity of the plane."""
        t = self.t
        t_prime = self.t_prime
        offsets = np.array([4 * t_prime, 4 * (t - t_prime), -4 * (t + t_prime)])
        slopes = np.array([2 * t, 2 * t - 8 * t_prime, 2 * t + 8 * t_prime])
        cosines = (offsets - z.real[:, None]) / np.where(slopes == 0, 1e-30 * self.D, slopes)
        singular_k = np.arccos(cosines.clip(-1, 1))
        edges = np.sort(np.pad(singular_k, ((0, 0), (1, 1)), constant_values=(0, np.pi)))
        argument = np.pi / 2 * np.sinh(_TANH_SINH_GRID)
        nodes = (1 + np.tanh(argument)) / 2
        weights = np.cosh(_TANH_SINH_GRID) / np.cosh(argument) ** 2
        point, interval = np.nonzero(np.diff(edges))
        lengths = np.diff(edges)[point, interval]
        k_z = edges[point, interval, None] + lengths[:, None] * nodes
        planes = self._evaluate_plane(z[point, None], k_z)
        values = np.zeros_like(z)
        np.add.at(values, point, planes @ weights * lengths / (np.pi * weights.sum()))
        return values
