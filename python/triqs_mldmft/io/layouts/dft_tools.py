"""Scripts for dft_tools, which write to the group ``dmft_output``.

The tutorials keep the current Sigma under a plain name, and the history as ``Sigma-N`` or
``Sigma_iw_N``. With several impurities, scripts store a list or append the impurity's index.
"""

import re
from collections import defaultdict
from dataclasses import replace

from ..archives import Entry, Reader
from . import tutorial
from .roles import OUTPUT_NAMES, Role, split_key

_GROUP = "dmft_output"
#: A name with a trailing number. The 0 of G0 and G_0 is part of the name.
_NUMBERED_NAME = re.compile(r"(?i)(?!g_?0$)((?:g_?0)?\D*?[a-z]|g_?0(?=_))_?(\d+)")


def assign_roles(reader: Reader) -> dict[str, Role | None]:
    """Return the roles of the entries whose number counts impurities or iterations."""
    impurity_count = reader.get("dft_input/n_inequiv_shells")
    has_iterations = reader.get(f"{_GROUP}/iterations") is not None
    roles: dict[str, Role | None] = {}
    for (key, is_list), entries in _group_numbered_entries(reader, bool(impurity_count)).items():
        if impurity_count:
            counts_impurities = list(entries) == list(range(impurity_count))
            counts_iterations = impurity_count == 1
        else:
            counts_impurities = is_list
            counts_iterations = has_iterations
        for number, entry in entries.items():
            role = tutorial.find_role(replace(entry, key=key))
            if role and counts_impurities:
                roles[entry.key] = replace(role, impurity=number)
            elif role and counts_iterations:
                roles[entry.key] = replace(role, iteration=number)
    return roles


def _group_numbered_entries(
    reader: Reader, has_dft_input: bool
) -> dict[tuple[str, bool], dict[int, Entry]]:
    """Return the entries by number, for each key without its number and whether it is a list."""
    groups: dict[tuple[str, bool], dict[int, Entry]] = defaultdict(dict)
    for entry in reader.entries:
        group, name, index = split_key(entry.key)
        is_output = group == f"{_GROUP}/"
        match = _NUMBERED_NAME.fullmatch(name)
        if index is not None and (is_output or has_dft_input):
            groups[group + name, True][index] = entry
        elif is_output and match and not tutorial.has_counter(name):
            groups[group + match[1], False][int(match[2])] = entry
    return groups


def get_output_key(kind: str, impurity: int | None) -> str:
    """Return the key that dft_tools's guide reads, with the index if there are several."""
    key = f"{_GROUP}/{OUTPUT_NAMES[kind]}"
    return key if impurity is None else f"{key}_{impurity}"
