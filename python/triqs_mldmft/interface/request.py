"""The input of one call of ``Solver.solve``: validated, converted, and equal on all MPI ranks."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..convert import gf, mpi, weiss
from ..convert.operators import Hamiltonian, make_fock_matrix, parse_operator, triqs_operators
from ..convert.structure import Structure
from ..convert.thresholds import drop_small_elements, split_matrix_function
from ..cthyb.keywords import DEFAULTS, find_qmc_requests, validate_keywords
from ..cthyb.noise import Statistics, count_samples
from ..errors import InputError
from ..impurity.ed.size import MAX_FLAVOURS
from ..impurity.rounding import ROUNDING_THRESHOLD, compute_significance_scale
from ..problem import ImpurityProblem, SparseMatrix, compute_g0_iw
from ..util.arrays import Blocks, Complex
from ..util.identity import map_distinct

logger = logging.getLogger("triqs_mldmft")

#: Ranks compare their input at this many frequencies. Within the relative difference, which allows
#: for rounding and a little noise, the master's input stands for all.
_COMPARED_FREQUENCY_COUNT = 8
_MAX_RANK_DIFFERENCE = 1e-4


class Request(NamedTuple):
    """One validated call of ``solve``.

    Attributes
    ----------
    problem : ImpurityProblem
    bath : BlockGf
        ``G0_iw``, or ``Delta_tau`` with the delta interface, without its negligible elements.
    h_int : Hamiltonian
    keywords : dict
    qmc_requirement : str
        What only CTHYB can do and `problem` does not describe. Empty if there is nothing.
    has_extra_terms : bool
        Whether the local Hamiltonian has terms that `problem` does not describe.
    """

    problem: ImpurityProblem
    bath: gf.BlockGf
    h_int: Hamiltonian
    keywords: dict[str, Any]
    qmc_requirement: str
    has_extra_terms: bool


def make_request(structure: Structure, bath: gf.BlockGf, parameters: dict[str, Any]) -> Request:
    """Return the request for `bath` (G0_iw or Delta_tau) and the `parameters` of ``solve``."""
    keywords = validate_keywords(parameters)
    convert_bath = (
        weiss.convert_delta_tau if structure.delta_interface else weiss.convert_g0_to_weiss
    )
    original_iw = convert_bath(bath, structure)
    scale = compute_significance_scale(ImpurityProblem(structure.beta, original_iw, np.zeros(0)))
    off_diag_threshold, imag_threshold = (
        float(keywords.get(name, DEFAULTS[name]))
        for name in ("off_diag_threshold", "imag_threshold")
    )
    weiss_iw = map_distinct(
        lambda values: drop_small_elements(values, scale, off_diag_threshold, imag_threshold),
        original_iw,
    )
    if any(values is not original_iw[block] for block, values in weiss_iw.items()):
        bath = _rebuild_bath(bath, weiss_iw, structure)

    rounding = ROUNDING_THRESHOLD * float(scale[0])
    thresholds = {"off_diag_threshold": rounding, "imag_threshold": max(imag_threshold, rounding)}
    h_int = parse_operator(keywords["h_int"], structure, "h_int", **thresholds)
    extra_term = h_int.unsupported
    if structure.delta_interface:
        thresholds["off_diag_threshold"] = max(off_diag_threshold, rounding)
        h_loc0 = _parse_h_loc0(keywords.get("h_loc0"), structure, thresholds)
        keywords["h_loc0"] = h_loc0.operator
        extra_term = extra_term or h_loc0.unsupported
        weiss_iw = h_loc0.add_one_body(weiss_iw)
    elif keywords.get("h_loc0") is not None and mpi.is_master():
        logger.warning("h_loc0 has no effect without delta_interface=True: G0_iw holds the level.")

    names = find_qmc_requests(keywords, len(structure.flavours))
    correlator = None
    if "measure_O_tau" in names and len(structure.flavours) <= MAX_FLAVOURS:
        correlator = _parse_correlator(keywords["measure_O_tau"], structure)
        names.remove("measure_O_tau")
    problem = ImpurityProblem(
        structure.beta, h_int.add_one_body(weiss_iw), h_int.interaction, correlator
    )
    requirement = f"solve() was given {', '.join(names)}" if names else extra_term
    return Request(problem, bath, h_int, keywords, requirement, bool(extra_term))


def _rebuild_bath(bath: gf.BlockGf, weiss_iw: Blocks, structure: Structure) -> gf.BlockGf:
    """Return a copy of `bath` without the elements that were dropped from `weiss_iw`."""
    if not structure.delta_interface:
        g0_iw = map_distinct(lambda values: compute_g0_iw(structure.iw, values), weiss_iw)
        return structure.make_matsubara_gf(g0_iw)
    blocks = {}
    for block, values in weiss_iw.items():
        has_real, has_imaginary = (part.any(axis=0) for part in split_matrix_function(values))
        data = bath[block].data
        blocks[block] = data.real * has_real + 1j * data.imag * has_imaginary
    return gf.make_block_gf(bath.mesh, blocks)


def _parse_correlator(operators: Any, structure: Structure) -> tuple[SparseMatrix, SparseMatrix]:
    """Return the matrices of B and A: for the `operators` (A, B), CTHYB measures <B(tau) A(0)>."""
    is_pair = isinstance(operators, tuple | list) and len(operators) == 2
    if not (is_pair and all(isinstance(each, triqs_operators.Operator) for each in operators)):
        raise InputError(
            f"measure_O_tau must be a pair of TRIQS Operators such as (Sz, Sz), got {operators!r}."
        )
    first, second = (make_fock_matrix(each, structure, "measure_O_tau") for each in operators)
    if not np.isfinite([*first.data, *second.data]).all():
        raise InputError("measure_O_tau contains NaN or infinity: check its coefficients.")
    return second, first


def gather_requests(make_own_request: Callable[[], Request]) -> tuple[Request, Statistics]:
    """Return this rank's request and the statistics of all ranks. Every rank must call this.

    If `make_own_request` raises on any rank, or the problems differ, all ranks raise.
    """
    if mpi.get_rank_count() == 1:
        request = make_own_request()
        return request, _count_own_samples(request)
    own_requests = []

    def summarise_request() -> tuple[Statistics, list[Complex]]:
        own_requests.append(request := make_own_request())
        return _count_own_samples(request), _compute_fingerprint(request.problem)

    counts, fingerprints = zip(*mpi.gather_results(summarise_request), strict=True)
    for rank, fingerprint in enumerate(fingerprints):
        if not all(map(_is_close, fingerprint, fingerprints[0])):
            raise InputError(
                f"MPI rank {rank} has another bath or h_int than the master: broadcast the input "
                "before solve(), as in S.G0_iw << mpi.bcast(S.G0_iw)."
            )
    return own_requests[0], Statistics(*np.sum(counts, axis=0).tolist())


def _count_own_samples(request: Request) -> Statistics:
    return count_samples(request.keywords, len(request.problem.interaction))


def _parse_h_loc0(operator: Any, structure: Structure, thresholds: dict[str, float]) -> Hamiltonian:
    if operator is None:
        raise InputError(
            "delta_interface=True needs h_loc0 in solve(): the level minus mu, or Operator()."
        )
    h_loc0 = parse_operator(operator, structure, "h_loc0", **thresholds)
    if h_loc0.interaction.any():
        raise InputError("h_loc0 has two-body terms: move them to h_int.")
    return h_loc0


def _compute_fingerprint(problem: ImpurityProblem) -> list[Complex]:
    """Return 1 / G0 at the lowest frequencies, and the non-zero elements of the interaction."""
    iw = problem.iw[:_COMPARED_FREQUENCY_COUNT, None, None]
    inverse_g0 = [
        (iw * np.eye(values.shape[1]) - values[: len(iw)]).ravel()
        for values in problem.weiss_iw.values()
    ]
    interaction = problem.interaction[problem.interaction != 0].astype(complex)
    return [np.concatenate(inverse_g0), interaction]


def _is_close(values: Complex, master_values: Complex) -> bool:
    limit = _MAX_RANK_DIFFERENCE * np.linalg.norm(master_values)
    return values.shape == master_values.shape and np.linalg.norm(values - master_values) <= limit
