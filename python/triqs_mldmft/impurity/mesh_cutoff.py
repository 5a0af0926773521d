"""The bath near and past the last Matsubara frequency, which a fit on the mesh hardly sees.

Its weight shifts the occupations, and so the Hartree term. Where that matters, the Weiss field is
continued to a longer mesh, and the uncertainty of the continuation enters the error estimate.
tests/benchmarks/solver_search.py checks the constants of this module.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..bath.scalar import BathFitProblem
from ..numerics.matsubara import compute_frequencies
from ..numerics.weiss_fit import fit_weiss_field
from ..poles import Poles
from ..problem import ImpurityProblem, ImpuritySolution
from ..util.arrays import Blocks, Complex, Real
from ..util.identity import map_distinct
from .candidates import Candidate

#: A mesh suffices if its cutoff causes at most this fraction of the tolerance.
_NEGLIGIBLE_FRACTION = 0.05
#: The mesh grows by this factor in each step, up to this many frequencies.
_GROWTH_FACTOR = 4
_MAX_FREQUENCY_COUNT = 2**15
#: The continuation is compared with one from this fraction of the frequencies.
_CONTROL_FRACTION = 2 / 3
#: A shorter mesh cannot separate the far weight from the 1/w^2 and 1/w^4 terms.
_MIN_REGRESSION_COUNT = 6
#: A bath is discrete if up to this many sites fit it with this relative squared residual, which is
#: the accuracy of the quadrature, and one more site does not halve the residual.
_MAX_SITE_COUNT = 6
_EXACT_COST = 1e-12


@lru_cache(maxsize=16)
def _get_far_weight_coefficients(n_iw: int) -> Real:
    """Return the coefficients that give a in a fit of Im Delta = -(a x + b / x + c / x^3)."""
    x = np.arange(1, 2 * n_iw, 2.0)
    if n_iw < _MIN_REGRESSION_COUNT:
        return -1 / x[-1:]
    x = x[n_iw // 2 :]
    return -np.linalg.pinv(np.vander((x[-1] / x) ** 2, 3, increasing=True))[0] / x


def measure_far_weight(beta: float, weiss_iw: Blocks) -> float:
    """Return the largest sum of V^2 / energy^2 over bath levels near or past the last frequency.

    That is the occupation which a flavour exchanges with those levels.

    Parameters
    ----------
    beta : float
    weiss_iw : {block: (n_iw, n, n) array}
    """
    far_weight = 0.0
    for weiss in weiss_iw.values():
        coefficients = _get_far_weight_coefficients(len(weiss))
        slopes = coefficients @ weiss[-len(coefficients) :].imag.diagonal(axis1=1, axis2=2)
        far_weight = max(far_weight, *map(abs, slopes.tolist()))
    return far_weight * beta / np.pi


def compute_sensitivity(problem: ImpurityProblem, g_iw: Blocks | None = None) -> float:
    """Return the relative error of G for a unit error in each occupation.

    Without `g_iw` this is an upper bound, from abs(G) <= beta / pi. The bound also stands for
    unequal flavours, where the error acts as a magnetic field on a local moment.
    """
    response = problem.beta / np.pi
    if g_iw:
        first, *others = (row for w in problem.weiss_iw.values() for row in w[0].diagonal())
        if all(other == first for other in others):
            response = max(np.abs(values).max() for values in g_iw.values())
    repulsion = (len(problem.interaction) - 1) * np.abs(problem.interaction).max()
    return float(1 + repulsion * response)


def estimate_cutoff_error(problem: ImpurityProblem, g_iw: Blocks | None = None) -> float:
    """Return the error of a method that sees only the mesh of `problem`; a bound without `g_iw`."""
    return measure_far_weight(problem.beta, problem.weiss_iw) * compute_sensitivity(problem, g_iw)


def _fit_bath(weiss_iw: Complex, beta: float) -> Poles:
    """Return a causal fit of (n_iw, n, n) values. A few discrete levels are recovered exactly."""
    size = weiss_iw.shape[1]
    if weiss_iw[:, ~np.eye(size, dtype=bool)].any():
        return fit_weiss_field(weiss_iw, beta)
    fits = []
    for values in weiss_iw.diagonal(axis1=1, axis2=2).T:
        target = BathFitProblem.from_matsubara(values, beta, weiss=True)
        cost = target.compute_cost
        counts = (
            count
            for count in range(_MAX_SITE_COUNT + 1)
            if cost(count) < _EXACT_COST and cost(count) <= 2 * cost(count + 1)
        )
        site_count = next(counts, None)
        if site_count is None:
            fits.append(fit_weiss_field(values[:, None, None], beta))
        else:
            fits.append(target.find_bath(site_count))
    return Poles.direct_sum(fits)


class Extension(NamedTuple):
    """A problem on a longer mesh, and the uncertainty that this leaves in the occupations."""

    problem: ImpurityProblem
    occupation_error: float


@lru_cache(maxsize=1)  # the methods of one cascade share the result
def extend_mesh(problem: ImpurityProblem, max_error: float, min_count: int) -> Extension:
    """Continue the Weiss field of `problem` to higher frequencies.

    The mesh grows to at least `min_count` frequencies, and until `estimate_cutoff_error` is at
    most `max_error`.
    """
    beta = problem.beta
    n_iw = len(problem.iw)
    fits = map_distinct(lambda weiss: _fit_bath(weiss, beta), problem.weiss_iw)
    count = n_iw
    while True:
        count *= _GROWTH_FACTOR
        iw = 1j * compute_frequencies(beta, count)[n_iw:]
        weiss_iw = map_distinct(
            lambda weiss, fit, iw=iw: np.concatenate([weiss, fit(iw)]), problem.weiss_iw, fits
        )
        far_weight = measure_far_weight(beta, weiss_iw)
        is_sufficient = (
            count >= min_count and far_weight * compute_sensitivity(problem) <= max_error
        )
        if is_sufficient or count * _GROWTH_FACTOR > _MAX_FREQUENCY_COUNT:
            break

    def compare_with_control(weiss: Complex) -> float:
        control = _fit_bath(weiss[: int(np.ceil(_CONTROL_FRACTION * n_iw))], beta)
        differences = np.abs(control(iw) - weiss[n_iw:]).max(axis=(1, 2))
        return float(2 / beta * differences @ iw.imag**-2)

    uncertainty = max(map_distinct(compare_with_control, weiss_iw).values())
    return Extension(replace(problem, weiss_iw=weiss_iw), uncertainty + far_weight)


class _ExtendedWarmStart(NamedTuple):
    """The solution on the longer mesh, which is the guess for the next solve on it."""

    solution: ImpuritySolution


@dataclass(frozen=True)
class CutoffCorrected:
    """A method that solves on a longer mesh where needed, with the cutoff in its error estimate."""

    method: Candidate
    tolerance: float

    @property
    def name(self) -> str:
        return self.method.name

    def check_problem(self, problem: ImpurityProblem) -> None:
        self.method.check_problem(problem)

    def predict_error(self, problem: ImpurityProblem) -> float | None:
        return self.method.predict_error(problem)

    def solve_within_error_bound(
        self, problem: ImpurityProblem, guess: ImpuritySolution | None, fallback_error: float
    ) -> ImpuritySolution:
        max_error = _NEGLIGIBLE_FRACTION * self.tolerance
        error = estimate_cutoff_error(problem)
        min_count = 0
        # A loop keeps its extended mesh, so that it cannot alternate between two.
        if guess and isinstance(guess.warm_start, _ExtendedWarmStart):
            is_near = problem.is_near(guess.problem)
            guess = guess.warm_start.solution
            min_count = len(guess.problem.iw) if is_near else 0
        if (error <= max_error and not min_count) or len(problem.iw) >= _MAX_FREQUENCY_COUNT:
            solution = self.method.solve_within_error_bound(problem, guess, fallback_error)
            return replace(solution, error_estimate=solution.error_estimate + error)

        extension = extend_mesh(problem, max_error, min_count)
        extended = self.method.solve_within_error_bound(extension.problem, guess, fallback_error)
        solution = replace(extended, problem=problem, warm_start=_ExtendedWarmStart(extended))
        error = extension.occupation_error * compute_sensitivity(problem, solution.g_iw)
        return replace(solution, error_estimate=solution.error_estimate + error)
