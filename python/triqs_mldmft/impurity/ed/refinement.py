"""Choosing between one diagonalisation and a combination, and refining it to the tolerance."""

from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from ...accuracy import BLEND_START_FRACTION, blend_solutions
from ...errors import AccuracyError
from ...observables import compute_density, fit_weiss_poles
from ...problem import ImpurityProblem, ImpuritySolution
from ...util.identity import map_distinct
from . import size
from .bath_sequence import BathSequence
from .combination import Combination, Surplus
from .decomposition import decompose_problem
from .diagonalisation import MIN_PRECISION, compute_perturbation
from .discretisation import Baths, Discretisation
from .solution import make_solution
from .surplus_model import Index

#: The precision is at most this fraction of the tolerance, for one orbital and for several.
_ONE_ORBITAL_PRECISION_FRACTION = 1 / 500
_PRECISION_FRACTION = 1 / 2000
#: A diagonalisation of this size takes a few tens of milliseconds.
_CHEAP_ELEMENTS = 1e5
#: A discrete bath is diagonalised whole up to this size, which takes a few seconds.
_MAX_WHOLE_BATH_ELEMENTS = 1e7
#: The fit of a combined Sigma may stop at this fraction of the tolerance.
_FIT_ACCURACY_FRACTION = 1 / 200
#: A base with up to this many spin-orbitals takes milliseconds.
_MAX_CHEAP_MODE_COUNT = 12
#: The series around the isolated impurity converges if no first site changes more than this.
_MAX_ATOMIC_SURPLUS = 0.15
#: The median error of a combination for each unit of distance that its largest baths miss
#: (tests/benchmarks/ed/multiorbital.py). It only forecasts whether a solve is worth its time.
_TYPICAL_COUPLING = 0.05


class Settings(NamedTuple):
    """The fields of `ED`, and the error of the method that would answer in its place."""

    n_bath: int | None
    tolerance: float
    precision: float
    max_level: int
    fallback_error: float


@dataclass(frozen=True)
class WarmStart:
    """What the next solve of a loop reuses."""

    discretisation: Discretisation
    precision: float
    level: float = 0
    surpluses: dict[Index, Surplus] = field(default_factory=dict)


def solve_problem(
    problem: ImpurityProblem, guess: ImpuritySolution | None, settings: Settings
) -> ImpuritySolution:
    """Return the solution of `problem` that `ED` describes."""
    is_one_orbital = len(problem.interaction) <= 2
    fraction = _ONE_ORBITAL_PRECISION_FRACTION if is_one_orbital else _PRECISION_FRACTION
    precision = max(min(settings.precision, fraction * settings.tolerance), MIN_PRECISION)
    is_near = guess is not None and problem.is_near(guess.problem)
    # Surpluses measure their own change, so they stay useful for a more distant problem.
    has_surpluses = guess and isinstance(guess.warm_start, WarmStart) and guess.warm_start.surpluses
    guess = guess if is_near or has_surpluses else None
    baths, start_level = _read_guess(guess)
    discretisation = Discretisation(decompose_problem(problem, precision), baths, precision)
    sequence = BathSequence(discretisation, precision, is_adaptive=settings.n_bath is None)
    if settings.n_bath is not None:
        level: float = settings.n_bath
        solution = sequence.solve_level(level)
    elif (whole_level := _find_whole_bath_level(sequence, settings)) is not None:
        level = whole_level
        solution = sequence.solve_level(level)
    elif len(discretisation.channels) == 1:
        first_level = 3 if is_one_orbital else 2
        solution, level = _grow_bath(sequence, first_level, start_level, settings)
    elif combination := _start_combination(
        discretisation, precision, sequence, guess and guess.warm_start, settings
    ):
        return _refine_combination(combination, discretisation, precision, settings)
    else:
        level = 1
        solution = sequence.solve_level(level)
    estimate = solution.error_estimate
    if not is_one_orbital:
        estimate = max(estimate, _compute_density_discrepancy(solution))
    warm_start = WarmStart(discretisation, precision, level)
    return replace(solution, error_estimate=estimate, warm_start=warm_start)


def _read_guess(guess: ImpuritySolution | None) -> tuple[Baths, float]:
    """Return the bath fits of `guess`, and the level below which a loop must not fall back."""
    if guess is None:
        return {}, 0
    if isinstance(guess.warm_start, WarmStart):
        return guess.warm_start.discretisation.baths, guess.warm_start.level
    if len(guess.bath) < len(guess.problem.interaction):
        return {}, 0
    baths = {(flavour, len(bath.energies)): bath for flavour, bath in enumerate(guess.bath)}
    return baths, len(guess.bath[0].energies) if guess.method == "ed" else 0


def _find_whole_bath_level(sequence: BathSequence, settings: Settings) -> int | None:
    """Return the level that holds a discrete bath, if it is at most 3 and quick to solve."""
    for level in range(4):
        if sequence.count_modes(level) > size.MAX_SPIN_ORBITALS:
            break
        if sequence.is_exact(level):
            limit = size.ADAPTIVE_TOTAL_ELEMENTS if level <= 1 else _MAX_WHOLE_BATH_ELEMENTS
            return level if sequence.estimate_element_count(level) <= limit else None
    return None


def _grow_bath(
    sequence: BathSequence, first_level: float, start_level: float, settings: Settings
) -> tuple[ImpuritySolution, float]:
    """Return the first solution that meets the tolerance, or else the last, and its level.

    Near the tolerance it is blended with the next one, so that it is continuous in the problem.
    """

    def is_allowed(level: float) -> bool:
        return (
            level <= settings.max_level
            and sequence.count_modes(level) <= size.ADAPTIVE_MAX_SPIN_ORBITALS
            and sequence.estimate_element_count(level) <= size.ADAPTIVE_MAX_ELEMENTS
        )

    level = min(max(first_level, start_level), settings.max_level)
    while level > 1 and not is_allowed(level):
        level = np.ceil(level) - 1
    tolerance = settings.tolerance
    previous: tuple[ImpuritySolution, float] | None = None
    known_level = np.ceil(level) - 1
    for level in sequence.iterate_levels(level):  # noqa: B020
        if previous and not is_allowed(level):
            break
        error = previous[0].error_estimate if previous else np.inf
        if (
            settings.fallback_error < error
            and sequence.estimate_element_count(level) > _CHEAP_ELEMENTS
        ):
            reachable = [level, *takewhile(is_allowed, sequence.iterate_levels(level))]
            _check_forecast(sequence.forecast_error(reachable[-1], known_level), settings)
        solution = sequence.solve_level(level)
        if previous and error <= tolerance:
            if solution.error_estimate > tolerance:
                break
            return blend_solutions(previous[0], solution, tolerance), level
        if solution.error_estimate <= BLEND_START_FRACTION * tolerance or sequence.is_exact(level):
            return solution, level
        previous = solution, level
        known_level = level
    assert previous is not None
    return previous


def _check_forecast(forecast: float, settings: Settings) -> None:
    if forecast > max(settings.fallback_error, settings.tolerance):
        raise AccuracyError(f"ED would reach an error of only about {forecast:.1e}")


def _compute_density_discrepancy(solution: ImpuritySolution) -> float:
    """Return the difference between the total densities of G and of the density matrix."""
    densities = map_distinct(
        lambda weiss, sigma: (weiss + sigma).resolvent().occupation(solution.problem.beta).trace(),
        fit_weiss_poles(solution),
        solution.sigma,
    )
    return float(abs(sum(densities.values()).real - compute_density(solution)))


def _start_combination(
    discretisation: Discretisation,
    precision: float,
    sequence: BathSequence,
    warm_start: object,
    settings: Settings,
) -> Combination | None:
    """Return the first terms of a combination, or None if even those would take too long.

    The base has one site on each orbital. For four or five orbitals that is already expensive, so
    the isolated impurity is the base wherever its bath is a weak perturbation, as in an insulator.
    """
    #: The reusable surpluses, by base level.
    previous: dict[int, dict[Index, Surplus]] = {0: {}, 1: {}}

    def make_combination(base_level: int) -> Combination:
        limits = base_level, settings.max_level
        return Combination(discretisation, precision, *limits, previous[base_level])

    if (
        isinstance(warm_start, WarmStart)
        and warm_start.surpluses
        and warm_start.precision == precision
        and discretisation.is_compatible(warm_start.discretisation)
    ):
        previous[min(warm_start.surpluses)[0]] = warm_start.surpluses
    if sequence.count_modes(1) <= _MAX_CHEAP_MODE_COUNT:
        return make_combination(1)
    atomic = make_combination(0)
    # A loop that has left the isolated impurity needs a margin to return, or it could alternate.
    if atomic.measure_first_order() <= _MAX_ATOMIC_SURPLUS * (0.5 if previous[1] else 1):
        return atomic
    channel_count = len(discretisation.channels)

    def count_orders(base_count: float) -> int:
        """Return the affordable order, after a check that it would beat the fallback."""
        count = size.count_affordable_orders(base_count, channel_count, sequence.count_modes(1))
        missed = sequence.compute_distance(1 + count, 3 + count)
        _check_forecast(_TYPICAL_COUPLING * missed, settings)
        return count

    # The predicted size can be ten times too small, so the measured one decides.
    order_count = count_orders(atomic.predict_element_count((1,) * channel_count))
    if order_count and not previous[1]:
        order_count = count_orders(sequence.measure_element_count(1) + 1)
    return make_combination(1) if order_count else None


def _refine_combination(
    combination: Combination, discretisation: Discretisation, precision: float, settings: Settings
) -> ImpuritySolution:
    """Return the solution of `combination` once it meets the tolerance or the work limit."""
    perturbation = compute_perturbation(discretisation)
    accuracy = _FIT_ACCURACY_FRACTION * settings.tolerance
    target = settings.tolerance
    while True:
        error = combination.refine_surpluses(
            target, lambda forecast: _check_forecast(forecast, settings)
        )
        solution = make_solution(
            discretisation,
            combination.sum_surpluses(),
            perturbation,
            combination.largest_levels,
            accuracy,
        )
        estimate = float(np.hypot(error, solution.error_estimate))
        estimate = max(estimate, _compute_density_discrepancy(solution))
        if estimate <= settings.tolerance or error > target or target < settings.tolerance / 4:
            warm_start = WarmStart(discretisation, precision, 0, combination.surpluses)
            return replace(solution, error_estimate=estimate, warm_start=warm_start)
        target = error * min(settings.tolerance / estimate, 0.9)
