"""An impurity problem and its solution."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import numpy as np

from .errors import InputError, UnsupportedError
from .numerics.matsubara import compute_frequencies
from .poles import Poles
from .util.arrays import Blocks, Complex, Matrix, Real
from .util.identity import map_distinct

DEFAULT_TOLERANCE = 2e-3
#: Matrix elements below this fraction of the matrix's scale are rounding errors.
ROUNDING_THRESHOLD = 1e-10
#: `ImpurityProblem.is_near` accepts this relative change of G0. A convention, not a calibration.
_MAX_NEAR_DISTANCE = 0.02

#: A ``scipy.sparse`` array or matrix.
SparseMatrix: TypeAlias = Any
_NOT_GIVEN: Any = object()


def invert_matrices(matrices: Complex) -> Complex:
    """Invert each matrix of a (n_freq, n, n) array."""
    return 1 / matrices if matrices.shape[1] == 1 else np.linalg.inv(matrices)


def compute_g0_iw(iw: Complex, weiss_iw: Complex) -> Complex:
    """Return G0 = 1 / (iw - Weiss field), from (n_iw,) points and a (n_iw, n, n) Weiss field."""
    return invert_matrices(iw[:, None, None] * np.eye(weiss_iw.shape[1]) - weiss_iw)


def compute_weiss_iw(iw: Complex, g0_iw: Complex) -> Complex:
    """Return the Weiss field iw - 1 / G0, from (n_iw,) points and a (n_iw, n, n) G0."""
    return iw[:, None, None] * np.eye(g0_iw.shape[1]) - invert_matrices(g0_iw)


def make_hubbard_tensor(u: float) -> Real:
    """Return the (2, 2, 2, 2) interaction tensor of `u` n_0 n_1."""
    tensor = np.zeros((2, 2, 2, 2))
    tensor[0, 1, 0, 1] = tensor[1, 0, 1, 0] = u
    return tensor


def get_hubbard_u(interaction: Matrix) -> float:
    """Return U from the (2, 2, 2, 2) `interaction` tensor of one orbital."""
    direct = interaction[0, 1, 0, 1] + interaction[1, 0, 1, 0]
    exchange = interaction[0, 1, 1, 0] + interaction[1, 0, 0, 1]
    return float((direct - exchange).real) / 2


@dataclass(frozen=True, eq=False)
class ImpurityProblem:
    r"""A quantum impurity. Flavours (spin-orbitals) are numbered block after block.

    Attributes
    ----------
    beta : float
    weiss_iw : {block: (n_iw, n, n) array}
        The Weiss field :math:`i\omega_n - G_0^{-1}` at positive frequencies: the level minus mu,
        plus the hybridisation. They are not separated, because a short or noisy mesh does not
        determine each. Both may be complex matrices; :math:`f(-i\omega) = f(i\omega)^\dagger`.
    interaction : (N, N, N, N) real or complex array
        :math:`H_{int} = \frac12 \sum U_{abcd} c^\dagger_a c^\dagger_b c_d c_c`, over all N
        flavours.
    correlator : pair of (2**N, 2**N) sparse matrices, optional
        Operators A and B, in the Fock basis of `ImpuritySolution.density_matrix`, for which
        :math:`\langle A(\tau) B(0) \rangle` is requested.
    """

    beta: float
    weiss_iw: Blocks
    interaction: Real | Complex
    correlator: tuple[SparseMatrix, SparseMatrix] | None = None

    def __post_init__(self) -> None:
        if not 0 < self.beta < np.inf:
            raise InputError(f"beta must be finite and positive, got {self.beta}.")
        for block, weiss in self.weiss_iw.items():
            if not np.isfinite(weiss).all():
                raise InputError(
                    f"The Weiss field of block {block!r} contains NaN or infinity: check G0_iw."
                )
        if not np.isfinite(self.interaction).all():
            raise InputError(
                "The interaction contains NaN or infinity: check the coefficients of h_int."
            )
        if self.correlator is not None:
            shapes = [operator.shape for operator in self.correlator]
            expected = (2 ** len(self.interaction),) * 2
            if shapes != [expected, expected]:
                raise InputError(
                    f"correlator must be two operators of shape {expected}, got shapes {shapes}."
                )

    @classmethod
    def hubbard(
        cls, beta: float, u: float, weiss_iw: Complex, weiss_down_iw: Complex | None = None
    ) -> ImpurityProblem:
        """Return the problem of one orbital with blocks "up" and "down".

        Parameters
        ----------
        beta, u : float
        weiss_iw : (n_iw,) array
        weiss_down_iw : (n_iw,) array, optional
            The Weiss field of block "down", if it differs from `weiss_iw`.
        """
        down = weiss_iw if weiss_down_iw is None else weiss_down_iw
        blocks = {
            name: np.asarray(values, complex).reshape(-1, 1, 1)
            for name, values in (("up", weiss_iw), ("down", down))
        }
        return cls(beta, blocks, make_hubbard_tensor(u))

    @cached_property
    def iw(self) -> Complex:
        """The points i w_n of the mesh."""
        return 1j * compute_frequencies(self.beta, len(next(iter(self.weiss_iw.values()))))

    @cached_property
    def flavours(self) -> dict[str, range]:
        """The flavour indices of each block."""
        ranges = {}
        start = 0
        for block, weiss in self.weiss_iw.items():
            ranges[block] = range(start, start + weiss.shape[1])
            start += weiss.shape[1]
        return ranges

    @property
    def u(self) -> float:
        """U of a one-orbital problem."""
        return get_hubbard_u(self.interaction)

    def has_real_interaction(self) -> bool:
        """Return whether the interaction tensor is real up to rounding."""
        if not np.iscomplexobj(self.interaction):
            return True
        scale = np.abs(self.interaction).max()
        return bool(np.abs(self.interaction.imag).max() <= ROUNDING_THRESHOLD * scale)

    def is_real(self) -> bool:
        """Return whether a real Hamiltonian represents the problem, up to rounding.

        The Weiss field of a real Hamiltonian is a symmetric matrix at each frequency.
        """
        return self.has_real_interaction() and all(
            np.abs(weiss - weiss.transpose(0, 2, 1)).max() <= self.compute_rounding_error(block)
            for block, weiss in self.weiss_iw.items()
            if weiss.shape[1] > 1
        )

    def compute_rounding_error(self, block: str) -> float:
        """Return the magnitude below which an element of the Weiss field of `block` is zero."""
        return ROUNDING_THRESHOLD * float(np.abs(self.iw[0] - self.weiss_iw[block][0]).max())

    def diagonal_weiss(self) -> list[Complex]:
        """Return the (n_iw,) Weiss field of each flavour.

        Raises
        ------
        UnsupportedError
            If the Weiss field has off-diagonal elements, or the interaction is complex.
        """
        diagonal = []
        for block, weiss in self.weiss_iw.items():
            size = weiss.shape[1]
            if size > 1:
                largest = np.abs(weiss[:, ~np.eye(size, dtype=bool)]).max()
                if largest > self.compute_rounding_error(block):
                    raise UnsupportedError(
                        f"The bath or level of block {block!r} has off-diagonal elements of up to "
                        f"{largest:.2g}, and this method needs a basis in which both are diagonal."
                    )
            diagonal += [weiss[:, index, index] for index in range(size)]
        if not self.has_real_interaction():
            raise UnsupportedError(
                "The interaction has complex coefficients, and this method needs real ones."
            )
        return diagonal

    def is_near(self, other: ImpurityProblem) -> bool:
        """Return whether this problem could follow `other` in a nearly converged DMFT loop."""
        if (
            self.beta != other.beta
            or self.flavours != other.flavours
            or len(self.iw) != len(other.iw)
            or not np.array_equal(self.interaction, other.interaction)
        ):
            return False
        return compute_relative_error(self.compute_g0(), other.compute_g0()) < _MAX_NEAR_DISTANCE

    def compute_g0(self) -> Blocks:
        """Return the (n_iw, n, n) values of G0 by block."""
        return map_distinct(lambda weiss: compute_g0_iw(self.iw, weiss), self.weiss_iw)

    def green_iw(self, sigma_iw: Blocks) -> Blocks:
        """Return G by block from Dyson's equation, for the (n_iw, n, n) arrays `sigma_iw`."""
        return {
            block: compute_g0_iw(self.iw, weiss + sigma_iw[block])
            for block, weiss in self.weiss_iw.items()
        }


@dataclass(frozen=True, eq=False)
class Measurement:
    """The results of a Monte Carlo run, with their noise.

    Attributes
    ----------
    sigma_iw, g_iw : {block: (n_iw, n, n) array}
        Empty if the keywords of the run disabled their measurement.
    outputs : dict
        The attributes of the Monte Carlo solver, by name.
    is_post_processed : bool
        Whether the solution is a fit of these values, and not the values themselves.
    """

    sigma_iw: Blocks
    g_iw: Blocks
    outputs: dict[str, Any] = field(default_factory=dict)
    is_post_processed: bool = False


@dataclass(frozen=True, eq=False, init=False)
class ImpuritySolution:
    r"""One solution of an impurity problem. All other forms derive from `sigma` and the problem.

    Attributes
    ----------
    problem : ImpurityProblem
    sigma : {block: Poles}
        The self-energy, with its two leading moments exact for `occupations`. After a Monte Carlo
        run it is a causal fit of the measured values.
    occupations : {block: (n, n) hermitian array}
        :math:`\langle c^\dagger_a c_b \rangle`.
    method : str
        "learned", "ed", "ipt" or "cthyb".
    error_estimate : float
        The smallest tolerance that the solution is expected to meet.
    density_matrix : (2**N, 2**N) array or None
        Of the impurity alone. Bit a of an index is flavour a, and a state is
        :math:`c^\dagger_{a_1} c^\dagger_{a_2} \dots |0\rangle` with :math:`a_1 < a_2 < \dots`
        The constructor also takes a sparse matrix, which is converted when this is first read.
    bath : tuple of Poles
        The level and discrete bath that were solved, if any: one for each flavour or group of
        consecutive flavours, in order.
    correlation : Poles or None
        For ``problem.correlator = (A, B)``, :math:`\langle A(\tau) B(0) \rangle` is
        ``-correlation.tau(beta, tau)[:, 0, -1]``. It is 1 x 1 if B is the adjoint of A, else 2 x 2.
    measured : Measurement or None
        The results of Monte Carlo.
    warm_start : object
        Private data of the method for its next solve. It is never stored, pickled or broadcast.
    raw_density_matrix : array, sparse array or None
        `density_matrix` in the format in which it was given.
    """

    problem: ImpurityProblem
    sigma: Mapping[str, Poles]
    occupations: dict[str, Matrix]
    method: str
    error_estimate: float
    bath: tuple[Poles, ...]
    correlation: Poles | None
    measured: Measurement | None
    warm_start: Any = field(repr=False)
    raw_density_matrix: Matrix | SparseMatrix | None

    # `dataclasses.replace` reads every field. `density_matrix` is therefore an argument that takes
    # precedence over the field `raw_density_matrix`, so that a copy leaves a sparse matrix sparse.
    def __init__(
        self,
        problem: ImpurityProblem,
        sigma: Mapping[str, Poles],
        occupations: dict[str, Matrix],
        method: str,
        error_estimate: float,
        density_matrix: Matrix | SparseMatrix | None = _NOT_GIVEN,
        bath: tuple[Poles, ...] = (),
        *,
        correlation: Poles | None = None,
        measured: Measurement | None = None,
        warm_start: Any = None,
        raw_density_matrix: Matrix | SparseMatrix | None = None,
    ) -> None:
        if density_matrix is not _NOT_GIVEN:
            raw_density_matrix = density_matrix
        vars(self).update(
            problem=problem,
            sigma=sigma,
            occupations=occupations,
            method=method,
            error_estimate=error_estimate,
            bath=bath,
            correlation=correlation,
            measured=measured,
            warm_start=warm_start,
            raw_density_matrix=raw_density_matrix,
        )

    def __getstate__(self) -> dict[str, Any]:
        state = {member.name: getattr(self, member.name) for member in fields(self)}
        return state | {"warm_start": None}

    @property
    def is_raw(self) -> bool:
        """Whether `sigma_iw` and `g_iw` are measured values, which do not derive from `sigma`."""
        return self.measured is not None and not self.measured.is_post_processed

    @cached_property
    def density_matrix(self) -> Matrix | None:
        """The dense (2**N, 2**N) density matrix, or None if the method gives none."""
        matrix: Any = self.raw_density_matrix
        return matrix.toarray() if is_sparse(matrix) else matrix

    @cached_property
    def sigma_iw(self) -> Blocks:
        """The self-energy on the problem's mesh. Blocks with one `Poles` object share one array."""
        if self.measured is not None and self.is_raw:
            return self.measured.sigma_iw
        return map_distinct(lambda sigma: sigma(self.problem.iw), self.sigma)

    @cached_property
    def g_iw(self) -> Blocks:
        """The Green's function, from Dyson's equation with the problem's own Weiss field."""
        if self.measured is not None and self.is_raw:
            return self.measured.g_iw
        return self.problem.green_iw(self.sigma_iw)


def is_sparse(matrix: object) -> bool:
    """Return whether `matrix` is a ``scipy.sparse`` matrix, without importing that package."""
    return hasattr(matrix, "toarray")


class Method(Protocol):
    """An impurity solver. `guess` solves a nearby problem, such as that of the last iteration."""

    def __call__(
        self, problem: ImpurityProblem, guess: ImpuritySolution | None = None
    ) -> ImpuritySolution: ...


def compute_relative_error(values: Blocks, exact: Blocks) -> float:
    """Return max abs(`values` - `exact`) / max abs(`exact`), over blocks and array elements."""
    largest = max(np.abs(exact[block]).max() for block in exact)
    return float(max(np.abs(values[block] - exact[block]).max() for block in exact) / largest)
