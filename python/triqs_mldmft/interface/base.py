"""The base of `Solver` and `LatticeSolver`: CTHYB's constructor and attributes, and archiving."""

from __future__ import annotations

from copy import deepcopy
from numbers import Real
from typing import Any, ClassVar, Self, TypeVar

from ..convert import gf
from ..convert.operators import Hamiltonian, Operator, parse_operator
from ..convert.structure import Structure
from ..cthyb import method as cthyb
from ..cthyb.keywords import DEFAULTS
from ..errors import InputError, import_required
from ..io import stored
from ..methods import check_method, describe_method, restore_method
from ..problem import ImpuritySolution, Method, compute_g0_iw
from ..util.storage import FORMAT_VERSION, PathLike, check_format_version
from ..version import version
from .results import Results

S = TypeVar("S", bound="SolverBase")

#: The outputs that derive from the fitted Sigma after post-processing, in place of CTHYB's own.
_DERIVED_NAMES = (
    "G_iw",
    "Sigma_iw",
    "G_tau",
    "G_l",
    "G_moments",
    "Sigma_moments",
    "Sigma_Hartree",
    "orbital_occupations",
)


class _Output:
    """A writable result that is computed when it is first read, and reset by the next solve."""

    def __init__(self, doc: str) -> None:
        self.__doc__ = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, solver: SolverBase | None, owner: type | None = None) -> Any:
        return self if solver is None else solver._get_output(self.name)

    def __set__(self, solver: SolverBase, value: Any) -> None:
        solver._outputs[self.name] = value


class SolverBase:
    """The constructor and attributes of ``triqs_cthyb.Solver``. A subclass adds ``solve``.

    Parameters
    ----------
    beta : float
        Inverse temperature.
    gf_struct : list of (str, int)
        Name and size of each block. A dict, and index lists in place of sizes, work too.
    n_iw, n_tau, n_l : int
        Positive Matsubara frequencies, time points and Legendre coefficients.
    delta_interface : bool
        Whether the input is ``Delta_tau`` and ``h_loc0`` in place of ``G0_iw``.
    method : str or method
        "auto", "learned", "ed", "ipt", "cthyb", or a configured method such as ``ED(n_bath=7)``.
    tolerance : float, optional
        The largest acceptable error. The default is 2e-3, or CTHYB's noise with the statistics
        given to ``solve`` if that is smaller.
    model : path, optional
        A trained model to use in place of the shipped one.

    Attributes
    ----------
    method_used : str or None
        The method that gave the last answer.
    error_estimate : float or None
        The smallest tolerance that the last answer is expected to meet.
    is_post_processed : bool or None
        Whether the last answer is a causal fit of a CTHYB run, whose own results are in
        ``G_iw_raw`` and ``Sigma_iw_raw``.
    solution : ImpuritySolution or None
        The last answer as arrays and poles. One-body terms of ``h_int`` are in its Weiss field.
    """

    #: The name of the class in archives. Each subclass registers its own.
    _hdf5_format_: ClassVar[str]
    #: Key in archives -> plain attribute. The keys of the results are CTHYB's attribute names.
    _STORED_ATTRIBUTES: ClassVar[dict[str, str]] = {
        "method_used": "method_used",
        "error_estimate": "error_estimate",
        "solution": "solution",
        "is_post_processed": "is_post_processed",
    }

    G_iw = _Output("The Green's function. A solve updates it in place.")
    Sigma_iw = _Output("The self-energy, one-body terms of ``h_int`` included.")
    G_tau = _Output("The Green's function in imaginary time.")
    G_l = _Output("The Green's function in the Legendre basis.")
    G_iw_raw = _Output("``G_iw`` before any treatment of its tail.")
    Sigma_iw_raw = _Output("``Sigma_iw`` before any treatment of its tail.")
    O_tau = _Output("For ``measure_O_tau=(A, B)``, <B(tau) A(0)> as in CTHYB; otherwise None.")
    interaction_energy = _Output("<h_int>, or None after CTHYB without a density matrix.")
    G_moments = _Output("By block, the (3, n, n) coefficients of 1, 1/iw and 1/(iw)^2 in G.")
    Sigma_moments = _Output("By block, the (2, n, n) coefficients of 1 and 1/iw in Sigma.")
    Sigma_Hartree = _Output("By block, Sigma at infinite frequency.")
    orbital_occupations = _Output("By block, the matrix of <c^dagger_a c_b>.")
    density_matrix = _Output("For ``trace_rho_op``, with ``h_loc_diagonalization``.")
    h_loc_diagonalization = _Output("The ``AtomDiag`` of ``h_loc``.")
    h_loc = _Output("The local Hamiltonian, ``h_int + h_loc0``.")
    h_loc0 = _Output("The level minus mu, as an operator.")
    Delta_infty = _Output("The level minus mu, as a list of matrices.")
    average_sign = _Output("The Monte Carlo sign; 1 without Monte Carlo.")
    average_order = _Output("The mean order of the hybridisation expansion.")
    auto_corr_time = _Output("The autocorrelation time; 0 without Monte Carlo.")
    solve_status = _Output("0, unless CTHYB was stopped early.")
    last_solve_parameters = _Output(
        "The keywords of the last solve, with CTHYB's defaults for the rest."
    )

    def __init__(
        self,
        beta: float,
        gf_struct: Any,
        n_iw: int = 1025,
        n_tau: int = 10001,
        n_l: int = 30,
        delta_interface: bool = False,
        *,
        method: str | Method = "auto",
        tolerance: float | None = None,
        model: PathLike | None = None,
    ) -> None:
        self._structure = structure = Structure.from_arguments(
            beta, gf_struct, n_iw, n_tau, n_l, delta_interface
        )
        check_method(method)
        if tolerance is not None and not (isinstance(tolerance, Real) and tolerance > 0):
            raise InputError(
                f"tolerance = {tolerance!r}: give a positive number such as 2e-3, or None."
            )
        self.method = method
        self.tolerance = tolerance
        self.model = model
        self.constr_parameters = self.last_constr_parameters = structure.arguments
        self.beta = structure.beta
        self.gf_struct = list(structure.sizes.items())
        self.n_iw = structure.n_iw
        self.n_tau = structure.n_tau
        self.n_l = structure.n_l
        self.delta_interface = structure.delta_interface
        self.solution: ImpuritySolution | None = None
        self.method_used: str | None = None
        self.is_post_processed: bool | None = None
        self.error_estimate: float | None = None

        self._G0_iw = structure.make_matsubara_gf()
        self._outputs: dict[str, Any] = {
            "G_iw": structure.make_matsubara_gf(),
            "Sigma_iw": structure.make_matsubara_gf(),
        }
        self._own_G_iw = self._outputs["G_iw"]
        self._results: Results | None = None
        self._keywords: dict[str, Any] = {}

    @property
    def G0_iw(self) -> gf.BlockGf:
        """The bare Green's function of the impurity. Fill it in place, with ``<<``."""
        return self._G0_iw

    @G0_iw.setter
    def G0_iw(self, value: gf.BlockGf) -> None:
        _refuse_rebinding("G0_iw", self._G0_iw, value)

    @property
    def Delta_tau(self) -> gf.BlockGf:
        """The hybridisation in imaginary time: the input with ``delta_interface``, or a result."""
        if self._get_output("Delta_tau") is None:
            self._outputs["Delta_tau"] = self._structure.make_zero_gf(
                gf.make_time_mesh(self.beta, self.n_tau)
            )
        return self._outputs["Delta_tau"]

    @Delta_tau.setter
    def Delta_tau(self, value: gf.BlockGf) -> None:
        _refuse_rebinding("Delta_tau", self.Delta_tau, value)

    @property
    def solve_parameters(self) -> dict[str, Any] | None:
        """CTHYB's other name for `last_solve_parameters`."""
        return self.last_solve_parameters

    @property
    def hybridisation_is_complex(self) -> bool:
        """The build option of the installed CTHYB; True without one. ED takes complex baths."""
        return not cthyb.is_installed() or cthyb.get_build_option("hybridisation_is_complex")

    @property
    def local_hamiltonian_is_complex(self) -> bool:
        """The build option of the installed CTHYB; True without one. ED takes complex terms."""
        return not cthyb.is_installed() or cthyb.get_build_option("local_hamiltonian_is_complex")

    def _get_output(self, name: str) -> Any:
        if name not in self._outputs:
            if name == "last_solve_parameters":
                self._outputs[name] = (
                    deepcopy(DEFAULTS) | self._keywords if self._keywords else None
                )
            else:
                self._outputs[name] = self._results and self._results.get_attribute(name)
        return self._outputs[name]

    def _parse_h_int(self, h_int: Operator) -> Hamiltonian:
        """Check `h_int`, and split it into one-body terms and the interaction tensor."""
        return parse_operator(h_int, self._structure)

    def _publish_solution(
        self,
        solution: ImpuritySolution,
        h_int: Hamiltonian,
        keywords: dict[str, Any] | None = None,
        *,
        fill_G0_iw: bool = False,
    ) -> None:
        """Make `solution`, whose Weiss field includes ``h_int.one_body``, the solver's result."""
        self._keywords = {**(keywords or {}), "h_int": h_int.operator}
        outputs = dict(solution.measured.outputs) if solution.measured else {}
        if solution.is_raw:
            self._results = None
            outputs.setdefault("Sigma_iw", self.Sigma_iw)  # unchanged with perform_post_proc=False
        else:
            self._results = self._make_results(solution, h_int)
            outputs = {
                name: value
                for name, value in outputs.items()
                if value is not None and name not in _DERIVED_NAMES
            }
        self.is_post_processed = solution.measured is not None and not solution.is_raw
        g_iw = self.G_iw
        if g_iw is not self._own_G_iw and not self._structure.is_compatible(g_iw):
            g_iw = self._structure.make_matsubara_gf()
        if "G_iw" in outputs:
            g_iw << outputs["G_iw"]
        else:
            gf.fill_both_signs(g_iw, solution.g_iw)
        outputs["G_iw"] = self._own_G_iw = (
            g_iw.copy() if self._keywords.get("perform_tail_fit") else g_iw
        )
        if self.delta_interface and self._keywords.get("h_loc0") is not None:
            outputs["Delta_tau"] = self.Delta_tau
        if fill_G0_iw:
            weiss_iw = h_int.add_one_body(solution.problem.weiss_iw, -1)
            g0_iw = {block: compute_g0_iw(self._structure.iw, w) for block, w in weiss_iw.items()}
            gf.fill_both_signs(self._G0_iw, g0_iw)
        self._outputs = outputs
        self.solution = solution
        self.method_used = solution.method
        self.error_estimate = float(solution.error_estimate)

    def _make_results(self, solution: ImpuritySolution, h_int: Hamiltonian) -> Results:
        h_loc0 = self._keywords.get("h_loc0") if self.delta_interface else None
        return Results(self._structure, solution, h_int, h_loc0)

    def __reduce_to_dict__(self) -> dict[str, Any]:
        """Return the members that ``HDFArchive`` writes. The main results are TRIQS objects."""
        names = [
            "Sigma_iw",
            "G_tau",
            "Sigma_moments",
            "O_tau",
            "interaction_energy",
            *self._outputs,
        ]
        if self._keywords.get("measure_G_l"):
            names.append("G_l")
        members = {name: self._get_output(name) for name in names}
        members |= {key: getattr(self, name) for key, name in self._STORED_ATTRIBUTES.items()}
        members |= {
            "format_version": FORMAT_VERSION,
            "version": version,
            "constr_parameters": self._structure.arguments,
            "method": describe_method(self.method),
            "tolerance": self.tolerance,
            "model": self.model,
            "G0_iw": self.G0_iw,
            "h_int": self._keywords.get("h_int"),
            "keywords": self._keywords,
        }
        # A Monte Carlo configuration of CTHYB 4 is the state of one rank, and is not stored.
        members["last_configuration"] = None
        for key in members.keys() & {"keywords", "last_solve_parameters"}:
            if members[key] and "initial_configuration" in members[key]:
                members[key] = members[key] | {"initial_configuration": None}
        return {
            name: stored.encode_value(value) for name, value in members.items() if value is not None
        }

    @classmethod
    def __factory_from_dict__(cls, name: str, members: dict[str, Any]) -> Self:
        """Return the solver that `__reduce_to_dict__` stored as `members`."""
        check_format_version(members["format_version"], f"The stored solver {name!r}")
        members = stored.decode_value(members)
        solver = cls.__new__(cls)
        SolverBase.__init__(
            solver, **members["constr_parameters"], tolerance=members.get("tolerance")
        )
        solver.method = restore_method(members["method"])
        solver.model = members.get("model")
        solver._G0_iw = members["G0_iw"]
        solver._keywords = members["keywords"]
        for key, attribute in cls._STORED_ATTRIBUTES.items():
            setattr(solver, attribute, members.get(key))
        solver._outputs |= {key: members[key] for key in _OUTPUT_NAMES if key in members}
        if solver.solution is not None and not solver.solution.is_raw:
            h_int = solver._parse_h_int(members["h_int"])
            solver._results = solver._make_results(solver.solution, h_int)
        return solver


for _name in cthyb.MEASURED_ATTRIBUTES:
    setattr(SolverBase, _name, _output := _Output("Measured by CTHYB on request; otherwise None."))
    _output.__set_name__(SolverBase, _name)

_OUTPUT_NAMES = (
    "Delta_tau",
    *(name for name, value in vars(SolverBase).items() if isinstance(value, _Output)),
)


def register_format(cls: type[S]) -> type[S]:
    """Register the solver class `cls` with ``HDFArchive``, under its ``_hdf5_format_``."""
    # The members of a stored solver have the formats that these imports register.
    for module in ("triqs.atom_diag", "triqs.stat"):
        import_required(module, "This feature")
    import_required("h5.formats", "This feature").register_class(cls)
    return cls


def _refuse_rebinding(name: str, current: gf.BlockGf, value: gf.BlockGf) -> None:
    if value is not current:  # `S.G0_iw += x` assigns the same object back
        raise AttributeError(
            f"{name} cannot be rebound: fill it in place, as in S.{name} << value."
        )
