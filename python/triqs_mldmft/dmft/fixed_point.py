"""Iteration of a map on complex vectors to a stable fixed point. Nothing here depends on the model.

The constants were chosen by hand. tests/benchmarks/lattice_search.py checks the errors that result
from them, and no benchmark reproduces the values.
"""

from __future__ import annotations

import logging
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ..errors import UnsupportedError
from ..numerics.mixing import AndersonMixer
from ..util.arrays import Complex, Real
from .progress import report_progress

logger = logging.getLogger("triqs_mldmft")

#: The largest ratio of the distance to the fixed point to the length of one step.
_MAX_AMPLIFICATION = 1e3
#: The ratio that is assumed where the rate has not been measured.
_UNMEASURED_AMPLIFICATION = _MAX_AMPLIFICATION**0.5
#: The surrogate's own iteration stops at this residual. Near a saddle-node bifurcation the residual
#: falls below it, so the exact map decides whether the fixed point exists.
_SURROGATE_RESIDUAL_THRESHOLD = 1e-3
#: The surrogate's Jacobian replaces that of the exact map within this distance.
SURROGATE_RADIUS = 0.03
#: A rate above this is measured with the exact map.
_MAX_SURROGATE_RATE = 0.93
#: A known rate below this is not measured again.
_MAX_REUSED_RATE = 0.7
_MAX_DEFECT_ITERATIONS = 15
#: The tolerance of the defect correction, as a fraction of that of the exact iteration.
_DEFECT_TOLERANCE_FRACTION = 1 / 8
#: The perturbation that measures the rate is this multiple of the tolerance, clipped to the range.
_PERTURBATION_PER_TOLERANCE = 30
_PERTURBATION_RANGE = (4e-3, 0.1)
#: The step away from an unstable fixed point, as a fraction of the trust radius.
_ESCAPE_STEP_FRACTION = 0.3


class FixedPointMap(Protocol):
    """A map on (n,) complex vectors. Some components may be Lagrange multipliers of constraints.

    Attributes
    ----------
    weights : (n,) array
        The weight of each component in least-squares problems.
    has_constraint : bool
    """

    weights: Real
    has_constraint: bool

    def __call__(self, x: Complex) -> Complex:
        """Return the image of `x`. A surrogate raises `UnsupportedError` outside its domain."""

    def get_discretisation(self) -> Hashable:
        """Return a value that changes whenever the last call made the map jump."""

    def measure_step(self, step: Complex, x: Complex) -> float:
        """Return the norm of a `step` from `x`, in the units of the tolerance."""

    def compute_trust_radius(self, x: Complex) -> Real:
        """Return the (n,) distances from `x` within which the input stays physical."""

    def estimate_constraint_error(self, x: Complex) -> float:
        """Return the error that the violation of the constraint causes at `x`, the last input."""

    def probe_stability(
        self, x: Complex, image: Complex, size: float, *, constrained: bool
    ) -> tuple[float, Complex]:
        """Return the rate and vector of the slowest mode, from a perturbation of relative `size`.

        Unless `constrained`, the multipliers stay fixed. The vector points to the preferred branch.
        """


class FixedPoint(NamedTuple):
    """The outcome of `find_fixed_point`.

    Attributes
    ----------
    x : (n,) complex array
        The last input of the map.
    converged : bool
        Whether `x` is stable and `distance` is below the tolerance.
    distance : float
        The estimated distance from `x` to the fixed point.
    amplification : float
        The factor from an error in the map to the error in its fixed point.
    rate : float
        Of the slowest mode at fixed multipliers; NaN if it was not measured.
    residuals : (n_iterations,) array
    """

    x: Complex
    converged: bool
    distance: float
    amplification: float
    rate: float
    residuals: Real


def compute_amplification(rate: float) -> float:
    """Return the distance to the fixed point in units of one step, for a mode of this `rate`."""
    return 1 / float(np.clip(1 - rate, 1 / _MAX_AMPLIFICATION, 1))


@dataclass(frozen=True)
class Surrogate:
    """A fast approximation of a map. It proposes iterates, and is not used to test convergence.

    Attributes
    ----------
    fast_map : FixedPointMap
    rate : float
        Its rate near the fixed point, if that is known.
    """

    fast_map: FixedPointMap
    rate: float = np.nan

    def approach_fixed_point(self, x: Complex, max_iterations: int) -> Complex:
        """Iterate from `x` until the residual is small or the surrogate's domain ends."""
        fast_map = self.fast_map
        mixer = AndersonMixer(fast_map.weights)
        try:
            for _ in range(max_iterations):
                image = fast_map(x)
                residual = fast_map.measure_step(image - x, x)
                report_progress(residual, _SURROGATE_RESIDUAL_THRESHOLD)
                if residual < _SURROGATE_RESIDUAL_THRESHOLD:
                    break
                x = mixer.compute_next_iterate(x, image, fast_map.compute_trust_radius(image))
        except UnsupportedError:
            pass
        return x

    def correct_defect(
        self, start: Complex, exact_image: Complex, tolerance: float
    ) -> Complex | None:
        """Return the fixed point of the surrogate plus its error at `start`, if one is near."""
        fast_map = self.fast_map
        mixer = AndersonMixer(fast_map.weights)
        x = start
        image = exact_image
        try:
            defect = exact_image - fast_map(start)
            for iteration in range(_MAX_DEFECT_ITERATIONS):
                next_x = mixer.compute_next_iterate(x, image, fast_map.compute_trust_radius(image))
                if fast_map.measure_step(next_x - start, start) > SURROGATE_RADIUS:
                    break
                distance = max(fast_map.measure_step(end - x, x) for end in (image, next_x))
                if iteration > 0 and distance < tolerance:
                    return next_x
                x = next_x
                image = fast_map(x) + defect
        except UnsupportedError:
            pass
        return None

    def estimate_rate(self, x: Complex, size: float) -> float:
        """Return the rate at fixed multipliers, or NaN where the exact map has to measure it."""
        if self.rate < _MAX_REUSED_RATE:
            return self.rate
        try:
            rate, _ = self.fast_map.probe_stability(x, self.fast_map(x), size, constrained=False)
        except UnsupportedError:
            return np.nan
        return rate if rate < _MAX_SURROGATE_RATE else np.nan


class _Stability(NamedTuple):
    """The slowest mode at `x`. `rate` is at fixed multipliers, `loop_rate` as the loop runs."""

    x: Complex
    rate: float
    loop_rate: float
    mode: Complex | None


def _measure_stability(
    exact_map: FixedPointMap, surrogate: Surrogate | None, x: Complex, image: Complex, size: float
) -> _Stability:
    rate = surrogate.estimate_rate(x, size) if surrogate else np.nan
    if not np.isnan(rate):
        return _Stability(x, rate, rate, None)
    rate, mode = exact_map.probe_stability(x, image, size, constrained=False)
    loop_rate = rate
    if rate >= 1 and exact_map.has_constraint:
        loop_rate, mode = exact_map.probe_stability(x, image, size, constrained=True)
    return _Stability(x, rate, loop_rate, mode)


def find_fixed_point(
    exact_map: FixedPointMap,
    x: Complex,
    *,
    tolerance: float,
    max_iterations: int,
    surrogate: Surrogate | None = None,
) -> FixedPoint:
    """Iterate `exact_map` with Anderson mixing, and leave any fixed point that is unstable.

    Parameters
    ----------
    exact_map : FixedPointMap
        Its last call, apart from stability probes, is at the returned point.
    x : (n,) complex array
        The start. The surrogate does not move it.
    tolerance : float
        On the distance to the fixed point: the residual divided by 1 - rate.
    max_iterations : int
    surrogate : Surrogate, optional
    """
    next_x = x
    mixer = AndersonMixer(exact_map.weights)
    probe_size = float(np.clip(_PERTURBATION_PER_TOLERANCE * tolerance, *_PERTURBATION_RANGE))
    residuals: list[float] = []
    stability: _Stability | None = None
    converged = False
    while not converged and len(residuals) < max_iterations:
        x = next_x
        discretisation = exact_map.get_discretisation()
        image = exact_map(x)
        if exact_map.get_discretisation() != discretisation:
            mixer.reset_history()
        residual = exact_map.measure_step(image - x, x)
        is_contracting = not residuals or residual < residuals[-1] / 2
        residuals.append(residual)
        logger.debug("DMFT iteration %d: residual %.1e", len(residuals), residual)
        report_progress(residual, tolerance)

        next_x = mixer.compute_next_iterate(x, image, exact_map.compute_trust_radius(image))
        if surrogate and is_contracting:
            corrected = surrogate.correct_defect(x, image, _DEFECT_TOLERANCE_FRACTION * tolerance)
            next_x = next_x if corrected is None else corrected
        distance = max(residual, exact_map.measure_step(next_x - x, x))

        if stability and exact_map.measure_step(x - stability.x, x) > probe_size:
            stability = None
        if distance < tolerance and stability is None:
            stability = _measure_stability(exact_map, surrogate, x, image, probe_size)
        if stability and stability.loop_rate >= 1:
            logger.debug("Leaving an unstable fixed point of rate %.3f", stability.loop_rate)
            assert stability.mode is not None
            length = (np.abs(stability.mode) / exact_map.compute_trust_radius(x)).max()
            next_x = x + stability.mode * (_ESCAPE_STEP_FRACTION / length)
            stability = None
            mixer.reset_history()

        amplification = (
            compute_amplification(stability.loop_rate) if stability else _UNMEASURED_AMPLIFICATION
        )
        distance = max(distance, amplification * residual)
        if stability and distance < tolerance:
            converged = exact_map.estimate_constraint_error(x) < tolerance
    rate = stability.rate if stability else np.nan
    return FixedPoint(x, converged, distance, amplification, rate, np.array(residuals))
