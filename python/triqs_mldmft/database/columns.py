"""Conversion between records and the columns of a database file, which ``HDFArchive`` can read."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..util.storage import Tree
from .records import FIELDS, Record

_COLUMN_GROUP_KEYS = {"index", "names", "spans", "values"}


def encode_columns(records: Sequence[Record]) -> Tree:
    """Return one dataset or group for each field of `records`."""
    if not records:
        return {}
    return {name: _encode_column([record[name] for record in records]) for name in FIELDS}


def decode_columns(columns: Tree) -> list[Record]:
    """Return the records that `encode_columns` encoded as `columns`."""
    values = {name: _decode_column(columns[name]) for name in FIELDS if name in columns}
    return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]


def find_unknown_entries(columns: Tree) -> list[str]:
    """Return the keys in `columns` that `encode_columns` does not write."""
    unknown = [name for name in columns if name not in FIELDS]
    for name, column in columns.items():
        if name in FIELDS and isinstance(column, dict):
            unknown += [f"{name}/{key}" for key in column.keys() - _COLUMN_GROUP_KEYS]
    return sorted(unknown)


def _encode_column(values: list[Any]) -> Any:
    """Encode numbers as an array, and strings and lists so that equal ones are stored once."""
    if isinstance(values[0], str):
        names, indices = np.unique(values, return_inverse=True)
        return {"index": indices, "names": {str(i): str(name) for i, name in enumerate(names)}}
    if not np.ndim(values[0]):
        return np.array(values)
    span_by_contents: dict[bytes, tuple[int, int]] = {}
    spans = []
    value_count = 0
    for value in values:
        contents = np.asarray(value, float).tobytes()
        if contents not in span_by_contents:
            span_by_contents[contents] = (value_count, value_count + len(value))
            value_count += len(value)
        spans.append(span_by_contents[contents])
    return {"spans": np.array(spans), "values": np.frombuffer(b"".join(span_by_contents))}


def _decode_column(column: Any) -> list[Any]:
    if not isinstance(column, dict):
        return column.tolist()
    if "names" in column:
        return [column["names"][str(index)] for index in column["index"]]
    return [column["values"][start:stop] for start, stop in column["spans"].tolist()]
