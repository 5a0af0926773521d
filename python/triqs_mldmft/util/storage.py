"""The write path of all files, and the format of model and database files.

Those hold nested numbers and strings in HDF5, so loading one never runs code.
"""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import h5py
import numpy as np

from ..errors import InputError
from . import locks, replacement
from .overlay import OverlayFile

logger = logging.getLogger("triqs_mldmft")

#: The version of every stored format: models, databases and objects in TRIQS archives.
FORMAT_VERSION = 1
SHIPPED_MODEL_DIRECTORY = Path(__file__).parents[1] / "models"

PathLike = str | os.PathLike[str]
Tree = dict[str, Any]
T = TypeVar("T")

#: The root attribute that lists, separated by "/", the entries that belong to the model or
#: database. Files of version 0.1.0 lack it, and have the entries below.
_OWNED_KEYS_ATTRIBUTE = "mldmft_entries"
_MODEL_KEYS = ("recipe", "domain", "seed", "examples", "data_hash", "validation", "parameters")
_DEFAULT_OWNED_KEYS = {
    "database": ("records",),
    "impurity": (*_MODEL_KEYS, "regressor"),
    "lattice": (*_MODEL_KEYS, "settings"),
    "continuation": _MODEL_KEYS,
}

#: The state in which this process last left each HDF5 file.
_written_states: dict[Path, tuple[int, ...] | None] = {}


def check_format_version(version: int, source: object) -> None:
    """Raise `InputError` if `source` (a path or a format name) has a newer format `version`."""
    if version > FORMAT_VERSION:
        raise InputError(
            f"{source} has format version {version}, but this installation reads versions up to "
            f"{FORMAT_VERSION}: upgrade triqs_mldmft."
        )


def check_writable(path: PathLike) -> None:
    """Raise `InputError` if `path` cannot be written. Call it before a long computation."""
    target = Path(path).resolve()
    if not os.access(target.parent, os.W_OK) or not target.parent.is_dir():
        raise InputError(
            f"Cannot write {path}: the directory {target.parent} is missing or read-only."
        )
    if not target.exists():
        return
    if not target.is_file():
        file_type = "a directory" if target.is_dir() else "a device or pipe"
        raise InputError(f"Cannot write {path}: it is {file_type}. Give the path of a file.")
    # os.access alone would let root replace a write-protected file.
    if not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
        raise InputError(f"Cannot write {path}: it is read-only. Give another path.")


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield an empty temporary file, whose contents replace those of `path` on success.

    A failed or killed write loses nothing. The mode, owner, group, extended attributes and hard
    links of `path` are preserved. To add to an HDF5 file, use `edit_hdf5_file`.
    """
    check_writable(path)
    target = Path(path).resolve()
    with replacement.create_locked_temporary(target) as temporary:
        yield temporary
        if _prepare_replacement(temporary, target):
            replacement.overwrite_inode(temporary, target)
        else:
            temporary.replace(target)


@contextmanager
def edit_hdf5_file(path: PathLike) -> Iterator[OverlayFile]:
    """Yield the contents of `path` for `open_hdf5`, and store them on success.

    This has the guarantees of `write_atomically`. In addition, concurrent calls run one after the
    other, and a file that another program has open for writing is refused. Where such a program
    could not be detected, the previous version of the file is retained for it.
    """
    check_writable(path)
    target = Path(path).resolve()
    with replacement.create_locked_temporary(target) as temporary, ExitStack() as hdf5_lock:
        if (state := _get_file_state(target)) is not None:
            hdf5_lock.enter_context(locks.exclude_hdf5_writers(target))
        with OverlayFile(target) as contents:
            yield contents
            contents.save_as(temporary)
        not_preserved = _prepare_replacement(temporary, target)
        hdf5_lock.close()
        if _get_file_state(target) != state:
            raise InputError(
                f"Cannot write {path}: another program has modified it in the meantime. "
                "Wait for that program to end, or write to another file."
            )
        if state is None:
            temporary.replace(target)
        else:
            with locks.exclude_hdf5_writers(target, exclude_readers=bool(not_preserved)):
                _replace_hdf5_file(temporary, target, not_preserved)
        _written_states[target] = _get_file_state(target)


def _get_file_state(path: Path) -> tuple[int, ...] | None:
    if not path.exists():
        return None
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _prepare_replacement(temporary: Path, target: Path) -> list[str]:
    """Complete `temporary`, and return the properties of `target` that a rename would lose."""
    replacement.flush_to_disk(temporary)
    if not target.exists():
        return []
    hard_links = ["hard links"] if target.stat().st_nlink > 1 else []
    return replacement.copy_metadata(target, temporary) + hard_links


def _replace_hdf5_file(temporary: Path, target: Path, not_preserved: list[str]) -> None:
    # A series of writes by this process retains one previous version, not one for each write.
    if locks.can_detect_writers(target) or _written_states.get(target) == _get_file_state(target):
        if not_preserved:
            replacement.overwrite_inode(temporary, target)
            return
    else:
        # Overwriting in place would corrupt the file under an undetected writer.
        replacement.retain_old_version(target)
        if not_preserved:
            logger.warning("%s is a new file, without its %s.", target, ", ".join(not_preserved))
    temporary.replace(target)


def open_hdf5(contents: OverlayFile, path: PathLike) -> h5py.File:
    """Open the `contents` of `path` for modification. Empty contents become a new HDF5 file."""
    if not contents.size:
        return h5py.File(contents, "w")
    try:
        return h5py.File(contents, "r+")
    except OSError as error:
        raise InputError(
            f"Cannot add to {path}: it is no HDF5 file, or is damaged ({error}). Give another path."
        ) from error


def write_tree(group: h5py.Group, tree: Mapping[str, Any]) -> None:
    """Write `tree`, nested dicts of arrays, numbers and strings, into `group`."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            write_tree(group.create_group(key, track_order=True), value)
        else:
            group[key] = value


def read_tree(group: Mapping[str, Any]) -> Tree:
    """Return the nested dicts that `write_tree` wrote into `group`."""
    tree = {}
    for key, item in group.items():
        if isinstance(item, h5py.Group):
            tree[key] = read_tree(item)
        else:
            value = (item.asstr() if h5py.check_string_dtype(item.dtype) else item)[()]
            tree[key] = value.item() if isinstance(value, np.generic) else value
    return tree


def _get_kind(file: h5py.File) -> str | None:
    try:
        return file["kind"].asstr()[()] if "format_version" in file else None
    except (KeyError, TypeError, AttributeError):
        return None


def _get_owned_keys(file: h5py.File) -> list[str]:
    if _OWNED_KEYS_ATTRIBUTE in file.attrs:
        keys = file.attrs[_OWNED_KEYS_ATTRIBUTE].split("/")
    else:
        keys = ["kind", "format_version", *_DEFAULT_OWNED_KEYS.get(str(_get_kind(file)), ())]
    return [key for key in keys if key in file]


def read_file_kind(path: PathLike) -> str | None:
    """Return the kind of the model or database file at `path`, or None for any other file."""
    try:
        with h5py.File(path, "r") as file:
            return _get_kind(file)
    except OSError:
        return None


def check_replaceable(path: PathLike, kind: str) -> None:
    """Raise `InputError` unless `path` is writable, and new, empty or a file of this `kind`."""
    check_writable(path)
    if Path(path).exists() and Path(path).stat().st_size and read_file_kind(path) != kind:
        raise InputError(
            f"{path} exists, and is no {kind} file of triqs_mldmft: give another path."
        )


def save_model(path: PathLike, kind: str, tree: Mapping[str, Any]) -> None:
    """Write a model or database. Entries and attributes that were added to it are preserved.

    Parameters
    ----------
    path : path
        A new file, or one of the same kind.
    kind : {"impurity", "lattice", "continuation", "database"}
    tree : dict
        Nested dicts of arrays, numbers and strings.
    """
    tree = {"kind": kind, "format_version": FORMAT_VERSION, **tree}
    with edit_hdf5_file(path) as contents:
        check_replaceable(path, kind)
        with open_hdf5(contents, path) as file:
            check_format_version(int(np.asarray(file.get("format_version", 0))), path)
            attributes: dict[str, Tree] = {}
            for key in _get_owned_keys(file):
                attributes |= _collect_attributes(file[key])
                del file[key]
            if conflicts := sorted(tree.keys() & file.keys()):
                raise InputError(
                    f"{path} has entries {conflicts} that are not part of its {kind} data, and "
                    "would be replaced: give another path."
                )
            has_other_data = len(file) or file.attrs.keys() - {_OWNED_KEYS_ATTRIBUTE}
            if has_other_data:  # HDF5 reuses the space of deleted entries until it closes the file
                _write_owned_entries(file, tree, attributes)
        if not has_other_data:
            contents.truncate(0)
            with open_hdf5(contents, path) as file:
                _write_owned_entries(file, tree, attributes)


def _collect_attributes(item: h5py.Group | h5py.Dataset) -> dict[str, Tree]:
    """Return the attributes that a user has added to `item` and its members, by absolute name."""
    attributes = {item.name: dict(item.attrs)} if item.attrs else {}
    for member in item.values() if isinstance(item, h5py.Group) else ():
        attributes |= _collect_attributes(member)
    return attributes


def _write_owned_entries(
    file: h5py.File, tree: Mapping[str, Any], attributes: Mapping[str, Tree]
) -> None:
    write_tree(file, tree)
    for name, values in attributes.items():
        if name in file:
            file[name].attrs.update(values)
    file.attrs[_OWNED_KEYS_ATTRIBUTE] = "/".join(tree)


def load_model(path: PathLike, kind: str | None = None) -> Tree:
    """Return the tree that `save_model` wrote to `path`, which must have this `kind` if given."""
    if not Path(path).is_file():
        raise InputError(f"There is no model file {path}: check the path.")
    try:
        with h5py.File(path, "r") as file:
            if _get_kind(file) is None:
                raise InputError(
                    f"{path} is no triqs_mldmft database: give a new path, or a file that "
                    "build_database wrote."
                    if kind == "database"
                    else f"{path} is no triqs_mldmft model: give a file that training wrote."
                )
            check_format_version(file["format_version"][()], path)
            tree = read_tree({key: file[key] for key in _get_owned_keys(file)})
    except BlockingIOError as error:
        raise InputError(
            f"Cannot read {path}: it is locked by a program that is writing it. Wait for it to end."
        ) from error
    except OSError as error:
        raise InputError(
            f"Cannot read {path} as HDF5 ({error}): check the path, or restore the file."
        ) from error
    if kind not in (None, tree["kind"]):
        raise InputError(f"{path} is a file of kind {tree['kind']!r}: give one of kind {kind!r}.")
    return tree


def make_cached_loader(
    kind: str,
) -> Callable[[Callable[[Tree], T]], Callable[[PathLike | None], T]]:
    """Return a decorator that turns a function of a model's tree into a function of its path.

    The path None selects the shipped model of this `kind`. A file is read again only if it has
    been modified.
    """

    def decorate_builder(build_model: Callable[[Tree], T]) -> Callable[[PathLike | None], T]:
        @lru_cache(maxsize=4)
        def load_cached(path: str | None, file_state: object) -> T:
            return build_model(load_model(path or SHIPPED_MODEL_DIRECTORY / f"{kind}.h5", kind))

        def load_current(path: PathLike | None) -> T:
            if path is None:
                return load_cached(None, None)
            return load_cached(os.path.abspath(path), _get_file_state(Path(path)))

        return load_current

    return decorate_builder


def check_recipe(stored: str, expected: str) -> None:
    """Raise `InputError` if a model's `stored` feature recipe differs from the `expected` one."""
    if stored != expected:
        raise InputError(
            f"The model was trained on the features {stored!r}, not {expected!r}: train it again."
        )


def compute_data_hash(*arrays: np.ndarray) -> str:
    """Return the SHA-256 hash of the `arrays` of a training set."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
