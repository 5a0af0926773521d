"""Text tables: a density of states, or a function of Matsubara frequency in one of several layouts.

`text` parses the numbers, and `columns` holds the checks that all Matsubara layouts share. Each of
`plain`, `iqist`, `edmft` and `dcore` reads one layout.
"""

from collections.abc import Sequence

from . import dcore, edmft, iqist, plain
from .columns import MatsubaraTable
from .density_of_states import read_density_of_states
from .text import read_table

__all__ = ["MatsubaraTable", "read_density_of_states", "read_matsubara_table"]


def read_matsubara_table(
    path: str, columns: Sequence[int] | None = None, *, kind: str = "self_energy"
) -> MatsubaraTable:
    """Read every flavour of a function of Matsubara frequency from a text file.

    Parameters
    ----------
    path : str
    columns : sequence of int, optional
        The columns, counted from 1, of w_n, the real part, the imaginary part and up to two errors.
    kind : "self_energy" or "green"
        Selects the columns where the header names both functions.
    """
    table = read_table(path)
    if edmft.has_layout(table):
        return edmft.read_flavours(table, columns)
    if iqist.has_layout(table):
        return iqist.read_flavours(table, columns)
    if dcore.has_layout(table) and not columns:
        return dcore.read_flavours(table)
    return plain.read_flavours(table, columns, kind)
