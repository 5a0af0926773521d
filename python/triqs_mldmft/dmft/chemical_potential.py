"""The search for mu by loops at fixed mu, for densities at which dn / d mu is very small.

In a Mott gap the density is exponential in mu, and a loop that updates Delta and mu together
reaches a small residual far from the right mu.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from ..impurity.ed.method import ED
from ..lattice.base_problem import GAP_DENSITY, BaseProblem, BaseResult
from ..lattice.filling import DENSITY_NODES, evaluate_local_green, sum_density
from ..lattice_problem import DMFTResult
from .hybridisation_map import MU_TRUST_FRACTION, Loop
from .sensitivity import has_mott_gap
from .start import estimate_mu_scale

# Chosen by hand, and checked by tests/benchmarks/lattice_search.py.
_MAX_TRIALS = 20
#: The iteration limit of each loop at fixed mu. All of them have a warm start.
_MAX_TRIAL_ITERATIONS = 40
#: ED's precision, as a fraction of the density of carriers.
_PRECISION_PER_CARRIER = 1e-4
_MIN_PRECISION = 1e-12
#: The error of `compute_gap_density` moves mu about as much as ED's error moves the solution.
_GAP_ERROR_FACTOR = 2.0
#: The error of the density in a gap without that formula, as a fraction of its error estimate.
_DENSITY_ERROR_FRACTION = 0.02
#: Two trials give a derivative if their solutions differ by this many tolerances.
_MIN_SEPARATION = 5


class _Trial(NamedTuple):
    """A solution at fixed mu, and its density minus the target in a logarithmic coordinate."""

    result: BaseResult
    excess: float


def compute_gap_density(result: DMFTResult) -> float:
    r"""Return the density of a Mott insulator from ED, without the first-order error of the bath.

    .. math:: n = 2T \sum_n \left[ G_{loc} - (G_{loc} - G_{ED}) \, d\Sigma / d\mu \right]

    is the derivative of the self-energy functional, which is stationary. Inside a gap a change of
    mu shifts the spectrum rigidly, so that :math:`d\Sigma / d\mu = d\Sigma / dz`.
    """
    problem = result.problem
    sigma = result.sigma
    z = 1j * np.pi / problem.beta * DENSITY_NODES
    sigma_z = sigma(z)[:, 0, 0]
    derivative = -((z[:, None] - sigma.energies) ** -2) @ np.abs(sigma.amplitudes[0]) ** 2
    lattice_green = evaluate_local_green(problem.lattice, z + result.mu - sigma_z)
    impurity_green = 1 / (z - result.solution.bath[0](z)[:, 0, 0] - sigma_z)
    return sum_density(lattice_green - (lattice_green - impurity_green) * derivative, problem.beta)


def match_precision(method: ED, problem: BaseProblem) -> ED:
    """Return `method` with a precision that resolves the carriers at the density of `problem`."""
    density = problem.density
    assert density is not None
    doping = 1 if problem.has_integer_density else abs(problem.compute_doping(density))
    carriers = min(density, problem.flavour_count - density, doping)
    precision = max(_PRECISION_PER_CARRIER * carriers, _MIN_PRECISION)
    return replace(method, precision=min(method.precision, precision))


class _Search:
    """The trials of one search, for the density of `problem`, from the solution `start`."""

    def __init__(self, problem: BaseProblem, loop: Loop, start: BaseResult) -> None:
        assert problem.density is not None
        self.trials: list[_Trial] = []
        self._problem = problem
        self._target = problem.density
        self._start = start
        self._is_in_gap = has_mott_gap(start)
        self._loop = replace(loop, max_iterations=min(loop.max_iterations, _MAX_TRIAL_ITERATIONS))

    def get_best_trial(self) -> _Trial:
        return min(self.trials, key=lambda trial: abs(trial.excess))

    def add_trial(self, mu: float) -> bool:
        """Solve at `mu`, and return whether the loop converged."""
        start = self.get_best_trial().result if self.trials else self._start
        result = self._loop.find_solution(self._problem.at_mu(mu), start)
        if has_mott_gap(result) and result.converged:
            result = self._refine_gap_density(result)
        excess = self._transform_density(result.density) - self._transform_density(self._target)
        self.trials.append(_Trial(result, excess))
        return result.converged

    def _refine_gap_density(self, result: BaseResult) -> BaseResult:
        method = self._loop.method
        if not isinstance(method, ED) or not isinstance(result, DMFTResult):
            floor = _DENSITY_ERROR_FRACTION * result.solution.error_estimate
            return replace(result, density_uncertainty=result.density_uncertainty + floor)
        # ED with a tolerance may blend two bath sizes, and the formula needs the Sigma of one.
        method = replace(method, n_bath=len(result.solution.bath[0].energies))
        solution = method(result.solution.problem, result.solution)
        stepped = result.problem.make_result(result.mu, solution)
        return replace(
            result.replace_density(compute_gap_density(stepped)),
            error_estimate=_GAP_ERROR_FACTOR * result.error_estimate,
            density_uncertainty=method.precision,
        )

    def _transform_density(self, density: float) -> float:
        """Return a coordinate that is nearly linear in mu where the carriers are not degenerate."""
        if self._is_in_gap:
            doping = self._problem.compute_doping(self._target)
            scale = abs(doping) / 10 or GAP_DENSITY
            return float(np.arcsinh((density - round(self._target - doping)) / scale))
        return float(logit(np.clip(density / self._problem.flavour_count, 1e-15, 1 - 1e-15)))

    def estimate_slopes(self) -> tuple[float, float]:
        """Return d excess / d mu and d solution / d mu at the best trial; NaN if unknown."""
        best = self.get_best_trial()
        for other in sorted(self.trials, key=lambda trial: abs(trial.result.mu - best.result.mu)):
            distance = other.result.distance(best.result)
            if distance > _MIN_SEPARATION * self._loop.tolerance:
                step = other.result.mu - best.result.mu
                return (other.excess - best.excess) / step, distance / abs(step)
        return np.nan, np.nan

    def estimate_errors(self) -> tuple[float, float]:
        """Return the best trial's errors from the miss and the uncertainty of its density."""
        best = self.get_best_trial()
        excess_slope, solution_slope = self.estimate_slopes()
        if not excess_slope > 0:
            return np.inf, np.inf
        density = best.result.density
        uncertainty = max(
            abs(self._transform_density(density + shift) - self._transform_density(density))
            for shift in (best.result.density_uncertainty, -best.result.density_uncertainty)
        )
        ratio = solution_slope / excess_slope
        return ratio * abs(best.excess), ratio * uncertainty

    def propose_mu(self) -> float:
        """Return a secant step from the best trial, or a bisection if it leaves the bracket."""
        best = self.get_best_trial()
        problem = self._problem
        direction = -1 if best.excess > 0 else 1
        max_step = MU_TRUST_FRACTION * estimate_mu_scale(problem) + 2 / problem.beta
        slope, _ = self.estimate_slopes()
        if np.isnan(slope):
            # The Boltzmann factor bounds the slope. The step must be long enough to measure it.
            min_step = 4 * _MIN_SEPARATION * self._loop.tolerance * problem.lattice.D
            step = max(abs(best.excess) / problem.beta, min_step * 4 ** (len(self.trials) - 1))
            return best.result.mu + direction * min(step, max_step)
        step = min(abs(best.excess) / slope, max_step) if slope > 0 else max_step

        # Positions are measured from the best trial, in the direction of the root.
        positions = np.array([direction * (t.result.mu - best.result.mu) for t in self.trials])
        is_beyond_root = np.array([direction * t.excess > 0 for t in self.trials])
        upper = positions[is_beyond_root & (positions > 0)].min(initial=np.inf)
        lower = positions[~is_beyond_root & (positions < upper)].max()
        if not lower < step < upper:
            step = min((lower + upper) / 2, lower + max_step)
        return best.result.mu + direction * step


def search_chemical_potential(problem: BaseProblem, loop: Loop, start: BaseResult) -> BaseResult:
    """Return the solution at the density of `problem`, by a safeguarded secant search in mu.

    Parameters
    ----------
    problem : LatticeProblem or MultiBandProblem
    loop : Loop
        Solves each trial at fixed mu.
    start : DMFTResult or MultiBandResult
        The first trial has its mu.

    Returns
    -------
    DMFTResult or MultiBandResult
        Its error estimate includes the error of the density, divided by the measured dn / d mu.
    """
    search = _Search(problem, loop, start)
    mu = start.mu
    while search.add_trial(mu) and len(search.trials) < _MAX_TRIALS:
        missed_error, uncertain_error = search.estimate_errors()
        if missed_error < max(loop.tolerance, min(uncertain_error, 1) / 4):
            break
        mu = search.propose_mu()
    missed_error, uncertain_error = search.estimate_errors()
    best = search.get_best_trial().result
    return replace(
        best,
        problem=problem,
        converged=best.converged
        and missed_error < max(loop.tolerance, min(uncertain_error, 1) / 4),
        error_estimate=best.error_estimate + min(missed_error + uncertain_error, 1),
        residuals=np.concatenate([start.residuals, *(t.result.residuals for t in search.trials)]),
    )
