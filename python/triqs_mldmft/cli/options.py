"""The lattice that a command's options describe, and the range of numeric options."""

from argparse import Namespace

import numpy as np

from ..convert.lattices import convert_one_band_lattice
from ..errors import InputError
from ..io.tables import read_density_of_states
from ..io.wannier90 import read_wannier90
from ..lattice import AnyLattice, Bethe, Cubic, DensityOfStates, Lattice, Square

#: The largest magnitude of an energy in any unit. Its powers must not overflow.
MAX_MAGNITUDE = 1e20
#: For each option, the kinds of lattice that take it.
_LATTICE_KINDS = {
    "half_bandwidth": ("bethe",),
    "t": ("square", "cubic"),
    "t_prime": ("square", "cubic"),
    "dos_columns": ("dos",),
}


def _format_option(name: str) -> str:
    return f"-{name}" if len(name) == 1 else "--" + name.replace("_", "-")


def check_magnitudes(arguments: Namespace, *names: str) -> None:
    """Raise `InputError` if a value of the options `names` is NaN or exceeds `MAX_MAGNITUDE`."""
    for name in names:
        for value in np.ravel(getattr(arguments, name) or 0):
            if not abs(value) <= MAX_MAGNITUDE:
                raise InputError(
                    f"{_format_option(name)} must be between {-MAX_MAGNITUDE:g} and "
                    f"{MAX_MAGNITUDE:g}, got {value:g}."
                )


def make_lattices(arguments: Namespace) -> list[AnyLattice]:
    """Return one lattice for each value of t', or none if the options name no lattice."""
    kind = arguments.lattice or next(
        (name for name in ("dos", "wannier90") if getattr(arguments, name)), None
    )
    for name, kinds in _LATTICE_KINDS.items():
        if getattr(arguments, name) is not None and kind not in kinds:
            raise InputError(
                f"{_format_option(name)} is for a {' or '.join(kinds)} lattice: omit it, or choose "
                "such a lattice."
            )
    check_magnitudes(arguments, "half_bandwidth", "t", "t_prime")
    if kind is None:
        return []
    if kind == "bethe":
        return [Bethe(1.0 if arguments.half_bandwidth is None else arguments.half_bandwidth)]
    if kind == "dos":
        return [DensityOfStates(*read_density_of_states(arguments.dos, arguments.dos_columns))]
    if kind == "wannier90":
        return [read_wannier90(arguments.wannier90)]
    t = 1.0 if arguments.t is None else arguments.t
    lattice_class = Square if kind == "square" else Cubic
    return [lattice_class(t, t_prime) for t_prime in np.ravel(arguments.t_prime or 0.0).tolist()]


def make_one_band_lattices(arguments: Namespace) -> list[Lattice]:
    """Return the result of `make_lattices`, and refuse a lattice with several bands."""
    return [convert_one_band_lattice(lattice) for lattice in make_lattices(arguments)]


def make_optional_lattice(arguments: Namespace) -> AnyLattice | None:
    """Return the lattice that replaces an archive's own, or None. It requires --mu."""
    check_magnitudes(arguments, "mu")
    lattice = next(iter(make_lattices(arguments)), None)
    if lattice is not None and arguments.mu is None:
        raise InputError("A(w) on this lattice requires the chemical potential: pass --mu.")
    return lattice


def check_mu_has_lattice(arguments: Namespace, lattice: AnyLattice | None) -> None:
    """Raise `InputError` if --mu is given, but neither the options nor the file have a lattice."""
    if arguments.mu is not None and lattice is None:
        raise InputError("--mu requires a lattice, and the file has none: pass one, or omit --mu.")
