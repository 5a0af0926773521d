"""DCore's sigma.dat, as ``dcore.tools.save_Sigma_iw_sh_txt`` writes it.

The header names one column a line, as in ``# [2] Re(Sigma_{shell=0, spin=up, 0, 1})``. All elements
of all blocks of all shells stand side by side, at frequencies of both signs.
"""

import re

from ...errors import InputError
from .columns import COLUMNS_ADVICE, MatsubaraTable, read_matrix_function
from .text import Table

_COLUMN_NAME = re.compile(
    r"(?P<part>Re|Im)\(\w+_\{\w+=(?P<shell>\d+), *(?:spin=)?(?P<spin>\w+), *"
    r"(?P<row>\d{1,3}), *(?P<column>\d{1,3})\}\)"
)


def has_layout(table: Table) -> bool:
    """Return whether the header names every column after the first as DCore does."""
    return len(table.names) > 2 and all(map(_COLUMN_NAME.fullmatch, table.names[1:]))


def read_flavours(table: Table) -> MatsubaraTable:
    """Return the blocks, named by spin, or like "shell0_up" if there are several shells."""
    matches = [match for name in table.names[1:] if (match := _COLUMN_NAME.fullmatch(name))]
    has_several_shells = len({match["shell"] for match in matches}) > 1
    indices = {}
    for index, match in enumerate(matches, 1):
        block = f"shell{match['shell']}_{match['spin']}" if has_several_shells else match["spin"]
        indices[match["part"], (block, int(match["row"]), int(match["column"]))] = index
    elements = list(dict.fromkeys(element for _, element in indices))
    if not len(matches) == len(indices) == 2 * len(elements):
        raise InputError(
            f"{table.path}: the header does not name one real and one imaginary part for each "
            f"element; {COLUMNS_ADVICE}."
        )
    columns = {element: (indices["Re", element], indices["Im", element]) for element in elements}
    return read_matrix_function(table, columns)
