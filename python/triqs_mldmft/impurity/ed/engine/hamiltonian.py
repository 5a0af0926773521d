"""The Hamiltonian of an Anderson model as the kernels take it, and where its ground state lies."""

from typing import NamedTuple

import numpy as np

from ....util.arrays import Matrix, Real
from .atom import make_occupation_table
from .charges import add_charges, sum_charges
from .model import AndersonModel, CompressedRows, OneBodyTerms, Structure


class Hamiltonian(NamedTuple):
    """An operator as the kernels take it.

    Attributes
    ----------
    local_energies : (2**N,) array
        The diagonal part that acts on the impurity.
    site_energies : (n,) array
    local_terms : CompressedRows
        The off-diagonal part of the interaction.
    hopping_terms : OneBodyTerms
    hoppings : array
        The coefficient of each of `hopping_terms`.
    """

    local_energies: Real
    site_energies: Real
    local_terms: CompressedRows
    hopping_terms: OneBodyTerms
    hoppings: Matrix


def make_hamiltonian(model: AndersonModel, structure: Structure) -> Hamiltonian:
    """Return the Hamiltonian of `model`. It is complex if any parameter or operator is."""
    count = structure.flavour_count
    dtype = np.result_type(model.level, model.hoppings, structure.operators[1][2])
    one_body = np.zeros((count + len(model.energies),) * 2, dtype)
    one_body[:count, :count] = model.level
    one_body[:count, count:] = model.hoppings
    one_body[count:, :count] = model.hoppings.conj().T
    diagonal, (pointers, columns, values) = structure.interaction
    return Hamiltonian(
        model.strength * diagonal + make_occupation_table(count) @ model.level.diagonal().real,
        np.ascontiguousarray(model.energies, float),
        (pointers, columns, (model.strength * values).astype(dtype)),
        structure.hopping_terms,
        one_body[structure.hopping_indices],
    )


def list_seed_charges(hamiltonian: Hamiltonian, structure: Structure, window: float) -> list[int]:
    """Return the sectors of the low atomic states with the bath at zero temperature, lowest first.

    With Hund's coupling or attraction, competing ground states need not be neighbours.
    """
    energies = hamiltonian.local_energies
    margin = window + np.abs(hamiltonian.hoppings).max(initial=0)
    order = np.argsort(energies, kind="stable")
    states = order[energies[order] <= energies.min() + margin]
    bath_charge = sum_charges(
        structure.site_charges, (hamiltonian.site_energies < 0).astype(np.int64)
    )
    seeds = []
    for charge in dict.fromkeys(
        add_charges(structure.space.local_charges[states], bath_charge).tolist()
    ):
        while abs(double_spin := structure.compute_double_spin(charge)) > 1:
            charge = add_charges(
                charge, structure.spin_raising_terms[1], -1 if double_spin > 0 else 1
            )
        seeds.append(structure.get_representative(charge))
    return list(dict.fromkeys(seeds))
