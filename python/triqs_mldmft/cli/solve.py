"""``mldmft solve``."""

import math
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from tqdm import tqdm

from ..convert import gf, mpi
from ..convert.operators import triqs_operators
from ..dmft.progress import Progress, ProgressCallback
from ..errors import InputError, import_required
from ..interface.lattice_solver import LatticeSolver
from ..lattice import AnyLattice, MultiBand
from ..numerics.matsubara import compute_frequencies
from .options import check_magnitudes, make_lattices
from .output import (
    check_output,
    has_archive_suffix,
    make_element_columns,
    write_archive,
    write_table,
)
from .report import Report

_ARCHIVE_KEY = "solver"
_SPINS = ("up", "down")
_MAX_ORBITALS = 5
_REPORTED_ATTRIBUTES = (
    "phase",
    "phase_probability",
    "coexisting",
    "mu",
    "density",
    "Z",
    "double_occupancy",
    "kinetic_energy",
    "interaction_energy",
    "method_used",
    "error_estimate",
    "converged",
)


def solve_lattice(arguments: Namespace) -> Report:
    """Solve the Hubbard or Kanamori model, write the output, and report the solution."""
    mpi.run_on_master(lambda: check_output(arguments, key=_ARCHIVE_KEY))
    lattice = make_lattices(arguments)[0]
    orbital_count = _count_orbitals(arguments, lattice)
    h_int = _make_interaction(arguments, orbital_count)
    options = {name: getattr(arguments, name) for name in ("method", "tolerance", "model")}
    n_tau = max(10001, 6 * arguments.n_iw + 1)  # CTHYB's default, and its minimum for this n_iw
    gf_struct = [(spin, orbital_count) for spin in _SPINS]
    solver = LatticeSolver(arguments.beta, gf_struct, arguments.n_iw, n_tau, **options)
    with _show_progress_bar() as update_bar:
        solver.solve(
            h_int=h_int,
            lattice=lattice,
            mu=arguments.mu,
            density=arguments.density,
            phase=arguments.phase,
            progress=update_bar,
        )
    if arguments.output:
        mpi.run_on_master(lambda: _write_solution(arguments, solver))
    report = {name: getattr(solver, name) for name in _REPORTED_ATTRIBUTES}
    report["Im_Sigma_iw0"] = np.squeeze(solver.Sigma_iw["up"](0).diagonal().imag)
    report["exit_status"] = int(not solver.converged)
    return report


def _count_orbitals(arguments: Namespace, lattice: AnyLattice) -> int:
    count = 1 if arguments.orbitals is None else arguments.orbitals
    if isinstance(lattice, MultiBand):
        count = lattice.orbital_count
        if arguments.orbitals not in (None, count):
            raise InputError(
                f"--orbitals is {arguments.orbitals}, but {arguments.wannier90} has {count} "
                "Wannier functions: omit it."
            )
    if not 1 <= count <= _MAX_ORBITALS:
        raise InputError(
            f"The model has {count} orbitals, and solve takes 1 to {_MAX_ORBITALS}, all correlated "
            "and on one site. For ligand bands or several sites, use dft_tools with Solver."
        )
    return count


def _make_interaction(arguments: Namespace, orbital_count: int) -> Any:
    """Return U n_up n_down, or the Kanamori interaction with spin flip and pair hopping."""
    if orbital_count == 1:
        if arguments.J:
            raise InputError(f"-J is {arguments.J:g}, but the model has one orbital: omit it.")
        return arguments.U * triqs_operators.n("up", 0) * triqs_operators.n("down", 0)
    if arguments.J is None:
        raise InputError(
            f"The model has {orbital_count} orbitals: pass Hund's coupling with -J, which may be 0."
        )
    check_magnitudes(arguments, "U", "J")
    util = import_required("triqs.operators.util", "The Kanamori interaction")
    same_spin, opposite_spin = util.U_matrix_kanamori(orbital_count, arguments.U, arguments.J)
    return util.h_int_kanamori(
        _SPINS, orbital_count, same_spin, opposite_spin, arguments.J, off_diag=True
    )


@contextmanager
def _show_progress_bar() -> Iterator[ProgressCallback]:
    """Yield a callback that shows, on a terminal, how far the residual has fallen in log scale."""
    bar_format = "DMFT {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    is_disabled = None if mpi.is_master() else True  # None: unless standard error is a terminal
    with tqdm(total=1.0, bar_format=bar_format, disable=is_disabled, leave=False) as bar:

        def update_bar(progress: Progress) -> None:
            residual = max(progress.residual, progress.tolerance)
            is_started = residual < 1  # False for NaN too
            bar.n = math.log(residual) / math.log(progress.tolerance) if is_started else 0.0
            bar.set_postfix_str(f"iteration {progress.iteration}, residual {progress.residual:.1e}")

        yield update_bar


def _write_solution(arguments: Namespace, solver: LatticeSolver) -> None:
    if has_archive_suffix(arguments.output):
        write_archive(arguments, {_ARCHIVE_KEY: solver})
        return
    blocks = {spin: gf.get_positive_frequencies(solver.Sigma_iw[spin]) for spin in _SPINS}
    if blocks["up"].shape[1] == 1:
        blocks = {"": blocks["up"]}
    columns = {"w_n": compute_frequencies(solver.beta, solver.n_iw)}
    write_table(arguments.output, columns | make_element_columns("Sigma", blocks))
