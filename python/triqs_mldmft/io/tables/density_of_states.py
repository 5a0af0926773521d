"""A density of states from a text table."""

import logging
from collections.abc import Sequence

import numpy as np

from ...errors import InputError
from ...util.arrays import Real
from .text import Table, read_table

logger = logging.getLogger(__name__)

#: A first row that is this many times further from the second than any other step is a header.
_MAX_FIRST_STEP_RATIO = 5


def read_density_of_states(path: str, columns: Sequence[int] | None = None) -> tuple[Real, Real]:
    """Return the (n,) energies and the (n,) density of states of a text file.

    Parameters
    ----------
    path : str
    columns : (int, int), optional
        The columns of the energy and of the density, counted from 1. Required if there are more.
    """
    table = read_table(path)
    if not columns and table.column_count != 2:
        raise InputError(
            f"{path} has {table.column_count} columns: select the energy and the density, as in "
            "--dos-columns 1 2."
        )
    energy_column, density_column = table.convert_column_numbers(columns or (1, 2))
    if _starts_with_row_count(table, energy_column):
        logger.warning(
            "%s, line %d: skipped, because it holds the number of rows. The energies are not "
            "shifted by any Fermi energy in it.",
            path,
            table.line_numbers[0],
        )
        table = table.select_rows(slice(1, None))
    energies = table.get_column(energy_column)
    densities = table.get_column(density_column)
    if not columns and not _is_monotonic(energies) and _is_monotonic(densities):
        raise InputError(
            f"{path} seems to have the energy in its second column: pass --dos-columns 2 1."
        )
    for row, others in (0, energies[1:]), (-1, energies[:-1]):
        if len(others) > 2 and _is_monotonic(others) and not _is_monotonic(energies):
            raise InputError(
                f"{path}, line {table.line_numbers[row]}: the energy {energies[row]:g} breaks the "
                "order of all other rows. Start the line with # if it is not data."
            )
    steps = np.abs(np.diff(energies))
    is_isolated = len(steps) > 3 and steps[0] > _MAX_FIRST_STEP_RATIO * steps[1:].max()
    if is_isolated and densities[0] and _is_monotonic(energies):
        raise InputError(
            f"{path}, line {table.line_numbers[0]}: the energy {energies[0]:g} is far outside the "
            "grid of all other rows. Start the line with # if it is not data, or add rows between."
        )
    return energies, densities


def _starts_with_row_count(table: Table, energy_column: int) -> bool:
    """Return whether the first row holds the number of rows below it, and is off their grid."""
    energies = table.values[:, energy_column]
    if len(energies) < 4 or len(energies) - 1 not in table.values[0]:
        return False
    first_step, second_step = np.diff(energies[:3])
    return not 0.5 * second_step**2 < first_step * second_step < 2 * second_step**2


def _is_monotonic(values: Real) -> bool:
    steps = np.diff(values)
    return bool((steps > 0).all() or (steps < 0).all())
