"""Solved one-orbital problems, in the compact and scale-free form that training reads.

The constants define the shipped model's training set, which tests/benchmarks/impurity.py scores.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ....ml.sampling import draw_log_uniform
from ....numerics.matsubara import NODES, get_quadrature
from ....problem import ImpurityProblem, ImpuritySolution
from ....util.arrays import Complex, Real
from ...ed.solution import solve_discrete_bath
from ..features import BASE_SITE_COUNT, make_bath_fit_problems
from . import samples

#: Maps a problem to the probability with which it is labelled.
AcceptanceRule = Callable[[ImpurityProblem], float]

#: The ranges of beta V: the wide one is drawn with `_WIDE_BETA_PROBABILITY`.
_WIDE_BETA_RANGE = (0.4, 120)
_COLD_BETA_RANGE = (8, 110)
_WIDE_BETA_PROBABILITY = 0.35
_POLARISED_PROBABILITY = 0.35
#: The probability of a random bath, as opposed to a DMFT loop.
_RANDOM_BATH_PROBABILITY = 0.7
_LOOP_PRECISION = 1e-4
#: The probability of each upper limit on a label's bath size. Small baths are cheap, and suffice
#: for the response to the coarse part of the three-site misfit.
_MAX_BATH_PROBABILITIES = {5: 0.6, 6: 0.37, 7: 0.03}
#: A label's bath grows until its misfit is below this fraction of that of three sites, plus the
#: absolute term.
_RELATIVE_MISFIT_TARGET = 0.04
_ABSOLUTE_MISFIT_TARGET = 2e-4
#: ED's precision for a label is this fraction of the three-site misfit, clipped to the range.
_RELATIVE_PRECISION = 1e-4
_PRECISION_RANGE = (1e-7, 5e-6)
#: By default a problem is accepted with the minimum probability plus its misfit over the scale.
_MIN_ACCEPTANCE = 0.2
_ACCEPTANCE_MISFIT_SCALE = 0.02


class Label(NamedTuple):
    """One solved problem, with energies in units of pi T.

    Attributes
    ----------
    n_iw : int
    u : float
    weiss : (2, n_nodes) array
        At the nodes of the mesh's quadrature.
    sigma : (2, len(NODES)) array
    averages : (3,) array
        The occupation of each spin, and the double occupancy.
    """

    n_iw: int
    u: float
    weiss: Complex
    sigma: Complex
    averages: Real

    @classmethod
    def from_solution(cls, solution: ImpuritySolution) -> Label:
        """Return the label of a solution that has a density matrix."""
        problem = solution.problem
        rho = solution.density_matrix
        assert rho is not None
        rule = get_quadrature(len(problem.iw))
        unit = np.pi / problem.beta
        weiss = [rule.reduce(values) / unit for values in problem.diagonal_weiss()]
        sigma = np.vstack(
            [poles(1j * unit * NODES).diagonal(0, 1, 2).T for poles in solution.sigma.values()]
        )
        averages = np.array([rho[1, 1] + rho[3, 3], rho[2, 2] + rho[3, 3], rho[3, 3]])
        return cls(len(problem.iw), problem.u / unit, np.array(weiss), sigma / unit, averages)


def _solve_with_three_sites(
    problem: ImpurityProblem, guess: ImpuritySolution | None = None
) -> ImpuritySolution:
    fit_problems = make_bath_fit_problems(problem)
    baths = [spin.make_poles(spin.fit_from_one_start(BASE_SITE_COUNT)) for spin in fit_problems]
    return solve_discrete_bath(problem, (baths[0], baths[-1]), _LOOP_PRECISION)


def generate_candidates(rng: np.random.Generator) -> Iterator[ImpurityProblem]:
    """Yield problems from random baths and from DMFT loops without end, most at low temperature."""
    while True:
        is_wide = rng.random() < _WIDE_BETA_PROBABILITY
        beta = draw_log_uniform(rng, *(_WIDE_BETA_RANGE if is_wide else _COLD_BETA_RANGE))
        is_polarised = bool(rng.random() < _POLARISED_PROBABILITY)
        if rng.random() < _RANDOM_BATH_PROBABILITY:
            yield samples.draw_impurity_problem(rng, beta, samples.draw_bath, is_polarised)
        else:
            local_green = samples.draw_local_green(rng)
            problems = samples.draw_loop_problems(
                rng, beta, local_green, _solve_with_three_sites, is_polarised
            )
            yield from problems[::-3][:3]  # every third iteration, from the last


def compute_three_site_misfit(problem: ImpurityProblem) -> float:
    """Return the relative r.m.s. residual of a three-site fit: about ten times ED's error."""
    fit_problems = make_bath_fit_problems(problem)
    return max(spin.fit_from_one_start(BASE_SITE_COUNT).cost for spin in fit_problems) ** 0.5


def compute_label(problem: ImpurityProblem, max_bath: int) -> Label:
    """Replace the bath of `problem` by a fit of 4 to `max_bath` sites, and solve that exactly."""
    fit_problems = make_bath_fit_problems(problem)
    misfit = compute_three_site_misfit(problem)
    target_misfit = _RELATIVE_MISFIT_TARGET * misfit + _ABSOLUTE_MISFIT_TARGET
    for n_bath in range(BASE_SITE_COUNT + 1, max_bath + 1):
        fits = [spin.fit_from_one_start(n_bath) for spin in fit_problems]
        if max(fit.cost for fit in fits) ** 0.5 < target_misfit:
            break
    baths = [spin.make_poles(fit) for spin, fit in zip(fit_problems, fits, strict=True)]
    discrete = ImpurityProblem.hubbard(
        problem.beta, problem.u, *(bath(problem.iw) for bath in baths)
    )
    precision = float(np.clip(_RELATIVE_PRECISION * misfit, *_PRECISION_RANGE))
    return Label.from_solution(solve_discrete_bath(discrete, (baths[0], baths[-1]), precision))


def _compute_default_acceptance(problem: ImpurityProblem) -> float:
    return _MIN_ACCEPTANCE + compute_three_site_misfit(problem) / _ACCEPTANCE_MISFIT_SCALE


def generate_labels(
    seed: tuple[int, ...], label_count: int, acceptance_rule: AcceptanceRule | None = None
) -> list[Label]:
    """Return `label_count` labels of random problems, by rejection sampling.

    Parameters
    ----------
    seed : tuple of int
    label_count : int
    acceptance_rule : callable, optional
        The probability of keeping a problem. By default it grows with the three-site misfit.
    """
    rng = np.random.default_rng(seed)
    compute_acceptance = acceptance_rule or _compute_default_acceptance
    candidates = generate_candidates(rng)
    labels: list[Label] = []
    while len(labels) < label_count:
        problem = next(candidates)
        if rng.random() <= compute_acceptance(problem):
            probabilities = list(_MAX_BATH_PROBABILITIES.values())
            max_bath = rng.choice(list(_MAX_BATH_PROBABILITIES), p=probabilities)
            labels.append(compute_label(problem, max_bath))
    return labels
