"""The real CTHYB as a method."""

from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from ..convert import gf, mpi
from ..convert.operators import Hamiltonian
from ..convert.structure import Structure
from ..errors import UnsupportedError, import_required
from ..impurity.mesh_cutoff import estimate_cutoff_error
from ..impurity.rounding import ROUNDING_THRESHOLD, compute_significance_scale
from ..problem import ImpurityProblem, ImpuritySolution, Measurement
from ..util.arrays import Blocks
from . import noise, validity
from .keywords import (
    TAIL_FIT_KEYWORDS,
    TWO_PARTICLE_ATTRIBUTES,
    convert_parameters,
    find_qmc_requests,
)
from .post_processing import post_process
from .sigma_fit import make_measured_solution

#: The attributes that only CTHYB fills.
MEASURED_ATTRIBUTES = (
    "perturbation_order",
    "perturbation_order_total",
    "performance_analysis",
    "G_tau_accum",
    "asymmetry_G_tau",
    "last_configuration",
    *TWO_PARTICLE_ATTRIBUTES.values(),
)
_COMMON_ATTRIBUTES = (
    "G_tau",
    "G_l",
    "O_tau",
    "G_iw_raw",
    "Sigma_iw_raw",
    "G_moments",
    "Sigma_moments",
    "Sigma_Hartree",
    "orbital_occupations",
    "density_matrix",
    "h_loc_diagonalization",
    "h_loc",
    "h_loc0",
    "Delta_tau",
    "average_sign",
    "average_order",
    "auto_corr_time",
    "solve_status",
)


@cache
def is_installed() -> bool:
    """Return whether triqs_cthyb is installed, without importing it."""
    return find_spec("triqs_cthyb") is not None


@cache
def get_solver_class() -> Any:
    """Return ``triqs_cthyb.Solver`` as of the first call: ``mldmft run`` replaces it afterwards."""
    return import_required("triqs_cthyb", "Quantum Monte Carlo").Solver


@cache
def get_build_option(name: str) -> bool:
    """Return the installed CTHYB's "hybridisation_is_complex" or "local_hamiltonian_is_complex"."""
    solver = get_solver_class()(beta=1.0, gf_struct=[("block", 1)], n_iw=1, n_tau=3, n_l=1)
    return bool(getattr(solver, name))


@dataclass(frozen=True, eq=False)
class CTHYBCandidate:
    """CTHYB for one call of ``Solver.solve``, as a `Candidate`.

    Its error estimate is the error of G, relative to the largest G.

    Attributes
    ----------
    problem : ImpurityProblem
        The problem that `bath` and `h_int` define.
    structure : Structure
    bath : BlockGf
        This rank's ``G0_iw``, or its ``Delta_tau`` with the delta interface.
    h_int : Hamiltonian
    keywords : dict
        This rank's keywords of ``solve``.
    statistics : Statistics
        The sum over all ranks.
    has_extra_terms : bool
        Whether the local Hamiltonian has terms that `problem` does not describe.
    allows_post_processing : bool
        Whether to return a causal fit where `keywords` permit it, in place of CTHYB's own results.
    """

    problem: ImpurityProblem
    structure: Structure
    bath: gf.BlockGf
    h_int: Hamiltonian
    keywords: dict[str, Any]
    statistics: noise.Statistics
    has_extra_terms: bool
    allows_post_processing: bool
    name = "cthyb"

    def check_problem(self, problem: ImpurityProblem) -> None:
        is_complex = not problem.is_real() and is_installed()
        options = ("hybridisation_is_complex", "local_hamiltonian_is_complex")
        validity.check_problem(problem, is_complex and all(map(get_build_option, options)))
        remedies = [] if is_installed() else ["install triqs_cthyb"]
        remedies += [] if "n_cycles" in self.keywords else ["give n_cycles to solve()"]
        if remedies:
            raise UnsupportedError(f"To use it, {' and '.join(remedies)}.")

    def predict_error(self, problem: ImpurityProblem) -> float:
        return noise.predict_noise(problem, self.statistics) if is_installed() else np.inf

    def solve_within_error_bound(
        self, problem: ImpurityProblem, guess: ImpuritySolution | None, fallback_error: float
    ) -> ImpuritySolution:
        return mpi.call_on_all_ranks(self.run_solver)

    def run_solver(self) -> ImpuritySolution:
        """Run CTHYB. Every MPI rank must call this."""
        keywords = self.keywords | {"h_int": self.h_int.operator}
        is_post_processed = self._is_post_processed()
        if is_post_processed and keywords.get("use_norm_as_weight", True):
            keywords.setdefault("measure_density_matrix", True)  # for the moments of Sigma
        if self.problem.is_real() and max(self.structure.sizes.values()) > 1:
            # CTHYB would take the rounding errors of its own matrix inversion for a complex level.
            rounding = ROUNDING_THRESHOLD * float(compute_significance_scale(self.problem)[0])
            keywords["imag_threshold"] = max(keywords.get("imag_threshold", 0.0), rounding)
        outputs = run_cthyb(self.structure, self.bath, keywords)
        if outputs["density_matrix"]:
            trace_rho_op = import_required("triqs.atom_diag", "The density matrix").trace_rho_op
            outputs["interaction_energy"] = trace_rho_op(
                outputs["density_matrix"], self.h_int.operator, outputs["h_loc_diagonalization"]
            ).real
        solution = self._make_raw_solution(outputs)
        if is_post_processed:
            return post_process(solution, self.structure, self.h_int, self.has_extra_terms)
        return solution

    def _is_post_processed(self) -> bool:
        """Return False if the script treats the tail itself, or G is missing or not normalised."""
        keywords = self.keywords
        requests = find_qmc_requests(keywords, len(self.structure.flavours))
        return bool(
            self.allows_post_processing
            and keywords.get("perform_post_proc", True)
            and keywords.get("measure_G_tau", True)
            and not keywords.get("perform_tail_fit")
            and not {"loc_n_min", "loc_n_max"}.intersection(requests)
        )

    def _make_raw_solution(self, outputs: dict[str, Any]) -> ImpuritySolution:
        sigma_iw: Blocks = {}
        g_iw: Blocks = {}
        occupations = {}
        if "G_iw" in outputs:
            sigma_iw = self.h_int.add_one_body(gf.get_block_values(outputs["Sigma_iw"]), -1)
            g_iw = gf.get_block_values(outputs["G_iw"])
            occupations = {
                block: np.real_if_close(g.density().T, 1e-10) for block, g in outputs["G_iw"]
            }
        error = estimate_cutoff_error(self.problem, g_iw) * (not self.structure.delta_interface)
        if outputs["G_tau"] is None:
            error += noise.predict_noise(self.problem, self.statistics)
        else:
            g_tau = {block: g.data for block, g in outputs["G_tau"]}
            error += noise.measure_noise(self.problem, g_tau, self.statistics)
        if occupations:
            error += validity.estimate_unsampled_error(
                self.problem, block_diag(*occupations.values()), self.statistics.cycle_count
            )
        measured = Measurement(sigma_iw, g_iw, outputs)
        return make_measured_solution(self.problem, measured, occupations, error)


def run_cthyb(structure: Structure, bath: gf.BlockGf, keywords: dict[str, Any]) -> dict[str, Any]:
    """Run CTHYB on `bath` (G0_iw or Delta_tau) with `keywords`, and return its attributes."""
    # CTHYB rejects the keywords of a tail fit that it does not make, and 3.x has no configurations.
    has_tail_fit = keywords.get("perform_tail_fit") and keywords.get("perform_post_proc", True)
    unused = set() if has_tail_fit else set(TAIL_FIT_KEYWORDS)
    if keywords.get("initial_configuration") is None:
        unused.add("initial_configuration")
    keywords = {name: value for name, value in keywords.items() if name not in unused}
    if keywords.get("measure_density_matrix"):
        keywords.setdefault("use_norm_as_weight", True)

    solver = get_solver_class()(**structure.arguments)  # a used solver keeps stale measurements
    (solver.Delta_tau if structure.delta_interface else solver.G0_iw) << bath
    solver.solve(**keywords)

    names = [*_COMMON_ATTRIBUTES, *MEASURED_ATTRIBUTES]
    if not structure.delta_interface:
        names.append("Delta_infty")
    if solver.G_iw_raw is not None:
        names += ["G_iw", "Sigma_iw"]
    outputs = {name: _copy_view(getattr(solver, name, None)) for name in names}
    return outputs | {"last_solve_parameters": convert_parameters(solver.last_solve_parameters)}


def _copy_view(value: Any) -> Any:
    """Return `value`, copied if it is a Green's function: those are views into the solver."""
    is_view = isinstance(value, gf.triqs.Gf | gf.triqs.BlockGf | gf.triqs.Block2Gf)
    return value.copy() if is_view else value
