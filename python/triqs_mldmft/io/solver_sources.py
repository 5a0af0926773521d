"""Solvers, CTHYB's or ours and live or stored, as the input of a continuation."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from ..continuation.pipeline import BlockMoments
from ..convert import gf
from ..errors import import_required
from ..numerics.matsubara import compute_frequencies
from ..problem import invert_matrices
from .sources import (
    Source,
    add_interaction,
    add_weiss_field,
    extract_matching_blocks,
    get_blocks,
    is_filled,
    is_green_function,
    make_unsolved_error,
    parse_hamiltonian,
    read_function,
    read_green,
    solve_dyson_equation,
)

#: It returns a member or a parameter of a solver by its name, or None.
MemberGetter = Callable[[str], Any]

#: The relative errors of the moments of a Monte Carlo solver, and of our other methods.
_MEASURED_MOMENT_ACCURACY = 3e-3
_COMPUTED_MOMENT_ACCURACY = 1e-4
_CONSTRUCTOR_PARAMETERS = ("delta_interface", "n_iw")
_SOLVE_PARAMETERS = ("h_int", "h_loc0", "measure_density_matrix")


def make_member_getter(solver: Any) -> MemberGetter:
    """Return the getter of a live solver."""

    def get_member(name: str) -> Any:
        if name in _CONSTRUCTOR_PARAMETERS:
            parameters = getattr(solver, "constr_parameters", None)
        elif name in _SOLVE_PARAMETERS:
            outputs = map(get_member, ("method_used", "G_tau", "G_l"))
            is_solved = any(output is not None for output in outputs)
            parameters = getattr(solver, "last_solve_parameters", None) if is_solved else None
        else:
            return getattr(solver, name, None)
        # They are dicts in CTHYB 3, and objects with attributes in CTHYB 4.
        if isinstance(parameters, Mapping):
            return parameters.get(name)
        return getattr(parameters, name, None)

    return get_member


def read_solver(get_member: MemberGetter, name: str, kind: str) -> Source:
    """Return the self-energy or the G of a solver, with what else the solver knows of it.

    Parameters
    ----------
    get_member : callable
        It returns a member or a parameter by its name, or None.
    name : str
        It identifies the solver in error messages.
    kind : "self_energy" or "green"
    """
    weiss = _read_weiss(get_member)
    is_sampled = get_member("method_used") in (None, "cthyb")
    if kind == "green":
        # CTHYB replaces the tail of G_iw, so its measurements come first.
        names = ["G_tau", "G_l", "G_iw"] if is_sampled else ["G_iw"]
        if get_member("is_post_processed"):  # only the raw results show the noise then
            names = ["G_iw_raw"]
        green = next(filter(is_filled, map(get_member, names)), None)
        if green is None:
            raise make_unsolved_error(name)
        source = add_weiss_field(read_green(green), [weiss])
    else:
        source = _read_sigma(get_member, weiss, name)
    source = add_interaction(source, get_member("h_int"))
    if get_member("method_used"):  # it is one of our solvers
        source = replace(source, lattice=get_member("lattice"), mu=get_member("mu"))
    if not is_sampled:
        source = replace(source, solver_error=float(get_member("error_estimate")))
    if kind == "green":
        return source
    if not is_sampled:
        moments = _convert_moments(get_member("Sigma_moments"), source)
        return replace(source, moments=moments, moment_accuracy=_COMPUTED_MOMENT_ACCURACY)
    if get_member("measure_density_matrix"):  # otherwise CTHYB keeps those of an earlier solve
        source = add_measured_moments(source, get_member)
    return _restore_raw_sigma(source, get_member("Sigma_iw_raw"))


def _read_sigma(get_member: MemberGetter, weiss: Any, name: str) -> Source:
    suffix = "_raw" if get_member("is_post_processed") else ""
    sigma = get_member(f"Sigma_iw{suffix}")
    if not (get_member("method_used") or is_filled(sigma)):
        measurements = map(get_member, ("G_tau", "G_l"))
        if weiss is None:
            raise make_unsolved_error(name)
        return solve_dyson_equation(read_function(weiss, "G0_iw"), measurements, name)
    source = read_function(sigma, "Sigma_iw")
    return replace(
        source,
        green=extract_matching_blocks(source, [get_member(f"G_iw{suffix}")]),
        weiss=extract_matching_blocks(source, [weiss]),
    )


def _read_weiss(get_member: MemberGetter) -> gf.BlockGf | None:
    """Return G0(iw), or None for a solver with delta_interface that has not solved."""
    if not get_member("delta_interface"):  # otherwise CTHYB aborts the interpreter on this access
        return get_member("G0_iw")
    h_loc0 = get_member("h_loc0")
    if h_loc0 is None:
        return None
    delta_tau = get_member("Delta_tau")
    beta = delta_tau.mesh.beta
    n_iw = int(get_member("n_iw"))
    iw = 1j * compute_frequencies(beta, n_iw)[:, None, None]
    parts = get_blocks(delta_tau)
    sizes = {block: part.target_shape[0] for block, part in parts.items()}
    levels = parse_hamiltonian(h_loc0, sizes, "h_loc0").one_body
    values = {}
    for block, part in parts.items():
        delta_iw = gf.transform_tau_to_iw(part.data, beta, n_iw)
        inverse = iw * np.eye(sizes[block]) - levels.get(block, 0) - delta_iw
        values[block] = gf.extend_to_negative_frequencies(invert_matrices(inverse))
    return gf.make_block_gf(gf.make_matsubara_mesh(beta, n_iw), values)


def _restore_raw_sigma(source: Source, sigma_raw: Any) -> Source:
    """Undo the solver's replacement of the tail, unless the script has changed Sigma since."""
    if not is_green_function(sigma_raw):
        return source
    raw = read_function(sigma_raw, "Sigma_iw_raw").sigma
    if all(np.array_equal(raw[block][0], values[0]) for block, values in source.sigma.items()):
        return replace(source, sigma=raw)
    return source


def add_measured_moments(source: Source, get_member: MemberGetter) -> Source:
    """Return `source` with the moments of a Monte Carlo run.

    Parameters
    ----------
    source : Source
    get_member : callable
        It returns ``Sigma_moments``, ``density_matrix``, ``h_loc_diagonalization`` or ``h_int`` by
        name, or None.
    """
    moments = _convert_moments(get_member("Sigma_moments"), source)
    # CTHYB subtracts the element-wise square of the Hartree matrix from the second moment, instead
    # of its matrix square. A file does not say which code wrote it, so such weights are recomputed.
    unreliable = [
        block
        for block, (constant, weight) in (moments or {}).items()
        if constant is not None and weight is not None and _squares_differ(constant, weight)
    ]
    if moments is None:
        moments = _compute_moments(source.block_sizes, get_member)
    elif unreliable:
        sizes = {block: source.block_sizes[block] for block in unreliable}
        without_weights = {block: (moments[block][0], None) for block in unreliable}
        moments |= _compute_moments(sizes, get_member) or without_weights
    return replace(source, moments=moments, moment_accuracy=_MEASURED_MOMENT_ACCURACY)


def _squares_differ(constant: np.ndarray, weight: np.ndarray) -> bool:
    difference = np.abs(constant**2 - constant @ constant).max()
    return bool(difference > _MEASURED_MOMENT_ACCURACY * np.abs(weight).max())


def _convert_moments(moments: Any, source: Source) -> dict[str, BlockMoments] | None:
    """Return the pairs in ``Sigma_moments``. CTSEG's have one row, and no weight."""
    if not isinstance(moments, Mapping) or moments.keys() != source.sigma.keys():
        return None
    pairs: dict[str, BlockMoments] = {}
    for block, size in source.block_sizes.items():
        rows = np.asarray(moments[block], complex)
        if not rows.size or rows.size % size**2:
            return None
        rows = rows.reshape(-1, size, size)
        pairs[block] = (rows[0], rows[1] if len(rows) > 1 else None)
    return pairs


def _compute_moments(
    sizes: dict[str, int], get_member: MemberGetter
) -> dict[str, BlockMoments] | None:
    """Return <{A, c^+}> and <{A, A^+}> minus its square, for A = [c, h_int], if they are known."""
    density_matrix = get_member("density_matrix")
    if not density_matrix:
        return None
    operators = import_required("triqs.operators", "Continuation")
    atom_diag = import_required("triqs.atom_diag", "Continuation")  # it registers its h5 format
    atom = get_member("h_loc_diagonalization")
    h_int = get_member("h_int")
    if atom is None or h_int is None:
        return None

    def average_anticommutators(left: list[Any], right: list[Any]) -> np.ndarray:
        pairs = product(left, map(operators.dagger, right))
        values = [atom_diag.trace_rho_op(density_matrix, a * b + b * a, atom) for a, b in pairs]
        return np.array(values, complex).reshape(len(left), -1)

    moments: dict[str, BlockMoments] = {}
    for block, size in sizes.items():
        annihilators = [operators.c(block, index) for index in range(size)]
        commutators = [c * h_int - h_int * c for c in annihilators]
        constant = average_anticommutators(commutators, annihilators)
        weight = average_anticommutators(commutators, commutators) - constant @ constant
        moments[block] = (constant, weight)
    return moments
