"""Fock states of an impurity and its bath, in symmetry sectors that are built on demand.

Mode a < N is flavour a of the impurity, and mode N + k is bath site k. A sector is ordered by the
impurity's state first, so each of its 2**N local states has one contiguous run of bath states.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ....util.arrays import Integer
from .charges import add_charges, tabulate_charges


class Sector(NamedTuple):
    """The states with one charge.

    Attributes
    ----------
    starts : (2**N + 1,) array
        Local state i has the rows from ``starts[i]`` to ``starts[i + 1]``.
    bath_starts : (2**N,) array
        The index in ``BathTable.states`` of the first bath state of each run.
    """

    starts: Integer
    bath_starts: Integer


class BathTable(NamedTuple):
    """All bath `states` sorted by charge, and the `ranks` of the states within their charge."""

    states: Integer
    ranks: Integer


class FockSpace:
    """The states of flavours with (N,) `flavour_charges` and sites with (n,) `site_charges`."""

    def __init__(self, flavour_charges: Integer, site_charges: Integer) -> None:
        self.local_charges = tabulate_charges(flavour_charges)
        charges = tabulate_charges(site_charges)
        states = np.argsort(charges, kind="stable")
        self._bath_charges, self._bath_starts, self._bath_counts = np.unique(
            charges[states], return_index=True, return_counts=True
        )
        ranks = np.empty_like(states)
        ranks[states] = np.arange(len(states)) - np.repeat(self._bath_starts, self._bath_counts)
        self.bath_table = BathTable(states, ranks)
        self._sectors: dict[int, Sector] = {}

    def get_sector(self, charge: int) -> Sector:
        """Return the sector with this `charge`, which may be empty."""
        if charge not in self._sectors:
            remainders = add_charges(charge, self.local_charges, -1)
            indices = np.searchsorted(self._bath_charges[:-1], remainders)
            counts = self._bath_counts[indices] * (self._bath_charges[indices] == remainders)
            starts = np.concatenate([[0], np.cumsum(counts)])
            self._sectors[charge] = Sector(starts, self._bath_starts[indices])
        return self._sectors[charge]

    def get_dimension(self, charge: int) -> int:
        """Return the number of states with this `charge`."""
        return int(self.get_sector(charge).starts[-1])

    def list_charges(self) -> list[int]:
        """Return the charges of all sectors that are not empty."""
        local_charges = np.unique(self.local_charges)[:, None]
        return np.unique(add_charges(local_charges, self._bath_charges)).tolist()

    def get_first_state(self, charge: int) -> tuple[int, int]:
        """Return the local state and the bath state of the first row of a sector."""
        sector = self.get_sector(charge)
        local_state = int(np.searchsorted(sector.starts, 0, "right")) - 1
        return local_state, int(self.bath_table.states[sector.bath_starts[local_state]])


@lru_cache(maxsize=64)
def get_fock_space(flavour_charges: tuple[int, ...], site_charges: tuple[int, ...]) -> FockSpace:
    """Return the cached `FockSpace` for these charges."""
    return FockSpace(np.array(flavour_charges, np.int64), np.array(site_charges, np.int64))
