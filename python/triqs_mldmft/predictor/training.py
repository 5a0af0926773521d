"""Training of a lattice model from converged solutions, and its validation on held-out groups."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..lattice.base_problem import PHASES
from ..lattice_problem import DMFTResult
from ..ml.forest import Forest
from ..ml.kernel_ridge import MAX_EXAMPLES, Kernel, KernelRidge
from ..ml.tuning import cross_validate, maximise_evidence
from ..util.arrays import Integer, Real
from ..util.storage import Tree, compute_data_hash
from .descriptors import ScaledModel, compute_classifier_features, compute_features, uses_doping
from .model import BOTH, INSULATOR, METAL, LatticeModel, PhaseModel, Settings
from .targets import TARGET_SIGNS, TUNED_COLUMNS, encode_targets

# These were chosen by hand, and no benchmark reproduces them.
#: A phase with fewer examples gets no regression.
MIN_EXAMPLES = 12
_MAX_VALIDATION_EXAMPLES = 300
_MAX_RATE_EXAMPLES = 1500
_MAX_TUNING_EXAMPLES = 900
#: The initial regularisations, from which tuning starts.
_LAPLACIAN_REGULARISATION = 1e-6
_SOLUTION_REGULARISATION = 1e-8
_RATE_REGULARISATION = 1e-3
#: The initial width of a feature, in standard deviations.
_INITIAL_WIDTH = 10
#: Every feature varies by at least this over the lattices that a model may be asked about.
_MIN_FEATURE_DEVIATION = 0.01
#: The rate of an example that has none, and the smallest 1 - rate that is learned.
_DEFAULT_RATE = 0.5
_MIN_RATE_GAP = 1e-2
#: Lattices are held out if there are this many, and else ranges of U, of which there are so many.
_MIN_LATTICE_COUNT = 4
_U_RANGE_COUNT = 24
#: One group in this many is held out.
_HELD_OUT_PERIOD = 8


class Example(NamedTuple):
    """One converged solution, as a training example. `label` is the forest's class."""

    model: ScaledModel
    phase: str
    label: int
    shift: float
    doping: float
    values: Real
    rate: float

    @classmethod
    def from_result(cls, result: DMFTResult, settings: Settings) -> Example:
        problem = result.problem
        single_label = METAL if result.phase == "metal" else INSULATOR
        return cls(
            model=ScaledModel.from_problem(problem),
            phase=result.phase,
            label=BOTH if result.coexisting else single_label,
            shift=(result.mu - problem.centre) / problem.lattice.D,
            doping=result.density - 1,
            values=encode_targets(settings.targets, result),
            rate=result.rate,
        )


class _Dataset(NamedTuple):
    """The examples of one phase as arrays. `signs` is empty without particle-hole symmetry."""

    features: Real
    signs: Real
    targets: Real
    fillings: Real


def _make_dataset(examples: Sequence[Example], settings: Settings) -> _Dataset:
    phase = examples[0].phase
    dopings = np.array([example.doping for example in examples])
    shifts = np.array([example.shift for example in examples])
    is_doping_feature = uses_doping(settings.descriptor, phase)
    fillings = dopings if is_doping_feature else shifts
    rows = [
        compute_features(settings.descriptor, phase, example.model, filling)
        for example, filling in zip(examples, fillings, strict=True)
    ]
    return _Dataset(
        features=np.array([features for features, _ in rows]),
        signs=rows[0][1] if settings.targets == "logarithm" else np.empty(0),
        targets=np.c_[[e.values for e in examples], shifts if is_doping_feature else dopings],
        fillings=fillings,
    )


def _tune_kernel(
    name: str, data: _Dataset, target_signs: Real, regularisation: float, seed: int
) -> Kernel:
    features = data.features
    if name == "laplacian":
        widths = np.ones(features.shape[1])
        kernel = Kernel(name, widths, _LAPLACIAN_REGULARISATION, data.signs, target_signs)
        return cross_validate(kernel, features, data.targets, seed=seed)
    symmetrised = np.vstack([features, features * data.signs]) if len(data.signs) else features
    widths = _INITIAL_WIDTH * np.maximum(symmetrised.std(axis=0), _MIN_FEATURE_DEVIATION)
    kernel = Kernel(name, widths, regularisation, data.signs, target_signs)
    return maximise_evidence(kernel, features, data.targets, size=_MAX_TUNING_EXAMPLES, seed=seed)


def fit_phase(
    examples: Sequence[Example], settings: Settings, seed: int, template: PhaseModel | None = None
) -> PhaseModel:
    """Return the regressions for `examples` of one phase.

    Parameters
    ----------
    examples : sequence of Example
    settings : Settings
    seed : int
    template : PhaseModel, optional
        Its kernels are reused. Without it, kernels are tuned.
    """
    order = np.random.default_rng(seed).permutation(len(examples))[:MAX_EXAMPLES]
    examples = [examples[index] for index in np.sort(order)]
    data = _make_dataset(examples, settings)
    is_symmetric = len(data.signs) > 0

    rates = np.nan_to_num([[example.rate] for example in examples], nan=_DEFAULT_RATE)
    log_amplifications = -np.log(np.clip(1 - rates, _MIN_RATE_GAP, 1))
    # Rates have errors of 10 % and matter where they are large: half of their examples are among
    # the slowest, and half are random.
    priorities = log_amplifications[:, 0] + np.random.default_rng(seed).random(len(examples))
    half = _MAX_RATE_EXAMPLES // 2
    rows = np.union1d(np.argsort(-priorities)[:half], np.argsort(order)[:half])
    rate_data = data._replace(features=data.features[rows], targets=log_amplifications[rows])

    if template:
        kernel = template.solution_regressor.kernel
        rate_kernel = template.rate_regressor.kernel
    else:
        columns = TUNED_COLUMNS[settings.targets]
        no_signs = np.empty(0)
        kernel = _tune_kernel(
            settings.kernel,
            data._replace(targets=data.targets[:, columns]),
            TARGET_SIGNS[columns] if is_symmetric else no_signs,
            _SOLUTION_REGULARISATION,
            seed,
        )
        kernel = replace(kernel, target_signs=TARGET_SIGNS if is_symmetric else no_signs)
        rate_signs = np.ones(1) if is_symmetric else no_signs
        rate_kernel = _tune_kernel("matern32", rate_data, rate_signs, _RATE_REGULARISATION, seed)

    fillings = np.r_[data.fillings, -data.fillings] if is_symmetric else data.fillings
    return PhaseModel(
        settings,
        examples[0].phase,
        KernelRidge.fit(kernel, data.features, data.targets),
        KernelRidge.fit(rate_kernel, rate_data.features, rate_data.targets),
        _compute_range(fillings),
    )


def _compute_range(values: Sequence[float] | Real) -> Real:
    return np.array([np.min(values, axis=0), np.max(values, axis=0)])


def _stack_classifier_features(examples: Sequence[Example]) -> Real:
    return np.array([compute_classifier_features(e.model, e.shift) for e in examples])


def _fit_model(
    examples: Sequence[Example], settings: Settings, seed: int, template: LatticeModel | None = None
) -> LatticeModel:
    """Return the forest, and a regression for each phase that has enough examples."""
    phases = {}
    for phase in PHASES:
        phase_examples = [example for example in examples if example.phase == phase]
        if len(phase_examples) >= MIN_EXAMPLES:
            phase_template = template.phases.get(phase) if template else None
            phases[phase] = fit_phase(phase_examples, settings, seed, phase_template)
    if not phases:
        raise InputError(
            f"Training needs {MIN_EXAMPLES} converged solutions of one phase, and has "
            f"{len(examples)} in all after holding some out: add points to the database."
        )

    shapes = np.array([example.model.shape for example in examples])
    if all(len(model.solution_regressor.kernel.feature_signs) for model in phases.values()):
        shapes = np.vstack([shapes, shapes * np.repeat([1, -1], shapes.shape[1] // 2)])
    domain = {
        "beta_D": _compute_range([example.model.beta for example in examples]),
        "U_over_D": _compute_range([example.model.u for example in examples]),
        "shape": _compute_range(shapes),
    }
    record = {
        "seed": seed,
        "examples": len(examples),
        "data_hash": compute_data_hash(np.array([example.values for example in examples])),
    }
    labels = [example.label for example in examples]
    forest = Forest.fit(_stack_classifier_features(examples), labels, 3, seed=seed)
    return LatticeModel(settings, forest, phases, domain, record)


def assign_validation_groups(results: Sequence[DMFTResult]) -> tuple[str, Integer]:
    """Return the kind of group ("lattices" or "ranges of U"), and the group index of each result.

    Groups are held out whole, because neighbours on a grid would bias a validation score.
    """
    models = [ScaledModel.from_problem(result.problem) for result in results]
    shapes = np.round([model.shape for model in models], 7)
    lattice_indices = np.unique(shapes, axis=0, return_inverse=True)[1].ravel()
    if lattice_indices.max() + 1 >= _MIN_LATTICE_COUNT:
        return "lattices", lattice_indices
    u = np.array([model.u for model in models])
    bins = np.floor(_U_RANGE_COUNT * (u - u.min()) / (np.ptp(u) + 1e-12))
    return "ranges of U", np.unique(bins, return_inverse=True)[1]


def train_model(results: Sequence[DMFTResult], settings: Settings, seed: int) -> LatticeModel:
    """Validate a model on an eighth of the groups, then fit it to all `results`.

    Parameters
    ----------
    results : sequence of DMFTResult
        Converged solutions.
    settings : Settings
    seed : int
    """
    examples = [Example.from_result(result, settings) for result in results]
    group_kind, groups = assign_validation_groups(results)
    if groups.max() < 2:
        raise InputError(
            f"Validation needs 3 values of U or {_MIN_LATTICE_COUNT} lattices, and the solutions "
            "have fewer: add points to the database."
        )
    rng = np.random.default_rng(seed)
    # The first and last group are never held out, so that validation does not extrapolate in U.
    held_out_groups = 1 + rng.permutation(groups.max() - 1)[: groups.max() // _HELD_OUT_PERIOD + 1]
    is_held_out = np.isin(groups, held_out_groups)
    trial_model = _fit_model([examples[i] for i in np.flatnonzero(~is_held_out)], settings, seed)

    indices = rng.permutation(np.flatnonzero(is_held_out))
    held_out = [examples[index] for index in indices]
    labels = trial_model.forest(_stack_classifier_features(held_out)).argmax(1)
    report: Tree = {
        "held_out": group_kind,
        "phase_accuracy": float(np.mean(labels == [example.label for example in held_out])),
    }
    for phase in trial_model.phases:
        phase_results = [results[index] for index in indices if examples[index].phase == phase]
        if phase_results:
            report[phase] = _score_phase(
                trial_model, phase, phase_results[:_MAX_VALIDATION_EXAMPLES]
            )
    model = _fit_model(examples, settings, seed, trial_model)
    return replace(model, record=model.record | {"validation": report})


def _score_phase(model: LatticeModel, phase: str, results: list[DMFTResult]) -> dict[str, float]:
    pairs = [(model.predict(exact.problem.at_mu(exact.mu), phase), exact) for exact in results]
    errors = [predicted.distance(exact) for predicted, exact in pairs]
    density_errors = [abs(predicted.density - exact.density) for predicted, exact in pairs]
    z_errors = [
        abs(predicted.quasiparticle_weight - exact.quasiparticle_weight)
        for predicted, exact in pairs
    ]
    return {
        "examples": len(pairs),
        "median_error": float(np.median(errors)),
        "error_90th_percentile": float(np.quantile(errors, 0.9)),
        "median_density_error": float(np.median(density_errors)),
        "median_Z_error": float(np.median(z_errors)),
    }
