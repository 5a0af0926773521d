"""Archives of the TRIQS tutorials and of users' own loops: ``Sigma-3``, ``loop-003/Sigma_iw``, ...

A number counts iterations or impurities only where the key says so. Any other number, as in
``U-3/Sigma``, distinguishes runs.
"""

import re

from ..archives import Entry, Reader
from .roles import CURRENT, Role, parse_name, split_key

_ITERATION = re.compile(
    r"(?i)[-_]?(?<![a-z])"
    r"(?:(?:iterations/|(?:iteration|iter|ite|it|loop|step)[-_= ]?)(\d+)(?![\d.])|last_iter)"
)
_IMPURITY = re.compile(r"(?i)[-_]?(?<![a-z])(?:impurity|imp|shell|ish)[-_= ]?(\d+)(?![\d.])")
#: The tutorials' own form, as in Sigma-3, Sigma_-3 and S-3.
_NUMBER_SUFFIX = re.compile(r"_?-(\d+)")
_SUPERSEDED = re.compile(r"(?i)raw|_old|_prev")


def assign_roles(reader: Reader) -> dict[str, Role | None]:
    """Return the role that the key of each entry states, or None."""
    return {entry.key: find_role(entry) for entry in reader.entries}


def has_counter(name: str) -> bool:
    """Return whether `name` contains a number that it labels as an iteration or an impurity."""
    return bool(_ITERATION.search(name) or _IMPURITY.search(name))


def find_role(entry: Entry) -> Role | None:
    """Return the role of `entry`, or None if a continuation cannot use it."""
    group, name, index = split_key(entry.key)
    parsed = parse_name(name, entry)
    if parsed is None:
        return None
    quantity, label = parsed
    iteration = CURRENT
    stem = re.sub(r"(?i)^(s|solver)(?=_?-\d)", "", label) if entry.is_solver else label
    if match := _NUMBER_SUFFIX.fullmatch(stem):
        iteration = int(match[1])
        label = label.removesuffix(stem)
    run = group + label + ("" if index is None else f"/{index}")
    if iteration == CURRENT:
        run, number = _remove_counter(_ITERATION, run)
        iteration = CURRENT if number is None else number
    run, impurity = _remove_counter(_IMPURITY, run)
    member_keys = {"h_int": group + "h_int", "Sigma_moments": f"{group}Sigma_moments{parsed[1]}"}
    is_auxiliary = bool(_SUPERSEDED.search(name))
    return Role(quantity, run, iteration, impurity or 0, is_auxiliary, member_keys)


def _remove_counter(pattern: re.Pattern[str], label: str) -> tuple[str, int | None]:
    """Return `label` without the last match of `pattern`, and the number in that match."""
    matches = list(pattern.finditer(label))
    if not matches:
        return label, None
    last = matches[-1]
    return label[: last.start()] + label[last.end() :], None if last[1] is None else int(last[1])
