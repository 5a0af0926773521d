"""Exclusion between writers of one file, with or without ``flock``."""

import fcntl
import os
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..errors import InputError, convert_write_errors

_POLL_SECONDS = 0.02
#: Without ``flock``, another host's lock file expires when it has not been touched for this long.
LOCK_EXPIRY_SECONDS = 600
_NETWORK_FILE_SYSTEMS = (
    *("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "afs"),
    *("panfs", "wekafs", "pvfs", "gfs", "ocfs", "fuse."),
)


@contextmanager
def lock_exclusively(path: Path, *, timeout: float, conflict_message: str) -> Iterator[Path]:
    """Hold a lock on the name `path`, which need not exist, and yield the lock file beside it.

    The lock of a killed process does not block later ones. A holder that runs for longer than
    `LOCK_EXPIRY_SECONDS` must touch the lock file regularly.

    Parameters
    ----------
    path : Path
    timeout : float
        Seconds to wait for another holder.
    conflict_message : str
        The text of the `InputError` that is raised after `timeout`.
    """
    lock_path = path.with_name(f".{path.name}.lock")
    deadline = time.monotonic() + timeout
    while True:
        with ExitStack() as release:
            with convert_write_errors(path):
                is_locked = _try_lock(lock_path, release)
            if is_locked:
                yield lock_path
                return
        if time.monotonic() >= deadline:
            raise InputError(f"{conflict_message} If no such process exists, remove {lock_path}.")
        time.sleep(_POLL_SECONDS)


def _try_lock(lock_path: Path, release: ExitStack) -> bool:
    """Try once to acquire the lock, and register its release in `release`."""
    flags = os.O_RDWR | os.O_NOFOLLOW
    try:
        descriptor = os.open(lock_path, flags | os.O_CREAT | os.O_EXCL)
        is_creator = True
    except FileExistsError:
        try:
            descriptor = os.open(lock_path, flags)
        except FileNotFoundError:
            return _try_lock(lock_path, release)
        is_creator = False
    release.callback(os.close, descriptor)
    with suppress(OSError):
        if is_creator:
            os.fchmod(descriptor, 0o666)  # other users of a shared directory lock it too
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        # The file system has no flock: the exclusive creation of the file is the lock.
        if is_creator:
            release.callback(_remove_lock_file, lock_path)
            os.write(descriptor, f"{socket.gethostname()} {os.getpid()}".encode())
            return True
        if not _is_stale(descriptor):
            return False
        if _is_linked(descriptor, lock_path):
            lock_path.unlink(missing_ok=True)
        return _try_lock(lock_path, release)
    if not _is_linked(descriptor, lock_path):  # the previous holder has just removed it
        return _try_lock(lock_path, release)
    release.callback(_remove_lock_file, lock_path)
    return True


def _remove_lock_file(lock_path: Path) -> None:
    with suppress(OSError):  # in a sticky directory, only its creator may remove it
        lock_path.unlink()


def _is_linked(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def _is_stale(descriptor: int) -> bool:
    """Return whether the process that created this lock file has ended."""
    host, _, process_id = os.read(descriptor, 512).decode().partition(" ")
    if host != socket.gethostname():
        return time.time() - os.fstat(descriptor).st_mtime > LOCK_EXPIRY_SECONDS
    try:
        os.kill(int(process_id), 0)  # signal 0 only tests for existence
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


@contextmanager
def exclude_hdf5_writers(path: Path, *, exclude_readers: bool = False) -> Iterator[None]:
    """Hold HDF5's own lock on the existing file `path`, or raise `InputError` if it is in use.

    Processes that do not use that lock are found by their open file descriptors, as far as
    `can_detect_writers` holds.
    """
    remedy = "Close it or wait for that program to end, or write to another file."
    with path.open("rb") as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_EX if exclude_readers else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(
                f"Cannot write {path}: it is locked, because this or another program has it open. "
                + remedy
            ) from error
        except OSError:
            pass  # no flock on this file system
        if (process_id := _find_writing_process(path)) is not None:
            raise InputError(
                f"Cannot write {path}: process {process_id} has it open for writing. {remedy}"
            )
        yield


def _find_writing_process(path: Path) -> str | None:
    """Return the ID of a visible process of this host that has `path` open for writing."""
    target = path.stat()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # the process has ended, or belongs to another user
            for link in (process / "fd").iterdir():
                with suppress(OSError):
                    # The permission bits of the link are the access mode of the descriptor.
                    if link.lstat().st_mode & 0o200 and os.path.samestat(link.stat(), target):
                        return process.name
    return None


def can_detect_writers(path: Path) -> bool:
    """Return whether a process that writes to `path` without a lock would be visible in /proc.

    It would not be on a network file system, if it belongs to another user, or outside Linux.
    """
    mount_table = Path("/proc/self/mounts")
    if not mount_table.exists() or os.geteuid() not in (0, path.stat().st_uid):
        return False
    mounts = (os.fsdecode(line).split(" ") for line in mount_table.read_bytes().splitlines())
    types = {Path(point.replace(r"\040", " ")): name for _, point, name, *_ in mounts}
    file_system = next((types[parent] for parent in path.parents if parent in types), "")
    return not file_system.startswith(_NETWORK_FILE_SYSTEMS)
