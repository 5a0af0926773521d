"""The result of a continuation, as TRIQS objects, spectral functions and archive entries."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from numbers import Real as Number
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..continuation.estimate import BlockEstimate, Estimate
from ..continuation.matsubara_data import UNNAMED_BLOCK
from ..continuation.mesh import compute_lattice_edge, round_up
from ..convert import gf
from ..convert.lattices import convert_lattice
from ..errors import InputError, import_required
from ..io import archive_writing
from ..io.layouts import dft_tools, solid_dmft
from ..io.layouts.roles import OUTPUT_NAMES
from ..io.stored_continuation import decode_blocks, encode_blocks
from ..io.stored_lattice import decode_lattice, encode_lattice
from ..lattice import MultiBand
from ..numerics.matsubara import compute_frequencies
from ..util.arrays import Blocks, Complex, Real
from ..util.identity import map_distinct
from ..util.storage import FORMAT_VERSION, PathLike, check_format_version
from .spectra import (
    LatticeSpectra,
    SpectralFunction,
    get_default_broadening,
    make_spectral_function,
)

MAX_MESH_POINTS = 10**6


def is_finite_number(value: Any) -> bool:
    """Return whether `value` is a finite real number."""
    return isinstance(value, Number) and bool(np.isfinite(float(value)))


def make_real_mesh(mesh: Any) -> gf.Mesh:
    """Return a ``MeshReFreq``, from one or from (w_min, w_max, n_w)."""
    if isinstance(mesh, gf.triqs.MeshReFreq):
        mesh = (mesh.w_min, mesh.w_max, len(mesh))
    is_triple = isinstance(mesh, tuple | list) and len(mesh) == 3
    is_valid = is_triple and all(map(is_finite_number, mesh))
    if not (is_valid and mesh[0] < mesh[1] and 2 <= mesh[2] <= MAX_MESH_POINTS):
        raise InputError(
            f"mesh = {mesh!r:.80}: expected a MeshReFreq or (w_min, w_max, n_w), with "
            f"w_min < w_max and 2 to {MAX_MESH_POINTS} points."
        )
    return gf.triqs.MeshReFreq(window=(float(mesh[0]), float(mesh[1])), n_w=int(mesh[2]))


class ContinuationResult:
    """A causal self-energy or Green's function at any frequency, with its uncertainty.

    With ``kind="green"``, `G_w`, `G_w_band` and `green` replace `Sigma_w`, `Sigma_w_band` and
    `sigma`, and the members that describe a self-energy raise `InputError`.

    A quantity by orbital is an (n,) array for a ``Gf``, and a dict of them by block for a
    ``BlockGf``. Where a block was rotated, these arrays belong to the columns of `rotations`.

    Attributes
    ----------
    mesh : MeshReFreq
    method : str
    kind : "self_energy" or "green"
    estimates : {block: list of Estimate}
        Each orbital's spectrum and ensemble, with the data and errors that were used.
    rotations : {block: (n, n) array}
    key : str
        The archive entry that was continued; empty for any other source.
    lattice, mu
        The arguments of `Continuation.run`, or those of a `LatticeSolver`, as defaults for the
        methods here. A lattice that is a Python function is not stored.
    """

    _hdf5_format_ = "MLDMFT_Continuation"

    def __init__(
        self,
        blocks: dict[str, BlockEstimate],
        mesh: gf.Mesh,
        *,
        method: str,
        kind: str = "self_energy",
        scalar: bool = False,
        key: str = "",
        output_key: str = "",
        is_default_mesh: bool = False,
        lattice: Any = None,
        mu: float | None = None,
    ) -> None:
        self._blocks = blocks
        self._is_scalar = scalar
        self._output_key = output_key
        self._is_default_mesh = is_default_mesh
        self.estimates = {name: block.orbitals for name, block in blocks.items()}
        self.rotations = {name: block.rotation for name, block in blocks.items()}
        self.mesh = mesh
        self.method = method
        self.kind = kind
        self.key = key
        self.lattice = lattice
        self.mu = mu

    def __repr__(self) -> str:
        name = "G" if self.kind == "green" else "Sigma"
        lines = [f"Continuation of {self.key or name} ({self.method})"]
        for block, estimates in self.estimates.items():
            lines += [
                f"  {block!r}[{index}]: {_describe_estimate(estimate, self.kind)}"
                for index, estimate in enumerate(estimates)
            ]
        return "\n".join(lines)

    def _require_kind(self, kind: str, member: str) -> None:
        if self.kind != kind:
            alternative = "G_w or green(z)" if self.kind == "green" else "local_green(lattice, mu)"
            raise InputError(
                f"{member} requires a continuation with kind={kind!r}, but this one has "
                f"kind={self.kind!r}: repeat it with that kind, or use {alternative}."
            )

    def _map_blocks(self, function: Callable[[BlockEstimate], Any]) -> Any:
        """Return `function` of each block: a dict, or the one value if the input had no blocks."""
        values = map_distinct(function, self._blocks)
        return values.get(UNNAMED_BLOCK, values)

    def _map_orbitals(self, function: Callable[[Estimate], Any]) -> Any:
        return self._map_blocks(lambda block: np.array(list(map(function, block.orbitals))))

    def _make_gf(self, data: Blocks, mesh: gf.Mesh = None) -> gf.Gf:
        """Return (n_w, n, n) `data` on `mesh`, with the blocks and the rank of the input."""
        mesh = self.mesh if mesh is None else mesh
        if self._is_scalar:
            data = {block: values[:, 0, 0] for block, values in data.items()}
        if UNNAMED_BLOCK in data:
            return gf.triqs.Gf(mesh=mesh, data=np.ascontiguousarray(data[UNNAMED_BLOCK]))
        return gf.make_block_gf(mesh, data)

    @property
    def w(self) -> Real:
        """The points of `mesh`."""
        return _get_points(self.mesh)

    @cached_property
    def _function_on_mesh(self) -> gf.Gf:
        return self._make_gf(map_distinct(lambda b: b.evaluate_on_mesh(self.w)[0], self._blocks))

    @cached_property
    def _band_on_mesh(self) -> tuple[gf.Gf, gf.Gf]:
        bands = map_distinct(lambda block: block.compute_mesh_band(self.w), self._blocks)
        lower = self._make_gf({block: band[0] for block, band in bands.items()})
        upper = self._make_gf({block: band[1] for block, band in bands.items()})
        return lower, upper

    def sigma(self, z: ArrayLike) -> Any:
        """Return Sigma at any `z` on or above the real axis, as a (len(z), n, n) array by block."""
        self._require_kind("self_energy", "sigma")
        return self._map_blocks(lambda block: block.evaluate(z)[0])

    @property
    def Sigma_w(self) -> gf.Gf:
        """Sigma on `mesh`, with the blocks of the input. Im Sigma is the mean over each step."""
        self._require_kind("self_energy", "Sigma_w")
        return self._function_on_mesh

    @property
    def Sigma_w_band(self) -> tuple[gf.Gf, gf.Gf]:
        """The lower and the upper edge of the 90 % band, of Re and of Im Sigma."""
        self._require_kind("self_energy", "Sigma_w_band")
        return self._band_on_mesh

    def green(self, z: ArrayLike) -> Any:
        """Return G at any `z` on or above the real axis, as a (len(z), n, n) array by block."""
        self._require_kind("green", "green")
        return self._map_blocks(lambda block: block.evaluate(z)[0])

    @property
    def G_w(self) -> gf.Gf:
        """G on `mesh`, with the blocks of the input. Im G is the mean over each step."""
        self._require_kind("green", "G_w")
        return self._function_on_mesh

    @property
    def G_w_band(self) -> tuple[gf.Gf, gf.Gf]:
        """The lower and the upper edge of the 90 % band, of Re and of Im G."""
        self._require_kind("green", "G_w_band")
        return self._band_on_mesh

    @property
    def chi2(self) -> Any:
        """The mean squared residual on the Matsubara axis, in units of the error: 1 in a good fit.

        A good fit does not determine features at high energy; the band shows their uncertainty.
        """
        return self._map_orbitals(_compute_chi2)

    @property
    def residual(self) -> Any:
        """For each orbital, data minus answer at the frequencies used, in units of the error."""
        return self._map_blocks(lambda block: [estimate.residual for estimate in block.orbitals])

    @property
    def hartree(self) -> Any:
        """Sigma at infinity."""
        self._require_kind("self_energy", "hartree")
        return self._map_orbitals(lambda estimate: estimate.constants[0])

    @property
    def sum_rule(self) -> Any:
        """-1/pi times the integral of Im Sigma: U^2 n (1 - n) for one orbital; 1 for G."""
        return self._map_orbitals(lambda estimate: estimate.weights[0].sum())

    @property
    def weight_outside(self) -> Any:
        """The part of `sum_rule` that lies outside `mesh`."""
        edges = self.w[[0, -1]]
        return self._map_orbitals(
            lambda e: e.weights[0].sum() - np.diff(e.integrate_spectrum(edges)).item()
        )

    @property
    def Z(self) -> Any:
        """The quasiparticle weight, from the slope of Re Sigma at w = 0; 0 if that is positive."""
        self._require_kind("self_energy", "Z")
        return self._map_orbitals(lambda estimate: estimate.quasiparticle_weight)

    @property
    def scattering_rate(self) -> Any:
        """-Im Sigma(0)."""
        self._require_kind("self_energy", "scattering_rate")
        return self._map_orbitals(lambda estimate: estimate.scattering_rate)

    def _get_mu(self, mu: float | None) -> float:
        self._require_kind("self_energy", "A lattice's G")
        mu = self.mu if mu is None else mu
        if mu is None or not is_finite_number(mu):
            raise InputError(
                f"mu = {mu}: expected the chemical potential, which is U/2 at half filling."
            )
        return mu

    def _get_lattice(self, lattice: Any) -> Any:
        self._require_kind("self_energy", "A lattice's G")
        if lattice is None and self.lattice is None:
            raise InputError("lattice is required: pass it here or to Continuation.run.")
        return convert_lattice(self.lattice if lattice is None else lattice)

    def _get_lattice_mesh(self, lattice: Any, mu: float) -> gf.Mesh:
        """Return `mesh`, or a wider one if it is the default and misses the band of `lattice`."""
        edge = compute_lattice_edge(list(self._blocks.values()), lattice, mu)
        if not self._is_default_mesh or edge <= self.mesh.w_max:
            return self.mesh
        return make_real_mesh((-round_up(edge), round_up(edge), len(self.mesh)))

    def _make_frequencies(
        self, w: ArrayLike | None, broadening: float | None, default_broadening: float
    ) -> Complex:
        if broadening is None:
            broadening = default_broadening
        if not 0 <= broadening < np.inf:
            raise InputError(f"broadening must be finite and non-negative, got {broadening}.")
        return (self.w if w is None else np.ravel(w)) + 1j * broadening

    def eta(self, lattice: Any = None, mu: float | None = None) -> Any:
        r"""Return the paper's :math:`\eta = \frac1\beta \sum_n |G_{QMC} - G_{continued}|`.

        The sum runs over the frequencies used. `lattice` and `mu` are as in `spectral_function`.
        """
        lattice = self._get_lattice(lattice)
        mu = self._get_mu(mu)
        if isinstance(lattice, MultiBand):
            values = LatticeSpectra(self._blocks, lattice, mu).compute_eta()
            return values.get(UNNAMED_BLOCK, values)

        def compute_eta(estimate: Estimate) -> float:
            iw = 1j * compute_frequencies(estimate.beta, len(estimate.values))
            difference = lattice(iw + mu - estimate.values) - lattice(iw + mu - estimate(iw))
            return 2 / estimate.beta * np.abs(difference).sum()

        return self._map_orbitals(compute_eta)

    def local_green(
        self, lattice: Any = None, mu: float | None = None, *, broadening: float | None = None
    ) -> gf.Gf:
        """Return the local G, on the default mesh of `spectral_function`, with its parameters."""
        lattice = self._get_lattice(lattice)
        mu = self._get_mu(mu)
        mesh = self._get_lattice_mesh(lattice, mu)
        z = self._make_frequencies(_get_points(mesh), broadening, get_default_broadening(lattice))
        return self._make_gf(LatticeSpectra(self._blocks, lattice, mu).compute_local_green(z), mesh)

    def spectral_function(
        self,
        lattice: Any = None,
        mu: float | None = None,
        *,
        w: ArrayLike | None = None,
        broadening: float | None = None,
    ) -> Any:
        """Return A(w) with its band, as a `SpectralFunction` by block.

        With ``kind="green"`` it is -Im G / pi: it takes no lattice, and by default no broadening.

        Parameters
        ----------
        lattice, mu : optional
            By default those of `Continuation.run`. A lattice with n bands needs n orbitals for each
            spin. With one band, each orbital has that band.
        w : (n_w,) array, optional
            By default `mesh`. If that was not given and misses the band, a wider one.
        broadening : float, optional
            A is evaluated at w + i `broadening`; by default 0.01 of the lattice's D, and 0.02 for
            several bands, whose k sum takes longer for less.
        """
        if self.kind == "green" and lattice is None:
            return self._compute_green_spectrum(w, broadening)
        lattice = self._get_lattice(lattice)
        mu = self._get_mu(mu)
        if w is None:
            w = _get_points(self._get_lattice_mesh(lattice, mu))
        z = self._make_frequencies(w, broadening, get_default_broadening(lattice))
        spectra = LatticeSpectra(self._blocks, lattice, mu).compute_spectral_functions(z)
        return spectra.get(UNNAMED_BLOCK, spectra)

    def _compute_green_spectrum(self, w: ArrayLike | None, broadening: float | None) -> Any:
        z = self._make_frequencies(w, broadening, 0.0)

        def compute_block(block: BlockEstimate) -> SpectralFunction:
            if w is None and not broadening:
                return make_spectral_function(self.w, block.evaluate_on_mesh(self.w, None))
            return make_spectral_function(z.real, block.evaluate(z, None))

        return self._map_blocks(compute_block)

    def momentum_resolved(
        self,
        k: ArrayLike,
        lattice: Any = None,
        mu: float | None = None,
        *,
        w: ArrayLike | None = None,
        broadening: float | None = None,
        by_orbital: bool = False,
    ) -> Any:
        """Return A(k, w) as a (n_k, n_w) array by block, summed over the block's orbitals.

        Parameters
        ----------
        k : (n_k, dimension) or (n_k,) array
            Wave vectors in radians per lattice vector, or energies of one band, which need no
            lattice.
        lattice, mu : optional
            As in `spectral_function`.
        w : (n_w,) array, optional
            By default `mesh`.
        broadening : float, optional
            By default one step of `mesh`.
        by_orbital : bool
            Return (n_k, n_w, n) arrays, with the weight on each orbital.
        """
        k = np.asarray(k, float)
        if k.ndim == 2 or lattice is not None:
            lattice = self._get_lattice(lattice)
        z = self._make_frequencies(w, broadening, self.w[1] - self.w[0])
        spectra = LatticeSpectra(self._blocks, lattice, self._get_mu(mu))
        maps = spectra.compute_momentum_spectra(k, z, by_orbital)
        return maps.get(UNNAMED_BLOCK, maps)

    def bare_bands(self, k: ArrayLike, lattice: Any = None, mu: float | None = None) -> Real:
        """Return the (n_k, n_bands) energies at U = 0, from the Fermi level for the same filling.

        `k` is an (n_k, dimension) array, and the other parameters are those of `spectral_function`.
        """
        spectra = LatticeSpectra(self._blocks, self._get_lattice(lattice), self._get_mu(mu))
        return spectra.compute_bare_bands(np.atleast_2d(np.asarray(k, float)))

    def make_archive_entry(self) -> tuple[str, gf.Gf]:
        """Return the default key and the value of `write`."""
        key = (
            self._output_key
            or solid_dmft.get_output_key(self.key, self.kind)  # a result that version 0.1 stored
            or dft_tools.get_output_key(self.kind, None)
        )
        return key, self._function_on_mesh

    def write(self, path: PathLike, key: str | None = None, *, overwrite: bool = False) -> str:
        """Add `Sigma_w` or `G_w` to an archive, as an ordinary TRIQS function, and return its key.

        Parameters
        ----------
        path : path
        key : str, optional
            By default the key that the other tools read: ``Sigma_maxent_k`` beside solid_dmft's
            ``Sigma_freq_k``, ``N/Sigma_w_k`` in a modest checkpoint, and otherwise dft_tools's
            ``dmft_output/Sigma_w``, which gets the suffix ``_k`` for one of several impurities.
            G goes to ``Gimp_Refreq_k``, or has ``G_w`` in its key.
        overwrite : bool
            Whether an existing entry is replaced.
        """
        default_key, function = self.make_archive_entry()
        key = default_key if key is None else key
        archive_writing.write_entries(path, {key: function}, overwrite=overwrite)
        return key

    def __reduce_to_dict__(self) -> dict[str, Any]:
        members = {
            "format_version": FORMAT_VERSION,
            OUTPUT_NAMES[self.kind]: self._function_on_mesh,
            "method": self.method,
            "key": self.key,
            "output_key": self._output_key,
            "scalar": self._is_scalar,
            "default_mesh": self._is_default_mesh,
            "blocks": encode_blocks(self._blocks),
        }
        if self.mu is not None:
            members["mu"] = float(self.mu)
        if encoded := encode_lattice(self.lattice):
            members["lattice"] = {"kind": encoded[0], "parameters": encoded[1]}
        return members

    @classmethod
    def __factory_from_dict__(cls, name: str, members: dict[str, Any]) -> ContinuationResult:
        check_format_version(members["format_version"], name)
        kind = "green" if OUTPUT_NAMES["green"] in members else "self_energy"
        function = members[OUTPUT_NAMES[kind]]
        result = cls(
            decode_blocks(members["blocks"]),
            function.mesh,
            kind=kind,
            method=members["method"],
            scalar=members["scalar"],
            key=members["key"],
            output_key=members.get("output_key", ""),
            is_default_mesh=members.get("default_mesh", False),
            mu=members.get("mu"),
        )
        if stored := members.get("lattice"):
            result.lattice = decode_lattice(stored["kind"], stored["parameters"])
        result._function_on_mesh = function
        return result


def _get_points(mesh: gf.Mesh) -> Real:
    return np.linspace(mesh.w_min, mesh.w_max, len(mesh))


def _describe_estimate(estimate: Estimate, kind: str) -> str:
    text = (
        f"weight {estimate.weights[0].sum():.4g}, chi2 = {_compute_chi2(estimate):.2f} on "
        f"{len(estimate.values)} frequencies"
    )
    if estimate.tail_start is not None:
        text += " (the rest was a fitted tail)"
    if kind == "green":
        return text
    return (
        f"Z = {estimate.quasiparticle_weight:.3f}, Hartree term {estimate.constants[0]:.4g}, {text}"
    )


def _compute_chi2(estimate: Estimate) -> float:
    return float(np.mean(np.abs(estimate.residual) ** 2) / 2)


import_required("h5.formats", "Continuation").register_class(ContinuationResult)
