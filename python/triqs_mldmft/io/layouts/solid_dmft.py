"""solid_dmft: ``DMFT_results/{last_iter, it_N}/Sigma_freq_k``, where k counts the impurities."""

import re

from ..archives import Reader
from .roles import CURRENT, IMAGINARY_AXES, Quantity, Role

_RESULT_KEY = re.compile(
    r"(?P<group>(?P<run>.*/|)(?:last_iter|it_(?P<iteration>\d+)))/(?P<stem>\w+)_(?P<index>\d+)"
)
_QUANTITIES: dict[str, Quantity] = {
    "Sigma_freq": "sigma",
    "Sigma_dlr": "sigma",
    "G0_freq": "weiss",
    "Gimp_freq": "green",
    "Gimp_time": "green",
    "Gimp_l": "green",
}
_MOMENTS = {
    "Sigma_moments": "Sigma_moments",
    "density_matrix": "full_dens_mat",
    "h_loc_diagonalization": "h_loc_diag",
}


def assign_roles(reader: Reader) -> dict[str, Role | None]:
    """Return the role of each entry that solid_dmft wrote; None if a continuation cannot use it."""
    roles: dict[str, Role | None] = {}
    for entry in reader.entries:
        match = _RESULT_KEY.fullmatch(entry.key)
        if entry.is_solver and "DMFT_input/" in entry.key:
            # store_solver keeps each iteration's solver, whose Sigma is not yet symmetrised.
            roles[entry.key] = Role("solver", entry.key, is_auxiliary=True)
        elif match and match["stem"] in _QUANTITIES and entry.axis in IMAGINARY_AXES:
            roles[entry.key] = _make_role(reader, match)
        elif "DMFT_input/" in entry.key or (match and match["run"].endswith("DMFT_results/")):
            roles[entry.key] = None
    return roles


def _make_role(reader: Reader, match: re.Match[str]) -> Role:
    group, stem, index = match.group("group", "stem", "index")
    inputs = match["run"].removesuffix("DMFT_results/") + "DMFT_input"
    member_keys = {"h_int": f"{inputs}/h_int/{index}"}
    if stem == "Sigma_dlr":  # it has the dynamic part alone
        member_keys["constant"] = f"{group}/Sigma_Hartree_{index}"
    # An antiferromagnet's second sublattice is a copy, whose moments keep the original's spins.
    if stem == "Sigma_freq" and not reader.get(f"{inputs}/afm_mapping/{index}/2"):
        member_keys |= {member: f"{group}/{name}_{index}" for member, name in _MOMENTS.items()}
    return Role(
        _QUANTITIES[stem],
        match["run"],
        CURRENT if match["iteration"] is None else int(match["iteration"]),
        int(index),
        is_auxiliary=stem == "Sigma_dlr",
        member_keys=member_keys,
    )


def get_output_key(key: str, kind: str) -> str | None:
    """Return the key from which solid_dmft reads the real-axis form of the entry `key`."""
    match = re.fullmatch(r"(.*/|)(?:Sigma_freq|Sigma_dlr|Gimp_freq|Gimp_time|Gimp_l)_(\d+)", key)
    stem = "Gimp_Refreq" if kind == "green" else "Sigma_maxent"
    return f"{match[1]}{stem}_{match[2]}" if match else None
