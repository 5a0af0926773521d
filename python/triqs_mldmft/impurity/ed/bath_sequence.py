"""Single diagonalisations with the same bath level on every orbital, and their error estimates."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from math import ceil

import numpy as np

from ...errors import UnsupportedError
from ...problem import ImpuritySolution
from . import size
from .diagonalisation import (
    combine_solutions,
    compute_perturbation,
    diagonalise_models,
    estimate_noise,
)
from .discretisation import Discretisation
from .engine.solve import ModelSolution
from .error_norm import ErrorNorm
from .solution import make_solution

logger = logging.getLogger("triqs_mldmft")

#: This multiple of the extrapolation covers 97 % of errors (tests/benchmarks/ed/one_orbital.py).
_COVERAGE = 2.3
#: Diagonalisations that only enter an estimate need no tighter precision than this.
_ESTIMATE_PRECISION = 1e-5
#: Models with no more spin-orbitals than this are never large.
_MAX_SMALL_MODE_COUNT = 12


class BathSequence:
    """The solutions of one problem by bath level, computed when they are first needed.

    The error of a solution is nearly proportional to what its bath misses. The factor depends on
    the physics, so it is measured from the change of the solution since the two levels before.
    What a bath misses is its distance from a larger fit, which leaves out the input's noise.
    """

    def __init__(
        self, discretisation: Discretisation, precision: float, *, is_adaptive: bool
    ) -> None:
        self._discretisation = discretisation
        self._is_adaptive = is_adaptive
        self._precision = precision
        self._channels = range(len(discretisation.channels))
        self._group_size = max(map(len, discretisation.decomposition.groups))
        #: By level: the precision, and the result.
        self._values: dict[float, tuple[float, ModelSolution]] = {}

    def is_exact(self, level: float) -> bool:
        """Return whether `level` holds the whole bath."""
        return all(self._discretisation.is_exact(channel, level) for channel in self._channels)

    def count_modes(self, level: float) -> int:
        """Return the number of spin-orbitals of impurity and bath at `level`."""
        return self._discretisation.count_modes((level,) * len(self._channels))

    def iterate_levels(self, start: float) -> Iterator[float]:
        """Yield the levels from `start` on, each with one more site in the largest group."""
        return (sites / self._group_size for sites in count(round(start * self._group_size)))

    def estimate_element_count(self, level: float) -> float:
        """Return the expected size of the diagonalisation at `level`."""
        if self.count_modes(level) <= _MAX_SMALL_MODE_COUNT:
            return 0.0
        estimate = self._estimate_from_model(level)
        known = max((other for other in self._values if other < level), default=None)
        if known is not None and (measured := self._values[known][1].element_count):
            estimate *= measured / self._estimate_from_model(known)
        return estimate

    def measure_element_count(self, level: float) -> float:
        """Diagonalise at `level`, and return the size that it had."""
        return self._get_values(level, self._precision).element_count

    def _estimate_from_model(self, level: float) -> float:
        model = self._discretisation.make_model((level,) * len(self._channels))
        return size.estimate_element_count(
            model, self._discretisation.problem.beta, self._precision
        )

    def solve_level(self, level: float) -> ImpuritySolution:
        """Return the solution at `level`, with its error estimate."""
        self._check_size(level)
        for lower in [] if self.is_exact(level) else self._list_lower_levels(level):
            self._get_values(lower, max(self._precision, _ESTIMATE_PRECISION))
        values = self._get_values(level, self._precision)
        levels = (level,) * len(self._channels)
        perturbation = compute_perturbation(self._discretisation)
        solution = make_solution(
            self._discretisation, values, perturbation, levels, self._precision
        )
        error = estimate_noise(values, self._precision) + self.forecast_error(level, level)
        return replace(solution, error_estimate=solution.error_estimate + error)

    def forecast_error(self, level: float, known_level: float) -> float:
        """Return the error of the bath at `level`, from solutions up to `known_level`, or 1."""
        if self.is_exact(level):
            return 0.0
        missed = self.compute_distance(
            level, level + 2 if self._group_size == 1 else ceil(level) + 1
        )
        precision = max(self._precision, _ESTIMATE_PRECISION)
        upper = max(known_level, 1)
        values = self._get_values(upper, precision)
        norm = ErrorNorm(self._discretisation, values)
        slopes = []
        for lower in self._list_lower_levels(upper):
            if distance := self.compute_distance(lower, upper):
                change = combine_solutions([(1, values), (-1, self._get_values(lower, precision))])
                slopes.append(norm.measure_change(change).max() / distance)
        return _COVERAGE * missed * float(np.mean(slopes or [1.0]))

    def _list_lower_levels(self, level: float) -> range:
        return range(max(ceil(level) - 2, 0), ceil(level))

    def compute_distance(self, first: float, second: float) -> float:
        """Return the distance between the baths at two levels, over all channels."""
        compute_distance = self._discretisation.compute_distance
        return float(
            np.linalg.norm([compute_distance(channel, first, second) for channel in self._channels])
        )

    def _check_size(self, level: float) -> float:
        element_count = self.estimate_element_count(level)
        if element_count > (
            size.MAX_UNREQUESTED_ELEMENTS if self._is_adaptive else size.MAX_ELEMENTS
        ):
            remedy = "Use a smaller n_bath, or leave it out: a high temperature needs few sites."
            if self._is_adaptive:
                remedy = f"ED(n_bath={ceil(level)}) takes up to {size.MAX_GIGABYTES:.0f} GB."
            raise UnsupportedError(
                f"ED with {level:g} bath sites per orbital has a Hilbert space of "
                f"2^{self.count_modes(level)} states, and those occupied at beta = "
                f"{self._discretisation.problem.beta:g} would take about "
                f"{element_count * size.BYTES_PER_ELEMENT / 1e9:.0f} GB. {remedy}"
            )
        return element_count

    def _get_values(self, level: float, precision: float) -> ModelSolution:
        if level not in self._values or self._values[level][0] > precision:
            element_count = self._check_size(level)
            if element_count > size.LOGGED_ELEMENTS:
                logger.info("ED: diagonalising %d spin-orbitals", self.count_modes(level))
            levels = (level,) * len(self._channels)
            values = diagonalise_models(self._discretisation, [levels], [element_count], precision)
            self._values[level] = precision, values[0]
        return self._values[level][1]
