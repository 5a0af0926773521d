"""The numbers and the header of a text table."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...util.arrays import Integer, Real

MAX_BYTES = 50_000_000

_COMMENT_START = re.compile(r"[#!%]|//")
#: Brackets, quotes and bars separate fields. Word processors replace a minus sign by a dash.
_CHARACTER_MAP = str.maketrans(
    dict.fromkeys("()\"'|", " ")
    | dict.fromkeys("\N{MINUS SIGN}\N{EN DASH}\N{EM DASH}\N{FIGURE DASH}", "-")
    | dict.fromkeys("\N{HYPHEN}\N{NON-BREAKING HYPHEN}\N{FULLWIDTH HYPHEN-MINUS}", "-")
)
_NUMBER = re.compile(
    r"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[ed][+-]?\d+)?|nan|inf|infinity)", re.IGNORECASE
)
_DECIMAL_COMMA_NUMBER = re.compile(r"[+-]?\d+(?:,\d+)?(?:[ed][+-]?\d+)?", re.IGNORECASE)
#: Fortran omits the letter before a three-digit exponent.
_MISSING_EXPONENT_LETTER = re.compile(r"(?<=\d)(?=[+-]\d{3}\b)")
_MISSING_VALUE = re.compile(r"n[/.]?a\.?|null|none|nil|missing|undef(?:ined)?", re.IGNORECASE)
_NUMBERED_NAME = re.compile(r"#\s*\[(\d+)\]\s*(\S.*)")


@dataclass(frozen=True, eq=False)
class Table:
    """The content of a text file.

    Attributes
    ----------
    path : str
    values : (n_rows, n_columns) array
        They can be NaN or infinite: `get_column` checks those that are used.
    line_numbers : (n_rows,) array
    header : list of str
        The lines above the first row.
    names : list of str
        The name of each column, or an empty list if the header does not give them.
    """

    path: str
    values: Real
    line_numbers: Integer
    header: list[str]
    names: list[str]

    @property
    def column_count(self) -> int:
        return self.values.shape[1]

    def describe_column(self, index: int) -> str:
        """Return a reference to the zero-based column `index` for a message."""
        return f"column {index + 1}" + (f" ({self.names[index]!r:.40})" if self.names else "")

    def get_column(self, index: int) -> Real:
        """Return the zero-based column `index`, or raise `InputError` if it is not finite."""
        column = self.values[:, index]
        if not (is_finite := np.isfinite(column)).all():
            raise InputError(
                f"{self.path}, line {self.line_numbers[is_finite.argmin()]}: the value in "
                f"{self.describe_column(index)} is NaN or infinite. Correct that row."
            )
        return column

    def convert_column_numbers(self, columns: Sequence[int]) -> list[int]:
        """Return the zero-based indices of a user's one-based `columns`."""
        if not all(1 <= column <= self.column_count for column in columns):
            raise InputError(
                f"{self.path} has columns 1 to {self.column_count}, but {list(columns)} were "
                "requested."
            )
        return [column - 1 for column in columns]

    def select_rows(self, rows: slice | Integer) -> Table:
        """Return the table of `rows`."""
        return replace(self, values=self.values[rows], line_numbers=self.line_numbers[rows])


def check_file_size(path: str) -> None:
    """Raise `InputError` if the file is larger than `MAX_BYTES`."""
    if (size := Path(path).stat().st_size) > MAX_BYTES:
        raise InputError(
            f"{path} has {size / 1e6:.1f} MB, and the limit for a text file is "
            f"{MAX_BYTES // 10**6} MB: keep fewer rows, such as only the lowest frequencies."
        )


def read_table(path: str) -> Table:
    """Read rows of numbers, which may follow a title and a header."""
    check_file_size(path)
    lines = Path(path).read_text("utf-8-sig", errors="replace").splitlines()
    rows: list[list[float]] = []
    line_numbers: list[int] = []
    for line_number, line in enumerate(lines, 1):
        row = _parse_row(line)
        if row is None and rows:
            raise _make_row_error(path, line_number, line)
        if not row:
            continue
        if rows and len(row) != len(rows[0]):
            raise InputError(
                f"{path}: line {line_number} has {len(row)} columns and line {line_numbers[0]} "
                f"has {len(rows[0])}. Complete the short row, or start a header line with #."
            )
        rows.append(row)
        line_numbers.append(line_number)
    if len(rows) < 2:
        raise InputError(
            f"{path} contains no table: expected at least 2 rows of numbers, in UTF-8 text."
        )
    header = lines[: line_numbers[0] - 1]
    for line_number, line in enumerate(header, 1):
        if _is_malformed_row(_split_fields(line), len(rows[0])):
            raise _make_row_error(path, line_number, line)
    names = _find_column_names(header, len(rows[0]))
    return Table(path, np.array(rows), np.array(line_numbers), header, names)


def _parse_row(line: str) -> list[float] | None:
    """Return the numbers of `line` without its comment, or None if a field is not a number."""
    try:
        return [float(field) for field in line.split()]  # the usual case, ten times faster
    except ValueError:
        fields = _split_fields(line)
    if not all(map(_NUMBER.fullmatch, fields)):
        return None
    return [float(field.lower().replace("d", "e")) for field in fields]


def _split_fields(line: str) -> list[str]:
    text = _COMMENT_START.split(line, maxsplit=1)[0].translate(_CHARACTER_MAP)
    text = _MISSING_EXPONENT_LETTER.sub("e", text).replace(";", " ")
    fields = text.split()
    if len(fields) > 1 and "(" not in line and all(map(_DECIMAL_COMMA_NUMBER.fullmatch, fields)):
        return [field.replace(",", ".") for field in fields]
    return text.replace(",", " ").split()


def _is_malformed_row(fields: list[str], column_count: int) -> bool:
    """Return whether a line above the first valid row is data, as opposed to a title or header."""
    if not fields:
        return False
    number_count = sum(bool(_NUMBER.fullmatch(field)) for field in fields)
    if fields[0][0].isalpha() and not _MISSING_VALUE.fullmatch(fields[0]):
        return False
    if len(fields) == column_count:
        return number_count > 0 or all(map(_MISSING_VALUE.fullmatch, fields))
    return 2 * number_count >= len(fields)


def _make_row_error(path: str, line_number: int, line: str) -> InputError:
    field = next(field for field in _split_fields(line) if not _NUMBER.fullmatch(field))
    return InputError(
        f"{path}, line {line_number}: {field[:30]!r} is not a number. Correct it, or start the "
        "line with # if it is a comment."
    )


def _find_column_names(header: list[str], column_count: int) -> list[str]:
    """Return the names in lines such as "# [2] name", or else in the last line of the header."""
    matches = [match for line in header if (match := _NUMBERED_NAME.fullmatch(line.strip()))]
    if [match[1] for match in matches] == [str(index + 1) for index in range(column_count)]:
        return [match[2] for match in matches]
    line = next((line for line in reversed(header) if re.search(r"\w", line)), "")
    if "=" in line:  # parameters of the run
        return []
    line = line.strip("#!%/ \t")
    # The comma in a name such as Sigma[up:0,1] separates nothing.
    for separator in (r"[;\t]|,(?!\d+\])", r"\s{2,}", r"\s+"):
        if len(names := re.split(separator, line)) == column_count:
            return [name.strip("\"' ") for name in names]
    return []
