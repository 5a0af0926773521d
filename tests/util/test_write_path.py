"""Archives, databases and models lose nothing when they are written, whatever happens meanwhile."""

import errno
import fcntl
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest
from h5 import HDFArchive

from triqs_mldmft import Database, merge_databases
from triqs_mldmft.database.storage import open_writer
from triqs_mldmft.errors import InputError, WriteError
from triqs_mldmft.io.archive_writing import write_entries
from triqs_mldmft.util import locks
from triqs_mldmft.util.storage import load_model, save_model, write_atomically

STORED = Path(__file__).parents[1] / "data/stored/d17fe42"
OTHER_ID = 54321

#: Runs in a child process: ``PRELUDE + statement``, with `path` and `kind` from the arguments.
PRELUDE = f"""
import os, resource, sys
import numpy as np
from triqs_mldmft.util import replacement
from triqs_mldmft.util.storage import save_model
path, kind = sys.argv[1:]
def write_data():
    if kind == "archive":
        from triqs_mldmft.io.archive_writing import write_entries
        write_entries(path, {{"large": np.ones(50_000)}})
    elif kind == "database":
        from triqs_mldmft import merge_databases
        merge_databases(path, {str(STORED / "database.h5")!r})
    else:
        save_model(path, "impurity", {{"count": 2, "large": np.ones(50_000)}})
def kill_process(*arguments):
    os.kill(os.getpid(), 9)
"""
UNLOCKED_JOB = """
import sys, h5py
with h5py.File(sys.argv[1], "a", locking=False) as file:
    print(flush=True)
    input()
    file["late_iteration"] = 7
"""


def write_version(path, kind, count):
    """Write the `count`th version of a file: with `count` entries, records or as a value."""
    if kind == "archive":
        write_entries(path, {f"entries/{count}": count})
    elif kind == "database":
        with open_writer(path) as writer:
            writer.add_records(Database(STORED / "database.h5").records[:count])
    else:
        save_model(path, "impurity", {"count": count})


def read_version(path, kind):
    if kind == "archive":
        with h5py.File(path) as file:
            return len(file["entries"])
    return len(Database(path)) if kind == "database" else load_model(path)["count"]


def run_child(statement, path, kind):
    command = [sys.executable, "-B", "-c", PRELUDE + statement, path, kind]
    return subprocess.run(command, capture_output=True, text=True)


def list_file_names(path):
    return sorted(os.listdir(path.parent))


def make_failing_call(error_number):
    def raise_error(*arguments):
        raise OSError(error_number, os.strerror(error_number))

    return raise_error


@contextmanager
def run_unlocked_job(path):
    """Keep `path` open in a process that takes no lock, and that writes an entry on exit."""
    command = [sys.executable, "-c", UNLOCKED_JOB, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        try:
            yield job
        finally:
            job.communicate(b"\n")
    assert job.returncode == 0


@pytest.fixture(params=["archive", "database", "model"])
def kind(request):
    return request.param


@pytest.fixture
def path(kind, tmp_path):
    write_version(tmp_path / "file.h5", kind, 1)
    return tmp_path / "file.h5"


def test_other_entries_and_mode_are_preserved(path, kind):
    write_entries(path, {"run": {"mu": 0.5, "names": ["up", "down"]}})
    with h5py.File(path, "a") as file:
        file.attrs["author"] = "é"
        file["seed"] = np.arange(3)  # a key of models in version 0.1.0
        file["soft"] = h5py.SoftLink("/run")
        file["external"] = h5py.ExternalLink(str(STORED / "pairs.h5"), "/ipt_pairs")
    path.chmod(0o600)
    write_version(path, kind, 2)
    assert read_version(path, kind) == 2
    assert path.stat().st_mode & 0o777 == 0o600
    with h5py.File(path) as file:
        assert file.attrs["author"] == "é"
        assert file["seed"][()].tolist() == [0, 1, 2]
        assert file.get("soft", getlink=True).path == "/run"
        assert file.get("external", getlink=True).path == "/ipt_pairs"
    with HDFArchive(str(path), "r") as archive:
        assert archive["run"] == {"mu": 0.5, "names": ["up", "down"]}
    assert list_file_names(path) == ["file.h5"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change the owner of a file")
@pytest.mark.parametrize("is_privileged", [True, False])
def test_owner_and_group_are_preserved(path, kind, is_privileged, monkeypatch):
    os.chown(path, OTHER_ID, OTHER_ID + 1)
    if not is_privileged:
        monkeypatch.setattr(os, "chown", make_failing_call(errno.EPERM))
    write_version(path, kind, 2)
    assert read_version(path, kind) == 2
    assert (path.stat().st_uid, path.stat().st_gid) == (OTHER_ID, OTHER_ID + 1)


def test_extended_attributes_are_preserved(path, kind):
    try:
        os.setxattr(path, "user.project", b"SrVO3")
    except (AttributeError, OSError):
        pytest.skip("the file system has no extended attributes")
    write_version(path, kind, 2)
    assert os.getxattr(path, "user.project") == b"SrVO3"


def test_hard_and_symbolic_links_are_preserved(path, kind):
    path.with_name("hard.h5").hardlink_to(path)
    path.with_name("symbolic.h5").symlink_to(path)
    write_version(path.with_name("symbolic.h5"), kind, 2)
    assert read_version(path.with_name("hard.h5"), kind) == 2
    assert path.samefile(path.with_name("hard.h5"))
    assert path.with_name("symbolic.h5").is_symlink()
    assert list_file_names(path) == ["file.h5", "hard.h5", "symbolic.h5"]


def test_read_only_file_is_refused(path, kind):
    path.chmod(0o444)
    with pytest.raises(InputError, match="read-only"):
        write_version(path, kind, 2)
    assert read_version(path, kind) == 1


def test_file_system_without_flock_works(path, kind, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", make_failing_call(errno.ENOSYS))
    write_version(path, kind, 2)
    assert read_version(path, kind) == 2
    assert list_file_names(path) == ["file.h5"]


def test_without_flock_a_second_writer_is_refused_unless_the_first_has_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", make_failing_call(errno.ENOLCK))
    path = tmp_path / "database.h5"
    with open_writer(path), pytest.raises(InputError, match="being written by another run"):
        write_version(path, "database", 1)
    lock_path = tmp_path / ".database.h5.journal.lock"
    with subprocess.Popen(["true"]) as ended:
        lock_path.write_text(f"{socket.gethostname()} {ended.pid}")
    write_version(path, "database", 1)
    lock_path.write_text("another-host 1")
    with pytest.raises(InputError, match=f"remove {lock_path}"):
        write_version(path, "database", 2)
    os.utime(lock_path, (0, time.time() - locks.LOCK_EXPIRY_SECONDS - 1))
    write_version(path, "database", 2)
    assert len(Database(path)) == 2


@pytest.mark.slow
@pytest.mark.parametrize("has_flock", [True, False])
def test_concurrent_writers_of_a_new_archive_keep_all_keys(has_flock, tmp_path):
    script = f"""
import fcntl, sys
from triqs_mldmft.io.archive_writing import write_entries
def raise_not_implemented(*arguments):
    raise OSError({errno.ENOSYS}, "not implemented")
if not {has_flock}:
    fcntl.flock = raise_not_implemented
print(flush=True)
for line in sys.stdin:
    write_entries(line.rstrip(), {{sys.argv[1]: 1}})
    print(flush=True)
"""
    paths = [tmp_path / f"{index}.h5" for index in range(10)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        commands = [[sys.executable, "-c", script, key] for key in "ab"]
        writers = [stack.enter_context(subprocess.Popen(command, **pipes)) for command in commands]
        for path in paths:
            for writer in writers:
                assert writer.stdout.readline()
            for writer in writers:
                print(path, file=writer.stdin, flush=True)
        for writer in writers:
            writer.communicate()
    for path in paths:
        with h5py.File(path) as file:
            assert set(file) == {"a", "b"}


def test_file_that_is_open_for_writing_is_refused(path, kind):
    with h5py.File(path, "a"), pytest.raises(InputError, match="it is locked"):
        write_version(path, kind, 2)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize("kind", ["archive"])
def test_local_job_without_locks_is_detected(path, kind):
    with run_unlocked_job(path) as job, pytest.raises(InputError, match=f"process {job.pid} has"):
        write_version(path, kind, 2)
    with h5py.File(path) as file:
        assert file["late_iteration"][()] == 7


@pytest.mark.parametrize("kind", ["archive"])
def test_results_of_an_undetectable_job_are_in_the_named_file(path, kind, monkeypatch, caplog):
    monkeypatch.setattr(locks, "can_detect_writers", lambda path: False)
    monkeypatch.setattr(locks, "_find_writing_process", lambda path: None)
    with run_unlocked_job(path):
        write_version(path, kind, 2)
        write_version(path, kind, 3)
    (retained,) = path.parent.glob("file.h5.replaced-*")
    assert retained.name in caplog.text
    assert read_version(path, kind) == 3
    with h5py.File(retained) as file:
        assert file["late_iteration"][()] == 7


@pytest.mark.parametrize("kind", ["model"])
def test_only_unmodified_previous_versions_expire(path, kind, monkeypatch):
    unmodified = path.with_name("file.h5.replaced-1000000000")
    modified = path.with_name("file.h5.replaced-2")
    for retained in unmodified, modified:
        retained.touch()
        os.utime(retained, (1, 1))
    write_version(path, kind, 2)
    assert unmodified.exists()
    next_month = time.time() + 30 * 86400
    monkeypatch.setattr(time, "time", lambda: next_month)
    write_version(path, kind, 3)
    assert list_file_names(path) == ["file.h5", modified.name]


def test_file_size_limit_gives_one_error_and_loses_nothing(path, kind):
    contents = path.read_bytes()
    limit = f"resource.setrlimit(resource.RLIMIT_FSIZE, ({len(contents) + 1000},) * 2)"
    statement = f"""{limit}
try:
    write_data()
except OSError as error:
    sys.exit(f"{{type(error).__name__}}: {{error}}")
"""
    child = run_child(statement, path, kind)
    assert child.returncode == 1
    (message,) = child.stderr.splitlines()
    assert message.startswith(f"WriteError: Cannot write {path}")
    assert "File too large" in message
    assert read_version(path, kind) == 1
    write_version(path, kind, 2)
    assert read_version(path, kind) == 2
    assert list_file_names(path) == ["file.h5"]


def test_killed_write_loses_nothing_and_next_write_removes_its_copy(path, kind):
    contents = path.read_bytes()
    child = run_child("replacement.flush_to_disk = kill_process; write_data()", path, kind)
    assert child.returncode == -signal.SIGKILL, child.stderr
    assert path.read_bytes() == contents
    assert len(list(path.parent.glob(".*.tmp"))) == 1
    write_version(path, kind, 2)
    assert read_version(path, kind) == (40 if kind == "database" else 2)  # from the journal
    assert list_file_names(path) == ["file.h5"]


@pytest.mark.parametrize("kind", ["model"])
def test_killed_overwrite_of_a_hard_linked_file_leaves_a_named_complete_copy(path, kind):
    path.with_name("hard.h5").hardlink_to(path)
    child = run_child("replacement.shutil.copyfileobj = kill_process; write_data()", path, kind)
    assert child.returncode == -signal.SIGKILL, child.stderr
    with pytest.raises(InputError, match=r"file\.h5\.recovery has the complete contents"):
        write_version(path, kind, 3)
    assert read_version(path.with_name("file.h5.recovery"), kind) == 2


def test_full_disk_during_overwrite_of_a_hard_linked_file_loses_nothing(tmp_path, monkeypatch):
    def write_partially(reader, writer):
        writer.write(reader.read(2))
        make_failing_call(errno.ENOSPC)()

    path = tmp_path / "table.dat"
    path.write_text("old")
    path.with_name("hard.dat").hardlink_to(path)
    monkeypatch.setattr("shutil.copyfileobj", write_partially)
    with pytest.raises(WriteError, match="No space left"), write_atomically(path) as temporary:
        temporary.write_text("new and longer")
    assert path.read_text() == "old"
    assert list_file_names(path) == ["hard.dat", "table.dat"]


@pytest.mark.parametrize("name", ["database", "impurity_model", "lattice_model"])
def test_entries_added_to_a_file_of_version_0_1_are_preserved(name, tmp_path):
    path = tmp_path / "old.h5"
    path.write_bytes((STORED / f"{name}.h5").read_bytes())
    write_entries(path, {"notes": "kept"})
    save_model(path, load_model(path)["kind"], {"count": 1})
    with h5py.File(path) as file:
        assert set(file) == {"kind", "format_version", "count", "notes"}


@pytest.mark.parametrize("kind", ["database"])
def test_unknown_column_is_ignored_by_readers_and_never_deleted(path, kind):
    write_entries(path, {"records/label": "mine"})
    contents = path.read_bytes()
    assert len(Database(path)) == 1
    with pytest.raises(InputError, match=r"unknown entries \['label'\]"):
        merge_databases(path, STORED / "database.h5")
    assert path.read_bytes() == contents
