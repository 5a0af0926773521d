"""A solution in every form that CTHYB reports, each built only when it is read."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit, exprel

from ..convert import gf, mpi
from ..convert.operators import (
    Hamiltonian,
    Operator,
    make_fock_matrix,
    make_quadratic_operator,
    parse_operator,
)
from ..convert.structure import MAX_POINTS, Structure
from ..errors import AccuracyWarning, import_required
from ..observables import fit_weiss_poles
from ..poles import Poles
from ..problem import ImpuritySolution, is_sparse
from ..util.arrays import Complex, Matrix
from ..util.identity import map_distinct

#: G_l is visibly truncated when G(0) + G(beta), rebuilt from it, misses -1 by more than this.
_VISIBLE_TRUNCATION = 1e-2
#: Time points in one batch, which bounds the memory for many poles.
_TIME_BATCH_SIZE = 1024


@dataclass(frozen=True, eq=False)
class Results:
    """The attributes of a solver, by CTHYB's names. Each read returns a new object.

    The one-body terms of `h_int` are in the Weiss field of `solution`, and in the self-energy here.
    """

    structure: Structure
    solution: ImpuritySolution
    h_int: Hamiltonian
    given_h_loc0: Operator | None = None

    # Without Monte Carlo there is no sign problem and no autocorrelation.
    average_sign = 1.0
    auto_corr_time = 0.0
    solve_status = 0

    def get_attribute(self, name: str) -> Any:
        """Return the attribute `name`, or None if only Monte Carlo measures it."""
        return getattr(self, name) if hasattr(Results, name) else None

    @property
    def Sigma_iw(self) -> gf.BlockGf:
        return self.structure.make_matsubara_gf(self.h_int.add_one_body(self.solution.sigma_iw))

    @property
    def G_iw(self) -> gf.BlockGf:
        return self.structure.make_matsubara_gf(self.solution.g_iw)

    Sigma_iw_raw = Sigma_iw
    G_iw_raw = G_iw

    @property
    def G_tau(self) -> gf.BlockGf:
        return self._evaluate_on_time_mesh(self._green)

    @property
    def Delta_tau(self) -> gf.BlockGf:
        return self._evaluate_on_time_mesh(self._weiss)

    @property
    def G_l(self) -> gf.BlockGf:
        n_l = self.structure.n_l
        values, missing = self._compute_legendre_coefficients(n_l)
        if missing > _VISIBLE_TRUNCATION and mpi.is_master():
            sufficient_n_l = n_l
            while (
                sufficient_n_l < MAX_POINTS["n_l"]
                and self._compute_legendre_coefficients(sufficient_n_l)[1]
                > _VISIBLE_TRUNCATION / 10
            ):
                sufficient_n_l += sufficient_n_l // 4 + 2
            warnings.warn(
                f"n_l = {n_l} truncates G_l: G(tau) rebuilt from it misses {missing:.0%} of its "
                f"jump at tau = 0. Use n_l = {sufficient_n_l}, or read G_iw or G_tau, which do not "
                "depend on n_l.",
                AccuracyWarning,
                stacklevel=5,
            )
        return gf.make_block_gf(gf.make_legendre_mesh(self.structure.beta, n_l), values)

    @property
    def O_tau(self) -> gf.Gf | None:
        correlation = self.solution.correlation
        if correlation is None:
            return None
        values_tau = -self._evaluate_tau(correlation)[:, 0, -1]
        return gf.make_bosonic_time_gf(self.structure.beta, values_tau)

    @property
    def interaction_energy(self) -> float | None:
        rho = self._fock_density_matrix
        if rho is None:
            return None
        h_int = make_fock_matrix(self.h_int.operator, self.structure)
        return float(h_int.multiply(rho.T).sum().real)

    @property
    def Delta_infty(self) -> list[Complex]:
        return [level.astype(complex) for level in self._levels.values()]

    @property
    def Sigma_moments(self) -> dict[str, Complex]:
        return {
            block: np.array(
                [sigma.constant + self.h_int.one_body.get(block, 0), sigma.weight], complex
            )
            for block, sigma in self.solution.sigma.items()
        }

    @property
    def Sigma_Hartree(self) -> dict[str, Complex]:
        return {block: moments[0] for block, moments in self.Sigma_moments.items()}

    @property
    def G_moments(self) -> dict[str, Complex]:
        return {
            block: np.array([0 * hartree, np.eye(len(hartree)), self._levels[block] + hartree])
            for block, hartree in self.Sigma_Hartree.items()
        }

    @property
    def orbital_occupations(self) -> dict[str, Matrix]:
        return {block: matrix.copy() for block, matrix in self.solution.occupations.items()}

    @property
    def average_order(self) -> float:
        """The mean order of the hybridisation expansion, -sum_n Tr Delta(iw_n) G(iw_n)."""
        beta = self.structure.beta
        return -beta * sum(
            _compute_matsubara_trace(self._weiss[b], g, beta) for b, g in self._green.items()
        )

    @property
    def h_loc0(self) -> Operator:
        return (
            make_quadratic_operator(self._levels)
            if self.given_h_loc0 is None
            else 1 * self.given_h_loc0
        )

    @property
    def h_loc(self) -> Operator:
        return self.h_int.operator + self.h_loc0

    @property
    def h_loc_diagonalization(self) -> Any:
        atom_diag = import_required("triqs.atom_diag", "The density matrix")
        h_loc = self.h_loc.real if self.solution.problem.is_real() else self.h_loc
        return atom_diag.AtomDiag(h_loc, list(self.structure.flavours))

    @property
    def density_matrix(self) -> list[Matrix] | None:
        """One block for each subspace of `h_loc_diagonalization`, in its eigenbasis."""
        rho = self._fock_density_matrix
        if rho is None:
            return None
        rho = rho.toarray() if is_sparse(rho) else rho
        # With the flavours in our order, AtomDiag numbers the Fock states as we do.
        atom = self.h_loc_diagonalization
        if not np.iscomplexobj(atom.unitary_matrices[0]):
            rho = rho.real
        return [
            vectors.conj().T @ rho[np.ix_(states, states)] @ vectors
            for states, vectors in zip(atom.fock_states, atom.unitary_matrices, strict=True)
        ]

    @cached_property
    def _fock_density_matrix(self) -> Any:
        """The dense or sparse density matrix in the Fock basis, or None."""
        rho = self.solution.raw_density_matrix
        if rho is None and len(self.structure.flavours) == 2 and not self.h_int.unsupported:
            return self._compute_two_flavour_density_matrix()
        return rho

    @cached_property
    def _weiss(self) -> dict[str, Poles]:
        return fit_weiss_poles(self.solution)

    @cached_property
    def _green(self) -> dict[str, Poles]:
        return map_distinct(
            lambda weiss, sigma: (weiss + sigma).resolvent(), self._weiss, self.solution.sigma
        )

    @cached_property
    def _levels(self) -> dict[str, Matrix]:
        """The level minus mu of each block, without the one-body terms of h_int."""
        if self.given_h_loc0 is not None:
            given = parse_operator(self.given_h_loc0, self.structure, "h_loc0").one_body
            return {
                b: given.get(b, np.zeros((size, size))) for b, size in self.structure.sizes.items()
            }
        return {
            b: weiss.constant - self.h_int.one_body.get(b, 0) for b, weiss in self._weiss.items()
        }

    def _evaluate_on_time_mesh(self, function: dict[str, Poles]) -> gf.BlockGf:
        mesh = gf.make_time_mesh(self.structure.beta, self.structure.n_tau)
        return gf.make_block_gf(mesh, map_distinct(self._evaluate_tau, function))

    def _evaluate_tau(self, poles: Poles) -> Matrix:
        beta = self.structure.beta
        n_tau = self.structure.n_tau
        batches = np.array_split(np.linspace(0, beta, n_tau), n_tau // _TIME_BATCH_SIZE + 1)
        return np.concatenate([poles.tau(beta, times) for times in batches])

    def _compute_legendre_coefficients(self, n_l: int) -> tuple[dict[str, Any], float]:
        """Return `n_l` coefficients of G, and the part of its jump at tau = 0 that they miss."""
        beta = self.structure.beta
        values = map_distinct(lambda poles: poles.legendre(beta, n_l), self._green)
        weights = -2 / beta * np.sqrt(2 * np.arange(0, n_l, 2) + 1)
        return values, 1 - min(
            np.einsum("l,laa->a", weights, g_l[::2].real).min() for g_l in values.values()
        )

    def _compute_two_flavour_density_matrix(self) -> Matrix:
        """Return it from the occupations and the Galitskii-Migdal formula for U <n_0 n_1>."""
        occupations = block_diag(*self.solution.occupations.values())
        n_0, n_1 = occupations.diagonal().real
        beta = self.structure.beta
        u = self.solution.problem.u
        correlation = sum(
            _compute_matsubara_trace(self.solution.sigma[b], g, beta)
            for b, g in self._green.items()
        )
        double = np.linalg.det(occupations).real + (correlation / (2 * u) if u else 0.0)
        double = np.clip(double, max(0.0, n_0 + n_1 - 1), min(n_0, n_1))
        return block_diag(1 - n_0 - n_1 + double, occupations.T - double * np.eye(2), double)


def _compute_matsubara_trace(first: Poles, second: Poles, beta: float) -> float:
    """Return T sum_n Tr f(iw_n) g(iw_n) over all frequencies, without the constants."""
    lower = beta * np.minimum.outer(first.energies, second.energies)
    upper = beta * np.maximum.outer(first.energies, second.energies)
    # The divided difference of the Fermi function, in a form that is safe for equal energies.
    slope = -beta * expit(-lower) * expit(upper) * exprel(lower - upper)
    return float(np.sum(np.abs(first.amplitudes.conj().T @ second.amplitudes) ** 2 * slope))
