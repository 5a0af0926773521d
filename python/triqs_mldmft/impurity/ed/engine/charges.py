"""Conserved particle numbers and parities, packed into one integer for each Fock state.

The low bits of a charge hold the parities. The others hold a linear hash of the conserved numbers,
so charges add. A hash collision would only merge two sectors, which is harmless.
"""

from typing import Any

import numpy as np

from ....util.arrays import Integer, Matrix
from .atom import make_occupation_table

_PARITY_BITS = 12
_PARITY_MASK = (1 << _PARITY_BITS) - 1
_HASH_MULTIPLIERS = np.random.default_rng(0).integers(2**39, 2**40, _PARITY_BITS)


def add_charges(first: Any, second: Any, sign: int = 1) -> Any:
    """Return `first` + `sign` `second`, for integers or integer arrays."""
    numbers = (first & ~_PARITY_MASK) + sign * (second & ~_PARITY_MASK)
    return numbers | (first ^ second) & _PARITY_MASK


def sum_charges(charges: Integer, counts: Integer) -> Integer:
    """Return the (...) total charges of (N,) `counts` of particles with (..., N) `charges`."""
    parities = np.bitwise_xor.reduce((charges & _PARITY_MASK) * (counts & 1), axis=-1)
    return (charges & ~_PARITY_MASK) @ counts | parities


def tabulate_charges(mode_charges: Integer) -> Integer:
    """Return the charges of all 2**n Fock states of modes with (n,) `mode_charges`."""
    table = np.zeros(1, np.int64)
    for charge in mode_charges.tolist():
        table = np.concatenate([table, add_charges(table, charge)])
    return table


def list_interaction_transfers(tensor: Matrix) -> Integer:
    """Return the (n, N) changes of the occupation numbers that an (N, N, N, N) `tensor` makes."""
    a, b, c, d = np.eye(len(tensor), dtype=np.int64)[np.argwhere(tensor).T]
    return a + b - c - d


def find_flavour_charges(transfers: Integer) -> Integer:
    """Return the (N,) charges of the flavours that all (n, N) `transfers` conserve."""
    flavour_count = transfers.shape[1]
    transfers = np.unique(transfers, axis=0)
    numbers = np.eye(flavour_count, dtype=np.int64)
    for transfer in transfers:  # Integer Gaussian elimination
        changes = numbers @ transfer
        if changes.any():
            pivot = np.flatnonzero(changes)[np.argmin(np.abs(changes[changes != 0]))]
            numbers = changes[pivot] * numbers - np.outer(changes, numbers[pivot])
            numbers = np.delete(numbers, pivot, axis=0)
            numbers //= np.gcd.reduce(numbers, axis=1)[:, None]
    masks = make_occupation_table(flavour_count)
    conserved = np.flatnonzero(~(masks @ transfers.T % 2).any(axis=1))[1:]
    # One mask for each leading bit is a basis over GF(2).
    parities = masks[conserved[np.unique(np.frexp(conserved)[1], return_index=True)[1]]]
    hashes = _HASH_MULTIPLIERS[: len(numbers)] @ numbers
    return hashes << _PARITY_BITS | (1 << np.arange(len(parities))) @ parities
