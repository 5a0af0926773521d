"""Finding and reading the self-energies in an archive, and the keys for their continuations.

Each layout's module assigns a `Role` to the entries that it recognises. The last iteration of the
only run is then read, with all of its impurities.
"""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import InputError
from ...util.storage import PathLike
from .. import solver_sources, sources
from ..archives import Entry, Reader, format_keys
from ..sources import Source
from . import dft_tools, modest, solid_dmft, stored_solver, tutorial
from .roles import IMAGINARY_AXES, Quantity, Role

logger = logging.getLogger("triqs_mldmft")

_PLURALS = {"self_energy": "self-energies", "green": "Green's functions"}


def assign_roles(reader: Reader) -> dict[Entry, Role]:
    """Return the role of each entry that a continuation can use."""
    roles: dict[str, Role | None] = {}
    for layout in tutorial, dft_tools, modest, solid_dmft:  # a later one overrides an earlier one
        roles |= layout.assign_roles(reader)
    return {entry: role for entry in reader.entries if (role := roles[entry.key])}


def find_candidate_keys(roles: dict[Entry, Role], kind: str = "self_energy") -> list[str]:
    """Return the keys that give a function of this `kind`, in any run and iteration."""
    return [entry.key for entry in _select_candidates(roles, kind)]


def _select_candidates(roles: dict[Entry, Role], kind: str) -> dict[Entry, Role]:
    """Return the solvers and the stored functions, or else the Weiss fields for a self-energy."""

    def select_quantities(*quantities: Quantity) -> dict[Entry, Role]:
        return {entry: role for entry, role in roles.items() if role.quantity in quantities}

    if kind != "green":
        return select_quantities("sigma", "solver") or select_quantities("weiss")
    functions = select_quantities("green")
    preferred: dict[tuple[object, ...], Entry] = {}  # one of G(tau), G_l and G(iw)
    for entry in sorted(functions, key=lambda entry: IMAGINARY_AXES.index(entry.axis)):
        preferred.setdefault((*functions[entry].position, functions[entry].is_auxiliary), entry)
    return {entry: functions[entry] for entry in preferred.values()} | select_quantities("solver")


def find_latest_keys(
    reader: Reader, roles: dict[Entry, Role], kind: str = "self_energy"
) -> list[str]:
    """Return the key of each impurity in the last iteration; raise `InputError` if ambiguous."""
    candidates = _select_candidates(roles, kind)
    if not candidates:
        raise _make_missing_error(reader, kind)
    candidates = {e: role for e, role in candidates.items() if not role.is_auxiliary} or candidates
    last_iterations: dict[tuple[str, int], float] = {}
    for role in candidates.values():
        series = (role.run, role.impurity)
        last_iterations[series] = max(role.iteration, last_iterations.get(series, role.iteration))
    latest = {
        entry.key: role
        for entry, role in candidates.items()
        if role.iteration == last_iterations[role.run, role.impurity]
    }
    if len({role.run for role in latest.values()}) > 1 or len(latest) > len(last_iterations):
        raise InputError(
            f"{reader.path} contains several {_PLURALS[kind]}: choose one with key=, from "
            f"{format_keys(list(latest))}."
        )
    if len({role.iteration for role in latest.values()}) > 1:
        logger.warning(
            "%s: the impurities end at different iterations, as in an interrupted run: reading %s. "
            "To read one iteration, pass its group as key=.",
            reader.path,
            format_keys(list(latest)),
        )
    return sorted(latest, key=lambda key: latest[key].impurity)


def _make_missing_error(reader: Reader, kind: str) -> InputError:
    if not any(entry.format for entry in reader.entries):
        return InputError(
            f"{reader.path} is an HDF5 file with no TRIQS objects: pass a TRIQS archive."
        )
    functions = [f"{entry.key} ({entry.axis} axis)" for entry in reader.entries if entry.axis]
    return InputError(
        f"{reader.path} contains no Matsubara {_PLURALS[kind]} or solvers. It has "
        f"{format_keys(functions or [entry.key for entry in reader.entries])}. If one of these is "
        "the function to continue, pass it as key=."
    )


def read_archive(path: PathLike, key: str | None = None, kind: str = "self_energy") -> list[Source]:
    """Return one source for each impurity of an archive.

    Parameters
    ----------
    path : path
    key : str, optional
        One entry, or a group or list to search. By default the whole archive is searched for its
        last iteration.
    kind : "self_energy" or "green"
    """
    with Reader(path) as reader:
        roles = assign_roles(reader)
        keys = _resolve_key(reader, roles, key, kind)
        logger.info("Reading %s from %s", format_keys(keys), path)
        return [_read_entry(reader, roles, key, kind) for key in keys]


def _resolve_key(reader: Reader, roles: dict[Entry, Role], key: str | None, kind: str) -> list[str]:
    if key is None:
        return find_latest_keys(reader, roles, kind)
    key = key.strip("/")
    members = {entry: role for entry, role in roles.items() if entry.key.startswith(key + "/")}
    return find_latest_keys(reader, members, kind) if _select_candidates(members, kind) else [key]


def _read_entry(reader: Reader, roles: dict[Entry, Role], key: str, kind: str) -> Source:
    role = next((role for entry, role in roles.items() if entry.key == key), Role("sigma", key))
    impurities = {other.impurity for other in roles.values() if other.run == role.run}
    if role.quantity == "solver":
        get_member = stored_solver.make_member_getter(reader, key)
        source = solver_sources.read_solver(
            get_member, f"The solver {key!r} in {reader.path}", kind
        )
    else:
        source = _read_function(reader, roles, key, role, kind)
    output_key = (
        solid_dmft.get_output_key(key, kind)
        or modest.get_output_key(reader, key, kind, role.impurity)
        or dft_tools.get_output_key(kind, role.impurity if len(impurities) > 1 else None)
    )
    return replace(source, key=key, output_key=output_key)


def _read_function(
    reader: Reader, roles: dict[Entry, Role], key: str, role: Role, kind: str
) -> Source:
    def get_member(name: str) -> Any:
        member_key = role.member_keys.get(name)
        return member_key and reader.get(member_key)

    def load_related(quantity: Quantity, axes: tuple[str, ...]) -> Iterator[Any]:
        for axis in axes:
            for entry, other in roles.items():
                is_related = other.position == role.position and not other.is_auxiliary
                if is_related and (other.quantity, entry.axis) == (quantity, axis):
                    yield reader.get(entry.key)

    function = reader.get(key)
    if not sources.is_green_function(function):
        candidates = format_keys(find_candidate_keys(roles, kind))
        raise InputError(
            f"{reader.path} has no Green's function or solver under {key!r}: "
            + (f"choose from {candidates}." if candidates else f"it contains no {_PLURALS[kind]}.")
        )
    if kind == "green":
        source = sources.read_green(function, repr(key))
        source = sources.add_weiss_field(source, load_related("weiss", ("Matsubara",)))
        return sources.add_interaction(source, get_member("h_int"))
    source = sources.read_function(function, repr(key))
    if role.quantity == "weiss":
        measurements = load_related("green", IMAGINARY_AXES)
        source = sources.solve_dyson_equation(source, measurements, f"The group of {key!r}")
    else:
        if "constant" in role.member_keys:
            source = _add_constant(source, get_member("constant"), key)
        source = replace(
            source,
            green=sources.extract_matching_blocks(source, load_related("green", ("Matsubara",))),
            weiss=sources.extract_matching_blocks(source, load_related("weiss", ("Matsubara",))),
        )
    source = sources.add_interaction(source, get_member("h_int"))
    return solver_sources.add_measured_moments(source, get_member)


def _add_constant(source: Source, constants: Any, key: str) -> Source:
    """Add a Hartree term that is stored apart from Sigma, as a list or a dict by block."""
    if isinstance(constants, Mapping):
        constants = [constants.get(block) for block in source.sigma]
    shapes = [np.shape(constant) for constant in constants or []]
    expected = [values.shape[1:] for values in source.sigma.values()]
    if shapes != expected:
        raise InputError(
            f"{key!r} is the dynamic part of Sigma, with blocks of the shapes {expected}, but its "
            f"Hartree term has the shapes {shapes}: add the two, and pass the sum as a BlockGf."
        )
    blocks = zip(source.sigma.items(), constants, strict=True)
    return replace(source, sigma={block: values + constant for (block, values), constant in blocks})
