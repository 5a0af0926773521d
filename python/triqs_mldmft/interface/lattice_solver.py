"""`LatticeSolver`: the converged DMFT solution in one call."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..convert import gf, mpi
from ..convert.lattices import check_single_site, convert_lattice
from ..convert.operators import Hamiltonian
from ..convert.orbital_layout import DFT_TOOLS_REMEDY, assign_orbitals
from ..cthyb import keywords
from ..dmft.energies import compute_double_occupancies, compute_energies
from ..dmft.multi_band import solve_multi_band
from ..dmft.multi_band_problem import MultiBandProblem
from ..dmft.progress import ProgressCallback, send_progress_to
from ..dmft.refinement import SOLVER_TOLERANCE_FRACTION
from ..errors import AccuracyWarning, InputError, UnsupportedError
from ..io.stored_lattice import decode_lattice, encode_lattice
from ..lattice import AnyLattice, Lattice
from ..lattice.base_problem import MAX_FREQUENCY_COUNT, PHASES, BaseResult
from ..lattice_problem import LatticeProblem
from ..methods import make_loop_methods
from ..observables import compute_quasiparticle_weight
from ..poles import Poles
from ..predictor.prediction import Prediction, Predictor, solve_with_loop
from ..problem import DEFAULT_TOLERANCE, ImpurityProblem, ImpuritySolution, get_hubbard_u
from ..util.identity import map_distinct
from ..util.threads import limit_blas_threads
from .base import SolverBase, register_format

MAX_FLAVOURS = 10
#: The tolerance of a k sum, as a fraction of the solution's. Its cost grows as log(tolerance)^3.
_K_TOLERANCE_FRACTION = 1e-3
_GENERAL_REMEDY = "Write the DMFT loop with Solver."


class _Answer(NamedTuple):
    """A solution in the user's blocks, and the solver's attributes by name."""

    solution: ImpuritySolution
    attributes: dict[str, Any]


@register_format
class LatticeSolver(SolverBase):
    """The DMFT solution of a Hubbard model with one band, or with up to five on one site.

    It has the constructor and attributes of `Solver`. ``G_iw`` is the local Green's function, and
    ``G0_iw`` is a result.

    For one band and ``method="auto"`` a model predicts the solution, and a DMFT loop follows where
    the prediction misses the tolerance. "learned" never loops. "ed", "ipt" or a configured method
    run the loop with that solver. `model` is a file from `train_lattice_model`. Several bands
    always run the loop, with ED or a configured method.

    Attributes
    ----------
    method_used : "learned" or "loop"
    lattice : Lattice or MultiBand
        That of the last solve. An archive holds it, unless it is a function.
    mu : float
    density : float
        That of ``G_iw``, summed over both spins.
    Z : float, or (n,) array for several bands
        1 / (1 - Im Sigma(iw0) / w0), by orbital.
    double_occupancy : float, or (n,) array for several bands
        <n_up n_down>, by orbital. None if the lattice's orbitals are spin-orbitals.
    kinetic_energy, interaction_energy : float
        <H(k)> with its on-site part, and <h_int>: per cell, for both spins, without the mu term.
    phase : "metal" or "insulator"
        An insulator has a density within 0.01 of an integer, and abs(Im Tr G) rises at iw0.
    phase_probability : float
        The forest's probability for `phase`, or 1 where loops from both sides decided.
    coexisting : bool
        Whether a second solution is stable at this mu.
    converged : bool
        Whether the solution is stable, and close to the fixed point.
    residuals : (n_iterations,) array
        The relative change of the hybridisation at each step of the impurity solver.
    """

    _hdf5_format_ = "MLDMFT_LatticeSolver"
    _STORED_ATTRIBUTES = SolverBase._STORED_ATTRIBUTES | {
        "mu": "mu",
        "density": "density",
        "Z": "Z",
        "double_occupancy": "double_occupancy",
        "kinetic_energy": "kinetic_energy",
        "phase": "phase",
        "phase_probability": "phase_probability",
        "coexisting": "coexisting",
        "converged": "converged",
        "residuals": "residuals",
        "_level": "_level",
    }
    lattice: Any = None
    mu: Any = None
    density: Any = None
    Z: Any = None
    double_occupancy: Any = None
    kinetic_energy: Any = None
    phase: Any = None
    phase_probability: Any = None
    coexisting: Any = None
    converged: Any = None
    residuals: Any = None
    #: The constant part of the Weiss field: a float for one band, and else a matrix by block.
    _level: Any = 0.0

    @property
    def Delta_iw(self) -> gf.BlockGf:
        """The converged hybridisation, which vanishes at infinite frequency."""
        weiss_iw = self.solution.problem.weiss_iw if self.solution else {}
        levels = self._level
        if not isinstance(levels, dict):
            levels = {block: levels * np.eye(weiss.shape[1]) for block, weiss in weiss_iw.items()}
        return self._structure.make_matsubara_gf(
            {block: weiss - levels[block] for block, weiss in weiss_iw.items()}
        )

    def solve(
        self,
        *,
        lattice: Any,
        mu: float | None = None,
        density: float | None = None,
        phase: str = "metal",
        progress: ProgressCallback | None = None,
        **parameters: Any,
    ) -> None:
        """Find the solution for ``h_int`` on `lattice`. A call that raises changes nothing.

        The limits on beta, U, mu and the density are those of `LatticeProblem`.

        Parameters
        ----------
        lattice
            `Bethe`, `Square`, `Cubic`, a density of states, a TRIQS ``TBLattice``, the result of
            `read_wannier90`, or a function from an array of complex z to sum_k 1 / (z - eps_k).
            With several orbitals in ``gf_struct``, each has the band of a one-band lattice.
        mu, density : float
            Give one. With ``h_int = U n_up n_down``, a symmetric band has density 1 at mu = U/2.
        phase : "metal" or "insulator"
            Which solution to return where both are stable.
        progress : callable, optional
            Called after each iteration with its ``iteration``, ``residual`` and ``tolerance``, as
            one named tuple.
        **parameters
            ``h_int``. The Monte Carlo settings of CTHYB are accepted, and have no effect.
        """
        if phase not in PHASES:
            raise InputError(f"phase must be 'metal' or 'insulator', got {phase!r}.")
        given = keywords.validate_keywords(parameters)
        h_int = self._parse_h_int(given["h_int"])
        self._check_request(h_int, keywords.find_qmc_requests(given, len(h_int.interaction)))
        check_single_site(lattice)
        lattice = convert_lattice(lattice)
        tolerance = self.tolerance or DEFAULT_TOLERANCE
        with limit_blas_threads(), send_progress_to(progress):
            if isinstance(lattice, Lattice) and len(h_int.interaction) == 2:
                answer = self._solve_one_band(lattice, h_int, mu, density, phase, tolerance)
            else:
                answer = mpi.run_on_master(
                    lambda: self._solve_multi_band(lattice, h_int, mu, density, phase, tolerance)
                )
        self._warn_if_inaccurate(answer.attributes, tolerance)

        given.pop("h_loc0", None)
        self._publish_solution(self._truncate_mesh(answer.solution), h_int, given, fill_G0_iw=True)
        self.lattice = lattice
        for name, value in answer.attributes.items():
            setattr(self, name, value)

    def __reduce_to_dict__(self) -> dict[str, Any]:
        """Return the members that ``HDFArchive`` writes."""
        members = super().__reduce_to_dict__()
        if encoded := encode_lattice(self.lattice):
            members["lattice"] = {"kind": encoded[0], "parameters": encoded[1]}
        return members

    @classmethod
    def __factory_from_dict__(cls, name: str, members: dict[str, Any]) -> Self:
        """Return the stored solver. Z comes from its Sigma: version 0.1.0 stored another Z."""
        solver = super().__factory_from_dict__(name, members)
        if "lattice" in members:
            stored = members["lattice"]
            solver.lattice = decode_lattice(stored["kind"], stored["parameters"])
        if solver.solution is not None and np.ndim(solver.Z) == 0:
            sigma_iw = next(iter(solver.solution.sigma_iw.values()))
            solver.Z = compute_quasiparticle_weight(sigma_iw[:, 0, 0], solver.beta)
        return solver

    def _check_request(self, h_int: Hamiltonian, qmc_requests: list[str]) -> None:
        flavour_count = len(h_int.interaction)
        if not 2 <= flavour_count <= MAX_FLAVOURS:
            raise UnsupportedError(
                f"gf_struct has {flavour_count} spin-orbitals, and LatticeSolver takes 2 to "
                f"{MAX_FLAVOURS}. {DFT_TOOLS_REMEDY}"
            )
        if qmc_requests or h_int.unsupported:
            cause = h_int.unsupported or f"solve() was given {', '.join(qmc_requests)}"
            raise UnsupportedError(f"{cause}, which needs CTHYB. {_GENERAL_REMEDY}")

    def _solve_one_band(
        self,
        lattice: Lattice,
        h_int: Hamiltonian,
        mu: float | None,
        density: float | None,
        phase: str,
        tolerance: float,
    ) -> _Answer:
        level = self._extract_level(h_int)
        u = get_hubbard_u(h_int.interaction)
        problem = LatticeProblem(lattice, self.beta, u, mu, density, MAX_FREQUENCY_COUNT)
        problem = problem.with_mesh(self.n_iw)
        if problem.mu is not None:
            problem = problem.at_mu(problem.mu - level)
        result, method_used, probability = self._dispatch_method(problem, phase, tolerance)

        sizes = self._structure.sizes
        size = next(iter(sizes.values()))
        weiss_iw = result.solution.problem.weiss_iw["up"] * np.eye(size)
        solution = replace(
            result.solution,
            problem=ImpurityProblem(self.beta, dict.fromkeys(sizes, weiss_iw), h_int.interaction),
            sigma=dict.fromkeys(sizes, Poles.direct_sum([result.sigma] * size)),
            occupations=dict.fromkeys(sizes, result.density / 2 * np.eye(size)),
        )
        double = np.asarray(compute_double_occupancies(result, np.array([[0, 1]]))).item()
        attributes = {
            "method_used": method_used,
            "phase_probability": probability,
            "mu": result.mu + level,
            "Z": result.quasiparticle_weight,
            "double_occupancy": double,
            "kinetic_energy": compute_energies(result).kinetic,
            "interaction_energy": u * double + level * result.density + _get_constant(h_int),
            "_level": lattice.mean - result.mu,
        }
        return _Answer(solution, _get_common_attributes(result) | attributes)

    def _solve_multi_band(
        self,
        lattice: AnyLattice,
        h_int: Hamiltonian,
        mu: float | None,
        density: float | None,
        phase: str,
        tolerance: float,
    ) -> _Answer:
        layout = assign_orbitals(self._structure.sizes, lattice, h_int)
        if self.method in ("learned", "ipt"):
            raise UnsupportedError(
                f"method={self.method!r} takes one band, and gf_struct is {self.gf_struct}. Use "
                "method='auto'."
            )
        is_adaptive = self.method in ("auto", "ed")
        method = None if is_adaptive else make_loop_methods(self.method, tolerance)[0]
        problem = MultiBandProblem(
            layout.lattice,
            self.beta,
            h_int.interaction,
            layout.one_body,
            layout.orbitals,
            mu,
            density,
            MAX_FREQUENCY_COUNT,
            _K_TOLERANCE_FRACTION * min(tolerance, DEFAULT_TOLERANCE),
        ).with_mesh(self.n_iw)
        result = solve_multi_band(problem, method, phase, tolerance)

        weights = result.quasiparticle_weight
        double = None
        if layout.spin_pairs is not None:
            # In a field each spin has its own Z. Their mean is reported.
            weights = weights.reshape(-1, len(layout.spin_pairs)).mean(axis=0)
            double = compute_double_occupancies(result, layout.spin_pairs)
        energies = compute_energies(result)
        attributes = {
            "method_used": "loop",
            "phase_probability": 1.0,
            "mu": result.mu,
            "Z": weights,
            "double_occupancy": double,
            "kinetic_energy": energies.kinetic,
            "interaction_energy": energies.interaction + energies.one_body + _get_constant(h_int),
            "_level": problem.split_blocks(result.problem.compute_level(result.mu)),
        }
        return _Answer(result.solution, _get_common_attributes(result) | attributes)

    def _extract_level(self, h_int: Hamiltonian) -> float:
        """Return the level in the `h_int` of one orbital, which must have no magnetic field."""
        sizes = self._structure.sizes
        blocks = [h_int.one_body.get(name, np.zeros((size, size))) for name, size in sizes.items()]
        level = blocks[0][0, 0].real
        if not all(np.allclose(b, level * np.eye(len(b)), rtol=1e-12, atol=0) for b in blocks):
            raise UnsupportedError(
                "h_int has a magnetic field, and LatticeSolver is paramagnetic for one band. "
                f"{_GENERAL_REMEDY}"
            )
        return float(level)

    def _dispatch_method(self, problem: LatticeProblem, phase: str, tolerance: float) -> Prediction:
        if self.method == "auto":
            return Predictor(tolerance, self.model).solve(problem, phase)
        if self.method == "learned":
            return Predictor(tolerance, self.model).predict(problem, phase)[0]
        method, surrogate = make_loop_methods(self.method, SOLVER_TOLERANCE_FRACTION * tolerance)
        return solve_with_loop(problem, method, surrogate, phase, tolerance)

    def _warn_if_inaccurate(self, attributes: dict[str, Any], tolerance: float) -> None:
        converged = attributes["converged"]
        estimate = attributes["error_estimate"]
        is_adaptive = self.method == "auto" or (self.method == "ed" and np.ndim(attributes["Z"]))
        has_tolerance = is_adaptive or self.tolerance is not None
        misses_tolerance = has_tolerance and estimate > tolerance
        if (converged and not misses_tolerance) or not mpi.is_master():
            return
        status = "has" if converged else "did not converge, and has"
        message = (
            f"The solution {status} an estimated error of {estimate:.1e}, for a "
            f"tolerance of {tolerance:.1e}."
        )
        if not is_adaptive:
            message += " method='auto' refines the solution where it can."
        warnings.warn(message, AccuracyWarning, stacklevel=3)

    def _truncate_mesh(self, solution: ImpuritySolution) -> ImpuritySolution:
        """Return `solution` on the user's mesh, which may be shorter than the loop's."""
        weiss_iw = map_distinct(lambda weiss: weiss[: self.n_iw], solution.problem.weiss_iw)
        return replace(solution, problem=replace(solution.problem, weiss_iw=weiss_iw))


def _get_common_attributes(result: BaseResult) -> dict[str, Any]:
    return {
        "error_estimate": float(result.error_estimate),
        "density": result.density,
        "phase": result.phase,
        "residuals": result.residuals,
        "coexisting": bool(result.coexisting),
        "converged": bool(result.converged),
    }


def _get_constant(h_int: Hamiltonian) -> float:
    return float(sum(value.real for monomial, value in h_int.operator if not monomial))
