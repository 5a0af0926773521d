"""The spectra of a lattice whose self-energy is a set of continued blocks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import brentq
from scipy.special import expit

from ..continuation.estimate import BlockEstimate, compute_band
from ..convert.orbital_layout import index_blocks
from ..errors import InputError
from ..lattice import AnyLattice, MultiBand
from ..lattice.spectra import (
    compute_broadened_green,
    compute_local_green,
    compute_momentum_spectrum,
    compute_orbital_momentum_spectra,
)
from ..numerics.matsubara import compute_frequencies
from ..util.arrays import Blocks, Complex, Real

T = TypeVar("T")

MAX_MAP_POINTS = 10**8
#: The default broadening of the local G, in units of the lattice's D. For several bands the cost
#: of the k sum grows as its inverse to the power of the dimension.
_ONE_BAND_BROADENING = 0.01
_MULTI_BAND_BROADENING = 0.02
#: For several bands each member of the ensemble needs a k sum. So the band's width is computed at
#: this many frequencies, with at least this damping in units of D, and interpolated.
_BAND_FREQUENCY_COUNT = 96
_BAND_MIN_DAMPING = 0.08
#: The Matsubara sum for the filling ends at this multiple of D, or at the number of frequencies.
_FILLING_CUTOFF = 20
_FILLING_FREQUENCY_RANGE = (32, 4096)
#: The number of k points in the Fermi sum of the bare bands.
_FILLING_K_POINTS = 24**3


@dataclass(frozen=True, eq=False)
class SpectralFunction:
    """`A` at the frequencies `w`, between `lower` and `upper` with a probability of 90 %.

    They are (n_w,) arrays for a block of one orbital, and (n_w, n) arrays otherwise.
    """

    w: Real
    A: Real
    lower: Real
    upper: Real

    @property
    def A_total(self) -> Real:
        """The (n_w,) sum of `A` over the block's orbitals."""
        return self.A if self.A.ndim == 1 else self.A.sum(axis=1)


def make_spectral_function(w: Real, green: Complex) -> SpectralFunction:
    """Return the diagonal spectra of an (m, n_w, n, n) ensemble whose row 0 is the answer."""
    values = _get_diagonal_spectra(green)
    return _pack_spectra(w, values[0], *compute_band(values))


def get_default_broadening(lattice: AnyLattice) -> float:
    """Return the default Im z of the local Green's function."""
    is_multi_band = isinstance(lattice, MultiBand)
    return lattice.D * (_MULTI_BAND_BROADENING if is_multi_band else _ONE_BAND_BROADENING)


def _get_diagonal_spectra(green: Complex) -> Real:
    return -np.diagonal(green, axis1=-2, axis2=-1).imag / np.pi


def _pack_spectra(w: Real, values: Real, lower: Real, upper: Real) -> SpectralFunction:
    arrays = (values, np.maximum(lower, 0), upper)
    return SpectralFunction(w, *(a[:, 0] if a.shape[1] == 1 else a for a in arrays))


@dataclass(frozen=True)
class _Sector:
    """Blocks whose direct sum is the self-energy of all orbitals of `lattice`: usually one spin."""

    lattice: Any
    blocks: tuple[BlockEstimate, ...]

    @property
    def slices(self) -> list[slice]:
        ends = np.cumsum([len(block.orbitals) for block in self.blocks])
        return list(map(slice, [0, *ends[:-1]], ends))

    def evaluate_sigma(self, z: Complex, member_count: int | None = 1) -> Complex:
        """Return the (m, n_z, n, n) Sigma of the first `member_count` members, or of all."""
        parts = [block.evaluate(z, member_count) for block in self.blocks]
        if len(parts) == 1:
            return parts[0]
        members = np.arange(max(map(len, parts)))
        size = self.slices[-1].stop
        sigma = np.zeros((len(members), len(z), size, size), complex)
        for part, orbitals in zip(parts, self.slices, strict=True):
            sigma[:, :, orbitals, orbitals] = part[members % len(part)]  # a constant has fewer
        return sigma

    def compute_green(self, z: Complex, mu: float) -> Complex:
        return compute_broadened_green(
            self.lattice, z, mu, lambda nodes: self.evaluate_sigma(nodes)[0]
        )

    def compute_spectra(self, z: Complex, mu: float) -> tuple[Real, Real, Real]:
        """Return the (n_z, n) A(w), and the lower and the upper edge of its band."""
        if not isinstance(self.lattice, MultiBand):
            green = compute_local_green(self.lattice, z + mu, self.evaluate_sigma(z, None))
            ensemble = _get_diagonal_spectra(green)
            return ensemble[0], *compute_band(ensemble)
        spectra = _get_diagonal_spectra(self.compute_green(z, mu)).clip(0)
        nodes = z[_select_band_frequencies(z.real, spectra)]
        sigma = self.evaluate_sigma(nodes, None)
        damping = nodes.imag - np.diagonal(sigma[0], axis1=1, axis2=2).imag.max(axis=1)
        extra_damping = (_BAND_MIN_DAMPING * self.lattice.D - damping).clip(0)
        energies = nodes + mu + 1j * extra_damping
        green = compute_local_green(self.lattice, energies, sigma)
        ensemble = _get_diagonal_spectra(green)
        lower, upper = (
            spectra
            + np.transpose([np.interp(z.real, nodes.real, c) for c in (edge - ensemble[0]).T])
            for edge in compute_band(ensemble)
        )
        return spectra, lower, upper


def _select_band_frequencies(w: Real, spectra: Real) -> np.ndarray:
    """Return indices of ascending `w` that are evenly spaced along the curve of A(w)."""
    order = np.argsort(w)
    if len(w) <= _BAND_FREQUENCY_COUNT:
        return order
    steps = np.abs(np.diff([w[order], spectra[order].sum(axis=1)]))
    lengths = np.r_[0, np.cumsum((steps / (steps.sum(axis=1, keepdims=True) + 1e-300)).sum(axis=0))]
    targets = np.linspace(0, lengths[-1], _BAND_FREQUENCY_COUNT)
    return order[np.unique(np.searchsorted(lengths, targets).clip(max=len(w) - 1))]


class LatticeSpectra:
    """Green's functions and spectra of continued self-energies on a lattice.

    Parameters
    ----------
    blocks : {name: BlockEstimate}
        For n bands: blocks of n orbitals each; blocks such as "up_0", "up_1", which follow the
        order of the orbitals in each spin; or one block with both spins, one after the other.
    lattice : MultiBand, Lattice or None
        With one band, each orbital has that band. With None, only band energies can be used.
    mu : float
    """

    def __init__(self, blocks: Mapping[str, BlockEstimate], lattice: Any, mu: float) -> None:
        self._lattice = lattice
        self._mu = mu
        self._names = list(blocks)
        self._beta = next(iter(blocks.values())).orbitals[0].beta
        groups = [[name] for name in blocks]
        if isinstance(lattice, MultiBand):
            sizes = {name: len(block.orbitals) for name, block in blocks.items()}
            lattice, groups = _group_blocks(sizes, lattice)
        self._sectors = [
            (names, _Sector(lattice, tuple(blocks[name] for name in names))) for names in groups
        ]

    def _map_sectors(
        self, compute: Callable[[_Sector], T], extract_block: Callable[[T, slice], Any]
    ) -> dict[str, Any]:
        """Return each block's part of `compute`, which runs once for equal sectors."""
        computed: dict[tuple[int, ...], T] = {}
        values = {}
        for names, sector in self._sectors:
            if (identity := tuple(map(id, sector.blocks))) not in computed:
                computed[identity] = compute(sector)
            for name, orbitals in zip(names, sector.slices, strict=True):
                values[name] = extract_block(computed[identity], orbitals)
        return {name: values[name] for name in self._names}

    def compute_local_green(self, z: Complex) -> Blocks:
        """Return the (n_z, n, n) local G of each block, at frequencies `z` with one Im z."""
        return self._map_sectors(
            lambda sector: sector.compute_green(z, self._mu),
            lambda green, orbitals: green[:, orbitals, orbitals],
        )

    def compute_spectral_functions(self, z: Complex) -> dict[str, SpectralFunction]:
        """Return A(w) of each block with its band, at frequencies `z` with one Im z."""
        return self._map_sectors(
            lambda sector: sector.compute_spectra(z, self._mu),
            lambda arrays, orbitals: _pack_spectra(z.real, *(a[:, orbitals] for a in arrays)),
        )

    def compute_momentum_spectra(self, k: Real, z: Complex, by_orbital: bool) -> dict[str, Real]:
        """Return A(k, w) of each block: (n_k, n_z, n) if `by_orbital`, else (n_k, n_z).

        `k` holds (n_k, dimension) wave vectors, or the (n_k,) energies of one band.
        """
        is_multi_band = isinstance(self._lattice, MultiBand)
        if is_multi_band and k.ndim != 2:
            raise InputError(
                f"k must be an (n_k, {self._lattice.dimension}) array of wave vectors for a "
                f"lattice with several bands, got shape {k.shape}."
            )
        point_count = len(k) if k.ndim == 2 else k.size
        if point_count * len(z) > MAX_MAP_POINTS:
            raise InputError(
                f"{point_count} k by {len(z)} w exceed the limit of {MAX_MAP_POINTS} points: pass "
                "fewer."
            )

        def compute_sector(sector: _Sector) -> Real:
            sigma = sector.evaluate_sigma(z)[0]
            if is_multi_band:
                hamiltonians = sector.lattice.compute_hamiltonian(k)
            else:
                energies = self._compute_dispersion(k) if k.ndim == 2 else k.ravel()
                if not by_orbital:
                    return compute_momentum_spectrum(energies, z + self._mu, sigma)
                hamiltonians = energies[:, None, None] * np.eye(sigma.shape[-1])
            return compute_orbital_momentum_spectra(hamiltonians, z + self._mu, sigma)

        def extract_block(spectra: Real, orbitals: slice) -> Real:
            if spectra.ndim == 2:
                return spectra
            return spectra[..., orbitals] if by_orbital else spectra[..., orbitals].sum(axis=-1)

        return self._map_sectors(compute_sector, extract_block)

    def compute_eta(self) -> dict[str, Real]:
        """Return, by orbital, the Matsubara sum of abs(G) differences due to the fit's residual."""

        def compute_sector(sector: _Sector) -> Real:
            estimates = [estimate for block in sector.blocks for estimate in block.orbitals]
            iw = 1j * compute_frequencies(self._beta, max(len(e.values) for e in estimates))
            residuals = np.zeros((len(iw), len(estimates)), complex)
            for column, estimate in zip(residuals.T, estimates, strict=True):
                count = len(estimate.values)
                column[:count] = estimate.values - estimate(iw[:count])
            rotation = block_diag(*(block.rotation for block in sector.blocks))
            fitted = sector.evaluate_sigma(iw)[0]
            measured = fitted + (rotation * residuals[:, None]) @ rotation.conj().T
            green = compute_local_green(sector.lattice, iw + self._mu, np.array([measured, fitted]))
            difference = rotation.conj().T @ (green[0] - green[1]) @ rotation
            return 2 / self._beta * np.abs(difference.diagonal(0, 1, 2)).sum(axis=0)

        return self._map_sectors(compute_sector, lambda values, orbitals: values[orbitals])

    def _compute_dispersion(self, k: Real) -> Real:
        if not hasattr(self._lattice, "compute_dispersion"):
            raise InputError(
                "This lattice has no wave vectors: pass band energies as k, a (n_k,) array."
            )
        return self._lattice.compute_dispersion(k)

    def compute_bare_bands(self, k: Real) -> Real:
        """Return the (n_k, n_bands) energies at U = 0, from the Fermi level of the same filling."""
        bands = self._compute_dispersion(k).reshape(len(k), -1)
        beta = self._beta
        dimension = k.shape[1]
        size = round(_FILLING_K_POINTS ** (1 / dimension))
        mesh = 2 * np.pi / size * (np.indices([size] * dimension).reshape(dimension, -1).T + 0.25)
        energies = self._compute_dispersion(mesh).ravel()
        filling = np.mean([self._compute_filling(sector, energies) for _, sector in self._sectors])
        filling = np.clip(filling, 1e-6, 1 - 1e-6)
        margin = 20 / beta
        fermi_level = brentq(
            lambda mu: expit(beta * (mu - energies)).mean() - filling,
            energies.min() - margin,
            energies.max() + margin,
        )
        return bands - fermi_level

    def _compute_filling(self, sector: _Sector, energies: Real) -> float:
        """Return the mean occupation per orbital, from a Matsubara sum."""
        beta = self._beta
        count = int(_FILLING_CUTOFF * self._lattice.D * beta / (2 * np.pi))
        iw = 1j * compute_frequencies(beta, np.clip(count, *_FILLING_FREQUENCY_RANGE))
        sigma = sector.evaluate_sigma(iw)[0]
        green = compute_local_green(sector.lattice, iw + self._mu, sigma)
        mean_green = np.diagonal(green, axis1=1, axis2=2).mean(axis=1)
        # A pole with the same first moment is summed exactly, and the rest decays as 1 / w^4.
        level = energies.mean() + sigma[-1].diagonal().real.mean() - self._mu
        return expit(-beta * level) + 2 / beta * (mean_green - 1 / (iw - level)).real.sum()


def _group_blocks(sizes: dict[str, int], lattice: MultiBand) -> tuple[MultiBand, list[list[str]]]:
    """Return the lattice of each sector, and the names of each sector's blocks in orbital order."""
    count = lattice.orbital_count
    if all(size == count for size in sizes.values()):
        return lattice, [[name] for name in sizes]
    if sum(sizes.values()) != 2 * count:
        raise InputError(
            f"The lattice has {count} bands, but Sigma has the blocks {list(sizes.items())}: "
            f"expected {count} orbitals for each spin. For ligand bands or several sites, pass "
            "Sigma_w to dft_tools."
        )
    if len(sizes) == 1:
        return MultiBand(lattice.displacements, np.kron(np.eye(2), lattice.hoppings)), [list(sizes)]
    ranges = index_blocks(sizes, count)
    return lattice, [[name for name in sizes if ranges[name].start // count == s] for s in (0, 1)]
