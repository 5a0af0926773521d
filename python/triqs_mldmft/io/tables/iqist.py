"""iQIST's solver.sgm.dat and solver.grn.dat, as ``ctqmc_dump.f90`` writes them.

Flavours follow each other, and a row is: flavour index, w_n, real part, imaginary part, and two
more numbers. Current versions write the errors of the two parts there, or zeros. Earlier versions
index bands, and write the real and imaginary part for spin down.
"""

from collections.abc import Sequence

import numpy as np

from ...errors import InputError
from .columns import COLUMNS_ADVICE, MatsubaraTable, combine_flavours, read_scalar_function
from .text import Table


def has_layout(table: Table) -> bool:
    """Return whether the first column is an integer that is constant over consecutive rows."""
    indices = table.values[:, 0]
    is_integer = np.isfinite(indices).all() and (indices == indices.round()).all()
    return bool(table.column_count > 3 and is_integer and indices[0] == indices[1])


def read_flavours(table: Table, columns: Sequence[int] | None) -> MatsubaraTable:
    """Return each flavour as a block named by its index; `columns` applies to each flavour."""
    if columns:
        indices_by_suffix = {"": table.convert_column_numbers(columns)}
    elif table.column_count == 6 and _has_spin_down_columns(table):
        indices_by_suffix = {"_up": [1, 2, 3], "_down": [1, 4, 5]}
    elif table.column_count <= 6:
        indices_by_suffix = {"": list(range(1, table.column_count))}
    else:
        raise InputError(
            f"{table.path} has an index and {table.column_count - 1} more columns, where iQIST "
            f"writes 5: {COLUMNS_ADVICE}."
        )
    flavour_indices = table.values[:, 0]
    flavours = {}
    for flavour in np.unique(flavour_indices):
        rows = table.select_rows(np.flatnonzero(flavour_indices == flavour))
        for suffix, indices in indices_by_suffix.items():
            function = read_scalar_function(rows, indices, errors_are_declared=True)
            flavours[f"{flavour:.0f}{suffix}"] = function
    return combine_flavours(table.path, flavours)


def _has_spin_down_columns(table: Table) -> bool:
    """A causal function has a negative imaginary part, and an error is never negative."""
    return bool((table.values[:, 5] < 0).any())
