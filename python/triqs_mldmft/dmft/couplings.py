"""The off-diagonal elements of the Weiss field that are left out, and the error that this causes.

A Wannier model has rounding errors where symmetry demands zeros. ED is far slower and less accurate
for a bath that couples orbitals, so it is not given elements that hardly change the solution.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from ..errors import InputError
from ..poles import Poles
from ..util.arrays import Complex, Real
from .multi_band_problem import MultiBandProblem, MultiBandResult

# Chosen by hand. tests/interface/test_lattice_solver_bands.py checks the estimate.
#: Elements are left out if their estimated effect is below this fraction of the tolerance.
_TOLERANCE_FRACTION = 0.25
#: From three orbitals on, this effect is accepted too: ED is less accurate for a coupled bath.
_MAX_EFFECT_FOR_THREE_ORBITALS = 5e-3
#: The free lattice is examined at these energies from its mean, in units of D.
_FREE_POINTS = np.array([-0.5, 0, 0.5]) + 0.2j


def _get_max_effect(problem: MultiBandProblem, tolerance: float) -> float:
    is_large = problem.flavour_count >= 6
    return max(_TOLERANCE_FRACTION * tolerance, is_large * _MAX_EFFECT_FOR_THREE_ORBITALS)


def _measure_elements(green: Complex) -> Real:
    sizes = np.abs(green).max(axis=0)
    return sizes / sizes.max()


def _group_orbitals(problem: MultiBandProblem, is_coupled: np.ndarray) -> MultiBandProblem:
    labels = connected_components(is_coupled & problem.block_mask, directed=False)[1]
    return replace(problem, couplings=labels[:, None] == labels)


def select_free_couplings(problem: MultiBandProblem, tolerance: float) -> MultiBandProblem:
    """Return `problem` with the `couplings` that matter at U = 0, for this `tolerance`."""
    if not problem.interaction.any():
        return problem
    zero = Poles.direct_sum([Poles.scalar(0, [], [])] * problem.orbital_count)
    mean = (problem.band_level + problem.one_body).trace().real / problem.orbital_count
    green = problem.evaluate_green(problem.lattice.D * _FREE_POINTS, mean, zero)
    return _group_orbitals(problem, _measure_elements(green) > _get_max_effect(problem, tolerance))


def add_missing_couplings(
    problem: MultiBandProblem, result: MultiBandResult, tolerance: float
) -> MultiBandProblem | None:
    """Return `problem` with the further couplings that `result` needs, or None if there are none.

    Raise `InputError` if it needs one between two blocks.
    """
    effects = estimate_neglected_effects(result)
    is_missing = effects > _get_max_effect(problem, tolerance)
    if (is_missing & ~problem.block_mask).any():
        effects *= ~problem.block_mask
        first, second = np.unravel_index(np.triu(effects).argmax(), effects.shape)
        raise InputError(
            f"The lattice couples orbitals {first} and {second}, with a relative effect of "
            f"{effects.max():.1e}, and gf_struct has them in different blocks. Put them in one."
        )
    return _group_orbitals(problem, problem.mask | is_missing) if is_missing.any() else None


def estimate_neglected_effects(result: MultiBandResult) -> Real:
    """Return the (n, n) relative errors of G from the elements that the Weiss field leaves out.

    Such an element acts as an orbital field. The response to it is enhanced by about 1 / Z^2 in a
    metal, and follows Curie's law in an insulator.
    """
    problem = result.problem
    fields = np.abs(np.linalg.inv(result.g_iw)).max(axis=0)
    response = 0.0
    if problem.interaction.any():
        metal_response = 2 / problem.lattice.D / np.min(result.quasiparticle_weight) ** 2
        response = (
            problem.beta if result.phase == "insulator" else min(problem.beta, metal_response)
        )
    return np.maximum(_measure_elements(result.g_iw), response * fields) * ~problem.mask
