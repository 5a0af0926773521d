"""A lattice as a kind and an array of numbers, for archives and databases.

The strings in this module are keys of the file formats, and must not change.
"""

import numpy as np

from ..errors import InputError
from ..lattice import AnyLattice, Bethe, Cubic, DensityOfStates, MultiBand, Square, TightBinding
from ..util.arrays import Real


def encode_lattice(lattice: AnyLattice) -> tuple[str, Real] | None:
    """Return the kind and the parameters of `lattice`, or None if it is a user's function."""
    if isinstance(lattice, Bethe):
        return "bethe", np.array([lattice.half_bandwidth], float)
    if isinstance(lattice, Square | Cubic):
        kind = "square" if isinstance(lattice, Square) else "cubic"
        return kind, np.array([lattice.t, lattice.t_prime], float)
    if isinstance(lattice, DensityOfStates):
        return "dos", np.r_[lattice.energies, lattice.values]
    if isinstance(lattice, TightBinding):
        table = np.c_[lattice.hoppings.real, lattice.hoppings.imag, lattice.displacements]
        return "tight_binding", np.r_[table.shape[1], table.ravel()]
    if isinstance(lattice, MultiBand):
        elements = lattice.hoppings.reshape(len(lattice.hoppings), -1)
        table = np.c_[elements.real, elements.imag, lattice.displacements]
        return "multi_band", np.r_[lattice.orbital_count, table.shape[1], table.ravel()]
    return None


def decode_lattice(kind: str, parameters: Real) -> AnyLattice:
    """Return the lattice for which `encode_lattice` gave `kind` and `parameters`."""
    match kind:
        case "bethe":
            return Bethe(*parameters.tolist())
        case "square":
            return Square(*parameters.tolist())
        case "cubic":
            return Cubic(*parameters.tolist())
        case "dos":
            return DensityOfStates(*parameters.reshape(2, -1))
        case "tight_binding":
            table = parameters[1:].reshape(-1, int(parameters[0]))
            return TightBinding(table[:, 2:].astype(int), table[:, 0] + 1j * table[:, 1])
        case "multi_band":
            size = int(parameters[0])
            table = parameters[2:].reshape(-1, int(parameters[1]))
            real, imaginary, displacements = np.split(table, [size**2, 2 * size**2], axis=1)
            return MultiBand(
                displacements.astype(int), (real + 1j * imaginary).reshape(-1, size, size)
            )
    raise InputError(f"The file holds a lattice of unknown kind {kind!r}: upgrade triqs_mldmft.")
