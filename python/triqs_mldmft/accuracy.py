"""The error of an impurity solution, and interpolation between solutions by their estimates."""

from dataclasses import replace
from typing import Any

import numpy as np

from .poles import Poles
from .problem import ImpuritySolution, compute_relative_error, is_sparse
from .util.arrays import Blocks
from .util.identity import map_distinct

#: Blending starts when an error estimate exceeds this fraction of the tolerance.
BLEND_START_FRACTION = 0.8


def compute_sigma_scale(dynamic: float, hybridisation_weight: float) -> float:
    """Return the unit of errors in Sigma, 10 `dynamic` + V / 10.

    Parameters
    ----------
    dynamic : float
        max abs(Sigma - Sigma_inf).
    hybridisation_weight : float
        V^2, the coefficient of 1/z in the hybridisation.
    """
    return 10 * dynamic + hybridisation_weight**0.5 / 10


def compute_solution_error(solution: ImpuritySolution, exact: ImpuritySolution) -> float:
    """Return the smallest tolerance that `solution` meets, given the `exact` solution.

    That is the larger of `compute_relative_error` of G and the error of Sigma in units of
    `compute_sigma_scale`. V^2 is the largest diagonal weight of ``exact.bath``.
    """
    sigma_iw = map_distinct(lambda sigma: sigma(exact.problem.iw), solution.sigma)
    weight = max((bath.weight.diagonal().real.max() for bath in exact.bath), default=0.0)
    return compute_error(sigma_iw, exact.problem.green_iw(sigma_iw), exact, weight)


def compute_error(
    sigma_iw: Blocks, g_iw: Blocks, exact: ImpuritySolution, hybridisation_weight: float
) -> float:
    """Return the error of `compute_solution_error` for values on the mesh of `exact`.

    Parameters
    ----------
    sigma_iw, g_iw : {block: (n_iw, n, n) array}
    exact : ImpuritySolution
    hybridisation_weight : float
        V^2, as in `compute_sigma_scale`.
    """
    green_error = compute_relative_error(g_iw, exact.g_iw)
    difference = max(np.abs(sigma_iw[block] - exact.sigma_iw[block]).max() for block in sigma_iw)
    if not difference:
        return green_error
    dynamic = max(
        np.abs(exact.sigma_iw[block] - sigma.constant).max() for block, sigma in exact.sigma.items()
    )
    return max(green_error, float(difference / compute_sigma_scale(dynamic, hybridisation_weight)))


def blend_solutions(
    rough: ImpuritySolution, better: ImpuritySolution, tolerance: float
) -> ImpuritySolution:
    """Interpolate from `rough` to `better` as the estimate of `rough` rises to `tolerance`.

    A discontinuous switch would cause a limit cycle in a DMFT loop whose fixed point lies on it.
    The bath, the correlation and the warm start are those of `better`.
    """
    fraction = (rough.error_estimate / tolerance - BLEND_START_FRACTION) / (
        1 - BLEND_START_FRACTION
    )
    matrices: list[Any] = [rough.raw_density_matrix, better.raw_density_matrix]
    if fraction >= 1 or any(matrix is None for matrix in matrices):
        return better
    if not all(map(is_sparse, matrices)):
        matrices = [rough.density_matrix, better.density_matrix]

    def interpolate(first: Any, second: Any) -> Any:
        return (1 - fraction) * first + fraction * second

    def blend_sigma(first: Poles, second: Poles) -> Poles:
        mixed = first.times(1 - fraction) + second.times(fraction)
        # The 1/z weight is a variance, so that of a mixture includes the spread of the means.
        difference = first.constant - second.constant
        spread = fraction * (1 - fraction) * difference @ difference
        return mixed.with_moments(mixed.constant, mixed.weight + spread)

    return replace(
        better,
        sigma=map_distinct(blend_sigma, rough.sigma, better.sigma),
        occupations={
            block: interpolate(matrix, better.occupations[block])
            for block, matrix in rough.occupations.items()
        },
        error_estimate=interpolate(rough.error_estimate, better.error_estimate),
        raw_density_matrix=interpolate(*matrices),
    )
