"""Adding entries to a TRIQS archive."""

import io
import traceback
from pathlib import Path
from typing import Any

import h5py

from ..convert import gf, operators  # noqa: F401  (they register TRIQS's formats)
from ..errors import InputError, import_required
from ..util.storage import PathLike, edit_hdf5_file, open_hdf5

h5: Any = import_required("h5", "Writing a TRIQS archive")


def write_entries(path: PathLike, values: dict[str, Any], *, overwrite: bool = False) -> None:
    """Add all `values` to an archive, or none if the write fails or is killed.

    Parameters
    ----------
    path : path
        A new or an existing archive. Its other entries and its metadata are preserved.
    values : dict
        What ``HDFArchive`` can store, by key. A key may name groups, as in "dmft_output/Sigma_w".
    overwrite : bool
        Whether an existing entry with the same key is replaced.
    """
    with (
        h5py.File(io.BytesIO(_serialize_values(list(values.values()))), "r") as serialized,
        edit_hdf5_file(Path(path).expanduser()) as contents,
        open_hdf5(contents, path) as file,
    ):
        for index, key in enumerate(values):
            group, name = _make_parent_groups(file, key, path)
            if group.get(name, getlink=True) is not None:
                if not overwrite:
                    raise InputError(
                        f"{path} already holds {key!r}: give another key or path, or "
                        "overwrite=True (--overwrite)."
                    )
                del group[name]
            serialized.copy(str(index), group, name)


def _serialize_values(values: list[Any]) -> bytes:
    """Return the image of an in-memory archive that has each value under its index."""
    archive = h5.HDFArchive()
    try:
        for index, value in enumerate(values):
            archive[str(index)] = value
        return archive.as_bytes()
    except BaseException as error:
        # TRIQS allows one in-memory archive at a time, and a traceback would keep this one open.
        traceback.clear_frames(error.__traceback__)
        raise
    finally:
        del archive


def _make_parent_groups(file: h5py.File, key: str, path: PathLike) -> tuple[h5py.Group, str]:
    """Return the group that is to hold `key`, and the last component of `key`."""
    *parents, name = components = key.strip("/").split("/")
    if {"", "."} & set(components):
        raise InputError(
            f"key = {key!r} has an empty component: give a key such as 'dmft_output/Sigma_w'."
        )
    group = file
    for parent in parents:
        link = group.get(parent, getlink=True)
        if link is None:
            group.create_group(parent)
        if isinstance(link, h5py.ExternalLink) or not isinstance(group.get(parent), h5py.Group):
            raise InputError(
                f"{parent!r} in {path} is no group of that file: give another key than {key!r}."
            )
        group = group[parent]
    return group, name
