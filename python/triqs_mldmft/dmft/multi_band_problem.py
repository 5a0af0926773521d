"""Several orbitals on one site of a lattice as a DMFT problem, and its solution."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ..lattice import AnyLattice, MultiBand
from ..lattice.base_problem import K_SUM_FREQUENCY_COUNT, BaseProblem, BaseResult
from ..lattice.filling import DENSITY_NODES, MATSUBARA_NODE_COUNT, sum_occupations
from ..lattice.multi_band import DEFAULT_K_TOLERANCE
from ..lattice.spectra import compute_local_green
from ..observables import compute_quasiparticle_weight
from ..poles import Poles
from ..problem import ImpurityProblem, ImpuritySolution
from ..util.arrays import Blocks, Complex, Matrix, Real
from ..util.identity import map_distinct


@dataclass(frozen=True, eq=False)
class MultiBandProblem(BaseProblem):
    """A lattice with n orbitals, and an interaction between their N = n or 2 n flavours.

    With N = 2 n, both spins have the same Hamiltonian and the same solution. With N = n, the
    lattice's orbitals are spin-orbitals.

    Attributes
    ----------
    lattice : MultiBand or Lattice
        Each orbital has the band of a one-band `Lattice`.
    beta : float
    interaction : (N, N, N, N) array
        As in `ImpurityProblem`.
    one_body : (n, n) hermitian array
        It is added to H(k).
    orbitals : {block: range}
        The lattice's orbitals in each block of the impurity. With N = 2 n, each range occurs twice.
    mu, density : float
        One of them. `density` counts all flavours.
    n_iw : int
    k_tolerance : float
        Of the k sum.
    couplings : (n, n) boolean array, optional
        The elements that the Weiss field keeps, as groups of orbitals; by default whole blocks.
    """

    lattice: AnyLattice
    beta: float
    interaction: Matrix
    one_body: Matrix
    orbitals: dict[str, range]
    mu: float | None = None
    density: float | None = None
    n_iw: int = 1025
    k_tolerance: float = DEFAULT_K_TOLERANCE
    couplings: Matrix | None = None

    def __post_init__(self) -> None:
        self._validate_parameters()

    @property
    def orbital_count(self) -> int:
        return len(self.one_body)

    @property
    def flavour_count(self) -> int:
        return len(self.interaction)

    @cached_property
    def density_couplings(self) -> Real:
        """The (N, N) coefficients of n_a n_b in the interaction, for a < b."""
        couplings = np.einsum("abab->ab", self.interaction) - np.einsum(
            "abba->ab", self.interaction
        )
        return couplings.real

    @cached_property
    def u(self) -> float:
        """The density-density coupling of the largest size: the intra-orbital U, as a rule."""
        return float(self.density_couplings.flat[np.abs(self.density_couplings).argmax()])

    @cached_property
    def band_level(self) -> Matrix:
        """The (n, n) mean of the lattice's H(k), without `one_body`."""
        if isinstance(self.lattice, MultiBand):
            return self.lattice.level
        return self.lattice.mean * np.eye(self.orbital_count)

    @cached_property
    def centre(self) -> float:
        """The mu at the centre of the isolated atom's gap, for the integer nearest `density`."""
        assert self.density is not None
        count = round(self.density - self.compute_doping(self.density))
        blocks = self.split_blocks(self.compute_level(0))
        one_body = sparse.block_diag(list(blocks.values()))
        energies = _compute_atomic_ground_energies(one_body, self.interaction)
        return float(energies[count + 1] - energies[count - 1]) / 2

    def compute_level(self, mu: float) -> Matrix:
        """Return the (n, n) constant part of the Weiss field."""
        level = self.band_level + self.one_body - mu * np.eye(self.orbital_count)
        return level * self.mask

    def evaluate_green(self, z: Complex, mu: float, sigma: Poles) -> Complex:
        return compute_local_green(self.lattice, z + mu, sigma(z) + self.one_body, self.k_tolerance)

    def sum_density(self, green: Complex) -> float:
        degeneracy = self.flavour_count // self.orbital_count
        return float(degeneracy * sum_occupations(green, self.beta).trace().real)

    def estimate_k_error(self, mu: float, sigma: Poles) -> float:
        iw = self.iw[:K_SUM_FREQUENCY_COUNT]
        zeta = self._compute_zeta(iw, mu, sigma)
        if isinstance(self.lattice, MultiBand):
            return self.lattice.estimate_error(zeta, self.k_tolerance)
        return self.lattice.estimate_error(np.linalg.eigvals(zeta).ravel())

    def join_sigma(self, solution: ImpuritySolution) -> Poles:
        # Reversal selects the first block of each range.
        first_blocks = {orbitals.start: name for name, orbitals in reversed(self.orbitals.items())}
        return Poles.direct_sum([solution.sigma[first_blocks[i]] for i in sorted(first_blocks)])

    def compute_image(
        self, mu: float, sigma: Poles, *, with_density: bool = True
    ) -> tuple[Complex, float]:
        g_iw = self.evaluate_green(self.iw, mu, sigma)
        delta_iw = self._compute_hybridisation(mu, sigma, g_iw)
        if not with_density:
            return delta_iw, np.nan
        return delta_iw, self.sum_density(self._extend_to_density_nodes(mu, sigma, g_iw))

    def make_impurity_problem(self, mu: float, delta_iw: Complex) -> ImpurityProblem:
        level = self.compute_level(mu)
        weiss_iw = delta_iw.reshape(self.n_iw, *level.shape) + level
        return ImpurityProblem(self.beta, self.split_blocks(weiss_iw), self.interaction)

    def make_result(self, mu: float, solution: ImpuritySolution) -> MultiBandResult:
        sigma = self.join_sigma(solution)
        g_iw = self.evaluate_green(self.iw, mu, sigma)
        delta_iw = self._compute_hybridisation(mu, sigma, g_iw)
        occupations: Matrix = sum_occupations(
            self._extend_to_density_nodes(mu, sigma, g_iw), self.beta
        )
        if np.abs(occupations.imag).max() < np.finfo(float).eps ** 0.5:
            occupations = occupations.real
        by_range = {self.orbitals[name]: solution.sigma[name] for name in reversed(self.orbitals)}
        solution = replace(
            solution,
            problem=self.make_impurity_problem(mu, delta_iw),
            sigma={name: by_range[orbitals] for name, orbitals in self.orbitals.items()},
            occupations=self.split_blocks(occupations),
        )
        return MultiBandResult(self, float(mu), solution, local_green=g_iw, hybridisation=delta_iw)

    @cached_property
    def block_mask(self) -> Matrix:
        """The (n, n) booleans that are true for two orbitals of one block."""
        mask = np.zeros(self.one_body.shape, bool)
        for orbitals in self.orbitals.values():
            mask[np.ix_(orbitals, orbitals)] = True
        return mask

    @property
    def mask(self) -> Matrix:
        """The (n, n) booleans that are true for the elements that the Weiss field keeps."""
        return self.block_mask if self.couplings is None else self.couplings

    def split_blocks(self, matrices: Matrix) -> Blocks:
        """Return the blocks of (..., n, n) `matrices`. The two spins share one array."""
        parts = {
            r: matrices[..., r.start : r.stop, r.start : r.stop] for r in self.orbitals.values()
        }
        return map_distinct(np.copy, {name: parts[r] for name, r in self.orbitals.items()})

    def _compute_zeta(self, z: Complex, mu: float, sigma: Poles) -> Complex:
        return (z + mu)[:, None, None] * np.eye(self.orbital_count) - sigma(z) - self.one_body

    def _compute_hybridisation(self, mu: float, sigma: Poles, g_iw: Complex) -> Complex:
        zeta = self._compute_zeta(self.iw, mu, sigma)
        return (zeta - self.band_level - np.linalg.inv(g_iw * self.mask)) * self.mask

    def _extend_to_density_nodes(self, mu: float, sigma: Poles, g_iw: Complex) -> Complex:
        known = g_iw[:MATSUBARA_NODE_COUNT]
        z = 1j * np.pi / self.beta * DENSITY_NODES[len(known) :]
        return np.concatenate([known, self.evaluate_green(z, mu, sigma)])


def _compute_atomic_ground_energies(one_body: Any, interaction: Matrix) -> Real:
    """Return the (N + 1,) lowest energies by particle number, for a sparse (N, N) `one_body`."""
    flavour_count = len(interaction)
    states = np.arange(2**flavour_count)
    bits = states[:, None] >> np.arange(flavour_count) & 1
    signs = (-1.0) ** (bits.cumsum(axis=1) - bits) * bits
    annihilators = [
        sparse.csr_matrix((signs[:, flavour], (states ^ 1 << flavour, states)), (len(states),) * 2)
        for flavour in range(flavour_count)
    ]
    pairs = [second @ first for first in annihilators for second in annihilators]
    hamiltonian = 0
    for operators, matrix in (
        (annihilators, one_body),
        (pairs, interaction.reshape(len(pairs), -1) / 2),
    ):
        stack = sparse.vstack(operators)
        hamiltonian = (
            hamiltonian + stack.T @ sparse.kron(matrix, sparse.identity(len(states))) @ stack
        )
    dense = sparse.csr_matrix(hamiltonian).toarray()
    sectors = [bits.sum(axis=1) == count for count in range(flavour_count + 1)]
    return np.array([np.linalg.eigvalsh(dense[np.ix_(rows, rows)])[0] for rows in sectors])


@dataclass(frozen=True, eq=False, kw_only=True)
class MultiBandResult(BaseResult):
    """A solution of a `MultiBandProblem`.

    Attributes
    ----------
    local_green, hybridisation : (n_iw, n, n) arrays
        `g_iw`, with the elements that the Weiss field leaves out, and `delta_iw`.
        They are stored because a k sum is slow.
    """

    local_green: Complex
    hybridisation: Complex

    @property
    def g_iw(self) -> Complex:
        return self.local_green

    @property
    def delta_iw(self) -> Complex:
        return self.hybridisation

    @property
    def quasiparticle_weight(self) -> Real:
        diagonal = self.sigma(self.problem.iw[:1]).diagonal(axis1=1, axis2=2)
        return np.array([compute_quasiparticle_weight(s, self.problem.beta) for s in diagonal.T])
