"""A command's output file: a TRIQS archive or a text table."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ..errors import InputError
from ..util.arrays import Blocks, Real
from ..util.storage import check_writable, write_atomically

T = TypeVar("T")

#: The arguments that name an input file.
_INPUT_ARGUMENTS = ("source", "file", "database", "dos", "wannier90")


def has_archive_suffix(path: str) -> bool:
    """Return whether `path` names an HDF5 file."""
    return Path(path).suffix.lower() in (".h5", ".hdf5", ".hdf")


def check_output(arguments: Namespace, *, key: str | None = None) -> None:
    """Raise `InputError` if the output cannot be written, or exists and --overwrite is not set.

    Call it before any work. With a `key`, an archive may exist, and only that entry counts.
    """
    if (path := arguments.output) is None:
        return
    check_writable(path)
    if not Path(path).exists():
        return
    if key and has_archive_suffix(path):
        from ..io import archives

        if not arguments.overwrite and key in (entry.key for entry in archives.list_entries(path)):
            raise InputError(f"{path} already contains {key!r}: pass another file, or --overwrite.")
        return
    inputs = (getattr(arguments, name, None) for name in _INPUT_ARGUMENTS)
    if any(name and Path(name).exists() and Path(path).samefile(name) for name in inputs):
        raise InputError(f"The output {path} is also the input: pass another name.")
    if not arguments.overwrite:
        raise InputError(f"{path} exists: pass another name, or --overwrite.")


def write_archive(arguments: Namespace, entries: dict[str, Any]) -> None:
    """Add `entries` to the output archive."""
    from ..io import archive_writing

    archive_writing.write_entries(arguments.output, entries, overwrite=arguments.overwrite)


def write_table(path: str, columns: Mapping[str, Real]) -> None:
    """Write (n,) `columns` under a header of their names."""
    # Block names come from users' files, and can contain spaces and line breaks.
    header = "  ".join(ascii(name)[1:-1].replace(" ", "_") for name in columns)
    with write_atomically(path) as temporary:
        np.savetxt(temporary, np.column_stack(list(columns.values())), "% .12e", header=header)


def make_element_columns(name: str, blocks: Blocks) -> dict[str, Real]:
    """Return Re and Im of each diagonal or non-zero element of (n_rows, n, n) `blocks`."""
    columns = {}
    for block, data in blocks.items():
        size = data.shape[1]
        for a, b in np.argwhere(data.any(axis=0) | np.eye(size, dtype=bool)):
            suffix = format_element_suffix(block, size, a, b)
            columns[f"Re_{name}{suffix}"] = data[:, a, b].real
            columns[f"Im_{name}{suffix}"] = data[:, a, b].imag
    return columns


def format_element_suffix(block: str, size: int, row: int, column: int) -> str:
    """Return the end of a column's name, which `io.tables.plain` reads; empty for a scalar."""
    return f"[{block}:{row},{column}]" if block or size > 1 else ""


def merge_impurities(impurities: Sequence[Mapping[str, T]]) -> dict[str, T]:
    """Return the blocks of all impurities, named like "impurity0_up" if there are several."""
    if len(impurities) == 1:
        return dict(impurities[0])
    return {
        f"impurity{index}_{block}" if block else f"impurity{index}": value
        for index, blocks in enumerate(impurities)
        for block, value in blocks.items()
    }
