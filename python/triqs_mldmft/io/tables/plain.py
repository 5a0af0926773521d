"""Plain tables: w_n, then one function with its errors, or several whose columns are named."""

import logging
import re
from collections.abc import Iterable, Sequence

from ...errors import InputError
from .columns import (
    COLUMNS_ADVICE,
    Element,
    MatsubaraTable,
    read_matrix_function,
    read_scalar_function,
)
from .text import Table

logger = logging.getLogger(__name__)

_ERROR_NAME = re.compile(
    r"err|std|dev|uncert|noise|^(?:sd|sem|\N{GREEK SMALL LETTER SIGMA})$|"
    r"^(?:d|delta|\N{GREEK SMALL LETTER DELTA})[_ ]?(?:re|im|s|g|\N{GREEK SMALL LETTER SIGMA})",
    re.IGNORECASE,
)
#: "Re", "real", "Im" or "imag", before or after the name of a function.
_PART_NAME = re.compile(r"^(re|im)(?:al|ag)?|[_. (](re|im)(?:al|ag)?(?:\b|_)", re.IGNORECASE)
#: The name of a column that is neither the real nor the imaginary part itself.
_DERIVED_NAME = re.compile(r"^(?:[-|]|abs|mod|arg|phase|z$)|_(?:abs|arg|phase)$", re.IGNORECASE)
#: The start of a function's name for each kind. A name that is only a spin fits both.
_FUNCTION_NAMES = {
    "self_energy": re.compile(r"s|\N{GREEK SMALL LETTER SIGMA}|up|dn|down|\d", re.IGNORECASE),
    "green": re.compile(r"g(?!_?0(?!\d))|up|dn|down|\d", re.IGNORECASE),
}
#: The suffix that our own tables give a matrix element, as in "Sigma[up:0,1]".
_ELEMENT_SUFFIX = re.compile(r"\[(.*):(\d{1,3}),(\d{1,3})\]$")


def read_flavours(table: Table, columns: Sequence[int] | None, kind: str) -> MatsubaraTable:
    """Read a plain table. The parameters are those of `read_matsubara_table`."""
    if columns:
        indices = table.convert_column_numbers(columns)
        return read_scalar_function(table, indices, errors_are_declared=True)
    if len(pairs := _find_complex_columns(table.names)) > 1:
        return _read_named_functions(table, pairs, kind)
    names = table.names
    is_misordered = any(pair != (1, 2) for pair in pairs.values())
    if is_misordered or any(map(_DERIVED_NAME.search, names[1:3])):
        raise _make_names_error(table)
    if not any(_split_part(name)[0] or _ERROR_NAME.search(name) for name in names):
        if not 3 <= table.column_count <= 5:
            raise InputError(
                f"{table.path} has {table.column_count} columns and no names for them: "
                f"{COLUMNS_ADVICE}, or name them, as in '# w_n Re_Sigma_up Im_Sigma_up ...'."
            )
        return read_scalar_function(table, range(table.column_count), errors_are_declared=False)

    if (
        len(names) < 3
        or _split_part(names[1])[0] == "im"
        or _split_part(names[2])[0] == "re"
        or any(map(_ERROR_NAME.search, names[:3]))
    ):
        raise _make_names_error(table)
    indices = [0, 1, 2, *(i for i in range(3, len(names)) if _ERROR_NAME.search(names[i]))]
    function = read_scalar_function(table, indices, errors_are_declared=True)
    _warn_of_unused_columns(table, indices)
    return function


def _make_names_error(table: Table) -> InputError:
    return InputError(f"The columns of {table.path} are {table.names!s:.200}: {COLUMNS_ADVICE}.")


def _split_part(name: str) -> tuple[str, str]:
    """Return "re", "im" or "" for a column's name, and the name of its function."""
    match = _PART_NAME.search(name)
    if match is None or _ERROR_NAME.search(name):
        return "", name
    function = f"{name[: match.start()]}_{name[match.end() :]}".strip("_. ")
    return (match[1] or match[2]).lower(), function.strip("()")


def _find_complex_columns(names: list[str]) -> dict[str, tuple[int, int]]:
    """Return the columns of the real and imaginary part of each function that has both."""
    indices = {_split_part(name): index for index, name in enumerate(names) if index}
    return {
        function: (index, indices["im", function])
        for (part, function), index in indices.items()
        if part == "re" and ("im", function) in indices
    }


def _read_named_functions(
    table: Table, pairs: dict[str, tuple[int, int]], kind: str
) -> MatsubaraTable:
    selected = {name: pair for name, pair in pairs.items() if _FUNCTION_NAMES[kind].match(name)}
    if not selected:
        raise InputError(
            f"{table.path} has the functions {list(pairs)!s:.200}, and none is named like a "
            f"function of kind {kind!r}: {COLUMNS_ADVICE}."
        )
    used = [0, *(index for pair in selected.values() for index in pair)]
    if len(selected) == 1:
        function = read_scalar_function(table, used, errors_are_declared=True)
    else:
        elements = {_parse_element(name): pair for name, pair in selected.items()}
        function = read_matrix_function(table, elements)
    _warn_of_unused_columns(table, used)
    return function


def _parse_element(function: str) -> Element:
    if match := _ELEMENT_SUFFIX.search(function):
        return match[1], int(match[2]), int(match[3])
    return function, 0, 0


def _warn_of_unused_columns(table: Table, used: Iterable[int]) -> None:
    if unused := sorted(set(range(table.column_count)).difference(used)):
        descriptions = ", ".join(map(table.describe_column, unused))
        logger.warning("%s: not used: %s. --columns selects others.", table.path, descriptions)
