"""eDMFT's sig.inp, sig.out and Sig.out: w_n, then the real and imaginary part of each flavour.

sig.inp and sig.out both start with ``# s_oo= [...]`` and ``# Edc= [...]``: Sigma at infinity, and
the double counting. The columns of sig.inp are Sigma - s_oo, and those of sig.out are Sigma - Edc.
saverage.py can append a standard deviation for each of them. The solver's own Sig.out and Gf.out
hold the whole function, under a line of observables.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...errors import InputError
from ...util.arrays import Real
from .columns import MatsubaraTable, combine_flavours, read_scalar_function
from .text import Table

_CONSTANTS_LINE = re.compile(r"#\s*(s_oo|Edc|Vdc)\s*=([^#]*)")
#: Written by NumPy 2 around each element of a list.
_SCALAR_TYPE_NAME = "np.float64"
#: eDMFT defines s_oo as Re Sigma in the last row, so that they agree to its printed digits.
_ROUNDING_ERROR = 1e-6
#: s_oo and Edc count as equal if they differ by less than this fraction of max abs(Im Sigma).
_NEGLIGIBLE_FRACTION = 0.01
#: Otherwise the tail of a truncated file must be converged to this fraction of their difference.
_MAX_RELATIVE_UNCERTAINTY = 0.1


def has_layout(table: Table) -> bool:
    """Return whether the header has s_oo, or the observables of eDMFT's solver."""
    return "s_oo" in _find_constant_lines(table) or any("TrSigmaG=" in x for x in table.header)


def read_flavours(table: Table, columns: Sequence[int] | None) -> MatsubaraTable:
    """Return the whole Sigma of each flavour, as blocks "1", "2", ..., or of `columns` alone."""
    constants = {
        name: _parse_constants(table, line_number, text)
        for name, (line_number, text) in _find_constant_lines(table).items()
    }
    count = len(constants["s_oo"]) if "s_oo" in constants else (table.column_count - 1) // 2
    has_errors = table.column_count == 1 + 4 * count
    is_consistent = all(len(values) == count for values in constants.values())
    if not (count and is_consistent and (has_errors or table.column_count == 1 + 2 * count)):
        raise InputError(
            f"{table.path} has an eDMFT header for {count} flavours and {table.column_count} "
            "columns: expected w_n and two columns for each flavour, and s_oo and Edc of equal "
            "length."
        )
    if "s_oo" in constants:
        values = table.values.copy()
        double_counting = constants.get("Edc", constants.get("Vdc", constants["s_oo"]))
        values[:, 1 : 2 * count : 2] += _choose_offsets(table, constants["s_oo"], double_counting)
        table = replace(table, values=values)
    if columns:
        indices = table.convert_column_numbers(columns)
        return read_scalar_function(table, indices, errors_are_declared=True)
    flavours = {}
    for flavour in range(1, count + 1):
        indices = [0, 2 * flavour - 1, 2 * flavour]
        if has_errors:
            indices += [index + 2 * count for index in indices[1:]]
        flavours[str(flavour)] = read_scalar_function(table, indices, errors_are_declared=True)
    return combine_flavours(table.path, flavours)


def _find_constant_lines(table: Table) -> dict[str, tuple[int, str]]:
    """Return the line number and the text of each list in the header, by name."""
    matches = enumerate((_CONSTANTS_LINE.match(line.strip()) for line in table.header), 1)
    return {match[1]: (line_number, match[2]) for line_number, match in matches if match}


def _parse_constants(table: Table, line_number: int, text: str) -> Real:
    fields = re.findall(r"[^\s,()\[\]]+", text.replace(_SCALAR_TYPE_NAME, ""))
    try:
        return np.asarray_chkfinite(fields, float)
    except ValueError as error:
        raise InputError(
            f"{table.path}, line {line_number}: expected a list of finite numbers, got "
            f"{text.strip()!r:.80}."
        ) from error


def _choose_offsets(table: Table, s_oo: Real, double_counting: Real) -> Real:
    """Return what was subtracted from Sigma: the constant with which its tail tends to `s_oo`."""
    order = np.argsort(np.abs(table.get_column(0)))
    parts = np.column_stack([table.get_column(1 + index) for index in range(2 * len(s_oo))])
    real = parts[order, ::2]
    mismatches = [np.abs(real[-1] + offsets - s_oo).max() for offsets in (s_oo, double_counting)]
    separation = np.abs(s_oo - double_counting).max()
    uncertainty = min(mismatches) + np.abs(real[-1] - real[len(real) // 2]).max()
    if (
        min(mismatches) > _ROUNDING_ERROR
        and separation > _NEGLIGIBLE_FRACTION * np.abs(parts[:, 1::2]).max()
        and uncertainty > _MAX_RELATIVE_UNCERTAINTY * separation
    ):
        raise InputError(
            f"{table.path}: in the last row Re Sigma = {real[-1].round(4).tolist()} has converged "
            "neither to 0 (as in sig.inp) nor to s_oo - Edc (as in sig.out). Pass the whole file, "
            "or delete the Edc line if the columns are Sigma - s_oo."
        )
    return s_oo if mismatches[0] <= mismatches[1] else double_counting
