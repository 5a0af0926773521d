"""The one-band Hubbard model as a DMFT problem, and its solution."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .errors import InputError
from .lattice import Lattice
from .lattice.base_problem import K_SUM_FREQUENCY_COUNT, BaseProblem, BaseResult
from .lattice.filling import DENSITY_NODES, MATSUBARA_NODE_COUNT, evaluate_local_green, sum_density
from .observables import compute_quasiparticle_weight
from .poles import Poles
from .problem import ImpurityProblem, ImpuritySolution
from .util.arrays import Complex, Matrix


@dataclass(frozen=True)
class LatticeProblem(BaseProblem):
    r"""The Hubbard model on a lattice with one band.

    .. math:: H = \sum (\epsilon_k - \mu) n_{k\sigma} + U \sum n_\uparrow n_\downarrow

    Parameters
    ----------
    lattice : Lattice
    beta : float
        The inverse temperature, with beta D from 1e-6 to 1e5.
    u : float
        The interaction, up to 1e4 D in size.
    mu, density : float
        Give one. `mu` lies within 1e4 D of the band. `density` counts both spins, from 1e-7 to
        2 - 1e-7.
    n_iw : int
        The number of positive frequencies, from 8 + beta D / 2 to 200,000.
    """

    lattice: Lattice
    beta: float
    u: float
    mu: float | None = None
    density: float | None = None
    n_iw: int = 1025
    # Without annotations, these are not fields.
    orbital_count = 1
    flavour_count = 2
    one_body = np.zeros((1, 1))

    def __post_init__(self) -> None:
        if not isinstance(self.lattice, Lattice):
            raise InputError(
                "lattice must be a Bethe, Square, Cubic, DensityOfStates or TightBinding instance, "
                f"got {self.lattice!r:.60}."
            )
        self._validate_parameters()

    @property
    def band_level(self) -> Matrix:
        return np.array([[self.lattice.mean]])

    @property
    def centre(self) -> float:
        """The mu of half filling, if the band is symmetric."""
        return self.lattice.mean + self.u / 2

    def compute_local_green(self, mu: float, sigma_iw: Complex) -> Complex:
        """Return the lattice's (n_iw,) local G, for `mu` and the (n_iw,) self-energy."""
        return self.lattice(self.iw + mu - sigma_iw)

    def compute_hybridisation(
        self, mu: float, sigma_iw: Complex, g_iw: Complex | None = None
    ) -> Complex:
        """Return the (n_iw,) hybridisation. `g_iw` is `compute_local_green`'s result, if known."""
        g_iw = self.compute_local_green(mu, sigma_iw) if g_iw is None else g_iw
        return self.iw + mu - sigma_iw - self.lattice.mean - 1 / g_iw

    def compute_lattice_density(
        self, mu: float, sigma: Poles, g_iw: Complex | None = None
    ) -> float:
        """Return the density of the local G. `g_iw` is `compute_local_green`'s result, if known."""
        known = np.empty(0) if g_iw is None else g_iw[:MATSUBARA_NODE_COUNT]
        z = 1j * np.pi / self.beta * DENSITY_NODES[len(known) :]
        return self.sum_density(np.concatenate([known, self.evaluate_green(z, mu, sigma)]))

    def evaluate_green(self, z: Complex, mu: float, sigma: Poles) -> Complex:
        return evaluate_local_green(self.lattice, z + mu - sigma(z)[:, 0, 0])

    def sum_density(self, green: Complex) -> float:
        return sum_density(green, self.beta)

    def estimate_k_error(self, mu: float, sigma: Poles) -> float:
        iw = self.iw[:K_SUM_FREQUENCY_COUNT]
        return self.lattice.estimate_error(iw + mu - sigma(iw)[:, 0, 0])

    def join_sigma(self, solution: ImpuritySolution) -> Poles:
        return solution.sigma["up"]

    def compute_image(
        self, mu: float, sigma: Poles, *, with_density: bool = True
    ) -> tuple[Complex, float]:
        sigma_iw = sigma(self.iw)[:, 0, 0]
        g_iw = self.compute_local_green(mu, sigma_iw)
        density = self.compute_lattice_density(mu, sigma, g_iw) if with_density else np.nan
        return self.compute_hybridisation(mu, sigma_iw, g_iw), density

    def make_result(self, mu: float, solution: ImpuritySolution) -> DMFTResult:
        sigma_iw = solution.sigma_iw["up"][:, 0, 0]
        g_iw = self.compute_local_green(mu, sigma_iw)
        delta_iw = self.compute_hybridisation(mu, sigma_iw, g_iw)
        density = self.compute_lattice_density(mu, solution.sigma["up"], g_iw)
        solution = replace(solution, problem=self.make_impurity_problem(mu, delta_iw))
        return DMFTResult(self, float(mu), solution).replace_density(density)

    def make_impurity_problem(self, mu: float, delta_iw: Complex) -> ImpurityProblem:
        return ImpurityProblem.hubbard(self.beta, self.u, delta_iw + (self.lattice.mean - mu))

    def solution(
        self, mu: float, sigma: Poles, density: float, method: str, error: float
    ) -> ImpuritySolution:
        """Return the impurity solution whose G is the lattice's local G.

        Parameters
        ----------
        mu : float
        sigma : Poles
            The 1 x 1 self-energy of each spin.
        density : float
            Of both spins.
        method, error
            The solution's `method` and `error_estimate`.
        """
        delta_iw = self.compute_hybridisation(mu, sigma(self.iw)[:, 0, 0])
        problem = self.make_impurity_problem(mu, delta_iw)
        occupations = dict.fromkeys(problem.weiss_iw, np.array([[density / 2]]))
        sigmas = dict.fromkeys(problem.weiss_iw, sigma)
        return ImpuritySolution(problem, sigmas, occupations, method, error)


@dataclass(frozen=True, eq=False)
class DMFTResult(BaseResult):
    """A solution of a `LatticeProblem`, and one record of a database.

    Attributes
    ----------
    problem : LatticeProblem
    mu : float
    solution : ImpuritySolution
        Its Weiss field and occupations are the lattice's, so its G is the local G.
    converged : bool
        Whether the solution is stable and within the loop's tolerance of the fixed point.
    error_estimate : float
        The distance to the fixed point, plus the impurity solver's error as the loop and the
        lattice amplify it, plus, at fixed density, the effect of the density's error on mu.
    rate : float
        The factor by which a plain iteration at fixed mu shrinks its slowest mode; NaN if unknown.
    residuals : (n_iterations,) array
        The convergence history: ``max |Delta' - Delta| / max |Delta|`` at each iteration.
    coexisting : bool
        Whether a second stable solution was found at the same mu.
    density_uncertainty : float
        The estimated error of `density` at this mu. A database does not store it.
    """

    problem: LatticeProblem

    def replace_density(self, density: float) -> DMFTResult:
        """Return this result with `density`. <n_up n_down> - <n_up> <n_down> is kept."""
        solution = self.solution
        n = float(np.clip(density / 2, 0, 1))
        density_matrix = solution.density_matrix
        if density_matrix is not None:
            double = density_matrix[3, 3].real + n * n - (self.density / 2) ** 2
            double = min(max(double, 2 * n - 1, 0), n)
            density_matrix = np.diag([1 - 2 * n + double, n - double, n - double, double])
        occupations = dict.fromkeys(solution.occupations, np.array([[n]]))
        solution = replace(solution, occupations=occupations, raw_density_matrix=density_matrix)
        return replace(self, solution=solution)

    @property
    def sigma_iw(self) -> Complex:
        """The self-energy at the (n_iw,) positive frequencies."""
        return self.solution.sigma_iw["up"][:, 0, 0]

    @property
    def g_iw(self) -> Complex:
        """The local Green's function at the (n_iw,) positive frequencies."""
        return self.solution.g_iw["up"][:, 0, 0]

    @property
    def delta_iw(self) -> Complex:
        """The (n_iw,) hybridisation, which vanishes at infinity."""
        weiss_iw = self.solution.problem.weiss_iw["up"][:, 0, 0]
        return weiss_iw + (self.mu - self.problem.lattice.mean)

    @property
    def quasiparticle_weight(self) -> float:
        return compute_quasiparticle_weight(self.sigma_iw, self.problem.beta)
