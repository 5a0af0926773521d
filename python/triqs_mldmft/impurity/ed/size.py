"""The size of a diagonalisation, known before anything large is allocated.

It is counted in float32 elements of the occupied eigenvectors. One core processes about 2.5e6 of
them in a second, and the peak memory is about 20 bytes for each (tests/benchmarks/ed/engine.py).
"""

import numpy as np

from ...errors import UnsupportedError
from .engine.hamiltonian import list_seed_charges, make_hamiltonian
from .engine.model import AndersonModel, get_structure

MAX_FLAVOURS = 10
#: The most spin-orbitals of impurity and bath together.
MAX_SPIN_ORBITALS = 24
#: The largest diagonalisation that can be asked for.
MAX_ELEMENTS = 4e8
#: The largest that an adaptive bath grows to, and the most that all of one solve have together.
ADAPTIVE_MAX_ELEMENTS = 5e7
ADAPTIVE_TOTAL_ELEMENTS = 8e7
#: The largest that `ED()` runs where no smaller model would answer.
MAX_UNREQUESTED_ELEMENTS = 1.5e8
BYTES_PER_ELEMENT = 20
MAX_GIGABYTES = MAX_ELEMENTS * BYTES_PER_ELEMENT / 1e9
#: The largest bath and model of one orbital or matrix-valued bath that grows by itself.
ADAPTIVE_MAX_LEVEL = 9
ADAPTIVE_MAX_SPIN_ORBITALS = 22
#: Progress is logged from this size on, which takes about 2 s.
LOGGED_ELEMENTS = 5e6
#: One more site for both spins of an orbital multiplies the size by about this.
GROWTH_FACTOR = 5.0

_ENERGY_BIN_COUNT = 64


def check_hilbert_space(flavour_count: int, site_count: int) -> None:
    """Refuse a model whose Fock space is too large, given the bath sites of all flavours."""
    if flavour_count > MAX_FLAVOURS:
        raise UnsupportedError(
            f"ED takes at most {MAX_FLAVOURS} spin-orbitals, and gf_struct has {flavour_count}."
        )
    mode_count = flavour_count + site_count
    if mode_count > MAX_SPIN_ORBITALS:
        raise UnsupportedError(
            f"ED of {flavour_count} spin-orbitals with {site_count} bath sites in all has "
            f"2^{mode_count} states, and the limit is 2^{MAX_SPIN_ORBITALS}. Use n_bath <= "
            f"{MAX_SPIN_ORBITALS // flavour_count - 1}, or leave n_bath out."
        )


def count_affordable_orders(base_count: float, channel_count: int, mode_count: int) -> int:
    """Return how many sites each channel can gain in turn, from a model of this size."""
    budget = ADAPTIVE_TOTAL_ELEMENTS / (channel_count * base_count)
    by_work = int(np.log(max(budget, 1)) / np.log(GROWTH_FACTOR))
    return min(by_work, (MAX_SPIN_ORBITALS - mode_count) // 2)


def estimate_element_count(model: AndersonModel, beta: float, precision: float) -> float:
    """Return the size of `model` in single precision, to within a factor of about 10.

    The states are counted without hybridisation, and the dimension is that of their sectors.
    """
    structure = get_structure(model)
    hamiltonian = make_hamiltonian(model, structure)
    bin_width = -np.log(precision) / beta / _ENERGY_BIN_COUNT
    excitations = hamiltonian.local_energies - hamiltonian.local_energies.min()
    histogram = np.bincount(
        np.minimum(excitations / bin_width, _ENERGY_BIN_COUNT).astype(int),
        minlength=_ENERGY_BIN_COUNT + 1,
    )
    histogram = histogram[:_ENERGY_BIN_COUNT].astype(float)
    for step in np.rint(np.minimum(np.abs(model.energies) / bin_width, _ENERGY_BIN_COUNT)).astype(
        int
    ):
        histogram[step:] = histogram[step:] + histogram[: _ENERGY_BIN_COUNT - step]
    seeds = list_seed_charges(hamiltonian, structure, np.pi / beta)
    dimension = max(map(structure.space.get_dimension, seeds))
    state_count = min(histogram.sum(), 2.0 ** (structure.flavour_count + len(model.energies)))
    return float(
        state_count * dimension * (hamiltonian.hoppings.itemsize // 8) / len(structure.permutations)
    )
