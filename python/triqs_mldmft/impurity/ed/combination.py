r"""Several orbitals, by the dimension-adaptive combination technique.

Write S(k) for the solution with k_a bath sites on orbital a. The surplus of k is the mixed backward
difference of S in every direction in which k lies above the base level,

.. math:: D(k) = \sum_{e \in \{0, 1\}^d} (-1)^{|e|} S(k - e) ,

and the exact solution is the sum of all surpluses. They fall off as the product of what each
orbital's last site changes in its bath, so a set of small k is enough. The set grows where the most
error is expected for the least work; see Gerstner and Griebel, "Dimension-adaptive tensor-product
quadrature".
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from ...util.arrays import Complex, Real
from . import size
from .diagonalisation import apply_symmetry, combine_solutions, diagonalise_models, estimate_noise
from .discretisation import Discretisation
from .engine.solve import ModelSolution
from .error_norm import ErrorNorm
from .surplus_model import Index, predict_surpluses

logger = logging.getLogger("triqs_mldmft")

# The next two are calibrated with tests/benchmarks/ed/multiorbital.py.
#: The error is below this multiple of the root sum of squares of the missing surpluses.
_COVERAGE = 1.7
#: A reused surplus changes by about this multiple of the relative change of the problem.
_DRIFT_FACTOR = 1.5
#: Surpluses are not reused after a larger relative change than this.
_MAX_REUSE_CHANGE = 0.3
#: The fixed cost of a diagonalisation, in elements.
_OVERHEAD_ELEMENTS = 2e4
#: The cost of finding the occupied sectors, in elements for each state of the Fock space.
_SEARCH_ELEMENTS_PER_STATE = 0.25
#: A round may cost this multiple of all earlier ones, since it rests on their predictions.
_MAX_ROUND_GROWTH = 6.0
#: A round aims at this fraction of the tolerance, so that a loop need not refine at every step.
_TARGET_FRACTION = 0.9
#: A diagonalisation must remove this fraction of the squared error to be worth its time.
_MIN_GAIN = 0.02
#: Truncation errors of neighbouring indices cancel in part: this fraction of them is independent.
_INDEPENDENT_NOISE_FRACTION = 0.3
#: All indices two steps above the base are solved for each problem, up to this size in all.
_MAX_SECOND_ORDER_ELEMENTS = 2e7


class Origin(NamedTuple):
    """The problem for which a surplus was computed, as far as it measures a later change."""

    inverse_g0: Complex
    base_sigma: Complex
    #: By (channel, level): the difference from the fit with one site fewer.
    fit_differences: dict[tuple[int, int], Complex]


@dataclass(frozen=True)
class Surplus:
    """One term D(k), the size and noise of the diagonalisation S(k), and their `origin`."""

    values: ModelSolution
    element_count: float
    noise: float
    origin: Origin


class Combination:
    """The surpluses of one problem.

    Parameters
    ----------
    discretisation : Discretisation
    precision : float
        That of each diagonalisation.
    base_level, max_level : int
    previous : dict
        The surpluses of a nearby problem with the same nodes and symmetries. They are reused until
        their change matters, and that change counts as error.
    """

    def __init__(
        self,
        discretisation: Discretisation,
        precision: float,
        base_level: int,
        max_level: int,
        previous: dict[Index, Surplus],
    ) -> None:
        self._discretisation = discretisation
        self._precision = precision
        self._max_level = max_level
        self.surpluses: dict[Index, Surplus] = {}
        self._solutions: dict[Index, ModelSolution] = {}
        self._channel_count = len(discretisation.channels)
        self.base = base_level
        self._elements_spent = 0.0
        self._predicted_counts: dict[Index, float] = {}
        base = (self.base,) * self._channel_count
        self._store_solutions({base: 0.0})
        self._norm = ErrorNorm(discretisation, self._solutions[base])
        self._origin = Origin(
            discretisation.inverse_g0, self._norm.add_hartree_term(self._solutions[base]), {}
        )
        changes = (self._measure_change(surplus.origin) for surplus in previous.values())
        if all(change <= _MAX_REUSE_CHANGE for change in changes):
            self.surpluses = {
                index: previous[index] for index in filter(self._is_allowed, previous)
            }
        self._update_surpluses()
        self._run_round(self._plan_order(1))

    def _plan_order(self, order: int) -> dict[Index, float]:
        """Return the unsolved representatives `order` steps above the base, with their sizes."""
        total = order + self.base * self._channel_count
        indices = [
            self._get_representative(index)
            for index in self._list_candidates()
            if sum(index) == total
        ]
        return {index: self.predict_element_count(index) for index in indices}

    def measure_first_order(self) -> float:
        """Return the largest surplus one step above the base."""
        total = 1 + self.base * self._channel_count
        changes = [
            surplus.values for index, surplus in self.surpluses.items() if sum(index) == total
        ]
        return max(
            (float(self._norm.measure_change(change).max()) for change in changes), default=0.0
        )

    @property
    def largest_levels(self) -> Index:
        """The largest level of each channel."""
        return tuple(map(max, zip(*self.surpluses, strict=True)))

    def sum_surpluses(self) -> ModelSolution:
        """Return the combined solution."""
        return combine_solutions(
            (1, self.surpluses[index].values) for index in sorted(self.surpluses)
        )

    def refine_surpluses(self, tolerance: float, check_forecast: Callable[[float], None]) -> float:
        """Add and renew surpluses until the error meets `tolerance` or the work limit. Return it.

        Before each long round, `check_forecast` gets the error that is expected in the end.
        """
        plan = self._plan_order(2)
        if sum(plan.values()) <= _MAX_SECOND_ORDER_ELEMENTS:
            self._run_round(plan)
        while True:
            errors = self._estimate_errors()
            estimate = self._sum_errors(errors)
            if estimate <= tolerance:
                return estimate
            budget = _MAX_ROUND_GROWTH * sum(
                surplus.element_count for surplus in self.surpluses.values()
            )
            plan = self._plan_round(errors, _TARGET_FRACTION * tolerance, budget)
            if not plan:
                return estimate
            if self._elements_spent + sum(plan.values()) > size.LOGGED_ELEMENTS:
                check_forecast(self._forecast_error(tolerance))
                logger.info(
                    "ED: error estimate %.1e for a tolerance of %.1e; next, bath sites %s",
                    estimate,
                    tolerance,
                    ", ".join(map(str, plan)),
                )
            self._run_round(plan)

    def _forecast_error(self, tolerance: float) -> float:
        """Return the estimate that `refine_surpluses` is expected to reach."""
        errors = self._estimate_errors()
        self._plan_round(errors, tolerance, np.inf)
        return self._sum_errors(errors)

    def _list_images(self, index: Index) -> dict[Index, int]:
        """Return the indices that are equivalent to `index`, each with its symmetry."""
        images: dict[Index, int] = {}
        for permutation, symmetry in self._discretisation.channel_symmetries.items():
            image = dict(zip(permutation, index, strict=True))
            images.setdefault(tuple(image[channel] for channel in sorted(image)), symmetry)
        return images

    def _get_representative(self, index: Index) -> Index:
        return max(self._list_images(index))

    def _list_corners(self, index: Index) -> list[Index]:
        """Return the indices whose solutions enter the surplus of `index`, itself first."""
        return list(
            product(*((level, level - 1) if level > self.base else (level,) for level in index))
        )

    def _is_allowed(self, index: Index) -> bool:
        return (
            max(index) <= self._max_level
            and self._discretisation.count_modes(index) <= size.MAX_SPIN_ORBITALS
            and not any(
                level > self.base and self._discretisation.is_exact(channel, level - 1)
                for channel, level in enumerate(index)
            )
        )

    def _list_candidates(self) -> list[Index]:
        """Return the allowed indices that are one step beyond those solved for this problem."""
        neighbours = {
            (*index[:channel], index[channel] + 1, *index[channel + 1 :])
            for index in self._solutions
            for channel in range(self._channel_count)
        }
        return sorted(filter(self._is_allowed, neighbours - self._solutions.keys()))

    def predict_element_count(self, index: Index) -> float:
        """Return the size of the diagonalisation at `index`, from the nearest known ones."""
        if index in self.surpluses:
            return self.surpluses[index].element_count
        if index not in self._predicted_counts:
            self._predicted_counts[index] = self._extrapolate_element_count(index)
        return self._predicted_counts[index]

    def _extrapolate_element_count(self, index: Index) -> float:
        neighbours = [
            corner for corner in self._list_corners(index) if sum(corner) == sum(index) - 1
        ]
        counts = [
            self.predict_element_count(neighbour) - _OVERHEAD_ELEMENTS for neighbour in neighbours
        ]
        mode_counts = [self._discretisation.count_modes(neighbour) for neighbour in neighbours]
        added_modes = self._discretisation.count_modes(index) - np.array(mode_counts)
        return float(np.mean(size.GROWTH_FACTOR ** (added_modes / 2) * counts)) + _OVERHEAD_ELEMENTS

    def _run_round(self, plan: dict[Index, float]) -> None:
        if plan:
            self._store_solutions(plan)
            self._update_surpluses()

    def _store_solutions(self, plan: dict[Index, float]) -> None:
        """Diagonalise at the indices of `plan`, whose values are the expected element counts."""
        indices = sorted(plan, key=lambda index: -plan[index])
        results = diagonalise_models(
            self._discretisation, indices, [plan[index] for index in indices], self._precision
        )
        for index, values in zip(indices, results, strict=True):
            self._elements_spent += values.element_count
            for image, symmetry in self._list_images(index).items():
                self._solutions[image] = apply_symmetry(self._discretisation, values, symmetry)

    def _update_surpluses(self) -> None:
        self._predicted_counts.clear()
        for index, values in self._solutions.items():
            if index not in self.surpluses or self.surpluses[index].origin is not self._origin:
                corners = self._list_corners(index)
                difference = combine_solutions(
                    ((-1) ** (sum(index) - sum(corner)), self._solutions[corner])
                    for corner in corners
                )
                element_count = values.element_count + _OVERHEAD_ELEMENTS
                element_count += _SEARCH_ELEMENTS_PER_STATE * 2 ** self._discretisation.count_modes(
                    index
                )
                noise = estimate_noise(values, self._precision)
                self.surpluses[index] = Surplus(difference, element_count, noise, self._origin)
                for channel, level in enumerate(index):
                    self._get_fit_difference(channel, level)

    def _get_fit_difference(self, channel: int, level: int) -> Complex:
        differences = self._origin.fit_differences
        if (channel, level) not in differences:
            differences[channel, level] = self._discretisation.compute_difference(
                channel, max(level - 1, 0), level
            )
        return differences[channel, level]

    def _estimate_errors(self) -> dict[Index, Real]:
        """Return the (N,) errors of the surpluses that are missing or out of date."""
        self._norm = ErrorNorm(self._discretisation, self.sum_surpluses())
        norms = {
            index: self._norm.measure_change(surplus.values)
            for index, surplus in self.surpluses.items()
            if max(index) > self.base
        }
        distances = [
            np.array(
                [
                    np.linalg.norm(self._get_fit_difference(channel, level))
                    for level in range(self.base + 1, largest + 3)
                ]
            )
            for channel, largest in enumerate(self.largest_levels)
        ]
        # Noise divided by a tiny distance would predict a huge coupling.
        signals = {
            index: np.maximum(norm - _INDEPENDENT_NOISE_FRACTION * self.surpluses[index].noise, 0)
            for index, norm in norms.items()
        }
        typical = predict_surpluses(signals, distances, self.base)
        errors = {index: norm for index, norm in typical.items() if index not in self.surpluses}
        for index, surplus in self.surpluses.items():
            if index not in self._solutions:
                errors[index] = np.maximum(
                    norms[index], typical.get(index, 0)
                ) * self._measure_drift(index, surplus.origin)
        return errors

    def _measure_change(self, origin: Origin) -> float:
        """Return the relative change of G since `origin`, through the bath or through Sigma."""
        by_bath = np.abs(self._norm.green @ (self._origin.inverse_g0 - origin.inverse_g0)).max()
        by_sigma = self._norm.measure_sigma(self._origin.base_sigma - origin.base_sigma).max()
        return float(max(by_bath, by_sigma))

    def _measure_drift(self, index: Index, origin: Origin) -> float:
        """Return the relative change of the surplus of `index` since `origin`."""
        drift = _DRIFT_FACTOR * self._measure_change(origin)
        for channel, level in enumerate(index):
            if level > self.base:
                old = origin.fit_differences[channel, level]
                new = self._get_fit_difference(channel, level)
                drift += float(np.linalg.norm(new - old) / (np.linalg.norm(old) + 1e-300))
        return drift

    def _sum_errors(self, errors: dict[Index, Real]) -> float:
        missing = np.sqrt(
            np.sum(np.square([0 * self._norm.green[0, 0].real, *errors.values()]), axis=0).max()
        )
        coefficients = dict.fromkeys(self.surpluses, 0)
        for index in self.surpluses:
            for corner in self._list_corners(index):
                coefficients[corner] += (-1) ** (sum(index) - sum(corner))
        noise = np.linalg.norm(
            [factor * self.surpluses[index].noise for index, factor in coefficients.items()]
        )
        common_noise = max(surplus.noise for surplus in self.surpluses.values())
        return float(
            np.linalg.norm([_COVERAGE * missing, _INDEPENDENT_NOISE_FRACTION * noise, common_noise])
        )

    def _plan_round(
        self, errors: dict[Index, Real], target: float, budget: float
    ) -> dict[Index, float]:
        """Return the representatives to diagonalise next, with their expected element counts.

        The entries of `errors` that they would remove are deleted.
        """
        plan: dict[Index, float] = {}
        representatives = {
            index: self._get_representative(index) for index in errors if self._is_allowed(index)
        }
        # A surplus needs the solutions at all smaller indices, for this problem.
        requirements = {
            representative: {
                self._get_representative(other)
                for other in product(*(range(self.base, level + 1) for level in representative))
                if other not in self._solutions
            }
            for representative in sorted(set(representatives.values()))
        }
        counts = {index: self.predict_element_count(index) for index in requirements}
        known = sum(
            surplus.element_count
            for index, surplus in self.surpluses.items()
            if index == self._get_representative(index)
        )
        available = size.ADAPTIVE_TOTAL_ELEMENTS - known
        while errors and (estimate := self._sum_errors(errors)) > target:
            totals = np.sum(np.square(list(errors.values())), axis=0)
            # Flavours count by their share of the error, since the largest one is the estimate.
            shares = (totals / totals.max()) ** 2
            shares *= _COVERAGE**2 * totals.max() / estimate**2 / (totals @ shares)
            gains = dict.fromkeys(requirements, 0.0)
            for index, representative in representatives.items():
                if index in errors:
                    gains[representative] += float(errors[index] ** 2 @ shares)
            options = []
            for index, required in requirements.items():
                missing = required - plan.keys()
                gain = sum(gains[other] for other in missing)
                added = sum(counts[other] for other in missing if other not in self.surpluses)
                if (
                    gain > _MIN_GAIN
                    and added <= available
                    and counts[index] <= size.ADAPTIVE_MAX_ELEMENTS
                ):
                    options.append((gain / sum(counts[other] for other in missing), index, added))
            if not options:
                break
            _, index, added = max(options)
            extended = plan | {other: counts[other] for other in sorted(requirements[index])}
            if plan and sum(extended.values()) > budget:
                break
            plan = extended
            available -= added
            for index, representative in representatives.items():
                if representative in plan:
                    errors.pop(index, None)
        return plan
