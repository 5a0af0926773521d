"""TRIQS Green's functions and plain arrays, as the input of a continuation."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..continuation.matsubara_data import UNNAMED_BLOCK, MatsubaraData
from ..continuation.observation import MAX_FREQUENCIES
from ..convert import gf, measured
from ..convert.operators import Hamiltonian, parse_operator
from ..convert.structure import Structure
from ..cthyb.symmetry import label_equivalent_elements
from ..errors import InputError
from ..lattice import AnyLattice
from ..numerics.matsubara import compute_frequencies, infer_beta
from ..problem import ImpurityProblem, invert_matrices
from ..util.arrays import Blocks, Integer

#: The limit on beta, 1 / beta and the input's values. It admits any energy unit, joules included.
MAX_MAGNITUDE = 1e30


@dataclass(frozen=True, eq=False)
class Source(MatsubaraData):
    """The arrays of one impurity, with their origin.

    Attributes
    ----------
    scalar : bool
        Whether the function has no orbital indices.
    key : str
        The archive entry that it was read from.
    output_key : str
        The key from which other tools read its continuation; empty for the default.
    lattice, mu : optional
        Those of a `LatticeSolver`.
    rows : (n_iw,) array or None
        For plain arrays, the rows of the input that are used.
    """

    scalar: bool = False
    key: str = ""
    output_key: str = ""
    lattice: AnyLattice | None = None
    mu: float | None = None
    rows: Integer | None = None

    @property
    def block_sizes(self) -> dict[str, int]:
        """The number of orbitals in each block."""
        return {block: values.shape[1] for block, values in self.values.items()}


def is_green_function(value: Any) -> bool:
    """Return whether `value` is a ``Gf`` or a ``BlockGf``."""
    return isinstance(value, gf.triqs.Gf | gf.triqs.BlockGf)


def get_blocks(g: Any) -> dict[str, gf.Gf]:
    """Return the blocks of a ``BlockGf``, or a ``Gf`` as its own unnamed block."""
    return dict(iter(g)) if isinstance(g, gf.triqs.BlockGf) else {UNNAMED_BLOCK: g}


def is_filled(value: Any) -> bool:
    """Return whether `value` is a Green's function that is not zero everywhere."""
    return is_green_function(value) and any(g.data.any() for g in get_blocks(value).values())


def read_function(function: Any, name: str = "Sigma") -> Source:
    """Return the source whose `sigma` is a ``Gf`` or ``BlockGf`` on a Matsubara or DLR mesh.

    `name` identifies the function in error messages.
    """
    values = {}
    for block, part in get_blocks(function).items():
        _validate_function(part, name)
        if measured.is_dlr_mesh(part.mesh):
            values[block] = measured.transform_dlr_to_iw(part)
        elif isinstance(part.mesh, gf.triqs.MeshImFreq):
            values[block] = np.array(gf.get_positive_frequencies(part), complex)
        else:
            raise InputError(
                f"{name} is on a {type(part.mesh).__name__}: expected a MeshImFreq or a DLR mesh. "
                'G(tau) and G_l require kind="green".'
            )
        _validate_frequency_count(len(values[block]), name)
    _validate_values(part.mesh.beta, values, name)
    return Source(part.mesh.beta, values, scalar=not part.target_shape)


def read_green(function: Any, name: str = "G") -> Source:
    """Return the source of kind "green" for a G on a Matsubara, DLR, time or Legendre mesh."""
    parts = get_blocks(function)
    mesh = next(iter(parts.values())).mesh
    if not isinstance(mesh, gf.triqs.MeshImTime | gf.triqs.MeshLegendre):
        return convert_to_green(read_function(function, name))
    for part in parts.values():
        _validate_function(part, name)
    _validate_values(mesh.beta, {block: part.data for block, part in parts.items()}, name)
    green_error = None
    if isinstance(mesh, gf.triqs.MeshImTime):
        values = {block: measured.transform_tau_to_iw(part) for block, part in parts.items()}
    else:
        values = {block: measured.transform_legendre_to_iw(part) for block, part in parts.items()}
        green_error = {block: measured.estimate_legendre_error(g) for block, g in parts.items()}
    source = Source(mesh.beta, values, green_error=green_error, scalar=not part.target_shape)
    return convert_to_green(source)


def convert_to_green(source: Source) -> Source:
    """Return `source` with the function in its field `sigma` as a Green's function."""
    return replace(source, sigma={}, green=source.sigma, kind="green")


def _validate_function(g: gf.Gf, name: str) -> None:
    shape = g.target_shape
    if isinstance(g.mesh, gf.triqs.MeshReFreq):
        raise InputError(
            f"{name} is already on the real axis: pass the function of Matsubara frequencies."
        )
    if getattr(g.mesh, "statistic", "Fermion") != "Fermion":
        raise InputError(f"{name} is on a bosonic mesh: expected a fermionic function.")
    if len(shape) not in (0, 2) or shape[:1] != shape[1:]:
        raise InputError(
            f"{name} has the target shape {shape}: expected a scalar or a square matrix."
        )


def _validate_frequency_count(n_iw: int, name: str) -> None:
    if n_iw > MAX_FREQUENCIES:
        raise InputError(
            f"{name} has {n_iw} positive frequencies, and the limit is {MAX_FREQUENCIES}: keep the "
            "lowest ones."
        )


def _validate_values(beta: float, blocks: Blocks, name: str) -> None:
    if not 1 / MAX_MAGNITUDE <= beta <= MAX_MAGNITUDE:
        raise InputError(
            f"{name} has beta = {beta:.6g}, outside the range {1 / MAX_MAGNITUDE:g} to "
            f"{MAX_MAGNITUDE:g}: check the energy unit."
        )
    for values in blocks.values():
        if not np.isfinite(values).all():
            raise InputError(f"{name} contains NaN or infinity: check the run that produced it.")
        if (magnitude := np.abs(values).max()) > MAX_MAGNITUDE:
            raise InputError(
                f"{name} has a value of magnitude {magnitude:.3g}, and the limit is "
                f"{MAX_MAGNITUDE:g}: check the energy unit."
            )


def read_arrays(w_n: Any, sigma: Any) -> Source:
    """Return the source for plain arrays.

    Parameters
    ----------
    w_n : (n_rows,) array
        Matsubara frequencies in any order, of one or both signs.
    sigma : (n_rows,) or (n_rows, n, n) array, or a dict of them by block
    """
    w_n = np.asarray(w_n)
    w_n = w_n.imag if np.iscomplexobj(w_n) else w_n.astype(float)
    blocks = sigma if isinstance(sigma, Mapping) else {UNNAMED_BLOCK: sigma}
    blocks = {str(block): np.asarray(values, complex) for block, values in blocks.items()}
    if w_n.ndim != 1 or not (w_n > 0).any() or not blocks:
        raise InputError(
            f"w_n has shape {w_n.shape} and Sigma has {len(blocks)} blocks: expected a "
            "one-dimensional array with positive Matsubara frequencies, and at least one block."
        )
    rows = np.argsort(w_n)[np.count_nonzero(w_n <= 0) :]
    _validate_frequency_count(len(rows), "w_n")
    beta = infer_beta(w_n[rows])
    if not (
        w_n.all()
        and np.isfinite(w_n).all()
        and np.allclose(w_n[rows], compute_frequencies(beta, len(rows)), 2e-3, 0.02 / beta)
    ):
        raise InputError(
            f"The frequencies {np.sort(w_n[w_n >= 0])[:3].tolist()}, ... are not (2n + 1) pi / "
            "beta for n = 0, 1, 2, ...: pass every fermionic frequency from the lowest on, once."
        )
    matrices = {}
    for block, values in blocks.items():
        size = values.shape[-1] if values.ndim == 3 else 1
        if values.shape not in (w_n.shape, (len(w_n), size, size)):
            raise InputError(
                f"w_n has shape {w_n.shape} and Sigma {values.shape}: expected one complex value "
                "or square matrix for each frequency."
            )
        matrices[block] = values[rows].reshape(-1, size, size)
    _validate_values(beta, matrices, "Sigma")
    is_scalar = all(values.ndim == 1 for values in blocks.values())
    return Source(beta, matrices, scalar=is_scalar, rows=rows)


def extract_matching_blocks(source: Source, candidates: Iterable[Any]) -> Blocks | None:
    """Return the values of the first candidate that is a G with the blocks and mesh of `source`."""
    shapes = {block: values.shape for block, values in source.values.items()}
    for candidate in filter(is_green_function, candidates):
        try:
            other = read_function(candidate)
        except InputError:
            continue
        values = other.sigma
        if other.beta != source.beta or {b: v.shape for b, v in values.items()} != shapes:
            continue
        if all((np.einsum("waa->wa", v[:4]).imag < 0).all() for v in values.values()):
            return {block: values[block] for block in shapes}
    return None


def parse_hamiltonian(operator: Any, sizes: dict[str, int], name: str) -> Hamiltonian:
    """Return the arrays of a TRIQS `operator` on blocks of the given `sizes`."""
    return parse_operator(operator, Structure(1.0, sizes, 1, 2, 1, False), name)


def add_interaction(source: Source, h_int: Any) -> Source:
    """Return `source` with the arrays and the symmetries of `h_int` and G0, if both are known."""
    if h_int is None or source.weiss is None:
        return source
    try:
        hamiltonian = parse_hamiltonian(h_int, source.block_sizes, "h_int")
    except InputError:
        return source  # an archive's h_int may belong to another block structure
    if hamiltonian.unsupported:
        return source
    levels = {
        block: hamiltonian.one_body.get(block, np.zeros((size, size)))
        for block, size in source.block_sizes.items()
    }
    fields = {}
    for block, g0 in source.weiss.items():
        iw = 1j * compute_frequencies(source.beta, len(g0))[:, None, None]
        fields[block] = iw * np.eye(g0.shape[1]) - invert_matrices(g0) + levels[block]
    labels = label_equivalent_elements(
        ImpurityProblem(source.beta, fields, hamiltonian.interaction)
    )
    flavours = [(block, index) for block, matrix in levels.items() for index in range(len(matrix))]
    groups = defaultdict(list)
    for flavour, label in zip(flavours, np.diag(labels), strict=True):
        groups[label].append(flavour)
    return replace(
        source,
        interaction=hamiltonian.interaction,
        interaction_levels=np.concatenate([np.diag(matrix).real for matrix in levels.values()]),
        equivalent=list(groups.values()),
    )


def add_weiss_field(green: Source, candidates: Iterable[Any]) -> Source:
    """Return `green` with the first G0 that has its blocks, at the frequencies that both have."""
    for candidate in filter(is_filled, candidates):
        weiss = read_function(candidate, "G0")
        if (weiss.beta, weiss.block_sizes) == (green.beta, green.block_sizes):
            return _combine_green_and_weiss(green, weiss)
    return green


def _combine_green_and_weiss(green: Source, weiss: Source) -> Source:
    """Return `green` with the function `weiss` as its G0, at the frequencies that both have."""
    n_iw = min(map(len, [*green.values.values(), *weiss.values.values()]))
    return replace(
        green,
        green={block: green.values[block][:n_iw] for block in weiss.values},
        weiss={block: values[:n_iw] for block, values in weiss.values.items()},
    )


def solve_dyson_equation(weiss: Source, candidates: Iterable[Any], name: str) -> Source:
    """Return the source with Sigma = 1 / G0 - 1 / G.

    Parameters
    ----------
    weiss : Source
        G0, as `read_function` returns it.
    candidates : iterable
        The first of these that is a G(tau), G_l or G(iw) with the blocks of G0 is used.
    name : str
        It identifies their origin in the error message.
    """
    for green in map(read_green, filter(is_filled, candidates)):
        if (weiss.beta, weiss.block_sizes) == (green.beta, green.block_sizes):
            source = _combine_green_and_weiss(green, weiss)
            sigma: Blocks = {
                block: invert_matrices(weiss.values[block][: len(values)]) - invert_matrices(values)
                for block, values in source.values.items()
            }
            return replace(source, sigma=sigma, kind="self_energy")
    raise make_unsolved_error(name)


def make_unsolved_error(name: str) -> InputError:
    """Return the error for a solver or group `name` that has no measurement."""
    return InputError(
        f"{name} contains no measured Green's function: solve first, with measure_G_tau=True."
    )
