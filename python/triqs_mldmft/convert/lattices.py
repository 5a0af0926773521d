"""Conversion of a user's lattice, in any accepted form, to a `Lattice`."""

from functools import lru_cache
from typing import Any

import numpy as np

from ..errors import InputError, UnsupportedError
from ..lattice import (
    AnyLattice,
    DensityOfStates,
    FunctionLattice,
    Lattice,
    MultiBand,
    make_tight_binding,
)
from .orbital_layout import DFT_TOOLS_REMEDY

_ACCEPTED_FORMS = (
    "Bethe(), Square(), Cubic(), a density of states (energies, values), a TBLattice, "
    "read_wannier90(path) or a function of complex z"
)
#: Orbitals whose coordinates differ by less than this are on one site.
_SAME_SITE_DISTANCE = 0.05


def convert_one_band_lattice(lattice: Any) -> Lattice:
    """Return the result of `convert_lattice`, and refuse a lattice with several bands."""
    converted = convert_lattice(lattice)
    if isinstance(converted, MultiBand):
        raise UnsupportedError(
            f"The lattice must have one band, got {converted.orbital_count} orbitals per cell. "
            "LatticeSolver takes several."
        )
    return converted


def convert_lattice(lattice: Any) -> AnyLattice:
    """Return the `Lattice` or `MultiBand` for a ``lattice=`` argument.

    Parameters
    ----------
    lattice
        A built-in lattice; a density of states as a pair ``(energies, values)``, an (n, 2) array or
        a TRIQS ``DOS``; a TRIQS ``TBLattice`` or ``TightBinding``; or a function from an
        array of complex z to sum_k 1 / (z - eps_k).
    """
    if isinstance(lattice, AnyLattice):
        return lattice
    if isinstance(lattice, type):
        name = lattice.__name__
        raise InputError(f"lattice must be an instance such as {name}(...), got the class {name}.")
    if hasattr(lattice, "mesh"):
        raise InputError(
            f"A Green's function on a mesh does not determine the lattice. Give {_ACCEPTED_FORMS}."
        )
    tight_binding = getattr(lattice, "tb", lattice)
    if hasattr(tight_binding, "displ_vec"):
        return _convert_tight_binding(tight_binding)
    if hasattr(lattice, "eps") and hasattr(lattice, "rho"):
        return DensityOfStates(lattice.eps, lattice.rho)
    if callable(lattice):
        return FunctionLattice(lattice)
    if isinstance(lattice, np.ndarray) and lattice.ndim == 2 and lattice.shape[1] == 2:
        return DensityOfStates(*lattice.T)
    if isinstance(lattice, tuple | list | np.ndarray) and len(lattice) == 2:
        return DensityOfStates(*lattice)
    raise InputError(f"lattice must be {_ACCEPTED_FORMS}; got {lattice!r:.60}.")


def check_single_site(lattice: Any) -> None:
    """Refuse a TRIQS tight-binding model whose orbitals have different positions."""
    bravais_lattice = getattr(getattr(lattice, "tb", lattice), "lattice", None)
    positions = np.array(getattr(bravais_lattice, "orbital_positions", [(0, 0, 0)]))
    if np.ptp(positions, axis=0).max() > _SAME_SITE_DISTANCE:
        raise UnsupportedError(
            f"The lattice has orbitals at different positions, {positions.tolist()}. "
            f"{DFT_TOOLS_REMEDY}"
        )


def _convert_tight_binding(tight_binding: Any) -> AnyLattice:
    matrices = np.array(tight_binding.overlap_mat_vec, complex)
    displacements = tuple(map(tuple, tight_binding.displ_vec))
    return _make_cached_lattice(displacements, matrices.tobytes(), matrices.shape)


@lru_cache(maxsize=16)
def _make_cached_lattice(displacements: tuple, hopping_bytes: bytes, shape: tuple) -> AnyLattice:
    """Cached, so that a parameter sweep on one TRIQS lattice sums the k grid once."""
    hoppings = np.frombuffer(hopping_bytes, complex).reshape(shape)
    return make_tight_binding(np.array(displacements), hoppings)
