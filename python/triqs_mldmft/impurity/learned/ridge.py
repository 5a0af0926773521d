"""Kernel ridge regression of the correction: the regressor for up to a few thousand examples."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from ...errors import import_required
from ...ml.kernel_ridge import Kernel
from ...util.arrays import Integer, Real
from ...util.storage import Tree
from .features import OUTPUT_SIGNS, FeatureRows

_MAX_TRAINING_ROWS = 3000
#: The grid search over hyperparameters, and the number of rows that it fits.
_WIDTH_FACTORS = (0.5, 1.5, 4.0)
_REGULARISATIONS = (1e-6, 1e-4, 1e-2)
_SEARCH_ROW_COUNT = 600
#: Added to each feature's standard deviation, which can vanish.
_DEVIATION_FLOOR = 0.1
#: Rows with a smaller misfit norm are down-weighted: ED's truncation error dominates their targets.
_SMALL_MISFIT_NORM = 1e-3

# The error model. tests/database/test_database.py checks that it covers held-out errors.
_SQUARED_DISTANCE_FLOOR = 1e-3
_ERROR_FLOOR = 1e-5
_ERROR_QUANTILE = 0.99
_SAFETY_FACTOR = 1.5
#: From this kernel distance on, the whole correction counts as error.
_EXTRAPOLATION_DISTANCE = 0.3

#: For each field of `Ridge`, its key in model files, which never changes.
_FILE_KEYS = {
    "states": "states",
    "directions": "directions",
    "coefficients": "coefficients",
    "widths": "widths",
    "error_factor": "sensitivity",
}


@dataclass(frozen=True, eq=False)
class Ridge:
    """A Matern kernel on the state, times a linear kernel on the misfit.

    Attributes
    ----------
    states, directions : (n_examples, ...) arrays
        The examples' states, and their misfits as unit vectors.
    coefficients : (n_examples, len(OUTPUT_SIGNS)) array
    widths : (len(STATE_SIGNS),) array
    error_factor : float
        A high quantile, on held-out examples, of the error per unit misfit and kernel distance.
    """

    states: Real
    directions: Real
    coefficients: Real
    widths: Real
    error_factor: float

    @classmethod
    def from_stored(cls, tree: Tree) -> Ridge:
        """Return the regressor of the "parameters" group of a model file."""
        return cls(**{name: tree[key] for name, key in _FILE_KEYS.items()})

    def to_stored(self) -> Tree:
        """Invert `from_stored`."""
        return {key: getattr(self, name) for name, key in _FILE_KEYS.items()}

    def _compute_kernel_matrix(self, states: Real, directions: Real) -> Real:
        kernel = Kernel("matern52", self.widths, 0.0)
        matern = kernel.evaluate_at_distance(kernel.compute_distances(states, self.states)[0])
        return matern * (directions @ self.directions.T)

    def _predict_outputs(self, rows: FeatureRows) -> tuple[Real, Real, Real]:
        """Return the outputs, the kernel distances, and the errors without a correction.

        The kernel distance goes from 0 on an example to 1 far from all of them.
        """
        row_count = len(rows.state)
        both = rows.append_mirror_images()
        norms, directions = _split_norms(both.misfit)
        matrix = self._compute_kernel_matrix(both.state, directions)
        direct, mirrored = np.split(norms * (matrix @ self.coefficients), 2)
        squared_distances = np.clip(1 - np.abs(matrix[:row_count]).max(axis=1), 0, 1)
        return (
            (direct + mirrored * OUTPUT_SIGNS) / 2,
            np.sqrt(squared_distances + _SQUARED_DISTANCE_FLOOR),
            np.abs(norms[:row_count, 0] * rows.error_weights[:, 0]),
        )

    def __call__(self, rows: FeatureRows) -> tuple[Real, Real]:
        """Return the (n_rows, len(OUTPUT_SIGNS)) outputs and the (n_rows,) error estimates."""
        outputs, distances, base_errors = self._predict_outputs(rows)
        interpolation_errors = self.error_factor * distances * base_errors
        # The calibration on held-out examples does not apply far from all examples.
        extrapolation_weights = np.minimum(distances / _EXTRAPOLATION_DISTANCE, 1) ** 2
        worst_errors = base_errors + np.linalg.norm(outputs * rows.error_weights, axis=1)
        return outputs, interpolation_errors + extrapolation_weights * worst_errors

    @classmethod
    def _fit_coefficients(
        cls, rows: FeatureRows, targets: Real, widths: Real, regularisation: float
    ) -> Ridge:
        both = rows.append_mirror_images()
        norms, directions = _split_norms(both.misfit)
        model = cls(both.state, directions, np.empty(0), widths, np.inf)
        estimator = import_required("sklearn.kernel_ridge", "Training").KernelRidge(
            alpha=regularisation, kernel="precomputed"
        )
        squares = norms[:, 0] ** 2
        estimator.fit(
            model._compute_kernel_matrix(both.state, directions),
            np.vstack([targets, targets * OUTPUT_SIGNS]) / norms,
            sample_weight=squares / (squares + _SMALL_MISFIT_NORM**2) + 1e-12,
        )
        return replace(model, coefficients=estimator.dual_coef_)

    @classmethod
    def train(cls, rows: FeatureRows, targets: Real, is_held_out: np.ndarray, seed: int) -> Ridge:
        """Return a fitted regressor.

        Parameters
        ----------
        rows : FeatureRows
        targets : (n_rows, len(OUTPUT_SIGNS)) array
        is_held_out : (n_rows,) bool array
            These rows select the hyperparameters and calibrate the error; the others are fitted.
        seed : int
        """
        shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(~is_held_out))
        held_out = rows.select_rows(is_held_out)
        deviations = rows.append_mirror_images().state.std(axis=0) + _DEVIATION_FLOOR
        base_widths = deviations * np.sqrt(rows.state.shape[1])

        def fit_and_calibrate(
            indices: Integer, width_factor: float, regularisation: float
        ) -> tuple[Ridge, Real]:
            widths = width_factor * base_widths
            training = rows.select_rows(indices)
            model = cls._fit_coefficients(training, targets[indices], widths, regularisation)
            outputs, distances, base_errors = model._predict_outputs(held_out)
            errors = held_out.compute_errors(outputs - targets[is_held_out])
            ratios = errors / (distances * base_errors + _ERROR_FLOOR)
            error_factor = _SAFETY_FACTOR * np.quantile(ratios, _ERROR_QUANTILE)
            return replace(model, error_factor=error_factor), errors

        def compute_loss(hyperparameters: tuple[float, float]) -> float:
            errors = fit_and_calibrate(shuffled[:_SEARCH_ROW_COUNT], *hyperparameters)[1]
            return np.sqrt(errors).mean()

        best = min(product(_WIDTH_FACTORS, _REGULARISATIONS), key=compute_loss)
        return fit_and_calibrate(shuffled[:_MAX_TRAINING_ROWS], *best)[0]


def _split_norms(vectors: Real) -> tuple[Real, Real]:
    """Return the (n, 1) norms of (n, m) `vectors`, and their unit vectors."""
    norms = np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
    return norms, vectors / norms
