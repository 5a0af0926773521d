"""A tight-binding model with several orbitals, and its local G for a matrix self-energy."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..util.arrays import Complex, Integer, Matrix, Real
from .base import Lattice, split_indices
from .general import TightBinding
from .hoppings import validate_hoppings

MAX_ORBITALS = 32
#: The limit on n^2 times the number of cells in the box that holds all hoppings.
MAX_HOPPING_ELEMENTS = 2 * 10**7
#: No k mesh is refined beyond this. One frequency of three bands then takes about 0.1 s.
MAX_K_POINTS = 2**22
DEFAULT_K_TOLERANCE = 1e-6
#: By dimension: few k have the largest velocity, so this fraction of the bound on the mesh size
#: meets the tolerance. tests/lattice/test_multi_band.py checks it against closed formulas.
_EXPONENT_FRACTIONS = {1: 1.1, 2: 0.9, 3: 0.75}
#: Mesh sizes are rounded up to a power of this, so that frequencies share the work on H(k).
_MESH_GROWTH = 2 ** (1 / 3)
#: `estimate_error` compares with meshes of these relative sizes. One could agree by accident.
_COMPARISON_MESH_SCALES = (0.8, 0.9)
#: Points along each axis of the mesh that gives the band edges and velocities.
_SURVEY_MESH_SIZE = 12
#: An asymmetry of zeta below this fraction of its size is a rounding error.
_SYMMETRY_THRESHOLD = 1e-13


@dataclass(frozen=True, eq=False)
class MultiBand:
    r"""Several bands, :math:`H_{ab}(k) = \sum_R H_{ab}(R) e^{i k R}`, of orbitals on one site.

    Parameters
    ----------
    displacements : (n_R, dimension) integer array
        R, in units of the lattice vectors. Both R and -R must be listed.
    hoppings : (n_R, n, n) array
        H(R), for up to 32 orbitals. Those beyond 40 cells must be negligible, and are dropped.
    """

    displacements: Integer = field(repr=False)
    hoppings: Matrix = field(repr=False)

    def __post_init__(self) -> None:
        hoppings = np.asarray(self.hoppings, complex)
        if hoppings.ndim != 3 or not 1 <= hoppings.shape[1] == hoppings.shape[2] <= MAX_ORBITALS:
            raise InputError(
                f"hoppings must have shape (n_R, n, n) with n up to {MAX_ORBITALS}, got "
                f"{hoppings.shape}."
            )
        displacements, hoppings = validate_hoppings(self.displacements, hoppings)
        object.__setattr__(self, "displacements", displacements)
        object.__setattr__(self, "hoppings", hoppings if hoppings.imag.any() else hoppings.real)
        element_count = np.prod(2 * self._ranges + 1) * self.orbital_count**2
        if element_count > MAX_HOPPING_ELEMENTS:
            raise InputError(
                f"Hoppings of {self.orbital_count} orbitals over {self._ranges.tolist()} cells "
                f"need {element_count} elements, and the limit is {MAX_HOPPING_ELEMENTS}. Remove "
                "the longest hoppings."
            )

    def __repr__(self) -> str:
        return f"MultiBand({self.orbital_count} orbitals, D={self.D:.4g})"

    @property
    def orbital_count(self) -> int:
        return self.hoppings.shape[1]

    @property
    def dimension(self) -> int:
        return self.displacements.shape[1]

    @property
    def level(self) -> Matrix:
        """The (n, n) on-site matrix H(R = 0), which is the mean of H(k)."""
        return self.hoppings[len(self.hoppings) // 2]

    @property
    def mean(self) -> float:
        """The mean band energy."""
        return float(self.level.trace().real / self.orbital_count)

    @cached_property
    def D(self) -> float:
        """Twice the r.m.s. hopping energy of an orbital: for one band, the `D` of `Lattice`."""
        intersite = self.hoppings[self.displacements.any(axis=1)]
        return float(2 * np.linalg.norm(intersite) / np.sqrt(self.orbital_count))

    @cached_property
    def band(self) -> tuple[float, float]:
        """The lowest and highest band energy on a coarse mesh with the high-symmetry points."""
        energies = self.compute_dispersion(self._survey_mesh)
        return float(energies.min()), float(energies.max())

    def compute_hamiltonian(self, k: ArrayLike) -> Complex:
        """Return the (..., n, n) H(k) at (..., dimension) `k`, in radians per lattice vector."""
        return self._sum_fourier_series(np.asarray(k, float), self.hoppings)

    def compute_dispersion(self, k: ArrayLike) -> Real:
        """Return the (..., n) ascending eigenvalues of `compute_hamiltonian` at `k`."""
        return np.linalg.eigvalsh(self.compute_hamiltonian(k))

    def compute_local_green(self, zeta: Complex, tolerance: float = DEFAULT_K_TOLERANCE) -> Complex:
        """Return the mean over k of 1 / (zeta - H(k)). Each matrix gets the k mesh that it needs.

        The meshes are centred on k = 0, so they keep the point group.

        Parameters
        ----------
        zeta : (..., n, n) array
            z + mu - Sigma(z), for Im z > 0.
        tolerance : float
            The relative error that the meshes are sized for, up to `MAX_K_POINTS` points.
        """
        matrices = np.asarray(zeta, complex).reshape(-1, *self.level.shape)
        return self._sum_meshes(matrices, self._choose_meshes(matrices, tolerance)).reshape(
            np.shape(zeta)
        )

    def estimate_error(self, zeta: Complex, tolerance: float = DEFAULT_K_TOLERANCE) -> float:
        """Return the largest change of `compute_local_green` at (n_z, n, n) `zeta` on less k."""
        meshes = self._choose_meshes(zeta, tolerance)
        green = self._sum_meshes(zeta, meshes)
        coarser = [self._round_meshes(scale * meshes) for scale in _COMPARISON_MESH_SCALES]
        return max(float(np.abs(self._sum_meshes(zeta, m) - green).max()) for m in coarser)

    def _sum_fourier_series(self, k: Real, coefficients: Matrix) -> Complex:
        if k.shape[-1:] != (self.dimension,):
            raise InputError(
                f"k must have {self.dimension} components per point, got shape {k.shape}."
            )
        points = k.reshape(-1, self.dimension)
        values = np.empty((len(points), *self.level.shape), complex)
        for chunk in split_indices(np.arange(len(points)), len(coefficients)):
            phases = np.exp(1j * (points[chunk] @ self.displacements.T))
            values[chunk] = np.tensordot(phases, coefficients, 1)
        return values.reshape(*k.shape[:-1], *self.level.shape)

    @cached_property
    def _ranges(self) -> Integer:
        """The longest hopping along each axis, in cells."""
        return np.abs(self.displacements).max(axis=0)

    @property
    def _survey_mesh(self) -> Real:
        sizes = np.where(self._ranges > 0, _SURVEY_MESH_SIZE, 1)
        return 2 * np.pi * np.indices(sizes.tolist()).reshape(self.dimension, -1).T / sizes

    @cached_property
    def _velocities(self) -> Real:
        """The largest norm of dH/dk along each axis. Similar values are made equal."""
        velocities = np.zeros(self.dimension)
        # The irrational offset avoids the zeros of sin(k R).
        points = self._survey_mesh + np.sqrt(0.02)
        for axis, steps in enumerate(self.displacements.T):
            derivative = self._sum_fourier_series(points, 1j * steps[:, None, None] * self.hoppings)
            velocities[axis] = np.abs(np.linalg.eigvalsh(derivative)).max()
        ratios = velocities.max() / np.maximum(velocities, 1e-12 * velocities.max())
        return velocities.max() / 2 ** np.floor(np.log2(ratios))

    def _choose_meshes(self, zeta: Complex, tolerance: float) -> Integer:
        """Return the (n_z, dimension) mesh sizes.

        The summand is analytic for abs(Im k) < asinh(distance / velocity), where the distance is
        that of zeta from the bands. The error falls exponentially with the size times that width.
        """
        adjoint = zeta.conj().transpose(0, 2, 1)
        damping = np.linalg.eigvalsh((zeta - adjoint) / 2j)[:, 0]
        energies = np.linalg.eigvalsh((zeta + adjoint) / 2)
        lowest, highest = self.band
        gap = np.maximum(energies[:, 0] - highest, lowest - energies[:, -1]) - self.D / 10
        distance = np.hypot(damping, gap.clip(0)).clip(1e-12 * self.D)
        axis_count = int(np.count_nonzero(self._ranges))
        exponent = -np.log(tolerance) * _EXPONENT_FRACTIONS[axis_count]
        sizes = exponent / np.arcsinh(distance[:, None] / self._velocities)
        sizes = _MESH_GROWTH ** np.ceil(np.log(sizes) / np.log(_MESH_GROWTH))
        # This minimum makes the first two moments of H(k) exact.
        min_sizes = 2 * self._ranges + 1
        for _ in range(self.dimension):  # an axis may reach its minimum, and leave an excess
            meshes = self._round_meshes(np.maximum(sizes, min_sizes))
            excess = (meshes.prod(axis=1, dtype=float) / MAX_K_POINTS).clip(1)
            sizes /= excess[:, None] ** (1 / axis_count)
        return self._round_meshes(np.maximum(sizes, min_sizes))

    def _round_meshes(self, sizes: Real) -> Integer:
        """Return even sizes, which keep a bipartite lattice's symmetry; 1 without hopping."""
        return np.where(self._ranges > 0, 2 * np.ceil(sizes / 2), 1).astype(int)

    def _sum_meshes(self, zeta: Complex, meshes: Integer) -> Complex:
        from .k_sum import sum_resolvents

        # With real hoppings and a symmetric zeta, the summand at -k is the transpose of that at k.
        asymmetry = np.abs(zeta - zeta.transpose(0, 2, 1)).max(axis=(1, 2))
        is_symmetric = np.isrealobj(self.hoppings) and bool(
            (asymmetry <= _SYMMETRY_THRESHOLD * np.abs(zeta).max(axis=(1, 2))).all()
        )
        green = np.zeros_like(zeta)
        for mesh in np.unique(meshes, axis=0):
            indices = np.flatnonzero((meshes == mesh).all(axis=1))
            for hamiltonians, weights in self._generate_hamiltonians(mesh, is_symmetric):
                green[indices] += sum_resolvents(zeta[indices], hamiltonians, weights)
        return (green + green.transpose(0, 2, 1)) / 2 if is_symmetric else green

    @cached_property
    def _hopping_table(self) -> Complex:
        """H(R) as an (n, n, 2 range + 1, ...) array, with R = 0 at the centre."""
        table = np.zeros((*(2 * self._ranges + 1), *self.level.shape), complex)
        table[tuple((self.displacements + self._ranges).T)] = self.hoppings
        return np.moveaxis(table, (-2, -1), (0, 1))

    def _generate_hamiltonians(
        self, mesh: Integer, is_halved: bool
    ) -> Iterator[tuple[Complex, Real]]:
        """Yield (n, n, n_k) H(k) and (n_k,) weights, for slabs across the mesh's longest axis."""
        order = np.argsort(-mesh)
        table = self._hopping_table.transpose(0, 1, *(2 + order))
        sizes = mesh[order]
        ranges = self._ranges[order]

        def compute_phases(axis: int, indices: Integer) -> Complex:
            steps = np.arange(-ranges[axis], ranges[axis] + 1)
            return np.exp(2j * np.pi / sizes[axis] * np.outer(steps, indices))

        inner_phases = [
            compute_phases(axis, np.arange(sizes[axis])) for axis in range(1, len(mesh))
        ]
        slab_size = int(sizes[1:].prod())
        slab_count = sizes[0] // 2 + 1 if is_halved else sizes[0]
        for chunk in split_indices(np.arange(slab_count), slab_size * self.level.size):
            values = table
            for phases in compute_phases(0, chunk), *inner_phases:
                values = np.tensordot(values, phases, (2, 0))
            multiplicities = 1 + (is_halved & (2 * chunk % sizes[0] > 0))
            weights = np.repeat(multiplicities / sizes.prod(), slab_size)
            yield values.reshape(*self.level.shape, -1), weights


AnyLattice = Lattice | MultiBand


def make_tight_binding(displacements: Integer, hoppings: Matrix) -> MultiBand | TightBinding:
    """Return the lattice for the arguments of `MultiBand`; a `TightBinding` if n is 1."""
    if hoppings.shape[1:] == (1, 1):
        return TightBinding(displacements, hoppings.ravel())
    return MultiBand(displacements, hoppings)
