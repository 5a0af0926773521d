"""Exact diagonalisation as a method."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral

import numpy as np

from ...errors import InputError
from ...problem import DEFAULT_TOLERANCE, ImpurityProblem, ImpuritySolution
from ...util.threads import limit_blas_threads
from . import size


@dataclass(frozen=True)
class ED:
    """Exact diagonalisation at finite temperature, for up to five orbitals with any bath.

    Parameters
    ----------
    n_bath : int, optional
        Bath sites per orbital, for one diagonalisation. By default the baths grow until the error
        estimate meets `tolerance` or the work reaches about a minute. Several orbitals then
        combine diagonalisations in which few of their baths are large.
    tolerance : float
    precision : float
        States with a smaller Boltzmann weight are left out, and the iterative steps stop at this
        error. It is lowered to suit `tolerance`. Full precision is ``precision=1e-12``.
    max_bath : int, optional
        Stop growing at this many sites per orbital, from 3 up, even if the tolerance is not met.
    """

    n_bath: int | None = None
    tolerance: float = DEFAULT_TOLERANCE
    precision: float = 1e-6
    max_bath: int | None = None

    def __post_init__(self) -> None:
        for name, minimum in (("n_bath", 0), ("max_bath", 3)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and int(value) >= minimum):
                raise InputError(f"{name} must be an integer >= {minimum} or None, got {value!r}.")
        if not self.tolerance > 0:
            raise InputError(f"tolerance must be positive, got {self.tolerance}.")
        if not 0 <= self.precision <= 1e-2:
            raise InputError(f"precision must be between 0 and 0.01, got {self.precision}.")

    def __call__(
        self, problem: ImpurityProblem, guess: ImpuritySolution | None = None
    ) -> ImpuritySolution:
        """Solve `problem`. If `guess` solves a problem near it, its baths and terms are reused."""
        return self.solve_within_error_bound(problem, guess, np.inf)

    def solve_within_error_bound(
        self, problem: ImpurityProblem, guess: ImpuritySolution | None, fallback_error: float
    ) -> ImpuritySolution:
        """Solve `problem`, unless that takes long and would not reach `fallback_error`.

        Raises
        ------
        AccuracyError
            Before any long diagonalisation, if the forecast error exceeds `fallback_error`.
        UnsupportedError
            If the problem is too large.
        """
        flavour_count = len(problem.interaction)
        size.check_hilbert_space(flavour_count, flavour_count * (self.n_bath or 0))
        from .refinement import Settings, solve_problem

        settings = Settings(
            self.n_bath,
            self.tolerance,
            self.precision,
            self.max_bath or size.ADAPTIVE_MAX_LEVEL,
            fallback_error,
        )
        with limit_blas_threads():
            return solve_problem(problem, guess, settings)
