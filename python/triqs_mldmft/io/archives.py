"""Listing and reading the entries of a TRIQS archive."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from ..convert import gf, operators  # noqa: F401  (they register TRIQS's formats)
from ..errors import InputError, import_required
from ..util.storage import PathLike

h5: Any = import_required("h5", "Reading a TRIQS archive")

_AXES_BY_MESH = {
    "ImFreq": "Matsubara",
    "DLRImFreq": "Matsubara",
    "DLR": "Matsubara",
    "ReFreq": "real",
    "ImTime": "time",
    "DLRImTime": "time",
    "Legendre": "Legendre",
}
_GROUP_FORMATS = ("", "Dict", "PythonDictWrap")
_LIST_FORMATS = ("List", "PythonListWrap")
_MAX_LISTED_KEYS = 12


@dataclass(frozen=True)
class Entry:
    """One object in an archive.

    Attributes
    ----------
    key : str
    format : str
        TRIQS's name for its type; empty for a number, a string or an array.
    axis : str
        For a Green's function: "Matsubara", "real", "time", "Legendre" or the mesh's own name.
    """

    key: str
    format: str
    axis: str = ""

    @property
    def is_solver(self) -> bool:
        """Whether it is a solver of CTHYB or of this package."""
        return bool(re.fullmatch("CTHYB_Solver.*|MLDMFT_.*Solver", self.format))


def _resolve_file(path: PathLike) -> Path:
    """Return an absolute path, which ``HDFArchive`` cannot mistake for a URL."""
    file = Path(path).expanduser().resolve()
    if file.is_dir():
        raise InputError(
            f"The archive {path} is a directory: expected an HDF5 file, such as the iterations.h5 "
            "of a modest checkpoint."
        )
    if not file.is_file():
        raise InputError(f"The archive {path} does not exist: expected a local HDF5 file.")
    return file


def _make_read_error(path: PathLike, error: Exception) -> InputError:
    text = str(error)
    if isinstance(error, PermissionError):
        cause = "permission denied. Check the file's permissions"
    elif "unable to lock" in text.lower() or "already open" in text:
        cause = "it is locked by a program that is writing it. Wait for that, or use a copy"
    elif "truncated" in text:
        cause = "it is truncated. Copy it again, or use a backup"
    elif "signature not found" in text:
        cause = "it is no HDF5 file. Pass an archive that TRIQS wrote"
    else:
        cause = f"it is corrupt ({text.strip().splitlines()[-1]}). Use a backup"
    return InputError(f"Cannot read {path}: {cause}.")


def _get_format(item: Any) -> str:
    name = item.attrs.get("Format", item.attrs.get("TRIQS_HDF5_data_scheme", ""))
    return name.decode() if isinstance(name, bytes) else str(name)


def _get_axis(group: h5py.Group) -> str:
    if _get_format(group) == "BlockGf":
        blocks = (part for part in group.values() if _get_format(part).startswith("Gf"))
        return next(map(_get_axis, blocks), "")
    mesh = _get_format(group.get("mesh", group)).removeprefix("Mesh")
    # TRIQS 1 named the mesh in the function's own format, as in GfImFreq.
    mesh = mesh or _get_format(group).removeprefix("Gf")
    return _AXES_BY_MESH.get(mesh, mesh)


def _is_container(group: h5py.Group) -> bool:
    """Return whether `group` is a plain group, a dict, or a list of functions or solvers."""
    if _get_format(group) in _LIST_FORMATS:
        return "0" in group and bool(re.search("Gf|Solver", _get_format(group["0"])))
    return _get_format(group) in _GROUP_FORMATS


def _walk_group(
    group: h5py.Group, prefix: str, ancestors: tuple[h5py.Group, ...]
) -> Iterator[Entry]:
    ancestors = (*ancestors, group)
    for name in group:
        if isinstance(group.get(name, getlink=True), h5py.ExternalLink):
            continue
        item = group.get(name)
        if item is None:  # a dangling link
            continue
        key = prefix + name
        item_format = _get_format(item)
        if not isinstance(item, h5py.Group):
            yield Entry(key, "")
        elif item_format.startswith(("Gf", "BlockGf")):
            yield Entry(key, item_format, _get_axis(item))
        elif not item_format and "container_set" in item:
            yield Entry(key, "CTHYB_SolverCore")
        elif item not in ancestors and _is_container(item):
            yield from _walk_group(item, key + "/", ancestors)
        else:
            yield Entry(key, item_format)


def list_entries(path: PathLike) -> list[Entry]:
    """Return every object in an archive, with numbered keys in numerical order."""
    file = _resolve_file(path)
    try:
        with h5py.File(file, "r") as root:
            entries = list(_walk_group(root, "", ()))
    except (OSError, RuntimeError, KeyError) as error:
        raise _make_read_error(path, error) from error
    return sorted(entries, key=lambda entry: re.sub(r"\d+", lambda m: m[0].zfill(12), entry.key))


def format_keys(keys: list[str]) -> str:
    """Return `keys` for a message, without the middle of a long list."""
    names = list(map(repr, keys))
    if len(names) > _MAX_LISTED_KEYS:
        names[_MAX_LISTED_KEYS // 2 : -_MAX_LISTED_KEYS // 2] = ["..."]
    return ", ".join(names)


class Reader:
    """An archive that is open for reading. Members are read one by one, through TRIQS."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self.entries = list_entries(path)
        try:
            self._archive = h5.HDFArchive(str(_resolve_file(path)), "r")
        except RuntimeError as error:
            raise _make_read_error(path, error) from error

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *_: object) -> None:
        del self._archive

    def get(self, key: str) -> Any:
        """Return the object under `key`, or None."""
        *parents, name = key.split("/")
        group = self._archive
        try:
            for parent in parents:
                if parent not in group or not group.is_group(parent):
                    return None
                group = group.get_raw(parent)
            return group[name] if name in group else None  # noqa: SIM401  (an archive has no `get`)
        except (RuntimeError, TypeError, ValueError, KeyError, AssertionError) as error:
            reason = str(error).strip().splitlines()[-1:]
            raise InputError(
                f"TRIQS cannot load {key!r} from {self.path} ({''.join(reason)}): the entry is "
                "corrupt, or from another TRIQS version. Choose another with key=."
            ) from error
