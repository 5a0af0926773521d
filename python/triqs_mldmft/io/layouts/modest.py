"""A checkpoint of TRIQS's modest: one group for each iteration, called 0, 1, 2, ...

``Sigma_imp_list`` has the dynamic part of each impurity's self-energy, and ``Sigma_hartree_list``
the constant of each of its blocks. Scripts add other entries under names of their own.
"""

import re

from ..archives import Reader
from .roles import OUTPUT_NAMES, Role, parse_name, split_key

_SIGMA_KEY = re.compile(r"((?:.*/)?\d+/)Sigma_imp_list/\d+")


def assign_roles(reader: Reader) -> dict[str, Role | None]:
    """Return the role of each entry in the iterations of a checkpoint."""
    groups = _find_iteration_groups(reader)
    roles: dict[str, Role | None] = {}
    for entry in reader.entries:
        group, name, index = split_key(entry.key)
        if group not in groups:
            continue
        root, _, iteration = group.rstrip("/").rpartition("/")
        position = (f"{root}/checkpoint", int(iteration), index or 0)
        parsed = parse_name(name, entry)
        if name == "Sigma_imp_list":
            member_keys = {"constant": f"{group}Sigma_hartree_list/{index}"}
            roles[entry.key] = Role("sigma", *position, member_keys=member_keys)
        elif parsed is None:
            roles[entry.key] = None
        else:
            is_auxiliary = parsed[0] in ("sigma", "solver") or parsed[1] not in ("", "_list")
            roles[entry.key] = Role(parsed[0], *position, is_auxiliary=is_auxiliary)
    return roles


def get_output_key(reader: Reader, key: str, kind: str, impurity: int) -> str | None:
    """Return a key in the iteration's own group: modest counts each top-level entry as one."""
    group = split_key(key)[0]
    if group not in _find_iteration_groups(reader):
        return None
    return f"{group}{OUTPUT_NAMES[kind]}_{impurity}"


def _find_iteration_groups(reader: Reader) -> set[str]:
    return {match[1] for entry in reader.entries if (match := _SIGMA_KEY.fullmatch(entry.key))}
