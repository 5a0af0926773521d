r"""The DMFT map, and one run of the loop over it.

The unknown is the hybridisation, and at fixed density mu as well. One step solves the impurity:

.. math:: \Delta'(z) = \zeta - \bar H - G_{loc}(\zeta)^{-1}, \qquad \zeta = z + \mu - \Sigma(z)

The constants set the step lengths, not the fixed point. They were chosen by hand, and no benchmark
reproduces them.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..lattice.base_problem import BaseProblem, BaseResult
from ..numerics.mixing import find_slowest_mode
from ..observables import compute_density
from ..problem import ImpuritySolution, Method
from ..util.arrays import Complex, Real
from .fixed_point import Surrogate, find_fixed_point
from .sensitivity import compute_sensitivity, estimate_lattice_error, has_mott_gap
from .start import estimate_mu_scale, make_start

#: Mixing changes Delta by at most this fraction of Im Delta, which keeps the bath causal.
_DELTA_TRUST_FRACTION = 0.3
#: The largest change of mu by mixing, in units of `estimate_mu_scale`.
MU_TRUST_FRACTION = 0.15


class HybridisationMap:
    """The `FixedPointMap` on vectors x = (Delta(iw_0), Delta(iw_1), ..., mu), with flat matrices.

    Parameters
    ----------
    problem : LatticeProblem or MultiBandProblem
    method : Method
    branch : "metal" or "insulator"
        The side towards which an unstable fixed point is left.
    mu_per_density : float, optional
        The change of mu per missing electron. Mixing corrects it, so an estimate is enough.
    guess : ImpuritySolution, optional
        The warm start of the first call of `method`.
    """

    def __init__(
        self,
        problem: BaseProblem,
        method: Method,
        branch: str,
        mu_per_density: float = 0.0,
        guess: ImpuritySolution | None = None,
    ) -> None:
        self.solution = guess
        self.has_constraint = problem.density is not None
        self._size = problem.orbital_count
        frequency_weights = np.arange(1, 2 * problem.n_iw, 2) ** -0.5
        self.weights = np.r_[np.repeat(frequency_weights, self._size**2), self._size**0.5]
        self._problem = problem
        self._method = method
        self._branch = branch
        self._mu_scale = estimate_mu_scale(problem)
        self._mu_per_density = mu_per_density

    def __call__(self, x: Complex, constrained: bool = True) -> Complex:
        problem = self._problem
        mu = x[-1].real
        target = problem.density if constrained else None
        self.solution = self._method(problem.make_impurity_problem(mu, x[:-1]), self.solution)
        sigma = problem.join_sigma(self.solution)
        delta_iw, density = problem.compute_image(mu, sigma, with_density=target is not None)
        if target is not None:
            # The bound only applies to dilute carriers, whose density is exponential in mu.
            max_step = max(2 * self._mu_scale, 1 / problem.beta)
            mu += np.clip(self._mu_per_density * (target - density), -max_step, max_step)
        return np.append(delta_iw, mu)

    def get_discretisation(self) -> Hashable:
        if self.solution is None:
            return None
        return self.solution.method, *(len(bath.energies) for bath in self.solution.bath)

    def measure_step(self, step: Complex, x: Complex) -> float:
        """Return the norm of `step`, in approximate units of the relative error of G."""
        delta_change = np.abs(step[:-1]).max() / np.abs(x[:-1]).max()
        return float(max(delta_change, 2 * abs(step[-1]) / self._mu_scale))

    def compute_trust_radius(self, x: Complex) -> Real:
        roots = np.sqrt(np.abs(self._get_matrices(x).imag.diagonal(axis1=1, axis2=2)))
        radius = _DELTA_TRUST_FRACTION * roots[:, :, None] * roots[:, None, :]
        radius += 1e-12 * self._problem.lattice.D
        return np.append(radius, MU_TRUST_FRACTION * self._mu_scale)

    def estimate_constraint_error(self, x: Complex) -> float:
        """Return the error from the missed density; 0 in a Mott gap, where mu is searched later."""
        if self._problem.density is None:
            return 0.0
        assert self.solution is not None
        result = self._problem.make_result(x[-1].real, self.solution)
        if has_mott_gap(result):
            return 0.0
        return compute_sensitivity(result).to_density * abs(result.density - self._problem.density)

    def probe_stability(
        self, x: Complex, image: Complex, size: float, *, constrained: bool
    ) -> tuple[float, Complex]:
        """Return the slowest mode, by power iteration from added bath weight at the Fermi level."""
        solution = self.solution
        shape = self._get_matrices(self.weights) ** 2 * np.eye(self._size)
        perturbation = np.append(-1j * size * np.abs(x[:-1]).max() * shape, 0)
        if not constrained:
            image = np.append(image[:-1], x[-1])
        rate, mode = find_slowest_mode(
            lambda step: self(x + step, constrained) - image, perturbation, self.weights
        )
        self.solution = solution
        is_towards_metal = self._get_matrices(mode)[0].trace().imag < 0
        return rate, mode if is_towards_metal == (self._branch == "metal") else -mode

    def _get_matrices(self, x: Any) -> Any:
        return x[:-1].reshape(-1, self._size, self._size)


def _is_ed_solution(result: BaseResult, problem: BaseProblem) -> bool:
    return result.converged and result.problem is problem and result.solution.method == "ed"


@dataclass(frozen=True)
class Loop:
    """One run of the loop. The attributes are the arguments of `solve_dmft`."""

    method: Method
    surrogate: Method | None
    tolerance: float
    max_iterations: int

    def find_solution(self, problem: BaseProblem, start: str | BaseResult) -> Any:
        """Return the result at the fixed point that is reached from a phase or another result."""
        x, mu_per_density = make_start(problem, start)
        branch = start if isinstance(start, str) else start.phase
        guess = start.solution if isinstance(start, BaseResult) and start.solution.bath else None
        exact_map = HybridisationMap(problem, self.method, branch, mu_per_density, guess)
        surrogate = None
        if self.surrogate:
            surrogate = Surrogate(HybridisationMap(problem, self.surrogate, branch, mu_per_density))
            if isinstance(start, BaseResult) and _is_ed_solution(start, problem):
                # The surrogate's own fixed point is no closer than this start.
                surrogate = replace(surrogate, rate=start.rate)
            else:
                x = surrogate.approach_fixed_point(x, self.max_iterations)
        point = find_fixed_point(
            exact_map,
            x,
            tolerance=self.tolerance,
            max_iterations=self.max_iterations,
            surrogate=surrogate,
        )

        solution = exact_map.solution
        assert solution is not None
        result = problem.make_result(point.x[-1].real, solution)
        sensitivity = compute_sensitivity(result)
        map_error = sensitivity.to_sigma * solution.error_estimate + estimate_lattice_error(result)
        return replace(
            result,
            converged=point.converged,
            error_estimate=point.distance + point.amplification * map_error,
            rate=point.rate,
            residuals=point.residuals,
            density_uncertainty=sensitivity.estimate_density_uncertainty(
                result.density, compute_density(solution)
            ),
        )
