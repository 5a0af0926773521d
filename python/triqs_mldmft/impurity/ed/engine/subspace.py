"""The lowest eigenstates of one sector, by Chebyshev-filtered subspace iteration.

Energies are in units of the temperature throughout the iterative engine.
"""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.linalg import lapack

from ....errors import AccuracyError
from ....util.arrays import Integer, Matrix, Real
from ....util.simd import REGISTER_BYTES
from . import krylov
from .kernels import SectorMatrix, expand_matrix

_MAX_ITERATIONS = 100
#: A residual that has stopped falling is rounding error below this multiple of eps times the width.
_ROUNDING_FACTOR = 100
# The next four are tuned for speed at equal error, with tests/benchmarks/ed/engine.py.
#: The logarithm of the amplification of the lowest state in a first filter pass.
_INITIAL_AMPLIFICATION = 5.5
#: The block must reach this far past the occupied states, or the last of them converge slowly.
_GUARD_ENERGY = 1.0
#: A residual is mostly of high energy: the error is residual / (factor sqrt(gap width)).
_RESIDUAL_DISTANCE_FACTOR = 1.0
#: A sector is diagonalised completely if the block holds more than this fraction of its states.
_MAX_BLOCK_FRACTION = 0.2


class SectorOperator:
    """The Hamiltonian of one sector, in the working precision `dtype` (float32 or float64).

    Attributes
    ----------
    offset : float
        The lowest diagonal element. It is subtracted, so that float32 loses no digits.
    matrix : SectorMatrix
        H - offset, as the real matrix that the Krylov kernels take.
    """

    def __init__(self, matrix: SectorMatrix, dtype: Any) -> None:
        self.dimension = len(matrix[0])
        self.is_complex = np.iscomplexobj(matrix[3])
        self.vector_dtype = np.result_type(dtype, np.complex64) if self.is_complex else dtype
        if self.is_complex:
            matrix = krylov.embed_complex_matrix(matrix)
        diagonal, pointers, columns, values = matrix
        self.offset = float(diagonal.min())
        self.matrix = (
            (diagonal - self.offset).astype(dtype),
            pointers,
            columns.copy(),
            values.astype(dtype),
        )

    def make_dense_matrix(self) -> Matrix:
        """Return H - offset as a dense array in double precision."""
        diagonal, pointers, columns, values = self.matrix
        dense = expand_matrix((diagonal.astype(float), pointers, columns, values.astype(float)))
        return dense[::2, ::2] + 1j * dense[1::2, ::2] if self.is_complex else dense


@lru_cache(maxsize=1)
def _get_noise() -> Real:
    """Return fixed random numbers. The count is prime, so that no two start vectors repeat them."""
    return np.random.default_rng(0).uniform(-1, 1, 65_537).astype(np.float32)


class Subspace:
    """A block of Ritz vectors that converges to the lowest eigenstates of `operator`.

    Attributes
    ----------
    energies : (size,) array
        The Ritz values, ascending.
    vectors : (size, dimension) array
    residuals : (size,) array
        The norms of (H - E) v.
    """

    def __init__(self, operator: SectorOperator, lowest_guess: float | None, window: float) -> None:
        """Run a first filter pass on the states up to `window` above `lowest_guess`."""
        self.operator = operator
        self._dtype = operator.matrix[0].dtype
        self._lane_count = REGISTER_BYTES // self._dtype.itemsize
        self.vectors = np.empty((0, operator.dimension), operator.vector_dtype)
        self.is_complete = False
        if self._extend_block(self._lane_count):
            return
        if lowest_guess is None:  # The diagonal bounds the lowest eigenvalue from above.
            lowest_guess = operator.offset - (self._upper_bound - operator.offset) / 20
            window = max(window, operator.offset - lowest_guess)
        edge = min(lowest_guess + window, (lowest_guess + self._upper_bound) / 2)
        self._filter_block(self._compute_initial_degrees(lowest_guess, edge), edge)

    @cached_property
    def _upper_bound(self) -> float:
        # The margin keeps the filter's interval finite for a sector without any hopping.
        return self.operator.offset + 1.001 * krylov.bound_spectrum(self.operator.matrix) + 1

    @property
    def lowest_estimate(self) -> float:
        """An estimate of the lowest eigenvalue that errs on the low side."""
        if self.is_complete:
            return float(self.energies[0])
        residual = self.residuals[0]
        width = self._upper_bound - self.energies[0]
        return float(self.energies[0] - min(residual, 20 * residual**2 / width))

    def _compute_rates(self, energies: Any, edge: float) -> Any:
        """Return the filter's logarithmic growth per degree, at `energies` below `edge`."""
        return np.arccosh(1 + 2 * np.maximum(edge - energies, 0) / (self._upper_bound - edge))

    def _compute_initial_degrees(self, lowest: float, edge: float) -> Integer:
        degree = int(_INITIAL_AMPLIFICATION / self._compute_rates(lowest, edge)) + 1
        return np.full(len(self.vectors) // self._lane_count, degree)

    def _extend_block(self, size: int) -> bool:
        """Grow the block to `size` vectors. Return True if the sector was diagonalised instead."""
        dimension = self.operator.dimension
        if size > _MAX_BLOCK_FRACTION * dimension:
            energies, columns = np.linalg.eigh(self.operator.make_dense_matrix())
            self.energies = energies + self.operator.offset
            self.vectors = np.ascontiguousarray(columns.T, self.operator.vector_dtype)
            self.is_complete = True
            return True
        known = len(self.vectors)
        diagonal = self.operator.matrix[0][:: 2 if self.operator.is_complex else 1]
        candidates = np.argpartition(diagonal, size)[:size]
        rows = candidates[np.lexsort((candidates, diagonal[candidates]))][known:]
        # Low Fock states, with noise so that no symmetry is missed.
        noise = np.resize(
            np.roll(_get_noise(), known) if known else _get_noise()[: size * dimension],
            (size - known, dimension),
        )
        new_vectors = (noise * (0.1 / dimension**0.5)).astype(
            self.operator.vector_dtype, copy=False
        )
        new_vectors[np.arange(len(rows)), rows] = 1
        if known:
            new_vectors -= (new_vectors @ self.vectors.conj().T) @ self.vectors
            new_vectors = np.vstack([self.vectors, new_vectors])
        self.vectors = new_vectors
        return False

    def _filter_block(self, degrees: Integer, edge: float) -> None:
        """Filter each block of lanes with its degree, and do the Rayleigh-Ritz step."""
        offset = self.operator.offset
        vectors = self.vectors
        images = krylov.apply_chebyshev_filter(
            self.operator.matrix,
            vectors.view(self._dtype),
            degrees,
            edge - offset,
            self._upper_bound - offset,
        ).view(vectors.dtype)
        # The filtered vectors are nearly dependent, so their overlaps need double precision.
        kets = vectors.astype(np.result_type(vectors, float), copy=False)
        bras = kets.conj() if self.operator.is_complex else kets
        overlaps = bras @ kets.T
        scales = overlaps.diagonal().real ** -0.5
        overlaps *= scales[:, None] * scales
        overlaps.flat[:: len(scales) + 1] += 1e-14 * len(scales)
        projected = (bras @ images.astype(kets.dtype, copy=False).T) * (scales[:, None] * scales)
        solve_pencil = lapack.zhegvd if self.operator.is_complex else lapack.dsygvd
        energies, rotation, status = solve_pencil(projected, overlaps)
        if status:
            raise AccuracyError(f"The Rayleigh-Ritz step failed with LAPACK status {status}.")
        rotation = (rotation.T * scales).astype(vectors.dtype)
        self.vectors = rotation @ vectors
        differences = rotation @ images
        differences -= energies.astype(self._dtype)[:, None] * self.vectors
        parts = differences.view(self._dtype)
        self.residuals = np.sqrt(np.einsum("ij,ij->i", parts, parts), dtype=float)
        self.energies = energies + offset

    def converge_states(
        self, cut_energy: float, tolerance_at_cut: float, min_tolerance: float
    ) -> None:
        """Iterate until the block holds all states below `cut_energy`, each as accurate as needed.

        A state at the cut may have the error `tolerance_at_cut`. Below it, the tolerance falls as
        the Boltzmann weight rises, down to `min_tolerance`.
        """
        # Rounding errors along the lowest state grow by this logarithm at most, in one pass.
        max_amplification = -0.55 * np.log(np.finfo(self._dtype).eps)
        rounding_error = _ROUNDING_FACTOR * float(np.finfo(self._dtype).eps)
        last_excess = np.inf
        for _ in range(_MAX_ITERATIONS):
            if self.is_complete:
                return
            energies = self.energies
            size = len(energies)
            width = self._upper_bound - energies[0]
            estimates = energies - np.minimum(self.residuals, 20 * self.residuals**2 / width)
            count = int(np.searchsorted(energies, cut_energy))
            if energies[-1] < cut_energy + _GUARD_ENERGY:
                # The density of states grows about linearly above the lowest one.
                ratio = (cut_energy + 2 * _GUARD_ENERGY - energies[0]) / (
                    energies[-1] - energies[0] + 1
                )
                extra_blocks = np.clip(size * (ratio**1.5 - 1), 1, 2 * size) / self._lane_count
                if not self._extend_block(size + self._lane_count * int(np.ceil(extra_blocks))):
                    edge = min(
                        cut_energy + 4 * _GUARD_ENERGY, (energies[0] + self._upper_bound) / 2
                    )
                    edge = max(edge, energies[-1])
                    degrees = self._compute_initial_degrees(energies[0], edge)
                    self._filter_block(degrees, edge)
                continue
            edge = min(energies[-1], (energies[count] + self._upper_bound) / 2)
            # The first empty state counts too, since its energy may still fall below the cut.
            checked = slice(0, count + 1)
            gaps = np.maximum(edge - energies[checked], _GUARD_ENERGY)
            errors = self.residuals[checked] / (_RESIDUAL_DISTANCE_FACTOR * np.sqrt(gaps * width))
            exponents = np.minimum(estimates[checked] - cut_energy, 50)
            excesses = errors / np.maximum(tolerance_at_cut * np.exp(exponents), min_tolerance)
            is_stalled = excesses.max() > last_excess / 2
            last_excess = excesses.max()
            if is_stalled:
                excesses[self.residuals[checked] < rounding_error * width] = 0
            if excesses.max() <= 1:
                return
            required = np.zeros(size)
            required[checked] = np.log(1 + 3 * excesses) / self._compute_rates(edge - gaps, edge)
            # A block of lanes improves only as far as the blocks above it are filtered too.
            limit = max_amplification / self._compute_rates(min(estimates[0], edge - 1), edge)
            self._filter_block(
                np.full(size // self._lane_count, int(min(required.max(), limit)) + 2), edge
            )
        raise AccuracyError(
            f"Subspace iteration did not converge in {_MAX_ITERATIONS} iterations "
            f"(dimension={self.operator.dimension}). Decrease n_bath or increase precision."
        )
