"""Lattices from a table, from any hoppings, or from a function."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..util.arrays import Complex, Integer, Real
from .base import GAUSS_ORDERS, Lattice, evaluate_semicircle, split_indices, tridiagonalise_spectrum
from .hoppings import MAX_HOPPING_RANGE, validate_hoppings

MAX_DOS_POINTS = 10**6
#: Negative values of a table down to this fraction of its maximum count as rounding errors.
_DOS_ROUNDING_THRESHOLD = 1e-3

# The next four constants set the cost and accuracy of `TightBinding`, which tests/lattice compares
# with the closed formulas.
#: Points of the k grid along each axis, by dimension.
_K_GRID_SIZES = {1: 2**17, 2: 2**11, 3: 160}
#: Chain site n sees 2 n velocity / half width cells. Up to this fraction they fit on the k grid.
_CHAIN_LENGTH_FACTOR = 0.22
_CHAIN_LENGTH_RANGE = (4, 1000)
#: Splitting each energy between two of these bins changes the second moment by 1e-10.
_ENERGY_BIN_COUNT = 2**16
#: `TightBinding.estimate_error` neglects points whose error bound is below exp(-this).
_NEGLIGIBLE_ERROR_EXPONENT = 12


@dataclass(frozen=True, eq=False)
class DensityOfStates(Lattice):
    """A tabulated density of states: linear between the points, zero outside, normalised to one.

    Parameters
    ----------
    energies : (n,) array
        Distinct, in any order and with any spacing.
    values : (n,) array
    """

    energies: Real = field(repr=False)
    values: Real = field(repr=False)

    def __post_init__(self) -> None:
        energies, values = _validate_table(np.asarray(self.energies), np.asarray(self.values))
        support = np.flatnonzero(values > 0)
        kept = slice(max(support[0] - 1, 0), support[-1] + 2)
        energies = energies[kept]
        values = values[kept].clip(0)
        integral = np.diff(energies) @ (values[1:] + values[:-1]) / 2
        object.__setattr__(self, "energies", energies)
        object.__setattr__(self, "values", values / integral)

    @property
    def _gauss_orders(self) -> tuple[int, ...]:
        max_order = max(GAUSS_ORDERS[2], len(self.energies))
        return tuple(order for order in GAUSS_ORDERS if order <= max_order)

    @property
    def band(self) -> tuple[float, float]:
        return float(self.energies[0]), float(self.energies[-1])

    def _evaluate_near_band(self, z: Complex) -> Complex:
        slope_jumps = np.diff(np.diff(self.values) / np.diff(self.energies), prepend=0, append=0)
        green = np.empty_like(z)
        for chunk in split_indices(np.arange(len(z)), len(slope_jumps)):
            distance = z[chunk, None] - self.energies
            logarithms = np.log(distance / self.D)
            green[chunk] = (distance * logarithms) @ slope_jumps
            green[chunk] += self.values[0] * (logarithms[:, 0] + 1)
            green[chunk] -= self.values[-1] * (logarithms[:, -1] + 1)
        return green

    def _compute_chain(self, length: int) -> tuple[Real, Real]:
        # Five-point Gauss rules between the table's points, refined towards the band edges.
        lowest, highest = self.band
        fractions = np.sin(np.linspace(0, np.pi / 2, 8 * length)[1:-1]) ** 2
        edges = np.union1d(self.energies, lowest + (highest - lowest) * fractions)
        nodes, weights = np.polynomial.legendre.leggauss(5)
        widths = np.diff(edges)[:, None]
        energies = (edges[:-1, None] + widths * (nodes + 1) / 2).ravel()
        density = np.interp(energies, self.energies, self.values)
        return tridiagonalise_spectrum(energies, density * (widths * weights).ravel(), length)


def _validate_table(energies: np.ndarray, values: np.ndarray) -> tuple[Real, Real]:
    """Return a density of states as floats, sorted by energy, or raise `InputError`."""
    is_table = energies.ndim == 1 and energies.shape == values.shape
    if not is_table or not 2 <= len(values) <= MAX_DOS_POINTS:
        raise InputError(
            f"A density of states needs energies and values of equal length, from 2 to "
            f"{MAX_DOS_POINTS}; got shapes {energies.shape} and {values.shape}."
        )
    for name, array in ("energies", energies), ("values", values):
        if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
            raise InputError(f"The {name} of a density of states must be finite real numbers.")
    order = np.argsort(energies)
    energies = energies[order].astype(float)
    values = values[order].astype(float)
    if not np.diff(energies).all():
        repeated = energies[np.argmin(np.diff(energies))]
        raise InputError(
            f"The density of states lists the energy {repeated} twice. Give one band and one spin."
        )
    if values.max() <= 0 or values.min() < -_DOS_ROUNDING_THRESHOLD * values.max():
        raise InputError(
            f"A density of states must be positive, got values from {values.min()} to "
            f"{values.max()}."
        )
    return energies, values


class _Chain(NamedTuple):
    """The coefficients of a continued fraction, and the edges of its band."""

    diagonal: Real
    off_diagonal: Real
    band: tuple[float, float]


@dataclass(frozen=True, eq=False)
class TightBinding(Lattice):
    r"""One band with any hoppings, :math:`\epsilon_k = \sum_R t_R e^{i k R}`.

    G is the continued fraction of a dense k grid, terminated by a semicircle over the band. It is
    smooth and causal on the real axis, where it broadens van Hove singularities by about 1 % of the
    bandwidth in three dimensions and 0.1 % in two.

    Parameters
    ----------
    displacements : (n, dimension) integer array
        R, in units of the lattice vectors. Both R and -R must be listed.
    hoppings : (n,) array
        Those beyond 40 cells must be negligible, and are dropped.
    """

    displacements: Integer = field(repr=False)
    hoppings: Complex = field(repr=False)

    def __post_init__(self) -> None:
        displacements = np.asarray(self.displacements)
        hoppings = np.asarray(self.hoppings, complex)
        validate_hoppings(displacements, hoppings.reshape(-1, 1, 1))
        # The order is kept, because the keys of a database are hashes of these arrays.
        is_kept = np.abs(displacements).max(axis=1) <= MAX_HOPPING_RANGE
        object.__setattr__(self, "displacements", displacements[is_kept].astype(int))
        object.__setattr__(self, "hoppings", hoppings.ravel()[is_kept])

    def compute_dispersion(self, k: ArrayLike) -> Real:
        """Return the band energies at (..., dimension) `k`, in radians per lattice vector."""
        return (np.exp(1j * np.asarray(k) @ self.displacements.T) @ self.hoppings).real

    @property
    def band(self) -> tuple[float, float]:
        return self._chain.band

    def estimate_error(self, z: Complex) -> float:
        """Return the largest change of G at (n,) points `z` due to the last third of the chain."""
        length = len(self._chain.diagonal)
        z = z[2 * length * self._compute_decay(z) < _NEGLIGIBLE_ERROR_EXPONENT]
        if not len(z):
            return 0.0
        change = self._evaluate_chain(z, length) - self._evaluate_chain(z, 2 * length // 3)
        return float(np.abs(change).max())

    @property
    def _gauss_orders(self) -> tuple[int, ...]:
        return tuple(order for order in GAUSS_ORDERS if order <= len(self._chain.diagonal))

    def _compute_energy_grid(self) -> Real:
        """Return the band energies on the k grid, without axes along which they are constant."""
        is_dispersive = self.displacements[self.hoppings != 0].any(0)
        displacements = self.displacements[:, is_dispersive]
        size = _K_GRID_SIZES[displacements.shape[1]]
        table = np.zeros((size,) * displacements.shape[1], complex)
        np.add.at(table, tuple(displacements.T), self.hoppings)
        half_table = table[..., : size // 2 + 1]
        return np.fft.irfftn(half_table, table.shape, range(table.ndim), norm="forward")

    @cached_property
    def _chain(self) -> _Chain:
        grid = self._compute_energy_grid()
        size = len(grid)
        lowest = float(grid.min())
        highest = float(grid.max())
        largest_step = max(np.abs(np.diff(grid, axis=axis)).max() for axis in range(grid.ndim))
        max_velocity = largest_step * size / (2 * np.pi)
        length = _CHAIN_LENGTH_FACTOR * size * (highest - lowest) / max_velocity

        fractional_index = (grid.ravel() - lowest) * (_ENERGY_BIN_COUNT / (highest - lowest))
        index = fractional_index.astype(int)
        counts = np.bincount(index, minlength=_ENERGY_BIN_COUNT + 1)
        upper_fractions = np.bincount(index, fractional_index - index, _ENERGY_BIN_COUNT + 1)
        weights = (counts - upper_fractions + np.r_[0, upper_fractions[:-1]]).clip(0)
        energies = np.linspace(lowest, highest, _ENERGY_BIN_COUNT + 1)
        coefficients = tridiagonalise_spectrum(
            energies, weights, int(np.clip(length, *_CHAIN_LENGTH_RANGE))
        )
        return _Chain(*coefficients, (lowest, highest))

    def _compute_chain(self, length: int) -> tuple[Real, Real]:
        return self._chain.diagonal[:length], self._chain.off_diagonal[:length]

    def _evaluate_near_band(self, z: Complex) -> Complex:
        return self._evaluate_chain(z, len(self._chain.diagonal))

    def _evaluate_chain(self, z: Complex, length: int) -> Complex:
        lowest, highest = self.band
        diagonal, off_diagonal = self._compute_chain(length)
        values = evaluate_semicircle(z - (lowest + highest) / 2, (highest - lowest) / 2)
        for level, hopping in zip(diagonal[::-1], off_diagonal[::-1], strict=True):
            values = 1 / (z - level - hopping**2 * values)
        return values


@dataclass(frozen=True, eq=False)
class FunctionLattice(Lattice):
    """A user's `function` from an array of z to G(z). It is only called with Im z > 0."""

    function: Callable[[Complex], ArrayLike]

    def __post_init__(self) -> None:
        _ = self._moments  # raises for a function that is not a Green's function

    def _evaluate_near_band(self, z: Complex) -> Complex:
        values = np.asarray(self.function(z), complex)
        if values.size != z.size or not np.isfinite(values).all():
            raise InputError(
                f"The lattice function returned NaN, infinity or the wrong shape ({values.shape} "
                f"for {z.shape}). It must map an array of complex z to sum_k 1 / (z - eps_k), for "
                "one band."
            )
        return values.reshape(z.shape)

    def _find_energy_scale(self) -> float:
        """Return the lowest power of 2 for y at which G(iy) is 1 / iy within 1e-3."""
        y = 2.0 ** np.arange(-40, 60)
        with np.errstate(all="ignore"):
            green = np.asarray(self.function(1j * y), complex).ravel()
            if green.size != y.size:
                self._evaluate_near_band(1j * y)  # raises
            asymptotic = np.flatnonzero(np.abs(1j * y * green - 1) < 1e-3)
        if not len(asymptotic) or (green.imag[: asymptotic[0]] > 0).any():
            raise InputError(
                "The lattice function must decay as 1/z and have Im G < 0 above the real axis. "
                "Check its normalisation and the branch of any square root."
            )
        return float(y[asymptotic[0]])

    @cached_property
    def _moments(self) -> tuple[float, float]:
        """Extrapolate z - 1/G = mean + (D/2)^2 / z + ... from 12 to 60 standard deviations."""
        mean = 0.0
        deviation = self._find_energy_scale() / 30
        for _ in range(4):
            y = deviation * np.geomspace(12, 60, 5)
            delta = 1j * y - 1 / self._evaluate_near_band(mean + 1j * y)
            shift, variance = np.polynomial.polynomial.polyfit(
                (y[0] / y) ** 2, np.c_[delta.real, -y * delta.imag], 4
            )[0]
            if not variance > 1e-12 * deviation**2:
                raise InputError(
                    "The lattice function has a band of zero width. Give a lattice with hopping."
                )
            mean += shift
            deviation = np.sqrt(variance)
        return float(mean), float(deviation)
