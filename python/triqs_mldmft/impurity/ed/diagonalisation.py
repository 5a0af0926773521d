"""Running diagonalisations, in parallel where that pays, and adding up their results."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...poles import Poles
from ...util.threads import limit_blas_threads, map_tasks
from . import size
from .discretisation import Discretisation, Levels
from .engine.solve import ModelSolution, solve_anderson_model
from .error_norm import ErrorNorm

MIN_PRECISION = 1e-13
#: Where Dyson's equation amplifies errors by more than this, the precision is tightened to match.
_MAX_NOISE_AMPLIFICATION = 5
#: Single precision is used down to this precision; its rounding errors are about 1e-6.
_MIN_SINGLE_PRECISION = 5e-8
#: The error of one diagonalisation is below these multiples of the precision and of the truncated
#: weight (tests/benchmarks/ed/engine.py).
_PRECISION_ERROR = 20
_TRUNCATION_ERROR = 0.5
#: Threads pay off from this many eigenvector elements in all, which take about 20 ms.
_MIN_THREADED_ELEMENTS = 5e4
#: A perturbation is a difference of diagonalisations, so they need this precision.
_PERTURBATION_PRECISION = 1e-10
#: The bath level at which a perturbation is computed, by the largest number of flavours.
_PERTURBATION_LEVELS = {2: 3, 4: 2, 8: 1, size.MAX_FLAVOURS: 0}


def adapt_precision(precision: float, weiss: Poles, strength: float) -> float:
    """Return a `precision` that is tighter at weak coupling, where Sigma is a small difference."""
    weight = float(np.abs(weiss.weight).max())
    return (
        max(precision * strength**2 / weight, MIN_PRECISION)
        if 0 < strength**2 < weight
        else precision
    )


def estimate_noise(values: ModelSolution, precision: float) -> float:
    """Return a bound on the error that truncation and iteration leave in `values`."""
    return _PRECISION_ERROR * precision + _TRUNCATION_ERROR * values.truncated_weight


def _run_task(arguments: tuple[Any, ...]) -> ModelSolution:
    with limit_blas_threads():
        return solve_anderson_model(*arguments)


def diagonalise_models(
    discretisation: Discretisation,
    all_levels: Sequence[Levels],
    element_counts: Sequence[float],
    precision: float,
) -> list[ModelSolution]:
    """Return the solution of the model at each of `all_levels`.

    Parameters
    ----------
    discretisation : Discretisation
    all_levels : sequence of tuples
    element_counts : sequence of float
        The expected size of each, in descending order.
    precision : float
    """
    decomposition = discretisation.decomposition
    amplification = discretisation.noise_amplification or 1.0
    adapted = adapt_precision(precision, discretisation.reference_weiss, decomposition.strength)
    adapted = min(adapted, max(precision / amplification, MIN_PRECISION))
    # One orbital is quick anyway, and its loops converge further than single precision allows.
    needs_double = decomposition.atom.flavour_count <= 2 or amplification > 1
    dtype = np.float64 if needs_double or adapted < _MIN_SINGLE_PRECISION else np.float32
    settings = discretisation.problem.beta, discretisation.nodes, adapted, dtype
    tasks = [(discretisation.make_model(levels), *settings) for levels in all_levels]
    is_large = sum(element_counts) > _MIN_THREADED_ELEMENTS
    max_threads = int(size.MAX_ELEMENTS // max(*element_counts, 1)) if is_large else 1
    results = map_tasks(_run_task, tasks, element_counts, max_threads)
    if discretisation.noise_amplification is None:
        amplification = ErrorNorm(discretisation, results[0]).compute_noise_amplification()
        is_amplified = amplification > _MAX_NOISE_AMPLIFICATION
        discretisation.noise_amplification = amplification if is_amplified else 1.0
        if is_amplified and results[0].element_count:
            return diagonalise_models(discretisation, all_levels, element_counts, precision)
    return results


def combine_solutions(terms: Iterable[tuple[float, ModelSolution]]) -> ModelSolution:
    """Return the sum of coefficient times solution, with no truncated weight and no elements."""
    coefficients, solutions = zip(*terms, strict=True)
    density_matrix, sigma, correlations = (
        sum(factor * values[field] for factor, values in zip(coefficients, solutions, strict=True))
        for field in range(3)
    )
    return ModelSolution(density_matrix, sigma, correlations, 0.0, 0)


def apply_symmetry(
    discretisation: Discretisation, values: ModelSolution, index: int
) -> ModelSolution:
    """Return the image of `values` under the permutation `index` of the base structure."""
    if index == 0:  # the identity
        return values
    structure = discretisation.base_structure
    flavours = np.argsort(structure.permutations[index])
    states = np.argsort(structure.local_images[index])
    signs = structure.local_signs[index][states]
    return values._replace(
        density_matrix=values.density_matrix[states][:, states] * signs[:, None] * signs,
        sigma=values.sigma[:, flavours][:, :, flavours],
    )


def compute_perturbation(discretisation: Discretisation) -> ModelSolution | None:
    """Return the effect of the decomposition's perturbation on a small model, if there is one."""
    decomposition = discretisation.decomposition
    if decomposition.perturbation is None:
        return None
    flavour_count = decomposition.atom.flavour_count
    level = next(level for limit, level in _PERTURBATION_LEVELS.items() if flavour_count <= limit)
    levels = (level,) * len(discretisation.channels)
    settings = discretisation.problem.beta, discretisation.nodes, _PERTURBATION_PRECISION
    perturbed, plain = (
        solve_anderson_model(discretisation.make_model(levels, is_perturbed=flag), *settings)
        for flag in (True, False)
    )
    return combine_solutions([(1, perturbed), (-1, plain)])
