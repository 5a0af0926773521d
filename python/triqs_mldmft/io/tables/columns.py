"""From columns of a table to functions of Matsubara frequency: the part common to all layouts."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from ...numerics.matsubara import infer_beta
from ...util.arrays import Complex, Integer, Real
from .text import Table

logger = logging.getLogger(__name__)

COLUMNS_ADVICE = "select w_n, the real and imaginary parts and any errors, as in --columns 1 2 3"
_MESH_ADVICE = (
    "expected each w_n = (2n + 1) pi / beta once, from n = 0 and to at least three digits "
    "(--columns selects another column)"
)
#: The largest deviation of 2n + 1 from its value extrapolated from the previous row: relative, for
#: frequencies rounded to three digits, and absolute, below the spacing of 2.
_MAX_RELATIVE_MESH_ERROR = 0.03
_MAX_ABSOLUTE_MESH_ERROR = 0.9
#: Errors leave the function undetermined if abs(Im) never reaches this multiple of them. Noise
#: alone reaches 4 among a thousand frequencies.
_MIN_SIGNAL_TO_ERROR = 10
#: So do errors that fail that ratio at w_0, and exceed this fraction of max abs(Im) there.
_MAX_ERROR_TO_PEAK = 0.02
#: A column is smooth data, not errors, if the scatter is less than this fraction of it.
_MIN_SCATTER_TO_ERROR = 0.1
#: The median relative difference up to which a column equals a derived quantity.
_DERIVED_COLUMN_TOLERANCE = 0.01

#: The block, row and column of a matrix element.
Element = tuple[str, int, int]


class MatsubaraTable(NamedTuple):
    """Functions at the first positive Matsubara frequencies.

    Attributes
    ----------
    beta : float
    values : {block: (n_iw,) or (n_iw, n, n) array}
        The block of a table with a single function is "".
    errors : {block: (n_iw,) array} or None
        The standard deviation of the real and of the imaginary part.
    """

    beta: float
    values: dict[str, Complex]
    errors: dict[str, Real] | None = None


class TableMesh(NamedTuple):
    """The `rows` of a table that hold `sign` times the frequencies w_0, w_1, ... of `beta`."""

    beta: float
    rows: Integer
    sign: int


def find_mesh(table: Table, column: int) -> TableMesh:
    """Return the mesh of a column of frequencies, which may be rounded and in any order."""
    frequencies = table.get_column(column)
    sign = 1 if (frequencies > 0).any() else -1  # f(-iw) is the adjoint of f(iw)
    rows = np.flatnonzero(sign * frequencies >= 0)
    rows = rows[np.argsort(sign * frequencies[rows], kind="stable")]
    w = sign * frequencies[rows]
    line_numbers = table.line_numbers[rows]
    odd = np.arange(1, 2 * len(w), 2.0)
    if len(w) < 2 or w[0] == 0:
        raise InputError(
            f"{table.path}, line {line_numbers[0]}: {w[0]:g} does not start a fermionic mesh; "
            f"{_MESH_ADVICE}."
        )
    if (w == odd).all():
        raise InputError(
            f"{table.path}: {table.describe_column(column)} is 1, 3, 5, ..., not frequencies; "
            f"{_MESH_ADVICE}."
        )
    # Comparing each frequency with the previous one keeps rounding errors from accumulating.
    deviations = np.abs(w[1:] * odd[:-1] / w[:-1] - odd[1:])
    limits = np.minimum(_MAX_ABSOLUTE_MESH_ERROR, _MAX_RELATIVE_MESH_ERROR * odd[1:])
    if (is_off_mesh := deviations > limits).any():
        n = is_off_mesh.argmax() + 1
        raise InputError(
            f"{table.path}, line {line_numbers[n]}: after w = {w[n - 1]:g} comes {w[n]:g}, not "
            f"{w[n - 1] * odd[n] / odd[n - 1]:g}; {_MESH_ADVICE}."
        )
    return TableMesh(infer_beta(w), rows, sign)


def read_complex_column(table: Table, mesh: TableMesh, real: int, imaginary: int) -> Complex:
    """Return the (n_iw,) values of two zero-based columns, conjugated for negative frequencies."""
    return (table.get_column(real) + 1j * mesh.sign * table.get_column(imaginary))[mesh.rows]


def read_scalar_function(
    table: Table, indices: Sequence[int], *, errors_are_declared: bool
) -> MatsubaraTable:
    """Read one scalar function.

    Parameters
    ----------
    table : Table
    indices : sequence of int
        The zero-based columns of w_n, the real part, the imaginary part and up to two errors.
    errors_are_declared : bool
        Whether the user, the header or the layout says that the last columns are errors. If so,
        errors that exceed the signal give a warning; otherwise they raise `InputError`.
    """
    if not 3 <= len(indices) <= 5:
        raise InputError(f"{table.path}: got {len(indices)} columns; {COLUMNS_ADVICE}.")
    frequency_column, real_column, imaginary_column, *error_columns = indices
    mesh = find_mesh(table, frequency_column)
    values = read_complex_column(table, mesh, real_column, imaginary_column)
    errors = [table.get_column(column)[mesh.rows] for column in error_columns]
    if not np.any(errors):
        return MatsubaraTable(mesh.beta, {"": values})
    w = np.abs(table.values[mesh.rows, frequency_column])
    for column, error in zip(error_columns, errors, strict=True):
        label = f"{table.path}: {table.describe_column(column)}"
        _check_error_column(label, error, w, values, errors_are_declared)
    return MatsubaraTable(mesh.beta, {"": values}, {"": np.sqrt(np.square(errors).mean(axis=0))})


def _check_error_column(
    label: str, error: Real, w: Real, values: Complex, is_declared: bool
) -> None:
    if (error < 0).any():
        raise InputError(f"{label} has negative numbers, so they are not errors; {COLUMNS_ADVICE}.")
    mass_enhancement = 1 - values.imag / w
    derived_quantities = {
        "the absolute value": np.abs(values),
        "the absolute imaginary part": np.abs(values.imag),
        "Z = 1 / (1 - Im Sigma / w_n)": 1 / np.maximum(mass_enhancement, 1),
        "1 - Im Sigma / w_n": mass_enhancement,
    }
    for name, quantity in derived_quantities.items():
        if np.median(np.abs(error - quantity) - _DERIVED_COLUMN_TOLERANCE * quantity) < 0:
            raise InputError(f"{label} equals {name}, so it is not an error; {COLUMNS_ADVICE}.")
    signal = np.abs(values.imag)
    is_resolved = signal >= _MIN_SIGNAL_TO_ERROR * error
    is_large_at_w0 = not is_resolved[0] and error[0] > _MAX_ERROR_TO_PEAK * signal.max()
    if is_resolved.any() and not is_large_at_w0:
        return
    finding = (
        f"{label} (median {np.median(error):.3g}) exceeds 1/{_MIN_SIGNAL_TO_ERROR} of the "
        f"imaginary part at {'the first' if is_resolved.any() else 'every'} frequency"
    )
    scatter = np.abs(np.diff(values.imag, 2)) / np.sqrt(6)  # of white noise, its deviation
    is_smooth = len(w) < 3 or np.median(scatter - _MIN_SCATTER_TO_ERROR * error[1:-1]) < 0
    if is_smooth and not is_declared:
        raise InputError(
            f"{finding}, and the data's scatter, so it is not taken as an error; {COLUMNS_ADVICE}."
        )
    logger.warning("%s: with such errors the data hardly constrain the spectrum.", finding)


def read_matrix_function(
    table: Table, columns: Mapping[Element, tuple[int, int]]
) -> MatsubaraTable:
    """Read blocks of matrices, with the frequencies in the first column.

    `columns` gives the zero-based columns of the real and imaginary part of each element.
    Off-diagonal elements that it omits are zero.
    """
    mesh = find_mesh(table, 0)
    sizes: dict[str, int] = {}
    for block, row, column in columns:
        sizes[block] = max(sizes.get(block, 0), row + 1, column + 1)
    for block, size in sizes.items():
        if (index := next((i for i in range(size) if (block, i, i) not in columns), -1)) >= 0:
            raise InputError(
                f"{table.path} has no columns for the element ({index}, {index}) of the block "
                f"{block!r}; {COLUMNS_ADVICE}."
            )
    values = {block: np.zeros((len(mesh.rows), n, n), complex) for block, n in sizes.items()}
    for (block, row, column), parts in columns.items():
        element = (row, column) if mesh.sign > 0 else (column, row)
        values[block][:, *element] = read_complex_column(table, mesh, *parts)
    return MatsubaraTable(mesh.beta, values)


def combine_flavours(path: str, flavours: Mapping[str, MatsubaraTable]) -> MatsubaraTable:
    """Return one table with a block for each scalar function. A single function stays unnamed."""
    first, *others = flavours.values()
    if not others:
        return first
    for name, flavour in flavours.items():
        if flavour.values[""].shape != first.values[""].shape or flavour.beta != first.beta:
            raise InputError(
                f"{path}: flavour {name} has {len(flavour.values[''])} frequencies of beta = "
                f"{flavour.beta:g}, but the first has {len(first.values[''])} of beta = "
                f"{first.beta:g}. Check that the file is complete."
            )
    values = {name: flavour.values[""] for name, flavour in flavours.items()}
    errors = {name: flavour.errors[""] for name, flavour in flavours.items() if flavour.errors}
    return MatsubaraTable(first.beta, values, errors if len(errors) == len(values) else None)
