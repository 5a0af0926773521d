"""The converged solution in one call: a prediction, one step that checks it, a fallback loop."""

import logging
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..accuracy import BLEND_START_FRACTION
from ..dmft import find_coexisting_solution, may_coexist, solve_dmft
from ..dmft.fixed_point import compute_amplification
from ..dmft.refinement import (
    COEXISTENCE_TOLERANCE_FRACTION,
    LOOP_TOLERANCE_FRACTION,
    SOLVER_TOLERANCE_FRACTION,
    refine_to_tolerance,
)
from ..dmft.sensitivity import compute_sensitivity, estimate_lattice_error
from ..errors import UnsupportedError
from ..impurity.ed.method import ED
from ..impurity.learned.method import Learned
from ..lattice.base_problem import GAP_DENSITY, INSULATOR_DOPING
from ..lattice_problem import DMFTResult, LatticeProblem
from ..problem import Method
from ..util.arrays import Real
from ..util.storage import PathLike
from .descriptors import ScaledModel
from .model import BOTH, INSULATOR, METAL, PhaseModel, get_filling, load_lattice_model

logger = logging.getLogger("triqs_mldmft")

# The error estimate of a checked prediction. These numbers were fitted to cover 98 % of the errors
# on held-out points of the shipped model's database. No benchmark repeats that fit;
# tests/benchmarks/lattice.py measures the coverage.
#: One step leaves (_REMAINDER_AT_ZERO_RATE + _REMAINDER_PER_RATE * rate) times the residual.
_REMAINDER_AT_ZERO_RATE = 0.15
_REMAINDER_PER_RATE = 1.5
_SOLVER_ERROR_FRACTION = 0.3
_AMPLIFICATION_EXPONENT = 1.25
_MIN_ESTIMATE = 1e-4
#: The change of the solution per change of the density, at moderate fillings of a metal.
_MIN_DENSITY_SENSITIVITY = 1.2

# The following were chosen by hand. tests/benchmarks/lattice.py counts the wrong phases.
#: Where two solutions may be stable, the forest decides if the other classes have less than this.
_MAX_MISCLASSIFICATION_PROBABILITY = 0.04
#: Below this beta D, metal and insulator are connected by a crossover.
_MAX_CROSSOVER_BETA = 22
#: Within this |n - 1| the sensitivity to the density is a finite difference of two predictions.
_MOTT_DOPING = 0.1
_DOPING_STEP = 1e-3
#: A prediction with a smaller estimate is the start of the loop.
_MAX_START_ESTIMATE = 0.02
#: A prediction with a smaller estimate counts as converged.
_MAX_CONVERGED_ESTIMATE = 0.1
_MAX_IMPROVEMENT_ITERATIONS = 8
#: ED's tolerance in the check step, outside the learned impurity solver's domain.
_CHECK_TOLERANCE = 5e-4

#: Above this beta D the learned impurity solver is outside its domain, and ED with a small bath
#: is the surrogate. Its first loop only provides a start, so it has a loose tolerance.
_MAX_LEARNED_BETA = 115
_COLD_SURROGATE = ED(n_bath=5, precision=1e-5)
_COLD_START_TOLERANCE = 1e-3


class Prediction(NamedTuple):
    """A result, its source ("learned" or "loop"), and the probability of its phase."""

    result: DMFTResult
    method: str
    probability: float


def solve_with_loop(
    problem: LatticeProblem, method: Method, surrogate: Method | None, phase: str, tolerance: float
) -> Prediction:
    """Return the solution on the side of `phase`, marked if a second one is stable.

    Parameters
    ----------
    problem, method, surrogate
        The arguments of `solve_dmft`.
    phase : "metal" or "insulator"
    tolerance : float
        Of the solution. The loop's own is smaller.
    """
    tolerance *= LOOP_TOLERANCE_FRACTION
    result = solve_dmft(problem, method, start=phase, surrogate=surrogate, tolerance=tolerance)
    if result.converged:
        other = find_coexisting_solution(result, method, surrogate=surrogate, tolerance=tolerance)
        result = replace(result, coexisting=other is not None)
    return Prediction(result, "loop", 1.0)


@dataclass(frozen=True)
class Predictor:
    """Solves lattice problems with a lattice model.

    Parameters
    ----------
    tolerance : float
    model : path, optional
        A model file, in place of the shipped one.
    """

    tolerance: float
    model: PathLike | None = None

    def solve(self, problem: LatticeProblem, phase: str) -> Prediction:
        """Return the prediction if it meets the tolerance, and else the result of an ED loop.

        Where two solutions are stable, the one on the side of `phase` is returned.
        """
        start: str | DMFTResult = phase
        try:
            prediction, is_confident = self.predict(problem, phase)
        except UnsupportedError as error:
            reason = str(error)
        else:
            estimate = prediction.result.error_estimate
            if is_confident and estimate <= self.tolerance and _is_phase_robust(prediction.result):
                return prediction._replace(result=self._improve_prediction(prediction.result))
            reason = f"the prediction's error estimate is {estimate:.1e}"
            if not is_confident:
                reason = "the predicted phase is uncertain"
            elif estimate < _MAX_START_ESTIMATE:
                start = prediction.result
        logger.info("Running a DMFT loop: %s", reason)
        result = self._run_ed_loop(problem, start)
        if isinstance(start, DMFTResult) and start.phase == result.phase:
            result = replace(result, coexisting=start.coexisting)
            return Prediction(result, "loop", prediction.probability)
        # A small bath is accurate enough to show that an insulator is unstable, but not a metal.
        use_small_bath = _is_cold(problem) and result.phase == "metal"
        other = find_coexisting_solution(
            result,
            ED(tolerance=self.tolerance),
            surrogate=_COLD_SURROGATE if use_small_bath else Learned(),
            tolerance=COEXISTENCE_TOLERANCE_FRACTION * self.tolerance,
        )
        return Prediction(replace(result, coexisting=other is not None), "loop", 1.0)

    def _improve_prediction(self, predicted: DMFTResult) -> DMFTResult:
        """Return `predicted` or, if it barely meets the tolerance, its learned fixed point."""
        is_marginal = predicted.error_estimate > BLEND_START_FRACTION * self.tolerance
        if not is_marginal or predicted.solution.method != "learned":
            return predicted
        try:
            result = solve_dmft(
                predicted.problem,
                Learned(),
                start=predicted,
                tolerance=LOOP_TOLERANCE_FRACTION * self.tolerance,
                max_iterations=_MAX_IMPROVEMENT_ITERATIONS,
            )
        except UnsupportedError:
            return predicted
        is_better = result.converged and result.error_estimate < predicted.error_estimate
        if is_better and result.phase == predicted.phase:
            return replace(result, coexisting=predicted.coexisting)
        return predicted

    def _run_ed_loop(self, problem: LatticeProblem, start: str | DMFTResult) -> DMFTResult:
        """Run the loop with ED, and repeat it with a larger bath while it misses the tolerance."""
        surrogate: Method = Learned()
        if _is_cold(problem) and isinstance(start, str):
            rough = solve_dmft(
                problem, _COLD_SURROGATE, start=start, tolerance=_COLD_START_TOLERANCE
            )
            # A small bath shifts the phase boundaries, so it must not be what changes the branch.
            is_doped = problem.density is not None and not problem.half_filled
            if rough.converged and (is_doped or rough.phase == start):
                start = rough
                surrogate = _COLD_SURROGATE

        def run_loop(ed_tolerance: float, start: str | DMFTResult) -> DMFTResult:
            return solve_dmft(
                problem,
                ED(tolerance=ed_tolerance),
                start=start,
                tolerance=LOOP_TOLERANCE_FRACTION * self.tolerance,
                surrogate=surrogate,
            )

        ed_tolerance = SOLVER_TOLERANCE_FRACTION * self.tolerance
        result = run_loop(ed_tolerance, start)
        return refine_to_tolerance(run_loop, result, ed_tolerance, self.tolerance)

    def predict(self, problem: LatticeProblem, preferred_phase: str) -> tuple[Prediction, bool]:
        """Return the checked prediction, and whether the forest is confident of its phase.

        Outside the model's domain, raise `UnsupportedError`.
        """
        lattice_model = load_lattice_model(self.model)
        model = ScaledModel.from_problem(problem)
        lattice_model.check_domain(model)
        filling = get_filling(problem)

        # The forest needs mu. At fixed density the metal's regression provides it.
        metal_output = None
        if "doping" in filling and "metal" in lattice_model.phases:
            metal_output = lattice_model.phases["metal"].predict_targets(model, **filling)
        shift = metal_output.shift if metal_output else filling.get("shift", 0.0)
        probabilities = lattice_model.compute_class_probabilities(model, shift)
        label = int(probabilities.argmax())
        phase = {METAL: "metal", INSULATOR: "insulator", BOTH: preferred_phase}[label]
        if abs(filling.get("doping", 0)) >= INSULATOR_DOPING:
            phase = "metal"

        phase_model = lattice_model.get_phase_model(phase)
        if phase == "metal" and metal_output:
            output = metal_output
        elif phase == "insulator" and problem.half_filled:
            output = phase_model.predict_targets(
                model, shift=0.0
            )  # the centre of the gap, as in the loop
        else:
            output = phase_model.predict_targets(model, **filling)
        phase_model.check_filling(problem, output)
        predicted = phase_model.make_result(problem, model, output)

        sensitivity = _estimate_density_sensitivity(phase_model, model, predicted)
        result = replace(_check_prediction(predicted, sensitivity), coexisting=label == BOTH)
        own_label = METAL if result.phase == "metal" else INSULATOR
        probability = float(min(probabilities[BOTH] + probabilities[own_label], 1))
        return Prediction(result, "learned", probability), _is_phase_confident(
            result, probabilities
        )


def _is_cold(problem: LatticeProblem) -> bool:
    return problem.beta * problem.lattice.D > _MAX_LEARNED_BETA


def _estimate_density_sensitivity(
    phase_model: PhaseModel, model: ScaledModel, predicted: DMFTResult
) -> float:
    """Return the change of a predicted metal per change of the requested density."""
    problem = predicted.problem
    if problem.density is None or phase_model.phase != "metal":
        return _MIN_DENSITY_SENSITIVITY
    doping = problem.density - 1
    if abs(doping) < _MOTT_DOPING:
        output = phase_model.predict_targets(model, doping=doping + _DOPING_STEP)
        neighbour = phase_model.make_result(problem, model, output)
        sensitivity = neighbour.distance(predicted) / _DOPING_STEP
    else:
        sensitivity = compute_sensitivity(predicted).to_density_at_fixed_sigma
    return max(sensitivity, _MIN_DENSITY_SENSITIVITY)


def _check_prediction(predicted: DMFTResult, density_sensitivity: float) -> DMFTResult:
    """Return the result of one DMFT step from `predicted`, with an error estimate.

    The step leaves a fraction of its residual that grows with the rate of the slowest mode. That
    mode amplifies the remainder and the impurity solver's error. An error in the lattice's density
    counts `density_sensitivity` times.
    """
    problem = predicted.problem
    try:
        solution = Learned()(predicted.solution.problem)
    except UnsupportedError:
        solution = ED(tolerance=_CHECK_TOLERANCE)(predicted.solution.problem)
    stepped = problem.make_result(predicted.mu, solution)
    residual = predicted.distance(stepped)
    remainder = (_REMAINDER_AT_ZERO_RATE + _REMAINDER_PER_RATE * predicted.rate) * residual
    remainder += _SOLVER_ERROR_FRACTION * solution.error_estimate + estimate_lattice_error(stepped)
    if problem.density is not None:
        density_error = abs(stepped.density - problem.density)
        if stepped.phase == "metal":
            excess_sensitivity = density_sensitivity - _MIN_DENSITY_SENSITIVITY
            remainder += density_sensitivity * density_error
            remainder += excess_sensitivity * solution.error_estimate / 2
        elif not (problem.half_filled and density_error < GAP_DENSITY):
            remainder = 1.0  # in a gap, a small error in the density does not bound that in mu
    amplification = compute_amplification(predicted.rate) ** _AMPLIFICATION_EXPONENT
    estimate = amplification * remainder + _MIN_ESTIMATE
    return replace(
        stepped,
        converged=estimate < _MAX_CONVERGED_ESTIMATE,
        error_estimate=estimate,
        rate=predicted.rate,
        residuals=np.array([residual]),
    )


def _is_phase_confident(result: DMFTResult, probabilities: Real) -> bool:
    """Return whether there is no second solution, or the forest identifies the stable ones."""
    is_hot = result.problem.beta * result.problem.lattice.D < _MAX_CROSSOVER_BETA
    if not may_coexist(result) or (is_hot and probabilities[BOTH] == 0):
        return True
    return probabilities.max() > 1 - _MAX_MISCLASSIFICATION_PROBABILITY


def _is_phase_robust(result: DMFTResult) -> bool:
    """Return whether every solution within the error estimate has the phase of `result`."""
    first, second = np.abs(result.g_iw[:2].imag)
    density_margin = 2 * (INSULATOR_DOPING - abs(result.density - 1))
    gap_margin = (second - first) / np.abs(result.g_iw).max()
    return abs(min(density_margin, gap_margin)) > result.error_estimate
