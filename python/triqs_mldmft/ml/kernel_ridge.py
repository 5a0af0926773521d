r"""Kernel ridge regression (Arsenault et al., Eq. 1), fitted by scikit-learn, evaluated by NumPy.

.. math:: f(x) = \bar f + \sum_l \alpha_l K(x_l, x), \quad \alpha = (K + \lambda)^{-1} (f - \bar f)
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import cho_factor, cho_solve, lapack
from scipy.spatial.distance import cdist

from ..errors import InputError, import_required
from ..util.arrays import Real
from ..util.storage import Tree

KERNELS = ("laplacian", "matern32", "matern52")
#: Fitting holds a few square matrices of this size.
MAX_EXAMPLES = 12_000


@dataclass(frozen=True, eq=False)
class Kernel:
    """The hyperparameters of a regression.

    Attributes
    ----------
    name : str
        "laplacian", exp(-Manhattan distance) as in the paper, or "matern32" or "matern52".
    widths : (n_features,) array
        Each feature is divided by its width.
    regularisation : float
    feature_signs, target_signs : arrays of +1 and -1, or empty
        An exact symmetry, f(feature_signs x) = target_signs f(x). It is equivalent to adding the
        mirror image of each example.
    """

    name: str
    widths: Real
    regularisation: float
    feature_signs: Real = field(default_factory=lambda: np.empty(0))
    target_signs: Real = field(default_factory=lambda: np.empty(0))

    def __post_init__(self) -> None:
        if self.name not in KERNELS:
            raise InputError(f"kernel must be one of {', '.join(KERNELS)}, got {self.name!r}.")

    @property
    def reflections(self) -> list[Real | float]:
        """The factors on the features for the identity and, if there is one, the symmetry."""
        return [1.0, self.feature_signs] if len(self.feature_signs) else [1.0]

    def compute_distances(self, first: Real, second: Real) -> list[Real]:
        """Return (len(first), len(second)) distances in widths, for each of `reflections`."""
        metric = "cityblock" if self.name == "laplacian" else "euclidean"
        return [
            cdist(first / self.widths * signs, second / self.widths, metric)
            for signs in self.reflections
        ]

    def evaluate_at_distance(self, r: Real) -> Real:
        """Return the kernel at the distances `r`."""
        values = np.exp(-r)
        if self.name != "laplacian":
            values *= 1 + r if self.name == "matern32" else 1 + r * (1 + r / 3)
        return values

    def iterate_sectors(
        self, distances: list[Real], target_count: int
    ) -> Iterator[tuple[float, np.ndarray, Real]]:
        """Yield the sign, the mask of target columns and the kernel matrix of each parity."""
        matrices = [self.evaluate_at_distance(r) for r in distances]
        if len(matrices) == 1:
            yield 1.0, np.ones(target_count, bool), matrices[0]
            return
        for sign in np.unique(self.target_signs):
            yield sign, self.target_signs == sign, matrices[0] + sign * matrices[1]

    def compute_offset(self, targets: Real) -> Real:
        """Return the (n_targets,) mean of (n, n_targets) `targets` and of their mirror images."""
        return targets.mean(0) * (self.target_signs > 0 if len(self.target_signs) else 1)


@dataclass(frozen=True, eq=False)
class KernelRidge:
    """A fitted regression.

    Attributes
    ----------
    kernel : Kernel
    points : (n, n_features) array
    coefficients : (n, n_targets) array
    offset : (n_targets,) array
    """

    kernel: Kernel
    points: Real
    coefficients: Real
    offset: Real

    @classmethod
    def fit(cls, kernel: Kernel, features: Real, targets: Real) -> KernelRidge:
        """Fit (n, n_targets) `targets` at (n, n_features) `features`."""
        _validate_examples(features, targets)
        make_estimator = import_required("sklearn.kernel_ridge", "Training").KernelRidge
        offset = kernel.compute_offset(targets)
        coefficients = np.zeros(targets.shape)
        distances = kernel.compute_distances(features, features)
        for _, columns, matrix in kernel.iterate_sectors(distances, len(offset)):
            estimator = make_estimator(alpha=kernel.regularisation, kernel="precomputed")
            estimator.fit(matrix, (targets - offset)[:, columns])
            coefficients[:, columns] = estimator.dual_coef_
        return cls(kernel, np.array(features, float), coefficients, offset)

    @classmethod
    def from_stored(cls, tree: Tree) -> KernelRidge:
        """Return the regression of a group of a model file."""
        keys = ("name", "widths", "regularisation", "feature_signs", "target_signs")
        kernel = Kernel(*(tree["kernel"][key] for key in keys))
        return cls(kernel, tree["points"], tree["coefficients"], tree["offset"])

    def to_stored(self) -> Tree:
        """Invert `from_stored`."""
        return {
            "kernel": {
                "name": self.kernel.name,
                "widths": self.kernel.widths,
                "regularisation": self.kernel.regularisation,
                "feature_signs": self.kernel.feature_signs,
                "target_signs": self.kernel.target_signs,
            },
            "points": self.points,
            "coefficients": self.coefficients,
            "offset": self.offset,
        }

    def __call__(self, features: Real) -> Real:
        """Return the (m, n_targets) predictions at (m, n_features) `features`."""
        distances = self.kernel.compute_distances(features, self.points)
        terms = [self.kernel.evaluate_at_distance(r) @ self.coefficients for r in distances]
        if len(terms) == 1:
            return self.offset + terms[0]
        return self.offset + (terms[0] + self.kernel.target_signs * terms[1])


def _validate_examples(features: Real, targets: Real) -> None:
    if not 2 <= len(features) <= MAX_EXAMPLES:
        raise InputError(
            f"Kernel ridge regression got {len(features)} examples; expected 2 to {MAX_EXAMPLES}."
        )
    if not (np.isfinite(features).all() and np.isfinite(targets).all()):
        raise InputError("The training examples contain NaN or infinity: remove those examples.")


def compute_inverse_and_logdet(matrix: Real, regularisation: float) -> tuple[Real, float]:
    """Return the inverse and the log-determinant of the (n, n) `matrix` + `regularisation`."""
    regularised = matrix + regularisation * np.eye(len(matrix))
    factor = cho_factor(regularised, lower=True, check_finite=False)[0]
    lower = np.tril(lapack.dpotri(factor, lower=True)[0])
    return lower + np.tril(lower, -1).T, 2 * np.log(factor.diagonal()).sum()


def predict_held_out(
    kernel: Kernel, features: Real, targets: Real, groups: ArrayLike | None = None
) -> Real:
    """Return each example's prediction by a fit without its group, from one factorisation.

    Parameters
    ----------
    kernel : Kernel
    features : (n, n_features) array
    targets : (n, n_targets) array
        Their mean is not refitted.
    groups : (n,) array, optional
        By default each example is its own group.
    """
    _validate_examples(features, targets)
    labels = np.arange(len(features)) if groups is None else np.asarray(groups)
    centred = targets - kernel.compute_offset(targets)
    predictions = np.array(targets, float)
    distances = kernel.compute_distances(features, features)
    for _, columns, matrix in kernel.iterate_sectors(distances, targets.shape[1]):
        inverse = compute_inverse_and_logdet(matrix, kernel.regularisation)[0]
        coefficients = inverse @ centred[:, columns]
        for label in np.unique(labels):
            rows = np.flatnonzero(labels == label)
            factor = cho_factor(inverse[np.ix_(rows, rows)])
            predictions[np.ix_(rows, columns)] -= cho_solve(factor, coefficients[rows])
    return predictions
