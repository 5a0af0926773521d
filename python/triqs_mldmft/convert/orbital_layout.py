"""The assignment of the flavours of ``gf_struct`` to the spins and orbitals of a lattice."""

import re
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ..errors import InputError
from ..lattice import AnyLattice, MultiBand
from ..util.arrays import Integer, Matrix
from .operators import Hamiltonian

#: Differences between the spins below this fraction of the largest term are rounding errors.
_SPIN_SYMMETRY_THRESHOLD = 1e-10
DFT_TOOLS_REMEDY = (
    "LatticeSolver treats every band as correlated, on one site. For ligand bands, several sites "
    "or a double counting, use dft_tools with Solver."
)


class OrbitalLayout(NamedTuple):
    """The arguments of a `MultiBandProblem` that depend on the blocks, and the pairs of spins.

    Attributes
    ----------
    lattice : MultiBand or Lattice
        The user's, or one copy of it for each spin if `h_int` treats the spins differently.
    one_body : (n, n) array
    orbitals : {block: range}
    spin_pairs : (n_orbitals, 2) integer array or None
        The two flavours of each orbital; None if the user's lattice has spin-orbitals.
    """

    lattice: AnyLattice
    one_body: Matrix
    orbitals: dict[str, range]
    spin_pairs: Integer | None


def assign_orbitals(
    sizes: dict[str, int], lattice: AnyLattice, h_int: Hamiltonian
) -> OrbitalLayout:
    """Return the layout for blocks of these `sizes`, or raise `InputError`.

    Two blocks are the two spins. More blocks have names such as "up_0", "up_1", "down_0", and are
    in the order of the orbitals. One block has either the lattice's spin-orbitals, or all orbitals
    of one spin followed by those of the other.
    """
    flavour_count = sum(sizes.values())
    orbital_count = lattice.orbital_count if isinstance(lattice, MultiBand) else flavour_count // 2
    one_body = block_diag(
        *(h_int.one_body.get(name, np.zeros((n, n))) for name, n in sizes.items())
    )
    if len(sizes) == 1 and flavour_count == orbital_count:
        return OrbitalLayout(lattice, one_body, dict.fromkeys(sizes, range(flavour_count)), None)
    if flavour_count != 2 * orbital_count:
        raise InputError(
            f"gf_struct has {flavour_count} spin-orbitals, and the lattice has {orbital_count} "
            f"bands: use [('up', {orbital_count}), ('down', {orbital_count})]. {DFT_TOOLS_REMEDY}"
        )

    # Index a + n s is orbital a with spin s.
    ranges = index_blocks(sizes, orbital_count)
    flavours = np.argsort([index for name in sizes for index in ranges[name]])
    one_body = one_body[np.ix_(flavours, flavours)]
    interaction = h_int.interaction[np.ix_(*[flavours] * 4)]
    interaction = interaction - interaction.transpose(0, 1, 3, 2)
    pairs = flavours.reshape(2, -1).T
    if len(sizes) == 1:
        _check_spin_order(interaction)
    orbitals = {
        name: range(r.start % orbital_count, r.start % orbital_count + len(r))
        for name, r in ranges.items()
    }
    has_equal_blocks = 2 * len(set(orbitals.values())) == len(sizes)
    if has_equal_blocks and _is_spin_symmetric(one_body) and _is_spin_symmetric(interaction):
        return OrbitalLayout(lattice, one_body[:orbital_count, :orbital_count], orbitals, pairs)
    if isinstance(lattice, MultiBand):
        lattice = MultiBand(lattice.displacements, np.kron(np.eye(2), lattice.hoppings))
    return OrbitalLayout(lattice, one_body, ranges, pairs)


def index_blocks(sizes: dict[str, int], orbital_count: int) -> dict[str, range]:
    """Return the indices of each block, among the orbitals of one spin and then of the other."""
    if len(sizes) == 1:
        return dict.fromkeys(sizes, range(2 * orbital_count))
    spins = {name: name if len(sizes) == 2 else re.sub(r"[_-]?\d+$", "", name) for name in sizes}
    labels = list(dict.fromkeys(spins.values()))
    for label in labels:
        names = [name for name in sizes if spins[name] == label and name != label]
        suffixes = [int(name.removeprefix(label).lstrip("_-")) for name in names]
        if suffixes != sorted(suffixes):
            raise InputError(
                f"The blocks {names} are not in the order of their numbers, so their orbitals are "
                "ambiguous. List them in gf_struct in the order of the lattice's orbitals."
            )
    starts = {label: index * orbital_count for index, label in enumerate(labels)}
    ranges = {}
    for name, size in sizes.items():
        ranges[name] = range(starts[spins[name]], starts[spins[name]] + size)
        starts[spins[name]] += size
    if list(starts.values()) != [orbital_count, 2 * orbital_count]:
        raise InputError(
            f"gf_struct = {list(sizes.items())} does not show the spin of each block. Use "
            f"[('up', {orbital_count}), ('down', {orbital_count})], or names such as 'up_0', "
            f"'up_1', 'down_0', 'down_1' with {orbital_count} orbitals for each spin."
        )
    return ranges


def _is_spin_symmetric(tensor: Matrix) -> bool:
    swapped = np.roll(tensor, len(tensor) // 2, axis=tuple(range(tensor.ndim)))
    return bool(np.abs(swapped - tensor).max() <= _SPIN_SYMMETRY_THRESHOLD * np.abs(tensor).max())


def _check_spin_order(interaction: Matrix) -> None:
    """Refuse one block whose spins alternate, which the antisymmetric `interaction` shows."""
    couplings = np.abs(np.einsum("abab->ab", interaction))
    size = len(couplings) // 2
    if couplings.diagonal(1)[::2].sum() > (1 + 1e-6) * couplings.diagonal(size).sum():
        raise InputError(
            f"In a single block, indices a and a + {size} must be the two spins of orbital a, and "
            "h_int suggests that the spins alternate. Renumber them, or use a block for each spin."
        )
