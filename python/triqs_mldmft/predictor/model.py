"""A lattice model: a classifier, and a regression for each phase (Arsenault et al., Fig. 1)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq

from ..errors import InputError, UnsupportedError
from ..lattice_problem import DMFTResult, LatticeProblem
from ..ml.forest import Forest
from ..ml.kernel_ridge import KERNELS, KernelRidge
from ..numerics.causal import project_on_poles
from ..numerics.matsubara import NODES
from ..poles import Poles
from ..util.arrays import Real
from ..util.storage import PathLike, Tree, check_recipe, make_cached_loader, save_model
from .descriptors import (
    DESCRIPTORS,
    ScaledModel,
    compute_classifier_features,
    compute_features,
    uses_doping,
)
from .targets import TARGETS, decode_targets

# The file format. These strings are stored, and do not follow the names in the code.
RECIPE = "bare hybridisation, U, beta and filling, 1"
_SOLUTION_KEY = "solution"
_RATE_KEY = "slowness"
_FILLING_RANGE_KEY = "fillings"

#: The forest's classes: which solutions are stable.
METAL, INSULATOR, BOTH = range(3)

# How far the domain extends beyond the training data. Chosen by hand; no benchmark reproduces them.
_RELATIVE_BETA_MARGIN = 0.05
_U_MARGIN = 0.05
_SHAPE_MARGIN = 0.01
_RELATIVE_SHAPE_MARGIN = 0.2
_FILLING_MARGIN = 0.03

#: A regression is inverted in asinh(filling / _FILLING_SCALE), in which it is closer to linear.
_FILLING_SCALE = 0.02
_INVERSION_TOLERANCE = 2e-5
#: The number of trial energies for the poles of Sigma.
_TRIAL_POLE_COUNT = 301
#: The largest predicted -log(1 - rate).
_MAX_LOG_AMPLIFICATION = 7
_OUTSIDE_DOMAIN_REMEDY = "Use method='auto' or 'ed', which run the DMFT loop."


@dataclass(frozen=True)
class Settings:
    """How a lattice model is built. The defaults have the smallest errors.

    Attributes
    ----------
    descriptor : "band", "bath" or "legendre"
        The bare hybridisation as values at a few complex energies, fitted bath sites, or Legendre
        coefficients.
    targets : "logarithm" or "legendre"
        A logarithm of Sigma at ten frequencies, or the Legendre coefficients of G, Sigma and Delta.
    kernel : "matern52", "matern32" or "laplacian"
        A Matern kernel gets one width per feature from the marginal likelihood. The Laplacian
        kernel gets one width for all by cross-validation.
    """

    descriptor: str = "band"
    targets: str = "logarithm"
    kernel: str = "matern52"

    def __post_init__(self) -> None:
        for name, choices in ("descriptor", DESCRIPTORS), ("targets", TARGETS), ("kernel", KERNELS):
            value = getattr(self, name)
            if value not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")

    @classmethod
    def paper(cls) -> Settings:
        """Return the settings of Arsenault et al."""
        return cls("bath", "legendre", "laplacian")


class RegressionOutput(NamedTuple):
    """The output of a regression, with its input.

    Attributes
    ----------
    shift, doping : float
        The two measures of the filling.
    values : (n_targets,) array
    features : (n_features,) array
    filling_excess : float
        How far the requested filling lies outside the range of the training data.
    """

    shift: float
    doping: float
    values: Real
    features: Real
    filling_excess: float = 0.0


@dataclass(frozen=True, eq=False)
class PhaseModel:
    """The regressions for one phase.

    Attributes
    ----------
    settings : Settings
    phase : "metal" or "insulator"
    solution_regressor : KernelRidge
        Its last target is the measure of the filling that is not a feature.
    rate_regressor : KernelRidge
        Predicts -log(1 - rate), for the rate of the loop's slowest mode.
    filling_range : (2,) array
        The trained range of the measure of the filling that is a feature.
    """

    settings: Settings
    phase: str
    solution_regressor: KernelRidge
    rate_regressor: KernelRidge
    filling_range: Real

    def predict_targets(
        self, model: ScaledModel, *, shift: float | None = None, doping: float | None = None
    ) -> RegressionOutput:
        """Return the output at this `shift` or `doping`. If that is a target, invert the model."""
        is_doping_feature = uses_doping(self.settings.descriptor, self.phase)
        feature, target = (doping, shift) if is_doping_feature else (shift, doping)
        if feature is not None:
            excess = abs(feature - np.clip(feature, *self.filling_range))
            return self._evaluate_at(model, feature)._replace(filling_excess=excess)
        assert target is not None
        target_name = "shift" if is_doping_feature else "doping"

        @cache
        def evaluate_output(coordinate: float) -> RegressionOutput:
            return self._evaluate_at(model, _FILLING_SCALE * np.sinh(coordinate))

        def compute_excess(coordinate: float) -> float:
            return getattr(evaluate_output(coordinate), target_name) - target

        lowest, highest = np.arcsinh(self.filling_range / _FILLING_SCALE)
        if compute_excess(lowest) > 0:
            root = lowest
        elif compute_excess(highest) < 0:
            root = highest
        else:
            root = brentq(compute_excess, lowest, highest, xtol=_INVERSION_TOLERANCE)
        output = evaluate_output(root)._replace(filling_excess=abs(compute_excess(root)))
        return (
            output._replace(shift=target) if is_doping_feature else output._replace(doping=target)
        )

    def _evaluate_at(self, model: ScaledModel, filling: float) -> RegressionOutput:
        features, _ = compute_features(self.settings.descriptor, self.phase, model, filling)
        values = self.solution_regressor(features[None])[0]
        if uses_doping(self.settings.descriptor, self.phase):
            return RegressionOutput(values[-1], filling, values[:-1], features)
        return RegressionOutput(filling, values[-1], values[:-1], features)

    def check_filling(self, problem: LatticeProblem, output: RegressionOutput) -> None:
        """Raise `UnsupportedError` if the filling of `problem` is outside the trained range."""
        if output.filling_excess <= _FILLING_MARGIN:
            return
        given = f"density = {problem.density}" if problem.mu is None else "The density at this mu"
        trained = ""
        if uses_doping(self.settings.descriptor, self.phase):
            trained = " of {:.3g} to {:.3g}".format(*(1 + self.filling_range))
        raise UnsupportedError(
            f"{given} is outside the lattice model's domain{trained}. {_OUTSIDE_DOMAIN_REMEDY}"
        )

    def make_result(
        self, problem: LatticeProblem, model: ScaledModel, output: RegressionOutput
    ) -> DMFTResult:
        """Return the unchecked prediction: a causal Sigma with the exact two leading moments."""
        unit = problem.lattice.D
        u = model.u
        occupation = float(np.clip((1 + output.doping) / 2, 0, 1))
        level = output.shift + u * (0.5 - occupation)
        dynamic = decode_targets(
            self.settings.targets, output.values, self.phase, model, output.shift, level
        )

        first_frequency = np.pi / model.beta
        frequencies = NODES * first_frequency
        extent = np.arcsinh((4 + 2 * abs(u)) / first_frequency)
        trial_energies = first_frequency * np.sinh(np.linspace(-extent, extent, _TRIAL_POLE_COUNT))
        green_magnitudes = 1 / np.hypot(frequencies + 0.5, np.abs(level - dynamic))
        weight = u * u * occupation * (1 - occupation)
        energies, weights, _ = project_on_poles(
            frequencies, dynamic, weight, green_magnitudes, trial_energies
        )
        sigma = Poles.scalar(problem.u * occupation, energies * unit, weights * unit**2)

        mu = problem.centre + output.shift * unit if problem.mu is None else problem.mu
        solution = problem.solution(mu, sigma, 2 * occupation, "learned", np.inf)
        log_amplification = self.rate_regressor(output.features[None]).item()
        rate = 1 - np.exp(-np.clip(log_amplification, 0, _MAX_LOG_AMPLIFICATION))
        return DMFTResult(problem, mu, solution, rate=rate)


@dataclass(frozen=True, eq=False)
class LatticeModel:
    """The model that `LatticeSolver` predicts with, and the record of its training.

    Attributes
    ----------
    settings : Settings
    forest : Forest
        Gives the probabilities that only the metal, only the insulator, or both are stable.
    phases : {phase: PhaseModel}
        For the phases that had enough examples.
    domain : dict
        The (lowest, highest) "beta_D", "U_over_D" and "shape" of the band in the training data.
    record : dict
        "seed", "data_hash", "examples" and the "validation" scores.
    """

    settings: Settings
    forest: Forest
    phases: dict[str, PhaseModel]
    domain: dict[str, Real]
    record: dict[str, Any]

    def check_domain(self, model: ScaledModel) -> None:
        """Raise `UnsupportedError` unless beta, U and the band are near the training data."""
        shape_margin = _SHAPE_MARGIN + _RELATIVE_SHAPE_MARGIN * np.ptp(self.domain["shape"], axis=0)
        for key, label, value, margin in (
            ("beta_D", "beta D", model.beta, _RELATIVE_BETA_MARGIN * model.beta),
            ("U_over_D", "U / D", model.u, _U_MARGIN),
            ("shape", "The band's shape", model.shape, shape_margin),
        ):
            lowest, highest = self.domain[key]
            if np.any(value < lowest - margin) or np.any(value > highest + margin):
                given = label if key == "shape" else f"{label} = {value:.3g}"
                trained = "" if key == "shape" else f" of {lowest:.3g} to {highest:.3g}"
                raise UnsupportedError(
                    f"{given} is outside the lattice model's domain{trained}. "
                    f"{_OUTSIDE_DOMAIN_REMEDY}"
                )

    def get_phase_model(self, phase: str) -> PhaseModel:
        """Return the regressions for `phase`, or raise `UnsupportedError` if there are none."""
        if phase not in self.phases:
            raise UnsupportedError(
                f"The lattice model was trained on no {phase}. {_OUTSIDE_DOMAIN_REMEDY}"
            )
        return self.phases[phase]

    def compute_class_probabilities(self, model: ScaledModel, shift: float) -> Real:
        """Return the (3,) probabilities of `METAL`, `INSULATOR` and `BOTH`."""
        return self.forest(compute_classifier_features(model, shift)[None])[0]

    def predict(self, problem: LatticeProblem, phase: str) -> DMFTResult:
        """Return the unchecked prediction for `phase`."""
        model = ScaledModel.from_problem(problem)
        phase_model = self.phases[phase]
        output = phase_model.predict_targets(model, **get_filling(problem))
        return phase_model.make_result(problem, model, output)

    def save(self, path: PathLike) -> None:
        """Write the model file."""
        phases = {
            phase: {
                _SOLUTION_KEY: phase_model.solution_regressor.to_stored(),
                _RATE_KEY: phase_model.rate_regressor.to_stored(),
                _FILLING_RANGE_KEY: phase_model.filling_range,
            }
            for phase, phase_model in self.phases.items()
        }
        settings = {
            "descriptor": self.settings.descriptor,
            "targets": self.settings.targets,
            "kernel": self.settings.kernel,
        }
        tree = {"recipe": RECIPE, "settings": settings, "domain": self.domain, **self.record}
        tree["parameters"] = {"forest": self.forest.to_stored(), "phases": phases}
        save_model(path, "lattice", tree)


@make_cached_loader("lattice")
def load_lattice_model(tree: Tree) -> LatticeModel:
    """Return the model in a file, or the shipped one for None."""
    check_recipe(tree.pop("recipe"), RECIPE)
    stored = tree.pop("settings")
    settings = Settings(stored["descriptor"], stored["targets"], stored["kernel"])
    parameters = tree.pop("parameters")
    phases = {
        phase: PhaseModel(
            settings,
            phase,
            KernelRidge.from_stored(group[_SOLUTION_KEY]),
            KernelRidge.from_stored(group[_RATE_KEY]),
            group[_FILLING_RANGE_KEY],
        )
        for phase, group in parameters["phases"].items()
    }
    forest = Forest.from_stored(parameters["forest"])
    return LatticeModel(settings, forest, phases, tree.pop("domain"), tree)


def get_filling(problem: LatticeProblem) -> dict[str, float]:
    """Return the filling of `problem`, as a keyword of `PhaseModel.predict_targets`."""
    if problem.mu is not None:
        return {"shift": (problem.mu - problem.centre) / problem.lattice.D}
    assert problem.density is not None
    return {"doping": problem.density - 1}
