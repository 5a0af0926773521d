"""A database: one HDF5 file of DMFT solutions, and a journal of the points not yet in it.

An HDF5 file can be lost if its writer is killed. So a writer appends each finished point to the
journal, and replaces the file when it ends. Readers and the next writer include the journal of a
killed run.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, convert_write_errors
from ..lattice_problem import DMFTResult
from ..util.locks import lock_exclusively
from ..util.replacement import copy_metadata
from ..util.storage import PathLike, check_writable, load_model, save_model
from .columns import decode_columns, encode_columns, find_unknown_entries
from .records import FIELDS, Record, decode_record, recompute_quasiparticle_weight

MAX_POINTS = 1_000_000


def _get_journal_path(path: PathLike) -> Path:
    target = Path(path).resolve()
    return target.with_name(f"{target.name}.journal")


def _read_journal(path: PathLike) -> list[Record]:
    """Return the records in the journal of the database `path`, without an incomplete last line."""
    journal_path = _get_journal_path(path)
    try:
        lines = journal_path.read_bytes().split(b"\n")[:-1]
        return [record for line in lines for record in json.loads(line)]
    except FileNotFoundError:
        return []
    except ValueError as error:
        raise InputError(
            f"The journal {journal_path} is damaged ({error}): remove it, and build_database "
            "solves its points again."
        ) from error


def _sort_distinct_records(records: Iterable[Record]) -> list[Record]:
    """Return each record once, in an order that is independent of the order of completion."""
    distinct = {(record["key"], record["branch"]): record for record in records}
    sort_fields = ("beta", "U", "mu", "key", "branch")
    return sorted(distinct.values(), key=lambda record: [record[name] for name in sort_fields])


class Database(Sequence[DMFTResult]):
    """The solutions in a database file, as a read-only sequence of `DMFTResult`.

    It is sorted by beta, U and mu, and includes the points that did not converge. Each result is
    built when it is read.

    Parameters
    ----------
    path : path
        A file that `build_database`, `add_run` or `merge_databases` wrote.
    """

    def __init__(self, path: PathLike) -> None:
        if not Path(path).is_file():
            raise InputError(
                f"There is no database {path}: check the path, or make one with build_database."
            )
        self.path = Path(path)
        # Read the journal first: a writer that ends in between has moved its points to the file.
        records = _read_journal(path)
        columns = load_model(path, "database")["records"]
        records += decode_columns(columns)
        self.records = _sort_distinct_records(map(recompute_quasiparticle_weight, records))
        self._unknown_columns = find_unknown_entries(columns)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [decode_record(record) for record in self.records[index]]
        return decode_record(self.records[index])

    def column(self, name: str) -> np.ndarray:
        """Return the field `name` of every record, such as "U", "density", "Z" or "converged"."""
        if name not in FIELDS:
            raise InputError(f"name must be one of {FIELDS}, got {name!r}.")
        return np.array([record[name] for record in self.records])

    def summary(self) -> dict[str, Any]:
        """Return the record counts, and the parameter ranges of the converged records."""
        converged = [record for record in self.records if record["converged"]]
        insulator_count = sum(record["insulator"] for record in converged)
        summary = {
            "records": len(self),
            "metals": len(converged) - insulator_count,
            "insulators": insulator_count,
            "not_converged": len(self) - len(converged),
            "methods": sorted({record["method"] for record in converged}),
            "lattices": sorted({record["lattice"] for record in converged}),
        }
        for name in "beta", "U", "mu", "density":
            if values := [record[name] for record in converged]:
                summary[name] = [min(values), max(values)]
        return summary

    def __repr__(self) -> str:
        return f"Database({str(self.path)!r}) with {self.summary()}"


def _read_for_update(path: PathLike) -> list[Record]:
    """Return the records of a database whose columns can be rewritten without loss."""
    database = Database(path)
    if database._unknown_columns:
        raise InputError(
            f"The group 'records' of {path} has the unknown entries {database._unknown_columns}, "
            "which adding a point would delete: move them out of that group."
        )
    return database.records


class Writer:
    """Appends records to the journal of a database. `open_writer` makes one.

    Attributes
    ----------
    keys : set of int
        The keys of the points that the database has.
    """

    def __init__(self, path: PathLike, lock_path: Path) -> None:
        self._path = path
        self._lock_path = lock_path
        self._journal_path = _get_journal_path(path)
        self.keys = {record["key"] for record in _read_for_update(path)}
        if self._journal_path.exists():  # a killed run may have left an incomplete last line
            os.truncate(self._journal_path, self._journal_path.read_bytes().rfind(b"\n") + 1)

    def add_records(self, records: list[Record]) -> None:
        """Write `records` to disk: all of them, or none if the process is killed."""
        if not records:
            return
        line = json.dumps(records, default=np.ndarray.tolist).encode() + b"\n"
        with convert_write_errors(self._journal_path):
            if not self._journal_path.exists():
                check_writable(self._path)
                self._journal_path.touch(0o600)
                copy_metadata(Path(self._path), self._journal_path)
            with self._journal_path.open("ab") as journal:
                journal.write(line)
                journal.flush()
                os.fsync(journal.fileno())
            self._lock_path.touch()
        self.keys.update(record["key"] for record in records)


@contextmanager
def open_writer(path: PathLike) -> Iterator[Writer]:
    """Yield the only writer of the database `path`, which is created if it is missing or empty.

    The journal is moved into the file on exit, also after an exception.
    """
    journal_path = _get_journal_path(path)
    if not Path(path).is_file() or not Path(path).stat().st_size:
        check_writable(path)
    conflict = (
        f"The database {path} is being written by another run: wait for it to end, or write to "
        "another file and merge the two."
    )
    with lock_exclusively(journal_path, timeout=0, conflict_message=conflict) as lock_path:
        if not Path(path).exists() or not Path(path).stat().st_size:
            save_model(path, "database", {"records": {}})
        writer = Writer(path, lock_path)
        try:
            yield writer
        finally:
            if journal_path.exists():
                save_model(path, "database", {"records": encode_columns(_read_for_update(path))})
                journal_path.unlink()


def merge_databases(target: PathLike, *sources: PathLike) -> Database:
    """Add the records of `sources` to `target`, and return that database.

    Parameters
    ----------
    target : path
        A new or an existing database. A point that it already has keeps its solution.
    *sources : path
    """
    databases = [Database(source) for source in sources]
    with open_writer(target) as writer:
        for database in databases:
            records = [record for record in database.records if record["key"] not in writer.keys]
            writer.add_records(records)
    return Database(target)
