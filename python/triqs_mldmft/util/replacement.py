"""The steps of replacing a file by a complete new version. `storage` combines them."""

import logging
import os
import re
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import InputError, convert_write_errors
from .locks import lock_exclusively

logger = logging.getLogger("triqs_mldmft")

_LOCK_TIMEOUT_SECONDS = 120
_RETENTION_DAYS = 7


@contextmanager
def create_locked_temporary(target: Path) -> Iterator[Path]:
    """Lock the name `target`, remove what killed writers left, and yield an empty file."""
    conflict = f"{target} is being written by another process: wait for it to end."
    with (
        lock_exclusively(target, timeout=_LOCK_TIMEOUT_SECONDS, conflict_message=conflict),
        convert_write_errors(target),
    ):
        _check_no_interrupted_overwrite(target)
        _remove_stale_files(target)
        temporary = target.with_name(f".{target.name}.{os.getpid()}.tmp")
        try:
            temporary.touch(0o600 if target.exists() else 0o666, exist_ok=False)
            yield temporary
        finally:
            temporary.unlink(missing_ok=True)


def _remove_stale_files(target: Path) -> None:
    """Remove temporary copies, and old versions that nobody has modified since their retention."""
    name = re.escape(target.name)
    for sibling in os.listdir(target.parent):
        with suppress(OSError):
            if re.fullmatch(rf"\.{name}\.\d+\.tmp", sibling):
                target.with_name(sibling).unlink()
            elif match := re.fullmatch(rf"{name}\.replaced-(\d+)", sibling):
                status = target.with_name(sibling).stat()
                is_expired = time.time() - status.st_ctime > _RETENTION_DAYS * 86400
                if is_expired and status.st_mtime_ns == int(match[1]):
                    target.with_name(sibling).unlink()


def _get_recovery_path(target: Path) -> Path:
    return target.with_name(f"{target.name}.recovery")


def _check_no_interrupted_overwrite(target: Path) -> None:
    """Raise `InputError` if `overwrite_inode` was interrupted for `target`."""
    if (recovery := _get_recovery_path(target)).exists():
        raise InputError(
            f"A write to {target} was interrupted, and {recovery} has the complete contents: "
            "copy that file over it, then remove the recovery file."
        )


def copy_metadata(source: Path, destination: Path) -> list[str]:
    """Copy owner, group, extended attributes and mode, and return the names of what failed."""
    status = source.stat()
    for owner, group in (-1, status.st_gid), (status.st_uid, -1):
        with suppress(OSError):
            os.chown(destination, owner, group)
    failed = []
    attributes = _list_extended_attributes(source)
    for name in set(_list_extended_attributes(destination)) - set(attributes):
        with suppress(OSError):
            os.removexattr(destination, name)  # an access list inherited from the directory
    for name in attributes:
        try:
            os.setxattr(destination, name, os.getxattr(source, name))
        except OSError:
            failed.append(f"attribute {name}")
    with suppress(OSError):
        destination.chmod(stat.S_IMODE(status.st_mode))
    copied = destination.stat()
    fields = {"owner": "st_uid", "group": "st_gid", "mode": "st_mode"}
    return failed + [
        name for name, field in fields.items() if getattr(copied, field) != getattr(status, field)
    ]


def _list_extended_attributes(path: Path) -> list[str]:
    try:
        return os.listxattr(path)
    except (AttributeError, OSError):  # the platform or the file system has none
        return []


def flush_to_disk(path: Path) -> None:
    """Wait until the contents of `path` are on disk."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


def overwrite_inode(temporary: Path, target: Path) -> None:
    """Copy `temporary` into the inode of `target`, which keeps its hard links and all metadata.

    This is not atomic, so the new contents stay in a recovery file until the copy is complete.
    """
    recovery = _get_recovery_path(target)
    old_size = target.stat().st_size
    temporary.replace(recovery)
    try:
        # Append first, so that a full disk is found before any existing byte changes.
        _copy_from_offset(recovery, target, old_size)
    except OSError:
        os.truncate(target, old_size)
        recovery.unlink()
        raise
    try:
        _copy_from_offset(recovery, target, 0)
    except OSError:
        _check_no_interrupted_overwrite(target)
        raise
    recovery.unlink()


def _copy_from_offset(source: Path, destination: Path, offset: int) -> None:
    """Replace the bytes of `destination` from `offset` on by those of `source`."""
    with source.open("rb") as reader, destination.open("r+b") as writer:
        writer.seek(reader.seek(offset))
        shutil.copyfileobj(reader, writer)
        writer.truncate()
    flush_to_disk(destination)


def retain_old_version(target: Path) -> None:
    """Give the inode of `target` a second name, where an undetected writer's data stay readable."""
    retained = target.with_name(f"{target.name}.replaced-{target.stat().st_mtime_ns}")
    try:
        retained.hardlink_to(target)
    except FileExistsError:
        if not retained.samefile(target):
            raise
    except OSError:  # the file system has no hard links
        target.rename(retained)
    logger.warning(
        "A job on another host or of another user may have %s open. Its further results would be "
        "in %s, the previous version; remove that file if there is no such job.",
        target,
        retained.name,
    )
