"""A Wannier90 Hamiltonian, from ``seedname_hr.dat`` and ``seedname_wsvec.dat``.

The formats are those of the Wannier90 user guide, in "Files" and "Some notes on the interpolation".
"""

import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TextIO

import numpy as np

from ..errors import InputError
from ..lattice import MultiBand, TightBinding, make_tight_binding
from ..lattice.multi_band import MAX_ORBITALS
from ..util.arrays import Complex, Integer
from ..util.storage import PathLike

#: The limit on num_wann^2 times nrpts. It allows 14 orbitals from a 20^3 mesh.
MAX_MATRIX_ELEMENTS = 2_000_000
_HAMILTONIAN_SUFFIX = "_hr.dat"
_SHIFT_SUFFIX = "_wsvec.dat"
#: With this in its first line, the shifts of a ``_wsvec.dat`` are already in the Hamiltonian.
_APPLIED_SHIFTS_MARKER = "write_ndegen_applied=.true."
_EXPECTED_FILE = "Give the seedname_hr.dat that Wannier90 writes with write_hr = true."


def read_wannier90(path: PathLike) -> MultiBand | TightBinding:
    r"""Return the lattice of a Wannier90 ``seedname_hr.dat``, in the file's energy unit (eV).

    .. math:: H_{mn}(k) = \sum_R H_{mn}(R) e^{i k R} / N_R

    with the degeneracy :math:`N_R` of each Wigner-Seitz point. If ``seedname_wsvec.dat`` lies
    beside the file, each element is divided equally between the vectors R + T that it lists.

    Parameters
    ----------
    path : path
        A file of up to 32 Wannier functions and 2,000,000 matrix elements.

    Returns
    -------
    MultiBand, or TightBinding for one Wannier function
    """
    path = Path(os.fspath(path)).expanduser()
    if not path.is_file():
        raise InputError(f"{path} is not a file. {_EXPECTED_FILE}")
    with _open_text(path) as file:
        labels, values, orbital_count = _parse_hamiltonian(file, path)
    seedname, suffix, _ = path.name.rpartition(_HAMILTONIAN_SUFFIX)
    shift_path = path.with_name(seedname + _SHIFT_SUFFIX)
    if suffix and shift_path.is_file():
        with _open_text(shift_path) as file:
            if _APPLIED_SHIFTS_MARKER not in file.readline():
                labels, values = _apply_shifts(labels, values, file, shift_path)

    displacements, indices = np.unique(labels[:, :3], axis=0, return_inverse=True)
    hoppings = np.zeros((len(displacements), orbital_count, orbital_count), complex)
    np.add.at(hoppings, (indices.ravel(), labels[:, 3] - 1, labels[:, 4] - 1), values)
    try:
        return make_tight_binding(displacements, hoppings)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _open_text(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")


def _split_lines(file: TextIO, first_number: int) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the fields of each line that has more than a comment."""
    for number, line in enumerate(file, first_number):
        if fields := line.partition("#")[0].partition("!")[0].split():
            yield number, fields


def _parse_integers(fields: list[str], count: int, meaning: str, location: str) -> list[int]:
    """Return `fields` as `count` integers. `meaning` and `location` are for the error message."""
    try:
        integers = [int(field) for field in fields]
    except ValueError:
        integers = []
    if len(integers) != count or max(map(abs, integers)) >= 2**31:
        found = repr(" ".join(fields)[:60]) if fields else "the end of the file"
        raise InputError(f"{location}: expected {meaning}, found {found}. {_EXPECTED_FILE}")
    return integers


def _read_integers(
    lines: Iterator[tuple[int, list[str]]], count: int | None, meaning: str, path: Path
) -> list[int]:
    """Return the integers of the next line. With `count` None, it may have any number."""
    number, fields = next(lines, (0, []))
    location = f"{path}, line {number}" if fields else str(path)
    return _parse_integers(fields, count or max(len(fields), 1), meaning, location)


def _parse_hamiltonian(file: TextIO, path: Path) -> tuple[Integer, Complex, int]:
    """Return the (n, 5) labels R, m, n, the elements divided by the degeneracy, and num_wann."""
    # The first line has the date. It may be missing, or one of several comments.
    lines = _split_lines(file, 1)
    first_line = next(lines, (0, []))
    if len(first_line[1]) == 1 and first_line[1][0].isdigit() and len(first_line[1][0]) < 4:
        lines = chain([first_line], lines)
    [orbital_count] = _read_integers(lines, 1, "the number of Wannier functions", path)
    [point_count] = _read_integers(lines, 1, "the number of Wigner-Seitz points", path)
    _check_size(orbital_count, point_count, path)
    degeneracies: list[int] = []
    while len(degeneracies) < point_count:
        degeneracies += _read_integers(lines, None, f"{point_count} degeneracies", path)
    if len(degeneracies) > point_count or min(degeneracies) < 1:
        raise InputError(
            f"{path}: expected {point_count} positive degeneracies, found {len(degeneracies)} "
            f"from {min(degeneracies)} to {max(degeneracies)}."
        )

    element_count = point_count * orbital_count**2
    labels = np.empty((element_count, 5), int)
    values = np.empty(element_count, complex)
    count = 0
    for number, fields in lines:
        if count == element_count:
            raise InputError(
                f"{path}, line {number}: the header announces {element_count} matrix elements, and "
                "the file has more."
            )
        labels[count], values[count] = _parse_element(
            fields, orbital_count, f"{path}, line {number}"
        )
        count += 1
    if count < element_count:
        raise InputError(
            f"{path} ends after {count} of its {element_count} matrix elements. Copy or write it "
            "again."
        )

    # The degeneracies are in the order in which the vectors first appear.
    _, first_rows, indices = np.unique(
        labels[:, :3], axis=0, return_index=True, return_inverse=True
    )
    if len(first_rows) != point_count or len(np.unique(labels, axis=0)) != element_count:
        raise InputError(
            f"{path} must list each of {orbital_count}^2 elements once for each of {point_count} "
            f"vectors R. It has {len(first_rows)} vectors, or repeats an element."
        )
    ranks = np.argsort(np.argsort(first_rows))
    return labels, values / np.array(degeneracies)[ranks[indices.ravel()]], orbital_count


def _check_size(orbital_count: int, point_count: int, path: Path) -> None:
    if not 1 <= orbital_count <= MAX_ORBITALS:
        raise InputError(
            f"{path} has {orbital_count} Wannier functions, and the range is 1 to {MAX_ORBITALS}. "
            "For ligand bands or several sites, use dft_tools with Solver."
        )
    if not 1 <= point_count <= MAX_MATRIX_ELEMENTS // orbital_count**2:
        raise InputError(
            f"{path} has {point_count} vectors R of {orbital_count}^2 elements, and the range is 1 "
            f"to {MAX_MATRIX_ELEMENTS} elements in all. Use a coarser mp_grid."
        )


def _parse_element(
    fields: list[str], orbital_count: int, location: str
) -> tuple[list[int], complex]:
    """Return R, m and n, and the value, from the fields of one line."""
    try:
        real, imaginary = (float(field.lower().replace("d", "e")) for field in fields[5:])
    except ValueError:
        real = imaginary = np.nan
    if not abs(real) + abs(imaginary) < np.inf:
        raise InputError(
            f"{location}: expected R, m, n and the finite real and imaginary parts of H, found "
            f"{' '.join(fields)[:80]!r}."
        )
    label = _parse_integers(fields[:5], 5, "five integers for R, m and n", location)
    if not 1 <= min(label[3:]) <= max(label[3:]) <= orbital_count:
        raise InputError(f"{location}: m and n must be from 1 to {orbital_count}, got {label[3:]}.")
    return label, complex(real, imaginary)


def _apply_shifts(
    labels: Integer, values: Complex, file: TextIO, path: Path
) -> tuple[Integer, Complex]:
    """Return the labels and values with each element divided between its vectors R + T."""
    remaining = {tuple(label): row for row, label in enumerate(labels.tolist())}
    lines = _split_lines(file, 2)
    mismatch = "Keep the two files of one Wannier90 run together, or remove this one."
    rows: list[int] = []
    shifts: list[list[int]] = []
    for number, fields in lines:
        label = _parse_integers(fields, 5, "five integers for R, m and n", f"{path}, line {number}")
        if tuple(label) not in remaining:
            raise InputError(
                f"{path}, line {number}: element {label} is repeated, or not in the Hamiltonian. "
                f"{mismatch}"
            )
        [count] = _read_integers(lines, 1, "the number of vectors T", path)
        if count < 1:
            raise InputError(f"{path}: element {label} has {count} vectors T; expected 1 or more.")
        shifts += [_read_integers(lines, 3, "a vector T", path) for _ in range(count)]
        rows += [remaining.pop(tuple(label))] * count
    if remaining:
        raise InputError(f"{path} lacks {len(remaining)} elements of the Hamiltonian. {mismatch}")
    shifted = labels[rows]
    shifted[:, :3] += shifts
    return shifted, (values / np.bincount(rows))[rows]
