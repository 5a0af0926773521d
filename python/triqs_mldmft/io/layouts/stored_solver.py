"""A solver object in an archive.

Its members are read one by one, so neither triqs_cthyb nor the version that wrote it is needed.
"""

from functools import cache
from typing import Any

from ..archives import Reader
from ..solver_sources import MemberGetter
from ..stored import decode_value
from ..stored_lattice import decode_lattice

#: CTHYB's own class uses ``container_set`` and ``solve_parameters``, and ours the other groups.
_SUBGROUPS = (
    "",
    "container_set/",
    "solve_parameters/",
    "last_solve_parameters/",
    "constr_parameters/",
)
_CTHYB_NAMES = {"h_loc_diagonalization": "h_diag"}


def make_member_getter(reader: Reader, key: str) -> MemberGetter:
    """Return the getter of the solver under `key`."""

    @cache
    def get_member(name: str) -> Any:
        for subgroup in _SUBGROUPS:
            value = decode_value(reader.get(f"{key}/{subgroup}{name}"))
            if value is not None and name == "lattice":
                return decode_lattice(value["kind"], value["parameters"])
            if value is not None:
                return value
        return get_member(_CTHYB_NAMES[name]) if name in _CTHYB_NAMES else None

    return get_member
