"""From labels to an impurity model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ....bath.scalar import BathFitProblem
from ....errors import InputError
from ....numerics.matsubara import get_quadrature
from ....problem import DEFAULT_TOLERANCE
from ....util.arrays import Integer, Real
from ....util.storage import compute_data_hash
from ..features import (
    FeatureRows,
    compute_base_solution,
    compute_hybridisation_strength,
    compute_target_outputs,
)
from ..model import REGRESSORS, ImpurityModel, Regressor
from ..ridge import Ridge
from .labels import Label
from .network import train_correction, train_error_estimate

#: The fractions of the groups that are held out for the final scores and for the error estimate.
_VALIDATION_FRACTION = 0.03
_CALIBRATION_FRACTION = 0.1


class Examples(NamedTuple):
    """Feature rows, and for each its target outputs, its group, beta V and U/V."""

    rows: FeatureRows
    targets: Real
    groups: Integer
    beta_v: Real
    u_over_v: Real

    @classmethod
    def from_chunks(cls, chunks: Sequence[Sequence[Any]]) -> Examples:
        """Concatenate chunks that each list the arrays of `rows`, and then the other fields."""
        columns = [np.concatenate(column) for column in zip(*chunks, strict=True)]
        feature_count = len(FeatureRows._fields)
        return cls(FeatureRows(*columns[:feature_count]), *columns[feature_count:])


def make_examples(labels: Sequence[Label], groups: Sequence[int]) -> Examples:
    """Return one row for each distinct spin of each label. `groups` has one entry per label."""
    chunks = []
    for label, group in zip(labels, groups, strict=True):
        rule = get_quadrature(label.n_iw)
        fields = label.weiss[: 1 if np.array_equal(*label.weiss) else 2]
        fit_problems = [BathFitProblem(rule, values, 1.0, weiss=True) for values in fields]
        base = compute_base_solution(label.u, fit_problems, label.n_iw)
        targets = compute_target_outputs(base, label.u, label.sigma, label.averages)
        strength = compute_hybridisation_strength(fit_problems)
        scalars = (group, np.pi * strength, label.u / strength)
        chunks.append((*base.rows, targets, *([value] * len(fields) for value in scalars)))
    return Examples.from_chunks(chunks)


def _split_groups(groups: Integer, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks of the validation rows and of the calibration rows: whole random groups."""
    shuffled = np.random.default_rng(seed).permutation(np.unique(groups))
    if len(shuffled) < 3:
        raise InputError(
            f"The examples fall into {len(shuffled)} groups; at least 3 are required, because 2 "
            "are held out. Add solutions on other lattices or at other U."
        )
    validation_end = max(1, round(_VALIDATION_FRACTION * len(shuffled)))
    calibration_end = validation_end + max(1, round(_CALIBRATION_FRACTION * len(shuffled)))
    return (
        np.isin(groups, shuffled[:validation_end]),
        np.isin(groups, shuffled[validation_end:calibration_end]),
    )


def train_model(
    examples: Examples,
    regressor: str,
    seed: int,
    *,
    epochs: int = 200,
    domain: dict[str, float] | None = None,
) -> ImpurityModel:
    """Fit a model, and score it on whole groups that neither it nor its error estimate has seen.

    Parameters
    ----------
    examples : Examples
    regressor : "kernel_ridge" or "network"
    seed : int
    epochs : int
        For the network.
    domain : dict, optional
        `ImpurityModel.domain`. By default, the maxima over the examples.
    """
    if regressor not in REGRESSORS:
        raise InputError(f"regressor must be one of {', '.join(REGRESSORS)}, got {regressor!r}.")
    rows = examples.rows
    targets = examples.targets
    is_validation, is_calibration = _split_groups(examples.groups, seed)
    fitted: Regressor
    if regressor == "network":
        is_training = ~is_validation & ~is_calibration
        layers = train_correction(rows.select_rows(is_training), targets[is_training], seed, epochs)
        calibration_rows = rows.select_rows(is_calibration)
        fitted = train_error_estimate(layers, calibration_rows, targets[is_calibration], seed)
    else:
        is_used = ~is_validation
        used_rows = rows.select_rows(is_used)
        fitted = Ridge.train(used_rows, targets[is_used], is_calibration[is_used], seed)
    scores = _compute_scores(fitted, rows.select_rows(is_validation), targets[is_validation])
    record = {
        "seed": seed,
        "data_hash": compute_data_hash(rows.state, rows.misfit, targets),
        "examples": len(targets),
        "validation": scores,
    }
    maxima = {"beta_V": float(examples.beta_v.max()), "U_over_V": float(examples.u_over_v.max())}
    return ImpurityModel(fitted, domain or maxima, record)


def _compute_scores(regressor: Regressor, rows: FeatureRows, targets: Real) -> dict[str, float]:
    """Return the validation scores, under their keys in model files."""
    outputs, estimates = regressor(rows)
    errors = rows.compute_errors(outputs - targets)
    return {
        "examples": len(errors),
        "median_error": float(np.median(errors)),
        "error_90th_percentile": float(np.quantile(errors, 0.9)),
        "median_error_uncorrected": float(np.median(rows.compute_errors(targets))),
        "share_covered": float(np.mean(errors <= estimates)),
        "share_accepted": float(np.mean(estimates <= DEFAULT_TOLERANCE)),
    }
